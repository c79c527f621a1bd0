//! Features that meet.

use tidegate::{Outcome, PermitError, Reason::*, Request, policy::Mode};

use super::{ACME, Shop, Store};

on_every_store!(
    holds_cross_the_end_of_a_period_and_a_restart,
    a_hold_of_nothing_is_billed_after_its_period_has_closed,
    a_limit_in_shadow_earns_no_penalty,
    a_shadow_quota_changes_no_hold,
    a_refund_in_shadow_frees_no_idempotency_key,
    a_ban_stops_a_replay_but_not_a_settlement,
    a_hold_outlives_its_rule_and_is_there_when_it_returns,
);

const DAILY: &str = "quotas: {tokens: {key: tenant, limit: 100, period: day, rollover: true, hold: {ttl: 10min, on_expiry: release}}}";

fn costing(cost: u64) -> Request<'static> {
    Request::from_iter(ACME).cost(cost)
}

async fn used_by_day(shop: &Shop) -> Vec<(u64, u64)> {
    shop.rows("tokens", Some("all"), &ACME).await.iter().map(|row| (row.used, row.held)).collect()
}

async fn holds_cross_the_end_of_a_period_and_a_restart(store: Store) {
    let mut shop = Shop::open(store, DAILY).await;
    shop.go_to("2027-02-10T23:59Z");
    let (paid, unpaid) = (shop.hold(costing(60)).await, shop.hold(costing(40)).await);
    shop.restart().await;
    shop.go_to("2027-02-11T00:01Z");
    let today = shop.hold(costing(5)).await;
    shop.restart().await;
    assert_eq!(used_by_day(&shop).await, [(0, 100), (0, 5)]);

    for (permit, cost) in [(paid, 25), (today, 5)] {
        assert_eq!(shop.engine.settle(permit, &Outcome::new().cost(cost)).await, Ok(()));
    }
    shop.wait(600);
    shop.restart().await;
    assert_eq!(shop.engine.settle(unpaid, &Outcome::new()).await, Err(PermitError::Released));
    assert_eq!(used_by_day(&shop).await, [(25, 0), (5, 0)]);
    assert_eq!(shop.usage("tokens", &ACME).await.carried, 75, "what was given back rolls over");
}

async fn a_hold_of_nothing_is_billed_after_its_period_has_closed(store: Store) {
    let shop = Shop::open(store, DAILY).await;
    shop.go_to("2027-02-10T23:59Z");
    let unknown_yet = shop.hold(costing(0)).await;
    shop.go_to("2027-02-11T00:01Z");
    shop.hold(costing(5)).await;
    shop.engine.settle(unknown_yet, &Outcome::new().cost(70)).await.unwrap();
    assert_eq!(used_by_day(&shop).await, [(70, 0), (0, 5)]);
}

async fn a_limit_in_shadow_earns_no_penalty(store: Store) {
    let rules = |mode| {
        format!(
            "limits: {{pace: {{key: tenant, rate: 1/h, mode: {mode}, penalty: {{after: 3, ban: 1h}}}}}}"
        )
    };
    let mut shop = Shop::open(store, &rules("shadow")).await;
    assert_eq!(shop.passes(9, ACME).await, 9);
    shop.reload(&rules("enforce"));
    shop.admin().set_mode(Mode::Shadow).await.unwrap();
    assert_eq!(shop.passes(9, ACME).await, 9);
    shop.admin().set_mode(Mode::Enforce).await.unwrap();
    for reason in [RateLimited, RateLimited, RateLimited, Banned] {
        assert_eq!(shop.refusal(ACME).await.reason(), reason, "the strikes start from none");
    }
    shop.admin().set_mode(Mode::Shadow).await.unwrap();
    assert_eq!(shop.passes(1, ACME).await, 1, "the switch suspends a penalty");
}

async fn a_shadow_quota_changes_no_hold(store: Store) {
    let rules = "quotas: {
        tokens: {key: tenant, limit: 100, period: day, hold: {ttl: 1h}},
        trial: {key: tenant, limit: 100, period: day, mode: shadow, hold: {ttl: 1s, on_expiry: release}}}";
    let shop = Shop::open(store, rules).await;
    let (long, late) = (shop.hold(costing(10)).await, shop.hold(costing(10)).await);
    shop.wait(60);
    assert_eq!(shop.engine.settle(long, &Outcome::new().cost(30)).await, Ok(()));
    assert_eq!(shop.used("tokens", &ACME).await, (30, 10));
    shop.wait(3_600);
    assert_eq!(shop.engine.settle(late, &Outcome::new().cost(4)).await, Ok(()));
    assert_eq!(shop.used("tokens", &ACME).await, (34, 0));
}

async fn a_refund_in_shadow_frees_no_idempotency_key(store: Store) {
    let rules = "quotas: {
        tokens: {key: tenant, limit: 100, period: day, hold: {}},
        trial: {limit: 100, period: day, mode: shadow, refund_on: 5xx, hold: {on_expiry: release}}}";
    let (shop, call) = (Shop::open(store, rules).await, |key| costing(10).idempotency_key(key));
    let failed = shop.hold(call("failed")).await;
    shop.engine.settle(failed, &Outcome::new().status(500)).await.unwrap();
    shop.hold(call("lapsed")).await;
    shop.wait(61);
    assert_eq!(shop.used("tokens", &ACME).await, (20, 0));
    for key in ["failed", "lapsed"] {
        assert!(shop.admission(call(key)).await.replayed(), "{key}");
    }
}

#[tokio::test]
async fn a_refund_in_shadow_frees_no_key_of_a_charge_in_memory() {
    let rules = "quotas: {calls: {limit: 99, period: day},
        trial: {limit: 99, period: day, mode: shadow, refund_on: 5xx}}";
    let (shop, call) = (Shop::open(Store::Memory, rules).await, costing(1).idempotency_key("a"));
    shop.admission(&call).await.permit.settle(&Outcome::new().status(500));
    assert!(shop.admission(&call).await.replayed());
}

async fn a_ban_stops_a_replay_but_not_a_settlement(store: Store) {
    let shop = Shop::open(store, DAILY).await;
    let permit = shop.hold(costing(10).idempotency_key("a")).await;
    shop.admin().ban(&ACME, std::time::Duration::from_secs(60), None).await.unwrap();
    assert_eq!(shop.refusal(costing(10).idempotency_key("a")).await.reason(), Banned);
    assert_eq!(shop.engine.settle(permit, &Outcome::new().cost(8)).await, Ok(()));
    assert_eq!(shop.used("tokens", &ACME).await, (8, 0));
}

async fn a_hold_outlives_its_rule_and_is_there_when_it_returns(store: Store) {
    let mut shop = Shop::open(store, DAILY).await;
    let permit = shop.hold(costing(10)).await;
    shop.hold(costing(50)).await;
    shop.reload("limits: {}");
    assert_eq!(shop.engine.settle(permit, &Outcome::new().cost(8)).await, Ok(()));
    shop.wait(600);
    shop.reload(DAILY);
    assert_eq!(shop.used("tokens", &ACME).await, (8, 0));
}
