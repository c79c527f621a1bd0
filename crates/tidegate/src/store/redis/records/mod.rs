//! Durable records in Redis, by optimistic compare-and-set.
//!
//! Work runs on guesses: what this instance last saw or wrote. One step then has Redis compare what
//! was read and make the writes, which is all that it takes if the guesses were right. If not, the
//! reply holds the records as they are, and the work runs again. Concurrent transactions on one record
//! build on each other's guesses, and so go through in the same call.

mod guesses;
mod scan;
mod steps;
mod turn;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::AHashMap;
use futures_util::future::try_join_all;
use guesses::{Guesses, Guessing, Snapshot};
use parking_lot::Mutex;
pub(crate) use scan::Scan;
use smallvec::SmallVec;
use steps::{Content, Contents, Found};
use tidegate_core::Micros;

use super::{
    Failure,
    batch::{Answering, Batcher},
    keys::partition_of,
    link::Link,
};
use crate::store::{
    StoreError,
    records::{Abort, Name, Record, Source, Transaction, Work, Writes},
};

/// How long a transaction keeps trying against others, on a server that is answering.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct SharedRecords {
    link: Arc<Link>,
    pub(super) batcher: Arc<Batcher>,
    instance: [u8; 8],
    /// Held from running work to queueing its commit, so that commits keep the order of their guesses.
    guesses: Mutex<Guesses>,
    awaited: Mutex<AHashMap<Name, turn::Awaited>>,
}

/// Work that has run, and the commit that decides whether it counts.
struct Attempt<T> {
    outcome: Result<T, StoreError>,
    reads: Contents,
    /// Of each record that was read.
    chains: SmallVec<[u64; 4]>,
    blind_writes: SmallVec<[Name; 2]>,
    is_read_only: bool,
    answer: Option<Answering>,
}

impl SharedRecords {
    pub fn new(link: &Arc<Link>, instance: [u8; 8]) -> Arc<Self> {
        Arc::new(Self {
            link: Arc::clone(link),
            batcher: Batcher::new(link, &steps::SCRIPT),
            instance,
            guesses: Mutex::default(),
            awaited: Mutex::default(),
        })
    }

    pub fn lane(&self, tag: u64) -> u8 {
        self.link.lane(partition_of(tag))
    }

    /// The time by the clock of the tag's server, also while that is down.
    pub fn now(&self, tag: u64) -> Micros {
        self.link.now(self.lane(tag))
    }

    pub async fn transact<T>(
        self: &Arc<Self>,
        likely: &[Name],
        work: &mut impl Work<T>,
    ) -> Result<T, StoreError> {
        let give_up_at = Instant::now() + self.link.timeout.max(SHORTEST_PATIENCE);
        let (mut awaited, mut turn) = (self.awaited_turn(likely), None);
        let mut wrong_before = SmallVec::<[Name; 4]>::new();
        while Instant::now() < give_up_at {
            if let Some(awaited) = awaited.take() {
                drop(turn.take());
                turn = Some(turn::wait(awaited).await?);
            }
            let mut attempt = self.attempt(likely, work, turn.is_some())?;
            let Some(answer) = attempt.answer.take() else { return attempt.outcome };
            let (reply, now) = answer.await.map_err(|failure| match attempt.is_read_only {
                true => failure.in_doubt(false),
                false => failure,
            })?;
            if reply.is_empty() {
                return attempt.outcome;
            }
            let found = steps::read_found(&reply).ok_or(Failure::from("a record is damaged"))?;
            self.learn(&attempt, &found);

            let names = attempt.reads.iter().map(|(name, _)| *name);
            if attempt.is_read_only {
                let mut snapshot =
                    Snapshot(names.zip(found.iter().map(|it| it.content.clone())).collect());
                let mut writes = Writes::new();
                match work(&mut Transaction::new(now, &mut snapshot, &mut writes)) {
                    Ok(value) if writes.is_empty() => return Ok(value),
                    Err(Abort::Failed(error)) => return Err(error),
                    _ => {}
                }
            }
            // One wrong guess means only that another instance came by. A second means a race.
            for ((name, guessed), found) in attempt.reads.iter().zip(&found) {
                let is_wrong = *guessed != found.content;
                let losses = wrong_before.iter().filter(|wrong| *wrong == name).count();
                let is_raced = match turn {
                    None => found.is_contended || (is_wrong && losses > 0),
                    Some(_) => is_wrong && losses % 4 == 3,
                };
                if is_raced && awaited.is_none() {
                    awaited = Some(self.queue_for_turn(*name));
                }
                wrong_before.extend(is_wrong.then_some(*name));
            }
        }
        Err(StoreError::Unavailable("too many instances are changing one record in Redis".into()))
    }

