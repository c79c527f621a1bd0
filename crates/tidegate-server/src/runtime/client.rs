//! One client's connection, as doors and the watchdog see it.

use std::cell::{Cell, OnceCell};
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use http::HeaderValue;
use tidegate_policy::ClientTimeouts;

use super::patience::{Order, Protocol, Sample};
use super::port::{Seat, Settings};
use super::socket::Traffic;

pub(super) type Task = Pin<Box<dyn Future<Output = ()>>>;

/// The far end of a connection to one of our doors.
pub(crate) struct Client {
    pub(super) address: Cell<SocketAddr>,
    ip_text: OnceCell<HeaderValue>,
    secure: bool,
    pub(super) traffic: Arc<Traffic>,
    pub(super) timeouts: ClientTimeouts,
    pub(super) protocol: Cell<Protocol>,
    pub(super) order: Cell<Order>,
    /// Whether it may keep its buffers between requests.
    pub(super) stays_awake: Cell<bool>,
    pub(super) task: OnceCell<Waker>,
    pub(super) tunnel: Cell<Option<Task>>,
    in_progress: Cell<u32>,
    requests: Cell<u64>,
    pub(super) seat: Seat,
}

impl Client {
    pub(super) fn new(
        address: SocketAddr,
        traffic: Arc<Traffic>,
        settings: &Settings,
        seat: Seat,
    ) -> Self {
        Self {
            address: Cell::new(address),
            ip_text: OnceCell::new(),
            secure: settings.tls.is_some(),
            traffic,
            timeouts: settings.timeouts,
            protocol: Cell::new(Protocol::Unknown),
            order: Cell::new(Order::Serve),
            stays_awake: Cell::new(false),
            task: OnceCell::new(),
            tunnel: Cell::new(None),
            in_progress: Cell::new(0),
            requests: Cell::new(0),
            seat,
        }
    }

    /// The socket's peer, or the source that its PROXY header named. IPv4 is never mapped to IPv6.
    pub fn address(&self) -> SocketAddr {
        self.address.get()
    }

    /// The address without its port, formatted once for the whole connection.
    pub fn ip_text(&self) -> &HeaderValue {
        self.ip_text.get_or_init(|| {
            HeaderValue::try_from(self.address().ip().to_string()).expect("an address is ASCII")
        })
    }

    /// Whether the connection uses TLS.
    pub fn is_secure(&self) -> bool {
        self.secure
    }

    /// Whether the client hung up, which hyper cannot notice behind a body that nobody has read.
    pub fn has_left(&self) -> bool {
        self.traffic.peer_left()
    }

    /// Marks a request as in progress until the guard is dropped, so that a drain waits for it.
    /// HTTP doors need not call this.
    pub fn begin_request(self: &Rc<Self>) -> InProgress {
        self.in_progress.set(self.in_progress.get() + 1);
        self.requests.set(self.requests.get() + 1);
        self.traffic.heard.set(false);
        InProgress(self.clone())
    }

    /// Lets a connection that does not speak HTTP stay silent for as long as it likes.
    #[inline]
    pub fn let_idle(&self) {
        self.protocol.set(Protocol::Other);
    }

    /// Runs `tunnel` in this connection's place once the 101 response has been written.
    pub fn hand_over(&self, tunnel: impl Future<Output = ()> + 'static) {
        self.tunnel.set(Some(Box::pin(tunnel)));
    }

    pub(super) fn sample(&self) -> Sample {
        let traffic = &*self.traffic;
        let busy = self.is_busy();
        let sample = Sample {
            protocol: self.protocol.get(),
            requests: self.requests.get(),
            busy,
            left: busy && traffic.peer_left(),
            heard: traffic.heard.get(),
            wrote: traffic.wrote.get(),
            write_blocked: traffic.write_blocked.get(),
            draining: self.seat.port.is_draining(),
        };
        traffic.wrote.set(false);
        sample
    }

    pub(super) fn give(&self, order: Order) {
        if order > self.order.get() {
            self.order.set(order);
            self.wake();
        }
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.in_progress.get() > 0
    }

    /// Has it give up its buffers until its next request.
    pub(super) fn let_rest(&self) {
        if self.stays_awake.replace(false) {
            self.wake();
        }
    }

    /// Whether it is to give up its buffers, and nothing of a message is under way.
    #[inline]
    pub(super) fn should_rest(&self) -> bool {
        !self.stays_awake.get() && !self.is_busy() && self.traffic.is_between_messages()
    }

    fn wake(&self) {
        self.task.get().into_iter().for_each(Waker::wake_by_ref);
    }
}

/// A request that has begun and whose response has not ended.
pub(crate) struct InProgress(pub(super) Rc<Client>);

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.in_progress.set(self.0.in_progress.get() - 1);
        self.0.traffic.heard.set(false);
    }
}
