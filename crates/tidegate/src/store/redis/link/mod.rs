//! The way to a standalone Redis, one behind Sentinels, or a Cluster.
//!
//! A *lane* is a set of keys that one script call can touch: all of them, or on a Cluster one
//! partition. A call is sent again only when Redis says that it did not run it. One whose answer is
//! lost has failed, and it carries a deadline so that a frozen server does not run it on waking.

mod call;
mod discovery;
mod failure;
mod node;
mod target;
mod vetting;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
pub(super) use call::{Call, Reply, Script};
use discovery::Discovery;
pub(crate) use failure::Failure;
use futures_util::future::join_all;
pub(super) use node::Node;
use parking_lot::{Mutex, RwLock};
use redis::{Cmd, FromRedisValue, Pipeline};
pub(super) use target::Address;
pub(crate) use target::Settings;
use target::{Dialer, Target};
use tidegate_core::Micros;
use tokio::{runtime::Handle, time::sleep};

use super::keys::{Keys, PARTITIONS};
use crate::{Clock, store::durable::LONGEST_PAUSE};

/// How often a node is probed or dialled, and the layout is looked up.
const TICK: Duration = Duration::from_millis(250);
/// A Cluster that answers redirects its callers, so its layout is looked up only at every so many ticks.
const CALM_TICKS: u32 = 20;
/// The time after an outage by which every instance has sent again what it could not store.
const CATCHING_UP: Duration = LONGEST_PAUSE.saturating_add(TICK.saturating_mul(4));

pub(crate) struct Link {
    pub keys: Keys,
    pub timeout: Duration,
    /// The store's own thread, which serves callers on any runtime or none.
    pub runtime: Handle,
    /// Stands in for the servers' clocks in tests.
    pinned: Option<Clock>,
    dialer: Dialer,
    is_cluster: bool,
    /// For each lane.
    routes: RwLock<Vec<Arc<Node>>>,
    /// Those in `routes`, and any that a call was redirected to since the last look at the layout.
    nodes: Mutex<BTreeMap<Address, Arc<Node>>>,
    /// When each lane was last seen to be down.
    down_at: Mutex<BTreeMap<u8, Instant>>,
    /// Why the store counts as down although it may answer. Only the heartbeat gets past it.
    pub bar: ArcSwapOption<Failure>,
}

impl Link {
    /// Call it on the runtime that is to do the link's work.
    pub async fn open(settings: &Settings, pinned: Option<Clock>) -> Result<Arc<Self>, Failure> {
        let target = Target::read(settings)?;
        let mut discovery = Discovery::new(&target, discovery::is_cluster(&target).await?)?;
        let routes = discovery.routes().await?;
        let link = Self::new(settings, pinned, target.dialer, &discovery);
        link.vet(&routes).await.into_iter().next().map_or(Ok(()), Err)?;
        Ok(link.start(&routes, discovery).await)
    }

    /// The same for a store that may not answer, starting from the `routes` that it last had.
    pub async fn assume(
        settings: &Settings,
        pinned: Option<Clock>,
        routes: &[Address],
    ) -> Result<Arc<Self>, Failure> {
        let target = Target::read(settings)?;
        let mut discovery = Discovery::new(&target, routes.len() == PARTITIONS)?;
        discovery.learn(routes);
        Ok(Self::new(settings, pinned, target.dialer, &discovery).start(routes, discovery).await)
    }

    fn new(
        settings: &Settings,
        pinned: Option<Clock>,
        dialer: Dialer,
        discovery: &Discovery,
    ) -> Self {
        Self {
            keys: Keys::new(&settings.prefix),
            timeout: settings.timeout,
            runtime: Handle::current(),
            pinned,
            dialer,
            is_cluster: discovery.is_cluster(),
            routes: RwLock::default(),
            nodes: Mutex::default(),
            down_at: Mutex::default(),
            bar: ArcSwapOption::empty(),
        }
    }

    async fn start(self, routes: &[Address], discovery: Discovery) -> Arc<Self> {
        let link = Arc::new(self);
        link.adopt(routes).await;
        tokio::spawn(follow(Arc::downgrade(&link), discovery));
        link
    }

    /// The address for each lane.
    pub fn addresses(&self) -> Vec<Address> {
        self.routes.read().iter().map(|node| node.address.clone()).collect()
    }

    pub fn lanes(&self) -> usize {
        self.routes.read().len()
    }

    #[inline]
    pub fn lane(&self, partition: u8) -> u8 {
        if self.is_cluster { partition } else { 0 }
    }

    /// The time by the clock of the lane's server.
    pub fn now(&self, lane: u8) -> Micros {
        self.pinned.as_ref().map_or_else(|| self.routes.read()[usize::from(lane)].now(), Clock::now)
    }

    pub fn lane_health(&self, lane: u8) -> Result<(), Failure> {
        self.routes.read()[usize::from(lane)].health().and_then(|()| self.unbarred())
    }

    pub fn health(&self) -> Result<(), Failure> {
        self.routes.read().iter().try_for_each(|node| node.health()).and_then(|()| self.unbarred())
    }

    /// Whether the lane is only just back, so that changes made in its outage may still be on their way.
    pub fn is_catching_up(&self, lane: u8) -> bool {
        let down_at = self.down_at.lock().get(&lane).copied();
        down_at.is_some_and(|at| at.elapsed() < CATCHING_UP) && self.lane_health(lane).is_ok()
    }

