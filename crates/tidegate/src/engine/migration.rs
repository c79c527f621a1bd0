//! Carrying a ledger into Redis, when one machine is outgrown.

use std::{fs, path::Path, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tidegate_policy::Policy;

use crate::{
    Clock, StoreError,
    stages::quotas,
    store::{
        ledger::{Ledger, Sizes},
        records::{Kind, Life, Name, Records, Shelf, Stored, Transaction},
        redis::{Redis, Settings},
    },
};

/// No request is waiting for these calls.
const PATIENCE: Duration = Duration::from_secs(30);
/// In the data folder, once its ledger is in Redis.
const MOVED_FILE: &str = "moved-to-redis";
const PROGRESS: Name = Shelf::new(Kind::Setting, 0x6d6f_7665).name(0, 0, 0);

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
enum Progress {
    Begun,
    Complete,
}

impl Stored for Progress {
    const WHAT: &'static str = "mark of a migration";
    const VERSION: u8 = 1;
}

/// Copies the ledger in the policy's data folder into the policy's Redis, and says how many records
/// it had: quotas with their past usage, grants, holds, bans, stored responses and the secret of
/// the fingerprints. The ledger is left as it was.
///
/// No engine opens on that Redis until the copy is whole. After an interruption, call it again.
///
/// # Errors
/// The folder holds no ledger or is in use, or Redis cannot be reached or has been used by a fleet.
pub async fn migrate(policy: &Policy) -> Result<u64, StoreError> {
    let folder = &policy.store.path;
    let Some(redis) = &policy.store.redis else {
        return Err(refused("the policy names no Redis to move to; set `store.redis`"));
    };
    if !Ledger::exists(folder) {
        return Err(refused(format!("{} holds no ledger to move", folder.display())));
    }
    let ledger = Ledger::open(folder, Sizes::default()).await?;
    let settings = Settings { timeout: PATIENCE, ..redis.into() };
    let redis = Arc::new(Redis::open(settings, ledger.secret(), None, None).await?);
    let copied = copy(&ledger, &redis).await;
    redis.close().await;
    copied
}

async fn copy(ledger: &Ledger, redis: &Arc<Redis>) -> Result<u64, StoreError> {
    let (target, now) = (Records::Redis(Arc::clone(redis)), Clock::default().now());
    if redis.secret() != ledger.secret() {
        return Err(refused(
            "this Redis has been used by other instances, whose keys are not the ledger's; \
             name an empty one, or another `store.prefix`",
        ));
    }
    let mark = async |progress: Progress| {
        let put = |tx: &mut Transaction<'_>| {
            tx.put(PROGRESS, &progress, Life::FOREVER);
            Ok(())
        };
        target.commit(now, &[PROGRESS], put).await
    };
    match target.get(now, PROGRESS).await? {
        Some(Progress::Begun) => {}
        // Redis has lost its data, and running instances have given it their secret again.
        None if redis.instances() > 1 => {
            return Err(refused("instances are running on this Redis; stop them first"));
        }
        None => mark(Progress::Begun).await?,
        Some(Progress::Complete) => {
            note_move(ledger.folder())?;
            return Err(refused(
                "the ledger is in this Redis already, and a second copy would undo later charges",
            ));
        }
    }
    let (mut scan, mut count) = (ledger.scan_all(now).await?, 0);
    while let Some(page) = scan.next_page().await? {
        count += page.len() as u64;
        let spread = page.into_iter().map(|(name, record)| quotas::spread(name, record, &target));
        redis.records.import(spread.collect::<Result<Vec<_>, _>>()?.concat()).await?;
    }
    mark(Progress::Complete).await?;
    note_move(ledger.folder()).map(|()| count)
}

fn note_move(folder: &Path) -> Result<(), StoreError> {
    let path = folder.join(MOVED_FILE);
    fs::write(&path, "The ledger in this folder has been copied into Redis.\n")
        .map_err(|cause| refused(format!("cannot write {}: {cause}", path.display())))
}

/// Keeps an engine from giving a fresh allowance to keys whose accounts are still in `folder`.
/// It comes before Redis is opened, which would give that another secret.
pub(super) async fn require_none_due(folder: &Path) -> Result<(), StoreError> {
    if !Ledger::exists(folder) || folder.join(MOVED_FILE).exists() {
        return Ok(());
    }
    let ledger = match Ledger::open(folder, Sizes::default()).await {
        // Another instance of this machine is looking, or a server of another policy runs on it.
        Err(StoreError::InUse(_)) => return Ok(()),
        ledger => ledger?,
    };
    let mut scan = ledger.scan_all(Clock::default().now()).await?;
    while let Some(page) = scan.next_page().await? {
        if page.iter().any(|(name, _)| name.shelf.kind() == Kind::Account as u8) {
            return Err(refused(format!(
                "{} holds quotas that are not in Redis; carry them over with `tidegate migrate`, \
                 or set another `store.path` to start them afresh",
                folder.display()
            )));
        }
    }
    Ok(())
}

pub(super) async fn require_none_under_way(redis: &Records) -> Result<(), StoreError> {
    match redis.get(Clock::default().now(), PROGRESS).await? {
        Some(Progress::Begun) => {
            Err(refused("Redis holds only part of a ledger; let `tidegate migrate` finish"))
        }
        _ => Ok(()),
    }
}

fn refused(cause: impl Into<String>) -> StoreError {
    StoreError::Unavailable(cause.into())
}
