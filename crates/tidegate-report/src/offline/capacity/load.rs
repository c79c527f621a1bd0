//! The most that can reach a service or a downstream, held against what is safe.

use std::time::Duration;

use ahash::AHashSet;
use serde::Serialize;
use tidegate_core::units::format_duration;
use tidegate_policy::{IfMissing, OnStoreError, Rule};

use super::{
    Finding, Threshold,
    ceiling::{self, Ceiling},
    cover::{Guard, Search},
    index::Index,
    target::Target,
};
use crate::offline::wording;

const SECOND: Duration = Duration::from_secs(1);

/// What can reach one service or downstream.
#[derive(Debug, Serialize)]
pub struct Load {
    /// `services.NAME`, `downstreams.NAME`, or `limits` for a policy without services.
    pub name: String,
    /// The most that is admitted in any one second.
    pub worst_second: WorstCase,
    /// Each fact of its `capacity`, with the worst case over the same time.
    pub thresholds: Vec<Verdict>,
    /// The rate limits that count each key apart.
    pub per_key: Vec<PerKey>,
    /// What the worst case leaves out.
    pub notes: Vec<String>,
}

/// The most requests that the policy admits in a time.
#[derive(Debug, Clone, Serialize)]
pub struct WorstCase {
    /// `None` if there is no ceiling.
    pub most: Option<u64>,
    /// The rules that make it up.
    pub shares: Vec<Share>,
    /// If there is no ceiling: the requests that no shared rule holds back.
    pub unbounded: Option<String>,
}

/// One rule's part of a [`WorstCase`].
#[derive(Debug, Clone, Serialize)]
pub struct Share {
    /// The rule's name.
    pub rule: String,
    /// The most that it lets through.
    pub most: u64,
    /// How that comes about, step by step.
    pub arithmetic: Vec<String>,
}

/// A threshold against the worst case.
#[derive(Debug, Serialize)]
pub struct Verdict {
    /// What is safe.
    #[serde(flatten)]
    pub threshold: Threshold,
    /// What can be admitted in the same time.
    pub worst_case: WorstCase,
    /// Whether the headroom stays free.
    pub holds: bool,
}

/// What one key of a rule can send.
#[derive(Debug, Serialize)]
pub struct PerKey {
    /// The rule's name.
    pub rule: String,
    /// Its key.
    pub key: String,
    /// The most that one key gets through in a second.
    pub most: u64,
    /// How that comes about.
    pub arithmetic: Vec<String>,
    /// How many keys reach the knee, or else the contract, if they burst together.
    pub keys_bursting: Option<u64>,
    /// How many reach it and stay there.
    pub keys_sustained: Option<u64>,
}

pub(super) fn assess(target: &Target<'_>, findings: &mut Vec<Finding>) -> Load {
    let thresholds: Vec<_> = (Threshold::all(target).into_iter())
        .map(|threshold| {
            let worst_case = worst_case(target, threshold.interval, threshold.basis == "budget");
            let holds = worst_case.most.is_some_and(|most| most <= threshold.safe);
            Verdict { threshold, worst_case, holds }
        })
        .collect();
    let broken = thresholds.iter().filter(|verdict| !verdict.holds);
    findings.extend(broken.map(|verdict| finding(target, verdict)));

    let rates = thresholds.iter().map(|it| &it.threshold).filter(|it| it.basis != "budget");
    let capacity = rates.map(|it| it.capacity / it.seconds).next();
    let worst_second = worst_case(target, SECOND, false);
    Load {
        name: target.place.clone(),
        per_key: keyed(target, SECOND).map(|it| per_key(target, it, capacity)).collect(),
        notes: notes(target, &worst_second),
        worst_second,
        thresholds,
    }
}

/// A rule, with the ceiling of one of its counters.
type Bounded<'p> = (Guard<'p>, Ceiling);

fn bounded<'p>(
    target: &Target<'p>,
    rule: &'p Rule,
    interval: Duration,
) -> Result<Bounded<'p>, &'static str> {
    let (mut guard, ceiling) =
        (Guard::new(target.policy, rule)?, ceiling::of(target, rule, interval)?);
    guard.most = ceiling.most;
    Ok((guard, ceiling))
}

fn keyed<'p>(target: &Target<'p>, interval: Duration) -> impl Iterator<Item = Bounded<'p>> {
    let rules = target.rules().filter(|rule| rule.limit().is_some() && !rule.key.is_empty());
    rules.filter_map(move |rule| bounded(target, rule, interval).ok())
}

fn worst_case<'p>(target: &Target<'p>, interval: Duration, with_quotas: bool) -> WorstCase {
    let shared = |rules: Vec<&'p Rule>| -> (Vec<Guard<'p>>, Vec<Ceiling>) {
        let counted = rules.into_iter().filter(|rule| with_quotas || rule.limit().is_some());
        let bounded = counted.filter_map(|rule| bounded(target, rule, interval).ok());
        // Any number of keys times nothing is nothing.
        let is_closed = |(guard, ceiling): &Bounded<'_>| {
            ceiling.sustained == 0.0 && guard.most == 0 && guard.rule.if_missing != IfMissing::Skip
        };
        bounded.filter(|it| it.0.rule.key.is_empty() || is_closed(it)).unzip()
    };
    let (front, behind) =
        (shared(target.rules().collect()), shared(target.degraded_rules().collect()));
    match Search::new(target, &front.0, &behind.0).cover(&target.regions) {
        Ok(chosen) => {
            let all = front.0.iter().zip(&front.1).chain(behind.0.iter().zip(&behind.1));
            let chosen: AHashSet<_> = chosen.iter().map(|guard| guard.rule.id).collect();
            let shares: Vec<_> = (all.filter(|(guard, _)| chosen.contains(&guard.rule.id)))
                .map(|(guard, ceiling)| Share {
                    rule: guard.rule.name.to_string(),
                    most: ceiling.most,
                    arithmetic: ceiling.steps.clone(),
                })
                .collect();
            let most = shares.iter().fold(0u64, |sum, share| sum.saturating_add(share.most));
            WorstCase { most: Some(most), shares, unbounded: None }
        }
        Err(region) => WorstCase {
            most: None,
            shares: Vec::new(),
            unbounded: Some(region.describe(target.policy)),
        },
    }
}

