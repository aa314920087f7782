//! The private directory in which `run` keeps its links and copies.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use crate::model::{Name, Obstacle};

/// Creates the directory and locks it, waiting for any other `run` that is writing in it. The lock
/// is held until the returned file is closed.
pub fn lock(dir: &Name) -> Result<File, Obstacle> {
    let unwritable = |error: io::Error| Obstacle::ScratchUnwritable(error.to_string());
    match DirBuilder::new().mode(0o700).create(dir.as_path()) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(unwritable(error)),
        _ => {}
    }
    // Any user can create this path in the shared temporary directory, and code will be run from
    // it.
    let metadata = dir.as_path().symlink_metadata().map_err(unwritable)?;
    let is_ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
    // 0o022: writable by the group or by others.
    if !is_ours || metadata.mode() & 0o022 != 0 {
        return Err(Obstacle::ScratchNotOwned);
    }
    let lock = File::create(dir.join("lock").as_path()).map_err(unwritable)?;
    // Some network volumes have no locks. Even then, a transaction never leaves a partial file.
    let _ = lock.lock();
    Ok(lock)
}
