//! Starting, reloading and stopping the whole server.

use std::net::SocketAddr;
use std::num::NonZero;
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tidegate::Clock;
use tidegate_policy::Policy;

use crate::Error;
use crate::doors::{self, Shared};
use crate::runtime::listener::{self, Acceptor};
use crate::runtime::port::{DoorName, Port, Settings};
use crate::runtime::worker::WorkerHandle;
use crate::upstream::Trust;

/// Reads the policy's certificates, keys and authorities as a server would at its start.
///
/// # Errors
/// One of those files is unusable.
pub fn check_certificates(policy: &Policy) -> Result<(), Error> {
    for (name, listener) in DoorName::all(policy) {
        Settings::load(&name, listener, policy)?;
    }
    match Trust::load(policy) {
        // The server may well run on another machine.
        Ok(_) | Err(Error::SystemAuthorities(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// A running server, for a program that embeds one. [`run`](crate::run) adds signals and live reload.
pub struct Server {
    shared: Arc<Shared>,
    ports: Vec<Arc<Port>>,
    workers: Vec<WorkerHandle>,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Opens the policy's store and ports, and serves them on threads of its own.
    ///
    /// # Errors
    /// A port is taken, or a certificate or the store is unusable.
    pub async fn start(policy: Policy) -> Result<Self, Error> {
        let (mut listeners, mut ports) = (Vec::new(), Vec::new());
        for (name, wanted) in DoorName::all(&policy) {
            let failed =
                |cause| Error::Listen { door: name.to_string(), address: wanted.listen, cause };
            let listener = listener::bind(wanted.listen).map_err(failed)?;
            let address = listener.local_addr().map_err(failed)?;
            ports.push(Port::new(name.clone(), address, Settings::load(&name, wanted, &policy)?));
            listeners.push(listener);
        }
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let thread_count = policy.threads.unwrap_or_else(cores);

        let shared = Shared::open(policy, Clock::default()).await?;
        let mut doors = Vec::new();
        for port in &ports {
            doors.push(doors::open(&port.name, port.address, &shared).await?);
        }

        let mut server = Self { shared, ports, workers: Vec::new(), threads: Vec::new() };
        for number in 0..thread_count {
            let (worker, thread) =
                WorkerHandle::spawn(number, doors.clone()).map_err(Error::Start)?;
            server.workers.push(worker);
            server.threads.push(thread);
        }
        for (door, (listener, port)) in listeners.into_iter().zip(&server.ports).enumerate() {
            let acceptor = Acceptor::new(listener, door, port.clone(), server.workers.clone());
            server.workers[door % thread_count].accept(acceptor);
            tracing::info!(door = %port.name, address = %port.address, "listening");
        }
        Ok(server)
    }

    /// Where a door listens: `gateway`, `api`, `resp`, `admin` or `downstreams.NAME`.
    pub fn address(&self, door: &str) -> Option<SocketAddr> {
        self.ports.iter().find(|port| port.name.to_string() == door).map(|port| port.address)
    }

    /// Switches to another policy, and reads its certificates afresh. What was spent stays spent.
    ///
    /// # Errors
    /// The change needs a restart, or a certificate is unusable. Nothing has changed then.
    pub fn reload(&self, policy: Policy) -> Result<(), Error> {
        check_same_shape(&self.shared.engine.policy(), &policy)?;
        let mut settings = Vec::new();
        for (name, listener) in DoorName::all(&policy) {
            settings.push((Settings::load(&name, listener, &policy)?, name));
        }
        let authorities = Trust::load(&policy)?;
        // The first request under the new policy must find its authorities.
        self.shared.trust.install_missing(&authorities);
        self.shared.engine.reload(policy).map_err(Error::other)?;
        self.shared.trust.install(authorities);
        for (settings, name) in settings {
            if let Some(port) = self.ports.iter().find(|port| port.name == name) {
                port.settings.store(Arc::new(settings));
            }
        }
        Ok(())
    }

    /// Stops accepting, lets requests in progress end, and closes the store. What is still open
    /// after its port's `drain` time-out, or once `hurry` is ready, is cut.
    ///
    /// # Errors
    /// The state of the limits could not be saved.
    pub async fn drain(self, hurry: impl Future<Output = ()>) -> Result<(), Error> {
        self.shared.begin_draining();
        // The other doors stay open meanwhile: backends call them to finish the gateway's requests.
        let (gateway, others): (Vec<_>, Vec<_>) =
            self.ports.iter().partition(|port| port.name == DoorName::Gateway);
        let mut drained = pin!(async {
            self.close(&gateway).await;
            self.close(&others).await;
        });
        tokio::select! {
            () = &mut drained => {}
            () = hurry => {
                self.ports.iter().for_each(|port| port.cut());
                drained.await;
            }
        }
        self.shared.monitor.finish(&self.shared.engine);
        // The workers stop only after this: dropped permits may have left work on their runtimes.
        self.shared.engine.close().await.map_err(Error::other)
    }

    async fn close(&self, ports: &[&Arc<Port>]) {
        let began = Instant::now();
        ports.iter().for_each(|port| port.drain());
        self.workers.iter().for_each(WorkerHandle::patrol);
        while ports.iter().any(|port| port.open_sockets() > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            for port in ports.iter().filter(|port| port.open_sockets() > 0 && !port.is_cut()) {
                if began.elapsed() >= port.settings.load().timeouts.drain {
                    let connections = port.open_sockets();
                    tracing::warn!(door = %port.name, connections, "the drain timed out; closing");
                    port.cut();
                }
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.workers.iter().for_each(WorkerHandle::stop);
        for thread in self.threads.drain(..) {
            // A worker's panic has been printed already.
            let _ = thread.join();
        }
    }
}

/// Such a policy is refused whole. Applying the rest could, for one, drop the token from a port
/// that the new policy moves to loopback, while the old address is still open.
fn check_same_shape(old: &Policy, new: &Policy) -> Result<(), Error> {
    let addresses = |policy| -> Vec<_> {
        DoorName::all(policy).into_iter().map(|(name, listener)| (name, listener.listen)).collect()
    };
    let (before, after) = (addresses(old), addresses(new));
    let moved = after.iter().find(|door| !before.contains(door));
    let changed = match moved.or_else(|| before.iter().find(|door| !after.contains(door))) {
        Some((name, _)) => format!("{name}.listen"),
        None if old.threads != new.threads => "threads".into(),
        None if old.store != new.store => "store".into(),
        None => return Ok(()),
    };
    Err(Error::NeedsRestart(changed))
}
