//! The calls about one key: inspect, grant, revoke, override and reset.

use axum::Json;
use serde::{Deserialize, Serialize};
use tidegate::admin::{Grant, Inspection, KeyState, Numbers, Override, Revocation};
use utoipa::ToSchema;

use super::{
    bans::Subject,
    call::{Answer, Attributes, Call, Operator, invalid, length},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewGrant {
    quota: String,
    #[serde(default)]
    attributes: Attributes,
    #[schema(minimum = 1)]
    amount: u64,
    /// Makes the call safe to repeat: the same id adds nothing more to the same key.
    id: Option<String>,
}

/// It has `id`, `amount` or both.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRevocation {
    quota: String,
    #[serde(default)]
    attributes: Attributes,
    /// By default, all of the grant.
    #[schema(minimum = 1)]
    amount: Option<u64>,
    /// The grant's. It makes the call safe to repeat.
    id: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Counter {
    rule: String,
    #[serde(default)]
    attributes: Attributes,
}

/// It has one of `rate`, `concurrency` and `limit`: the one that the rule has.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewOverride {
    rule: String,
    #[serde(default)]
    attributes: Attributes,
    #[schema(example = "500/s")]
    rate: Option<String>,
    burst: Option<u64>,
    concurrency: Option<u64>,
    limit: Option<u64>,
    /// How long, such as `2h`. Without it, until it is removed.
    #[serde(rename = "for")]
    length: Option<String>,
    reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Overrides {
    overrides: Vec<Override>,
}

/// See where a key stands with every rule, and which bans it is under
#[utoipa::path(post, path = "/v1/inspect", request_body = Subject, responses((status = 200, description = "Nothing is charged", body = Inspection)))]
pub(super) async fn inspect(
    Operator(admin): Operator,
    Call(subject): Call<Subject>,
) -> Answer<Inspection> {
    Ok(Json(admin.inspect(&subject.attributes.pairs()).await?))
}

/// Add bought allowance to one key of a quota
#[utoipa::path(post, path = "/v1/grants", request_body = NewGrant, responses(
    (status = 200, description = "It is stored, by this call or an earlier one with the same id", body = Grant),
))]
pub(super) async fn grant(Operator(admin): Operator, Call(new): Call<NewGrant>) -> Answer<Grant> {
    Ok(Json(admin.grant(&new.quota, &new.attributes.pairs(), new.amount, new.id.as_deref()).await?))
}

/// Take a grant back, as far as the key's grants are unspent
#[utoipa::path(post, path = "/v1/grants/revoke", request_body = NewRevocation, responses(
    (status = 200, description = "It is stored, by this call or an earlier one with the same id", body = Revocation),
))]
pub(super) async fn revoke(
    Operator(admin): Operator,
    Call(new): Call<NewRevocation>,
) -> Answer<Revocation> {
    Ok(Json(
        admin.revoke(&new.quota, &new.attributes.pairs(), new.amount, new.id.as_deref()).await?,
    ))
}

/// Forget what one key has spent of a rate, or of a quota in this period
#[utoipa::path(post, path = "/v1/reset", request_body = Counter, responses((status = 200, description = "Where it stands now", body = KeyState)))]
pub(super) async fn reset(
    Operator(admin): Operator,
    Call(counter): Call<Counter>,
) -> Answer<KeyState> {
    Ok(Json(admin.reset(&counter.rule, &counter.attributes.pairs()).await?))
}

/// List the keys that have numbers of their own
#[utoipa::path(get, path = "/v1/overrides", responses((status = 200, description = "The newest first", body = Overrides)))]
pub(super) async fn overrides(Operator(admin): Operator) -> Json<Overrides> {
    Json(Overrides { overrides: admin.overrides() })
}

/// Give one key of a rule numbers of its own
#[utoipa::path(post, path = "/v1/overrides", request_body = NewOverride, responses((status = 200, description = "It is in force", body = Override)))]
pub(super) async fn set_override(
    Operator(admin): Operator,
    Call(new): Call<NewOverride>,
) -> Answer<Override> {
    let numbers = match (&new.rate, new.burst, new.concurrency, new.limit) {
        (Some(rate), burst, None, None) => {
            Numbers::Rate { rate: rate.parse().map_err(invalid)?, burst }
        }
        (None, None, Some(slots), None) => Numbers::Concurrency(slots),
        (None, None, None, Some(limit)) => Numbers::Limit(limit),
        _ => {
            return Err(invalid(
                "give one of `rate` (with `burst`, if you like), `concurrency` and `limit`",
            ));
        }
    };
    let length = new.length.as_deref().map(length).transpose()?;
    Ok(Json(
        admin
            .set_override(
                &new.rule,
                &new.attributes.pairs(),
                numbers,
                length,
                new.reason.as_deref(),
            )
            .await?,
    ))
}

/// Put one key of a rule back on the policy's numbers
#[utoipa::path(post, path = "/v1/overrides/remove", request_body = Counter, responses(
    (status = 200, description = "The override that was removed, if there was one", body = Overrides),
))]
pub(super) async fn remove_override(
    Operator(admin): Operator,
    Call(counter): Call<Counter>,
) -> Answer<Overrides> {
    let removed = admin.remove_override(&counter.rule, &counter.attributes.pairs()).await?;
    Ok(Json(Overrides { overrides: Vec::from_iter(removed) }))
}
