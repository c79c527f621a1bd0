//! Finds the knee: the most load that a backend takes before it slows down or starts to fail.
//!
//! The load is an open loop: requests leave on schedule whether or not earlier ones have been answered,
//! as users' do. A closed loop would slow down with the backend, and never see past the knee.

mod http;
mod load;
mod search;
mod step;

use std::time::Duration;

pub use http::HttpTarget;
use search::Search;
use serde::Serialize;
pub use step::{Step, StepOutcome};
use tokio::time::{Instant, sleep};

use crate::figures::{number, percent};

/// Requests sent one after the other first, to learn the latency at rest.
const CALM_REQUESTS: usize = 5;

/// What is put under load.
pub trait Target: Clone + Send + Sync + 'static {
    /// Sends one request and reads its whole answer.
    fn send(&self) -> impl Future<Output = Answer> + Send;
}

/// How one request ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// With this HTTP status.
    Status(u16),
    /// Without a response, for this reason.
    Failed(String),
    /// It could not be sent, since this machine has no socket left for it.
    NoSocket,
}

/// The target does not work even without load.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ProbeError(String);

/// What a probe found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// In requests a second, if it was reached.
    pub knee: Option<f64>,
    /// The most requests a second that were served well.
    pub at_least: f64,
    /// Why the probe stopped.
    pub ending: Ending,
    /// That, in a sentence.
    pub message: String,
    /// The median latency at rest.
    pub calm_latency_ms: f64,
    /// How long it all took.
    pub seconds: f64,
    /// The steps, in the order in which they ran.
    pub steps: Vec<Step>,
}

/// Why a probe stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It found the knee.
    Knee,
    /// It reached the ceiling that it was given.
    Ceiling,
    /// A limiter answered 429, so the backend was not getting the load.
    Limiter,
    /// The probe could not send any faster.
    ProbeIsTheBottleneck,
    /// The target failed even the lightest load.
    NeverHealthy,
}

/// A step is about to begin.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// Its requests a second.
    pub rate: f64,
    /// Steps that are done.
    pub done: usize,
    /// About how many are left, this one included.
    pub left: usize,
}

/// Raises the load on `target`, to `ceiling` requests a second at most.
///
/// # Errors
/// The target cannot be reached, or answers its first requests with an error.
pub async fn probe(
    target: &impl Target,
    ceiling: f64,
    mut progress: impl FnMut(Progress),
) -> Result<Report, ProbeError> {
    let began = Instant::now();
    let mut calm = calm_latency(target, ceiling).await?;
    let mut search = Search::new((0.5 / calm.as_secs_f64()).clamp(1.0, 50.0), ceiling);
    while let Some(rate) = search.next_rate() {
        progress(Progress { rate, done: search.steps.len(), left: search.steps_left() });
        let step = load::run(target, rate, calm).await;
        if step.outcome == StepOutcome::Healthy {
            calm = calm.min(Duration::from_secs_f64(step.p50_ms / 1e3));
        } else {
            // Work that was given up on may still be in the backend's queue.
            sleep(Duration::from_secs(1)).await;
        }
        search.steps.push(step);
    }
    let (ending, at_least) = (search.ending(), search.best());
    Ok(Report {
        knee: (ending == Ending::Knee).then_some(at_least),
        at_least,
        ending,
        message: message(ending, at_least, &search.steps),
        calm_latency_ms: calm.as_secs_f64() * 1e3,
        seconds: began.elapsed().as_secs_f64(),
        steps: search.steps,
    })
}

async fn calm_latency(target: &impl Target, ceiling: f64) -> Result<Duration, ProbeError> {
    let mut latencies = Vec::new();
    for _ in 0..CALM_REQUESTS {
        let sent = Instant::now();
        match target.send().await {
            Answer::Status(..400 | 429) => latencies.push(sent.elapsed()),
            Answer::Status(status) => {
                return Err(ProbeError(format!(
                    "it answers {status} without any load; check the URL, method, headers and body"
                )));
            }
            Answer::Failed(cause) => return Err(ProbeError(cause)),
            Answer::NoSocket => {
                return Err(ProbeError("this machine has no socket to spare".into()));
            }
        }
        tokio::time::sleep_until(sent + Duration::from_secs_f64(1.0 / ceiling.min(20.0))).await;
    }
    latencies.sort_unstable();
    Ok(latencies[CALM_REQUESTS / 2])
}

fn message(ending: Ending, best: f64, steps: &[Step]) -> String {
    let (best, last) = (number(best), steps.last().expect("a search takes a step"));
    match ending {
        Ending::Knee => format!("The knee is at {best} requests a second."),
        Ending::Ceiling => format!("The knee is above the ceiling of {best} requests a second."),
        Ending::Limiter => format!(
            "A limiter is flattening the test: {} of the answers at {}/s were 429, so the backend's knee \
             is hidden. Exempt this machine, or probe the backend directly.",
            percent(last.limited as f64 / last.requests as f64),
            number(last.rate),
        ),
        Ending::ProbeIsTheBottleneck => format!(
            "The probe is the bottleneck: it cannot keep its schedule above {best} requests a second, \
             and the knee may be higher. Run it on a larger or less busy machine."
        ),
        Ending::NeverHealthy => format!("It fails or slows down even at {}/s.", number(last.rate)),
    }
}
