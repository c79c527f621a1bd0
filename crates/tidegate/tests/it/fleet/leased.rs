use tidegate::{Engine, Request};
use tidegate_testbed::Server;

use super::{Fleet, passes, remaining};
use crate::durable::{ACME, until};

/// Every 20 ms of the test's clock, each instance asks as often as `demand` says for that moment.
/// Gives when each admission was, and through which instance.
async fn play(
    fleet: &Fleet,
    engines: &[Engine],
    millis: u64,
    demand: impl Fn(u64, usize) -> usize,
) -> Vec<(u64, usize)> {
    let mut admitted = Vec::new();
    for now in (0..millis).step_by(20) {
        // The first instance always goes first, as the one nearest to Redis would.
        for (number, engine) in engines.iter().enumerate() {
            let passed = passes(engine, demand(now, number), ACME).await;
            admitted.extend(std::iter::repeat_n((now, number), passed));
        }
        fleet.wait_ms(20);
    }
    admitted
}

fn share(admitted: &[(u64, usize)], instance: usize, from: u64) -> usize {
    admitted.iter().filter(|(at, by)| *by == instance && *at >= from).count()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hot_key_makes_under_one_call_in_a_hundred_decisions() {
    let redis = Server::start();
    let fleet =
        Fleet::on(&redis.url(), "limits: {hot: {key: tenant, rate: 1000000/s, sync: leased}}");
    let engines = fleet.instances::<2>().await;
    let admitted = play(&fleet, &engines, 2_000, |_, _| 200).await;
    let calls: u64 = engines.iter().map(|engine| engine.store_status().calls).sum();
    assert_eq!(admitted.len(), 40_000);
    assert!(calls < 400, "{calls} calls, upkeep included");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_is_not_spent_goes_back_after_a_second_or_at_a_stop() {
    let redis = Server::start();
    let rules =
        "limits: {hot: {key: tenant, rate: 10000/d, algorithm: fixed-window, sync: leased}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let [engine, watcher] = fleet.instances().await;
    assert_eq!(passes(&engine, 500, ACME).await, 500);
    assert!(remaining(&watcher, ACME).await < 9_500, "it has drawn ahead");
    until("the rest to come back", async || {
        fleet.wait_ms(1_000);
        remaining(&watcher, ACME).await == 9_500
    })
    .await;

    assert_eq!(passes(&engine, 500, ACME).await, 500);
    engine.close().await.unwrap();
    assert_eq!(remaining(&watcher, ACME).await, 9_000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_span_passes_more_than_the_exact_limit_would_in_a_second_more() {
    let redis = Server::start();
    let fleet = Fleet::on(
        &redis.url(),
        "limits: {hot: {key: tenant, rate: 400/s, burst: 800, sync: leased}}",
    );
    let engines = fleet.instances::<4>().await;
    // Fill the leases, fall silent while the bucket refills, then spend both at once.
    let mut bunched = 0;
    for silence in [500, 900, 1_500] {
        let demand = |now, _| match now {
            0..400 => 8,
            _ if now < 400 + silence => 0,
            _ => 300,
        };
        let admitted = play(&fleet, &engines, 600 + silence, demand).await;
        for (first, (from, _)) in admitted.iter().enumerate() {
            for (more, (to, _)) in admitted[first..].iter().enumerate() {
                assert!((more as u64) < 800 + 400 * (to - from + 1_000) / 1_000);
                bunched = bunched.max((more as i64 + 1) - (400 * (to - from) / 1_000) as i64);
            }
        }
        assert!(
            admitted.len() as u64 <= 800 + 400 * (600 + silence) / 1_000,
            "the long run gains nothing"
        );
        fleet.wait_ms(2_500);
    }
    assert!(bunched >= 700, "the load reached the limit: {bunched}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn under_scarcity_busy_instances_get_alike_and_a_quiet_one_all_that_it_asks() {
    let redis = Server::start();
    let fleet = Fleet::on(&redis.url(), "limits: {hot: {key: tenant, rate: 400/s, sync: leased}}");
    let engines = fleet.instances::<4>().await;
    let demand = |now, instance| [100, 20, 5, usize::from(now % 100 == 0)][instance];
    let admitted = play(&fleet, &engines, 10_000, demand).await;
    let shares = [0, 1, 2, 3].map(|instance| share(&admitted, instance, 2_000));
    assert!((4_268..=4_400).contains(&admitted.len()), "{}", admitted.len());
    assert!(shares[3] >= 78, "the quiet one asked for 80: {shares:?}");
    assert!(
        shares[..3].iter().all(|share| (780..=1_300).contains(share)),
        "1,040 is fair: {shares:?}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_another_rule_refuses_spends_no_lease() {
    let redis = Server::start();
    let rules = "limits: {hot: {rate: 20/d, sync: leased}, each: {key: tenant, rate: 2/d}}";
    let fleet = Fleet::on(&redis.url(), rules);
    let engine = fleet.instance().await;
    let mut passed = 0;
    for tenant in 0..15 {
        passed += passes(&engine, 5, Request::new().with("tenant", tenant.to_string())).await;
    }
    assert_eq!(passed, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reload_neither_loses_a_lease_nor_spends_it_under_the_new_rate() {
    let redis = Server::start();
    let rules = |rate| format!("limits: {{hot: {{key: tenant, rate: {rate}, sync: leased}}}}");
    let mut fleet = Fleet::on(&redis.url(), &rules("1000/day"));
    let engine = fleet.instance().await;
    assert_eq!(passes(&engine, 100, ACME).await, 100);
    fleet.rules = rules("150/day");
    engine.reload(fleet.policy()).unwrap();
    let mut passed = passes(&engine, 200, ACME).await;
    for _ in 0..3 {
        fleet.wait_ms(1_100);
        passed += passes(&engine, 200, ACME).await;
    }
    engine.close().await.unwrap();
    assert_eq!(passed as u64 + remaining(&fleet.instance().await, ACME).await, 50);
}
