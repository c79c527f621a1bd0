//! Thresholds, worst cases and findings, on policies whose answers are worked out beside them.

use serde_json::json;
use tidegate::{Policy, policy::Loader};
use tidegate_report::offline::capacity::{Review, Severity};

#[track_caller]
fn load(yaml: &str) -> Policy {
    let folder = tempfile::tempdir().expect("a scratch folder");
    let table = "api_key,tenant,plan,allowed\nk1,north,pro,30/s\nk2,south,free,5/s\n";
    std::fs::write(folder.path().join("t.csv"), table).expect("a scratch file");
    let attributes = "attributes:
  api_key: {from: header.x-api-key}
  tenant: {lookup: {file: t.csv, by: api_key}}
  plan: {lookup: {file: t.csv, by: api_key}}
  allowed: {lookup: {file: t.csv, by: api_key}}\n";
    let loader = Loader::default().folder(folder.path());
    loader.yaml(&format!("{attributes}{yaml}")).expect("the policy loads")
}

/// Each finding's code, with a `?` for a warning.
#[track_caller]
fn codes(yaml: &str) -> Vec<String> {
    let mark = |severity| if severity == Severity::Warning { "?" } else { "" };
    let findings = Review::of(&load(yaml)).findings;
    findings.iter().map(|it| format!("{}{}", it.code, mark(it.severity))).collect()
}

#[track_caller]
fn assert_codes(cases: &[(&str, &[&str])], rest: &str) {
    for (yaml, expected) in cases {
        assert_eq!(codes(&format!("{yaml}\n{rest}")), *expected, "{yaml}");
    }
}

#[test]
fn the_worst_second_counts_bursts_edges_waits_leases_and_instances() {
    let redis = "store: {redis: \"redis://cache\"}";
    for (limits, rest, expected) in [
        ("a: {rate: 100/s}", redis, Some(100 + 99)),
        ("a: {rate: 100/s, burst: 10}", redis, Some(10 + 99)),
        ("a: {rate: 100/s, algorithm: leaky-bucket}", redis, Some(100)),
        ("a: {rate: 100/s, algorithm: fixed-window}", redis, Some(2 * 100)),
        ("a: {rate: 600/min, algorithm: fixed-window}", redis, Some(2 * 600)),
        ("a: {rate: 100/s, algorithm: sliding-log}", redis, Some(100)),
        ("a: {rate: 100/s, cost: 10}", redis, Some(19)),
        ("a: {rate: 100/s}", "", Some(4 * 199)),
        ("a: {rate: 100/s, sync: instance}", redis, Some(4 * 199)),
        ("a: {rate: 100/s, sync: leased}", redis, Some(100 + 199)),
        ("a: {rate: 100/s}, b: {key: ip, rate: 1/s, max_wait: 2s}", redis, Some(100 + 299)),
        ("a: {rate: 100/s}, b: {match: {path: /b}, rate: 2/s, max_wait: 9s}", redis, Some(199 + 3)),
        ("a: {rate: 100/s}, b: {rate: 10/s}", redis, Some(19)),
        ("a: {rate: 10/s, overrides: {match: {plan: pro}, rate: 50/s}}", redis, Some(99)),
        ("a: {rate: allowed}", redis, Some(59)),
        (
            "a: {rate: 10/s, match: {path: /a/*}}, b: {rate: 5/s, unless: {path: /a/*}}",
            redis,
            Some(19 + 9),
        ),
        ("a: {rate: 10/s, unless: {path: /ready}}", "exempt: {path: /ready}", Some(4 * 19)),
        ("a: {rate: 0/s, key: ip}", redis, Some(0)),
        ("a: {rate: 10/s, unless: {path: /a}}", redis, None),
        ("a: {rate: 10/s, match: {method: POST}}", redis, None),
        ("a: {rate: 10/s, overrides: {match: {path: /a}, cost: 0}}", redis, None),
        ("a: {rate: 10/s, key: ip}", redis, None),
        ("a: {rate: 0/s, key: ip, mode: 99%}", redis, None),
        ("a: {rate: 10/s, refund_on: 5xx}", redis, None),
        ("a: {rate: header.x-rate}", redis, None),
        ("a: {concurrency: 5}", redis, None),
    ] {
        let yaml = format!(
            "limits: {{{limits}}}\nservices: {{s: {{capacity: {{instances: 4}}}}}}\n{rest}"
        );
        assert_eq!(Review::of(&load(&yaml)).loads[0].worst_second.most, expected, "{limits}");
    }
}

