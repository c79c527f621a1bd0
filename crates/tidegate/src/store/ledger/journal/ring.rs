//! The journal's files. They stay open, so that a process with no descriptor left can still write.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::FILES;
use super::layout::{Frames, HEADER, Header};
use crate::store::StoreError;
use crate::store::ledger::folder::{Folder, damaged, failed, open_existing};

pub struct Ring(Vec<(PathBuf, Mutex<File>)>);

/// How far a file could be read.
pub struct End {
    pub offset: u64,
    pub next_group: u64,
}

impl Ring {
    pub fn open(folder: &Folder) -> Result<Self, StoreError> {
        let open = |path: PathBuf| open_existing(&path).map(|file| (path, Mutex::new(file)));
        (0..FILES).map(|slot| open(folder.journal(slot))).collect::<Result<_, _>>().map(Self)
    }

    pub fn path(&self, generation: u64) -> &Path {
        &self.0[(generation % FILES) as usize].0
    }

    fn with<T>(
        &self,
        action: &str,
        generation: u64,
        work: impl FnOnce(&File) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        let (path, file) = &self.0[(generation % FILES) as usize];
        work(&file.lock()).map_err(failed(action, path))
    }

    /// The header that a generation's file has now.
    pub fn header(&self, generation: u64) -> Result<Header, StoreError> {
        let bytes = self.with("read", generation, |file| read_at(file, 0, HEADER as u64))?;
        Header::decode(&bytes, self.path(generation))
    }

    /// The header of a file that must still hold all of this generation.
    pub fn whole(&self, generation: u64) -> Result<Header, StoreError> {
        let (path, header) = (self.path(generation), self.header(generation)?);
        if header.generation != generation {
            return Err(damaged(path, "it is not from the same moment as the database"));
        }
        let length = self.length(generation)?;
        if length < header.length {
            return Err(damaged(
                path,
                format!("it was cut from {} to {length} bytes", header.length),
            ));
        }
        Ok(header)
    }

    /// Hands the number and the writes of each of a file's groups to `take`, in order.
    pub fn read(
        &self,
        header: &Header,
        mut take: impl FnMut(u64, &[u8]),
    ) -> Result<End, StoreError> {
        self.with("read", header.generation, |file| {
            let mut frames = Frames::new(file, header)?;
            while let Some((group, writes)) = frames.next()? {
                take(group, writes);
            }
            Ok(End { offset: frames.offset, next_group: frames.next_group })
        })
    }

    pub fn rest(&self, generation: u64, offset: u64) -> Result<Vec<u8>, StoreError> {
        self.with("read", generation, |file| read_at(file, offset, u64::MAX))
    }

    pub fn write(&self, generation: u64, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.with("write", generation, |file| write_at(file, offset, bytes))
    }

    pub fn sync(&self, generation: u64) -> Result<(), StoreError> {
        self.with("sync", generation, File::sync_data)
    }

    fn length(&self, generation: u64) -> Result<u64, StoreError> {
        // By its name, or writes would go on into a folder that has been deleted.
        let path = self.path(generation);
        Ok(path.metadata().map_err(failed("find", path))?.len())
    }

    /// Makes a file at least `least` long and returns its length. Real zeros are written, since the
    /// first write to space that was only reserved would cost a sync of the file system's own journal.
    pub fn grow(&self, generation: u64, least: u64) -> Result<u64, StoreError> {
        let mut length = self.length(generation)?;
        while length < least {
            // Synced in pieces, so that the groups being written meanwhile do not wait behind it all.
            let piece = (least - length).min(1 << 20);
            self.with("extend", generation, |file| {
                write_at(file, length, &vec![0; piece as usize])
            })?;
            length += piece;
        }
        Ok(length)
    }
}

fn read_at(mut file: &File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)?;
    file.sync_data()
}
