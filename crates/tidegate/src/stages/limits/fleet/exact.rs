//! The part of a decision that one step in the store settles.

use std::{hash::Hash, sync::Arc};

use smallvec::SmallVec;
use tidegate_core::{
    Micros,
    meter::{Denial, Meter, Reading},
};
use tidegate_policy::{Allowance, OnExceed, OnStoreError};

use super::{
    Fleet, Remote,
    attempt::{Attempt, catch_up},
    key_of,
    refusals::Verdict,
    tenants::{LEASE, Tenancy},
};
use crate::{
    engine::{Check, Manner},
    stages::limits::{Charge, Counters, Queued, Slot, keep_slot, slots},
    store::redis::{
        Answering, Failure, Family, Key,
        limits::{self, Finding, Numbers, Question, Role},
    },
    table::Address,
};

type Questions = SmallVec<[Question; 3]>;

/// A step that is under way. If its caller leaves, what it turns out to have charged is given back.
struct UnderWay<'a> {
    fleet: &'a Arc<Fleet>,
    questions: Questions,
    answer: Option<Answering>,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let Some(answer) = self.answer.take() else { return };
        let (fleet, questions) = (Arc::clone(self.fleet), std::mem::take(&mut self.questions));
        self.fleet.redis.spawn(async move {
            let Ok((reply, _)) = answer.await else { return };
            for (question, finding) in questions.iter().zip(limits::findings(&reply)) {
                if let Some(receipt) = finding.receipt {
                    let key = question.key_used(&finding);
                    drop(fleet.refund(key, &question.numbers, question.cost, receipt));
                }
            }
        });
    }
}

/// What the store's findings on a rate's key are of use for in this process.
pub(super) struct Tracked<'a> {
    pub counters: &'a Counters,
    pub hash: u64,
    pub meter: &'a Meter,
    pub falls_back: bool,
}

impl Attempt<'_, '_> {
    pub async fn charge_in_store(&mut self, indexes: &[usize]) -> Option<Queued> {
        let memo = self.memo(indexes);
        let recalled = memo.and_then(|memo| self.fleet.refusals.recall(memo, self.decision.now));
        if let Some(recalled) = recalled.filter(|it| it.refuses || self.tally.is_refused) {
            self.tally.is_refused = true;
            indexes
                .iter()
                .zip(recalled.verdicts)
                .for_each(|(at, verdict)| self.enter(*at, verdict));
            return None;
        }
        match self.ask(indexes, memo).await {
            Ok(()) => None,
            Err(_) => self.charge_unaided(indexes),
        }
    }

    pub fn is_known_to_refuse(&self, indexes: &[usize]) -> bool {
        let recall = |memo| self.fleet.refusals.recall(memo, self.decision.now);
        self.memo(indexes).and_then(recall).is_some_and(|recalled| recalled.refuses)
    }

    /// Stands for all that the store's answer depends on, but for the store's own state.
    fn memo(&self, indexes: &[usize]) -> Option<u64> {
        let checks = || indexes.iter().map(|index| &self.decision.checks[*index]);
        let is_of_use = checks().any(|check| check.meter().is_some());
        (is_of_use && self.decision.manner != Manner::Peek).then(|| {
            self.fleet.refusals.memo(checks().map(key_of), |hasher| {
                (Arc::as_ptr(&self.decision.generation.policy), self.patience).hash(hasher);
                for check in checks() {
                    (check.cost, self.role(check), check.meter().map(numbers_of)).hash(hasher);
                }
            })
        })
    }

    async fn ask(&mut self, indexes: &[usize], memo: Option<u64>) -> Result<(), Failure> {
        let (fleet, was_refused) = (self.fleet, self.tally.is_refused);
        let holder = fleet.tenants.number();
        let questions: Questions = indexes.iter().map(|at| self.question(*at, holder)).collect();
        let step = limits::decide(questions.iter(), self.spends(), self.decision.wait);
        let mut call = UnderWay { fleet, questions, answer: None };
        let answer = call.answer.insert(fleet.redis.limits.submit(step)).await;
        call.answer = None;
        // Turns count from when the store gave them, however long its answer has waited for this thread.
        let age =
            |(_, ran): &(_, Micros)| fleet.redis.now(&call.questions[0].key).saturating_sub(*ran);
        let age = answer.as_ref().map_or(0, age);
        catch_up(self.decision, fleet.clock.now().saturating_sub(age));
        let (reply, store_now) = answer?;

        let asked = || indexes.iter().zip(&call.questions).zip(limits::findings(&reply));
        let (mut verdicts, mut refuses_for) = (SmallVec::new(), 0);
        for ((&index, question), finding) in asked() {
            let check = &self.decision.checks[index];
            let verdict = self.judge(check, question, &finding, store_now);
            if let (Role::Binds, Some(_), Err(denial)) =
                (question.role, check.meter(), verdict.turn)
            {
                let wait = if let Denial::For(wait) = denial { wait } else { Micros::MAX };
                refuses_for = refuses_for.max(wait);
            }
            verdicts.push(verdict);
            self.enter(index, verdict);
        }
        if let Some(memo) = memo.filter(|_| refuses_for > 0 || was_refused) {
            fleet.refusals.remember(memo, verdicts, self.decision.now, refuses_for);
        }
        let keeps_receipts = self.keeps_receipts();
        for ((&index, question), finding) in asked() {
            let Some(receipt) = finding.receipt else { continue };
            let (check, key) = (&self.decision.checks[index], question.key_used(&finding));
            match check.meter() {
                Some(meter) if keeps_receipts => {
                    let mut charge =
                        Charge::new(counters(check), address(check), *meter, check, receipt);
                    charge.remote = Some(Remote::exact(fleet, key));
                    self.decision.undo.entries().charges.push(charge);
                }
                Some(_) => {}
                None => self.keep_tenancy(index, Tenancy::begin(fleet, key, holder, check.cost)),
            }
        }
        Ok(())
    }

