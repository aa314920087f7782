//! Errors from writing files or undoing a change. The *journal* is the record on disk that `undo`
//! reads, with one *entry* for each write. The errors' text is in `report::words::writing`.

use std::io;

use super::DecodeError;
use crate::model::Name;

/// After any error but `RollbackFailed`, no file has been changed.
#[derive(Debug)]
pub enum WriteError {
    ChangedSincePlan(Name),
    /// The path was modified after the change that is being undone.
    ChangedSinceCommit(Name),
    /// This path, unlike the others, is a path on the simulated machine (see `--root`).
    InsideArchive(Name),
    NotADir(Name),
    IsADir(Name),
    NotARegularFile(Name),
    /// The new file is larger than `RLIMIT_FSIZE`.
    OverFileSizeLimit(Name),
    /// The new file, when read back, did not have the expected hash.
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

/// Why a temporary file could not be created or written.
#[derive(Debug)]
pub enum TempFileError {
    DirNotWritable { dir: Name, error: io::Error },
    Io(io::Error),
}

impl From<io::Error> for TempFileError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Adds a path to an error, turning it into a [`WriteError`].
pub trait ErrorAtPath<T> {
    fn at(self, path: &Name) -> Result<T, WriteError>;
}

impl<T, E: Into<TempFileError>> ErrorAtPath<T> for Result<T, E> {
    fn at(self, path: &Name) -> Result<T, WriteError> {
        self.map_err(|error| {
            let path = path.clone();
            match error.into() {
                TempFileError::DirNotWritable { dir, error } => {
                    WriteError::DirNotWritable { path, dir, error }
                }
                TempFileError::Io(error) => WriteError::Io { path, error },
            }
        })
    }
}
