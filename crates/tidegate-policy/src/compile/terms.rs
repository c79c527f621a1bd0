//! The fields that an override can change, and `overrides` itself.

use std::{any::TypeId, ops::RangeInclusive, time::Duration};

use tidegate_core::{
    meter::{Algorithm, Meter, MeterError, MeterOptions},
    units::Rate,
};

use super::{
    Context, SWITCH,
    context::{MOST_OF_A_KIND, too_many},
    idle, limit,
    matching::{self, MATCHING},
    quota,
};
use crate::{
    Amount, AttrId, Clause, Cost, Fields, Matcher, Mode, OnExceed, OnStoreError, PathPattern,
    Statuses,
    model::{Checked, Field, Grammar, Node, Record, Shape, Tree, field, quoted, words},
    select::{Layers, Measure},
};

const COUNT: Shape = Shape::Either(&[Shape::Whole, Shape::Attribute]);
pub(super) const MODE: Shape = Shape::Either(&[words!(SWITCH), Shape::Share]);

pub(super) const OF_ALL: &[Field] = &[
    field("cost", COUNT, "What a request costs: a number, or an attribute that holds one."),
    field("mode", MODE, "`enforce`, `shadow`, or the share of keys for which it is enforced."),
    field("on_exceed", words!(ON_EXCEED), "What happens to the excess. Default: reject."),
    field("on_store_error", words!(ON_STORE_ERROR), "What happens while the store is away."),
    field("refund_on", Shape::List(&Shape::Text), "Statuses that give the charge back: 2xx, 503."),
    field("message", Shape::Text, "A sentence added to the refusal."),
];

pub(super) const OF_LIMITS: &[Field] = &[
    field("rate", Shape::Either(&[Shape::Rate, Shape::Attribute]), "The average, such as 50/s."),
    field("burst", Shape::Whole, "How many pass at once from rest. Default: the rate's count."),
    field("max_wait", Shape::Duration, "How long the excess may wait before it is refused."),
    field("warm_up", Shape::Duration, "After rest, the rate climbs from a third over this time."),
    field("concurrency", COUNT, "How many may be in progress, in place of `rate`."),
];

pub(super) const OF_QUOTAS: &[Field] = &[
    field("limit", COUNT, "The total in each period."),
    field("max_overage", Shape::Whole, "The ceiling of `on_exceed: overage`."),
    field("rollover", Shape::Flag, "Move what is unused to the next period, up to one `limit`."),
];

pub(super) const LIMIT_OVERRIDE: Grammar = &[MATCHING, OF_LIMITS, OF_ALL];
pub(super) const QUOTA_OVERRIDE: Grammar = &[MATCHING, OF_QUOTAS, OF_ALL];
pub(super) const OVERRIDES: &str = "Each field comes from the first that matches and sets it.";

const ON_EXCEED: &[(&str, OnExceed)] =
    &[("reject", OnExceed::Reject), ("degrade", OnExceed::Degrade), ("overage", OnExceed::Overage)];
const ON_STORE_ERROR: &[(&str, OnStoreError)] = &[
    ("local", OnStoreError::Local),
    ("allow", OnStoreError::Allow),
    ("reject", OnStoreError::Reject),
];

impl<'n> Context<'n> {
    pub(super) fn layers(
        &mut self,
        rule: Record<'n>,
        measure: Measure,
        scope: &[PathPattern],
        section_mode: Option<Mode>,
    ) -> Checked<Layers> {
        let mut own = self.fields(rule, measure, scope)?;
        own.mode = own.mode.or(section_mode);
        let (mut overrides, mut records) = (Vec::new(), Vec::new());
        let written = rule.get("overrides").map_or(&[][..], Node::optional_items);
        written
            .get(MOST_OF_A_KIND)
            .map_or(Ok(()), |extra| Err(too_many(extra, "overrides in a rule")))?;
        for node in written {
            let record = override_record(node, measure)?;
            let matcher = self.matcher(record, scope)?;
            let scope = [&matching::patterns(&matcher), scope].concat();
            let fields = self.fields(record, measure, &scope)?;
            refuse_split_allowance(record, &matcher, &fields, measure)?;
            overrides.push((matcher, fields));
            records.push(record);
        }
        if let Measure::Rate(algorithm) = measure {
            let layers = records.into_iter().zip(overrides.iter().map(|(_, fields)| fields));
            try_meters(algorithm, &layers.chain([(rule, &own)]).collect::<Vec<_>>())?;
        }
        Ok(Layers::new(measure, own, overrides, &self.attributes))
    }

