//! [`Issue`], the list of everything that can go wrong. The file and library concerned are stored
//! in the finding, and the comments here call them "the file" and "the library".
//!
//! The *target* is the simulated machine, and the *tree* is the directory or package being checked.
//! A *clean machine* has only the OS and the tree. The *host* is the program that opens the file.

use super::{Obstacle, SealIssue};
use crate::model::elf::Misalignment;
use crate::model::log::{LogKind, LoggedError};
use crate::model::{
    Arch, Code, EditError, FatalErrorKind, ForeignSystem, Format, IgnoreReason, Name, Purpose,
    Runtime, SystemFeature, Uncertainty, Unreadable, Version,
};

/// What goes wrong. Several issues may share one [`Code`].
#[derive(Clone, Debug, PartialEq)]
pub enum Issue {
    // Files that do not load.
    /// No usable file was found for a request of this kind.
    NotLoaded(Purpose),
    /// `DYLD_INSERT_LIBRARIES` has an empty entry.
    EmptyInsertion,
    /// dyld silently skips the library.
    LibrarySkipped(Purpose),
    /// The load continues, because the library is weakly linked.
    WeakLibraryMissing,
    /// Whether the library is found depends on the host, which is unknown.
    DependsOnHost,
    /// A Bazel target imports the file, and clients will not find it under the name that they copy.
    ImportMisnamed,
    /// This loader rejects the file's headers.
    HeadersRejected(Runtime),
    /// dyld aborts after it has found every library.
    Halted(FatalErrorKind),
    /// The ELF interpreter is missing: if `is_installed_here`, only on a clean machine.
    InterpreterMissing { is_installed_here: bool },
    /// This user of a container image has no permission to run the file.
    AccessDenied(Name),
    /// The file is for another operating system. If not `is_in_tree`, it was checked by itself.
    ForOtherSystem { is_in_tree: bool },
    /// The file's architecture is not the target's.
    ForOtherProcessor { has: Arch, target: Arch },
    /// The file is built for this C library, but would get another one.
    ForOtherLibc(Runtime),
    /// The extension module is built for another Python version.
    ForOtherPython,
    /// The file has the `PyInit` function of this module instead of the one that its name implies.
    IsOtherModule(Name),
    /// A package has builds for several platforms, but none for the target.
    NoBuildForTarget,
    /// In a wheel tagged `any`, a build for another platform needs a library that was not copied.
    OtherBuildNotBundled,
    /// An installed module is built for another Python or system than its environment has.
    NotForItsInterpreter,
    /// A wheel's `RECORD` or conda's metadata lists the file, but it is missing or empty.
    ModuleMissing,
    /// An npm package requires the addon, but it is missing.
    AddonMissing,
    /// None of an npm package's platform-specific binary packages is installed.
    NoBuildInstalled,
    /// The file requests an executable stack, which `dlopen` rejects from this glibc version on.
    WantsExecutableStack { rejected_from: Version },
    /// The file needs more static TLS than `dlopen` is sure to have.
    NeedsStaticTls,
    /// The file uses `DT_RELR`, which this musl version ignores.
    PackedRelocations(Version),
    /// The file is on a file system that is mounted `noexec`.
    OnNoexecMount,

    // Signatures.
    /// arm64 code has no usable signature. `damage` is set if it has a damaged one.
    Unsigned { damage: Option<String> },
    /// Some pages were modified after signing.
    CodeChanged { pages: usize, first_offset: u64 },
    /// The load commands were modified after signing.
    HeaderChanged,
    /// The signature cannot be parsed or is inconsistent, for this reason.
    SignatureDamaged(String),
    /// Ad-hoc signed code has these entitlements, which need a provisioning profile.
    RestrictedEntitlements(Vec<Name>),
    /// `codesign --verify --strict` would reject the bundle or file.
    Seal(SealIssue),
    /// The file has the `com.apple.quarantine` attribute.
    Quarantined { is_certified: bool },

