//! A thread with a runtime of its own. A connection stays on one worker, as do the backend
//! connections that it uses, so serving a request takes no lock outside the engine.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::client::Client;
use super::door::{ClientStream, Door, Serve};
use super::listener::Acceptor;
use super::outbox;
use super::patience::Order;
use super::port::{Port, Seat, Settings};
use super::proxy_protocol;
use super::socket::Socket;
use super::stream::Stream;
use super::watchdog::Watchdog;

/// A connection on its way from an acceptor to a worker.
pub(crate) struct Arrival {
    pub door: usize,
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub seat: Seat,
}

enum Message {
    Accept(Acceptor),
    Serve(Arrival),
    Patrol,
    Stop,
}

#[derive(Clone)]
pub(crate) struct WorkerHandle {
    inbox: UnboundedSender<Message>,
    load: Arc<AtomicUsize>,
}

impl WorkerHandle {
    pub fn spawn(number: usize, doors: Vec<Door>) -> io::Result<(Self, JoinHandle<()>)> {
        let (inbox, messages) = unbounded_channel();
        let (report, started) = std::sync::mpsc::channel();
        let thread =
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                match tokio::runtime::LocalRuntime::new() {
                    Ok(runtime) => {
                        drop(report);
                        runtime.block_on(async { spawn_local(work(doors, messages)).await.ok() });
                        // A name lookup that hangs must not hold up the exit.
                        runtime.shutdown_background();
                    }
                    Err(error) => drop(report.send(error)),
                }
            })?;
        match started.recv() {
            Ok(error) => Err(error),
            Err(_no_error) => Ok((Self { inbox, load: Arc::default() }, thread)),
        }
    }

    /// How many connections it has.
    pub fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    pub fn seat(&self, port: Arc<Port>) -> Seat {
        Seat::take(port, self.load.clone())
    }

    pub fn accept(&self, acceptor: Acceptor) {
        self.send(Message::Accept(acceptor));
    }

    pub fn serve(&self, arrival: Arrival) {
        self.send(Message::Serve(arrival));
    }

    /// Has it look at its connections now.
    pub fn patrol(&self) {
        self.send(Message::Patrol);
    }

    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    fn send(&self, message: Message) {
        // A worker that has stopped has nothing left to be told.
        let _ = self.inbox.send(message);
    }
}

async fn work(doors: Vec<Door>, mut messages: UnboundedReceiver<Message>) {
    spawn_local(outbox::run());
    let doors: Vec<Serve> = doors.iter().map(Door::open_on_this_worker).collect();
    let mut watchdog = Watchdog::default();
    let mut next_patrol = pin!(sleep(Duration::ZERO));
    loop {
        let message = tokio::select! {
            message = messages.recv() => message.unwrap_or(Message::Stop),
            () = &mut next_patrol => Message::Patrol,
        };
        match message {
            Message::Accept(acceptor) => drop(spawn_local(acceptor.run())),
            Message::Serve(arrival) => match start(&doors, arrival) {
                Ok(client) => watchdog.watch(&client),
                Err(error) => tracing::warn!(%error, "cannot serve a connection"),
            },
            Message::Patrol => next_patrol.as_mut().reset(Instant::now() + watchdog.patrol()),
            Message::Stop => return,
        }
    }
}

pub(crate) fn start(
    doors: &[Serve],
    Arrival { door, stream, peer, seat }: Arrival,
) -> io::Result<Rc<Client>> {
    let socket = Socket::new(tokio::net::TcpStream::from_std(stream)?);
    let settings = seat.port.settings.load_full();
    let client = Rc::new(Client::new(canonical(peer), socket.traffic().clone(), &settings, seat));
    spawn_local(run_connection(doors[door].clone(), socket, settings, client.clone()));
    Ok(client)
}

async fn run_connection(serve: Serve, socket: Socket, settings: Arc<Settings>, client: Rc<Client>) {
    let mut connection = pin!(async {
        // Boxed, so that a TLS handshake's state is not carried for the connection's whole life.
        match Box::pin(open(socket, &settings, &client)).await {
            Ok(stream) => serve(stream, client.clone()).await,
            Err(error) => tracing::debug!(client = %client.address(), %error, "handshake failed"),
        }
    });
    poll_fn(|cx| {
        client.task.get_or_init(|| cx.waker().clone());
        match client.order.get() {
            Order::Abort => Poll::Ready(()),
            Order::Serve | Order::Finish => connection.as_mut().poll(cx),
        }
    })
    .await;
    // A tunnel that never started holds a permit, and perhaps this client.
    client.tunnel.take();
}

async fn open(
    mut socket: Socket,
    settings: &Settings,
    client: &Client,
) -> io::Result<ClientStream> {
    if let Some(trusted) = &settings.proxies {
        let source = proxy_protocol::source(&mut socket, client.address(), trusted).await?;
        client.address.set(canonical(source));
    }
    Ok(match &settings.tls {
        Some(acceptor) => Stream::Tls(Box::new(acceptor.accept(socket).await?.into())),
        None => Stream::Plain(socket),
    })
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
