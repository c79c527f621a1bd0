//! Fields that the rest of their rule or upstream leaves nothing to do.
//!
//! `sync` and `on_store_error` are accepted without Redis, so that one policy can move between stores.

use crate::{
    Fields, Limit, Mode, OnExceed, Period, Quota, Rule, Section, Upstream,
    model::{Checked, Record},
    select::Measure,
};

/// Holds one layer of a rule, its own fields or an override's, against what the rule measures.
pub(super) fn in_layer(record: Record<'_>, measure: Measure) -> Checked<()> {
    match measure {
        Measure::Concurrency => {
            let why = "it belongs to a limit with a `rate`, and this one has `concurrency`";
            record.refuse_idle(&["rate", "algorithm", "burst", "warm_up"], why)?;
            let why = "a slot is given back when its request ends, whatever the status";
            record.refuse_idle(&["refund_on"], why)
        }
        Measure::Rate(_) => {
            record.refuse_idle(&["concurrency"], "this limit has a `rate`; write another rule")?;
            record
                .refuse_idle(&["hold"], "it times the slots of `concurrency`, and a rate has none")
        }
        Measure::Quota => Ok(()),
    }
}

pub(super) fn in_rule(record: Record<'_>, rule: &Rule) -> Checked<()> {
    if rule.key.is_empty() {
        let why = "without a `key`, all requests share one counter";
        record.refuse_idle(&["if_missing", "max_keys"], why)?;
        record
            .refuse_idle(&["penalty"], "a shared counter is never banned; give the rule a `key`")?;
        let is_part = |mode| matches!(mode, Mode::Share(it) if it.fraction().fract() > 0.0);
        if any(rule, |it| it.mode.is_some_and(is_part)) {
            return Err(record
                .problem("mode", "a `mode` that is a share picks keys, and this rule has no `key`")
                .help("give the rule `mode: shadow` or `mode: enforce`"));
        }
    }
    let is_behind =
        matches!(rule.section, Section::ServiceDegraded(_) | Section::DownstreamDegraded(_));
    if is_behind && any(rule, |it| it.on_exceed == Some(OnExceed::Degrade)) {
        return Err(record
            .problem("on_exceed", "these requests are degraded already, so none would be held back")
            .help("remove `on_exceed`; the excess then gets the `fallback`, or is refused"));
    }
    rule.limit().map_or(Ok(()), |limit| in_limit(record, rule, limit))?;
    rule.quota().map_or(Ok(()), |quota| in_quota(record, rule, quota))
}

fn in_limit(record: Record<'_>, rule: &Rule, limit: &Limit) -> Checked<()> {
    if limit.fair_by.iter().all(|id| rule.key.contains(id)) {
        let why = "each of these has a counter of its own already; name who shares one `key`";
        record.refuse_idle(&["fair_by"], why)?;
    }
    let rejects = |it: &Fields| it.on_exceed == Some(OnExceed::Reject);
    if rule.fields().on_exceed == Some(OnExceed::Degrade) && !any(rule, rejects) {
        record.refuse_idle(&["penalty"], "it counts refusals, and this rule only degrades")?;
    }
    Ok(())
}

fn in_quota(record: Record<'_>, rule: &Rule, quota: &Quota) -> Checked<()> {
    let has_overage = any(rule, |it| it.on_exceed == Some(OnExceed::Overage));
    if !has_overage && any(rule, |it| it.max_overage.is_some()) {
        let problem =
            record.problem("max_overage", "`max_overage` caps an overage that is not allowed");
        return Err(problem.help("add `on_exceed: overage`"));
    }
    if quota.period == Period::Never {
        record.refuse_idle(&["anchor", "timezone"], "it needs a period that ends")?;
        if any(rule, |it| it.rollover == Some(true)) {
            return Err(record.problem("rollover", "`rollover` needs a period that ends"));
        }
    }
    Ok(())
}

fn any(rule: &Rule, test: impl Fn(&Fields) -> bool) -> bool {
    rule.all_fields().any(test)
}

pub(super) fn in_upstream(record: Record<'_>, upstream: &Upstream) -> Checked<()> {
    let degraded = upstream.degraded.iter().flat_map(|path| &path.backends);
    let mut backends = upstream.backends.iter().chain(degraded).peekable();
    if backends.peek().is_none() {
        let why = "it is for calls to `backends`, and there are none";
        record.refuse_idle(&["connect_timeout", "preserve_host"], why)?;
        // A breaker also waits this long for a probe that its caller sends.
        if upstream.breaker.is_none() {
            record.refuse_idle(&["timeout"], why)?;
        }
    }
    if !backends.any(|backend| backend.tls) {
        record.refuse_idle(&["ca_file"], "no backend speaks TLS; write `https://`")?;
    }
    Ok(())
}
