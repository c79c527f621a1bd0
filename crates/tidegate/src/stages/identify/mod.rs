//! From what a request holds to the values that the policy names, each found when it is asked for.

mod fault;
#[cfg(feature = "jwt")]
mod jwt;
mod key;
#[cfg(feature = "lookup")]
mod lookup;
#[cfg(any(feature = "jwt", feature = "lookup"))]
mod remote;
mod sources;

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell},
    net::{IpAddr, Ipv6Addr},
};

pub(crate) use fault::{Fault, Need};
pub(crate) use key::Key;
#[cfg(feature = "rooms")]
pub(crate) use remote::fetch;
use sources::Answer;
pub(crate) use sources::{Loaded, SourceId, Sources};
use tidegate_core::Micros;
use tidegate_policy::{
    AttrId, Attribute, Lookup, NormalPath, Policy, Source, Table, Unavailable, Values, parse_whole,
};

use crate::{Attributes, Found, engine::Decision, fingerprint::Fingerprinter};

type Value<'a> = Result<Option<Cow<'a, str>>, Fault>;

/// One request, read under one policy. It is cheap to make, and is made anew after each wait.
pub(crate) struct Resolver<'a> {
    pub policy: &'a Policy,
    pub request: &'a dyn Attributes,
    fingerprinter: &'a Fingerprinter,
    sources: &'a Sources,
    now: Micros,
    loaded: Loaded,
    stand_in: Cell<StandIn>,
    ip: OnceCell<Option<IpAddr>>,
    path: OnceCell<Option<NormalPath<'a>>>,
    /// Why the policy's matchers were last told that a value is unavailable.
    fault: Cell<Option<Fault>>,
}

/// What takes the place of a value whose source is down.
#[derive(Clone, Copy, Default)]
pub(crate) enum StandIn {
    /// Nothing: it is a fault.
    Nothing,
    /// The attribute's `default`, if it has one.
    #[default]
    Default,
    /// Its `default`, or else it is absent.
    Anything,
}

/// What a value is read for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Identity,
    Cost,
}

impl<'a> Resolver<'a> {
    #[inline]
    pub fn new<'p: 'a>(
        decision: &Decision<'p>,
        request: &'a dyn Attributes,
        fingerprinter: &'a Fingerprinter,
    ) -> Self {
        let &Decision { generation, now, loaded, .. } = decision;
        let (policy, sources) = (&*generation.policy, &generation.sources);
        let (stand_in, ip, path, fault) = Default::default();
        Self { policy, request, fingerprinter, sources, now, loaded, stand_in, ip, path, fault }
    }

    /// Runs `read` with `stand_in` for every value whose source is down.
    #[inline(always)]
    pub fn with<T>(&self, stand_in: StandIn, read: impl FnOnce() -> T) -> T {
        let before = self.stand_in.replace(stand_in);
        let result = read();
        self.stand_in.set(before);
        result
    }

