//! Changes to files, as data.

use super::macho::Constraint;
use super::{Arch, Name, Unreadable};

/// One change to a binary, made in every slice. A slice that it does not concern is left as it is: adding an rpath
/// that is there, or changing a name that is not, does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edit {
    SetInstallName(Name),
    ChangeDependency {
        old: Name,
        new: Name,
    },
    /// After the others.
    AddRpath(Name),
    /// The first copy only, as `install_name_tool` does.
    DeleteRpath(Name),
    /// In its place in the search order. If `new` is already there, only the earlier of the two stays.
    ChangeRpath {
        old: Name,
        new: Name,
    },
    /// Drops the later copies of each repeated rpath.
    DropRepeatedRpaths,
    /// Mach-O: cuts each path command down to the size that its string needs.
    TrimCommands,
    /// Mach-O: drops `LC_SOURCE_VERSION` and an empty `LC_DATA_IN_CODE`.
    DropOptionalCommands,
    /// Mach-O: renews the hashes of the pages that hold the load commands.
    RehashHeader,
    /// Mach-O: renews every hash, signs arm64 slices that are unsigned, and repairs the layout.
    Resign,
    /// Mach-O: turns the hardened runtime and library validation off. Only for a private copy that loses its team.
    Unharden,
    /// Mach-O: gives every slice a new ad-hoc signature. Of several, the last counts.
    Seal(Sealing),
    /// Mach-O: drops the entitlements that ad-hoc code may not claim.
    DropRestrictedEntitlements,
    /// ELF: adds a `DT_NEEDED` entry.
    AddDependency(Name),
    /// In ELF, unless a version need names it. In Mach-O, its imports become flat lookups.
    RemoveDependency(Name),
    /// ELF: makes the run path a `DT_RPATH`, which comes before `LD_LIBRARY_PATH`.
    ForceRpath,
    /// ELF: fills the old places of the tables that move with zeros, which an archive stores in no space.
    ClearOldTables,
    /// ELF: makes every `PT_LOAD` acceptable to every glibc.
    AlignSegments,
    /// ELF: takes the executable flag off `PT_GNU_STACK`.
    ClearExecutableStack,
}

/// What the signature of a bundle's code says of the bundle.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sealing {
    /// For code that has none of its own yet.
    pub identifier: Name,
    /// For the main executable, the SHA-256 of `Info.plist` and of `CodeResources`.
    pub info: Option<[u8; 32]>,
    pub resources: Option<[u8; 32]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EditError {
    NoRoom {
        arch: Arch,
        shortfall: u64,
    },
    /// With the editor's account of what the file's layout does not allow.
    Refused(String),
    Unreadable(Unreadable),
}

impl From<Unreadable> for EditError {
    fn from(why: Unreadable) -> Self {
        Self::Unreadable(why)
    }
}

impl From<std::io::Error> for EditError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.into())
    }
}

/// Paths are real paths on the target.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Edit {
        file: Name,
        edit: Edit,
    },
    /// Makes a symbolic link, in place of whatever is at `path`.
    Link {
        path: Name,
        target: Name,
    },
}

impl Change {
    pub fn path(&self) -> &Name {
        match self {
            Self::Edit { file: path, .. } | Self::Link { path, .. } => path,
        }
    }
}

/// Changes that together may cure one finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub changes: Vec<Change>,
    /// The real path of the library that it leads the loader to, if it is about one.
    pub library: Option<Name>,
    /// Other files, with other content, that fit as well as `library`. The user has to choose.
    pub rivals: Vec<Name>,
}

impl Remedy {
    pub fn edit(file: &Name, edit: Edit) -> Self {
        Self {
            changes: vec![Change::Edit {
                file: file.clone(),
                edit,
            }],
            library: None,
            rivals: Vec::new(),
        }
    }

    /// The library and its rivals.
    pub fn tied_libraries(&self) -> Vec<Name> {
        self.library.iter().chain(&self.rivals).cloned().collect()
    }
}

/// What a plan does to one path, for the user to read.
#[derive(Clone, Debug, Default)]
pub struct FileChange {
    pub path: Name,
    /// The file that it is a copy of.
    pub copy_of: Option<Name>,
    /// What it points to, if it is a symbolic link.
    pub link_to: Option<Name>,
    pub removed: Vec<Line>,
    pub added: Vec<Line>,
    pub notes: Vec<ChangeNote>,
}

/// What a diff of names does not show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeNote {
    CommandsTrimmed,
    OptionalCommandsDropped,
    HeaderRehashed,
    Resigned,
    SegmentsAligned,
    StackFlagCleared,
    CertificateReplaced,
    /// It no longer has, or no longer matches, the file with its checksum.
    ChecksumLost(Name),
    EntitlementsDropped(Vec<Name>),
    ConstraintsDropped(Vec<Constraint>),
    SignedForSeal,
    /// The file is a bundle's new `CodeResources`.
    IsSeal,
    IsDetachedSignature,
    /// The file is a new `Info.plist` for a copied framework that had none.
    IsMinimalInfo,
    /// The file lies in `_CodeSignature` without being part of the signature, and is removed.
    StrayRemoved,
    /// The file is a script that starts the program, which has moved to this path.
    StartsMovedProgram(Name),
    ListsCopies,
    IsLicense,
    Stripped,
    /// The user did not name this file, but the fault lies in it.
    NotNamed,
}

impl ChangeNote {
    /// Whether the file loses something, or is no longer what it was.
    pub fn is_a_cost(&self) -> bool {
        use ChangeNote::*;
        matches!(
            self,
            CertificateReplaced
                | ChecksumLost(_)
                | EntitlementsDropped(_)
                | ConstraintsDropped(_)
                | StartsMovedProgram(_)
                | StrayRemoved
        )
    }
}

/// A load command or dynamic entry: `LC_RPATH` and its path, say.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, schemars::JsonSchema)]
pub struct Line {
    pub command: &'static str,
    pub value: Name,
}
