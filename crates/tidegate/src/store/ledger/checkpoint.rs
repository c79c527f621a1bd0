//! The thread that folds full journal files into the database, which frees them for use again.

use std::time::{Duration, Instant};

use tidegate_core::Micros;

use super::database::Checkpoint;
use super::latest::Latest;
use super::{Shared, journal};
use crate::store::StoreError;
use crate::store::records::cache::PARTS;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn run(shared: &Shared) {
    // A ledger that is restarted often would otherwise sweep only its first records.
    let mut sweep_from = crate::store::secret::random::<32>();
    sweep_from[0] %= 16;
    loop {
        let mut state = shared.state.lock();
        shared.checkpointer.wait_while(&mut state, |it| !it.closing && !it.is_fold_due());
        if state.closing {
            return;
        }
        let (last, full, now) = (state.checkpoint, state.generation - 1, state.now);
        drop(state);

        let began = Instant::now();
        let outcome = fold(shared, last, full, now, &mut sweep_from);
        let mut state = shared.state.lock();
        let failed_before =
            std::mem::replace(&mut state.checkpoint_failure, outcome.clone().err()).is_some();
        state.checkpoint = *outcome.as_ref().unwrap_or(&last);
        drop(state);
        shared.writer.notify_one();
        (0..PARTS).for_each(|part| shared.state.lock().drop_folded(part));

        if let Err(error) = outcome {
            if !failed_before {
                tracing::error!(%error, "the ledger's database cannot be written; its journal will fill");
            }
            shared.database.reopen();
            let pause = RETRY_AFTER.max(began.elapsed() * 4);
            shared.checkpointer.wait_while_for(
                &mut shared.state.lock(),
                |state| !state.closing,
                pause,
            );
        }
    }
}

fn fold(
    shared: &Shared,
    last: Checkpoint,
    full: u64,
    now: Micros,
    sweep_from: &mut [u8; 32],
) -> Result<Checkpoint, StoreError> {
    let ring = &shared.ring;
    let headers: Vec<_> =
        (last.generation + 1..=full).map(|it| ring.whole(it)).collect::<Result<_, _>>()?;
    let mut latest = Latest::new(headers.iter().map(|header| header.length).sum());
    let (mut group, mut filled) = (last.group, Vec::new());
    for header in &headers {
        let end = ring.read(header, |_, writes| latest.add(writes))?;
        if end.next_group != ring.header(header.generation + 1)?.first_group {
            return Err(journal::unreadable(ring, header.generation, end.next_group));
        }
        group = end.next_group - 1;
        if end.offset > header.length / 2 {
            filled.push(header);
        }
    }

    let checkpoint = Checkpoint { generation: full, group };
    let mut writes = latest.sorted();
    // Looking at more records than were added keeps the expired ones to a fixed share.
    let to_sweep = 2 * writes.len() + 1_000;
    shared.database.write(checkpoint, |tables| {
        writes.try_for_each(|(name, body)| tables.write(name, body))?;
        *sweep_from = tables.sweep(now, *sweep_from, to_sweep)?;
        Ok(())
    })?;
    // A busy ledger gets longer files, and so folds less often.
    for header in filled {
        let length = shared.sizes.journal_file.min(16 * header.length);
        let _a_small_file_works_too = ring.grow(header.generation, length);
    }
    Ok(checkpoint)
}
