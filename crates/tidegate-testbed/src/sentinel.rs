use std::collections::HashMap;

use crate::{Server, wait_until};

/// A primary and a replica, and a Sentinel that fails over after a second of silence.
pub struct Sentinels {
    /// The primary at the start.
    pub primary: Server,
    /// The replica at the start.
    pub replica: Server,
    /// The Sentinel, which knows the primary as `main`.
    pub sentinel: Server,
}

impl Sentinels {
    /// Starts them and waits until a failover is possible.
    pub fn start() -> Self {
        Self::with("")
    }

    /// The same, with more lines of configuration for all three. With a `TLS_PORT`, they use that.
    pub fn with(more: &str) -> Self {
        let primary = Server::with(&format!("repl-diskless-sync-delay 0\n{more}"));
        let port = if more.contains("TLS_PORT") { primary.tls_port() } else { primary.port() };
        let replica = Server::with(&format!("replicaof 127.0.0.1 {port}\n{more}"));
        wait_until("the replica has caught up", || replica.info("master_link_status") == "up");
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 10000\n{more}"
        );
        let sentinel = Server::launch("redis-sentinel", &watch);
        wait_until("the Sentinel knows the replica", || {
            let replicas: Vec<HashMap<String, String>> = sentinel.run("SENTINEL REPLICAS main");
            replicas.iter().any(|it| it["flags"] == "slave" && it["master-link-status"] == "ok")
        });
        Self { primary, replica, sentinel }
    }

    /// The address for a policy.
    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/main", self.sentinel.port())
    }
}
