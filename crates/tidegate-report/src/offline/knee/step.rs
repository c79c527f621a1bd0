//! What one step's answers say of the backend.

use std::time::Duration;

use serde::Serialize;

use super::Answer;

/// Less of a rise in latency than this is the noise of machines and networks.
const NOISE: Duration = Duration::from_millis(30);
/// A request that leaves later than this was held up by more than the timer.
const LATE: Duration = Duration::from_millis(5);
/// The share of requests that may fail in a healthy step.
const TOLERATED: f64 = 0.02;

pub(super) struct Sample {
    /// When it should have left, from the start of the step.
    pub due: Duration,
    /// How much later it did.
    pub lag: Duration,
    pub latency: Duration,
    pub answer: Answer,
}

/// One level of load.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Requests offered a second.
    pub rate: f64,
    /// Good answers a second, in the later half of the step.
    pub goodput: f64,
    /// The median latency of good answers.
    pub p50_ms: f64,
    /// Their 99th percentile.
    pub p99_ms: f64,
    /// Requests sent.
    pub requests: usize,
    /// Those that got an error status other than 429, or no answer.
    pub failed: usize,
    /// Those that got 429.
    pub limited: usize,
    /// What it comes to.
    pub outcome: StepOutcome,
}

/// How a step went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepOutcome {
    /// The backend kept up.
    Healthy,
    /// Latency rose, or kept rising.
    Slow,
    /// Requests failed.
    Failing,
    /// Requests got 429.
    Limited,
    /// The probe did not keep up, so nothing can be said of the backend.
    ProbeBehind,
}

/// The median latency from which a backend counts as slow.
pub(super) fn slow_after(calm: Duration) -> Duration {
    (3 * calm).max(calm + NOISE)
}

impl Sample {
    fn is_good(&self) -> bool {
        matches!(self.answer, Answer::Status(..400))
    }

    fn is_limited(&self) -> bool {
        self.answer == Answer::Status(429)
    }
}

impl Step {
    /// `samples` are in the order of sending.
    pub(super) fn judge(
        rate: f64,
        calm: Duration,
        samples: &[Sample],
        is_cut_short: bool,
        is_stuck: bool,
    ) -> Self {
        let latency = |samples: &[Sample], share| {
            quantile(samples.iter().filter(|it| it.is_good()).map(|it| it.latency), share)
        };
        let (third, later) = (samples.len().div_ceil(3), &samples[samples.len() / 2..]);
        let [early, late] =
            [&samples[..third], &samples[samples.len() - third..]].map(|it| latency(it, 0.5));
        let is_slow =
            is_cut_short || late > slow_after(calm) || late > early + NOISE.max(calm * 2 / 5);
        let is_common = |among: &[&Sample], is: fn(&Sample) -> bool| {
            among.iter().filter(|sample| is(sample)).count() as f64
                > (TOLERATED * among.len() as f64).max(1.0)
        };
        // A probe that is short of CPU is as late to read an answer as to send a request.
        let lag = quantile(later.iter().map(|sample| sample.lag), 0.75);
        let lag_explains_it = lag > LATE && 8 * lag > late.saturating_sub(calm);
        // After a stall it sends in a bunch. A backend that keeps up may shed that bunch, or queue it
        // for as long as the stall lasted.
        let stall = quantile(samples.iter().map(|sample| sample.lag), 1.0);
        let (all, evenly_sent) = (Vec::from_iter(later), evenly_sent(later));
        let is_bad = |sample: &Sample| !sample.is_good();
        let is_failing = is_common(&evenly_sent, is_bad);
        let stall_explains_it = !is_failing
            && (is_slow && stall > NOISE && stall >= late.saturating_sub(calm)
                || is_common(&all, is_bad) && evenly_sent.len() < all.len() / 2);
        let outcome = if is_common(&all, Sample::is_limited) {
            StepOutcome::Limited
        } else if is_stuck || lag > 4 * NOISE || (is_slow && lag_explains_it) || stall_explains_it {
            StepOutcome::ProbeBehind
        } else if is_failing {
            StepOutcome::Failing
        } else if is_slow {
            StepOutcome::Slow
        } else {
            StepOutcome::Healthy
        };
        let limited = samples.iter().filter(|sample| sample.is_limited()).count();
        Self {
            rate,
            goodput: goodput(later, rate),
            p50_ms: latency(samples, 0.5).as_secs_f64() * 1e3,
            p99_ms: latency(samples, 0.99).as_secs_f64() * 1e3,
            requests: samples.len(),
            failed: samples.iter().filter(|sample| !sample.is_good()).count() - limited,
            limited,
            outcome,
        }
    }
}

/// The samples that were neither late nor sent in the wake of one that was.
fn evenly_sent(samples: &[Sample]) -> Vec<&Sample> {
    let mut calm_from = Duration::ZERO;
    let is_even = |sample: &&Sample| {
        if sample.lag > LATE {
            calm_from = calm_from.max(sample.due + 2 * sample.lag);
        }
        sample.due >= calm_from
    };
    samples.iter().filter(is_even).collect()
}

/// The good answers, over the time that they took to send or, if longer, to come back.
fn goodput(samples: &[Sample], rate: f64) -> f64 {
    let ends = || samples.iter().filter(|it| it.is_good()).map(|it| it.due + it.lag + it.latency);
    let coming_back = (quantile(ends(), 0.9) - quantile(ends(), 0.1)).as_secs_f64() / 0.8;
    ends().count() as f64 / coming_back.max(samples.len().max(1) as f64 / rate)
}

fn quantile(spans: impl Iterator<Item = Duration>, share: f64) -> Duration {
    let mut spans: Vec<_> = spans.collect();
    let Some(last) = spans.len().checked_sub(1) else { return Duration::ZERO };
    *spans.select_nth_unstable((last as f64 * share).round() as usize).1
}
