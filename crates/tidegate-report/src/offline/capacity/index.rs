//! Finds the matchers that may take a whole region, so that no rule has to look at all the others.

use std::{borrow::Cow, iter::successors};

use ahash::AHashMap;
use ipnet::IpNet;
use tidegate_policy::{AttrId, Clause, Condition, Matcher};

use super::region::{Fact, Region};

/// Places in a list of matchers. Each map of a `match` is filed under its most telling condition.
#[derive(Default)]
pub(super) struct Index<'p> {
    filed: AHashMap<Trait<'p>, Vec<usize>>,
    unfiled: Vec<usize>,
}

/// Something that a value has in common with every value within it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Trait<'p> {
    Segment(usize, &'p str),
    Network(IpNet),
    Is(AttrId, &'p str),
    Starts(AttrId, &'p str),
    Ends(AttrId, &'p str),
}

impl<'p> Index<'p> {
    pub fn of(matchers: impl IntoIterator<Item = &'p Matcher>) -> Self {
        let matchers = Vec::from_iter(matchers);
        let clauses = matchers.iter().flat_map(|matcher| matcher.any_of().unwrap_or_default());
        let mut crowds = AHashMap::<_, usize>::new();
        for own in clauses.flat_map(Clause::conditions).flat_map(Fact::of).flat_map(own_traits) {
            *crowds.entry(own).or_default() += 1;
        }
        let rarest = |fact| own_traits(fact).into_iter().min_by_key(|it| crowds[it]);
        let of_condition = |condition: &'p Condition| {
            Fact::of(condition).into_iter().map(rarest).collect::<Option<Vec<_>>>()
        };
        let of_clause = |clause: &'p Clause| {
            let choices = clause.conditions().iter().filter_map(of_condition);
            choices.min_by_key(|traits| traits.iter().map(|it| crowds[it]).max())
        };

        let mut index = Self::default();
        for (place, matcher) in matchers.into_iter().enumerate() {
            match matcher
                .any_of()
                .and_then(|it| it.iter().map(of_clause).collect::<Option<Vec<_>>>())
            {
                Some(traits) => (traits.into_iter().flatten())
                    .for_each(|it| index.filed.entry(it).or_default().push(place)),
                None => index.unfiled.push(place),
            }
        }
        index
    }

    /// In order, every place whose matcher's `match` takes all of `region`, and perhaps others.
    pub fn around(&self, region: &Region<'p>) -> Cow<'_, [usize]> {
        let facts = region.facts().iter().filter(|_| !self.filed.is_empty());
        let traits = facts.flat_map(|fact| wider_traits(*fact));
        let mut places: Vec<_> =
            traits.filter_map(|it| self.filed.get(&it)).flatten().copied().collect();
        if places.is_empty() {
            return Cow::Borrowed(&self.unfiled);
        }
        places.extend(&self.unfiled);
        places.sort();
        places.dedup();
        Cow::Owned(places)
    }
}

/// What any fact within this one has among its [`wider_traits`].
fn own_traits(fact: Fact<'_>) -> Vec<Trait<'_>> {
    match fact {
        Fact::Path(pattern) => pattern.literals().map(|(at, it)| Trait::Segment(at, it)).collect(),
        Fact::Ip(network) => vec![Trait::Network(network.trunc())],
        Fact::Text(id, text) => match text.split_once('*').zip(text.rsplit_once('*')) {
            Some(((start, _), (_, end))) => vec![Trait::Starts(id, start), Trait::Ends(id, end)],
            None => vec![Trait::Is(id, text)],
        },
    }
}

fn wider_traits(fact: Fact<'_>) -> Vec<Trait<'_>> {
    match fact {
        Fact::Path(_) => own_traits(fact),
        Fact::Ip(network) => {
            successors(Some(network.trunc()), IpNet::supernet).map(Trait::Network).collect()
        }
        Fact::Text(id, text) => (0..=text.len())
            .filter_map(|at| text.split_at_checked(at))
            .flat_map(|(start, end)| [Trait::Starts(id, start), Trait::Ends(id, end)])
            .chain([Trait::Is(id, text)])
            .collect(),
    }
}
