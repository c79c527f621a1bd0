//! Decisions that are safe to ask for again.
//!
//! The first admission is stored by the very transaction that charges its quotas, so whenever the
//! process dies, a retry finds either both or neither.

use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};

use super::{SCOPE, lack_of_room};
use crate::{
    Admission, PermitId, Refusal, Repeatable, Standing,
    engine::{Decision, Manner, Shared, Target, intern},
    stages::quotas::{Ask, Finding, Tab, unavailable},
    store::{
        Durable, Holder,
        records::{Kind, Life, Name, Shelf, Stored, Transaction},
    },
};

const KEPT_FOR: Micros = 86_400 * SECOND;
const MOST: u64 = if cfg!(test) { 8 } else { 10_000_000 };
pub const SHELF: Shelf = Shelf::new(Kind::Replay, 0);

/// A request with an idempotency key that has not been seen before.
pub(crate) struct Once {
    pub name: Name,
    holder: Holder,
    /// The admission as the limits left it.
    first: First,
    now: Micros,
    /// The id that its permit will have, unless a quota puts it on record under another.
    pub permit: Option<PermitId>,
}

/// An admission, as it is kept for replay.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct First {
    request: u128,
    wait: Micros,
    is_degraded: bool,
    /// The scope, then the limit, window, remaining, time, reset and refill of its standing.
    standing: Option<(String, [u64; 6])>,
    permit: Option<(u128, Option<u64>)>,
}

impl Stored for First {
    const WHAT: &'static str = "admission";
    const VERSION: u8 = 1;
}

/// Looks the key up. A known one is left in `decision.first`, and a new one in `decision.once`.
pub(crate) async fn recall(shared: &Shared, decision: &mut Decision<'_>, repeatable: Repeatable) {
    let key = shared.fingerprinter.of_text(&repeatable.key);
    let name = SHELF.name(key.short(), (key.0 >> 64) as u64, 0);
    let request = shared.fingerprinter.of_text(&repeatable.contents).0;
    let holder = holder(decision);
    decision.once = Some(Box::new(Once {
        name,
        holder,
        first: First { request, ..First::default() },
        now: decision.now,
        permit: None,
    }));
    match shared.records.get::<First>(decision.now, name).await {
        Ok(Some(first)) => decision.first = Some(Box::new(first)),
        Ok(None) => lack_of_room(&shared.durable, SHELF, holder, MOST, decision.now)
            .into_iter()
            .for_each(|refusal| decision.refuse(refusal)),
        Err(_) => decision.refuse(unavailable(SCOPE, false)),
    }
    if decision.manner == Manner::Peek && decision.first.is_none() {
        decision.once = None;
    }
}

/// The keys of all callers come through one backend, so it is the rules that tell them apart: the
/// first attribute of the first quota's key or, failing that, of the first limit's.
fn holder(decision: &Decision<'_>) -> Holder {
    let keyed = decision.checks.iter().filter(|check| check.enforced && !check.key.is_shared());
    let first = keyed.min_by_key(|check| (check.rule.quota().is_none(), check.rule.id.index()));
    Holder { caller: first.map_or(0, |check| check.key.route), address: 0 }
}

/// What the quotas' transaction is to store if it admits the request.
pub(crate) fn prepare(decision: &Decision<'_>) -> Option<Box<Once>> {
    let once = decision.once.as_deref()?;
    let limits =
        decision.checks.iter().filter(|check| check.enforced && check.rule.limit().is_some());
    let nearest = limits.clone().min_by_key(|check| check.room());
    let has_permit = decision.has_something_to_settle()
        || matches!(decision.target, Target::Downstream(_))
        || limits.clone().any(|check| check.meter().is_none());
    let first = First {
        wait: decision.wait,
        is_degraded: decision.degraded_by.is_some(),
        standing: nearest.map(|check| pack(&check.standing(decision.now))),
        ..once.first.clone()
    };
    Some(Box::new(Once { first, permit: has_permit.then(PermitId::random), ..*once }))
}

