//! Bans that a limit imposes on a key that it keeps refusing.
//!
//! A ban is in force here at once, and is stored in the background.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_core::{
    Micros, micros,
    penalty::{Strikes, Term},
};
use tidegate_policy::{OnExceed, Penalty};

use crate::{
    Retry,
    engine::{Check, Decision},
    orders::{self, BATCH, Kind, Order, Orders},
    stages::{identify::Resolver, limits::Counters, quotas::shown_key},
    store::{
        StoreError,
        records::{self, Life, Name, Shelf, Stored},
    },
    table::{State, Table},
};

/// Keys whose refusals are counted at one time.
const MOST_KEYS: usize = 1_000_000;
/// Keys whose refusals are added to the fleet's count in one round.
const MOST_SHARED: usize = 1_000;

pub(crate) struct Penalties {
    orders: Arc<Orders>,
    strikes: Table<Tally>,
    /// Bans that are in the mirror and not yet in the store, and whether each is new.
    unstored: Mutex<AHashMap<Name, (Order, bool)>>,
    /// Refusals that the other instances do not know of yet.
    unshared: Mutex<AHashMap<Name, (Offence, u64)>>,
}

#[derive(Default)]
struct Tally {
    strikes: Strikes,
    forgotten_at: Micros,
}

impl State for Tally {
    fn rests_at(&self) -> Micros {
        self.forgotten_at
    }

