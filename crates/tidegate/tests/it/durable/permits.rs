//! Permits that callers in other processes hold.

use std::time::Duration;

use futures_util::FutureExt;
use tidegate::{Outcome, PermitError, Reason::*, Request};

use super::{ACME, Shop, Store, tenant};

on_every_store!(
    slots_stay_taken_across_a_restart_until_they_end,
    estimates_are_corrected_after_a_restart,
    a_rate_waits_for_its_true_cost_as_long_as_the_hold_does,
);

async fn slots_stay_taken_across_a_restart_until_they_end(store: Store) {
    let rules = "limits: {exports: {key: tenant, concurrency: 3, hold: {ttl: 100s}}}";
    let mut shop = Shop::open(store, rules).await;
    let (settled, extended) = (shop.hold(ACME).await, shop.hold(ACME).await);
    let cancelled = shop.hold(ACME).await;
    shop.engine.cancel(cancelled).await.unwrap();
    let lapsing = shop.hold(ACME).await;
    shop.wait(50);
    shop.restart().await;
    assert_eq!(shop.refusal(ACME).await.reason(), ConcurrencyLimited);
    shop.hold(tenant("globex")).await;
    assert_eq!(shop.engine.settle(cancelled, &Outcome::new()).await, Err(PermitError::Released));
    assert_eq!(shop.engine.settle(settled, &Outcome::new()).await, Ok(()));
    assert_eq!(shop.engine.extend(extended, None).await, Ok(Duration::from_secs(100)));

    let free = async |shop: &Shop| shop.admin().inspect(&ACME).await.unwrap().rules[0].remaining;
    shop.restart().await;
    assert_eq!(free(&shop).await, Some(1));
    assert_eq!(shop.engine.cancel(settled).await, Err(PermitError::Settled));
    shop.wait(51);
    assert_eq!(shop.engine.extend(lapsing, None).await, Err(PermitError::Released));
    assert_eq!(free(&shop).await, Some(2));
    shop.wait(50);
    shop.restart().await;
    for _ in 0..3 {
        shop.hold(ACME).await;
    }
}

async fn estimates_are_corrected_after_a_restart(store: Store) {
    let rules = "limits: {tokens: {key: tenant, rate: 100/day, cost: input, refund_on: 5xx}}";
    let mut shop = Shop::open(store, rules).await;
    let estimate = [("tenant", "acme"), ("input", "30")];
    let (short, failed) = (shop.hold(estimate).await, shop.hold(estimate).await);
    shop.restart().await;
    shop.engine.settle(short, &Outcome::new().attribute("input", 45)).await.unwrap();
    shop.engine.settle(failed, &Outcome::new().status(503)).await.unwrap();
    assert_eq!(shop.admission(estimate).await.standing().unwrap().remaining(), 25);
}

async fn a_rate_waits_for_its_true_cost_as_long_as_the_hold_does(store: Store) {
    let rules = "limits: {pace: {key: tenant, rate: 100/day, cost: input}},
        quotas: {tokens: {key: tenant, limit: 1000, period: day, cost: input, hold: {ttl: 5min}}}";
    let (shop, estimate) = (Shop::open(store, rules).await, [("tenant", "acme"), ("input", "10")]);
    let permit = shop.hold(estimate).await;
    shop.wait(200);
    shop.engine.settle(permit, &Outcome::new().attribute("input", 70)).await.unwrap();
    assert_eq!(shop.admission(estimate).await.standing().unwrap().remaining(), 20);
}

#[tokio::test]
async fn a_quota_that_was_charged_by_the_library_is_corrected_after_a_restart() {
    let rules = "quotas: {calls: {key: tenant, limit: 100, period: day}}";
    let mut shop = Shop::open(Store::Ledger, rules).await;
    let permit = shop.hold(Request::from_iter(ACME).cost(30)).await;
    shop.restart().await;
    shop.engine.settle(permit, &Outcome::new().cost(4)).await.unwrap();
    shop.restart().await;
    assert_eq!(shop.used("calls", &ACME).await, (4, 0));
}

#[tokio::test]
async fn more_permits_than_one_record_holds_are_kept_and_then_forgotten() {
    let mut shop = Shop::open(Store::Ledger, "limits: {exports: {concurrency: 2500}}").await;
    let mut permits = Vec::new();
    for _ in 0..2_500 {
        permits.push(shop.hold(ACME).await);
    }
    shop.restart().await;
    assert_eq!(shop.engine.loads()[0].in_flight, 2_500);
    for permit in permits {
        shop.engine.cancel(permit).await.unwrap();
    }
    shop.restart().await;
    assert_eq!(shop.engine.loads()[0].in_flight, 0);
}

#[tokio::test]
async fn an_open_permit_takes_little_memory() {
    const PERMITS: i64 = 5_000;
    let rules = "limits: {exports: {match: {item: slot}, concurrency: 100000},
            tokens: {match: {item: rate}, rate: 100000/day, refund_on: 5xx}},
        quotas: {calls: {match: {item: hold}, limit: 100000, period: day, hold: {}}}";
    let shop = Shop::open(Store::Memory, rules).await;
    let sizes = ["slot", "rate", "hold"].map(|item| {
        let park = |_| _ = shop.hold([("item", item)]).now_or_never().expect("nothing waits");
        allocation_counter::measure(|| (0..PERMITS).for_each(park)).bytes_current / PERMITS
    });
    assert!(sizes.iter().all(|&bytes| bytes < 750), "{sizes:?}");
}
