use std::{
    io,
    sync::{Arc, Mutex},
};

use futures_util::FutureExt;
use tidegate::{Descriptor, Hits};
use tidegate_report::live::Window;

use crate::traffic::{Live, Traffic, policy};

const POLICY: &str = "
attributes: {key: {secret: true}}
limits:
  per_key: {key: key, rate: 2/min, mode: shadow}
  per_ip: {key: ip, rate: 5/min}
  paced: {match: {path: /paced}, rate: 10/s, algorithm: leaky-bucket}
  slots: {match: {path: /slots}, concurrency: 3}
services: {shop: {backends: 'http://127.0.0.1:9'}}
";
const CLIENT: [(&str, &str); 2] = [("ip", "203.0.113.7"), ("key", "hunter2")];

fn assert_has(metrics: &str, lines: &[&str]) {
    for line in lines {
        assert!(
            metrics.lines().any(|it| it.strip_prefix("tidegate_") == Some(line)),
            "no {line} in\n{metrics}"
        );
    }
}

async fn send(live: &Live, times: usize) {
    for _ in 0..times {
        _ = live.engine.check(CLIENT).await;
    }
}

#[tokio::test]
async fn metrics_count_each_verdict_by_rule_and_dimension() {
    let live = Live::new(POLICY).await;
    send(&live, 8).await;
    for _ in 0..3 {
        live.engine.check([("ip", "203.0.113.8"), ("path", "/paced")]).await.unwrap();
    }
    let _held = live.engine.check([("ip", "203.0.113.9"), ("path", "/slots")]).await.unwrap();
    let metrics = live.metrics();
    assert_has(
        &metrics,
        &[
            r#"requests_total{verdict="allow"} 9"#,
            r#"requests_total{verdict="reject"} 3"#,
            r#"decisions_total{rule="per_ip",verdict="reject"} 3"#,
            r#"decisions_total{rule="per_key",verdict="would_reject"} 4"#,
            r#"would_reject_total{rule="per_key",dimension="key"} 3"#,
            r#"would_reject_total{rule="per_key",dimension="ip"} 1"#,
            r#"refusals_total{scope="per_ip",error="rate_limited"} 3"#,
            r#"wait_seconds_bucket{le="0.1"} 1"#,
            "wait_seconds_sum 0.3",
            r#"keys{rule="per_ip"} 3"#,
            r#"in_flight{rule="slots"} 1"#,
        ],
    );
    assert!(!metrics.contains("hunter2") && !metrics.contains("203.0.113"));
}

#[tokio::test]
async fn a_call_is_in_flight_until_it_ends_however_it_ends() {
    let live = Live::new(POLICY).await;
    let [answered, _open, dropped] =
        [false, false, true].map(|is_retry| live.monitor.call("shop", is_retry));
    answered.answered(503);
    drop(dropped);
    assert_has(
        &live.metrics(),
        &[
            r#"backend_in_flight{service="shop"} 1"#,
            r#"backend_calls_total{service="shop",status="5xx"} 1"#,
            r#"backend_calls_total{service="shop",status="none"} 1"#,
            r#"backend_latency_seconds_count{service="shop"} 2"#,
            "retry_amplification_ratio 1.5",
        ],
    );
}

