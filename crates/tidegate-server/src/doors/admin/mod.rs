//! The admin port: health checks, metrics and the dashboard, and under `/v1/` the admin API.

mod backup;
mod bans;
mod call;
mod keys;
mod openapi;
mod reports;
mod rooms;
mod spreadsheet;
mod token;
mod usage;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, DefaultBodyLimit, Request, State},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use http::{HeaderValue, StatusCode, header};
pub use spreadsheet::inert;
use tidegate_policy::{Policy, Secret};
pub use token::{ADDRESS_FILE, TOKEN_FILE, reachable};

use super::access::{Access, Denied, Purpose};
use crate::problem::{json, problem};
use crate::{Error, doors::Shared, runtime::Door};

const LARGEST_CALL: usize = 64 << 10;

struct Port {
    shared: Arc<Shared>,
    /// The token of the data folder, read or made when the policy is first without one.
    own_token: OnceLock<Result<Secret, String>>,
}

pub(super) fn door(shared: Arc<Shared>, address: SocketAddr) -> Result<Door, Error> {
    let policy = shared.engine.policy();
    let port = Arc::new(Port { shared: Arc::clone(&shared), own_token: OnceLock::new() });
    port.token(&policy).map_err(Error::other)?;
    token::publish_address(&policy, address).map_err(Error::other)?;
    token::announce(&policy, address);

    let public =
        Router::new().route("/healthz", get(health)).route("/readyz", get(readiness)).route(
            "/openapi.json",
            get(async || json(StatusCode::OK, openapi::document()).map(Body::from)),
        );
    let api = Router::new()
        .route("/bans", get(bans::list).post(bans::ban))
        .route("/bans/lift", post(bans::lift))
        .route("/mode", get(bans::mode).put(bans::set_mode))
        .route("/grants", post(keys::grant))
        .route("/grants/revoke", post(keys::revoke))
        .route("/usage/{quota}", get(usage::export))
        .route("/inspect", post(keys::inspect))
        .route("/reset", post(keys::reset))
        .route("/overrides", get(keys::overrides).post(keys::set_override))
        .route("/overrides/remove", post(keys::remove_override))
        .route("/backup", get(backup::download))
        .merge(rooms::routes());
    let router = public
        .merge(reports::routes())
        .nest("/v1", api)
        .fallback(async || {
            failure(StatusCode::NOT_FOUND, "not_found", "see /openapi.json for what is here")
        })
        .method_not_allowed_fallback(async || {
            failure(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "see /openapi.json for this path's methods",
            )
        })
        .layer(DefaultBodyLimit::max(LARGEST_CALL))
        .layer(middleware::from_fn_with_state(port, guard));
    Ok(Door::router(router.with_state(shared)))
}

impl Port {
    fn token<'a>(&'a self, policy: &'a Policy) -> Result<&'a Secret, &'a str> {
        let configured = policy.admin.as_ref().and_then(|admin| admin.token.as_ref());
        let own =
            || self.own_token.get_or_init(|| token::read_or_make(&policy.store.path)).as_ref();
        configured.map_or_else(own, Ok).map_err(String::as_str)
    }

    fn admit(&self, request: &Request, peer: SocketAddr) -> Result<(), Denied> {
        let policy = self.shared.engine.policy();
        let (listener, token) =
            policy.admin.as_ref().zip(self.token(&policy).ok()).ok_or(Denied::Token)?;
        let purpose =
            if request.uri().path().starts_with("/v1") { Purpose::Call } else { Purpose::Public };
        Access::new(listener).with_token(token).check(request, peer.ip(), purpose)
    }
}

/// Everything under `/v1` needs the token, so a route cannot be added there without it.
async fn guard(
    State(port): State<Arc<Port>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match port.admit(&request, peer) {
        Ok(()) => next.run(request).await,
        Err(denied) => denied.response().map(Body::from),
    };
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn failure(status: StatusCode, code: &str, message: impl std::fmt::Display) -> Response {
    problem(status, code, message).map(Body::from)
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is")))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether this instance should be sent traffic
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "It should"),
    (status = 503, description = "It is shutting down, or has quotas and cannot write its data folder"),
))]
async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    // Redis fails for the whole fleet at once, and taking every instance out would help nobody.
    let needs_its_disk = |policy: &Arc<Policy>| {
        policy.store.redis.is_none() && policy.rules.iter().any(|rule| rule.quota().is_some())
    };
    let is_failing = shared.engine.store_status().error.is_some();
    if shared.is_draining() {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    } else if is_failing && shared.engine.with_policy(needs_its_disk) {
        (StatusCode::SERVICE_UNAVAILABLE, "the data folder cannot be written\n")
    } else if is_failing {
        (StatusCode::OK, "ready, but the store is unavailable\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
