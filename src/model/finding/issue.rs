//! What goes wrong. The file and the library that it concerns are in the finding.

use super::{Obstacle, SealIssue};
use crate::model::elf::Misalignment;
use crate::model::log::{LogKind, LoggedError};
use crate::model::{
    Arch, Code, Demand, Doubt, ForeignSystem, Format, HaltReason, LossReason, Name, Purpose,
    Runtime, Unreadable, Version,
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

    /// The user of a container image may not start the program.
    AccessDenied(Name),

    ForOtherSystem {
        is_in_tree: bool,
    },
    ForOtherProcessor {
        has: Arch,
        target: Arch,
    },
    ForOtherLibc(Runtime),
    ForOtherPython,
    /// It has the entry point of this Python module, and not of the one that its name says.
    IsOtherModule(Name),
    NoBuildForTarget,
    /// A build for another platform in a wheel for any, that needs a library which was not copied.
    OtherBuildNotBundled,
    /// A module of an environment is for another Python or system.
    NotForItsInterpreter,
    /// A wheel's `RECORD` or conda's lists it.
    ModuleLost,
    /// An npm package names it.
    AddonLost,
    /// An npm package has none of the packages that hold its builds.
    NoBuildInstalled,
    WantsExecutableStack {
        refused_from: Version,
    },
    NeedsStaticTls,
    /// With the release of musl that ignores them.
    PackedRelocations(Version),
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
    Quarantined {
        is_certified: bool,
    },

    // Symbols and their versions.
    SymbolsMissing(ExpectedIn),
    LazySymbolsMissing(ExpectedIn, Format),
    /// Something that cannot be inspected could supply them, and there is evidence that it does not.
    SymbolsLikelyMissing,
    /// No loaded file has them, and nothing says that the host does.
    SymbolsOfUnknownOrigin,
    /// They are the host's own API, or an assumed library's.
    SymbolsAssumed(Doubt),
    /// This file of the tree has them, and has to be loaded first.
    SymbolsOfSibling(Name),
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
    FellBackToSystem {
        path: Name,
        /// Its symbols were looked up, or are known.
        has_symbols: bool,
    },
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

    // A library that the loader does not find by itself, and that something else supplies.
    /// Another binary loads it, or Python code does.
    NeedsPreload {
        is_by_code: bool,
    },
    PreloadedByLauncher,
    /// The tree has it, and nothing is seen to load it.
    MayBePreloaded,
    InstalledApart,
    /// The package evidently has the library or the version that the inner issue is about.
    LeftToDependency(Box<Issue>, Name),
    MayBeInDependency(Box<Issue>, Name),
    /// This machine lacks it, and the machines that the tree is for have it.
    LeftToSystem(Box<Issue>),
    /// The path is a placeholder, which conda replaces.
    LeftToInstaller(Box<Issue>),

    // What ties a tree to this machine.
    /// The program is seen to open one, or only links the library that would.
    NoQtPlatformPlugin {
        is_opened: bool,
    },
    MissingOnCleanMachine,
    WeakLibraryMissingOnCleanMachine,
    NotOnEverySystem,
    LoadsFromOutside(Name),
    NamedByAbsolutePath,
    FoundByAbsoluteRpath(Name),
    /// This name or rpath leaves the tree and comes back.
    Detour(Name),
    OutsideRpaths(Vec<Name>),
    LooseLink {
        end: Name,
        is_inside: bool,
        is_to_data: bool,
    },

    BrokenPromise(Misfit, Breach),
    /// Its path names another architecture than it has.
    MisnamedArch {
        has: Vec<Arch>,
        named: Arch,
        /// A program may run translated.
        is_plugin: bool,
    },
    /// The rest of its tree is for another architecture.
    OddArch {
        has: Vec<Arch>,
        others: Arch,
    },

    // What could not be judged.
    Unreadable(Unreadable),
    /// A file that is no binary, and that the answer rests on.
    NotRead(Unreadable),
    CacheNotRead(Unreadable),
    ArchiveNotOpened {
        why: Unreadable,
        /// It is a package by its name, or part of an archive that the user named.
        is_required: bool,
    },
    PayloadNotRead(Packer),
    /// A program has lost its end, which the loader does not map.
    ProgramCutShort,
    NoBinary,
    OptionUnused(&'static str, UnusedBecause),
    ImportsCutShort,
    OpensUnnamedLibrary,
    /// A Python module or distribution that the file imports.
    NotInstalledForImport(Name),
    /// The log was read only as far as this many errors.
    LogCutShort(usize),
    LogShowsNoFailure,
    StubUnreadable(Unreadable),
    NotSimulated(ForeignSystem),
    SearchCutShort {
        limit: usize,
    },

    // What stops a repair as a whole.
    UnreadableAfterEdit,
    NothingChanged(Obstacle),
    NoCopyWritten(Obstacle),
    NotSealed(Obstacle),
    CannotBeRewritten(crate::model::EditError),
    /// A wheel's installer decides how far apart the file and its library lie.
    NoRelativePath,
    TwoSources(Name, Name),
    /// It needs `libpython` in the process of this program, where no interpreter has the symbols.
    EmbedsPython(Name),

    /// An error as a log tells it.
    Logged(Box<LoggedError>),
}

/// How a file differs from what its package promises.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    ArchLacking {
        has: Vec<Arch>,
        promised: Vec<Arch>,
        by: Promiser,
    },
    Newer {
        runtime: Runtime,
        needs: Version,
        promised: Version,
        by: Promiser,
        demand: Demand,
    },
    /// No release of the promised system is sure to meet it.
    UnfitForAnyTag(Demand, Runtime),
    OtherLibc {
        built_for: Runtime,
        promised: Runtime,
        by: Promiser,
    },
}

