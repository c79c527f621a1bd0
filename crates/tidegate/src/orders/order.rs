use std::time::Duration;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tidegate_core::{
    Micros,
    meter::{Meter, MeterError, MeterOptions},
    units::Rate,
};
use tidegate_policy::Allowance;

use crate::{
    Fingerprint,
    store::records::{self, Name, Shelf, Stored},
};

/// All orders have one tag, so that a change and its entry in the log are one transaction.
pub const SHELF: Shelf = Shelf::new(records::Kind::Order, 0);
pub const SWITCH: Name = SHELF.name(0, 0, 0);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub kind: Kind,
    /// The names of the attributes that it is about, and their values as they may be shown.
    pub subject: Vec<(String, String)>,
    pub since: Micros,
    pub until: Micros,
    /// A penalty is remembered after its end, for the length of the next.
    pub kept_until: Micros,
    pub origin: String,
    pub reason: Option<String>,
}

impl Stored for Order {
    const WHAT: &'static str = "ban or override";
    const VERSION: u8 = 1;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Ban,
    Penalty {
        rule: String,
        ignored: bool,
    },
    Override {
        rule: String,
        numbers: Numbers,
    },
    /// It holds for as long as the policy's own `mode` is what it was.
    Switch {
        to_shadow: bool,
        from_shadow: bool,
    },
}

/// What an override puts in place of a rule's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Numbers {
    Rate {
        count: u64,
        period: Micros,
        burst: Option<u64>,
    },
    /// A quota's limit, or a number of requests in progress.
    Count(u64),
}

impl Numbers {
    pub fn rate(self) -> Option<Rate> {
        let Self::Rate { count, period, .. } = self else { return None };
        Rate::new(count, Duration::from_micros(period)).ok()
    }

    /// `allowance` with these numbers, or `None` if it is of another kind.
    pub fn apply(self, allowance: Allowance) -> Option<Result<Allowance, MeterError>> {
        Some(match (self, allowance) {
            (Self::Rate { burst, .. }, Allowance::Rate(meter)) => {
                let warm_up = Some(Duration::from_millis(meter.warm_up_ms().into()))
                    .filter(|it| !it.is_zero());
                let options = MeterOptions {
                    burst,
                    max_wait: Some(Duration::from_micros(meter.max_wait())),
                    warm_up,
                };
                Meter::new(meter.algorithm(), self.rate()?, options).map(Allowance::Rate)
            }
            (Self::Count(slots), Allowance::Concurrency { max_wait, .. }) => {
                Ok(Allowance::Concurrency { slots, max_wait })
            }
            (Self::Count(limit), Allowance::Quota { max_overage, rollover, .. }) => {
                Ok(Allowance::Quota { limit, max_overage, rollover })
            }
            _ => return None,
        })
    }
}

fn name(scope: u64, key: Fingerprint) -> Name {
    SHELF.name(0, (key.0 >> 64) as u64 ^ scope, key.short())
}

/// Stands for the attributes that a ban names, in their sorted order.
pub fn ban_scope<'a>(attributes: impl Iterator<Item = &'a str>) -> u64 {
    SipHasher13::new().hash(attributes.collect::<Vec<_>>().join("\n").as_bytes())
}

pub fn ban_name(scope: u64, key: Fingerprint) -> Name {
    name(scope, key)
}

/// `rule` is the number that stands for the rule in the names of records.
pub fn penalty_name(rule: u64, key: Fingerprint) -> Name {
    name(rule, key)
}

pub fn override_name(rule: u64, key: Fingerprint) -> Name {
    name(!rule, key)
}
