//! A refusal in the form that its caller can read.
//!
//! In a storm this is all that the server does, so the common form allocates only its text and
//! reuses the request's header map.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{
        ACCEPT, ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN,
        ACCESS_CONTROL_EXPOSE_HEADERS, CACHE_CONTROL, CONTENT_TYPE, ORIGIN, RETRY_AFTER, VARY,
    },
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use tidegate_policy::FixedResponse;

use super::{
    page,
    rate_headers::RateHeaders,
    written::{Written, header_value},
};
use crate::{
    Engine, Refusal,
    engine::Answer,
    retry::{whole_millis, whole_seconds},
};

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const EXPOSED: &str = "retry-after, ratelimit, ratelimit-policy, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, grpc-status, grpc-message";

/// The response to a refused request, whose `headers` these are: JSON, a page for a browser, a gRPC
/// status, or the policy's `fallback`.
pub fn refuse(engine: &Engine, refusal: &Refusal, mut headers: HeaderMap) -> Response<Bytes> {
    if let Some(Answer::Replay(kept)) = refusal.answer() {
        return super::replay::response(kept, refusal.standing());
    }
    let may_read = |origin: &str| engine.with_policy(|policy| policy.cors.allows(origin));
    let origin = headers.get(ORIGIN).filter(|it| it.to_str().is_ok_and(may_read)).cloned();
    let starts_with =
        |value: &HeaderValue, start: &str| value.as_bytes().starts_with(start.as_bytes());
    let mut response = match headers.remove(CONTENT_TYPE) {
        Some(content_type) if starts_with(&content_type, "application/grpc") => {
            grpc_refusal(refusal, headers, content_type)
        }
        _ if let Some(fallback) = refusal.fallback() => fallback_for(refusal, fallback),
        #[cfg(feature = "rooms")]
        _ if let Some(response) = super::room::refuse(engine, refusal, &headers) => response,
        _ if is_a_browser(&headers) => page_refusal(refusal, headers),
        _ => json_refusal(refusal, "", headers),
    };
    if let Some(origin) = origin {
        let headers = response.headers_mut();
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
        headers.insert(VARY, HeaderValue::from_static("origin"));
    }
    response
}

/// Browsers put HTML first when they navigate. Java's default does too, and then says `q=.2`.
#[inline]
pub(super) fn is_a_browser(headers: &HeaderMap) -> bool {
    let accept = headers.get(ACCEPT).map_or(&[][..], HeaderValue::as_bytes);
    accept.starts_with(b"text/html") && !accept.ends_with(b"q=.2")
}

/// A refusal as JSON, whoever asked. The object opens with `first_members`, each followed by a comma.
///
/// The `spare` map is emptied and becomes the response's.
#[inline]
pub fn json_refusal(refusal: &Refusal, first_members: &str, spare: HeaderMap) -> Response<Bytes> {
    let mut out = Written::new();
    out.text("{").text(first_members).text("\"error\":\"").text(refusal.reason().code());
    out.text("\",\"scope\":").json(refusal.scope());
    if let Some(wait) = refusal.retry().after() {
        out.text(",\"retry_after_ms\":").number(whole_millis(wait));
    }
    if let Some(message) = refusal.message() {
        out.text(",\"message\":").json(message);
    }
    #[cfg(feature = "rooms")]
    if let Some(Answer::Wait(wait)) = refusal.answer() {
        super::room::add_members(&mut out, wait, refusal.scope());
    }
    out.text("}");
    respond(refusal, out, const { HeaderValue::from_static("application/json") }, spare)
}

/// A policy's `respond` or `fallback`.
pub fn fixed_response(fixed: &FixedResponse) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from_owner(fixed.body.clone()));
    *response.status_mut() = fixed.status.try_into().expect("the policy has checked the status");
    let content_type = (*fixed.content_type).try_into().expect("the policy has checked the type");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A `fallback`, which stands in for one answer and so must not be cached in place of the next.
pub fn fallback_response(fallback: &FixedResponse) -> Response<Bytes> {
    let mut response = fixed_response(fallback);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[cold]
fn fallback_for(refusal: &Refusal, fallback: &FixedResponse) -> Response<Bytes> {
    let mut response = fallback_response(fallback);
    if let Some(wait) = refusal.retry().after().filter(|_| matches!(fallback.status, 429 | 503)) {
        response.headers_mut().insert(RETRY_AFTER, whole_seconds(wait).into());
    }
    response
}

#[cold]
fn page_refusal(refusal: &Refusal, spare: HeaderMap) -> Response<Bytes> {
    let mut out = Written::new();
    page::write(&mut out, refusal);
    let mut response =
        respond(refusal, out, HeaderValue::from_static("text/html; charset=utf-8"), spare);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[cold]
fn grpc_refusal(refusal: &Refusal, spare: HeaderMap, content_type: HeaderValue) -> Response<Bytes> {
    let mut response = respond(refusal, Written::new(), content_type, spare);
    *response.status_mut() = StatusCode::OK;
    let code = match refusal.reason().status() {
        400 => 3,  // INVALID_ARGUMENT
        408 => 4,  // DEADLINE_EXCEEDED
        503 => 14, // UNAVAILABLE
        _ => 8,    // RESOURCE_EXHAUSTED
    };
    let message = utf8_percent_encode(&refusal.to_string(), GRPC_ESCAPED).to_string();
    // A negative pushback tells a client not to retry.
    let pushback =
        refusal.retry().after().map_or(HeaderValue::from(-1), |wait| whole_millis(wait).into());
    let headers = response.headers_mut();
    headers.insert(GRPC_STATUS, code.into());
    headers.insert(GRPC_MESSAGE, message.try_into().expect("it is percent-encoded"));
    headers.insert(GRPC_PUSHBACK, pushback);
    response
}

/// The response whose body is what has been written to `out`.
#[inline]
fn respond(
    refusal: &Refusal,
    mut out: Written,
    content_type: HeaderValue,
    mut headers: HeaderMap,
) -> Response<Bytes> {
    let body_length = out.0.len();
    let retry_after =
        refusal.retry().after().map(|wait| out.span(|out| out.number(whole_seconds(wait))));
    let rate_headers = refusal.standing().map(|standing| RateHeaders::write(&mut out, standing));
    let mut written = out.finish();
    headers.clear();
    headers.insert(CONTENT_TYPE, content_type);
    if let Some(retry_after) = retry_after {
        headers.insert(RETRY_AFTER, header_value(&written, retry_after));
    }
    if let Some(rate_headers) = rate_headers {
        rate_headers.add_to(&mut headers, &written);
    }
    written.truncate(body_length);
    let mut response = Response::new(written);
    *response.status_mut() =
        StatusCode::from_u16(refusal.reason().status()).expect("each reason has a valid status");
    *response.headers_mut() = headers;
    response
}
