//! From the attributes that an operator names to the keys that requests are counted by.

use std::{borrow::Cow, cell::Cell, net::IpAddr};

use tidegate_policy::{
    AttrId, IfMissing, NormalPath, Rule, Source, Terms, TermsError, Unavailable, Values,
};

use super::{Admin, AdminError, invalid, it_has};
use crate::{
    Fingerprint, Found, Request,
    engine::{Decision, Manner},
    stages::{
        identify::{Fault, Key, Need, Resolver},
        quotas::shown,
    },
};

/// A subject, ready to be read.
pub(super) struct Subject<'a> {
    values: Resolver<'a>,
    fingerprints: &'a [(&'a str, Fingerprint)],
    admin: &'a Admin,
}

/// A key, and its attributes as they may be shown.
pub(super) struct Named {
    pub key: Key,
    pub shown: Vec<(String, String)>,
}

impl Admin {
    /// Runs `read` on the subject, after asking whatever URLs it needs.
    pub(super) async fn read<T>(
        &self,
        subject: &[(&str, &str)],
        read: impl Fn(&Subject<'_>) -> Result<T, Fault>,
    ) -> Result<T, AdminError> {
        let attributes = &self.generation.policy.attributes;
        let (mut request, mut fingerprints) = (Request::new(), Vec::new());
        for &(name, value) in subject {
            let attribute = attributes.named(name).ok_or_else(|| {
                let names = it_has(attributes.iter().map(|attribute| &*attribute.name));
                invalid(format!("the policy uses no attribute `{name}`; {names}"))
            })?;
            match value.parse() {
                Ok(fingerprint) => fingerprints.push((&*attribute.name, fingerprint)),
                Err(_) if value.is_empty() => {
                    return Err(invalid(format!("`{name}` has no value")));
                }
                Err(_) if attribute.id == AttrId::IP && value.contains('/') => {
                    return Err(invalid(
                        "`ip` is one address here; only a rule's `match` takes a network",
                    ));
                }
                Err(_) => request = request.with(name, value),
            }
        }
        let mut decision = Decision::new(&self.shared, &self.generation, &request, Manner::Peek);
        let mut asked = Vec::new();
        loop {
            let load = {
                let values = self.shared.resolver(&decision, &request);
                let subject = Subject { values, fingerprints: &fingerprints, admin: self };
                match read(&subject) {
                    Ok(value) => return Ok(value),
                    Err(Fault::Needs(Need::Source(source))) if !asked.contains(&source) => {
                        (source, subject.values.load(source))
                    }
                    Err(fault) => {
                        return Err(invalid(
                            fault
                                .refusal(&self.generation.policy, "")
                                .message()
                                .unwrap_or_default(),
                        ));
                    }
                }
            };
            asked.push(load.0);
            decision.loaded.add(load.0);
            load.1.await;
        }
    }
}

impl<'a> Subject<'a> {
    pub fn values(&self) -> &Resolver<'a> {
        &self.values
    }

    /// The key that these attributes make together.
    pub fn key_of(&self, ids: &[AttrId]) -> Result<Named, Fault> {
        let (mut parts, mut pairs) = (Vec::new(), Vec::new());
        for &id in ids {
            let name = &*self.values.policy.attributes[id].name;
            let (part, value) = match self.fingerprints.iter().find(|(given, _)| *given == name) {
                Some(&(_, fingerprint)) => (fingerprint, fingerprint.to_string()),
                None => (
                    self.values.fingerprint(id)?.ok_or(Fault::Missing(id))?,
                    shown(id, &self.values).into_owned(),
                ),
            };
            parts.push(part);
            pairs.push((name.to_owned(), value));
        }
        let key = parts.first().map_or_else(Key::default, |first| Key {
            fingerprint: self.admin.shared.fingerprinter.of_key(&parts),
            ..Key::of(*first)
        });
        Ok(Named { key, shown: pairs })
    }

    /// The subject's counter of `rule`: by its key or, as for a request that lacks that, by address.
    pub fn key(&self, rule: &Rule) -> Result<Named, Fault> {
        match self.key_of(&rule.key) {
            Err(missing @ Fault::Missing(_)) if rule.if_missing == IfMissing::Ip => {
                let named = self
                    .key_of(&[AttrId::IP])
                    .map_err(|fault| if let Fault::Missing(_) = fault { missing } else { fault })?;
                Ok(Named { key: Key { by_address: true, ..named.key }, ..named })
            }
            named => named,
        }
    }

    /// The same, or `None` if the subject does not name one of the rule's counters.
    pub fn key_if_named(&self, rule: &Rule) -> Result<Option<Named>, Fault> {
        match self.key(rule) {
            Err(Fault::Missing(_)) => Ok(None),
            named => named.map(Some),
        }
    }

    /// Whether the attribute has a value only because it has a default.
    pub fn is_left_to_default(&self, id: AttrId) -> bool {
        let attribute = &self.values.policy.attributes[id];
        attribute.default.is_some()
            && !is_known(&self.values, id)
            && self.fingerprints.iter().all(|(given, _)| **given != *attribute.name)
    }

    /// The rule's numbers for the subject, and whether they hang on an attribute that it lacks.
    pub fn terms(&self, rule: &Rule) -> Result<(Option<Terms>, bool), Fault> {
        let watched = Watched { values: &self.values, lacked: Cell::new(false) };
        match rule.terms(&watched) {
            Err(TermsError::Unavailable) => Err(self.values.cause(Unavailable)),
            terms => Ok((terms.ok().map(Cow::into_owned), watched.lacked.get())),
        }
    }
}

struct Watched<'r, 'a> {
    values: &'r Resolver<'a>,
    lacked: Cell<bool>,
}

impl Values for Watched<'_, '_> {
    fn get(&self, id: AttrId) -> Result<Option<Cow<'_, str>>, Unavailable> {
        self.lacked.update(|lacked| lacked || !is_known(self.values, id));
        self.values.get(id)
    }

    fn ip(&self) -> Option<IpAddr> {
        self.values.ip()
    }

    fn path(&self) -> Option<&NormalPath<'_>> {
        self.values.path()
    }
}

/// Whether the subject decides the attribute. A default that stands in for what it lacks does not.
fn is_known(values: &Resolver<'_>, id: AttrId) -> bool {
    let attribute = &values.policy.attributes[id];
    matches!(values.request.get(attribute), Found::Value(_))
        || match &attribute.source {
            Source::Lookup(lookup) => is_known(values, lookup.by),
            Source::From(places) => places.iter().any(|&place| is_known(values, place)),
            _ => false,
        }
}
