//! `api.envoy`, and envoyproxy/ratelimit's configurations as rules.

use std::sync::Arc;

use ahash::AHashMap;
use tidegate_core::meter::Algorithm;

use super::{Context, direct::Direct, rule::DEFAULT_MAX_KEYS};
use crate::{
    Envoy, Mode,
    model::{self, Checked, Grammar, Node, Shape, field, quoted},
    ratelimit::{Domains, Limit, Metadata, Tree, Unit},
};

pub(super) const ENVOY: Grammar = &[&[
    field("config", Shape::Text, "A file or a folder in envoyproxy/ratelimit's format."),
    field("merge_domains", Shape::Flag, "Several of its files may add to one domain."),
    field(
        "headers",
        Shape::Flag,
        "Add rate headers and a JSON body. Default: except for `config`.",
    ),
]];

/// envoyproxy/ratelimit takes any of these at any level, and generators rely on that.
const FIELDS: [&str; 16] = [
    "domain",
    "descriptors",
    "key",
    "value",
    "rate_limit",
    "unit",
    "requests_per_unit",
    "unlimited",
    "name",
    "replaces",
    "shadow_mode",
    "quota_mode",
    "detailed_metric",
    "value_to_metric",
    "share_threshold",
    "metadata",
];

/// A map of a configuration, in which a null is the same as nothing.
#[derive(Clone, Copy)]
struct Fields<'n>(&'n Node);

impl<'n> Fields<'n> {
    fn of(node: &'n Node) -> Checked<Self> {
        match node.entries()?.iter().find(|(name, _)| !FIELDS.contains(&name.name())) {
            Some((name, _)) => Err(name
                .problem(format!("unknown field {}", quoted(name.name())))
                .suggest(name.name(), FIELDS)),
            None => Ok(Self(node)),
        }
    }

    fn get(self, wanted: &str) -> Option<&'n Node> {
        let (_, value) = self.0.entries().ok()?.iter().rfind(|(name, _)| name.name() == wanted)?;
        Some(value).filter(|value| !value.is_null())
    }

    /// Where a mistake about the field is shown.
    fn at(self, name: &str) -> &'n Node {
        self.get(name).unwrap_or(self.0)
    }

    fn text(self, name: &str) -> Checked<&'n str> {
        self.get(name).map_or(Ok(""), Node::text)
    }

    fn required(self, name: &str) -> Checked<&'n str> {
        Some(self.text(name)?)
            .filter(|text| !text.is_empty())
            .ok_or_else(|| self.at(name).problem(format!("`{name}` is empty")))
    }

    fn flag(self, name: &str) -> Checked<bool> {
        self.get(name).map_or(Ok(false), Node::flag)
    }

    fn list(self, name: &str) -> impl Iterator<Item = Checked<Self>> {
        self.get(name).into_iter().flat_map(Node::items).map(Self::of)
    }
}

/// The way down to a descriptor.
struct Way {
    /// As envoyproxy/ratelimit names its statistics: `domain.key_value.key`.
    name: String,
    /// Whether some value on the way is the client's to choose, and not asked to be shown.
    hides_a_value: bool,
}

