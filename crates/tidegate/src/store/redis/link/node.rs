//! One primary: its connection, its clock, and whether it is answering.
//!
//! The first call that fails marks the node down, and from then on calls fail without waiting. Only
//! the node's keeper dials it again, so no request pays for finding out that it is back.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use redis::{RedisError, RedisResult, aio::MultiplexedConnection};
use tidegate_core::{Micros, SECOND, micros, units::format_duration};
use tokio::{sync::watch, time::timeout};

use super::{
    Failure, TICK,
    target::{Address, Dialer},
    vetting,
};
use crate::Clock;

/// A script with this first line is refused by a server that cannot take writes, for whatever reason.
const PROBE: &str = "#!lua\nreturn redis.call('TIME')";

#[derive(Clone)]
enum State {
    Dialling,
    /// The number tells this connection from its successors.
    Up(MultiplexedConnection, u64),
    Down(Failure),
}

pub(crate) struct Node {
    pub address: Address,
    state: watch::Sender<State>,
    timeout: Duration,
    origin: Instant,
    /// The server's time at `origin`, or a little before. Until it has answered, it is this machine's.
    offset: AtomicU64,
}

/// A connection, lent for one call.
pub(super) struct Line {
    pub connection: MultiplexedConnection,
    serial: u64,
}

impl Node {
    /// The node is kept connected for as long as anything holds it.
    pub(super) fn start(address: Address, dialer: Dialer, timeout: Duration) -> Arc<Self> {
        let state = watch::Sender::new(State::Dialling);
        let (origin, offset) = (Instant::now(), Clock::default().now().into());
        let node = Arc::new(Self { address, state, timeout, origin, offset });
        tokio::spawn(keep(Arc::downgrade(&node), dialer));
        node
    }

    pub fn health(&self) -> Result<(), Failure> {
        match &*self.state.borrow() {
            State::Up(..) => Ok(()),
            State::Down(failure) => Err(failure.clone()),
            State::Dialling => Err(self.blame("not connected yet")),
        }
    }

    /// Waits, for `patience` at most, until the node has been tried or, if `until_up`, answers.
    pub(super) async fn settle(&self, patience: Duration, until_up: bool) -> Result<(), Failure> {
        let mut states = self.state.subscribe();
        let is_settled = |state: &State| match state {
            State::Dialling => false,
            State::Up(..) => true,
            State::Down(_) => !until_up,
        };
        let _ = timeout(patience, states.wait_for(is_settled)).await;
        self.health()
    }

    pub(super) fn line(&self) -> Result<Line, Failure> {
        if let State::Up(connection, serial) = &*self.state.borrow() {
            return Ok(Line { connection: connection.clone(), serial: *serial });
        }
        Err(self.health().err().unwrap_or_else(|| self.blame("reconnecting")))
    }

    /// The server's time, or a little before.
    pub fn now(&self) -> Micros {
        self.offset.load(Relaxed) + micros(self.origin.elapsed())
    }

    /// Takes in the time that the server gave to a call which was sent at `sent` and is just back.
    pub(super) fn set_clock(&self, time: Micros, sent: Instant) {
        let least = time.saturating_sub(micros(self.origin.elapsed()));
        let most = time.saturating_sub(micros(sent - self.origin));
        if !(least..=most).contains(&self.offset.load(Relaxed)) {
            self.offset.store(least, Relaxed);
        }
    }

    /// Marks the node down, unless `line` has been replaced since.
    pub(super) fn fail(&self, line: &Line, error: &RedisError) -> Failure {
        let failure = self.explain(error);
        self.state.send_if_modified(|state| {
            let is_current = matches!(state, State::Up(_, serial) if *serial == line.serial);
            if is_current {
                *state = State::Down(failure.clone());
            }
            is_current
        });
        failure
    }

    pub(super) fn explain(&self, error: &RedisError) -> Failure {
        match error.is_timeout() {
            true => self.blame(format!("no answer within {}", format_duration(self.timeout))),
            false => Failure::of(&self.address, error),
        }
    }

    fn blame(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::at(&self.address, cause)
    }

    async fn probe(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let sent = Instant::now();
        let (seconds, fraction): (Micros, Micros) =
            redis::cmd("EVAL").arg(PROBE).arg(0).query_async(connection).await?;
        self.set_clock(seconds * SECOND + fraction, sent);
        Ok(())
    }

    async fn connect(&self, dialer: &Dialer) -> RedisResult<MultiplexedConnection> {
        let mut connection = dialer.dial(&self.address).await?;
        let unfit = vetting::inspect(&mut connection).await?.unfit;
        connection.set_response_timeout(self.timeout);
        self.probe(&mut connection).await?;
        // At start this is an error. Refusing to work now would turn a risk into an outage.
        if let Some(cause) = unfit {
            tracing::error!(address = %self.address, "{cause}");
        }
        Ok(connection)
    }
}

async fn keep(node: Weak<Node>, dialer: Dialer) {
    let mut down_since = None;
    for serial in 0.. {
        let Some(node) = node.upgrade() else { return };
        if let Ok(mut line) = node.line() {
            if let Err(error) = node.probe(&mut line.connection).await {
                node.fail(&line, &error);
                continue;
            }
        } else {
            if let State::Down(failure) = &*node.state.borrow()
                && down_since.is_none()
            {
                down_since = Some(Instant::now());
                tracing::warn!(
                    "the store is unavailable, so rules follow `on_store_error`: {failure}"
                );
            }
            let state = match node.connect(&dialer).await {
                Ok(connection) => {
                    if let Some(since) = down_since.take() {
                        let after_ms = since.elapsed().as_millis() as u64;
                        tracing::info!(address = %node.address, after_ms, "the store is back");
                    }
                    State::Up(connection, serial)
                }
                Err(error) => State::Down(node.explain(&error)),
            };
            node.state.send_replace(state);
        }
        let mut states = node.state.subscribe();
        drop(node);
        let _ = timeout(TICK, states.changed()).await;
    }
}
