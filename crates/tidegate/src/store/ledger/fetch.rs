//! The thread that reads records into the cache, so that no request's thread waits on the disk.

use std::sync::mpsc::{Receiver, Sender};

use redb::ReadableTable;
use tokio::sync::oneshot;

use super::{Shared, closed, codec};
use crate::store::StoreError;
use crate::store::records::Name;
use crate::store::records::cache::Entry;

/// Requests served by one read transaction.
const BATCH: usize = 256;

pub enum Request {
    Fetch(Vec<Name>, oneshot::Sender<Result<(), StoreError>>),
    Stop,
}

pub async fn fetch(requests: &Sender<Request>, names: Vec<Name>) -> Result<(), StoreError> {
    let (reply, replied) = oneshot::channel();
    requests.send(Request::Fetch(names, reply)).map_err(|_| closed())?;
    replied.await.map_err(|_| closed())?
}

pub fn run(shared: &Shared, requests: &Receiver<Request>) {
    while let Ok(first) = requests.recv() {
        let (mut names, mut replies) = (Vec::new(), Vec::new());
        for request in std::iter::once(first).chain(requests.try_iter().take(BATCH)) {
            let Request::Fetch(more, reply) = request else { return };
            names.extend(more);
            replies.push(reply);
        }
        let outcome = load(shared, names);
        replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
    }
}

fn load(shared: &Shared, mut names: Vec<Name>) -> Result<(), StoreError> {
    names.sort_unstable();
    names.dedup();
    let mut state = shared.state.lock();
    names.iter().for_each(|&name| state.make_room(name));
    names.retain(|&name| state.cache.get(name).map(Entry::mark_used).is_none());
    let checkpoint = state.checkpoint;
    drop(state);

    let records = shared.database.read(|table| {
        let read = |name: &Name| {
            Ok(table.get(&name.to_bytes())?.and_then(|body| codec::record(body.value())))
        };
        names.iter().map(read).collect::<Result<Vec<_>, _>>()
    })?;

    let mut state = shared.state.lock();
    // Across a checkpoint a record may have been written and evicted, leaving what was read stale.
    // The transactions then find it missing and ask again.
    if state.checkpoint == checkpoint {
        for (name, record) in names.into_iter().zip(records) {
            if state.cache.get(name).is_none() {
                state.cache.replace(name, Some(Entry::new(record, 0)));
            }
        }
    }
    Ok(())
}
