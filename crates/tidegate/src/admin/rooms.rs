//! Holding and resizing waiting rooms, and issuing their tickets in advance.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tidegate_core::{
    Micros,
    calendar::timestamp,
    micros,
    room::{Command, Hold},
};
use tidegate_policy::Room;

use super::{Admin, AdminError, instant, invalid, it_has, short_text};
use crate::{
    Rate,
    stages::room::{RoomStatus, Ticket, Venue, visitor_of},
};

const LONGEST_VALIDITY: Duration = Duration::from_secs(30 * 86_400);

/// The times that a list of tickets is spread over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// The first entry time. The default is when the room opens, or now if it has.
    pub from: Option<SystemTime>,
    /// The window over which the entry times are spread evenly, in the order of the list.
    pub over: Duration,
    /// How long after its entry time a ticket can be used.
    pub valid_for: Duration,
    /// For a list that is issued in parts: how many came before this part, and how many there are in all.
    pub part: Option<(u64, u64)>,
}

impl Schedule {
    /// A whole list, from when the room opens.
    pub fn new(over: Duration, valid_for: Duration) -> Self {
        Self { from: None, over, valid_for, part: None }
    }
}

/// A ticket issued in advance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Booking {
    /// What its holder presents.
    pub ticket: String,
    /// From when it goes ahead of the line, in RFC 3339.
    pub enters_at: String,
    /// When it expires unused.
    pub expires_at: String,
}

/// Every change to a room holds on all instances, and through restarts.
impl Admin {
    /// How the room is doing, as of now.
    pub async fn room(&self, room: &str) -> Result<RoomStatus, AdminError> {
        let (_, venue) = self.venue(room)?;
        // While the store is down, what this instance last knew is the answer.
        let _stale = venue.catch_up().await;
        venue.ready().await?;
        Ok(venue.status())
    }

    /// Lets nobody in. The line stays, and grows.
    pub async fn pause_room(
        &self,
        room: &str,
        message: Option<&str>,
    ) -> Result<RoomStatus, AdminError> {
        let message = short_text("message", message)?.map(Into::into);
        self.order(room, "pause", Command::Hold(Some(Hold { closes: false, message }))).await
    }

    /// Lets nobody in, and turns newcomers away. Those in line keep their places.
    pub async fn close_room(
        &self,
        room: &str,
        message: Option<&str>,
    ) -> Result<RoomStatus, AdminError> {
        let message = short_text("message", message)?.map(Into::into);
        self.order(room, "close", Command::Hold(Some(Hold { closes: true, message }))).await
    }

    /// Ends a pause or a closure that was ordered here.
    pub async fn resume_room(&self, room: &str) -> Result<RoomStatus, AdminError> {
        self.order(room, "resume", Command::Hold(None)).await
    }

    /// Replaces `capacity`, `admit` or both, until the policy's own value next changes.
    ///
    /// More capacity opens over the room's `ramp`. Less puts nobody out. Reported capacity is only capped.
    pub async fn resize_room(
        &self,
        room: &str,
        capacity: Option<u64>,
        admit: Option<Rate>,
    ) -> Result<RoomStatus, AdminError> {
        if capacity.is_none() && admit.is_none() {
            return Err(invalid("give a `capacity`, an `admit` or both"));
        }
        let admit = admit.map(Rate::per_second);
        self.order(room, "resize", Command::Resize { capacity, admit }).await
    }

    /// Goes back to what the policy says. The line is left as it is.
    pub async fn reset_room(&self, room: &str) -> Result<RoomStatus, AdminError> {
        self.order(room, "reset", Command::Reset).await
    }

    /// Signs passes with the next key, which is published already. The old one is withdrawn once its
    /// passes have expired.
    pub async fn rotate_room_keys(&self, room: &str) -> Result<RoomStatus, AdminError> {
        self.order(room, "rotate keys", Command::RotateKeys).await
    }