fn per_key(target: &Target<'_>, (guard, ceiling): Bounded<'_>, capacity: Option<f64>) -> PerKey {
    let keys_at =
        |each: f64| capacity.filter(|_| each > 0.0).map(|all| (all / each - 1e-9).ceil() as u64);
    PerKey {
        rule: guard.rule.name.to_string(),
        key: wording::names(target.policy, &guard.rule.key),
        most: ceiling.most,
        keys_bursting: keys_at(ceiling.most as f64),
        keys_sustained: keys_at(ceiling.sustained),
        arithmetic: ceiling.steps,
    }
}

fn finding(target: &Target<'_>, verdict: &Verdict) -> Finding {
    let Threshold { basis, safe, interval, suggestion, .. } = &verdict.threshold;
    let (at, time) = (&target.place, format_duration(*interval));
    let safe_part = format!("{safe} is safe by the {basis}");
    let Some(requests) = &verdict.worst_case.unbounded else {
        let most = verdict.worst_case.most.unwrap_or_default();
        let message = format!("the policy can admit {most} in {time}, and {safe_part}");
        return Finding::error(
            "eats_headroom",
            at,
            message,
            format!("keep to it with {suggestion}"),
        );
    };
    let help = format!("add {suggestion}");
    if let Some((guard, _)) = lone_offender(target, &verdict.threshold) {
        let (rule, most) = (&guard.rule.name, guard.most);
        let message =
            format!("one key of `{rule}` alone can send {most} in {time}, and {safe_part}");
        return Finding::error("one_key_eats_headroom", at, message, help)
            .milder_if(target.sheds());
    }
    // Limits for each key are a fair defence of a knee. A contract or a bill allows no such hope.
    let guards: Vec<_> =
        target.rules().filter_map(|it| Guard::new(target.policy, it).ok()).collect();
    let has_limits = guards.iter().any(|guard| guard.rule.limit().is_some())
        && Search::new(target, &guards, &[]).cover(&target.regions).is_ok();
    let message = format!(
        "no shared rule bounds {requests}, and only {safe} in {time} is safe by the {basis}"
    );
    Finding::error("no_ceiling", at, message, help)
        .milder_if(*basis == "knee" && (has_limits || target.sheds()))
}

/// A rule whose one key can take more than is safe, with no other rule to stop that key.
fn lone_offender<'p>(target: &Target<'p>, threshold: &Threshold) -> Option<Bounded<'p>> {
    let rules = target.rules().filter(|rule| rule.limit().is_some());
    let bounded = rules.filter_map(|rule| bounded(target, rule, threshold.interval).ok());
    let (wide, narrow): (Vec<_>, Vec<_>) = bounded.partition(|(it, _)| it.most > threshold.safe);
    let index = Index::of(narrow.iter().map(|(guard, _)| &guard.rule.matcher));
    wide.into_iter().filter(|(guard, _)| !guard.rule.key.is_empty()).find(|(guard, _)| {
        let regions = target.meeting(guard.rule);
        let places = regions.first().map(|region| index.around(region)).unwrap_or_default();
        !places.iter().map(|place| &narrow[*place]).any(|(other, _)| {
            other.rule.key.iter().all(|id| guard.rule.key.contains(id))
                && regions.iter().all(|region| other.holds_all(region))
        })
    })
}

fn notes(target: &Target<'_>, worst: &WorstCase) -> Vec<String> {
    let policy = target.policy;
    let mut notes = Vec::new();
    for rule in target.rules().filter(|rule| rule.limit().is_some() && rule.key.is_empty()) {
        let name = &rule.name;
        if let Err(reason) = bounded(target, rule, SECOND) {
            notes.push(format!("`{name}` is not counted on: {reason}"));
        } else if target.takes_excess_of(rule) {
            notes.push(format!("what `{name}` turns away reaches the same backends, as degraded"));
        }
        let opens = rule.all_fields().any(|it| it.on_store_error == Some(OnStoreError::Allow));
        if opens && policy.store.redis.is_some() {
            notes.push(format!("`{name}` lets everything through while Redis is away"));
        }
    }
    if worst.most.is_none() {
        return notes;
    }
    if !target.is_downstream() {
        let exempt = if policy.exempt.matches_none() { "" } else { "exempt requests and " };
        let preflights = policy.cors.preflights.rate();
        notes.push(format!("{exempt}CORS preflights ({preflights} for each address) come on top"));
    }
    if let Some(retry) = target.service.and_then(|service| service.upstream.retry) {
        notes.push(format!("retries can add {} at the backends", retry.budget));
    }
    notes
}
