//! Holds: the lines of a request that has not ended, stored so that any instance can end it.
//!
//! Where a request's quotas lie in several partitions, each but the last gets a *branch*, and the
//! last gets the *root*. Only the root is ever told how the request ended. A branch does as its root
//! says, and gives everything back if the root was never written. So whenever an instance dies,
//! another can finish what it began.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};

use super::{
    Quotas,
    line::{Ending, Line, State},
};
use crate::{
    PermitError, PermitId,
    store::{
        StoreError,
        records::{Abort, Kind, Life, Name, Shelf, Stored, Transaction},
    },
};

/// How long a repeated call still learns how a hold was ended.
const ENDED_KEPT_FOR: Micros = 3_600 * SECOND;
/// How long a hold that expired is remembered for a caller who comes late.
const EXPIRED_KEPT_FOR: Micros = 86_400 * SECOND;
/// How long a branch waits for its root to be written, and a root for its branches to follow.
pub const BRANCH_PATIENCE: Micros = 30 * SECOND;

#[derive(Serialize, Deserialize)]
pub enum Hold {
    Root(Root),
    Branch { root: Name, lines: Vec<Line> },
}

impl Stored for Hold {
    const WHAT: &'static str = "hold";
    const VERSION: u8 = 1;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Root {
    pub lines: Vec<Line>,
    pub ending: Ending,
    pub deadline: Micros,
    /// What an extension adds, unless it says otherwise.
    pub ttl: Micros,
    /// What expiry makes of it, given the lines of its branches too.
    pub on_expiry: State,
    pub is_held: bool,
    /// The tags of its branches.
    pub branches: Vec<u64>,
    pub branches_are_behind: bool,
    /// The stored admission that must not be replayed once the charge has been given back.
    pub replay: Option<Name>,
}

/// What a caller wants of a hold.
#[derive(Clone)]
pub enum Wish {
    /// With [`State::Open`], this only passes on the response's status.
    End(Ending),
    Extend(Option<Micros>),
    /// Only that it expires if its time is up.
    Nothing,
}

pub fn name(tag: u64, secret: u128) -> Name {
    Shelf::new(Kind::Hold, 0).name(tag, (secret >> 64) as u64, secret as u64)
}

impl Root {
    pub fn save(mut self, tx: &mut Transaction<'_>, name: Name) {
        let life = match self.ending.state {
            State::Open => Life::due_at(self.deadline),
            _ if self.branches_are_behind => Life::due_at(tx.now() + BRANCH_PATIENCE),
            _ => Life::until(tx.now() + self.kept_for()),
        };
        if self.is_final() {
            self.lines.clear();
        }
        tx.put(name, &Hold::Root(self), life);
    }

    fn kept_for(&self) -> Micros {
        let has_expired = matches!(self.ending.state, State::Lapsed | State::Released);
        if has_expired && self.is_held { EXPIRED_KEPT_FOR } else { ENDED_KEPT_FOR }
    }

    fn is_final(&self) -> bool {
        !matches!(self.ending.state, State::Open | State::Lapsed)
    }

    /// Changes how the request ended, as far as `wish` may. Gives the time that an extension has.
    fn hear(&mut self, wish: &Wish, now: Micros) -> Result<Micros, PermitError> {
        if self.ending.state == State::Open && self.deadline <= now {
            self.ending.state = self.on_expiry;
        }
        match (wish, self.ending.state) {
            (Wish::Nothing, _) => {}
            (Wish::Extend(ttl), State::Open) => self.deadline = now + ttl.unwrap_or(self.ttl),
            (Wish::End(told), State::Open | State::Lapsed) => {
                let state = if told.state == State::Open { self.ending.state } else { told.state };
                self.ending =
                    Ending { state, status: told.status.or(self.ending.status), ..told.clone() };
            }
            (Wish::End(told), State::Settled) if told.state != State::Cancelled => {}
            (Wish::End(told), State::Cancelled | State::Released)
                if told.state == State::Cancelled => {}
            (_, State::Lapsed | State::Settled) => return Err(PermitError::Settled),
            (_, State::Cancelled | State::Released) => return Err(PermitError::Released),
        }
        Ok(self.deadline.saturating_sub(now))
    }

    fn apply_to(
        &self,
        tx: &mut Transaction<'_>,
        lines: &mut [Line],
        is_extended: bool,
    ) -> Result<(), Abort> {
        if self.branches.is_empty() {
            self.ending.note_stray_cost(lines);
        }
        lines.iter_mut().try_for_each(|line| {
            line.apply(tx, &self.ending)?;
            if is_extended { line.prolong(tx, self.deadline) } else { Ok(()) }
        })
    }
}

impl Quotas {
    /// Does to the hold under `id` what `wish` asks. `None` if the permit has no stored part.
    pub async fn change_permit(
        &self,
        id: PermitId,
        wish: &Wish,
    ) -> Option<Result<Micros, PermitError>> {
        let changed =
            self.change_hold(name(id.hold?, id.secret), wish, self.durable.clock.now()).await;
        Some(changed.unwrap_or(Err(PermitError::StoreUnavailable)))
    }

