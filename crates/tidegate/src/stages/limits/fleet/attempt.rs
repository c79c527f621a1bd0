//! One try at a decision's limits, part by part.

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_core::{
    Micros,
    meter::{Denial, Meter},
};
use tidegate_policy::SyncMode;

use super::{Fleet, key_of, queueing::Queueing, sync_mode};
use crate::{
    Refusal,
    engine::{Check, Decision, Manner},
    stages::limits::{Queued, SlotWait, Tally, charge_some, conclude, patience},
};

/// How often two spacing limits in different parts are booked anew before the request is turned away.
const MOST_REBOOKINGS: usize = 8;

pub(super) type Indexes = SmallVec<[usize; 4]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Here,
    Leased(usize),
    Lane(u8),
}

pub(super) enum Next {
    Done,
    Again,
    QueueHere(Queued),
    /// For the slots of the check with this index.
    QueueInStore(usize),
}

pub(super) struct Attempt<'a, 'p> {
    pub fleet: &'a Arc<Fleet>,
    pub decision: &'a mut Decision<'p>,
    pub slot_wait: &'a mut SlotWait,
    pub queueing: Option<&'a Queueing>,
    pub tally: Tally,
    pub patience: Micros,
    /// Whether a part may have to be undone for another's sake.
    pub has_several_parts: bool,
    number: usize,
    /// How many charges and slots the undo log had before.
    mark: (usize, usize),
    first_wait: Micros,
    degraded_by: Option<Box<Refusal>>,
}

impl<'a, 'p> Attempt<'a, 'p> {
    pub fn new(
        fleet: &'a Arc<Fleet>,
        decision: &'a mut Decision<'p>,
        slot_wait: &'a mut SlotWait,
        queueing: Option<&'a Queueing>,
        number: usize,
    ) -> Self {
        Self {
            tally: Tally::new(decision),
            patience: patience(decision),
            has_several_parts: false,
            mark: decision.undo.made().map_or((0, 0), |it| (it.charges.len(), it.slots.len())),
            first_wait: decision.wait,
            degraded_by: decision.degraded_by.clone(),
            fleet,
            decision,
            slot_wait,
            queueing,
            number,
        }
    }

    pub async fn run(mut self) -> Next {
        let mut parts = self.plan();
        self.has_several_parts = parts.len() > 1;
        if self.has_several_parts {
            // A refusal that is known already spares the other parts a charge and its refund.
            for (_, indexes) in parts.iter().filter(|(part, _)| matches!(part, Part::Lane(_))) {
                self.tally.is_refused |= self.is_known_to_refuse(indexes);
            }
        }
        let (mut booked, mut is_put_off) = (None, false);
        for (part, indexes) in parts.drain(..) {
            let (started, departure) = (self.decision.now, self.decision.now + self.decision.wait);
            let queued = match part {
                Part::Here => self.charge_here(&indexes),
                Part::Leased(index) if self.charge_lease(index).await => None,
                Part::Leased(_) | Part::Lane(_) => self.charge_in_store(&indexes).await,
            };
            if let Some(queued) = queued {
                self.undo();
                return Next::QueueHere(queued);
            }
            // Times from different calls agree only to within a round trip.
            let leeway = self.decision.now - started;
            is_put_off |= booked.is_some() && started + self.decision.wait > departure + leeway;
            let is_booked = |index: &usize| is_spaced(&self.decision.checks[*index]);
            booked = booked.or(indexes.into_iter().find(is_booked));
        }
        match (self.tally.blocked, booked) {
            _ if self.tally.is_refused => {
                self.give_back();
                conclude(self.decision);
                // The refusal that was known ran out while the parts before it were being asked.
                if self.decision.refusal.is_none() {
                    self.undo();
                    return Next::Again;
                }
            }
            (Some((_, index)), _) => {
                self.undo();
                return Next::QueueInStore(index);
            }
            (None, Some(_)) if is_put_off && self.spends() && self.number < MOST_REBOOKINGS => {
                // One part put the departure off after another had booked it.
                self.first_wait = self.decision.wait;
                self.undo();
                return Next::Again;
            }
            (None, Some(index)) if is_put_off && self.spends() => {
                self.decision.checks[index].denial = Some(Denial::For(self.decision.wait));
                self.give_back();
            }
            _ if self.decision.may_be_undone() => {}
            _ => self
                .decision
                .undo
                .made()
                .into_iter()
                .for_each(|it| it.charges.truncate(self.mark.0)),
        }
        Next::Done
    }

