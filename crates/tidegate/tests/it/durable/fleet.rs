//! What only a store that several instances share can show.

use std::time::{Duration, SystemTime};

use tidegate::{Clock, Engine, Outcome, Reason::*, Request, Retry, policy::Mode};

use super::{ACME, Shop, Store, policy, tenant, until};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn bans_and_the_switch_reach_every_instance() {
    let shop = Shop::open(Store::Redis, "limits: {}").await;
    let other = shop.second_instance().await;
    for index in 0..30 {
        shop.admin().ban(&tenant(&index.to_string()), Duration::from_secs(60), None).await.unwrap();
    }
    shop.admin().unban(&tenant("7")).await.unwrap();
    shop.admin().set_mode(Mode::Shadow).await.unwrap();
    until("the other instance to follow", async || other.mode() == Mode::Shadow).await;
    assert_eq!(other.admin("").bans().len(), 29);
    assert_eq!(other.check(tenant("8")).await.unwrap_err().reason(), Banned);
    other.check(tenant("7")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn refusals_on_several_instances_add_up_to_a_penalty() {
    let rules =
        "limits: {closed: {key: tenant, rate: 1/h, penalty: {after: 6, within: 10s, ban: 1min}}}";
    let shop = Shop::open(Store::Redis, rules).await;
    let other = shop.second_instance().await;
    for _ in 0..4 {
        let _some_pass = (shop.engine.check(ACME).await, other.check(ACME).await);
    }
    until("both to know of the ban", async || {
        shop.admin().bans().len() + other.admin("").bans().len() == 2
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_ban_lasts_as_long_on_instances_whose_clocks_differ() {
    const HOUR: Duration = Duration::from_secs(3_600);
    let rules = "limits: {pace: {match: {item: a}, key: tenant, rate: 1/day, penalty: {after: 1, ban: 1h}}}";
    let shop = Shop::open(Store::Redis, "limits: {}").await;
    let open = async |start| {
        let builder = Engine::builder(policy(shop.store.as_deref(), rules));
        builder.clock(Clock::tokio(start)).open().await.unwrap()
    };
    let fleet =
        [open(SystemTime::now() - 5 * HOUR).await, open(SystemTime::now() + 5 * HOUR).await];
    let mut requests = Vec::new();
    for (engine, (banned, rude)) in fleet.iter().zip([("a", "b"), ("c", "d")]) {
        engine.admin("a test").ban(&tenant(banned), HOUR, None).await.unwrap();
        requests.extend([banned, rude].map(|name| [("tenant", name), ("item", "a")]));
        engine.check(requests[requests.len() - 1]).await.unwrap();
        engine.check(requests[requests.len() - 1]).await.unwrap_err();
    }
    for engine in &fleet {
        until("all four to be known", async || engine.admin("").bans().len() == 4).await;
        for request in &requests {
            let refusal = engine.check(*request).await.unwrap_err();
            let Retry::After(left) = refusal.retry() else { panic!("{refusal}") };
            assert_eq!(refusal.reason(), Banned);
            assert!(left.abs_diff(HOUR) < HOUR / 10, "{left:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_is_settled_through_any_instance() {
    let shop = Shop::open(
        Store::Redis,
        "quotas: {tokens: {key: tenant, limit: 100, period: day, hold: {}}}",
    )
    .await;
    let hold = shop.hold(Request::from_iter(ACME).cost(80)).await;
    shop.second_instance().await.settle(hold, &Outcome::new().cost(30)).await.unwrap();
    assert_eq!(shop.used("tokens", &ACME).await, (30, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_is_admitted_while_the_store_refuses_writes_is_booked_once() {
    let rules = "quotas: {calls: {key: tenant, limit: 5, period: day,
        overrides: [{match: {plan: pro}, on_exceed: overage, max_overage: 3}]}}";
    let shop = Shop::open(Store::Redis, rules).await;
    let (redis, pro) = (shop.redis.as_ref().unwrap(), [("tenant", "acme"), ("plan", "pro")]);
    assert_eq!(shop.passes(2, pro).await, 2);

    redis.run::<()>("CONFIG SET min-replicas-to-write 1");
    assert_eq!(shop.refusal(tenant("free")).await.reason(), StoreUnavailable);
    drop(shop.engine.admit(pro).await.unwrap());
    assert_eq!(shop.passes(9, pro).await, 6, "the key's last known room is the ceiling");

    redis.run::<()>("CONFIG SET min-replicas-to-write 0");
    let rows =
        async || shop.admin().usage("calls", None, &pro[..1]).await.ok()?.collect().await.ok();
    until("the arrears to be booked", async || rows().await.is_some_and(|rows| rows[0].used > 2))
        .await;
    let usage = shop.usage("calls", &pro).await;
    assert_eq!((usage.used, usage.overage), (8, 3));
}
