//! Why it goes wrong. There is one variant for each code, whether it was found in files or read from a log. Where a
//! cause can be known in several ways, an enum of its own says which.

use super::NamedRule;
use crate::model::elf::StackRequest;
use crate::model::macho::Platform;
use crate::model::{Arch, Code, Format, Name, Outcome, Restriction, Runtime, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    NoRpath(NoRpath),
    RpathMisses(RpathMisses),
    /// An rpath starts with another loader's token. `None` where no single rpath is to blame.
    OriginInRpath(Option<ForeignToken>),
    RelativePath(RelativePath),
    StalePath(StalePath),
    FallbackRemoved {
        dir: Name,
        sdk: Version,
    },
    LostSymlink {
        link: Name,
        real_file: Name,
        remains: LinkRemains,
    },
    /// `None` for a file that is accepted here, and refused by a later system.
    DuplicateRpath(Option<RepeatedRpath>),
    EnvIgnored {
        variable: &'static str,
        why: IgnoredBecause,
    },
    VersionSkew(VersionSkew),
    IncompatibleVersion(IncompatibleVersion),
    BrokenSymlink(BrokenSymlink),
    NotInstalled(NotInstalled),
    NotALibrary(Refused<Outcome>),
    WrongArch(Refused<ArchMismatch>),
    WrongPlatform(Refused<(Platform, Option<Platform>)>),
    MalformedImage(Refused<(Runtime, String)>),
    LibraryValidation(Refused<Teams>),
    Quarantined(Quarantined),
    InvalidSignature(Option<Stated>),
    RestrictedProcess(RestrictedProcess),
    UnreadableFile(Stated),
    /// The file, or a directory above it, keeps the user of a container image out.
    NoPermission {
        user: Name,
        barrier: Name,
        is_directory: bool,
    },
    MinOsTooNew(MinOsTooNew),
    /// The library loads only because this file is installed.
    NotPortable(Name),
    HostUnknown,
    WeakLibraryMissing,
    DuplicateLibrary,
    HeaderFull,
    OrphanedVersionNeed,
    MisalignedSegment,
    AbiMismatch(AbiMismatch),
    Shadowed(Shadowed),
    /// This library has the symbol, and nothing loads it.
    NotLinked(Name),
    SymbolOfOtherArch {
        library: Name,
        have: Vec<Arch>,
        process: Arch,
    },
    /// The same, as a guess from a log.
    LoggedLinkerSkipped,
    /// A program that the kernel does not start.
    LoggedProgramOfOtherArch,
    /// The app that lacks it, and whether that is only likely.
    NotEmbedded {
        app: Name,
        is_guess: bool,
    },
    /// Homebrew's link to an installed keg, or into one, is gone.
    KegUnlinked {
        link: Name,
        keg: Name,
    },
    WrongSystem(WrongSystem),
    /// `None` from a log, here and below.
    ExecutableStack(Option<StackRequest>),
    /// The bytes needed, and those set aside.
    StaticTls(Option<(u64, u64)>),
    NoexecMount(Option<Name>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum AbiMismatch {
    Found(Twin),
    /// Only the symbol itself tells.
    Marked(CxxLibrary),
    OfFramework(&'static str),
    /// The tags of an extension module and of its interpreter, such as `cpython-311`.
    OtherPython {
        built_for: Name,
        interpreter: Name,
    },
}

/// What a library has in place of a symbol.
#[derive(Clone, Debug, PartialEq)]
pub struct Twin {
    pub library: Name,
    pub wanted: Name,
    pub found: Name,
    pub differs: TwinDiffers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TwinDiffers {
    Library {
        wanted: CxxLibrary,
        found: CxxLibrary,
    },
    Signature,
    /// One is a C name.
    Linkage,
}

/// The standard library, as far as it changes the names of symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CxxLibrary {
    OldGnu,
    NewGnu,
    Llvm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shadowed {
    Simulated {
        loaded: Name,
        hidden: Name,
        chosen_by: NamedRule,
    },
    /// No rpath led to the library that was `meant`, so the system's was taken.
    ByFallback {
        library: Name,
        meant: Option<Name>,
    },
    /// One of the system's libraries got this private copy of its dependency, if the log names it.
    LoggedForSystem(Option<Name>),
    LoggedPrivateCopy(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub enum WrongSystem {
    /// The file's format is not the root's.
    InRoot(Format),
    Library(Name, Format),
    OtherLibc {
        built_for: Runtime,
        given: Runtime,
    },
    LoggedLibrary,
    LoggedProgram,
}

/// A refusal in the loader's own words, from a log.
#[derive(Clone, Debug, PartialEq)]
pub struct Stated {
    pub file: Option<Name>,
    pub reason: Name,
    /// What the file has, such as its architecture or a repeated rpath, and what the process needs instead.
    pub have: Option<Name>,
    pub need: Option<Name>,
}

/// A file that the loader met and would not use.
#[derive(Clone, Debug, PartialEq)]
pub enum Refused<Detail> {
    Simulated(Name, Detail),
    Logged(Stated),
}

/// A name or an rpath, with the load command or dynamic tag that holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Quoted {
    pub tag: &'static str,
    pub text: Name,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoRpath {
    InProcess,
    NotInherited,
    NorDefaultDir,
    LogSaysSo,
    LogShowsOnlyDefaults,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RpathMisses {
    Known {
        count: usize,
        first: Quoted,
        leads_to: RpathEnd,
    },
    LogShowsSome,
    LogShowsNone,
    /// The log lists no candidates, so the library may be installed out of the loader's sight.
    IfInstalled,
    /// It is installed here, for a client that is not known.
    Elsewhere(Name),
    /// One rpath was meant as a list of directories.
    HoldsColon,
    /// The loader drops all of an image's rpaths for this one.
    Voided(Name),
    /// `dlopen` was given a bare name, and does not look where this file is.
    Opened {
        library: Name,
        is_spelt_alike: bool,
    },
    /// The same, for a library that may be installed anywhere.
    OpenedIfInstalled(Format),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RpathEnd {
    OtherDir,
    /// Nowhere, and it looks like a list of directories.
    ListOfDirs,
    Nowhere,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignToken {
    pub rpath: Quoted,
    pub len: usize,
    /// `make` has eaten a part of it.
    pub is_mangled: bool,
    pub runtime: Runtime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RelativePath {
    /// `None` while it still works, from this working directory.
    FromWorkingDirectory(Option<Quoted>),
    Refused(Quoted, Restriction),
    ForeignToken {
        name: Quoted,
        len: usize,
        runtime: Runtime,
    },
    LoggedCandidate(Name),
    LoggedName,
    LoggedRefusal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StalePath {
    FromBuildMachine,
    LibraryMoved,
    WrongWayFromFile,
    UnknownToken,
    Interpreter,
    Rpaths,
    Logged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkRemains {
    Nothing,
    EmptyFile,
    TextFile,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RepeatedRpath {
    Simulated {
        file: Name,
        rpath: Name,
        refused_by: Version,
    },
    Logged(Stated),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IgnoredBecause {
    /// It belongs to one loader, and the process has another.
    OtherSystems {
        owner: Runtime,
        reader: Runtime,
    },
    Restricted(Restriction),
    /// Frameworks and plain libraries have separate variables.
    OtherKindOfLibrary,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VersionSkew {
    OtherRelease {
        wanted: Name,
        found: Name,
    },
    LoggedUpgrade,
    LoggedSymbolVersion,
    LoggedSystemLibrary,
    LoggedLibrary,
    LoggedAnyImage,
    LibraryLacksIt(Name),
    SystemLacksIt,
    NothingHasIt,
    /// The symbol's version tells which library lacks it.
    LoggedVersioned {
        library: Name,
        version: Name,
    },
    /// Another version of the soname may be installed. With the one that current systems have, if that is known.
    LoggedSoname(Option<&'static str>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum IncompatibleVersion {
    Compatibility {
        file: Name,
        have: Version,
        wanted: Version,
    },
    SymbolVersion {
        library: Name,
        is_older: bool,
    },
    Logged(Stated),
}

#[derive(Clone, Debug, PartialEq)]
pub enum BrokenSymlink {
    Simulated {
        link: Name,
        target: Name,
        loops: bool,
    },
    Logged(Stated),
}

#[derive(Clone, Debug, PartialEq)]
pub enum NotInstalled {
    NowhereNear,
    /// The package that is audited declares a dependency on this one.
    LeftToDependency(Name),
    NotFound(Name),
    NoLoader(Runtime, Arch),
    /// NixOS has a stand-in at the usual interpreter's path.
    LoaderIsStub,
    LoggedInterpreter,
    LoggedBesideClient,
    LoggedOpened,
    LoggedBareName,
    LoggedSystemLibrary,
    LoggedPackage,
    LoggedAbsolutePath,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ArchMismatch {
    pub have: Vec<Arch>,
    pub process: Arch,
    /// The program, if it would run translated, and whether it has a native slice too.
    pub translated: Option<(Name, bool)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Teams {
    pub program: Option<Name>,
    pub library: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Quarantined {
    Certified,
    Uncertified,
    Logged(Stated),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RestrictedProcess {
    Simulated(Restriction),
    Logged(Stated),
}

#[derive(Clone, Debug, PartialEq)]
pub enum MinOsTooNew {
    BuiltFor(Version),
    /// The missing symbol is named as Apple names its own.
    SystemSymbol,
    Logged(Stated),
}

impl Cause {
    pub fn code(&self) -> Code {
        match self {
            Self::NoRpath(_) => Code::NoRpath,
            Self::RpathMisses(_) => Code::RpathMisses,
            Self::OriginInRpath(_) => Code::OriginInRpath,
            Self::RelativePath(_) => Code::RelativePath,
            Self::StalePath(_) => Code::StalePath,
            Self::FallbackRemoved { .. } => Code::FallbackRemoved,
            Self::LostSymlink { .. } => Code::LostSymlink,
            Self::DuplicateRpath(_) => Code::DuplicateRpath,
            Self::EnvIgnored { .. } => Code::EnvIgnored,
            Self::VersionSkew(_) => Code::VersionSkew,
            Self::IncompatibleVersion(_) => Code::IncompatibleVersion,
            Self::BrokenSymlink(_) => Code::BrokenSymlink,
            Self::NotInstalled(_) => Code::NotInstalled,
            Self::NotALibrary(_) => Code::NotALibrary,
            Self::WrongArch(_) => Code::WrongArch,
            Self::WrongPlatform(_) => Code::WrongPlatform,
            Self::MalformedImage(_) => Code::MalformedImage,
            Self::LibraryValidation(_) => Code::LibraryValidation,
            Self::Quarantined(_) => Code::Quarantined,
            Self::InvalidSignature(_) => Code::InvalidSignature,
            Self::RestrictedProcess(_) => Code::RestrictedProcess,
            Self::UnreadableFile(_) | Self::NoPermission { .. } => Code::UnreadableFile,
            Self::MinOsTooNew(_) => Code::MinOsTooNew,
            Self::NotPortable(_) => Code::NotPortable,
            Self::HostUnknown => Code::HostUnknown,
            Self::WeakLibraryMissing => Code::WeakLibraryMissing,
            Self::DuplicateLibrary => Code::DuplicateLibrary,
            Self::HeaderFull => Code::HeaderFull,
            Self::OrphanedVersionNeed => Code::OrphanedVersionNeed,
            Self::AbiMismatch(_) => Code::AbiMismatch,
            Self::Shadowed(_) => Code::ShadowedLibrary,
            Self::NotLinked(_) => Code::NeedsPreload,
            Self::SymbolOfOtherArch { .. }
            | Self::LoggedLinkerSkipped
            | Self::LoggedProgramOfOtherArch => Code::WrongArch,
            Self::NotEmbedded { .. } => Code::NotEmbedded,
            Self::KegUnlinked { .. } => Code::LostSymlink,
            Self::WrongSystem(_) => Code::WrongSystem,
            Self::ExecutableStack(_) => Code::ExecutableStack,
            Self::StaticTls(_) => Code::StaticTls,
            Self::NoexecMount(_) => Code::NoexecMount,
            Self::MisalignedSegment => Code::MisalignedSegment,
        }
    }
}
