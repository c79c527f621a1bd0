//! Where one key stands with each rule, and giving it a fresh start.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tidegate_core::{calendar::Anchor, meter::Denial, quota::Plan};
use tidegate_policy::{Rule, Terms};

use super::{
    Admin, AdminError, Ban, Override, Shown, UsageRow, invalid, spelled,
    subject::{Named, Subject},
};
use crate::{
    Request,
    engine::{Check, Decision, Manner},
    orders::{self, Kind},
    stages::{
        ban,
        identify::Fault,
        quotas::{self, Book, Calendar},
    },
    store::records::Transaction,
};

/// Everything that is known about a subject.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Inspection {
    /// Each rule of which the subject names a counter.
    pub rules: Vec<KeyState>,
    /// The bans that it is under.
    pub bans: Vec<Ban>,
}

/// Where one key stands with one rule.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KeyState {
    /// The rule.
    pub rule: String,
    /// `rate`, `concurrency` or `quota`.
    pub kind: String,
    /// The key. It is empty for a counter that everybody shares.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub key: Shown,
    /// The rule's figure for this key. Absent if an attribute that holds it was not given.
    pub limit: Option<u64>,
    /// The rate, for a rule that has one.
    pub rate: Option<String>,
    /// What the key could spend at once, before any overage.
    pub remaining: Option<u64>,
    /// How long until the whole allowance is back, if it comes back.
    pub reset_ms: Option<u64>,
    /// How long until a rate that is spent admits again.
    pub retry_after_ms: Option<u64>,
    /// A quota's current period.
    pub usage: Option<UsageRow>,
    /// What is unspent of a quota's grants.
    pub grants: Option<u64>,
    /// The key's own numbers, if an operator has set any.
    #[serde(rename = "override")]
    pub own_numbers: Option<Override>,
}

/// One of a rule's counters, as a subject names it.
struct Counter<'a> {
    rule: &'a Rule,
    named: Named,
    terms: Option<Terms>,
    /// Whether the terms hang on an attribute, such as the plan, that the subject does not decide.
    is_guess: bool,
    anchor: Anchor,
}

impl Admin {
    /// Where the subject stands with every rule whose key it names, and with the keyless rules that it matches.
    ///
    /// # Errors
    /// See [`AdminError`].
    pub async fn inspect(&self, subject: &[(&str, &str)]) -> Result<Inspection, AdminError> {
        let (counters, bans) = self
            .read(subject, |it| Ok((self.counters(it, subject.is_empty())?, self.bans_over(it)?)))
            .await?;
        if self.generation.has_quotas {
            self.shared.quotas.sweep().await?;
        }
        let mut inspection = Inspection { rules: Vec::new(), bans };
        for counter in counters {
            let name = orders::penalty_name(
                self.generation.state(counter.rule).group,
                counter.named.key.fingerprint,
            );
            inspection.bans.extend(
                self.shared
                    .orders
                    .mirror
                    .in_force(name, self.now())
                    .and_then(|order| Ban::of(&order)),
            );
            inspection.rules.push(self.state_of(&counter).await?);
        }
        Ok(inspection)
    }

