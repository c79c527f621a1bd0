//! The database that the journal is folded into: every record as of the last checkpoint.

use std::ops::Bound;
use std::path::PathBuf;

use parking_lot::RwLock;
use redb::backends::FileBackend;
use redb::{ReadOnlyTable, ReadableDatabase, ReadableTable, Table, TableDefinition};
use tidegate_core::Micros;

use super::folder::{damaged, failed, open_existing, private};
use super::{FORMAT, closed, codec};
use crate::store::records::{Kind, Life, Name};
use crate::store::secret::random;
use crate::store::{Secret, StoreError};

type Key = &'static [u8; 32];
pub type RecordTable = ReadOnlyTable<Key, &'static [u8]>;

const RECORDS: TableDefinition<Key, &[u8]> = TableDefinition::new("records");
/// The kind, due time and name of each record that has one, and when it expires.
const DUE: TableDefinition<(u8, Micros, Key), Micros> = TableDefinition::new("due");
const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
const SECRET: TableDefinition<(), Key> = TableDefinition::new("secret");

/// Enough for the top of the tree. The system's own cache holds the rest, and gives it up at need.
const PAGE_CACHE: usize = 8 << 20;

/// The last journal generation, and its last group, that the database holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub generation: u64,
    pub group: u64,
}

/// A set of kinds of record.
#[derive(Clone, Copy, Default)]
pub struct Kinds(u64);

impl Kinds {
    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    pub fn add(&mut self, name: Name) {
        self.0 |= 1 << (name.shelf.kind() % 64);
    }

    pub fn has(self, name: Name) -> bool {
        self.0 & 1 << (name.shelf.kind() % 64) != 0
    }
}

pub struct Database {
    path: PathBuf,
    /// An error while it is closed, or could not be opened again after a failed write.
    handle: RwLock<Result<redb::Database, StoreError>>,
    /// Ties the journal's files to this database.
    pub id: u64,
    pub secret: Secret,
}

impl Database {
    pub fn create(path: PathBuf, secret: Secret) -> Result<Self, StoreError> {
        let file =
            private().create(true).truncate(true).open(&path).map_err(failed("create", &path))?;
        let handle = redb::Builder::new()
            .set_cache_size(PAGE_CACHE)
            .create_with_backend(FileBackend::new(file));
        let handle = RwLock::new(Ok(handle.map_err(|cause| explain(&path, cause.into()))?));
        let database = Self { path, handle, id: u64::from_le_bytes(random()), secret };
        database.with(|handle| {
            let transaction = handle.begin_write()?;
            transaction.open_table(SECRET)?.insert((), &secret.0)?;
            transaction.open_table(NUMBERS)?.insert("format", u64::from(FORMAT))?;
            transaction.open_table(NUMBERS)?.insert("id", database.id)?;
            transaction.open_table(RECORDS)?;
            transaction.open_table(DUE)?;
            Ok(transaction.commit()?)
        })?;
        Ok(database)
    }

    pub fn open(path: PathBuf) -> Result<Self, StoreError> {
        let handle = RwLock::new(Ok(open_verified(&path)?));
        let mut database = Self { path, handle, id: 0, secret: Secret([0; 32]) };
        let found = database.number("format")? as u32;
        if found != FORMAT {
            return Err(StoreError::Format {
                what: database.path.display().to_string(),
                found,
                known: FORMAT,
            });
        }
        database.id = database.number("id")?;
        let secret = database.with(|handle| {
            Ok(handle.begin_read()?.open_table(SECRET)?.get(())?.map(|it| *it.value()))
        })?;
        database.secret =
            Secret(secret.ok_or_else(|| damaged(&database.path, "it holds no secret"))?);
        Ok(database)
    }

    /// After a failed write, redb refuses all work until it has been opened again.
    pub fn reopen(&self) {
        let mut handle = self.handle.write();
        *handle = Err(closed());
        *handle = open_verified(&self.path);
    }

    pub fn close(&self) {
        *self.handle.write() = Err(closed());
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&redb::Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        work(self.handle.read().as_ref().map_err(StoreError::clone)?)
            .map_err(|cause| explain(&self.path, cause))
    }

    fn number(&self, name: &str) -> Result<u64, StoreError> {
        self.with(|handle| {
            Ok(handle.begin_read()?.open_table(NUMBERS)?.get(name)?.map_or(0, |it| it.value()))
        })
    }

    pub fn checkpoint(&self) -> Result<Checkpoint, StoreError> {
        Ok(Checkpoint { generation: self.number("generation")?, group: self.number("group")? })
    }

    /// The kinds that it holds any record of.
    pub fn kinds(&self) -> Result<Kinds, StoreError> {
        self.read(|records| {
            let (mut kinds, mut after) = (Kinds::default(), [0; 32]);
            while let Some(row) = records.range((Bound::Excluded(&after), Bound::Unbounded))?.next()
            {
                let name = *row?.0.value();
                kinds.add(Name::from_bytes(&name));
                after = [u8::MAX; 32];
                after[0] = name[0];
            }
            Ok(kinds)
        })
    }

