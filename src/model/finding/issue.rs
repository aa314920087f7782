//! What goes wrong. The file and the library that it concerns are in the finding.

use super::{Obstacle, SealIssue};
use crate::model::elf::Misalignment;
use crate::model::log::{LogKind, LoggedError};
use crate::model::{
    Arch, Code, Demand, Doubt, ForeignSystem, HaltReason, LossReason, Name, Purpose, Runtime,
    Unreadable, Version,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Issue {
    // A library that the loader does not get.
    NotLoaded(Purpose),
    /// The list of inserted libraries has an empty entry.
    EmptyInsertion,
    LibrarySkipped(Purpose),
    WeakLibraryMissing,
    DependsOnHost,
    HeadersRefused(Runtime),
    Halted(HaltReason),
    InterpreterMissing {
        is_installed_here: bool,
    },

    ForOtherSystem,
    ForOtherLibc(Runtime),
    ForOtherPython,
    WantsExecutableStack {
        refused_from: Version,
    },
    NeedsStaticTls,
    OnNoexecMount,

    // Signatures.
    Unsigned {
        damage: Option<String>,
    },
    CodeChanged {
        pages: usize,
        first_offset: u64,
    },
    HeaderChanged,
    SignatureDamaged(String),
    RestrictedEntitlements(Vec<Name>),
    Seal(SealIssue),
    Quarantined,

    // Symbols and their versions.
    SymbolsMissing(ExpectedIn),
    /// The same as the next, but there is evidence that nothing does.
    SymbolsLikelyMissing,
    /// Something that cannot be inspected may supply them.
    SymbolsUnchecked(Doubt),
    VersionMissing {
        wanted: Name,
        instead: VersionsPresent,
    },
    VersionNeedOrphaned {
        holds_token: bool,
    },
    /// A library's name is still in the string table, but no longer a dependency.
    DependencyRemoved,

    // Loads that succeed here and now.
    SeveralCopies(SharedRuntime, usize),
    Shadowed {
        loaded: Name,
        intended: Name,
    },
    FellBackToSystem(Name),
    Miscased {
        file: Name,
    },
    UnknownSystemLibrary(Version),
    FoundFromHereOnly,
    BuiltForNewerSystem {
        built_for: Version,
        target: Version,
    },
    RepeatedRpath(Name),
    ForeignRpaths(Vec<Name>),
    Misaligned {
        index: usize,
        how: Misalignment,
        by_kernel: bool,
        last_strict_release: Version,
    },
    EntriesLost {
        variable: &'static str,
        entries: Vec<Name>,
        reason: LossReason,
    },
    NeedsPreload,
    InstalledApart,

    // What ties a tree to this machine.
    MissingOnCleanMachine,
    WeakLibraryMissingOnCleanMachine,
    NotOnEverySystem,
    LoadsFromOutside(Name),
    NamedByAbsolutePath,
    /// This name or rpath leaves the tree and comes back.
    Detour(Name),
    OutsideRpaths(Vec<Name>),
    LooseLink {
        end: Name,
        is_inside: bool,
    },

    // What a package promises.
    ArchLacking {
        has: Vec<Arch>,
        promised: Vec<Arch>,
        by: Promiser,
    },
    NewerThanPromised {
        runtime: Runtime,
        needs: Version,
        promised: Version,
        by: Promiser,
        demand: Demand,
    },
    /// No release of the promised system is sure to meet it.
    UnfitForAnyTag(Demand, Runtime),
    OtherLibcThanPromised {
        built_for: Runtime,
        promised: Runtime,
        by: Promiser,
    },

    // What could not be judged.
    Unreadable(Unreadable),
    ArchiveNotOpened(Unreadable),
    StubUnreadable(Unreadable),
    NotSimulated(ForeignSystem),
    SearchCutShort {
        limit: usize,
    },

    // What stops a repair as a whole.
    UnreadableAfterEdit,
    NothingChanged(Obstacle),
    NoCopyWritten(Obstacle),
    CannotBeRewritten(crate::model::EditError),
    /// A wheel's installer decides how far apart the file and its library lie.
    NoRelativePath,
    TwoSources(Name, Name),

    /// An error as a log tells it.
    Logged(Box<LoggedError>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExpectedIn {
    Library(Name),
    AbsentWeakLibrary(Name),
    SkippedLibrary(Name),
    AnyImage,
}

/// What a library offers in place of a symbol version that it lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum VersionsPresent {
    /// The user named this release of the C library.
    Release(Version),
    NewestOfFamily(Name),
    Others(Vec<Name>),
}

/// A library that keeps state for the whole process, so that two copies of it clash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SharedRuntime {
    Python,
    Qt,
    LibCxx,
    OpenMp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promiser {
    WheelTag,
    /// `--plat`.
    AskedTag,
    DeploymentTarget,
    App,
}

impl Issue {
    #[cfg(feature = "cli")]
    pub fn breaks_promise(&self) -> bool {
        use Issue::*;
        matches!(
            self,
            ArchLacking { .. }
                | NewerThanPromised { .. }
                | UnfitForAnyTag(..)
                | OtherLibcThanPromised { .. }
        )
    }

    pub fn code(&self) -> Code {
        use Issue::*;
        match self {
            NotLoaded(_)
            | EmptyInsertion
            | DependsOnHost
            | InstalledApart
            | InterpreterMissing {
                is_installed_here: false,
            } => Code::LibraryNotLoaded,
            LibrarySkipped(_) => Code::LibrarySkipped,
            EntriesLost { .. } => Code::SearchPathLost,
            WeakLibraryMissing => Code::WeakLibraryMissing,
            Unreadable(crate::model::Unreadable::Io(_))
            | ArchiveNotOpened(_)
            | StubUnreadable(_) => Code::UnreadableFile,
            HeadersRefused(_) | Halted(_) | Unreadable(_) | UnreadableAfterEdit => {
                Code::MalformedImage
            }
            Unsigned { .. } | CodeChanged { .. } | HeaderChanged | SignatureDamaged(_) => {
                Code::InvalidSignature
            }
            RestrictedEntitlements(_) => Code::RestrictedEntitlement,
            Seal(_) => Code::BrokenSeal,
            Quarantined => Code::Quarantined,
            SymbolsMissing(_) | SymbolsLikelyMissing | SymbolsUnchecked(_) => Code::SymbolNotFound,
            VersionMissing { .. } => Code::VersionNotFound,
            VersionNeedOrphaned { .. } | DependencyRemoved => Code::OrphanedVersionNeed,
            SeveralCopies(..) => Code::DuplicateLibrary,
            Shadowed { .. } | FellBackToSystem(_) => Code::ShadowedLibrary,
            ForOtherSystem | ForOtherLibc(_) | OtherLibcThanPromised { .. } => Code::WrongSystem,
            ForOtherPython => Code::AbiMismatch,
            WantsExecutableStack { .. } => Code::ExecutableStack,
            NeedsStaticTls => Code::StaticTls,
            OnNoexecMount => Code::NoexecMount,
            Miscased { .. } => Code::CaseMismatch,
            UnknownSystemLibrary(_) => Code::UnknownSystemLibrary,
            FoundFromHereOnly => Code::RelativePath,
            BuiltForNewerSystem { .. } | NewerThanPromised { .. } => Code::MinOsTooNew,
            RepeatedRpath(_) => Code::DuplicateRpath,
            ForeignRpaths(_) => Code::OriginInRpath,
            Misaligned { .. } => Code::MisalignedSegment,
            NeedsPreload => Code::NeedsPreload,
            ArchLacking { .. } | UnfitForAnyTag(Demand::X86Level(_), _) => Code::WrongArch,
            NotSimulated(_) | SearchCutShort { .. } => Code::NotSimulated,
            CannotBeRewritten(crate::model::EditError::NoRoom { .. }) => Code::HeaderFull,
            InterpreterMissing {
                is_installed_here: true,
            }
            | MissingOnCleanMachine
            | WeakLibraryMissingOnCleanMachine
            | NotOnEverySystem
            | UnfitForAnyTag(..)
            | LoadsFromOutside(_)
            | NamedByAbsolutePath
            | Detour(_)
            | OutsideRpaths(_)
            | LooseLink { .. }
            | NothingChanged(_)
            | NoCopyWritten(_)
            | CannotBeRewritten(_)
            | NoRelativePath
            | TwoSources(..) => Code::NotPortable,
            Logged(error) => code_of_logged(error.kind),
        }
    }
}

fn code_of_logged(kind: LogKind) -> Code {
    match kind {
        LogKind::Library
        | LogKind::Inserted
        | LogKind::InsertionIgnored
        | LogKind::Searched
        | LogKind::Interpreter => Code::LibraryNotLoaded,
        LogKind::Symbol => Code::SymbolNotFound,
        LogKind::Version => Code::VersionNotFound,
        LogKind::Malformed => Code::MalformedImage,
        LogKind::Signature | LogKind::Killed => Code::InvalidSignature,
        LogKind::SecondRuntime | LogKind::SecondClass => Code::DuplicateLibrary,
        LogKind::HeaderFull => Code::HeaderFull,
        LogKind::OrphanedVersionNeed => Code::OrphanedVersionNeed,
        LogKind::ExecutableStack => Code::ExecutableStack,
        LogKind::StaticTls => Code::StaticTls,
        LogKind::Unmappable => Code::NoexecMount,
        LogKind::Unexecutable => Code::WrongSystem,
        LogKind::MisalignedSegment => Code::MisalignedSegment,
    }
}
