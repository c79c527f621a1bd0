//! Envoy's descriptors under the policy's own rules and under envoyproxy/ratelimit's files, and `CL.THROTTLE`.

use std::time::Duration;

use tempfile::TempDir;
use tidegate::{Algorithm, Descriptor, Hits, Retry, Ruling};
use tidegate_core::meter::{Meter, MeterOptions};
use tidegate_policy::ratelimit::Unit;

use crate::rig::{Rig, after_ms, at_once, limits, ms};

/// Descriptors are parted by `|` and entries by spaces. `*5` asks for 5, `+5` reports 5, `-5` refunds 5, and `@5` is 5 a minute.
fn call(rig: &Rig, text: &str) -> Ruling {
    let descriptors = text.split('|').map(|text| {
        let entries = text.split(' ').filter_map(|word| word.split_once('=')).collect();
        let number =
            |sign| text.split(' ').find_map(|word| word.strip_prefix(sign)?.parse::<u64>().ok());
        let hits = number('+')
            .map(Hits::Spent)
            .or(number('-').map(Hits::Refund))
            .unwrap_or(Hits::Ask(number('*').unwrap_or(1)));
        Descriptor { entries, hits, limit: number('@').map(|count| (count as u32, Unit::Minute)) }
    });
    at_once(rig.engine.check_descriptors("shop", &descriptors.collect::<Vec<_>>()))
}

/// Holds each call to its answer: the verdict, then what each descriptor has left, with `!` if it is over.
#[track_caller]
fn expect(rig: &Rig, calls: &[(&str, &str)]) {
    for (text, expected) in calls {
        let ruling = call(rig, text);
        let statuses = ruling.statuses.iter().map(|status| match status.standing {
            None if status.is_unlimited => " unlimited".to_owned(),
            None => " -".to_owned(),
            Some(standing) => {
                format!(" {}{}", standing.remaining(), if status.is_over { "!" } else { "" })
            }
        });
        let verdict = if ruling.refusal.is_some() { "no" } else { "ok" };
        assert_eq!(&(verdict.to_owned() + &statuses.collect::<String>()), expected, "{text}");
    }
}

fn with_rules(rules: &str) -> Rig {
    Rig::new(&format!("api: {{envoy: {{}}}}\n{}", limits(rules)))
}

fn with_file(descriptors: &str, policy: &str) -> Rig {
    let folder = TempDir::new().unwrap();
    std::fs::write(
        folder.path().join("shop.yaml"),
        format!("domain: shop\ndescriptors: [{descriptors}]")
            .replace("PER", "unit: minute, requests_per_unit:"),
    )
    .unwrap();
    Rig::new(&format!("api: {{envoy: {{config: '{}'}}}}\n{policy}", folder.path().display()))
}

#[test]
fn descriptors_together_are_one_request() {
    let rig = with_rules(
        "all: {rate: 100/min}, orders: {match: {path: /orders}, key: user, rate: 2/min}, ips: {key: ip, rate: 9/min}",
    );
    let order = "path=/Orders/?x=1|user=ann|remote_address=192.0.2.1";
    expect(
        &rig,
        &[
            (order, "ok 99 1 8"),
            (order, "ok 98 0 7"),
            (order, "no 98 0! 7"),
            ("path=/|remote_address=192.0.2.1", "ok 97 6"),
        ],
    );
}

#[test]
fn one_rule_under_two_keys_is_all_or_nothing_and_the_others_are_charged_once() {
    let rig = with_rules("users: {key: user, rate: 2/min}, orgs: {key: org, rate: 9/min}");
    expect(
        &rig,
        &[
            ("user=ann|user=bob|org=a", "ok 1 1 8"),
            ("user=bob|org=a", "ok 0 7"),
            ("user=ann|user=bob|org=a", "no 1 0! 7"),
            ("user=bob|user=ann|org=a", "no 0! 1 7"),
            ("user=ann|user=ann|org=a", "ok 0 - 6"),
        ],
    );
}

