//! Records that last as long as the process: for tests, replays and policies with no data folder.

use parking_lot::Mutex;
use tidegate_core::Micros;

use super::cache::{Cache, Entry};
use super::{
    Abort, Applied, Commit, Kind, Lookup, Name, Record, Shelf, Source, Transaction, Work, Writes,
};
use crate::store::Secret;

pub(crate) struct Memory {
    pub secret: Secret,
    cache: Mutex<Cache>,
    partitions: u16,
}

struct Reader<'a> {
    memory: &'a Memory,
    cache: &'a mut Cache,
    partition: Option<u16>,
}

impl Reader<'_> {
    fn touch(&mut self, name: Name) {
        let partition = self.memory.partition(name.tag);
        assert_eq!(
            *self.partition.get_or_insert(partition),
            partition,
            "a transaction spans partitions"
        );
    }
}

impl Source for Reader<'_> {
    fn lookup(&mut self, name: Name) -> Lookup<'_> {
        self.touch(name);
        self.cache
            .get(name)
            .and_then(|entry| entry.record())
            .map_or(Lookup::Absent, Lookup::Present)
    }
}

impl Memory {
    pub fn new(partitions: u16) -> Self {
        Self { secret: Secret::random(), cache: Mutex::new(Cache::new(0)), partitions }
    }

    pub fn partition(&self, tag: u64) -> u16 {
        (tag % u64::from(self.partitions)) as u16
    }

    pub fn transact<T>(&self, now: Micros, work: &mut impl Work<T>) -> Applied<T> {
        let mut reader = Reader { memory: self, cache: &mut self.cache.lock(), partition: None };
        let mut writes = Writes::new();
        let value = work(&mut Transaction::new(now, &mut reader, &mut writes)).map_err(
            |abort| match abort {
                Abort::Failed(error) => error,
                Abort::Fetch(_) => unreachable!("every record is at hand"),
            },
        )?;
        for (name, record) in writes {
            reader.touch(name);
            reader.cache.replace(name, record.map(|record| Entry::new(Some(record), 0)));
            reader
                .cache
                .trim(name, |_, entry| entry.record().is_some_and(|record| record.is_live(now)));
        }
        Ok((value, Commit::DONE))
    }

    pub fn scan(&self, now: Micros, shelf: Shelf) -> Vec<(Name, Record)> {
        let cache = self.cache.lock();
        let shelved = cache.iter().filter(|(name, _)| name.shelf == shelf);
        shelved
            .filter_map(|(name, entry)| {
                Some((name, entry.record().filter(|it| it.is_live(now))?.clone()))
            })
            .collect()
    }

    pub fn due(&self, now: Micros, kind: Kind, most: usize) -> Vec<Name> {
        self.cache.lock().due(now, kind).take(most).collect()
    }
}
