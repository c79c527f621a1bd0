//! `POST /v1/permits/ID/settle`, `/cancel` and `/extend`.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use serde::{Deserialize, Serialize};
use tidegate::{Engine, Outcome, PermitError, PermitId, http::whole_millis};
use utoipa::ToSchema;

use super::{Invalid, openapi::Problem, parse, read};
use crate::{
    problem::{json, problem},
    runtime::RequestBody,
};

pub(super) const PREFIX: &str = "/v1/permits/";

/// A whole number of up to 15 digits.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "f64")]
pub(super) struct Whole(pub u64);

impl TryFrom<f64> for Whole {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        let is_whole = number.fract() == 0.0 && (0.0..1e15).contains(&number);
        is_whole.then_some(Self(number as u64)).ok_or("expected a whole number of up to 15 digits")
    }
}

/// How the request ended. Every field is optional, and so is the body.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Settlement {
    /// The true cost, for rules that were charged the request's cost.
    cost: Option<Whole>,
    /// True costs by name, for rules whose `cost` is that attribute.
    #[serde(default)]
    attributes: BTreeMap<String, Whole>,
    /// The response's status, for `refund_on` and for breakers.
    status: Option<u16>,
    /// How long a downstream asked to be left alone.
    retry_after_ms: Option<Whole>,
    /// The present values of the service's overload signals. Times are in seconds, and 1 is 100%.
    #[serde(default)]
    signals: BTreeMap<String, f64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extension {
    /// How long from now. The default is the rule's `hold.ttl`.
    ttl_ms: Option<Whole>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PermitState {
    /// `settled`, `cancelled` or `held`.
    state: &'static str,
    /// How much longer it is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u64>,
}

type Done = Result<PermitState, PermitError>;

pub(super) async fn answer(
    engine: &Engine,
    mut request: Request<RequestBody>,
) -> Result<Response<Bytes>, Invalid> {
    let body = read(request.body_mut()).await?;
    let body = if body.trim_ascii().is_empty() { b"{}" } else { &body[..] };
    let (id, verb) = request.uri().path()[PREFIX.len()..].split_once('/').unwrap_or_default();
    let done = match (verb, id.parse()) {
        ("settle", Ok(id)) => settle(engine, id, parse(body)?).await,
        ("cancel", Ok(id)) => cancel(engine, id).await,
        ("extend", Ok(id)) => extend(engine, id, parse(body)?).await,
        ("settle" | "cancel" | "extend", Err(error)) => Err(error),
        _ => {
            return Ok(problem(
                StatusCode::NOT_FOUND,
                "not_found",
                "use /v1/permits/ID/settle, /cancel or /extend",
            ));
        }
    };
    Ok(done.map_or_else(failure, |state| {
        json(StatusCode::OK, serde_json::to_vec(&state).expect("it is plain data"))
    }))
}

/// End a request: release its slots and charge its true cost
#[utoipa::path(post, path = "/v1/permits/{id}/settle", params(("id" = String, Path)), request_body = Option<Settlement>, responses(
    (status = 200, description = "Settled, by this call or an earlier one", body = PermitState),
    (status = 410, description = "It was cancelled, or it lapsed and was released", body = Problem),
    (status = "4XX", description = "There is no such permit (404), or the call is wrong", body = Problem),
))]
pub(super) async fn settle(engine: &Engine, id: PermitId, settlement: Settlement) -> Done {
    let mut outcome = Outcome::new();
    outcome.status = settlement.status;
    outcome.cost = settlement.cost.map(|Whole(cost)| cost);
    outcome.attributes =
        settlement.attributes.into_iter().map(|(name, Whole(cost))| (name, cost)).collect();
    outcome.retry_after = settlement.retry_after_ms.map(|Whole(wait)| Duration::from_millis(wait));
    outcome.signals = settlement.signals.into_iter().collect();
    engine.settle(id, &outcome).await.map(|()| PermitState { state: "settled", ttl_ms: None })
}

/// Give everything back: the work was not done
#[utoipa::path(post, path = "/v1/permits/{id}/cancel", params(("id" = String, Path)), responses(
    (status = 200, description = "Released, by this call or earlier", body = PermitState),
    (status = "4XX", description = "There is no such permit (404), or it has been settled (409)", body = Problem),
))]
pub(super) async fn cancel(engine: &Engine, id: PermitId) -> Done {
    engine.cancel(id).await.map(|()| PermitState { state: "cancelled", ttl_ms: None })
}

/// Keep the slots and holds of a request that is still running
#[utoipa::path(post, path = "/v1/permits/{id}/extend", params(("id" = String, Path)), request_body = Option<Extension>, responses(
    (status = 200, description = "Extended", body = PermitState),
    (status = 410, description = "It was cancelled, or it lapsed and was released", body = Problem),
    (status = "4XX", description = "There is no such permit (404), or it has been settled (409)", body = Problem),
))]
pub(super) async fn extend(engine: &Engine, id: PermitId, extension: Extension) -> Done {
    let ttl = extension.ttl_ms.map(|Whole(ttl)| Duration::from_millis(ttl));
    engine
        .extend(id, ttl)
        .await
        .map(|ttl| PermitState { state: "held", ttl_ms: Some(whole_millis(ttl)) })
}

pub(super) fn failure(error: PermitError) -> Response<Bytes> {
    let (status, code) = match error {
        PermitError::Unknown => (StatusCode::NOT_FOUND, "unknown_permit"),
        PermitError::Released => (StatusCode::GONE, "permit_released"),
        PermitError::Settled => (StatusCode::CONFLICT, "permit_settled"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
    };
    problem(status, code, error)
}