    /// Gives one key of `rule` a fresh start: a rate's whole allowance and no penalty, or a quota's
    /// period with nothing used. Open holds stay open, and spent grants stay spent.
    ///
    /// # Errors
    /// See [`AdminError`]. A limit on concurrency has nothing to reset.
    pub async fn reset(
        &self,
        rule: &str,
        subject: &[(&str, &str)],
    ) -> Result<KeyState, AdminError> {
        let rule = self.rule(rule)?;
        let counter = self.read(subject, |it| counter(rule, it.key(rule)?, it)).await?;
        let (state, key) = (self.generation.state(rule), &counter.named.key);
        let mut forgotten = String::new();
        match rule.limit() {
            Some(limit) if limit.algorithm.is_none() => {
                return Err(invalid(format!(
                    "`{}` counts requests in progress, which cannot be reset",
                    rule.name
                )));
            }
            Some(_) => {
                self.lift(&[orders::penalty_name(state.group, key.fingerprint)]).await?;
                #[cfg(feature = "redis")]
                if let Some(fleet) = &self.shared.fleet {
                    fleet.reset(state, key).await?;
                }
                state
                    .counters
                    .iter()
                    .for_each(|counters| counters.reset(key.fingerprint.short(), self.now()));
            }
            None => {
                let name = Book::name(state, key);
                let reset = |tx: &mut Transaction<'_>| {
                    // A period that has ended is on an invoice, and the next has nothing in it yet.
                    let book = tx
                        .get::<Book>(name)?
                        .filter(|book| tx.now() < book.account.current.span.end);
                    Ok(book.map(|mut book| {
                        let before = book.account.current;
                        book.account.reset();
                        book.save(tx, name, None);
                        before
                    }))
                };
                let before = self
                    .shared
                    .records
                    .commit(self.now(), &[name], reset)
                    .await?
                    .unwrap_or_default();
                self.shared.quotas.forget_refusals();
                forgotten = format!(
                    ", which had used {} with {} overage",
                    before.used(),
                    before.settled_overage()
                );
            }
        }
        self.log(
            "reset",
            format_args!("{} {}{forgotten}", rule.name, spelled(&counter.named.shown)),
        );
        self.state_of(&counter).await
    }

    fn counters<'a>(
        &'a self,
        subject: &Subject<'_>,
        is_empty: bool,
    ) -> Result<Vec<Counter<'a>>, Fault> {
        let mut counters = Vec::new();
        for rule in &self.generation.policy.rules {
            let applies = !rule.key.is_empty()
                || is_empty
                || rule.matcher.matches(subject.values()) == Ok(true);
            if let Some(named) = subject.key_if_named(rule)?.filter(|_| applies) {
                counters.push(counter(rule, named, subject)?);
            }
        }
        Ok(counters)
    }

    fn bans_over(&self, subject: &Subject<'_>) -> Result<Vec<Ban>, Fault> {
        let (mirror, attributes) = (&self.shared.orders.mirror, &self.generation.policy.attributes);
        let mut bans = Vec::new();
        for (scope, names) in mirror.ban_shapes.load().iter() {
            let Some(ids) = names
                .iter()
                .map(|name| Some(attributes.named(name)?.id))
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            match subject.key_of(&ids) {
                Err(Fault::Missing(_)) => {}
                named => bans.extend(
                    mirror.in_force(orders::ban_name(*scope, named?.key.fingerprint), self.now()),
                ),
            }
        }
        Ok(bans.iter().filter_map(|order| Ban::of(order)).collect())
    }

    async fn state_of(&self, counter: &Counter<'_>) -> Result<KeyState, AdminError> {
        let Counter { rule, named, .. } = counter;
        let (state, mirror, now) =
            (self.generation.state(rule), &self.shared.orders.mirror, self.now());
        let order = mirror.in_force(orders::override_name(state.group, named.key.fingerprint), now);
        let kind =
            rule.limit().map_or("quota", |limit| limit.algorithm.map_or("concurrency", |_| "rate"));
        let mut found = KeyState {
            rule: rule.name.to_string(),
            kind: kind.into(),
            key: Shown::from_iter(named.shown.clone()),
            own_numbers: order.as_deref().and_then(Override::of),
            ..KeyState::default()
        };
        let mut check = counter
            .terms
            .map(|terms| Check::new(rule, state, Cow::Owned(terms), named.key, 1, true));
        check.iter_mut().for_each(|check| ban::take_override(mirror, check, now));
        let millis_until = |time: u64| time.saturating_sub(now).div_ceil(1_000);

        if let Some(quota) = rule.quota() {
            let book = self.shared.records.get::<Book>(now, Book::name(state, &named.key)).await?;
            let is_overridden =
                order.is_some_and(|order| matches!(order.kind, Kind::Override { .. }));
            let plan = check.map(|check| quotas::plan(&check.terms));
            // The limit that the key was last charged under is better than a guess at its plan.
            let last_limit = book
                .as_ref()
                .map(|book| book.account.current)
                .filter(|it| it.span.end > 0)
                .map(|it| it.limit);
            let limit = last_limit
                .filter(|_| plan.is_none() || counter.is_guess && !is_overridden)
                .or(plan.map(|it| it.limit));
            let mut book = book.unwrap_or_default();
            book.catch_up(
                now,
                &Plan { limit: limit.unwrap_or(0), ..plan.unwrap_or_default() },
                &Calendar::new(quota, counter.anchor),
            );
            let usage = &book.account.current;
            (found.limit, found.remaining) = (limit, limit.map(|_| book.account.remaining()));
            (found.grants, found.reset_ms) = (
                Some(book.account.grants),
                usage.span.ends().then(|| millis_until(usage.span.end)),
            );
            found.usage = Some(UsageRow::new(found.key.clone(), usage, &quota.timezone));
        } else if let Some(check) = check {
            let mut decision =
                Decision::new(&self.shared, &self.generation, &Request::new(), Manner::Peek);
            decision.checks.push(check);
            self.shared.charge_limits(&mut decision).await;
            let check = &decision.checks[0];
            (found.limit, found.remaining) = (Some(check.limit()), Some(check.remaining()));
            if let Some(meter) = check.meter() {
                (found.rate, found.reset_ms) =
                    (Some(meter.rate().to_string()), Some(millis_until(check.reading.full_at)));
                found.retry_after_ms = if let Some(Denial::For(wait)) = check.denial {
                    Some(wait.div_ceil(1_000))
                } else {
                    None
                };
            }
        }
        Ok(found)
    }
}

fn counter<'a>(rule: &'a Rule, named: Named, subject: &Subject<'_>) -> Result<Counter<'a>, Fault> {
    let (terms, is_guess) = subject.terms(rule)?;
    let anchor = rule
        .quota()
        .map(|quota| quotas::anchor(quota, subject.values()))
        .transpose()?
        .unwrap_or_default();
    Ok(Counter { rule, named, terms, is_guess, anchor })
}
