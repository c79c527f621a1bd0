//! Many steps in one script call.
//!
//! Each lane has one call under way at most, and whatever arrives meanwhile goes into the next. So an
//! idle instance adds no delay, a busy one makes few calls, and steps run in the order they were given.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use ahash::AHashMap;
use parking_lot::Mutex;
use redis::Value;
use tidegate_core::Micros;
use tokio::{sync::oneshot, time::sleep};

use super::{
    Failure,
    link::{Call, Link, Reply, Script},
    wire::Step,
};

/// Keeps a call within a millisecond or so of the server's time, and within Lua's limit on arguments.
const MOST_KEYS: usize = 256;
const MOST_BYTES: usize = 1 << 20;
/// How long a step waits for a slot that is being moved, whose server is otherwise well.
const MIGRATION_PATIENCE: Duration = Duration::from_secs(1);
const MIGRATION_POLL: Duration = Duration::from_millis(2);

/// A step's reply, and the server's time when it ran.
pub(crate) type Answer = Result<(Vec<u8>, Micros), Failure>;

/// The answer to a step that has been queued.
pub(crate) struct Answering(oneshot::Receiver<Answer>);

impl Future for Answering {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        Pin::new(&mut self.0).poll(context).map(|it| it.unwrap_or_else(|_| Err(Failure::closed())))
    }
}

pub(crate) struct Batcher {
    link: Arc<Link>,
    script: &'static Script,
    lanes: Box<[Mutex<Lane>]>,
    pub calls: AtomicU64,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Pending>,
    is_running: bool,
}

struct Pending {
    step: Step,
    /// After this its caller is better served by a failure.
    stale_at: Instant,
    met_migration: bool,
    answer: oneshot::Sender<Answer>,
}

impl Batcher {
    pub fn new(link: &Arc<Link>, script: &'static Script) -> Arc<Self> {
        let lanes = (0..link.lanes()).map(|_| Mutex::default()).collect();
        Arc::new(Self { link: Arc::clone(link), script, lanes, calls: 0.into() })
    }

    /// Queues `step` at once. It runs whether or not the answer is awaited.
    pub fn submit(self: &Arc<Self>, step: Step) -> Answering {
        self.submit_if(step, Link::lane_health)
    }

    /// The same, with another test of whether its lane is worth trying.
    pub fn submit_if(
        self: &Arc<Self>,
        step: Step,
        health: impl FnOnce(&Link, u8) -> Result<(), Failure>,
    ) -> Answering {
        let (answer, answered) = oneshot::channel();
        let index = self.link.lane(step.keys.first().map_or(0, |(key, _)| key.partition));
        match health(&self.link, index) {
            Err(failure) => _ = answer.send(Err(failure)),
            Ok(()) => {
                let stale_at = Instant::now() + self.link.timeout;
                let mut lane = self.lanes[usize::from(index)].lock();
                lane.queue.push_back(Pending { step, stale_at, met_migration: false, answer });
                let was_running = std::mem::replace(&mut lane.is_running, true);
                drop(lane);
                if !was_running {
                    let runner = Runner { batcher: Arc::clone(self), lane: index, is_done: false };
                    self.link.runtime.spawn(runner.run());
                }
            }
        }
        Answering(answered)
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(|lane| !lane.lock().is_running)
    }

    /// Runs `batch` and answers it, or gives it back because its slot is being moved.
    async fn send(&self, lane: u8, batch: Vec<Pending>) -> Vec<Pending> {
        let (mut keys, mut indexes) = (Vec::new(), AHashMap::with_capacity(batch.len()));
        let mut input = Vec::with_capacity(batch.iter().map(|it| it.step.bytes.len()).sum());
        for Pending { step, .. } in &batch {
            let start = input.len();
            input.extend_from_slice(&step.bytes);
            for &(key, offset) in &step.keys {
                let index = *indexes.entry(key).or_insert_with(|| {
                    keys.push(key);
                    keys.len() as u16
                });
                input[start + offset as usize..][..2].copy_from_slice(&index.to_le_bytes());
            }
        }
        self.calls.fetch_add(1, Relaxed);
        match self.link.call(Call { script: self.script, lane, keys: &keys, input: &input }).await {
            Ok(Reply::Migrating) => return batch,
            Ok(Reply::Ran(now, replies)) => {
                for (pending, reply) in batch.into_iter().zip(replies) {
                    let reply =
                        if let Value::BulkString(bytes) = reply { bytes } else { Vec::new() };
                    let _ = pending.answer.send(Ok((reply, now)));
                }
            }
            Err(failure) => {
                batch.into_iter().for_each(|it| _ = it.answer.send(Err(failure.clone())))
            }
        }
        Vec::new()
    }
}

impl Lane {
    fn take_batch(&mut self) -> Vec<Pending> {
        let (now, mut batch, mut keys, mut bytes) = (Instant::now(), Vec::new(), 0, 0);
        while keys < MOST_KEYS
            && bytes < MOST_BYTES
            && let Some(pending) = self.queue.pop_front()
        {
            // What nobody waits for, such as a refund, is none the worse for being late.
            let is_awaited = !pending.answer.is_closed();
            if now > pending.stale_at && (is_awaited || pending.met_migration) {
                let _ = pending.answer.send(Err("Redis is too slow to keep up".into()));
                continue;
            }
            keys += pending.step.keys.len();
            bytes += pending.step.bytes.len();
            batch.push(pending);
        }
        batch
    }
}

/// Empties one lane. If the runtime stops first, the lane's steps fail.
struct Runner {
    batcher: Arc<Batcher>,
    lane: u8,
    is_done: bool,
}

impl Runner {
    async fn run(mut self) {
        let (batcher, index) = (&*self.batcher, self.lane);
        let lane = &batcher.lanes[usize::from(index)];
        loop {
            let batch = {
                let mut lane = lane.lock();
                let batch = lane.take_batch();
                if batch.is_empty() {
                    lane.is_running = false;
                    self.is_done = true;
                    return;
                }
                batch
            };
            let split = batcher.send(index, batch).await;
            // A moving slot still serves a call whose keys are all on one side, as a single key always is.
            let mut stuck = Vec::new();
            for pending in split {
                stuck.extend(batcher.send(index, vec![pending]).await);
            }
            if !stuck.is_empty() {
                sleep(MIGRATION_POLL).await;
                let mut lane = lane.lock();
                stuck.into_iter().rev().for_each(|pending| lane.queue.push_front(pending));
                for pending in lane.queue.iter_mut().filter(|pending| !pending.met_migration) {
                    pending.stale_at += MIGRATION_PATIENCE;
                    pending.met_migration = true;
                }
            }
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if !self.is_done {
            *self.batcher.lanes[usize::from(self.lane)].lock() = Lane::default();
        }
    }
}
