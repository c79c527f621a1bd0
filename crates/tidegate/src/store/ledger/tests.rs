use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use tempfile::TempDir;
use tidegate_core::SECOND;

use super::{Ledger, Sizes, journal, restore};
use crate::store::StoreError;
use crate::store::records::cache::Entry;
use crate::store::records::conformance::{self, Blob, Count, add, count, counts, now, put};
use crate::store::records::{Kind, Life, Name, Records, Shelf, Transaction};

/// So small that every test evicts, fetches and checkpoints.
const TINY: Sizes = Sizes { cache: 0, journal_file: 0 };
const SHELF: Shelf = Shelf::new(Kind::Account, 77);

/// The ledgers whose syncs fail after the bytes have been written, which is the worst case.
static FAILING: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn sync_outcome(ledger: u64) -> io::Result<()> {
    if FAILING.lock().contains(&ledger) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

fn name(index: u64) -> Name {
    SHELF.name(index, 0, 0)
}

async fn open(path: &Path) -> Records {
    Records::Ledger(Ledger::open(path, TINY).await.unwrap())
}

fn ledger(records: &Records) -> &Ledger {
    let Records::Ledger(ledger) = records else { panic!("not a ledger") };
    ledger
}

async fn refusal(path: &Path) -> String {
    Ledger::open(path, TINY).await.err().expect("the ledger opened").to_string()
}

async fn charge(records: &Records, index: u64) -> Result<u64, StoreError> {
    records.commit(now(), &[name(index)], |tx| add(tx, name(index), 1)).await
}

/// Goes once round the journal, so that all that was written before is in the database.
async fn force_checkpoint(records: &Records) {
    let filler = Blob(vec![0; 100 << 10]);
    for _ in 0..=journal::FILES + 1 {
        put(records, Shelf::new(Kind::Replay, 77).name(0, 0, 0), &filler, Life::FOREVER).await;
    }
}

/// A closed ledger with 1,000 records in its database and three more charges in its journal.
async fn used_folder() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let records = open(folder.path()).await;
    let work = |tx: &mut Transaction<'_>| {
        (0..1_000).try_for_each(|index| add(tx, name(index), 1).map(drop))
    };
    records.commit(now(), &[], work).await.unwrap();
    force_checkpoint(&records).await;
    for _ in 0..3 {
        charge(&records, MARKED).await.unwrap();
    }
    let shared = Arc::clone(&ledger(&records).shared);
    records.close().await;
    let generation = shared.state.lock().generation;
    (folder, shared.folder.journal(generation))
}