    /// Those that space requests come last, when the departure is known. Before them come the counters
    /// that everybody shares, so that a client who is over their own limit does not touch them.
    fn plan(&self) -> SmallVec<[(Part, Indexes); 2]> {
        let checks = &self.decision.checks;
        let mut parts = SmallVec::<[(Part, Indexes); 2]>::new();
        for (index, check) in checks.iter().enumerate() {
            let part = match sync_mode(check) {
                None => continue,
                Some(SyncMode::Instance) => Part::Here,
                Some(SyncMode::Leased) if self.may_lease(check) => Part::Leased(index),
                Some(_) => Part::Lane(self.fleet.redis.lane(&key_of(check))),
            };
            match parts.iter_mut().find(|(known, _)| *known == part) {
                Some((_, indexes)) => indexes.push(index),
                None => parts.push((part, Indexes::from_slice(&[index]))),
            }
        }
        if parts.len() > 1 {
            parts.sort_by_key(|(part, indexes)| {
                let any = |is: fn(&Check<'_>) -> bool| indexes.iter().any(|at| is(&checks[*at]));
                (any(is_spaced), any(|check| check.key.is_shared()), *part)
            });
        }
        parts
    }

    /// How long the check may make the request wait. A shadow rule is judged alone.
    pub fn patience_for(&self, check: &Check<'_>, meter: &Meter) -> Micros {
        if check.enforced { meter.max_wait().min(self.patience) } else { meter.max_wait() }
    }

    pub fn spends(&self) -> bool {
        !self.tally.is_refused
            && self.tally.blocked.is_none()
            && self.decision.manner != Manner::Peek
    }

    pub fn keeps_receipts(&self) -> bool {
        self.has_several_parts || self.decision.may_be_undone()
    }

    /// Counts the verdict that the check now holds.
    pub fn weigh(&mut self, index: usize) {
        self.tally.wait = self.decision.wait;
        self.tally.weigh(index, &mut self.decision.checks[index], self.slot_wait);
        self.decision.wait = self.tally.wait;
    }

    pub fn charge_here(&mut self, indexes: &[usize]) -> Option<Queued> {
        if self.tally.blocked.is_some() && !self.tally.is_refused {
            return None;
        }
        let tally = Tally { wait: self.decision.wait, blocked: None, ..self.tally };
        let is_chosen = |index| indexes.contains(&index);
        let queued = charge_some(self.decision, self.slot_wait, tally, is_chosen, true);
        self.tally.is_refused |= self.decision.refusal.is_some();
        queued
    }

    fn give_back(&mut self) {
        let Some(entries) = self.decision.undo.made() else { return };
        let now = self.fleet.clock.now();
        entries.charges.drain(self.mark.0..).for_each(|mut charge| charge.correct(0, now));
        entries.slots.truncate(self.mark.1);
    }

    /// Leaves the decision as this attempt found it.
    fn undo(&mut self) {
        self.give_back();
        (self.decision.wait, self.decision.degraded_by) =
            (self.first_wait, self.degraded_by.take());
        for check in self.decision.checks.iter_mut().filter(|check| sync_mode(check).is_some()) {
            (check.wait, check.denial) = (0, None);
        }
    }
}

fn is_spaced(check: &Check<'_>) -> bool {
    check.enforced && check.meter().is_some_and(|meter| meter.is_spaced())
}

/// Moves the decision on to `now`, and shortens its waits by as much.
pub(super) fn catch_up(decision: &mut Decision<'_>, now: Micros) {
    let elapsed = now.saturating_sub(decision.now);
    (decision.now, decision.wait) = (decision.now + elapsed, decision.wait.saturating_sub(elapsed));
    for check in &mut decision.checks {
        check.wait = check.wait.saturating_sub(elapsed);
        if let Some(Denial::For(wait)) = &mut check.denial {
            *wait = wait.saturating_sub(elapsed).max(1);
        }
    }
}
