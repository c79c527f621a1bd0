//! What backend nodes tell a room, and what it answers.

use serde::{Deserialize, Serialize};
use tidegate_core::room::{MOST_NODES, NodeReport, NodeStatus};

use super::VisitorId;
use crate::{Rate, StoreError};

const LONGEST_ID: usize = 128;
const LONGEST_ADDRESS: usize = 256;
const MOST_ON_A_NODE: u64 = 1_000_000_000;

/// A backend node, as its room sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Node {
    /// Its name.
    pub id: String,
    /// Where visitors reach it.
    pub address: Option<String>,
    /// How many it says it can hold.
    pub capacity: u64,
    /// How much of that the ramp has opened.
    pub open: u64,
    /// How many it says it holds.
    pub inside: u64,
    /// How many have been sent to it, and are not known to be among those.
    pub expected: u64,
}

/// What a backend node says of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Report {
    /// How many it can hold. Zero drains it.
    pub capacity: u64,
    /// How many it holds.
    #[serde(default)]
    pub inside: u64,
    /// How fast it can take them in: a rate such as `50/s`, or a number for each second.
    #[serde(default, with = "rate")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub admit: Option<Rate>,
    /// Where visitors reach it.
    pub address: Option<String>,
    /// The `sub` of each pass that it has let in since its last report. Those visitors are then
    /// counted by `inside` alone, so it must count them until their passes expire.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<String>))]
    pub arrived: Vec<VisitorId>,
}

/// Why a [`Report`] was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReportError {
    /// It is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The room's capacity is a number.
    #[error("`{0}` takes reports only with `capacity: reported`")]
    NotReported(&'static str),
    /// It is from a new node, and the room has all that it may.
    #[error("a room has at most {MOST_NODES} nodes")]
    TooManyNodes,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

mod rate {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
    use serde_json::Value;

    use crate::Rate;

    pub fn serialize<S: Serializer>(rate: &Option<Rate>, out: S) -> Result<S::Ok, S::Error> {
        rate.map(|rate| rate.to_string()).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Rate>, D::Error> {
        let text = match Value::deserialize(from)? {
            Value::Null => return Ok(None),
            Value::String(text) => text,
            number => format!("{number}/s"),
        };
        text.parse().map(Some).map_err(|error| D::Error::custom(format_args!("`admit`: {error}")))
    }
}

impl Report {
    /// The report of a node that can hold `capacity`, and holds `inside`.
    pub fn new(capacity: u64, inside: u64) -> Self {
        Self { capacity, inside, ..Self::default() }
    }

    pub(super) fn checked(self, id: &str) -> Result<NodeReport, ReportError> {
        let Self { capacity, inside, admit, address, arrived } = self;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
        let is_a_line = |it: &String| it.len() <= LONGEST_ADDRESS && !it.contains(char::is_control);
        let mistake = if !(1..=LONGEST_ID).contains(&id.len()) || !id.bytes().all(is_plain) {
            format!("a node's id is 1 to {LONGEST_ID} of a-z, A-Z, 0-9, `_`, `-`, `.` and `:`")
        } else if !address.as_ref().is_none_or(is_a_line) {
            format!("`address` must be one line of up to {LONGEST_ADDRESS} bytes")
        } else if capacity.max(inside) > MOST_ON_A_NODE {
            format!("`capacity` and `inside` are at most {MOST_ON_A_NODE}")
        } else {
            let arrived = arrived.iter().map(|visitor| visitor.0).collect();
            let admit = admit.map(Rate::per_second);
            return Ok(NodeReport { id: id.into(), address, capacity, admit, inside, arrived });
        };
        Err(ReportError::Invalid(mistake))
    }
}

impl From<NodeStatus> for Node {
    fn from(NodeStatus { id, address, capacity, open, inside, expected }: NodeStatus) -> Self {
        Self { id, address, capacity, open, inside, expected }
    }
}
