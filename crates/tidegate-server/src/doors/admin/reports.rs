//! The metrics, the status and the dashboard.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, State, rejection::QueryRejection},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use serde::Deserialize;
use tidegate_report::{
    live::{METRICS_TYPE, Status, Window},
    pages,
};
use tokio::{runtime::Handle, sync::Semaphore};

use super::call::{Failed, invalid};
use crate::doors::Shared;

/// Should a client's text ever get through as markup, it can still run nothing and load nothing.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                           img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Scrapes need no token, so however many come, only so many are worked on.
static REPORTERS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    #[serde(default)]
    window: Window,
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    let file = |kind: &str, text: &'static str| {
        let kind = format!("text/{kind}; charset=utf-8");
        get(([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, PAGE_POLICY.into())], text))
    };
    Router::new()
        .route("/", file("html", pages::DASHBOARD_PAGE))
        .route("/dashboard.js", file("javascript", pages::DASHBOARD_SCRIPT))
        .route("/style.css", file("css", pages::STYLE))
        .route("/metrics", get(metrics))
        .route("/v1/status", get(status))
        .route("/v1/dashboard", get(dashboard))
}

/// This instance's metrics, for Prometheus
#[utoipa::path(get, path = "/metrics", security(()), responses(
    (status = 200, description = "In the text format", content_type = "text/plain"),
))]
async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, METRICS_TYPE)], aside(move || shared.monitor.metrics(&shared.engine)).await)
}

/// The whole fleet's traffic, refusals, diagnosis and verdicts
#[utoipa::path(get, path = "/v1/status", params(
    ("window" = Option<String>, Query, description = "How far back to look: `5min`, the default, or `24h`"),
), responses((status = 200, description = "What `tidegate status --json` prints", body = Object)))]
async fn status(
    State(shared): State<Arc<Shared>>,
    asked: Result<Query<Asked>, QueryRejection>,
) -> Result<Response, Failed> {
    show(shared, asked, |status| Json(status).into_response()).await
}

async fn dashboard(
    State(shared): State<Arc<Shared>>,
    asked: Result<Query<Asked>, QueryRejection>,
) -> Result<Response, Failed> {
    show(shared, asked, |status| Html(pages::dashboard(status)).into_response()).await
}

async fn show(
    shared: Arc<Shared>,
    asked: Result<Query<Asked>, QueryRejection>,
    render: fn(&Status) -> Response,
) -> Result<Response, Failed> {
    let window =
        asked.map_err(|_| invalid("the one parameter is `window`: `5min` or `24h`"))?.window;
    let status = move || Handle::current().block_on(shared.monitor.status(&shared.engine, window));
    Ok(aside(move || render(&status())).await)
}

/// A report takes milliseconds, which the requests of this worker must not wait for.
async fn aside<T: Send + 'static>(report: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = REPORTERS.acquire().await;
    let reported = crate::runtime::aside(move || (report(), drop(turn)).0);
    reported.await.expect("a report gets its thread, and does not panic")
}
