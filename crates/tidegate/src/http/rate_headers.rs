//! `X-RateLimit-*`, and the IETF draft's `RateLimit` and `RateLimit-Policy`.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header::Entry};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tidegate_core::SECOND;

use super::written::{Span, Written, header_value};
use crate::Standing;

static LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
static REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
static RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static STATE: HeaderName = HeaderName::from_static("ratelimit");

/// A structured field's integers have at most 15 digits.
const MOST: u64 = 999_999_999_999_999;
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// Adds the rate headers for `standing` to a response's own.
///
/// A backend's `X-RateLimit-*` stay if they leave less than ours, since the client must hear of the tighter limit.
pub fn add_rate_headers(headers: &mut HeaderMap, standing: &Standing) {
    let mut written = Written::new();
    let spans = RateHeaders::write(&mut written, standing);
    spans.add_to(headers, &written.finish());
}

/// Gives `each` the name and value of the headers that [`add_rate_headers`] adds to an empty map.
#[doc(hidden)]
pub fn list_rate_headers(standing: &Standing, mut each: impl FnMut(&HeaderName, &[u8])) {
    let mut written = Written::new();
    let RateHeaders { limit, remaining, reset, policy, state, .. } =
        RateHeaders::write(&mut written, standing);
    let mut give = |name, span| each(name, &written.0[span]);
    give(&REMAINING, remaining);
    give(&LIMIT, limit);
    reset.into_iter().for_each(|reset| give(&RESET, reset));
    give(&POLICY, policy);
    give(&STATE, state);
}

pub(super) struct RateHeaders {
    left: u64,
    limit: Span,
    remaining: Span,
    /// `None` where no time brings anything back.
    reset: Option<Span>,
    policy: Span,
    state: Span,
}

impl RateHeaders {
    #[inline]
    pub fn write(out: &mut Written, standing: &Standing) -> Self {
        let &Standing { scope, limit, remaining, now, reset, refill, .. } = standing;
        let name = out.span(|out| {
            utf8_percent_encode(scope, UNQUOTABLE).fold(out.text("\""), Written::text).text("\"")
        });
        out.text(";q=");
        let limit = out.span(|out| out.number(limit.min(MOST)));
        match standing.window() {
            Some(_) => _ = out.text(";w=").number(standing.window.div_ceil(SECOND)),
            None if standing.is_concurrency() => _ = out.text(";qu=\"concurrent-requests\""),
            None => {}
        }
        let policy = name.start..out.0.len();

        out.0.extend_from_within(name);
        out.text(";r=");
        let remaining_at = out.span(|out| out.number(remaining.min(MOST)));
        if refill > 0 {
            out.text(";t=").number(refill.div_ceil(SECOND));
        }
        let state = policy.end..out.0.len();
        let reset = (reset > 0).then(|| out.span(|out| out.number((now + reset).div_ceil(SECOND))));
        Self { left: remaining, limit, remaining: remaining_at, reset, policy, state }
    }

    #[inline]
    pub fn add_to(self, headers: &mut HeaderMap, written: &Bytes) {
        let leaves_less = |theirs: &HeaderValue| {
            theirs
                .to_str()
                .ok()
                .and_then(|left| left.parse::<u64>().ok())
                .is_some_and(|left| left < self.left)
        };
        let is_ours = match headers.entry(&REMAINING) {
            Entry::Occupied(theirs) if leaves_less(theirs.get()) => false,
            Entry::Occupied(mut theirs) => {
                theirs.insert(header_value(written, self.remaining));
                headers.remove(&RESET);
                true
            }
            Entry::Vacant(place) => {
                place.insert(header_value(written, self.remaining));
                true
            }
        };
        if is_ours {
            headers.insert(&LIMIT, header_value(written, self.limit));
            if let Some(reset) = self.reset {
                headers.insert(&RESET, header_value(written, reset));
            }
        }
        headers.append(&POLICY, header_value(written, self.policy));
        headers.append(&STATE, header_value(written, self.state));
    }
}
