//! What a store of files must offer to be part of a target.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Permissions, Source};
use crate::model::{FileId, Name};

/// What is at a path, without following a last link.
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

/// A tree never follows links: each path is given from its top (empty, or starting with a slash) and crosses none.
pub trait Tree: std::any::Any + Send + Sync {
    fn entry(&self, path: &[u8]) -> io::Result<Entry>;

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Name, EntryKind)>>;

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>>;

    /// Reads the start of a file as cheaply as can be, and returns how much there was.
    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize>;

    /// Where this machine keeps the path, if it is on a disk.
    fn local_path(&self, _path: &[u8]) -> Option<PathBuf> {
        None
    }

    /// Whether a link of an archive would lead to what lies around the archive, which is none of its business.
    fn leads_out(&self, _link: &[u8]) -> bool {
        false
    }

    /// Whether Linux grants capabilities to whoever starts the file.
    fn has_capabilities(&self, path: &[u8]) -> bool {
        self.local_path(path)
            .is_some_and(|local| matches!(xattr::get(local, "security.capability"), Ok(Some(_))))
    }

    fn permissions(&self, _path: &[u8]) -> Option<Permissions> {
        None
    }

    /// The last component as it is stored, where the store itself ignores letter case.
    fn stored_spelling(&self, _path: &[u8]) -> Option<Name> {
        None
    }
}

/// An identity for content that no disk holds.
pub(super) fn fresh_id(len: u64) -> FileId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    FileId {
        device: u64::MAX,
        inode: NEXT.fetch_add(1, Ordering::Relaxed),
        modified_ns: 0,
        len,
    }
}