#[test]
fn a_rule_is_delayed_only_by_rules_that_its_requests_can_meet() {
    let rule =
        |n| format!("r{n}: {{match: {{header.x-shop: s{n}}}, key: ip, rate: 10/s, max_wait: 9s}}");
    let shops: Vec<_> = (0..50).map(rule).collect();
    for (other, held_back_for) in [
        ("match: {header.x-shop: elsewhere}", [0, 0]),
        ("match: {header.x-shop: [elsewhere, s1]}", [0, 2]),
        ("match: {header.x-shop: \"s*\"}", [2, 2]),
        ("match: [{header.x-shop: s1}, {method: POST}]", [2, 2]),
        ("unless: {header.x-shop: s1}", [2, 0]),
    ] {
        let other = format!("other: {{{other}, key: ip, rate: 1/s, max_wait: 2s}}");
        let review = Review::of(&load(&format!("limits: {{{}, {other}}}", shops.join(", "))));
        let most = |name| review.loads[0].per_key.iter().find(|it| it.rule == name).unwrap().most;
        assert_eq!(["r0", "r1"].map(most), held_back_for.map(|it| 19 + 10 * it), "{other}");
    }
}

#[test]
fn a_rule_for_a_network_is_delayed_by_those_around_it_and_within_it() {
    for (other, held_back_for) in [
        ("10.2.0.0/16", [0, 0]),
        ("10.1.0.0/16", [0, 2]),
        ("10.1.200.7", [0, 2]),
        ("10.0.0.0/8", [2, 2]),
        ("\"2001:db8::/32\"", [0, 0]),
    ] {
        let review = Review::of(&load(&format!(
            "limits:
  a: {{match: {{ip: 10.0.0.0/16}}, key: ip, rate: 10/s, max_wait: 9s}}
  b: {{match: {{ip: 10.1.0.0/16}}, key: ip, rate: 10/s, max_wait: 9s}}
  other: {{match: {{ip: {other}}}, key: ip, rate: 1/s, max_wait: 2s}}"
        )));
        let most = |name| review.loads[0].per_key.iter().find(|it| it.rule == name).unwrap().most;
        assert_eq!(["a", "b"].map(most), held_back_for.map(|it| 19 + 10 * it), "{other}");
    }
}

