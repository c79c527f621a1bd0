//! Sets of requests, to reason about matchers without any traffic.

use std::fmt::Write;

use ipnet::IpNet;
use tidegate_policy::{AttrId, Clause, Condition, Matcher, PathPattern, Policy, Source};

use crate::offline::wording;

/// Past this many parts, a list of values is not split any further. The parts are then too wide,
/// which can only make a bound higher or a rule look alive.
const MOST_PARTS: usize = 2_048;

/// The requests that have each of these facts. The default is every request.
#[derive(Clone, Default)]
pub(super) struct Region<'p>(Vec<Fact<'p>>);

#[derive(Clone, Copy)]
pub(super) enum Fact<'p> {
    Path(&'p PathPattern),
    Ip(&'p IpNet),
    /// A value, which may hold a `*`.
    Text(AttrId, &'p str),
}

/// In order, the networks within a network come right after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Value<'p> {
    Text(&'p str),
    Network(IpNet),
}

impl<'p> Region<'p> {
    pub fn with(facts: Vec<Fact<'p>>) -> Self {
        Self(facts)
    }

    pub fn facts(&self) -> &[Fact<'p>] {
        &self.0
    }

    /// The same requests, with nothing known of their path.
    pub fn on_any_path(mut self, policy: &Policy) -> Self {
        let is_of_path = |id| {
            policy
                .attributes
                .origins(id)
                .any(|it| matches!(it.source, Source::Path | Source::PathParam(_)))
        };
        self.0.retain(|fact| match *fact {
            Fact::Path(_) => false,
            Fact::Ip(_) => true,
            Fact::Text(id, _) => !is_of_path(id),
        });
        self
    }

    /// The attributes that have one known value here, or lie in one network.
    pub fn values(&self) -> impl Iterator<Item = (AttrId, Value<'p>)> {
        self.0.iter().filter_map(|fact| match *fact {
            Fact::Text(id, text) if !text.contains('*') => Some((id, Value::Text(text))),
            Fact::Ip(network) => Some((AttrId::IP, Value::Network(network.trunc()))),
            _ => None,
        })
    }

    /// Parts that together hold every request here that `matcher` takes.
    pub fn matching(&self, matcher: &'p Matcher) -> Vec<Self> {
        let mut parts = match matcher.any_of() {
            Some(clauses) => clauses.iter().flat_map(|clause| self.meeting(clause)).collect(),
            None => vec![self.clone()],
        };
        parts.retain(|part| !part.is_within_any(matcher.unless()));
        parts
    }

    /// Parts that together hold every request here that fits `clause`.
    pub fn meeting(&self, clause: &'p Clause) -> Vec<Self> {
        let mut parts = vec![self.clone()];
        for condition in clause.conditions() {
            let mut facts = Fact::of(condition);
            facts.retain(|fact| !self.0.iter().any(|known| known.excludes(*fact)));
            if parts.len() * facts.len() <= MOST_PARTS {
                let extended = |part: &Self, fact| Self([&part.0[..], &[fact]].concat());
                parts = (parts.iter())
                    .flat_map(|part| facts.iter().map(move |fact| extended(part, *fact)))
                    .collect();
            }
        }
        parts
    }

    /// Whether every request here fits one of `clauses`.
    pub fn is_within_any(&self, clauses: &[Clause]) -> bool {
        let holds = |condition| self.0.iter().any(|fact| fact.implies(condition));
        clauses.iter().any(|clause| clause.conditions().iter().all(holds))
    }

    /// Whether every request here fits the `match` of `matcher`, whatever its `unless` says.
    pub fn is_matched_by(&self, matcher: &Matcher) -> bool {
        matcher.any_of().is_none_or(|clauses| self.is_within_any(clauses))
    }

    /// Whether `matcher` takes every request here.
    pub fn is_taken_by(&self, matcher: &'p Matcher) -> bool {
        self.is_matched_by(matcher) && matcher.unless().iter().all(|it| self.meeting(it).is_empty())
    }

    /// `any request`, or `requests with {path: /export}`.
    pub fn describe(&self, policy: &Policy) -> String {
        let mut facts = String::new();
        for fact in &self.0 {
            let (id, text) = match *fact {
                Fact::Path(pattern) => (AttrId::PATH, pattern.to_string()),
                Fact::Ip(network) => (AttrId::IP, network.to_string()),
                Fact::Text(id, text) => (id, wording::value(policy, id, text)),
            };
            _ = write!(facts, ", {}: {text}", policy.attributes[id].name);
        }
        facts
            .strip_prefix(", ")
            .map_or("all requests".to_owned(), |it| format!("requests with {{{it}}}"))
    }
}

impl<'p> Fact<'p> {
    pub fn of(condition: &'p Condition) -> Vec<Self> {
        match condition {
            Condition::Path(patterns) => patterns.iter().map(Self::Path).collect(),
            Condition::Ip(networks) => networks.iter().map(Self::Ip).collect(),
            Condition::Value(id, texts) => {
                texts.exact().iter().chain(texts.wild()).map(|text| Self::Text(*id, text)).collect()
            }
        }
    }

    fn implies(self, condition: &Condition) -> bool {
        match (self, condition) {
            (Self::Path(own), Condition::Path(patterns)) => {
                patterns.iter().any(|it| it.covers(own))
            }
            (Self::Ip(own), Condition::Ip(networks)) => networks.iter().any(|it| it.contains(own)),
            // Only a `*` can take a `*`, so this holds for patterns as for plain values.
            (Self::Text(own, text), Condition::Value(id, texts)) => {
                own == *id && texts.accepts(text)
            }
            _ => false,
        }
    }

    fn excludes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Path(a), Self::Path(b)) => !a.overlaps(b),
            (Self::Ip(a), Self::Ip(b)) => !a.contains(b) && !b.contains(a),
            (Self::Text(a_id, a), Self::Text(b_id, b)) if a_id == b_id => {
                match (a.split_once('*'), b.split_once('*')) {
                    (None, None) => a != b,
                    (Some((start, _)), None) => !b.starts_with(start),
                    (None, Some((start, _))) => !a.starts_with(start),
                    (Some((a, _)), Some((b, _))) => !a.starts_with(b) && !b.starts_with(a),
                }
            }
            _ => false,
        }
    }
}