    fn attempt<T>(
        &self,
        likely: &[Name],
        work: &mut impl Work<T>,
        has_turn: bool,
    ) -> Result<Attempt<T>, Failure> {
        let lane = likely.first().map(|name| self.lane(name.tag));
        lane.map_or(Ok(()), |lane| self.link.lane_health(lane))?;
        let mut guesses = self.guesses.lock();
        let mut source = Guessing { guesses: &guesses, reads: Contents::new() };
        let mut writes = Writes::new();
        let now = self.link.now(lane.unwrap_or(0));
        let outcome = work(&mut Transaction::new(now, &mut source, &mut writes));
        let outcome = outcome.map_err(|abort| match abort {
            Abort::Failed(error) => error,
            Abort::Fetch(_) => unreachable!("every record has a guess"),
        });
        let writes: Contents = (writes.into_iter().filter(|_| outcome.is_ok()))
            .map(|(name, record)| (name, record.map(Arc::new)))
            .collect();
        if writes.is_empty() {
            // Work that stopped at a wrong guess would otherwise learn of its records one trip at a time.
            likely.iter().for_each(|name| _ = source.lookup(*name));
        }
        let reads = source.reads;
        let mut lanes = reads.iter().chain(&writes).map(|(name, _)| self.lane(name.tag));
        let lane = lanes.next();
        assert!(lanes.all(|other| Some(other) == lane), "a transaction spans partitions");

        let step = lane.map(|_| steps::commit(&self.link, &reads, &writes, has_turn));
        let is_read = |name: &Name| reads.iter().any(|(read, _)| read == name);
        let attempt = Attempt {
            outcome,
            chains: reads.iter().map(|(name, _)| guesses.chain(*name)).collect(),
            blind_writes: writes.iter().map(|(name, _)| *name).filter(|it| !is_read(it)).collect(),
            is_read_only: writes.is_empty(),
            answer: step.map(|step| self.batcher.submit(step)),
            reads,
        };
        writes.into_iter().for_each(|(name, content)| guesses.extend(name, content));
        Ok(attempt)
    }

    fn learn<T>(&self, attempt: &Attempt<T>, found: &[Found]) {
        let mut guesses = self.guesses.lock();
        for (((name, guessed), chain), found) in
            attempt.reads.iter().zip(&attempt.chains).zip(found)
        {
            let is_spoilt = !attempt.is_read_only || *guessed != found.content;
            if is_spoilt && guesses.chain(*name) == *chain {
                guesses.correct(*name, found.content.clone());
            }
        }
        attempt.blind_writes.iter().for_each(|name| guesses.correct(*name, None));
    }

    /// Writes records whatever is there.
    pub async fn import(&self, records: Vec<(Name, Record)>) -> Result<(), Failure> {
        let write = |(name, record)| {
            self.batcher.submit(steps::commit(
                &self.link,
                &[],
                &[(name, Some(Arc::new(record)))],
                false,
            ))
        };
        try_join_all(records.into_iter().map(write)).await.map(drop)
    }

    /// Reads records one by one, in as few calls as may be.
    async fn fetch(&self, names: &[Name]) -> Result<Vec<Content>, Failure> {
        let ask = |name: &Name| steps::commit(&self.link, &[(*name, None)], &[], false);
        let mut contents = Vec::with_capacity(names.len());
        for some in names.chunks(128) {
            let answers: Vec<_> = some.iter().map(|name| self.batcher.submit(ask(name))).collect();
            for answer in answers {
                let found = steps::read_found(&answer.await?.0).and_then(|mut found| found.pop());
                contents.push(found.and_then(|found| found.content));
            }
        }
        Ok(contents)
    }
}
