//! One step of load: evenly spaced requests for a while.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    Answer, Step, Target,
    step::{Sample, slow_after},
};

/// Past this many unanswered requests, a step ends early whatever its rate.
const MOST_IN_FLIGHT: usize = 10_000;
/// A schedule that has slipped this far is lost.
const HOPELESS_LAG: Duration = Duration::from_millis(500);

pub(super) async fn run(target: &impl Target, rate: f64, calm: Duration) -> Step {
    // Long enough for a queue to show against the latency, and for a handful of requests.
    let length = (12.0 * calm.as_secs_f64()).max(6.0 / rate).clamp(2.0, 60.0);
    // By Little's law, this many in flight means that answers take several times too long.
    let hopeless = (4.0 * rate * slow_after(calm).as_secs_f64()) as usize + 20;
    let planned = (rate * length) as usize;
    let (start, mut in_flight, mut samples) = (Instant::now(), JoinSet::new(), Vec::new());
    let (mut held_back, mut is_cut_short, mut is_stuck) = (0, false, false);
    for serial in 0..planned {
        let due = start + Duration::from_secs_f64(serial as f64 / rate);
        if due > Instant::now() {
            sleep_until(due).await;
        }
        // What a stall of the probe's own held back goes out at once, and is not the backend's queue.
        held_back = held_back.max((due.elapsed().as_secs_f64() * rate) as usize);
        samples.extend(std::iter::from_fn(|| in_flight.try_join_next()).flatten());
        is_stuck = in_flight.len() > MOST_IN_FLIGHT || due.elapsed() > HOPELESS_LAG;
        is_cut_short = is_stuck || in_flight.len() > hopeless + held_back;
        if is_cut_short {
            break;
        }
        let target = target.clone();
        in_flight.spawn(async move {
            let sent = Instant::now();
            let answer = target.send().await;
            Sample { due: due - start, lag: sent - due, latency: sent.elapsed(), answer }
        });
    }
    samples.extend(in_flight.join_all().await);
    samples.sort_by_key(|sample| sample.due);
    is_stuck |= samples.iter().any(|sample| sample.answer == Answer::NoSocket);
    Step::judge(rate, calm, &samples, is_cut_short, is_stuck)
}
