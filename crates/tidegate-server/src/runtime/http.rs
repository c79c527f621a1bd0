//! Serves HTTP/1 and HTTP/2 on one connection.
//!
//! hyper's state for an HTTP/1 connection takes about 30 KB. A connection gives it up between
//! requests once it has been idle for a while, or at once if its worker has many.

use std::cell::Cell;
use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::answer::{Handler, answer};
use super::client::Client;
use super::door::ClientStream;
use super::patience::{Order, Protocol};
use super::stream_task::StreamExecutor;
use super::wire::Wire;

/// The largest head, of a request or of a backend's response.
pub(crate) const MAX_HEAD: usize = 64 * 1024;
/// The most that is buffered for one HTTP/1 connection or HTTP/2 stream, in each direction.
pub(crate) const MAX_BUFFER: usize = 128 * 1024;
/// How much of an HTTP/2 body may be on its way to us, for one stream.
pub(crate) const STREAM_WINDOW: u32 = 256 * 1024;
/// The same for a client's whole connection. It is many streams' worth, so that uploads that are
/// waiting their turn do not block the admitted ones beside them.
const CONNECTION_WINDOW: u32 = 64 * STREAM_WINDOW;
/// How many of a worker's HTTP/1 connections may keep their buffers between requests.
const MOST_AWAKE: usize = 256;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

type Failure = Box<dyn Error>;

pub(super) async fn serve<H: Handler>(handler: Rc<H>, stream: ClientStream, client: Rc<Client>) {
    let ended = converse(&handler, Wire::new(stream, &client), &client).await;
    match (ended, client.tunnel.take()) {
        (Ok(()), Some(tunnel)) => {
            client.let_idle();
            let _in_progress = client.begin_request();
            tunnel.await;
        }
        (Ok(()), None) => {}
        (Err(error), _) => tracing::debug!(client = %client.address(), %error, "connection failed"),
    }
}

async fn converse<H: Handler>(
    handler: &Rc<H>,
    mut wire: Wire,
    client: &Rc<Client>,
) -> Result<(), Failure> {
    while wire.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&wire.unread) {
        if !wire.read_ahead(client).await? {
            return Ok(wire.shutdown().await?);
        }
    }
    if wire.unread.starts_with(HTTP2_PREFACE) {
        return Ok(Box::pin(serve_http2(handler, wire, client)).await?);
    }
    while let Some(resting) = Box::pin(serve_http1(handler, wire, client)).await? {
        wire = resting;
        if wire.unread.is_empty() && !wire.read_ahead(client).await? {
            return Ok(wire.shutdown().await?);
        }
    }
    Ok(())
}

/// Serves until the connection ends, or until it is to rest: then it gives the wire back.
async fn serve_http1<H: Handler>(
    handler: &Rc<H>,
    wire: Wire,
    client: &Rc<Client>,
) -> hyper::Result<Option<Wire>> {
    let _awake = Awake::new(client);
    let has_answered = Cell::new(false);
    let service = service_fn(|request| {
        has_answered.set(true);
        // After a stall, the backlog is full of requests whose clients have given up.
        if client.has_left() {
            client.give(Order::Abort);
        }
        answer(handler, request, client, Protocol::Http1)
    });
    let mut builder = http1::Builder::new();
    // To notice a client that leaves, hyper would read during each request, into a new buffer.
    // Without TLS a look at the socket does as well, and an answer that is ready needs none.
    let watches_socket = !client.is_secure();
    builder.header_read_timeout(None).max_buf_size(MAX_BUFFER).half_close(watches_socket);
    if H::IS_BRIEF {
        builder.writev(false);
    }
    let mut connection = builder.serve_connection(TokioIo::new(wire), service).with_upgrades();
    let mut is_finishing = false;
    let rests = poll_fn(|cx| {
        let mut connection = Pin::new(&mut connection);
        if client.order.get() == Order::Finish && !std::mem::replace(&mut is_finishing, true) {
            connection.as_mut().graceful_shutdown();
        }
        let polled = connection.as_mut().poll(cx);
        if polled.is_pending() && watches_socket && client.is_busy() {
            return client.traffic.poll_end(cx).map(|()| Ok(false));
        }
        if polled.is_ready() || is_finishing || !has_answered.get() || !client.should_rest() {
            return polled.map_ok(|()| false);
        }
        // hyper lets go at once only between two messages. Otherwise it closes after the current one.
        is_finishing = true;
        connection.as_mut().graceful_shutdown();
        client.traffic.stays_open.set(true);
        let polled: Poll<hyper::Result<()>> = connection.poll(cx);
        client.traffic.stays_open.set(false);
        polled.map_ok(|()| true)
    })
    .await?;
    Ok(connection.into_parts().filter(|_| rests).map(|parts| {
        let mut wire = parts.io.into_inner();
        // A copy, since even an empty piece of hyper's buffer would keep all of it.
        wire.unread = [parts.read_buf, wire.unread].concat().into();
        wire
    }))
}

async fn serve_http2<H: Handler>(
    handler: &Rc<H>,
    wire: Wire,
    client: &Rc<Client>,
) -> hyper::Result<()> {
    let mut builder = http2::Builder::new(StreamExecutor { stall: client.timeouts.body });
    builder
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(MAX_BUFFER)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    let service = service_fn(|request| answer(handler, request, client, Protocol::Http2));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(wire), service));
    let mut is_finishing = false;
    poll_fn(|cx| {
        if client.order.get() == Order::Finish && !std::mem::replace(&mut is_finishing, true) {
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(cx)
    })
    .await
}

thread_local! {
    static AWAKE: Cell<usize> = const { Cell::new(0) };
}

/// Counts one of this worker's connections for as long as it has hyper's buffers.
struct Awake;

impl Awake {
    fn new(client: &Client) -> Self {
        let others = AWAKE.replace(AWAKE.get() + 1);
        client.stays_awake.set(others < MOST_AWAKE);
        Self
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        AWAKE.set(AWAKE.get() - 1);
    }
}