    // Symbols and their versions.
    /// Missing symbols that are bound at load time, so the load fails.
    SymbolsMissing(ExpectedIn),
    /// Missing symbols that are bound at the first call, so the program still starts.
    LazySymbolsMissing(ExpectedIn, Format),
    /// An image that cannot be inspected could define the symbols, but the evidence is against it.
    SymbolsLikelyMissing,
    /// No loaded file defines the symbols, and nothing shows that the host does.
    SymbolsOfUnknownOrigin,
    /// The symbols are assumed to come from the host or from an assumed library.
    SymbolsAssumed(Uncertainty),
    /// This other file in the tree defines the symbols, and must be loaded first.
    SymbolsOfSibling(Name),
    /// The library lacks an ELF symbol version.
    VersionMissing {
        wanted: Name,
        instead: VersionsPresent,
    },
    /// The file requires symbol versions from a library that has no matching `DT_NEEDED` entry.
    /// `contains_token` means that the name contains a `$` token, which is not expanded there.
    VersionNeedOrphaned { contains_token: bool },
    /// The library's name is still in the string table, but its `DT_NEEDED` entry is gone.
    DependencyRemoved,

    // Loads that succeed on the target, but may go wrong later or elsewhere.
    /// This many different copies of a library are loaded into one process.
    SeveralCopies(SharedRuntime, usize),
    /// Another Bazel import has already put a copy of the library into the process.
    ImportedTwice,
    /// The file was linked against a Bazel import, but gets this library of the system's.
    ImportReplaced(Name),
    /// The loader finds `loaded` before it reaches `intended`.
    Shadowed { loaded: Name, intended: Name },
    /// No rpath leads to the library, so dyld uses the system's library of the same name.
    FellBackToSystem {
        path: Name,
        /// The system library's symbols were checked or are known.
        has_symbols: bool,
    },
    /// The library is found only because letter case is ignored. `file` is its actual name.
    OtherCase { file: Name },
    /// The library has a system path, but this macOS version is not known to have it.
    UnknownSystemLibrary(Version),
    /// The library is found only from the current working directory.
    FoundOnlyFromWorkingDir,
    /// The file's minimum macOS version is later than the target's.
    BuiltForNewerSystem { built_for: Version, target: Version },
    /// The file has this rpath twice, which later macOS versions reject.
    RepeatedRpath(Name),
    /// These rpaths use another loader's syntax, such as `$ORIGIN` on macOS.
    ForeignRpaths(Vec<Name>),
    /// The `PT_LOAD` segment at `index` is misaligned. The kernel rejects it if `by_kernel`.
    Misaligned {
        index: usize,
        how: Misalignment,
        by_kernel: bool,
        last_strict_release: Version,
    },
    /// dyld silently ignores these entries of an environment variable.
    EntriesIgnored {
        variable: &'static str,
        entries: Vec<Name>,
        reason: IgnoreReason,
    },

    // Libraries that the loader does not find, but that something else may provide.
    /// The library is found only if another binary or Python code has already loaded it.
    NeedsPreload { is_by_python_code: bool },
    /// The file's launcher provides the library.
    PreloadedByLauncher,
    /// The tree contains the library, but nothing is seen to load it first.
    MayBePreloaded,
    /// The file and the library are in parts of a wheel that an installer may put anywhere.
    InstalledSeparately,
    /// The inner issue is excused: this dependency of the package evidently has what is missing.
    LeftToRequiredPackage(Box<Issue>, Name),
    /// The same, but it is unknown whether that package provides what is missing.
    MayBeInRequiredPackage(Box<Issue>, Name),
    /// The inner issue is excused: the machines that the tree is for have what this one lacks.
    LeftToSystem(Box<Issue>),
    /// The inner issue is excused: the path is a placeholder that conda replaces on installation.
    LeftToInstaller(Box<Issue>),

