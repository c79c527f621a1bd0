//! A room's own page, for browsers that come by a link or that another proxy has stopped.

use bytes::Bytes;
use http::{
    Request, Response, StatusCode,
    header::{CACHE_CONTROL, LOCATION},
};
use http_body::Body;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{NO_STORE, PREFIX, cookie::with_ticket, page, refuser};
use crate::{
    Engine, Found, Reason, Refusal,
    http::{Arrival, Prefetched, form, refusal::is_a_browser, view::View},
    stages::room::{Venue, WaitingRoom, front::Scene},
};

/// Sends a browser that a room has not let by to that room's own page, which leads back to `request`.
/// A proxy that only asks for a verdict would take the page itself, with its 200, for leave to go on.
pub fn room_redirect<B>(
    engine: &Engine,
    refusal: &Refusal,
    request: &Request<B>,
) -> Option<Response<Bytes>> {
    let venue = refuser(engine, refusal).filter(|_| is_a_browser(request.headers()))?;
    let next = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let mut response = see_other(&lobby_address(&venue, next));
    response.headers_mut().insert(CACHE_CONTROL, NO_STORE);
    Some(response)
}

/// The room's own page, which leads on to `next`. With a `ticket` issued in advance, it is a link to send.
pub(super) async fn lobby<B: Body<Data = Bytes> + Unpin>(
    room: &WaitingRoom<'_>,
    request: &mut Request<Prefetched<B>>,
    arrival: Arrival<'_>,
) -> Response<Bytes> {
    let venue = &*room.venue;
    let query = request.uri().query().unwrap_or("").as_bytes();
    let [next, ticket] = ["next", "ticket"].map(|name| match form::urlencoded(query, name) {
        Found::Value(value) => Some(value.into_owned()),
        _ => None,
    });
    let next = next.filter(|next| is_on_this_site(next)).unwrap_or_else(|| "/".into());
    if let Some(ticket) = ticket {
        // A link must not be able to swap a visitor's place for any other, or for none.
        let Some(booked) = venue.press.read(&ticket).filter(|it| it.booked_until().is_some())
        else {
            let refusal = Refusal::new(Reason::InvalidTicket, venue.name, crate::Retry::Never);
            return page::response(venue, Scene::Refused(&refusal), request.headers());
        };
        let onward = see_other(&lobby_address(venue, &next));
        return match venue.is_spent(booked) {
            true => onward,
            false => with_ticket(onward, venue, &ticket, request.headers()),
        };
    }
    let arrived = room.arrive(View { request, arrival }, false).await;
    let (response, visit) = match &arrived {
        Ok(visit) if visit.is_admitted => (see_other(&next), visit),
        Ok(visit) => (page::response(venue, Scene::Waiting(visit), request.headers()), visit),
        Err(refusal) => return page::response(venue, Scene::Refused(refusal), request.headers()),
    };
    with_ticket(response, venue, visit.ticket(), request.headers())
}

/// Browsers read a backslash as a slash and skip tabs and line ends, so those could name a host.
fn is_on_this_site(next: &str) -> bool {
    next.starts_with('/')
        && !next.starts_with("//")
        && !next.starts_with(PREFIX)
        && !next.contains(|c: char| c == '\\' || c.is_control())
}

fn lobby_address(venue: &Venue, next: &str) -> String {
    format!("{PREFIX}{}/?next={}", venue.name, utf8_percent_encode(next, NON_ALPHANUMERIC))
}

fn see_other(address: &str) -> Response<Bytes> {
    const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ');
    let location = utf8_percent_encode(address, ILLEGAL).to_string();
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::SEE_OTHER;
    response.headers_mut().insert(LOCATION, location.try_into().expect("it is percent-encoded"));
    response
}
