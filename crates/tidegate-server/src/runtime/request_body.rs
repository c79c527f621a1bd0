//! The body of a client's request, with a limit on how long the client may keep us waiting.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Version, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::Sleep;

use super::client::Client;
use super::socket::Traffic;

/// An unwanted body up to this size is read and dropped, which is cheaper than a new connection.
const WORTH_DISCARDING: u64 = 64 * 1024;

/// A request body as every HTTP door receives it. It may be dropped unread.
pub(crate) struct RequestBody(Option<Box<Unfinished>>);

struct Unfinished {
    incoming: Incoming,
    stall: Option<Duration>,
    waiting: Option<Pin<Box<Sleep>>>,
    /// On HTTP/1, where the next request lies behind this body.
    shared_wire: Option<OnWire>,
    /// The client sends nothing until the body is first asked for.
    withheld: bool,
}

/// Counts a body as open on its connection.
struct OnWire(Arc<Traffic>);

impl OnWire {
    fn new(traffic: &Arc<Traffic>) -> Self {
        traffic.open_bodies.fetch_add(1, Relaxed);
        Self(traffic.clone())
    }
}

impl Drop for OnWire {
    fn drop(&mut self) {
        self.0.open_bodies.fetch_sub(1, Relaxed);
    }
}

/// Why a client's body could not be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestBodyError {
    #[error("the client stopped sending the request body")]
    Stalled,
    #[error("the request body is malformed or incomplete")]
    Broken(#[source] hyper::Error),
}

impl RequestBody {
    #[inline]
    pub(super) fn wrap(request: Request<Incoming>, client: &Client) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self(None));
        }
        let (head, incoming) = request.into_parts();
        let body = Unfinished {
            incoming,
            // A gRPC stream may rightly be silent between messages.
            stall: (!crate::grpc::is_call(head.version, &head.headers))
                .then_some(client.timeouts.body),
            waiting: None,
            shared_wire: (head.version < Version::HTTP_2).then(|| OnWire::new(&client.traffic)),
            withheld: head.headers.contains_key(header::EXPECT),
        };
        Request::from_parts(head, Self(Some(Box::new(body))))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = RequestBodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        body.withheld = false;
        let Poll::Ready(frame) = Pin::new(&mut body.incoming).poll_frame(cx) else {
            let Some(stall) = body.stall else { return Poll::Pending };
            let waiting = body.waiting.get_or_insert_with(|| Box::pin(tokio::time::sleep(stall)));
            ready!(waiting.as_mut().poll(cx));
            body.withheld = true;
            return Poll::Ready(Some(Err(RequestBodyError::Stalled)));
        };
        body.waiting = None;
        if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers)) {
            self.0 = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(RequestBodyError::Broken)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|body| body.incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |body| body.incoming.size_hint())
    }
}

impl Drop for RequestBody {
    #[inline]
    fn drop(&mut self) {
        if let Some(body) = self.0.take() {
            body.abandon();
        }
    }
}

impl Unfinished {
    /// Clears the wire for the next request, or has the response say that the connection closes.
    fn abandon(self) {
        let Self { mut incoming, shared_wire: Some(wire), withheld, .. } = self else { return };
        if incoming.is_end_stream() {
            return;
        }
        if withheld || incoming.size_hint().exact().is_none_or(|left| left > WORTH_DISCARDING) {
            return wire.0.body_abandoned.set(true);
        }
        // Most small bodies came with their head, and need no task.
        let _ = Pin::new(&mut incoming).poll_frame(&mut Context::from_waker(Waker::noop()));
        if !incoming.is_end_stream() {
            tokio::spawn(async move {
                while let Some(Ok(_)) = incoming.frame().await {}
                drop(wire);
            });
        }
    }
}
