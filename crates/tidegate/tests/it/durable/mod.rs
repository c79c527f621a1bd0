//! Limits, quotas, holds, bans and idempotency. Each scenario runs on every store.

/// Makes a test of each scenario for memory, the ledger, Redis, a Redis Cluster and Valkey.
macro_rules! on_every_store {
    ($($scenario:ident),* $(,)?) => {
        on_every_store!(@ memory, Memory, [], $($scenario)*);
        on_every_store!(@ ledger, Ledger, [], $($scenario)*);
        on_every_store!(@ redis, Redis, [#[ignore = "needs redis-server"]], $($scenario)*);

        /// A cluster is slow to form, so one serves them all.
        #[tokio::test]
        #[ignore = "needs redis-server"]
        async fn cluster() {
            let cluster = tidegate_testbed::Cluster::start(3);
            $(Box::pin($scenario(super::Store::Url(cluster.url(), stringify!($scenario)))).await;)*
        }

        #[tokio::test]
        #[ignore = "needs valkey-server"]
        async fn valkey() {
            let valkey = tidegate_testbed::Server::start_valkey();
            $(Box::pin($scenario(super::Store::Url(valkey.url(), stringify!($scenario)))).await;)*
        }
    };
    (@ $module:ident, $store:ident, $attributes:tt, $($scenario:ident)*) => {
        mod $module {
            $(on_every_store!(@one $store, $attributes, $scenario);)*
        }
    };
    (@one $store:ident, [$(#[$attribute:meta])*], $scenario:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $scenario() {
            super::$scenario(crate::durable::Store::$store).await;
        }
    };
}

mod bans;
mod calendar;
mod faults;
mod fleet;
mod formats;
mod holds;
mod keys;
mod limits;
mod pairs;
mod permits;
mod quotas;
mod replays;

use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tidegate::{
    Admission, Attributes, Engine, ManualClock, PermitId, Policy, Reason, Refusal, Retry,
    admin::{Admin, UsageRow},
};
use tidegate_testbed::Server;

const ATTRIBUTES: &str = "attributes: {tenant: {}, user: {}, plan: {}, since: {}, item: {}, \
    input: {}, output: {}, api_key: {secret: true}, model: {default: small}}";

pub enum Store {
    Memory,
    Ledger,
    Redis,
    /// A running Redis, and a prefix.
    Url(String, &'static str),
}

/// An engine on one of the stores, with a clock that the test moves.
pub struct Shop {
    pub engine: Engine,
    pub clock: ManualClock,
    rules: String,
    /// The policy's `store`, or `None` for memory.
    store: Option<String>,
    folder: TempDir,
    redis: Option<Server>,
}

pub fn at(time: &str) -> SystemTime {
    let time: jiff::Timestamp = time.parse().expect("it is a time");
    SystemTime::UNIX_EPOCH + Duration::from_micros(time.as_microsecond() as u64)
}

pub fn after(seconds: u64) -> Retry {
    Retry::After(Duration::from_secs(seconds))
}

pub fn tenant(name: &str) -> [(&str, &str); 1] {
    [("tenant", name)]
}

pub const ACME: [(&str, &str); 1] = [("tenant", "acme")];

impl Shop {
    /// Opens at noon UTC on 10 February 2027.
    pub async fn open(store: Store, rules: &str) -> Self {
        let folder = TempDir::new().expect("there is a temporary folder");
        let redis = matches!(store, Store::Redis).then(Server::start);
        let on_redis = |url: &str, prefix: &str| {
            format!("{{redis: {url:?}, prefix: {prefix}, timeout: 20s, path: {:?}}}", folder.path())
        };
        let store = match store {
            Store::Memory => None,
            Store::Ledger => Some(format!("{{path: {:?}}}", folder.path())),
            Store::Redis => redis.as_ref().map(|redis| on_redis(&redis.url(), "shop")),
            Store::Url(url, prefix) => Some(on_redis(&url, &prefix[..prefix.len().min(40)])),
        };
        let clock = ManualClock::new(at("2027-02-10T12:00Z"));
        let engine = open(store.as_deref(), rules, &clock).await;
        Self { engine, clock, rules: rules.into(), store, folder, redis }
    }

    /// Another instance on the same store.
    pub async fn second_instance(&self) -> Engine {
        open(self.store.as_deref(), &self.rules, &self.clock).await
    }

    /// Stops and starts, which also waits for whatever was being stored in the background.
    pub async fn restart(&mut self) {
        if self.store.is_some() {
            self.engine.close().await.expect("it closes");
            self.engine = self.second_instance().await;
        }
    }

    /// Goes on from a copy of the ledger's files as they are now, which is what a crash leaves.
    pub async fn crash(&mut self) {
        let copy = TempDir::new().expect("there is a temporary folder");
        for file in std::fs::read_dir(self.folder.path()).expect("it is there").flatten() {
            std::fs::copy(file.path(), copy.path().join(file.file_name())).expect("it is a file");
        }
        self.store = Some(format!("{{path: {:?}}}", copy.path()));
        self.engine = self.second_instance().await;
        self.folder = copy;
    }

    pub fn reload(&mut self, rules: &str) {
        self.rules = rules.into();
        self.engine.reload(policy(self.store.as_deref(), rules)).expect("the store is the same");
    }

    pub fn go_to(&self, time: &str) {
        self.clock.set(at(time));
    }

    pub fn wait(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    pub fn admin(&self) -> Admin {
        self.engine.admin("a test")
    }

    pub async fn admission(&self, request: impl Attributes) -> Admission {
        self.engine.check(request).await.expect("it should be admitted")
    }

    pub async fn refusal(&self, request: impl Attributes) -> Refusal {
        self.engine.check(request).await.expect_err("it should be refused")
    }

    pub async fn why(&self, request: impl Attributes) -> (Reason, &'static str, Retry) {
        let refusal = self.refusal(request).await;
        (refusal.reason(), refusal.scope(), refusal.retry())
    }

    /// How many of `tries` such requests pass.
    pub async fn passes(&self, tries: usize, request: impl Attributes) -> usize {
        let mut passed = 0;
        for _ in 0..tries {
            passed += usize::from(self.engine.check(&request).await.is_ok());
        }
        passed
    }

    /// Admits the request and leaves its permit to be ended by id.
    pub async fn hold(&self, request: impl Attributes) -> PermitId {
        let permit = self.admission(request).await.permit;
        self.engine
            .park(permit, Duration::ZERO)
            .await
            .expect("there is room")
            .expect("it holds something")
    }

    pub async fn rows(
        &self,
        quota: &str,
        period: Option<&str>,
        subject: &[(&str, &str)],
    ) -> Vec<UsageRow> {
        let export = self.admin().usage(quota, period, subject).await.expect("the call is right");
        export.collect().await.expect("the store answers")
    }

    /// The key's current period.
    pub async fn usage(&self, quota: &str, subject: &[(&str, &str)]) -> UsageRow {
        let rules = self.admin().inspect(subject).await.expect("the call is right").rules;
        rules
            .into_iter()
            .find(|state| state.rule == quota)
            .and_then(|state| state.usage)
            .expect("it is a quota")
    }

    /// What the key has used and what it holds.
    pub async fn used(&self, quota: &str, subject: &[(&str, &str)]) -> (u64, u64) {
        let usage = self.usage(quota, subject).await;
        (usage.used, usage.held)
    }
}

fn policy(store: Option<&str>, rules: &str) -> Policy {
    // One flow mapping, so that the tests may indent their rules as they like.
    let yaml = format!("{{{ATTRIBUTES}, store: {}, {rules}}}", store.unwrap_or("{}"));
    Policy::from_yaml(&yaml).unwrap_or_else(|error| panic!("{error}"))
}

async fn open(store: Option<&str>, rules: &str, clock: &ManualClock) -> Engine {
    let builder = Engine::builder(policy(store, rules)).clock(clock).pin_store_clock();
    if store.is_some() { builder } else { builder.in_memory() }
        .open()
        .await
        .expect("the store opens")
}

/// Waits for something that another task or instance is doing.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..6_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting for {what}");
}
