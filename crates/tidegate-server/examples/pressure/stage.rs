//! The servers of a scenario, all on loopback.

use std::net::SocketAddr;

use tempfile::TempDir;
use tidegate_policy::Policy;
use tidegate_server::Server;
use tokio::net::TcpSocket;

use crate::Result;

pub fn serve(app: axum::Router) -> Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let (address, listener) = (socket.local_addr()?, socket.listen(4_096)?);
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok(address)
}

/// One instance of Tidegate on a data folder, or several on a Redis.
pub struct Fleet {
    servers: Vec<Server>,
    _redis: Option<tidegate_testbed::Server>,
    _folder: TempDir,
}

impl Fleet {
    pub async fn start(instances: usize, policy: &str) -> Result<Self> {
        let (redis, folder) =
            ((instances > 1).then(tidegate_testbed::Server::start), TempDir::new()?);
        let store = match &redis {
            Some(redis) => format!("redis: '{}', path: '{}'", redis.url(), folder.path().display()),
            None => format!("path: '{}'", folder.path().display()),
        };
        let policy = format!("threads: 1\napi: off\nadmin: off\nstore: {{{store}}}\n{policy}");
        let mut servers = Vec::new();
        for _ in 0..instances {
            servers.push(Server::start(Policy::from_yaml(&policy)?).await?);
        }
        Ok(Self { servers, _redis: redis, _folder: folder })
    }

    pub fn addresses(&self, door: &str) -> Vec<SocketAddr> {
        self.servers.iter().filter_map(|server| server.address(door)).collect()
    }

    pub async fn stop(self) -> Result<()> {
        for server in self.servers {
            server.drain(std::future::ready(())).await?;
        }
        Ok(())
    }
}
