use std::collections::HashMap;

use tidegate_report::{
    diagnosis::Verdict,
    offline::{logs::LogOptions, replay::Replay},
    pages,
};

use crate::traffic::{Traffic, policy, replay};

/// Some addresses are much busier than others.
fn uneven(seed: u64) -> Traffic {
    let mut traffic = Traffic::new(seed);
    traffic.random(0..120, 15, |n| {
        let ip = format!("198.51.100.{}", n % (1 + (n >> 8) % 20));
        vec![("ip", ip), ("duration_ms", ((n >> 16) % 900).to_string())]
    });
    traffic
}

fn combined(lines: usize) -> String {
    "203.0.113.7 - - [04/Feb/2027:12:00:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"curl\"\n"
        .repeat(lines)
}

#[test]
fn shuffled_logs_give_the_counts_of_an_independent_tally() {
    let traffic = uneven(1);
    let mut per_minute = HashMap::<_, u64>::new();
    traffic
        .requests
        .iter()
        .for_each(|(at, pairs)| *per_minute.entry((at / 60_000, &pairs[0].1)).or_default() += 1);
    let excess: u64 = per_minute.values().map(|count| count.saturating_sub(50)).sum();

    let policy = policy("limits: {a: {key: ip, rate: 50/min, algorithm: fixed-window}}");
    let mut replay = Replay::new(policy, &LogOptions::default()).unwrap();
    for part in traffic.log().lines().collect::<Vec<_>>().chunks(500) {
        replay.read("part", part.join("\n").as_bytes()).unwrap();
    }
    let report = replay.run().unwrap();
    assert!(excess > 100);
    assert_eq!((report.diagnosis.requests, report.diagnosis.rejected), (1_800, excess));
    assert_eq!(report.timeline.rules["a"].iter().sum::<u64>(), excess);
    assert_eq!(report.timeline.requests.iter().sum::<u64>(), 1_800);
}

#[test]
fn the_suggested_threshold_does_what_it_says_and_the_one_below_does_not() {
    let traffic = uneven(2);
    for (section, number, rest) in [
        ("limits", "rate: 30/min, burst: 5", ""),
        ("limits", "rate: 1/s", ", algorithm: leaky-bucket, max_wait: 1s"),
        ("limits", "rate: 30/min", ", algorithm: sliding-window"),
        ("limits", "rate: 30/min", ", algorithm: sliding-log"),
        ("limits", "concurrency: 1", ""),
        ("quotas", "limit: 50", ", period: day"),
    ] {
        let run = |number: &str| {
            traffic
                .replay(&format!("{section}: {{a: {{key: ip, {number}{rest}}}}}"))
                .diagnosis
                .rules
                .remove("a")
                .unwrap()
        };
        let rule = run(number);
        let suggested = rule.suggested.unwrap();
        assert!(rule.intercept_ratio > 0.01 && suggested.is_ready(), "{number}");
        assert!(
            suggested.tried.iter().any(|(_, share)| *share == rule.intercept_ratio),
            "{number}"
        );
        assert_eq!(
            run(&suggested.threshold).intercept_ratio,
            suggested.intercept_ratio,
            "{number}"
        );
        let first_ready = suggested.tried.iter().find(|(_, share)| *share < 0.01).unwrap();
        assert!(suggested.threshold.contains(&format!(": {}", first_ready.0)), "{suggested:?}");
    }
}

#[test]
fn slots_are_held_and_waited_for_in_virtual_time() {
    let mut traffic = Traffic::new(0);
    for at in [0, 10, 20, 3_600_000] {
        traffic.at(at, &[("path", "/"), ("duration_ms", "60000")]);
    }
    let diagnosis = traffic.replay("limits: {a: {concurrency: 1, max_wait: 90s}}").diagnosis;
    assert_eq!((diagnosis.requests, diagnosis.rejected), (4, 1));
    assert_eq!(diagnosis.refusals["a"]["concurrency_limited"], 1);
    assert_eq!(diagnosis.waits.count, 1);
    assert!(diagnosis.waits.p50_ms > Some(30_000.0));
}

