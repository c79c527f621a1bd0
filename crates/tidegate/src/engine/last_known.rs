//! What an instance last knew of its Redis, kept in the data folder so that it can start in an outage.
//!
//! Without the fleet's secret it would count under keys that nobody can find again, without the count
//! of instances it has no share, and without the orders it would forget the bans and the mode switch.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::Shared;
use crate::{
    StoreError,
    orders::Order,
    store::{
        records::{Life, Name, Record, Records, Stored},
        redis::{Membership, Redis, Settings},
    },
};

const LOOKED_AT_EVERY: Duration = Duration::from_millis(200);
/// The pause after a save for each order in it, which keeps saving to a sliver of one core.
const PAUSE_PER_ORDER: Duration = Duration::from_micros(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct LastKnown {
    membership: Membership,
    orders: Vec<(Name, Order)>,
}

impl Stored for LastKnown {
    const WHAT: &'static str = "note of a Redis";
    const VERSION: u8 = 1;
}

/// Each store has a file of its own, so a policy that names another one finds none.
fn path(redis: &tidegate_policy::Redis, folder: &Path) -> PathBuf {
    let store = SipHasher13::new().hash(Settings::from(redis).identity().as_bytes());
    folder.join(format!("redis-{store:016x}"))
}

fn read(path: &Path) -> Option<LastKnown> {
    let record = Record { bytes: fs::read(path).ok()?.into(), life: Life::FOREVER };
    let ignored = |error: &StoreError| tracing::warn!(%error, "{} is ignored", path.display());
    record.decode().inspect_err(ignored).ok()
}

/// The file appears whole or not at all, and only its owner can read it.
fn write(path: &Path, known: &LastKnown) -> io::Result<()> {
    let folder = path.parent().expect("it is in the data folder");
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&Record::encode(known, Life::FOREVER).bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

pub(super) fn membership(redis: &tidegate_policy::Redis, folder: &Path) -> Option<Membership> {
    read(&path(redis, folder)).map(|known| known.membership)
}

/// Reads the store or, if that is down, the file. From then on the file follows the store.
pub(super) async fn prepare(shared: &Arc<Shared>, redis: &Redis) -> Result<(), StoreError> {
    let store = shared.generation.load().policy.store.clone();
    shared.quotas.inherit_arrears(&store.path, redis.name()).await?;
    let mut keeper = Keeper {
        path: path(store.redis.as_ref().expect("the records are in it"), &store.path),
        is_behind: redis.is_assumed(),
        saved: None,
    };
    let pause = if keeper.is_behind {
        let orders = read(&keeper.path).into_iter().flat_map(|known| known.orders);
        orders.for_each(|(name, order)| shared.orders.mirror.set(name, Some(order)));
        tracing::warn!("starting without the store, from what {} holds", keeper.path.display());
        Duration::ZERO
    } else {
        shared.read_records().await?;
        keeper.save(shared, redis).await
    };
    redis.spawn(keeper.run(Arc::downgrade(shared), pause));
    Ok(())
}

struct Keeper {
    path: PathBuf,
    /// Whether the store has yet to be read.
    is_behind: bool,
    /// What the file has, with the version of the orders.
    saved: Option<(Membership, u64)>,
}

impl Keeper {
    async fn run(mut self, shared: Weak<Shared>, mut pause: Duration) {
        loop {
            tokio::time::sleep(LOOKED_AT_EVERY + std::mem::take(&mut pause)).await;
            let Some(shared) = shared.upgrade().filter(|it| !it.is_closed.load(Relaxed)) else {
                return;
            };
            if let Records::Redis(redis) = &*shared.records
                && redis.health().is_ok()
            {
                self.is_behind = self.is_behind && shared.read_records().await.is_err();
                if !self.is_behind {
                    pause = self.save(&shared, redis).await;
                }
            }
        }
    }

    /// Writes the file if anything has changed, and gives the pause that this has earned.
    async fn save(&mut self, shared: &Shared, redis: &Redis) -> Duration {
        let latest = (redis.membership(), shared.orders.version());
        if self.saved.as_ref() == Some(&latest) {
            return Duration::ZERO;
        }
        let (path, membership) = (self.path.clone(), latest.0.clone());
        let orders = Arc::clone(&shared.orders);
        let written = tokio::task::spawn_blocking(move || {
            let copy = |(name, order)| (name, Arc::unwrap_or_clone(order));
            let orders = orders.mirror.all().into_iter().map(copy).collect();
            let known = LastKnown { membership, orders };
            write(&path, &known).map(|()| PAUSE_PER_ORDER * known.orders.len() as u32)
        });
        match written.await.unwrap_or_else(|stopped| Err(stopped.into())) {
            Ok(pause) => {
                self.saved = Some(latest);
                pause
            }
            Err(cause) => {
                let path = self.path.display();
                tracing::warn!(%cause, "cannot write {path}, which a start in an outage needs");
                PAUSE_AFTER_FAILURE
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        orders::Kind,
        store::records::{Shelf, fixture},
    };

    #[test]
    fn format_1_is_still_read() {
        let fleet = b"\x08\x01\x05cache\xeb\x31";
        let ban = b"\x03\x04\x05\x06\x00\x01\x06tenant\x04rude\x0a\x0b\x0c\x03ops\x01\x04spam";
        let switch = b"\x03\x00\x00\x00\x03\x01\x00\x00\x0a\x0b\x0c\x03ops\x00";
        let bytes = [b"\x01", &[7; 32][..], fleet, b"\x02", ban, switch].concat();
        let LastKnown { membership, orders } = fixture(&bytes);
        assert_eq!(postcard::to_stdvec(&membership).unwrap(), [&[7; 32][..], fleet].concat());
        let [(name, ban), (_, switch)] = &orders[..] else { panic!("{orders:?}") };
        assert_eq!((*name, &ban.kind), (Shelf(3).name(4, 5, 6), &Kind::Ban));
        assert_eq!(
            (&*ban.subject[0].1, ban.until, ban.reason.as_deref()),
            ("rude", 11, Some("spam"))
        );
        assert_eq!(switch.kind, Kind::Switch { to_shadow: true, from_shadow: false });
    }

    #[cfg(feature = "yaml")]
    #[test]
    fn a_note_keeps_its_name() {
        let policy =
            crate::Policy::from_yaml("store: {redis: 'redis://app:pw@cache:6379'}").unwrap();
        let path = path(policy.store.redis.as_ref().unwrap(), Path::new("data"));
        assert_eq!(path, Path::new("data/redis-1fc7f7cf61285f0f"));
    }
}
