//! A room as visitors and backend nodes call it.

use std::{fmt, sync::Arc};

use tidegate_core::room::Command;

use super::{
    Node, Report, ReportError, Venue, Visit,
    caller::{Caller, bad_ticket, identify},
};
use crate::{
    Attributes, Engine, Reason, Refusal, StoreError,
    engine::{Decision, Manner},
    stages::{ban, identify::Resolver},
};

/// One of an [`Engine`]'s waiting rooms.
pub struct WaitingRoom<'e> {
    engine: &'e Engine,
    pub(crate) venue: Arc<Venue>,
}

impl Engine {
    /// The policy's waiting room of this name.
    #[inline]
    pub fn room(&self, name: &str) -> Option<WaitingRoom<'_>> {
        Some(WaitingRoom { engine: self, venue: self.0.rooms.named(name)? })
    }
}

impl WaitingRoom<'_> {
    /// Takes a place, or finds the one that the request's account or ticket has. With nobody to wait
    /// for, the visit is admitted at once.
    ///
    /// # Errors
    /// The caller is banned, the room is closed or full, or the store cannot be reached.
    pub async fn join(&self, request: impl Attributes) -> Result<Visit, Refusal> {
        self.arrive(request, true).await
    }

    /// Where the holder of `ticket` stands. Asking keeps the place, takes a turn that has come and
    /// renews the pass.
    ///
    /// # Errors
    /// The ticket is forged, another room's or no longer good, or the store cannot be reached.
    pub async fn status(&self, ticket: &str) -> Result<Visit, Refusal> {
        self.poll(ticket, true).await
    }

    /// Gives up the place of `ticket`. One inside is free once its last pass has expired.
    ///
    /// # Errors
    /// The ticket is forged or another room's, or the store cannot be reached.
    pub async fn leave(&self, ticket: &str) -> Result<(), Refusal> {
        let ticket = self.venue.press.read(ticket);
        self.venue
            .leave(ticket.ok_or_else(|| bad_ticket(Reason::InvalidTicket, &self.venue))?)
            .await
    }

    /// The JSON Web Key Set that verifies its passes.
    ///
    /// # Errors
    /// The room has yet to be read from a store that cannot be reached.
    pub async fn keys(&self) -> Result<String, Refusal> {
        self.venue.ready().await.map_err(|error| self.venue.unavailable(&error))?;
        Ok(self.venue.signer.key_set(&self.venue.published_keys()))
    }

    /// Takes the report of the backend node `id`, which must send another within five seconds.
    ///
    /// # Errors
    /// The report is wrong, the room's capacity is not `reported`, or the store cannot be reached.
    pub async fn report(&self, id: &str, report: Report) -> Result<Node, ReportError> {
        let (venue, report) = (&self.venue, report.checked(id)?);
        if venue.outbox.lock().settings.capacity.is_some() {
            return Err(ReportError::NotReported(venue.name));
        }
        let outcome = venue.submit(Command::Report(report)).await?;
        let node = outcome.ok().and_then(|()| venue.replica.read().room.node(id));
        node.map(Node::from).ok_or(ReportError::TooManyNodes)
    }

    /// Sends nobody more to the node `id`, until it reports again.
    ///
    /// # Errors
    /// The store cannot be reached.
    pub async fn withdraw(&self, id: &str) -> Result<(), StoreError> {
        self.venue.submit(Command::Withdraw { node: id.into() }).await.map(drop)
    }

    #[inline]
    pub(crate) async fn poll(&self, ticket: &str, wants_pass: bool) -> Result<Visit, Refusal> {
        let refusal = |reason| bad_ticket(reason, &self.venue);
        let ticket = self.venue.press.read(ticket).ok_or_else(|| refusal(Reason::InvalidTicket))?;
        self.venue.present(ticket, wants_pass).await?.ok_or_else(|| refusal(Reason::TicketExpired))
    }

    pub(crate) async fn arrive(
        &self,
        mut request: impl Attributes,
        wants_pass: bool,
    ) -> Result<Visit, Refusal> {
        let (shared, venue) = (&*self.engine.0, &self.venue);
        venue.ready().await.map_err(|error| venue.unavailable(&error))?;
        let generation = shared.generation.load_full();
        let Some(room) = generation.policy.rooms.iter().find(|room| *room.name == *venue.name)
        else {
            return Err(Refusal::new(Reason::RoomClosed, venue.name, crate::Retry::Never));
        };
        let decision = &mut Decision::new(shared, &generation, &request, Manner::Check);
        let read = |decision: &mut Decision<'_>, values: &Resolver<'_>| {
            ban::screen(shared, decision, values).map_err(|(fault, _)| fault)?;
            Caller::read(room, venue, values)
        };
        let caller = identify(shared, decision, &mut request, venue.name, read).await?;
        decision.refusal.take().map_or(Ok(()), Err)?;
        if let Some(visit) = caller.place(venue, wants_pass).await? {
            return Ok(visit);
        }
        caller.may_join(room, venue, decision)?;
        let (visit, newcomer) = caller.join(venue, wants_pass).await?;
        newcomer.into_iter().for_each(|mut newcomer| _ = newcomer.hand_over());
        Ok(visit)
    }
}

impl fmt::Debug for WaitingRoom<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WaitingRoom").field(&self.venue.name).finish()
    }
}
