//! The one thread that writes groups to the journal and acknowledges them.

use std::time::Duration;

use parking_lot::MutexGuard;
use tidegate_core::{Micros, SECOND};

use super::Shared;
use super::journal::{self, Journal};
use super::state::{Group, State};
use crate::store::StoreError;
use crate::store::records::Commit;

/// After this long with nothing to write, an empty group is written. It vouches for the group
/// before it, whose damage could otherwise be taken for a crash, and it retries a disk that failed.
const PAUSE: Duration = Duration::from_millis(200);

/// A file that is not full after this long is left all the same. What is not folded cannot leave
/// memory, so memory would otherwise rise for as long as light traffic takes to fill the journal.
const LONGEST_USE: Micros = 30 * SECOND;

const MOST_YIELDS: usize = 4;

pub fn run(shared: &Shared, mut journal: Journal) {
    let mut group = Group::new();
    let mut unvouched = true;
    loop {
        let mut state = shared.state.lock();
        while state.filling.is_empty() && !state.closing {
            if !unvouched {
                shared.writer.wait(&mut state);
            } else if shared.writer.wait_for(&mut state, PAUSE).timed_out() {
                break;
            }
        }
        gather(&mut state);
        let is_last = state.closing && state.filling.is_empty();
        if is_last && !unvouched {
            return;
        }
        group.number = state.filling.number + 1;
        std::mem::swap(&mut group, &mut state.filling);
        state.writing = Commit::upon(&group.acknowledgement);
        let now = state.now;
        // A retry takes the step that failed, or it would report a recovery that is none.
        let is_old = (!group.is_empty() || state.write_failure.is_some())
            && now.abs_diff(*state.generation_began.get_or_insert(now)) >= LONGEST_USE
            && !state.is_fold_due();
        drop(state);

        let outcome = write(shared, &mut journal, &mut group, is_old);
        unvouched = outcome.is_err() || !group.is_empty();
        conclude(shared, &mut group, outcome);
        if is_last {
            return;
        }
    }
}

/// Lets the threads that are adding to the group go on for as long as it grows. On a core that it
/// shares with them, the writer would otherwise cut in after the first change and sync it alone.
fn gather(state: &mut MutexGuard<'_, State>) {
    for _ in 0..MOST_YIELDS {
        let before = state.filling.frame.len();
        MutexGuard::unlocked(state, std::thread::yield_now);
        if state.filling.frame.len() == before {
            return;
        }
    }
}

fn write(
    shared: &Shared,
    journal: &mut Journal,
    group: &mut Group,
    is_old: bool,
) -> Result<(), StoreError> {
    if is_old || !journal.has_room_for(&group.frame) {
        wait_for_a_free_file(shared)?;
        journal.advance(&shared.ring, &group.frame)?;
        let mut state = shared.state.lock();
        (state.generation, state.generation_began) = (journal.generation(), Some(state.now));
        shared.checkpointer.notify_one();
    }
    journal.append(&shared.ring, &mut group.frame)
}

fn wait_for_a_free_file(shared: &Shared) -> Result<(), StoreError> {
    let mut state = shared.state.lock();
    while state.generation - state.checkpoint.generation >= journal::FILES {
        match &state.checkpoint_failure {
            Some(failure) => return Err(failure.clone()),
            None if state.closing => return Err(super::closed()),
            None => shared.writer.wait(&mut state),
        }
    }
    Ok(())
}

fn conclude(shared: &Shared, group: &mut Group, outcome: Result<(), StoreError>) {
    let mut state = shared.state.lock();
    state.writing = Commit::DONE;
    let failed_before =
        std::mem::replace(&mut state.write_failure, outcome.clone().err()).is_some();
    // The group that filled meanwhile was built on this one, and falls with it.
    let dependent = outcome.is_err().then(|| {
        let mut dependent = std::mem::replace(&mut state.filling, Group::new());
        dependent.take_back(&mut state.cache);
        group.take_back(&mut state.cache);
        state.filling.number = group.number;
        dependent
    });
    drop(state);
    match (&outcome, failed_before) {
        (Err(error), false) => {
            tracing::error!(%error, "the ledger cannot be written; what depends on it is refused")
        }
        (Ok(()), true) => tracing::info!("the ledger can be written again"),
        _ => {}
    }
    if let Some(mut dependent) = dependent {
        dependent.finish(outcome.clone());
    }
    group.finish(outcome);
}
