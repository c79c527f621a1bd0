//! Which rules meet a request, each with its key, its numbers and its cost. Nothing is charged here.

use std::borrow::Cow;

use tidegate_core::calendar::Anchor;
use tidegate_policy::{
    Allowance, Candidates, Cost, Door, Kind, Mode, OnStoreError, Rule, RuleSet, Terms, TermsError,
    Unavailable,
};

use super::{
    fairness,
    guard::Plan,
    identify::{Fault, Key, Resolver, StandIn},
    preflight, quotas,
};
use crate::{
    Fingerprint,
    engine::{Check, Decision, Target},
};

/// A fault, and the scope that a refusal for it names.
pub(crate) type Stopped = (Fault, &'static str);

const NO_RULE: &str = "request";

/// Fills in the decision's target and checks. After a need has been served, it starts over.
#[inline]
pub(crate) fn select(decision: &mut Decision<'_>, values: &Resolver<'_>) -> Result<(), Stopped> {
    let policy = &*decision.generation.policy;
    let request = values.request;
    decision.checks.clear();
    decision.unjudged.clear();
    if let Some(name) = request.downstream() {
        let index = policy.downstream_named(name).ok_or((Fault::UnknownDownstream, NO_RULE))?;
        decision.target = Target::Downstream(index);
        add_rules(decision, values, &policy.downstreams[index].rule_set, false)?;
        return add_plan(decision, values);
    }
    let service = policy.service_for(values).map_err(|gap| (values.cause(gap), NO_RULE))?;
    decision.target = service.map_or(Target::None, Target::Service);
    if service.is_none() && decision.door == Door::Gateway {
        return Ok(());
    }
    let is_exempt = match policy.exempt.matches(values).map_err(|gap| values.cause(gap)) {
        Err(need @ Fault::Needs(_)) => return Err((need, NO_RULE)),
        matched => matched == Ok(true),
    };
    if request.is_preflight() && !preflight::has_credentials(values) {
        decision.is_limited_preflight = !is_exempt;
        return Ok(());
    }
    add_rules(decision, values, &policy.rule_set, is_exempt)?;
    add_plan(decision, values)
}

#[inline]
fn add_plan(decision: &mut Decision<'_>, values: &Resolver<'_>) -> Result<(), Stopped> {
    if let Some(guard) = decision.generation.guards.of(decision.target) {
        decision.plan = Some(Plan::read(decision, values, guard)?);
    }
    Ok(())
}

/// Adds a check for each rule of `set` that meets the request.
#[inline]
pub(crate) fn add_rules(
    decision: &mut Decision<'_>,
    values: &Resolver<'_>,
    set: &RuleSet,
    without_limits: bool,
) -> Result<(), Stopped> {
    // Each rule says for itself whether it can go by a guess.
    values.with(StandIn::Nothing, || add_each(decision, values, set, without_limits))
}

#[inline(always)]
fn add_each(
    decision: &mut Decision<'_>,
    values: &Resolver<'_>,
    set: &RuleSet,
    without_limits: bool,
) -> Result<(), Stopped> {
    let mut found = Candidates::new();
    let candidates = set.fixed_candidates().unwrap_or_else(|| {
        set.candidates(values, &mut found);
        &found
    });
    let rules = &decision.generation.policy.rules[..];
    for candidate in candidates {
        let rule = &rules[candidate.id.index()];
        if !(without_limits && rule.limit().is_some())
            && let Err(fault) = add_rule(decision, values, rule, candidate.certain)
        {
            do_without(fault, decision, values, rule, candidate.certain)?;
        }
    }
    Ok(())
}

/// What becomes of a rule that could not read the request.
#[cold]
fn do_without<'p>(
    mut fault: Fault,
    decision: &mut Decision<'p>,
    values: &Resolver<'_>,
    rule: &'p Rule,
    is_certain: bool,
) -> Result<(), Stopped> {
    if matches!(fault, Fault::SourceDown(_)) && !needs_its_sources(values, rule) {
        match values.with(StandIn::Anything, || add_rule(decision, values, rule, is_certain)) {
            Ok(()) => return Ok(()),
            Err(Fault::Missing(_)) => {}
            Err(another) => fault = another,
        }
    }
    if matches!(fault, Fault::Needs(_)) || !is_shadow(decision, values, rule) {
        return Err((fault, decision.generation.state(rule).name));
    }
    decision.unjudged.push(rule.id);
    Ok(())
}

