//! A policy with every section, the defaults, and the builder.

use std::time::Duration;

use tidegate_core::meter::Algorithm;
use tidegate_policy::{
    Allowance, IfMissing, Mode, OnStoreError, Period, Policy, RoomCapacity, Section,
    builder::{Attribute, Downstream, Limit, Match, Override, Quota, Service, Settings},
};

use crate::support::{Request, folder_with, load, loader};

const EVERYTHING: &str = r#"
mode: shadow
store: {path: state}
threads: 3
gateway: {listen: "127.0.0.1:9080", timeouts: {header: 5s}}
api: {listen: 9600}
resp: {}
admin: {listen: ":9601", token: "${ADMIN}"}
client_ip: {trusted_proxies: 172.16.0.0/12, header: X-Real-IP, ipv6_prefix: 56}
jwt: {jwks: "https://id.example.org/keys", issuer: "https://id.example.org", audience: maps}
attributes:
  account: {lookup: {file: accounts.csv, by: token}}
  token: {from: [header.X-Token, bearer]}
  member: {from: jwt.sub}
  tier: {lookup: {url: "http://tiers.internal/", by: account, ttl: 5min}, default: basic}
  points: {from: json.points}
  seconds:
exempt: {path: /ready}
limits:
  routes:
    match: {method: POST, path: /routes/*}
    key: token
    rate: 30/s
    fair_by: member
    overrides: [{match: {tier: gold}, rate: 300/s}, {match: {path: /routes/bulk}, cost: points}]
    penalty: {after: 50, within: 5s, ban: 2min}
  renders: {match: {path: /render}, key: account, concurrency: 4, max_wait: 2s}
quotas:
  tiles:
    key: account
    limit: 100_000
    period: month
    timezone: Europe/Lisbon
    overrides: {match: {tier: gold}, on_exceed: overage}
services:
  maps:
    backends: ["http://127.0.0.1:4000", "h2c://[::1]:4001"]
    capacity: {knee: 900/s}
    overload:
      signals: {queue_depth: 70%, p99_latency: 1s, pool: 90%}
      steps: [{shed: {path: /render}}, {degrade: {path: /tiles/*}}]
    breaker:
    degraded: {limits: {coarse: {rate: 100/s}}}
    fallback: {file: later.html}
    idempotency: {key: token}
downstreams:
  geocoder:
    listen: 9081
    mode: 50%
    backends: https://geo.example.org/v2/
    capacity: {contract: 40/s, budget: {amount: 900, per: month, price: 0.004}}
    limits: {geocoder_pace: {key: account, rate: 30/s}}
    retry: {}
rooms:
  preview: {match: {path: /preview/*}, capacity: 800, opens_at: "2027-05-04T09:00:00+01:00"}
"#;

#[test]
fn every_section_compiles_with_its_defaults() {
    let folder = folder_with(&[
        ("policy.yaml", EVERYTHING.as_bytes()),
        ("accounts.csv", b"token,account\nt-1,north\n"),
        ("later.html", b"<p>Later</p>"),
    ]);
    let file = |name| folder.path().join(name);
    let policy = loader().variable("ADMIN", "let-me-in").file(file("policy.yaml")).unwrap();

    assert_eq!(policy.files, ["policy.yaml", "accounts.csv", "later.html"].map(file));
    assert_eq!(policy.store.path, file("state"));
    assert_eq!(policy.resp.as_ref().unwrap().listener.listen.to_string(), "127.0.0.1:8602");
    assert_eq!(policy.admin.as_ref().unwrap().token.as_ref().unwrap().expose(), "let-me-in");
    assert!(!format!("{policy:?}").contains("let-me-in"));
    assert!(!format!("{policy:?}").contains("t-1"));

    let rules: Vec<_> =
        policy.rules.iter().map(|it| (&*it.name, it.section, it.follows_switch)).collect();
    assert_eq!(
        rules,
        [
            ("routes", Section::Top, true),
            ("renders", Section::Top, true),
            ("tiles", Section::Top, false),
            ("coarse", Section::ServiceDegraded(0), true),
            ("geocoder_pace", Section::Downstream(0), false),
            ("cl.throttle", Section::Direct, false),
        ]
    );

    let tiles = policy.rule_named("tiles").unwrap();
    assert_eq!(
        (tiles.if_missing, tiles.quota().unwrap().period),
        (IfMissing::Reject, Period::Month)
    );
    let on_store_error =
        |tier| tiles.terms(&Request::new(&policy, &[("tier", tier)])).unwrap().on_store_error;
    assert_eq!(on_store_error("basic"), OnStoreError::Reject);
    assert_eq!(on_store_error("gold"), OnStoreError::Local);

    let pace = policy.rule_named("geocoder_pace").unwrap().fixed_terms().unwrap();
    let Allowance::Rate(meter) = pace.allowance else { panic!("it is a rate") };
    assert_eq!((meter.algorithm(), meter.max_wait()), (Algorithm::LeakyBucket, 5_000_000));
    assert_eq!(pace.mode, Mode::Share("50%".parse().unwrap()));

    let (maps, geocoder) = (&policy.services[0].upstream, &policy.downstreams[0].upstream);
    assert_eq!((&*maps.backends[1].host, maps.backends[1].http2), ("::1", true));
    assert_eq!(geocoder.backends[0].to_string(), "https://geo.example.org/v2");
    assert_eq!((maps.preserve_host, geocoder.preserve_host), (true, false));
    assert_eq!(maps.breaker.unwrap().min_calls, 20);
    let fallback = maps.fallback.as_ref().unwrap();
    assert_eq!((fallback.status, &*fallback.body), (503, &b"<p>Later</p>"[..]));
    assert_eq!(
        policy.services[0].overload.as_ref().unwrap().signals.reported,
        [("pool".into(), 0.9)]
    );
    assert_eq!(policy.rooms[0].capacity, RoomCapacity::Fixed(800));
    assert_eq!(policy.rooms[0].opens_at.unwrap().to_string(), "2027-05-04T08:00:00Z");
}

#[test]
fn an_empty_policy_has_the_api_and_admin_ports_on_loopback_and_no_gateway() {
    for yaml in ["", "# nothing yet\n", "---\n", "{}", "limits:\nexempt:\n"] {
        let policy = load(yaml);
        assert_eq!(policy.api.unwrap().listener.listen.to_string(), "127.0.0.1:8600");
        assert_eq!(policy.admin.unwrap().listen.to_string(), "127.0.0.1:8601");
        assert!(policy.gateway.is_none() && policy.resp.is_none() && policy.exempt.matches_none());
    }
    let policy = load("api: off\nservices: {site: {respond: {body: hello}}}");
    assert!(policy.api.is_none());
    assert_eq!(policy.gateway.unwrap().listen.to_string(), "127.0.0.1:8080");
}

#[test]
fn the_builder_gives_what_the_same_file_gives() {
    let built = Policy::builder()
        .attribute("plan", Attribute::given().default("free"))
        .exempt(Match::new().path("/ready"))
        .limit(
            "orders",
            Limit::rate("50/s")
                .matching(Match::new().method(["POST", "PUT"]))
                .key(["ip", "plan"])
                .max_wait(Duration::from_millis(1_500))
                .with(Override::when(Match::new().is("plan", "pro")).burst(500)),
        )
        .service("shop", Service::new().capacity(Settings::new().set("knee", "900/s")))
        .build()
        .unwrap();
    let read = load(
        "attributes: {plan: {default: free}}
exempt: [{path: /ready}]
limits:
  orders:
    match: {method: [POST, PUT]}
    key: [ip, plan]
    rate: 50/s
    max_wait: 1.5s
    overrides: [{match: {plan: pro}, burst: 500}]
services: {shop: {capacity: {knee: 900/s}}}",
    );
    assert_eq!(format!("{:?}", built.rules), format!("{:?}", read.rules));
    assert_eq!(built.exempt, read.exempt);
    assert_eq!(built.services[0].upstream.capacity, read.services[0].upstream.capacity);
}

#[test]
fn the_builder_names_the_field_at_fault() {
    let field = |builder: tidegate_policy::builder::PolicyBuilder| {
        builder.build().unwrap_err().field().unwrap().to_owned()
    };
    let start = Policy::builder;
    assert_eq!(field(start().quota("calls", Quota::new(5, "fortnight"))), "quotas.calls.period");
    assert_eq!(
        field(start().downstream("pay", Downstream::new().limit("pace", Limit::rate("fast")))),
        "downstreams.pay.limits.pace.rate"
    );
    let twice = start().limit("a", Limit::rate("1/s")).limit("a", Limit::rate("2/s"));
    assert_eq!(twice.build().unwrap_err().cause(), "`a` appears twice");
}
