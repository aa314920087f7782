//! Folder locks, and the removal of abandoned temporaries.
//!
//! Only one dyldoc at a time writes in a folder, so a temporary found there under the lock was left by a killed run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use crate::model::Name;
use crate::target::is_temporary;

/// The wait is limited because the holder may be a build that runs under `flock FOLDER` and is waiting for dyldoc.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// The descriptors that locks leave free for the writing itself.
const SPARE_DESCRIPTORS: u64 = 256;

/// Held until dropped. A folder that cannot be locked is written all the same: each rename still checks that the
/// file it replaces is the one that was read.
pub struct Locks {
    _folders: Vec<File>,
}

impl Locks {
    /// Locks the folders that hold `paths`, as many as the limit on open files allows, and removes abandoned
    /// temporaries from them.
    pub fn around<'a>(paths: impl Iterator<Item = &'a Name>) -> Self {
        let folders = folders_of(paths);
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = most.saturating_sub(SPARE_DESCRIPTORS).max(most / 4);
        let deadline = Instant::now() + LONGEST_WAIT;
        Self {
            _folders: folders
                .iter()
                .take(usize::try_from(most).unwrap_or(usize::MAX))
                .filter_map(|folder| lock(folder, deadline))
                .collect(),
        }
    }

    /// Removes abandoned temporaries without waiting. A locked folder is skipped, as its holder has done so already.
    pub fn remove_temporaries_around<'a>(paths: impl Iterator<Item = &'a Name>) {
        folders_of(paths)
            .iter()
            .for_each(|folder| drop(lock(folder, Instant::now())));
    }
}

/// The folders that hold `paths`, each once. They are sorted by device and inode, so that processes cannot deadlock.
fn folders_of<'a>(paths: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    let parents: BTreeSet<Name> = paths.map(Name::parent).collect();
    parents
        .into_iter()
        .filter_map(|folder| Some((folder_id(&folder)?, folder)))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// The device and inode of a folder. `None` if there is no folder at `path`.
fn folder_id(path: &Name) -> Option<(u64, u64)> {
    let metadata = fs::metadata(path.as_path()).ok()?;
    metadata.is_dir().then(|| (metadata.dev(), metadata.ino()))
}

fn lock(folder: &Name, deadline: Instant) -> Option<File> {
    let file = File::open(folder.as_path()).ok()?;
    loop {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(TryLockError::WouldBlock) => return None,
            // Without locks, as on some network volumes, only age tells that a temporary was abandoned.
            Err(TryLockError::Error(_)) => {
                remove_temporaries(folder, Duration::from_secs(24 * 3600));
                return None;
            }
        }
    }
    remove_temporaries(folder, Duration::ZERO);
    Some(file)
}

fn remove_temporaries(folder: &Name, least_age: Duration) {
    let entries = fs::read_dir(folder.as_path())
        .into_iter()
        .flatten()
        .flatten();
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
