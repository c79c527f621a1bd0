//! Binds ports, and deals their connections out to the workers.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::Interest;

use super::port::{Port, Seat};
use super::worker::{Arrival, WorkerHandle};
use crate::throttle::LogThrottle;

/// Without `SO_REUSEPORT`, which would let a second instance silently take half of the traffic.
pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these.
    tune(&socket, super::MAX_BUFFER as u32)?;
    socket.bind(&address.into())?;
    // The kernel lowers this to its own maximum.
    socket.listen(65_535)?;
    Ok(socket.into())
}

/// The options of every connection, in or out. The kernel queues up to `most_unsent` bytes.
pub(crate) fn tune(socket: &Socket, most_unsent: u32) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // Otherwise megabytes queue in the kernel, and a slow reader looks like one that has stopped.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(most_unsent)?;
    #[cfg(not(target_os = "linux"))]
    let _ = most_unsent;
    // A silent stream or tunnel has no other way to learn that its peer has vanished.
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
    socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(10)).with_retries(3))
}

pub(crate) struct Acceptor {
    listener: mio::net::TcpListener,
    door: usize,
    seat: Seat,
    workers: Vec<WorkerHandle>,
    turn: usize,
}

impl Acceptor {
    pub fn new(
        listener: TcpListener,
        door: usize,
        port: Arc<Port>,
        workers: Vec<WorkerHandle>,
    ) -> Self {
        let listener = mio::net::TcpListener::from_std(listener);
        Self { listener, door, seat: Seat::take(port, Arc::default()), workers, turn: 0 }
    }

    /// Accepts until the port drains.
    pub async fn run(mut self) {
        let port = self.seat.port.clone();
        tokio::select! {
            Err(error) = self.accept_forever() => {
                tracing::error!(door = %port.name, %error, "cannot watch the port");
            }
            () = port.drain_began() => {}
        }
        // These clients are connected already. Closing the listener would reset them.
        while let Ok((stream, peer)) = self.listener.accept() {
            self.deal(stream, peer);
        }
    }

    async fn accept_forever(&mut self) -> io::Result<()> {
        // Only its readiness is used. tokio's listener would register each connection with this
        // worker, and it may be for another.
        let copy = self.listener.as_fd().try_clone_to_owned()?;
        let watched = tokio::net::TcpStream::from_std(copy.into())?;
        let log = LogThrottle::new();
        loop {
            let accepted = watched.async_io(Interest::READABLE, || self.listener.accept()).await;
            let Err(error) = accepted.map(|(stream, peer)| self.deal(stream, peer)) else {
                continue;
            };
            if error.kind() == io::ErrorKind::ConnectionAborted {
                continue;
            }
            // Out of files or memory. Clients wait in the backlog until some are freed.
            if log.allows() {
                tracing::warn!(door = %self.seat.port.name, %error, "cannot accept a connection");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn deal(&mut self, stream: mio::net::TcpStream, peer: SocketAddr) {
        let worker = next_worker(&self.workers, &mut self.turn, WorkerHandle::load);
        let seat = worker.seat(self.seat.port.clone());
        worker.serve(Arrival { door: self.door, stream: stream.into(), peer, seat });
    }
}

/// The worker with the fewest connections, taking equals in turn.
fn next_worker<'a, W>(workers: &'a [W], turn: &mut usize, load: impl Fn(&W) -> usize) -> &'a W {
    let in_turn = (*turn..workers.len()).chain(0..*turn);
    let index = in_turn.min_by_key(|&index| load(&workers[index])).expect("there is a worker");
    *turn = index + 1;
    &workers[index]
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::next_worker;

    #[test]
    fn connections_even_out_whether_they_last_or_not() {
        let (loads, mut turn) = ([5, 0, 1].map(Cell::new), 0);
        for _ in 0..12 {
            next_worker(&loads, &mut turn, Cell::get).update(|load| load + 1);
        }
        assert_eq!(loads.map(Cell::into_inner), [6, 6, 6]);

        let mut turn = 0;
        let brief = [(); 4].map(|()| *next_worker(&['a', 'b', 'c'], &mut turn, |_| 0));
        assert_eq!(brief, ['a', 'b', 'c', 'a']);
    }
}