    fn fields(
        &mut self,
        record: Record<'n>,
        measure: Measure,
        scope: &[PathPattern],
    ) -> Checked<Fields> {
        idle::in_layer(record, measure)?;
        let cost = record.read("cost", |node| self.amount(node, scope, Node::whole))?;
        let mut fields = Fields {
            cost: cost.map(|amount| match amount {
                Amount::Fixed(cost) => Cost::Fixed(cost),
                Amount::Attribute(id) => Cost::Attribute(id),
            }),
            mode: record.read("mode", mode)?,
            on_exceed: record.read("on_exceed", |node| node.word(ON_EXCEED))?,
            on_store_error: record.read("on_store_error", |node| node.word(ON_STORE_ERROR))?,
            refund_on: record.read("refund_on", statuses)?,
            message: record.read("message", Node::sentence)?,
            ..Fields::default()
        };
        let mut count = |name| record.read(name, |node| self.amount(node, scope, Node::whole));
        match measure {
            Measure::Quota => {
                fields.count = count("limit")?;
                fields.max_overage = record.read("max_overage", Node::whole)?;
                fields.rollover = record.read("rollover", Node::flag)?;
                return Ok(fields);
            }
            Measure::Concurrency => fields.count = count("concurrency")?,
            Measure::Rate(_) => {
                fields.rate = record.read("rate", |node| self.amount(node, scope, Node::parsed))?;
                fields.burst = record.read("burst", Node::whole)?;
                fields.warm_up = record.read("warm_up", Node::duration)?;
            }
        }
        fields.max_wait = record.read("max_wait", Node::duration)?;
        if fields.on_exceed == Some(OnExceed::Overage) {
            return Err(record.problem("on_exceed", "only a quota has overage"));
        }
        Ok(fields)
    }

    /// A number, or an attribute, whose table and default are then held to the same form.
    fn amount<T: 'static>(
        &mut self,
        node: &'n Node,
        scope: &[PathPattern],
        read: fn(&Node) -> Checked<T>,
    ) -> Checked<Amount<T>> {
        if !node.filled()?.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            return read(node).map(Amount::Fixed);
        }
        let id = self.attribute(node, Some(scope))?;
        if !self.checked_columns.insert((id, TypeId::of::<T>())) {
            return Ok(Amount::Attribute(id));
        }
        for value in self.attributes.known_values(id) {
            read(&Tree::Text(value.to_owned()).into()).map_err(|problem| {
                let name = quoted(node.name());
                node.problem(format!("in the table or the default of {name}, {}", problem.cause))
            })?;
        }
        Ok(Amount::Attribute(id))
    }
}

pub(super) fn mode(node: &Node) -> Checked<Mode> {
    if node.filled()?.starts_with(char::is_alphabetic) {
        node.word(SWITCH)
    } else {
        node.parsed().map(Mode::Share)
    }
}

fn statuses(node: &Node) -> Checked<Statuses> {
    let status = |item: &Node| -> Checked<RangeInclusive<u16>> {
        let text = item.filled()?.to_ascii_lowercase();
        let number = |digits: &str| text.replace("xx", digits).parse::<u16>().ok();
        (number("00").zip(number("99")))
            .filter(|(least, most)| text.len() == 3 && *least >= 100 && *most < 600)
            .map(|(least, most)| least..=most)
            .ok_or_else(|| item.problem("expected a status such as 503, or a class such as 2xx"))
    };
    Ok(Statuses(node.items().iter().map(status).collect::<Checked<_>>()?))
}

fn override_record(node: &Node, measure: Measure) -> Checked<Record<'_>> {
    let (whole_rule, grammar) = match measure {
        Measure::Quota => (quota::QUOTA, QUOTA_OVERRIDE),
        _ => (limit::LIMIT, LIMIT_OVERRIDE),
    };
    let record = node.record(grammar).map_err(|problem| match node.record(whole_rule) {
        Ok(_) => problem.help("an override cannot change this field; write another rule"),
        Err(_) => problem,
    })?;
    if !record.has("unless") {
        record.require("match", "{plan: pro}")?;
    }
    Ok(record)
}

/// One key has one counter, so its allowance cannot depend on where each request goes.
fn refuse_split_allowance(
    record: Record<'_>,
    matcher: &Matcher,
    fields: &Fields,
    measure: Measure,
) -> Checked<()> {
    let name = match measure {
        Measure::Rate(_) => "rate",
        Measure::Concurrency => "concurrency",
        Measure::Quota => "limit",
    };
    let mut tested = matcher.clauses().flat_map(Clause::conditions).map(|it| it.attribute());
    if record.has(name) && tested.any(|id| id == AttrId::PATH || id == AttrId::METHOD) {
        return Err(record
            .problem(
                name,
                format!("`{name}` cannot change by path or method: a key has one counter"),
            )
            .help("write another rule for these requests, or change their `cost`"));
    }
    if fields.mask() == 0 {
        let problem = record.node.problem("this override changes nothing that the rule has");
        return Err(problem.help(format!("add the fields that differ, such as `{name}`")));
    }
    Ok(())
}

/// Any layer's burst may meet any other's rate, so each is tried with the slowest.
fn try_meters(algorithm: Algorithm, layers: &[(Record<'_>, &Fields)]) -> Checked<()> {
    let rates = layers.iter().filter_map(|(_, fields)| match fields.rate? {
        Amount::Fixed(rate) => Some(rate),
        Amount::Attribute(_) => Rate::new(1, Duration::from_secs(1)).ok(),
    });
    let slowness = |rate: &Rate| if rate.count() == 0 { 0.0 } else { rate.per_second().recip() };
    let Some(slowest) = rates.max_by(|a, b| slowness(a).total_cmp(&slowness(b))) else {
        return Ok(());
    };
    for (record, Fields { burst, max_wait, warm_up, .. }) in layers {
        let options = MeterOptions { burst: *burst, max_wait: *max_wait, warm_up: *warm_up };
        Meter::new(algorithm, slowest, options).map_err(|error| match error {
            MeterError::NeedsBucket { option, .. } => record.problem(option, error),
            MeterError::LongWarmUp => record.problem("warm_up", error),
            _ => record.problem("burst", error),
        })?;
    }
    Ok(())
}