impl Once {
    /// For when it has been stored.
    pub fn count(&self, durable: &Durable) {
        durable.census.add_held(self.name, self.holder, MOST, self.now + KEPT_FOR);
    }

    pub fn store<'a>(
        &self,
        tx: &mut Transaction<'_>,
        quotas: impl Iterator<Item = (&'a Ask, &'a Finding)>,
        hold: Option<PermitId>,
    ) {
        let mut first = self.first.clone();
        for (ask, finding) in quotas.filter(|(ask, _)| ask.enforced) {
            first.is_degraded |= finding.denial.is_some();
            let (remaining, reset) =
                (finding.reading.remaining, finding.reading.full_at.saturating_sub(self.now));
            if first
                .standing
                .as_ref()
                .is_none_or(|(_, known)| (remaining, !reset) < (known[2], !known[4]))
            {
                first.standing = Some((
                    ask.scope.into(),
                    [ask.plan.limit, finding.window, remaining, self.now, reset, reset],
                ));
            }
        }
        first.permit = hold.or(self.permit).map(|id| (id.secret, id.hold));
        tx.put(self.name, &first, Life::until(tx.now() + KEPT_FOR));
    }
}

impl First {
    /// The answer to a repeat of the key. Whatever the repeat was charged so far is given back.
    pub fn replay(
        &self,
        shared: &Shared,
        decision: &mut Decision<'_>,
    ) -> Result<Admission, Refusal> {
        if decision.once.as_ref().is_none_or(|once| once.first.request != self.request) {
            return Err(super::reused());
        }
        let standing = self.standing.as_ref().map(|(scope, numbers)| {
            let [limit, window, remaining, now, reset, refill] = *numbers;
            Standing { scope: intern(scope), limit, window, remaining, now, reset, refill }
        });
        let tab = self
            .permit
            .map(|(secret, hold)| Tab::replayed(&shared.quotas, PermitId { secret, hold }));
        Ok(decision.replay(tab, self.wait, standing, self.is_degraded))
    }
}

fn pack(standing: &Standing) -> (String, [u64; 6]) {
    let Standing { scope, limit, window, remaining, now, reset, refill } = *standing;
    (scope.into(), [limit, window, remaining, now, reset, refill])
}

#[cfg(all(test, feature = "yaml"))]
mod tests {
    use std::time::Duration;

    use crate::{Engine, ManualClock, Policy, Reason, Request};

    #[tokio::test]
    async fn keys_are_bounded_and_one_tenant_cannot_take_them_all() {
        let rules = "attributes: {tenant: {}}
quotas: {calls: {key: tenant, limit: 100, period: never}}";
        let (policy, clock) = (Policy::from_yaml(rules).unwrap(), ManualClock::default());
        let engine = Engine::builder(policy).in_memory().clock(&clock).open().await.unwrap();
        // How many keys the tenant gets, and why it gets no more.
        let flood = async |tenant: &'static str, first: u64| {
            for count in 0.. {
                let key = format!("{tenant} {}", first + count);
                let request = Request::new().with("tenant", tenant).idempotency_key(&*key);
                if let Err(refusal) = engine.check(request).await {
                    return (count, refusal.reason());
                }
            }
            unreachable!()
        };
        assert_eq!(flood("a", 0).await, (4, Reason::RateLimited));
        assert_eq!(flood("b", 0).await, (2, Reason::RateLimited));
        assert_eq!(flood("c", 0).await, (1, Reason::RateLimited));
        assert_eq!(flood("d", 0).await, (1, Reason::StoreUnavailable));
        assert_eq!(flood("a", 0).await, (4, Reason::StoreUnavailable), "known keys are replayed");

        clock.advance(Duration::from_secs(86_400));
        engine.0.durable.recount().await.unwrap();
        assert_eq!(flood("a", 10).await, (4, Reason::RateLimited));
    }
}
