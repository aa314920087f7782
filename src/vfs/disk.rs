//! A local directory as a [`FileStore`].

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::{Entry, EntryKind, FileHead, FileSource, FileStore, Source};
use crate::model::{FileId, Name};

/// Flags for opening a file to read. `O_NONBLOCK` prevents a hang if a FIFO has replaced the file.
pub const READ_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC)
    .union(OFlags::NOCTTY);

pub struct Disk {
    /// The directory's absolute path, with symlinks resolved.
    pub top: Name,
}

pub fn file_id(metadata: &Metadata) -> FileId {
    let modified_ns =
        i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    FileId {
        device: metadata.dev(),
        inode: metadata.ino(),
        modified_ns,
        len: metadata.len(),
    }
}

/// Whether `leaf` names one of dyldoc's temporary files, such as `.dyldoc-123-4.tmp`, which
/// listings leave out. Such a file is either being written, or was left by a process that was
/// killed.
pub fn is_temporary(leaf: &[u8]) -> bool {
    let rest = leaf.strip_prefix(b".dyldoc-").unwrap_or_default();
    let numbers = rest.strip_suffix(b".tmp");
    numbers.is_some_and(|text| text.iter().all(|byte| b"0123456789-".contains(byte)))
}

impl Disk {
    fn full_path(&self, path: &[u8]) -> PathBuf {
        // Avoids a doubled slash.
        let top: &[u8] = if self.top == "/" && !path.is_empty() {
            b""
        } else {
            &self.top
        };
        OsStr::from_bytes(&[top, path].concat()).into()
    }

    fn open_file(&self, path: &[u8]) -> io::Result<File> {
        Ok(rustix::fs::open(self.full_path(path), READ_FLAGS, Mode::empty())?.into())
    }
}

/// Like `lstat`: what is at a local path.
pub fn entry_at(path: &Path) -> io::Result<Entry> {
    let metadata = fs::symlink_metadata(path)?;
    Ok(match metadata.file_type() {
        kind if kind.is_dir() => Entry::Dir,
        kind if kind.is_symlink() => Entry::Link(Name::from_os(fs::read_link(path)?)),
        kind if kind.is_file() => Entry::File {
            id: file_id(&metadata),
            mode: metadata.mode() & 0o7777,
        },
        _ => Entry::Special,
    })
}

/// The first bytes of the file `leaf` in an open directory.
pub fn peek_in(dir: &File, leaf: &[u8]) -> io::Result<FileHead> {
    let mut head = [0; size_of::<FileHead>()];
    let file = rustix::fs::openat(dir, leaf, READ_FLAGS, Mode::empty())?;
    // `pread` is used because, unlike `read`, it takes no lock on the file's position.
    rustix::io::pread(file, &mut head, 0)?;
    Ok(head)
}

impl FileStore for Disk {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        entry_at(&self.full_path(path))
    }

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Name, EntryKind)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.full_path(dir))? {
            let entry = entry?;
            let kind = match entry.file_type()? {
                kind if kind.is_dir() => EntryKind::Dir,
                kind if kind.is_symlink() => EntryKind::Link,
                kind if kind.is_file() => EntryKind::File,
                _ => EntryKind::Special,
            };
            let name = Name::from_os(entry.file_name());
            if !is_temporary(&name) {
                entries.push((name, kind));
            }
        }
        Ok(entries)
    }

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>> {
        let file = self.open_file(path)?;
        Ok(Arc::new(FileSource { file, len }))
    }

    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
        self.open_file(path)?.read(buffer)
    }

    fn local_path(&self, path: &[u8]) -> Option<PathBuf> {
        Some(self.full_path(path))
    }

    /// macOS's `realpath` returns names with the letter case and Unicode normalization used on
    /// disk.
    #[cfg(target_os = "macos")]
    fn stored_spelling(&self, path: &[u8]) -> Option<Name> {
        let real = fs::canonicalize(self.full_path(path)).ok()?;
        real.file_name().map(Name::from_os)
    }
}

#[cfg(target_os = "linux")]
pub(super) fn is_noexec(path: &Path) -> bool {
    let noexec = rustix::fs::StatVfsMountFlags::NOEXEC;
    rustix::fs::statvfs(path).is_ok_and(|volume| volume.f_flag.contains(noexec))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_noexec(path: &Path) -> bool {
    const MNT_NOEXEC: u32 = 4;
    rustix::fs::statfs(path).is_ok_and(|volume| volume.f_flags & MNT_NOEXEC != 0)
}
