//! A Mac's access lists and file flags, which are not extended attributes.

use std::fs::Metadata;
use std::io;
use std::os::macos::fs::MetadataExt;
use std::sync::Arc;

use exacl::{AclEntry, Perm};
use nix::sys::stat::FileFlag;

use super::Notice;
use crate::model::Name;

const LOCKS: FileFlag = FileFlag::UF_IMMUTABLE
    .union(FileFlag::UF_APPEND)
    .union(FileFlag::SF_IMMUTABLE)
    .union(FileFlag::SF_APPEND);
/// These describe how the old file was stored and tracked. A new file that is marked as compressed cannot be read.
const NEVER_KEPT: FileFlag = FileFlag::UF_COMPRESSED.union(FileFlag::UF_TRACKED);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MacAttributes {
    access_list: Vec<AclEntry>,
    /// Why the access list could not be read.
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
            Ok(access_list) => Self {
                access_list,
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
        self.access_list.is_empty() && self.flags == 0
    }

    /// A locked copy could be neither signed nor taken back, and the system's flags are a privilege.
    pub fn for_copy(self, path: &Name, notes: &mut Vec<Notice>) -> Self {
        let flags = self.flags & FileFlag::UF_SETTABLE.difference(LOCKS).bits();
        if flags != self.flags {
            notes.push(Notice::FlagsNotCopied {
                path: path.clone(),
                flags: self.flags ^ flags,
            });
        }
        Self { flags, ..self }
    }

    /// Gives the access list to what is now at `place`, except where it forbids a rename. Notices name `path`.
    pub fn give_before_rename(&self, place: &Name, path: &Name, notes: &mut Vec<Notice>) {
        let failure = set_access_list(place, &self.allowing_removal())
            .err()
            .map(Arc::new);
        let unreadable = self.unreadable.as_ref().map(|error| error.0.clone());
        if let Some(error) = failure.or(unreadable) {
            notes.push(Notice::AccessListNotKept {
                path: path.clone(),
                error,
            });
        }
    }

    /// Gives the rest, once nothing more has to be renamed. The flags go last, as a lock forbids every other change.
    pub fn give_in_place(&self, path: &Name, notes: &mut Vec<Notice>) {
        if self.forbids_removal()
            && let Err(error) = set_access_list(path, &self.access_list)
        {
            notes.push(Notice::DeletionProtectionNotKept {
                path: path.clone(),
                error,
            });
        }
        // If a flag that only root may set is refused, the others are still set.
        let usual = self.flags & FileFlag::UF_SETTABLE.bits();
        if self.flags != 0
            && let Err(error) = set_flags(path, self.flags)
        {
            let lost = if set_flags(path, usual).is_ok() {
                self.flags ^ usual
            } else {
                self.flags
            };
            notes.push(Notice::FlagsNotKept {
                path: path.clone(),
                flags: lost,
                error,
            });
        }
    }

    /// Lets `path`, which has these attributes, be removed. [`Self::give_in_place`] reverses it.
    pub fn allow_removal(&self, path: &Name) {
        if self.forbids_removal() {
            let _ = set_access_list(path, &self.allowing_removal());
        }
    }

    /// An inherited entry would let others into a directory whose mode is private.
    pub fn drop_inherited(path: &Name) {
        let _ = set_access_list(path, &[]);
    }

    fn forbids_removal(&self) -> bool {
        self.allowing_removal() != self.access_list
    }

    fn allowing_removal(&self) -> Vec<AclEntry> {
        let mut entries = self.access_list.clone();
        for denial in entries.iter_mut().filter(|entry| !entry.allow) {
            denial.perms.remove(Perm::DELETE | Perm::DELETE_CHILD);
        }
        entries.retain(|entry| !entry.perms.is_empty());
        entries
    }
}

fn set_access_list(path: &Name, entries: &[AclEntry]) -> io::Result<()> {
    // Some volumes have no access lists, and refuse even an empty one.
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
