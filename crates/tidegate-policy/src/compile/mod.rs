//! From the tree to a [`Policy`]. Each file holds one section's grammar and its reading.
//!
//! To add a field: list it in the grammar, read it below that, and add it to `docs/policy.md`.

mod address;
mod attribute;
mod context;
mod direct;
mod doors;
mod identity;
mod idle;
mod limit;
mod listener;
mod lookup;
mod matching;
mod overload;
mod quota;
mod ratelimit;
mod room;
mod rule;
mod secrecy;
mod service;
mod store;
mod terms;
mod upstream;

use std::path::PathBuf;

use context::Context;
#[cfg(feature = "yaml")]
pub(crate) use context::absolute;
pub use secrecy::is_credential;

use crate::{
    Matcher, Mode, Policy, Section,
    model::{Checked, Grammar, Node, Shape, field, words},
};

const DEFAULT_MAX_BODY: usize = 1 << 20;

/// The modes of a switch, which has no shares.
const SWITCH: &[(&str, Mode)] = &[("enforce", Mode::Enforce), ("shadow", Mode::Shadow)];

pub(crate) const POLICY: Grammar = &[
    &[
        field("mode", words!(SWITCH), "`shadow` makes limits and overload count without refusing."),
        field("store", Shape::Record(store::STORE), "Where what must last is kept."),
        field("threads", Shape::Whole, "Worker threads. Default: one for each core."),
        field("max_body", Shape::Size, "The most that is read to find `json.*` or `form.*`."),
        field(
            "client_ip",
            Shape::Record(identity::CLIENT_IP),
            "How the client's address is found.",
        ),
        field("jwt", Shape::Record(identity::JWT), "How the token behind `jwt.*` is verified."),
        field("attributes", attribute::ATTRIBUTES, "Names for facts about a request."),
        field("exempt", Shape::Match, "Requests that the top-level limits skip."),
        field("services", service::SERVICES, "What is protected. The first that fits is chosen."),
        field("downstreams", service::DOWNSTREAMS, "What is called, and must not be overrun."),
        field("rooms", room::ROOMS, "Waiting rooms."),
    ],
    rule::LIMITS,
    rule::QUOTAS,
    listener::PORTS,
];

#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    /// What paths are relative to.
    pub folder: PathBuf,
}

pub(crate) fn policy(root: &Node, options: &Options) -> Checked<Policy> {
    root.refuse_repeats()?;
    let top = root.record(POLICY)?;
    let mut cx = Context::new(&options.folder, top.has("jwt"));
    cx.declare_attributes(top.get("attributes"))?;
    let client_ip = identity::client_ip(top.get("client_ip"))?;
    cx.has_trusted_proxies = !client_ip.trusted_proxies.is_empty();
    let jwt = top.read("jwt", |node| cx.jwt(node))?;
    let exempt =
        Matcher::exemption(top.read_or("exempt", |node| cx.exemptions(node), Vec::new())?);

    let mut api = cx.api(top.get("api"))?;
    cx.blind_doors = doors::blind(api.as_ref(), cx.envoy.is_some());
    let rule_set = cx.rules(top.get("limits"), top.get("quotas"), Section::Top, None)?;
    let services = cx.services(top.get("services"))?;
    let downstreams = cx.downstreams(top.get("downstreams"))?;
    let rooms = cx.rooms(top.get("rooms"))?;
    if let Some((api, node)) = api.as_mut().zip(cx.envoy) {
        api.envoy = Some(cx.envoy(node)?);
    }
    let serves = !rooms.is_empty() || services.iter().any(|it| it.upstream.has_destination());
    let gateway = cx.gateway(top.get("gateway"), serves)?;
    let (resp, admin) = (cx.resp(top.get("resp"))?, cx.admin(top.get("admin"))?);
    let store = cx.store(top.get("store"))?;
    if gateway.is_some() {
        service::require_destinations(top.get("services"), &services)?;
    }
    cx.finish_attributes()?;

    let policy = Policy {
        mode: top.read_or("mode", |node| node.word(SWITCH), Mode::Enforce)?,
        threads: top.read("threads", |node| node.between(1, 1024))?,
        max_body: top.read_or("max_body", Node::size, DEFAULT_MAX_BODY)?,
        cors: listener::cors(top.get("cors"))?,
        attributes: cx.attributes,
        rules: cx.rules,
        files: cx.files,
        store,
        gateway,
        api,
        resp,
        admin,
        client_ip,
        jwt,
        exempt,
        rule_set,
        services,
        downstreams,
        rooms,
    };
    root.first_unread().map_or(Ok(policy), |name| Err(name.idle().help("remove it")))
}