    /// Nobody answers for the refusals of others.
    fn inherit(&self) -> Self {
        Self::default()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct FleetStrikes(Vec<(Micros, u64)>);

impl Stored for FleetStrikes {
    const WHAT: &'static str = "count of refusals";
    const VERSION: u8 = 1;
}

struct Offence {
    rule: &'static str,
    penalty: Penalty,
    subject: Vec<(String, String)>,
}

/// The penalty that the check's key is subject to.
pub fn of(check: &Check<'_>) -> Option<Penalty> {
    check.rule.limit()?.penalty.filter(|_| check.enforced && !check.key.is_shared())
}

impl Penalties {
    pub fn new(orders: Arc<Orders>) -> Self {
        Self {
            orders,
            strikes: Table::new(MOST_KEYS),
            unstored: Mutex::default(),
            unshared: Mutex::default(),
        }
    }

    /// Counts a refusal against each limit that has a penalty and was exceeded.
    pub fn strike(self: &Arc<Self>, decision: &mut Decision<'_>, values: &Resolver<'_>) {
        let now = decision.now;
        let is_to_blame = |check: &&Check<'_>| {
            check.denial.is_some() && check.terms.on_exceed == OnExceed::Reject
        };
        for check in decision.checks.iter().filter(is_to_blame) {
            let is_crowded_out =
                |counters: &Arc<Counters>| counters.overflows(check.key.fingerprint.short(), now);
            let Some(penalty) =
                of(check).filter(|_| !check.state.counters.as_ref().is_some_and(is_crowded_out))
            else {
                continue;
            };
            let name = orders::penalty_name(check.state.group, check.key.fingerprint);
            let offence = || Offence {
                rule: check.state.name,
                penalty,
                subject: shown_key(check.rule, &check.key, values),
            };
            if !self.count(name, penalty, now) {
                self.share_later(name, offence);
            } else if let Some((length, refusal)) =
                self.impose(name, &offence(), now).zip(decision.refusal.as_mut())
            {
                // A retry at the limit's own time would run into the ban.
                refusal.retry = refusal.retry.max(Retry::After(Duration::from_micros(length)));
                refusal.standing.iter_mut().for_each(|it| {
                    (it.reset, it.refill) = (it.reset.max(length), it.refill.max(length))
                });
            }
        }
    }

    /// Whether this refusal is the one too many.
    fn count(&self, name: Name, penalty: Penalty, now: Micros) -> bool {
        let mut key = self.strikes.lock(name.key ^ name.part, now);
        if key.overflowed() {
            return false;
        }
        let (tally, within) = (key.state(), micros(penalty.within));
        tally.forgotten_at = now + within;
        tally.strikes.add(1, now, within) >= penalty.after
    }

    pub fn forgive(&self, name: Name, now: Micros) {
        let mut key = self.strikes.lock(name.key ^ name.part, now);
        key.state().strikes = Strikes::default();
        key.leave_unspent();
        drop(key);
        self.unshared.lock().remove(&name);
        self.unstored.lock().remove(&name);
    }

    /// Bans the key, unless it is banned already, and gives the length of the term.
    fn impose(self: &Arc<Self>, name: Name, offence: &Offence, now: Micros) -> Option<Micros> {
        let mirror = &self.orders.mirror;
        let (last, since) = (mirror.get(name).and_then(|order| term(&order)), mirror.time(now));
        if last.is_some_and(|last| since < last.until) || !mirror.has_room_for_a_penalty() {
            return None;
        }
        let Term { until, length, .. } =
            Term::after(last, since, micros(offence.penalty.ban), micros(offence.penalty.max));
        let kind = Kind::Penalty { rule: offence.rule.into(), ignored: false };
        let (subject, origin) = (offence.subject.clone(), "penalty".into());
        self.forgive(name, now);
        self.put(
            name,
            Order { kind, subject, since, until, kept_until: until, origin, reason: None },
            true,
        );
        Some(length)
    }

    /// Notes that a banned key went on sending, which doubles its next term.
    pub fn note_ignored(self: &Arc<Self>, name: Name, ban: &Order, penalty: Penalty) {
        if let (Kind::Penalty { rule, ignored: false }, Some(term)) = (&ban.kind, term(ban)) {
            let kept_until = Term { ignored: true, ..term }.forgotten_at(micros(penalty.max));
            self.put(
                name,
                Order {
                    kind: Kind::Penalty { rule: rule.clone(), ignored: true },
                    kept_until,
                    ..ban.clone()
                },
                false,
            );
        }
    }

    fn put(self: &Arc<Self>, name: Name, order: Order, is_new: bool) {
        self.orders.mirror.set(name, Some(order.clone()));
        let mut unstored = self.unstored.lock();
        let (is_first, is_new) =
            (unstored.is_empty(), is_new || unstored.get(&name).is_some_and(|(_, is_new)| *is_new));
        unstored.insert(name, (order, is_new));
        drop(unstored);
        if is_first {
            let penalties = Arc::clone(self);
            self.orders.durable.start(async move { penalties.store().await });
        }
    }

    /// Stores the bans that are only in the mirror. Those that fail wait for the next call.
    pub async fn store(&self) -> Result<(), StoreError> {
        loop {
            let batch: AHashMap<_, _> = self
                .unstored
                .lock()
                .iter()
                .take(BATCH)
                .map(|(name, it)| (*name, it.clone()))
                .collect();
            if batch.is_empty() {
                return Ok(());
            }
            let merge =
                |name, stored: Option<Order>| match (self.unstored.lock().get(&name), stored) {
                    (Some((ours, true)), stored) => {
                        stored.filter(|it| it.until > ours.until).or_else(|| Some(ours.clone()))
                    }
                    (Some((ours, false)), Some(stored)) if stored.until == ours.until => {
                        Some(ours.clone())
                    }
                    // It has been lifted meanwhile, and stays so.
                    (_, stored) => stored,
                };
            self.orders.change(&batch.keys().copied().collect::<Vec<_>>(), merge).await?;
            self.unstored.lock().retain(|name, latest| batch.get(name) != Some(latest));
        }
    }

    fn share_later(&self, name: Name, offence: impl FnOnce() -> Offence) {
        if self.orders.durable.records.is_shared() {
            let mut unshared = self.unshared.lock();
            if unshared.len() < MOST_SHARED || unshared.contains_key(&name) {
                unshared.entry(name).or_insert_with(|| (offence(), 0)).1 += 1;
            }
        }
    }

    /// Adds this instance's refusals to the fleet's, stores what is unstored, and forgets what is old.
    pub async fn keep_up(self: &Arc<Self>) -> Result<(), StoreError> {
        let durable = &self.orders.durable;
        let now = durable.clock.now();
        self.strikes.tidy(now);
        self.orders.mirror.tidy(now);
        let time = self.orders.mirror.time(now);
        self.unstored.lock().retain(|_, (order, _)| time < order.kept_until);
        let unshared = std::mem::take(&mut *self.unshared.lock());
        let share = |(ban, (offence, count)): (Name, (Offence, u64))| async move {
            let name = Shelf::new(records::Kind::Order, 1).name(ban.part, ban.key, 0);
            let (within, after) = (micros(offence.penalty.within), offence.penalty.after);
            let add = |tx: &mut records::Transaction<'_>| {
                let mut strikes =
                    Strikes(tx.get::<FleetStrikes>(name)?.unwrap_or_default().0.into());
                let is_too_many = strikes.add(count, tx.now(), within) >= after;
                match is_too_many {
                    true => tx.delete(name),
                    false => tx.put(
                        name,
                        &FleetStrikes(strikes.0.into()),
                        Life::until(tx.now() + within),
                    ),
                }
                Ok(is_too_many)
            };
            if durable.records.commit(now, &[name], add).await == Ok(true) {
                self.impose(ban, &offence, now);
            }
        };
        join_all(unshared.into_iter().map(share)).await;
        self.store().await
    }
}