impl Context<'_> {
    /// Reads `api.envoy`. Its rules come last, so that the policy's own keep their names.
    pub(super) fn envoy(&mut self, node: &Node) -> Checked<Envoy> {
        let record = node.record(ENVOY)?;
        if !record.has("config") {
            record.refuse_idle(&["merge_domains"], "it joins the files of `config`; add that")?;
        }
        let mut domains = AHashMap::new();
        let config = record.read("config", |path| {
            let merges = record.read_or("merge_domains", Node::flag, false)?;
            self.configurations(path, &mut |cx, document| cx.domain(document, merges, &mut domains))
        })?;
        let overrides = self.direct_rule(&Direct {
            name: "envoy.override",
            key: "descriptor",
            is_secret: true,
            algorithm: Algorithm::FixedWindow,
            rate: None,
            mode: Mode::Enforce,
            follows_switch: true,
            max_keys: DEFAULT_MAX_KEYS,
        });
        Ok(Envoy {
            config,
            domains: Domains(Arc::new(domains)),
            overrides,
            headers: record.read("headers", Node::flag)?,
        })
    }

    #[cfg(feature = "yaml")]
    fn configurations(
        &mut self,
        node: &Node,
        each: &mut dyn FnMut(&mut Self, &Node) -> Checked<()>,
    ) -> Checked<std::path::PathBuf> {
        let (path, mut watched) = (self.file(node)?, Vec::new());
        let read = crate::yaml::read_configurations(&path, &mut watched, &mut |document| {
            each(self, document)
        });
        self.files.extend(watched);
        read.map(|()| path)
            .map_err(|problem| model::Problem { span: Some(node.span.clone()), ..problem })
    }

    #[cfg(not(feature = "yaml"))]
    fn configurations(
        &mut self,
        node: &Node,
        _: &mut dyn FnMut(&mut Self, &Node) -> Checked<()>,
    ) -> Checked<std::path::PathBuf> {
        Err(node.problem("reading these files needs the `yaml` feature"))
    }

    fn domain(
        &mut self,
        document: &Node,
        merges: bool,
        domains: &mut AHashMap<Box<str>, Tree>,
    ) -> Checked<()> {
        let fields = Fields::of(document)?;
        let domain = fields.required("domain")?;
        if domains.contains_key(domain) && !merges {
            let problem = fields
                .at("domain")
                .problem(format!("another file has the domain {}", quoted(domain)));
            return Err(problem.help("to join them, set `api.envoy.merge_domains: true`"));
        }
        let way = Way { name: domain.to_owned(), hides_a_value: false };
        self.descriptors(fields, &way, domains.entry(domain.into()).or_default())
    }

    fn descriptors(&mut self, parent: Fields<'_>, above: &Way, tree: &mut Tree) -> Checked<()> {
        for fields in parent.list("descriptors") {
            let fields = fields?;
            let (key, value) = (fields.required("key")?, fields.text("value")?);
            let (is_wildcard, is_shared) = (value.contains('*'), fields.flag("share_threshold")?);
            if is_shared && !is_wildcard {
                return Err(fields
                    .at("share_threshold")
                    .problem("`share_threshold` needs a `value` with a `*`"));
            }
            let varies = value.is_empty() || (is_wildcard && !is_shared);
            let is_shown = key.ends_with("remote_address") || fields.flag("value_to_metric")?;
            let way = Way {
                name: format!(
                    "{}.{key}{}{value}",
                    above.name,
                    if value.is_empty() { "" } else { "_" }
                ),
                hides_a_value: above.hides_a_value || (varies && !is_shown),
            };
            let limit = fields
                .get("rate_limit")
                .map(|node| self.rate_limit(Fields::of(node)?, fields, &way));
            let mut below = Tree { limit: limit.transpose()?, is_shared, ..Tree::default() };
            self.descriptors(fields, &way, &mut below)?;

            let branches = tree.by_key.entry(key.into()).or_default();
            let is_repeat = if value.is_empty() {
                branches.any.replace(Box::new(below)).is_some()
            } else if is_wildcard {
                let is_repeat = branches.wildcards.iter().any(|(pattern, _)| **pattern == *value);
                branches.wildcards.push((value.into(), below));
                is_repeat
            } else {
                branches.exact.insert(value.into(), below).is_some()
            };
            if is_repeat {
                return Err(fields
                    .at("key")
                    .problem(format!("the descriptor {} appears twice", quoted(&way.name))));
            }
        }
        Ok(())
    }

    fn rate_limit(
        &mut self,
        fields: Fields<'_>,
        descriptor: Fields<'_>,
        way: &Way,
    ) -> Checked<Limit> {
        let (name, unit) = (fields.text("name")?, fields.text("unit")?);
        let replaced =
            |entry: Checked<Fields<'_>>| match (entry?.required("name"), fields.at("replaces")) {
                (Ok(other), _) if other != name => Ok(other.into()),
                (Ok(_), replaces) => {
                    Err(replaces.problem(format!("{} replaces itself", quoted(name))))
                }
                (Err(_), replaces) => Err(replaces.problem("an entry of `replaces` names nothing")),
            };
        let replaces = fields.list("replaces").map(replaced).collect::<Checked<_>>()?;
        let count =
            fields.get("requests_per_unit").map_or(Ok(0), |count| count.between(0, u32::MAX))?;
        let rule = match (Unit::named(unit), fields.flag("unlimited")?) {
            (None, true) => None,
            (Some(_), true) => {
                return Err(fields.at("unit").problem("an `unlimited` limit cannot have a `unit`"));
            }
            (None, false) => {
                let problem = fields.at("unit").problem(format!("unknown unit {}", quoted(unit)));
                return Err(problem.help("use second, minute, hour, day, week, month or year"));
            }
            (Some(unit), false) => Some(self.direct_rule(&Direct {
                name: &way.name,
                key: "descriptor",
                is_secret: way.hides_a_value && !descriptor.flag("detailed_metric")?,
                algorithm: Algorithm::FixedWindow,
                rate: Some(unit.rate(count)),
                mode: if descriptor.flag("shadow_mode")? { Mode::Shadow } else { Mode::Enforce },
                follows_switch: true,
                max_keys: DEFAULT_MAX_KEYS,
            })),
        };
        let quota_mode = descriptor.flag("quota_mode")?;
        let metadata =
            descriptor.get("metadata").map(|node| node.entries().map(|_| metadata(node)));
        let metadata = metadata.transpose()?.map(Arc::new);
        Ok(Limit { rule, name: name.into(), replaces, quota_mode, metadata })
    }
}

fn metadata(node: &Node) -> Metadata {
    let entry = |(name, value): &(Node, Node)| (name.name().to_owned(), metadata(value));
    match &node.tree {
        model::Tree::Map(entries) => Metadata::Map(entries.iter().map(entry).collect()),
        model::Tree::List(items) => Metadata::List(items.iter().map(metadata).collect()),
        _ => Metadata::Text(node.name().to_owned()),
    }
}
