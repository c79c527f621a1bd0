//! How long a connection may stay as it is.
//!
//! The watchdog samples each connection now and then, so serving a request reads no clock and
//! sets no timer. A time-out therefore fires late by up to two sampling periods, never early.

use std::time::{Duration, Instant};

use tidegate_policy::ClientTimeouts;

/// Closing an idle connection races with its next request. During a drain, a client that comes
/// back within this time is served, and told with that response to close.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    /// No request has arrived yet.
    Unknown,
    Http1,
    Http2,
    /// Not HTTP, or no longer: it may stay silent for as long as it likes.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Serve,
    /// Finish what has begun, then close.
    Finish,
    Abort,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub protocol: Protocol,
    pub requests: u64,
    pub busy: bool,
    pub left: bool,
    pub heard: bool,
    pub wrote: bool,
    pub write_blocked: bool,
    pub draining: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    NotReading,
    SendingHead,
    Idle { draining: bool },
}

impl Sample {
    fn phase(&self) -> Phase {
        match self.protocol {
            _ if self.write_blocked && !self.wrote => Phase::NotReading,
            _ if self.write_blocked || self.busy => Phase::Working,
            Protocol::Unknown => Phase::SendingHead,
            Protocol::Http1 if self.heard => Phase::SendingHead,
            _ if self.wrote => Phase::Working,
            _ => Phase::Idle { draining: self.draining },
        }
    }
}

pub(super) struct Patience {
    phase: Phase,
    requests: u64,
    since: Instant,
}

impl Patience {
    pub fn new(now: Instant) -> Self {
        Self { phase: Phase::SendingHead, requests: 0, since: now }
    }

    /// Whether it has been idle since the sample before.
    pub fn has_idled(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Idle { .. }) && now > self.since
    }

    pub fn judge(&mut self, sample: Sample, now: Instant, timeouts: &ClientTimeouts) -> Order {
        let phase = sample.phase();
        if (phase, sample.requests) != (self.phase, self.requests) {
            *self = Self { phase, requests: sample.requests, since: now };
        }
        let lasted = now - self.since;
        let idle = if sample.draining { DRAIN_GRACE } else { timeouts.idle };
        match (phase, sample.protocol) {
            (_, Protocol::Http1) if sample.left => Order::Abort,
            (Phase::NotReading, _) if lasted >= timeouts.body => Order::Abort,
            (Phase::SendingHead, _) if lasted >= timeouts.header => Order::Abort,
            (Phase::Idle { draining: true }, Protocol::Other) if lasted >= idle => Order::Abort,
            (_, Protocol::Other) => Order::Serve,
            (Phase::Idle { .. }, _) if lasted >= idle + timeouts.body => Order::Abort,
            (Phase::Idle { .. }, _) if lasted >= idle => Order::Finish,
            (_, Protocol::Unknown) if sample.draining && lasted >= idle => Order::Finish,
            // GOAWAY has no such race: the client learns exactly which streams were taken.
            (_, Protocol::Http2) if sample.draining => Order::Finish,
            _ => Order::Serve,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Sample = Sample {
        protocol: Protocol::Http1,
        requests: 1,
        busy: false,
        left: false,
        heard: false,
        wrote: false,
        write_blocked: false,
        draining: false,
    };

    /// The first order other than `Serve` within an hour of samples a second apart, and its second.
    fn first_order(sample_at: impl Fn(u64) -> Sample) -> Option<(Order, u64)> {
        let start = Instant::now();
        let mut patience = Patience::new(start);
        (0..3600).find_map(|second| {
            let now = start + Duration::from_secs(second);
            let order = patience.judge(sample_at(second), now, &ClientTimeouts::default());
            (order != Order::Serve).then_some((order, second))
        })
    }

    #[test]
    fn a_head_has_one_deadline_however_it_trickles() {
        let first = Sample { protocol: Protocol::Unknown, requests: 0, ..IDLE };
        let handshaking = |second| Sample { heard: true, wrote: second % 2 == 0, ..first };
        assert_eq!(first_order(handshaking), Some((Order::Abort, 10)));
        let later = |second| Sample { heard: second >= 50, ..IDLE };
        assert_eq!(first_order(later), Some((Order::Abort, 60)));
    }

    #[test]
    fn requests_between_samples_keep_a_connection_open() {
        assert_eq!(first_order(|second| Sample { requests: second, heard: true, ..IDLE }), None);
        assert_eq!(first_order(|_| IDLE), Some((Order::Finish, 75)));
    }

    #[test]
    fn a_slow_reader_stays_and_one_that_stops_goes() {
        let blocked = Sample { busy: true, write_blocked: true, ..IDLE };
        assert_eq!(first_order(|second| Sample { wrote: second % 20 == 0, ..blocked }), None);
        assert_eq!(first_order(|_| blocked), Some((Order::Abort, 30)));
    }

    #[test]
    fn quiet_streams_and_other_protocols_have_no_deadline() {
        assert_eq!(first_order(|_| Sample { busy: true, ..IDLE }), None);
        assert_eq!(first_order(|_| Sample { protocol: Protocol::Other, ..IDLE }), None);
    }

    #[test]
    fn a_drain_gives_idle_connections_a_grace_and_waits_for_busy_ones() {
        let draining = |base: Sample| move |second| Sample { draining: second >= 20, ..base };
        assert_eq!(first_order(draining(IDLE)), Some((Order::Finish, 21)));
        assert_eq!(first_order(draining(Sample { busy: true, ..IDLE })), None);
        let streams = Sample { protocol: Protocol::Http2, busy: true, ..IDLE };
        assert_eq!(first_order(draining(streams)), Some((Order::Finish, 20)));
        let other = Sample { protocol: Protocol::Other, ..IDLE };
        assert_eq!(first_order(draining(other)), Some((Order::Abort, 21)));
    }
}
