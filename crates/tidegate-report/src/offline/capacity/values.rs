//! Slips between the values that conditions name and those in a customer table.

use std::collections::BTreeMap;

use ahash::AHashSet;
use tidegate_policy::{AttrId, Clause, Condition, Policy, Rule, Source, Table, nearest};

use super::Finding;
use crate::offline::wording;

/// A column with more values holds names, which are often alike, and not plans or tiers.
const MOST_KINDS: usize = 100;

pub(super) fn find(policy: &Policy, findings: &mut Vec<Finding>) {
    let mut named = BTreeMap::<AttrId, Vec<(&str, &Rule)>>::new();
    for rule in &policy.rules {
        let matchers = rule.overrides().map(|(matcher, _)| matcher).chain([&rule.matcher]);
        for condition in matchers.flat_map(|it| it.clauses()).flat_map(Clause::conditions) {
            if let Condition::Value(id, texts) = condition {
                named.entry(*id).or_default().extend(texts.exact().iter().map(|it| (&**it, rule)));
            }
        }
    }
    for (id, named) in named {
        let attribute = &policy.attributes[id];
        let is_listed =
            matches!(&attribute.source, Source::Lookup(it) if matches!(it.table, Table::File(_)));
        if !is_listed || attribute.secret {
            continue;
        }
        let cells = policy.attributes.known_values(id).map(|it| attribute.canonical(it.into()));
        let cells = Vec::from_iter(cells);
        let cells = Vec::from_iter(cells.iter().map(|it| &**it));
        let (name, known) = (&attribute.name, AHashSet::from_iter(cells.iter().copied()));
        let kinds = if cells.len() <= MOST_KINDS { &cells[..] } else { &[] };
        let mut warn = |rule, message: String, help: String| {
            let at = wording::place(policy, rule);
            findings.push(Finding::warning("unknown_value", at, message, help));
        };

        for (text, rule) in named.iter().filter(|(text, _)| !known.contains(text)) {
            let help = nearest(text, kinds.iter().copied())
                .map_or("check its spelling".to_owned(), |it| format!("did you mean `{it}`?"));
            warn(rule, format!("no row of the table has `{name}: {text}`"), help);
        }
        let is_meant = |cell: &str| {
            attribute.default.as_deref() == Some(cell) || named.iter().any(|it| it.0 == cell)
        };
        for cell in kinds.iter().filter(|cell| !is_meant(cell)) {
            let mut in_use = named.iter().filter(|(text, _)| known.contains(text));
            if let Some((text, rule)) = in_use.find(|(text, _)| is_slip(cell, text)) {
                let message = format!("the table has `{name}: {cell}`, which no condition names");
                warn(rule, message, format!("did you mean `{text}` in that row?"));
            }
        }
    }
}

/// One letter off. Values that differ in a digit or a sign, as `tier1` and `tier2` do, are meant to.
fn is_slip(cell: &str, text: &str) -> bool {
    let rest = |it: &str| it.replace(char::is_alphabetic, "");
    let shortest_word = text.split(|c: char| !c.is_alphabetic()).map(|it| it.chars().count()).min();
    shortest_word >= Some(3) && rest(cell) == rest(text) && strsim::osa_distance(cell, text) == 1
}