    /// Lets `work` read the records as they are at this moment.
    pub fn read<T>(
        &self,
        work: impl FnOnce(&RecordTable) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        self.with(|handle| work(&handle.begin_read()?.open_table(RECORDS)?))
    }

    pub fn due(
        &self,
        now: Micros,
        kind: Kind,
        most: usize,
        wanted: impl Fn(&Name) -> bool,
    ) -> Result<Vec<Name>, StoreError> {
        self.with(|handle| {
            let table = handle.begin_read()?.open_table(DUE)?;
            let mut rows =
                table.range((kind as u8, 0, &[0; 32])..=(kind as u8, now, &[u8::MAX; 32]))?;
            let mut names = Vec::new();
            while let Some((key, expires)) =
                rows.next().filter(|_| names.len() < most).transpose()?
            {
                names.extend(
                    Some(Name::from_bytes(key.value().2))
                        .filter(|name| now < expires.value() && wanted(name)),
                );
            }
            Ok(names)
        })
    }

    /// Makes all that `work` does durable at once, together with how far the journal is now held.
    pub fn write(
        &self,
        checkpoint: Checkpoint,
        work: impl FnOnce(&mut Tables<'_>) -> Result<(), redb::Error>,
    ) -> Result<(), StoreError> {
        self.with(|handle| {
            let mut transaction = handle.begin_write()?;
            // Otherwise damage to the last commit would look like a crash in the middle of it.
            transaction.set_two_phase_commit(true);
            work(&mut Tables {
                records: transaction.open_table(RECORDS)?,
                due: transaction.open_table(DUE)?,
            })?;
            transaction.open_table(NUMBERS)?.insert("generation", checkpoint.generation)?;
            transaction.open_table(NUMBERS)?.insert("group", checkpoint.group)?;
            Ok(transaction.commit()?)
        })
    }
}

pub struct Tables<'a> {
    records: Table<'a, Key, &'static [u8]>,
    due: Table<'a, (u8, Micros, Key), Micros>,
}

impl Tables<'_> {
    /// Stores a body, or deletes the record if the body is empty.
    pub fn write(&mut self, name: &[u8; 32], body: &[u8]) -> Result<(), redb::Error> {
        let appointment = |body: &[u8]| codec::life(body).filter(|life| life.due != Life::NEVER);
        let old = if body.is_empty() {
            self.records.remove(name)?
        } else {
            self.records.insert(name, body)?
        };
        if let Some(life) = old.and_then(|old| appointment(old.value())) {
            self.due.remove((name[0], life.due, name))?;
        }
        if let Some(life) = appointment(body) {
            self.due.insert((name[0], life.due, name), life.expires)?;
        }
        Ok(())
    }

    /// Deletes what has expired among `count` records from `start`, and returns where to go on.
    pub fn sweep(
        &mut self,
        now: Micros,
        start: [u8; 32],
        count: usize,
    ) -> Result<[u8; 32], redb::Error> {
        let (mut expired, mut next) = (Vec::new(), [0; 32]);
        for (seen, row) in
            self.records.range((Bound::Included(&start), Bound::Unbounded))?.enumerate()
        {
            let (name, body) = row?;
            if seen == count {
                next = *name.value();
                break;
            }
            if codec::life(body.value()).is_some_and(|life| life.expires <= now) {
                expired.push(*name.value());
            }
        }
        expired.iter().try_for_each(|name| self.write(name, &[]))?;
        Ok(next)
    }
}

/// Verifies every page, since a damaged one could otherwise pass for an account that was never charged.
fn open_verified(path: &std::path::Path) -> Result<redb::Database, StoreError> {
    if open_existing(path)?.metadata().map_err(failed("open", path))?.len() == 0 {
        return Err(damaged(path, "it is empty"));
    }
    let handle = redb::Builder::new()
        .set_cache_size(PAGE_CACHE)
        .set_check_integrity_on_open(true)
        .open(path);
    handle.map_err(|cause| explain(path, cause.into()))
}

fn explain(path: &std::path::Path, cause: redb::Error) -> StoreError {
    use std::io::ErrorKind::{InvalidData, UnexpectedEof};
    match cause {
        redb::Error::Corrupted(cause) => damaged(path, cause),
        redb::Error::Io(cause) if matches!(cause.kind(), InvalidData | UnexpectedEof) => {
            damaged(path, cause.to_string())
        }
        redb::Error::TableDoesNotExist(_) => damaged(path, "it is not a Tidegate ledger"),
        cause => StoreError::Unavailable(format!("cannot use {}: {cause}", path.display())),
    }
}
