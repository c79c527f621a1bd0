//! The heartbeat, by which instances count each other and agree on the store's secret.
//!
//! Under another secret every key would have a second allowance. So the link is barred for as long as
//! the store has one, and until a store that was down at start has been found fit.

use std::{
    collections::VecDeque,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND};
use tokio::time::sleep;

use super::{
    Failure,
    batch::Batcher,
    keys::{FORMAT, Family, Key},
    link::{Address, Link, Script},
    wire::{Reader, Step},
};
use crate::store::{Secret, random};

const BEAT: Duration = Duration::from_millis(250);
const ALIVE_FOR: Micros = 3 * SECOND;
/// The count is the highest of so many beats, since after an outage the instances return one by one.
const REMEMBERED_BEATS: usize = 12;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&[include_str!("presence.lua")]));

/// What an instance knows of its fleet, which is enough to start while the store is down.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(super) secret: [u8; 32],
    instances: u64,
    pub(super) routes: Vec<Address>,
}

pub(crate) struct Presence {
    link: Arc<Link>,
    batcher: Arc<Batcher>,
    pub id: [u8; 8],
    pub secret: Secret,
    instances: AtomicU64,
    /// Whether the store was down at start.
    pub is_assumed: bool,
    has_left: AtomicBool,
}

impl Presence {
    /// Joins the fleet. A store that has no secret yet takes `proposal`.
    pub async fn join(link: &Arc<Link>, proposal: Secret) -> Result<Arc<Self>, Failure> {
        let proposed = Self::new(link, proposal);
        let (instances, secret) = proposed.beat(ALIVE_FOR).await?;
        Ok(Self { instances: instances.into(), secret, ..proposed }.start())
    }

    /// Carries on from the `last` membership, and joins once the `outage` is over.
    pub fn assume(link: &Arc<Link>, last: &Membership, outage: Failure) -> Arc<Self> {
        link.bar.store(Some(Arc::new(outage)));
        let presence = Self::new(link, Secret(last.secret));
        Self { instances: last.instances.into(), is_assumed: true, ..presence }.start()
    }

    fn new(link: &Arc<Link>, secret: Secret) -> Self {
        Self {
            link: Arc::clone(link),
            batcher: Batcher::new(link, &SCRIPT),
            id: random(),
            secret,
            instances: 1.into(),
            is_assumed: false,
            has_left: false.into(),
        }
    }

    fn start(self) -> Arc<Self> {
        let presence = Arc::new(self);
        tokio::spawn(Arc::clone(&presence).keep());
        presence
    }

    pub fn membership(&self) -> Membership {
        let (instances, routes) = (self.instances(), self.link.addresses());
        Membership { secret: self.secret.0, instances, routes }
    }

    /// The last count of live instances.
    pub fn instances(&self) -> u64 {
        self.instances.load(Relaxed).max(1)
    }

    pub async fn leave(&self) {
        self.has_left.store(true, Relaxed);
        let _ = self.beat(0).await;
    }

    async fn beat(&self, alive_for: Micros) -> Result<(u64, Secret), Failure> {
        let mut step = Step::new();
        step.key(Key::new(0, Family::Instances, [])).key(Key::new(0, Family::Secret, []));
        step.raw(&self.id).number(alive_for).raw(&FORMAT.to_le_bytes()).raw(&self.secret.0);
        let (reply, _) =
            self.batcher.submit_if(step, |link, lane| link.route(lane).health()).await?;
        let mut reply = Reader(&reply);
        match (reply.number(), reply.array().map(u32::from_le_bytes), reply.array()) {
            (Some(count), Some(FORMAT), Some(secret)) => Ok((count, Secret(secret))),
            (_, Some(found), _) if found != FORMAT => Err(Failure::from(format!(
                "the keys in Redis are in format {found}, and this version of Tidegate reads format {FORMAT}"
            )).by_mistake()),
            _ => Err(Failure::from("the secret in Redis is damaged").by_mistake()),
        }
    }

    async fn keep(self: Arc<Self>) {
        let (mut counts, mut is_vetted) = (VecDeque::from([self.instances()]), !self.is_assumed);
        loop {
            sleep(BEAT).await;
            if self.has_left.load(Relaxed) {
                return;
            }
            match self.check_in(is_vetted).await {
                Ok(count) => {
                    is_vetted = true;
                    counts.push_front(count);
                    counts.truncate(REMEMBERED_BEATS);
                    self.instances.store(counts.iter().copied().max().unwrap_or(count), Relaxed);
                    self.link.bar.store(None);
                }
                Err(failure) if failure.is_outage() => {}
                Err(mistake) => {
                    let before = self.link.bar.swap(Some(Arc::new(mistake.clone())));
                    if before.as_deref() != Some(&mistake) {
                        tracing::error!("the store counts as down: {mistake}");
                    }
                }
            }
        }
    }

    /// The count of instances, if the store may be used.
    async fn check_in(&self, is_vetted: bool) -> Result<u64, Failure> {
        let (count, secret) = self.beat(ALIVE_FOR).await?;
        if secret != self.secret {
            let cause = "Redis has lost its data and now has another secret; restart this instance";
            return Err(Failure::from(cause).by_mistake());
        }
        if is_vetted {
            return Ok(count);
        }
        let worst = self.link.vet(&self.link.addresses()).await.into_iter().next();
        // A shard that is down must not keep the others out of use.
        worst.filter(|it| !it.is_outage() || self.link.lanes() == 1).map_or(Ok(count), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_membership_keeps_its_stored_form() {
        let bytes = [&[7; 32][..], b"\x08\x01\x05cache\xeb\x31"].concat();
        let Membership { secret, instances, routes } = postcard::from_bytes(&bytes).unwrap();
        assert_eq!((secret, instances), ([7; 32], 8));
        assert_eq!(routes, [Address { host: "cache".into(), port: 6379 }]);
    }
}