const MARKED: u64 = u64::from_be_bytes(*b"findme!!");

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn positions(bytes: &[u8], pattern: &[u8]) -> Vec<usize> {
    bytes
        .windows(pattern.len())
        .enumerate()
        .filter(|(_, window)| *window == pattern)
        .map(|(at, _)| at)
        .collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn conforms() {
    for sizes in [TINY, Sizes::default()] {
        let folder = TempDir::new().unwrap();
        let records = Arc::new(Records::Ledger(Ledger::open(folder.path(), sizes).await.unwrap()));
        conformance::check(Arc::clone(&records), records).await;
    }
}

#[tokio::test]
async fn records_due_times_and_the_secret_outlive_a_restart() {
    let folder = TempDir::new().unwrap();
    let hold = |index| Shelf::new(Kind::Hold, 0).name(index, 0, 0);
    let records = open(folder.path()).await;
    let secret = records.secret();
    for index in 0..3 {
        put(&records, hold(index), &Count(index), Life::due_at(5)).await;
    }
    force_checkpoint(&records).await;
    put(&records, hold(1), &Count(7), Life::FOREVER).await;
    put(&records, hold(3), &Count(3), Life::due_at(6)).await;
    drop(records);

    let records = open(folder.path()).await;
    assert_eq!(records.secret(), secret);
    assert!(
        records.try_transact(now(), |tx| tx.get::<Count>(hold(0))).is_none(),
        "it is only in the database"
    );
    let mut due = records.due(now(), Kind::Hold, 10).await.unwrap();
    due.sort();
    assert_eq!(due, [0, 2, 3].map(hold));
    assert_eq!(
        counts(&records, hold(0).shelf).await.into_values().collect::<Vec<_>>(),
        [0, 7, 2, 3]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_to_eviction_and_the_cache_stays_small() {
    let folder = TempDir::new().unwrap();
    let records = Arc::new(open(folder.path()).await);
    let mut chargers = tokio::task::JoinSet::new();
    for charger in 0..200 {
        let records = Arc::clone(&records);
        chargers.spawn(async move {
            for step in 0..300 {
                charge(&records, (charger * 300 + step) % 30_000).await.unwrap();
            }
        });
    }
    chargers.join_all().await;
    let cached = ledger(&records).shared.state.lock().cache.iter().count();
    assert!(cached < 20_000, "{cached} records are cached");
    assert!(
        counts(&records, SHELF).await
            == (0..30_000).map(|index| (name(index), 2)).collect::<BTreeMap<_, _>>()
    );
}

#[tokio::test]
async fn light_traffic_keeps_its_accounts_cached_and_not_its_old_holds() {
    const EACH_MINUTE: u64 = 20;
    let folder = TempDir::new().unwrap();
    let records = Records::Ledger(Ledger::open(folder.path(), Sizes::default()).await.unwrap());
    let (shared, hold) = (&ledger(&records).shared, Shelf::new(Kind::Hold, 0));
    let mut most = 0;
    for index in 0..10 * EACH_MINUTE {
        let work = |tx: &mut Transaction<'_>| {
            tx.put(hold.name(index, 0, 0), &Count(index), Life::FOREVER);
            add(tx, name(index % 2), 1)
        };
        let applied = records.try_transact(index * 60 * SECOND / EACH_MINUTE, work);
        applied.expect("the accounts are cached").unwrap().1.await.unwrap();
        let unfolded = || {
            let state = shared.state.lock();
            let is_folded = |(name, entry): (Name, &Entry)| {
                name.shelf == hold && entry.group() <= state.checkpoint.group
            };
            (!state.is_fold_due() && !state.cache.iter().any(is_folded))
                .then(|| state.cache.iter().count())
        };
        let patience = std::time::Instant::now() + Duration::from_secs(60);
        while unfolded().is_none() {
            assert!(std::time::Instant::now() < patience, "folded holds stay in the cache");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        most = most.max(unfolded().unwrap());
    }
    assert_eq!(most as u64, EACH_MINUTE + 2);
    assert_eq!(count(&records, hold.name(7, 0, 0)).await, Some(7));
    assert_eq!(fs::metadata(shared.folder.journal(1)).unwrap().len(), 128 << 10);
    assert_eq!(size_of::<(Name, Entry)>(), 128);
}

#[tokio::test]
async fn expired_records_leave_the_database() {
    let folder = TempDir::new().unwrap();
    let records = open(folder.path()).await;
    put(&records, name(1), &Count(1), Life::until(5)).await;
    for _ in 0..3 {
        force_checkpoint(&records).await;
    }
    let stored =
        ledger(&records).shared.database.read(|table| Ok(redb::ReadableTableMetadata::len(table)?));
    assert_eq!(stored, Ok(1), "only the filler is left");
}

#[tokio::test]
async fn a_failed_write_charges_nothing_now_or_after_a_restart() {
    let folder = TempDir::new().unwrap();
    let records = open(folder.path()).await;
    let id = ledger(&records).shared.database.id;
    assert_eq!(charge(&records, 1).await, Ok(1));

    FAILING.lock().push(id);
    let pipeline = [1, 1, 2]
        .map(|index| records.try_transact(now(), |tx| add(tx, name(index), 1)).unwrap().unwrap().1);
    for commit in pipeline {
        assert!(commit.await.unwrap_err().to_string().contains("journal-1: no storage space"));
    }
    assert!(records.health().is_err());
    assert_eq!((count(&records, name(1)).await, count(&records, name(2)).await), (Some(1), None));
    let crashed = TempDir::new().unwrap();
    for file in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), crashed.path().join(file.file_name())).unwrap();
    }
    assert_eq!(counts(&open(crashed.path()).await, SHELF).await, BTreeMap::from([(name(1), 1)]));

    FAILING.lock().retain(|&failing| failing != id);
    // A retry of the disk that was under way may still fail, and take the first charge with it.
    let charged = match charge(&records, 1).await {
        Err(_) => charge(&records, 1).await,
        charged => charged,
    };
    assert_eq!((charged, records.health()), (Ok(2), Ok(())));
    drop(records);
    assert_eq!(counts(&open(folder.path()).await, SHELF).await, BTreeMap::from([(name(1), 2)]));
}

#[tokio::test]
async fn a_torn_last_group_is_dropped() {
    let (folder, journal) = used_folder().await;
    edit(&journal, |bytes| {
        let last = *positions(bytes, b"findme!!").last().unwrap();
        bytes[last..].fill(0);
    });
    let records = open(folder.path()).await;
    assert_eq!(charge(&records, MARKED).await, Ok(3));
    drop(records);
    assert_eq!(count(&open(folder.path()).await, name(MARKED)).await, Some(3));
}

#[tokio::test]
async fn damage_to_any_acknowledged_group_is_refused() {
    let (folder, journal) = used_folder().await;
    for position in positions(&fs::read(&journal).unwrap(), b"findme!!") {
        edit(&journal, |bytes| bytes[position] ^= 1);
        let error = refusal(folder.path()).await;
        assert!(error.starts_with(&format!("{} is damaged: group ", journal.display())), "{error}");
        edit(&journal, |bytes| bytes[position] ^= 1);
    }
    assert_eq!(count(&open(folder.path()).await, name(MARKED)).await, Some(3));
}

