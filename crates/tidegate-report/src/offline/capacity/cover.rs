//! Which rules, between them, stand in the way of every request.

use std::cell::Cell;

use tidegate_policy::{Clause, Cost, Fields, Policy, Rule};

use super::{
    index::Index,
    region::Region,
    target::{Target, is_shadowed},
};

/// How many exceptions to exceptions are followed, and how many steps one search may take. A search
/// that is cut short finds no cover, which errs on the safe side.
const DEEPEST: usize = 8;
const MOST_STEPS: u32 = 200_000;

/// A rule that holds back the requests that it matches, except those in its holes.
pub(super) struct Guard<'p> {
    pub rule: &'p Rule,
    /// What it adds to the worst case.
    pub most: u64,
    holes: Vec<&'p Clause>,
}

impl<'p> Guard<'p> {
    /// The rule as a guard, or the reason why it holds nothing back for certain.
    pub fn new(policy: &Policy, rule: &'p Rule) -> Result<Self, &'static str> {
        let frees = |fields: &Fields| match fields.cost {
            _ if is_shadowed(fields) => Some("it is not fully enforced"),
            Some(Cost::Fixed(0)) => Some("its cost is 0"),
            Some(Cost::Attribute(id))
                if policy.attributes.known_values(id).any(|it| it.trim() == "0") =>
            {
                Some("its cost can be 0")
            }
            _ => None,
        };
        frees(rule.fields()).map_or(Ok(()), Err)?;
        let mut holes: Vec<_> = rule.matcher.unless().iter().collect();
        for (matcher, fields) in rule.overrides() {
            if let Some(reason) = frees(fields) {
                holes.extend(matcher.any_of().ok_or(reason)?);
            }
        }
        Ok(Self { rule, most: 0, holes })
    }

    /// Whether it holds back every request in `region`.
    pub fn holds_all(&self, region: &Region<'p>) -> bool {
        region.is_matched_by(&self.rule.matcher)
            && self.holes.iter().all(|hole| region.meeting(hole).is_empty())
    }
}

/// A search for guards that together hold back every request of some regions.
pub(super) struct Search<'s, 'p> {
    target: &'s Target<'p>,
    /// Cheapest first.
    guards: Vec<&'s Guard<'p>>,
    index: Index<'p>,
    /// The guards of the degraded path, for a guard's excess that goes on to the same backends.
    behind: Option<Box<Self>>,
    steps: Cell<u32>,
}

type Chosen<'s, 'p> = Vec<&'s Guard<'p>>;

impl<'s, 'p> Search<'s, 'p> {
    pub fn new(target: &'s Target<'p>, guards: &'s [Guard<'p>], behind: &'s [Guard<'p>]) -> Self {
        let among = |guards: &'s [Guard<'p>], behind| {
            let mut guards = Vec::from_iter(guards);
            guards.sort_by_key(|guard| guard.most);
            let index = Index::of(guards.iter().map(|guard| &guard.rule.matcher));
            Self { target, guards, index, behind, steps: Cell::new(0) }
        };
        among(guards, Some(Box::new(among(behind, None))))
    }

    /// The guards with the smallest sum that was found, or requests that none holds back.
    pub fn cover(&self, regions: &[Region<'p>]) -> Result<Chosen<'s, 'p>, Region<'p>> {
        let starting_with = |mut chosen: Chosen<'s, 'p>| {
            self.steps.set(0);
            let mut regions = regions.iter().filter(|region| !self.target.is_spared(region));
            regions.try_for_each(|region| self.extend(region, &mut chosen, &mut Vec::new()))?;
            Ok(chosen)
        };
        let sum =
            |chosen: &Chosen<'_, '_>| chosen.iter().map(|it| u128::from(it.most)).sum::<u128>();
        // The tightest rule for each part can add up to more than one rule over all of them.
        let wide = (regions.get(1).into_iter().flat_map(|region| self.matching(region)))
            .filter(|guard| regions.iter().all(|it| it.is_matched_by(&guard.rule.matcher)))
            .take(DEEPEST)
            .filter_map(|guard| starting_with(vec![guard]).ok());
        let by_parts = starting_with(Vec::new())?;
        Ok(wide.fold(by_parts, |best, other| std::cmp::min_by_key(best, other, sum)))
    }

    /// The guards whose `match` takes all of `region`, cheapest first.
    fn matching(&self, region: &Region<'p>) -> Chosen<'s, 'p> {
        let places = self.index.around(region);
        let guards = places.iter().map(|place| self.guards[*place]);
        guards.filter(|guard| region.is_matched_by(&guard.rule.matcher)).collect()
    }

    /// Adds to `chosen` what it takes to cover `region` without the guards whose hole it is.
    fn extend(
        &self,
        region: &Region<'p>,
        chosen: &mut Chosen<'s, 'p>,
        passed: &mut Chosen<'s, 'p>,
    ) -> Result<(), Region<'p>> {
        let has = |list: &Chosen<'_, '_>, guard: &Guard<'_>| {
            list.iter().any(|it| it.rule.id == guard.rule.id)
        };
        let mut choices = self.matching(region);
        choices.retain(|guard| !has(passed, guard));
        choices.sort_by_key(|guard| !has(chosen, guard));

        let mut uncovered = None;
        for guard in choices {
            if self.steps.replace(self.steps.get() + 1) > MOST_STEPS || passed.len() > DEEPEST {
                break;
            }
            let before = chosen.len();
            if !has(chosen, guard) {
                chosen.push(guard);
            }
            passed.push(guard);
            let holes = guard.holes.iter().flat_map(|hole| region.meeting(hole));
            let covered = (holes.filter(|hole| !self.target.is_spared(hole)))
                .try_for_each(|hole| self.extend(&hole, chosen, passed))
                .and_then(|()| self.extend_behind(guard, region, chosen));
            passed.pop();
            match covered {
                Ok(()) => return Ok(()),
                Err(part) => uncovered = uncovered.or(Some(part)),
            }
            chosen.truncate(before);
        }
        Err(uncovered.unwrap_or_else(|| region.clone()))
    }

    fn extend_behind(
        &self,
        guard: &Guard<'p>,
        region: &Region<'p>,
        chosen: &mut Chosen<'s, 'p>,
    ) -> Result<(), Region<'p>> {
        match &self.behind {
            _ if !self.target.takes_excess_of(guard.rule) => Ok(()),
            Some(behind) => behind.extend(region, chosen, &mut Vec::new()),
            None => Err(region.clone()),
        }
    }
}
