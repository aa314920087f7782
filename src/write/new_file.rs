//! Stages a new file: writes its content under a temporary name, sets its attributes, syncs it,
//! and reads it back to verify it.
//!
//! Where the file system supports it, the old file is cloned and only the changed ranges are
//! written. One thread writes while another follows it, reading back what has been written.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit};
use xxhash_rust::xxh3::Xxh3;

use super::hashing::hash_range;
use super::temporary::{TempFile, TempPath};
use super::{Attributes, ErrorAtPath, WriteError, WriteWarning};
use crate::model::{FileId, Name};
use crate::vfs::{FileSource, Piece, READ_FLAGS, Rewrite, Source, file_id};

/// How much is copied before it is handed to the thread that reads it back.
const CHUNK_BYTES: u64 = 4 << 20;

/// A file to be written. `rewrite` lists its pieces: new bytes, and ranges kept from `base`.
pub struct NewFile {
    pub base: Base,
    pub rewrite: Rewrite,
    /// The expected hash of the written file.
    pub fingerprint: u128,
    pub attributes: Attributes,
}

pub enum Base {
    /// Opened only while it is used, because a plan may have thousands of files.
    OnDisk { path: Name, id: FileId },
    /// A member of an archive, or bytes in memory.
    Opened(Arc<dyn Source>),
}

impl Base {
    pub fn empty() -> Self {
        Self::Opened(Arc::new(Vec::new()))
    }
}

/// Opens `path`, and fails if it no longer has the inode, size and time in `id`.
pub fn open_unchanged(path: &Name, id: &FileId) -> Result<FileSource, WriteError> {
    let file = match rustix::fs::open(path.as_path(), READ_FLAGS, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => return Err(WriteError::ChangedSincePlan(path.clone())),
        opened => File::from(opened.map_err(io::Error::from).at(path)?),
    };
    if file_id(&file.metadata().at(path)?) != *id {
        return Err(WriteError::ChangedSincePlan(path.clone()));
    }
    Ok(FileSource { file, len: id.len })
}

impl NewFile {
    /// An exact copy of the file at `path`, with its attributes.
    pub fn copy_of(path: &Name, id: FileId) -> Result<Self, WriteError> {
        let (old, path) = (open_unchanged(path, &id)?, path.clone());
        Ok(Self {
            rewrite: Rewrite::unchanged(id.len),
            fingerprint: old.fingerprint().at(&path)?,
            attributes: Attributes::read(&old.file, &path).at(&path)?,
            base: Base::OnDisk { path, id },
        })
    }

    /// Writes the file under a temporary name in `dir`. Errors and warnings name its destination,
    /// `path`.
    pub fn stage(
        &self,
        dir: &Name,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> Result<TempPath, WriteError> {
        let len = self.rewrite.len();
        // Writing past this limit raises SIGXFSZ, which would leave the temporary file behind.
        if let Some(limit) = getrlimit(Resource::Fsize).current
            && len > limit
        {
            return Err(WriteError::OverFileSizeLimit(path.clone()));
        }
        let old = match &self.base {
            Base::OnDisk { path: base, id } => Some(open_unchanged(base, id)?.file),
            Base::Opened(_) => None,
        };
        let temp = match &old {
            Some(old) => TempFile::clone_or_empty(dir, old).at(path)?,
            None => TempFile::empty(dir).at(path)?,
        };
        let (file, temp_path) = (temp.file, temp.path.path());
        file.set_len(len).at(path)?;
        let new = FileSource { file, len };

        let (progress, written_offsets) = mpsc::channel();
        let write_and_sync = || {
            self.write(&new.file, old.as_ref(), temp.is_clone, progress)?;
            let attributes = &self.attributes;
            attributes.apply_to(&new.file, temp_path, path, warnings)?;
            io::Result::Ok(rustix::fs::fsync(&new.file)?)
        };
        let (synced, fingerprint) =
            rayon::join(write_and_sync, || read_back(&new, written_offsets));
        synced.at(path)?;
        if fingerprint.at(path)? != self.fingerprint || new.file.metadata().at(path)?.len() != len {
            return Err(WriteError::VerificationFailed(path.clone()));
        }
        Ok(temp.path)
    }

    /// Writes the pieces in order, and sends `progress` each offset up to which `file` is complete.
    /// `old` is the base file if that is on disk.
    fn write(
        &self,
        mut file: &File,
        old: Option<&File>,
        is_clone: bool,
        progress: Sender<u64>,
    ) -> io::Result<()> {
        let base: &dyn Source = match &self.base {
            Base::Opened(source) => &**source,
            // Never read: the kept ranges then come from `old`.
            Base::OnDisk { .. } => &Vec::new(),
        };
        for (offset, piece) in self.rewrite.pieces() {
            let end = offset + piece.len();
            file.seek(SeekFrom::Start(*offset))?;
            match (piece, old) {
                // A clone already has these bytes at this offset.
                (Piece::Keep(range), Some(_)) if is_clone && range.start == *offset => {}
                // The kernel copies between two files directly.
                (Piece::Keep(range), Some(mut old)) => {
                    old.seek(SeekFrom::Start(range.start))?;
                    let mut done = *offset;
                    while done < end {
                        // Stop at the next chunk boundary. The `+ 1` moves on from one that `done`
                        // is already at.
                        let next = (done + 1).next_multiple_of(CHUNK_BYTES).min(end);
                        io::copy(&mut old.take(next - done), &mut file)?;
                        done = next;
                        // Sending fails only if the reader has failed, which it reports itself.
                        let _ = progress.send(done);
                    }
                }
                _ => piece.stream(base, &mut |bytes| file.write_all(bytes))?,
            }
            let _ = progress.send(end);
        }
        Ok(())
    }
}

/// Returns the fingerprint of `file`, reading up to each offset as it arrives in `written`.
fn read_back(file: &FileSource, written: Receiver<u64>) -> io::Result<u128> {
    let (mut hasher, mut start) = (Xxh3::new(), 0);
    for end in written {
        hash_range(file, start..end, &mut [&mut hasher])?;
        if end - start == CHUNK_BYTES {
            start_writing_out(&file.file, start..end);
        }
        start = end;
    }
    Ok(hasher.digest128())
}

/// Starts writing a chunk to disk while the rest is still being copied. On Linux,
/// `POSIX_FADV_DONTNEED` starts the writeback of dirty pages. It may also drop pages from the
/// cache, so the chunk is read back first.
#[cfg(target_os = "linux")]
fn start_writing_out(file: &File, chunk: Range<u64>) {
    let len = std::num::NonZeroU64::new(chunk.end - chunk.start);
    let _ = rustix::fs::fadvise(file, chunk.start, len, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_writing_out(_: &File, _: Range<u64>) {}
