//! Finding the primary that serves each lane.

use std::collections::VecDeque;

use redis::{RedisResult, Value, aio::MultiplexedConnection, from_redis_value_ref};

use super::{
    Failure,
    target::{Address, Dialer, Target},
    vetting,
};
use crate::store::redis::keys::{PARTITIONS, slot_of};

enum Deployment {
    Standalone,
    Sentinel(String),
    Cluster,
}

pub(super) struct Discovery {
    deployment: Deployment,
    dialer: Dialer,
    /// Whom to ask. One that fails goes to the back.
    informants: VecDeque<Address>,
    /// To the first of them.
    connection: Option<MultiplexedConnection>,
}

impl Discovery {
    pub fn new(target: &Target, is_cluster: bool) -> Result<Self, Failure> {
        let (deployment, dialer) = match &target.sentinel {
            Some((name, dialer)) => (Deployment::Sentinel(name.clone()), dialer),
            None if is_cluster => (Deployment::Cluster, &target.dialer),
            None if target.seeds.len() == 1 => (Deployment::Standalone, &target.dialer),
            None => {
                let cause = "several addresses in `store.redis` need a Cluster or Sentinels";
                return Err(Failure::from(cause).by_mistake());
            }
        };
        let informants = target.seeds.iter().cloned().collect();
        Ok(Self { deployment, dialer: dialer.clone(), informants, connection: None })
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.deployment, Deployment::Cluster)
    }

    /// The address for each lane, from the first informant that knows.
    pub async fn routes(&mut self) -> Result<Vec<Address>, Failure> {
        let mut untried = self.informants.len();
        loop {
            let informant = self.informants[0].clone();
            let failure = match self.ask(&informant).await {
                Ok(Ok(routes)) => {
                    self.learn(&routes);
                    return Ok(routes);
                }
                Ok(Err(gap)) => Failure::at(&informant, gap),
                Err(error) => Failure::of(&informant, &error),
            };
            self.ask_another();
            untried -= 1;
            if untried == 0 {
                return Err(failure);
            }
        }
    }

    /// An informant that is cut off from the others goes on giving its last answer.
    pub fn ask_another(&mut self) {
        self.informants.rotate_left(1);
        self.connection = None;
    }

    pub fn learn(&mut self, routes: &[Address]) {
        for address in routes {
            if self.is_cluster() && !self.informants.contains(address) {
                self.informants.push_back(address.clone());
            }
        }
    }

    async fn ask(&mut self, informant: &Address) -> RedisResult<Result<Vec<Address>, String>> {
        let mut question = redis::Cmd::new();
        match &self.deployment {
            Deployment::Standalone => return Ok(Ok(vec![informant.clone()])),
            Deployment::Sentinel(name) => {
                question.arg("SENTINEL").arg("get-master-addr-by-name").arg(name)
            }
            Deployment::Cluster => question.arg("CLUSTER").arg("SLOTS"),
        };
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.dialer.dial(informant).await?),
        };
        if let Deployment::Sentinel(name) = &self.deployment {
            let primary: Option<(String, u16)> = question.query_async(connection).await?;
            let routes = primary.map(|(host, port)| vec![Address { host, port }]);
            return Ok(
                routes.ok_or_else(|| format!("this Sentinel watches no primary named `{name}`"))
            );
        }
        let ranges: Vec<Vec<Value>> = question.query_async(connection).await?;
        let ranges: Vec<_> =
            ranges.iter().filter_map(|range| read_range(range, informant)).collect();
        let owner = |partition| {
            let slot = slot_of(partition as u8);
            let range = ranges.iter().find(|(first, last, _)| (*first..=*last).contains(&slot));
            let owner = range.map(|(_, _, owner)| owner.clone());
            owner.ok_or_else(|| format!("no node of the cluster serves slot {slot}"))
        };
        Ok((0..PARTITIONS).map(owner).collect())
    }
}

pub(super) async fn is_cluster(target: &Target) -> Result<bool, Failure> {
    let mut outcome = Ok(false);
    for seed in target.seeds.iter().filter(|_| target.sentinel.is_none()) {
        let findings = async { vetting::inspect(&mut target.dialer.dial(seed).await?).await };
        match findings.await {
            Ok(findings) => return Ok(findings.is_cluster),
            Err(error) => outcome = Err(Failure::of(seed, &error)),
        }
    }
    outcome
}

fn read_range(range: &[Value], informant: &Address) -> Option<(u16, u16, Address)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let [host, port, ..] = &primary[..] else { return None };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    let owner = informant.neighbour(&host.unwrap_or_default(), from_redis_value_ref(port).ok()?);
    Some((from_redis_value_ref(first).ok()?, from_redis_value_ref(last).ok()?, owner))
}

impl Address {
    /// An address that this node gave. It leaves the host out when that is its own.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") { &self.host } else { host };
        Self { host: host.trim_matches(['[', ']']).to_owned(), port }
    }
}
