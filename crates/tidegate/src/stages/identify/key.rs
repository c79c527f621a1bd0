//! Which of a rule's counters a request goes to.

use smallvec::SmallVec;
use tidegate_policy::{AttrId, IfMissing, Rule};

use super::{Fault, Purpose, Resolver};
use crate::Fingerprint;

/// One of a rule's counters. The default is the one that everybody shares.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Key {
    pub fingerprint: Fingerprint,
    /// The short fingerprint of its first attribute, which keeps related counters together in a cluster.
    pub route: u64,
    /// Whether the request lacked a key attribute and is counted by its address instead.
    pub by_address: bool,
}

impl Key {
    #[inline]
    pub fn of(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, route: fingerprint.short(), by_address: false }
    }

    /// Whether it is the counter of a rule without a key, or of requests without key or address.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.fingerprint == Fingerprint::default()
    }
}

impl Resolver<'_> {
    /// The counter of `rule` for this request, or `None` if the rule lets it by.
    pub fn key(&self, rule: &Rule) -> Result<Option<Key>, Fault> {
        self.key_given(rule, self.simple_key(rule)?)
    }

    /// The fingerprint of a key of one attribute that the request has, or of no attribute.
    #[inline(always)]
    pub fn simple_key(&self, rule: &Rule) -> Result<Option<Fingerprint>, Fault> {
        match rule.key[..] {
            [only] => self.fingerprint(only),
            [] => Ok(Some(Fingerprint::default())),
            _ => Ok(None),
        }
    }

    /// [`key`](Self::key), once the [`simple_key`](Self::simple_key) has been looked for.
    pub fn key_given(
        &self,
        rule: &Rule,
        simple: Option<Fingerprint>,
    ) -> Result<Option<Key>, Fault> {
        if let Some(fingerprint) = simple {
            return Ok(Some(Key::of(fingerprint)));
        }
        let missing = match rule.key[..] {
            [only] => only,
            _ => match self.compound_key(&rule.key)? {
                Ok(key) => return Ok(Some(key)),
                Err(missing) => missing,
            },
        };
        match rule.if_missing {
            IfMissing::Skip => Ok(None),
            IfMissing::Reject => Err(Fault::Missing(missing)),
            IfMissing::Ip => self.address_key().map(Some),
        }
    }

    /// The counter of the client's address, or the shared one if it has none.
    pub fn address_key(&self) -> Result<Key, Fault> {
        let address = self.address_fingerprint()?.unwrap_or_default();
        Ok(Key { by_address: true, ..Key::of(address) })
    }

    /// The fingerprint of the attribute's value.
    #[inline(always)]
    pub fn fingerprint(&self, id: AttrId) -> Result<Option<Fingerprint>, Fault> {
        if id == AttrId::IP {
            return self.address_fingerprint();
        }
        self.read_as(id, Purpose::Identity, |value| self.fingerprinter.of_text(&value))
    }

    #[inline(never)]
    fn address_fingerprint(&self) -> Result<Option<Fingerprint>, Fault> {
        Ok(self.counted_address()?.map(|address| self.fingerprinter.of_address(address)))
    }

    /// The counter for these attributes together, or the first of them that the request lacks.
    pub fn compound_key(&self, ids: &[AttrId]) -> Result<Result<Key, AttrId>, Fault> {
        let mut parts = SmallVec::<[Fingerprint; 4]>::new();
        for &id in ids {
            let Some(part) = self.fingerprint(id)? else { return Ok(Err(id)) };
            parts.push(part);
        }
        let route = parts.first().map_or(0, |first| first.short());
        Ok(Ok(Key { fingerprint: self.fingerprinter.of_key(&parts), route, by_address: false }))
    }
}
