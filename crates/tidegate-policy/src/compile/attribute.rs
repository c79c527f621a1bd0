//! The `attributes` section, and attributes' names wherever they are used.

use std::sync::Arc;

use super::{
    Context,
    context::{MOST_OF_A_KIND, NOTHING, too_many},
    lookup, secrecy,
};
use crate::{
    AttrId, Attribute, Effort, PathParam, PathPattern, Source, Table,
    model::{Checked, Grammar, Node, Problem, Shape, field, nearest, quoted},
};

pub(super) const ATTRIBUTES: Shape = Shape::Open(&[], &Shape::Record(ATTRIBUTE));
pub(super) const SEVERAL: Shape = Shape::List(&Shape::Attribute);

const ATTRIBUTE: Grammar = &[&[
    field("from", SEVERAL, "The places where the value may arrive. They must agree."),
    field("lookup", Shape::Record(lookup::LOOKUP), "A table that gives the value."),
    field("default", Shape::Text, "The value when the request has none."),
    field("lowercase", Shape::Flag, "Fold letter case, as for e-mail addresses."),
    field("secret", Shape::Flag, "Show a fingerprint in place of the value, everywhere."),
]];

/// In the order of the constants of [`AttrId`].
const BUILT_IN: [(&str, Source); 5] = [
    ("ip", Source::Ip),
    ("method", Source::Method),
    ("host", Source::Host),
    ("path", Source::Path),
    ("door", Source::Door),
];
const FAMILIES: [&str; 7] = ["header", "query", "cookie", "path", "jwt", "json", "form"];
/// The most attributes that are read to find one, which bounds the work for each request.
const MOST_NEEDED: usize = 64;

/// The patterns by which `path.NAME` is read; `None` is all those of the policy.
pub(super) type Scope<'s> = Option<&'s [PathPattern]>;

impl<'n> Context<'n> {
    pub(super) fn add_built_in_attributes(&mut self) {
        for (name, source) in BUILT_IN {
            self.add_attribute(name, source);
        }
        self.attributes.all[AttrId::HOST.index()].lowercase = true;
    }

    pub(super) fn declare_attributes(&mut self, section: Option<&'n Node>) -> Checked<()> {
        let entries = section.unwrap_or(&NOTHING).entries()?;
        for (name, definition) in entries {
            let text = name.name();
            let family = text.split_once('.').map(|(family, _)| family);
            let is_taken = text == "bearer" || self.attributes.named(text).is_some();
            if is_taken || family.is_some_and(|family| FAMILIES.contains(&family)) {
                let problem = name.problem(format!("{} is a built-in attribute", quoted(text)));
                return Err(problem.help("choose another name, and take the value with `from`"));
            }
            if !text.starts_with(|c: char| c.is_alphabetic() || c == '_')
                || !text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
            {
                let problem = name.problem(format!("{} cannot be a name", quoted(text)));
                return Err(problem.help("start with a letter; go on with letters, digits or `_`"));
            }
            self.declared.insert(text, definition);
        }
        entries.iter().try_for_each(|(name, _)| self.attribute(name, None).map(drop))
    }

    /// The attributes that a `key` or the like names.
    pub(super) fn attribute_list(
        &mut self,
        node: &'n Node,
        scope: Scope<'_>,
    ) -> Checked<Vec<AttrId>> {
        let mut ids = Vec::new();
        for item in node.items() {
            let id = self.attribute(item, scope)?;
            if ids.contains(&id) {
                return Err(item.problem(format!("{} is listed twice", quoted(item.name()))));
            }
            ids.push(id);
        }
        Ok(ids)
    }

    /// The attribute that `node` names.
    pub(super) fn attribute(&mut self, node: &'n Node, scope: Scope<'_>) -> Checked<AttrId> {
        let id = self.find_or_add_attribute(node, scope)?;
        if id.index() < BUILT_IN.len() + MOST_OF_A_KIND {
            Ok(id)
        } else {
            Err(too_many(node, "attributes"))
        }
    }

