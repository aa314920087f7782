//! Directory locks, and the removal of abandoned temporaries.
//!
//! Only one dyldoc at a time writes in a directory, so a temporary found there under the lock was left by a killed run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use crate::model::Name;
use crate::vfs::is_temporary;

/// The wait is limited because the holder may be a build that runs under `flock DIR` and is waiting for dyldoc.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// The descriptors that locks leave free for the writing itself.
const SPARE_DESCRIPTORS: u64 = 256;

/// Held until dropped. A directory that cannot be locked is written all the same: each rename still checks that the
/// file it replaces is the one that was read.
pub struct Locks {
    _dirs: Vec<File>,
}

impl Locks {
    /// Locks the directories that hold `paths`, as many as the limit on open files allows, and removes abandoned
    /// temporaries from them.
    pub fn around<'a>(paths: impl Iterator<Item = &'a Name>) -> Self {
        let dirs = dirs_of(paths);
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = most.saturating_sub(SPARE_DESCRIPTORS).max(most / 4);
        let deadline = Instant::now() + LONGEST_WAIT;
        Self {
            _dirs: dirs
                .iter()
                .take(usize::try_from(most).unwrap_or(usize::MAX))
                .filter_map(|dir| lock(dir, deadline))
                .collect(),
        }
    }

    /// Removes abandoned temporaries without waiting. A locked directory is skipped, as its holder has done so already.
    pub fn remove_temporaries_around<'a>(paths: impl Iterator<Item = &'a Name>) {
        dirs_of(paths)
            .iter()
            .for_each(|dir| drop(lock(dir, Instant::now())));
    }
}

/// The directories that hold `paths`, each once. They are sorted by device and inode, so that processes cannot deadlock.
fn dirs_of<'a>(paths: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    let parents: BTreeSet<Name> = paths.map(Name::parent).collect();
    parents
        .into_iter()
        .filter_map(|dir| Some((dir_id(&dir)?, dir)))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// The device and inode of a directory. `None` if there is no directory at `path`.
fn dir_id(path: &Name) -> Option<(u64, u64)> {
    let metadata = fs::metadata(path.as_path()).ok()?;
    metadata.is_dir().then(|| (metadata.dev(), metadata.ino()))
}

fn lock(dir: &Name, deadline: Instant) -> Option<File> {
    let file = File::open(dir.as_path()).ok()?;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(TryLockError::WouldBlock) => return None,
            // Without locks, as on some network volumes, only age tells that a temporary was abandoned.
            Err(TryLockError::Error(_)) => {
                remove_temporaries(dir, Duration::from_secs(24 * 3600));
                return None;
            }
        }
    }
    remove_temporaries(dir, Duration::ZERO);
    Some(file)
}

fn remove_temporaries(dir: &Name, least_age: Duration) {
    let entries = fs::read_dir(dir.as_path()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| is_temporary(entry.file_name().as_bytes())) {
        // A second link to an old file has that file's modification time, but a new change time.
        let changed = entry
            .metadata()
            .map_or(0, |metadata| metadata.ctime().max(0) as u64);
        if (std::time::UNIX_EPOCH + Duration::from_secs(changed))
            .elapsed()
            .unwrap_or_default()
            < least_age
        {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_temporaries(&Name::from_os(entry.path()), Duration::ZERO);
            let _ = fs::remove_dir(entry.path());
        } else {
            let _ = fs::remove_file(entry.path());
        }
    }
}
