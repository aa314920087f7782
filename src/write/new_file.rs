//! Stages a new file: writes its content under a temporary name, sets its attributes, syncs it,
//! and reads it back to verify it.
//!
//! Where the file system supports it, the old file is cloned and only the changed ranges are
//! written.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit};

use super::temporary::Temporary;
use super::{At, Attributes, TemporaryError, WriteError, WriteWarning};
use crate::model::{FileId, Name};
use crate::vfs::{FileSource, Piece, READING, Rewrite, Source, file_id};

/// How much is copied before the kernel is advised to start writing it to disk.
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
    let file = match rustix::fs::open(path.as_path(), READING, Mode::empty()) {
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
        let (temporary, file) = match &self.base {
            Base::Disk { path: origin, id } => {
                self.write_from_disk(dir, &open_unchanged(origin, id)?.file)
            }
            Base::Other(source) => self.write_from(dir, &**source),
        }
        .at(path)?;
        self.attributes
            .apply_to(&file, temporary.path(), path, warnings)
            .at(path)?;
        let written = FileSource {
            len: file.metadata().at(path)?.len(),
            file,
        };
        // Reading back uses the processor and syncing uses the disk, so the two overlap well.
        let (synced, fingerprint) = rayon::join(
            || rustix::fs::fsync(&written.file),
            || written.fingerprint(),
        );
        synced.map_err(io::Error::from).at(path)?;
        if fingerprint.at(path)? != self.fingerprint {
            return Err(WriteError::VerificationFailed(path.clone()));
        }
        Ok(temporary)
    }

    fn write_from_disk(
        &self,
        dir: &Name,
        mut old: &File,
    ) -> Result<(Temporary, File), TemporaryError> {
        let (temporary, mut file, is_clone) = Temporary::clone_or_create(dir, old)?;
        for (offset, piece) in self.rewrite.pieces() {
            file.seek(SeekFrom::Start(*offset))?;
            match piece {
                Piece::New(_) | Piece::Stored(_) => {
                    piece.stream(&Vec::new(), &mut |bytes| file.write_all(bytes))?
                }
                Piece::Keep(range) if is_clone && range.start == *offset => {}
                Piece::Keep(range) => {
                    old.seek(SeekFrom::Start(range.start))?;
                    for done in (0..piece.len()).step_by(CHUNK_BYTES as usize) {
                        let copied = io::copy(
                            &mut old.take(CHUNK_BYTES.min(piece.len() - done)),
                            &mut file,
                        )?;
                        if copied == CHUNK_BYTES {
                            start_writing_out(&file, offset + done);
                        }
                    }
                }
            }
        }
        file.set_len(self.rewrite.len())?;
        Ok((temporary, file))
    }

    fn write_from(
        &self,
        dir: &Name,
        old: &dyn Source,
    ) -> Result<(Temporary, File), TemporaryError> {
        let (temporary, mut file) = Temporary::file(dir)?;
        for (_, piece) in self.rewrite.pieces() {
            piece.stream(old, &mut |bytes| file.write_all(bytes))?;
        }
        Ok((temporary, file))
    }
}

/// Starts writing a chunk to disk while the rest is still being copied. On Linux,
/// `POSIX_FADV_DONTNEED` starts the writeback of dirty pages, and does not drop them.
#[cfg(target_os = "linux")]
fn start_writing_out(file: &File, offset: u64) {
    let _ = rustix::fs::fadvise(
        file,
        offset,
        std::num::NonZeroU64::new(CHUNK_BYTES),
        rustix::fs::Advice::DontNeed,
    );
}

#[cfg(not(target_os = "linux"))]
fn start_writing_out(_: &File, _: u64) {}