#[test]
fn a_budget_is_looked_at_before_a_request_and_charged_after_it() {
    let rules = "calls: {key: user, rate: 9/min, cost: 1}";
    let as_limit = with_rules(&format!("{rules}, budget: {{key: org, rate: 100/min}}"));
    let as_quota = Rig::new(&format!(
        "api: {{envoy: {{}}}}\n{}\nquotas: {{budget: {{key: org, limit: 100, period: day}}}}",
        limits(rules)
    ));
    for rig in [as_limit, as_quota] {
        expect(
            &rig,
            &[
                ("org=a *0|user=ann *0", "ok 100 8"),
                ("org=a +70|user=ann +70", "ok 30 -"),
                ("org=a *40|user=ann", "no 30! 8"),
                ("org=a +70|user=ann +70", "ok 0 -"),
                ("org=a *0|user=ann *0", "no 0! 8"),
                ("org=a -50|user=ann -50", "ok 10 -"),
                ("org=a -500|user=ann -1", "ok 100 -"),
                ("org=a *0|user=ann *0", "ok 100 7"),
            ],
        );
    }
}

#[test]
fn a_callers_limit_replaces_the_rules_or_stands_alone() {
    let rig = with_rules("users: {key: user, if_missing: skip, rate: 1/min}");
    expect(
        &rig,
        &[
            ("user=ann @3", "ok 2"),
            ("user=ann @3", "ok 1"),
            ("user=ann", "no 0!"),
            ("route=a @1|user=bob", "ok 0 0"),
        ],
    );
    expect(
        &rig,
        &[("route=a @1|user=cat", "no 0! 1"), ("route=b @1|route=c @2|user=cat", "ok 0 1 0")],
    );
}

#[test]
fn envoy_is_never_asked_to_wait() {
    let rig = with_rules("paced: {rate: 1/s, max_wait: 10s}");
    call(&rig, "a=b");
    assert_eq!(call(&rig, "a=b").refusal.unwrap().retry(), after_ms(1_000));
}

#[test]
fn a_files_tree_is_walked_exact_then_wildcard_then_any_without_going_back() {
    let rig = with_file(
        "{key: f, rate_limit: {PER 10}, descriptors: [{key: g, rate_limit: {PER 20}}]},
         {key: f, value: 'a*', rate_limit: {PER 30}}, {key: f, value: '*b*c', share_threshold: true, rate_limit: {PER 40}},
         {key: f, value: abc, rate_limit: {PER 50}}, {key: f, value: free}, {key: open, rate_limit: {unlimited: true}}",
        "limits: {policys_own: {rate: 0/s}}",
    );
    expect(
        &rig,
        &[
            ("f=abc|f=abbc|f=a2|f=xbc|f=ybyc|f=z|F=z", "ok 49 29 29 39 38 9 -"),
            ("f=z g=1|f=abc g=1|f=z g=1 h=1|g=1 f=z", "ok 19 - - -"),
            ("f=free|open=1|f=z|f=z", "ok - unlimited 8 7"),
            ("f=x,g\\ g=y|f=x g=,gy", "ok 19 19"),
        ],
    );
}

#[test]
fn a_files_windows_are_fixed_and_a_refusal_drains_no_other_descriptor() {
    let rig = with_file("{key: user, rate_limit: {PER 1}}, {key: org, rate_limit: {PER 5}}", "");
    rig.clock.advance(ms(20_000));
    expect(
        &rig,
        &[
            ("user=ann|org=a", "ok 0 4"),
            ("user=ann|org=a", "no 0! 4"),
            ("user=bob|user=ann|org=a", "no 1 0! 4"),
        ],
    );
    let looked = call(&rig, "org=new *0");
    assert_eq!(looked.statuses[0].standing.unwrap().reset(), ms(40_000));
    assert_eq!(call(&rig, "user=ann").refusal.unwrap().scope(), "shop.user");
    rig.clock.advance(ms(40_000));
    expect(&rig, &[("user=ann|org=a", "ok 0 4"), ("org=a -3", "ok 5"), ("org=a @2", "ok 1")]);
}

