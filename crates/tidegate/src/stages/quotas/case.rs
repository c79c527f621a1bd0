//! Taking one request through its quotas, partition by partition. See `hold` for why that is safe.

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_core::{Micros, SECOND};

use super::{
    Quotas,
    ask::Ask,
    hold::{self, BRANCH_PATIENCE, Hold, Root},
    judge::{Finding, Findings, Hearing},
    line::{Ending, Line, State},
    tab::Tab,
};
use crate::{
    PermitId,
    stages::idempotency::{First, Once},
    store::{
        StoreError,
        records::{Abort, Life, Name, Transaction},
    },
};

/// How long charges that are on record, but not held, can still be amended.
const DEFAULT_TTL: Micros = 60 * SECOND;

/// One request before its quotas.
pub struct Case {
    pub quotas: Arc<Quotas>,
    pub asks: Vec<Ask>,
    pub now: Micros,
    /// How long the request waits before its work begins.
    pub wait: Micros,
    /// How long its slots last, if it has any. What is on record stays open as long.
    pub ttl_of_slots: Option<Micros>,
    pub is_peek: bool,
    pub is_refused: bool,
    /// Whether its end will be told by another process, which may ask another instance.
    pub is_settled_remotely: bool,
    pub once: Option<Box<Once>>,
}

pub struct Ruling {
    pub asks: Vec<Ask>,
    /// In the order of the asks.
    pub findings: Findings,
    pub tab: Tab,
    /// What was stored under the request's idempotency key by a repeat that overtook it.
    pub first: Option<Box<First>>,
    /// Whether the idempotency key could not be looked up or stored.
    pub once_failed: bool,
}

/// What one transaction of a case did.
#[derive(Default)]
struct Step {
    findings: Findings,
    /// The lines that were not put on record.
    lines: Vec<Line>,
    is_charged: bool,
    is_on_record: bool,
    /// Nothing was done, since expired holds should be given back first.
    wants_sweep: bool,
    is_too_late: bool,
    first: Option<Box<First>>,
}

/// How a case is laid out over the store.
struct Layout {
    /// The asks of each partition. The last one has the root, and may be empty.
    parts: SmallVec<[std::ops::Range<usize>; 1]>,
    /// The root's name, if anything may go on record.
    root: Option<(PermitId, Name)>,
    records_all: bool,
    ttl: Micros,
}

impl Case {
    pub async fn rule(mut self) -> Ruling {
        let layout = self.lay_out();
        let mut ruling = Ruling {
            asks: Vec::new(),
            findings: Findings::new(),
            tab: Tab::new(Arc::clone(&self.quotas)),
            first: None,
            once_failed: false,
        };
        let is_shared = self.quotas.durable.records.is_shared();
        let memo = is_shared.then(|| self.quotas.storms.memo(&self)).flatten();
        if let Some(findings) =
            memo.and_then(|memo| self.quotas.storms.recall(memo, &self.asks, self.now))
        {
            ruling.findings = findings;
        } else if let Err(error) = self.take_steps(&layout, &mut ruling).await {
            Box::pin(self.do_without_the_store(&error, &mut ruling)).await;
        } else if let Some(memo) = memo.filter(|_| self.is_refused) {
            self.quotas.storms.remember(memo, &ruling.findings, self.now);
        }
        ruling.asks = self.asks;
        ruling
    }

    fn lay_out(&mut self) -> Layout {
        let records = &self.quotas.durable.records;
        let last_tag = self
            .once
            .as_ref()
            .map_or_else(|| self.asks[self.asks.len() - 1].book.tag, |once| once.name.tag);
        let place = |ask: &Ask| {
            Some(records.partition(ask.book.tag)).filter(|&it| it != records.partition(last_tag))
        };
        self.asks.sort_by_key(|ask| std::cmp::Reverse(place(ask)));
        let mut parts = SmallVec::new();
        let mut start = 0;
        for part in
            self.asks.chunk_by(|a, b| place(a) == place(b)).filter(|part| place(&part[0]).is_some())
        {
            parts.push(start..start + part.len());
            start += part.len();
        }
        parts.push(start..self.asks.len());

        let records_all = parts.len() > 1 || self.is_settled_remotely;
        let ttl = self.ttl();
        let root = (records_all || ttl.is_some()).then(|| {
            let id = PermitId { hold: Some(last_tag), ..PermitId::random() };
            (id, hold::name(last_tag, id.secret))
        });
        Layout { parts, root, records_all, ttl: ttl.or(self.ttl_of_slots).unwrap_or(DEFAULT_TTL) }
    }

