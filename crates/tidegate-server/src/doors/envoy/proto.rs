//! The messages of `envoy.service.ratelimit.v3`, in protobuf and in its JSON form.

use http::HeaderName;
use prost::{Enumeration, Message, encode_length_delimiter, length_delimiter_len};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;
use tidegate_policy::ratelimit::Unit;

use super::metadata::Struct;

#[derive(Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RateLimitRequest {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(message, repeated, tag = "2")]
    pub descriptors: Vec<Descriptor>,
    /// Zero means one.
    #[prost(uint32, tag = "3")]
    #[serde(alias = "hitsAddend", deserialize_with = "number")]
    pub hits_addend: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Descriptor {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Pair>,
    #[prost(message, optional, tag = "2")]
    pub limit: Option<Limit>,
    /// Overrides the request's. Here zero means to check without charging.
    #[prost(message, optional, tag = "3")]
    #[serde(alias = "hitsAddend")]
    pub hits_addend: Option<Hits>,
    #[prost(bool, tag = "4")]
    #[serde(alias = "isNegativeHits")]
    pub is_negative_hits: bool,
}

/// A descriptor's entry, or a header.
#[derive(Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Pair {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message, Deserialize)]
#[serde(transparent)]
pub(super) struct Hits {
    #[prost(uint64, tag = "1")]
    #[serde(deserialize_with = "number")]
    pub value: u64,
}

/// A caller's own limit for a descriptor, or the limit that a status reports.
#[derive(Message, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Limit {
    #[prost(uint32, tag = "1")]
    #[serde(
        alias = "requests_per_unit",
        deserialize_with = "number",
        skip_serializing_if = "is_default"
    )]
    pub requests_per_unit: u32,
    #[prost(int32, tag = "2")]
    #[serde(
        deserialize_with = "unit_number",
        serialize_with = "unit_name",
        skip_serializing_if = "is_default"
    )]
    pub unit: i32,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RateLimitResponse {
    #[prost(enumeration = "Code", tag = "1")]
    #[serde(serialize_with = "code_name")]
    pub overall_code: i32,
    #[prost(message, repeated, tag = "2")]
    pub statuses: Vec<Status>,
    #[prost(message, repeated, tag = "4")]
    #[serde(skip)]
    pub request_headers_to_add: Vec<Pair>,
    #[prost(bytes = "bytes", tag = "5")]
    #[serde(skip)]
    pub raw_body: bytes::Bytes,
    #[prost(message, optional, tag = "6")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamic_metadata: Option<Struct>,
}

/// A response's field 3, `response_headers_to_add`, already encoded: that spares ten strings a call.
#[derive(Default)]
pub(super) struct ResponseHeaders(pub Vec<u8>);

impl ResponseHeaders {
    pub fn add(&mut self, name: &HeaderName, value: &[u8]) {
        let name = name.as_str().as_bytes();
        let field = |bytes: &[u8]| 1 + length_delimiter_len(bytes.len()) + bytes.len();
        if self.0.is_empty() {
            self.0.reserve(256);
        }
        self.begin(3, field(name) + field(value));
        for (tag, bytes) in [(1, name), (2, value)] {
            self.begin(tag, bytes.len());
            self.0.extend_from_slice(bytes);
        }
    }

    fn begin(&mut self, tag: u8, length: usize) {
        const WITH_LENGTH: u8 = 2;
        self.0.push(tag << 3 | WITH_LENGTH);
        encode_length_delimiter(length, &mut self.0).expect("a vector grows");
    }
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    #[prost(enumeration = "Code", tag = "1")]
    #[serde(serialize_with = "code_name")]
    pub code: i32,
    #[prost(message, optional, tag = "2")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_limit: Option<Limit>,
    #[prost(uint32, tag = "3")]
    #[serde(skip_serializing_if = "is_default")]
    pub limit_remaining: u32,
    #[prost(message, optional, tag = "4")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_until_reset: Option<Seconds>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(super) enum Code {
    Unknown = 0,
    Ok = 1,
    OverLimit = 2,
}

/// A `google.protobuf.Duration` without a fraction, which Envoy would drop.
#[derive(Message)]
pub(super) struct Seconds {
    #[prost(uint64, tag = "1")]
    pub seconds: u64,
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}s", self.seconds))
    }
}

/// `grpc.health.v1`'s request.
#[derive(Message)]
pub(super) struct HealthRequest {
    #[prost(string, tag = "1")]
    pub service: String,
}

/// `grpc.health.v1`'s answer.
#[derive(Message)]
pub(super) struct HealthResponse {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Protobuf's JSON writes an integer bare or in quotes.
fn number<'de, D: Deserializer<'de>, N: TryFrom<u64>>(deserializer: D) -> Result<N, D::Error> {
    let number = match Value::deserialize(deserializer)? {
        Value::Null => Some(0),
        Value::String(digits) => digits.parse().ok(),
        other => other.as_u64(),
    };
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| D::Error::custom("expected a whole number"))
}

fn unit_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    let unit = match Value::deserialize(deserializer)? {
        Value::String(name) => Unit::named(&name),
        other => other.as_i64().and_then(|number| Unit::numbered(number.try_into().ok()?)),
    };
    unit.map(|unit| unit as i32)
        .ok_or_else(|| D::Error::custom("expected a unit from SECOND to YEAR"))
}

fn unit_name<S: Serializer>(unit: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Unit::numbered(*unit).map_or("UNKNOWN", Unit::name))
}

fn code_name<S: Serializer>(code: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if *code == Code::Ok as i32 { "OK" } else { "OVER_LIMIT" })
}
