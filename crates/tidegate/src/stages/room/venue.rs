//! One room on this instance: its replica, and the steps that keep that up to date.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tidegate_core::{
    Micros,
    room::{Command, Objection, Settings},
};

use super::{
    front::Front,
    log::{Log, Mark, Replica},
    outbox::{Batch, Outbox, Outcome},
    pass::Signer,
    ticket::Press,
};
use crate::{StoreError, store::Durable};

const ENTRIES_AT_ONCE: u64 = 16;
/// Between the steps of one instance in a fleet, so that a rush makes them larger and not more.
const BREATH: Duration = Duration::from_millis(2);

pub(crate) struct Venue {
    pub name: &'static str,
    pub press: Press,
    pub(super) signer: Signer,
    /// What the policy says of how the room looks to visitors.
    pub front: ArcSwap<Front>,
    pub replica: RwLock<Replica>,
    pub(super) outbox: Mutex<Outbox>,
    /// The services that its visitors have been seen to use.
    pub(super) services: RwLock<Vec<&'static str>>,
    pub(super) durable: Arc<Durable>,
    pub(super) log: Log,
    /// How far the store's clock is ahead of the engine's.
    skew: AtomicI64,
    /// The weight of the log at which to see about a snapshot.
    compact_at: AtomicU64,
    /// When this instance last saw about the backing of the settings.
    backed_at: AtomicU64,
}

impl Venue {
    pub(super) fn new(
        name: &'static str,
        durable: &Arc<Durable>,
        settings: Settings,
        front: Front,
    ) -> Self {
        let signer = Signer::new(&durable.records.secret(), name);
        Self {
            name,
            press: Press::new(&signer.derive("tickets")),
            signer,
            front: ArcSwap::from_pointee(front),
            replica: RwLock::default(),
            outbox: Mutex::new(Outbox::new(settings)),
            services: RwLock::default(),
            durable: Arc::clone(durable),
            log: Log::new(Arc::clone(durable), name),
            skew: 0.into(),
            compact_at: 0.into(),
            backed_at: durable.clock.now().into(),
        }
    }

    /// The time by the store's clock.
    #[inline]
    pub fn now(&self) -> Micros {
        self.durable.clock.now().saturating_add_signed(self.skew.load(Relaxed))
    }

    pub(super) fn configure(&self, settings: Settings, front: Front) {
        self.front.store(Arc::new(front));
        let mut outbox = self.outbox.lock();
        outbox.are_settings_new |= std::mem::replace(&mut outbox.settings, settings) != settings;
    }

    /// Has the room obey `command`, whether or not the outcome is awaited.
    pub fn submit(self: &Arc<Self>, command: Command) -> impl Future<Output = Outcome> + use<> {
        self.request(Some(command))
    }

    /// Learns all that other instances have done so far.
    pub async fn catch_up(self: &Arc<Self>) -> Result<(), StoreError> {
        self.request(None).await.map(drop)
    }

    /// Waits until the room has been read from the store, which it nearly always has.
    #[inline]
    pub async fn ready(self: &Arc<Self>) -> Result<(), StoreError> {
        let is_ready = self.replica.read().fresh_at.is_some();
        if is_ready { Ok(()) } else { self.catch_up().await }
    }

    /// Passes on the polls, takes the steps that time has made due, and follows the other instances.
    pub(super) fn tick(self: &Arc<Self>) {
        let mut outbox = self.outbox.lock();
        outbox.is_due = true;
        self.send(outbox);
    }

    fn request(
        self: &Arc<Self>,
        command: Option<Command>,
    ) -> impl Future<Output = Outcome> + use<> {
        let mut outbox = self.outbox.lock();
        let outcome = outbox.request(command);
        self.send(outbox);
        let overrun =
            || StoreError::Unavailable("too many visitors are waiting for the store".into());
        async move { outcome.await.unwrap_or_else(|_| Err(overrun())) }
    }

    fn send(self: &Arc<Self>, mut outbox: MutexGuard<'_, Outbox>) {
        let is_being_sent = std::mem::replace(&mut outbox.is_being_sent, true);
        drop(outbox);
        if !is_being_sent {
            self.durable.start(Arc::clone(self).send_all());
        }
    }

