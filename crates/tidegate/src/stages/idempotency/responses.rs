//! HTTP requests with an `Idempotency-Key`: the first runs, and its repeats get its response.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use tidegate_policy::{Idempotency, Policy};

use super::{
    SCOPE,
    claim::{Claim, Entry, LEASE, Progress},
    lack_of_room, reused, seal,
};
use crate::{
    Attributes, Fingerprint, Found, Reason, Refusal, Retry,
    engine::{Answer, Decision, Manner, Shared, Target},
    stages::{
        identify::{Fault, Need, Resolver},
        quotas::unavailable,
        select::Stopped,
    },
    store::{
        Holder, random,
        records::{Kind, Life, Shelf, Transaction},
    },
};

const LONGEST_KEY: usize = 255;

/// What decides whether an HTTP request repeats another.
pub struct Exchange<'a> {
    pub(crate) key: Found<'a>,
    /// The values of the headers that say who is calling, in any order.
    pub(crate) credentials: Vec<&'a [u8]>,
    /// Those that sign the request. A retry may be signed anew, so they guard the response without
    /// making the request another caller's, which would have it carried out twice.
    pub(crate) signatures: Vec<&'a [u8]>,
    /// The method, the host and the target.
    pub(crate) head: String,
    pub(crate) body: Result<&'a [u8], Found<'static>>,
}

/// A response, as it is replayed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeptResponse {
    pub status: u16,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

pub(super) fn shelf(service: &str) -> Shelf {
    Shelf::new(Kind::Replay, SipHasher13::new().hash(service.as_bytes()))
}

fn settings<'p>(policy: &'p Policy, decision: &Decision<'_>) -> Option<(&'p str, &'p Idempotency)> {
    let Target::Service(index) = decision.target else { return None };
    let service = &policy.services[index];
    Some((&service.name, service.idempotency.as_ref()?))
}

/// Finds out whose idempotency key the request has, if its service keeps responses.
#[inline]
pub(crate) fn identify(decision: &mut Decision<'_>, values: &Resolver<'_>) -> Result<(), Stopped> {
    let Some((_, settings)) = settings(values.policy, decision) else { return Ok(()) };
    let Some(exchange) = values.request.exchange().filter(|_| decision.manner == Manner::Admit)
    else {
        return Ok(());
    };
    let key = values.compound_key(&settings.key).map_err(|fault| (fault, SCOPE))?;
    let is_anonymous = settings.key.is_empty()
        && exchange.credentials.is_empty()
        && exchange.signatures.is_empty();
    decision.caller = key.ok().filter(|_| !is_anonymous).map(|key| Box::new(key.fingerprint));
    Ok(())
}

/// Claims the key for this request, or answers the request as a repeat.
pub(crate) async fn claim(
    shared: &Shared,
    decision: &mut Decision<'_>,
    request: &mut impl Attributes,
) {
    let policy = &*decision.generation.policy;
    let (Some(caller), Some((service, settings))) =
        (decision.caller.take(), settings(policy, decision))
    else {
        return;
    };
    request.read_body(policy.max_body).await;
    decision.now = shared.clock.now();
    let address = shared.resolver(decision, request).address_key().unwrap_or_default().route;
    // A caller that the policy names gains no room by changing its cookies.
    let holder =
        Holder { caller: if settings.key.is_empty() { 0 } else { caller.short() }, address };
    let Some(mut exchange) = request.exchange() else { return };
    if settings.key.is_empty() && exchange.credentials.is_empty() {
        // Nothing else tells this caller from another.
        exchange.credentials = std::mem::take(&mut exchange.signatures);
    }
    let named = Named::new(shared, policy, service, *caller, holder, exchange);
    let refusal = match named {
        Ok(named) => match named.claim(shared, decision.now, shelf(service), settings).await {
            Ok(claim) => return decision.undo.entries().claim = Some(Box::new(claim)),
            Err(refusal) => refusal,
        },
        Err(refusal) => refusal,
    };
    // Repeats are free of quota, but not of the limits, or they could be sent without end.
    if !matches!(refusal.reason, Reason::StoreUnavailable | Reason::RateLimited) {
        decision.undo.entries().stand();
    }
    decision.checks.retain(|check| check.rule.quota().is_none());
    let standing = decision.nearest_its_end().filter(|_| refusal.reason == Reason::Replayed);
    decision.refuse(Refusal { standing, ..refusal });
}

/// A request, as far as the store is to know it.
struct Named {
    /// Stands for the service, the caller, its credentials and its key together.
    id: Fingerprint,
    cipher_key: [u8; 32],
    holder: Holder,
    request: u128,
}

