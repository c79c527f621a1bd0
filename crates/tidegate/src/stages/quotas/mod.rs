//! Totals that someone pays for. A charge is in the store before the request is admitted.

mod arrears;
mod ask;
mod book;
mod case;
mod expiry;
mod hold;
mod judge;
mod label;
mod line;
mod plain;
#[cfg(feature = "redis")]
mod spread;
mod stored;
mod storms;
mod tab;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arrears::Arrears;
#[cfg(feature = "redis")]
pub(crate) use ask::Pricing;
pub(crate) use ask::{Ask, anchor, plan};
pub(crate) use book::{Book, Calendar, KEPT_FOR, PAGES_SHELVED_BY, Page};
use case::{Case, Ruling};
pub(crate) use hold::Wish;
pub(crate) use judge::Finding;
use judge::Trouble;
pub(crate) use label::{SEPARATOR, shown, shown_key, write_label};
pub(crate) use line::{Ending, State};
#[cfg(feature = "redis")]
pub(crate) use spread::spread;
pub(crate) use tab::{KeptTab, Tab};
use tidegate_core::{Micros, SECOND, meter::Denial, micros};
use tidegate_policy::{Door, OnExceed};

use super::{idempotency, identify::Resolver};
use crate::{
    Reason, Refusal, Retry,
    engine::{Decision, Generation, Manner},
    store::{Durable, StoreError},
};

const FAILURE_LOGGED_EVERY: Micros = 10 * SECOND;

pub(crate) struct Quotas {
    durable: Arc<Durable>,
    arrears: Arrears,
    storms: storms::Storms,
    swept_at: AtomicU64,
    failure_logged_at: AtomicU64,
}

impl Quotas {
    pub fn new(durable: Arc<Durable>) -> Self {
        Self {
            durable,
            arrears: Arrears::default(),
            storms: Default::default(),
            swept_at: 0.into(),
            failure_logged_at: 0.into(),
        }
    }

    /// Learns how many keys each quota has, so that `max_keys` holds from the first request.
    pub async fn prepare(&self, generation: &Generation) -> Result<(), StoreError> {
        for rule in generation.policy.rules.iter().filter(|rule| rule.quota().is_some()) {
            self.durable.report_count(Book::shelf(generation.state(rule))).await?;
        }
        Ok(())
    }

    /// Puts the request to its quotas. Hand what this gives to [`conclude`].
    ///
    /// If the future is dropped, what it has charged or goes on to charge is given back.
    pub fn hear(
        self: &Arc<Self>,
        decision: &Decision<'_>,
        values: &Resolver<'_>,
    ) -> impl Future<Output = Ruling> + use<'_> {
        let asks = ask::asks(decision, values);
        let is_remote =
            matches!(decision.door, Door::Api | Door::Resp) && decision.has_something_to_settle();
        let is_settleable = !asks.is_empty() && (is_remote || asks.iter().any(Ask::is_held));
        let case = Case {
            quotas: Arc::clone(self),
            now: decision.now,
            wait: decision.wait,
            ttl_of_slots: decision.undo.ttl_of_slots().map(micros),
            is_peek: decision.manner == Manner::Peek,
            is_refused: decision.refusal.is_some(),
            is_settled_remotely: decision.manner == Manner::Check && is_settleable,
            once: idempotency::prepare(decision),
            asks,
        };
        self.durable.finish(case.rule())
    }

    fn note_failure(&self, error: &StoreError, now: Micros) {
        let is_due = |last: Micros| (now.abs_diff(last) >= FAILURE_LOGGED_EVERY).then_some(now);
        if self.failure_logged_at.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
            tracing::warn!(%error, "quotas cannot be charged, and follow their `on_store_error`");
        }
    }
}

/// Whether the decision has anything to put to the quotas.
#[inline]
pub(crate) fn are_met(decision: &Decision<'_>) -> bool {
    decision.generation.has_quotas
        && decision.checks.iter().any(|check| check.rule.quota().is_some())
}

/// Enters a ruling in the decision.
pub(crate) fn conclude(decision: &mut Decision<'_>, ruling: Ruling) {
    for (ask, finding) in ruling.asks.iter().zip(&ruling.findings) {
        let check = &mut decision.checks[ask.check];
        (check.denial, check.reading, check.period) =
            (finding.denial, finding.reading, finding.window);
        match (finding.trouble, finding.denial) {
            _ if !ask.enforced => {}
            (Some(trouble), _) => {
                decision.refuse(unavailable(ask.scope, trouble == Trouble::TooManyKeys))
            }
            (None, Some(denial)) => {
                let reason = if denial == Denial::TooCostly {
                    Reason::CostTooLarge
                } else {
                    Reason::QuotaExceeded
                };
                let refusal = check.refusal(reason, denial.into(), decision.now);
                match check.terms.on_exceed {
                    OnExceed::Degrade => decision.degrade(refusal),
                    _ => decision.refuse(refusal),
                }
            }
            (None, None) => {}
        }
    }
    if ruling.once_failed {
        decision.refuse(unavailable(idempotency::SCOPE, false));
    }
    if decision.refusal.is_none() && decision.manner != Manner::Peek {
        decision.undo.entries().tab = Some(ruling.tab);
    }
    decision.first = ruling.first;
}

/// The refusal for when the store cannot be reached, or has no room for another key.
pub(crate) fn unavailable(scope: &'static str, is_full: bool) -> Refusal {
    let wait = Duration::from_millis(fastrand::u64(1_000..2_000) * if is_full { 30 } else { 1 });
    let message = is_full.then(|| "there is no room for another key".into());
    Refusal::new(Reason::StoreUnavailable, scope, Retry::After(wait)).with_message(message)
}
