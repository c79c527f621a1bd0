//! Requests whose attributes are given by name.

use std::{borrow::Cow, net::IpAddr};

use smallvec::SmallVec;
use tidegate_policy::{Attribute, ClientIp, Door, Source};

use super::{Attributes, Found, Repeatable, parse_address};

/// A request made of names and values.
///
/// ```
/// let request = tidegate::Request::new().with("tenant", "acme").with("path", "/chat").cost(3);
/// ```
///
/// A value given by name is taken as given: it is not looked up or verified. Where there is nothing
/// but attributes, an array of pairs does as well: `engine.check([("tenant", "acme")])`.
#[derive(Clone, Default)]
#[must_use]
pub struct Request<'a> {
    pairs: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 4]>,
    cost: Option<u64>,
    downstream: Option<Cow<'a, str>>,
    door: Door,
    idempotency_key: Option<Cow<'a, str>>,
}

impl<'a> Request<'a> {
    /// A request with no attributes.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an attribute.
    #[inline]
    pub fn with(mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) -> Self {
        self.pairs.push((name.into(), value.into()));
        self
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        first(&self.pairs, name).is_some()
    }

    /// Sets the cost, for rules that name none of their own. The default is one.
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = Some(cost);
        self
    }

    /// Makes it a call to the downstream of this name.
    pub fn downstream(mut self, name: impl Into<Cow<'a, str>>) -> Self {
        self.downstream = Some(name.into());
        self
    }

    /// Makes it safe to ask again: for 24 hours, the same request with this key gets the first
    /// admission and is charged nothing more, and another request with this key is refused.
    pub fn idempotency_key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    /// Sets the `door` attribute. The default is `library`.
    pub fn door(mut self, door: Door) -> Self {
        self.door = door;
        self
    }
}

impl<'a, N: Into<Cow<'a, str>>, V: Into<Cow<'a, str>>> FromIterator<(N, V)> for Request<'a> {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut request = Self::new();
        request.extend(pairs);
        request
    }
}

impl<'a, N: Into<Cow<'a, str>>, V: Into<Cow<'a, str>>> Extend<(N, V)> for Request<'a> {
    #[inline]
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(name, value)| self.pairs.push((name.into(), value.into())));
    }
}

/// Values may be secret, so only the names are shown.
impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.pairs.iter().map(|(name, _)| name).collect();
        f.debug_struct("Request").field("names", &names).field("cost", &self.cost).finish()
    }
}

impl Attributes for Request<'_> {
    #[inline]
    fn get(&self, attribute: &Attribute) -> Found<'_> {
        find(&self.pairs, attribute)
    }

    fn ip(&self, _: &ClientIp) -> Option<IpAddr> {
        parse_address(first(&self.pairs, "ip")?)
    }

    fn path(&self) -> Option<&str> {
        first(&self.pairs, "path")
    }

    fn door(&self) -> Door {
        self.door
    }

    fn cost(&self) -> Option<u64> {
        self.cost
    }

    fn downstream(&self) -> Option<&str> {
        self.downstream.as_deref()
    }

    #[inline]
    fn repeatable(&self) -> Option<Repeatable> {
        let key = self.idempotency_key.as_deref()?;
        let pairs = self.pairs.iter().map(|(name, value)| (&**name, &**value));
        Some(Repeatable::new(key, pairs, self.cost, self.downstream.as_deref()))
    }
}

impl<V: AsRef<str>, const N: usize> Attributes for [(&str, V); N] {
    #[inline]
    fn get(&self, attribute: &Attribute) -> Found<'_> {
        find(self, attribute)
    }

    fn ip(&self, _: &ClientIp) -> Option<IpAddr> {
        parse_address(first(self, "ip")?)
    }

    fn path(&self) -> Option<&str> {
        first(self, "path")
    }
}

#[inline]
fn find<'a>(pairs: &'a [(impl AsRef<str>, impl AsRef<str>)], attribute: &Attribute) -> Found<'a> {
    match attribute.source {
        Source::Header(_) => find_header(pairs, &attribute.name),
        _ => agreed(pairs, |name| is_same(name.as_bytes(), attribute.name.as_bytes())),
    }
}

#[inline(never)]
fn find_header<'a>(pairs: &'a [(impl AsRef<str>, impl AsRef<str>)], wanted: &str) -> Found<'a> {
    agreed(pairs, |name| name.eq_ignore_ascii_case(wanted))
}

/// Names are short, and a call to compare them would cost more than the loop.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

#[inline(always)]
fn agreed<'a>(
    pairs: &'a [(impl AsRef<str>, impl AsRef<str>)],
    is_named: impl Fn(&str) -> bool,
) -> Found<'a> {
    let mut found = None;
    for (name, value) in pairs {
        let value = value.as_ref();
        if is_named(name.as_ref()) && found.replace(value).is_some() {
            return repeated(pairs, value, is_named);
        }
    }
    found.map_or(Found::Absent, |value| Found::Value(value.into()))
}

#[cold]
fn repeated<'a>(
    pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    value: &'a str,
    is_named: impl Fn(&str) -> bool,
) -> Found<'a> {
    let mut named = pairs.iter().filter(|(name, _)| is_named(name.as_ref()));
    match named.all(|(_, other)| other.as_ref() == value) {
        true => Found::Value(value.into()),
        false => Found::Conflict,
    }
}

fn first<'a>(pairs: &'a [(impl AsRef<str>, impl AsRef<str>)], wanted: &str) -> Option<&'a str> {
    pairs.iter().find(|(name, _)| name.as_ref() == wanted).map(|(_, value)| value.as_ref())
}
