//! A request's quota charges, as its permit carries them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};
use tokio::sync::oneshot;

use super::{
    Quotas,
    arrears::Unbooked,
    hold::{self, Wish},
    line::{Ending, Line, State},
};
use crate::{
    Outcome, PermitError, PermitId,
    store::{
        StoreError, random,
        records::{Abort, Kind, Life, Name, Shelf, Stored, Transaction},
    },
};

/// Dropped, it gives everything back, unless it was told to [`stand`](Self::stand).
pub(crate) struct Tab {
    quotas: Arc<Quotas>,
    /// Charges that only this process can amend.
    pub(super) lines: Vec<Line>,
    /// Charges that the store could not take. They are booked when the request has ended.
    pub(super) unbooked: Vec<Unbooked>,
    /// The permit's id, if it was decided already: that of its hold, or one that a replay repeats.
    pub id: Option<PermitId>,
    /// How long what is on record stays open.
    pub ttl: Micros,
    /// Whether a quota holds something, as opposed to only having its charge on record.
    pub(super) is_held: bool,
    /// Whether a status can give back some of what is on record.
    pub(super) record_heeds_status: bool,
    pub(super) replay: Option<Name>,
    /// A crash brings back the tabs of the last clean stop, and this says which have ended since.
    resumed: Option<Box<Mark>>,
    /// Whether this process is still the one to end what is on record.
    minds_record: bool,
    stands: bool,
    /// Each ends when the store has answered a change that this tab began.
    changes: Vec<oneshot::Receiver<()>>,
}

/// A parked tab, as it waits out a restart.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeptTab {
    lines: Vec<Line>,
    replay: Option<Name>,
}

impl Tab {
    pub(super) fn new(quotas: Arc<Quotas>) -> Self {
        Self {
            quotas,
            lines: Vec::new(),
            unbooked: Vec::new(),
            id: None,
            ttl: 0,
            is_held: false,
            record_heeds_status: false,
            replay: None,
            resumed: None,
            minds_record: true,
            stands: false,
            changes: Vec::new(),
        }
    }

    /// The tab of a replayed admission, which can end the first one's hold.
    pub fn replayed(quotas: &Arc<Quotas>, id: PermitId) -> Self {
        let mut tab = Self::new(Arc::clone(quotas));
        (tab.id, tab.is_held, tab.record_heeds_status) = (Some(id), id.hold.is_some(), true);
        tab
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn stand(&mut self) {
        self.stands = true;
    }

    /// Leaves what is on record to whoever has the permit's id.
    pub fn park(&mut self) {
        self.minds_record = false;
        self.lines.shrink_to_fit();
        self.unbooked.iter_mut().for_each(Unbooked::park);
    }

    pub fn is_all_on_record(&self) -> bool {
        self.id.is_some_and(|id| id.hold.is_some())
            && self.lines.is_empty()
            && self.unbooked.is_empty()
    }

    /// At a clean stop, books what is unbooked as it stands, and gives what else is in memory alone.
    pub fn keep(&mut self) -> Option<KeptTab> {
        self.end_unbooked();
        (!self.lines.is_empty() || self.replay.is_some())
            .then(|| KeptTab { lines: self.lines.clone(), replay: self.replay })
    }

    /// The tab of the permit `id`, which was kept to last `until` then.
    pub fn resumed(quotas: &Arc<Quotas>, kept: KeptTab, id: PermitId, until: Micros) -> Self {
        let mut tab = Self::new(Arc::clone(quotas));
        let name = Name { shelf: MARKS, ..hold::name(0, id.secret) };
        (tab.lines, tab.replay, tab.resumed) =
            (kept.lines, kept.replay, Some(Box::new(Mark { name, until })));
        tab
    }

    /// Ends a parked tab, and waits until the store has answered.
    pub async fn end(mut self, ending: &Ending) {
        self.amend(ending);
        self.stand();
        self.stored().await;
    }

    /// Applies `outcome`. A hold stays open for its true cost, unless this has one or `is_last`.
    pub fn settle(&mut self, outcome: &Outcome, is_last: bool) {
        let ending = Ending::of(State::Settled, outcome);
        self.amend(&ending);
        if is_last || !self.is_held || outcome.cost.is_some() || !outcome.attributes.is_empty() {
            self.tell_record(ending);
        } else if self.record_heeds_status && outcome.status.is_some() {
            self.tell_record(Ending::of(State::Open, outcome));
        }
    }

    /// Waits until the store has answered for what [`settle`](Self::settle) changed.
    pub async fn stored(&mut self) {
        while let Some(change) = self.changes.pop() {
            let _either_way = change.await;
        }
    }

    fn begin_change(&mut self) -> oneshot::Sender<()> {
        let (tried, change) = oneshot::channel();
        self.changes.push(change);
        tried
    }

    fn tell_record(&mut self, ending: Ending) {
        let Some(PermitId { hold: Some(tag), secret }) = self.id.filter(|_| self.minds_record)
        else {
            return;
        };
        self.minds_record = ending.state == State::Open;
        let is_work = ending.cost.is_some() || !ending.named_costs.is_empty();
        let (quotas, wish) = (Arc::clone(&self.quotas), Wish::End(ending));
        let (tried, ended_at) = (self.begin_change(), quotas.durable.clock.now());
        self.quotas.durable.start(async move {
            let end = || async {
                let answer = quotas.change_hold(hold::name(tag, secret), &wish, ended_at).await?;
                if is_work && answer == Err(PermitError::Released) {
                    tracing::warn!(
                        "a request ended after its hold was released, and is not charged"
                    );
                }
                Ok(())
            };
            quotas.durable.try_then_insist("the end of a hold", tried, end).await;
        });
    }

    fn amend(&mut self, ending: &Ending) {
        self.unbooked.iter_mut().for_each(|charge| charge.amend(ending));
        let is_given_back = ending.state == State::Cancelled
            || self.lines.iter().any(|line| line.frees_its_key(ending));
        let replay = self.replay.take_if(|_| is_given_back);
        let mut changed = Vec::new();
        for line in &mut self.lines {
            if let Some(cost) = line.change(ending) {
                changed.push(line.clone());
                line.charged = cost;
            }
        }
        let Some(tag) = changed.first().map(|line| line.book.tag).or(replay.map(|name| name.tag))
        else {
            return;
        };
        let (quotas, ending) = (Arc::clone(&self.quotas), ending.clone());
        let once = self.resumed.as_deref().copied().or_else(|| quotas.mark(tag));
        let tried = self.begin_change();
        self.quotas.durable.start(async move {
            let amend = |tx: &mut Transaction<'_>| {
                replay.into_iter().for_each(|name| tx.delete(name));
                changed.iter().try_for_each(|line| line.clone().apply(tx, &ending))
            };
            let books: Vec<_> = changed.iter().map(|line| line.book).collect();
            let commit = || quotas.commit_once(once, &books, amend);
            quotas.durable.try_then_insist("a refund or a true cost", tried, commit).await;
        });
    }

