//! A call in Envoy's terms, and its answer.

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_policy::ratelimit::{Metadata, Unit};

use super::tally::Tally;
use crate::{Engine, Refusal, Standing, engine::Manner};

/// One of the things that a call asks about.
#[derive(Clone)]
pub struct Descriptor<'a> {
    /// Keys and values, in order.
    pub entries: Vec<(&'a str, &'a str)>,
    /// What it does to its counters.
    pub hits: Hits,
    /// The caller's own limit, in place of the configured one.
    pub limit: Option<(u32, Unit)>,
}

/// What a descriptor does to its counters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hits {
    /// Spend this much if there is room. Zero only looks.
    Ask(u64),
    /// This much has been spent already, room or not.
    Spent(u64),
    /// Give this much back.
    Refund(u64),
}

/// The answer to a call.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Ruling {
    /// Why the request may not pass, if so.
    pub refusal: Option<Refusal>,
    /// Whether it is to take the cheaper path.
    pub is_degraded: bool,
    /// Whether envoyproxy/ratelimit's files decided, and not the policy's own rules.
    pub is_from_files: bool,
    /// One for each descriptor.
    pub statuses: Vec<DescriptorStatus>,
}

/// Where one descriptor stands.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DescriptorStatus {
    /// Whether one of its rules had no room.
    pub is_over: bool,
    /// Whether it met a limit that says `unlimited`.
    pub is_unlimited: bool,
    /// Its rule that refused, or else the one nearest its end.
    pub standing: Option<Standing>,
    /// The `name` that envoyproxy/ratelimit's files give its limit.
    pub name: Box<str>,
    /// What was spent from the rule of `standing`.
    pub(super) spent: u64,
    pub(super) metadata: Option<Arc<Metadata>>,
}

impl Ruling {
    /// The `metadata` of the files' limits that had room. Where they differ, the first one's stands.
    pub fn metadata(&self) -> Option<Metadata> {
        let counted = self.statuses.iter().filter(|it| it.standing.is_some() && !it.is_over);
        let mut each = counted.filter_map(|status| status.metadata.as_deref());
        let mut merged = each.next()?.clone();
        each.for_each(|other| merged.fill_from(other));
        Some(merged)
    }
}

impl Engine {
    /// Decides a call of Envoy's rate-limit service, all or nothing.
    ///
    /// A domain of `api.envoy.config` is matched as envoyproxy/ratelimit would match it. In any other,
    /// the entries are one request's attributes, and the policy's own rules decide.
    #[doc(hidden)]
    pub async fn check_descriptors(&self, domain: &str, descriptors: &[Descriptor<'_>]) -> Ruling {
        let generation = self.0.generation.load();
        let mut tally = Tally::new(&generation.policy, domain, descriptors);
        let mut permits = SmallVec::<[_; 1]>::new();
        while let Some(round) = tally.next_round() {
            let manner = if tally.ruling.refusal.is_some() { Manner::Peek } else { Manner::Admit };
            match self.0.decide(&round, manner, (&mut tally, &round)).await {
                Ok(admission) => {
                    tally.ruling.is_degraded |= admission.degraded();
                    permits.push(admission.permit);
                }
                Err(refusal) => tally.refuse(refusal),
            }
        }
        let mut ruling = tally.ruling;
        if ruling.refusal.is_none() {
            permits.iter_mut().for_each(crate::Permit::sent);
        } else {
            // The permits are dropped unsent, which gives it back.
            for DescriptorStatus { standing, spent, .. } in &mut ruling.statuses {
                standing.iter_mut().for_each(|standing| standing.remaining += *spent);
            }
        }
        ruling
    }
}
