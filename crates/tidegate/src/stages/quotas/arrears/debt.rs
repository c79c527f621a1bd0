//! What one key has been admitted in one period without the store, with all that it takes to book it.

use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};
use serde::{Deserialize, Serialize};
use tidegate_core::{
    Micros,
    calendar::{Anchor, Period},
    quota::{Account, Plan, Receipt},
};

use crate::{
    stages::quotas::{Ask, Book, Calendar, KEPT_FOR, Page, stored::StoredPlan},
    store::{
        StoreError, random,
        records::{Abort, Kind, Life, Name, Shelf, Stored, Transaction},
    },
};

pub const DEBTS: Shelf = Shelf::new(Kind::Debt, 0);
const MARKS: Shelf = Shelf::new(Kind::Debt, 1);

#[derive(Serialize, Deserialize)]
pub struct Debt {
    id: [u64; 2],
    pub book: Name,
    /// When the first of its requests was admitted.
    since: Micros,
    terms: Terms,
    /// The true costs of the requests that have ended. It only grows.
    pub ended: u64,
    /// What the others were admitted at, and how many they are.
    open: u64,
    open_requests: u64,
}

impl Stored for Debt {
    const WHAT: &'static str = "charge made during an outage";
    const VERSION: u8 = 1;
}

/// In the store: how much of one debt has been booked.
#[derive(Default, Serialize, Deserialize)]
struct Booked(u64);

impl Stored for Booked {
    const WHAT: &'static str = "mark of a late charge";
    const VERSION: u8 = 1;
}

/// The policy may have changed by the time of booking, so a debt carries its own.
#[derive(Serialize, Deserialize)]
struct Terms {
    label: String,
    #[serde(with = "StoredPlan")]
    plan: Plan,
    #[serde(with = "StoredPeriod")]
    period: Period,
    /// A name, or else an offset in seconds.
    zone: Result<String, i32>,
    anchor: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Period")]
enum StoredPeriod {
    Hour,
    Day,
    Week,
    Month,
    Year,
    Never,
}

impl Terms {
    fn of(ask: &Ask) -> Self {
        let Calendar { period, zone, anchor } = &ask.calendar;
        let offset = zone.to_offset(Timestamp::UNIX_EPOCH).seconds();
        Self {
            label: ask.label.clone(),
            plan: ask.plan,
            period: *period,
            zone: zone.iana_name().map(str::to_owned).ok_or(offset),
            anchor: anchor.to_string(),
        }
    }

    fn calendar(&self) -> Option<Calendar> {
        let zone = match &self.zone {
            Ok(name) => TimeZone::get(name).ok()?,
            Err(seconds) => TimeZone::fixed(Offset::from_seconds(*seconds).ok()?),
        };
        let anchor = Anchor::parse(&self.anchor, self.period, &zone)?;
        Some(Calendar { period: self.period, zone, anchor })
    }
}

impl Debt {
    /// The name in a journal of the debt that `ask` adds to at `now`.
    pub fn name(Ask { book, calendar, .. }: &Ask, now: Micros) -> Name {
        DEBTS.name(book.shelf.0, book.key, book.part ^ calendar.around(now).end)
    }

    pub fn new(ask: &Ask, since: Micros) -> Self {
        let id = [random(), random()].map(u64::from_le_bytes);
        let (book, terms) = (ask.book, Terms::of(ask));
        Self { id, book, since, terms, ended: 0, open: 0, open_requests: 0 }
    }

    pub fn begin(&mut self, ask: &Ask) {
        self.terms = Terms::of(ask);
        self.open = self.open.saturating_add(ask.cost);
        self.open_requests += 1;
    }

    pub fn end(&mut self, admitted_at: u64, true_cost: u64) {
        self.open = self.open.saturating_sub(admitted_at);
        self.open_requests -= 1;
        self.ended = self.ended.saturating_add(true_cost);
    }

    pub fn total(&self) -> u64 {
        self.ended.saturating_add(self.open)
    }

    pub fn is_closed_at(&self, amount: u64) -> bool {
        self.open_requests == 0 && self.ended == amount
    }

