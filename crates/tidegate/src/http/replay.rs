//! The HTTP side of idempotency: what makes a request a repeat, and keeping and replaying a response.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header,
    uri::Authority,
};
use http_body::{Body, Frame};
use tidegate_policy::is_credential;
use tokio::sync::oneshot;

use super::{Prefetched, add_rate_headers, fields};
use crate::{
    Found, Permit, Standing,
    stages::idempotency::{Claim, Exchange, KeptResponse},
};

const KEY: &str = "idempotency-key";
const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// Statuses that say the work was not done, or that nobody knows, and that invite a retry.
const NOT_KEPT: [u16; 9] = [101, 401, 403, 408, 425, 429, 502, 503, 504];

pub(super) fn exchange<B: Body<Data = Bytes> + Unpin>(
    request: &Request<Prefetched<B>>,
) -> Option<Exchange<'_>> {
    let (method, uri, headers) = (request.method(), request.uri(), request.headers());
    let key = fields::header(headers, KEY);
    if key == Found::Absent || matches!(*method, Method::HEAD | Method::OPTIONS) {
        return None;
    }
    let secrets = |are_signatures| {
        let named = headers.iter().filter(move |(name, _)| {
            is_credential(name.as_str()) && name.as_str().contains("signature") == are_signatures
        });
        named.map(|(_, value)| {
            let scheme = value.as_bytes().split_at_checked("bearer ".len());
            scheme
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
                .map_or(value.as_bytes(), |(_, token)| token)
        })
    };
    let (credentials, signatures) = (secrets(false).collect(), secrets(true).collect());
    let host = site(fields::host(uri, headers)).unwrap_or_default();
    let head =
        format!("{method} {host} {}", uri.path_and_query().map_or("", |target| target.as_str()));
    Some(Exchange { key, credentials, signatures, head, body: request.body().content() })
}

/// A host's name. A port or an address only picks an instance, and a retry may go to another.
fn site(host: Found<'_>) -> Option<String> {
    let Found::Value(host) = host else { return None };
    let name = host.parse::<Authority>().ok()?.host().to_ascii_lowercase();
    crate::parse_address(&name).is_none().then_some(name)
}

impl Permit {
    /// Whether the request has an `Idempotency-Key`, and [`Admitted`](super::Admitted) will store its response.
    #[inline]
    #[doc(hidden)]
    pub fn stores_response(&self) -> bool {
        self.0.as_ref().is_some_and(|entries| entries.claim.is_some())
    }
}

#[cold]
pub(super) fn response(kept: &KeptResponse, standing: Option<&Standing>) -> Response<Bytes> {
    let mut response = Response::new(Bytes::copy_from_slice(&kept.body));
    *response.status_mut() = StatusCode::from_u16(kept.status).unwrap_or(StatusCode::OK);
    let headers = response.headers_mut();
    let parse = |(name, value): &(String, Vec<u8>)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(value).ok()?))
    };
    kept.headers.iter().filter_map(parse).for_each(|(name, value)| _ = headers.append(name, value));
    headers.insert(REPLAYED, HeaderValue::from_static("true"));
    standing.into_iter().for_each(|standing| add_rate_headers(headers, standing));
    response
}

/// A response on its way to its client and into the store. Its end waits until it is stored.
pub(super) struct Recording {
    /// `None` once the store has been told.
    claim: Option<Box<Claim>>,
    kept: KeptResponse,
    stored: Option<oneshot::Receiver<()>>,
    /// The end of the body, held back.
    last: Option<Frame<Bytes>>,
}

impl Recording {
    /// `None` if a retry is to run again. The key is then freed.
    pub fn begin(
        claim: Box<Claim>,
        status: StatusCode,
        headers: &HeaderMap,
        is_complete: bool,
    ) -> Option<Box<Self>> {
        if NOT_KEPT.contains(&status.as_u16()) {
            return None;
        }
        let is_kept = |name: &HeaderName| {
            ![header::CONNECTION, header::CONTENT_LENGTH, header::DATE, header::TRANSFER_ENCODING]
                .contains(name)
                && !name.as_str().starts_with("tidegate-")
        };
        let headers = headers
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()));
        let kept =
            KeptResponse { status: status.as_u16(), headers: headers.collect(), body: Vec::new() };
        let mut recording = Box::new(Self { claim: Some(claim), kept, stored: None, last: None });
        if is_complete {
            recording.store(true);
        }
        Some(recording)
    }

    fn store(&mut self, is_whole: bool) {
        if let Some(claim) = self.claim.take() {
            self.stored = Some(claim.answer(is_whole.then_some(&std::mem::take(&mut self.kept))));
        }
    }

    /// Whether the rest of the body is still wanted.
    pub fn is_reading(&self) -> bool {
        self.claim.is_some()
    }

    /// How many bytes it has taken from the body and not yet passed on, if it holds a frame back.
    pub fn held_back(&self) -> Option<usize> {
        self.last.as_ref().map(|frame| frame.data_ref().map_or(0, Bytes::len))
    }

    pub fn poll_stored(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(stored) = &mut self.stored {
            let _either_way = ready!(Pin::new(stored).poll(context));
            self.stored = None;
        }
        Poll::Ready(())
    }

    pub fn poll_frame<B: Body<Data = Bytes>>(
        &mut self,
        mut body: Pin<&mut B>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if let Some(most) = self.claim.as_ref().map(|claim| claim.max_response) {
            let frame = ready!(body.as_mut().poll_frame(context))
                .transpose()
                .inspect_err(|_| self.store(false))?;
            let data = frame
                .as_ref()
                .map_or(Some(&[][..]), |frame| frame.data_ref().map(|data| &data[..]));
            // Trailers could not be replayed.
            let fitting = data.filter(|data| self.kept.body.len() + data.len() <= most);
            self.kept.body.extend_from_slice(fitting.unwrap_or_default());
            if fitting.is_some() && frame.is_some() && !body.is_end_stream() {
                return Poll::Ready(frame.map(Ok));
            }
            self.store(fitting.is_some());
            self.last = frame;
        }
        ready!(self.poll_stored(context));
        Poll::Ready(self.last.take().map(Ok))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.store(false);
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").finish_non_exhaustive()
    }
}
