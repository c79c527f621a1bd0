//! Telling gRPC from other HTTP, and answering it in its own terms.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version, header};
use tidegate::Outcome;

use crate::problem::problem;

/// Whether a request is native gRPC, which needs HTTP/2 end to end. gRPC-Web does not count.
pub(crate) fn is_call(version: Version, headers: &HeaderMap) -> bool {
    version == Version::HTTP_2
        && headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.as_bytes().strip_prefix(b"application/grpc"))
            .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// One of the gateway's own answers: JSON, or for a gRPC call the status that means the same.
/// `message` is plain ASCII.
#[cold]
pub(crate) fn problem_for(
    is_call: bool,
    status: StatusCode,
    code: &str,
    message: &'static str,
) -> Response<Bytes> {
    if !is_call {
        return problem(status, code, message);
    }
    let grpc_status = match status.as_u16() {
        400 => 3,       // INVALID_ARGUMENT
        408 | 504 => 4, // DEADLINE_EXCEEDED
        404 => 12,      // UNIMPLEMENTED
        _ => 14,        // UNAVAILABLE
    };
    let mut response = Response::new(Bytes::new());
    // `refund_on` goes by what happened, not by the 200 that carries it.
    response.extensions_mut().insert(Outcome::new().status(status.as_u16()));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", grpc_status.into());
    headers.insert("grpc-message", HeaderValue::from_static(message));
    response
}
