//! The common charge, in few steps: known keys with room, on a store in this process, for a request
//! that nothing can amend or refuse afterwards. It needs no receipt. All else is a [`Case`](super::Case).

use smallvec::SmallVec;
use tidegate_core::quota::Plan;
use tidegate_policy::OnStoreError;

use super::{Book, Calendar, Quotas, label::relabel, plan};
use crate::{
    engine::{Check, Decision, Manner, Posting, Target},
    stages::identify::Resolver,
    store::records::{Commit, Transaction},
};

impl Quotas {
    /// Charges every quota and gives the wait for the store, or charges none. If the wait fails,
    /// nothing was charged either.
    pub fn charge_plainly(
        &self,
        decision: &mut Decision<'_>,
        values: &Resolver<'_>,
    ) -> Option<Commit> {
        if !is_last_word(decision) {
            return None;
        }
        let mut charged = SmallVec::<[_; 2]>::new();
        let work = |tx: &mut Transaction<'_>| {
            charged.clear();
            for (index, check) in decision.checks.iter().enumerate() {
                let Some(quota) = check.rule.quota() else { continue };
                let (name, plan) = (Book::name(check.state, &check.key), plan(&check.terms));
                let Some(mut book) = tx.get::<Book>(name)? else { return Ok(false) };
                let closed = book.catch_up(tx.now(), &plan, &Calendar::new(quota, check.anchor));
                if closed.is_some()
                    || check.cost > book.account.room(&plan)
                    || !is_plain(check, &plan)
                {
                    return Ok(false);
                }
                relabel(&mut book.label, check.rule, &check.key, values);
                book.account.charge(check.cost, &plan);
                charged.push((index, name, book));
            }
            charged.iter_mut().for_each(|(_, name, book)| book.save(tx, *name, None));
            Ok(true)
        };
        let Ok((true, commit)) = self.durable.records.try_transact(decision.now, work)? else {
            return None;
        };
        for (index, _, book) in &charged {
            let check = &mut decision.checks[*index];
            (check.reading, check.period) = book.reading();
        }
        Some(commit)
    }
}

fn is_last_word(decision: &Decision<'_>) -> bool {
    decision.manner == Manner::Check
        && decision.refusal.is_none()
        && decision.once.is_none()
        && !decision.may_be_withdrawn
        && !decision.undo.holds_a_place()
        && !matches!(decision.target, Target::Downstream(_))
        && decision.generation.guards.of(decision.target).is_none()
        && !decision.has_something_to_settle()
}

/// A quota that goes on without its store has to note how much room each key has left.
fn is_plain(check: &Check<'_>, plan: &Plan) -> bool {
    let notes_room =
        check.terms.on_store_error == OnStoreError::Local && plan.max_overage != u64::MAX;
    check.posting == Posting::Asked && !notes_room
}
