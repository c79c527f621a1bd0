//! The ways to put something behind a port.
//!
//! The runtime does the rest for every door: accepting, PROXY headers, TLS, time-outs and draining.

use std::rc::Rc;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use http::{Request, Response};
use tower::ServiceExt;

use super::answer::Handler;
use super::client::{Client, Task};
use super::http as serving;
use super::request_body::RequestBody;
use super::socket::Socket;
use super::stream::Stream;

/// A client's bytes, after any PROXY header and inside any TLS.
pub(crate) type ClientStream = Stream<Socket>;

/// One worker's part of a door.
pub(crate) type Serve = Rc<dyn Fn(ClientStream, Rc<Client>) -> Task>;

#[derive(Clone)]
pub(crate) struct Door(Arc<dyn Fn() -> Serve + Send + Sync>);

impl Door {
    /// HTTP/1 and HTTP/2. `make` runs once on each worker, inside its runtime.
    pub fn http<H: Handler>(make: impl Fn() -> H + Send + Sync + 'static) -> Self {
        Self(Arc::new(move || {
            let handler = Rc::new(make());
            Rc::new(move |stream, client| Box::pin(serving::serve(handler.clone(), stream, client)))
        }))
    }

    /// An axum application, whose handlers find the peer in `ConnectInfo<SocketAddr>`.
    pub fn router(router: axum::Router) -> Self {
        Self::http(move || router.clone())
    }

    /// Any other protocol. A connection has the `header` time-out to earn [`Client::let_idle`]. To have
    /// a drain wait for a command, hold [`Client::begin_request`] from reading it until its reply is written.
    pub fn raw<F>(
        serve: impl Fn(ClientStream, Rc<Client>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + 'static,
    {
        Self(Arc::new(move || {
            let serve = serve.clone();
            Rc::new(move |stream, client| Box::pin(serve(stream, client)))
        }))
    }

    pub fn open_on_this_worker(&self) -> Serve {
        self.0()
    }
}

impl Handler for axum::Router {
    type Body = axum::body::Body;

    async fn handle(
        self: Rc<Self>,
        mut request: Request<RequestBody>,
        client: Rc<Client>,
    ) -> Response<Self::Body> {
        request.extensions_mut().insert(ConnectInfo(client.address()));
        let Ok(response) = Self::clone(&self).oneshot(request).await;
        response
    }
}
