//! The errors that stop a command. The public [`Error`] is opaque, and wraps a private [`Problem`],
//! whose messages are in `report::words::errors`.

use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;

use super::CommandSuggestion;
use crate::model::{
    ArchiveKind, ClaimSource, IoError, Kind, Name, Obstacle, UnloadableKind, Unreadable, Version,
};
use crate::repair::install_name::Refusal;
use crate::write::WriteError;

/// dyldoc could not do its job. A binary that would fail to load is a finding, not an error.
///
/// If a lower-level error such as an [`io::Error`] caused it, [`source`](std::error::Error::source)
/// returns that error, and the `{}` format leaves it out so that a printed chain does not repeat
/// it. The `{:#}` format includes it, and gives the message that the program prints.
///
/// ```
/// use std::error::Error;
///
/// let error = dyldoc::why("no-such-file", &dyldoc::Options::default()).unwrap_err();
/// let cause: &std::io::Error = error.source().unwrap().downcast_ref().unwrap();
/// assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);
/// assert_eq!(format!("{error:#}").matches(&cause.to_string()).count(), 1);
/// ```
#[derive(Debug)]
pub struct Error(Box<Problem>);

/// The kinds of [`Error`]. Later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a setting is invalid, or conflicts with another.
    InvalidOption,
    /// A file, directory, log or command does not exist or cannot be read.
    Unreadable,
    /// The input was read but is not what the function takes, such as a file that is not a binary
    /// or a log without a loader error.
    InvalidInput,
    /// A file has changed since the plan was made or written. No file was modified.
    Conflict,
    /// A file or the journal cannot be written.
    Write,
    /// The journal has no such change.
    NothingToUndo,
    /// A system resource, such as a thread, is not available.
    System,
}

/// What exactly went wrong. Paths are spelled as the user gave them.
#[derive(Debug)]
pub enum Problem {
    // Invalid options.
    BadOption {
        option: &'static str,
        why: String,
    },
    UnknownMacos(Version),
    BadRoot(Name, io::Error),
    BadSdk(Name, io::Error),
    NoSearchDir(Name),
    NoWorkingDir(Name),
    /// The *host* is the program given with `--host`, which opens a library with `dlopen`.
    HostNotExecutable(Name, Kind),
    HostForOtherSystem {
        file: Name,
        host: Name,
    },
    /// A configuration file or baseline has invalid content.
    BadConfig {
        file: Name,
        line: Option<usize>,
        why: Name,
    },
    /// A configuration file or baseline cannot be read or written.
    ConfigIo(Name, IoError),
    BadSourceDateEpoch(String),
    /// The option or variable that gave an invalid wheel platform tag, and the tag.
    BadTag(ClaimSource, Name),
    AddDestOutsidePackage(Name),
    AddSrcInPackage(Name),
    AddSrcContainsPackage(Name),
    BadDeploymentTarget(Name),
    OutputAndWheelDir,
    NoPaths,
    /// A container image's `Entrypoint` and `Cmd` do not identify one program.
    NoEntryPoint,
    NotInImagePath(Name),
    /// `fix --portable` was given a file instead of a directory.
    PortableNeedsDir(Name),
    OutputWithSeveralInputs,
    OutputInsideInput(Name),
    OutputExists(Name),
    NoPython,
    /// `run` was given `--root` without `--dry-run`.
    RunWithRoot,
    /// `edit` was given no edits, or edits that conflict.
    BadEdits(String),

    // Unusable inputs.
    /// The path cannot be translated to one on the simulated machine (see `--root`).
    CannotMapToRoot(Name, IoError),
    CannotRead(Name, Unreadable),
    CommandNotFound(Name),
    /// A `dyldoc_cc_import` has its own library among its `deps`, under the second name.
    #[cfg(feature = "cli")]
    ImportedTwice(Name, Name),
    /// A Bazel rule would have to copy these different libraries to one name.
    #[cfg(feature = "cli")]
    SameName(Name, Name),
    /// A directory was given where a binary or a bundle is needed.
    DirIsNotABundle(Name),
    NotLoadable(Name, UnloadableKind),
    NoBinary(Name),
    /// A container image's `User` is not in its `/etc/passwd` or `/etc/group`.
    UnknownUser(Name),
    ReadOnlyImage(Name),
    IsArchive(Name, ArchiveKind),
    CannotFixZip(Name),
    NoErrorInLog(Name),
    WithSuggestion(Box<Problem>, CommandSuggestion),
    NoSuchModule {
        module: Name,
        python: Name,
    },
    CannotBundle(Name, Obstacle),
    /// Nothing that the file `subject` loads needs `library`.
    NotNeeded {
        subject: Name,
        library: Name,
    },
    NotImported {
        subject: Name,
        symbol: Name,
    },
    /// The host of `--dlopen` is statically linked or is for a system that is not simulated.
    HostCannotDlopen(Name),
    NotARegularFile(Name),
    EditRejected(Name, Refusal),
    /// `explain` has no text for this query.
    UnknownTopic(String),

