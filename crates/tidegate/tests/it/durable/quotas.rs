use futures_util::future::join_all;
use tidegate::{Outcome, Reason::*, Request, Retry};

use super::{ACME, Shop, Store, after, tenant};

on_every_store!(
    a_quota_is_spent_once_and_kept,
    parallel_requests_never_exceed_it,
    a_refusal_by_one_rule_charges_no_other,
    the_longest_wait_is_given,
    plans_change_in_mid_period_and_overage_has_a_ceiling,
    grants_are_spent_last_and_are_safe_to_repeat,
    a_grant_is_taken_back_once_and_only_what_is_unspent,
    refusals_are_charged_only_when_asked,
    work_that_was_not_done_is_not_billed,
    costs_that_cannot_fit_get_no_retry_time,
    shadow_and_degrade_refuse_nobody,
    new_keys_past_the_cap_lock_out_no_known_key,
    a_changed_limit_keeps_what_was_spent,
    the_largest_quota_counts_exactly,
);

async fn a_quota_is_spent_once_and_kept(store: Store) {
    let rules = "quotas: {calls: {key: tenant, limit: 3, period: day, message: Upgrade.}}";
    let mut shop = Shop::open(store, rules).await;
    let standing = *shop.admission(ACME).await.standing().unwrap();
    assert_eq!(
        (standing.limit(), standing.remaining(), standing.reset().as_secs()),
        (3, 2, 43_200)
    );
    assert_eq!(standing.window().unwrap().as_secs(), 86_400);
    assert_eq!(shop.engine.peek(ACME).await.unwrap().standing().unwrap().remaining(), 2);

    shop.restart().await;
    assert_eq!(shop.passes(3, ACME).await, 2);
    assert_eq!(
        shop.refusal(ACME).await.to_string(),
        "quota_exceeded (calls), retry after 12h: Upgrade."
    );
    assert_eq!(shop.passes(4, tenant("globex")).await, 3);
    assert_eq!(shop.refusal([("user", "nobody")]).await.reason(), MissingAttribute);
    let usage = shop.usage("calls", &ACME).await;
    assert_eq!((usage.used, usage.refused), (3, 2));
}

async fn parallel_requests_never_exceed_it(store: Store) {
    let rules = "quotas: {each: {key: user, limit: 7, period: never}, all: {key: tenant, limit: 50, period: never}}";
    let shop = Shop::open(store, rules).await;
    let request = |index: u32| Request::from_iter(ACME).with("user", (index % 10).to_string());
    let answers = join_all((0..200).map(|index| shop.engine.check(request(index)))).await;
    let mut admitted = answers.iter().filter(|answer| answer.is_ok()).count();
    // Across slots, a charge that is about to be given back may have turned a request away.
    for index in 0..10 {
        admitted += shop.passes(7, request(index)).await;
    }
    assert_eq!((admitted, shop.used("all", &ACME).await), (50, (50, 0)));
    let users = shop.rows("each", None, &[]).await;
    assert_eq!(users.iter().map(|row| row.used).sum::<u64>(), 50);
    assert!(users.iter().all(|row| row.used <= 7));
}

async fn a_refusal_by_one_rule_charges_no_other(store: Store) {
    let rules = "limits: {pace: {key: tenant, rate: 12/h}},
        quotas: {each: {key: user, limit: 5, period: day}, all: {key: tenant, limit: 10, period: day}}";
    let shop = Shop::open(store, rules).await;
    let of = |user| [("tenant", "acme"), ("user", user)];
    assert_eq!((shop.passes(8, of("ann")).await, shop.passes(5, of("bob")).await), (5, 5));
    assert_eq!(shop.refusal(of("cy")).await.scope(), "all");
    assert_eq!(shop.used("each", &of("cy")).await, (0, 0));
    let has_two_left =
        async || shop.admin().inspect(&ACME).await.unwrap().rules[0].remaining == Some(2);
    super::until("the rate to be given back", has_two_left).await;
}

async fn the_longest_wait_is_given(store: Store) {
    let rules = "limits: {pace: {key: tenant, rate: 1/min}}, quotas: {calls: {key: tenant, limit: 2, period: hour}}";
    let shop = Shop::open(store, rules).await;
    shop.admission(ACME).await;
    assert_eq!(shop.why(ACME).await, (RateLimited, "pace", after(60)));
    shop.wait(60);
    shop.admission(ACME).await;
    assert_eq!(shop.why(ACME).await, (QuotaExceeded, "calls", after(3_540)));
    let usage = shop.usage("calls", &ACME).await;
    assert_eq!((usage.used, usage.refused), (2, 2));
    shop.wait(3_540);
    shop.admission(ACME).await;
}

