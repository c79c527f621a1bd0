//! Unary gRPC, straight on HTTP/2.

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header::CONTENT_TYPE};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use prost::Message;

use super::{
    proto::{HealthRequest, HealthResponse, ResponseHeaders},
    should_rate_limit,
};
use crate::{
    doors::Shared,
    doors::{
        access::Denied,
        api::{Answer, Invalid, read},
    },
    runtime::RequestBody,
};

static STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    ShouldRateLimit,
    Health,
    Unknown,
}

enum Failure {
    InvalidArgument = 3,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unauthenticated = 16,
}

impl Method {
    #[inline]
    pub fn at(path: &str, has_envoy: bool) -> Self {
        match path {
            "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit" if has_envoy => {
                Self::ShouldRateLimit
            }
            "/grpc.health.v1.Health/Check" => Self::Health,
            _ => Self::Unknown,
        }
    }
}

pub(crate) async fn grpc(
    shared: &Shared,
    method: Method,
    request: &mut Request<RequestBody>,
) -> Response<Answer> {
    let answer = async {
        Ok(match method {
            Method::ShouldRateLimit => {
                let call = message(request).await?;
                let mut headers = ResponseHeaders::default();
                let response = should_rate_limit(&shared.engine, &call, &mut headers).await?;
                respond(&response, &headers.0, request)
            }
            // envoyproxy/ratelimit answers to `ratelimit`, so probes that were set up for it go on working.
            Method::Health => match &*message::<HealthRequest>(request).await?.service {
                "" | "ratelimit" | SERVICE => respond(
                    &HealthResponse { status: if shared.is_draining() { 2 } else { 1 } },
                    &[],
                    request,
                ),
                _ => fail(Failure::NotFound, "there is no such service"),
            },
            Method::Unknown => fail(
                Failure::Unimplemented,
                "this port has the health check and, with `api.envoy` in the policy, ShouldRateLimit",
            ),
        })
    };
    answer.await.unwrap_or_else(|invalid: Invalid| match invalid {
        Invalid::TooLarge => fail(Failure::ResourceExhausted, &invalid.to_string()),
        Invalid::Request(cause) => fail(Failure::InvalidArgument, &cause),
    })
}

pub(crate) fn denied(denied: Denied) -> Response<Answer> {
    fail(
        if denied == Denied::Token { Failure::Unauthenticated } else { Failure::PermissionDenied },
        &denied.to_string(),
    )
}

#[inline]
async fn message<M: Message + Default>(request: &mut Request<RequestBody>) -> Result<M, Invalid> {
    let body = read(request.body_mut()).await?;
    let mut body = &body[..];
    match (body.try_get_u8(), body.try_get_u32()) {
        (Ok(0), Ok(length)) if length as usize == body.len() => {
            M::decode(body).map_err(Invalid::because)
        }
        _ => Err(Invalid::because("expected one message, not compressed")),
    }
}

/// `more` holds further fields of the message. The request's header map becomes the response's.
#[inline]
fn respond(
    message: &impl Message,
    more: &[u8],
    request: &mut Request<RequestBody>,
) -> Response<Answer> {
    let mut data = Vec::with_capacity(64 + more.len());
    data.extend([0; PREFIX_BYTES]);
    message.encode_raw(&mut data);
    data.extend_from_slice(more);
    let length = (data.len() - PREFIX_BYTES) as u32;
    data[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    let mut trailers = Box::new(HeaderMap::with_capacity(1));
    trailers.insert(&STATUS, const { HeaderValue::from_static("0") });
    let mut response = Response::new(Answer { data: data.into(), trailers: Some(trailers) });
    let mut headers = std::mem::take(request.headers_mut());
    headers.clear();
    headers.insert(CONTENT_TYPE, GRPC);
    *response.headers_mut() = headers;
    response
}

#[cold]
fn fail(failure: Failure, message: &str) -> Response<Answer> {
    let message = utf8_percent_encode(&message.replace('%', "%25"), CONTROLS).to_string();
    let mut response = Response::new(Answer::from(Bytes::new()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, GRPC);
    headers.insert(&STATUS, (failure as u16).into());
    headers.insert("grpc-message", message.try_into().expect("it is percent-encoded"));
    response
}
