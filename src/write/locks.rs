//! One dyldoc at a time writes in a folder. So a temporary that is found there under the lock has no living owner.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::model::Name;
use crate::target::is_temporary;

/// A lock held for longer may be that of a build that runs under `flock FOLDER`, and is waiting for us.
const PATIENCE: Duration = Duration::from_secs(20);
/// The descriptors that locks leave free for the writing itself.
const SPARE_DESCRIPTORS: u64 = 256;

/// Held until dropped. A folder that cannot be locked is written all the same: each rename still checks that the
/// file it replaces is the one that was read.
pub struct Locks {
    _folders: Vec<File>,
}

impl Locks {
    /// Locks and sweeps the folders that hold `paths`.
    pub fn around<'a>(paths: impl Iterator<Item = &'a Name>) -> Self {
        let folders = folders_of(paths);
        let most = allow_descriptors(folders.len() as u64 + SPARE_DESCRIPTORS);
        let most = most.saturating_sub(SPARE_DESCRIPTORS).max(most / 4);
        let deadline = Instant::now() + PATIENCE;
        Self {
            _folders: folders
                .iter()
                .take(most as usize)
                .filter_map(|folder| lock(folder, deadline))
                .collect(),
        }
    }

    /// Sweeps without waiting. Whoever holds a folder's lock has swept it already.
    pub fn sweep_around<'a>(paths: impl Iterator<Item = &'a Name>) {
        folders_of(paths)
            .iter()
            .for_each(|folder| drop(lock(folder, Instant::now())));
    }
}

/// Each once, however it is reached, and in an order that every process agrees on.
fn folders_of<'a>(paths: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    let identify = |folder: Name| {
        let metadata = fs::metadata(folder.as_path())
            .ok()
            .filter(|metadata| metadata.is_dir())?;
        Some(((metadata.dev(), metadata.ino()), folder))
    };
    let parents: BTreeSet<Name> = paths.map(Name::parent).collect();
    parents
        .into_iter()
        .filter_map(identify)
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// Raises the soft limit towards `wanted`, and returns what it then is. A Mac starts with 256.
fn allow_descriptors(wanted: u64) -> u64 {
    // macOS reports no hard limit, and yet may refuse a soft one above its OPEN_MAX.
    let wanted = if cfg!(target_os = "macos") {
        wanted.min(10240)
    } else {
        wanted
    };
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
    getrlimit(Resource::Nofile).current.unwrap_or(wanted)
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
                sweep(folder, Duration::from_secs(24 * 3600));
                return None;
            }
        }
    }
    sweep(folder, Duration::ZERO);
    Some(file)
}

fn sweep(folder: &Name, least_age: Duration) {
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
            sweep(&Name::from_os(entry.path()), Duration::ZERO);
            let _ = fs::remove_dir(entry.path());
        } else {
            let _ = fs::remove_file(entry.path());
        }
    }
}
