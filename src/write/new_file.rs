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

use super::commit::hash_range;
use super::temporary::Temporary;
use super::{At, Attributes, WriteError, WriteWarning};
use crate::model::{FileId, Name};
use crate::vfs::{FileSource, Piece, READ_FLAGS, Rewrite, Source, file_id};

/// How much is copied before it is handed to the thread that reads it back.
const CHUNK_BYTES: u64 = 4 << 20;

/// A file to be written: `rewrite` applied to `base`.
pub struct NewFile {
    pub base: Base,
    pub rewrite: Rewrite,
    /// The expected hash of the written file.
    pub fingerprint: u128,
    pub attributes: Attributes,
}

/// The file that a rewrite's `Piece::Keep` ranges are read from.
pub enum Base {
    /// Opened only while it is used, because a plan may have thousands of files.
    Disk { path: Name, id: FileId },
    /// A member of an archive, or bytes in memory.
    Other(Arc<dyn Source>),
}

impl Base {
    pub fn empty() -> Self {
        Self::Other(Arc::new(Vec::new()))
    }
}

/// Opens `path`, and fails with `Changed` if it is no longer the file `id`.
pub fn open_unchanged(path: &Name, id: &FileId) -> Result<FileSource, WriteError> {
    let file = match rustix::fs::open(path.as_path(), READ_FLAGS, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => return Err(WriteError::Changed(path.clone())),
        opened => File::from(opened.map_err(io::Error::from).at(path)?),
    };
    if file_id(&file.metadata().at(path)?) != *id {
        return Err(WriteError::Changed(path.clone()));
    }
    Ok(FileSource { file, len: id.len })
}

impl NewFile {
    /// Writes the file under a temporary name in `dir`. Errors and warnings name its destination,
    /// `path`.
    pub fn stage(
        &self,
        dir: &Name,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> Result<Temporary, WriteError> {
        let len = self.rewrite.len();
        // Writing past this limit raises SIGXFSZ, which would leave the temporary file behind.
        if let Some(limit) = getrlimit(Resource::Fsize).current
            && len > limit
        {
            return Err(WriteError::OverFileSizeLimit(path.clone()));
        }
        let (old, created) = match &self.base {
            Base::Disk { path: origin, id } => {
                let old = open_unchanged(origin, id)?.file;
                let created = Temporary::clone_or_create(dir, &old);
                (Some(old), created)
            }
            Base::Other(_) => (
                None,
                Temporary::file(dir).map(|(temporary, file)| (temporary, file, false)),
            ),
        };
        let (temporary, file, is_clone) = created.at(path)?;
        file.set_len(len).at(path)?;
        let new = FileSource { file, len };

        let (progress, written) = mpsc::channel();
        let (stored, fingerprint) = rayon::join(
            || {
                self.write(&new.file, old.as_ref(), is_clone, progress)?;
                self.attributes
                    .apply_to(&new.file, temporary.path(), path, warnings)?;
                io::Result::Ok(rustix::fs::fsync(&new.file)?)
            },
            || read_back(&new, written),
        );
        stored.at(path)?;
        if fingerprint.at(path)? != self.fingerprint || new.file.metadata().at(path)?.len() != len {
            return Err(WriteError::VerificationFailed(path.clone()));
        }
        Ok(temporary)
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
            Base::Other(source) => &**source,
            Base::Disk { .. } => &Vec::new(),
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
