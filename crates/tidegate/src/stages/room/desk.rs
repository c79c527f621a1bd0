//! Answering visitors. A poll from the line reads the replica and leaves a note for the next step;
//! only taking a place, entering, renewing a pass and leaving wait for the store.

use std::{sync::Arc, time::Duration};

use tidegate_core::{
    Micros, SECOND,
    room::{Advice, Command, Objection, Room, Visitor, Whereabouts},
};

use super::{Destination, Pass, PassError, Phase, Ticket, Venue, Visit, outbox::Outcome};
use crate::{Reason, Refusal, Retry, StoreError};

/// A ticket's time is in whole seconds, and the clocks that it is held against differ a little.
const TICKET_TIME_ERROR: Micros = 2 * SECOND;
/// The holder of an early ticket asks this often whether anything has changed.
const LONGEST_COUNTDOWN: Micros = 3_600 * SECOND;

/// Whose place is asked about.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    /// Any place of this visitor.
    Visitor(Visitor),
    Ticket(Ticket),
}

#[expect(clippy::large_enum_variant, reason = "the large one is nearly every poll")]
enum Sight {
    Nobody,
    Told(Visit),
    /// The visitor can enter, or their pass wants renewing.
    AtTheDoor,
}

impl Holder {
    fn visitor(self) -> Visitor {
        let (Self::Visitor(visitor) | Self::Ticket(Ticket { visitor, .. })) = self;
        visitor
    }
}

impl Venue {
    /// Where the holder of `ticket` stands, if it is still good for a place.
    #[inline]
    pub(super) async fn present(
        self: &Arc<Self>,
        ticket: Ticket,
        wants_pass: bool,
    ) -> Result<Option<Visit>, Refusal> {
        if ticket.valid_for == 0
            && let Sight::Told(visit) = self.look(Holder::Ticket(ticket), wants_pass, true)
        {
            return Ok(Some(visit));
        }
        Box::pin(self.present_slowly(ticket, wants_pass)).await
    }

    async fn present_slowly(
        self: &Arc<Self>,
        ticket: Ticket,
        wants_pass: bool,
    ) -> Result<Option<Visit>, Refusal> {
        self.ready().await.map_err(|error| self.unavailable(&error))?;
        let (Ticket { visitor, time, .. }, now) = (ticket, self.now());
        let (has_place, is_redeemed, may_be_newer) = {
            let replica = self.replica.read();
            let has_place = ticket.has_place_in(&replica.room);
            let may_be_newer = replica.fresh_at.is_none_or(|at| at < time + TICKET_TIME_ERROR);
            (has_place, replica.room.is_redeemed(ticket.booking()), may_be_newer)
        };
        match ticket.booked_until() {
            Some(_) if now < time && !has_place => return Ok(Some(self.countdown(ticket, now))),
            Some(expires) if (time..expires).contains(&now) && !is_redeemed => {
                let booking = ticket.booking();
                let redeem = Command::Redeem { visitor, booking, expires, wants_pass };
                self.judge(self.submit(redeem).await)?;
            }
            None if !has_place && may_be_newer && self.durable.records.is_shared() => {
                self.catch_up().await.map_err(|error| self.unavailable(&error))?;
            }
            _ => {}
        }
        self.attend(Holder::Ticket(ticket), wants_pass).await
    }

    /// Whether a ticket issued in advance has no place and can get none.
    pub fn is_spent(&self, ticket: Ticket) -> bool {
        let replica = self.replica.read();
        let has_expired = ticket.booked_until().is_some_and(|until| until <= self.now());
        replica.fresh_at.is_some()
            && !ticket.has_place_in(&replica.room)
            && (has_expired || replica.room.is_redeemed(ticket.booking()))
    }

    /// Where the holder stands, after letting them in if their turn has come.
    pub(super) async fn attend(
        self: &Arc<Self>,
        holder: Holder,
        wants_pass: bool,
    ) -> Result<Option<Visit>, Refusal> {
        let (mut sight, mut failure) = (self.look(holder, wants_pass, true), None);
        if let Sight::AtTheDoor = sight {
            let enter = Command::Enter { visitor: holder.visitor(), wants_pass };
            failure = self.submit(enter).await.err();
            sight = self.look(holder, wants_pass, false);
        }
        match (sight, failure) {
            (Sight::Told(visit), _) => Ok(Some(visit)),
            (_, Some(error)) => Err(self.unavailable(&error)),
            (_, None) => Ok(None),
        }
    }

    /// Takes a place for `visitor`, who is an account if `address` is zero.
    pub(super) async fn join(
        self: &Arc<Self>,
        visitor: Visitor,
        address: u64,
        wants_pass: bool,
    ) -> Result<Visit, Refusal> {
        self.judge(self.submit(Command::Join { visitor, address, wants_pass }).await)?;
        match self.look(Holder::Visitor(visitor), wants_pass, false) {
            Sight::Told(visit) => Ok(visit),
            // The account's last visit ends within seconds.
            _ => Err(Refusal::new(Reason::WaitingRoom, self.name, retry_within(5))),
        }
    }

    /// Turns a newcomer away without asking the store, if the room would.
    pub(super) fn would_take(&self, address: u64) -> Result<(), Refusal> {
        let verdict = self.replica.read().room.would_take(address);
        self.judge(Ok(verdict))
    }

    pub(super) async fn leave(self: &Arc<Self>, ticket: Ticket) -> Result<(), Refusal> {
        self.catch_up().await.map_err(|error| self.unavailable(&error))?;
        let has_place = ticket.has_place_in(&self.replica.read().room);
        if has_place {
            self.judge(self.submit(Command::Leave { visitor: ticket.visitor }).await)?;
        }
        Ok(())
    }

