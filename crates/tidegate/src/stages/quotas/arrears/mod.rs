//! Quotas that go on admitting while the store is out of reach, and are booked when it is back.
//!
//! What is admitted goes in this instance's journal before the request does. A debt there is a running
//! total for one key and period, and the store remembers how much of each debt it has booked, so booking
//! is safe to repeat.

mod debt;
mod journal;
mod shares;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use ahash::AHashMap;
use debt::Debt;
use futures_util::future::join_all;
use journal::{Home, Journal};
use parking_lot::Mutex;
use shares::Shares;
use tidegate_core::{Micros, meter::Reading};
use tidegate_policy::OnStoreError;
use tokio::sync::OnceCell;

use super::{
    Quotas,
    ask::Ask,
    judge::{Finding, Findings, Trouble},
    line::Ending,
};
use crate::store::{
    StoreError,
    records::{Life, Name, Transaction},
};

/// The most keys that are in debt, and the most whose share is remembered.
const MOST_KEYS: usize = 100_000;
const BOOKED_TOGETHER: usize = 64;

#[derive(Default)]
pub struct Arrears {
    /// There is one if the store is elsewhere. Otherwise it is the disk that fails.
    home: OnceLock<Home>,
    /// Made once a request has met a quota that would need it.
    own: OnceCell<Journal>,
    is_wanted: AtomicBool,
    was_prepared: AtomicBool,
    /// Those that instances left in the folder. Whoever holds the lock does the booking.
    inherited: tokio::sync::Mutex<Vec<Journal>>,
    /// The debts in those, so that a restart brings no fresh share.
    inherited_debts: Mutex<AHashMap<Name, u64>>,
    shares: Shares,
}

/// A charge that is in the journal, for a request that has not ended.
pub struct Unbooked {
    debt: Name,
    ask: Ask,
    /// Known once the request's end has been told.
    true_cost: Option<u64>,
    /// What it comes to otherwise.
    untold_cost: u64,
}

impl Unbooked {
    pub fn amend(&mut self, ending: &Ending) {
        let so_far = self.true_cost.unwrap_or(self.ask.cost);
        self.true_cost = self.ask.pricing.true_cost(so_far, ending).or(self.true_cost);
    }

    /// Its caller has been given a permit to settle, so silence is now an expiry.
    pub fn park(&mut self) {
        if self.ask.pricing.released_on_expiry {
            self.untold_cost = 0;
        }
    }
}

impl Arrears {
    /// Takes in what the store has said of a key.
    pub fn note(&self, ask: &Ask, finding: &Finding) {
        if ask.on_store_error != OnStoreError::Reject && !self.is_wanted.load(Relaxed) {
            self.is_wanted.store(true, Relaxed);
        }
        self.shares.note(ask, finding);
    }

    async fn journal(&self) -> Result<&Journal, StoreError> {
        self.own.get_or_try_init(|| Journal::create(self.home.get())).await
    }
}

/// What a quota says without its store, to a key that has run up `debt` of its `share`.
fn judge(ask: &Ask, share: Option<u64>, debt: u64) -> Finding {
    match share.and_then(|share| share.checked_sub(debt.saturating_add(ask.cost))) {
        Some(left) => Finding {
            reading: Reading { remaining: left.min(ask.plan.limit), ..Reading::default() },
            ..Finding::default()
        },
        None => Finding { trouble: Some(Trouble::Unreachable), ..Finding::default() },
    }
}

/// For a request that cannot be put in the journal.
fn judge_unrecorded(asks: &[Ask]) -> Findings {
    let share = |ask: &Ask| (ask.on_store_error == OnStoreError::Allow).then_some(u64::MAX);
    asks.iter().map(|ask| judge(ask, share(ask), 0)).collect()
}

