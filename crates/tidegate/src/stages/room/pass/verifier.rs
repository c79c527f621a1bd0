//! Checking passes on a backend, which needs no engine and asks nobody.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;

use super::{Pass, PassError, verify};
use crate::{Clock, stages::identify::fetch};

const REFRESH_EVERY: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_KEY_SET: usize = 1 << 20;

type Keys = Vec<(String, [u8; 32])>;

/// Verifies one room's passes. Clones share their keys.
#[derive(Debug, Clone)]
pub struct Verifier {
    room: Arc<str>,
    keys: Arc<ArcSwap<Keys>>,
    clock: Clock,
}

impl Verifier {
    /// A verifier with the keys that the room publishes at `/.tidegate/rooms/NAME/keys`.
    ///
    /// They include the next key, so they outlast one rotation.
    ///
    /// # Errors
    /// `keys` is not such a document.
    pub fn new(room: &str, keys: &[u8]) -> Result<Self, PassError> {
        let keys = Arc::new(ArcSwap::from_pointee(parse(keys)?));
        Ok(Self { room: room.into(), keys, clock: Clock::default() })
    }

    /// A verifier that fetches the keys from the `gateway`, such as `https://queue.example.com`, now
    /// and every 30 s. While that fails it keeps those it has. Call it inside a tokio runtime.
    ///
    /// # Errors
    /// The first fetch fails.
    pub async fn follow(gateway: &str, room: &str) -> Result<Self, PassError> {
        let url = format!("{}/.tidegate/rooms/{room}/keys", gateway.trim_end_matches('/'));
        let verifier = Self::new(room, &download(&url).await?)?;
        let keys = Arc::downgrade(&verifier.keys);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(REFRESH_EVERY).await;
                let Some(keys) = keys.upgrade() else { return };
                match download(&url).await.and_then(|fresh| parse(&fresh)) {
                    Ok(fresh) => keys.store(Arc::new(fresh)),
                    Err(error) => tracing::warn!(%error, "passes are verified with the old keys"),
                }
            }
        });
        Ok(verifier)
    }

    /// Tells the time by another clock than the machine's.
    #[must_use]
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// What `pass` says, if it is this room's and valid now. A node also compares [`Pass::node`]
    /// with its own name.
    ///
    /// # Errors
    /// It is forged, expired or another room's.
    pub fn verify(&self, pass: &str) -> Result<Pass, PassError> {
        verify(pass, &self.room, self.clock.now(), |named| {
            self.keys.load().iter().find(|(id, _)| id == named).map(|(_, key)| *key)
        })
    }
}

async fn download(url: &str) -> Result<Vec<u8>, PassError> {
    fetch(url, LARGEST_KEY_SET, FETCH_TIMEOUT).await.map_err(unusable)
}

fn parse(document: &[u8]) -> Result<Keys, PassError> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Key>,
    }
    #[derive(Deserialize)]
    struct Key {
        kid: String,
        x: String,
    }
    let document = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
    let KeySet { keys } = serde_json::from_slice(document).map_err(unusable)?;
    let read =
        |Key { kid, x }| Some((kid, BASE64_URL_SAFE_NO_PAD.decode(x).ok()?.try_into().ok()?));
    let keys: Option<Keys> = keys.into_iter().map(read).collect();
    keys.filter(|keys| !keys.is_empty()).ok_or_else(|| unusable("they are not Ed25519 keys"))
}

fn unusable(cause: impl ToString) -> PassError {
    PassError::Keys(cause.to_string())
}
