//! Limits that a fleet counts together, in Redis.
//!
//! A decision's limits fall into parts, each of which is all or nothing by itself: those of one lane
//! of the store, each leased one, and those that this instance counts alone. Mostly there is one part.
//! Several are charged one after the other, and a refusal gives back what the earlier ones took.

mod attempt;
mod census;
mod exact;
mod lease;
mod outage;
mod permits;
mod queueing;
mod refusals;
mod remote;
mod tenants;

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use attempt::{Attempt, Next};
use census::Census;
use lease::Leases;
use outage::Arrears;
pub(crate) use permits::Notice;
use queueing::Queueing;
use refusals::Refusals;
pub(super) use remote::{Remote, amend};
pub(super) use tenants::Tenancy;
use tenants::Tenants;
use tidegate_policy::SyncMode;

use super::{SlotWait, conclude};
use crate::{
    Clock,
    engine::{Check, Decision, Generation, RuleState},
    stages::identify,
    store::{
        records::Records,
        redis::{Family, Key, Redis, partition_of},
    },
};

const CHORES_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Fleet {
    redis: Arc<Redis>,
    records: Arc<Records>,
    clock: Clock,
    refusals: Refusals,
    leases: Leases,
    tenants: Tenants,
    arrears: Arrears,
    /// How often limits had to be decided without the store.
    unaided: AtomicU64,
}

/// What one limit keeps for being counted in the store.
#[derive(Default)]
pub(super) struct InFleet {
    fleet: OnceLock<Weak<Fleet>>,
    /// Whether the policy in force has it counted there.
    is_shared: AtomicBool,
    census: Census,
}

impl InFleet {
    /// This instance's part of the keys that the limit has in the store, if it is counted there.
    pub fn keys(&self) -> Option<usize> {
        let fleet = self.fleet.get().filter(|_| self.is_shared.load(Relaxed))?.upgrade()?;
        self.census.keys(fleet.clock.now()).try_into().ok()
    }
}

impl Fleet {
    /// The fleet that shares `records`, if any does.
    pub fn start(records: &Arc<Records>, clock: &Clock) -> Option<Arc<Self>> {
        let Records::Redis(redis) = &**records else { return None };
        let fleet = Arc::new(Self {
            redis: Arc::clone(redis),
            records: Arc::clone(records),
            clock: clock.clone(),
            refusals: Refusals::default(),
            leases: Leases::default(),
            tenants: Tenants::default(),
            arrears: Arrears::default(),
            unaided: 0.into(),
        });
        redis.spawn(do_chores(Arc::downgrade(&fleet)));
        Some(fleet)
    }

    /// Tells the generation's limits where they are counted.
    pub fn adopt(self: &Arc<Self>, generation: &Generation) {
        for rule in generation.policy.rules.iter() {
            if let (Some(limit), Some(counters)) = (rule.limit(), &generation.state(rule).counters)
            {
                counters.in_fleet.fleet.get_or_init(|| Arc::downgrade(self));
                counters.in_fleet.is_shared.store(limit.sync != SyncMode::Instance, Relaxed);
            }
        }
    }

    /// Charges the decision's limits or refuses it, after any wait for a slot.
    pub async fn charge(self: &Arc<Self>, decision: &mut Decision<'_>) {
        super::sort(decision);
        let (mut slot_wait, mut queueing) = (SlotWait::default(), None::<Queueing>);
        for number in 0.. {
            let attempt = Attempt::new(self, decision, &mut slot_wait, queueing.as_ref(), number);
            match attempt.run().await {
                Next::Done => break,
                Next::Again => {}
                Next::QueueHere(queued) => {
                    queueing = None;
                    slot_wait.serve(queued).await;
                }
                Next::QueueInStore(index) => {
                    let check = &decision.checks[index];
                    let same = queueing.take().filter(|it| it.is_for(key_of(check)));
                    queueing = same.or_else(|| Queueing::join(self, check, slot_wait.waited));
                    slot_wait.waited = queueing::wait(queueing.as_mut(), check).await;
                }
            }
            attempt::catch_up(decision, self.clock.now());
        }
        decision.waited += slot_wait.waited;
        conclude(decision);
    }

    pub fn calls_and_fallbacks(&self) -> (u64, u64) {
        (self.redis.calls(), self.unaided.load(Relaxed))
    }

    /// Gives back what has been leased and not spent, and charges what an outage admitted.
    pub async fn close(&self) {
        self.leases.finish_draws().await;
        self.return_leases(u64::MAX);
        self.post_arrears().await;
    }
}

fn sync_mode(check: &Check<'_>) -> Option<SyncMode> {
    check.rule.limit().map(|limit| limit.sync)
}

fn key_of(check: &Check<'_>) -> Key {
    key_for(check.state, &check.key)
}

fn key_for(state: &RuleState, key: &identify::Key) -> Key {
    Key::new(partition_of(key.route), Family::Limit, [state.group, key.fingerprint.short()])
}

async fn do_chores(fleet: Weak<Fleet>) {
    loop {
        tokio::time::sleep(CHORES_EVERY).await;
        let Some(fleet) = fleet.upgrade() else { return };
        fleet.return_leases(fleet.clock.now());
        fleet.renew_slots().await;
        fleet.post_arrears().await;
    }
}