#[tokio::test]
async fn no_count_is_lost_between_threads_scrapes_and_reloads() {
    let live = Live::new(POLICY).await;
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                tokio::runtime::Builder::new_current_thread()
                    .build()
                    .unwrap()
                    .block_on(send(&live, 2_000))
            });
        }
        for _ in 0..10 {
            live.metrics();
            live.engine.reload(policy(POLICY)).unwrap();
        }
    });
    assert_has(&live.metrics(), &[r#"decisions_total{rule="per_ip",verdict="reject"} 5995"#]);
}

#[tokio::test]
async fn invented_keys_add_no_series_and_do_not_hide_the_offender() {
    let live = Live::new("limits: {a: {key: ip, rate: 0/s}}").await;
    send(&live, 2).await;
    let series = live.metrics().lines().count();
    let mut flood = Traffic::new(0);
    flood.random(1..11, 1_000, |n| vec![("ip", std::net::Ipv4Addr::from(n as u32).to_string())]);
    flood.random(1..11, 100, |_| vec![("ip", "203.0.113.7".into())]).send(&live).await;
    assert_eq!(live.metrics().lines().count(), series);

    let diagnosis = live.monitor.status(&live.engine, Window::Recent).await.diagnosis;
    assert_eq!(diagnosis.most_refused[0].identity.to_string(), "ip=203.0.113.7");
    assert!((8_000..12_000).contains(&diagnosis.identities_refused));
}

#[tokio::test]
async fn envoys_detailed_metric_names_the_offender_and_adds_no_series() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let rule = "{key: org, detailed_metric: true, rate_limit: {unit: day, requests_per_unit: 1}}";
    io::Write::write_all(&mut file, format!("domain: shop\ndescriptors: [{rule}]").as_bytes())
        .unwrap();
    let live = Live::new(&format!("api: {{envoy: {{config: '{}'}}}}", file.path().display())).await;
    let send = async |org: &str, times| {
        let asked = [Descriptor { entries: vec![("org", org)], hits: Hits::Ask(1), limit: None }];
        for _ in 0..times {
            live.engine.check_descriptors("shop", &asked).await;
        }
    };
    send("north", 500).await;
    let series = live.metrics().lines().count();
    for org in 0..300 {
        send(&org.to_string(), 2).await;
    }
    assert_eq!(live.metrics().lines().count(), series);
    let status = live.monitor.status(&live.engine, Window::default()).await;
    let worst = serde_json::to_string(&status.diagnosis.rules["shop.org"].most_refused[0]).unwrap();
    assert!(worst.contains("north") && !live.metrics().contains("north"), "{worst}");
}

