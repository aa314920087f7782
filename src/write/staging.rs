//! New content under a temporary name: cloned or copied, patched, verified and synced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit};

use super::{At, Attributes, Notice, TemporaryError, WriteError, dirs};
use crate::model::{FileId, Name};
use crate::vfs::{FileSource, Piece, READING, Rewrite, Source, file_id};

/// How much is copied before the kernel is asked to start writing it to disk.
const CHUNK_BYTES: u64 = 4 << 20;

pub struct NewFile {
    pub base: Base,
    pub rewrite: Rewrite,
    /// What the written file has to hash to.
    pub fingerprint: u128,
    pub attributes: Attributes,
}

/// Where a rewrite's kept pieces come from. A file is opened only while it is used, since a plan may have thousands.
pub enum Base {
    Disk { path: Name, id: FileId },
    Other(Arc<dyn Source>),
}

impl Base {
    pub fn empty() -> Self {
        Self::Other(Arc::new(Vec::new()))
    }
}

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
    /// Writes the file in the directory `dir`. Errors and notices name `path`, its destination.
    pub fn stage(
        &self,
        dir: &Name,
        path: &Name,
        notes: &mut Vec<Notice>,
    ) -> Result<Temporary, WriteError> {
        let len = self.rewrite.len();
        // Writing past this limit raises a signal, which would leave the temporary behind.
        if getrlimit(Resource::Fsize)
            .current
            .is_some_and(|most| len > most)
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
            .give_to(&file, temporary.path(), path, notes)
            .at(path)?;
        let written = FileSource {
            len: file.metadata().at(path)?.len(),
            file,
        };
        // Reading back takes the processor and syncing takes the disk, so the two overlap well.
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
        let (temporary, mut file) = Temporary::make(dir, create)?;
        for (_, piece) in self.rewrite.pieces() {
            piece.stream(old, &mut |bytes| file.write_all(bytes))?;
        }
        Ok((temporary, file))
    }
}

/// Lets the disk work while the rest is still being copied. On Linux this advice starts writing dirty pages, and does
/// not drop them.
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

fn create(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}

/// A name that is removed when this is dropped. If the process is killed first, the next run to lock its
/// directory removes it.
pub struct Temporary(Option<Name>);

impl Temporary {
    fn make<T>(
        dir: &Name,
        make: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<(Self, T), TemporaryError> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        loop {
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            let path = dir.join(format!(".dyldoc-{}-{count}.tmp", std::process::id()));
            match make(path.as_path()) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // The file itself may well be writable, so the error has to name the directory.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(TemporaryError::DirNotWritable {
                        dir: dir.clone(),
                        error,
                    });
                }
                made => {
                    let made = made?;
                    return Ok((Self(Some(path)), made));
                }
            }
        }
    }

    pub fn symlink(dir: &Name, to: &Name) -> Result<Self, TemporaryError> {
        Ok(Self::make(dir, |path| std::os::unix::fs::symlink(to.as_path(), path))?.0)
    }

    pub fn hard_link(dir: &Name, to: &Name) -> Result<Self, TemporaryError> {
        Ok(Self::make(dir, |path| fs::hard_link(to.as_path(), path))?.0)
    }

    /// A clone of `old` if the file system can make one, and otherwise an empty file. The flag is true for a clone.
    #[cfg(target_os = "macos")]
    fn clone_or_create(dir: &Name, old: &File) -> Result<(Self, File, bool), TemporaryError> {
        use std::os::macos::fs::MetadataExt;
        use std::os::unix::fs::PermissionsExt;

        use rustix::fs::{CWD, CloneFlags, fclonefileat};

        // A clone inherits the file's flags, and a locked one could be neither patched nor removed. Root's clone would
        // also inherit the owner, which is wrong for a copy that replaces nothing.
        if old.metadata()?.st_flags() == 0
            && let Ok((clone, ())) = Self::make(dir, |path| {
                Ok(fclonefileat(old, CWD, path, CloneFlags::NOOWNERCOPY)?)
            })
        {
            let path = clone.path().clone();
            fs::set_permissions(path.as_path(), fs::Permissions::from_mode(0o600))?;
            return Ok((
                clone,
                File::options()
                    .read(true)
                    .write(true)
                    .open(path.as_path())?,
                true,
            ));
        }
        Self::make(dir, create).map(|(temporary, file)| (temporary, file, false))
    }

    /// A clone of `old` if the file system can make one, and otherwise an empty file. The flag is true for a clone.
    #[cfg(not(target_os = "macos"))]
    fn clone_or_create(dir: &Name, old: &File) -> Result<(Self, File, bool), TemporaryError> {
        let (temporary, file) = Self::make(dir, create)?;
        let is_clone = rustix::fs::ioctl_ficlone(&file, old).is_ok();
        Ok((temporary, file, is_clone))
    }

    pub fn path(&self) -> &Name {
        self.0.as_ref().expect("named until renamed")
    }

    pub fn rename_to(mut self, path: &Name) -> io::Result<()> {
        fs::rename(self.path().as_path(), path.as_path())?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = fs::remove_file(path.as_path());
        }
    }
}

/// A temporary directory that only its owner can enter. What it holds has to be dropped first.
pub struct PrivateDir(Name);

impl PrivateDir {
    pub fn make(dir: &Name) -> Result<Self, TemporaryError> {
        let (mut temporary, ()) =
            Temporary::make(dir, |path| dirs::create_private(&Name::from_os(path)))?;
        Ok(Self(temporary.0.take().expect("just made")))
    }

    pub fn path(&self) -> &Name {
        &self.0
    }
}

impl Drop for PrivateDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.as_path());
    }
}