    fn find_or_add_attribute(&mut self, node: &'n Node, scope: Scope<'_>) -> Checked<AttrId> {
        let name = node.filled()?;
        if let Some(param) = name.strip_prefix("path.") {
            return self.path_param(node, param, scope);
        }
        if let Some(known) = self.attributes.named(name) {
            return Ok(known.id);
        }
        if self.chain.contains(&name) {
            let circle = self.chain.join(" -> ");
            return Err(node.problem(format!("an attribute needs itself: {circle} -> {name}")));
        }
        if let Some(definition) = self.declared.remove(name) {
            let too_needy =
                || node.problem(format!("this needs over {MOST_NEEDED} other attributes"));
            if self.chain.len() > MOST_NEEDED {
                return Err(too_needy());
            }
            self.chain.push(name);
            let id = self.define(name, definition)?;
            self.chain.pop();
            if self.needed_for(id) > MOST_NEEDED {
                return Err(too_needy());
            }
            return Ok(id);
        }
        let source = match name.split_once('.') {
            None if name == "bearer" => Source::Bearer,
            Some(("header", header)) => {
                let header = header_name(node, header)?;
                return Ok(self.add_attribute(&format!("header.{header}"), Source::Header(header)));
            }
            Some((_, "")) => return Err(self.unknown_attribute(node, name)),
            Some(("query", field)) => Source::Query(field.into()),
            Some(("cookie", field)) => Source::Cookie(field.into()),
            Some(("json", field)) => Source::Json(field.into()),
            Some(("form", field)) => Source::Form(field.into()),
            Some(("jwt", claim)) if self.has_jwt => Source::Jwt(claim.into()),
            Some(("jwt", _)) => {
                return Err(node
                    .problem("a claim is believed only from a token that verifies")
                    .help("say how to verify it: `jwt: {jwks: URL}` at the top level"));
            }
            _ => return Err(self.unknown_attribute(node, name)),
        };
        Ok(self.add_attribute(name, source))
    }

    fn define(&mut self, name: &str, definition: &'n Node) -> Checked<AttrId> {
        let record = definition.record(ATTRIBUTE)?;
        record.at_most_one_of(&["from", "lookup"])?;
        let source = match (record.get("from"), record.get("lookup")) {
            (Some(from), _) => Source::From(from.each(|place| self.attribute(place, None))?),
            (_, Some(lookup)) => Source::Lookup(self.lookup(name, lookup)?),
            _ => Source::Given,
        };
        let id = self.add_attribute(name, source);
        let attribute = &mut self.attributes.all[id.index()];
        attribute.lowercase = record.read_or("lowercase", Node::flag, false)?;
        self.declared_cased.extend((record.has("lowercase") && !attribute.lowercase).then_some(id));
        attribute.default =
            record.read("default", |node| Ok(attribute.canonical(node.filled()?.into()).into()))?;
        if let Some(secret) = record.read("secret", Node::flag)? {
            attribute.secret = secret;
            self.declared_open.extend((!secret).then_some(id));
        }
        Ok(id)
    }

    fn needed_for(&self, id: AttrId) -> usize {
        match &self.attributes[id].source {
            Source::From(places) => places.iter().map(|place| 1 + self.needed_for(*place)).sum(),
            Source::Lookup(lookup) => 1 + self.needed_for(lookup.by),
            _ => 0,
        }
    }

    fn path_param(&mut self, node: &'n Node, name: &str, scope: Scope<'_>) -> Checked<AttrId> {
        let capturing = scope.into_iter().flatten().filter(|pattern| pattern.captures(name));
        let param = PathParam { name: name.into(), patterns: capturing.cloned().collect() };
        if scope.is_some() && param.patterns.is_empty() {
            return Err(no_such_segment(node, name, "the `match` here"));
        }
        if let Some(id) = self.path_params.get(&param) {
            return Ok(*id);
        }
        let id = self.add_attribute(&format!("path.{name}"), Source::PathParam(param.clone()));
        self.path_params.insert(param, id);
        self.open_params.extend(scope.is_none().then_some((id, node)));
        Ok(id)
    }