    pub(super) fn published_keys(&self) -> Vec<u64> {
        self.replica.read().room.published_keys(self.now()).collect()
    }

    pub(super) fn verify(&self, pass: &str) -> Result<Pass, PassError> {
        self.signer.verify(pass, &self.published_keys(), self.now())
    }

    #[inline]
    fn look(&self, holder: Holder, wants_pass: bool, may_enter: bool) -> Sight {
        let (visitor, now, replica) = (holder.visitor(), self.now(), self.replica.read());
        let room = &replica.room;
        let Some(standing) = room.standing(visitor) else { return Sight::Nobody };
        let ticket = match holder {
            Holder::Visitor(_) => Ticket::of_place(visitor, standing.joined),
            Holder::Ticket(ticket) if ticket.is_for(standing.joined) => ticket,
            Holder::Ticket(_) => return Sight::Nobody,
        };
        let mut visit = Visit::new(self.press.print(ticket), room.phase());
        let advice = match standing.whereabouts {
            Whereabouts::Behind(ahead) => room.advice(ahead, now, fastrand::u16(..)),
            Whereabouts::Called => match room.advice_at_door(fastrand::u16(..)) {
                Advice { eta: Some(_), .. } if may_enter => return Sight::AtTheDoor,
                advice => advice,
            },
            Whereabouts::Inside { pass_until, is_renewable, node } => {
                let (settings, key) = (*room.settings(), room.signing_key());
                let left = (pass_until / SECOND * SECOND).saturating_sub(now);
                let is_worn = pass_until.saturating_sub(now) < settings.pass_life() * 3 / 4;
                if wants_pass && is_worn && is_renewable && may_enter {
                    return Sight::AtTheDoor;
                }
                if wants_pass && pass_until <= now {
                    return Sight::Nobody;
                }
                let owned = |(id, at): (&str, Option<&str>)| Destination {
                    id: id.into(),
                    address: at.map(Into::into),
                };
                (visit.is_admitted, visit.node) = (true, node.map(owned));
                drop(replica);
                let node = visit.node.as_ref().map(|node| &*node.id);
                if !wants_pass || node.is_none() {
                    self.outbox.lock().active.insert(visitor);
                }
                visit.pass = wants_pass.then(|| self.signer.sign(key, visitor, node, pass_until));
                let lasts = if wants_pass { left.max(SECOND / 2) } else { settings.session };
                visit.poll_after = Duration::from_micros(fastrand::u64(lasts / 3..=lasts / 2));
                return Sight::Told(visit);
            }
        };
        let opens_at = room.settings().opens_at;
        let waited = now.saturating_sub(opens_at.max(Micros::from(standing.joined) * SECOND));
        visit.message = self.message(room);
        drop(replica);

        let Advice { position, eta, poll_after } = advice;
        self.outbox.lock().seen.insert(visitor, poll_after.div_ceil(SECOND) as u8);
        visit.starts_in =
            position.is_none().then(|| Duration::from_micros(opens_at.saturating_sub(now)));
        visit.progress = position.and(eta).map(|eta| (100 * waited / (waited + eta + 1)) as u8);
        (visit.position, visit.eta) = (position, eta.map(Duration::from_micros));
        visit.poll_after = Duration::from_micros(poll_after);
        Sight::Told(visit)
    }

    /// Nothing is stored for a ticket issued in advance until its time has come.
    fn countdown(&self, ticket: Ticket, now: Micros) -> Visit {
        let (replica, left) = (self.replica.read(), ticket.time - now);
        let poll_after = left.min(fastrand::u64(LONGEST_COUNTDOWN / 2..LONGEST_COUNTDOWN));
        let phase = replica.room.phase();
        Visit {
            is_booked: true,
            starts_in: Some(Duration::from_micros(left)),
            eta: matches!(phase, Phase::Early | Phase::Open).then(|| Duration::from_micros(left)),
            poll_after: Duration::from_micros(poll_after + fastrand::u64(SECOND / 20..SECOND / 2)),
            message: self.message(&replica.room),
            ..Visit::new(self.press.print(ticket), phase)
        }
    }

    #[inline]
    pub(super) fn message(&self, room: &Room) -> Option<String> {
        let of_the_policy = || self.front.load().message.as_deref().map(Into::into);
        room.message().map(Into::into).or_else(of_the_policy)
    }

    fn judge(&self, outcome: Outcome) -> Result<(), Refusal> {
        let reason = match outcome.map_err(|error| self.unavailable(&error))? {
            Ok(()) => return Ok(()),
            Err(Objection::Closed) => Reason::RoomClosed,
            Err(Objection::Full) => Reason::RoomFull,
            Err(Objection::TooManyPlaces) => Reason::TooManyPlaces,
        };
        let message = self.message(&self.replica.read().room).map(Into::into);
        Err(Refusal::new(reason, self.name, retry_within(60)).with_message(message))
    }

    #[cold]
    pub(super) fn unavailable(&self, error: &StoreError) -> Refusal {
        tracing::debug!(room = self.name, %error, "a visitor is asked to come back");
        Refusal::new(Reason::StoreUnavailable, self.name, retry_within(4))
    }
}

/// A hint, spread so that those who are told it do not come back together.
fn retry_within(seconds: u64) -> Retry {
    Retry::After(Duration::from_micros(fastrand::u64(seconds * SECOND / 2..seconds * SECOND)))
}