    // Portability: things that tie a tree to this machine or location.
    /// Qt is shipped without a platform plug-in. `is_opened` means that the program is seen to need
    /// one, and does not just link the library that loads it.
    NoQtPlatformPlugin { is_opened: bool },
    /// The library is found on the target, but not on a clean machine.
    MissingOnCleanMachine,
    /// The same for a weakly linked library.
    WeakLibraryMissingOnCleanMachine,
    /// The library is installed here, but not on every Linux system.
    NotOnEverySystem,
    /// The file loads this library from outside the tree.
    LoadsFromOutside(Name),
    /// The library is in the tree, but the file names it by an absolute path.
    NamedByAbsolutePath,
    /// The library is in the tree, but is found only through this absolute rpath.
    FoundByAbsoluteRpath(Name),
    /// This name or rpath leaves the tree and then reenters it.
    PathLeavesTree(Name),
    /// These rpaths point outside the tree.
    OutsideRpaths(Vec<Name>),
    /// The file is a symlink to `end` that breaks if the tree moves: it points outside the tree or,
    /// if `is_inside`, into it by an absolute path.
    NonPortableLink {
        end: Name,
        is_inside: bool,
        is_to_data: bool,
    },

    /// The file does not run on a platform that its package declares.
    DeclaredPlatformMismatch(PlatformMismatch, MismatchImpact),
    /// The file's path names an architecture that the file does not have.
    MisnamedArch {
        has: Vec<Arch>,
        named: Arch,
        /// False for a program, which may still run under emulation.
        is_plugin: bool,
    },
    /// The rest of the tree is for the architecture `others`.
    ArchDiffersFromTree { has: Vec<Arch>, others: Arch },

    // Things that could not be checked.
    /// The binary itself could not be read or parsed.
    Unreadable(Unreadable),
    /// A file that the result depends on, other than a binary, could not be read.
    NotRead(Unreadable),
    /// dyld's shared cache could not be read.
    CacheNotRead(Unreadable),
    ArchiveNotOpened {
        why: Unreadable,
        /// Its name shows that it is a package, or it is inside an archive that the user named.
        is_required: bool,
    },
    /// The binaries that are packed inside this program were not checked.
    PayloadNotRead(Packer),
    /// The program is truncated, but only in a part that the loader does not map.
    ProgramTruncated,
    /// There was no binary to check.
    NoBinary,
    /// This command-line option had no effect.
    OptionUnused(&'static str, UnusedBecause),
    /// Python imports were followed only up to a limit.
    ImportLimitReached,
    /// Python code opens a library whose name it computes at run time.
    OpensUnnamedLibrary,
    /// The file imports this Python module or distribution, which is not installed.
    NotInstalledForImport(Name),
    /// Only this many of the log's errors were read.
    LogLimitReached(usize),
    /// The log has no fatal error, which does not prove that the program loads.
    LogShowsNoFailure,
    /// An SDK's `.tbd` stub could not be read.
    StubUnreadable(Unreadable),
    /// The file is for a system whose loader is not simulated.
    NotSimulated(ForeignSystem),
    /// The simulation stopped at this limit on candidate paths.
    SearchLimitReached { limit: usize },

    // Reasons why a repair failed.
    /// The edited file could not be parsed again.
    UnreadableAfterEdit,
    /// The whole repair was abandoned.
    NothingChanged(Obstacle),
    /// The repaired copy could not be made.
    NoCopyWritten(Obstacle),
    /// The bundle's signature could not be renewed.
    NotSealed(Obstacle),
    /// An edit that the file needs failed.
    CannotBeRewritten(EditError),
    /// The file and the library are in parts of a wheel with no known relative path between them.
    NoRelativePath,
    /// The dependency resolves to these two different files in different processes.
    TwoSources(Name, Name),
    /// The file needs `libpython`, which is never copied into a wheel, and this program loads the
    /// file without an interpreter.
    EmbedsPython(Name),

    /// An error from a log, which was not reproduced.
    Logged(Box<LoggedError>),
}

/// How a file differs from the platforms that its package declares. `by` is what declares them.
#[derive(Clone, Debug, PartialEq)]
pub enum PlatformMismatch {
    /// The file lacks a declared architecture.
    ArchMissing {
        has: Vec<Arch>,
        declared: Vec<Arch>,
        by: ClaimSource,
    },
    /// The file needs a newer OS or C library version than is declared, because of `demand`.
    Newer {
        runtime: Runtime,
        needs: Version,
        declared: Version,
        by: ClaimSource,
        demand: SystemFeature,
    },
    /// No platform tag for this runtime guarantees what the file needs.
    NoTagAllows(SystemFeature, Runtime),
    /// The file is built for another C library than is declared.
    OtherLibc {
        built_for: Runtime,
        declared: Runtime,
        by: ClaimSource,
    },
}

/// The consequence of a [`PlatformMismatch`], which decides its severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MismatchImpact {
    /// A Python import fails on every machine of a declared platform.
    Import,
    /// A declared platform has no other build that it could load instead of this file.
    NoBuildForPlatform,
    /// A wheel's tag, or the platform that the user requested, is clearly wrong.
    Tag,
    /// A plug-in lacks one of its app's architectures, and the app may not work without it.
    Plugin,
    /// Another file may be used instead, or no tag could be more accurate.
    Partial,
}

