//! Temporary files, links and directories, which are named `.dyldoc-PID-N.tmp` and removed when
//! dropped.
//!
//! If the process is killed first, the next dyldoc to lock their directory removes them (see
//! `locks`).

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{TempFileError, dirs};
use crate::model::Name;

/// A temporary file or link. It is removed when dropped, unless it has been renamed.
pub struct TempPath(Option<Name>);

/// An open temporary file.
pub struct TempFile {
    pub path: TempPath,
    pub file: File,
    /// It starts as a copy-on-write clone of another file. Otherwise it starts empty.
    pub is_clone: bool,
}

impl TempPath {
    /// Calls `create` with new names in `dir` until one is not taken, and also returns its result.
    fn create_with<T>(
        dir: &Name,
        create: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<(Self, T), TempFileError> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        loop {
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            let path = dir.join(format!(".dyldoc-{}-{count}.tmp", std::process::id()));
            match create(path.as_path()) {
                Ok(created) => return Ok((Self(Some(path)), created)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // The file itself may well be writable, so the error has to name the directory.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    let dir = dir.clone();
                    return Err(TempFileError::DirNotWritable { dir, error });
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn symlink(dir: &Name, to: &Name) -> Result<Self, TempFileError> {
        Ok(Self::create_with(dir, |path| symlink(to.as_path(), path))?.0)
    }

    pub fn hard_link(dir: &Name, to: &Name) -> Result<Self, TempFileError> {
        Ok(Self::create_with(dir, |path| fs::hard_link(to.as_path(), path))?.0)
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

impl Drop for TempPath {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = fs::remove_file(path.as_path());
        }
    }
}

impl TempFile {
    /// Creates an empty file that only its owner can read.
    pub fn empty(dir: &Name) -> Result<Self, TempFileError> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        let (path, file) = TempPath::create_with(dir, |path| options.open(path))?;
        Ok(Self {
            path,
            file,
            is_clone: false,
        })
    }

    /// A clone of `old` if the file system can make one, and otherwise an empty file.
    #[cfg(not(target_os = "macos"))]
    pub fn clone_or_empty(dir: &Name, old: &File) -> Result<Self, TempFileError> {
        let mut new = Self::empty(dir)?;
        new.is_clone = rustix::fs::ioctl_ficlone(&new.file, old).is_ok();
        Ok(new)
    }

    #[cfg(target_os = "macos")]
    pub fn clone_or_empty(dir: &Name, old: &File) -> Result<Self, TempFileError> {
        use std::os::macos::fs::MetadataExt;
        use std::os::unix::fs::PermissionsExt;

        use rustix::fs::{CWD, CloneFlags, fclonefileat};

        // A clone inherits the file's flags, and an immutable clone could be neither patched nor
        // removed. Without NOOWNERCOPY, a clone made by root would also inherit the owner, which is
        // wrong for a copy.
        if old.metadata()?.st_flags() == 0
            && let Ok((path, ())) = TempPath::create_with(dir, |path| {
                Ok(fclonefileat(old, CWD, path, CloneFlags::NOOWNERCOPY)?)
            })
        {
            let clone = path.path().as_path();
            fs::set_permissions(clone, fs::Permissions::from_mode(0o600))?;
            let file = File::options().read(true).write(true).open(clone)?;
            return Ok(Self {
                path,
                file,
                is_clone: true,
            });
        }
        Self::empty(dir)
    }
}

/// A temporary directory that only its owner can enter. Its contents must be dropped first.
pub struct TempDir {
    pub path: Name,
}

impl TempDir {
    pub fn create_in(dir: &Name) -> Result<Self, TempFileError> {
        let (mut temp, ()) =
            TempPath::create_with(dir, |path| dirs::create_private(&Name::from_os(path)))?;
        let path = temp.0.take().expect("just created");
        Ok(Self { path })
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.path.as_path());
    }
}
