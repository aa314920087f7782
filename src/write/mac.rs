//! macOS ACLs and file flags (see `chflags(2)`), which are not extended attributes.
//!
//! Both can forbid renaming a file, so they are applied in two parts: one before the new file is
//! renamed into place, and one after.

use std::fs::Metadata;
use std::io;
use std::os::macos::fs::MetadataExt;
use std::sync::Arc;

use exacl::{AclEntry, Perm};
use nix::sys::stat::FileFlag;

use super::WriteWarning;
use crate::model::Name;

/// The flags that make a file immutable or append-only, which the Finder calls "locked".
const LOCKS: FileFlag = FileFlag::UF_IMMUTABLE
    .union(FileFlag::UF_APPEND)
    .union(FileFlag::SF_IMMUTABLE)
    .union(FileFlag::SF_APPEND);
/// These describe how the old file was stored and tracked. A new file that is marked as compressed
/// cannot be read.
const NEVER_KEPT: FileFlag = FileFlag::UF_COMPRESSED.union(FileFlag::UF_TRACKED);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MacAttributes {
    acl: Vec<AclEntry>,
    /// Why the ACL could not be read.
    unreadable: Option<ReadError>,
    flags: u32,
}

/// An I/O error that can be cloned and compared, as attributes must be.
#[derive(Clone, Debug)]
struct ReadError(Arc<io::Error>);

impl PartialEq for ReadError {
    fn eq(&self, other: &Self) -> bool {
        self.0.kind() == other.0.kind()
    }
}

impl Eq for ReadError {}

impl MacAttributes {
    pub fn of(path: &Name, metadata: &Metadata) -> Self {
        let flags = metadata.st_flags() & !NEVER_KEPT.bits();
        match exacl::getfacl(path.as_path(), None) {
            Ok(acl) => Self {
                acl,
                unreadable: None,
                flags,
            },
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Self {
                flags,
                ..Self::default()
            },
            Err(error) => Self {
                flags,
                unreadable: Some(ReadError(Arc::new(error))),
                ..Self::default()
            },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.acl.is_empty() && self.flags == 0
    }

    /// The attributes for a copy. It gets no lock flags, which would prevent signing and `undo`,
    /// and no system flags, which only root may set.
    pub fn for_copy(self, path: &Name, warnings: &mut Vec<WriteWarning>) -> Self {
        let flags = self.flags & FileFlag::UF_SETTABLE.difference(LOCKS).bits();
        if flags != self.flags {
            warnings.push(WriteWarning::FlagsNotCopied {
                path: path.clone(),
                flags: self.flags ^ flags,
            });
        }
        Self { flags, ..self }
    }

    /// Sets the ACL on `current_path`, without the denials that would prevent a rename. Warnings
    /// name `path`.
    pub fn apply_before_rename(
        &self,
        current_path: &Name,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) {
        let failure = set_acl(current_path, &self.allowing_removal())
            .err()
            .map(Arc::new);
        let unreadable = self.unreadable.as_ref().map(|error| error.0.clone());
        if let Some(error) = failure.or(unreadable) {
            warnings.push(WriteWarning::AccessListNotKept {
                path: path.clone(),
                error,
            });
        }
    }

    /// Sets the full ACL and the flags, after all renames. The flags are set last, because a lock
    /// flag forbids every other change.
    pub fn apply_after_rename(&self, path: &Name, warnings: &mut Vec<WriteWarning>) {
        if self.forbids_removal()
            && let Err(error) = set_acl(path, &self.acl)
        {
            warnings.push(WriteWarning::DeletionProtectionNotKept {
                path: path.clone(),
                error,
            });
        }
        // If a root-only flag cannot be set, the user flags are still set.
        let user_flags = self.flags & FileFlag::UF_SETTABLE.bits();
        if self.flags != 0
            && let Err(error) = set_flags(path, self.flags)
        {
            let lost = if set_flags(path, user_flags).is_ok() {
                self.flags ^ user_flags
            } else {
                self.flags
            };
            warnings.push(WriteWarning::FlagsNotKept {
                path: path.clone(),
                flags: lost,
                error,
            });
        }
    }

    /// Makes `path`, which has these attributes, deletable. [`Self::apply_after_rename`] reverses
    /// this.
    pub fn allow_removal(&self, path: &Name) {
        if self.forbids_removal() {
            let _ = set_acl(path, &self.allowing_removal());
        }
    }

    /// Clears the ACL, since an inherited entry would let other users into a private directory.
    pub fn drop_inherited(path: &Name) {
        let _ = set_acl(path, &[]);
    }

    fn forbids_removal(&self) -> bool {
        self.allowing_removal() != self.acl
    }

    /// The ACL without its denials of `delete` and `delete_child`.
    fn allowing_removal(&self) -> Vec<AclEntry> {
        let mut entries = self.acl.clone();
        for denial in entries.iter_mut().filter(|entry| !entry.allow) {
            denial.perms.remove(Perm::DELETE | Perm::DELETE_CHILD);
        }
        entries.retain(|entry| !entry.perms.is_empty());
        entries
    }
}

fn set_acl(path: &Name, entries: &[AclEntry]) -> io::Result<()> {
    // Some volumes have no ACLs, and reject even an empty one.
    if exacl::getfacl(path.as_path(), None).unwrap_or_default() == entries {
        return Ok(());
    }
    exacl::setfacl(&[path.as_path()], entries, None)
}

fn set_flags(path: &Name, flags: u32) -> io::Result<()> {
    Ok(nix::unistd::chflags(
        path.as_path(),
        FileFlag::from_bits_retain(flags),
    )?)
}
