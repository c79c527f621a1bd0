use futures_util::FutureExt;
use tidegate::{Outcome, Reason::*, Request};
use tidegate_testbed::{Relay, Server};

use super::{Fleet, break_store, mend_store, passes, remaining, until_store_is, usage};
use crate::durable::{ACME, tenant, until};

fn plan(name: &str) -> [(&str, &str); 2] {
    [("tenant", "acme"), ("plan", name)]
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_silent_store_costs_one_time_out_and_then_each_rule_does_as_it_says() {
    let redis = Server::start();
    let rules = "limits: {
        local: {match: {plan: local}, key: tenant, rate: 10/h},
        leased: {match: {plan: leased}, key: tenant, rate: 10/h, sync: leased},
        slots: {match: {plan: slots}, key: tenant, concurrency: 4},
        open: {match: {plan: open}, rate: 1/h, on_store_error: allow},
        shut: {match: {plan: shut}, rate: 9/h, on_store_error: reject}},
        quotas: {calls: {match: {plan: hard}, key: tenant, limit: 5, period: day}}";
    let fleet = Fleet::on(&redis.url(), rules).impatient();
    let engines = fleet.instances::<2>().await;
    redis.freeze();
    for engine in &engines {
        engine.check(plan("local")).await.unwrap();
        let at_once = |name| engine.check(plan(name)).now_or_never().expect("it waits for nothing");
        let count =
            |name| (0..9).map(|_| at_once(name)).collect::<Vec<_>>().iter().flatten().count();
        assert_eq!(["local", "leased", "slots", "open"].map(count), [4, 5, 2, 9]);
        assert_eq!(
            ["shut", "hard"].map(|name| at_once(name).unwrap_err().reason()),
            [StoreUnavailable; 2]
        );
        let status = engine.store_status();
        assert!(
            status.error.unwrap().to_string().contains("Redis at 127.0.0.1")
                && status.fallbacks > 0
        );
    }

    redis.thaw();
    until_store_is(true, &engines).await;
    for name in ["local", "leased"] {
        until("the shares to be charged", async || remaining(&engines[0], plan(name)).await == 0)
            .await;
    }
    fleet.wait_ms(360_000);
    assert_eq!(
        passes(&engines[0], 9, plan("local")).await,
        1,
        "what timed out did not run as well"
    );
    assert_eq!(passes(&engines[1], 9, plan("hard")).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_gives_a_spent_key_nothing_fresh() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "limits: {each: {key: tenant, rate: 10/h}}");
    let engines = fleet.instances::<2>().await;
    assert_eq!([passes(&engines[0], 20, ACME).await, passes(&engines[1], 1, ACME).await], [10, 0]);
    break_store(&redis, &engines).await;
    fleet.wait_ms(1_000);
    assert_eq!([passes(&engines[0], 9, ACME).await, passes(&engines[1], 9, ACME).await], [0, 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn counting_follows_an_address_away_from_a_demoted_primary() {
    let (old, new) = (Server::with("repl-diskless-sync-delay 0"), Server::start());
    new.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", old.port()));
    let relay = Relay::to(&old);
    let fleet = Fleet::on(&relay.url(), "quotas: {calls: {key: tenant, limit: 5, period: day}}");
    let engine = fleet.instance().await;
    assert_eq!(passes(&engine, 2, ACME).await, 2);
    old.run::<()>("SET copied yes");
    until("the replica to catch up", async || new.run("EXISTS copied")).await;

    new.run::<()>("REPLICAOF NO ONE");
    relay.point_to(&new);
    old.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port()));
    until("a charge to pass again", async || engine.check(ACME).await.is_ok()).await;
    assert_eq!(passes(&engine, 9, ACME).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_is_an_outage_and_an_emptied_one_gets_its_secret_back() {
    let mut redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "quotas: {calls: {key: api_key, limit: 5, period: day}}");
    let (engines, key) = (fleet.instances::<1>().await, [("api_key", "sk-1")]);
    redis.run::<()>("CONFIG SET maxmemory 1");
    assert_eq!(engines[0].check(key).await.unwrap_err().reason(), StoreUnavailable);
    assert!(engines[0].store_status().error.unwrap().to_string().contains("maxmemory"));

    redis.restart();
    until("the secret to be back", async || redis.run::<Vec<String>>("KEYS *secret").len() == 1)
        .await;
    until_store_is(true, &engines).await;
    assert_eq!(
        [passes(&engines[0], 3, key).await, passes(&fleet.instance().await, 9, key).await],
        [3, 2]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_taken_in_an_outage_count_once_the_store_is_back() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "limits: {busy: {key: tenant, concurrency: 4}}");
    let engines = fleet.instances::<2>().await;
    break_store(&redis, &engines).await;
    let held = engines[0].check(tenant("b")).await.unwrap();
    mend_store(&redis, &engines).await;
    until("the store to learn of the slot", async || {
        remaining(&engines[1], tenant("b")).await == 3
    })
    .await;
    drop(held);
    until("the slot to be free", async || remaining(&engines[1], tenant("b")).await == 4).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_instance_whose_secret_the_store_has_lost_gives_no_second_allowance() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "quotas: {calls: {key: tenant, limit: 5, period: day}}");
    let engines = fleet.instances::<1>().await;
    let [key]: [String; 1] = redis.run("KEYS *:secret");
    redis.run::<()>(&format!("SETRANGE {key} 4 another-instance-came-first"));
    until_store_is(false, &engines).await;
    assert!(engines[0].store_status().error.unwrap().to_string().contains("restart this instance"));
    assert_eq!(engines[0].check(ACME).await.unwrap_err().reason(), StoreUnavailable);
    assert_eq!(passes(&fleet.instance().await, 9, ACME).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_that_ends_in_an_outage_is_settled_after_it() {
    let redis = Server::start();
    let rules = "quotas: {calls: {key: tenant, limit: 99, period: day, hold: {}}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engines = fleet.instances::<2>().await;
    let hold = async || engines[0].check(Request::from_iter(ACME).cost(20)).await.unwrap().permit;
    let (here, parked) = (hold().await, hold().await);
    let parked = engines[0].park(parked, Default::default()).await.unwrap().unwrap();
    break_store(&redis, &engines).await;
    here.settle(&Outcome::new().cost(3));
    let settle = async || engines[1].settle(parked, &Outcome::new().cost(4)).await;
    assert_eq!(settle().await, Err(tidegate::PermitError::StoreUnavailable));
    mend_store(&redis, &engines).await;
    settle().await.unwrap();
    until("both true costs", async || usage(&engines[1]).await.unwrap().used == 7).await;
    assert_eq!(remaining(&engines[1], ACME).await, 92);
}