    /// Issues a ticket to each holder, which is good once for a place ahead of the line.
    ///
    /// A holder is the values of the room's `key`, in order, or any one name if it has none. Nothing
    /// is stored, and the same call gives the same tickets.
    pub async fn issue_tickets(
        &self,
        room: &str,
        holders: &[Vec<String>],
        schedule: Schedule,
    ) -> Result<Vec<Booking>, AdminError> {
        let (room, venue) = self.venue(room)?;
        let from = first_entry(room, &schedule, self.now())?;
        let (before, total) = schedule.part.unwrap_or((0, holders.len() as u64));
        if before.saturating_add(holders.len() as u64) > total {
            return Err(invalid("there are more holders than the whole list is said to have"));
        }
        if !(Duration::from_secs(1)..=LONGEST_VALIDITY).contains(&schedule.valid_for) {
            return Err(invalid("a ticket is valid for 1s to 30d"));
        }
        let mut bookings = Vec::with_capacity(holders.len());
        for (number, holder) in (before..).zip(holders) {
            let delay = u128::from(micros(schedule.over)) * u128::from(number) / u128::from(total);
            let ticket = Ticket {
                visitor: self.visitor(room, holder).await?,
                time: (from + delay as Micros) / 1_000 * 1_000,
                valid_for: schedule.valid_for.as_secs() as u32,
            };
            let expires = ticket.booked_until().filter(|&expires| expires > self.now());
            bookings.push(Booking {
                ticket: venue.press.print(ticket).as_str().into(),
                enters_at: format!("{:.3}", timestamp(ticket.time)),
                expires_at: instant(
                    expires.ok_or_else(|| invalid("the tickets would have expired already"))?,
                ),
            });
        }
        self.log("issue tickets", format_args!("{} for {}", holders.len(), room.name));
        Ok(bookings)
    }

    async fn visitor(&self, room: &Room, holder: &[String]) -> Result<u64, AdminError> {
        let names = room.key.iter().map(|&id| &*self.generation.policy.attributes[id].name);
        let fingerprint = match holder {
            [name] if room.key.is_empty() && !name.is_empty() => {
                self.shared.fingerprinter.of_text(name)
            }
            _ if room.key.is_empty() => return Err(invalid("each holder needs one name")),
            _ if holder.len() != room.key.len() => {
                let names = names.collect::<Vec<_>>().join(", ");
                return Err(invalid(format!("each holder needs one value for each of: {names}")));
            }
            _ => {
                let subject: Vec<_> = names.zip(holder.iter().map(String::as_str)).collect();
                self.read(&subject, |subject| subject.key_of(&room.key)).await?.key.fingerprint
            }
        };
        Ok(visitor_of(fingerprint.short()))
    }

    fn venue(&self, name: &str) -> Result<(&Room, Arc<Venue>), AdminError> {
        let rooms = &self.generation.policy.rooms;
        let room = rooms.iter().find(|room| *room.name == *name);
        room.zip(self.shared.rooms.named(name)).ok_or_else(|| {
            let known = it_has(rooms.iter().map(|room| &*room.name));
            AdminError::NotFound(format!("the policy has no room `{name}`; {known}"))
        })
    }

    async fn order(
        &self,
        room: &str,
        action: &str,
        command: Command,
    ) -> Result<RoomStatus, AdminError> {
        let (_, venue) = self.venue(room)?;
        let _never_objected_to = venue.submit(command).await?;
        let status = venue.status();
        let RoomStatus { phase, full_capacity, .. } = &status;
        self.log(action, format_args!("room {room}: {}, capacity {full_capacity}", phase.name()));
        Ok(status)
    }
}

fn first_entry(room: &Room, schedule: &Schedule, now: Micros) -> Result<Micros, AdminError> {
    let opens_at = room.opens_at.map_or(0, |time| time.as_microsecond().max(0) as Micros);
    let since_epoch =
        |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros);
    match schedule.from.map(since_epoch) {
        Some(from) if from / 1_000 < opens_at / 1_000 => {
            Err(invalid(format!("the room does not open until {}", instant(opens_at))))
        }
        from => Ok(from.unwrap_or(opens_at.max(now))),
    }
}