    fn note_outages(&self) {
        let lanes = (0..self.lanes()).map(|lane| lane as u8);
        let down = lanes.filter(|&lane| self.lane_health(lane).is_err());
        self.down_at.lock().extend(down.map(|lane| (lane, Instant::now())));
    }

    fn unbarred(&self) -> Result<(), Failure> {
        self.bar.load().as_deref().cloned().map_or(Ok(()), Err)
    }

    pub fn route(&self, lane: u8) -> Arc<Node> {
        Arc::clone(&self.routes.read()[usize::from(lane)])
    }

    /// Every primary, also one that is only now being given its first slot.
    pub async fn primaries(&self) -> Result<Vec<Arc<Node>>, Failure> {
        let first = self.route(0);
        if !self.is_cluster {
            return Ok(vec![first]);
        }
        type Fields = std::collections::HashMap<String, redis::Value>;
        fn field<T: FromRedisValue + Default>(fields: &Fields, name: &str) -> T {
            let value = fields.get(name).and_then(|value| redis::from_redis_value_ref(value).ok());
            value.unwrap_or_default()
        }
        let shards: Vec<Fields> = self.read(&first, redis::cmd("CLUSTER").arg("SHARDS")).await?;
        let port = if self.dialer.is_tls() { "tls-port" } else { "port" };
        let mut primaries = self.routes.read().clone();
        for node in shards.iter().flat_map(|shard| field::<Vec<Fields>>(shard, "nodes")) {
            if field::<String>(&node, "role") == "master"
                && field::<String>(&node, "health") == "online"
            {
                let host: String = field(&node, "endpoint");
                let address = first.address.neighbour(&host, field(&node, port));
                // A new replica passes for a primary until word of its role has spread.
                if primaries.iter().all(|known| known.address != address)
                    && !self.inspect(&address).await?.is_replica
                {
                    primaries.push(self.node(&address));
                }
            }
        }
        primaries.sort_by(|one, other| one.address.cmp(&other.address));
        primaries.dedup_by(|one, other| one.address == other.address);
        Ok(primaries)
    }

    /// Runs a command that changes nothing and that no request is waiting for.
    pub async fn read<T: FromRedisValue>(&self, node: &Node, command: &Cmd) -> Result<T, Failure> {
        let (answer,) = self.read_all(node, Pipeline::new().add_command(command.clone())).await?;
        Ok(answer)
    }

    pub async fn read_all<T: FromRedisValue>(
        &self,
        node: &Node,
        commands: &Pipeline,
    ) -> Result<T, Failure> {
        node.settle(self.dialer.patience, false).await?;
        let mut line = node.line()?;
        line.connection.set_response_timeout(self.dialer.patience);
        commands.query_async(&mut line.connection).await.map_err(|error| node.explain(&error))
    }

    /// What is wrong with the primaries at `addresses`. Mistakes come before outages.
    pub async fn vet(&self, addresses: &[Address]) -> Vec<Failure> {
        let primaries = BTreeSet::from_iter(addresses);
        let verdicts = join_all(primaries.into_iter().map(|it| self.vet_one(it))).await;
        let mut failures: Vec<_> = verdicts.into_iter().filter_map(Result::err).collect();
        failures.sort_by_key(Failure::is_outage);
        failures
    }

    async fn inspect(&self, address: &Address) -> Result<vetting::Findings, Failure> {
        let findings = async { vetting::inspect(&mut self.dialer.dial(address).await?).await };
        findings.await.map_err(|error| Failure::of(address, &error))
    }

    async fn vet_one(&self, address: &Address) -> Result<(), Failure> {
        if let Some(cause) = self.inspect(address).await?.unfit {
            return Err(Failure::at(address, cause).by_mistake());
        }
        self.node(address).settle(self.dialer.patience, true).await
    }

    fn node(&self, address: &Address) -> Arc<Node> {
        let _entered = self.runtime.enter();
        let start = || Node::start(address.clone(), self.dialer.clone(), self.timeout);
        Arc::clone(self.nodes.lock().entry(address.clone()).or_insert_with(start))
    }

    async fn adopt(&self, addresses: &[Address]) {
        let routes: Vec<_> = addresses.iter().map(|address| self.node(address)).collect();
        join_all(routes.iter().map(|node| node.settle(TICK, false))).await;
        self.note_outages();
        let old = std::mem::replace(&mut *self.routes.write(), routes);
        self.nodes.lock().retain(|address, _| addresses.contains(address));
        if let Some((old, new)) = old.iter().zip(addresses).find(|(old, new)| old.address != **new)
        {
            tracing::info!(from = %old.address, to = %new, "the store has moved");
        }
    }
}

/// Keeps the routes up to date.
async fn follow(link: Weak<Link>, mut discovery: Discovery) {
    for tick in (0..CALM_TICKS).cycle() {
        sleep(TICK).await;
        let Some(link) = link.upgrade() else { return };
        if link.health().is_err() {
            link.note_outages();
            discovery.ask_another();
        } else if link.is_cluster && tick > 0 {
            continue;
        }
        if let Ok(routes) = discovery.routes().await {
            link.adopt(&routes).await;
        }
    }
}
