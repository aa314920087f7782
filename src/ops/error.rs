//! Why dyldoc could not do its job. `report` has the wording.

use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::model::{IoError, Kind, Name, Obstacle, OtherKind, Promiser, Unreadable, Version};
use crate::write::WriteError;

/// dyldoc could not do its job. A binary that would fail to load is a finding, not an error.
#[derive(Debug)]
pub struct Error(Box<Problem>);

/// The kinds of [`Error`]. Later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a setting is invalid, or does not go with another.
    InvalidOption,
    /// A file, directory or log that was named is absent, or cannot be read.
    Unreadable,
    /// It was read, and is not what the function takes: no binary, say, or a log without a loader's error.
    InvalidInput,
    /// A file has changed since it was planned or written. Nothing was done to any file.
    Conflict,
    /// A file or the journal cannot be written.
    Write,
    /// The journal holds no such change.
    NothingToUndo,
    /// The system lacks something else that is needed, such as a thread.
    System,
}

/// Paths are as the user gave them.
#[derive(Debug)]
pub enum Problem {
    BadOption {
        option: &'static str,
        why: String,
    },
    UnknownMacos(Version),
    BadRoot(Name, io::Error),
    BadSdk(Name, io::Error),
    NoSearchDir(Name),
    NoWorkingDir(Name),
    HostNotExecutable(Name, Kind),
    HostForOtherSystem {
        file: Name,
        host: Name,
    },
    BadConfig {
        file: Name,
        line: Option<usize>,
        why: Name,
    },
    BadEpoch(String),
    BadTag(Promiser, Name),
    /// The `DEST` of `--add`.
    OutsidePackage(Name),
    AlreadyInPackage(Name),
    HoldsPackage(Name),
    BadDeploymentTarget(Name),
    TwoOutputs,
    NoPaths,
    UnknownUser(Name),
    NoEntryPoint,
    NotOnImagesPath(Name),
    PortableFile(Name),
    SeveralToCopy,
    OutputInsideInput(Name),
    OutputExists(Name),

    Unusable(Name, IoError),
    Unread(Name, Unreadable),
    NoBundle(Name),
    NotLoadable(Name, OtherKind),
    NoBinary(Name),
    ReadOnlyImage(Name),
    IsArchive(Name, crate::model::ArchiveKind),
    ZipToFix(Name),
    NoErrorInLog(Name),
    /// An error, and the command that was probably meant.
    OtherCommand(Error, super::Instead),
    NoSuchModule {
        module: Name,
        python: Name,
    },
    CannotBundle(Name, Obstacle),

    Write(WriteError),
    NothingToUndo,
    /// With the description of the last change, which was made elsewhere.
    NothingToUndoHere {
        latest: Name,
    },
    NoSuchChange {
        number: usize,
        count: usize,
    },
    NoThreads(rayon::ThreadPoolBuildError),

    NotNeeded {
        subject: Name,
        library: Name,
    },
    NotImported {
        subject: Name,
        symbol: Name,
    },
    NoPython,
    SeveralToBundle,
    SameOutput(Name),
    OpensNothing(Name),
    RunInRoot,
    NoSuchPage(String),
    NotARegularFile(Name),
    EditRefused(Name, crate::repair::install_name::Refusal),
    Output(io::Error),
}

impl Error {
    /// What went wrong, for a program to act on. The message may be reworded in any version; this is not.
    ///
    /// ```
    /// let error = dyldoc::why("no-such-file", &dyldoc::Options::default()).unwrap_err();
    /// assert_eq!(error.kind(), dyldoc::ErrorKind::Unreadable);
    /// ```
    pub fn kind(&self) -> ErrorKind {
        use Problem::*;
        match self.problem() {
            BadOption { .. }
            | UnknownMacos(_)
            | BadRoot(..)
            | BadSdk(..)
            | NoSearchDir(_)
            | NoWorkingDir(_)
            | HostNotExecutable(..)
            | HostForOtherSystem { .. }
            | BadConfig { .. }
            | BadEpoch(_)
            | BadTag(..)
            | OutsidePackage(_)
            | AlreadyInPackage(_)
            | HoldsPackage(_)
            | BadDeploymentTarget(_)
            | TwoOutputs
            | NoPaths
            | PortableFile(_)
            | SeveralToCopy
            | OutputInsideInput(_)
            | OutputExists(_) => ErrorKind::InvalidOption,
            Unusable(..)
            | Unread(
                _,
                Unreadable::Io(_) | Unreadable::Miscased(_) | Unreadable::OtherAccents(_),
            ) => ErrorKind::Unreadable,
            Unread(..)
            | NoBundle(_)
            | NotLoadable(..)
            | NoBinary(_)
            | UnknownUser(_)
            | ReadOnlyImage(_)
            | IsArchive(..)
            | ZipToFix(_)
            | NoErrorInLog(_)
            | NoSuchModule { .. }
            | CannotBundle(..) => ErrorKind::InvalidInput,
            OtherCommand(error, _) => error.kind(),
            Write(WriteError::Changed(_) | WriteError::ChangedSince(_)) => ErrorKind::Conflict,
            Write(_) => ErrorKind::Write,
            NothingToUndo | NothingToUndoHere { .. } | NoSuchChange { .. } => {
                ErrorKind::NothingToUndo
            }
            NoThreads(_) => ErrorKind::System,
            NoEntryPoint | NotOnImagesPath(_) | RunInRoot | NoSuchPage(_) | NoPython
            | SeveralToBundle | SameOutput(_) => ErrorKind::InvalidOption,
            NotNeeded { .. }
            | NotImported { .. }
            | OpensNothing(_)
            | NotARegularFile(_)
            | EditRefused(..) => ErrorKind::InvalidInput,
            Output(_) => ErrorKind::Write,
        }
    }

    pub(crate) fn problem(&self) -> &Problem {
        &self.0
    }

    pub(crate) fn new(problem: Problem) -> Self {
        Self(Box::new(problem))
    }

    pub(super) fn writing(error: WriteError) -> Self {
        Self::new(Problem::Write(error))
    }
}

/// The message includes that of any error behind it, so there is no `source`.
impl std::error::Error for Error {}

// An `io::Error` lacks these two only because it could hold anything. Nothing in an `Error` is ever changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Problem {
    pub(crate) fn fail<T>(self) -> Result<T, Error> {
        Err(Error::new(self))
    }
}
