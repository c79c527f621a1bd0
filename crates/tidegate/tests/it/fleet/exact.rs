use futures_util::{FutureExt, future::join_all};
use tidegate::{Algorithm, Clock, Engine, Reason::*, Request};
use tidegate_testbed::Server;

use super::{Fleet, passes, remaining, usage};
use crate::{
    durable::{ACME, tenant, until},
    rig::{after_ms, ms},
};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn simultaneous_requests_through_two_instances_each_count() {
    let redis = Server::start();
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "sliding-log"] {
        let rules = format!(
            "limits: {{all: {{match: {{plan: rate}}, rate: 10/min, algorithm: {algorithm}}}}}, \
             quotas: {{{}: {{match: {{plan: quota}}, limit: 10, period: day}}}}",
            algorithm.replace('-', "_")
        );
        let fleet = Fleet::on(&redis.url(), &rules);
        let engines = [fleet.instance().await, fleet.instance().await];
        for plan in ["rate", "quota"] {
            let answers = join_all((0..100).map(|n| engines[n % 2].check([("plan", plan)]))).await;
            assert_eq!(answers.iter().flatten().count(), 10, "{algorithm} {plan}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn concurrent_decisions_share_a_call() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "limits: {each: {key: tenant, rate: 1/s}}");
    let engine = fleet.instance().await;
    redis.freeze();
    let before = engine.store_status().calls;
    let ask = |n: u32| Box::pin(engine.check(Request::new().with("tenant", n.to_string())));
    let mut decisions: Vec<_> = (0..200).map(ask).collect();
    assert!(
        decisions
            .iter_mut()
            .all(|decision| tokio::task::unconstrained(decision).now_or_never().is_none())
    );
    redis.thaw();
    assert!(join_all(decisions).await.iter().all(Result::is_ok));
    // The rest is the upkeep of bans.
    assert!(engine.store_status().calls - before < 20);
}

/// How many of `tries` refusals needed Redis.
async fn trips(engine: &Engine, tries: usize, request: &Request<'_>) -> usize {
    let mut trips = 0;
    for _ in 0..tries {
        let mut decision = Box::pin(engine.check(request));
        let answer = match (&mut decision).now_or_never() {
            Some(answer) => answer,
            None => {
                trips += 1;
                decision.await
            }
        };
        answer.unwrap_err();
    }
    trips
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refusal_is_remembered_briefly_and_only_for_the_same_question() {
    let redis = Server::start();
    let mut fleet = Fleet::on(&redis.url(), "limits: {each: {key: tenant, rate: 10/h}}");
    let (engine, other) = (fleet.instance().await, fleet.instance().await);
    let costing = |cost| Request::from_iter(ACME).cost(cost);
    engine.check(costing(9)).await.unwrap();
    assert!(trips(&engine, 1_000, &costing(2)).await <= 1);
    fleet.wait_ms(100);
    assert_eq!(engine.check(costing(2)).await.unwrap_err().retry(), after_ms(359_900));
    assert_eq!(passes(&engine, 9, costing(1)).await, 1, "a smaller cost is asked anew");

    other.admin("a test").reset("each", &ACME).await.unwrap();
    fleet.wait_ms(250);
    assert_eq!(passes(&engine, 20, ACME).await, 10, "the memory is short");

    fleet.rules = fleet.rules.replace("10/h", "12/h");
    engine.reload(fleet.policy()).unwrap();
    assert_eq!(passes(&engine, 20, ACME).await, 2, "and ends with a reload");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_storm_on_a_spent_quota_is_answered_from_memory_until_a_grant() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "quotas: {calls: {key: tenant, limit: 3, period: day}}");
    let (engine, other) = (fleet.instance().await, fleet.instance().await);
    let grant =
        async |by: &Engine| by.admin("a test").grant("calls", &ACME, 2, None).await.unwrap();
    assert_eq!(passes(&engine, 5, ACME).await, 3);
    grant(&other).await;
    assert_eq!(passes(&engine, 2, ACME).await, 2, "a few refusals are no storm");

    let request = Request::from_iter(ACME);
    assert!(trips(&engine, 1_000, &request).await <= 32);
    assert_eq!(engine.check(ACME).await.unwrap_err().reason(), QuotaExceeded);
    grant(&engine).await;
    assert_eq!(passes(&engine, 100, ACME).await, 2);
    grant(&other).await;
    fleet.wait_ms(250);
    assert_eq!(passes(&engine, 2, ACME).await, 2);
    until("every refusal to be counted", async || usage(&other).await.unwrap().refused == 1_101)
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_carry_the_prefix_hold_no_text_and_expire() {
    let redis = Server::start();
    let rate = |algorithm: Algorithm| {
        format!(
            "{}: {{key: [tenant, api_key], rate: 9/h, algorithm: {algorithm}}}, ",
            algorithm.name().replace('-', "_")
        )
    };
    let rules = format!(
        "limits: {{{} busy: {{key: tenant, concurrency: 9}}}}, \
         quotas: {{calls: {{key: api_key, limit: 9, period: day, hold: {{}}}}}}",
        Algorithm::ALL.map(rate).concat()
    );
    let fleet = Fleet::on(&redis.url(), &rules);
    let engine = Engine::open(fleet.policy()).await.unwrap();
    let admission = engine.check([("tenant", "acme"), ("api_key", "sk-hunter2")]).await.unwrap();
    let id = engine.park(admission.permit, ms(0)).await.unwrap().unwrap();
    engine.settle(id, &tidegate::Outcome::new()).await.unwrap();
    engine.close().await.unwrap();

    redis.run::<()>("CONFIG SET rdbcompression no");
    let keys: Vec<String> = redis.run("KEYS *");
    assert!(keys.len() >= 9, "{keys:?}");
    for key in keys {
        let content: Vec<u8> = redis.run(&format!("DUMP {key}"));
        assert!(
            !String::from_utf8_lossy(&content).contains("hunter2") && !key.contains("acme"),
            "{key}"
        );
        // The secret and the counts of keys are meant to last.
        let lasts = key.ends_with(":secret") || key.contains(":r:9");
        assert!(key.starts_with("tidegate:1:{") || lasts, "{key}");
        assert_eq!(redis.run::<i64>(&format!("PTTL {key}")) == -1, lasts, "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_has_lost_its_expiry_recovers_on_time() {
    let redis = Server::start();
    let fleet = Fleet::on(
        &redis.url(),
        "limits: {each: {key: tenant, rate: 2/s, algorithm: fixed-window}}",
    );
    let engine = fleet.instance().await;
    assert_eq!(passes(&engine, 5, ACME).await, 2);
    let [key]: [String; 1] = redis.run("KEYS *:l:*");
    assert!(redis.run::<bool>(&format!("PERSIST {key}")));
    fleet.wait_ms(600);
    assert_eq!(engine.check(ACME).await.unwrap_err().retry(), after_ms(400));
    fleet.wait_ms(400);
    assert_eq!(passes(&engine, 5, ACME).await, 2);
    assert!(redis.run::<i64>(&format!("PTTL {key}")) > 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_quota_of_more_digits_than_lua_prints_counts_exactly() {
    let redis = Server::start();
    let limit = 999_999_999_999_999;
    let fleet =
        Fleet::on(&redis.url(), &format!("quotas: {{calls: {{limit: {limit}, period: never}}}}"));
    let engine = fleet.instance().await;
    engine.check(Request::new().cost(limit - 2)).await.unwrap();
    assert_eq!(passes(&engine, 5, ACME).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_whose_clock_is_ahead_earns_nobody_anything() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "limits: {each: {key: tenant, rate: 4/h}}");
    let ahead = Clock::tokio(std::time::SystemTime::now() + ms(7_200_000));
    let ahead = Engine::builder(fleet.policy()).clock(ahead).open().await.unwrap();
    let right = Engine::open(fleet.policy()).await.unwrap();
    assert_eq!([passes(&right, 3, ACME).await, passes(&ahead, 9, ACME).await], [3, 1]);
    let wait = ahead.check(ACME).await.unwrap_err().retry().after().unwrap();
    assert!(wait > ms(800_000) && wait <= ms(900_000), "{wait:?}");
    assert_eq!(
        [passes(&ahead, 3, tenant("b")).await, passes(&right, 9, tenant("b")).await],
        [3, 1]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_limit_is_not_shared_and_is_still_all_or_nothing() {
    let redis = Server::start();
    let rules = "limits: {here: {rate: 3/h, sync: instance}, each: {key: tenant, rate: 2/h}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let (one, other) = (fleet.instance().await, fleet.instance().await);
    assert_eq!([passes(&one, 9, ACME).await, passes(&one, 9, tenant("b")).await], [2, 1]);
    until("the refunds to arrive", async || remaining(&other, tenant("b")).await == 1).await;
    assert_eq!(
        [passes(&other, 9, tenant("b")).await, passes(&other, 9, tenant("c")).await],
        [1, 2]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_of_keys_fills_no_store_and_frees_no_spent_key() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "limits: {each: {key: tenant, rate: 2/h, max_keys: 50}}");
    let engine = fleet.instance().await;
    assert_eq!([passes(&engine, 9, ACME).await, passes(&engine, 1, tenant("known")).await], [2, 1]);
    for round in 0..100 {
        let ask = |n| engine.check(Request::new().with("tenant", format!("{round}-{n}")));
        join_all((0..16).map(ask)).await;
    }
    assert_eq!(redis.run::<Vec<String>>("KEYS *:l:*").len(), 50);
    assert!(redis.run::<Vec<String>>("KEYS *:o:*").len() <= 256);
    assert_eq!([passes(&engine, 9, ACME).await, passes(&engine, 9, tenant("known")).await], [0, 1]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_instances_counts_of_keys_add_up_to_those_in_the_store() {
    let redis = Server::start();
    let rules = "limits: {
        rate: {key: tenant, rate: 100/h},
        slots: {key: tenant, concurrency: 9, max_keys: 20},
        own: {key: tenant, rate: 100/h, sync: instance}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = fleet.instances::<2>().await;
    for turn in 0..60 {
        engines[turn % 2].check([("tenant", ["a", "b", "c"][turn % 3])]).await.unwrap();
    }
    let keys = |rule| {
        let loads = engines.iter().flat_map(|engine| engine.loads());
        loads.filter(|load| load.rule == rule).map(|load| load.keys).sum::<usize>()
    };
    assert_eq!(["rate", "slots", "own"].map(keys), [3, 3, 6]);
    fleet.wait_ms(3_600_000);
    assert_eq!(["rate", "slots"].map(keys), [0, 0]);
}
