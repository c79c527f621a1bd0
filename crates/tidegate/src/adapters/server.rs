//! A tower layer for servers.

use std::{
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::Once,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Extensions, HeaderValue, Request, Response};
use http_body::Body;
use tidegate_policy::AttrId;
use tower::{Layer, Service, ServiceExt};

use crate::{
    Engine, Outcome, Recovery, Repeat,
    http::{
        Admitted, Arrival, DEGRADED, PERMIT, Prefetched, SIGNALS, admit, fallback_response,
        fixed_response, outcome_of, refuse, remove_if_present,
    },
};

impl Engine {
    /// A layer that puts the policy in front of an axum router, a tonic server or any tower service.
    ///
    /// ```no_run
    /// use std::net::SocketAddr;
    ///
    /// use axum::{Router, routing::post};
    /// use tidegate::{Engine, Policy};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let engine = Engine::open(Policy::from_file("tidegate.yaml")?).await?;
    /// let app = Router::new().route("/orders", post(async || "ordered")).layer(engine.layer());
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    /// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// | To | Do |
    /// |---|---|
    /// | count by `ip` | enable the `axum` or `tonic` feature, or put the peer's [`SocketAddr`] in the request's extensions |
    /// | give attributes or a cost | put a [`tidegate::Request<'static>`](crate::Request) in the request's extensions, in an outer layer |
    /// | serve a degraded request cheaply | look for the [`DEGRADED`] header |
    /// | state the true cost, or report a signal | put an [`Outcome`](crate::Outcome) in the response's extensions |
    pub fn layer(&self) -> AdmitLayer {
        AdmitLayer(self.clone())
    }
}

/// See [`Engine::layer`].
#[derive(Debug, Clone)]
pub struct AdmitLayer(Engine);

impl<S> Layer<S> for AdmitLayer {
    type Service = AdmitService<S>;

    fn layer(&self, inner: S) -> AdmitService<S> {
        AdmitService { engine: self.0.clone(), inner }
    }
}

/// Answers refusals itself, and passes on what is admitted.
#[derive(Debug, Clone)]
pub struct AdmitService<S> {
    engine: Engine,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for AdmitService<S>
where
    S: Service<Request<Prefetched<In>>, Response = Response<Out>, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    In: Body<Data = Bytes, Error: Send> + Unpin + Send + 'static,
    Out: Body + Send,
{
    type Response = Response<Admitted<Out>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    /// Always ready: a request that waits or is refused must not use up the inner service's capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { engine, mut inner } = self.clone();
        let mut request = request.map(Prefetched::new);
        let arrival = Arrival { peer: peer(request.extensions()), ..Arrival::default() };
        if arrival.peer.is_none() {
            warn_of_no_address(&engine);
        }
        Box::pin(async move {
            #[cfg(feature = "rooms")]
            if crate::http::is_room_call(&engine, request.uri().path()) {
                let answer = Box::pin(crate::http::room_call(&engine, &mut request, arrival));
                return Ok(answer.await.map(Admitted::fixed));
            }
            let mut admission = match admit(&engine, &mut request, arrival).await {
                Ok(admission) => admission,
                Err(refusal) => {
                    return Ok(refuse(&engine, &refusal, request.into_parts().0.headers)
                        .map(Admitted::fixed));
                }
            };
            remove_if_present(request.headers_mut(), DEGRADED);
            if admission.degraded() {
                request.headers_mut().insert(DEGRADED, HeaderValue::from_static("1"));
            }
            remove_if_present(request.headers_mut(), PERMIT);
            request.headers_mut().extend(admission.permit.hold().map(|hold| (PERMIT, hold.into())));
            if let Some(answer) = admission.degraded_answer().map(fixed_response) {
                admission.permit.sent();
                return Ok(answer.map(Admitted::fixed));
            }
            inner.ready().await?;
            admission.permit.sent();
            let answer = inner.call(request).await;
            let status = answer.as_ref().map_or(500, |response| response.status().as_u16());
            if admission.has_failed(status) {
                let failed = answer.as_ref().map_or(Outcome::new().status(status), |response| {
                    let stated = response.extensions().get().cloned();
                    outcome_of(&admission, response.status(), response.headers(), stated)
                });
                // The inner service has used the request up, so only the fallback is left.
                let recovery =
                    engine.recover(&mut admission, &failed, Repeat::new(true, false)).await;
                if let Recovery::Fallback(fallback) = recovery {
                    return Ok(fallback_response(&fallback).map(Admitted::fixed));
                }
            }
            let mut response = Admitted::response(admission, answer?);
            remove_if_present(response.headers_mut(), SIGNALS);
            response.body_mut().stored().await;
            Ok(response)
        })
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for AdmitService<S> {
    const NAME: &'static str = S::NAME;
}

fn peer(extensions: &Extensions) -> Option<IpAddr> {
    let peer = extensions.get::<SocketAddr>().copied();
    #[cfg(feature = "axum")]
    let peer = peer
        .or_else(|| extensions.get().map(|axum::extract::ConnectInfo::<SocketAddr>(peer)| *peer));
    #[cfg(feature = "tonic")]
    let peer = peer
        .or_else(|| extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr());
    peer.map(|peer| peer.ip())
}

fn warn_of_no_address(engine: &Engine) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if engine.policy().rules.iter().any(|rule| rule.key.contains(&AttrId::IP)) {
            tracing::warn!(
                "requests carry no address, so all clients share one counter of each rule that is keyed by `ip`; \
                 see the documentation of `Engine::layer`"
            );
        }
    });
}
