//! One charge to one quota, and what the end of its request does to it.

use std::sync::Once;

use serde::{Deserialize, Serialize};
use tidegate_core::{
    Micros,
    quota::{Plan, Receipt},
};

use super::{
    ask::Pricing,
    book::Book,
    stored::{StoredPlan, StoredReceipt},
};
use crate::{
    Outcome,
    store::records::{Abort, Name, Transaction},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub book: Name,
    #[serde(with = "StoredPlan")]
    pub plan: Plan,
    #[serde(with = "StoredReceipt")]
    pub receipt: Receipt,
    pub charged: u64,
    pub is_held: bool,
    pub is_enforced: bool,
    pub pricing: Pricing,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Open,
    /// It expired and stands as reserved. Its true cost is still welcome.
    Lapsed,
    /// It expired, and what was to be released has been.
    Released,
    Cancelled,
    Settled,
}

/// All that is known of how a request ended. Lines are brought into line with it, so applying it
/// twice changes nothing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub state: State,
    pub status: Option<u16>,
    pub cost: Option<u64>,
    pub named_costs: Vec<(String, u64)>,
}

impl Ending {
    pub fn bare(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn of(state: State, outcome: &Outcome) -> Self {
        Self {
            state,
            status: outcome.status,
            cost: outcome.cost,
            named_costs: outcome.attributes.clone(),
        }
    }

    /// Logs a true cost that fits none of a request's `lines`, which is a slip that no answer shows.
    pub fn note_stray_cost(&self, lines: &[Line]) {
        static ONCE: Once = Once::new();
        let is_stray = (self.cost.is_some() || !self.named_costs.is_empty())
            && lines.iter().all(|line| line.pricing.told(self).is_none());
        let mut awaited = lines.iter().filter(|it| it.is_held).flat_map(|it| &it.pricing.attribute);
        if let Some(name) = awaited.next().filter(|_| is_stray) {
            ONCE.call_once(|| {
                tracing::warn!("a true cost fits no hold, so the estimates stand; name it, such as `{name}=120`");
            });
        }
    }
}

impl Pricing {
    fn refunds(&self, ending: &Ending) -> bool {
        let is_listed =
            |status| self.refund_on.iter().any(|&(low, high)| (low..=high).contains(&status));
        match ending.state {
            State::Cancelled => true,
            // A hold lapses with such a line only if the line is in shadow.
            State::Released | State::Lapsed if self.released_on_expiry => true,
            _ => ending.status.is_some_and(is_listed),
        }
    }

    /// The true cost that `ending` states for it.
    fn told(&self, ending: &Ending) -> Option<u64> {
        let named =
            ending.named_costs.iter().find(|(name, _)| Some(name) == self.attribute.as_ref());
        named.map(|&(_, cost)| cost).or(ending.cost.filter(|_| self.takes_bare_cost))
    }

    /// What a charge of `charged` comes to, or `None` while that is still open.
    pub fn true_cost(&self, charged: u64, ending: &Ending) -> Option<u64> {
        match ending.state {
            _ if self.refunds(ending) => Some(0),
            State::Open => None,
            _ => Some(self.told(ending).unwrap_or(charged)),
        }
    }
}

impl Line {
    /// Whether `ending` gives it back, so that a repeat of the request is to be charged anew.
    pub fn frees_its_key(&self, ending: &Ending) -> bool {
        self.is_enforced && self.pricing.refunds(ending)
    }

    /// What `ending` changes the charge to, if it changes anything.
    pub fn change(&self, ending: &Ending) -> Option<u64> {
        self.pricing
            .true_cost(self.charged, ending)
            .filter(|&cost| self.is_held || cost != self.charged)
    }

    pub fn apply(&mut self, tx: &mut Transaction<'_>, ending: &Ending) -> Result<(), Abort> {
        let Some(cost) = self.change(ending) else { return Ok(()) };
        Book::amend(tx, self.book, self.receipt.period, |book, closed| match self.is_held {
            true => book.account.settle(closed, &self.receipt, self.charged, cost, &self.plan),
            false => book.account.amend(closed, &self.receipt, self.charged, cost, &self.plan),
        })?;
        (self.charged, self.is_held) = (cost, false);
        Ok(())
    }

    /// Tells the account that its hold now lasts until `deadline`.
    pub fn prolong(&self, tx: &mut Transaction<'_>, deadline: Micros) -> Result<(), Abort> {
        if !(self.is_held && self.pricing.released_on_expiry) {
            return Ok(());
        }
        Book::amend(tx, self.book, self.receipt.period, |book, _| {
            book.released_by = book.released_by.max(deadline)
        })
    }
}
