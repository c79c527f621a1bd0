//! The OpenAPI document, and the shapes that are written by hand elsewhere.

#![expect(dead_code, reason = "these types only describe")]

use utoipa::{
    OpenApi, ToSchema,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};

use super::{check, nodes, permits};

#[derive(OpenApi)]
#[openapi(
    info(title = "Tidegate decisions", description = "Ask before doing work, and settle afterwards."),
    paths(check::check, permits::settle, permits::cancel, permits::extend, nodes::report, nodes::withdraw),
    security((), ("token" = [])),
)]
struct Decisions;

pub(super) fn document() -> String {
    let mut document = Decisions::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    document.to_json().expect("it is plain data")
}

#[derive(ToSchema)]
#[serde(untagged)]
pub(super) enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

/// Go ahead, after `wait_ms`.
#[derive(ToSchema)]
pub(super) struct Allowed {
    /// `allow`, or `degrade` for the cheaper path.
    verdict: String,
    /// How long the caller must wait first.
    wait_ms: u64,
    /// The rule that is nearest its end. It and its numbers are null if no rule met the request.
    scope: Option<String>,
    limit: Option<u64>,
    remaining: Option<u64>,
    /// The time until the whole allowance is back.
    reset_ms: Option<u64>,
    /// Present if there is something to settle or release.
    permit: Option<String>,
    /// Present if this repeats an earlier admission.
    replayed: Option<bool>,
}

#[derive(ToSchema)]
pub(super) struct Refused {
    /// Always `reject`.
    verdict: String,
    /// Why, such as `rate_limited` or `quota_exceeded`.
    error: String,
    /// The rule that refused.
    scope: String,
    /// Absent if waiting cannot help.
    retry_after_ms: Option<u64>,
    /// The rule's `message`.
    message: Option<String>,
}

#[derive(ToSchema)]
pub(super) struct Problem {
    /// A fixed code, such as `invalid_request` or `missing_attribute`.
    error: String,
    /// What is wrong.
    message: String,
}