    /// A wish that a failing store has kept waiting is judged as of `wished_at`.
    pub(super) async fn change_hold(
        &self,
        name: Name,
        wish: &Wish,
        wished_at: Micros,
    ) -> Result<Result<Micros, PermitError>, StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        let changed = records.commit(now, std::slice::from_ref(&name), |tx| {
            let Some(Hold::Root(mut root)) = tx.get(name)? else {
                return Ok((Err(PermitError::Unknown), None));
            };
            let before = (root.ending.clone(), root.deadline);
            let answer = root.hear(wish, tx.now().saturating_sub(now.saturating_sub(wished_at)));
            if before != (root.ending.clone(), root.deadline) {
                let mut lines = std::mem::take(&mut root.lines);
                root.apply_to(tx, &mut lines, root.deadline != before.1)?;
                let is_given_back = matches!(root.ending.state, State::Cancelled | State::Released)
                    || lines.iter().any(|line| line.frees_its_key(&root.ending));
                root.replay
                    .take_if(|_| is_given_back)
                    .into_iter()
                    .for_each(|replay| tx.delete(replay));
                (root.lines, root.branches_are_behind) = (lines, !root.branches.is_empty());
                root.clone().save(tx, name);
            }
            Ok((answer, root.branches_are_behind.then_some(root)))
        });
        let (answer, behind) = changed.await?;
        if let Some(root) = behind {
            self.lead_branches(name, &root).await?;
        }
        Ok(answer)
    }

    async fn lead_branches(&self, name: Name, root: &Root) -> Result<(), StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        if root.replay.is_some() && self.has_refund_in_branch(name, root).await? {
            // Before the refund, so that no crash leaves an admission that is replayed for free.
            let forgotten = records.commit(now, std::slice::from_ref(&name), |tx| {
                if let Some(Hold::Root(mut latest)) = tx.get(name)?
                    && let Some(replay) = latest.replay.take()
                {
                    tx.delete(replay);
                    latest.save(tx, name);
                }
                Ok(())
            });
            forgotten.await?;
        }
        try_join_all(
            root.branches.iter().map(|&tag| self.follow(Name { tag, ..name }, Some(root))),
        )
        .await?;
        let caught_up = records.commit(now, std::slice::from_ref(&name), |tx| {
            if let Some(Hold::Root(latest)) = tx.get(name)?
                && latest.ending == root.ending
            {
                Root { branches_are_behind: false, ..latest }.save(tx, name);
            }
            Ok(())
        });
        caught_up.await
    }

    async fn has_refund_in_branch(&self, name: Name, root: &Root) -> Result<bool, StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        let tags = root.branches.iter().filter(|_| root.ending.status.is_some());
        let branches =
            try_join_all(tags.map(|&tag| records.get(now, Name { tag, ..name }))).await?;
        Ok(branches.iter().any(|branch| {
            matches!(branch, Some(Hold::Branch { lines, .. })
                if lines.iter().any(|line| line.frees_its_key(&root.ending)))
        }))
    }

    /// Brings a branch into line with its root, or gives it all back if it has none.
    pub(super) async fn follow(&self, name: Name, leader: Option<&Root>) -> Result<(), StoreError> {
        let likely = [name];
        let followed = self.durable.records.commit(self.durable.clock.now(), &likely, |tx| {
            let Some(Hold::Branch { root, mut lines }) = tx.get(name)? else { return Ok(()) };
            match leader {
                Some(leader) => {
                    leader.apply_to(tx, &mut lines, leader.ending.state == State::Open)?
                }
                None => lines
                    .iter_mut()
                    .try_for_each(|line| line.apply(tx, &Ending::bare(State::Cancelled)))?,
            }
            let life = leader.and_then(|leader| match leader.ending.state {
                State::Open => Some(Life::due_at(leader.deadline.max(tx.now()) + BRANCH_PATIENCE)),
                State::Lapsed => Some(Life::until(tx.now() + 2 * leader.kept_for())),
                _ => None,
            });
            match life {
                Some(life) => tx.put(name, &Hold::Branch { root, lines }, life),
                None => tx.delete(name),
            }
            Ok(())
        });
        followed.await
    }

    /// Deals with a record that has come due.
    pub(super) async fn attend(&self, name: Name) -> Result<(), StoreError> {
        let (records, now) = (&self.durable.records, self.durable.clock.now());
        match records.get(now, name).await? {
            Some(Hold::Branch { root, .. }) => match records.get(now, root).await? {
                Some(Hold::Root(root)) => self.follow(name, Some(&root)).await,
                _ => self.follow(name, None).await,
            },
            _ => self.change_hold(name, &Wish::Nothing, now).await.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::records::fixture;

    #[test]
    fn a_branch_of_format_1_is_still_read() {
        let Hold::Branch { root, lines } = fixture(b"\x01\x01\x03\x04\x05\x06\x00") else {
            panic!("it is a branch")
        };
        assert_eq!((root, lines.len()), (Shelf(3).name(4, 5, 6), 0));
    }
}