/// What a misfit breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// An import fails on every machine of a promised kind.
    Import,
    /// A promised kind of machine has no build that it could load in this file's place.
    Unserved,
    /// A wheel's tag, or what the user asked for, is plainly false.
    Tag,
    /// Nothing shows that an app does without this plug-in on its other architecture.
    Plugin,
    /// Another file may serve in its place, or no tag could say more.
    Partial,
}

/// What has packed binaries into a program, which unpacks them when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packer {
    PyInstaller,
    AppImage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UnusedBecause {
    NoFileFor(Runtime),
    NothingToOpen,
    SdkLacksAll(Arch),
    TargetHasCache,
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
    /// `AUDITWHEEL_PLAT`, which is the default of `--plat` for a Linux wheel.
    PlatVariable,
    RequiredArchs,
    DeploymentTarget,
    App,
    /// The name of a module, or of its directory.
    Path,
}

impl Issue {
    pub fn code(&self) -> Code {
        use Issue::*;
        match self {
            NotLoaded(_)
            | EmptyInsertion
            | AccessDenied(_)
            | DependsOnHost
            | InstalledApart
            | InterpreterMissing {
                is_installed_here: false,
            } => Code::LibraryNotLoaded,
            LibrarySkipped(_) => Code::LibrarySkipped,
            EntriesLost { .. } => Code::SearchPathLost,
            WeakLibraryMissing => Code::WeakLibraryMissing,
            LeftToDependency(issue, _)
            | MayBeInDependency(issue, _)
            | LeftToSystem(issue)
            | LeftToInstaller(issue) => issue.code(),
            Unreadable(why) if !why.is_fault_of_file() => Code::UnreadableFile,
            NotRead(_)
            | CacheNotRead(_)
            | ArchiveNotOpened { .. }
            | PayloadNotRead(_)
            | ProgramCutShort
            | StubUnreadable(_) => Code::UnreadableFile,
            NoBinary | ModuleLost | AddonLost | NoBuildInstalled => Code::NoBinary,
            NoBuildForTarget | NotForItsInterpreter => Code::WrongSystem,
            NoQtPlatformPlugin { .. } => Code::MissingPlugin,
            OptionUnused(..) => Code::UnusedOption,
            HeadersRefused(_) | Halted(_) | Unreadable(_) | UnreadableAfterEdit => {
                Code::MalformedImage
            }
            Unsigned { .. } | CodeChanged { .. } | HeaderChanged | SignatureDamaged(_) => {
                Code::InvalidSignature
            }
            RestrictedEntitlements(_) => Code::RestrictedEntitlement,
            Seal(_) | NotSealed(_) => Code::BrokenSeal,
            Quarantined { .. } => Code::Quarantined,
            SymbolsMissing(_)
            | LazySymbolsMissing(..)
            | SymbolsLikelyMissing
            | SymbolsOfUnknownOrigin
            | SymbolsAssumed(_) => Code::SymbolNotFound,
            VersionMissing { .. } => Code::VersionNotFound,
            VersionNeedOrphaned { .. } | DependencyRemoved => Code::OrphanedVersionNeed,
            SeveralCopies(..) => Code::DuplicateLibrary,
            Shadowed { .. } | FellBackToSystem { .. } => Code::ShadowedLibrary,
            ForOtherSystem { .. }
            | ForOtherLibc(_)
            | BrokenPromise(Misfit::OtherLibc { .. }, _) => Code::WrongSystem,
            ForOtherPython | IsOtherModule(_) => Code::AbiMismatch,
            WantsExecutableStack { .. } => Code::ExecutableStack,
            NeedsStaticTls => Code::StaticTls,
            OnNoexecMount => Code::NoexecMount,
            Miscased { .. } => Code::CaseMismatch,
            UnknownSystemLibrary(_) => Code::UnknownSystemLibrary,
            FoundFromHereOnly => Code::RelativePath,
            BuiltForNewerSystem { .. }
            | PackedRelocations(_)
            | BrokenPromise(Misfit::Newer { .. }, _) => Code::MinOsTooNew,
            RepeatedRpath(_) => Code::DuplicateRpath,
            ForeignRpaths(_) => Code::OriginInRpath,
            Misaligned { .. } => Code::MisalignedSegment,
            NeedsPreload { .. } | PreloadedByLauncher | MayBePreloaded | SymbolsOfSibling(_) => {
                Code::NeedsPreload
            }
            BrokenPromise(
                Misfit::ArchLacking { .. }
                | Misfit::UnfitForAnyTag(Demand::X86Level(_) | Demand::SoftFloat, _),
                _,
            )
            | ForOtherProcessor { .. }
            | MisnamedArch { .. }
            | OddArch { .. } => Code::WrongArch,
            NotSimulated(_)
            | SearchCutShort { .. }
            | ImportsCutShort
            | OpensUnnamedLibrary
            | NotInstalledForImport(_)
            | LogCutShort(_)
            | LogShowsNoFailure => Code::NotSimulated,
            CannotBeRewritten(crate::model::EditError::NoRoom { .. }) => Code::HeaderFull,
            InterpreterMissing {
                is_installed_here: true,
            }
            | MissingOnCleanMachine
            | WeakLibraryMissingOnCleanMachine
            | NotOnEverySystem
            | BrokenPromise(Misfit::UnfitForAnyTag(..), _)
            | FoundByAbsoluteRpath(_)
            | LoadsFromOutside(_)
            | NamedByAbsolutePath
            | Detour(_)
            | OutsideRpaths(_)
            | LooseLink { .. }
            | NothingChanged(_)
            | NoCopyWritten(_)
            | CannotBeRewritten(_)
            | NoRelativePath
            | EmbedsPython(_)
            | OtherBuildNotBundled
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