#[test]
fn a_request_waits_for_a_slot_as_long_as_its_own_override_says() {
    for (method, rejected) in [("GET", 1), ("POST", 0), ("PUT", 1)] {
        let mut traffic = Traffic::new(0);
        for at in [0, 10] {
            traffic.at(at, &[("path", "/"), ("method", method), ("duration_ms", "60000")]);
        }
        let overrides =
            "{match: {method: POST}, max_wait: 2min}, {match: {method: PUT}, max_wait: 2s}";
        let yaml =
            format!("limits: {{a: {{concurrency: 1, max_wait: 1s, overrides: [{overrides}]}}}}");
        assert_eq!(traffic.replay(&yaml).diagnosis.rejected, rejected, "{method}");
    }
}

#[test]
fn the_logged_status_earns_a_refund() {
    let mut traffic = Traffic::new(0);
    for (at, status) in (0..).zip(["200", "200", "200", "401", "401", "401"]) {
        traffic.at(at, &[("path", "/login"), ("status", status)]);
    }
    assert_eq!(traffic.replay("limits: {a: {rate: 2/h, refund_on: 2xx}}").diagnosis.rejected, 1);
}

#[test]
fn rules_that_the_log_cannot_judge_are_named_and_distort_nothing() {
    let report = replay(
        "
        attributes:
          key: {from: header.x-api-key}
          plan: {lookup: {url: 'http://127.0.0.1:9/plans', by: ip}}
        limits:
          by_key: {key: key, rate: 1/h}
          by_plan: {match: {plan: free}, rate: 1/h}
          slots: {concurrency: 1}
          paced: {rate: 100/s, burst: 10, mode: shadow}
          per_ip: {key: ip, rate: 20/s}
        quotas:
          tokens: {key: ip, limit: 5, period: day, cost: json.tokens}
        ",
        &combined(25),
    );
    let why: Vec<_> =
        report.cannot_judge.iter().map(|(rule, why)| format!("{rule}: {why}")).collect();
    assert_eq!(
        why,
        [
            "by_key: No line of the logs has key.",
            "by_plan: No line of the logs has plan.",
            "paced: The logs have one-second timestamps, and this rule depends on less than a second.",
            "slots: The logs do not say how long each request took.",
            "tokens: No line of the logs has json.tokens.",
        ]
    );
    assert_eq!(report.diagnosis.rules["by_key"].verdict, Verdict::CannotJudge);
    assert_eq!(report.diagnosis.rules["per_ip"].rejected, 5);
    assert!(report.notes[0].starts_with("per_ip: one-second timestamps"));
}

#[test]
fn repeats_to_backends_are_the_amplification() {
    let mut traffic = Traffic::new(0);
    traffic
        .at(0, &[("path", "/"), ("upstream_status", "502, 200")])
        .at(1, &[("path", "/"), ("upstream_status", "200")]);
    assert_eq!(traffic.replay("limits: {a: {rate: 9/s}}").diagnosis.retry_amplification, Some(1.5));
    assert_eq!(
        replay("limits: {a: {rate: 9/s}}", &combined(1)).diagnosis.retry_amplification,
        None
    );
}

#[test]
fn a_skipped_line_gives_no_secret_away() {
    let example = |policy| {
        replay(policy, "oops key=hunter2 0123456789abcdef\x1b[0m").skipped.remove(0).example
    };
    assert_eq!(
        example("limits: {a: {key: ip, rate: 1/s}}"),
        "oops key=hunter2 9999999999xxxxxx\u{fffd}[0m"
    );
    assert_eq!(
        example("limits: {a: {key: bearer, rate: 1/s}}"),
        "xxxx xxx=xxxxxx9 9999999999xxxxxx\u{fffd}[9x"
    );
}

#[test]
fn markup_in_a_key_stays_text_in_the_report() {
    let mut traffic = Traffic::new(0);
    (0..3).for_each(|at| _ = traffic.at(at, &[("user", "\"><script>alert(1)</script>")]));
    let log = traffic.log() + "<img src=x>";
    let page = pages::replay(
        &replay("attributes: {user: {}}\nlimits: {a: {key: user, rate: 1/h}}", &log),
        "<i>",
    );
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("&lt;img src=x&gt;"));
    assert!(["<script", "<img", "<i>"].iter().all(|markup| !page.contains(markup)));
}

#[test]
fn an_empty_log_makes_an_empty_report() {
    let report = replay("limits: {a: {rate: 1/s}}", "");
    assert_eq!((report.diagnosis.requests, report.from), (0, None));
    assert!(pages::replay(&report, "nothing").contains("No request has met it."));
}
