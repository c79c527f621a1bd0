//! The answer to a call that is itself wrong, as opposed to one that a rule refuses.

use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use tidegate::admin::AdminError;

/// `{"error": code, "message": message}`.
pub(crate) fn problem(status: StatusCode, code: &str, message: impl Display) -> Response<Bytes> {
    json(status, serde_json::json!({"error": code, "message": message.to_string()}).to_string())
}

pub(crate) fn admin_problem(error: &AdminError) -> Response<Bytes> {
    let (status, code) = match error {
        AdminError::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
        AdminError::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
        AdminError::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
    };
    problem(status, code, error)
}

pub(crate) fn json(status: StatusCode, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
