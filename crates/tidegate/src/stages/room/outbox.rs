//! What this instance has yet to tell a room. All that gathers during one step goes into the next.

use std::collections::VecDeque;

use ahash::{AHashMap, AHashSet};
use tidegate_core::room::{Command, Objection, Settings, Step, Visitor};
use tokio::sync::oneshot;

use crate::StoreError;

/// Of each kind in one step, which keeps a step under half a megabyte.
const MOST_COMMANDS: usize = 4_096;
const MOST_NOTES: usize = 16_384;
/// Past this many callers waiting for the store, the next is refused at once.
const MOST_WAITING: usize = 100_000;

pub(super) type Outcome = Result<Result<(), Objection>, StoreError>;

pub(super) struct Outbox {
    pub settings: Settings,
    /// Whether the room has yet to hear them.
    pub are_settings_new: bool,
    /// Only visitors who have a place get in here, and each once, so both are bounded.
    pub seen: AHashMap<Visitor, u8>,
    pub active: AHashSet<Visitor>,
    /// No command is a wish to catch up with the other instances.
    requests: VecDeque<(Option<Command>, oneshot::Sender<Outcome>)>,
    /// Whether a step is wanted although nobody waits for it.
    pub is_due: bool,
    pub is_being_sent: bool,
}

/// One step, and those who wait for it: for a command's outcome, or else only for its end.
pub(super) struct Batch {
    pub step: Step,
    pub settings: Settings,
    waiters: Vec<(bool, oneshot::Sender<Outcome>)>,
}

impl Outbox {
    pub fn new(settings: Settings) -> Self {
        let (seen, active, requests) = Default::default();
        Self {
            settings,
            are_settings_new: true,
            seen,
            active,
            requests,
            is_due: false,
            is_being_sent: false,
        }
    }

    pub fn request(&mut self, command: Option<Command>) -> oneshot::Receiver<Outcome> {
        let (reply, outcome) = oneshot::channel();
        if self.requests.len() < MOST_WAITING {
            self.requests.push_back((command, reply));
        }
        outcome
    }

    /// The next batch or, if there is no call for one, the end of sending.
    pub fn take(&mut self) -> Option<Batch> {
        self.is_being_sent = self.is_due || !self.requests.is_empty();
        if !self.is_being_sent {
            return None;
        }
        let mut step = Step {
            settings: std::mem::take(&mut self.are_settings_new).then_some(self.settings),
            seen: self.seen.extract_if(|_, _| true).take(MOST_NOTES).collect(),
            active: self.active.extract_if(|_| true).take(MOST_NOTES).collect(),
            commands: Vec::new(),
        };
        self.is_due = !self.seen.is_empty() || !self.active.is_empty();
        let requests = self.requests.drain(..self.requests.len().min(MOST_COMMANDS));
        let waiters = requests.map(|(command, reply)| {
            let has_command = command.is_some();
            step.commands.extend(command);
            (has_command, reply)
        });
        Some(Batch { waiters: waiters.collect(), step, settings: self.settings })
    }

    /// Keeps for the next attempt what nobody will repeat.
    pub fn put_back(&mut self, step: &Step) {
        self.are_settings_new |= step.settings.is_some();
        step.seen
            .iter()
            .for_each(|&(visitor, after)| _ = self.seen.entry(visitor).or_insert(after));
        self.active.extend(&step.active);
        self.is_due = false;
    }
}

impl Batch {
    pub fn has_news(&self) -> bool {
        let Step { settings, seen, active, commands } = &self.step;
        settings.is_some() || !(seen.is_empty() && active.is_empty() && commands.is_empty())
    }

    pub fn answer(self, outcomes: Result<Vec<Result<(), Objection>>, StoreError>) {
        let mut outcomes = outcomes.map(Vec::into_iter);
        for (has_command, reply) in self.waiters {
            let outcome = outcomes.as_mut().map_err(|error| error.clone());
            let own = |outcomes: &mut std::vec::IntoIter<_>| {
                has_command.then(|| outcomes.next()).flatten().unwrap_or(Ok(()))
            };
            let _nobody_waits = reply.send(outcome.map(own));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Engine, Policy};

    #[tokio::test]
    async fn past_the_most_callers_that_wait_for_the_store_the_next_is_refused_at_once() {
        let policy = Policy::from_yaml("rooms: {sale: {capacity: 1}}").unwrap();
        let engine = Engine::builder(policy).in_memory().open().await.unwrap();
        let (room, anyone) = (engine.room("sale").unwrap(), [("ip", "192.0.2.1")]);
        // As if a step were under way.
        room.venue.outbox.lock().is_being_sent = true;
        let leave = |_| room.venue.submit(Command::Leave { visitor: 1 });
        let waiting: Vec<_> = (0..100_000).map(leave).collect();
        assert_eq!(room.join(anyone).await.unwrap_err().reason().status(), 503);

        room.venue.outbox.lock().is_being_sent = false;
        for outcome in waiting {
            assert_eq!(outcome.await, Ok(Ok(())));
        }
        assert!(room.join(anyone).await.unwrap().is_admitted);
    }
}
