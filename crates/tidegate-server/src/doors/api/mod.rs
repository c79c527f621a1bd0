//! The `api` port: decisions and permits over JSON, forward-auth, and Envoy's rate-limit service.

mod body;
mod check;
mod nodes;
mod openapi;
mod permits;

use std::{net::SocketAddr, rc::Rc, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::ALLOW};
use tidegate_policy::{ApiListener, ForwardAuth};

pub(super) use self::body::{Answer, read};
use super::{
    access::{Access, Denied, Purpose},
    boxed, envoy, forward_auth,
};
use crate::doors::Shared;
use crate::problem::{json, problem};
use crate::runtime::{Client, Door, Handler, RequestBody};

pub(super) fn door(shared: Arc<Shared>, address: SocketAddr) -> Door {
    Door::http(move || Api { shared: shared.clone(), port: address.port() })
}

struct Api {
    shared: Arc<Shared>,
    port: u16,
}

#[derive(Clone, Copy)]
enum Route {
    Check,
    Permit,
    Node,
    Auth(ForwardAuth),
    Grpc(envoy::Method),
    EnvoyJson,
    Health,
    OpenApi,
    /// It exists, but the policy lacks this setting.
    Off(&'static str),
    Unknown,
}

impl Route {
    #[inline]
    fn find<B>(request: &Request<B>, api: &ApiListener) -> Self {
        let envoy = |route| if api.envoy.is_some() { route } else { Self::Off("api.envoy") };
        match request.uri().path() {
            "/v1/check" => Self::Check,
            path if forward_auth::suffix(path).is_some() => {
                api.forward_auth.map_or(Self::Off("api.forward_auth"), Self::Auth)
            }
            path if path.starts_with(permits::PREFIX) => Self::Permit,
            path if path.starts_with(nodes::PREFIX) => Self::Node,
            "/json" => envoy(Self::EnvoyJson),
            "/healthcheck" => Self::Health,
            "/openapi.json" => Self::OpenApi,
            path if crate::grpc::is_call(request.version(), request.headers()) => {
                Self::Grpc(envoy::Method::at(path, api.envoy.is_some()))
            }
            _ => Self::Unknown,
        }
    }

    /// The one method that it takes, unless it takes any.
    fn method(self) -> Option<&'static str> {
        match self {
            Self::Check | Self::Permit | Self::EnvoyJson | Self::Grpc(_) => Some("POST"),
            Self::Health | Self::OpenApi => Some("GET"),
            Self::Auth(_) | Self::Node | Self::Off(_) | Self::Unknown => None,
        }
    }
}

impl Api {
    #[inline]
    fn route<B>(&self, request: &Request<B>, client: &Client) -> Result<Route, Denied> {
        self.shared.engine.with_policy(|policy| {
            let api = policy.api.as_ref().expect("a reload does not close a port");
            let route = Route::find(request, api);
            let purpose = match route {
                Route::Auth(_) => Purpose::Relayed { port: self.port },
                Route::Health | Route::OpenApi | Route::Grpc(envoy::Method::Health) => {
                    Purpose::Public
                }
                _ => Purpose::Call,
            };
            Access::new(&api.listener)
                .check(request, client.address().ip(), purpose)
                .map(|()| route)
        })
    }

    /// Everything but `/v1/check` and gRPC.
    async fn other(&self, route: Route, request: Request<RequestBody>) -> Response<Bytes> {
        let engine = &self.shared.engine;
        let answer = match route {
            Route::Permit => permits::answer(engine, request).await,
            Route::Node => nodes::answer(engine, request).await,
            Route::Auth(dialect) => Ok(forward_auth::answer(engine, dialect, request).await),
            Route::EnvoyJson => envoy::json(engine, request).await,
            Route::OpenApi => Ok(json(StatusCode::OK, openapi::document())),
            Route::Health if self.shared.is_draining() => Ok(problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "draining",
                "the server is shutting down",
            )),
            Route::Health => Ok(Response::new("OK".into())),
            Route::Off(setting) => Ok(problem(
                StatusCode::NOT_FOUND,
                "not_found",
                format_args!("this needs `{setting}` in the policy"),
            )),
            _ => Ok(problem(
                StatusCode::NOT_FOUND,
                "not_found",
                "there is no such call; see /openapi.json",
            )),
        };
        answer.unwrap_or_else(Invalid::response)
    }
}

impl Handler for Api {
    type Body = Answer;

    const IS_BRIEF: bool = true;

    #[inline]
    fn handle(
        self: Rc<Self>,
        mut request: Request<RequestBody>,
        client: Rc<Client>,
    ) -> impl Future<Output = Response<Answer>> + 'static {
        let route = self.route(&request, &client);
        async move {
            let route = match route {
                Ok(route) => route,
                Err(denied) if crate::grpc::is_call(request.version(), request.headers()) => {
                    return envoy::denied(denied);
                }
                Err(denied) => return denied.response().map(Answer::from),
            };
            let sent =
                if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
            let response = match (route, route.method()) {
                (_, Some(allowed)) if allowed != sent => wrong_method(allowed),
                (Route::Check, _) => boxed(|| check::check(&self.shared.engine, &mut request))
                    .await
                    .unwrap_or_else(Invalid::response),
                (Route::Grpc(method), _) => {
                    return boxed(|| envoy::grpc(&self.shared, method, &mut request)).await;
                }
                _ => Box::pin(self.other(route, request)).await,
            };
            response.map(Answer::from)
        }
    }
}

/// A call that cannot be understood.
#[derive(Debug, thiserror::Error)]
pub(super) enum Invalid {
    #[error("the body is over {} bytes", body::MOST_BYTES)]
    TooLarge,
    #[error("{0}")]
    Request(String),
}

impl Invalid {
    pub fn because(cause: impl std::fmt::Display) -> Self {
        Self::Request(cause.to_string())
    }

    #[cold]
    fn response(self) -> Response<Bytes> {
        match self {
            Self::TooLarge => problem(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", self),
            Self::Request(_) => problem(StatusCode::BAD_REQUEST, "invalid_request", self),
        }
    }
}

/// A JSON body, which may start with a byte order mark.
#[inline]
pub(super) fn parse<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, Invalid> {
    let text = str::from_utf8(body).map_err(|_| Invalid::because("the body is not UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}').trim_start();
    // Serde would also take an array, as the fields in order.
    if !text.starts_with('{') {
        return Err(Invalid::because("the body must be a JSON object"));
    }
    serde_json::from_str(text).map_err(Invalid::because)
}

#[cold]
fn wrong_method(allowed: &'static str) -> Response<Bytes> {
    let mut response = problem(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        format_args!("use {allowed}"),
    );
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}
