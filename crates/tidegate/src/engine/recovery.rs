//! After an attempt has failed: again, the degraded path, the fallback.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tidegate_core::protect::backoff;
use tidegate_policy::{Door, FixedResponse};

use super::{Admission, Decision, Engine, Generation, Manner, Outcome, Permit, Refusal, Target};
use crate::{
    Reason, Retry,
    stages::guard::{Call, Guard, Kept, Plan},
};

/// A call, and all that is needed to decide another for the same request.
pub(crate) struct Attempt {
    pub call: Call,
    pub generation: Arc<Generation>,
    pub target: Target,
    pub door: Door,
    pub stated_cost: Option<u64>,
    pub plan: Arc<Plan>,
    /// From one.
    pub number: u32,
}

/// What to do about a failed attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Recovery {
    /// Send it again now, by the path that [`Admission::degraded`] gives.
    Again,
    /// Answer with this. The permit has been settled by the failure.
    Fallback(Arc<FixedResponse>),
    /// Pass the failure on.
    GiveUp,
}

/// What the sender knows of a failed request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Repeat {
    was_sent: bool,
    is_safe: bool,
}

impl Repeat {
    /// Whether any backend may have seen the request, and whether it can safely be sent once more:
    /// it is idempotent or was not seen, and its body is still at hand.
    pub fn new(was_sent: bool, is_safe: bool) -> Self {
        Self { was_sent, is_safe }
    }
}

impl Admission {
    fn attempt(&self) -> Option<&Attempt> {
        self.permit.0.as_ref()?.attempt.as_deref()
    }

    /// Whether an attempt that is answered with `status` is one for [`Engine::recover`].
    #[inline]
    #[doc(hidden)]
    pub fn has_failed(&self, status: u16) -> bool {
        self.attempt()
            .is_some_and(|attempt| is_failure(status) || status == 429 && attempt.is_downstream())
    }

    /// The answer that the degraded path gives in place of a backend's, if the request is on it.
    pub fn degraded_answer(&self) -> Option<&FixedResponse> {
        self.attempt().filter(|_| self.is_degraded)?.call.guard.degraded_answer.as_deref()
    }

    /// This admission without its [`standing`](Self::standing), so that a third party's response keeps
    /// its own rate headers. Client libraries act on those.
    #[must_use]
    #[doc(hidden)]
    pub fn without_standing(self) -> Self {
        Self { standing: None, ..self }
    }

    /// The degraded path's own backends, if the request is on it.
    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(crate) fn degraded_backends(&self) -> &[tidegate_policy::Backend] {
        let backends = self.attempt().filter(|_| self.is_degraded).and_then(|attempt| {
            let policy = &*attempt.generation.policy;
            let upstream = match attempt.target {
                Target::Service(index) => &policy.services[index].upstream,
                Target::Downstream(index) => &policy.downstreams[index].upstream,
                Target::None => return None,
            };
            Some(&upstream.degraded.as_ref()?.backends[..])
        });
        backends.unwrap_or_default()
    }

    /// Whether a failed attempt could be followed by another.
    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(crate) fn may_be_repeated(&self) -> bool {
        let guard = self.attempt().filter(|_| !self.is_degraded).map(|attempt| &attempt.call.guard);
        guard.is_some_and(|guard| guard.retry.is_some() || guard.has_degraded_path)
    }

    #[inline]
    #[cfg(feature = "http")]
    pub(crate) fn is_guarded(&self) -> bool {
        self.attempt().is_some()
    }

    #[cfg(feature = "http")]
    pub(crate) fn is_downstream(&self) -> bool {
        self.attempt().is_some_and(Attempt::is_downstream)
    }
}

impl Attempt {
    fn is_downstream(&self) -> bool {
        matches!(self.target, Target::Downstream(_))
    }

    /// Whether the policy and the budget allow another try at the same backends. It is then spent.
    fn takes_retry(&self, failed: &Outcome, now: u64) -> bool {
        let Guard { retry: Some(retry), tally, .. } = &*self.call.guard else { return false };
        // A service that names a time is not asked sooner. A downstream's call waits out the pause.
        let may_help = matches!(failed.status, Some(429 | 500 | 502..=504 | 529))
            && (self.is_downstream() || failed.retry_after.is_none());
        if !may_help || self.number >= retry.attempts {
            return false;
        }
        let is_allowed = tally.budget.lock().try_spend(retry.budget.fraction(), now);
        let count = if is_allowed { &tally.retries } else { &tally.retries_over_budget };
        count.fetch_add(1, Relaxed);
        is_allowed
    }
}

