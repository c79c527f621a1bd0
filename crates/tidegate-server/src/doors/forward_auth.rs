//! `/v1/auth`: another proxy asks whether to forward a request.
//!
//! Proxies copy their client's headers into the subrequest, so the client can write any header that
//! the proxy does not overwrite. Each dialect therefore reads only its own proxy's headers, and
//! insists on them: a proxy that is set up wrongly fails for everybody, not just for honest clients.

use std::net::IpAddr;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{ACCEPT, CONTENT_TYPE, HOST},
};
use http_body_util::Empty;
use tidegate::{
    Door, Engine, Refusal,
    http::{Arrival, DEGRADED, Prefetched, add_rate_headers, admit, refuse, room_redirect},
    parse_address,
};
use tidegate_policy::ForwardAuth;

use crate::problem::problem;

/// For nginx, which passes on neither: the status and the body that the client should get.
const STATUS: HeaderName = HeaderName::from_static("tidegate-status");
const BODY: HeaderName = HeaderName::from_static("tidegate-body");

type Original = Request<Prefetched<Empty<Bytes>>>;

/// What follows `/v1/auth` in a request's target.
pub(super) fn suffix(target: &str) -> Option<&str> {
    target.strip_prefix("/v1/auth").filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}

pub(super) async fn answer<B>(
    engine: &Engine,
    dialect: ForwardAuth,
    subrequest: Request<B>,
) -> Response<Bytes> {
    let (mut request, peer) = match original(dialect, subrequest) {
        Ok(original) => original,
        Err(header) => {
            let message =
                format!("the proxy must set one valid `{header}` header, as its recipe does");
            return problem(StatusCode::BAD_REQUEST, "invalid_request", message);
        }
    };
    match admit(engine, &mut request, Arrival { door: Door::ForwardAuth, ..peer.into() }).await {
        Ok(mut admission) => {
            admission.permit.sent();
            // Exactly 200: Envoy takes any other success for a denial.
            let mut response = Response::new(Bytes::new());
            if let Some(standing) = admission.standing() {
                add_rate_headers(response.headers_mut(), standing);
            }
            if admission.degraded() {
                response.headers_mut().insert(DEGRADED, HeaderValue::from_static("1"));
            }
            response
        }
        Err(refusal) => deny(engine, dialect, &refusal, request),
    }
}

/// The client's request and the proxy's peer, or the name of the header that fails to give them.
fn original<B>(
    dialect: ForwardAuth,
    subrequest: Request<B>,
) -> Result<(Original, IpAddr), &'static str> {
    let (mut head, _) = subrequest.into_parts();
    let headers = &mut head.headers;
    let (peer, host) = match dialect {
        ForwardAuth::Nginx => {
            head.method =
                only(headers, "x-original-method", |method| Method::from_bytes(method).ok())?;
            head.uri = only(headers, "x-original-uri", target)?;
            (only(headers, "x-real-ip", address)?, None)
        }
        ForwardAuth::Traefik | ForwardAuth::Caddy | ForwardAuth::Apisix => {
            head.method =
                only(headers, "x-forwarded-method", |method| Method::from_bytes(method).ok())?;
            head.uri = only(headers, "x-forwarded-uri", target)?;
            (last_forwarded_for(headers)?, headers.get("x-forwarded-host").cloned())
        }
        ForwardAuth::Envoy => {
            let path = head
                .uri
                .path_and_query()
                .and_then(|path| suffix(path.as_str()))
                .unwrap_or_default();
            let host = head.uri.authority().and_then(|host| host.as_str().try_into().ok());
            head.uri = target(path.as_bytes()).ok_or(":path")?;
            // What Envoy appends to X-Forwarded-For is sometimes its own address.
            (only(headers, "x-real-ip", address)?, host)
        }
    };
    if let Some(host) = host {
        headers.insert(HOST, host);
    }
    Ok((Request::from_parts(head, Prefetched::new(Empty::new())), peer))
}

fn only<T>(
    headers: &HeaderMap,
    name: &'static str,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, &'static str> {
    let mut lines = headers.get_all(name).into_iter();
    lines
        .next()
        .filter(|_| lines.next().is_none())
        .and_then(|line| parse(line.as_bytes()))
        .ok_or(name)
}

/// The last entry is the proxy's own word. The engine walks on from there if that is a trusted proxy.
fn last_forwarded_for(headers: &HeaderMap) -> Result<IpAddr, &'static str> {
    const NAME: &str = "x-forwarded-for";
    let line = headers.get_all(NAME).into_iter().next_back();
    line.and_then(|line| address(line.as_bytes().rsplit(|&byte| byte == b',').next()?)).ok_or(NAME)
}

fn address(text: &[u8]) -> Option<IpAddr> {
    parse_address(str::from_utf8(text).ok()?)
}

/// Proxies pass on bytes that a URI may not hold. Escaped, they match as the backend will read them.
fn target(target: &[u8]) -> Option<Uri> {
    use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
    const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
    let slash = if target.first().is_none_or(|&first| first == b'?') { "/" } else { "" };
    format!("{slash}{}", percent_encode(target, ILLEGAL)).try_into().ok()
}

fn deny(
    engine: &Engine,
    dialect: ForwardAuth,
    refusal: &Refusal,
    request: Original,
) -> Response<Bytes> {
    let redirect = room_redirect(engine, refusal, &request);
    let mut headers = request.into_parts().0.headers;
    // A gRPC refusal has status 200, which would let the request through. The proxy's 429 is a failure to gRPC too.
    headers.remove(CONTENT_TYPE);
    if dialect == ForwardAuth::Nginx {
        headers.remove(ACCEPT);
    }
    let mut response = redirect.unwrap_or_else(|| refuse(engine, refusal, headers));
    match dialect {
        // nginx turns every denial but 401 and 403 into a 500. Its recipe turns this one back.
        // With no body to skip, it also keeps the connection.
        ForwardAuth::Nginx => {
            let status = std::mem::replace(response.status_mut(), StatusCode::FORBIDDEN);
            let body = HeaderValue::from_maybe_shared(std::mem::take(response.body_mut()));
            response.headers_mut().insert(STATUS, status.as_u16().into());
            response.headers_mut().extend(body.ok().map(|body| (BODY, body)));
        }
        // Envoy takes a 5xx for a failure of ours, and may then let the request through.
        ForwardAuth::Envoy if response.status().is_server_error() => {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS
        }
        _ => {}
    }
    response
}
