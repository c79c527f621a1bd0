//! What the admin API's handlers take and give.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::{ConnectInfo, FromRequest, FromRequestParts, Request},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::request::Parts;
use serde::{Deserialize, de::DeserializeOwned};
use tidegate::admin::{Admin, AdminError};
use tidegate_core::units::parse_duration;
use utoipa::ToSchema;

use super::failure;
use crate::{doors::Shared, problem::admin_problem};

/// Names the person or program behind a call, for the log. It is taken on trust, as the token was right.
const ACTOR: &str = "tidegate-actor";

/// The engine's admin handle, in the caller's name.
pub(super) struct Operator(pub Admin);

impl FromRequestParts<Arc<Shared>> for Operator {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        shared: &Arc<Shared>,
    ) -> Result<Self, Infallible> {
        let peer = parts
            .extensions
            .get()
            .map_or_else(String::new, |ConnectInfo::<SocketAddr>(peer)| peer.ip().to_string());
        let actor = parts.headers.get(ACTOR).map(|actor| String::from_utf8_lossy(actor.as_bytes()));
        Ok(Self(
            shared
                .engine
                .admin(&actor.map_or_else(|| peer.clone(), |actor| format!("{peer} ({actor})"))),
        ))
    }
}

/// A JSON body, whatever type it is said to have.
pub(super) struct Call<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Call<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|rejection| {
            failure(rejection.status(), "invalid_request", rejection.body_text())
        })?;
        serde_json::from_slice(&body).map(Self).map_err(|error| invalid(error).into_response())
    }
}

/// Attributes by name. A value may be the fingerprint that reports show for it.
#[derive(Default, Deserialize, ToSchema)]
#[schema(value_type = BTreeMap<String, String>, example = json!({"tenant": "acme"}))]
pub(super) struct Attributes(BTreeMap<String, Text>);

/// An id is often a number, and stands for its digits.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Text(String);

impl TryFrom<serde_json::Value> for Text {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        match value {
            serde_json::Value::String(text) => Ok(Self(text)),
            serde_json::Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            _ => Err("an attribute's value is a string or a whole number"),
        }
    }
}

impl Attributes {
    pub fn pairs(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(name, Text(value))| (name.as_str(), value.as_str())).collect()
    }
}

pub(super) struct Failed(AdminError);

pub(super) type Answer<T> = Result<Json<T>, Failed>;

impl From<AdminError> for Failed {
    fn from(error: AdminError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        admin_problem(&self.0).map(Body::from)
    }
}

pub(super) fn invalid(message: impl ToString) -> Failed {
    Failed(AdminError::Invalid(message.to_string()))
}

pub(super) fn length(text: &str) -> Result<Duration, Failed> {
    parse_duration(text).map_err(|error| invalid(format!("`for`: {error}")))
}
