//! Warnings about a write that succeeded. Their text is in `report::words::writing`.
//!
//! A *change* is what one command wrote, and the *journal* is the record of it that `undo` reads.

use std::io;
use std::sync::Arc;

use super::TempFileError;
use crate::model::Name;

/// Something that a successful write could not preserve or record, or a side effect that it had.
/// `*NotKept` is about a file that replaces its original, and `*NotCopied` about a new copy.
#[derive(Debug)]
#[cfg_attr(not(target_os = "macos"), allow(dead_code))]
pub enum WriteWarning {
    /// An earlier dyldoc process was killed while it was writing.
    EarlierChangeInterrupted {
        /// That change, as `undo --list` shows it.
        description: String,
    },
    /// These earlier changes can no longer be undone.
    JournalPruned {
        descriptions: Vec<String>,
        /// The files whose old content existed only in the journal.
        only_copies: Vec<Name>,
    },
    /// The change was made without a journal entry.
    JournalNotWritable {
        dir: Name,
        error: io::Error,
    },
    /// A replaced or removed file had a macOS ACL or file flags, which the journal cannot hold.
    MacAttributesNotJournaled {
        path: Name,
    },
    PrivilegeNotCopied {
        path: Name,
        privilege: Privilege,
    },
    /// The copy could not get the original's group, so its group has no more permissions than
    /// other users have.
    GroupNotCopied {
        path: Name,
        group: u32,
    },
    GroupNotKept {
        path: Name,
        group: u32,
    },
    OwnerNotKept {
        path: Name,
        user: u32,
    },
    XattrNotKept {
        path: Name,
        name: Name,
        error: io::Error,
    },
    ModeNotSet {
        path: Name,
        mode: u32,
        error: io::Error,
    },
    /// A copied directory did not get its original's mode, owner or extended attributes.
    DirAttributesNotSet {
        path: Name,
        error: io::Error,
    },
    /// A directory was copied onto an existing one that more users could read, so that one's mode
    /// was restricted: 755 becomes 700 if the original has 700. `undo` does not reverse this.
    DirModeRestricted {
        path: Name,
        mode: u32,
    },
    /// That restriction failed, so more users can read the copy than the original.
    DirModeNotRestricted {
        path: Name,
        error: io::Error,
    },
    /// A directory was not removed, because it holds files that the change did not create.
    DirNotEmpty {
        path: Name,
    },
    /// The file had hard links that the change did not cover, which keep the old content.
    OtherHardLinksUnchanged {
        path: Name,
    },
    /// Two hard links of one file were changed in different ways.
    HardLinksDiffer {
        path: Name,
        other: Name,
    },
    /// `path` could not be hard-linked to `other`, so it was written as a separate file.
    HardLinkFailed {
        path: Name,
        other: Name,
        error: TempFileError,
    },
    /// A copy does not get these macOS file flags (see `chflags(2)`): locks and root-only flags.
    FlagsNotCopied {
        path: Name,
        flags: u32,
    },
    /// These macOS file flags (see `chflags(2)`) could not be set.
    FlagsNotKept {
        path: Name,
        flags: u32,
        error: io::Error,
    },
    MacAclNotKept {
        path: Name,
        error: Arc<io::Error>,
    },
    /// The macOS ACL entries that deny `delete` or `delete_child` could not be set.
    DeletionProtectionNotKept {
        path: Name,
        error: io::Error,
    },
}

/// A privilege that is never passed on to a copy of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Setuid,
    Setgid,
    Capabilities,
}
