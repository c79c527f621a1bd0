//! What each key used, period by period: the lines of an invoice.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use ahash::AHashSet;
use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use tidegate_core::{
    Micros,
    calendar::{midnight, timestamp},
    quota::Usage,
};
use tidegate_policy::{Period, Rule};

use super::{Admin, AdminError, Shown, invalid, subject::Subject};
use crate::{
    Fingerprint,
    stages::{
        identify::{Fault, Key},
        quotas::{Book, KEPT_FOR, PAGES_SHELVED_BY, Page, SEPARATOR},
    },
    store::records::{Name, Records, Scan, Shelf},
};

/// What one key used of a quota in one period.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct UsageRow {
    /// The key.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub key: Shown,
    /// When the period began, in RFC 3339 with the quota's own offset.
    pub period_start: String,
    /// When it ends, if it does.
    pub period_end: Option<String>,
    /// The plan's limit when the key was last seen in the period.
    pub limit: u64,
    /// What rolled over from the period before.
    pub carried: u64,
    /// Everything that was charged, grants and overage included.
    pub used: u64,
    /// How much of that was taken from grants.
    pub from_grants: u64,
    /// How much of it is overage.
    pub overage: u64,
    /// What open holds have reserved besides. It may yet be added to `used`.
    pub held: u64,
    /// How many requests were refused.
    pub refused: u64,
}

/// The rows of one quota, a page at a time and in no order. Each key and period comes once.
pub struct UsageExport {
    columns: Vec<String>,
    zone: TimeZone,
    records: Arc<Records>,
    now: Micros,
    wanted: Wanted,
    /// Values that a row's key must have.
    only: Shown,
    ready: Vec<UsageRow>,
    books: Option<Scan>,
    pages: Option<Scan>,
    page_shelves: VecDeque<Shelf>,
    /// A period may close during the export, and a scan may meet a record twice.
    seen: AHashSet<(u64, u64)>,
}

enum Wanted {
    Current,
    StartingIn(Range<Micros>),
}

impl Wanted {
    fn includes(&self, usage: &Usage, now: Micros) -> bool {
        !usage.is_blank()
            && match self {
                Self::Current => now < usage.span.end,
                Self::StartingIn(range) => range.contains(&usage.span.start),
            }
    }
}

impl Admin {
    /// The usage of `quota`.
    ///
    /// `period` is a year, month, day or hour of the quota's calendar, such as `2027-02`, and selects
    /// the periods that *start* in it; or it is `all`. Without one, each key's current period is given,
    /// or every period of the one key that `subject` names. A subject that is part of a key selects
    /// the keys that have it.
    ///
    /// # Errors
    /// See [`AdminError`].
    pub async fn usage(
        &self,
        quota: &str,
        period: Option<&str>,
        subject: &[(&str, &str)],
    ) -> Result<UsageExport, AdminError> {
        let rule = self.quota(quota)?;
        let (settings, now) = (rule.quota().expect("it is a quota"), self.now());
        let (one_key, only) = match subject {
            [] => (None, Shown::new()),
            _ => self.read(subject, |it| select(rule, it)).await?,
        };
        let wanted = match period.map(str::trim) {
            None if one_key.is_none() => Wanted::Current,
            None | Some("all") => Wanted::StartingIn(0..Micros::MAX),
            Some(_) if settings.period == Period::Never => {
                return Err(invalid(format!("`{quota}` has no periods")));
            }
            Some(text) => {
                Wanted::StartingIn(named_time(text, &settings.timezone).ok_or_else(|| {
                    invalid("a period is written 2027, 2027-02, 2027-02-10, 2027-02-10T14 or all")
                })?)
            }
        };
        self.shared.quotas.sweep().await?;
        let books = Book::shelf(self.generation.state(rule));
        let mut export = UsageExport {
            columns: self.columns(rule),
            zone: settings.timezone.clone(),
            records: Arc::clone(&self.shared.records),
            now,
            wanted,
            only,
            ready: Vec::new(),
            books: None,
            pages: None,
            page_shelves: VecDeque::new(),
            seen: AHashSet::new(),
        };
        if let Some(key) = one_key {
            export.read_one_key(Book::name(self.generation.state(rule), &key)).await?;
            return Ok(export);
        }
        // Accounts first: a period that closes meanwhile is then found among the pages.
        export.books = Some(export.records.scan(now, books).await?);
        if let Wanted::StartingIn(range) = &export.wanted {
            let (first, last) =
                (range.start.max(now.saturating_sub(2 * KEPT_FOR)), range.end.min(now));
            let shelves = first / PAGES_SHELVED_BY..=last / PAGES_SHELVED_BY;
            export.page_shelves =
                shelves.map(|index| Page::shelf(books, index * PAGES_SHELVED_BY)).collect();
        }
        Ok(export)
    }

    pub(super) fn columns(&self, rule: &Rule) -> Vec<String> {
        rule.key.iter().map(|&id| self.generation.policy.attributes[id].name.to_string()).collect()
    }
}

/// The one key that a subject names or, if it names only some of a key's attributes, their values.
fn select(rule: &Rule, subject: &Subject<'_>) -> Result<(Option<Key>, Shown), Fault> {
    let mut given = Shown::new();
    // A default would narrow the invoice to the keys that happen to have it.
    for &id in rule.key.iter().filter(|&&id| !subject.is_left_to_default(id)) {
        match subject.key_of(&[id]) {
            Err(Fault::Missing(_)) => {}
            named => given.extend(named?.shown),
        }
    }
    if (1..rule.key.len()).contains(&given.len()) {
        return Ok((None, given));
    }
    Ok((Some(subject.key(rule)?.key), Shown::new()))
}