#[tokio::test]
async fn windows_move_on_and_a_changed_rule_starts_afresh() {
    let live = Live::new(POLICY).await;
    let rejected = async |window| {
        let rules = live.monitor.status(&live.engine, window).await.diagnosis.rules;
        (rules["per_ip"].rejected, rules["per_key"].rejected)
    };
    send(&live, 8).await;
    assert_eq!(rejected(Window::Recent).await, (3, 3));
    live.move_to(361_000);
    assert_eq!((rejected(Window::Recent).await, rejected(Window::Day).await), ((0, 0), (3, 3)));

    live.engine
        .reload(policy(&POLICY.replace("5/min", "6/min").replace(", mode: shadow", "")))
        .unwrap();
    assert_eq!(rejected(Window::Day).await, (0, 3));
    let plotted = live.monitor.status(&live.engine, Window::Day).await.timeline.rules;
    assert_eq!(Vec::from_iter(plotted.keys()), ["per_key"]);
    assert_has(&live.metrics(), &[r#"decisions_total{rule="per_ip",verdict="reject"} 3"#]);
}

#[test]
fn counting_allocates_nothing_for_an_admission_or_in_a_storm() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let live = runtime.block_on(Live::new(
        "attributes: {key: {secret: true}}\nlimits: {a: {key: key, rate: 5000/h}}",
    ));
    let send = |times| {
        let decide = |_| live.engine.check(CLIENT).now_or_never().unwrap().is_ok();
        (0..times).map(decide).filter(|is_admitted| *is_admitted).count()
    };
    send(1);
    assert_eq!(allocation_counter::measure(|| assert_eq!(send(4_999), 4_999)).count_total, 0);
    // These use up the ration of refusals whose sender is read.
    send(100);
    assert_eq!(allocation_counter::measure(|| assert_eq!(send(5_000), 0)).count_total, 0);
}

#[tokio::test]
async fn whoever_is_shown_as_most_refused_can_be_banned_as_shown() {
    for (key, ip) in
        [("ip", "2001:db8::7"), ("key", "203.0.113.7"), ("[ip, key]", "::ffff:203.0.113.7")]
    {
        let live = Live::new(&format!(
            "attributes: {{key: {{secret: true}}}}\nlimits: {{a: {{key: {key}, rate: 0/s}}}}"
        ))
        .await;
        let scope =
            async || live.engine.check([("ip", ip), CLIENT[1]]).await.unwrap_err().reason().code();
        assert_eq!(scope().await, "rate_limited");
        let status = live.monitor.status(&live.engine, Window::Recent).await;
        let shown = &status.diagnosis.most_refused[0].identity.0;
        let pairs: Vec<_> = shown.iter().map(|(name, value)| (&**name, &**value)).collect();
        live.engine
            .admin("test")
            .ban(&pairs, std::time::Duration::from_secs(60), None)
            .await
            .unwrap();
        assert_eq!(scope().await, "banned", "{shown:?}");
        let status = live.monitor.status(&live.engine, Window::Recent).await;
        assert!(
            tidegate_report::pages::dashboard(&status).contains(">banned<"),
            "{:?}",
            status.bans
        );
    }
}

#[tokio::test]
async fn the_client_behind_an_overload_is_named_though_no_rule_counts_it() {
    let live =
        Live::new("services: {shop: {backends: 'http://127.0.0.1:9', overload: {max_wait: 0s}}}")
            .await;
    let mut held = Vec::new();
    while let Ok(admission) = live.engine.check([("ip", "203.0.113.7")]).await {
        assert!(held.len() < 10_000, "the gate never fills");
        held.push(admission);
    }
    for n in 0..90 {
        let ip = if n % 3 == 0 { format!("198.51.100.{n}") } else { "203.0.113.7".into() };
        live.engine.check([("ip", &*ip)]).await.unwrap_err();
    }
    let diagnosis = live.monitor.status(&live.engine, Window::Recent).await.diagnosis;
    let [worst] = &diagnosis.most_refused[..] else { panic!("{:#?}", diagnosis.most_refused) };
    assert_eq!(
        (&*worst.rule, &*worst.identity.to_string(), worst.rejected),
        ("shop", "ip=203.0.113.7", 61)
    );
    assert_eq!(diagnosis.false_positive_ratio, Some(30.0 / 31.0));
}

#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

impl io::Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("no writer panics").write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_storm_is_a_few_lines_that_account_for_all_of_it() {
    let (written, live) = (
        Written::default(),
        Live::new("attributes: {key: {secret: true}}\nlimits: {storm: {key: key, rate: 0/s}}")
            .await,
    );
    let sink = written.clone();
    let log = tracing_subscriber::fmt().with_ansi(false).with_writer(move || sink.clone());
    // A subscriber for one thread misses lines whose site another test's thread has met first.
    tracing::subscriber::set_global_default(log.finish()).unwrap();
    for second in 0..11 {
        live.move_to(second * 1_000);
        for _ in 0..500 {
            _ = live.engine.check([("key", "hunter2"), ("path", "/a\nforged")]).await;
        }
        live.metrics();
    }
    let log = String::from_utf8(written.0.lock().unwrap().clone()).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(r#"scope="storm""#)).collect();
    assert_eq!(lines.len(), 3, "{log}");
    assert!(
        lines[0].contains("count=500 key=[key=fp_") && lines[2].contains("count=2500"),
        "{log}"
    );
    assert!(lines[0].contains("forged") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn the_dashboard_shows_every_section_and_keeps_markup_as_text() {
    let live = Live::new(
        "
        attributes: {user: {}}
        limits: {per_user: {key: user, rate: 1/h}}
        quotas: {calls: {key: user, limit: 5, period: month}}
        services:
          shop: {backends: 'http://127.0.0.1:9', capacity: {knee: 10/s}, breaker: {}, overload: {steps: [{shed: {path: /x}}]}}
        downstreams:
          pay: {backends: 'http://127.0.0.1:9', limits: {pace: {rate: 5/s}}}
        rooms:
          launch: {match: {path: /sale/*}, capacity: 5000, admit: 100/s, opens_at: '2027-03-01T10:00:00Z'}
        ",
    )
    .await;
    let user = [("user", "\"><img src=x>")];
    for _ in 0..3 {
        _ = live.engine.check(user).await;
    }
    live.move_to(1_000);
    let page = async || {
        tidegate_report::pages::dashboard(&live.monitor.status(&live.engine, Window::Recent).await)
    };
    assert!(
        page()
            .await
            .contains("data-ban=\"{&quot;user&quot;:&quot;\\&quot;&gt;&lt;img src=x&gt;&quot;}\"")
    );

    live.engine
        .admin("test")
        .ban(&user, std::time::Duration::from_secs(60), Some("<img>"))
        .await
        .unwrap();
    let page = page().await.replace("&#x2f;", "/");
    for shown in [
        "5/month",
        "1. shed",
        "2. refuse",
        ">closed<",
        ">calm<",
        ">pay<",
        ">launch<",
        "opens 2027-03-01 10:00:00",
        "1 of 10/s",
        ">banned<",
        "data-lift",
    ] {
        assert!(page.contains(shown), "no {shown} in {page}");
    }
    assert_has(
        &live.metrics(),
        &[r#"room_waiting{room="launch"} 0"#, r#"room_wait_seconds_count{room="launch"} 0"#],
    );
    assert!(!page.contains("<img") && !page.contains("data-ban"));
}
