//! Errors from writing or undoing. Their text is in `report::words::writing`.

use std::error::Error;
use std::io;

use super::DecodeError;
use crate::model::Name;

/// After any error but `RollbackFailed`, no file has been changed.
#[derive(Debug)]
pub enum WriteError {
    /// The path changed between planning and writing.
    Changed(Name),
    /// The path changed between writing and undoing.
    ChangedSince(Name),
    /// The file is inside an archive. This path, unlike the others, is a path in the target.
    InsideArchive(Name),
    NotADir(Name),
    IsADir(Name),
    NotARegularFile(Name),
    /// The new file is larger than `RLIMIT_FSIZE`.
    OverFileSizeLimit(Name),
    /// The new file, when read back, did not have the planned fingerprint.
    VerificationFailed(Name),
    /// The journal entry does not have the data needed to restore the path.
    NotInJournal(Name),
    /// Permission to create a temporary file in `dir` was denied. `path` itself may be writable.
    DirNotWritable {
        path: Name,
        dir: Name,
        error: io::Error,
    },
    Io {
        path: Name,
        error: io::Error,
    },
    /// Another process has locked the journal entry at this path.
    JournalEntryInUse(Name),
    JournalEntryUnreadable {
        path: Name,
        error: io::Error,
    },
    JournalEntryInvalid {
        path: Name,
        error: DecodeError,
    },
    /// A step failed with `cause`, and then `path` could not be restored. Each file is wholly old
    /// or wholly new.
    RollbackFailed {
        cause: Box<WriteError>,
        path: Name,
        error: io::Error,
    },
}

impl Error for WriteError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::DirNotWritable { error, .. }
            | Self::Io { error, .. }
            | Self::JournalEntryUnreadable { error, .. } => Some(error),
            Self::JournalEntryInvalid { error, .. } => Some(error),
            Self::RollbackFailed { cause, .. } => Some(&**cause),
            _ => None,
        }
    }
}

/// Why a temporary file could not be created or written.
#[derive(Debug)]
pub enum TemporaryError {
    DirNotWritable { dir: Name, error: io::Error },
    Io(io::Error),
}

impl From<io::Error> for TemporaryError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Adds a path to an error, turning it into a [`WriteError`].
pub trait At<T> {
    fn at(self, path: &Name) -> Result<T, WriteError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Name) -> Result<T, WriteError> {
        self.map_err(TemporaryError::Io).at(path)
    }
}

impl<T> At<T> for Result<T, TemporaryError> {
    fn at(self, path: &Name) -> Result<T, WriteError> {
        self.map_err(|error| {
            let path = path.clone();
            match error {
                TemporaryError::DirNotWritable { dir, error } => {
                    WriteError::DirNotWritable { path, dir, error }
                }
                TemporaryError::Io(error) => WriteError::Io { path, error },
            }
        })
    }
}
