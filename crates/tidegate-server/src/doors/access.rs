//! Who gets in at the ports that are not the gateway's.
//!
//! A web page can make the operator's browser send requests to any port that the operator can
//! reach. It cannot know the token, so a request with the token is trusted. One without is refused
//! if it bears a browser's marks of another site, or names a host that an outsider could have
//! pointed at us: that is DNS rebinding, after which the browser takes us for the page's own site.

use std::net::IpAddr;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, HOST, ORIGIN, RANGE, USER_AGENT, WWW_AUTHENTICATE},
    uri::Authority,
};
use subtle::ConstantTimeEq;
use tidegate::Found;
use tidegate_policy::{Listener, Networks, Secret};

/// Carries the token where `Authorization` is somebody else's: in a subrequest, or a call to a downstream.
pub(crate) const TOKEN_HEADER: HeaderName = HeaderName::from_static("tidegate-token");
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const FETCH_DESTINATION: HeaderName = HeaderName::from_static("sec-fetch-dest");

/// Nobody outside the network can register a name under these.
const PRIVATE_SUFFIXES: [&str; 5] = [".localhost", ".internal", ".local", ".svc", ".home.arpa"];

/// One port's rules. It borrows from the current policy, so that a reload changes them at once.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    listener: &'a Listener,
    token: Option<&'a Secret>,
}

/// What a request is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It reads or changes something, and needs the token if there is one.
    Call,
    /// It is for a page, the metrics or a health check: it needs no token, and a link may lead to it.
    Public,
    /// It is a proxy's subrequest to our `port`, and its headers are those of the proxy's own client.
    Relayed { port: u16 },
}

/// Why a request does not get in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denied {
    #[error("this address is not among the port's `allow` networks")]
    Address,
    #[error("send the port's token as `Authorization: Bearer TOKEN` or `Tidegate-Token: TOKEN`")]
    Token,
    #[error("web pages may not call this port")]
    Page,
    #[error("this host name is not among the port's `hosts`; add it there, or call by address")]
    Host,
}

impl<'a> Access<'a> {
    pub fn new(listener: &'a Listener) -> Self {
        Self { listener, token: listener.token.as_ref() }
    }

    /// The same rules with a token that is not in the policy, such as one that was made at start.
    pub fn with_token(self, token: &'a Secret) -> Self {
        Self { token: Some(token), ..self }
    }

    pub fn needs_token(self) -> bool {
        self.token.is_some()
    }

    pub fn is_token(self, presented: &[u8]) -> bool {
        self.token.is_some_and(|token| token.expose().as_bytes().ct_eq(presented).into())
    }

    pub fn allows(self, peer: IpAddr) -> bool {
        let allow: &Networks = &self.listener.allow;
        allow.is_empty() || allow.contains(peer)
    }

    /// Whether `request` from the socket's `peer` gets in.
    #[inline]
    pub fn check<B>(
        self,
        request: &Request<B>,
        peer: IpAddr,
        purpose: Purpose,
    ) -> Result<(), Denied> {
        match purpose {
            _ if !self.allows(peer) => Err(Denied::Address),
            _ if self.needs_token() && self.has_token(request.headers()) => Ok(()),
            Purpose::Call | Purpose::Relayed { .. } if self.needs_token() => Err(Denied::Token),
            // The proxy's headers rule out other sites. It may pass on any host, but not with our port.
            Purpose::Relayed { port } => match host(request) {
                Some(host) if host.port_u16() == Some(port) && !self.is_ours(host.host()) => {
                    Err(Denied::Host)
                }
                _ => Ok(()),
            },
            _ if is_from_a_page(request, purpose) => Err(Denied::Page),
            _ if self.may_be_rebound(request) => Err(Denied::Host),
            _ => Ok(()),
        }
    }

    fn has_token(self, headers: &HeaderMap) -> bool {
        headers.get(TOKEN_HEADER).is_some_and(|token| self.is_token(token.as_bytes()))
            || matches!(tidegate::http::bearer(headers), Found::Value(token) if self.is_token(token.as_bytes()))
    }

    fn may_be_rebound<B>(self, request: &Request<B>) -> bool {
        // A browser speaks HTTP/2 only over TLS, and there the certificate vouches for the name.
        if self.listener.tls.is_some() || request.version() == Version::HTTP_2 {
            return false;
        }
        let headers = request.headers();
        let Some(line) = headers.get(HOST) else { return false };
        if line.as_bytes().iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b':'))
            || host(request).is_some_and(|host| self.is_ours(host.host()))
        {
            return false;
        }
        // Programs on other machines, such as Prometheus, may use any name. A page cannot pass for
        // one: it has no say in `Accept-Encoding`, and its other methods always carry `Origin`.
        let is_browser_read = matches!(*request.method(), Method::GET | Method::HEAD)
            && (contains(headers, ACCEPT_ENCODING, "deflate") || headers.contains_key(RANGE));
        self.listener.listen.ip().is_loopback() || is_browser_read || headers.contains_key(ORIGIN)
    }

    fn is_ours(self, host: &str) -> bool {
        let name = host.to_ascii_lowercase();
        // An IPv6 address and a single label have no dot. With its final dot, a label is a public domain.
        !name.contains('.')
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || PRIVATE_SUFFIXES.iter().any(|suffix| name.trim_end_matches('.').ends_with(suffix))
            || self
                .listener
                .hosts
                .iter()
                .any(|ours| ours.eq_ignore_ascii_case(name.trim_end_matches('.')))
    }
}

impl Denied {
    pub fn response(self) -> Response<Bytes> {
        let (status, code) = match self {
            Self::Token => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Address | Self::Page | Self::Host => (StatusCode::FORBIDDEN, "forbidden"),
        };
        let mut response = crate::problem::problem(status, code, self);
        if self == Self::Token {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

fn host<B>(request: &Request<B>) -> Option<Authority> {
    request.headers().get(HOST)?.as_bytes().try_into().ok()
}

fn contains(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    headers
        .get(name)
        .is_some_and(|value| memchr::memmem::find(value.as_bytes(), word.as_bytes()).is_some())
}

fn is_from_a_page<B>(request: &Request<B>, purpose: Purpose) -> bool {
    let headers = request.headers();
    let site = headers.get(FETCH_SITE);
    if purpose == Purpose::Public {
        // Without CORS headers another site cannot read the answer anyway; this also keeps it out of frames.
        let is_link =
            headers.get(FETCH_DESTINATION).is_some_and(|destination| destination == "document");
        return !is_link && site.is_some_and(|site| site != "same-origin" && site != "none");
    }
    // Over plain HTTP to another machine, an image's request has neither of the first two marks.
    headers.contains_key(ORIGIN)
        || site.is_some_and(|site| site != "none")
        || (site.is_none()
            && headers.contains_key(ACCEPT_LANGUAGE)
            && contains(headers, USER_AGENT, "Mozilla/"))
}
