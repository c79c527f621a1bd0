use std::{borrow::Cow, fmt, ops::Index, sync::Arc, time::Duration};

use ahash::{AHashMap, AHashSet};

use crate::{Column, PathParam};

/// An attribute's place in [`Attributes`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttrId(pub(crate) u32);

impl AttrId {
    /// The client's address, in every policy.
    pub const IP: Self = Self(0);
    /// The HTTP method, in every policy.
    pub const METHOD: Self = Self(1);
    /// The host name, in every policy.
    pub const HOST: Self = Self(2);
    /// The path, in every policy.
    pub const PATH: Self = Self(3);
    /// The [`Door`], in every policy.
    pub const DOOR: Self = Self(4);

    /// The place as a number below [`Attributes::len`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One named fact about a request.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attribute {
    /// Its own id.
    pub id: AttrId,
    /// `ip`, `header.x-api-key`, `tenant`. A header's name is in lower case.
    pub name: Arc<str>,
    /// Where the value comes from, unless the caller gives it by name.
    pub source: Source,
    /// Whether a fingerprint stands for the value in every store, log and report.
    pub secret: bool,
    /// Whether letter case is folded.
    pub lowercase: bool,
    /// The value when the request has none.
    pub default: Option<Box<str>>,
    /// The most work that finding the value can take.
    pub effort: Effort,
}

impl Attribute {
    /// The one spelling of `value` that is matched and counted.
    #[inline]
    pub fn canonical<'a>(&self, value: Cow<'a, str>) -> Cow<'a, str> {
        if self.is_respelled() { self.respell(value) } else { value }
    }

    /// Whether [`canonical`](Self::canonical) may change a value.
    #[doc(hidden)]
    #[inline]
    pub fn is_respelled(&self) -> bool {
        self.lowercase || self.id == AttrId::METHOD
    }

    fn respell<'a>(&self, value: Cow<'a, str>) -> Cow<'a, str> {
        if self.id == AttrId::METHOD {
            let has_lower_case = value.bytes().any(|byte| byte.is_ascii_lowercase());
            return if has_lower_case { value.to_ascii_uppercase().into() } else { value };
        }
        let kept: fn(&str) -> &str = if self.id == AttrId::HOST { bare_host } else { str::trim };
        let text = kept(&value);
        if text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
            return text.to_lowercase().into();
        }
        match &value {
            Cow::Borrowed(text) => kept(text).into(),
            Cow::Owned(_) => text.to_owned().into(),
        }
    }
}

/// A host without its port and its closing dot.
fn bare_host(host: &str) -> &str {
    let name = match host.rsplit_once(':') {
        Some((name, _port)) if name.ends_with(']') || !name.contains(':') => name,
        _ => host,
    };
    name.trim_end_matches('.')
}

/// Where an attribute's value comes from.
#[derive(Debug, Clone)]
pub enum Source {
    /// The client's address.
    Ip,
    /// The HTTP method.
    Method,
    /// The host name.
    Host,
    /// The whole path.
    Path,
    /// The way by which the request came.
    Door,
    /// A `{name}` segment of the path.
    PathParam(PathParam),
    /// A header, by its name in lower case.
    Header(Box<str>),
    /// A parameter of the query string.
    Query(Box<str>),
    /// A cookie.
    Cookie(Box<str>),
    /// The token of `Authorization: Bearer`.
    Bearer,
    /// A claim of a token that verifies. Dots may lead into nested objects.
    Jwt(Box<str>),
    /// A field of a JSON body. Dots lead into nested objects.
    Json(Box<str>),
    /// A field of a form body.
    Form(Box<str>),
    /// Whichever of these the request has. They must agree.
    From(Vec<AttrId>),
    /// A table's answer for the value of another attribute.
    Lookup(Lookup),
    /// Only the caller of the API or the library.
    Given,
}

/// An attribute that is looked up by another.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// The attribute whose value is looked up.
    pub by: AttrId,
    /// Where it is looked up.
    pub table: Table,
}

