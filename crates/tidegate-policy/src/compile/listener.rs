//! The ports, and `cors`.

use std::net::{Ipv4Addr, SocketAddr};

use tidegate_core::meter::{Algorithm, Meter, MeterOptions};

use super::{Context, address, context::NOTHING, direct::Direct, ratelimit::ENVOY};
use crate::{
    ApiListener, ClientTimeouts, Cors, ForwardAuth, Listener, Mode, Networks, RespListener, Secret,
    Tls,
    model::{Checked, Field, Grammar, Node, Record, Shape, field, quoted, words},
};

const OFF: Shape = Shape::Either(&[Shape::Word(|| vec!["off"]), Shape::Flag]);

pub(super) const PORTS: &[Field] = &[
    field("gateway", Shape::Either(&[Shape::Record(GATEWAY), OFF]), "The reverse proxy's port."),
    field("api", Shape::Either(&[Shape::Record(API), OFF]), "The port for decisions over HTTP."),
    field("resp", Shape::Either(&[Shape::Record(RESP), OFF]), "The port for the Redis protocol."),
    field("admin", Shape::Either(&[Shape::Record(ADMIN), OFF]), "The dashboard's and admin port."),
    field("cors", Shape::Record(CORS), "What scripts on other origins may do."),
];

pub(super) const PORT: &[Field] = &[
    field("listen", Shape::Text, "The address and the port, such as \"127.0.0.1:8080\"."),
    field("tls", Shape::Record(TLS), "The certificate, to speak TLS."),
    field("proxy_protocol", Shape::Flag, "Each connection opens with a trusted PROXY header."),
    field("allow", Shape::List(&Shape::Text), "The networks that may connect."),
    field("timeouts", Shape::Record(TIMEOUTS), "How long clients are waited for."),
];
pub(super) const TOKEN: &[Field] = &[
    field("token", Shape::Text, "What callers must present."),
    field(
        "hosts",
        Shape::List(&Shape::Text),
        "Host names by which it may be called without a token.",
    ),
];

const GATEWAY: Grammar = &[PORT];
const ADMIN: Grammar = &[PORT, TOKEN];
const RESP: Grammar =
    &[PORT, TOKEN, &[field("max_keys", Shape::Whole, "The most keys that CL.THROTTLE keeps.")]];
const API: Grammar = &[
    PORT,
    TOKEN,
    &[
        field("forward_auth", words!(FORWARD_AUTH), "The proxy whose dialect /v1/auth speaks."),
        field("envoy", Shape::Record(ENVOY), "Serve Envoy's rate-limit service."),
    ],
];
const TLS: Grammar = &[&[
    field("cert", Shape::Text, "A PEM file with the certificate chain."),
    field("key", Shape::Text, "A PEM file with the private key."),
]];
const TIMEOUTS: Grammar = &[&[
    field("header", Shape::Duration, "For a request's head. Default: 10s."),
    field("body", Shape::Duration, "For each next piece of a body. Default: 30s."),
    field("idle", Shape::Duration, "For the next request on a connection. Default: 75s."),
    field("drain", Shape::Duration, "For requests in progress, at shutdown. Default: 60s."),
]];
const CORS: Grammar = &[&[
    field("origins", Shape::List(&Shape::Text), "Who may read a refusal. Default: any."),
    field("preflights", Shape::Rate, "The limit on preflights from one address. Default: 100/s."),
]];

const FORWARD_AUTH: &[(&str, ForwardAuth)] = &[
    ("nginx", ForwardAuth::Nginx),
    ("traefik", ForwardAuth::Traefik),
    ("caddy", ForwardAuth::Caddy),
    ("apisix", ForwardAuth::Apisix),
    ("envoy", ForwardAuth::Envoy),
];

/// Whether a port takes a token, and whether it may be open to the network without one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Public,
    /// A token is made if none is given.
    AlwaysGuarded,
    NeedsGuard,
}

/// A port's settings, or `None` if it is off.
fn port_record(
    node: Option<&Node>,
    grammar: Grammar,
    by_default: bool,
) -> Checked<Option<Record<'_>>> {
    match node.map(|node| (node, node.flag())) {
        None if !by_default => Ok(None),
        Some((_, Ok(false))) => Ok(None),
        None | Some((_, Ok(true))) => NOTHING.record(grammar).map(Some),
        Some((node, _)) if !node.name().is_empty() => Err(node
            .problem("expected the port's settings, or `off`")
            .help(format!("write {}", quoted(&format!("{{listen: \"{}\"}}", node.name()))))),
        Some((node, _)) => node.record(grammar).map(Some),
    }
}

impl<'n> Context<'n> {
    pub(super) fn gateway(
        &mut self,
        node: Option<&'n Node>,
        serves: bool,
    ) -> Checked<Option<Listener>> {
        let record = port_record(node, GATEWAY, serves)?;
        record.map(|record| self.listener("gateway", record, 8080, Access::Public)).transpose()
    }

    pub(super) fn admin(&mut self, node: Option<&'n Node>) -> Checked<Option<Listener>> {
        let record = port_record(node, ADMIN, true)?;
        record.map(|record| self.listener("admin", record, 8601, Access::AlwaysGuarded)).transpose()
    }