    pub fn keep_tenancy(&mut self, index: usize, tenancy: Tenancy) {
        let check = &self.decision.checks[index];
        let slot = Slot::shared(counters(check), address(check), tenancy);
        keep_slot(check, slot, &mut self.decision.undo);
    }

    pub fn enter(&mut self, index: usize, Verdict { turn, reading }: Verdict) {
        let check = &mut self.decision.checks[index];
        (check.wait, check.denial, check.reading) = (turn.unwrap_or(0), turn.err(), reading);
        self.weigh(index);
    }

    fn role(&self, check: &Check<'_>) -> Role {
        match check.terms.on_exceed {
            _ if !check.enforced => Role::Shadow,
            OnExceed::Degrade if !self.tally.would_queue(check, self.slot_wait) => Role::Degrades,
            _ => Role::Binds,
        }
    }

    fn question(&self, index: usize, holder: u64) -> Question {
        let check = &self.decision.checks[index];
        let (key, cost) = (key_of(check), check.cost);
        let (numbers, patience) = match &check.terms.allowance {
            Allowance::Rate(meter) => {
                let patience = self.patience_for(check, meter);
                (Numbers::of_rate(meter), meter.never(cost).is_none().then_some(patience))
            }
            _ => {
                let waiter = self.queueing.and_then(|queueing| queueing.as_first(key));
                let limit = check.limit().saturating_sub(self.waiting_ahead(key));
                let can_fit = slots::verdict(check.limit(), cost, u64::MAX).is_ok();
                (Numbers::of_slots(limit, holder, LEASE, waiter), can_fit.then_some(0))
            }
        };
        Question { key, spare: self.spare(check), role: self.role(check), cost, patience, numbers }
    }

    /// The overflow counter, if the limit has all the keys that it may.
    pub fn spare(&self, check: &Check<'_>) -> Option<Key> {
        let keys = check.state.counters.as_ref()?.in_fleet.census.keys(self.decision.now);
        let is_full = keys.saturating_mul(self.fleet.redis.instances()) >= check.rule.max_keys;
        (is_full && !check.key.is_shared())
            .then(|| Key::new(key_of(check).partition, Family::Overflow, [check.state.group]))
    }

    fn judge(
        &self,
        check: &Check<'_>,
        question: &Question,
        finding: &Finding<'_>,
        store_now: Micros,
    ) -> Verdict {
        let now = self.decision.now;
        let counters = check.state.counters.as_deref().expect("it is a limit");
        let Some(meter) = check.meter() else {
            let taken = finding.slots_taken().saturating_add(self.waiting_ahead(question.key));
            let free = if finding.turn <= store_now { u64::MAX } else { 0 };
            counters.in_fleet.census.note(finding, store_now + LEASE, LEASE, store_now, now);
            return Verdict {
                turn: slots::verdict(check.limit(), check.cost, free).map(|()| 0),
                reading: Reading {
                    remaining: check.limit().saturating_sub(taken),
                    ..Reading::default()
                },
            };
        };
        let falls_back = check.terms.on_store_error == OnStoreError::Local;
        let tracked = Tracked { counters, hash: address(check).hash, meter, falls_back };
        self.fleet.judge_rate(&tracked, question, finding, store_now, now)
    }
}

impl Fleet {
    /// The verdict on a rate, in this process's time.
    pub(super) fn judge_rate(
        &self,
        tracked: &Tracked<'_>,
        question: &Question,
        finding: &Finding<'_>,
        store_now: Micros,
        now: Micros,
    ) -> Verdict {
        let meter = tracked.meter;
        let here = |instant: Micros| (instant + now).saturating_sub(store_now);
        let (reading, rests_at) = finding.reading(meter, store_now);
        let period = meter.rate().period_micros();
        tracked.counters.in_fleet.census.note(finding, rests_at, period, store_now, now);
        if tracked.falls_back && !finding.is_spared {
            self.mirror(tracked, reading.remaining, now);
        }
        let wait = finding.turn.saturating_sub(store_now);
        let turn = match (meter.never(question.cost), question.patience.unwrap_or(0)) {
            (Some(denial), _) => Err(denial),
            (None, patience) if wait <= patience => Ok(wait),
            (None, patience) => Err(Denial::For(wait - patience)),
        };
        let (full_at, more_at) = (here(reading.full_at), here(reading.more_at));
        Verdict { turn, reading: Reading { full_at, more_at, ..reading } }
    }
}

/// What tells one meter from another.
pub(super) fn numbers_of(meter: &Meter) -> impl Hash + use<> {
    (meter.rate(), meter.burst(), meter.max_wait(), meter.warm_up_ms(), meter.pace().interval())
}

pub(super) fn counters(check: &Check<'_>) -> Arc<Counters> {
    Arc::clone(check.state.counters.as_ref().expect("it is a limit"))
}

pub(super) fn address(check: &Check<'_>) -> Address {
    Address { hash: check.key.fingerprint.short(), overflowed: false }
}
