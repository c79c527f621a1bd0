use std::time::Duration;

use tidegate::{Reason::*, policy::Mode};

use super::{ACME, Shop, Store, after, tenant};

on_every_store!(
    a_ban_lasts_its_time_and_charges_nothing,
    a_secret_is_banned_by_value_or_by_fingerprint,
    a_ban_on_several_attributes_needs_them_all,
    a_penalty_doubles_while_it_is_ignored,
    a_penalty_covers_its_own_rule_and_no_shared_counter,
    the_switch_overrides_the_policy_until_that_changes,
);

const MINUTE: Duration = Duration::from_secs(60);
const PENALTY: &str = "limits: {orders: {match: {path: /orders}, key: tenant, rate: 1/s,
    penalty: {after: 3, within: 10s, ban: 1min, max: 3min}}}";

async fn a_ban_lasts_its_time_and_charges_nothing(store: Store) {
    let mut shop =
        Shop::open(store, "mode: shadow, quotas: {calls: {key: tenant, limit: 9, period: day}}")
            .await;
    let ban = shop.admin().ban(&ACME, MINUTE, Some("fraud")).await.unwrap();
    assert_eq!((&*ban.until, &*ban.origin), ("2027-02-10T12:01:00Z", "a test"));
    shop.restart().await;
    assert_eq!(shop.admin().bans(), [ban]);
    shop.wait(59);
    assert_eq!(shop.why(ACME).await, (Banned, "ban", after(1)));
    shop.admission(tenant("globex")).await;
    shop.wait(1);
    shop.admission(ACME).await;
    assert_eq!((shop.used("calls", &ACME).await, shop.admin().bans()), ((1, 0), vec![]));
}

async fn a_secret_is_banned_by_value_or_by_fingerprint(store: Store) {
    let mut shop = Shop::open(store, "limits: {}").await;
    let key = [("api_key", "sk-live-1234")];
    let fingerprint =
        shop.admin().ban(&key, MINUTE, None).await.unwrap().attributes["api_key"].clone();
    assert!(fingerprint.starts_with("fp_"));
    let by_fingerprint = [("api_key", fingerprint.as_str())];
    shop.admission(by_fingerprint).await;
    assert_eq!(shop.admin().unban(&by_fingerprint).await.unwrap().len(), 1);
    shop.restart().await;
    shop.admission(key).await;

    shop.admin().ban(&by_fingerprint, MINUTE, None).await.unwrap();
    assert_eq!(shop.refusal(key).await.reason(), Banned);
    assert_eq!(shop.refusal([key[0], ("api_key", "other")]).await.reason(), InvalidAttribute);
    assert_eq!(shop.admin().inspect(&key).await.unwrap().bans.len(), 1);
}

async fn a_ban_on_several_attributes_needs_them_all(store: Store) {
    let shop = Shop::open(store, "limits: {}").await;
    shop.admin().ban(&[("user", "ann"), ("ip", "2001:db8:0:1::1")], MINUTE, None).await.unwrap();
    let from = |ip| [("ip", ip), ("user", "ann")];
    assert_eq!(shop.refusal(from("2001:db8:0:1::2")).await.reason(), Banned);
    assert_eq!(
        shop.passes(1, from("2001:db8:0:2::1")).await + shop.passes(1, [("user", "ann")]).await,
        2
    );

    let refusal =
        async |subject| shop.admin().ban(&[subject], MINUTE, None).await.unwrap_err().to_string();
    assert!(
        refusal(("tenat", "acme"))
            .await
            .starts_with("the policy uses no attribute `tenat`; it has ip, ")
    );
    assert_eq!(
        refusal(("ip", "203.0.113.0/24")).await,
        "`ip` is one address here; only a rule's `match` takes a network"
    );
}

async fn a_penalty_doubles_while_it_is_ignored(store: Store) {
    let mut shop = Shop::open(store, PENALTY).await;
    let order = [("tenant", "acme"), ("path", "/orders")];
    for (term, ignores) in [(60, true), (120, true), (180, true), (180, false), (60, false)] {
        assert_eq!(shop.passes(3, order).await, 1);
        assert_eq!(
            shop.why(order).await,
            (RateLimited, "orders", after(term)),
            "the last straw tells of the ban"
        );
        shop.restart().await;
        for _ in 0..5 * u8::from(ignores) {
            assert_eq!(shop.why(order).await, (Banned, "orders", after(term)));
        }
        // The clock must not leap ahead of what is still being stored.
        shop.restart().await;
        shop.wait(term);
    }
    for _ in 0..5 {
        assert_eq!(shop.passes(2, order).await, 1);
        shop.wait(5);
    }
    assert_eq!(shop.admin().bans(), [], "two refusals in any ten seconds are too few");
}

async fn a_penalty_covers_its_own_rule_and_no_shared_counter(store: Store) {
    let shop = Shop::open(store, PENALTY).await;
    let (order, anonymous) = ([("tenant", "acme"), ("path", "/orders")], [("path", "/orders")]);
    assert_eq!(shop.passes(9, order).await + shop.passes(9, anonymous).await, 2);
    shop.wait(1);
    assert_eq!(shop.refusal(order).await.reason(), Banned);
    assert_eq!(shop.passes(1, anonymous).await + shop.passes(1, ACME).await, 2);

    shop.admin().set_mode(Mode::Shadow).await.unwrap();
    shop.admission(order).await;
    shop.admin().set_mode(Mode::Enforce).await.unwrap();
    assert_eq!(shop.admin().unban(&ACME).await.unwrap()[0].rule.as_deref(), Some("orders"));
    shop.wait(1);
    shop.admission(order).await;
}

async fn the_switch_overrides_the_policy_until_that_changes(store: Store) {
    let rules = |mode: &str| format!("mode: {mode}, limits: {{closed: {{rate: 0/s}}}}");
    let mut shop = Shop::open(store, &rules("enforce")).await;
    let switch = shop.admin().set_mode(Mode::Shadow).await.unwrap();
    assert_eq!(
        (&*switch.mode, &*switch.file, switch.origin.as_deref()),
        ("shadow", "enforce", Some("a test"))
    );
    shop.reload(&rules("enforce"));
    shop.restart().await;
    assert_eq!(shop.passes(1, ACME).await, 1);

    shop.reload(&rules("shadow"));
    shop.reload(&rules("enforce"));
    assert_eq!(shop.passes(1, ACME).await, 0);
    shop.restart().await;
    assert_eq!(shop.engine.mode(), Mode::Enforce);
}
