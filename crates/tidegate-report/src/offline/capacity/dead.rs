//! Rules, overrides and services that never do anything.

use tidegate_core::meter::{Algorithm, Denial, Meter};
use tidegate_policy::{
    Allowance, Cost, IfMissing, Mode, OnExceed, Policy, Rule, Section, Service, Terms,
};

use super::{Finding, index::Index, region::Region, target::Target};
use crate::offline::wording;

/// A rule is held against no more of the others that take all of its requests.
const MOST_RIVALS: usize = 1_000;

pub(super) fn service(target: &Target<'_>) -> Option<Finding> {
    target.regions.is_empty().then(|| {
        Finding::error(
            "dead_service",
            &target.place,
            "no request reaches it: its `unless`, or an earlier service, takes them all",
            "the first service that fits is chosen, so put the narrower one first",
        )
    })
}

pub(super) fn find_rules<'p>(
    policy: &'p Policy,
    services: &Index<'p>,
    findings: &mut Vec<Finding>,
) {
    for rules in policy.rules.chunk_by(|a, b| a.section == b.section) {
        let index = Index::of(rules.iter().map(|rule| &rule.matcher));
        for rule in rules.iter().filter(|rule| rule.section != Section::Direct) {
            let at = wording::place(policy, rule);
            let regions = Region::default().matching(&rule.matcher);
            if let Some(finding) = never_met(policy, services, rule, &regions, &at) {
                findings.push(finding);
                continue;
            }
            let places = index.around(&regions[0]);
            let rivals = places.iter().take(MOST_RIVALS).map(|place| &rules[*place]);
            findings.extend(outdone(rule, rivals, &regions, &at));
            findings.extend(dead_overrides(rule, &regions, &at));
            findings.extend(never_passes(rule, &at));
        }
    }
}

fn never_met<'p>(
    policy: &'p Policy,
    services: &Index<'p>,
    rule: &Rule,
    regions: &[Region<'p>],
    at: &str,
) -> Option<Finding> {
    let exempt = policy.exempt.any_of().unwrap_or_default();
    let is_top = rule.section == Section::Top;
    let is_served = |region: &Region<'p>| {
        let takes_some = |service: &'p Service| !region.matching(&service.matcher).is_empty();
        services.around(region).iter().any(|place| takes_some(&policy.services[*place]))
            || policy.services.iter().any(takes_some)
    };
    if regions.is_empty() {
        let message = "its `unless` leaves out everything that its `match` takes";
        Some(Finding::error("dead_rule", at, message, "narrow the `unless`, or remove the rule"))
    } else if is_top && rule.limit().is_some() && regions.iter().all(|it| it.is_within_any(exempt))
    {
        let message = "every request that it matches is exempt";
        Some(Finding::error("dead_rule", at, message, "narrow `exempt`, or remove the rule"))
    } else if is_top && !policy.services.is_empty() && !regions.iter().any(is_served) {
        let message =
            "no service takes the requests that it matches, so the gateway never applies it";
        let finding = Finding::error("dead_rule", at, message, "compare its `match` with theirs");
        Some(finding.milder_if(policy.api.is_some() || policy.resp.is_some()))
    } else {
        None
    }
}

/// The meter of a rule that counts each request once and simply refuses the excess.
fn plain_meter(rule: &Rule) -> Option<(&Meter, &Terms)> {
    let terms = rule.fixed_terms()?;
    let Allowance::Rate(meter) = &terms.allowance else { return None };
    let is_plain =
        meter.max_wait() == 0 && meter.warm_up_ms() == 0 && rule.refund_on(terms).is_none();
    is_plain.then_some((meter, terms))
}

