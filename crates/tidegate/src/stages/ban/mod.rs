//! Turns away those who are banned, and gives a key the numbers that an operator has set for it.
//!
//! While there is no order at all, this costs a request one branch.

mod penalty;

use std::time::Duration;

pub(crate) use penalty::Penalties;
use smallvec::SmallVec;
use tidegate_core::Micros;
use tidegate_policy::AttrId;

use super::{
    identify::{Fault, Need, Resolver},
    select::Stopped,
};
use crate::{
    Fingerprint, Reason, Refusal, Retry,
    engine::{Check, Decision, Manner, Shared, Target},
    orders::{self, Kind, Mirror},
};

/// What the refusal of a ban that was made by hand names in place of a rule.
const SCOPE: &str = "ban";

/// Applies the orders to a request whose rules have been selected.
#[inline]
pub(crate) fn screen(
    shared: &Shared,
    decision: &mut Decision<'_>,
    values: &Resolver<'_>,
) -> Result<(), Stopped> {
    if shared.orders.mirror.is_empty() { Ok(()) } else { apply_orders(shared, decision, values) }
}

fn apply_orders(
    shared: &Shared,
    decision: &mut Decision<'_>,
    values: &Resolver<'_>,
) -> Result<(), Stopped> {
    let (mirror, now) = (&shared.orders.mirror, decision.now);
    // A ban is on those who call us. It says nothing about the calls that we make.
    if !matches!(decision.target, Target::Downstream(_)) {
        let until = banned_until(shared, values, now).map_err(|fault| (fault, SCOPE))?;
        if let Some(until) = until {
            decision.refuse(Refusal::new(Reason::Banned, SCOPE, retry(mirror, until, now)));
        }
    }
    for index in 0..decision.checks.len() {
        let check = &mut decision.checks[index];
        take_override(mirror, check, now);
        let Some(penalty) = penalty::of(check) else { continue };
        let name = orders::penalty_name(check.state.group, check.key.fingerprint);
        let Some(ban) = mirror.in_force(name, now) else { continue };
        let refusal = check.refusal(Reason::Banned, retry(mirror, ban.until, now), now);
        decision.refuse(refusal);
        if decision.manner != Manner::Peek {
            shared.penalties.note_ignored(name, &ban, penalty);
        }
    }
    if decision.refusal.is_some() {
        decision.checks.clear();
        decision.is_limited_preflight = false;
    }
    Ok(())
}

pub(crate) fn take_override(mirror: &Mirror, check: &mut Check<'_>, now: Micros) {
    if mirror.has_overrides()
        && let Some(order) =
            mirror.in_force(orders::override_name(check.state.group, check.key.fingerprint), now)
        && let Kind::Override { numbers, .. } = order.kind
        && let Some(Ok(allowance)) = numbers.apply(check.terms.allowance)
    {
        check.terms.to_mut().allowance = allowance;
    }
}

fn retry(mirror: &Mirror, until: Micros, now: Micros) -> Retry {
    Retry::After(Duration::from_micros(until.saturating_sub(mirror.time(now))))
}

/// The end of the longest ban by hand that the request is under.
fn banned_until(
    shared: &Shared,
    values: &Resolver<'_>,
    now: Micros,
) -> Result<Option<Micros>, Fault> {
    let mirror = &shared.orders.mirror;
    let mut until = None;
    for (scope, names) in mirror.ban_shapes.load().iter() {
        let parts = names.iter().map(|name| fingerprint(name, values));
        if let Some(parts) = parts.collect::<Result<Option<SmallVec<[_; 2]>>, _>>()? {
            let ban =
                mirror.in_force(orders::ban_name(*scope, shared.fingerprinter.of_key(&parts)), now);
            until = until.max(ban.map(|ban| ban.until));
        }
    }
    Ok(until)
}

fn fingerprint(name: &str, values: &Resolver<'_>) -> Result<Option<Fingerprint>, Fault> {
    let attributes = &values.policy.attributes;
    let read = |id: AttrId| match values.fingerprint(id) {
        // Sending a second value is no way round a ban.
        Err(fault @ (Fault::Needs(Need::Source(_)) | Fault::Conflict(_))) => Err(fault),
        // No body is read for a ban alone, and a ban on one client refuses no other.
        found => Ok(found.unwrap_or(None)),
    };
    if name.starts_with("path.") {
        let mut same_name = attributes.iter().filter(|attribute| *attribute.name == *name);
        return same_name.find_map(|attribute| read(attribute.id).transpose()).transpose();
    }
    attributes.named(name).map_or(Ok(None), |attribute| read(attribute.id))
}