#[tokio::test]
async fn a_missing_emptied_cut_or_altered_file_is_never_a_fresh_start() {
    let (folder, journal) = used_folder().await;
    let database = folder.path().join("ledger.redb");
    for file in [&journal, &database] {
        let whole = fs::read(file).unwrap();
        let mut altered = whole.clone();
        positions(&whole, &SHELF.0.to_be_bytes()).into_iter().for_each(|at| altered[at + 9] ^= 1);
        for contents in [
            None,
            Some(&[][..]),
            Some(&whole[..whole.len() / 2]),
            Some(&altered),
            Some(&[7; 9_000]),
        ] {
            contents
                .map_or_else(|| fs::remove_file(file), |contents| fs::write(file, contents))
                .unwrap();
            let error = refusal(folder.path()).await;
            assert!(error.starts_with(&format!("{} is damaged: ", file.display())), "{error}");
        }
        fs::write(file, whole).unwrap();
    }
    assert_eq!(counts(&open(folder.path()).await, SHELF).await.len(), 1_001);
}

#[tokio::test]
async fn files_of_another_ledger_or_another_moment_are_refused() {
    let (folder, _) = used_folder().await;
    let database = folder.path().join("ledger.redb");
    let earlier = fs::read(&database).unwrap();
    let records = open(folder.path()).await;
    force_checkpoint(&records).await;
    drop(records);
    fs::write(&database, earlier).unwrap();
    assert!(refusal(folder.path()).await.contains("not from the same moment as the database"));

    let other = TempDir::new().unwrap();
    drop(open(other.path()).await);
    fs::copy(other.path().join("ledger.redb"), &database).unwrap();
    assert!(refusal(folder.path()).await.contains("it belongs to another ledger"));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let (folder, journal) = used_folder().await;
    edit(&journal, |bytes| {
        bytes[8] = 2;
        let checksum = crc32fast::hash(&bytes[..56]);
        bytes[56..60].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(
        refusal(folder.path())
            .await
            .ends_with("is in format 2, and this version of Tidegate reads format 1")
    );
}

#[tokio::test]
async fn a_folder_that_is_deleted_in_use_soon_takes_no_more() {
    let folder = TempDir::new().unwrap();
    let records = open(folder.path()).await;
    charge(&records, 1).await.unwrap();
    folder.close().unwrap();
    let later = records.commit(now() + 30 * SECOND, &[], |tx| add(tx, name(1), 1)).await;
    assert!(later.unwrap_err().to_string().starts_with("cannot find "));
    records.close().await;
    assert!(records.health().is_err(), "the empty group that a close writes passed for a recovery");
}

#[tokio::test]
async fn a_folder_has_one_user_at_a_time() {
    let folder = TempDir::new().unwrap();
    let first = open(folder.path()).await;
    assert!(refusal(folder.path()).await.contains("is in use by another process"));
    first.close().await;
    assert!(charge(&first, 1).await.is_err());
    assert_eq!(charge(&open(folder.path()).await, 1).await, Ok(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_under_load_is_of_one_instant() {
    let (folder, _) = used_folder().await;
    let records = Arc::new(open(folder.path()).await);
    let busy = Arc::clone(&records);
    let load = tokio::spawn(async move {
        for step in (0..1_000).cycle() {
            let work = |tx: &mut Transaction<'_>| {
                add(tx, name(step), 1).and_then(|_| add(tx, name(MARKED), 1))
            };
            drop(busy.transact(now(), &[], work).await.unwrap());
            tokio::task::yield_now().await;
        }
    });
    let elsewhere = TempDir::new().unwrap();
    let backup = elsewhere.path().join("backup");
    for round in 0..3 {
        force_checkpoint(&records).await;
        assert_eq!(ledger(&records).back_up(fs::File::create(&backup).unwrap()).await, Ok(1_002));
        let target = elsewhere.path().join(round.to_string());
        assert_eq!(restore(&backup, &target), Ok(1_002));
        let restored = open(&target).await;
        let mut found = counts(&restored, SHELF).await;
        let steps = found.remove(&name(MARKED)).unwrap() - 3;
        assert_eq!(
            (found.values().sum::<u64>(), restored.secret()),
            (1_000 + steps, records.secret())
        );
    }
    load.abort();
}

#[tokio::test]
async fn a_restore_refuses_a_bad_backup_and_a_used_folder() {
    let (folder, _) = used_folder().await;
    let elsewhere = TempDir::new().unwrap();
    let (backup, target) = (elsewhere.path().join("backup"), elsewhere.path().join("data"));
    ledger(&open(folder.path()).await).back_up(fs::File::create(&backup).unwrap()).await.unwrap();
    assert!(
        restore(&backup, folder.path()).unwrap_err().to_string().contains("already holds a ledger")
    );

    let refusal = |change: fn(&mut Vec<u8>)| {
        edit(&backup, change);
        restore(&backup, &target).unwrap_err().to_string()
    };
    assert!(refusal(|bytes| bytes.truncate(bytes.len() - 8)).ends_with("it ends too early"));
    assert!(refusal(|bytes| bytes[500] ^= 1).ends_with("a checksum differs"));
    assert!(refusal(|bytes| bytes[0] = b'#').ends_with("it is not a Tidegate backup"));
    assert!(!target.exists());
}
