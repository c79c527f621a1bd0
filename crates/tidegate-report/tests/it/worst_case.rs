//! No traffic gets more through the real engine than the worst case that `check` gives.

use std::{
    collections::HashMap,
    fmt::Write,
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use tidegate::{Engine, ManualClock, Policy, Request};
use tidegate_report::offline::capacity::Review;

const SECOND: u64 = 1_000_000;
const PATHS: [&str; 6] = ["/a", "/a/x", "/b", "/c", "/A//x", "/b/../a"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// One of `choices`, once in `times`.
fn rarely<'a>(rng: &mut Rng, times: u32, choices: &[&'a str]) -> &'a str {
    if rng.u32(..times) == 0 { pick(rng, choices) } else { "" }
}

fn rate(rng: &mut Rng) -> String {
    format!("{}/{}", rng.u32(1..12), pick(rng, &["s", "s", "s", "2s", "300ms", "1500ms"]))
}

fn limit(rng: &mut Rng) -> String {
    let buckets = ["token-bucket", "token-bucket", "leaky-bucket"];
    let windows = ["fixed-window", "sliding-window", "sliding-log"];
    let is_bucket = rng.bool();
    let algorithm = pick(rng, if is_bucket { &buckets } else { &windows });
    let mut fields = format!("rate: {}, algorithm: {algorithm}", rate(rng));
    if is_bucket {
        fields += rarely(rng, 2, &[", burst: 1", ", burst: 4", ", burst: 15"]);
        fields += rarely(rng, 10, &[", warm_up: 1s"]);
    }
    fields += rarely(rng, 3, &[", max_wait: 400ms", ", max_wait: 2s", ", max_wait: 0"]);
    fields += rarely(
        rng,
        2,
        &[", match: {path: /a/*}", ", match: {path: [/b, /c]}", ", match: {plan: pro}"],
    );
    fields += rarely(
        rng,
        5,
        &[", unless: {path: /a/x}", ", unless: {path: /a/*}", ", unless: {plan: pro}"],
    );
    fields += rarely(rng, 4, &[", key: user"]);
    fields += rarely(rng, 6, &[", cost: 2", ", cost: 3"]);
    fields += rarely(rng, 6, &[", mode: shadow", ", on_exceed: degrade"]);
    if rng.u32(..3) == 0 {
        let rate = format!("rate: {}", rate(rng));
        let changes =
            [&rate, &rate, "cost: 0", "cost: 1", "mode: shadow", "max_wait: 1s", "burst: 9"];
        let change = pick(rng, &changes[..changes.len() - usize::from(!is_bucket)]);
        fields += &format!(", overrides: [{{match: {{plan: pro}}, {change}}}]");
    }
    format!("{{{fields}}}")
}

fn policy(rng: &mut Rng, instances: usize) -> String {
    let mut yaml = "attributes: {user: {}, plan: {}}\nlimits:\n".to_owned();
    for number in 0..rng.u32(1..5) {
        writeln!(yaml, "  r{number}: {}", limit(rng)).expect("it is a string");
    }
    yaml += "services:\n";
    for (name, paths) in [("first", pick(rng, &["/a/*", "[/a/*, /b]", "/c"])), ("rest", "/*")] {
        let capacity = format!("capacity: {{instances: {instances}}}");
        let degraded = rarely(rng, 2, &[", degraded: {limits: {NAME_lite: {rate: 3/s}}}"])
            .replace("NAME", name);
        writeln!(yaml, "  {name}: {{match: {{path: {paths}}}, {capacity}{degraded}}}")
            .expect("it is a string");
    }
    yaml
}

/// When each admitted request leaves, by service. The traffic rests, floods, and aims at edges.
async fn departures(policy: &Policy, instances: usize, rng: &mut Rng) -> HashMap<String, Vec<u64>> {
    let clock = ManualClock::new(SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    let mut engines = Vec::new();
    for _ in 0..instances {
        let engine = Engine::builder(policy.clone()).clock(&clock).in_memory().open().await;
        engines.push(engine.expect("an engine in memory"));
    }
    let (mut now, mut departures) = (0, HashMap::<_, Vec<_>>::new());
    let (plans, users) =
        (&["free", "pro", "free"][rng.usize(..2)..][..rng.usize(1..=2)], rng.u32(1..30));
    for _ in 0..40 {
        let step = match rng.u32(..10) {
            0 => rng.u64(SECOND..4 * SECOND),
            1 | 2 => SECOND - 1 - now % SECOND,
            3 | 4 => 1,
            _ => rng.u64(..SECOND / 4),
        };
        now += step;
        clock.advance(Duration::from_micros(step));
        let paths = if rng.bool() { &PATHS[..] } else { &PATHS[rng.usize(..PATHS.len())..][..1] };
        for _ in 0..rng.u32(1..40) {
            let request = (Request::new().with("path", pick(rng, paths)))
                .with("plan", pick(rng, plans))
                .with("user", rng.u32(..users).to_string());
            if let Ok(admission) = engines[rng.usize(..instances)].check(request).await {
                let service = format!("services.{}", admission.service().expect("one takes all"));
                departures
                    .entry(service)
                    .or_default()
                    .push(now + admission.wait().as_micros() as u64);
            }
        }
    }
    departures
}

fn busiest_second(mut times: Vec<u64>) -> u64 {
    times.sort_unstable();
    let from =
        |(first, start): (usize, &u64)| times[first..].partition_point(|it| *it < start + SECOND);
    times.iter().enumerate().map(from).max().unwrap_or(0) as u64
}

#[tokio::test]
async fn no_traffic_gets_more_through_than_the_worst_case() {
    let cases = std::env::var("WORST_CASES").map_or(300, |cases| cases.parse().unwrap());
    let (mut bounded, mut reached) = (0, 0);
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let instances = [1, 1, 2, 3][rng.usize(..4)];
        let yaml = policy(rng, instances);
        let policy = Policy::from_yaml(&yaml).unwrap();
        let mut loads = Review::of(&policy).loads;
        loads.retain(|load| load.worst_second.most.is_some());
        if loads.is_empty() {
            continue;
        }
        let mut departures = departures(&policy, instances, rng).await;
        for load in loads {
            let seen = busiest_second(departures.remove(&load.name).unwrap_or_default());
            let most = load.worst_second.most.unwrap();
            assert!(seen <= most, "seed {seed}: {seen} got through\n{yaml}\n{load:#?}");
            bounded += 1;
            reached += u64::from(seen == most);
        }
    }
    // A bound that is never given, or never reached, would pass the assertion above too.
    assert!(
        bounded > cases / 2 && reached > bounded / 10,
        "{reached} of {bounded} bounds were reached"
    );
}