    /// The wait that [`Need::Source`] asks for. It does not borrow the request.
    pub fn load(&self, source: SourceId) -> impl Future<Output = ()> + use<'a> {
        let key = self.value(self.sources.key(source)).ok().flatten().unwrap_or_default();
        self.sources.load(source, key.into_owned(), self.now)
    }

    /// The attribute's value, as it is matched and counted.
    #[inline]
    pub fn value(&self, id: AttrId) -> Value<'_> {
        self.read(id, Purpose::Identity)
    }

    /// The value as a report may show it: a secret's fingerprint, and nothing that needs a wait.
    pub fn redacted(&self, id: AttrId) -> Option<Cow<'_, str>> {
        let value = self.value(id).ok()??;
        let is_secret = self.policy.attributes[id].secret;
        Some(if is_secret { self.fingerprinter.of_text(&value).to_string().into() } else { value })
    }

    /// The whole number that the attribute holds. One that a client sent is at least one.
    pub fn cost(&self, id: AttrId) -> Result<u64, Fault> {
        let text = self.read(id, Purpose::Cost)?.ok_or(Fault::Missing(id))?;
        let cost = parse_whole(&text).map_err(|_| Fault::NotWhole(id))?;
        let is_ours =
            matches!(self.policy.attributes[id].source, Source::Given | Source::Lookup(_));
        Ok(if is_ours { cost } else { cost.max(1) })
    }

    /// Turns a matcher's [`Unavailable`] back into its cause.
    #[cold]
    pub fn cause(&self, _: Unavailable) -> Fault {
        self.fault.take().expect("only a fault makes a value unavailable")
    }

    /// The address that the client is counted by: for IPv6, its prefix.
    #[inline]
    pub fn counted_address(&self) -> Result<Option<IpAddr>, Fault> {
        match self.ip() {
            Some(IpAddr::V6(address)) => {
                let host_bits = 128 - u32::from(self.policy.client_ip.ipv6_prefix);
                let mask = u128::MAX.checked_shl(host_bits).unwrap_or(0);
                Ok(Some(Ipv6Addr::from_bits(address.to_bits() & mask).into()))
            }
            Some(address) => Ok(Some(address)),
            None => match self.request.get(&self.policy.attributes[AttrId::IP]) {
                Found::Value(text) if !text.is_empty() => Err(Fault::Malformed(AttrId::IP)),
                _ => Ok(None),
            },
        }
    }

    #[inline]
    fn read(&self, id: AttrId, purpose: Purpose) -> Value<'_> {
        self.read_as(id, purpose, |value| value)
    }

    /// Hands the value to `take` where it is found, which spares a plain one the trip through memory.
    #[inline(always)]
    fn read_as<'s, T>(
        &'s self,
        id: AttrId,
        purpose: Purpose,
        take: impl FnOnce(Cow<'s, str>) -> T,
    ) -> Result<Option<T>, Fault> {
        let attribute = &self.policy.attributes[id];
        let is_ours = matches!(id, AttrId::IP | AttrId::PATH | AttrId::DOOR);
        match if is_ours { Found::Absent } else { self.request.get(attribute) } {
            Found::Value(Cow::Borrowed(value))
                if !value.is_empty() && !attribute.is_respelled() =>
            {
                Ok(Some(take(Cow::Borrowed(value))))
            }
            found => Ok(self.read_further(attribute, found, purpose)?.map(take)),
        }
    }

    #[inline(never)]
    fn read_further<'s>(
        &'s self,
        attribute: &'s Attribute,
        found: Found<'s>,
        purpose: Purpose,
    ) -> Value<'s> {
        match found {
            Found::Value(value) if !value.is_empty() => Ok(Some(attribute.canonical(value))),
            Found::Absent | Found::Value(_) => {
                let value = match self.derive(attribute, purpose) {
                    Err(Fault::SourceDown(_)) if self.does_without(attribute) => None,
                    value => value?.filter(|value| !value.is_empty()),
                };
                let value = value.or(attribute.default.as_deref().map(Cow::Borrowed));
                Ok(value.map(|value| attribute.canonical(value)))
            }
            Found::List(length) if purpose == Purpose::Cost => Ok(Some(length.to_string().into())),
            Found::List(_) | Found::Malformed => Err(Fault::Malformed(attribute.id)),
            Found::Conflict => Err(Fault::Conflict(attribute.id)),
            Found::NeedsBody => Err(Fault::Needs(Need::Body)),
            Found::TooLarge => Err(Fault::BodyTooLarge),
            Found::TimedOut => Err(Fault::BodyTimedOut),
        }
    }

    fn does_without(&self, attribute: &Attribute) -> bool {
        match self.stand_in.get() {
            StandIn::Nothing => false,
            StandIn::Default => attribute.default.is_some(),
            StandIn::Anything => true,
        }
    }

    fn derive<'s>(&'s self, attribute: &'s Attribute, purpose: Purpose) -> Value<'s> {
        Ok(match &attribute.source {
            Source::Ip => self.counted_address()?.map(|address| address.to_string().into()),
            Source::Path => self.path().map(NormalPath::key),
            Source::Door => Some(self.request.door().name().into()),
            Source::PathParam(param) => self.path().and_then(|it| param.get(it)).map(Cow::Borrowed),
            Source::From(places) => self.agreed(attribute, places, purpose)?,
            Source::Lookup(Lookup { by, table: Table::File(column) }) => {
                self.value(*by)?.and_then(|key| column.get(&key)).map(Cow::Borrowed)
            }
            Source::Lookup(_) | Source::Jwt(_) => self.ask_source(attribute)?,
            _ => None,
        })
    }

    fn ask_source(&self, attribute: &Attribute) -> Value<'_> {
        let Some(source) = self.sources.of(attribute.id) else { return Ok(None) };
        let Some(key) = self.value(self.sources.key(source))? else { return Ok(None) };
        match self.sources.read(source, &key, attribute, self.now, self.loaded) {
            Answer::Value(value) => Ok(Some(value.into())),
            Answer::Absent => Ok(None),
            Answer::Load => Err(Fault::Needs(Need::Source(source))),
            Answer::Down => Err(Fault::SourceDown(attribute.id)),
        }
    }

    fn agreed(&self, attribute: &Attribute, places: &[AttrId], purpose: Purpose) -> Value<'_> {
        let mut agreed = None;
        for &place in places {
            let Some(value) = self.read(place, purpose)? else { continue };
            let value = attribute.canonical(value);
            if agreed.as_ref().is_some_and(|agreed| *agreed != value) {
                return Err(Fault::Conflict(attribute.id));
            }
            agreed = Some(value);
        }
        Ok(agreed)
    }
}

impl Values for Resolver<'_> {
    #[inline]
    fn get(&self, id: AttrId) -> Result<Option<Cow<'_, str>>, Unavailable> {
        self.value(id).map_err(|fault| {
            self.fault.set(Some(fault));
            Unavailable
        })
    }

    #[inline]
    fn ip(&self) -> Option<IpAddr> {
        *self.ip.get_or_init(|| self.request.ip(&self.policy.client_ip).map(|ip| ip.to_canonical()))
    }

    #[inline]
    fn path(&self) -> Option<&NormalPath<'_>> {
        self.path.get_or_init(|| self.request.path().map(NormalPath::new)).as_ref()
    }
}
