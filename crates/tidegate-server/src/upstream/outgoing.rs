//! An admitted request, made ready for backends. Every attempt sends a copy of it.

use std::error::Error;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Request, Uri, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;

use super::endpoint::{Needs, Reuse, Wants};
use super::hop::{self, HopHeaders};
use super::host::Host;
use super::upload::{Upload, UploadBody};

pub(crate) struct Outgoing {
    /// What the backend gets. Headers of our own, `Tidegate-*` included, may be added here.
    pub headers: HeaderMap,
    method: Method,
    target: Uri,
    version: Version,
    pub(super) is_grpc: bool,
    accepts_trailers: bool,
    pub(super) upload: Option<Upload>,
    pub(super) upgrade: Option<Box<Upgrade>>,
    pub(super) was_sent: bool,
}

/// A client's offer to switch protocols.
pub(super) struct Upgrade {
    pub offered: HeaderValue,
    pub client: OnUpgrade,
}

impl Outgoing {
    /// Takes a request that [`vet`](super::vet) has passed. Besides the headers that never cross a
    /// proxy, it loses those that `distrusted` picks by name.
    #[inline]
    pub fn new<B>(request: Request<B>, distrusted: impl Fn(&str) -> bool) -> Self
    where
        B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    {
        let (mut head, body) = request.into_parts();
        let upgrade =
            head.extensions.remove().and_then(|client| Upgrade::of(&head.headers, client));
        let accepts_trailers = hop::lists(&head.headers, header::TE, b"trailers");
        // The client has had its `100 Continue` from us by the time its body is read.
        let hop_headers = HopHeaders::strip(&mut head.headers, |name| {
            hop::is_ours(name) || name == "expect" || distrusted(name)
        });
        let via = match head.version {
            Version::HTTP_10 => const { HeaderValue::from_static("1.0 tidegate") },
            Version::HTTP_2 => const { HeaderValue::from_static("2 tidegate") },
            _ => const { HeaderValue::from_static("1.1 tidegate") },
        };
        head.headers.append(header::VIA, via);
        let target = match head.uri.authority() {
            Some(_) => head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from),
            None => head.uri,
        };
        Self {
            is_grpc: crate::grpc::is_call(head.version, &head.headers),
            headers: head.headers,
            method: head.method,
            target,
            version: head.version,
            accepts_trailers,
            upload: (!body.is_end_stream()).then(|| Upload::new(body, hop_headers)),
            upgrade,
            was_sent: false,
        }
    }

    /// Whether another attempt could send the whole body. Only its first 64 KiB are kept.
    pub fn can_replay(&self) -> bool {
        self.upload.as_ref().is_none_or(Upload::can_replay)
    }

    /// Whether it may be tried again although a backend may have acted on it.
    pub fn is_safe_to_repeat(&self) -> bool {
        self.method.is_idempotent() && self.can_replay()
    }

    pub(super) fn needs(&self) -> Needs {
        let repeatable =
            self.method.is_idempotent() && self.upload.as_ref().is_none_or(Upload::will_replay);
        let protocol = match self.upgrade {
            Some(_) => Wants::Upgrade,
            None if self.is_grpc => Wants::Grpc,
            None => Wants::Any,
        };
        Needs { protocol, reuse: if repeatable { Reuse::Any } else { Reuse::Recent } }
    }

    pub(super) fn path(&self) -> &str {
        self.target.path()
    }

    #[inline]
    pub(super) fn for_http1(&mut self, host: &Host, preserve_host: bool) -> Request<UploadBody> {
        let mut request = self.copy_for(host, preserve_host);
        let headers = request.headers_mut();
        if self.version == Version::HTTP_2 {
            hop::join(headers, header::COOKIE, b"; ");
        }
        // Left to itself, hyper would drop such a body from a GET.
        if self.upload.as_ref().is_some_and(|upload| upload.length().is_none()) {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if let Some(upgrade) = &self.upgrade {
            headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
            headers.insert(header::UPGRADE, upgrade.offered.clone());
        } else if self.accepts_trailers {
            headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        request
    }

    pub(super) fn for_http2(&mut self, host: &Host, preserve_host: bool) -> Request<UploadBody> {
        let mut request = self.copy_for(host, preserve_host);
        let named = request.headers_mut().remove(header::HOST);
        let mut target = std::mem::take(request.uri_mut()).into_parts();
        target.scheme = Some(if host.backend.tls { Scheme::HTTPS } else { Scheme::HTTP });
        target.authority = (named.iter().chain([&host.authority]))
            .find_map(|name| Authority::try_from(name.as_bytes()).ok());
        // Without an authority the target is left relative, and hyper reports that.
        *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        if self.accepts_trailers {
            request.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
        }
        request
    }

    #[inline]
    fn copy_for(&mut self, host: &Host, preserve_host: bool) -> Request<UploadBody> {
        let mut request =
            Request::new(self.upload.as_ref().map(Upload::restart).unwrap_or_default());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.target_under(&host.backend.base_path);
        // hyper parses the response into the map that it is given, and the next request into that
        // one. So the copy stays here, and the map that has room goes round without growing.
        let copy = self.headers.clone();
        *request.headers_mut() = std::mem::replace(&mut self.headers, copy);
        if !preserve_host || !self.headers.contains_key(header::HOST) {
            request.headers_mut().insert(header::HOST, host.authority.clone());
        }
        request
    }

    #[inline]
    fn target_under(&self, base_path: &str) -> Uri {
        if base_path.is_empty() || self.target == "*" {
            return self.target.clone();
        }
        PathAndQuery::try_from(format!("{base_path}{}", self.target))
            .expect("`Backends::fits_under_base_path` has checked the length")
            .into()
    }

    pub(super) fn target_length(&self) -> usize {
        self.target.path_and_query().map_or(1, |target| target.as_str().len() + 1)
    }
}

impl Upgrade {
    fn of(headers: &HeaderMap, client: OnUpgrade) -> Option<Box<Self>> {
        let offered = headers.get(header::UPGRADE)?;
        // Inside a tunnel that speaks HTTP again, requests would pass no rule at all.
        let carries_http = hop::tokens(offered).any(|protocol| {
            let protocol = protocol.to_ascii_lowercase();
            [&b"h2"[..], b"http", b"tls"].iter().any(|family| protocol.starts_with(family))
        });
        (hop::lists(headers, header::CONNECTION, b"upgrade") && !carries_http)
            .then(|| Box::new(Self { offered: offered.clone(), client }))
    }

    /// Whether a 101 names protocols, and only ones that the client offered.
    pub fn is_answered_by(&self, chosen: &HeaderValue) -> bool {
        let is_offered =
            |name: &[u8]| hop::tokens(&self.offered).any(|o| o.eq_ignore_ascii_case(name));
        hop::tokens(chosen).next().is_some() && hop::tokens(chosen).all(is_offered)
    }
}
