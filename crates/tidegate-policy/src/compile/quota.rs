use jiff::tz::{self, TimeZone};
use tidegate_core::calendar::Anchor;

use super::{Context, limit::DEFAULT_HOLD, matching::MATCHING, rule::KEYING, terms};
use crate::{
    Hold, Kind, OnExpiry, PathPattern, Period, Quota,
    model::{Checked, Grammar, Node, Record, Shape, field, nearest, quoted, words},
};

pub(super) const QUOTA: Grammar = &[
    MATCHING,
    KEYING,
    terms::OF_QUOTAS,
    terms::OF_ALL,
    &[
        field("period", words!(PERIODS), "How often the total starts afresh."),
        field("timezone", Shape::Text, "Whose calendar, such as Asia/Shanghai. Default: UTC."),
        field("anchor", Shape::Attribute, "Holds the date on which a key's periods start."),
        field("count_on", Shape::List(&words!(COUNT_ON)), "Which requests are charged."),
        field("hold", Shape::Record(HOLD), "Reserve the cost, and settle it at its true value."),
        field("overrides", Shape::List(&Shape::Record(terms::QUOTA_OVERRIDE)), terms::OVERRIDES),
    ],
];

const HOLD: Grammar = &[&[
    field("ttl", Shape::Duration, "How long it lasts unless extended. Default: 60s."),
    field("on_expiry", words!(ON_EXPIRY), "What happens if nobody settles it. Default: charge."),
]];

const PERIODS: &[(&str, Period)] = &[
    ("hour", Period::Hour),
    ("day", Period::Day),
    ("week", Period::Week),
    ("month", Period::Month),
    ("year", Period::Year),
    ("never", Period::Never),
];
const COUNT_ON: &[(&str, bool)] = &[("accepted", false), ("rejected", true)];
const ON_EXPIRY: &[(&str, OnExpiry)] =
    &[("charge", OnExpiry::Charge), ("release", OnExpiry::Release)];

impl<'n> Context<'n> {
    pub(super) fn quota(&mut self, record: Record<'n>, scope: &[PathPattern]) -> Checked<Kind> {
        record.require("limit", "500")?;
        let quota = Quota {
            period: record.require("period", "month")?.word(PERIODS)?,
            timezone: record.read_or("timezone", timezone, TimeZone::UTC)?,
            anchor: record.read("anchor", |node| self.attribute(node, Some(scope)))?,
            count_rejected: record.read_or("count_on", counts_rejected, false)?,
            hold: record.read("hold", hold)?,
        };
        let anchor = quota.anchor.filter(|_| quota.period != Period::Never);
        for date in anchor.into_iter().flat_map(|id| self.attributes.known_values(id)) {
            Anchor::parse(date, quota.period, &quota.timezone).ok_or_else(|| {
                let cause =
                    format!("in the anchor's table or default, {} is not a date", quoted(date));
                record.problem("anchor", cause).help("write the year first, as in 2027-03-04")
            })?;
        }
        Ok(Kind::Quota(quota))
    }
}

fn timezone(node: &Node) -> Checked<TimeZone> {
    let name = node.filled()?;
    let by_offset = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    let is_offset = name.starts_with(['+', '-']);
    let zone = if is_offset { by_offset } else { TimeZone::get(name) };
    zone.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let zones: Vec<_> = tz::db().available().map(|zone| zone.to_string()).collect();
        let problem = node.problem(format!("unknown time zone {}", quoted(name)));
        match nearest(name, zones.iter().map(String::as_str).filter(|zone| zone.contains('/'))) {
            Some(zone) => problem.help(format!("did you mean `{zone}`?")),
            None => problem.help("write a name such as `Asia/Shanghai`, or an offset: \"+08:00\""),
        }
    })
}

fn counts_rejected(node: &Node) -> Checked<bool> {
    let rejected = node.each(|item| item.word(COUNT_ON))?;
    if !rejected.contains(&false) {
        let problem = node.problem("accepted requests always count");
        return Err(problem.help("write `[accepted, rejected]`"));
    }
    Ok(rejected.contains(&true))
}

fn hold(node: &Node) -> Checked<Hold> {
    let record = node.record(HOLD)?;
    Ok(Hold {
        ttl: record.read_or("ttl", Node::period, DEFAULT_HOLD)?,
        on_expiry: record.read_or("on_expiry", |node| node.word(ON_EXPIRY), OnExpiry::Charge)?,
    })
}
