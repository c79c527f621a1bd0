//! Envoy's rate-limit service, over gRPC and as envoyproxy/ratelimit's `/json`.

mod grpc;
mod metadata;
mod proto;

use std::time::Duration;

use bytes::Bytes;
pub(super) use grpc::{Method, denied, grpc};
use http::{HeaderMap, Request, Response, StatusCode};
use tidegate::{
    Descriptor, Engine, Hits, Ruling, Standing,
    http::{DEGRADED, json_refusal, list_rate_headers, whole_millis},
};
use tidegate_policy::ratelimit::Unit;

use self::proto::{
    Code, Limit, Pair, RateLimitRequest, RateLimitResponse, ResponseHeaders, Seconds, Status,
};
use super::api::{Invalid, parse, read};
use crate::problem;
use crate::runtime::RequestBody;

const MOST_DESCRIPTORS: usize = 256;
const MOST_ENTRIES: usize = 32;
/// The most that any cost may be.
const MOST_HITS: u64 = 999_999_999_999_999;
/// An entry with this key says that the descriptor's hits have been used already.
const SPENT: &str = "tidegate.spent";

pub(super) async fn json(
    engine: &Engine,
    mut request: Request<RequestBody>,
) -> Result<Response<Bytes>, Invalid> {
    let call = parse(&read(request.body_mut()).await?)?;
    let response = should_rate_limit(engine, &call, &mut ResponseHeaders::default()).await?;
    let status = if response.overall_code == Code::Ok as i32 {
        StatusCode::OK
    } else {
        StatusCode::TOO_MANY_REQUESTS
    };
    Ok(problem::json(status, serde_json::to_vec(&response).expect("it is plain data")))
}

/// Decides a call. The headers for Envoy's client are added to `headers`.
async fn should_rate_limit(
    engine: &Engine,
    call: &RateLimitRequest,
    headers: &mut ResponseHeaders,
) -> Result<RateLimitResponse, Invalid> {
    if call.domain.is_empty() {
        return Err(Invalid::because("the domain is empty"));
    }
    if !(1..=MOST_DESCRIPTORS).contains(&call.descriptors.len()) {
        return Err(Invalid::because(format_args!(
            "a call has from 1 to {MOST_DESCRIPTORS} descriptors"
        )));
    }
    let descriptors = call.descriptors.iter().map(|sent| descriptor(sent, call.hits_addend));
    let ruling =
        engine.check_descriptors(&call.domain, &descriptors.collect::<Result<Vec<_>, _>>()?).await;
    let adds_headers =
        engine.with_policy(|policy| policy.envoy()?.headers).unwrap_or(!ruling.is_from_files);
    let mut response = RateLimitResponse {
        overall_code: code(ruling.refusal.is_some()),
        statuses: ruling.statuses.iter().map(|it| status(it, ruling.is_from_files)).collect(),
        dynamic_metadata: ruling.metadata().map(metadata::dynamic_metadata),
        ..RateLimitResponse::default()
    };
    if ruling.is_degraded && ruling.refusal.is_none() {
        response.request_headers_to_add.push(Pair { key: DEGRADED.to_string(), value: "1".into() });
    }
    if adds_headers {
        add_headers(&mut response, headers, &ruling);
    }
    Ok(response)
}

fn descriptor(sent: &proto::Descriptor, call_hits: u32) -> Result<Descriptor<'_>, Invalid> {
    if sent.entries.len() > MOST_ENTRIES {
        return Err(Invalid::because(format_args!(
            "a descriptor has up to {MOST_ENTRIES} entries"
        )));
    }
    let entries: Vec<_> = sent
        .entries
        .iter()
        .filter(|entry| entry.key != SPENT)
        .map(|entry| (&*entry.key, &*entry.value))
        .collect();
    let hits = match sent
        .hits_addend
        .as_ref()
        .map_or(call_hits.max(1).into(), |hits| hits.value.min(MOST_HITS))
    {
        hits if sent.is_negative_hits => Hits::Refund(hits),
        hits if entries.len() < sent.entries.len() => Hits::Spent(hits),
        hits => Hits::Ask(hits),
    };
    let limit = sent.limit.as_ref().map(|limit| {
        Unit::numbered(limit.unit)
            .map(|unit| (limit.requests_per_unit, unit))
            .ok_or_else(|| Invalid::because("a descriptor's limit has no known unit"))
    });
    Ok(Descriptor { entries, hits, limit: limit.transpose()? })
}

fn status(status: &tidegate::DescriptorStatus, is_from_files: bool) -> Status {
    let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
    let standing = status.standing.as_ref();
    Status {
        code: code(status.is_over),
        current_limit: standing.map(|standing| Limit {
            requests_per_unit: narrow(standing.limit()),
            unit: standing.window().and_then(unit).map_or(0, |unit| unit as i32),
            name: if is_from_files { &status.name } else { standing.scope() }.to_owned(),
        }),
        limit_remaining: if status.is_unlimited {
            u32::MAX
        } else {
            standing.map_or(0, |standing| narrow(standing.remaining()))
        },
        duration_until_reset: standing
            .map(|standing| Seconds { seconds: whole_millis(standing.reset()).div_ceil(1_000) }),
    }
}

/// Calendar periods vary in length. Envoy has no name for a window such as ten seconds.
fn unit(window: Duration) -> Option<Unit> {
    match window.as_secs() / 3_600 {
        23..=25 => Some(Unit::Day),
        167..=169 => Some(Unit::Week),
        671..=745 => Some(Unit::Month),
        8_760..=8_784 => Some(Unit::Year),
        _ => Unit::lasting(window),
    }
}

fn code(is_over: bool) -> i32 {
    (if is_over { Code::OverLimit } else { Code::Ok }) as i32
}

/// What the gateway would have told the client, for Envoy to tell it.
fn add_headers(response: &mut RateLimitResponse, headers: &mut ResponseHeaders, ruling: &Ruling) {
    if let Some(refusal) = &ruling.refusal {
        let (head, body) = json_refusal(refusal, "", HeaderMap::new()).into_parts();
        head.headers.iter().for_each(|(name, value)| headers.add(name, value.as_bytes()));
        response.raw_body = body;
    } else if let Some(standing) =
        ruling.statuses.iter().filter_map(|status| status.standing).min_by_key(Standing::remaining)
    {
        list_rate_headers(&standing, |name, value| headers.add(name, value));
    }
}