impl UsageExport {
    /// The names of the key's attributes, in the policy's order.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The next rows, which may be none, or `None` at the end.
    ///
    /// # Errors
    /// The store failed. The rows so far are then not all there are.
    pub async fn next_page(&mut self) -> Result<Option<Vec<UsageRow>>, AdminError> {
        if let Some(scan) = &mut self.books {
            match scan.next_page::<Book>().await? {
                Some(books) => {
                    books.into_iter().for_each(|(name, book)| self.add_book(name, &book))
                }
                None => self.books = None,
            }
        } else if let Some(scan) = &mut self.pages {
            match scan.next_page::<Page>().await? {
                Some(pages) => pages
                    .into_iter()
                    .for_each(|(name, page)| self.add(name, &page.label, &page.usage)),
                None => self.pages = None,
            }
        } else if let Some(shelf) = self.page_shelves.pop_front() {
            self.pages = Some(self.records.scan(self.now, shelf).await?);
        } else if self.ready.is_empty() {
            return Ok(None);
        }
        Ok(Some(std::mem::take(&mut self.ready)))
    }

    /// All the rows at once, by key and then by period.
    ///
    /// # Errors
    /// The store failed.
    pub async fn collect(mut self) -> Result<Vec<UsageRow>, AdminError> {
        let mut rows = Vec::new();
        while let Some(page) = self.next_page().await? {
            rows.extend(page);
        }
        UsageRow::sort(&mut rows, &self.columns);
        Ok(rows)
    }

    async fn read_one_key(&mut self, name: Name) -> Result<(), AdminError> {
        let Some(book) = self.records.get::<Book>(self.now, name).await? else { return Ok(()) };
        self.add_book(name, &book);
        let earliest =
            if let Wanted::StartingIn(range) = &self.wanted { range.start } else { Micros::MAX };
        let mut next = book.last_page;
        while let Some(name) =
            next.filter(|&start| start >= earliest).map(|start| Page::name(name, start))
        {
            let Some(page) = self.records.get::<Page>(self.now, name).await? else { break };
            self.add(name, &page.label, &page.usage);
            next = page.previous;
        }
        self.ready.reverse();
        Ok(())
    }

    fn add_book(&mut self, name: Name, book: &Book) {
        self.add(
            Page::name(name, book.account.current.span.start),
            &book.label,
            &book.account.current,
        );
    }

    fn add(&mut self, page: Name, label: &str, usage: &Usage) {
        if self.wanted.includes(usage, self.now) {
            let fingerprint =
                Fingerprint(u128::from(page.key) << 64 | u128::from(page.part ^ usage.span.start));
            let label = if label.is_empty() { &fingerprint.to_string() } else { label };
            let values = label.split(SEPARATOR).chain(std::iter::repeat("")).map(String::from);
            let key: Shown = self.columns.iter().cloned().zip(values).collect();
            let is_selected = self.only.iter().all(|(name, value)| key.get(name) == Some(value));
            if is_selected && self.seen.insert((page.key, page.part)) {
                self.ready.push(UsageRow::new(key, usage, &self.zone));
            }
        }
    }
}

impl UsageRow {
    /// Orders rows by the values of these attributes, and then by period.
    #[doc(hidden)]
    pub fn sort(rows: &mut [Self], columns: &[String]) {
        rows.sort_by_cached_key(|row| {
            let key: Vec<_> = columns.iter().map(|name| row.key.get(name).cloned()).collect();
            (key, row.period_start.parse::<Timestamp>().ok())
        });
    }

    pub(super) fn new(key: Shown, usage: &Usage, zone: &TimeZone) -> Self {
        let local = |time| {
            format!("{:.0}", timestamp(time).display_with_offset(zone.to_offset(timestamp(time))))
        };
        Self {
            key,
            period_start: local(usage.span.start),
            period_end: usage.span.ends().then(|| local(usage.span.end)),
            limit: usage.limit,
            carried: usage.carried,
            used: usage.used(),
            from_grants: usage.settled_granted(),
            overage: usage.settled_overage(),
            held: usage.held,
            refused: usage.refused,
        }
    }
}

/// The time that `2027`, `2027-02`, `2027-02-10` or `2027-02-10T14` covers in `zone`.
fn named_time(text: &str, zone: &TimeZone) -> Option<Range<Micros>> {
    let numbers = text
        .split(['-', '/', 'T', ' '])
        .map(|part| part.parse::<i16>().ok())
        .collect::<Option<Vec<_>>>()?;
    let small = |index: usize| i8::try_from(*numbers.get(index).unwrap_or(&1)).ok();
    let first =
        Date::new(*numbers.first().filter(|year| **year >= 1970)?, small(1)?, small(2)?).ok()?;
    let length = match numbers.len() {
        1 => 1.year(),
        2 => 1.month(),
        3 => 1.day(),
        4 => {
            let start = first.to_datetime(jiff::civil::Time::new(small(3)?, 0, 0, 0).ok()?);
            let at = |time| u64::try_from(zone.to_timestamp(time).ok()?.as_microsecond()).ok();
            return Some(at(start)?..at(start.checked_add(1.hour()).ok()?)?);
        }
        _ => return None,
    };
    Some(midnight(first, zone)..midnight(first.checked_add(length).ok()?, zone))
}