    /// The shortest hold's. One in shadow never cuts short what an enforced rule keeps open.
    fn ttl(&self) -> Option<Micros> {
        let of = |enforced| self.asks.iter().filter(move |ask| ask.enforced == enforced);
        let shortest = |enforced| of(enforced).filter_map(|ask| ask.hold_ttl).min();
        let least = self.ttl_of_slots.or(of(true).next().map(|_| DEFAULT_TTL)).unwrap_or(0);
        shortest(true).or_else(|| shortest(false).map(|ttl| ttl.max(least)))
    }

    async fn take_steps(&mut self, layout: &Layout, ruling: &mut Ruling) -> Result<(), StoreError> {
        let mut branches = Vec::new();
        let mut stepped = Ok(());
        for part in 0..layout.parts.len() {
            let is_last = part + 1 == layout.parts.len();
            let step = match self.step(layout, part, &ruling.findings, &branches).await {
                Ok(step) => step,
                Err(error) => {
                    stepped = Err(error);
                    break;
                }
            };
            ruling.findings.extend_from_slice(&step.findings);
            if is_last && step.is_charged {
                self.fill_tab(layout, step, &mut ruling.tab);
                return Ok(());
            }
            self.is_refused |= !step.is_charged && !self.is_peek;
            ruling.first = step.first;
            if step.is_on_record {
                branches.push((part, self.asks[layout.parts[part].start].book.tag));
            }
        }
        // A root whose answer was lost may exist, and then its branches must stay with it.
        if let Some((_, root)) =
            layout.root.filter(|_| !matches!(stepped, Err(StoreError::Unanswered(_))))
        {
            for (part, tag) in branches {
                // Whatever fails here is put right when the branch comes due.
                let _given_back = self.quotas.follow(Name { tag, ..root }, None).await;
                if stepped.is_ok()
                    && ruling.first.is_none()
                    && let Ok(step) = self.step(layout, part, &[], &[]).await
                {
                    ruling.findings[layout.parts[part].clone()].copy_from_slice(&step.findings);
                }
            }
        }
        stepped
    }

