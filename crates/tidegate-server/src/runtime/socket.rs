//! A socket to a client or a backend. It notes what passes through it, so that the watchdog needs no
//! timers, and its small writes go by the worker's [outbox](super::outbox).

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::task::coop::{has_budget_remaining, unconstrained};

use super::outbox::{self, Unsent};

/// A plain flag. It is atomic only because hyper wants sockets and bodies to be `Send`.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    pub fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// What a connection's socket has seen, shared with its request bodies and the watchdog.
#[derive(Default)]
pub(super) struct Traffic {
    /// Kept here so that the socket can be asked whether its peer left. `None` only during drop.
    writer: Option<OwnedWriteHalf>,
    pub unsent: Mutex<Unsent>,
    /// Bytes arrived since a request last began or ended.
    pub heard: Flag,
    /// A write succeeded since the watchdog last looked.
    pub wrote: Flag,
    /// The last write found no room.
    pub write_blocked: Flag,
    /// A request body was abandoned, so the client may still be sending it.
    pub body_abandoned: Flag,
    /// How many HTTP/1 request bodies may not have been read to their end.
    pub open_bodies: AtomicU32,
    /// hyper has begun to shut the stream down.
    pub is_closing: Flag,
    /// hyper is only handing the stream back, so its shutdown does nothing.
    pub stays_open: Flag,
}

impl Traffic {
    #[inline]
    pub fn is_between_messages(&self) -> bool {
        self.open_bodies.load(Relaxed) == 0
            && !(self.write_blocked.get() || self.body_abandoned.get() || self.is_closing.get())
    }

    pub fn stream(&self) -> &TcpStream {
        self.writer.as_ref().expect("the writer is taken only on drop").as_ref()
    }

    /// Ready once the peer has closed its side and all that it sent has been read.
    pub fn poll_end(&self, cx: &mut Context<'_>) -> Poll<()> {
        let peek = poll_fn(|cx| self.stream().poll_peek(cx, &mut ReadBuf::new(&mut [0])));
        // Out of budget, it would not leave the task on the socket's list, as `waiter` counts on.
        match ready!(pin!(unconstrained(peek)).poll(cx)) {
            Ok(1..) => Poll::Pending,
            Ok(0) | Err(_) => Poll::Ready(()),
        }
    }

    /// Whether the peer has closed its side, even if bytes from it remain unread.
    pub fn peer_left(&self) -> bool {
        if !is_readable(self.stream()) {
            return false;
        }
        let readiness = pin!(self.stream().ready(Interest::READABLE));
        match readiness.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(ready)) => ready.is_read_closed(),
            Poll::Ready(Err(_)) => true,
            Poll::Pending => false,
        }
    }
}

/// What tokio last heard from the kernel. It takes no lock and no system call.
#[inline]
fn is_readable(stream: &TcpStream) -> bool {
    stream.try_io(Interest::READABLE, || Ok(())).is_ok()
}

impl Drop for Traffic {
    fn drop(&mut self) {
        // Closing the socket says all that the half's own `shutdown` call would.
        if let Some(writer) = self.writer.take() {
            writer.forget();
        }
    }
}

pub(crate) struct Socket {
    reader: OwnedReadHalf,
    traffic: Arc<Traffic>,
    /// The address of the task that tokio wakes when there is something to read, or zero.
    waiter: usize,
    shut: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        let (reader, writer) = stream.into_split();
        let mut traffic = Traffic::default();
        traffic.writer = Some(writer);
        Self { reader, traffic: Arc::new(traffic), waiter: 0, shut: false }
    }

    pub(super) fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    pub(super) async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.peek(buffer).await
    }

    /// Does `send` once all that was written earlier has left.
    fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let traffic = &*self.traffic;
        loop {
            match outbox::send_unsent(traffic).and_then(|()| send(traffic.stream())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    traffic.write_blocked.set(true);
                    ready!(traffic.stream().poll_write_ready(cx))?;
                }
                result => {
                    traffic.write_blocked.set(false);
                    traffic.wrote.set(true);
                    return Poll::Ready(result);
                }
            }
        }
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // hyper asks several times for each read that succeeds. Telling tokio whom to wake takes
        // a lock, and is needless if it knows already, or for a waker that does nothing.
        let waker = cx.waker();
        let asker = waker.data().addr();
        if ((asker != 0 && asker == self.waiter) || waker.will_wake(Waker::noop()))
            && !is_readable(self.reader.as_ref())
        {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let polled = Pin::new(&mut self.reader).poll_read(cx, buffer);
        // A task that has used up its turn is pending without being put on the socket's list.
        self.waiter = if polled.is_pending() && has_budget_remaining() { asker } else { 0 };
        ready!(polled)?;
        if buffer.filled().len() > before {
            self.traffic.heard.set(true);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match outbox::post(&self.traffic, slices) {
            Some(length) => {
                self.traffic.write_blocked.set(false);
                Poll::Ready(Ok(length))
            }
            None => self.poll_send(cx, |stream| stream.try_write_vectored(slices)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// What is in the outbox leaves without its writer, even if the socket is dropped.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Closing a socket that has unread bytes resets it, and the client would lose the answer that
    /// explains why. So a client that is still sending is read to its end, within the head time-out.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.shut {
            ready!(self.poll_send(cx, |_| Ok(0)))?;
            self.shut = true;
            socket2::SockRef::from(self.traffic.stream()).shutdown(std::net::Shutdown::Write)?;
        }
        if !self.traffic.body_abandoned.get() {
            return Poll::Ready(Ok(()));
        }
        let mut scratch = [0; 8192];
        loop {
            let mut discarded = ReadBuf::new(&mut scratch);
            ready!(self.as_mut().poll_read(cx, &mut discarded))?;
            if discarded.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
