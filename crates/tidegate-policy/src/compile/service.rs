//! `services` and `downstreams`, and the `capacity` of either.

use std::time::Duration;

use tidegate_core::units::{Rate, Share};

use super::{
    Context, attribute,
    context::{NOTHING, named},
    listener::{self, Access},
    matching::{self, MATCHING},
    overload, rule, terms,
    upstream::UPSTREAM,
};
use crate::{
    Budget, Capacity, Downstream, Idempotency, PathPattern, Section, Service,
    model::{Checked, Grammar, Node, Shape, field, quoted, words},
};

pub(super) const SERVICES: Shape = Shape::Open(&[], &Shape::Record(SERVICE));
pub(super) const DOWNSTREAMS: Shape = Shape::Open(&[], &Shape::Record(DOWNSTREAM));

const SERVICE: Grammar = &[
    MATCHING,
    UPSTREAM,
    &[
        field("overload", Shape::Record(overload::OVERLOAD), "Keep to what the backends can bear."),
        field("idempotency", Shape::Record(IDEMPOTENCY), "Replay a repeated Idempotency-Key."),
    ],
];

const DOWNSTREAM: Grammar = &[
    UPSTREAM,
    rule::LIMITS,
    rule::QUOTAS,
    listener::PORT,
    listener::TOKEN,
    &[field("mode", terms::MODE, "The mode of its rules, unless they have their own.")],
];

const IDEMPOTENCY: Grammar = &[&[
    field("key", attribute::SEVERAL, "Whose key it is, besides the request's credentials."),
    field("ttl", Shape::Duration, "How long a response is kept. Default: 24h."),
    field("max_response", Shape::Size, "The largest body that is kept. Default: 256KiB."),
    field("max_keys", Shape::Whole, "The most responses that are kept. Default: 1000000."),
]];

pub(super) const CAPACITY: Grammar = &[&[
    field("knee", Shape::Rate, "The load at which latency turns up, for all backends together."),
    field("contract", Shape::Rate, "The rate that was agreed."),
    field("budget", Shape::Record(BUDGET), "The money that may be spent."),
    field("headroom", Shape::Share, "The share that is kept free. Default: 20%."),
    field("instances", Shape::Whole, "The most Tidegate instances that will run. Default: 1."),
]];

const BUDGET: Grammar = &[&[
    field("amount", Shape::Number, "How much may be spent."),
    field("per", Shape::Either(&[words!(HOURS_IN), Shape::Duration]), "In how long."),
    field("price", Shape::Number, "What one call costs."),
]];

const HOURS_IN: &[(&str, u64)] =
    &[("hour", 1), ("day", 24), ("week", 7 * 24), ("month", 31 * 24), ("year", 366 * 24)];

impl<'n> Context<'n> {
    pub(super) fn services(&mut self, section: Option<&'n Node>) -> Checked<Vec<Service>> {
        let service = |(index, (name, node)): (usize, &'n (Node, Node))| {
            let record = node.record(SERVICE)?;
            let matcher = self.matcher(record, &[])?;
            let scope = matching::patterns(&matcher);
            Ok(Service {
                name: name.name().into(),
                upstream: self.upstream(record, Section::ServiceDegraded(index), None)?,
                overload: record.read("overload", |node| self.overload(node, &scope))?,
                idempotency: record.read("idempotency", |node| self.idempotency(node, &scope))?,
                matcher,
            })
        };
        named(section)?.iter().enumerate().map(service).collect()
    }

    pub(super) fn downstreams(&mut self, section: Option<&'n Node>) -> Checked<Vec<Downstream>> {
        let downstream = |(index, (name, node)): (usize, &'n (Node, Node))| {
            let record = node.record(DOWNSTREAM)?;
            let mode = record.read("mode", terms::mode)?;
            let (limits, quotas) = (record.get("limits"), record.get("quotas"));
            let rule_set = self.rules(limits, quotas, Section::Downstream(index), mode)?;
            let upstream = self.upstream(record, Section::DownstreamDegraded(index), mode)?;
            if record.has("listen") && !upstream.has_destination() {
                record.require("backends", "\"https://api.example.com\"")?;
            }
            if !record.has("listen") {
                let port: Vec<_> =
                    listener::PORT.iter().chain(listener::TOKEN).map(|it| it.name).collect();
                record.refuse_idle(&port, "it is for the downstream's own port; add `listen`")?;
            }
            let listener = |_| self.listener(name.name(), record, 0, Access::NeedsGuard);
            Ok(Downstream {
                name: name.name().into(),
                listener: record.read("listen", listener)?,
                mode: mode.unwrap_or_default(),
                rule_set,
                upstream,
            })
        };
        named(section)?.iter().enumerate().map(downstream).collect()
    }

    fn idempotency(&mut self, node: &'n Node, scope: &[PathPattern]) -> Checked<Idempotency> {
        let record = node.record(IDEMPOTENCY)?;
        Ok(Idempotency {
            key: record.read_or("key", |it| self.attribute_list(it, Some(scope)), Vec::new())?,
            ttl: record.read_or("ttl", Node::period, Duration::from_secs(86_400))?,
            max_response: record.read_or("max_response", Node::size, 256 << 10)?,
            max_keys: record.read_or("max_keys", Node::count, 1_000_000)?,
        })
    }
}

/// Behind the gateway, every service needs somewhere to send its requests.
pub(super) fn require_destinations(section: Option<&Node>, services: &[Service]) -> Checked<()> {
    match named(section)?.iter().zip(services).find(|(_, it)| !it.upstream.has_destination()) {
        Some(((name, _), _)) => Err(name
            .problem(format!(
                "the gateway has nowhere to send requests for {}",
                quoted(name.name())
            ))
            .help("add `backends: [\"http://127.0.0.1:3000\"]` or `respond: {status: 200}`")),
        None => Ok(()),
    }
}

pub(super) fn capacity(node: Option<&Node>) -> Checked<Capacity> {
    let record = node.unwrap_or(&NOTHING).record(CAPACITY)?;
    let rate = |node: &Node| {
        Some(node.parsed::<Rate>()?)
            .filter(|rate| rate.count() > 0)
            .ok_or_else(|| node.problem("a capacity cannot be zero"))
    };
    let headroom = record.read_or("headroom", Node::parsed, Share::percent(20))?;
    if headroom == Share::percent(100) {
        return Err(record.problem("headroom", "a headroom of 100% leaves nothing to use"));
    }
    Ok(Capacity {
        knee: record.read("knee", rate)?,
        contract: record.read("contract", rate)?,
        budget: record.read("budget", budget)?,
        headroom,
        instances: record.read_or("instances", |node| node.between(1, 1_000_000), 1)?,
    })
}

fn budget(node: &Node) -> Checked<Budget> {
    let record = node.record(BUDGET)?;
    let per = match record.require("per", "month")? {
        length if length.filled()?.starts_with(|c: char| c.is_ascii_digit()) => length.period()?,
        word => Duration::from_secs(word.word(HOURS_IN)? * 3_600),
    };
    Ok(Budget {
        amount: record.require("amount", "500")?.positive()?,
        price: record.require("price", "0.002")?.positive()?,
        per,
    })
}
