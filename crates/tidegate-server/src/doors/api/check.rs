//! `POST /v1/check`.

use std::{borrow::Cow, fmt, marker::PhantomData};

use bytes::Bytes;
use http::{Request, Response};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};
use tidegate::{
    Door, Engine,
    http::{json_admission, json_refusal},
};
use utoipa::ToSchema;

use super::{
    Invalid,
    openapi::{Allowed, Problem, Refused, Scalar},
    parse,
    permits::{self, Whole},
    read,
};
use crate::runtime::RequestBody;

const MOST_ATTRIBUTES: usize = 128;

/// A request to decide.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Check, example = json!({"attributes": {"ip": "203.0.113.7", "path": "/chat"}, "cost": 1}))]
pub(super) struct Call<'a> {
    /// Values by the policy's names for them. Those that it does not use are ignored.
    #[serde(borrow, default, deserialize_with = "attributes")]
    #[schema(value_type = HashMap<String, Scalar>)]
    attributes: tidegate::Request<'a>,
    /// What the request costs under rules that name no cost of their own. The default is 1.
    cost: Option<Whole>,
    /// The downstream that is about to be called. Its rules apply in place of the top-level ones.
    downstream: Option<String>,
    /// Answer without charging anything.
    peek: Option<bool>,
    /// For 24 hours, the same call with this key gets the first admission and is charged nothing more.
    idempotency_key: Option<String>,
}

/// Decide a request and charge it
#[utoipa::path(post, path = "/v1/check", request_body = Call, responses(
    (status = 200, description = "Admitted", body = Allowed),
    (status = 429, description = "Refused by a rule", body = Refused, headers(("Retry-After" = u64, description = "Whole seconds, unless waiting cannot help"))),
    (status = 503, description = "A breaker is open, or the store cannot be reached", body = Refused),
    (status = "4XX", description = "The call or one of its attributes is wrong, or the caller may not use this port", body = Problem),
))]
#[inline]
pub(super) async fn check(
    engine: &Engine,
    request: &mut Request<RequestBody>,
) -> Result<Response<Bytes>, Invalid> {
    let body = read(request.body_mut()).await?;
    let call: Call<'_> = parse(&body)?;
    let mut asked = call.attributes.door(Door::Api);
    if let Some(Whole(cost)) = call.cost {
        asked = asked.cost(cost);
    }
    if let Some(downstream) = call.downstream {
        asked = asked.downstream(downstream);
    }
    if let Some(key) = call.idempotency_key {
        asked = asked.idempotency_key(key);
    }
    let decided = match call.peek {
        Some(true) => Box::pin(engine.peek(&asked)).await,
        _ => engine.check(&asked).await,
    };
    let headers = std::mem::take(request.headers_mut());
    let mut admission = match decided {
        Ok(admission) => admission,
        Err(refusal) => return Ok(json_refusal(&refusal, r#""verdict":"reject","#, headers)),
    };
    let mut permit = None;
    if !admission.permit.is_empty() {
        match Box::pin(engine.park(std::mem::take(&mut admission.permit), admission.wait())).await {
            Ok(id) => permit = id,
            Err(error) => return Ok(permits::failure(error)),
        }
    }
    Ok(json_admission(&admission, permit, headers))
}

fn attributes<'de: 'a, 'a, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<tidegate::Request<'a>, D::Error> {
    deserializer.deserialize_map(Pairs(PhantomData))
}

struct Pairs<'a>(PhantomData<&'a ()>);

impl<'de: 'a, 'a> Visitor<'de> for Pairs<'a> {
    type Value = tidegate::Request<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of attributes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Self::Value, A::Error> {
        let mut request = tidegate::Request::new();
        for _ in 0..=MOST_ATTRIBUTES {
            let Some((Text(name), Text(value))) = pairs.next_entry()? else { return Ok(request) };
            request.extend([(name, value)]);
        }
        Err(de::Error::custom(format_args!("there are over {MOST_ATTRIBUTES} attributes")))
    }
}

/// A scalar as text, borrowed where it can be. Null is empty, which counts as absent.
struct Text<'a>(Cow<'a, str>);

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyScalar).map(Text)
    }
}

struct AnyScalar;

macro_rules! visit_as_text {
    ($($visit:ident: $scalar:ty),*) => {$(
        fn $visit<E>(self, value: $scalar) -> Result<Self::Value, E> {
            Ok(value.to_string().into())
        }
    )*};
}

impl<'de> Visitor<'de> for AnyScalar {
    type Value = Cow<'de, str>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an attribute's value: a string, a number or a boolean")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_u64: u64, visit_i64: i64, visit_f64: f64);
}