    /// The most that the key may use in the debt's period, if there is a most, and when that ends.
    pub fn ceiling(&self) -> Option<(u64, Micros)> {
        let Plan { limit, max_overage, .. } = self.terms.plan;
        let calendar = self.terms.calendar().filter(|_| max_overage != u64::MAX)?;
        Some((limit.saturating_add(max_overage), calendar.around(self.since).end))
    }

    pub fn mark(&self) -> Name {
        MARKS.name(self.book.tag, self.id[0], self.id[1])
    }

    /// Charges as much of `amount` as has not been, and says whether that opened an account.
    pub fn book_up_to(&self, tx: &mut Transaction<'_>, amount: u64) -> Result<bool, Abort> {
        let Booked(booked) = tx.get(self.mark())?.unwrap_or_default();
        if amount <= booked {
            return Ok(false);
        }
        let unknown = || StoreError::Unavailable("a journalled charge has no calendar".into());
        let calendar = self.terms.calendar().ok_or_else(|| Abort::Failed(unknown()))?;
        let known = tx.get::<Book>(self.book)?;
        let (is_new, mut book) = (known.is_none(), known.unwrap_or_default());
        book.relabel(&self.terms.label);
        let (cost, plan, time) = (amount - booked, &self.terms.plan, self.since.min(tx.now()));
        // A period with no end begins when its key is first seen, and takes in all that came before.
        let page = if time >= book.account.current.span.start || calendar.period == Period::Never {
            let closed = book.catch_up(time, plan, &calendar);
            book.account.charge(cost, plan);
            closed
        } else {
            let mut page = self.page_at(tx, &mut book, time, &calendar)?;
            book.account.amend(Some(&mut page.usage), &Receipt::default(), 0, cost, plan);
            Some(page)
        };
        book.save(tx, self.book, page.as_ref());
        tx.put(self.mark(), &Booked(amount), Life::until(tx.now() + KEPT_FOR));
        Ok(is_new)
    }

    /// The page of the closed period around `time`. If the store saw nothing of the key in that
    /// period, it is a new one, put in its place among the others.
    fn page_at(
        &self,
        tx: &mut Transaction<'_>,
        book: &mut Book,
        time: Micros,
        calendar: &Calendar,
    ) -> Result<Page, Abort> {
        let (mut later, mut previous) = (None::<Page>, book.last_page);
        let mut before = Account::default();
        while let Some(start) = previous
            && let Some(page) = tx.get::<Page>(Page::name(self.book, start))?
        {
            if time >= page.usage.span.end {
                before.current = page.usage;
                break;
            } else if time >= start {
                return Ok(page);
            }
            (previous, later) = (page.previous, Some(page));
        }
        before.catch_up(time, &self.terms.plan, |time| calendar.around(time));
        let mut usage = before.current;
        let next = later.as_ref().map_or(&book.account.current, |page| &page.usage);
        usage.span.end = usage.span.end.min(next.span.start);
        *later.as_mut().map_or(&mut book.last_page, |page| &mut page.previous) =
            Some(usage.span.start);
        book.save(tx, self.book, later.as_ref());
        Ok(Page { usage, label: book.label.clone(), previous })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::records::fixture;

    #[test]
    fn format_1_is_still_read() {
        let bytes =
            b"\x01\x01\x02\x03\x04\x05\x06\x07\x04acme\x08\x09\x01\x03\x00\x03UTC\x01-\x0a\x0b\x01";
        let debt: Debt = fixture(bytes);
        assert_eq!((debt.id, debt.book, debt.since), ([1, 2], Shelf(3).name(4, 5, 6), 7));
        assert_eq!((debt.ended, debt.open, debt.open_requests), (10, 11, 1));
        let Terms { label, plan, period, zone, anchor } = debt.terms;
        assert_eq!((plan.limit, plan.max_overage, plan.rollover), (8, 9, true));
        assert_eq!(
            (&*label, period, zone, &*anchor),
            ("acme", Period::Month, Ok("UTC".into()), "-")
        );
        assert_eq!(fixture::<Booked>(b"\x01\xac\x02").0, 300);
    }
}