async fn plans_change_in_mid_period_and_overage_has_a_ceiling(store: Store) {
    let rules = "quotas: {calls: {key: tenant, limit: 2, period: month, overrides: [
        {match: {plan: pro}, limit: 5, on_exceed: overage, max_overage: 3}, {match: {plan: max}, limit: 9}]}}";
    let shop = Shop::open(store, rules).await;
    let on = |plan| [("tenant", "acme"), ("plan", plan)];
    assert_eq!(shop.passes(3, on("free")).await, 2);
    assert_eq!(shop.passes(9, on("pro")).await, 6);
    assert_eq!(shop.passes(9, on("max")).await, 4);
    let usage = shop.usage("calls", &ACME).await;
    assert_eq!(
        (usage.limit, usage.used, usage.overage),
        (9, 12, 3),
        "overage stays as it was charged"
    );
    assert_eq!(shop.passes(1, on("free")).await, 0);
}

async fn grants_are_spent_last_and_are_safe_to_repeat(store: Store) {
    let mut shop = Shop::open(store, "quotas: {calls: {key: tenant, limit: 2, period: day}}").await;
    assert!(!shop.admin().grant("calls", &ACME, 5, Some("order-1")).await.unwrap().replayed);
    assert_eq!(shop.passes(3, ACME).await, 3);
    shop.restart().await;
    let again = shop.admin().grant("calls", &ACME, 5, Some("order-1")).await.unwrap();
    assert_eq!((again.replayed, again.balance), (true, 4));
    let other = shop.admin().grant("calls", &ACME, 6, Some("order-1")).await.unwrap_err();
    assert_eq!(other.to_string(), "this id was used for a grant of 5 at 2027-02-10T12:00:00Z");

    shop.go_to("2030-01-01T00:00Z");
    assert_eq!(shop.passes(9, ACME).await, 6);
    assert_eq!(shop.usage("calls", &ACME).await.from_grants, 4);
}

async fn a_grant_is_taken_back_once_and_only_what_is_unspent(store: Store) {
    let mut shop =
        Shop::open(store, "quotas: {credits: {key: tenant, limit: 0, period: never}}").await;
    let revoke = async |shop: &Shop, amount, id| {
        let done = shop.admin().revoke("credits", &ACME, amount, id).await;
        done.map(|it| (it.amount, it.taken, it.replayed, it.balance)).map_err(|it| it.to_string())
    };
    shop.admin().grant("credits", &ACME, 10, Some("a")).await.unwrap();
    assert_eq!(shop.passes(3, ACME).await, 3);
    assert!(revoke(&shop, Some(11), Some("a")).await.unwrap_err().ends_with("of only 10"));
    assert_eq!(revoke(&shop, None, Some("a")).await, Ok((10, 7, false, 0)));
    assert_eq!((shop.passes(1, ACME).await, shop.used("credits", &ACME).await), (0, (3, 0)));

    shop.restart().await;
    assert_eq!(shop.admin().grant("credits", &ACME, 10, Some("a")).await.unwrap().balance, 0);
    shop.admin().grant("credits", &ACME, 9, Some("b")).await.unwrap();
    assert_eq!(revoke(&shop, None, Some("a")).await, Ok((10, 7, true, 9)));
    assert_eq!(revoke(&shop, Some(4), Some("b")).await, Ok((4, 4, false, 5)));
    assert_eq!(revoke(&shop, Some(4), Some("b")).await, Ok((4, 4, true, 5)));
    for more in [Some(5), None] {
        assert!(revoke(&shop, more, Some("b")).await.unwrap_err().contains("used to revoke 4"));
    }
    assert_eq!(revoke(&shop, Some(2), None).await, Ok((2, 2, false, 3)));
    assert_eq!(shop.passes(9, ACME).await, 3);
    assert!(revoke(&shop, None, Some("c")).await.unwrap_err().contains("no grant with this id"));
    assert!(revoke(&shop, None, None).await.unwrap_err().contains("or an amount"));
}

async fn refusals_are_charged_only_when_asked(store: Store) {
    let rules = "limits: {pace: {rate: 1/h}}, quotas: {
        accepted: {key: tenant, limit: 9, period: day},
        both: {key: tenant, limit: 3, period: day, count_on: [accepted, rejected]}}";
    let shop = Shop::open(store, rules).await;
    assert_eq!(shop.passes(5, ACME).await, 1);
    let counts = |row: tidegate::admin::UsageRow| (row.used, row.refused);
    assert_eq!(counts(shop.usage("accepted", &ACME).await), (1, 4));
    assert_eq!(counts(shop.usage("both", &ACME).await), (3, 4));

    assert_eq!(shop.passes(1, tenant("invented")).await, 0);
    assert_eq!(
        shop.rows("accepted", None, &[]).await.len(),
        1,
        "a refused stranger opens no account"
    );
}

