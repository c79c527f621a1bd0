//! Attributes that are looked up at a URL.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, extract::Request};
use futures_util::future::join_all;
use http::StatusCode;
use tidegate::Reason;

use crate::{rig::Rig, servers::serve};

/// Knows the tenants whose names start with `real`.
struct Billing {
    /// It fails while there is none.
    plan: Option<&'static str>,
    asked: Vec<String>,
}

struct Setting {
    rig: Rig,
    billing: Arc<Mutex<Billing>>,
    policy: String,
}

impl Setting {
    async fn new(target: &str, default: &str, rule: &str) -> Self {
        let billing = Arc::new(Mutex::new(Billing { plan: Some("pro"), asked: Vec::new() }));
        let state = Arc::clone(&billing);
        let url = serve(Router::new().fallback(async move |request: Request| {
            let mut billing = state.lock().unwrap();
            billing.asked.push(request.uri().to_string());
            let plan = billing.plan.ok_or(StatusCode::BAD_GATEWAY)?;
            let is_known = request.uri().to_string().contains("real");
            is_known
                .then(|| format!(r#"{{"plan": "{plan}", "seats": 3}}"#))
                .ok_or(StatusCode::NOT_FOUND)
        }))
        .await;
        let lookup =
            format!("lookup: {{url: '{url}{target}', by: tenant, ttl: 1min, timeout: 1min}}");
        let policy = format!(
            "attributes: {{tenant: {{}}, plan: {{{lookup}, {default}}}, seats: {{{lookup}, {default}}}}}
limits:
  pro: {{match: {{plan: pro, seats: 3}}, rate: 1000000/s, {rule}}}
  free: {{match: {{plan: free}}, rate: 1000000/s}}"
        );
        Self { rig: Rig::new(&policy), billing, policy }
    }

    async fn plan(&self, tenant: &str) -> &'static str {
        let admission = self.rig.engine.check([("tenant", tenant)]).await.unwrap();
        admission.standing().map_or("none", |standing| standing.scope())
    }

    /// A request waits only briefly for a refresh, which a busy machine may take longer over.
    async fn plan_becomes(&self, tenant: &str, plan: &str) {
        let asking = async {
            while self.plan(tenant).await != plan {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), asking)
            .await
            .expect("the plan should change");
    }

    fn fetches(&self) -> usize {
        self.billing.lock().unwrap().asked.len()
    }

    fn answer_with(&self, plan: Option<&'static str>) {
        self.billing.lock().unwrap().plan = plan;
    }
}

#[tokio::test]
async fn one_fetch_serves_every_request_and_attribute_until_the_ttl() {
    let setting = Setting::new("/plans", "default: free", "").await;
    assert_eq!(join_all((0..50).map(|_| setting.plan("real"))).await, ["pro"; 50]);
    assert_eq!([setting.plan("nobody").await, setting.plan("nobody").await], ["free"; 2]);
    setting.answer_with(Some("free"));
    setting.rig.reload(&setting.policy.replace("1000000/s", "999999/s"));
    setting.rig.clock.advance(Duration::from_secs(59));
    assert_eq!((setting.plan("real").await, setting.fetches()), ("pro", 2));

    setting.rig.clock.advance(Duration::from_secs(1));
    setting.plan_becomes("real", "free").await;
    assert_eq!(setting.fetches(), 3);
}

#[tokio::test]
async fn a_key_stays_one_value_in_the_url() {
    for (target, asked) in [
        ("/plans?v=2", "/plans?v=2&tenant=real%2F..%26a%3D%23"),
        ("/plans/{tenant}/now", "/plans/real%2F..%26a%3D%23/now"),
    ] {
        let setting = Setting::new(target, "", "").await;
        assert_eq!([setting.plan("real/..&a=#").await, setting.plan("..").await], ["pro", "none"]);
        assert_eq!(setting.billing.lock().unwrap().asked, [asked]);
    }
}

#[tokio::test]
async fn a_known_key_is_served_stale_while_the_source_fails() {
    let setting = Setting::new("/plans", "default: free", "").await;
    setting.plan("real").await;
    setting.answer_with(None);
    setting.rig.clock.advance(Duration::from_secs(3_600));
    for _ in 0..20 {
        assert_eq!([setting.plan("real").await, setting.plan("real-new").await], ["pro", "free"]);
    }
    assert!(setting.fetches() <= 3, "{} fetches", setting.fetches());

    setting.answer_with(Some("pro"));
    setting.rig.clock.advance(Duration::from_secs(120));
    assert_eq!(setting.plan("real-new").await, "pro");
}

#[tokio::test]
async fn with_no_answer_and_no_default_a_rule_follows_its_on_store_error() {
    let (lenient, strict) =
        (Setting::new("/", "", "").await, Setting::new("/", "", "on_store_error: reject").await);
    [&lenient, &strict].iter().for_each(|setting| setting.answer_with(None));
    assert_eq!(lenient.plan("real").await, "none");
    let refusal = strict.rig.engine.check([("tenant", "real")]).await.unwrap_err();
    assert_eq!((refusal.reason(), refusal.scope()), (Reason::StoreUnavailable, "pro"));
}

#[tokio::test]
async fn a_quota_goes_by_no_guessed_plan_unless_it_is_told_to() {
    let setting = Setting::new("/plans", "default: free", "").await;
    setting.answer_with(None);
    let ask = async |quota: &str| {
        let quota = format!("{{key: tenant, limit: 1, period: month, {quota}}}");
        setting.rig.reload(&format!("{}\nquotas: {{calls: {quota}}}", setting.policy));
        let decided = setting.rig.engine.check([("tenant", "real")]).await;
        decided.map(|it| it.standing().unwrap().scope()).map_err(|it| (it.reason(), it.scope()))
    };
    let by_plan = "overrides: [{match: {plan: pro}, limit: 9}]";
    for quota in [by_plan, &format!("{by_plan}, on_exceed: overage"), "match: {plan: pro}"] {
        assert_eq!(ask(quota).await, Err((Reason::StoreUnavailable, "calls")), "{quota}");
    }
    assert_eq!(ask(&format!("{by_plan}, mode: shadow")).await, Ok("free"));
    assert_eq!(ask(&format!("{by_plan}, on_store_error: allow")).await, Ok("calls"));
}

#[tokio::test]
async fn a_flood_of_invented_keys_reaches_neither_the_source_nor_the_known_keys() {
    let setting = Setting::new("/plans", "default: free", "").await;
    setting.plan("real").await;
    setting.rig.clock.advance(Duration::from_secs(60));
    let invented: Vec<_> = (0..5_000).map(|number| number.to_string()).collect();
    join_all(invented.iter().map(|tenant| setting.plan(tenant))).await;
    assert_eq!(setting.fetches(), 1 + 1_000);

    setting.answer_with(Some("free"));
    setting.plan_becomes("real", "free").await;
    assert_eq!(
        setting.fetches(),
        1 + 1_000 + 1,
        "a known key is refreshed outside the flood's rate"
    );
}
