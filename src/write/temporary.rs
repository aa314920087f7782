//! Temporary files and directories, which are named `.dyldoc-PID-N.tmp` and removed when dropped.
//!
//! If the process is killed first, the next dyldoc to lock their directory removes them (see
//! `locks`).

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::transaction::{WantedState, WriteStep};
use super::{At, TemporaryError, WriteError, dirs};
use crate::model::Name;

/// A temporary file or link. It is removed when dropped, unless it has been renamed.
pub struct Temporary(Option<Name>);

impl Temporary {
    /// Calls `make` with new temporary names in `dir` until one is not already taken.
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
                    let dir = dir.clone();
                    return Err(TemporaryError::DirNotWritable { dir, error });
                }
                made => {
                    let made = made?;
                    return Ok((Self(Some(path)), made));
                }
            }
        }
    }

    /// Creates an empty file that only its owner can read.
    pub fn file(dir: &Name) -> Result<(Self, File), TemporaryError> {
        Self::make(dir, |path| {
            let mut options = File::options();
            options.read(true).write(true).create_new(true).mode(0o600);
            options.open(path)
        })
    }

    pub fn symlink(dir: &Name, to: &Name) -> Result<Self, TemporaryError> {
        Ok(Self::make(dir, |path| std::os::unix::fs::symlink(to.as_path(), path))?.0)
    }

    pub fn hard_link(dir: &Name, to: &Name) -> Result<Self, TemporaryError> {
        Ok(Self::make(dir, |path| fs::hard_link(to.as_path(), path))?.0)
    }

    /// A clone of `old` if the file system can make one, and otherwise an empty file. The flag is
    /// true for a clone.
    #[cfg(target_os = "macos")]
    pub fn clone_or_create(dir: &Name, old: &File) -> Result<(Self, File, bool), TemporaryError> {
        use std::os::macos::fs::MetadataExt;
        use std::os::unix::fs::PermissionsExt;

        use rustix::fs::{CWD, CloneFlags, fclonefileat};

        // A clone inherits the file's flags, and an immutable clone could be neither patched nor
        // removed. Without NOOWNERCOPY, a clone made by root would also inherit the owner, which is
        // wrong for a copy.
        if old.metadata()?.st_flags() == 0
            && let Ok((clone, ())) = Self::make(dir, |path| {
                Ok(fclonefileat(old, CWD, path, CloneFlags::NOOWNERCOPY)?)
            })
        {
            let path = clone.path().clone();
            fs::set_permissions(path.as_path(), fs::Permissions::from_mode(0o600))?;
            let file = File::options().read(true).write(true).open(path.as_path());
            return Ok((clone, file?, true));
        }
        Self::file(dir).map(|(temporary, file)| (temporary, file, false))
    }

    /// A clone of `old` if the file system can make one, and otherwise an empty file. The flag is
    /// true for a clone.
    #[cfg(not(target_os = "macos"))]
    pub fn clone_or_create(dir: &Name, old: &File) -> Result<(Self, File, bool), TemporaryError> {
        let (temporary, file) = Self::file(dir)?;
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

/// A temporary directory that only its owner can enter. Its contents must be dropped first.
struct PrivateDir(Name);

impl PrivateDir {
    fn make(dir: &Name) -> Result<Self, TemporaryError> {
        let (mut temporary, ()) =
            Temporary::make(dir, |path| dirs::create_private(&Name::from_os(path)))?;
        Ok(Self(temporary.0.take().expect("just made")))
    }
}

impl Drop for PrivateDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.as_path());
    }
}

/// Chooses the directory for each step's temporary files.
///
/// Normally that is the parent of the step's path. If the parent is itself created, removed or
/// made stricter, a private directory is used, because the parent's final mode may be all that
/// keeps other users from reading the file.
#[derive(Default)]
pub struct TemporaryDirs {
    /// For each directory that changes, the nearest directory that exists throughout the change.
    permanent: BTreeMap<Name, Name>,
    /// The private directories, keyed by the permanent directory that holds each.
    private: BTreeMap<Name, PrivateDir>,
}

impl TemporaryDirs {
    pub fn make(steps: &[WriteStep]) -> Result<Self, WriteError> {
        let changing = steps.iter().filter(|step| step.makes_or_removes_dir());
        let made_or_removed: BTreeSet<&Name> = changing.map(|step| &step.path).collect();
        let mut dirs = Self::default();
        for step in steps {
            let permanent = if step.makes_or_removes_dir() {
                let mut above = step.path.ancestors();
                above
                    .find(|dir| !made_or_removed.contains(dir))
                    .unwrap_or_default()
            } else if matches!(step.wanted, WantedState::NarrowerDir { .. }) {
                step.path.clone()
            } else {
                continue;
            };
            if !dirs.private.contains_key(&permanent) {
                let private = PrivateDir::make(&permanent).at(&step.path)?;
                dirs.private.insert(permanent.clone(), private);
            }
            dirs.permanent.insert(step.path.clone(), permanent);
        }
        Ok(dirs)
    }

    /// The directory for the temporary files of `step`.
    pub fn dir_for(&self, step: &WriteStep) -> Name {
        let parent = step.path.parent();
        match self.permanent.get(&parent) {
            Some(permanent) => self.private[permanent].0.clone(),
            None => parent,
        }
    }
}