    /// An attribute that Tidegate itself reads a credential from.
    pub(super) fn credential(&mut self, name: &str, source: Source) -> AttrId {
        let known = self.attributes.named(name).map(|known| known.id);
        let id = known.unwrap_or_else(|| self.add_attribute(name, source));
        self.attributes.all[id.index()].secret = true;
        id
    }

    fn add_attribute(&mut self, name: &str, source: Source) -> AttrId {
        let attributes = &mut self.attributes;
        let effort_of = |id: &AttrId| attributes[*id].effort;
        let effort = match &source {
            Source::Jwt(_) => Effort::Token,
            Source::Json(_) | Source::Form(_) => Effort::Body,
            Source::From(places) => places.iter().map(effort_of).max().unwrap_or(Effort::Head),
            Source::Lookup(lookup) => effort_of(&lookup.by).max(match lookup.table {
                Table::File(_) => Effort::Table,
                Table::Url(_) => Effort::Network,
            }),
            _ => Effort::Head,
        };
        let (id, name) = (AttrId(attributes.len() as u32), Arc::<str>::from(name));
        let secret = secrecy::is_secret_by_nature(&source, attributes);
        attributes.by_name.entry(name.clone()).or_insert(id);
        let (lowercase, default) = (false, None);
        attributes.all.push(Attribute { id, name, source, secret, lowercase, default, effort });
        id
    }

    /// Settles what depends on the whole policy.
    pub(super) fn finish_attributes(&mut self) -> Checked<()> {
        for (id, node) in std::mem::take(&mut self.open_params) {
            if let Source::PathParam(param) = &mut self.attributes.all[id.index()].source {
                let mut seen = ahash::AHashSet::new();
                param.patterns = (self.patterns_with_params.iter())
                    .filter(|pattern| pattern.captures(&param.name) && seen.insert(*pattern))
                    .cloned()
                    .collect();
                if param.patterns.is_empty() {
                    return Err(no_such_segment(node, &param.name, "any `match` of the policy"));
                }
            }
        }
        secrecy::spread(&mut self.attributes, &self.declared_open);
        self.refuse_misspelt_cells()
    }

    fn unknown_attribute(&self, node: &Node, name: &str) -> Problem {
        let problem = node.problem(format!("unknown attribute {}", quoted(name)));
        let (family, rest) = name.split_once('.').unwrap_or((name, ""));
        let plain = self.attributes.iter().map(|it| &*it.name).filter(|it| !it.contains('.'));
        let known = plain.chain(self.declared.keys().copied()).chain(["bearer"]);
        let in_family = nearest(family, FAMILIES)
            .map(|family| format!("{family}.{}", if rest.is_empty() { "NAME" } else { rest }));
        let by_name = nearest(name, known).map(str::to_owned);
        let guess = if rest.is_empty() { by_name.or(in_family) } else { in_family.or(by_name) };
        match guess {
            _ if name.contains([',', '+', ' ']) => problem.help("several go in a list: `[a, b]`"),
            Some(guess) => problem.help(format!("did you mean {}?", quoted(&guess))),
            None => problem.help(format!(
                "use a built-in such as `ip` or `header.NAME`, or declare it: `attributes: {{{name}: {{}}}}`"
            )),
        }
    }
}

/// A header's name in lower case.
pub(super) fn header_name(node: &Node, name: &str) -> Checked<Box<str>> {
    if is_token(name) {
        Ok(name.to_ascii_lowercase().into())
    } else {
        Err(node.problem(format!("{} is not a header's name", quoted(name))))
    }
}

/// Whether HTTP allows `text` as a method or as a header's name.
pub(super) fn is_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

fn no_such_segment(node: &Node, name: &str, place: &str) -> Problem {
    (node.problem(format!("no path in {place} has a {} segment", quoted(&format!("{{{name}}}")))))
        .help(format!("match a path such as \"/users/{{{name}}}\""))
}
