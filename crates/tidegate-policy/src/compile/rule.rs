//! What limits and quotas have in common.

use super::{Context, attribute, context::named, idle, limit, matching, quota};
use crate::{
    IfMissing, Mode, Rule, RuleId, RuleSet, Section,
    model::{Checked, Field, Node, Shape, field, quoted, words},
    select::Measure,
};

pub(super) const LIMITS: &[Field] = &[field(
    "limits",
    Shape::Open(&[], &Shape::Record(limit::LIMIT)),
    "Rates and numbers in progress, by name.",
)];

pub(super) const QUOTAS: &[Field] = &[field(
    "quotas",
    Shape::Open(&[], &Shape::Record(quota::QUOTA)),
    "Totals for each calendar period, by name.",
)];

pub(super) const KEYING: &[Field] = &[
    field("key", attribute::SEVERAL, "What gets a counter each. Default: one counter for all."),
    field("if_missing", words!(IF_MISSING), "What happens to a request that lacks the key."),
    field("max_keys", Shape::Whole, "The most keys with a counter of their own."),
];

const IF_MISSING: &[(&str, IfMissing)] =
    &[("ip", IfMissing::Ip), ("skip", IfMissing::Skip), ("reject", IfMissing::Reject)];

pub(super) const DEFAULT_MAX_KEYS: u64 = 10_000_000;

impl<'n> Context<'n> {
    /// Compiles one section's rules. `mode` is the section's own, if it has one.
    pub(super) fn rules(
        &mut self,
        limits: Option<&'n Node>,
        quotas: Option<&'n Node>,
        section: Section,
        mode: Option<Mode>,
    ) -> Checked<RuleSet> {
        let first = self.rules.len();
        for (entries, is_quota) in [(named(limits)?, false), (named(quotas)?, true)] {
            for (name, node) in entries {
                let rule = self.rule(name, node, is_quota, section, mode)?;
                self.refuse_blind_doors(name, &rule)?;
                self.rules.push(rule);
            }
        }
        let rules: Vec<_> = self.rules[first..].iter().map(|it| (it.id, &it.matcher)).collect();
        Ok(RuleSet::new(&rules, &self.attributes))
    }

    fn rule(
        &mut self,
        name: &'n Node,
        node: &'n Node,
        is_quota: bool,
        section: Section,
        mode: Option<Mode>,
    ) -> Checked<Rule> {
        if !self.rule_names.insert(name.name()) {
            let problem = name.problem(format!("another rule is named {}", quoted(name.name())));
            return Err(problem.help("names are unique across the file, since refusals cite them"));
        }
        let record = node.record(if is_quota { quota::QUOTA } else { limit::LIMIT })?;
        let matcher = self.matcher(record, &[])?;
        let scope = matching::patterns(&matcher);
        let calls_out = matches!(section, Section::Downstream(_) | Section::DownstreamDegraded(_));
        let (kind, measure) = match is_quota {
            true => (self.quota(record, &scope)?, Measure::Quota),
            false => self.limit(name, record, &scope, calls_out)?,
        };
        let if_missing = if is_quota { IfMissing::Reject } else { IfMissing::Ip };
        let rule = Rule {
            id: RuleId(self.rules.len() as u32),
            name: name.name().into(),
            key: record.read_or("key", |it| self.attribute_list(it, Some(&scope)), Vec::new())?,
            if_missing: record.read_or("if_missing", |node| node.word(IF_MISSING), if_missing)?,
            max_keys: record.read_or("max_keys", Node::count, DEFAULT_MAX_KEYS)?,
            follows_switch: !is_quota && !calls_out,
            layers: self.layers(record, measure, &scope, mode)?,
            section,
            matcher,
            kind,
        };
        idle::in_rule(record, &rule)?;
        limit::refuse_unleasable(record, &rule)?;
        Ok(rule)
    }
}