#[inline(always)]
fn add_rule<'p>(
    decision: &mut Decision<'p>,
    values: &Resolver<'_>,
    rule: &'p Rule,
    is_certain: bool,
) -> Result<(), Fault> {
    if !is_certain && !matches(values, rule)? {
        return Ok(());
    }
    // Borrowed terms are added apart, so that the room for owned ones is not copied for them.
    match (values.simple_key(rule)?, rule.fixed_terms()) {
        (Some(key), Some(terms)) => {
            add_check(decision, values, rule, Key::of(key), Cow::Borrowed(terms))
        }
        (key, _) => add_any(decision, values, rule, key),
    }
}

#[inline(never)]
fn matches(values: &Resolver<'_>, rule: &Rule) -> Result<bool, Fault> {
    rule.matcher.matches(values).map_err(|gap| values.cause(gap))
}

#[inline(never)]
fn add_any<'p>(
    decision: &mut Decision<'p>,
    values: &Resolver<'_>,
    rule: &'p Rule,
    simple_key: Option<Fingerprint>,
) -> Result<(), Fault> {
    let Some(key) = values.key_given(rule, simple_key)? else { return Ok(()) };
    let terms = rule.terms(values).map_err(|error| match error {
        TermsError::Unavailable => values.cause(Unavailable),
        TermsError::Missing(id) => Fault::Missing(id),
        TermsError::Invalid(id) => Fault::Malformed(id),
    })?;
    add_check(decision, values, rule, key, terms)
}

#[inline(always)]
fn add_check<'p>(
    decision: &mut Decision<'p>,
    values: &Resolver<'_>,
    rule: &'p Rule,
    key: Key,
    terms: Cow<'p, Terms>,
) -> Result<(), Fault> {
    let cost = match terms.cost {
        // A request's cost is in tokens or money; it is one request in progress all the same.
        Cost::Request if matches!(terms.allowance, Allowance::Concurrency { .. }) => 1,
        Cost::Request => decision.stated_cost.unwrap_or(1),
        Cost::Fixed(cost) => cost,
        Cost::Attribute(id) => values.cost(id)?,
    };
    let enforced = is_enforced(decision, rule, terms.mode, key.fingerprint.short());
    let (anchor, member) = match &rule.kind {
        Kind::Limit(limit) if limit.fair_by.is_empty() => Default::default(),
        Kind::Limit(limit) => (Anchor::default(), fairness::member(&limit.fair_by, values)?),
        Kind::Quota(quota) => (quotas::anchor(quota, values)?, 0),
    };
    let state = decision.generation.state(rule);
    if let Some(counters) = &state.counters {
        counters.prefetch(key.fingerprint.short());
    }
    let check = Check::new(rule, state, terms, key, cost, enforced);
    decision.checks.push(Check { anchor, member, ..check });
    Ok(())
}

#[inline]
pub(crate) fn is_enforced(decision: &Decision<'_>, rule: &Rule, mode: Mode, key: u64) -> bool {
    !(rule.follows_switch && decision.is_switched_to_shadow)
        && match mode {
            Mode::Enforce => true,
            Mode::Shadow => false,
            Mode::Share(share) => share.contains(key),
        }
}

/// A source that is down is like a store that is: a rule refuses, or does its best without. A
/// quota must be told to, since a guessed plan or billing day would reach the invoice.
#[cold]
fn needs_its_sources(values: &Resolver<'_>, rule: &Rule) -> bool {
    let terms = values.with(StandIn::Anything, || rule.terms(values).ok());
    terms.is_none_or(|terms| match terms.on_store_error {
        OnStoreError::Allow => false,
        OnStoreError::Local => rule.quota().is_some(),
        OnStoreError::Reject => true,
    })
}

/// Whether a rule that cannot read the request has to let it by.
#[cold]
fn is_shadow(decision: &Decision<'_>, values: &Resolver<'_>, rule: &Rule) -> bool {
    let mode = rule
        .terms(values)
        .map_or_else(|_| rule.fields().mode.unwrap_or_default(), |terms| terms.mode);
    let key = values.key(rule).ok().flatten().or_else(|| values.address_key().ok());
    !is_enforced(decision, rule, mode, key.unwrap_or_default().fingerprint.short())
}
