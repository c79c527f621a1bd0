//! The stage: a request that a room matches goes on only if its sender is inside.

use std::{sync::Arc, time::Duration};

use tidegate_core::room::{Command, Visitor, Whereabouts};
use tidegate_policy::{Door, Mode, Room};

use super::{
    Venue, Visit,
    caller::{Caller, bad_ticket, identify},
    ticket::Printed,
};
use crate::{
    Admission, Attributes, Reason, Refusal, Retry,
    engine::{Answer, Decision, Manner, Shared, Target},
    stages::identify::Resolver,
};

/// Somebody this near the front may have entered by another instance a moment ago.
const NEAR_THE_FRONT: Duration = Duration::from_secs(10);

/// What goes with a refusal for [`Reason::WaitingRoom`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    /// There is none if the door cannot hand a ticket over.
    pub visit: Option<Visit>,
}

/// An anonymous place whose ticket nobody has yet. Dropped, it is given up.
pub(crate) struct Newcomer {
    pub venue: Arc<Venue>,
    visitor: Option<Visitor>,
    pub(super) ticket: Option<Printed>,
    /// Whether a proxy says that they came by HTTPS.
    pub came_by_https: bool,
}

impl Newcomer {
    pub(super) fn new(venue: &Arc<Venue>, visitor: Visitor) -> Self {
        Self {
            venue: Arc::clone(venue),
            visitor: Some(visitor),
            ticket: None,
            came_by_https: false,
        }
    }

    pub fn hand_over(&mut self) -> Option<&str> {
        self.visitor = None;
        self.ticket.as_ref().map(Printed::as_str)
    }
}

impl Drop for Newcomer {
    fn drop(&mut self) {
        self.visitor
            .into_iter()
            .for_each(|visitor| drop(self.venue.submit(Command::Leave { visitor })));
    }
}

impl Admission {
    /// The ticket of an anonymous visitor whom this request has brought into a waiting room. Unless
    /// it is taken here and given to them, their place ends with the permit.
    pub fn ticket(&mut self) -> Option<&str> {
        self.permit.0.as_mut()?.newcomer.as_mut()?.hand_over()
    }
}

impl Refusal {
    /// Where the sender stands, if a waiting room has put them in line.
    pub fn visit(&self) -> Option<&Visit> {
        if let Answer::Wait(wait) = self.answer()? { wait.visit.as_ref() } else { None }
    }
}

pub(crate) async fn screen(
    shared: &Shared,
    decision: &mut Decision<'_>,
    request: &mut impl Attributes,
) {
    let is_for_a_room = match decision.target {
        Target::None => decision.door != Door::Gateway,
        Target::Service(_) => true,
        Target::Downstream(_) => false,
    };
    if is_for_a_room
        && !request.is_preflight()
        && let Err(refusal) = let_in(shared, decision, request).await
    {
        decision.checks.clear();
        decision.refuse(refusal);
    }
}

async fn let_in(
    shared: &Shared,
    decision: &mut Decision<'_>,
    request: &mut impl Attributes,
) -> Result<(), Refusal> {
    let rooms = &decision.generation.policy.rooms;
    let first_fit = |_: &mut Decision<'_>, values: &Resolver<'_>| {
        for room in rooms.iter().filter(|room| room.mode != Mode::Shadow) {
            if room.matcher.matches(values).map_err(|gap| values.cause(gap))? {
                return Ok(Some(room));
            }
        }
        Ok(None)
    };
    let room = identify(shared, decision, request, "request", first_fit).await?;
    let Some((room, venue)) = room.and_then(|it| Some((it, shared.rooms.named(&it.name)?))) else {
        return Ok(());
    };
    venue.ready().await.map_err(|error| venue.unavailable(&error))?;
    let read = |_: &mut Decision<'_>, values: &Resolver<'_>| Caller::read(room, &venue, values);
    let caller = identify(shared, decision, request, venue.name, read).await?;
    if let Some(reason) = caller.bad_header {
        return Err(bad_ticket(reason, &venue));
    }
    if let Target::Service(index) = decision.target {
        venue.leads_to(decision.generation.service_names[index]);
    }
    let visit = match decision.manner {
        Manner::Peek if would_pass(room, &venue, &caller, decision)? => return Ok(()),
        Manner::Peek => None,
        _ if let Some(visitor) = caller.pass => {
            venue.outbox.lock().active.insert(visitor);
            return Ok(());
        }
        _ => find_or_take_place(room, &venue, &caller, decision).await?,
    };
    decision.now = shared.clock.now();
    if visit.as_ref().is_some_and(|visit| visit.is_admitted) {
        if let Some(newcomer) = decision.undo.made().and_then(|it| it.newcomer.as_mut()) {
            newcomer.came_by_https = request.came_by_https();
        }
        return Ok(());
    }
    let retry = visit.as_ref().map_or(Retry::Never, |visit| Retry::After(visit.poll_after));
    let wait = Answer::Wait(Wait { visit });
    Err(Refusal::new(Reason::WaitingRoom, venue.name, retry).with_answer(wait))
}

async fn find_or_take_place(
    room: &Room,
    venue: &Arc<Venue>,
    caller: &Caller,
    decision: &mut Decision<'_>,
) -> Result<Option<Visit>, Refusal> {
    let mut visit = caller.place(venue, false).await?;
    let is_near = |it: &Visit| !it.is_admitted && it.poll_after < NEAR_THE_FRONT;
    if visit.as_ref().is_some_and(is_near)
        && venue.durable.records.is_shared()
        && venue.catch_up().await.is_ok()
    {
        visit = caller.place(venue, false).await?;
    }
    if visit.is_some() {
        return Ok(visit);
    }
    caller.may_join(room, venue, decision)?;
    if !can_join_here(caller, decision) {
        return Ok(None);
    }
    let (visit, mut newcomer) = caller.join(venue, false).await?;
    match &mut newcomer {
        Some(_) if visit.is_admitted => decision.undo.entries().newcomer = newcomer,
        Some(newcomer) => _ = newcomer.hand_over(),
        None => {}
    }
    Ok(Some(visit))
}

/// Other doors cannot give a ticket to the client of an admitted request. An account needs none.
fn can_join_here(caller: &Caller, decision: &Decision<'_>) -> bool {
    caller.account.is_ok() || matches!(decision.door, Door::Gateway | Door::Library)
}

fn would_pass(
    room: &Room,
    venue: &Venue,
    caller: &Caller,
    decision: &Decision<'_>,
) -> Result<bool, Refusal> {
    let (is_in, has_room) = {
        let room = &venue.replica.read().room;
        let by_ticket = caller.ticket.and_then(|ticket| {
            room.standing(ticket.visitor).filter(|standing| ticket.is_for(standing.joined))
        });
        let places = [by_ticket, caller.account.ok().and_then(|account| room.standing(account))];
        let are_in = places
            .into_iter()
            .flatten()
            .map(|it| !matches!(it.whereabouts, Whereabouts::Behind(_)));
        (are_in.max(), room.has_room())
    };
    match is_in {
        _ if caller.pass.is_some() => Ok(true),
        Some(is_in) => Ok(is_in),
        None => caller
            .may_join(room, venue, decision)
            .map(|()| has_room && can_join_here(caller, decision)),
    }
}
