//! What a stretch of traffic says about a policy: whom it refuses, why, and whether that is fair.
//!
//! Live traffic and replay both end here. A rule in shadow counts as if it had refused.

mod causes;
mod false_positives;
mod offenders;
mod rules;
mod series;

use std::collections::BTreeMap;

pub use causes::{Cause, CauseKind};
pub use offenders::Offender;
pub(crate) use rules::{READY_UNDER, dimension, per};
pub use rules::{RuleReport, Suggestion, Verdict};
use serde::{Deserialize, Serialize};
pub use series::Series;
use tidegate_policy::{Mode, Policy, Rule, Section};

pub use crate::tally::Identity;
use crate::{
    figures::ratio,
    sketch::Histogram,
    tally::{NO_TARGET, Tally},
};

/// The figures by which a policy is judged.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Requests that were decided.
    pub requests: u64,
    /// Those refused, and those that a rule in shadow would have refused.
    pub rejected: u64,
    /// Of `rejected`, those that only a rule in shadow would have refused.
    pub rejected_in_shadow: u64,
    /// Those sent down the cheaper path.
    pub degraded: u64,
    /// `rejected` over `requests`.
    pub intercept_ratio: f64,
    /// About how many different clients were refused.
    pub identities_refused: u64,
    /// Of those, the share that kept within their own limits and were caught by one that they share.
    pub false_positive_ratio: Option<f64>,
    /// Calls that backends received for each request that was sent to them.
    pub retry_amplification: Option<f64>,
    /// Of the retries that were watched, the share that came before the retry time.
    pub early_retry_ratio: Option<f64>,
    /// The waits of the requests that waited.
    pub waits: Spans,
    /// The busiest second of each service and downstream.
    pub capacity: Vec<CapacityUse>,
    /// Who was refused most.
    pub most_refused: Vec<Offender>,
    /// The usual reasons for refusing the wrong people, where they were found.
    pub causes: Vec<Cause>,
    /// Real refusals by scope and error code, those of bans, overload and breakers included.
    pub refusals: BTreeMap<String, BTreeMap<String, u64>>,
    /// Each limit and quota, by name.
    pub rules: BTreeMap<String, RuleReport>,
}

/// A number of waits or calls, and how long they took.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spans {
    /// How many.
    pub count: u64,
    /// Half were shorter than this.
    pub p50_ms: Option<f64>,
    /// All but one in a hundred were shorter than this.
    pub p99_ms: Option<f64>,
}

/// The busiest second of one service or downstream, against what it can take.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CapacityUse {
    /// The service or downstream; `None` for requests that were for neither.
    pub name: Option<String>,
    /// The most requests that arrived in a second.
    pub peak_offered: u64,
    /// The most that were admitted in a second, had every rule been enforced.
    pub peak_admitted: u64,
    /// Its knee or its contract, whichever is lower, in requests a second.
    pub capacity: Option<f64>,
    /// `peak_admitted` over `capacity`.
    pub peak_use: Option<f64>,
}

impl Diagnosis {
    /// `switch` is the position of the top-level mode.
    pub(crate) fn new(policy: &Policy, switch: Mode, tally: &Tally) -> Self {
        let counts = &tally.counts;
        let (requests, totals) = (counts.totals.requests(), counts.totals);
        let rejected = totals.rejected + totals.would_reject;
        let clients = false_positives::Clients::new(policy, tally);
        let everyone = clients.refused_by(tally.evidence.values());
        let causes = causes::find(tally);
        // A door's own rules are of no interest until it is used.
        let is_shown =
            |rule: &&Rule| rule.section != Section::Direct || counts.rules.contains_key(&rule.name);
        let rules = policy.rules.iter().filter(is_shown).map(|rule| {
            let refused = clients.refused_by(tally.evidence.get(&rule.name).into_iter());
            (rule.name.to_string(), RuleReport::new(policy, switch, rule, tally, refused, &causes))
        });
        let first_tries = counts.calls.values().map(|calls| calls.first_tries).sum();
        let repeats: u64 = counts.calls.values().map(|calls| calls.retries).sum();
        let refusals = counts.refusals.iter().map(|(scope, codes)| {
            (
                scope.to_string(),
                codes.iter().map(|(code, count)| (code.to_string(), *count)).collect(),
            )
        });
        Self {
            requests,
            rejected,
            rejected_in_shadow: totals.would_reject,
            degraded: totals.degraded,
            intercept_ratio: ratio(rejected, requests).unwrap_or(0.0),
            identities_refused: everyone.count,
            false_positive_ratio: everyone.false_positive_ratio,
            retry_amplification: ratio(first_tries + repeats, first_tries),
            early_retry_ratio: ratio(
                counts.rules.values().map(|rule| rule.early_retries).sum(),
                counts.rules.values().map(|rule| rule.retries).sum(),
            ),
            waits: Spans::of(&counts.waits),
            capacity: capacity(policy, tally),
            most_refused: offenders::overall(tally),
            refusals: refusals.collect(),
            rules: rules.collect(),
            causes,
        }
    }

    /// The highest use of any stated capacity.
    pub fn peak_use(&self) -> Option<f64> {
        self.capacity.iter().filter_map(|target| target.peak_use).reduce(f64::max)
    }
}

impl Spans {
    pub(crate) fn of(histogram: &Histogram) -> Self {
        let [p50_ms, p99_ms] = [0.5, 0.99].map(|share| histogram.quantile_ms(share));
        Self { count: histogram.count(), p50_ms, p99_ms }
    }
}

/// Each service and downstream with its knee or its contract, whichever is lower, in requests a second.
pub(crate) fn capacities(policy: &Policy) -> impl Iterator<Item = (&str, Option<f64>)> {
    let services = policy.services.iter().map(|it| (&*it.name, &it.upstream.capacity));
    let downstreams = policy.downstreams.iter().map(|it| (&*it.name, &it.upstream.capacity));
    services.chain(downstreams).map(|(name, stated)| {
        let rates = [stated.knee, stated.contract].into_iter().flatten();
        (name, rates.map(|rate| rate.per_second()).filter(|it| *it > 0.0).reduce(f64::min))
    })
}

fn capacity(policy: &Policy, tally: &Tally) -> Vec<CapacityUse> {
    let uses = capacities(policy).chain([(NO_TARGET, None)]).filter_map(|(name, capacity)| {
        let peak = tally.peaks.get(name)?;
        Some(CapacityUse {
            name: (name != NO_TARGET).then(|| name.to_owned()),
            peak_offered: peak.offered,
            peak_admitted: peak.admitted,
            capacity,
            peak_use: capacity.map(|capacity| peak.admitted as f64 / capacity),
        })
    });
    uses.collect()
}
