//! Which of the refused clients did nothing wrong.
//!
//! No policy says which limits are a client's own, but the refusals do: a counter is the client's if
//! it refused nobody else, or hardly. A client that no such counter refused was caught by one that it
//! shares. Those who came too late for a stock are no mistake either: running out is its purpose.

use std::collections::{BTreeSet, HashMap, HashSet};

use tidegate_policy::{Period, Policy, Rule};

use crate::{
    figures::ratio,
    tally::{Evidence, Tally},
};

pub(super) struct Clients {
    over_their_own: HashSet<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Refused {
    pub count: u64,
    pub false_positive_ratio: Option<f64>,
}

impl Clients {
    pub fn new(policy: &Policy, tally: &Tally) -> Self {
        let is_stock = |rule: &&Rule| rule.quota().is_some_and(|it| it.period == Period::Never);
        let stocks = policy.rules.iter().filter(is_stock);
        let too_late = stocks.filter_map(|rule| tally.evidence.get(&rule.name));
        let mut over_their_own: HashSet<_> =
            too_late.flat_map(|it| it.clients.iter()).map(|(client, _)| client).collect();
        for evidence in tally.evidence.values() {
            let mut sampled = HashMap::<u64, u64>::new();
            for (_, refused) in evidence.clients.iter() {
                *sampled.entry(refused.key).or_default() += refused.lead;
            }
            let owners = evidence.clients.iter().filter(|(client, refused)| {
                match evidence.keys.get(refused.key) {
                    Some(suspect) => suspect.leader().is_some_and(|(leader, ..)| leader == *client),
                    None => 4 * refused.lead >= 3 * sampled[&refused.key],
                }
            });
            over_their_own.extend(owners.map(|(client, _)| client));
        }
        Self { over_their_own }
    }

    /// The clients that any of these rules refused.
    pub fn refused_by<'a>(&self, rules: impl Iterator<Item = &'a Evidence> + Clone) -> Refused {
        let reach = rules.clone().map(|rule| rule.clients.reach()).min().unwrap_or(u64::MAX);
        let all = rules.flat_map(|rule| rule.clients.iter()).map(|(client, _)| client);
        let sample: BTreeSet<_> = all.filter(|client| *client <= reach).collect();
        let innocent = sample.iter().filter(|client| !self.over_their_own.contains(client));
        Refused {
            count: (sample.len() as f64 * (u64::MAX as f64 / reach as f64)) as u64,
            false_positive_ratio: ratio(innocent.count() as u64, sample.len() as u64),
        }
    }
}
