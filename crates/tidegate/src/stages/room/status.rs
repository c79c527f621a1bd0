//! Rooms as operators and metrics see them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::{calendar::timestamp, room::WAIT_BOUNDS};

use super::{Node, Phase, Venue};
use crate::Engine;

/// How a waiting room is doing. Every instance of a fleet gives the same figures.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RoomStatus {
    /// Its name in the policy.
    pub name: String,
    /// `early`, `open`, `paused` or `closed`.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub phase: Phase,
    /// The attributes that get one place each; none is a cookie.
    pub key: Vec<String>,
    /// When it opens or opened, in RFC 3339.
    pub opens_at: Option<String>,
    /// Visitors in line who are polling.
    pub waiting: u64,
    /// Visitors in line who are not, and whose places are kept for a while.
    pub away: u64,
    /// Places inside that are taken, or kept for those whose turn has come.
    pub inside: u64,
    /// How many may be inside now.
    pub capacity: u64,
    /// How many may be inside once every ramp is over.
    pub full_capacity: u64,
    /// How many may enter each second now; null is as many as there is room for.
    pub admit_per_second: Option<f64>,
    /// Whether overload or a breaker has lowered that.
    pub is_slowed: bool,
    /// Whether an operator's numbers stand in for the policy's.
    pub is_resized: bool,
    /// How long a newcomer would wait, unless nobody is being let in.
    pub eta_ms: Option<u64>,
    /// What visitors are told.
    pub message: Option<String>,
    /// Places taken, since the room was made.
    pub joined_total: u64,
    /// Visitors let in.
    pub admitted_total: u64,
    /// Visitors who left the line, or did not come back to it.
    pub abandoned_total: u64,
    /// How long those let in had waited.
    pub waits: Waits,
    /// The backend nodes that are reporting.
    pub nodes: Vec<Node>,
}

/// A histogram of waiting times.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Waits {
    /// The upper bounds of the buckets, in seconds.
    pub bounds: Vec<u64>,
    /// The visitors in each bucket, and then those above the last bound.
    pub counts: Vec<u64>,
    /// The sum of their waits, in seconds.
    pub sum: u64,
}

impl Engine {
    /// Every waiting room of the policy. No store is asked, so while that is down, a room that has
    /// yet to be read from it is left out.
    pub fn rooms(&self) -> Vec<RoomStatus> {
        let is_up = self.0.records.health().is_ok();
        let is_known = |venue: &&Arc<Venue>| is_up || venue.replica.read().fresh_at.is_some();
        self.0.rooms.all().iter().filter(is_known).map(|venue| venue.status()).collect()
    }
}

impl Venue {
    pub fn status(&self) -> RoomStatus {
        let room = &self.replica.read().room;
        let (census, opens_at) = (room.census(), room.settings().opens_at);
        let eta = room.advice(census.waiting, self.now(), 0).eta;
        RoomStatus {
            name: self.name.into(),
            phase: room.phase(),
            key: self.front.load().key.clone(),
            opens_at: (opens_at > 0).then(|| format!("{:.0}", timestamp(opens_at))),
            waiting: census.waiting,
            away: census.away,
            inside: census.inside,
            capacity: census.capacity,
            full_capacity: census.full_capacity,
            admit_per_second: census.inflow,
            is_slowed: census.is_slowed,
            is_resized: census.is_resized,
            eta_ms: if room.has_room() { Some(0) } else { eta.map(|eta| eta / 1_000) },
            message: self.message(room),
            joined_total: census.tally.joined,
            admitted_total: census.tally.admitted,
            abandoned_total: census.tally.abandoned,
            waits: Waits {
                bounds: WAIT_BOUNDS.into(),
                counts: census.tally.waits.into(),
                sum: census.tally.waited_seconds,
            },
            nodes: room.nodes().map(Node::from).collect(),
        }
    }
}
