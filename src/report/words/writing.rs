//! The notices and errors of a write.

use std::fmt::{self, Display, Formatter};

use rustix::io::Errno;

use crate::model::Name;
use crate::package::app;
use crate::write::{DecodeError, Privilege, TemporaryError, WriteError, WriteWarning};

impl Display for WriteWarning {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::EarlierChangeInterrupted { description } => {
                // A name is displayed with its control characters escaped.
                let description = Name::from(description.as_str());
                write!(
                    f,
                    "An earlier change was interrupted ({description}). `dyldoc undo --list` shows how to take it back."
                )
            }
            Self::JournalPruned {
                descriptions,
                only_copies,
            } => {
                let changes: Vec<Name> = descriptions.iter().map(Name::new).collect();
                write!(
                    f,
                    "Old changes have left the journal, and can no longer be undone: {}",
                    super::list(&changes)
                )?;
                if only_copies.is_empty() {
                    return Ok(());
                }
                write!(
                    f,
                    ". The content that they replaced is gone for {}",
                    super::plans::all_of(only_copies)
                )
            }
            Self::JournalNotWritable { dir, error } => write!(
                f,
                "`dyldoc undo` cannot take this back: the journal in {dir} is not writable: {error}."
            ),
            Self::MacAttributesNotJournaled { path } => write!(
                f,
                "{path} had an access list or flags, which `dyldoc undo` cannot bring back."
            ),
            Self::PrivilegeNotCopied { path, privilege } => write!(
                f,
                "{path} is a copy, and does not get its original's {privilege}."
            ),
            Self::GroupNotCopied { path, group } => write!(
                f,
                "{path} could not keep its group ({group}); its new one has no more rights than others."
            ),
            Self::GroupNotKept { path, group } => {
                write!(f, "{path} could not keep its group ({group}).")
            }
            Self::OwnerNotKept { path, user } => write!(
                f,
                "{path} could not keep its owner ({user}), and is now yours."
            ),
            Self::AttributeNotKept { path, name, error } => {
                write!(f, "{path} could not keep its attribute {name}: {error}.")
            }
            Self::ModeNotSet { path, mode, error } => {
                write!(f, "{path} could not be given mode {mode:o}: {error}.")
            }
            Self::DirAttributesNotSet { path, error } => write!(
                f,
                "{path} could not be given its permissions and attributes: {error}."
            ),
            Self::DirNarrowed { path, mode } => write!(
                f,
                "{path} was narrowed to mode {mode:o} for the directory copied into it. `dyldoc undo` leaves it so."
            ),
            Self::DirNotNarrowed { path, error } => write!(
                f,
                "{path} lets in more users than the directory copied into it: {error}."
            ),
            Self::DirNotEmpty { path } => {
                write!(f, "{path} stays, because other files have been put in it.")
            }
            Self::OtherHardLinksUnchanged { path } => write!(
                f,
                "{path} had other hard links, which keep the old content."
            ),
            Self::HardLinksDiffer { path, other } => write!(
                f,
                "{path} is no longer a hard link of {other}, because the two now differ."
            ),
            Self::HardLinkFailed { path, other, error } => {
                write!(f, "{path} could not stay a hard link of {other}: {error}.")
            }
            Self::FlagsNotCopied { path, flags } => write!(
                f,
                "{path} is a copy, and does not get its original's flags {flags:#x}."
            ),
            Self::FlagsNotKept { path, flags, error } => {
                write!(f, "{path} could not keep its flags {flags:#x}: {error}.")
            }
            Self::AccessListNotKept { path, error } => {
                write!(f, "{path} could not keep its access list: {error}.")
            }
            Self::DeletionProtectionNotKept { path, error } => write!(
                f,
                "{path} could not keep its protection from deletion: {error}."
            ),
        }
    }
}

impl Display for Privilege {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Setuid => write!(f, "setuid bit"),
            Self::Setgid => write!(f, "setgid bit"),
            Self::Capabilities => write!(f, "capabilities"),
        }
    }
}

impl Display for WriteError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Changed(path) => write!(
                f,
                "{path} changed after dyldoc read it; nothing was written"
            ),
            Self::ChangedSince(path) => {
                write!(f, "{path} has changed since, so nothing was taken back")
            }
            Self::InsideArchive(path) => {
                write!(f, "{path} cannot be written: it lies inside an archive")
            }
            Self::NotADir(path) => write!(f, "{path} cannot be written: it is not a directory"),
            Self::IsADir(path) => write!(f, "{path} cannot be written: it is a directory"),
            Self::NotARegularFile(path) => {
                write!(f, "{path} cannot be written: it is not a regular file")
            }
            Self::OverFileSizeLimit(path) => write!(
                f,
                "{path} cannot be written: it is larger than `ulimit -f` allows"
            ),
            Self::VerificationFailed(path) => write!(
                f,
                "{path} cannot be written: its new copy does not read back as planned"
            ),
            Self::NotInJournal(path) => write!(
                f,
                "{path} cannot be written: the journal does not hold what it was"
            ),
            Self::DirNotWritable { path, dir, error } => write!(
                f,
                "{path} cannot be written: no new file can be made in {dir}: {error}{}",
                app_hint(path, error)
            ),
            Self::Io { path, error } => write!(
                f,
                "{path} cannot be written: {error}{}",
                app_hint(path, error)
            ),
            Self::JournalEntryInUse(path) => {
                write!(f, "the journal entry {path} is in use by another dyldoc")
            }
            Self::JournalEntryUnreadable { path, error } => {
                write!(f, "the journal entry {path} cannot be read: {error}")
            }
            Self::JournalEntryInvalid { path, error } => {
                write!(f, "the journal entry {path} {error}")
            }
            Self::RollbackFailed { cause, path, error } => write!(
                f,
                "{cause}; then {path} could not be put back: {error}. Each file is whole, and `dyldoc undo` may finish"
            ),
        }
    }
}

/// Since macOS 13, only a program with the App Management permission may change an app that has been opened. The
/// refusal is `EPERM`, even for root.
fn app_hint(path: &Name, error: &std::io::Error) -> &'static str {
    let is_forbidden = Errno::from_io_error(error) == Some(Errno::PERM);
    if is_forbidden && app::enclosing(path).next().is_some() {
        ". On a Mac, allow your terminal in System Settings > Privacy & Security > App Management, or write a copy \
         with -o"
    } else {
        ""
    }
}

impl Display for TemporaryError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::DirNotWritable { dir, error } => {
                write!(f, "no new file can be made in {dir}: {error}")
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
            Self::NewerFormat(format) => {
                write!(f, "has format {format}, which takes a later dyldoc")
            }
        }
    }
}
