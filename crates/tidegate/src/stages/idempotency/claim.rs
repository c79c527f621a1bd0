//! A running request's claim on its idempotency key.
//!
//! A claim is a lease, renewed for as long as the request runs, so that a dead instance blocks no
//! key for long.

use std::sync::Arc;

use ahash::AHashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, SECOND, micros};
use tidegate_policy::Idempotency;
use tokio::sync::oneshot;

use super::{KeptResponse, seal};
use crate::store::{
    Durable, Holder, StoreError,
    records::{Life, Name, Stored, Transaction},
};

pub const LEASE: Micros = 15 * SECOND;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The fingerprint of the method, the target and the body.
    pub request: u128,
    pub progress: Progress,
}

impl Stored for Entry {
    const WHAT: &'static str = "response";
    const VERSION: u8 = 1;
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    /// With a number that tells this claim from a later one.
    Running(u64),
    Answered(Vec<u8>),
    NotKept,
}

/// The claims of this instance.
pub(crate) struct Claims {
    pub(super) durable: Arc<Durable>,
    /// Each with the time at which it is next to be renewed.
    running: Mutex<AHashMap<Name, (Entry, Micros)>>,
}

impl Claims {
    pub fn new(durable: Arc<Durable>) -> Self {
        Self { durable, running: Mutex::default() }
    }

    pub async fn renew(&self) -> Result<(), StoreError> {
        let now = self.durable.clock.now();
        let mut due = Vec::new();
        for (name, (entry, renew_at)) in
            self.running.lock().iter_mut().filter(|(_, (_, at))| *at <= now)
        {
            *renew_at = now + LEASE / 5;
            due.push((*name, entry.clone()));
        }
        let renewals =
            due.iter().map(|(name, entry)| self.replace(*name, entry, Some((entry, LEASE))));
        join_all(renewals).await.into_iter().collect()
    }

    /// Puts an entry with its lifetime, or none, in place of the claim, unless another has taken over.
    async fn replace(
        &self,
        name: Name,
        claim: &Entry,
        by: Option<(&Entry, Micros)>,
    ) -> Result<(), StoreError> {
        let replace = |tx: &mut Transaction<'_>| {
            match (tx.get::<Entry>(name)?, by) {
                (Some(other), _) if other != *claim => {}
                // A lease that ran out is not renewed, since its release may have been what ended it.
                (None, Some((entry, _))) if entry == claim => {}
                (_, Some((entry, life))) => tx.put(name, entry, Life::until(tx.now() + life)),
                (_, None) => tx.delete(name),
            }
            Ok(())
        };
        self.durable.records.commit(self.durable.clock.now(), &[name], replace).await
    }
}

/// Dropped, it frees the key, and a retry runs and is charged as a new request.
pub(crate) struct Claim {
    claims: Arc<Claims>,
    name: Name,
    /// `None` once it has ended.
    running: Option<Entry>,
    cipher_key: [u8; 32],
    holder: Holder,
    ttl: Micros,
    max_keys: u64,
    pub max_response: usize,
}

impl Claim {
    pub(super) fn new(
        claims: Arc<Claims>,
        name: Name,
        running: Entry,
        cipher_key: [u8; 32],
        holder: Holder,
        settings: &Idempotency,
    ) -> Self {
        claims
            .running
            .lock()
            .insert(name, (running.clone(), claims.durable.clock.now() + LEASE / 5));
        let Idempotency { ttl, max_keys, max_response, .. } = *settings;
        let (running, ttl) = (Some(running), micros(ttl));
        Self { claims, name, running, cipher_key, holder, ttl, max_keys, max_response }
    }

    /// Stores the response or, for `None`, that there was one. The receiver hears when the store has answered.
    pub fn answer(mut self, response: Option<&KeptResponse>) -> oneshot::Receiver<()> {
        // Counted only now, or requests that the backend turns away could use up the room.
        let Durable { census, clock, .. } = &*self.claims.durable;
        census.add_held(self.name, self.holder, self.max_keys, clock.now() + self.ttl);
        let sealed = response
            .and_then(|response| seal::seal(&self.cipher_key, postcard::to_stdvec(response).ok()?));
        self.end(Some(sealed.map_or(Progress::NotKept, Progress::Answered)))
    }

    fn end(&mut self, progress: Option<Progress>) -> oneshot::Receiver<()> {
        let (tell, told) = oneshot::channel();
        let Some(running) = self.running.take() else { return told };
        let (claims, name, ttl) = (Arc::clone(&self.claims), self.name, self.ttl);
        let entry = progress.map(|progress| Entry { request: running.request, progress });
        self.claims.durable.start(async move {
            let store = || claims.replace(name, &running, entry.as_ref().map(|entry| (entry, ttl)));
            claims.durable.try_then_insist("a response", tell, store).await;
            let mut all = claims.running.lock();
            if all.get(&name).is_some_and(|(entry, _)| *entry == running) {
                all.remove(&name);
            }
        });
        told
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.running.is_some() {
            self.end(None);
        }
    }
}