#[test]
fn each_service_gets_the_rules_of_its_own_requests() {
    let review = Review::of(&load(
        r#"limits:
  reads: {match: {method: GET}, rate: 50/s}
  writes: {match: {method: [POST, PUT], path: "/orders/*"}, rate: 5/s}
  rest: {unless: {path: /orders/*}, rate: 100/s}
services:
  orders: {match: {path: "/orders/{id}", method: [GET, POST]}}
  more_orders: {match: {path: /orders/*}}
  site: {}"#,
    ));
    let most: Vec<_> = review.loads.iter().map(|load| load.worst_second.most).collect();
    assert_eq!(most, [Some(99 + 9), None, Some(199)]);
}

#[test]
fn thresholds_come_from_the_knee_the_contract_and_the_budget() {
    let review = Review::of(&load(
        "limits: {per_ip: {key: ip, rate: 20/s, burst: 40}}
services: {shop: {capacity: {knee: 1200/s}}}
downstreams:
  sms:
    capacity: {contract: 600/min, headroom: 10%, budget: {amount: 500, per: month, price: 0.05}}
    limits: {pace: {rate: 9/s}}
    quotas: {bill: {limit: 300, period: day}}",
    ));
    let verdicts = review.loads.iter().flat_map(|load| &load.thresholds);
    let figures: Vec<_> =
        verdicts.map(|it| (it.threshold.safe, it.worst_case.most, it.holds)).collect();
    assert_eq!(
        figures,
        [(960, None, false), (540, Some(540), true), (9_000, Some(31 * 300), false)]
    );
    assert_eq!(
        review.loads[0].thresholds[0].threshold.arithmetic,
        "1200/s x (100% - 20% headroom) = 960 in 1s"
    );
    let per_ip = &review.loads[0].per_key[0];
    assert_eq!(
        (per_ip.most, per_ip.keys_bursting, per_ip.keys_sustained),
        (59, Some(21), Some(60))
    );
}

#[test]
fn the_suggested_rule_passes_the_check_that_suggested_it() {
    for (section, capacity) in [
        ("services", "knee: 1200/s"),
        ("services", "knee: 7/s, instances: 3"),
        ("services", "knee: 30/min"),
        ("services", "knee: 1/s"),
        ("downstreams", "contract: 100/s, instances: 8"),
        ("downstreams", "contract: 5000/h, headroom: 0%"),
        ("downstreams", "budget: {amount: 90, per: week, price: 0.003}"),
        ("downstreams", "budget: {amount: 90, per: 10d, price: 0.003}"),
    ] {
        let verdict = |rules: &str| {
            let (top, own) = if section == "services" { (rules, "") } else { ("", rules) };
            let yaml = format!("{top}\n{section}:\n  it:\n    capacity: {{{capacity}}}\n    {own}");
            Review::of(&load(&yaml)).loads.remove(0).thresholds.remove(0)
        };
        let suggestion = verdict("").threshold.suggestion;
        let rule = &suggestion[suggestion.find('{').unwrap()..=suggestion.find('}').unwrap()];
        let kind = if suggestion.contains("quota") { "quotas" } else { "limits" };
        let after = verdict(&format!("{kind}: {{cap: {rule}}}"));
        assert!(
            after.holds && after.worst_case.most.unwrap() * 2 > after.threshold.safe,
            "{after:#?}"
        );
    }
}

#[test]
fn eating_the_headroom_fails_and_a_defence_by_keys_alone_warns() {
    assert_codes(
        &[
            ("limits: {a: {rate: 700/s, burst: 101}}", &[]),
            ("limits: {a: {rate: 700/s, burst: 102}}", &["eats_headroom"]),
            ("limits: {a: {rate: 10/s, key: ip}}", &["no_ceiling?"]),
            ("limits: {a: {rate: 500/s, key: ip}}", &["one_key_eats_headroom"]),
            (
                "limits: {a: {rate: 500/s, key: ip}, b: {rate: 1000/min, burst: 501, key: ip}}",
                &["no_ceiling?"],
            ),
            ("limits: {a: {rate: 10/s, match: {path: /a}}}", &["no_ceiling"]),
            ("mode: shadow\nlimits: {a: {rate: 10/s}}", &["shadow_mode?"]),
        ],
        "services: {s: {capacity: {knee: 1000/s}}}",
    );
    let by_keys =
        "downstreams: {d: {capacity: {contract: 100/s}, limits: {a: {key: tenant, rate: 1/s}}}}";
    assert_eq!(codes(by_keys), ["no_ceiling"]);
}

#[test]
fn rules_that_do_nothing_are_found() {
    assert_codes(
        &[
            ("limits: {a: {rate: 1/s, match: {path: /a/b}, unless: {path: /a/*}}}", &["dead_rule"]),
            ("limits: {a: {rate: 1/s, match: {path: /a/*}, unless: {path: /a/b}}}", &[]),
            (
                "exempt: {ip: 10.0.0.0/8}\nlimits: {a: {rate: 1/s, match: {ip: 10.1.0.0/16}}}",
                &["dead_rule"],
            ),
            ("exempt: {path: /a}\nquotas: {a: {limit: 1, period: day, match: {path: /a}}}", &[]),
            (
                "services: {s: {match: {path: /a/*}}}\nlimits: {a: {rate: 1/s, match: {path: /b}}}",
                &["dead_rule?"],
            ),
            ("services: {s: {}, t: {match: {path: /a}}}", &["dead_service"]),
            (
                "limits: {a: {rate: 5/s, key: ip}, b: {rate: 9/s, key: ip, match: {path: /b}}}",
                &["dead_rule?"],
            ),
            ("limits: {a: {rate: 5/s}, b: {rate: 5/s}}", &["dead_rule?"]),
            ("limits: {a: {rate: 5/s, key: ip}, b: {rate: 9/s}}", &[]),
            ("limits: {a: {rate: 5/s, key: ip}, b: {rate: 100/min, key: ip}}", &[]),
            ("limits: {a: {rate: 5/s, mode: shadow}, b: {rate: 9/s}}", &[]),
            (
                "limits: {a: {rate: 5/s}, b: {rate: 1000/min, algorithm: sliding-log}}",
                &["dead_rule?"],
            ),
            (
                r#"limits: {a: {rate: 1/s, overrides: [{match: {host: "*"}, burst: 2}, {match: {host: b}, burst: 3}]}}"#,
                &["dead_override"],
            ),
            (
                r#"limits: {a: {rate: 1/s, overrides: [{match: {host: "*"}, burst: 2}, {match: {host: b}, cost: 2}]}}"#,
                &[],
            ),
            (
                "limits: {a: {rate: 1/s, match: {path: /a}, overrides: {match: {path: /b}, burst: 2}}}",
                &["dead_override"],
            ),
            ("limits: {a: {rate: 1/s, match: {plan: por}}}", &["unknown_value?"]),
            ("limits: {a: {rate: 5/s, cost: 6}}", &["never_passes"]),
        ],
        "",
    );
}

#[test]
fn a_wider_rule_is_found_among_others_whatever_it_matches_by() {
    for (wide, narrow) in [
        ("path: '/a/{id}/*'", "path: /A/1/b"),
        ("path: /a/*.png", "path: /a/b.png"),
        ("path: '*.png'", "path: /a/b.png"),
        ("path: [/z, /a/*]", "path: [/a/b, /z], method: PUT"),
        ("ip: 10.0.0.0/8", "ip: 10.1.2.3"),
        ("host: '*.example.org'", "host: 'a*.example.org'"),
        ("host: 'api.*'", "host: api.example.org"),
        ("host: '*'", "host: é"),
        ("method: GET, tenant: [north, south]", "method: HEAD, tenant: north, path: /a"),
    ] {
        let yaml = |wide, narrow| {
            format!(
                "limits:
  other: {{rate: 1/s, match: {{path: /other, door: api}}}}
  narrow: {{rate: 9/s, match: {{{narrow}}}}}
  wide: {{rate: 5/s, match: {{{wide}}}}}"
            )
        };
        assert_eq!(codes(&yaml(wide, narrow)), ["dead_rule?"], "{wide}");
        assert_eq!(codes(&yaml(narrow, wide)), [""; 0], "{wide}");
    }
}

#[test]
fn a_cell_one_letter_from_a_condition_is_pointed_out() {
    let (folder, yaml) = (
        tempfile::tempdir().expect("a scratch folder"),
        "attributes: {id: {}, plan: {lookup: {file: t.csv, by: id}}}
limits: {a: {rate: 1/s, match: {plan: [pro, tier1]}}}",
    );
    let table = "id,plan\na,pro\nb,por\nc,tier1\nd,tier2\ne,pro+\nf,free\n";
    std::fs::write(folder.path().join("t.csv"), table).expect("a scratch file");
    let policy = Loader::default().folder(folder.path()).yaml(yaml).expect("the policy loads");
    let [finding] = &Review::of(&policy).findings[..] else { panic!("one finding") };
    assert_eq!(finding.message, "the table has `plan: por`, which no condition names");
    assert_eq!(finding.help, "did you mean `pro` in that row?");
}

#[test]
fn a_degraded_path_needs_a_limit() {
    assert_codes(
        &[
            ("services: {s: {degraded: {}}}", &["unlimited_degraded"]),
            (
                "services: {s: {degraded: {limits: {a: {rate: 1/s, mode: shadow}}}}}",
                &["unlimited_degraded"],
            ),
            ("services: {s: {overload: {steps: {degrade: {path: /a}}}}}", &["unlimited_degraded"]),
            ("services: {s: {degraded: {limits: {a: {rate: 1/s}}}}}", &[]),
            ("services: {s: {degraded: {respond: {body: later}}}}", &[]),
        ],
        "",
    );
    let most = |degraded: &str| {
        let limits = "limits: {a: {rate: 10/s, on_exceed: degrade}}";
        let yaml = format!("{limits}\nservices: {{s: {{degraded: {{{degraded}}}}}}}");
        Review::of(&load(&yaml)).loads[0].worst_second.most
    };
    assert_eq!(most("limits: {b: {rate: 5/s}}"), Some(19 + 9));
    assert_eq!(most("backends: \"http://cheap\""), Some(19));
    assert_eq!(most(""), None);
}

#[test]
fn keys_and_exemptions_that_a_client_can_make_up_are_found() {
    assert_codes(
        &[
            ("limits: {a: {rate: 1/s, key: api_key}}", &["made_up_key"]),
            ("limits: {a: {rate: 1/s, key: [ip, header.user-agent]}}", &["made_up_key"]),
            ("limits: {a: {rate: 1/s, key: tenant, if_missing: skip}}", &["made_up_key"]),
            ("limits: {a: {rate: 1/s, key: tenant}}", &[]),
            ("limits: {a: {rate: 1/s, key: api_key}, b: {rate: 9/s, key: ip}}", &[]),
            (
                "limits: {a: {rate: 1/s, key: api_key}, b: {rate: 9/s, key: ip, match: {path: /b}}}",
                &["made_up_key"],
            ),
            (
                "limits: {a: {rate: 1/s, key: api_key}, b: {rate: 9/s, key: ip, mode: shadow}}",
                &["made_up_key"],
            ),
            (
                "client_ip: {trusted_proxies: 0.0.0.0/0}\nlimits: {a: {rate: 1/s, key: ip}}",
                &["made_up_key"],
            ),
            ("exempt: {header.x-internal: true}", &["made_up_exemption"]),
            (r#"exempt: {bearer: "*"}"#, &["made_up_exemption"]),
            (
                "exempt: {header.user-agent: Our-Very-Own-Health-Checker/2.0}",
                &["made_up_exemption"],
            ),
            ("exempt: {host: internal.example.org}", &["made_up_exemption"]),
            (r#"exempt: {path: "*.css"}"#, &["made_up_exemption"]),
            ("exempt: {header.x-rig: 6f1c0e9a4b7d2c85aa31}", &[]),
            (
                "exempt: [{header.x-internal: true, ip: 10.0.0.0/8}, {path: /ready}, {plan: pro}]",
                &[],
            ),
            (
                "limits: {a: {rate: 1/s, overrides: {match: {query.plan: pro}, rate: 9/s}}}",
                &["made_up_exemption?"],
            ),
        ],
        "services: {s: {}}",
    );
    assert_eq!(
        codes("limits: {a: {rate: 1/s, key: api_key}}"),
        [""; 0],
        "the API's callers are trusted"
    );
}

#[test]
fn writing_endpoints_without_a_limit_are_listed() {
    let policy = load(
        r#"exempt: {path: /v1/hooks/*}
limits:
  orders: {match: {method: [POST, PUT], path: /v1/orders/*}, unless: {ip: 10.0.0.0/8}, rate: 1/s}
  one_user: {match: {path: /v1/users/me}, rate: 1/s}
  files: {match: {host: api.example.org, path: "/v1/files/{name}"}, rate: 1/s}
  trial: {match: {path: /v1/trial}, rate: 1/s, mode: shadow}
  hooks: {match: {path: /v1/*, method: PATCH}, rate: 1/s}"#,
    );
    let description = json!({
        "openapi": "3.1.0",
        "servers": [{"url": "https://api.example.org/{version}/", "variables": {"version": {"default": "v1"}}}],
        "paths": {
            "/orders": {"get": {}, "post": {}},
            "/orders/{order.id}": {"put": {}, "delete": {}},
            "/users/{id}": {"$ref": "#/components/pathItems/user"},
            "/files/{name}.{ending}": {"put": {}},
            "/trial": {"post": {}},
            "/hooks/pay": {"patch": {}},
        },
        "components": {"pathItems": {"user": {"post": {}}}},
    });
    let mut review = Review::default();
    review.add_endpoints(&policy, &description).unwrap();
    let uncovered: Vec<_> = review.findings.iter().map(|it| &*it.at).collect();
    assert_eq!(
        uncovered,
        [
            "PATCH /v1/hooks/pay",
            "DELETE /v1/orders/{order.id}",
            "POST /v1/trial",
            "POST /v1/users/{id}"
        ]
    );
    assert_eq!(review.endpoints.as_ref().unwrap().len(), 7);

    let swagger = json!({"swagger": "2.0", "basePath": "/v1", "paths": {"/orders": {"post": {}}}});
    review.add_endpoints(&policy, &swagger).unwrap();
    assert_eq!(review.endpoints.as_ref().unwrap()[0].limits, ["orders"]);
    assert!(
        review
            .add_endpoints(&policy, &json!({"limits": {}}))
            .unwrap_err()
            .contains("not an OpenAPI")
    );
}

#[test]
fn the_arithmetic_holds_at_the_ends_of_every_range() {
    let rates = ["1/36500d", "1/us", "999999999999999/36500d", "1000000000000/s"];
    let limits = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"];
    let budgets =
        ["{amount: 1e300, price: 1e-300, per: 1us}", "{amount: 1e-9, price: 9, per: 36500d}"];
    let mut reviewed = 0;
    for (rate, algorithm) in rates.into_iter().flat_map(|rate| limits.map(|it| (rate, it))) {
        for (knee, budget) in rates.into_iter().flat_map(|rate| budgets.map(|it| (rate, it))) {
            let yaml = format!(
                "limits: {{all: {{rate: {rate}, algorithm: {algorithm}}}, each: {{key: ip, rate: {rate}}}}}
quotas: {{bill: {{limit: 999999999999999, period: week, rollover: true}}}}
services:
  it: {{capacity: {{knee: {knee}, contract: {knee}, budget: {budget}, headroom: 99.9999%, instances: 1000000}}}}"
            );
            let Ok(policy) = Policy::from_yaml(&yaml) else { continue };
            for verdict in &Review::of(&policy).loads[0].thresholds {
                assert!(verdict.worst_case.most >= Some(1_000_000), "{yaml}\n{verdict:#?}");
            }
            reviewed += 1;
        }
    }
    assert!(reviewed > 50, "{reviewed}");
}
