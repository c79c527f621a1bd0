//! Standing orders: bans, one key's own numbers, and the rollback switch.
//!
//! They are few and every request may need them, so all are mirrored in memory. On a shared store
//! each change also goes in a short log, which the other instances follow.

mod mirror;
mod order;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

pub(crate) use mirror::Mirror;
pub(crate) use order::{
    Kind, Numbers, Order, SWITCH, ban_name, ban_scope, override_name, penalty_name,
};
use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};
use tidegate_policy::Mode;

use crate::store::{
    Durable, StoreError,
    records::{self, Abort, Life, Name, Shelf, Stored, Transaction},
};

const LOG: Shelf = Shelf::new(records::Kind::OrderLog, 0);
const HEAD: Name = LOG.name(0, 0, 0);
/// An instance that is further behind than this reads all the orders again.
const LOGGED_FOR: Micros = 3_600 * SECOND;
/// The most orders in one transaction.
pub(crate) const BATCH: usize = 100;

#[derive(Default, Serialize, Deserialize)]
struct Head(u64);

impl Stored for Head {
    const WHAT: &'static str = "count of changes to bans";
    const VERSION: u8 = 1;
}

#[derive(Serialize, Deserialize)]
struct Changed(Vec<Name>);

impl Stored for Changed {
    const WHAT: &'static str = "change to bans";
    const VERSION: u8 = 1;
}

pub(crate) struct Orders {
    pub mirror: Mirror,
    pub durable: Arc<Durable>,
    /// The last entry of the log that the mirror has.
    followed: AtomicU64,
    /// Held from reading the store until the mirror has it, so that an older state never wins.
    turn: tokio::sync::Mutex<()>,
}

impl Orders {
    pub fn new(durable: Arc<Durable>) -> Self {
        Self { mirror: Mirror::new(), durable, followed: 0.into(), turn: Default::default() }
    }

    /// Replaces each of the named orders by what `change` makes of it, and returns the old ones.
    pub async fn change(
        &self,
        names: &[Name],
        change: impl Fn(Name, Option<Order>) -> Option<Order>,
    ) -> Result<Vec<Option<Order>>, StoreError> {
        let (records, _turn) = (&self.durable.records, self.turn.lock().await);
        let work = |tx: &mut Transaction<'_>| {
            let (mut pairs, mut changed) = (Vec::new(), Vec::new());
            for &name in names {
                let old: Option<Order> = tx.get(name)?;
                let new = change(name, old.clone());
                match &new {
                    _ if new == old => {}
                    Some(order) => tx.put(name, order, Life::until(order.kept_until)),
                    None => tx.delete(name),
                }
                changed.extend((new != old).then_some(name));
                pairs.push((old, new));
            }
            if records.is_shared() && !changed.is_empty() {
                let head = tx.get::<Head>(HEAD)?.unwrap_or_default().0 + 1;
                tx.put(HEAD, &Head(head), Life::FOREVER);
                tx.put(LOG.name(0, 1, head), &Changed(changed), Life::until(tx.now() + LOGGED_FOR));
            }
            Ok(pairs)
        };
        let pairs =
            records.commit(self.durable.clock.now(), &[names, &[HEAD]].concat(), work).await?;
        let mirrored = names.iter().zip(pairs).map(|(&name, (old, new))| {
            self.mirror.set(name, new);
            old
        });
        Ok(mirrored.collect())
    }

    /// Drops an override that was made while the policy's `mode` was not `file`, so that it does
    /// not come back when the policy changes again.
    pub fn drop_stale_switch(self: &Arc<Self>, file: Mode) {
        let is_stale = move |order: &Order| match order.kind {
            Kind::Switch { from_shadow, .. } => from_shadow != (file == Mode::Shadow),
            _ => false,
        };
        if self.mirror.get(SWITCH).is_some_and(|order| is_stale(&order)) {
            self.mirror.set(SWITCH, None);
            let orders = Arc::clone(self);
            self.durable.start(async move {
                let unless_stale =
                    move |_, stored: Option<Order>| stored.filter(|it| !is_stale(it));
                let drop_it = || orders.change(&[SWITCH], unless_stale);
                orders.durable.insist("the end of an override of `mode`", drop_it).await;
            });
        }
    }

    /// Changes soon after the orders of a shared store do.
    #[cfg(feature = "redis")]
    pub fn version(&self) -> u64 {
        self.followed.load(Relaxed)
    }

    /// Reads how long the log is, and the store's clock with it.
    async fn read_head(&self) -> Result<u64, StoreError> {
        let Durable { records, clock, .. } = &*self.durable;
        let mut skew = None;
        let read = |tx: &mut Transaction<'_>| {
            skew.get_or_insert_with(|| tx.now().wrapping_sub(clock.now()).cast_signed());
            tx.get::<Head>(HEAD)
        };
        let head = records.commit(clock.now(), &[HEAD], read).await?;
        self.mirror.skew.store(skew.filter(|_| records.is_shared()).unwrap_or(0), Relaxed);
        Ok(head.unwrap_or_default().0)
    }

    /// Reads every order.
    pub async fn load(&self) -> Result<(), StoreError> {
        let (records, now, _turn) =
            (&self.durable.records, self.durable.clock.now(), self.turn.lock().await);
        let head = self.read_head().await?;
        let mut lifted: ahash::AHashSet<Name> =
            self.mirror.all().into_iter().map(|(name, _)| name).collect();
        let mut scan = records.scan(now, order::SHELF).await?;
        while let Some(page) = scan.next_page().await? {
            for (name, order) in page {
                lifted.remove(&name);
                self.mirror.set(name, Some(order));
            }
        }
        lifted.into_iter().for_each(|name| self.mirror.set(name, None));
        self.followed.store(head, Relaxed);
        Ok(())
    }

    /// Takes up what other instances have changed.
    pub async fn follow(&self) -> Result<(), StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        if !records.is_shared() {
            return Ok(());
        }
        let turn = self.turn.lock().await;
        let head = self.read_head().await?;
        while self.followed.load(Relaxed) < head {
            let entries: Vec<_> = (self.followed.load(Relaxed) + 1..=head)
                .take(10)
                .map(|it| LOG.name(0, 1, it))
                .collect();
            let logged =
                records.commit(now, &entries, |tx| get_all::<Changed>(tx, &entries)).await?;
            let Some(logged) = logged.into_iter().collect::<Option<Vec<_>>>() else { break };
            let names: Vec<_> = logged.into_iter().flat_map(|changed| changed.0).collect();
            let orders = records.commit(now, &names, |tx| get_all(tx, &names)).await?;
            names.into_iter().zip(orders).for_each(|(name, order)| self.mirror.set(name, order));
            self.followed.fetch_add(entries.len() as u64, Relaxed);
        }
        drop(turn);
        // The log has a gap, or the store has lost its latest changes in a failover.
        if self.followed.load(Relaxed) == head { Ok(()) } else { self.load().await }
    }
}

fn get_all<T: Stored>(tx: &mut Transaction<'_>, names: &[Name]) -> Result<Vec<Option<T>>, Abort> {
    names.iter().map(|&name| tx.get(name)).collect()
}
