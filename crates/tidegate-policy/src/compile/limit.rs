use std::time::Duration;

use tidegate_core::meter::Algorithm;

use super::{Context, attribute, matching::MATCHING, rule::KEYING, terms};
use crate::{
    Kind, Limit, PathPattern, Penalty, Rule, SyncMode,
    model::{Checked, Grammar, Node, Record, Shape, field, quoted, words},
    select::Measure,
};

pub(super) const LIMIT: Grammar = &[
    MATCHING,
    KEYING,
    terms::OF_LIMITS,
    terms::OF_ALL,
    &[
        field("algorithm", words!(algorithms()), "How the rate is counted."),
        field(
            "fair_by",
            attribute::SEVERAL,
            "Who shares the allowance equally when it runs short.",
        ),
        field("penalty", Shape::Record(PENALTY), "Ban a key that keeps being refused."),
        field("sync", words!(SYNC), "How instances share the count on Redis."),
        field("hold", Shape::Record(HOLD), "How long a slot taken over the API lasts."),
        field("overrides", Shape::List(&Shape::Record(terms::LIMIT_OVERRIDE)), terms::OVERRIDES),
    ],
];

const PENALTY: Grammar = &[&[
    field("after", Shape::Whole, "This many refusals by this rule lead to a ban. Default: 100."),
    field("within", Shape::Duration, "The time in which they are counted. Default: 10s."),
    field("ban", Shape::Duration, "The first term. Default: 1min."),
    field("max", Shape::Duration, "The longest term. Default: 1h."),
]];

const HOLD: Grammar = &[&[field("ttl", Shape::Duration, "Unless it is extended. Default: 60s.")]];
pub(super) const DEFAULT_HOLD: Duration = Duration::from_secs(60);

const SYNC: &[(&str, SyncMode)] =
    &[("exact", SyncMode::Exact), ("leased", SyncMode::Leased), ("instance", SyncMode::Instance)];

fn algorithms() -> [(&'static str, Algorithm); 5] {
    Algorithm::ALL.map(|algorithm| (algorithm.name(), algorithm))
}

impl<'n> Context<'n> {
    pub(super) fn limit(
        &mut self,
        name: &Node,
        record: Record<'n>,
        scope: &[PathPattern],
        calls_out: bool,
    ) -> Checked<(Kind, Measure)> {
        (record.at_most_one_of(&["rate", "concurrency"]))
            .map_err(|problem| problem.help("write two limits; a request must pass both"))?;
        let algorithm = if record.has("rate") {
            let usual = if calls_out { Algorithm::LeakyBucket } else { Algorithm::TokenBucket };
            Some(record.read_or("algorithm", |node| node.word(&algorithms()), usual)?)
        } else if record.has("concurrency") {
            None
        } else {
            return Err(name
                .problem(format!("{} has neither `rate` nor `concurrency`", quoted(name.name())))
                .help("add one, such as `rate: 50/s`"));
        };
        let hold_ttl = |node: &Node| node.record(HOLD)?.read_or("ttl", Node::period, DEFAULT_HOLD);
        let limit = Limit {
            algorithm,
            fair_by: record.read_or(
                "fair_by",
                |it| self.attribute_list(it, Some(scope)),
                vec![],
            )?,
            penalty: record.read("penalty", penalty)?,
            sync: record.read_or("sync", |node| node.word(SYNC), SyncMode::Exact)?,
            hold_ttl: record.read_or("hold", hold_ttl, DEFAULT_HOLD)?,
        };
        Ok((Kind::Limit(limit), algorithm.map_or(Measure::Concurrency, Measure::Rate)))
    }
}

/// A batch of allowance can be spent anywhere and at once, which some limits cannot allow.
pub(super) fn refuse_unleasable(record: Record<'_>, rule: &Rule) -> Checked<()> {
    let warms_up = rule.all_fields().any(|fields| fields.warm_up.is_some());
    let what = match rule.limit().filter(|it| it.sync == SyncMode::Leased).map(|it| it.algorithm) {
        Some(None) => "a limit on `concurrency`",
        Some(Some(Algorithm::LeakyBucket)) => "a leaky bucket's even spacing",
        Some(_) if warms_up => "a limit with `warm_up`",
        _ => return Ok(()),
    };
    Err(record.problem("sync", format!("{what} cannot be leased")).help("use `sync: exact`"))
}

fn penalty(node: &Node) -> Checked<Penalty> {
    let record = node.record(PENALTY)?;
    let ban = record.read_or("ban", Node::period, Duration::from_secs(60))?;
    let max = record.read_or("max", Node::period, ban.max(Duration::from_secs(3_600)))?;
    if max < ban {
        return Err(record.problem("max", "`max` is shorter than `ban`"));
    }
    Ok(Penalty {
        after: record.read_or("after", Node::count, 100)?,
        within: record.read_or("within", Node::period, Duration::from_secs(10))?,
        ban,
        max,
    })
}
