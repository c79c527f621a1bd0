//! One address of a backend, with this worker's connections to it.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::health::Health;
use super::host::Host;
use super::http1::Http1Link;
use super::http2::Http2Link;
use crate::runtime::{Socket, Stream, tune};
use crate::throttle::LogThrottle;

const KEEP_IDLE: Duration = Duration::from_secs(30);
/// A backend may close an idle connection just as a request is written to it, and nobody can then
/// tell whether the request ran. One that must not run twice therefore takes only a connection
/// that is younger than any common server's keep-alive time.
const KEEP_IDLE_FOR_UNSAFE: Duration = Duration::from_secs(1);
/// More than for a client, since backends are few and fast: less would wake us for each piece of an upload.
const MOST_UNSENT: u32 = 1024 * 1024;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) enum Link {
    Http1(Box<Http1Link>),
    Http2(Rc<Http2Link>),
}

impl Link {
    /// Whether it has carried a response before.
    pub fn was_reused(&self) -> bool {
        match self {
            Self::Http1(link) => link.idle_since.is_some(),
            Self::Http2(link) => link.has_answered.get(),
        }
    }
}

/// What a request asks of a connection.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub protocol: Wants,
    pub reuse: Reuse,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wants {
    Any,
    Upgrade,
    Grpc,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
    Any,
    Recent,
    Never,
}

pub(super) struct Endpoint {
    pub host: Rc<Host>,
    pub address: SocketAddr,
    health: Cell<Health>,
    log: LogThrottle,
    /// Newest last, so that spare connections age and expire.
    #[expect(clippy::vec_box, reason = "a link is large, and moves in and out for every request")]
    idle: RefCell<Vec<Box<Http1Link>>>,
    shared: RefCell<Vec<Rc<Http2Link>>>,
    /// Its last TLS handshake chose HTTP/1.1.
    declined_http2: Cell<bool>,
    opening_shared: Mutex<()>,
}

impl Endpoint {
    pub fn new(host: Rc<Host>, address: SocketAddr) -> Rc<Self> {
        Rc::new(Self {
            host,
            address,
            health: Cell::default(),
            log: LogThrottle::new(),
            idle: RefCell::default(),
            shared: RefCell::default(),
            declined_http2: Cell::new(false),
            opening_shared: Mutex::new(()),
        })
    }

    fn expects_http2(&self, wants: Wants) -> bool {
        let backend = &self.host.backend;
        match wants {
            Wants::Upgrade => false,
            _ if backend.http2 => true,
            _ if backend.tls => !self.declined_http2.get(),
            _ => wants == Wants::Grpc,
        }
    }

    /// An open connection that suits the request.
    #[inline]
    pub fn take(&self, needs: Needs, now: Instant) -> Option<Link> {
        if self.expects_http2(needs.protocol) {
            return self.shared.borrow().iter().find(|l| l.has_room()).cloned().map(Link::Http2);
        }
        let oldest = match needs.reuse {
            Reuse::Any => KEEP_IDLE,
            Reuse::Recent => KEEP_IDLE_FOR_UNSAFE,
            Reuse::Never => return None,
        };
        loop {
            let mut link = self.idle.borrow_mut().pop()?;
            if link.idle_since.is_some_and(|since| now - since < oldest) && link.is_usable() {
                return Some(Link::Http1(link));
            }
        }
    }

    pub async fn connect(&self, needs: Needs) -> io::Result<Link> {
        // Requests that arrive together share the HTTP/2 connection that the first one opens.
        let mut opening = None;
        if self.expects_http2(needs.protocol) {
            opening = Some(self.opening_shared.lock().await);
            if let Some(link) = self.take(needs, Instant::now()) {
                return Ok(link);
            }
        }
        let _opening = opening.filter(|_| self.expects_http2(needs.protocol));
        let offer_http2 = needs.protocol != Wants::Upgrade;
        let stream = self.open_stream(offer_http2).await?;
        if let (Stream::Tls(tls), true) = (&stream, offer_http2) {
            self.declined_http2.set(tls.get_ref().1.alpn_protocol() != Some(b"h2"));
        }
        if !self.expects_http2(needs.protocol) {
            return Http1Link::open(stream).await.map(Link::Http1).map_err(io::Error::other);
        }
        let link = Http2Link::open(stream).await.map_err(io::Error::other)?;
        self.shared.borrow_mut().push(link.clone());
        Ok(Link::Http2(link))
    }

    async fn open_stream(&self, offer_http2: bool) -> io::Result<Stream<Socket>> {
        let stream = TcpStream::connect(self.address).await?;
        tune(&socket2::SockRef::from(&stream), MOST_UNSENT)?;
        self.host.secure(Socket::new(stream), offer_http2).await
    }

    /// Takes back a connection whose response has been read to its end.
    #[inline]
    pub fn give_back(self: Rc<Self>, mut link: Box<Http1Link>) {
        if link.is_ready() {
            self.keep(link);
        } else if !link.has_ended() {
            // The backend answered before it had the whole request body.
            tokio::task::spawn_local(async move {
                if timeout(KEEP_IDLE, poll_fn(|cx| link.poll_finished(cx))).await == Ok(true) {
                    self.keep(link);
                }
            });
        }
    }

    fn keep(&self, mut link: Box<Http1Link>) {
        link.idle_since = Some(Instant::now());
        self.idle.borrow_mut().push(link);
    }

    /// Sends no more requests on this connection. Its open streams carry on.
    pub fn retire(&self, link: &Rc<Http2Link>) {
        self.shared.borrow_mut().retain(|other| !Rc::ptr_eq(other, link));
    }

    /// Drops closed and expired connections, and probes the address if it is down.
    pub fn maintain(self: &Rc<Self>, now: Instant) {
        self.idle.borrow_mut().retain_mut(|link| {
            link.idle_since.is_some_and(|since| now - since < KEEP_IDLE) && link.is_usable()
        });
        self.shared.borrow_mut().retain(|link| {
            !link.is_closed() && (link.streams() > 0 || now - link.used_at.get() < KEEP_IDLE)
        });
        if let Some(probing) = self.health.get().start_probe(now) {
            self.health.set(probing);
            tokio::task::spawn_local(self.clone().probe());
        }
    }

    async fn probe(self: Rc<Self>) {
        let connected = matches!(timeout(PROBE_TIMEOUT, self.open_stream(true)).await, Ok(Ok(_)));
        self.set_health(self.health.get().probed(connected, Instant::now()));
    }

    pub fn is_up(&self) -> bool {
        self.health.get().is_up()
    }

    #[inline]
    pub fn answered(&self) {
        self.set_health(Health::default());
    }

    pub fn connect_failed(&self, cause: impl Display) {
        self.failed(Health::connect_failed, "cannot connect to the backend", &cause);
    }

    pub fn request_failed(&self, cause: impl Display) {
        self.failed(Health::request_failed, "the backend gave no response", &cause);
    }

    fn failed(&self, step: fn(Health, Instant) -> Health, what: &str, cause: &dyn Display) {
        self.health.set(step(self.health.get(), Instant::now()));
        if self.log.allows() {
            tracing::warn!(backend = %self.host.backend, address = %self.address, %cause, "{what}");
        }
    }

    #[inline]
    fn set_health(&self, health: Health) {
        if !self.health.replace(health).is_up() && health.is_up() {
            tracing::info!(backend = %self.host.backend, address = %self.address, "the backend is back");
        }
    }
}
