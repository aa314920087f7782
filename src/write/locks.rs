//! Directory locks (`flock`), and the removal of abandoned temporary files.
//!
//! Only one dyldoc at a time writes in a directory, so a temporary file that the lock's holder
//! finds there was left by a killed run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::process::{Resource, getrlimit};

use crate::model::Name;
use crate::vfs::is_temporary;

/// The wait is limited because the holder may be a build that runs under `flock DIR` and is waiting
/// for dyldoc.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// The number of file descriptors that locks leave free for writing files.
const SPARE_DESCRIPTORS: u64 = 256;

/// Directory locks, held until dropped. A directory that cannot be locked is still written, because
/// each step also checks that the file it replaces has not changed.
pub struct DirLocks {
    _dirs: Vec<File>,
}

impl DirLocks {
    /// Locks the directories that hold `paths`, as many as the limit on open files allows, and
    /// removes abandoned temporaries from them.
    pub fn for_parents_of<'a>(paths: impl Iterator<Item = &'a Name>) -> Self {
        let dirs = parents_in_lock_order(paths);
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // Under a low limit, such as macOS's default of 256, locks may still use a quarter of it.
        let max_locks = limit.saturating_sub(SPARE_DESCRIPTORS).max(limit / 4);
        let deadline = Instant::now() + MAX_WAIT;
        let lockable = dirs.iter().take(max_locks.try_into().unwrap_or(usize::MAX));
        let _dirs = lockable.filter_map(|dir| lock(dir, deadline)).collect();
        Self { _dirs }
    }
}

/// Removes abandoned temporary files from the directories that hold `paths`, without waiting. A
/// locked directory is skipped, because the lock's holder has already cleaned it.
pub fn clean_parents_of<'a>(paths: impl Iterator<Item = &'a Name>) {
    for dir in parents_in_lock_order(paths) {
        drop(lock(&dir, Instant::now()));
    }
}

/// The directories that hold `paths`, each once. They are sorted by device and inode, so that
/// processes cannot deadlock.
fn parents_in_lock_order<'a>(paths: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    let parents: BTreeSet<Name> = paths.map(Name::parent).collect();
    let mut by_id = BTreeMap::new();
    for dir in parents {
        if let Ok(metadata) = fs::metadata(dir.as_path())
            && metadata.is_dir()
        {
            by_id.insert((metadata.dev(), metadata.ino()), dir);
        }
    }
    by_id.into_values().collect()
}

/// Locks `dir` and removes its abandoned temporary files. `None` if it cannot be locked in time.
fn lock(dir: &Name, deadline: Instant) -> Option<File> {
    let file = File::open(dir.as_path()).ok()?;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(TryLockError::WouldBlock) => return None,
            // Without locks, as on some network volumes, only old temporary files count as
            // abandoned.
            Err(TryLockError::Error(_)) => {
                remove_temporaries(dir, Duration::from_secs(24 * 3600));
                return None;
            }
        }
    }
    remove_temporaries(dir, Duration::ZERO);
    Some(file)
}

fn remove_temporaries(dir: &Name, min_age: Duration) {
    let entries = fs::read_dir(dir.as_path()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| is_temporary(entry.file_name().as_bytes())) {
        // A backup link has the old file's modification time, so the change time is used.
        let ctime = entry.metadata().map_or(0, |metadata| metadata.ctime());
        let age = (UNIX_EPOCH + Duration::from_secs(ctime.max(0) as u64)).elapsed();
        if age.unwrap_or_default() < min_age {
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
