//! `PUT` and `DELETE /v1/rooms/NAME/nodes/ID`: backend nodes telling a waiting room how they are.

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use tidegate::{
    Engine,
    admin::AdminError,
    rooms::{Node, Report, ReportError, WaitingRoom},
};

use super::{Invalid, openapi::Problem, parse, read, wrong_method};
use crate::{
    problem::{admin_problem, json, problem},
    runtime::RequestBody,
};

pub(super) const PREFIX: &str = "/v1/rooms/";

pub(super) async fn answer(
    engine: &Engine,
    mut request: Request<RequestBody>,
) -> Result<Response<Bytes>, Invalid> {
    let body = read(request.body_mut()).await?;
    let not_found = |message| Ok(problem(StatusCode::NOT_FOUND, "not_found", message));
    let Some((name, id)) = request.uri().path()[PREFIX.len()..].split_once("/nodes/") else {
        return not_found("use /v1/rooms/NAME/nodes/ID");
    };
    let Some(room) = engine.room(name) else { return not_found("the policy has no such room") };
    let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy();
    let done = match *request.method() {
        Method::PUT => report(&room, &id, parse(&body)?).await,
        Method::DELETE => withdraw(&room, &id).await,
        _ => return Ok(wrong_method("PUT, DELETE")),
    };
    Ok(done.unwrap_or_else(|error| admin_problem(&error)))
}

/// Report a backend node's capacity and load, every second or so
#[utoipa::path(put, path = "/v1/rooms/{room}/nodes/{id}", params(("room" = String, Path), ("id" = String, Path)), request_body = Report, responses(
    (status = 200, description = "The node as the room now sees it. Silent for five seconds, it drops out", body = Node),
    (status = "4XX", description = "There is no such room (404), its capacity is not `reported` (409), or the call is wrong", body = Problem),
))]
pub(super) async fn report(
    room: &WaitingRoom<'_>,
    id: &str,
    report: Report,
) -> Result<Response<Bytes>, AdminError> {
    let node = room.report(id, report).await.map_err(|error| match error {
        ReportError::Invalid(mistake) => AdminError::Invalid(mistake),
        ReportError::Store(error) => error.into(),
        error => AdminError::Conflict(error.to_string()),
    })?;
    Ok(json(StatusCode::OK, serde_json::to_vec(&node).expect("it is plain data")))
}

/// Take a backend node out of a room at once
#[utoipa::path(delete, path = "/v1/rooms/{room}/nodes/{id}", params(("room" = String, Path), ("id" = String, Path)), responses(
    (status = 200, description = "Nobody more is sent to it, and those on their way go to other nodes"),
    (status = "4XX", description = "There is no such room (404)", body = Problem),
))]
pub(super) async fn withdraw(
    room: &WaitingRoom<'_>,
    id: &str,
) -> Result<Response<Bytes>, AdminError> {
    room.withdraw(id).await?;
    Ok(json(StatusCode::OK, "{}"))
}
