//! What an HTTP door does with a request, and the bookkeeping around it.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use pin_project_lite::pin_project;

use super::client::{Client, InProgress};
use super::patience::{Order, Protocol};
use super::request_body::RequestBody;
use super::stream_task;

/// An HTTP door. Each worker has its own, so it may use `Rc` and `Cell`, and its futures need not
/// be `Send`. The future is dropped if the client leaves.
pub(crate) trait Handler: 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + 'static;

    /// Whether its bodies are so short that copying one behind its head is the cheaper way to send it.
    const IS_BRIEF: bool = false;

    fn handle(
        self: Rc<Self>,
        request: Request<RequestBody>,
        client: Rc<Client>,
    ) -> impl Future<Output = Response<Self::Body>> + 'static;
}

#[inline]
pub(super) fn answer<H: Handler>(
    handler: &Rc<H>,
    request: Request<Incoming>,
    client: &Rc<Client>,
    protocol: Protocol,
) -> Answer<impl Future<Output = Response<H::Body>> + use<H>> {
    client.protocol.set(protocol);
    Answer {
        in_progress: Some(client.begin_request()),
        response: handler.clone().handle(RequestBody::wrap(request, client), client.clone()),
    }
}

pin_project! {
    /// Written by hand because an `async` block would hold a second copy of the request.
    pub(super) struct Answer<F> {
        #[pin]
        response: F,
        in_progress: Option<InProgress>,
    }
}

impl<B, F: Future<Output = Response<B>>> Future for Answer<F> {
    type Output = Result<Response<Answering<B>>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.in_progress.as_ref().is_some_and(|it| it.0.order.get() == Order::Abort) {
            return Poll::Pending;
        }
        let mut response = ready!(this.response.poll(cx));
        let in_progress = this.in_progress.take().expect("a finished future is not polled");
        let client = &*in_progress.0;
        if (client.seat.port.is_draining() || client.traffic.body_abandoned.get())
            && client.protocol.get() == Protocol::Http1
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
        {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response.map(|body| Answering { body, in_progress })))
    }
}

pin_project! {
    /// A response body, which keeps its request in progress until it ends.
    pub(super) struct Answering<B> {
        #[pin]
        body: B,
        in_progress: InProgress,
    }
}

impl<B: Body> Body for Answering<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = this.body.poll_frame(cx);
        if this.in_progress.0.protocol.get() == Protocol::Http2 {
            stream_task::note_body_polled(frame.is_ready());
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