    // Writing and undoing.
    Write(WriteError),
    NothingToUndo,
    /// The journal has only changes that were made elsewhere. `latest` describes the last one.
    NothingToUndoHere {
        latest: Name,
    },
    NoSuchChange {
        number: usize,
        count: usize,
    },

    NoThreads(rayon::ThreadPoolBuildError),
}

impl Error {
    /// The category of the error. Messages may be reworded in any release, but kinds are stable.
    ///
    /// ```
    /// let error = dyldoc::why("no-such-file", &dyldoc::Options::default()).unwrap_err();
    /// assert_eq!(error.kind(), dyldoc::ErrorKind::Unreadable);
    /// ```
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }

    /// Whether a file could be read, and is neither Mach-O nor ELF.
    pub(super) fn is_not_a_binary(&self) -> bool {
        use Unreadable::{Archive, Empty, Other};
        matches!(
            self.problem(),
            Problem::CannotRead(_, Other(_) | Archive(_) | Empty)
        )
    }

    pub(crate) fn problem(&self) -> &Problem {
        &self.0
    }

    pub(super) fn suggesting(self, suggestion: CommandSuggestion) -> Self {
        Problem::WithSuggestion(self.0, suggestion).into()
    }

    pub(super) fn config_io(file: &Path, error: io::Error) -> Self {
        Problem::ConfigIo(Name::from_os(file), IoError(error.into())).into()
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

// `io::Error` lacks these traits only because it can wrap any type. An `Error` is never mutated.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Problem {
    pub(crate) fn fail<T>(self) -> Result<T, Error> {
        Err(self.into())
    }

    fn kind(&self) -> ErrorKind {
        use Problem::*;
        match self {
            BadOption { .. }
            | UnknownMacos(_)
            | BadRoot(..)
            | BadSdk(..)
            | NoSearchDir(_)
            | NoWorkingDir(_)
            | HostNotExecutable(..)
            | HostForOtherSystem { .. }
            | BadConfig { .. }
            | ConfigIo(..)
            | BadSourceDateEpoch(_)
            | BadTag(..)
            | AddDestOutsidePackage(_)
            | AddSrcInPackage(_)
            | AddSrcContainsPackage(_)
            | BadDeploymentTarget(_)
            | OutputAndWheelDir
            | NoPaths
            | NoEntryPoint
            | NotInImagePath(_)
            | PortableNeedsDir(_)
            | OutputWithSeveralInputs
            | OutputInsideInput(_)
            | OutputExists(_)
            | NoPython
            | RunWithRoot
            | BadEdits(_) => ErrorKind::InvalidOption,
            CannotMapToRoot(..)
            | CommandNotFound(_)
            | CannotRead(
                _,
                Unreadable::Io(_) | Unreadable::OtherCase(_) | Unreadable::OtherNormalization(_),
            ) => ErrorKind::Unreadable,
            #[cfg(feature = "cli")]
            ImportedTwice(..) | SameName(..) => ErrorKind::InvalidInput,
            CannotRead(..)
            | DirIsNotABundle(_)
            | NotLoadable(..)
            | NoBinary(_)
            | UnknownUser(_)
            | ReadOnlyImage(_)
            | IsArchive(..)
            | CannotFixZip(_)
            | NoErrorInLog(_)
            | NoSuchModule { .. }
            | CannotBundle(..)
            | NotNeeded { .. }
            | NotImported { .. }
            | HostCannotDlopen(_)
            | NotARegularFile(_)
            | EditRejected(..)
            | UnknownTopic(_) => ErrorKind::InvalidInput,
            WithSuggestion(problem, _) => problem.kind(),
            Write(WriteError::ChangedSincePlan(_) | WriteError::ChangedSinceCommit(_)) => {
                ErrorKind::Conflict
            }
            Write(_) => ErrorKind::Write,
            NothingToUndo | NothingToUndoHere { .. } | NoSuchChange { .. } => {
                ErrorKind::NothingToUndo
            }
            NoThreads(_) => ErrorKind::System,
        }
    }

    /// The lower-level error. `without_source` in `report::words::errors` has the same cases.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        use Problem::*;
        match self {
            BadRoot(_, error)
            | BadSdk(_, error)
            | Write(
                WriteError::Io { error, .. }
                | WriteError::DirNotWritable { error, .. }
                | WriteError::JournalEntryUnreadable { error, .. }
                | WriteError::RollbackFailed { error, .. },
            ) => Some(error),
            ConfigIo(_, error)
            | CannotMapToRoot(_, error)
            | CannotRead(_, Unreadable::Io(error)) => Some(&*error.0),
            WithSuggestion(problem, _) => problem.source(),
            NoThreads(error) => Some(error),
            _ => None,
        }
    }
}
