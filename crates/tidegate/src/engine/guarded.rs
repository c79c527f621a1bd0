//! The driver's way for a request whose service or downstream has a guard: the pause, the rules,
//! the gate and the breaker, and where any of those turns it aside, the degraded path.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Decision, Generation, Manner, Refusal, Shared, Target, recovery::Attempt};
use crate::{
    Attributes, Door, Reason,
    stages::{
        guard::{Call, Guard, Kept, Plan, latest_departure},
        limits,
    },
};

impl Shared {
    /// Decides attempt `number` of a request whose checks have been selected.
    pub(super) async fn decide_guarded(
        &self,
        decision: &mut Decision<'_>,
        request: &mut impl Attributes,
        generation: &Arc<Generation>,
        plan: Arc<Plan>,
        number: u32,
    ) {
        let Some(guard) = generation.guards.of(decision.target) else { return };
        match decision.target {
            Target::Downstream(_) => self.pace(decision, request, guard, &plan).await,
            _ => {
                self.charge(decision, request).await;
                self.keep_turn(decision).await;
            }
        }
        let is_real = decision.manner != Manner::Peek;
        let mut is_timed = true;
        if guard.times_calls && decision.refusal.is_none() {
            is_timed = request.gather_body().await;
            decision.now = self.clock.now();
        }
        let begun = match decision.refusal.take() {
            Some(refusal) if refusal.reason == Reason::BreakerOpen => Err(refusal),
            None if decision.first.is_none() => self.begin_call(decision, guard, &plan).await,
            by_a_rule => return decision.refusal = by_a_rule,
        };
        match begun {
            Ok(mut call) if is_real => {
                if !is_timed {
                    call.stop_timing();
                }
                if call.is_degraded {
                    guard.tally.degraded.fetch_add(1, Relaxed);
                } else if number == 1 && guard.retry.is_some() {
                    guard.tally.budget.lock().earn(decision.now);
                }
                let (generation, target) = (Arc::clone(generation), decision.target);
                let (door, stated_cost) = (decision.door, decision.stated_cost);
                let attempt = Attempt { call, generation, target, door, stated_cost, plan, number };
                decision.undo.entries().attempt = Some(Box::new(attempt));
            }
            Ok(_) => {}
            Err(mut refusal) => {
                // Work that is merely shed is told to come back; the fallback is for what has failed.
                let has_failed =
                    refusal.reason == Reason::BreakerOpen || decision.degraded_by.is_some();
                let is_answered_here = matches!(decision.door, Door::Gateway | Door::Library);
                if let Some(fallback) =
                    guard.fallback.as_ref().filter(|_| has_failed && is_answered_here)
                {
                    refusal = refusal.with_fallback(fallback);
                    guard.tally.fallbacks.fetch_add((is_real && number == 1).into(), Relaxed);
                }
                decision.refusal = Some(refusal);
            }
        }
    }

    /// Books a downstream's call and waits for its turn. If a pause has voided the turn, or
    /// the call has missed it, it books another within what is left of its `max_wait`.
    async fn pace(
        &self,
        decision: &mut Decision<'_>,
        request: &mut impl Attributes,
        guard: &Guard,
        plan: &Plan,
    ) {
        let was_degraded = decision.degraded_by.is_some();
        if was_degraded && guard.degrades_elsewhere {
            return;
        }
        let mut was_late = false;
        loop {
            let breaker = guard.breaker.as_ref();
            match breaker.and_then(|breaker| breaker.refusal(guard.name, decision.now)) {
                Some(open) if guard.degrades_elsewhere => return decision.degrade(open),
                Some(open) if !guard.has_degraded_path => return decision.refuse(open),
                _ => {}
            }
            let Some(pacer) = &guard.pacer else {
                self.charge(decision, request).await;
                return self.keep_turn(decision).await;
            };
            pacer.catch_up(&self.durable).await;
            decision.now = self.clock.now();
            let booking = match pacer.hold_back(decision) {
                Ok(booking) => booking,
                Err(paused) if guard.degrades_elsewhere => return decision.degrade(paused),
                Err(paused) => return decision.refuse(paused),
            };
            self.charge(decision, request).await;
            let is_spared = decision.degraded_by.is_some() && guard.degrades_elsewhere;
            if is_spared || decision.refusal.is_some() || decision.manner != Manner::Admit {
                return;
            }
            let latest = latest_departure(decision);
            tokio::select! {
                biased;
                () = self.keep_turn(decision) => pacer.glance(&self.durable, latest).await,
                () = pacer.outlasts(booking) => {}
            }
            let now = self.clock.now();
            // Only once, so that a machine that is always late still makes its calls.
            let is_late = now > latest && !std::mem::replace(&mut was_late, true);
            if !is_late && pacer.honours(booking, now) {
                return;
            }
            decision.undo.give_back();
            decision.pass_time(now);
            decision.degraded_by = decision.degraded_by.take().filter(|_| was_degraded);
            decision.checks = Kept::checks(&plan.own_rules, decision.generation);
        }
    }

    async fn begin_call(
        &self,
        decision: &mut Decision<'_>,
        guard: &Arc<Guard>,
        plan: &Plan,
    ) -> Result<Call, Refusal> {
        if decision.degraded_by.is_none() {
            let refusal = match Call::begin(decision, guard, plan, &self.durable).await {
                Ok(call) => return Ok(call),
                Err(refusal) => refusal,
            };
            match refusal.reason {
                Reason::Overloaded if plan.degrades => decision.degrade(refusal),
                Reason::BreakerOpen if guard.has_degraded_path => decision.degrade(refusal),
                _ => return Err(refusal),
            }
        }
        if guard.degrades_elsewhere && matches!(decision.target, Target::Downstream(_)) {
            // The downstream is not called, so none of its allowance is used.
            decision.undo.give_back();
            decision.checks.retain(|check| check.denial.is_some());
            decision.wait = 0;
        }
        let rules = plan.degraded_rules.as_ref().map_err(Clone::clone)?;
        if !rules.is_empty() {
            let checks = Kept::checks(rules, decision.generation);
            let own = std::mem::replace(&mut decision.checks, checks);
            self.charge_limits(decision).await;
            self.keep_turn(decision).await;
            decision.checks.insert_many(0, own);
            decision.refusal.take().map_or(Ok(()), Err)?;
        }
        Call::begin(decision, guard, plan, &self.durable).await
    }

    /// Does the waiting of a request that leaves it to the engine.
    async fn keep_turn(&self, decision: &mut Decision<'_>) {
        let is_waiting =
            decision.refusal.is_none() && decision.first.is_none() && decision.wait > 0;
        if is_waiting && decision.manner == Manner::Admit {
            limits::keep_turn(decision, self.clock.now()).await;
            decision.pass_time(self.clock.now());
            decision.wait = 0;
        }
    }
}