impl Quotas {
    /// Takes up the journals that stopped instances of this `store` have left in the data folder.
    #[cfg(feature = "redis")]
    pub async fn inherit_arrears(
        &self,
        folder: &std::path::Path,
        store: String,
    ) -> Result<(), StoreError> {
        let home = self.arrears.home.get_or_init(|| Home { folder: folder.into(), store });
        let journals = Journal::left_in(home).await?;
        for journal in &journals {
            let mut scan = journal.scan().await?;
            while let Some(page) = scan.next_page::<Debt>().await? {
                let mut totals = self.arrears.inherited_debts.lock();
                for (name, debt) in page {
                    let total = totals.entry(name).or_default();
                    *total = total.saturating_add(debt.total());
                }
            }
        }
        *self.arrears.inherited.lock().await = journals;
        Ok(())
    }

    /// The time by which the store would have chosen the period of `book`.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn store_time(&self, book: Name) -> Micros {
        #[cfg(feature = "redis")]
        if let crate::store::records::Records::Redis(redis) = &*self.durable.records {
            return redis.records.now(book.tag);
        }
        self.durable.clock.now()
    }

    /// Makes the journal ahead of need, so that no request waits for that in an outage.
    pub async fn prepare_journal(&self) {
        let Arrears { is_wanted, was_prepared, inherited, .. } = &self.arrears;
        if is_wanted.load(Relaxed) && !was_prepared.swap(true, Relaxed) {
            let _not_while_closing = inherited.lock().await;
            if let Err(error) = self.arrears.journal().await {
                tracing::warn!(%error, "quotas will have no journal in an outage of the store");
            }
        }
    }

    /// Decides without the store, which failed with `error`. If the request `takes` and no quota
    /// refuses it, it is journalled.
    pub(super) async fn judge_unaided(
        &self,
        asks: &[Ask],
        error: &StoreError,
        takes: bool,
    ) -> (Findings, Vec<Unbooked>) {
        // A charge whose answer was lost may stand, so it can neither be booked again nor go unbooked.
        let is_in_doubt = takes && matches!(error, StoreError::Unanswered(_));
        if is_in_doubt || asks.iter().all(|ask| ask.on_store_error == OnStoreError::Reject) {
            return (judge_unrecorded(asks), Vec::new());
        }
        self.enter_debts(asks, takes).await.unwrap_or_else(|error| {
            self.note_failure(&error, self.durable.clock.now());
            (judge_unrecorded(asks), Vec::new())
        })
    }

    async fn enter_debts(
        &self,
        asks: &[Ask],
        takes: bool,
    ) -> Result<(Findings, Vec<Unbooked>), StoreError> {
        let (arrears, instances) = (&self.arrears, self.durable.records.instances());
        let journal = arrears.journal().await?;
        let is_full = journal.debts.load(Relaxed) >= MOST_KEYS;
        let times = asks.iter().map(|ask| (ask, self.store_time(ask.book)));
        let placed: Vec<_> = times.map(|(ask, now)| (ask, now, Debt::name(ask, now))).collect();
        let work = |tx: &mut Transaction<'_>| {
            let debts = placed.iter().map(|(.., name)| tx.get::<Debt>(*name));
            let debts = debts.collect::<Result<Vec<_>, _>>()?;
            let mut findings = Findings::new();
            for (&(ask, now, name), debt) in placed.iter().zip(&debts) {
                let share = arrears.shares.of(ask, instances, now);
                let before = arrears.inherited_debts.lock().get(&name).copied().unwrap_or(0);
                let total = before.saturating_add(debt.as_ref().map_or(0, Debt::total));
                findings.push(judge(ask, share.filter(|_| debt.is_some() || !is_full), total));
            }
            let is_refused = asks.iter().zip(&findings).any(|(ask, it)| it.refuses(ask));
            let (mut unbooked, mut new_debts) = (Vec::new(), 0);
            for ((&(ask, now, name), debt), finding) in placed.iter().zip(debts).zip(&findings) {
                if takes && !is_refused && finding.trouble.is_none() {
                    new_debts += usize::from(debt.is_none());
                    let mut debt = debt.unwrap_or_else(|| Debt::new(ask, now));
                    debt.begin(ask);
                    tx.put(name, &debt, Life::FOREVER);
                    let (untold_cost, ask) = (ask.cost, ask.clone());
                    unbooked.push(Unbooked { debt: name, ask, true_cost: None, untold_cost });
                }
            }
            Ok((findings, unbooked, new_debts))
        };
        let (findings, unbooked, new_debts) = journal.commit(work).await?;
        journal.debts.fetch_add(new_debts, Relaxed);
        Ok((findings, unbooked))
    }

    /// Tells the journal what a request came to.
    pub(super) fn end_unbooked(self: &Arc<Self>, charge: Unbooked) {
        let Unbooked { debt: name, ask, true_cost, untold_cost } = charge;
        let (quotas, true_cost) = (Arc::clone(self), true_cost.unwrap_or(untold_cost));
        self.durable.start(async move {
            let journal = quotas.arrears.own.get().expect("the charge is in it");
            let end = |tx: &mut Transaction<'_>| {
                if let Some(mut debt) = tx.get::<Debt>(name)? {
                    debt.end(ask.cost, true_cost);
                    tx.put(name, &debt, Life::FOREVER);
                }
                Ok(())
            };
            quotas.durable.insist("the cost of a request", || journal.commit(end)).await;
        });
    }

    /// Charges what was admitted without the store, unless that is still failing.
    pub async fn book_arrears(&self) -> Result<(), StoreError> {
        let mut inherited = self.arrears.inherited.lock().await;
        while let Some(journal) = inherited.last() {
            self.book_journal(journal, true).await?;
            inherited.pop().expect("it was just read").discard().await;
        }
        *self.arrears.inherited_debts.lock() = AHashMap::new();
        match self.arrears.own.get().filter(|own| own.debts.load(Relaxed) > 0) {
            Some(own) => self.book_journal(own, false).await,
            None => Ok(()),
        }
    }

    /// Lets go of the journals. Those that still hold debts stay for the next start.
    pub async fn close_arrears(&self) {
        let inherited = self.arrears.inherited.lock().await;
        join_all(inherited.iter().map(Journal::close)).await;
        match self.arrears.own.get() {
            Some(own) if own.debts.load(Relaxed) == 0 => own.discard().await,
            Some(own) => own.close().await,
            None => {}
        }
    }

    async fn book_journal(&self, journal: &Journal, is_inherited: bool) -> Result<(), StoreError> {
        self.durable.records.health()?;
        let mut scan = journal.scan().await?;
        while let Some(page) = scan.next_page::<Debt>().await? {
            for some in page.chunks(BOOKED_TOGETHER) {
                let booked = some.iter().map(|entry| self.book(journal, entry, is_inherited));
                join_all(booked).await.into_iter().collect::<Result<(), _>>()?;
            }
        }
        Ok(())
    }

    /// The requests that were open in an inherited journal stand as they were admitted.
    async fn book(
        &self,
        journal: &Journal,
        (name, debt): &(Name, Debt),
        is_inherited: bool,
    ) -> Result<(), StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        let amount = if is_inherited { debt.total() } else { debt.ended };
        let likely = [debt.book, debt.mark()];
        if records.commit(now, &likely, |tx| debt.book_up_to(tx, amount)).await? {
            self.durable.census.add(debt.book.shelf);
        }
        let strike_off = |tx: &mut Transaction<'_>| {
            let latest = tx.get::<Debt>(*name)?;
            let is_paid = latest.is_some_and(|it| is_inherited || it.is_closed_at(amount));
            is_paid.then(|| tx.delete(*name));
            Ok(is_paid)
        };
        if journal.commit(strike_off).await? {
            journal.debts.fetch_sub(usize::from(!is_inherited), Relaxed);
            self.arrears.shares.spend(
                debt,
                amount,
                records.instances(),
                self.store_time(debt.book),
            );
            let forget = |tx: &mut Transaction<'_>| {
                tx.delete(debt.mark());
                Ok(())
            };
            let _expires_otherwise = records.commit(now, &[debt.mark()], forget).await;
        }
        Ok(())
    }
}