impl Named {
    fn new(
        shared: &Shared,
        policy: &Policy,
        service: &str,
        caller: Fingerprint,
        mut holder: Holder,
        mut exchange: Exchange<'_>,
    ) -> Result<Self, Refusal> {
        let key = match &exchange.key {
            Found::Value(key) => {
                Some(key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key))
            }
            _ => None,
        };
        let key = key.filter(|key| (1..=LONGEST_KEY).contains(&key.len())).ok_or_else(|| {
            let message = format!("send one `Idempotency-Key`, of 1 to {LONGEST_KEY} characters");
            Refusal::new(Reason::InvalidAttribute, SCOPE, Retry::Never)
                .with_message(Some(message.into()))
        })?;
        let body = exchange.body.map_err(|found| {
            let fault = match found {
                Found::TooLarge => Fault::BodyTooLarge,
                Found::TimedOut => Fault::BodyTimedOut,
                _ => Fault::Needs(Need::Body),
            };
            fault.refusal(policy, SCOPE)
        })?;
        // A credential is the same one in whichever header it comes.
        exchange.credentials.sort_unstable();
        exchange.credentials.dedup();
        let fingerprinter = &shared.fingerprinter;
        let mut parts = vec![caller, fingerprinter.of_text(service), fingerprinter.of_text(key)];
        parts.extend(exchange.credentials.iter().map(|value| fingerprinter.of_bytes(value)));
        let derive =
            |purpose, parts: &[_]| fingerprinter.of_key(&[&[Fingerprint(purpose)], parts].concat());
        let id = derive(0, &parts);
        if holder.caller == 0 {
            holder.caller = derive(3, &parts[3..]).short();
        }
        exchange.signatures.sort_unstable();
        parts.extend(exchange.signatures.iter().map(|value| fingerprinter.of_bytes(value)));
        let mut cipher_key = [0; 32];
        cipher_key.copy_from_slice(
            [1, 2].map(|purpose| derive(purpose, &parts).0.to_le_bytes()).as_flattened(),
        );
        let request = fingerprinter
            .of_key(&[fingerprinter.of_text(&exchange.head), fingerprinter.of_bytes(body)])
            .0;
        Ok(Self { id, cipher_key, holder, request })
    }

    async fn claim(
        self,
        shared: &Shared,
        now: u64,
        shelf: Shelf,
        settings: &Idempotency,
    ) -> Result<Claim, Refusal> {
        let name = shelf.name(self.id.short(), (self.id.0 >> 64) as u64, 0);
        let running = Entry {
            request: self.request,
            progress: Progress::Running(u64::from_le_bytes(random())),
        };
        let lack = lack_of_room(&shared.durable, shelf, self.holder, settings.max_keys, now);
        let has_room = lack.is_none();
        let (claims, settings) = (Arc::clone(&shared.claims), settings.clone());
        let attempt = async move {
            let take = |tx: &mut Transaction<'_>| {
                let known = tx.get::<Entry>(name)?;
                if known.is_none() && has_room {
                    tx.put(name, &running, Life::until(tx.now() + LEASE));
                }
                Ok(known)
            };
            match claims.durable.records.commit(now, &[name], take).await {
                Ok(Some(known)) => Err(self.answer(known)),
                Ok(None) => lack.map_or_else(
                    || {
                        Ok(Claim::new(
                            claims,
                            name,
                            running,
                            self.cipher_key,
                            self.holder,
                            &settings,
                        ))
                    },
                    Err,
                ),
                Err(_) => Err(unavailable(SCOPE, false)),
            }
        };
        shared.durable.finish(attempt).await
    }

    fn answer(&self, known: Entry) -> Refusal {
        let refusal = |reason, retry, message: &str| {
            Refusal::new(reason, SCOPE, retry).with_message(Some(message.into()))
        };
        let response = match known.progress {
            _ if known.request != self.request => return reused(),
            Progress::Running(_) => {
                let soon = Retry::After(std::time::Duration::from_secs(1));
                return refusal(
                    Reason::IdempotencyKeyInUse,
                    soon,
                    "the first request with this key is still running",
                );
            }
            Progress::Answered(sealed) => seal::open(&self.cipher_key, sealed)
                .and_then(|bytes| postcard::from_bytes(&bytes).ok()),
            Progress::NotKept => None,
        };
        match response {
            Some(response) => Refusal::new(Reason::Replayed, SCOPE, Retry::Never)
                .with_answer(Answer::Replay(response)),
            None => refusal(
                Reason::ResponseNotKept,
                Retry::Never,
                "the first request with this key was carried out, but its response was too large to keep, broke off, or is for another signature",
            ),
        }
    }
}
