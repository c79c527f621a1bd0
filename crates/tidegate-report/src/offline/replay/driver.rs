//! Drives the engine in virtual time: arrivals from the logs, and the ends and waits that follow.

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use futures_util::{
    FutureExt, StreamExt,
    future::{Either, LocalBoxFuture, select},
    stream::FuturesUnordered,
};
use tidegate::{
    Admission, Attributes, Engine, Found, ManualClock, Outcome, Permit, Policy, Refusal,
};
use tidegate_core::{Micros, micros};
use tidegate_policy::{Attribute, ClientIp, Door};
use tokio::sync::oneshot;

use super::witness::{Ending, Findings, Witness};
use crate::offline::logs::{Logged, Sorter};

type Answer = Result<Admission, Refusal>;

/// Decides all of `requests`.
pub(super) fn run(policy: Policy, door: Door, requests: Sorter) -> io::Result<Findings> {
    let (clock, witness) = (ManualClock::default(), Arc::new(Witness::default()));
    let engine =
        Engine::builder(policy).in_memory().offline().clock(&clock).observer(witness.clone());
    let engine = at_once(engine.open()).map_err(io::Error::other)?;
    // A wait for a slot asks for a timer. This runtime never runs, so only virtual time ends the wait.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let _context = runtime.enter();
    let mut driver = Driver {
        engine: &engine,
        witness: &witness,
        clock,
        door,
        now: 0,
        agenda: BTreeMap::new(),
        serial: 0,
        queued: FuturesUnordered::new(),
    };
    requests.drain(|at, bytes| driver.arrive(at, bytes))?;
    driver.catch_up(Micros::MAX);
    Ok(witness.findings())
}

fn at_once<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("an engine in memory waits for nothing but slots")
}

struct Driver<'a> {
    engine: &'a Engine,
    witness: &'a Witness,
    clock: ManualClock,
    door: Door,
    now: Micros,
    agenda: BTreeMap<(Micros, u64), Due>,
    serial: u64,
    /// Requests that wait for a slot.
    queued: FuturesUnordered<LocalBoxFuture<'a, (Answer, Ending)>>,
}

enum Due {
    End(Permit, Option<u16>),
    /// Dropping it tells a request that waits for a slot that its time is up.
    GiveUp(#[expect(dead_code, reason = "it works by being dropped")] oneshot::Sender<()>),
}

impl Driver<'_> {
    fn arrive(&mut self, at: Micros, bytes: &[u8]) {
        self.catch_up(at);
        self.move_to(at);
        let request = Replayed::new(bytes, self.door);
        let ending = Ending::of(&request.logged);
        self.witness.expect(ending);
        match self.engine.check(&request).now_or_never() {
            Some(answer) => self.admit(answer, ending),
            None => {
                let longest_wait = at_once(self.engine.longest_slot_wait(&request));
                self.queue(bytes.to_vec(), micros(longest_wait));
            }
        }
    }

    fn queue(&mut self, bytes: Vec<u8>, longest_wait: Micros) {
        let (give_up, time_is_up) = oneshot::channel();
        let (engine, witness, door, since) = (self.engine, self.witness, self.door, self.now);
        self.queued.push(Box::pin(async move {
            let request = Replayed::new(&bytes, door);
            let mut ending = Ending::of(&request.logged);
            ending.queued_at = Some(since);
            let granted = {
                let mut check = pin!(engine.check(&request));
                let check = std::future::poll_fn(|context| {
                    witness.expect(ending);
                    check.as_mut().poll(context)
                });
                match select(check, time_is_up).await {
                    Either::Left((answer, _)) => Some(answer),
                    Either::Right(_) => None,
                }
            };
            let impatient = Replayed { may_wait: false, ..request };
            (granted.unwrap_or_else(|| at_once(engine.check(&impatient))), ending)
        }));
        self.schedule(self.now + longest_wait, Due::GiveUp(give_up));
        self.serve_the_queue();
    }

    fn admit(&mut self, answer: Answer, ending: Ending) {
        let Ok(admission) = answer else { return };
        if !admission.permit.is_empty() {
            let end = self.now + micros(admission.wait()) + ending.duration;
            self.schedule(end, Due::End(admission.permit, ending.status));
        }
    }

    fn schedule(&mut self, at: Micros, due: Due) {
        self.serial += 1;
        self.agenda.insert((at, self.serial), due);
    }

    fn catch_up(&mut self, until: Micros) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= until) {
            let ((at, _), due) = next.remove_entry();
            self.move_to(at);
            match due {
                Due::End(permit, None) => permit.settle(&Outcome::new()),
                Due::End(permit, Some(status)) => permit.settle(&Outcome::new().status(status)),
                Due::GiveUp(_) => drop(due),
            }
            self.serve_the_queue();
        }
    }

    fn serve_the_queue(&mut self) {
        while let Some(Some((answer, ending))) = self.queued.next().now_or_never() {
            self.admit(answer, ending);
        }
    }

    fn move_to(&mut self, at: Micros) {
        self.now = at;
        self.clock.set(UNIX_EPOCH + Duration::from_micros(at));
    }
}

struct Replayed<'a> {
    logged: Logged<'a>,
    door: Door,
    may_wait: bool,
}

impl<'a> Replayed<'a> {
    fn new(bytes: &'a [u8], door: Door) -> Self {
        let logged = postcard::from_bytes(bytes).expect("the sorter gives back what it was given");
        Self { logged, door, may_wait: true }
    }
}

impl Attributes for Replayed<'_> {
    fn get(&self, attribute: &Attribute) -> Found<'_> {
        match self.logged.values.iter().find(|(index, _)| *index == attribute.id.index()) {
            Some((_, Some(value))) => Found::Value(value.as_ref().into()),
            Some((_, None)) => Found::Conflict,
            None => Found::Absent,
        }
    }

    fn ip(&self, _: &ClientIp) -> Option<IpAddr> {
        self.logged.ip
    }

    fn path(&self) -> Option<&str> {
        self.logged.path
    }

    fn door(&self) -> Door {
        self.door
    }

    fn may_wait(&self) -> bool {
        self.may_wait
    }
}