async fn work_that_was_not_done_is_not_billed(store: Store) {
    let rules = "quotas: {calls: {key: tenant, limit: 9, period: day, refund_on: [5xx]}, more: {key: user, limit: 9, period: day}}";
    let mut shop = Shop::open(store, rules).await;
    let request = [("tenant", "acme"), ("user", "ann")];
    let sent = async || {
        let mut permit = shop.engine.admit(request).await.unwrap().permit;
        permit.sent();
        permit
    };
    drop(shop.engine.admit(request).await.unwrap());
    sent().await.cancel();
    sent().await.settle(&Outcome::new().status(503));
    sent().await.settle(&Outcome::new().status(200));
    drop(sent().await);
    if let Some(answer) = futures_util::FutureExt::now_or_never(shop.engine.admit(request)) {
        drop(answer.unwrap());
    }
    shop.restart().await;
    assert_eq!(
        (shop.used("calls", &request).await, shop.used("more", &request).await),
        ((2, 0), (3, 0))
    );
}

async fn costs_that_cannot_fit_get_no_retry_time(store: Store) {
    let rules = "quotas: {
        daily: {key: tenant, if_missing: skip, limit: 10, period: day},
        stock: {key: item, if_missing: skip, limit: 2, period: never},
        closed: {key: user, if_missing: skip, limit: 0, period: day}}";
    let shop = Shop::open(store, rules).await;
    assert_eq!(
        shop.why(Request::from_iter(ACME).cost(11)).await,
        (CostTooLarge, "daily", Retry::Never)
    );
    shop.admission(Request::from_iter(ACME).cost(10)).await;
    assert_eq!(shop.passes(2, [("item", "hat")]).await, 2);
    assert_eq!(shop.why([("item", "hat")]).await, (QuotaExceeded, "stock", Retry::Never));
    assert_eq!(shop.why([("user", "ann")]).await, (QuotaExceeded, "closed", Retry::Never));
}

async fn shadow_and_degrade_refuse_nobody(store: Store) {
    let rules = "mode: shadow, quotas: {
        trial: {key: tenant, limit: 1, period: day, mode: shadow},
        good: {key: tenant, limit: 2, period: day, on_exceed: degrade},
        real: {key: tenant, limit: 3, period: day}}";
    let shop = Shop::open(store, rules).await;
    for is_degraded in [false, false, true] {
        assert_eq!(shop.admission(ACME).await.degraded(), is_degraded);
    }
    assert_eq!(shop.refusal(ACME).await.scope(), "real", "the switch leaves quotas alone");
    assert_eq!((shop.used("trial", &ACME).await.0, shop.used("good", &ACME).await.0), (1, 2));
}

async fn new_keys_past_the_cap_lock_out_no_known_key(store: Store) {
    let mut shop =
        Shop::open(store, "quotas: {calls: {key: tenant, limit: 9, period: day, max_keys: 2}}")
            .await;
    assert_eq!(shop.passes(1, tenant("a")).await + shop.passes(1, tenant("b")).await, 2);
    shop.restart().await;
    assert_eq!(shop.refusal(tenant("c")).await.reason(), StoreUnavailable);
    shop.admission(tenant("a")).await;

    shop.go_to("2028-04-01T00:00Z");
    super::until("the expired accounts to be counted out", async || {
        shop.passes(1, tenant("c")).await == 1
    })
    .await;
}

async fn a_changed_limit_keeps_what_was_spent(store: Store) {
    let rules = |limit: u64, period: &str| {
        format!("quotas: {{calls: {{key: tenant, limit: {limit}, period: {period}}}}}")
    };
    let mut shop = Shop::open(store, &rules(5, "never")).await;
    assert_eq!(shop.passes(6, ACME).await, 5);
    shop.reload(&rules(10, "month"));
    assert_eq!(shop.passes(6, ACME).await, 5);
    shop.reload(&rules(3, "hour"));
    assert_eq!(shop.why(ACME).await, (QuotaExceeded, "calls", after(3_600)));
    assert_eq!(shop.admin().inspect(&ACME).await.unwrap().rules[0].remaining, Some(0));
    shop.wait(3_600);
    assert_eq!(shop.passes(6, ACME).await, 3);
}

async fn the_largest_quota_counts_exactly(store: Store) {
    let shop = Shop::open(store, "quotas: {bytes: {limit: 999999999999999, period: never}}").await;
    shop.admission(Request::new().cost(999_999_999_999_998)).await;
    assert_eq!(shop.passes(2, Request::new()).await, 1);
    assert_eq!(shop.refusal(Request::new().cost(u64::MAX)).await.reason(), CostTooLarge);
}
