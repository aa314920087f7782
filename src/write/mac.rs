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
    acl_error: Option<ReadError>,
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
    pub fn read(path: &Name, metadata: &Metadata) -> Self {
        let mut attributes = Self {
            flags: metadata.st_flags() & !NEVER_KEPT.bits(),
            ..Self::default()
        };
        match exacl::getfacl(path.as_path(), None) {
            Ok(acl) => attributes.acl = acl,
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
            Err(error) => attributes.acl_error = Some(ReadError(Arc::new(error))),
        }
        attributes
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
                flags: self.flags & !flags,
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
        let result = set_acl(current_path, &self.acl_allowing_removal());
        let error = match (result, &self.acl_error) {
            (Err(error), _) => Arc::new(error),
            (Ok(()), Some(ReadError(error))) => error.clone(),
            (Ok(()), None) => return,
        };
        let path = path.clone();
        warnings.push(WriteWarning::MacAclNotKept { path, error });
    }

    /// Sets the full ACL and the flags, after all renames. The flags are set last, because a lock
    /// flag forbids every other change.
    pub fn apply_after_rename(&self, path: &Name, warnings: &mut Vec<WriteWarning>) {
        if self.forbids_removal()
            && let Err(error) = set_acl(path, &self.acl)
        {
            let path = path.clone();
            warnings.push(WriteWarning::DeletionProtectionNotKept { path, error });
        }
        // If a root-only flag cannot be set, the user flags are still set.
        let user_flags = self.flags & FileFlag::UF_SETTABLE.bits();
        if self.flags != 0
            && let Err(error) = set_flags(path, self.flags)
        {
            let mut flags = self.flags;
            if set_flags(path, user_flags).is_ok() {
                flags &= !user_flags;
            }
            let path = path.clone();
            warnings.push(WriteWarning::FlagsNotKept { path, flags, error });
        }
    }

    /// Makes `path`, which has these attributes, deletable. [`Self::apply_after_rename`] reverses
    /// this.
    pub fn allow_removal(&self, path: &Name) {
        if self.forbids_removal() {
            let _ = set_acl(path, &self.acl_allowing_removal());
        }
    }

    /// Clears the ACL, since an inherited entry would let other users into a private directory.
    pub fn clear_acl(path: &Name) {
        let _ = set_acl(path, &[]);
    }

    fn forbids_removal(&self) -> bool {
        self.acl_allowing_removal() != self.acl
    }

    /// The ACL without its denials of `delete` and `delete_child`.
    fn acl_allowing_removal(&self) -> Vec<AclEntry> {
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
    let flags = FileFlag::from_bits_retain(flags);
    Ok(nix::unistd::chflags(path.as_path(), flags)?)
}
