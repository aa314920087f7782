//! [`FileStore`]: the interface that a directory on disk and an archive have in common.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Permissions, Source};
use crate::model::{FileId, Name};

/// What is at a path, as `lstat` reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Dir,
    Link(Name),
    File {
        id: FileId,
        mode: u32,
    },
    /// A FIFO, socket or device, which is never opened.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryKind {
    Dir,
    Link,
    File,
    Special,
}

impl Entry {
    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Dir => EntryKind::Dir,
            Self::Link(_) => EntryKind::Link,
            Self::File { .. } => EntryKind::File,
            Self::Special => EntryKind::Special,
        }
    }
}

/// A tree of files that can be mounted. It never follows symlinks: each path is relative to its top
/// (empty, or starting with a slash) and has no symlink before the last component.
pub trait FileStore: std::any::Any + Send + Sync {
    fn entry(&self, path: &[u8]) -> io::Result<Entry>;

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Name, EntryKind)>>;

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>>;

    /// Reads the start of a file as cheaply as possible, and returns the number of bytes read.
    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize>;

    /// The path on this machine, if the store is on disk.
    fn local_path(&self, _path: &[u8]) -> Option<PathBuf> {
        None
    }

    /// Whether a symlink in an archive points outside it. Such a symlink is treated as broken.
    fn leads_out(&self, _link: &[u8]) -> bool {
        false
    }

    /// Whether the file has Linux file capabilities (see `setcap`).
    fn has_capabilities(&self, path: &[u8]) -> bool {
        self.local_path(path)
            .is_some_and(|local| matches!(xattr::get(local, "security.capability"), Ok(Some(_))))
    }

    fn permissions(&self, _path: &[u8]) -> Option<Permissions> {
        None
    }

    /// The last component as it is spelled on disk, on a case-insensitive volume.
    fn stored_spelling(&self, _path: &[u8]) -> Option<Name> {
        None
    }
}

/// A unique [`FileId`] for a file that is not on disk, such as an archive member or a planned file.
pub(super) fn fresh_id(len: u64) -> FileId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    FileId {
        device: u64::MAX,
        inode: NEXT.fetch_add(1, Ordering::Relaxed),
        modified_ns: 0,
        len,
    }
}
