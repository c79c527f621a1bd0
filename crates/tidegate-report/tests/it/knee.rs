//! The probe against simulated backends, in virtual time.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tidegate_report::offline::knee::{Answer, Ending, Report, StepOutcome, Target, probe};
use tokio::time::{Instant, sleep_until};

/// Says when a request that comes now is answered, and how. Times are in seconds.
type Model = dyn FnMut(f64) -> (f64, Answer) + Send;

#[derive(Clone)]
struct Simulated(Arc<Mutex<Model>>, Instant);

impl Target for Simulated {
    async fn send(&self) -> Answer {
        let (at, answer) = self.0.lock().expect("no model panics")(self.1.elapsed().as_secs_f64());
        sleep_until(self.1 + Duration::from_secs_f64(at)).await;
        answer
    }
}

async fn run(ceiling: f64, model: impl FnMut(f64) -> (f64, Answer) + Send + 'static) -> Report {
    let target = Simulated(Arc::new(Mutex::new(model)), Instant::now());
    probe(&target, ceiling, |_| {}).await.expect("it works without load")
}

/// Workers with an endless queue in front. `service` is told how long the request has queued.
fn pool(workers: usize, mut service: impl FnMut(f64) -> f64) -> impl FnMut(f64) -> (f64, Answer) {
    let mut free_at = vec![0.0f64; workers];
    move |now| {
        free_at.sort_by(f64::total_cmp);
        let start = free_at[0].max(now);
        free_at[0] = start + service(start - now);
        (free_at[0], Answer::Status(200))
    }
}

/// Passes `rate` a second after a burst of as many, and answers the rest with `status`.
fn bucket(rate: f64, status: u16) -> impl FnMut(f64) -> (f64, Answer) {
    let mut empty_at = f64::MIN;
    move |now| {
        let after = empty_at.max(now - 1.0) + 1.0 / rate;
        empty_at = if after <= now { after } else { empty_at };
        (now + 0.005, Answer::Status(if after <= now { 200 } else { status }))
    }
}

fn assert_near(report: &Report, capacity: f64) {
    let knee = report.knee.unwrap_or_else(|| panic!("{report:#?}"));
    assert!((0.85..=1.15).contains(&(knee / capacity)), "{knee} for {capacity}: {report:#?}");
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_knee_of_a_queue_within_a_minute_and_goes_no_higher() {
    for (workers, service) in [(8, 0.01), (1, 0.004), (3, 0.1)] {
        let report = run(1e5, pool(workers, move |_| service)).await;
        assert_near(&report, workers as f64 / service);
        assert!(report.seconds < 60.0, "{report:#?}");
        let first_bad =
            report.steps.iter().find(|step| step.outcome != StepOutcome::Healthy).unwrap();
        assert!(report.steps.iter().all(|step| step.rate <= first_bad.rate));
    }
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_knee_of_a_slow_backend() {
    assert_near(&run(1e5, pool(20, |_| 1.0)).await, 20.0);
    assert_near(&run(1e5, pool(1, |_| 0.5)).await, 2.0);
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_knee_when_service_times_vary() {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        assert_near(&run(1e5, pool(8, move |_| -0.02 * (1.0 - random.f64()).ln())).await, 400.0);
    }
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_knee_of_a_backend_that_sheds_after_a_burst() {
    for capacity in [120.0, 300.0, 470.0, 700.0] {
        assert_near(&run(1e5, bucket(capacity, 503)).await, capacity);
    }
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_knee_of_a_backend_that_collapses() {
    assert_near(&run(1e5, pool(10, |queued| 0.02 * (1.0 + 20.0 * queued).min(4.0))).await, 500.0);
}

#[tokio::test(start_paused = true)]
async fn a_hiccup_is_not_the_knee() {
    let mut steady = pool(8, |_| 0.02);
    let report =
        run(
            1e5,
            move |now| {
                if (3.0..4.0).contains(&now) { (now, Answer::Status(500)) } else { steady(now) }
            },
        )
        .await;
    assert!(report.steps.iter().any(|step| step.outcome == StepOutcome::Failing));
    assert_near(&report, 400.0);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_a_ceiling_and_the_probes_own_limit_are_no_knee() {
    let limited = run(1e5, bucket(100.0, 429)).await;
    assert_eq!((limited.ending, limited.knee), (Ending::Limiter, None));
    assert!(limited.message.contains("429"));

    let capped = run(150.0, pool(8, |_| 0.01)).await;
    assert_eq!((capped.ending, capped.knee, capped.at_least), (Ending::Ceiling, None, 150.0));
    assert!(capped.steps.iter().all(|step| step.rate <= 150.0));

    let mut sockets = bucket(200.0, 0);
    let short = run(1e5, move |now| match sockets(now) {
        (_, Answer::Status(0)) => (now, Answer::NoSocket),
        served => served,
    });
    assert_eq!(short.await.ending, Ending::ProbeIsTheBottleneck);
}

/// Stops the whole probe for `stall` in each second, as a CPU quota does.
async fn throttled(stall: u64, model: impl FnMut(f64) -> (f64, Answer) + Send + 'static) -> Report {
    let throttle = tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(1_000 - stall)).await;
            tokio::time::advance(Duration::from_millis(stall)).await;
        }
    });
    let report = run(1e5, model).await;
    throttle.abort();
    report
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_short_of_cpu_says_so_and_names_no_low_knee() {
    for stall in [50, 100, 200, 400] {
        let (mut queue, mut free_at) = (pool(8, |_| 0.01), 0.0f64);
        let short_queue = move |now: f64| {
            if free_at > now + 0.03 {
                return (now, Answer::Status(503));
            }
            let answer = queue(now);
            free_at = answer.0;
            answer
        };
        for report in
            [throttled(stall, pool(8, |_| 0.01)).await, throttled(stall, short_queue).await]
        {
            match report.ending {
                Ending::ProbeIsTheBottleneck => assert!(report.message.contains("less busy")),
                _ => assert_near(&report, 800.0),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_url_is_an_error_and_gets_no_load() {
    let target = Simulated(Arc::new(Mutex::new(|now| (now, Answer::Status(404)))), Instant::now());
    let error = probe(&target, 1e5, |_| panic!("no step is taken")).await.unwrap_err();
    assert!(error.to_string().contains("404"));
}