impl Engine {
    /// Counts a failed attempt, and follows the policy's `retry`, `degraded` and `fallback`.
    ///
    /// Before this gives [`Recovery::Again`] it has waited: a random pause, and a downstream's pace, whose rules
    /// are charged anew. Where there was no answer at all, give the status 502, or 504 for a time-out.
    #[doc(hidden)]
    pub async fn recover(
        &self,
        admission: &mut Admission,
        failed: &Outcome,
        repeat: Repeat,
    ) -> Recovery {
        let status = failed.status.unwrap_or_default();
        let entries = admission.has_failed(status).then_some(&mut admission.permit.0);
        let Some(mut attempt) = entries.and_then(|entries| entries.as_mut()?.attempt.take()) else {
            return Recovery::GiveUp;
        };
        attempt.call.end(failed);
        let guard = Arc::clone(&attempt.call.guard);
        if let Some(entries) = &mut admission.permit.0 {
            entries.is_sent = repeat.was_sent;
        }
        let may_repeat = repeat.is_safe && !attempt.call.is_degraded;
        if may_repeat && attempt.takes_retry(failed, self.0.clock.now()) {
            let pause = backoff(attempt.number, fastrand::f64());
            tokio::time::sleep(Duration::from_micros(pause)).await;
            if self.again(admission, &attempt, failed, false).await {
                return Recovery::Again;
            }
        }
        if !is_failure(status) {
            return Recovery::GiveUp;
        }
        if may_repeat
            && guard.has_degraded_path
            && self.again(admission, &attempt, failed, true).await
        {
            return Recovery::Again;
        }
        let Some(fallback) = guard.fallback.clone() else { return Recovery::GiveUp };
        guard.tally.fallbacks.fetch_add(1, Relaxed);
        std::mem::take(&mut admission.permit).fail(failed);
        Recovery::Fallback(fallback)
    }

    /// Decides the next attempt. A service's rules count requests, so what they charged carries
    /// over; a downstream's count calls.
    async fn again(
        &self,
        admission: &mut Admission,
        last: &Attempt,
        failed: &Outcome,
        is_degraded: bool,
    ) -> bool {
        let (generation, mut request) = (&last.generation, last.plan.keys.clone());
        let mut decision = Decision::new(&self.0, generation, &request, Manner::Admit);
        (decision.target, decision.door) = (last.target, last.door);
        decision.stated_cost = last.stated_cost;
        let permit = std::mem::take(&mut admission.permit);
        if last.is_downstream() {
            permit.fail(failed);
            decision.checks = Kept::checks(&last.plan.own_rules, generation);
        } else {
            decision.undo.resume(permit);
        }
        if is_degraded {
            decision.degrade(Refusal::new(Reason::BreakerOpen, last.call.guard.name, Retry::Never));
        }
        let (plan, number) = (Arc::clone(&last.plan), last.number + 1);
        Box::pin(self.0.decide_guarded(&mut decision, &mut request, generation, plan, number))
            .await;
        let is_admitted = decision.refusal.is_none();
        if !last.is_downstream() {
            admission.permit = decision.undo.suspend();
        } else if is_admitted {
            admission.permit = decision.permit();
        }
        admission.is_degraded |= is_admitted && decision.degraded_by.is_some();
        is_admitted
    }
}

/// A server error, except the two that say what the server does not do.
pub(crate) fn is_failure(status: u16) -> bool {
    status >= 500 && !matches!(status, 501 | 505)
}

impl Permit {
    /// Settles by a failure, unless nothing was ever sent: then nothing is owed.
    fn fail(mut self, failed: &Outcome) {
        if self.0.as_ref().is_some_and(|entries| entries.is_sent) {
            // A failure is no sale: a hold is left to the backend, or to its expiry.
            self.answered(failed);
        }
    }
}
