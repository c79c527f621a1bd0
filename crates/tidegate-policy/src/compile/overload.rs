use tidegate_core::units::{Share, parse_duration};

use super::{Context, SWITCH, attribute};
use crate::{
    Matcher, Mode, Overload, PathPattern, Signals, Step, StepAction,
    model::{Checked, Grammar, Node, Shape, field, quoted, words},
};

pub(super) const OVERLOAD: Grammar = &[&[
    field("signals", Shape::Open(SIGNALS, &Shape::Text), "The marks that mean pressure."),
    field("steps", Shape::List(&Shape::Record(STEP)), "What is given up under pressure, in order."),
    field("fair_by", attribute::SEVERAL, "Who shares the queue equally."),
    field("max_wait", Shape::Duration, "The longest wait in the queue. Default: by the latency."),
    field("mode", words!(SWITCH), "`shadow` counts without refusing."),
]];

const SIGNALS: Grammar = &[&[
    field("queue_depth", Shape::Share, "How full the queue is."),
    field("p99_latency", Shape::Duration, "The backends' 99th percentile."),
    field("connection_wait", Shape::Duration, "The wait for a connection to a backend."),
]];

const STEP: Grammar = &[&[
    field("shed", Shape::Match, "Refuse these requests."),
    field("degrade", Shape::Match, "Send these down the degraded path."),
]];

impl<'n> Context<'n> {
    pub(super) fn overload(&mut self, node: &'n Node, scope: &[PathPattern]) -> Checked<Overload> {
        let record = node.record(OVERLOAD)?;
        let steps = record.get("steps").map_or(&[][..], Node::optional_items);
        Ok(Overload {
            mode: record.read_or("mode", |node| node.word(SWITCH), Mode::Enforce)?,
            signals: record.read_or("signals", signals, Signals::default())?,
            steps: steps.iter().map(|step| self.step(step, scope)).collect::<Checked<_>>()?,
            fair_by: record.read_or(
                "fair_by",
                |it| self.attribute_list(it, Some(scope)),
                vec![],
            )?,
            max_wait: record.read("max_wait", Node::duration)?,
        })
    }

    fn step(&mut self, node: &'n Node, scope: &[PathPattern]) -> Checked<Step> {
        let record = node.record(STEP)?;
        record.at_most_one_of(&["shed", "degrade"])?;
        let (action, which) = match record.get("degrade") {
            Some(which) => (StepAction::Degrade, which),
            None => (StepAction::Shed, record.require("shed", "{path: /export}")?),
        };
        Ok(Step { action, matcher: Matcher::new(Some(self.clauses(which, scope)?), Vec::new()) })
    }
}

fn signals(node: &Node) -> Checked<Signals> {
    let mut signals = Signals::default();
    for (name, mark) in node.entries()? {
        if reported_mark(mark).is_ok_and(|at| at == 0.0) {
            return Err(mark.problem("a mark of zero is always reached, so it would shed for ever"));
        }
        match name.name() {
            "queue_depth" => signals.queue_depth = Some(mark.parsed()?),
            "p99_latency" => signals.p99_latency = Some(mark.period()?),
            "connection_wait" => signals.connection_wait = Some(mark.period()?),
            _ => signals.reported.push((reported_name(name)?.into(), reported_mark(mark)?)),
        }
    }
    Ok(signals)
}

/// Any name will do, except a slip for a built-in one, which no backend would ever report.
fn reported_name(node: &Node) -> Checked<&str> {
    let name = node.name();
    let mut built_in = SIGNALS[0].iter().map(|field| field.name);
    let problem = node.problem(format!("unknown signal {}", quoted(name)));
    match built_in.find(|known| strsim::osa_distance(known, name) <= 2) {
        Some(known) if !name.starts_with("p9") || name.starts_with("p99_") => {
            Err(problem.help(format!("did you mean `{known}`?")))
        }
        _ if !attribute::is_token(name) => Err(problem.help("use letters, digits, `_` and `-`")),
        _ => Ok(name),
    }
}

fn reported_mark(node: &Node) -> Checked<f64> {
    match node.filled()? {
        text if text.ends_with('%') => node.parsed().map(Share::fraction),
        text => parse_duration(text).map(|it| it.as_secs_f64()).or_else(|_| node.positive()),
    }
}