#[test]
fn a_files_descriptor_that_is_over_counts_against_itself() {
    let rig = with_file("{key: org, rate_limit: {PER 5}}", "");
    expect(
        &rig,
        &[
            ("org=a *5", "ok 0"),
            ("org=a *0", "ok 0"),
            ("org=a *3", "no 0!"),
            ("org=a *0", "no 0!"),
            ("org=a -4", "ok 1"),
        ],
    );
}

#[test]
fn a_limit_that_is_replaced_is_not_charged() {
    let rig = with_file(
        "{key: user, rate_limit: {name: plain, PER 1}}, {key: vip, rate_limit: {replaces: [{name: plain}], PER 9}}",
        "",
    );
    expect(
        &rig,
        &[("user=ann|vip=ann", "ok - 8"), ("vip=ann|user=ann", "ok 7 -"), ("user=ann", "ok 0")],
    );
}

#[test]
fn in_quota_mode_a_call_passes_while_any_such_descriptor_has_room() {
    let rig = with_file(
        "{key: a, quota_mode: true, rate_limit: {PER 1}}, {key: b, quota_mode: true, rate_limit: {PER 2}}, {key: c, rate_limit: {PER 9}}",
        "",
    );
    expect(
        &rig,
        &[
            ("a=1|b=1|c=1", "ok 0 1 8"),
            ("a=1|b=1|c=1", "ok 0! 0 7"),
            ("a=1|b=1|c=1", "no 0! 0! 7"),
            ("a=1|a=2|c=1", "ok 0! 0 6"),
        ],
    );
}

#[test]
fn shadow_mode_and_the_switch_count_without_refusing() {
    for (shadow_mode, policy) in [("true", ""), ("false", "mode: shadow")] {
        let rig = with_file(
            &format!("{{key: user, shadow_mode: {shadow_mode}, rate_limit: {{PER 1}}}}"),
            policy,
        );
        expect(&rig, &[("user=ann", "ok 0"), ("user=ann", "ok 0"), ("user=ann", "ok 0")]);
        assert_eq!(rig.would_refuse("shop.user"), 2);
    }
}

#[test]
fn throttle_keeps_redis_cells_timeline() {
    let rig = Rig::new("resp: {max_keys: 100}");
    let throttle = |key: &str, rate: &str, quantity| {
        let meter = Meter::new(
            Algorithm::TokenBucket,
            rate.parse().unwrap(),
            MeterOptions { burst: Some(4), ..MeterOptions::default() },
        );
        let found =
            at_once(rig.engine.throttle(key.as_bytes(), meter.unwrap().keeping_time(), quantity))
                .unwrap();
        (found.retry, found.remaining, found.reset.as_millis())
    };
    assert_eq!(throttle("k", "1/2s", 5), (Some(Retry::Never), 4, 0));
    assert_eq!(throttle("k", "1/2s", 3), (None, 1, 6_000));
    assert_eq!(throttle("k", "1/2s", 2), (Some(after_ms(2_000)), 1, 6_000));
    rig.clock.advance(Duration::from_millis(2_500));
    assert_eq!(throttle("k", "1/2s", 0), (None, 2, 3_500));
    assert_eq!(throttle("k", "1/2s", -1), (None, 3, 1_500));
    // The time until the bucket is full is what a key keeps, whatever the next call's rate.
    assert_eq!(throttle("k", "1/s", 1), (None, 1, 2_500));

    for key in 0..1_000 {
        let _ = throttle(&key.to_string(), "1/h", 1);
    }
    assert_eq!((rig.keys(), throttle("k", "1/s", 0)), (100, (None, 1, 2_500)));
}