/// A tool that packs binaries into a self-extracting program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packer {
    PyInstaller,
    AppImage,
}

/// Why a command-line option had no effect.
#[derive(Clone, Debug, PartialEq)]
pub enum UnusedBecause {
    /// None of the files is for the runtime that the option applies to.
    NoFileFor(Runtime),
    /// None of the files is a library or plug-in that `--host` could open.
    NothingToOpen,
    /// The SDK has no stub for this architecture of any library that is needed.
    SdkHasNoStubs(Arch),
    /// The target's own shared cache is used instead of the SDK.
    TargetHasCache,
}

/// Where a missing symbol was supposed to be defined.
#[derive(Clone, Debug, PartialEq)]
pub enum ExpectedIn {
    Library(Name),
    AbsentWeakLibrary(Name),
    SkippedLibrary(Name),
    AnyImage,
}

/// The symbol versions that a library has instead of a required one.
#[derive(Clone, Debug, PartialEq)]
pub enum VersionsPresent {
    /// Those of this glibc version, which the user named.
    Release(Version),
    /// This is its newest version with the same prefix, such as `GLIBC_`.
    NewestOfFamily(Name),
    /// It has no version with the same prefix, only these.
    Others(Vec<Name>),
}

/// A library with process-wide state, so that two copies of it in one process conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SharedRuntime {
    Python,
    Qt,
    LibCxx,
    OpenMp,
}

/// Where the platforms that a package must support are declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimSource {
    WheelTag,
    /// `--plat`.
    PlatOption,
    /// `AUDITWHEEL_PLAT`, which is the default of `--plat` for a Linux wheel.
    PlatEnvVar,
    /// `--require-archs`.
    RequiredArchs,
    /// `MACOSX_DEPLOYMENT_TARGET`.
    DeploymentTarget,
    /// The app bundle that contains the file.
    App,
    /// The name of a module or of its directory.
    Path,
}