fn term(order: &Order) -> Option<Term> {
    let Kind::Penalty { ignored, .. } = order.kind else { return None };
    Some(Term { until: order.until, length: order.until - order.since, ignored })
}

#[cfg(all(test, feature = "yaml"))]
mod tests {
    use std::time::Duration;

    use crate::{Engine, ManualClock, Policy, Reason, admin::AdminError, store::records::fixture};

    #[test]
    fn format_1_is_still_read() {
        assert_eq!(fixture::<super::FleetStrikes>(b"\x01\x01\xac\x02\x07").0, [(300, 7)]);
    }

    #[tokio::test]
    async fn penalties_leave_room_for_an_operators_bans_and_those_are_bounded_too() {
        let rules = "attributes: {user: {}}
limits: {pace: {key: user, rate: 1/day, penalty: {after: 1, ban: 1h}}}";
        let (policy, clock) = (Policy::from_yaml(rules).unwrap(), ManualClock::default());
        let engine = Engine::builder(policy).in_memory().clock(&clock).open().await.unwrap();
        let mut reasons = Vec::new();
        for user in (0..30).map(|user| user.to_string()) {
            let check = || engine.check([("user", user.as_str())]);
            check().await.unwrap();
            check().await.unwrap_err();
            reasons.push(check().await.unwrap_err().reason());
        }
        assert_eq!(reasons, [[Reason::Banned; 9].as_slice(), &[Reason::RateLimited; 21]].concat());

        let admin = engine.admin("a test");
        let ban = async |user| admin.ban(&[("user", user)], Duration::from_secs(60), None).await;
        ban("ann").await.unwrap();
        assert!(matches!(ban("bo").await, Err(AdminError::Conflict(_))));
        ban("ann").await.expect("one that is replaced needs no room");
        admin.unban(&[("user", "0")]).await.unwrap();
        ban("bo").await.unwrap();
    }

    #[cfg(feature = "ledger")]
    #[tokio::test]
    async fn penalties_that_end_while_the_store_fails_do_not_pile_up() {
        let (folder, clock) = (tempfile::TempDir::new().unwrap(), ManualClock::default());
        let limits = "limits: {pace: {key: ip, rate: 1/day, penalty: {after: 1, ban: 1h}}}";
        let policy = Policy::from_yaml(&format!("store: {{path: {:?}}}\n{limits}", folder.path()));
        let engine = Engine::builder(policy.unwrap()).clock(&clock).open().await.unwrap();
        engine.0.records.close().await;
        engine.check([("ip", "192.0.2.1")]).await.unwrap();
        engine.check([("ip", "192.0.2.1")]).await.unwrap_err();
        for waiting in [1, 0] {
            let _fails_while_one_waits = engine.0.penalties.keep_up().await;
            assert_eq!(engine.0.penalties.unstored.lock().len(), waiting);
            clock.advance(Duration::from_secs(3_600));
        }
    }
}