    fn end_unbooked(&mut self) {
        self.unbooked.drain(..).for_each(|charge| self.quotas.end_unbooked(charge));
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        if !self.stands {
            self.amend(&Ending::bare(State::Cancelled));
            self.tell_record(Ending::bare(State::Cancelled));
        } else if !self.is_held {
            self.tell_record(Ending::bare(State::Settled));
        }
        self.end_unbooked();
    }
}

const MARKS: Shelf = Shelf::new(Kind::Hold, 1);
/// Longer than a change is tried again.
const MARKED_FOR: Micros = 3_600 * SECOND;

/// Where a change that may be asked for twice leaves its proof, and until when at least.
#[derive(Clone, Copy)]
struct Mark {
    name: Name,
    until: Micros,
}

#[derive(Serialize, Deserialize)]
struct Done;

impl Stored for Done {
    const WHAT: &'static str = "mark of a change";
    const VERSION: u8 = 1;
}

impl Quotas {
    /// A new mark, if the store may lose an answer. Only one across a network does.
    fn mark(&self, tag: u64) -> Option<Mark> {
        let random = || u64::from_le_bytes(random());
        let mark = || Mark { name: MARKS.name(tag, random(), random()), until: 0 };
        self.durable.records.is_shared().then(mark)
    }

    /// Commits `change` unless an earlier call with the same `once` has.
    async fn commit_once(
        &self,
        once: Option<Mark>,
        likely: &[Name],
        change: impl Fn(&mut Transaction<'_>) -> Result<(), Abort>,
    ) -> Result<(), StoreError> {
        let likely = [likely, once.map(|mark| mark.name).as_slice()].concat();
        let unless_done = |tx: &mut Transaction<'_>| {
            if let Some(Mark { name, until }) = once {
                if tx.get::<Done>(name)?.is_some() {
                    return Ok(());
                }
                tx.put(name, &Done, Life::until(until.max(tx.now() + MARKED_FOR)));
            }
            change(tx)
        };
        self.durable.records.commit(self.durable.clock.now(), &likely, unless_done).await
    }
}
