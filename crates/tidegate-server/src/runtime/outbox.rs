//! Small writes wait until the worker has served every connection that is ready, and leave together.
//!
//! Each is still a system call of its own. But the processor's caches now hold our code for a whole
//! batch and then the kernel's, and a peer is woken once for many messages, which saves about a
//! fifth of a busy worker's time. An idle worker's batch is one write, and nothing waits for a timer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::socket::Traffic;

/// The most that waits for one socket. Anything larger is not worth copying.
const MOST_BYTES: usize = 8 * 1024;
/// What a socket keeps allocated between writes.
const KEPT_BYTES: usize = 2 * 1024;
/// A batch this large leaves at once. A larger one saves no more, and would keep its first write waiting.
const MOST_SOCKETS: usize = 64;
/// How long a closed connection's last bytes wait for a peer that does not read.
const LINGER: Duration = Duration::from_secs(5);

thread_local! {
    static OUTBOX: RefCell<Outbox> = const { RefCell::new(Outbox { sockets: Vec::new(), sender: None }) };
}

struct Outbox {
    sockets: Vec<Arc<Traffic>>,
    sender: Option<Waker>,
}

/// What has been written to a socket, and not yet given to the kernel.
#[derive(Default)]
pub(super) struct Unsent {
    bytes: Vec<u8>,
    failure: Option<io::ErrorKind>,
    /// It is in the outbox, or has a task that waits for room.
    is_looked_after: bool,
}

/// Sends this worker's batches, for ever. Once woken, it runs after the tasks that are ready already.
pub(crate) async fn run() {
    poll_fn(|cx| {
        OUTBOX.with_borrow_mut(|outbox| {
            outbox.send();
            outbox.sender.get_or_insert_with(|| cx.waker().clone());
        });
        Poll::<()>::Pending
    })
    .await;
}

/// Takes `slices` to send them soon, and gives their length. If it does not, the caller must send
/// them itself, after [`send_unsent`].
#[inline]
pub(super) fn post(traffic: &Arc<Traffic>, slices: &[IoSlice<'_>]) -> Option<usize> {
    let length = slices.iter().map(|slice| slice.len()).sum();
    let mut unsent = traffic.unsent.lock();
    if unsent.bytes.len() + length > MOST_BYTES || unsent.failure.is_some() {
        return None;
    }
    unsent.bytes.reserve(length);
    slices.iter().for_each(|slice| unsent.bytes.extend_from_slice(slice));
    if !std::mem::replace(&mut unsent.is_looked_after, true) {
        drop(unsent);
        OUTBOX.with_borrow_mut(|outbox| outbox.add(traffic.clone()));
    }
    Some(length)
}

/// Gives the kernel what is waiting, or fails with `WouldBlock` if some is left.
pub(super) fn send_unsent(traffic: &Traffic) -> io::Result<()> {
    traffic.unsent.lock().send(traffic)
}

impl Outbox {
    fn add(&mut self, traffic: Arc<Traffic>) {
        self.sockets.push(traffic);
        match self.sockets.len() {
            1 => self.sender.iter().for_each(Waker::wake_by_ref),
            MOST_SOCKETS => self.send(),
            _ => {}
        }
    }

    fn send(&mut self) {
        for traffic in self.sockets.drain(..) {
            if !settle(&traffic) {
                tokio::spawn(wait_for_room(traffic));
            }
        }
    }
}

/// Tries to send, and says whether nothing is left. A failure is kept for the socket's next write.
fn settle(traffic: &Traffic) -> bool {
    let mut unsent = traffic.unsent.lock();
    let is_full =
        unsent.send(traffic).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    unsent.is_looked_after = is_full;
    !is_full
}

async fn wait_for_room(traffic: Arc<Traffic>) {
    loop {
        let has_room = tokio::time::timeout(LINGER, traffic.stream().writable()).await;
        let is_abandoned = Arc::strong_count(&traffic) == 1;
        if settle(&traffic) || (is_abandoned && !matches!(has_room, Ok(Ok(())))) {
            return;
        }
    }
}

impl Unsent {
    fn send(&mut self, traffic: &Traffic) -> io::Result<()> {
        while !self.bytes.is_empty() {
            match traffic.stream().try_write(&self.bytes) {
                Ok(length) => {
                    traffic.wrote.set(true);
                    self.bytes.drain(..length);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                Err(error) => {
                    self.failure = Some(error.kind());
                    self.bytes.clear();
                }
            }
        }
        self.bytes.shrink_to(KEPT_BYTES);
        self.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use crate::runtime::Socket;

    async fn connected() -> (Socket, TcpStream) {
        tokio::task::spawn_local(super::run());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (Socket::new(stream), listener.accept().await.unwrap().0)
    }

    #[tokio::test(flavor = "local")]
    async fn writes_of_any_size_arrive_in_order_even_after_a_drop() {
        let (mut socket, mut peer) = connected().await;
        let sizes = [1, 300, 8_192, 5, 8_193, 70_000, 4_000, 4_000, 4_000, 2].repeat(50);
        let pieces: Vec<_> = sizes.iter().zip(0..).map(|(&size, n)| vec![n as u8; size]).collect();
        let expected = pieces.concat();
        tokio::task::spawn_local(async move {
            for piece in pieces {
                socket.write_all(&piece).await.unwrap();
            }
        });
        let mut received = Vec::new();
        peer.read_to_end(&mut received).await.unwrap();
        assert!(received == expected);
    }

    #[tokio::test(flavor = "local")]
    async fn what_found_no_room_is_sent_though_its_writer_never_returns() {
        let (mut socket, mut peer) = connected().await;
        let traffic = socket.traffic().clone();
        traffic.stream().writable().await.unwrap();
        let mut filling = 0;
        while let Ok(length) = traffic.stream().try_write(&[0; 65_536]) {
            filling += length;
        }
        socket.write_all(b"last").await.unwrap();
        tokio::task::yield_now().await;
        let mut received = vec![0; filling + 4];
        peer.read_exact(&mut received).await.unwrap();
        assert!(received.ends_with(b"last"));
    }

    #[tokio::test(flavor = "local")]
    async fn a_failure_reaches_a_writer_whose_writes_are_all_small() {
        let (mut socket, peer) = connected().await;
        drop(peer);
        for _ in 0..1_000 {
            if socket.write_all(b"event").await.is_err() {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        panic!("every write to a closed peer succeeded");
    }
}
