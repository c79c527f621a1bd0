use crate::{Server, wait_until};

const SLOTS: usize = 16_384;
const CONFIGURATION: &str = "cluster-enabled yes\ncluster-port SPARE_PORT\nrepl-diskless-sync-delay 0\n\
                             cluster-require-full-coverage no\ncluster-allow-replica-migration no";

/// A Redis Cluster of primaries that share the slots evenly.
pub struct Cluster {
    /// In the order of their slots.
    pub shards: Vec<Server>,
}

impl Cluster {
    /// Starts `shards` servers and waits until they agree.
    pub fn start(shards: usize) -> Self {
        Self::with(shards, "")
    }

    /// The same, with more lines of configuration.
    pub fn with(shards: usize, more: &str) -> Self {
        let configuration = format!("{CONFIGURATION}\n{more}");
        let servers: Vec<_> = (0..shards).map(|_| Server::with(&configuration)).collect();
        for (index, server) in servers.iter().enumerate() {
            let (first, last) = (SLOTS * index / shards, SLOTS * (index + 1) / shards - 1);
            server.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            server.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            for other in &servers[..index] {
                let (port, bus) = (other.port(), other.spare_port());
                server.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
            }
        }
        for server in &servers {
            wait_until("the cluster has formed", || {
                let info: String = server.run("CLUSTER INFO");
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            });
        }
        Self { shards: servers }
    }

    /// The address of one of its nodes, for a policy.
    pub fn url(&self) -> String {
        self.shards[0].url()
    }

    /// Starts a primary with no slots, and waits until it and every shard know each other.
    pub fn add_empty_node(&self) -> Server {
        let node = Server::with(CONFIGURATION);
        for other in &self.shards {
            let (port, bus) = (other.port(), other.spare_port());
            node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
        }
        let knows = |one: &Server, other: &Server| {
            one.run::<String>("CLUSTER NODES").contains(&other.run::<String>("CLUSTER MYID"))
        };
        wait_until("the node has joined", || {
            self.shards.iter().all(|shard| knows(shard, &node) && knows(&node, shard))
        });
        node
    }

    /// Makes `node` a replica of a shard. The others hear of it later.
    pub fn demote(&self, node: &Server, shard: usize) {
        let id: String = self.shards[shard].run("CLUSTER MYID");
        node.run::<()>(&format!("CLUSTER REPLICATE {id}"));
    }

    /// Starts a replica of a shard, and waits until it has caught up and every shard knows it.
    pub fn add_replica(&self, shard: usize) -> Server {
        let replica = self.add_empty_node();
        self.demote(&replica, shard);
        wait_until("the replica has caught up", || replica.info("master_link_status") == "up");
        replica
    }

    /// Moves every slot that holds a key to the next shard, calling `midway` between a few keys and the next.
    pub fn rotate_slots(&self, mut midway: impl FnMut()) {
        let used: Vec<_> = (0..self.shards.len()).map(|shard| self.slots_in_use(shard)).collect();
        for (shard, slots) in used.into_iter().enumerate() {
            for slot in slots {
                self.migrate(slot, shard, (shard + 1) % self.shards.len(), &mut midway);
            }
        }
    }

    fn migrate(&self, slot: u16, from: usize, to: usize, mut midway: impl FnMut()) {
        let (source, target) = (&self.shards[from], &self.shards[to]);
        let (source_id, target_id): (String, String) =
            (source.run("CLUSTER MYID"), target.run("CLUSTER MYID"));
        target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
        source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
        loop {
            midway();
            let keys: Vec<String> = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} 2"));
            if keys.is_empty() {
                break;
            }
            let (port, keys) = (target.port(), keys.join(" "));
            source.run::<()>(&format!("MIGRATE 127.0.0.1 {port}  0 60000 KEYS {keys}"));
        }
        for server in [target, source].into_iter().chain(&self.shards) {
            server.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
        }
    }

    fn slots_in_use(&self, shard: usize) -> Vec<u16> {
        let server = &self.shards[shard];
        let keys: Vec<String> = server.run("KEYS *");
        let mut slots: Vec<u16> =
            keys.iter().map(|key| server.run(&format!("CLUSTER KEYSLOT {key}"))).collect();
        slots.sort_unstable();
        slots.dedup();
        slots
    }
}
