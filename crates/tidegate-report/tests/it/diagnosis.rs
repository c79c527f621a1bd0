use tidegate_report::{
    diagnosis::{CauseKind, Diagnosis, Verdict},
    live::Window,
};

use crate::traffic::{Live, Pairs, Traffic};

const POLICY: &str = "
mode: shadow
attributes: {user: {}, tenant: {}, token: {secret: true}}
limits:
  per_ip: {key: ip, rate: 10/s}
  per_token: {key: token, rate: 20/s}
  per_tenant: {key: tenant, rate: 40/s}
";

fn client(ip: String, user: &str, tenant: &str) -> Pairs {
    vec![
        ("ip", ip),
        ("user", user.into()),
        ("tenant", tenant.into()),
        ("token", format!("secret-of-{user}")),
    ]
}

/// Ordinary users, and heavy ones that fit none of the patterns.
fn background(seed: u64) -> Traffic {
    let mut traffic = Traffic::new(seed);
    traffic
        .random(0..30, 60, |n| {
            client(
                format!("198.51.100.{}", n % 200),
                &format!("u{}", n % 200),
                &format!("t{}", n % 20),
            )
        })
        // One client that floods, alone in its tenant.
        .random(0..30, 50, |_| client("192.0.2.1".into(), "flood", "flood"))
        // A tenant that is evenly busy.
        .random(0..30, 60, |n| {
            client(format!("198.18.0.{}", n % 30), &format!("even{}", n % 30), "even")
        })
        // One address that makes up a name for each request.
        .random(0..30, 25, |n| client("192.0.2.2".into(), &format!("x{n}"), &format!("x{n}")))
        // A household.
        .random(0..30, 20, |n| {
            client("192.0.2.3".into(), &format!("home{}", n % 3), &format!("home{}", n % 3))
        });
    for leg in 0..10 {
        // One heavy client whose address keeps changing.
        traffic.random(3 * leg..3 * leg + 3, 30, |_| {
            client(format!("198.18.1.{leg}"), "rider", "rider")
        });
    }
    traffic
}

fn planted(seed: u64) -> Traffic {
    let mut traffic = background(seed);
    traffic
        .random(0..30, 20, |n| {
            client("203.0.113.1".into(), &format!("desk{}", n % 40), &format!("desk{}", n % 4))
        })
        .random(0..30, 20, |n| {
            client(format!("198.18.2.{}", n % 12), &format!("acme{}", n % 12), "acme")
        })
        .random(0..30, 60, |_| client("198.18.2.99".into(), "batch", "acme"))
        .random(0..30, 32, |n| client(format!("198.18.3.{}", n % 16), "ci", "ci"));
    traffic
}

fn assert_names_the_three(diagnosis: &Diagnosis) {
    let mut causes: Vec<_> = diagnosis.causes.iter().collect();
    causes.sort_by_key(|cause| cause.kind as u8);
    let [office, hog, token] = causes[..] else { panic!("{causes:#?}") };
    assert_eq!(
        (office.kind, &*office.key.to_string()),
        (CauseKind::SharedAddress, "ip=203.0.113.1")
    );
    assert_eq!((hog.kind, &*hog.key.to_string()), (CauseKind::TenantHog, "tenant=acme"));
    assert_eq!(hog.culprit.as_ref().expect("a hog has one").0["user"], "batch");
    assert_eq!((token.kind, &*token.rule), (CauseKind::SharedToken, "per_token"));
    assert!(token.key.0["token"].starts_with("fp_") && token.finding.contains("(user=ci)"));
    assert_eq!(office.finding, "At ip=203.0.113.1, 40 different users were refused.");
}

#[test]
fn an_office_a_hog_and_a_shared_token_are_named_and_nothing_else_is() {
    for seed in 0..3 {
        let report = planted(seed).replay(POLICY);
        assert_names_the_three(&report.diagnosis);
        assert!(!serde_json::to_string(&report).unwrap().contains("secret-of"));
        let causes = background(seed).replay(POLICY).diagnosis.causes;
        assert!(causes.is_empty(), "{causes:#?}");
    }
}

#[test]
fn a_live_shadow_run_agrees_with_the_replay() {
    let traffic = planted(7);
    let replayed = traffic.replay(POLICY).diagnosis;
    let live = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let live = Live::new(POLICY).await;
        traffic.send(&live).await;
        live.monitor.status(&live.engine, Window::Recent).await.diagnosis
    });
    let counts = |it: &Diagnosis| {
        let rules: Vec<_> =
            it.rules.values().map(|rule| (rule.requests, rule.rejected, rule.verdict)).collect();
        (it.requests, it.rejected, it.rejected_in_shadow, it.capacity[0].peak_offered, rules)
    };
    assert_eq!(counts(&live), counts(&replayed));
    assert!(live.rejected > 3_000);
    assert_eq!(live.most_refused[0].identity, replayed.most_refused[0].identity);
    assert_names_the_three(&live);
}

