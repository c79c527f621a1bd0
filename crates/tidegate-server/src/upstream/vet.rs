//! What a proxy checks before it looks at any rule.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version};

use super::hop;
use crate::problem::problem;

/// A request that has passed this many Tidegates is going round in a circle.
const MOST_HOPS: usize = 8;

/// Answers a request that cannot or must not be forwarded. One that passes has at most one `Host`,
/// which agrees with its target, so that the rules and the backend see the same.
#[inline]
pub(crate) fn vet<B>(request: &mut Request<B>) -> Option<Box<Response<Bytes>>> {
    let refuse = |status, code, message| Some(Box::new(problem(status, code, message)));
    if request.method() == Method::CONNECT {
        return refuse(StatusCode::NOT_IMPLEMENTED, "not_supported", "CONNECT is not supported");
    }
    let (mut hosts, mut host_is_valid, mut hops, mut has_coding) = (0, true, 0, false);
    for (name, value) in request.headers() {
        if name == header::HOST {
            hosts += 1;
            host_is_valid = is_host(value.as_bytes());
        } else if name == header::VIA {
            hops += hop::tokens(value).filter(|hop| hop.ends_with(b" tidegate")).count();
        } else if name == header::TRANSFER_ENCODING {
            has_coding = true;
        }
    }
    if let Some(authority) = request.uri().authority() {
        host_is_valid = is_host(authority.as_str().as_bytes());
        if let Ok(host) = HeaderValue::from_str(authority.as_str()) {
            request.headers_mut().insert(header::HOST, host);
        }
    } else if hosts == 0 {
        host_is_valid = request.version() == Version::HTTP_10;
    }
    let path = request.uri().path();
    let is_about_the_server = path == "*" && request.method() == Method::OPTIONS;

    if hosts > 1 || !host_is_valid {
        refuse(StatusCode::BAD_REQUEST, "bad_request", "the request needs one valid Host header")
    } else if !path.starts_with('/') && !is_about_the_server {
        refuse(StatusCode::BAD_REQUEST, "bad_request", "the request's path must start with /")
    } else if has_coding && hop::has_unknown_coding(request.headers()) {
        refuse(StatusCode::NOT_IMPLEMENTED, "not_supported", "the only transfer coding is chunked")
    } else if hops >= MOST_HOPS {
        refuse(StatusCode::LOOP_DETECTED, "loop_detected", "a backend leads back to this gateway")
    } else if matches!(*request.method(), Method::OPTIONS | Method::TRACE) {
        count_forward(request).map(Box::new)
    } else {
        None
    }
}

#[inline]
fn is_host(host: &[u8]) -> bool {
    let is_allowed = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'.' | b'-' | b':' | b'_' | b'[' | b']' | b'~')
    };
    !host.is_empty() && host.iter().all(is_allowed)
}

/// `Max-Forwards`: at zero the request is for us. We do not echo a TRACE, which could hold secrets.
fn count_forward<B>(request: &mut Request<B>) -> Option<Response<Bytes>> {
    let value = request.headers_mut().get_mut(header::MAX_FORWARDS)?;
    if let Some(left) = value.to_str().ok()?.parse::<u64>().ok()?.checked_sub(1) {
        *value = left.into();
        None
    } else if request.method() == Method::OPTIONS {
        Some(Response::new(Bytes::new()))
    } else {
        Some(problem(StatusCode::NOT_IMPLEMENTED, "not_supported", "TRACE is not echoed"))
    }
}