    pub(super) fn resp(&mut self, node: Option<&'n Node>) -> Checked<Option<RespListener>> {
        let Some(record) = port_record(node, RESP, false)? else { return Ok(None) };
        record.refuse_idle(&["hosts"], "the Redis protocol has no host names")?;
        Ok(Some(RespListener {
            listener: self.listener("resp", record, 8602, Access::NeedsGuard)?,
            throttle: self.direct_rule(&Direct {
                name: "cl.throttle",
                key: "throttle_key",
                is_secret: true,
                algorithm: Algorithm::TokenBucket,
                rate: None,
                mode: Mode::Enforce,
                follows_switch: false,
                max_keys: record.read_or("max_keys", Node::count, 1_000_000)?,
            }),
        }))
    }

    pub(super) fn api(&mut self, node: Option<&'n Node>) -> Checked<Option<ApiListener>> {
        let Some(record) = port_record(node, API, true)? else { return Ok(None) };
        let listener = self.listener("api", record, 8600, Access::NeedsGuard)?;
        let forward_auth = record.read("forward_auth", |node| node.word(FORWARD_AUTH))?;
        self.envoy = record.get("envoy");
        Ok(Some(ApiListener { listener, forward_auth, envoy: None }))
    }

    pub(super) fn listener(
        &mut self,
        name: &str,
        record: Record<'n>,
        default_port: u16,
        access: Access,
    ) -> Checked<Listener> {
        let by_default = SocketAddr::from((Ipv4Addr::LOCALHOST, default_port));
        let token = |node: &Node| node.filled().map(Secret::new);
        let hosts = |node: &Node| node.each(|host| Ok(host.filled()?.to_ascii_lowercase().into()));
        let listener = Listener {
            listen: record.read_or("listen", address::socket, by_default)?,
            tls: record.read("tls", |node| self.tls(node))?,
            proxy_protocol: record.read_or("proxy_protocol", Node::flag, false)?,
            token: if access == Access::Public { None } else { record.read("token", token)? },
            hosts: if access == Access::Public {
                Vec::new()
            } else {
                record.read_or("hosts", hosts, Vec::new())?
            },
            allow: record.read_or("allow", address::networks, Networks::default())?,
            timeouts: record.read_or("timeouts", timeouts, ClientTimeouts::default())?,
        };
        let is_local = listener.listen.ip().to_canonical().is_loopback();
        let is_guarded = listener.token.is_some() || !listener.allow.is_empty();
        if access == Access::NeedsGuard && !is_local && !is_guarded {
            return Err(record
                .problem("listen", format!("`{name}` would be open to anyone on the network"))
                .help(
                    "add `token: \"${TOKEN}\"` or `allow: [10.0.0.0/8]`, or listen on 127.0.0.1",
                ));
        }
        if listener.proxy_protocol && !self.has_trusted_proxies {
            return Err(record
                .problem("proxy_protocol", "a PROXY header is believed only from a trusted proxy")
                .help("add your proxy's addresses: `client_ip: {trusted_proxies: [10.0.0.0/8]}`"));
        }
        self.take_port(name, listener.listen, record.get("listen"))?;
        Ok(listener)
    }

    fn take_port(
        &mut self,
        name: &str,
        listen: SocketAddr,
        written: Option<&'n Node>,
    ) -> Checked<()> {
        let covers = |a: SocketAddr, b: SocketAddr| {
            a.ip() == b.ip() || a.ip().is_unspecified() && a.is_ipv4() == b.is_ipv4()
        };
        let clash = self.ports.iter().find(|(_, taken, _)| {
            let same_port = listen.port() != 0 && taken.port() == listen.port();
            same_port && (covers(*taken, listen) || covers(listen, *taken))
        });
        if let Some((other, _, other_written)) = clash {
            return Err((written.or(*other_written).unwrap_or(&NOTHING))
                .problem(format!("`{name}` and `{other}` both listen on port {}", listen.port()))
                .help("give each its own port"));
        }
        self.ports.push((name.to_owned(), listen, written));
        Ok(())
    }

    fn tls(&mut self, node: &Node) -> Checked<Tls> {
        let record = node.record(TLS)?;
        Ok(Tls {
            cert: self.file(record.require("cert", "cert.pem")?)?,
            key: self.file(record.require("key", "key.pem")?)?,
        })
    }
}

fn timeouts(node: &Node) -> Checked<ClientTimeouts> {
    let (record, usual) = (node.record(TIMEOUTS)?, ClientTimeouts::default());
    Ok(ClientTimeouts {
        header: record.read_or("header", Node::period, usual.header)?,
        body: record.read_or("body", Node::period, usual.body)?,
        idle: record.read_or("idle", Node::period, usual.idle)?,
        drain: record.read_or("drain", Node::duration, usual.drain)?,
    })
}

pub(super) fn cors(node: Option<&Node>) -> Checked<Cors> {
    let record = node.unwrap_or(&NOTHING).record(CORS)?;
    let origin = |item: &Node| -> Checked<Box<str>> {
        let text = item.filled()?.trim_end_matches('/');
        let is_origin = text.split_once("://").is_some_and(|(_, host)| !host.contains(['/', '*']));
        (is_origin || text == "*").then(|| text.to_ascii_lowercase().into()).ok_or_else(|| {
            item.problem("expected an origin such as \"https://example.com\", or \"*\"")
        })
    };
    let origins = record.read("origins", |node| node.items().iter().map(origin).collect())?;
    let rate =
        record.read_or("preflights", Node::parsed, "100/s".parse().expect("it is a rate"))?;
    Ok(Cors {
        origins: origins.filter(|origins: &Vec<Box<str>>| origins.iter().all(|it| &**it != "*")),
        preflights: Meter::new(Algorithm::TokenBucket, rate, MeterOptions::default())
            .map_err(|error| record.problem("preflights", error))?,
    })
}
