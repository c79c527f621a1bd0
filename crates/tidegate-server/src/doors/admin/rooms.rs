//! `/v1/rooms`: seeing, holding and resizing waiting rooms, and issuing their tickets in advance.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use tidegate::{
    admin::{Booking, Schedule},
    rooms::RoomStatus,
};
use tidegate_core::units::parse_duration;
use utoipa::ToSchema;

use super::call::{Answer, Call, Failed, Operator, invalid};
use crate::doors::Shared;

const DEFAULT_VALIDITY: Duration = Duration::from_secs(3_600);

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/rooms", get(list))
        .route("/rooms/{room}", get(show))
        .route("/rooms/{room}/pause", post(pause))
        .route("/rooms/{room}/close", post(close))
        .route("/rooms/{room}/resume", post(resume))
        .route("/rooms/{room}/resize", post(resize))
        .route("/rooms/{room}/reset", post(reset))
        .route("/rooms/{room}/rotate-keys", post(rotate_keys))
        .route("/rooms/{room}/tickets", post(tickets))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Rooms {
    rooms: Vec<RoomStatus>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Notice {
    /// What visitors are told, in place of the policy's `message`.
    message: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Size {
    /// How many may be inside. More opens over the room's `ramp`; less puts nobody out.
    capacity: Option<u64>,
    /// How fast they are let in.
    #[schema(example = "100/s")]
    admit: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sale {
    /// In the order of their entry times.
    holders: Vec<Holder>,
    /// The first entry time, in RFC 3339. The default is when the room opens, or now if it has.
    from: Option<String>,
    /// The window that the entry times are spread over.
    #[schema(example = "30min")]
    over: String,
    /// How long after its entry time a ticket can be used. The default is an hour.
    valid_for: Option<String>,
    /// For a list that is sent in parts: how many came before this part, and how many there are in all.
    #[schema(value_type = Option<Vec<u64>>)]
    part: Option<(u64, u64)>,
}

/// The value of the room's `key`, or one for each of its attributes. Any name will do if it has none.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a holder is a string, or a list of strings")]
enum Holder {
    One(String),
    Several(Vec<String>),
}

#[derive(Serialize, ToSchema)]
pub(super) struct Tickets {
    /// One for each holder, in their order.
    tickets: Vec<Booking>,
}

/// List the waiting rooms
#[utoipa::path(get, path = "/v1/rooms", operation_id = "list_rooms", responses((status = 200, description = "In the policy's order", body = Rooms)))]
pub(super) async fn list(State(shared): State<Arc<Shared>>) -> Json<Rooms> {
    Json(Rooms { rooms: shared.engine.rooms() })
}

/// See one waiting room
#[utoipa::path(get, path = "/v1/rooms/{room}", operation_id = "show_room", params(("room" = String, Path)), responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn show(
    Operator(admin): Operator,
    Path(room): Path<String>,
) -> Answer<RoomStatus> {
    Ok(Json(admin.room(&room).await?))
}

/// Let nobody in; the line stays and grows
#[utoipa::path(post, path = "/v1/rooms/{room}/pause", operation_id = "pause_room", params(("room" = String, Path)), request_body = Notice, responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn pause(
    Operator(admin): Operator,
    Path(room): Path<String>,
    Call(notice): Call<Notice>,
) -> Answer<RoomStatus> {
    Ok(Json(admin.pause_room(&room, notice.message.as_deref()).await?))
}

/// Let nobody in, and turn newcomers away
#[utoipa::path(post, path = "/v1/rooms/{room}/close", operation_id = "close_room", params(("room" = String, Path)), request_body = Notice, responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn close(
    Operator(admin): Operator,
    Path(room): Path<String>,
    Call(notice): Call<Notice>,
) -> Answer<RoomStatus> {
    Ok(Json(admin.close_room(&room, notice.message.as_deref()).await?))
}

/// End a pause or a closure
#[utoipa::path(post, path = "/v1/rooms/{room}/resume", operation_id = "resume_room", params(("room" = String, Path)), responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn resume(
    Operator(admin): Operator,
    Path(room): Path<String>,
) -> Answer<RoomStatus> {
    Ok(Json(admin.resume_room(&room).await?))
}

/// Replace the policy's numbers, until those next change
#[utoipa::path(post, path = "/v1/rooms/{room}/resize", operation_id = "resize_room", params(("room" = String, Path)), request_body = Size, responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn resize(
    Operator(admin): Operator,
    Path(room): Path<String>,
    Call(size): Call<Size>,
) -> Answer<RoomStatus> {
    let admit = size.admit.map(|admit| field("admit", admit.parse())).transpose()?;
    Ok(Json(admin.resize_room(&room, size.capacity, admit).await?))
}

/// Go back to what the policy says; the line is left as it is
#[utoipa::path(post, path = "/v1/rooms/{room}/reset", operation_id = "reset_room", params(("room" = String, Path)), responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn reset(
    Operator(admin): Operator,
    Path(room): Path<String>,
) -> Answer<RoomStatus> {
    Ok(Json(admin.reset_room(&room).await?))
}

/// Sign passes with the next key
#[utoipa::path(post, path = "/v1/rooms/{room}/rotate-keys", operation_id = "rotate_room_keys", params(("room" = String, Path)), responses((status = 200, description = "The room", body = RoomStatus)))]
pub(super) async fn rotate_keys(
    Operator(admin): Operator,
    Path(room): Path<String>,
) -> Answer<RoomStatus> {
    Ok(Json(admin.rotate_room_keys(&room).await?))
}

/// Issue tickets in advance, each with its own entry time
#[utoipa::path(post, path = "/v1/rooms/{room}/tickets", operation_id = "issue_tickets", params(("room" = String, Path)), request_body = Sale, responses((status = 200, description = "Nothing is stored, and the same call gives the same tickets", body = Tickets)))]
pub(super) async fn tickets(
    Operator(admin): Operator,
    Path(room): Path<String>,
    Call(sale): Call<Sale>,
) -> Answer<Tickets> {
    let from = sale.from.map(|from| field("from", from.parse::<jiff::Timestamp>())).transpose()?;
    let valid_for = sale.valid_for.map(|it| field("valid_for", parse_duration(&it))).transpose()?;
    let over = field("over", parse_duration(&sale.over))?;
    let mut schedule = Schedule::new(over, valid_for.unwrap_or(DEFAULT_VALIDITY));
    schedule.from =
        from.map(|it| UNIX_EPOCH + Duration::from_micros(it.as_microsecond().max(0) as u64));
    schedule.part = sale.part;
    let values = |holder| match holder {
        Holder::One(value) => vec![value],
        Holder::Several(values) => values,
    };
    let holders: Vec<_> = sale.holders.into_iter().map(values).collect();
    Ok(Json(Tickets { tickets: admin.issue_tickets(&room, &holders, schedule).await? }))
}

fn field<T>(name: &str, value: Result<T, impl std::fmt::Display>) -> Result<T, Failed> {
    value.map_err(|error| invalid(format!("`{name}`: {error}")))
}
