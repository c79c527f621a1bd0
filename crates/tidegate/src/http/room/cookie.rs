//! The cookie in which a browser keeps its ticket.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response,
    header::{CACHE_CONTROL, FORWARDED, ORIGIN, SET_COOKIE},
};

use crate::{
    Admission,
    stages::room::{Venue, front::Front},
};

/// In seconds. It outlasts a closed browser, and the wait for a ticket issued in advance.
const LIFE: u64 = 90 * 86_400;

/// Whether the first proxy says so. Anybody is believed, since a lie spoils only the liar's cookie.
pub(in crate::http) fn came_by_https(asked: &HeaderMap) -> bool {
    let first = |name: &str| asked.get(name)?.to_str().ok()?.split(',').next();
    let forwarded = first(FORWARDED.as_str()).into_iter().flat_map(|it| it.split(';'));
    let parameters = forwarded.filter_map(|parameter| parameter.trim().split_once('='));
    let schemes = parameters.filter(|(name, _)| name.eq_ignore_ascii_case("proto")).map(|it| it.1);
    (schemes.chain(first("x-forwarded-proto")))
        .any(|scheme| scheme.trim_matches([' ', '"']).eq_ignore_ascii_case("https"))
}

/// A browser leaves the cookie out of a POST from another site, such as a payment page's on the way
/// back. Its visitor looks new, and a new cookie would cost them the place that they have.
fn may_be_withheld(asked: &HeaderMap) -> bool {
    asked.get("sec-fetch-site").is_some_and(|site| site == "cross-site")
        && asked.contains_key(ORIGIN)
}

fn set_cookie(front: &Front, ticket: &str, came_by_https: bool) -> HeaderValue {
    let (name, secure) =
        (&front.cookie, if front.ends_tls || came_by_https { "; Secure" } else { "" });
    format!("{name}={ticket}; Path=/; Max-Age={LIFE}; HttpOnly; SameSite=Lax{secure}")
        .try_into()
        .expect("names and tickets are plain ASCII")
}

pub(super) fn with_ticket(
    mut response: Response<Bytes>,
    venue: &Venue,
    ticket: &str,
    asked: &HeaderMap,
) -> Response<Bytes> {
    if !may_be_withheld(asked) {
        let cookie = set_cookie(&venue.front.load(), ticket, came_by_https(asked));
        response.headers_mut().append(SET_COOKIE, cookie);
    }
    response
}

/// Gives a visitor who has walked straight in the cookie that keeps their place.
pub(in crate::http) fn welcome(admission: &mut Admission, headers: &mut HeaderMap) {
    if let Some(newcomer) = admission.permit.0.as_mut().and_then(|it| it.newcomer.as_mut()) {
        let (front, came_by_https) = (newcomer.venue.front.load(), newcomer.came_by_https);
        if let Some(ticket) = newcomer.hand_over() {
            headers.append(SET_COOKIE, set_cookie(&front, ticket, came_by_https));
        }
        // A shared cache would give this place to everybody.
        headers.append(CACHE_CONTROL, HeaderValue::from_static("private"));
    }
}