/// What a [`Lookup`] asks.
#[derive(Debug, Clone)]
pub enum Table {
    /// A column of a CSV file, already loaded.
    File(Column),
    /// A service that answers in JSON.
    Url(UrlTable),
}

/// A service that is asked for an attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UrlTable {
    /// An `http` or `https` address.
    pub url: Box<str>,
    /// The field of the answer that holds the value.
    pub field: Box<str>,
    /// How long an answer is fresh.
    pub ttl: Duration,
    /// How long an answer may take.
    pub timeout: Duration,
}

/// The work that finding a value takes, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// It is in the request's head, or given.
    Head,
    /// A table in memory is searched.
    Table,
    /// A token is verified.
    Token,
    /// A service may be asked.
    Network,
    /// The body is read.
    Body,
}

/// The way by which a request reaches the engine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Door {
    /// The reverse proxy, or a downstream's own port.
    Gateway,
    /// `POST /v1/check`.
    Api,
    /// Another proxy's subrequest.
    ForwardAuth,
    /// Envoy's rate-limit service.
    Envoy,
    /// The Redis protocol.
    Resp,
    /// A call in the same process.
    #[default]
    Library,
}

impl Door {
    /// Every door.
    pub const ALL: [Self; 6] =
        [Self::Gateway, Self::Api, Self::ForwardAuth, Self::Envoy, Self::Resp, Self::Library];

    /// The value of the `door` attribute.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Api => "api",
            Self::ForwardAuth => "forward_auth",
            Self::Envoy => "envoy",
            Self::Resp => "resp",
            Self::Library => "library",
        }
    }
}

impl fmt::Display for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A policy's attributes, by id and by name.
#[derive(Debug, Clone, Default)]
pub struct Attributes {
    pub(crate) all: Vec<Attribute>,
    pub(crate) by_name: AHashMap<Arc<str>, AttrId>,
}

impl Attributes {
    /// The attribute of this name, if the policy declares or uses it.
    ///
    /// Each rule reads `path.NAME` by its own patterns, so several can share that name; this gives
    /// the first.
    pub fn named(&self, name: &str) -> Option<&Attribute> {
        let id = self.by_name.get(name).or_else(|| {
            let lower = name.to_ascii_lowercase();
            lower.starts_with("header.").then(|| self.by_name.get(lower.as_str()))?
        });
        id.map(|id| &self[*id])
    }

    /// Each attribute, in the order of their ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Attribute> {
        self.all.iter()
    }

    /// The attributes that `id` takes its value from, through any `from`; itself if it has none.
    pub fn origins(&self, id: AttrId) -> impl Iterator<Item = &Attribute> {
        self.with_places(id).filter(|attribute| !matches!(attribute.source, Source::From(_)))
    }

    /// The values that the policy itself can give `id`: defaults and the cells of tables.
    pub fn known_values(&self, id: AttrId) -> impl Iterator<Item = &str> {
        self.with_places(id).flat_map(|attribute| {
            let column = match &attribute.source {
                Source::Lookup(Lookup { table: Table::File(column), .. }) => Some(column),
                _ => None,
            };
            column.into_iter().flat_map(Column::values).chain(attribute.default.as_deref())
        })
    }

    /// `id` and whatever its `from` leads to, each once.
    fn with_places(&self, id: AttrId) -> impl Iterator<Item = &Attribute> {
        let (mut ahead, mut seen) = (vec![id], AHashSet::from([id]));
        std::iter::from_fn(move || {
            let attribute = &self[ahead.pop()?];
            if let Source::From(places) = &attribute.source {
                ahead.extend(places.iter().rev().filter(|place| seen.insert(**place)));
            }
            Some(attribute)
        })
    }

    /// How many there are.
    #[expect(clippy::len_without_is_empty, reason = "the built-in ones are always there")]
    pub fn len(&self) -> usize {
        self.all.len()
    }
}

impl Index<AttrId> for Attributes {
    type Output = Attribute;

    #[inline]
    fn index(&self, id: AttrId) -> &Attribute {
        &self.all[id.index()]
    }
}