impl Issue {
    pub fn code(&self) -> Code {
        use Issue::*;
        match self {
            // The code of these depends on their contents.
            LeftToRequiredPackage(issue, _)
            | MayBeInRequiredPackage(issue, _)
            | LeftToSystem(issue)
            | LeftToInstaller(issue) => issue.code(),
            Logged(error) => code_of_logged(error.kind),
            DeclaredPlatformMismatch(mismatch, _) => code_of_mismatch(mismatch),
            InterpreterMissing { is_installed_here } if *is_installed_here => Code::NotPortable,
            Unreadable(why) if why.is_file_invalid() => Code::MalformedImage,
            CannotBeRewritten(EditError::HeaderPaddingTooSmall { .. }) => Code::HeaderFull,

            NotLoaded(_)
            | EmptyInsertion
            | AccessDenied(_)
            | DependsOnHost
            | ImportMisnamed
            | InstalledSeparately
            | InterpreterMissing { .. } => Code::LibraryNotLoaded,
            LibrarySkipped(_) => Code::LibrarySkipped,
            EntriesIgnored { .. } => Code::SearchPathLost,
            WeakLibraryMissing => Code::WeakLibraryMissing,
            Unreadable(_)
            | NotRead(_)
            | CacheNotRead(_)
            | ArchiveNotOpened { .. }
            | PayloadNotRead(_)
            | ProgramTruncated
            | StubUnreadable(_) => Code::UnreadableFile,
            NoBinary | ModuleMissing | AddonMissing | NoBuildInstalled => Code::NoBinary,
            NoBuildForTarget | NotForItsInterpreter => Code::WrongSystem,
            ForOtherSystem { .. } | ForOtherLibc(_) => Code::WrongSystem,
            NoQtPlatformPlugin { .. } => Code::MissingPlugin,
            OptionUnused(..) => Code::UnusedOption,
            HeadersRejected(_) | Halted(_) | UnreadableAfterEdit => Code::MalformedImage,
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
            SeveralCopies(..) | ImportedTwice => Code::DuplicateLibrary,
            Shadowed { .. } | FellBackToSystem { .. } | ImportReplaced(_) => Code::ShadowedLibrary,
            ForOtherPython | IsOtherModule(_) => Code::AbiMismatch,
            WantsExecutableStack { .. } => Code::ExecutableStack,
            NeedsStaticTls => Code::StaticTls,
            OnNoexecMount => Code::NoexecMount,
            OtherCase { .. } => Code::CaseMismatch,
            UnknownSystemLibrary(_) => Code::UnknownSystemLibrary,
            FoundOnlyFromWorkingDir => Code::RelativePath,
            BuiltForNewerSystem { .. } | PackedRelocations(_) => Code::MinOsTooNew,
            RepeatedRpath(_) => Code::DuplicateRpath,
            ForeignRpaths(_) => Code::OriginInRpath,
            Misaligned { .. } => Code::MisalignedSegment,
            NeedsPreload { .. } | PreloadedByLauncher | MayBePreloaded | SymbolsOfSibling(_) => {
                Code::NeedsPreload
            }
            ForOtherProcessor { .. } | MisnamedArch { .. } | ArchDiffersFromTree { .. } => {
                Code::WrongArch
            }
            NotSimulated(_)
            | SearchLimitReached { .. }
            | ImportLimitReached
            | OpensUnnamedLibrary
            | NotInstalledForImport(_)
            | LogLimitReached(_)
            | LogShowsNoFailure => Code::NotSimulated,
            MissingOnCleanMachine
            | WeakLibraryMissingOnCleanMachine
            | NotOnEverySystem
            | FoundByAbsoluteRpath(_)
            | LoadsFromOutside(_)
            | NamedByAbsolutePath
            | PathLeavesTree(_)
            | OutsideRpaths(_)
            | NonPortableLink { .. }
            | NothingChanged(_)
            | NoCopyWritten(_)
            | CannotBeRewritten(_)
            | NoRelativePath
            | EmbedsPython(_)
            | OtherBuildNotBundled
            | TwoSources(..) => Code::NotPortable,
        }
    }
}

fn code_of_mismatch(mismatch: &PlatformMismatch) -> Code {
    use PlatformMismatch::*;
    use SystemFeature::{SoftFloat, X86Level};
    match mismatch {
        OtherLibc { .. } => Code::WrongSystem,
        Newer { .. } => Code::MinOsTooNew,
        ArchMissing { .. } | NoTagAllows(X86Level(_) | SoftFloat, _) => Code::WrongArch,
        NoTagAllows(..) => Code::NotPortable,
    }
}

fn code_of_logged(kind: LogKind) -> Code {
    use LogKind::*;
    match kind {
        Library | Inserted | InsertionIgnored | Searched | Interpreter => Code::LibraryNotLoaded,
        Symbol => Code::SymbolNotFound,
        Version => Code::VersionNotFound,
        Malformed => Code::MalformedImage,
        Signature | Killed => Code::InvalidSignature,
        DuplicateOpenMp | DuplicateClass => Code::DuplicateLibrary,
        HeaderFull => Code::HeaderFull,
        OrphanedVersionNeed => Code::OrphanedVersionNeed,
        ExecutableStack => Code::ExecutableStack,
        StaticTls => Code::StaticTls,
        Unmappable => Code::NoexecMount,
        Unexecutable => Code::WrongSystem,
        MisalignedSegment => Code::MisalignedSegment,
    }
}
