//! What a policy needs and the logs do not have.

use tidegate_core::{
    SECOND,
    meter::{Algorithm, Meter},
};
use tidegate_policy::{
    Amount, AttrId, Clause, Condition, Cost, Door, Fields, Matcher, Policy, Rule, Section, Source,
    Table,
};

use super::ladder::own_meter;
use crate::offline::logs::Seen;

pub(super) struct Gaps {
    /// By rule.
    pub rules: Vec<Option<Gap>>,
    pub notes: Vec<String>,
    /// The gateway's, if the logs tell which service a request is for. It charges nothing without one.
    pub door: Door,
}

/// Why a rule cannot be judged.
pub(super) struct Gap {
    pub why: String,
    /// Whether it is left out, so that it cannot distort what the other rules meet.
    is_left_out: bool,
}

struct Logs<'a> {
    policy: &'a Policy,
    seen: &'a Seen,
}

impl Gaps {
    pub fn new(policy: &Policy, seen: &Seen) -> Self {
        let logs = Logs { policy, seen };
        let mut notes = Vec::new();
        if seen.no_zone {
            notes.push(
                "Some times name no zone; --timezone gives one, and the default is UTC.".into(),
            );
        }
        let rules = policy.rules.iter().map(|rule| logs.gap(rule, &mut notes)).collect();
        if let Some(name) = logs.lacked_by(&policy.exempt) {
            notes.push(format!(
                "The logs have no {name}, so an exemption that asks for it frees nobody."
            ));
        }
        let unplaced = policy.services.iter().find_map(|service| logs.lacked_by(&service.matcher));
        if let Some(name) = unplaced {
            notes.push(format!(
                "The logs have no {name}, so some requests are not put to a service."
            ));
        }
        let has_guards =
            policy.services.iter().any(|it| it.overload.is_some() || it.upstream.breaker.is_some());
        if has_guards || !policy.rooms.is_empty() {
            notes.push(
                "Overload, breakers and rooms are left out: they would change the traffic itself."
                    .into(),
            );
        }
        let door = if policy.services.is_empty() || unplaced.is_some() {
            Door::Api
        } else {
            Door::Gateway
        };
        Self { rules, notes, door }
    }

    /// The policy without what cannot be replayed.
    pub fn narrow(&self, mut policy: Policy) -> Policy {
        policy.retain_rules(|rule| {
            !self.rules[rule.id.index()].as_ref().is_some_and(|gap| gap.is_left_out)
        });
        for service in &mut policy.services {
            (service.overload, service.upstream.breaker, service.idempotency) = (None, None, None);
        }
        policy.rooms.clear();
        policy
    }
}

impl Logs<'_> {
    fn gap(&self, rule: &Rule, notes: &mut Vec<String>) -> Option<Gap> {
        let left_out = |why: String| Some(Gap { why, is_left_out: true });
        if matches!(rule.section, Section::Downstream(_) | Section::DownstreamDegraded(_)) {
            return left_out("An access log has no calls to a downstream.".into());
        }
        let is_unmatchable = rule.matcher.any_of().is_some_and(|clauses| {
            clauses.iter().all(|clause| self.first_lacking(tested_by(clause)).is_some())
        });
        let needed = rule.key.iter().copied().chain(numbers_in(rule.fields()));
        let lacking =
            self.first_lacking(needed).or(self.lacked_by(&rule.matcher).filter(|_| is_unmatchable));
        if let Some(name) = lacking {
            return left_out(format!("No line of the logs has {name}."));
        }
        if rule.limit().is_some_and(|limit| limit.algorithm.is_none()) && !self.seen.duration {
            return left_out("The logs do not say how long each request took.".into());
        }
        let name = &rule.name;
        let of_overrides = rule.overrides().find_map(|(matcher, _)| self.lacked_by(matcher));
        if let Some(lacking) = self.lacked_by(&rule.matcher).or(of_overrides) {
            notes.push(format!(
                "{name}: the logs have no {lacking}, so a condition on it never holds."
            ));
        }
        let members = rule.limit().into_iter().flat_map(|limit| limit.fair_by.iter().copied());
        if let Some(lacking) = self.first_lacking(members) {
            notes.push(format!("{name}: the logs have no {lacking}, so it is shared by address."));
        }
        if rule.all_fields().any(|fields| fields.refund_on.is_some()) && !self.seen.status {
            notes.push(format!("{name}: the logs have no status, so nothing is refunded."));
        }
        self.gap_of_whole_seconds(rule, notes)
    }

    /// One-second timestamps make each second's requests arrive at once.
    fn gap_of_whole_seconds(&self, rule: &Rule, notes: &mut Vec<String>) -> Option<Gap> {
        let limit = rule.limit().filter(|_| self.seen.whole_seconds)?;
        let is_too_fine = |meter: &Meter| match meter.algorithm() {
            _ if meter.is_spaced() && meter.rate().per_second() > 1.0 => true,
            algorithm if algorithm.is_bucket() => {
                (meter.depth() as f64) < meter.rate().per_second()
            }
            _ => meter.rate().period_micros() < SECOND,
        };
        let meter = own_meter(rule);
        if limit.algorithm.is_none() || meter.as_ref().is_some_and(is_too_fine) {
            let why =
                "The logs have one-second timestamps, and this rule depends on less than a second.";
            return Some(Gap { why: why.into(), is_left_out: false });
        }
        let refills_in_a_second = |meter: &Meter| match meter.algorithm() {
            Algorithm::FixedWindow => !meter.rate().period_micros().is_multiple_of(SECOND),
            _ => meter.rate().per_second() >= 1.0,
        };
        if meter.as_ref().is_some_and(refills_in_a_second) {
            let name = &rule.name;
            notes.push(format!(
                "{name}: one-second timestamps bunch requests up, so refusals are approximate."
            ));
        }
        None
    }

    fn lacked_by(&self, matcher: &Matcher) -> Option<&str> {
        self.first_lacking(matcher.clauses().flat_map(tested_by))
    }

    fn first_lacking(&self, mut ids: impl Iterator<Item = AttrId>) -> Option<&str> {
        ids.find(|id| !self.have(*id)).map(|id| &*self.policy.attributes[id].name)
    }

    fn have(&self, id: AttrId) -> bool {
        let attribute = &self.policy.attributes[id];
        self.seen.attributes[id.index()]
            || match &attribute.source {
                Source::Door => true,
                Source::PathParam(_) => self.have(AttrId::PATH),
                Source::From(places) => places.iter().any(|place| self.have(*place)),
                Source::Lookup(lookup) => {
                    matches!(lookup.table, Table::File(_)) && self.have(lookup.by)
                }
                _ => false,
            }
    }
}

fn tested_by(clause: &Clause) -> impl Iterator<Item = AttrId> {
    clause.conditions().iter().map(Condition::attribute)
}

/// The attributes that hold a rule's numbers.
fn numbers_in(fields: &Fields) -> impl Iterator<Item = AttrId> {
    let (rate, count) =
        (fields.rate.and_then(Amount::attribute), fields.count.and_then(Amount::attribute));
    let cost = if let Some(Cost::Attribute(id)) = fields.cost { Some(id) } else { None };
    [rate, count, cost].into_iter().flatten()
}
