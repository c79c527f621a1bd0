//! What services and downstreams have in common.

use std::{path::Path, time::Duration};

use tidegate_core::units::Share;

use super::{Context, address, idle, rule, service};
use crate::{
    Backend, Breaker, Degraded, FixedResponse, Mode, Retry, Section, Upstream,
    model::{Checked, Field, Grammar, Node, Record, Shape, field},
};

const BACKENDS: Field =
    field("backends", Shape::List(&Shape::Text), "The servers: http://, https:// or h2c:// URLs.");
const RESPOND: Field =
    field("respond", Shape::Record(RESPONSE), "A fixed answer, in place of `backends`.");

pub(super) const UPSTREAM: &[Field] = &[
    BACKENDS,
    RESPOND,
    field("timeout", Shape::Duration, "How long the response's head may take. Default: 30s."),
    field("connect_timeout", Shape::Duration, "How long connecting may take. Default: 2s."),
    field("ca_file", Shape::Text, "A PEM file of authorities to trust for these backends."),
    field("preserve_host", Shape::Flag, "Pass the client's Host on, not the backend's own name."),
    field("capacity", Shape::Record(service::CAPACITY), "Facts for `tidegate check`."),
    field("breaker", Shape::Record(BREAKER), "Leave a failing backend alone. `{}` will do."),
    field("retry", Shape::Record(RETRY), "Try again what is safe to repeat. `{}` will do."),
    field("degraded", Shape::Record(DEGRADED), "The cheaper path."),
    field("fallback", Shape::Record(RESPONSE), "The fixed answer when all else failed."),
];

const DEGRADED: Grammar = &[&[BACKENDS, RESPOND], rule::LIMITS];

const RESPONSE: Grammar = &[&[
    field("status", Shape::Whole, "The status. Default: 200, or 503 for a fallback."),
    field("body", Shape::Text, "The body."),
    field("file", Shape::Text, "A file that holds the body."),
    field("content_type", Shape::Text, "Default: by the file's ending or the body's start."),
]];

const BREAKER: Grammar = &[&[
    field("failure_rate", Shape::Share, "The share of failed calls that opens it. Default: 50%."),
    field("slow_call", Shape::Duration, "A call that takes longer counts as failed."),
    field("min_calls", Shape::Whole, "The fewest calls that are judged. Default: 20."),
    field("window", Shape::Duration, "How far back calls are counted. Default: 10s."),
    field("open_for", Shape::Duration, "How long it stays open before it probes. Default: 5s."),
    field("probes", Shape::Whole, "How many calls must succeed to close it. Default: 3."),
]];

const RETRY: Grammar = &[&[
    field("attempts", Shape::Whole, "The most tries, the first included. Default: 2."),
    field("budget", Shape::Share, "The most retries, as a share of requests. Default: 10%."),
]];

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";

impl<'n> Context<'n> {
    /// `degraded` is the section of the degraded path's limits, and `mode` their default.
    pub(super) fn upstream(
        &mut self,
        record: Record<'n>,
        degraded: Section,
        mode: Option<Mode>,
    ) -> Checked<Upstream> {
        let (backends, respond) = self.destination(record)?;
        // A third party, or a server whose certificate is checked, expects its own name.
        let is_ours = matches!(degraded, Section::ServiceDegraded(_));
        let keeps_host = is_ours && !backends.iter().all(|backend| backend.tls);
        let seconds = Duration::from_secs;
        let upstream = Upstream {
            timeout: record.read_or("timeout", Node::period, seconds(30))?,
            connect_timeout: record.read_or("connect_timeout", Node::period, seconds(2))?,
            ca_file: record.read("ca_file", |node| self.file(node))?,
            preserve_host: record.read_or("preserve_host", Node::flag, keeps_host)?,
            capacity: service::capacity(record.get("capacity"))?,
            breaker: record.read("breaker", breaker)?,
            retry: record.read("retry", retry)?,
            degraded: record.read("degraded", |node| self.degraded(node, degraded, mode))?,
            fallback: record.read("fallback", |node| self.response(node, 503))?,
            backends,
            respond,
        };
        idle::in_upstream(record, &upstream).map(|()| upstream)
    }

    fn destination(
        &mut self,
        record: Record<'n>,
    ) -> Checked<(Vec<Backend>, Option<FixedResponse>)> {
        record.at_most_one_of(&["backends", "respond"])?;
        let backends =
            record.read_or("backends", |node| node.each(address::backend), Vec::new())?;
        Ok((backends, record.read("respond", |node| self.response(node, 200))?))
    }

    fn degraded(
        &mut self,
        node: &'n Node,
        section: Section,
        mode: Option<Mode>,
    ) -> Checked<Degraded> {
        let record = node.record(DEGRADED)?;
        let (backends, respond) = self.destination(record)?;
        let rule_set = self.rules(record.get("limits"), None, section, mode)?;
        Ok(Degraded { backends, respond, rule_set })
    }

    fn response(&mut self, node: &Node, default_status: u16) -> Checked<FixedResponse> {
        let record = node.record(RESPONSE)?;
        record.at_most_one_of(&["body", "file"])?;
        let (body, usual_type) = match record.get("file") {
            Some(file) => (self.file_bytes(file)?, type_of_file(file.name())),
            None => {
                let body = record.read_or("body", Node::text, "")?;
                (body.as_bytes().to_vec(), type_of_text(body))
            }
        };
        let content_type = record.read_or("content_type", Node::filled, usual_type)?;
        if !content_type.contains('/') || !content_type.bytes().all(|it| matches!(it, b' '..=b'~'))
        {
            return Err(record.problem("content_type", "expected a type such as `text/html`"));
        }
        Ok(FixedResponse {
            status: record.read_or("status", |node| node.between(200, 599), default_status)?,
            content_type: content_type.into(),
            body: body.into(),
        })
    }
}

fn type_of_file(name: &str) -> &'static str {
    let ending = Path::new(name).extension().unwrap_or_default().to_ascii_lowercase();
    match ending.to_str() {
        Some("html" | "htm") => HTML,
        Some("json") => JSON,
        Some("xml") => "application/xml",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => PLAIN_TEXT,
    }
}

fn type_of_text(body: &str) -> &'static str {
    let body = body.trim();
    match (body.chars().next(), body.chars().next_back()) {
        (Some('{'), Some('}')) | (Some('['), Some(']')) => JSON,
        (Some('<'), Some('>')) => HTML,
        _ => PLAIN_TEXT,
    }
}

fn breaker(node: &Node) -> Checked<Breaker> {
    let record = node.record(BREAKER)?;
    let failure_rate = record.read_or("failure_rate", Node::parsed, Share::percent(50))?;
    if failure_rate == Share::percent(0) {
        return Err(record.problem("failure_rate", "at 0% the breaker would never close"));
    }
    Ok(Breaker {
        failure_rate,
        slow_call: record.read("slow_call", Node::period)?,
        min_calls: record.read_or("min_calls", |node| node.between(1, 1_000_000), 20)?,
        window: record.read_or("window", Node::period, Duration::from_secs(10))?,
        open_for: record.read_or("open_for", Node::period, Duration::from_secs(5))?,
        probes: record.read_or("probes", |node| node.between(1, 1_000), 3)?,
    })
}

fn retry(node: &Node) -> Checked<Retry> {
    let record = node.record(RETRY)?;
    Ok(Retry {
        attempts: record.read_or("attempts", |node| node.between(1, 10), 2)?,
        budget: record.read_or("budget", Node::parsed, Share::percent(10))?,
    })
}
