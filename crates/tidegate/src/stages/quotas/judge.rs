//! The heart of a quota decision: read the accounts, then charge all of them or none.

use smallvec::SmallVec;
use tidegate_core::{
    Micros,
    meter::{Denial, Reading},
    quota::{Account, Receipt},
};

use super::{
    Quotas,
    ask::Ask,
    book::{Book, Page},
    line::Line,
};
use crate::store::records::{Abort, Transaction};

/// What one quota had to say.
#[derive(Clone, Copy, Default)]
pub struct Finding {
    pub denial: Option<Denial>,
    /// The store could not say, or has no room for another key.
    pub trouble: Option<Trouble>,
    pub reading: Reading,
    /// The length of the period; 0 if it never ends.
    pub window: Micros,
    /// Whether it was denied while holds were open, some of which may have expired.
    pub is_behind_holds: bool,
    /// Whether an account was opened for it.
    pub is_new_key: bool,
    /// The most that the key's next request may cost.
    pub room: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Unreachable,
    TooManyKeys,
}

impl Finding {
    pub fn refuses(&self, ask: &Ask) -> bool {
        self.denial.is_some() && ask.refuses || self.trouble.is_some() && ask.enforced
    }
}

pub type Findings = SmallVec<[Finding; 2]>;

/// The accounts of one request, read and assessed but not yet changed.
pub struct Hearing<'a> {
    asks: &'a [Ask],
    books: SmallVec<[(Book, Option<Page>); 2]>,
    pub findings: Findings,
    now: Micros,
    sweep_every: Micros,
}

impl<'a> Hearing<'a> {
    pub fn open(tx: &mut Transaction<'_>, asks: &'a [Ask], quotas: &Quotas) -> Result<Self, Abort> {
        let (census, sweep_every) = (&quotas.durable.census, quotas.sweep_every());
        let mut hearing = Self {
            asks,
            books: SmallVec::new(),
            findings: Findings::new(),
            now: tx.now(),
            sweep_every,
        };
        for ask in asks {
            let known = tx.get::<Book>(ask.book)?;
            let is_new_key = known.is_none();
            let mut book = known.unwrap_or_default();
            book.relabel(&ask.label);
            let closed = book.catch_up(tx.now(), &ask.plan, &ask.calendar);
            let is_full = is_new_key && !census.has_room(ask.book.shelf, ask.max_keys);
            let denial = denial(&book, ask, tx.now(), sweep_every);
            hearing.findings.push(Finding {
                denial,
                trouble: is_full.then_some(Trouble::TooManyKeys),
                is_behind_holds: denial.is_some() && book.account.current.held > 0,
                is_new_key,
                ..Finding::default()
            });
            hearing.books.push((book, closed));
        }
        Ok(hearing)
    }

    pub fn refuses(&self) -> bool {
        self.findings.iter().zip(self.asks).any(|(finding, ask)| finding.refuses(ask))
    }

    /// Charges every quota that has room, and returns the lines. Holds last until `deadline`.
    pub fn charge(&mut self, tx: &mut Transaction<'_>, deadline: Micros) -> Vec<Line> {
        let mut lines = Vec::with_capacity(self.asks.len());
        for ((ask, (book, closed)), finding) in
            self.asks.iter().zip(&mut self.books).zip(&mut self.findings)
        {
            if finding.denial.is_some() || finding.trouble.is_some() {
                finding.is_new_key = false;
                continue;
            }
            if ask.refund > 0 {
                book.account.amend(None, &Receipt::default(), ask.refund, 0, &ask.plan);
            }
            let receipt = match ask.is_held() {
                true => book.account.reserve(ask.cost, &ask.plan),
                false => book.account.charge(ask.cost, &ask.plan),
            };
            if ask.pricing.released_on_expiry {
                book.released_by = book.released_by.max(deadline);
            }
            book.save(tx, ask.book, closed.as_ref());
            let (is_held, pricing) = (ask.is_held(), ask.pricing.clone());
            lines.push(Line {
                book: ask.book,
                plan: ask.plan,
                receipt,
                charged: ask.cost,
                is_held,
                is_enforced: ask.enforced,
                pricing,
            });
        }
        lines
    }

    /// Counts the refusal with every enforced quota, and charges those that count refusals.
    pub fn count_refusal(&mut self, tx: &mut Transaction<'_>) {
        for ((ask, (book, closed)), finding) in
            self.asks.iter().zip(&mut self.books).zip(&mut self.findings)
        {
            // A flood that another rule turns away must not be able to open accounts.
            let is_worth_an_account = finding.denial.is_some() || ask.counts_rejected;
            if !ask.enforced
                || finding.trouble.is_some()
                || finding.is_new_key && !is_worth_an_account
            {
                finding.is_new_key = false;
                continue;
            }
            book.account.current.refused += 1;
            if ask.counts_rejected {
                book.account.charge(ask.cost.min(book.account.room(&ask.plan)), &ask.plan);
                // The retry has to find room after this charge too.
                finding.denial = denial(book, ask, self.now, self.sweep_every).or(finding.denial);
            }
            book.save(tx, ask.book, closed.as_ref());
        }
    }

    /// The findings, with what each key has left.
    pub fn close(mut self) -> Findings {
        for ((ask, (book, _)), finding) in self.asks.iter().zip(&self.books).zip(&mut self.findings)
        {
            (finding.reading, finding.window) = book.reading();
            finding.room = book.account.room(&ask.plan);
        }
        self.findings
    }
}

fn denial(book: &Book, ask: &Ask, now: Micros, sweep_every: Micros) -> Option<Denial> {
    let (account, cost) = (&book.account, ask.needs());
    let room = account.room(&ask.plan);
    if cost <= room || ask.is_fact {
        return None;
    }
    let by_release = (book.released_by > 0 && cost <= room.saturating_add(account.current.held))
        .then(|| book.released_by.max(now) + sweep_every);
    let by_calendar = account.next_fit(cost, &ask.plan, |time| ask.calendar.around(time));
    Some(match by_release.into_iter().chain(by_calendar).min() {
        Some(time) => Denial::For(time - now),
        None if is_too_costly(account, ask) => Denial::TooCostly,
        None => Denial::Closed,
    })
}

/// Whether the cost would not fit even if nothing had been used.
fn is_too_costly(account: &Account, ask: &Ask) -> bool {
    let whole = [ask.plan.max_overage, account.grants, account.current.granted]
        .into_iter()
        .fold(ask.plan.limit, u64::saturating_add);
    whole > 0 && ask.cost > whole
}
