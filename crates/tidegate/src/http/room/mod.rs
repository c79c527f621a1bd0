//! Waiting rooms over HTTP: the calls under `/.tidegate/rooms/NAME/`, and what a visitor gets in
//! place of a page that they must wait for.

mod cookie;
mod json;
mod lobby;
mod page;

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use cookie::with_ticket;
pub(super) use cookie::{came_by_https, welcome};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{
        ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
        ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
        ALLOW, CACHE_CONTROL, ORIGIN, VARY, WWW_AUTHENTICATE,
    },
};
use http_body::Body;
pub(super) use json::add_members;
use lobby::lobby;
pub use lobby::room_redirect;

use super::{Arrival, Prefetched, fields, json_refusal, refusal::is_a_browser, view::View};
use crate::{
    Engine, Found, Reason, Refusal,
    stages::room::{
        Venue, WaitingRoom,
        front::{PREFIX, Scene},
    },
};

const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

/// Whether [`room_call`] is to answer a request for `path`, in place of [`admit`](super::admit).
#[inline]
pub fn is_room_call(engine: &Engine, path: &str) -> bool {
    path.starts_with(PREFIX) && engine.with_policy(|policy| !policy.rooms.is_empty())
}

/// Answers `join`, `status`, `leave`, `keys` or the page of a waiting room.
pub async fn room_call<B: Body<Data = Bytes> + Unpin>(
    engine: &Engine,
    request: &mut Request<Prefetched<B>>,
    arrival: Arrival<'_>,
) -> Response<Bytes> {
    let may_read = |origin: &str| engine.with_policy(|policy| policy.cors.allows(origin));
    let origin =
        request.headers().get(ORIGIN).filter(|it| it.to_str().is_ok_and(may_read)).cloned();
    let target = request.uri().path().strip_prefix(PREFIX).unwrap_or_default();
    let (name, call) = target.split_once('/').unwrap_or((target, ""));
    let method = if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
    let mut response = match (engine.room(name), method, call) {
        (Some(room), "GET", "status") => status(&room, std::mem::take(request.headers_mut())).await,
        (Some(room), "POST", "join") => Box::pin(join(&room, request, arrival)).await,
        (Some(room), "POST", "leave") => Box::pin(leave(&room, request.headers())).await,
        (Some(room), "GET", "keys") => Box::pin(keys(&room)).await,
        (Some(room), "GET", "") => Box::pin(lobby(&room, request, arrival)).await,
        (Some(_), "OPTIONS", _) => preflight(request.headers()),
        (Some(_), _, "join" | "leave") => wrong_method("POST"),
        (Some(_), _, "status" | "keys" | "") => wrong_method("GET"),
        (Some(_), ..) => {
            json::problem(StatusCode::NOT_FOUND, "not_found", "use join, status, leave or keys")
        }
        (None, ..) => json::problem(StatusCode::NOT_FOUND, "not_found", "there is no such room"),
    };
    let headers = response.headers_mut();
    headers.entry(CACHE_CONTROL).or_insert(NO_STORE);
    // Without credentials: a script on another origin holds its ticket itself, and gets at no cookie's.
    if let Some(origin) = origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
        headers.append(VARY, HeaderValue::from_static("origin"));
    }
    response
}

/// The ticket, and whether it came as a bearer token. A browser's cookie needs no pass.
#[inline]
fn ticket<'h>(venue: &Venue, headers: &'h HeaderMap) -> (Cow<'h, str>, bool) {
    match fields::bearer(headers) {
        Found::Value(ticket) => (ticket, true),
        _ if let Found::Value(ticket) = fields::cookie(headers, &venue.front.load().cookie) => {
            (ticket, false)
        }
        _ => ("".into(), false),
    }
}

#[inline]
async fn status(room: &WaitingRoom<'_>, headers: HeaderMap) -> Response<Bytes> {
    let (ticket, wants_pass) = ticket(&room.venue, &headers);
    match room.poll(&ticket, wants_pass).await {
        Ok(visit) => json::visit(&visit, headers),
        Err(refusal) => refused(&refusal),
    }
}

async fn join<B: Body<Data = Bytes> + Unpin>(
    room: &WaitingRoom<'_>,
    request: &mut Request<Prefetched<B>>,
    arrival: Arrival<'_>,
) -> Response<Bytes> {
    match room.join(View { request, arrival }).await {
        Ok(visit) => {
            let response = json::visit(&visit, HeaderMap::new());
            with_ticket(response, &room.venue, visit.ticket(), request.headers())
        }
        Err(refusal) => refused(&refusal),
    }
}

async fn leave(room: &WaitingRoom<'_>, headers: &HeaderMap) -> Response<Bytes> {
    match (room.leave(&ticket(&room.venue, headers).0).await, is_a_browser(headers)) {
        (Ok(()), true) => page::response(&room.venue, Scene::Left, headers),
        (Ok(()), false) => json::response(r#"{"state":"left"}"#.into(), HeaderMap::new()),
        (Err(refusal), true) => page::response(&room.venue, Scene::Refused(&refusal), headers),
        (Err(refusal), false) => refused(&refusal),
    }
}

async fn keys(room: &WaitingRoom<'_>) -> Response<Bytes> {
    let keys = room.keys().await;
    keys.map_or_else(
        |refusal| refused(&refusal),
        |keys| json::response(keys.into(), HeaderMap::new()),
    )
}

#[cold]
fn refused(refusal: &Refusal) -> Response<Bytes> {
    let mut response = json_refusal(refusal, "", HeaderMap::new());
    if refusal.reason() == Reason::InvalidTicket {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn preflight(asked: &HeaderMap) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("7200"));
    headers.extend(
        asked
            .get(ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|it| (ACCESS_CONTROL_ALLOW_HEADERS, it.clone())),
    );
    response
}

fn wrong_method(allowed: &'static str) -> Response<Bytes> {
    let mut response = json::problem(
        StatusCode::METHOD_NOT_ALLOWED,
        "method_not_allowed",
        &format!("use {allowed}"),
    );
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

/// The room that has made `refusal`, if one has.
#[inline]
fn refuser(engine: &Engine, refusal: &Refusal) -> Option<Arc<Venue>> {
    use Reason::*;
    match refusal.reason() {
        WaitingRoom | RoomClosed | RoomFull | TooManyPlaces | InvalidTicket | TicketExpired
        | StoreUnavailable => engine.0.rooms.named(refusal.scope()),
        _ => None,
    }
}

/// The response to a request that a waiting room has not let by, or nothing for any other refusal.
#[inline]
pub(super) fn refuse(
    engine: &Engine,
    refusal: &Refusal,
    headers: &HeaderMap,
) -> Option<Response<Bytes>> {
    refuser(engine, refusal).map(|venue| turn_away(&venue, refusal, headers))
}

fn turn_away(venue: &Venue, refusal: &Refusal, headers: &HeaderMap) -> Response<Bytes> {
    let mut response = match (refusal.visit(), is_a_browser(headers)) {
        (Some(visit), true) => page::response(venue, Scene::Waiting(visit), headers),
        (None, true) => page::response(venue, Scene::Refused(refusal), headers),
        (_, false) => refused(refusal),
    };
    response.headers_mut().insert(CACHE_CONTROL, NO_STORE);
    match refusal.visit() {
        Some(visit) => with_ticket(response, venue, visit.ticket(), headers),
        None => response,
    }
}
