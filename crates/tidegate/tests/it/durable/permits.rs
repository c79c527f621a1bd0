//! Permits that callers in other processes hold.

use std::time::Duration;

use futures_util::FutureExt;
use tidegate::{Door, Outcome, PermitError, Reason::*, Request};

use super::{ACME, Shop, Store, tenant, until};

on_every_store!(
    slots_stay_taken_across_a_restart_until_they_end,
    estimates_are_corrected_after_a_restart,
    a_rate_waits_for_its_true_cost_as_long_as_the_hold_does,
    ending_a_slots_permit_amends_its_quota_every_time,
    a_charge_on_record_stays_open_as_long_as_its_slot,
    a_rule_in_shadow_cuts_no_permit_short,
    an_extension_tells_the_shorter_of_two_times,
);

fn over_the_api() -> Request<'static> {
    Request::from_iter(ACME).door(Door::Api)
}

async fn ending_a_slots_permit_amends_its_quota_every_time(store: Store) {
    let rules = "limits: {exports: {key: tenant, concurrency: 1}},
        quotas: {calls: {key: tenant, limit: 100, period: day}}";
    let shop = Shop::open(store, rules).await;
    for round in 1..=3 {
        shop.engine.cancel(shop.hold(over_the_api()).await).await.unwrap();
        let permit = shop.hold(over_the_api()).await;
        shop.engine.settle(permit, &Outcome::new().cost(5)).await.unwrap();
        assert_eq!(shop.used("calls", &ACME).await, (5 * round, 0));
    }
}

async fn a_charge_on_record_stays_open_as_long_as_its_slot(store: Store) {
    let rules = "limits: {exports: {key: tenant, concurrency: 1, hold: {ttl: 3h}}},
        quotas: {calls: {key: tenant, limit: 100, period: day, refund_on: 5xx}}";
    let shop = Shop::open(store, rules).await;
    let permit = shop.hold(over_the_api()).await;
    shop.wait(7_200);
    assert_eq!(shop.used("calls", &ACME).await, (1, 0));
    assert_eq!(shop.engine.extend(permit, None).await, Ok(Duration::from_secs(3 * 3_600)));
    shop.wait(7_200);
    assert_eq!(shop.engine.settle(permit, &Outcome::new().status(500)).await, Ok(()));
    assert_eq!(shop.used("calls", &ACME).await, (0, 0));
}

async fn an_extension_tells_the_shorter_of_two_times(store: Store) {
    let rules = "limits: {chats: {key: tenant, concurrency: 1}},
        quotas: {tokens: {key: tenant, limit: 100, period: day, hold: {ttl: 5min}}}";
    let shop = Shop::open(store, rules).await;
    let permit = shop.hold(ACME).await;
    assert_eq!(shop.engine.extend(permit, None).await, Ok(Duration::from_secs(60)));
}

async fn a_rule_in_shadow_cuts_no_permit_short(store: Store) {
    let rules = "limits: {
            exports: {match: {item: slot}, concurrency: 1, hold: {ttl: 1h}},
            pace: {match: {item: rate}, rate: 1/day, refund_on: 5xx},
            trial: {concurrency: 9, mode: shadow, hold: {ttl: 1s}}},
        quotas: {calls: {match: {item: slot}, limit: 9, period: day, mode: shadow, hold: {}}}";
    let shop = Shop::open(store, rules).await;
    let (slot, rate) = (shop.hold([("item", "slot")]).await, shop.hold([("item", "rate")]).await);
    shop.wait(30);
    assert_eq!(shop.engine.settle(rate, &Outcome::new().status(500)).await, Ok(()));
    shop.wait(600);
    assert_eq!(shop.refusal([("item", "slot")]).await.scope(), "exports");
    assert_eq!(shop.engine.extend(slot, None).await, Ok(Duration::from_secs(3_600)));
}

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
async fn a_permit_that_a_crash_brings_back_is_not_refunded_twice() {
    let rules = "quotas: {calls: {key: tenant, limit: 100, period: day}}";
    let mut shop = Shop::open(Store::Ledger, rules).await;
    shop.admission(Request::from_iter(ACME).cost(50)).await;
    let permit = shop.hold(Request::from_iter(ACME).cost(30)).await;
    shop.restart().await;
    for _ in 0..2 {
        shop.engine.settle(permit, &Outcome::new().cost(4)).await.unwrap();
        shop.crash().await;
        assert_eq!(shop.used("calls", &ACME).await, (54, 0));
    }
}

#[tokio::test]
async fn overage_from_a_failure_of_the_disk_is_booked_although_its_permit_is_open_at_the_stop() {
    let rules =
        "quotas: {calls: {key: tenant, limit: 0, period: day, on_exceed: overage, refund_on: 5xx}}";
    let mut shop = Shop::open(Store::Ledger, rules).await;
    shop.admission(ACME).await;
    shop.wait(30);
    let (journal, away) = (shop.folder.path().join("journal-2"), shop.folder.path().join("away"));
    std::fs::rename(&journal, &away).unwrap();
    shop.hold(over_the_api()).await;
    assert!(shop.engine.store_status().error.is_some());
    std::fs::rename(&away, &journal).unwrap();
    until("the disk to be back", async || shop.engine.store_status().error.is_none()).await;
    shop.restart().await;
    assert_eq!(shop.usage("calls", &ACME).await.overage, 2);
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