    async fn step(
        &self,
        layout: &Layout,
        part: usize,
        earlier: &[Finding],
        branches: &[(usize, u64)],
    ) -> Result<Step, StoreError> {
        let (durable, asks) = (&self.quotas.durable, &self.asks[layout.parts[part].clone()]);
        let once = self.once.as_deref().filter(|_| part + 1 == layout.parts.len());
        let likely: SmallVec<[Name; 2]> =
            asks.iter().map(|ask| ask.book).chain(once.map(|once| once.name)).collect();
        let mut may_sweep = self.quotas.is_sweep_due(self.now);
        loop {
            let work = |tx: &mut Transaction<'_>| {
                self.work(tx, layout, part, earlier, branches, may_sweep)
            };
            let (step, commit) = durable.records.transact(self.now, &likely, work).await?;
            if step.wants_sweep {
                let _decided_without = Box::pin(self.quotas.sweep()).await;
                may_sweep = false;
                continue;
            }
            if step.is_too_late {
                return Err(StoreError::Unavailable("the store answered too slowly".into()));
            }
            for (ask, finding) in
                asks.iter().zip(&step.findings).filter(|_| !self.is_peek && step.first.is_none())
            {
                self.quotas.arrears.note(ask, finding);
                finding.is_new_key.then(|| durable.census.add(ask.book.shelf));
            }
            // A refusal promises nothing, so it does not wait for its count to be written.
            if step.is_charged || step.first.is_some() {
                commit.await?;
            }
            return Ok(step);
        }
    }

    fn work(
        &self,
        tx: &mut Transaction<'_>,
        layout: &Layout,
        part: usize,
        earlier: &[Finding],
        branches: &[(usize, u64)],
        may_sweep: bool,
    ) -> Result<Step, Abort> {
        let is_last = part + 1 == layout.parts.len();
        let once = self.once.as_deref().filter(|_| is_last);
        let asks = &self.asks[layout.parts[part].clone()];
        let mut hearing = Hearing::open(tx, asks, &self.quotas)?;
        let is_late = || self.quotas.durable.clock.now() > self.now + BRANCH_PATIENCE / 2;
        let mut step = Step {
            first: once.map(|once| tx.get(once.name)).transpose()?.flatten().map(Box::new),
            wants_sweep: may_sweep
                && hearing.findings.iter().any(|finding| finding.is_behind_holds),
            is_too_late: !branches.is_empty() && is_late(),
            ..Step::default()
        };
        if self.is_peek || step.wants_sweep || step.is_too_late || step.first.is_some() {
            return Ok(Step { findings: hearing.close(), ..step });
        }
        if self.is_refused || hearing.refuses() {
            hearing.count_refusal(tx);
            return Ok(Step { findings: hearing.close(), ..step });
        }

        let deadline = tx.now() + self.wait + layout.ttl;
        step.lines = hearing.charge(tx, deadline);
        (step.findings, step.is_charged) = (hearing.close(), true);
        if let Some((_, root)) = layout.root {
            let lines: Vec<_> =
                step.lines.extract_if(.., |line| layout.records_all || line.is_held).collect();
            step.is_on_record = !lines.is_empty() || is_last && !branches.is_empty();
            if step.is_on_record && is_last {
                self.root(lines, layout, deadline, branches, &[earlier, &step.findings].concat())
                    .save(tx, root);
            } else if step.is_on_record {
                let name = Name { tag: asks[0].book.tag, ..root };
                tx.put(
                    name,
                    &Hold::Branch { root, lines },
                    Life::due_at(tx.now() + BRANCH_PATIENCE),
                );
            }
        }
        if let Some(once) = once {
            let findings = self.asks.iter().zip(earlier.iter().chain(&step.findings));
            once.store(tx, findings, layout.root.filter(|_| step.is_on_record).map(|(id, _)| id));
        }
        Ok(step)
    }

    fn root(
        &self,
        lines: Vec<Line>,
        layout: &Layout,
        deadline: Micros,
        branches: &[(usize, u64)],
        findings: &[Finding],
    ) -> Root {
        let is_charged =
            |(_, finding): &(&Ask, &Finding)| finding.denial.is_none() && finding.trouble.is_none();
        let mut charged = self.asks.iter().zip(findings).filter(is_charged).map(|(ask, _)| ask);
        let is_held = charged.clone().any(Ask::is_held);
        let releases = charged.any(|ask| ask.enforced && ask.pricing.released_on_expiry);
        Root {
            lines,
            ending: Ending::default(),
            deadline,
            ttl: layout.ttl,
            on_expiry: if releases { State::Released } else { State::Lapsed },
            is_held,
            branches: branches.iter().map(|&(_, tag)| tag).collect(),
            branches_are_behind: false,
            replay: self.once.as_ref().map(|once| once.name),
        }
    }

    fn fill_tab(&self, layout: &Layout, step: Step, tab: &mut Tab) {
        tab.lines = step.lines;
        if let Some(once) = &self.once {
            once.count(&self.quotas.durable);
            (tab.id, tab.replay) = (once.permit, Some(once.name).filter(|_| !step.is_on_record));
        }
        if step.is_on_record {
            (tab.id, tab.ttl) = (layout.root.map(|(id, _)| id), layout.ttl);
            tab.is_held = self.asks.iter().any(Ask::is_held);
            tab.record_heeds_status = self.asks.iter().any(|ask| !ask.pricing.refund_on.is_empty());
        }
    }

    async fn do_without_the_store(&self, error: &StoreError, ruling: &mut Ruling) {
        let takes = !self.is_peek && !self.is_refused && self.once.is_none();
        ruling.once_failed = self.once.is_some();
        (ruling.findings, ruling.tab.unbooked) =
            self.quotas.judge_unaided(&self.asks, error, takes).await;
        self.quotas.note_failure(error, self.now);
    }
}
