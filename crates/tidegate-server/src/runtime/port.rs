//! A listening port: which door it leads to, its settings, and how far it has closed.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tidegate_policy::{ClientTimeouts, Listener, Networks, Policy};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

use super::tls;
use crate::Error;

/// A door's place in the policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DoorName {
    Gateway,
    Api,
    Resp,
    Admin,
    Downstream(Arc<str>),
}

impl DoorName {
    /// Every door that the policy gives a port.
    pub(crate) fn all(policy: &Policy) -> Vec<(Self, &Listener)> {
        let fixed = [
            (Self::Gateway, policy.gateway.as_ref()),
            (Self::Api, policy.api.as_ref().map(|api| &api.listener)),
            (Self::Resp, policy.resp.as_ref().map(|resp| &resp.listener)),
            (Self::Admin, policy.admin.as_ref()),
        ];
        let downstreams = policy.downstreams.iter().map(|downstream| {
            (Self::Downstream(downstream.name.clone()), downstream.listener.as_ref())
        });
        let doors = fixed.into_iter().chain(downstreams);
        doors.filter_map(|(name, listener)| Some((name, listener?))).collect()
    }
}

impl fmt::Display for DoorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway => f.write_str("gateway"),
            Self::Api => f.write_str("api"),
            Self::Resp => f.write_str("resp"),
            Self::Admin => f.write_str("admin"),
            Self::Downstream(name) => write!(f, "downstreams.{name}"),
        }
    }
}

/// What a reload may change about a port. A connection keeps the settings it opened with.
pub(crate) struct Settings {
    pub tls: Option<TlsAcceptor>,
    /// With the PROXY protocol: the trusted proxies.
    pub proxies: Option<Networks>,
    pub timeouts: ClientTimeouts,
}

impl Settings {
    pub fn load(name: &DoorName, listener: &Listener, policy: &Policy) -> Result<Self, Error> {
        let speaks_http = *name != DoorName::Resp;
        Ok(Self {
            tls: listener
                .tls
                .as_ref()
                .map(|files| tls::acceptor(files, speaks_http))
                .transpose()?,
            proxies: listener.proxy_protocol.then(|| policy.client_ip.trusted_proxies.clone()),
            timeouts: listener.timeouts,
        })
    }
}

pub(crate) struct Port {
    pub name: DoorName,
    pub address: SocketAddr,
    pub settings: ArcSwap<Settings>,
    draining: AtomicBool,
    drain_began: Notify,
    cut: AtomicBool,
    /// The listener, while it is open, and each connection.
    sockets: AtomicUsize,
}

impl Port {
    pub fn new(name: DoorName, address: SocketAddr, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            name,
            address,
            settings: ArcSwap::from_pointee(settings),
            draining: AtomicBool::new(false),
            drain_began: Notify::new(),
            cut: AtomicBool::new(false),
            sockets: AtomicUsize::new(0),
        })
    }

    pub fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.drain_began.notify_one();
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// For the port's one acceptor to wait on.
    pub async fn drain_began(&self) {
        self.drain_began.notified().await;
    }

    /// Has the watchdogs close every connection, finished or not.
    pub fn cut(&self) {
        self.cut.store(true, Relaxed);
    }

    pub fn is_cut(&self) -> bool {
        self.cut.load(Relaxed)
    }

    pub fn open_sockets(&self) -> usize {
        self.sockets.load(Relaxed)
    }
}

/// Counts one socket against its port and its worker for as long as it lives.
pub(crate) struct Seat {
    pub port: Arc<Port>,
    worker_load: Arc<AtomicUsize>,
}

impl Seat {
    pub fn take(port: Arc<Port>, worker_load: Arc<AtomicUsize>) -> Self {
        port.sockets.fetch_add(1, Relaxed);
        worker_load.fetch_add(1, Relaxed);
        Self { port, worker_load }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.port.sockets.fetch_sub(1, Relaxed);
        self.worker_load.fetch_sub(1, Relaxed);
    }
}
