//! Notices when the policy's files change.
//!
//! It compares what `stat` says, a few times a second. Unlike change notifications, that follows
//! every way in which files get replaced: an editor's rename, a ConfigMap's or a release's swapped
//! link anywhere along the path, a write from another machine to a shared folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub(super) const PERIOD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    identity: (u64, u64),
    length: u64,
    changed: SystemTime,
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = std::fs::metadata(path).ok()?;
    let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    let changed = SystemTime::UNIX_EPOCH + changed;
    Some(Stamp { identity: (file.dev(), file.ino()), length: file.len(), changed })
}

#[derive(Default)]
pub(super) struct Watch {
    files: Vec<File>,
}

struct File {
    path: PathBuf,
    loaded: Option<Stamp>,
    seen: Option<Stamp>,
}

impl Watch {
    /// Watches exactly these files from now on. They were read after `read_from`.
    pub fn follow(&mut self, paths: &[PathBuf], read_from: SystemTime) {
        self.files.retain(|file| paths.contains(&file.path));
        for path in paths {
            if !self.files.iter().any(|file| file.path == *path) {
                let seen = stamp(path);
                // One that changed during the load may have been read before the change.
                let loaded = seen.filter(|stamp| stamp.changed < read_from);
                self.files.push(File { path: path.clone(), loaded, seen });
            }
        }
    }

    /// Whether something has changed and then held still for a period, so that a file is not read
    /// while it is being written.
    pub fn poll(&mut self) -> Change {
        let mut moving = false;
        for file in &mut self.files {
            let now = stamp(&file.path);
            moving |= std::mem::replace(&mut file.seen, now) != now;
        }
        match self.files.iter().any(|file| file.seen != file.loaded) {
            _ if moving => Change::UnderWay,
            true => Change::Settled,
            false => Change::None,
        }
    }

    /// Takes the files as they are now for the ones about to be read.
    pub fn mark_loaded(&mut self) {
        for file in &mut self.files {
            file.seen = stamp(&file.path);
            file.loaded = file.seen;
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    None,
    UnderWay,
    Settled,
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn watching(path: PathBuf) -> Watch {
        let mut watch = Watch::default();
        watch.follow(&[path], SystemTime::now());
        assert_eq!(watch.poll(), Change::None);
        watch
    }

    #[test]
    fn a_file_is_reported_once_it_stops_growing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.yaml");
        std::fs::write(&path, "old").unwrap();
        let mut watch = watching(path.clone());
        for part in ["", "half", "half and the rest"] {
            std::fs::write(&path, part).unwrap();
            assert_eq!(watch.poll(), Change::UnderWay);
        }
        assert_eq!(watch.poll(), Change::Settled);
        watch.mark_loaded();
        assert_eq!(watch.poll(), Change::None);
    }

    #[test]
    fn a_link_swapped_above_the_file_counts() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        for release in ["one", "two"] {
            std::fs::create_dir(at(release)).unwrap();
            std::fs::write(at(release).join("policy.yaml"), release).unwrap();
        }
        symlink("one", at("current")).unwrap();
        let mut watch = watching(at("current/policy.yaml"));
        symlink("two", at("next")).unwrap();
        std::fs::rename(at("next"), at("current")).unwrap();
        assert_eq!([watch.poll(), watch.poll()], [Change::UnderWay, Change::Settled]);
    }
}
