//! One picture of a running instance or fleet, for the dashboard, the command line and the metrics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate::{Engine, admin::Ban, rooms::RoomStatus};
use tidegate_core::SECOND;

use super::{Guard, Window, summary::Summary};
use crate::{
    diagnosis::{Diagnosis, Series, Spans},
    figures::Moment,
    sketch::merge_fields,
    tally::{Name, Slice},
};

/// The seconds that the present rates are taken over.
const LATELY: u64 = 5;
const LISTED_BANS: usize = 50;

/// What is happening, and what has happened in a window.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// When it was taken.
    pub at: Moment,
    /// How far back it looks.
    pub window: Window,
    /// Since when it has counted.
    pub from: Moment,
    /// The position of the top-level switch.
    pub mode: String,
    /// How many instances it covers.
    pub instances: usize,
    /// What is wrong with the store, if anything. Other instances may then be missing.
    pub store_error: Option<String>,
    /// The traffic of the last few seconds.
    pub now: Rates,
    /// The window's figures.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// What each limit holds now.
    pub loads: BTreeMap<Name, Load>,
    /// The services, then the downstreams.
    pub upstreams: Vec<UpstreamStatus>,
    /// The waiting rooms.
    pub rooms: Vec<RoomStatus>,
    /// How many bans are in force.
    pub bans_in_force: usize,
    /// The newest of them.
    pub bans: Vec<Ban>,
    /// The window, step by step.
    pub timeline: Series,
}

/// Requests a second.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rates {
    /// All of them.
    pub requests: f64,
    /// Those refused, in shadow or not.
    pub rejected: f64,
    /// Of `rejected`, those that were only counted.
    pub rejected_in_shadow: f64,
}

/// What one limit holds.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Load {
    /// Keys that have a counter.
    pub keys: u64,
    /// Requests that hold a slot.
    pub in_flight: u64,
    /// Requests that wait for a slot or a turn.
    pub waiting: u64,
}

merge_fields!(Load: keys, in_flight, waiting);

/// A service or a downstream.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UpstreamStatus {
    /// Its name in the policy.
    pub name: Name,
    /// Whether it is a downstream.
    pub downstream: bool,
    /// Calls that await a response now.
    pub in_flight: u64,
    /// The window's calls, each timed to the head of its response.
    pub calls: Spans,
    /// Of those, how many got no response or a 5xx.
    pub failed: u64,
    /// Its overload gate, breaker and pace, if it has any.
    pub guard: Option<Guard>,
}

impl Status {
    /// `parts` has this instance's summary first.
    pub(super) fn new(engine: &Engine, window: Window, parts: Vec<Summary>) -> Self {
        let (policy, now, instances) = (engine.policy(), engine.clock().now(), parts.len());
        let mut all = parts.into_iter().reduce(Summary::join).expect("there is this instance");
        let step = all.timeline.width;
        if instances > 1 && step == 1 {
            all.tally.peaks.clear();
            all.timeline.slices.values().for_each(|second| all.tally.note_second(second));
        }
        // The present second is not over, and the others have yet to tell of the few before it.
        let behind = if instances > 1 { window.posted_every() + 1 } else { 0 };
        let end = (now / SECOND).saturating_sub(behind);
        let seconds = (end - end.min(all.from)).clamp(1, LATELY);
        let lately = all.lately.slices.range(end.saturating_sub(seconds)..end);
        let rate = |of: fn(&Slice) -> u64| {
            lately.clone().map(|(_, it)| of(it)).sum::<u64>() as f64 / seconds as f64
        };
        let services = policy.services.iter().map(|service| (&service.name, false));
        let downstreams = policy.downstreams.iter().map(|downstream| (&downstream.name, true));
        let upstreams = services.chain(downstreams).map(|(name, downstream)| {
            let calls = all.tally.counts.calls.get(name).cloned().unwrap_or_default();
            UpstreamStatus {
                name: name.clone(),
                downstream,
                in_flight: all.in_flight.get(name).copied().unwrap_or(0),
                calls: Spans::of(&calls.latency),
                failed: calls.ended[0] + calls.ended[5],
                guard: all.guards.get(name).cloned(),
            }
        });
        let start = end.saturating_sub(window.length());
        let mut bans = engine.admin("status").bans();
        let bans_in_force = bans.len();
        bans.truncate(LISTED_BANS);
        Self {
            rooms: engine.rooms(),
            bans_in_force,
            bans,
            store_error: engine.store_status().error.map(|error| error.to_string()),
            at: Moment::of(now),
            window,
            from: Moment::of(all.from * SECOND),
            mode: engine.mode().to_string(),
            instances,
            now: Rates {
                requests: rate(|second| second.requests),
                rejected: rate(|second| second.rejected + second.would_reject),
                rejected_in_shadow: rate(|second| second.would_reject),
            },
            diagnosis: Diagnosis::new(&policy, engine.mode(), &all.tally),
            upstreams: upstreams.collect(),
            timeline: Series::new(&all.timeline, start - start % step..end),
            loads: all.loads,
        }
    }
}