/// A stricter rule refuses first, whatever the traffic.
fn outdone<'p>(
    rule: &Rule,
    mut rivals: impl Iterator<Item = &'p Rule>,
    regions: &[Region<'p>],
    at: &str,
) -> Option<Finding> {
    let (meter, terms) = plain_meter(rule)?;
    let stricter = rivals.find(|other| {
        let Some((tight, tight_terms)) = plain_meter(other) else { return false };
        let counts_as_much = other.key.is_empty()
            || (&other.key, other.if_missing) == (&rule.key, rule.if_missing)
            || rule.if_missing != IfMissing::Ip && other.key.iter().all(|id| rule.key.contains(id));
        let is_twin = || tight == meter && other.key == rule.key && other.matcher == rule.matcher;
        (other.id < rule.id || !is_twin())
            && (tight_terms.mode, tight_terms.on_exceed) == (Mode::Enforce, OnExceed::Reject)
            && tight_terms.cost == terms.cost
            && other.limit().map(|it| it.sync) == rule.limit().map(|it| it.sync)
            && counts_as_much
            && is_within(tight, meter)
            && regions.iter().all(|region| region.is_taken_by(&other.matcher))
    })?;
    let tight = plain_meter(stricter).map(|(tight, _)| wording::meter(tight))?;
    let message =
        format!("it never decides: `{}` ({tight}) refuses the same requests first", stricter.name);
    Some(Finding::warning("dead_rule", at, message, "lower its numbers, or remove it"))
}

/// Whether all that `tight` admits fits `loose`.
fn is_within(tight: &Meter, loose: &Meter) -> bool {
    let is_slower = tight.rate().per_second() <= loose.rate().per_second();
    match (tight.algorithm(), loose.algorithm()) {
        _ if tight == loose => true,
        (Algorithm::LeakyBucket, _) | (_, Algorithm::LeakyBucket) => false,
        (Algorithm::TokenBucket, Algorithm::TokenBucket) => {
            is_slower && tight.burst() <= loose.burst()
        }
        (_, Algorithm::TokenBucket) => {
            is_slower && tight.most_in(tight.rate().period()) * 2 <= loose.burst()
        }
        (_, Algorithm::SlidingWindow) => tight.most_in(2 * loose.rate().period()) <= loose.burst(),
        _ => tight.most_in(loose.rate().period()) <= loose.burst(),
    }
}

fn dead_overrides<'p>(rule: &'p Rule, regions: &[Region<'p>], at: &str) -> Vec<Finding> {
    let overrides = Vec::from_iter(rule.overrides());
    let matchers = Index::of(overrides.iter().map(|(matcher, _)| *matcher));
    let dead = rule.overrides().enumerate().filter_map(|(index, (matcher, fields))| {
        let parts: Vec<_> = regions.iter().flat_map(|region| region.matching(matcher)).collect();
        let is_forestalled = |part: &Region<'p>| {
            let places = matchers.around(part);
            let mut earlier = places.iter().map_while(|place| overrides[..index].get(*place));
            earlier.any(|(first, its_fields)| {
                its_fields.sets_all_of(fields) && part.is_taken_by(first)
            })
        };
        let (message, help) = match &*parts {
            [] => ("it matches none of the rule's requests", "compare its `match` with the rule's"),
            _ if parts.iter().all(is_forestalled) => (
                "an earlier override matches the same requests and sets the same fields",
                "the first that matches wins, so put the narrower one first",
            ),
            _ => return None,
        };
        Some(Finding::error("dead_override", format!("{at}.overrides[{index}]"), message, help))
    });
    dead.collect()
}

fn never_passes(rule: &Rule, at: &str) -> Option<Finding> {
    let terms = rule.fixed_terms()?;
    let (Cost::Fixed(cost), Allowance::Rate(meter)) = (terms.cost, &terms.allowance) else {
        return None;
    };
    (meter.never(cost) == Some(Denial::TooCostly)).then(|| {
        let message =
            format!("its cost of {cost} is more than the {} that it ever holds", meter.burst());
        Finding::error("never_passes", at, message, "raise `burst` or `rate`, or lower `cost`")
    })
}