#[test]
fn buyers_who_find_a_stock_sold_out_are_no_false_positives() {
    let mut traffic = Traffic::new(0);
    for user in ["a", "b", "c", "d", "e"] {
        traffic.at(0, &[("user", user), ("item", "lamp")]);
    }
    let judged = |period| {
        let quota = format!("{{key: item, limit: 1, period: {period}}}");
        let policy = format!("attributes: {{user: {{}}, item: {{}}}}\nquotas: {{stock: {quota}}}");
        let diagnosis = traffic.replay(&policy).diagnosis;
        (diagnosis.identities_refused, diagnosis.false_positive_ratio)
    };
    assert_eq!([judged("never"), judged("month")], [(4, Some(0.0)), (4, Some(1.0))]);
}

#[test]
fn a_false_positive_is_within_its_own_limit_and_caught_by_a_shared_one() {
    let mut traffic = Traffic::new(0);
    for at in 0..30 {
        traffic.at(at, &[("user", "hog"), ("tenant", "acme")]);
    }
    for user in ["a", "b", "c"] {
        traffic.at(100, &[("user", user), ("tenant", "acme")]);
    }
    traffic.at(100, &[("user", "d"), ("tenant", "other")]);
    let diagnosis = traffic
        .replay(
            "attributes: {user: {}, tenant: {}}\nlimits: {own: {key: user, rate: 10/h}, shared: {key: tenant, rate: 10/h}}",
        )
        .diagnosis;
    assert_eq!((diagnosis.identities_refused, diagnosis.false_positive_ratio), (4, Some(0.75)));
    assert_eq!(diagnosis.rules["own"].false_positive_ratio, Some(0.0));
    assert_eq!((diagnosis.rejected, diagnosis.intercept_ratio), (23, 23.0 / 34.0));
}

#[test]
fn a_retry_is_early_only_if_the_same_client_comes_before_its_time() {
    let mut traffic = Traffic::new(0);
    for (at, user) in [(0, "a"), (100, "a"), (200, "b"), (300, "a"), (1_000, "a")] {
        traffic.at(at, &[("user", user), ("ip", "203.0.113.1")]);
    }
    let report = traffic.replay("attributes: {user: {}}\nlimits: {per_ip: {key: ip, rate: 1/s}}");
    assert_eq!(report.diagnosis.early_retry_ratio, Some(0.5));
}

#[test]
fn a_rule_is_ready_under_one_percent_of_enough_traffic() {
    let verdict = |quiet: u64, refused: u64| {
        let mut traffic = Traffic::new(0);
        (0..quiet)
            .for_each(|n| _ = traffic.at(n, &[("ip", &format!("10.0.{}.{}", n / 256, n % 256))]));
        (0..refused).for_each(|_| _ = traffic.at(5_000, &[("ip", "10.0.0.1")]));
        let rule = traffic
            .replay("limits: {a: {key: ip, rate: 1/h}}")
            .diagnosis
            .rules
            .remove("a")
            .unwrap();
        (rule.verdict, rule.why)
    };
    assert_eq!(verdict(991, 9), (Verdict::Ready, "It refuses 0.9% of 1,000 requests.".into()));
    assert_eq!(verdict(500, 0).0, Verdict::TooLittleTraffic);
    assert_eq!(
        verdict(990, 10),
        (
            Verdict::NotReady,
            "It refuses 1% of 1,000 requests, but 0% without the refusals of ip=10.0.0.1.".into()
        )
    );
}

#[test]
fn the_allowance_left_is_a_share_of_the_burst() {
    let left = |rule: &str, times: &[u64]| {
        let mut traffic = Traffic::new(0);
        times.iter().for_each(|at| _ = traffic.at(*at, &[("path", "/")]));
        traffic.replay(&format!("limits: {{a: {{{rule}}}}}")).diagnosis.rules["a"].allowance_left
    };
    assert_eq!(left("rate: 100/s, burst: 4", &[0; 5]), Some((1.0 + 0.75 + 0.5 + 0.25) / 5.0));
    assert_eq!(left("rate: 4/s, algorithm: fixed-window", &[0; 5]), Some(0.5));
    assert_eq!(left("rate: 100/s, algorithm: leaky-bucket", &[0, 1_000]), Some(1.0));
}

#[test]
fn the_busiest_second_is_held_against_the_knee() {
    let mut traffic = Traffic::new(0);
    traffic
        .random(0..3, 10, |_| vec![("path", "/".into())])
        .random(3..4, 90, |_| vec![("path", "/".into())]);
    let report = traffic.replay(
        "limits: {all: {rate: 40/s, algorithm: fixed-window}}\nservices: {shop: {respond: {}, capacity: {knee: 50/s}}}",
    );
    let shop = &report.diagnosis.capacity[0];
    assert_eq!((shop.peak_offered, shop.peak_admitted, shop.peak_use), (90, 40, Some(0.8)));
}
