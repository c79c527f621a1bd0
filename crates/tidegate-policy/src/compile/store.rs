use std::time::Duration;

use super::{Context, context::NOTHING};
use crate::{
    Redis, Secret, Store,
    model::{Checked, Grammar, Node, Record, Shape, field},
};

pub(super) const STORE: Grammar = &[&[
    field("path", Shape::Text, "The data folder. Default: tidegate-data."),
    field("redis", Shape::List(&Shape::Text), "The Redis or Valkey that a fleet shares."),
    field("prefix", Shape::Text, "What every Redis key starts with. Default: tidegate."),
    field("timeout", Shape::Duration, "How long a request waits for Redis. Default: 100ms."),
    field("tls", Shape::Record(TLS), "Files for a `rediss://` address."),
]];

const TLS: Grammar = &[&[
    field("ca", Shape::Text, "A PEM file of authorities to trust."),
    field("cert", Shape::Text, "A PEM file with the certificate to present."),
    field("key", Shape::Text, "A PEM file with that certificate's key."),
]];

const SCHEMES: [&str; 4] = ["redis", "rediss", "redis+sentinel", "rediss+sentinel"];

impl Context<'_> {
    pub(super) fn store(&mut self, node: Option<&Node>) -> Checked<Store> {
        let record = node.unwrap_or(&NOTHING).record(STORE)?;
        if !record.has("redis") {
            record.refuse_idle(&["prefix", "timeout", "tls"], "it is for `redis`; add that")?;
        }
        Ok(Store {
            path: self.resolve(record.read_or("path", Node::filled, "tidegate-data")?),
            redis: record.read("redis", |urls| self.redis(record, urls))?,
        })
    }

    fn redis(&mut self, store: Record<'_>, urls: &Node) -> Checked<Redis> {
        let urls = urls.each(url)?;
        let tls = store.get("tls").unwrap_or(&NOTHING).record(TLS)?;
        if store.has("tls") && !urls.iter().all(|url| url.expose().starts_with("rediss")) {
            return Err(store
                .problem("tls", "the address does not speak TLS")
                .help("use `rediss://`"));
        }
        if tls.has("cert") || tls.has("key") {
            tls.require("cert", "client.pem").and(tls.require("key", "client-key.pem"))?;
        }
        Ok(Redis {
            urls,
            prefix: store.read_or("prefix", prefix, "tidegate")?.into(),
            timeout: store.read_or("timeout", Node::period, Duration::from_millis(100))?,
            ca_file: tls.read("ca", |node| self.file(node))?,
            cert_file: tls.read("cert", |node| self.file(node))?,
            key_file: tls.read("key", |node| self.file(node))?,
        })
    }
}

fn url(node: &Node) -> Checked<Secret> {
    let text = node.filled()?;
    (text.split_once("://").filter(|(scheme, _)| SCHEMES.contains(scheme)))
        .map(|_| Secret::new(text))
        .ok_or_else(|| {
            (node.problem("expected a URL such as \"redis://cache:6379\""))
                .help(format!("the schemes are {}", SCHEMES.join(", ")))
        })
}

fn prefix(node: &Node) -> Checked<&str> {
    Some(node.filled()?)
        .filter(|text| text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.:".contains(&it)))
        .ok_or_else(|| node.problem("a prefix is letters, digits, `-`, `_`, `.` and `:`"))
}
