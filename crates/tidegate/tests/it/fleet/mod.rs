//! Several engines on one real Redis.

mod cluster;
mod exact;
mod format;
mod leased;
mod migration;
mod outages;
mod overage;
mod rooms;
mod slots;
mod starts;

use std::time::Duration;

use tempfile::TempDir;
use tidegate::{Attributes, Engine, EngineError, ManualClock, Policy, admin::UsageRow};
use tidegate_testbed::Server;

use crate::{
    durable::{ACME, at, until},
    rig::policy,
};

/// What the instances of a fleet have in common. Their clock, and that of Redis, is the test's.
struct Fleet {
    url: String,
    rules: String,
    timeout: &'static str,
    clock: ManualClock,
    folder: TempDir,
}

impl Fleet {
    fn on(url: &str, rules: &str) -> Self {
        let (clock, folder) = (ManualClock::new(at("2027-02-10T12:00Z")), TempDir::new().unwrap());
        Self { url: url.into(), rules: rules.into(), timeout: "20s", clock, folder }
    }

    /// For the tests in which Redis falls silent.
    fn impatient(self) -> Self {
        Self { timeout: "2s", ..self }
    }

    fn policy_with(&self, redis: &str) -> Policy {
        policy(&format!(
            "{{attributes: {{tenant: {{}}, user: {{}}, plan: {{}}, api_key: {{secret: true}}}}, \
             store: {{path: {:?}, {redis}}}, {}}}",
            self.folder.path(),
            self.rules
        ))
    }

    fn policy(&self) -> Policy {
        self.policy_with(&format!("redis: '{}', timeout: {}", self.url, self.timeout))
    }

    async fn try_instance(&self) -> Result<Engine, EngineError> {
        Engine::builder(self.policy()).clock(&self.clock).pin_store_clock().open().await
    }

    async fn instance(&self) -> Engine {
        self.try_instance().await.unwrap()
    }

    /// Instances that have all counted each other.
    async fn instances<const N: usize>(&self) -> [Engine; N] {
        let engines = futures_util::future::join_all([(); N].map(|()| self.instance())).await;
        let are_counted = async || engines.iter().all(|it| it.store_status().instances == N as u64);
        until("the instances to count each other", are_counted).await;
        engines.try_into().unwrap()
    }

    fn wait_ms(&self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
    }
}

async fn passes(engine: &Engine, tries: usize, request: impl Attributes) -> usize {
    let mut passed = 0;
    for _ in 0..tries {
        passed += usize::from(engine.check(&request).await.is_ok());
    }
    passed
}

/// What the store has left of the rule nearest its end.
async fn remaining(engine: &Engine, request: impl Attributes) -> u64 {
    let standing = match engine.peek(request).await {
        Ok(admission) => admission.standing().copied(),
        Err(refusal) => refusal.standing().copied(),
    };
    standing.unwrap().remaining()
}

/// Acme's current period of the quota `calls`.
async fn usage(engine: &Engine) -> Option<UsageRow> {
    engine.admin("a test").usage("calls", None, &ACME).await.ok()?.collect().await.ok()?.pop()
}

async fn until_store_is(is_up: bool, engines: &[Engine]) {
    let is_so = async || engines.iter().all(|it| it.store_status().error.is_none() == is_up);
    until("the instances to notice the store's state", is_so).await;
}

/// Redis answers, but takes no writes.
async fn break_store(redis: &Server, engines: &[Engine]) {
    redis.run::<()>("CONFIG SET min-replicas-to-write 1");
    until_store_is(false, engines).await;
}

async fn mend_store(redis: &Server, engines: &[Engine]) {
    redis.run::<()>("CONFIG SET min-replicas-to-write 0");
    until_store_is(true, engines).await;
}
