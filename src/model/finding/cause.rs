//! Why it goes wrong. There is one variant for each code, whether it was found in files or read from a log. Where a
//! cause can be known in several ways, an enum of its own says which.

use crate::model::macho::Platform;
use crate::model::{Arch, Code, Name, Outcome, Restriction, Runtime, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    NoRpath(NoRpath),
    RpathMisses(RpathMisses),
    /// An rpath starts with another loader's token. `None` where no single rpath is to blame.
    OriginInRpath(Option<ForeignToken>),
    RelativePath(RelativePath),
    StalePath(StalePath),
    FallbackRemoved {
        folder: Name,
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
    MinOsTooNew(MinOsTooNew),
    /// The library loads only because this file is installed.
    NotPortable(Name),
    HostUnknown,
    WeakLibraryMissing,
    DuplicateLibrary,
    HeaderFull,
    OrphanedVersionNeed,
    MisalignedSegment,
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
    NorDefaultFolder,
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RpathEnd {
    OtherFolder,
    /// Nowhere, and it looks like a list of folders.
    ListOfFolders,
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
    OtherRelease { wanted: Name, found: Name },
    LoggedUpgrade,
    LoggedSymbolVersion,
    LoggedSystemLibrary,
    LoggedLibrary,
    LoggedAnyImage,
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
    NotFound(Name),
    NoLoader(Arch),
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
            Self::UnreadableFile(_) => Code::UnreadableFile,
            Self::MinOsTooNew(_) => Code::MinOsTooNew,
            Self::NotPortable(_) => Code::NotPortable,
            Self::HostUnknown => Code::HostUnknown,
            Self::WeakLibraryMissing => Code::WeakLibraryMissing,
            Self::DuplicateLibrary => Code::DuplicateLibrary,
            Self::HeaderFull => Code::HeaderFull,
            Self::OrphanedVersionNeed => Code::OrphanedVersionNeed,
            Self::MisalignedSegment => Code::MisalignedSegment,
        }
    }

    /// A missing symbol version has two codes, since programs rely on one for files and on the other for logs.
    pub fn second_code(&self) -> Option<Code> {
        match self {
            Self::IncompatibleVersion(IncompatibleVersion::SymbolVersion { .. }) => {
                Some(Code::VersionSkew)
            }
            Self::VersionSkew(VersionSkew::LoggedSymbolVersion) => Some(Code::IncompatibleVersion),
            _ => None,
        }
    }
}
