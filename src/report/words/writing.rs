//! Messages for the warnings and errors that occur while writing files or undoing a change.
//!
//! What the code calls the journal and its entries, messages call the undo history and its records.

use std::fmt::{self, Display, Formatter};

use rustix::io::Errno;

use super::{full_list, list};
use crate::model::Name;
use crate::package::app;
use crate::write::{DecodeError, Privilege, TempFileError, WriteError, WriteWarning};

impl Display for WriteWarning {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&match self {
            Self::EarlierChangeInterrupted { description } => {
                // `Name` escapes control characters when it is displayed.
                let description = Name::from(description.as_str());
                format!(
                    "An earlier change was interrupted ({description}). `dyldoc undo --list` shows \
                     how to revert it."
                )
            }
            Self::JournalPruned {
                descriptions,
                only_copies,
            } => {
                let changes: Vec<Name> = descriptions.iter().map(Name::new).collect();
                let mut text = format!(
                    "Old changes were removed from the undo history and can no longer be undone: \
                     {}",
                    list(&changes)
                );
                if !only_copies.is_empty() {
                    text += ". The original contents of these files are lost: ";
                    text += &full_list(only_copies);
                }
                text
            }
            Self::JournalNotWritable { dir, error } => format!(
                "`dyldoc undo` cannot revert this change: the undo history in {dir} is not \
                 writable: {error}."
            ),
            Self::MacAttributesNotJournaled { path } => {
                format!("{path} had an ACL or file flags, which `dyldoc undo` cannot restore.")
            }
            Self::PrivilegeNotCopied { path, privilege } => {
                format!("{path} was copied without the original's {privilege}.")
            }
            Self::GroupNotCopied { path, group } => format!(
                "{path} could not keep its group ({group}), so its group permissions were limited \
                 to those that all users have."
            ),
            Self::GroupNotKept { path, group } => {
                format!("{path} could not keep its group ({group}).")
            }
            Self::OwnerNotKept { path, user } => {
                format!("{path} could not keep its owner ({user}), and is now owned by you.")
            }
            Self::XattrNotKept { path, name, error } => {
                format!("{path} could not keep its extended attribute {name}: {error}.")
            }
            Self::ModeNotSet { path, mode, error } => {
                format!("{path} could not be given mode {mode:o}: {error}.")
            }
            Self::DirAttributesNotSet { path, error } => format!(
                "{path} could not be given its intended permissions and attributes: {error}."
            ),
            Self::DirModeRestricted { path, mode } => format!(
                "{path} was restricted to mode {mode:o} to match the directory copied into it. \
                 `dyldoc undo` does not restore the old mode."
            ),
            Self::DirModeNotRestricted { path, error } => format!(
                "{path} could not be restricted to the permissions of the directory copied into \
                 it: {error}."
            ),
            Self::DirNotEmpty { path } => {
                format!("{path} was not removed, because it contains other files.")
            }
            Self::OtherHardLinksUnchanged { path } => {
                format!("{path} had other hard links, which still have the old contents.")
            }
            Self::HardLinksDiffer { path, other } => format!(
                "{path} is no longer a hard link to {other}, because the two files now differ."
            ),
            Self::HardLinkFailed { path, other, error } => {
                format!("{path} could not stay a hard link to {other}: {error}.")
            }
            Self::FlagsNotCopied { path, flags } => format!(
                "{path} was copied without the original's file flags {flags:#x} (see chflags)."
            ),
            Self::FlagsNotKept { path, flags, error } => {
                format!("{path} could not keep its file flags {flags:#x} (see chflags): {error}.")
            }
            Self::MacAclNotKept { path, error } => {
                format!("{path} could not keep its ACL: {error}.")
            }
            Self::DeletionProtectionNotKept { path, error } => {
                format!("{path} could not keep the ACL entry that forbids deleting it: {error}.")
            }
        })
    }
}

impl Display for Privilege {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Setuid => "setuid bit",
            Self::Setgid => "setgid bit",
            Self::Capabilities => "capabilities",
        })
    }
}

impl Display for WriteError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&match self {
            Self::ChangedSincePlan(path) => {
                format!("{path} changed after dyldoc read it; nothing was written")
            }
            Self::ChangedSinceCommit(path) => format!(
                "{path} was modified after the change that you are undoing, so nothing was undone"
            ),
            Self::InsideArchive(path) => {
                format!("{path} cannot be written: it is inside an archive")
            }
            Self::NotADir(path) => format!("{path} cannot be written: it is not a directory"),
            Self::IsADir(path) => format!("{path} cannot be written: it is a directory"),
            Self::NotARegularFile(path) => {
                format!("{path} cannot be written: it is not a regular file")
            }
            Self::OverFileSizeLimit(path) => {
                format!("{path} cannot be written: it is larger than `ulimit -f` allows")
            }
            Self::VerificationFailed(path) => format!(
                "{path} cannot be written: its temporary copy did not have the expected contents \
                 when read back"
            ),
            Self::NotInJournal(path) => format!(
                "{path} cannot be written: the undo history does not have its original contents"
            ),
            Self::DirNotWritable { path, dir, error } => format!(
                "{path} cannot be written: cannot create a file in {dir}: {error}{}",
                app_hint(path, error)
            ),
            Self::Io { path, error } => {
                format!("{path} cannot be written: {error}{}", app_hint(path, error))
            }
            Self::JournalEntryInUse(path) => {
                format!("the undo record {path} is in use by another dyldoc process")
            }
            Self::JournalEntryUnreadable { path, error } => {
                format!("the undo record {path} cannot be read: {error}")
            }
            Self::JournalEntryInvalid { path, error } => format!("the undo record {path} {error}"),
            Self::RollbackFailed { cause, path, error } => format!(
                "{cause}; while rolling back, {path} could not be restored: {error}. No file is \
                 partly written; run `dyldoc undo` to retry the rollback"
            ),
        })
    }
}

/// A hint for a failed write inside an app. Since macOS 13, changing an app that has been opened
/// requires the App Management permission. Without it, writes fail with `EPERM`, even for root.
fn app_hint(path: &Name, error: &std::io::Error) -> &'static str {
    let is_forbidden = Errno::from_io_error(error) == Some(Errno::PERM);
    if is_forbidden && app::enclosing(path).next().is_some() {
        ". On a Mac, allow your terminal in System Settings > Privacy & Security > App Management, \
         or write a copy with -o"
    } else {
        ""
    }
}

impl Display for TempFileError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::DirNotWritable { dir, error } => {
                write!(f, "cannot create a file in {dir}: {error}")
            }
            Self::Io(error) => write!(f, "{error}"),
        }
    }
}

/// The text follows the name of the journal entry.
impl Display for DecodeError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Damaged => write!(f, "is damaged"),
            Self::NewerFormat(format) => write!(
                f,
                "has format version {format}, which requires a newer dyldoc"
            ),
        }
    }
}