    async fn send_all(self: Arc<Self>) {
        loop {
            let Some(batch) = self.outbox.lock().take() else { return };
            let outcomes = self.step(&batch).await;
            match &outcomes {
                Ok(_) => {
                    self.see_about_snapshot();
                    self.see_about_backing();
                }
                Err(error) => {
                    tracing::debug!(room = self.name, %error, "the line has to stand still");
                    self.outbox.lock().put_back(&batch.step);
                }
            }
            batch.answer(outcomes);
            if self.durable.records.is_shared() {
                tokio::time::sleep(BREATH).await;
            }
        }
    }

    async fn step(&self, batch: &Batch) -> Result<Vec<Result<(), Objection>>, StoreError> {
        let now = self.now();
        let is_due = batch.has_news() || self.replica.read().room.is_due(now);
        if !is_due {
            let (head, now) = self.log.head().await?;
            self.set_clock(now);
            self.follow(head).await?;
            self.replica.write().fresh_at = Some(now);
            return Ok(Vec::new());
        }
        let entry = self.log.append(&batch.step, batch.settings).await?;
        self.set_clock(entry.at);
        self.follow(entry.after).await?;
        let step = entry.step()?;
        let mut replica = self.replica.write();
        if replica.mark != entry.after {
            return Err(StoreError::Unanswered(
                "this instance had fallen behind the others".into(),
            ));
        }
        replica.fresh_at = Some(entry.at);
        Ok(replica.apply(&entry, &step))
    }

    fn set_clock(&self, now: Micros) {
        if self.durable.records.is_shared() {
            self.skew.store(now as i64 - self.durable.clock.now() as i64, Relaxed);
        }
    }

    /// Brings the replica to `mark`, or to a snapshot that is newer.
    async fn follow(&self, mark: Mark) -> Result<(), StoreError> {
        for _ in 0..3 {
            if self.replay(mark).await? {
                return Ok(());
            }
            if let Some(restored) = self.log.restore().await? {
                let is_newer = restored.mark.count > mark.count;
                *self.replica.write() = restored;
                self.compact_at.store(0, Relaxed);
                if is_newer {
                    return Ok(());
                }
            }
        }
        let cause = format!("part of the waiting room `{}` is missing from the store", self.name);
        Err(StoreError::Unavailable(cause))
    }

    /// Applies the entries up to `mark`, and says whether they lead there from the replica.
    async fn replay(&self, mark: Mark) -> Result<bool, StoreError> {
        loop {
            let mut reached = self.replica.read().mark;
            if reached.count >= mark.count {
                return Ok(reached == mark);
            }
            let next = reached.count..mark.count.min(reached.count + ENTRIES_AT_ONCE);
            let Some(entries) = self.log.entries(next).await? else { return Ok(false) };
            for entry in entries {
                if entry.after != reached {
                    return Ok(false);
                }
                let step = entry.step()?;
                let mut replica = self.replica.write();
                replica.apply(&entry, &step);
                reached = replica.mark;
            }
        }
    }

    /// Backs the settings in force or, if they are another instance's and that has gone, replaces them.
    fn see_about_backing(self: &Arc<Self>) {
        let now = self.durable.clock.now();
        if now.abs_diff(self.backed_at.load(Relaxed)) < self.log.backed_every() {
            return;
        }
        self.backed_at.store(now, Relaxed);
        let (venue, own) = (Arc::clone(self), self.outbox.lock().settings);
        let agrees = *self.replica.read().room.settings() == own;
        self.durable.start(async move {
            if venue.log.back(agrees).await == Ok(false) {
                venue.outbox.lock().are_settings_new = true;
            }
        });
    }

    fn see_about_snapshot(self: &Arc<Self>) {
        let (weight, due_at) = (self.replica.read().weight, self.compact_at.load(Relaxed));
        if weight < due_at {
            return;
        }
        self.compact_at.store(u64::MAX, Relaxed);
        let venue = Arc::clone(self);
        self.durable.start(async move {
            let next = venue.log.compact(&venue.replica).await.unwrap_or_else(|error| {
                tracing::debug!(room = venue.name, %error, "the snapshot has to wait");
                weight + 1
            });
            venue.compact_at.store(next, Relaxed);
        });
    }
}
