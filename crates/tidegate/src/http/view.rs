//! An HTTP request as the engine reads it. Nothing is copied, and nothing is read that no rule asks for.

use std::net::IpAddr;

use bytes::Bytes;
use http::{
    Method, Request,
    header::{ACCESS_CONTROL_REQUEST_METHOD, CONTENT_ENCODING, ORIGIN},
};
use http_body::Body;
use tidegate_policy::{Attribute, ClientIp, Door, Source};

use super::{Prefetched, client_ip::client_ip, fields, form, json, replay};
use crate::{Admission, Attributes, Engine, Found, Refusal, stages::idempotency::Exchange};

/// What is known of a request besides its own bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arrival<'a> {
    /// The other end of the connection.
    pub peer: Option<IpAddr>,
    /// The way by which it came.
    pub door: Door,
    /// The downstream that it is a call to.
    pub downstream: Option<&'a str>,
}

impl From<IpAddr> for Arrival<'_> {
    fn from(peer: IpAddr) -> Self {
        Self { peer: Some(peer), ..Self::default() }
    }
}

/// Decides `request` and does its waiting, as [`Engine::admit`] does.
///
/// The body is read only if a rule that matches needs it, and can be forwarded whole afterwards. A
/// [`tidegate::Request<'static>`](crate::Request) among the extensions gives attributes by name, and a cost.
///
/// # Errors
/// The request is refused; [`refuse`](super::refuse) makes the response.
#[inline]
pub fn admit<'a, B: Body<Data = Bytes> + Unpin>(
    engine: &'a Engine,
    request: &'a mut Request<Prefetched<B>>,
    arrival: Arrival<'a>,
) -> impl Future<Output = Result<Admission, Refusal>> + use<'a, B> {
    engine.admit(View { request, arrival })
}

pub(super) struct View<'a, B: Body> {
    pub request: &'a mut Request<Prefetched<B>>,
    pub arrival: Arrival<'a>,
}

impl<B: Body<Data = Bytes> + Unpin> View<'_, B> {
    #[inline]
    fn given(&self) -> Option<&crate::Request<'static>> {
        self.request.extensions().get()
    }

    #[inline]
    fn sent(&self, source: &Source) -> Found<'_> {
        let (uri, headers) = (self.request.uri(), self.request.headers());
        match source {
            Source::Header(name) => fields::header(headers, name),
            Source::Method => Found::Value(self.request.method().as_str().into()),
            Source::Host => fields::host(uri, headers),
            Source::Bearer => fields::bearer(headers),
            Source::Cookie(name) => fields::cookie(headers, name),
            Source::Query(name) => form::urlencoded(uri.query().unwrap_or("").as_bytes(), name),
            Source::Json(_) | Source::Form(_) => self.in_body(source).unwrap_or_else(|fault| fault),
            _ => Found::Absent,
        }
    }

    fn in_body(&self, source: &Source) -> Result<Found<'_>, Found<'static>> {
        let content_type = match fields::header(self.request.headers(), "content-type") {
            Found::Value(content_type) => content_type,
            Found::Absent => "".into(),
            _ => return Err(Found::Conflict),
        };
        let media_type =
            content_type.split([';', ',']).next().unwrap_or("").trim().to_ascii_lowercase();
        Ok(match (source, media_type.as_str()) {
            (Source::Json(path), _) => {
                json::field(self.body()?, media_type.ends_with("json"), path)
            }
            // Some frameworks take a body of no stated type for a form.
            (Source::Form(name), "application/x-www-form-urlencoded" | "") => {
                form::urlencoded(self.body()?, name)
            }
            (Source::Form(name), multipart) if multipart.starts_with("multipart/") => {
                form::multipart(self.body()?, &content_type, name)
            }
            _ => Found::Absent,
        })
    }

    /// A compressed body is one that a backend could read and we could not.
    fn body(&self) -> Result<&[u8], Found<'static>> {
        let mut encodings = self.request.headers().get_all(CONTENT_ENCODING).into_iter();
        if encodings.any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(Found::Malformed);
        }
        self.request.body().content()
    }
}

impl<B: Body<Data = Bytes> + Unpin> Attributes for View<'_, B> {
    #[inline]
    fn get(&self, attribute: &Attribute) -> Found<'_> {
        match self.given().map(|given| given.get(attribute)) {
            None | Some(Found::Absent) => self.sent(&attribute.source),
            Some(found) => found,
        }
    }

    #[inline]
    fn ip(&self, settings: &ClientIp) -> Option<IpAddr> {
        self.given().and_then(|given| given.ip(settings)).or_else(|| {
            let trusted = |address| settings.trusted_proxies.contains(address);
            Some(client_ip(self.arrival.peer?, self.request.headers(), &settings.header, trusted))
        })
    }

    #[inline]
    fn path(&self) -> Option<&str> {
        Some(self.request.uri().path())
    }

    fn door(&self) -> Door {
        self.arrival.door
    }

    #[inline]
    fn cost(&self) -> Option<u64> {
        Attributes::cost(self.given()?)
    }

    fn downstream(&self) -> Option<&str> {
        self.arrival.downstream
    }

    #[inline]
    fn is_preflight(&self) -> bool {
        let (headers, body) = (self.request.headers(), self.request.body());
        self.request.method() == Method::OPTIONS
            && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            && headers.contains_key(ORIGIN)
            && (body.is_end_stream() || body.size_hint().upper() == Some(0))
    }

    fn exchange(&self) -> Option<Exchange<'_>> {
        // Forward-auth sees neither the body to compare nor the response to keep.
        replay::exchange(self.request).filter(|_| self.arrival.door != Door::ForwardAuth)
    }

    #[cfg(feature = "rooms")]
    fn came_by_https(&self) -> bool {
        super::room::came_by_https(self.request.headers())
    }

    async fn read_body(&mut self, most: usize) {
        self.request.body_mut().fetch(most).await;
    }

    async fn gather_body(&mut self) -> bool {
        self.request.body_mut().gather().await
    }
}
