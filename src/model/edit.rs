//! Changes to files, represented as data so that they can be simulated and printed before they are
//! written. A bundle's *seal* is `_CodeSignature/CodeResources`, which holds its files' hashes.

use super::macho::Constraint;
use super::{Arch, Name, Unreadable};

/// One change to a binary, applied to every slice. An edit that does not apply to a slice, such as
/// adding an rpath that it already has, leaves that slice unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edit {
    /// Sets `LC_ID_DYLIB` or `DT_SONAME`.
    SetInstallName(Name),
    /// Renames a dependency, as `install_name_tool -change` does.
    ChangeDependency { old: Name, new: Name },
    /// Adds an rpath after the existing ones.
    AddRpath(Name),
    /// Deletes only the first occurrence, as `install_name_tool` does.
    DeleteRpath(Name),
    /// Replaces an rpath and keeps its position. If `new` is already present, only the earlier of
    /// the two stays.
    ChangeRpath { old: Name, new: Name },
    /// Keeps only the first occurrence of each rpath.
    DropRepeatedRpaths,
    /// Mach-O: shrinks each load command that holds a path to the size that its string needs.
    TrimCommands,
    /// Mach-O: drops `LC_SOURCE_VERSION` and an empty `LC_DATA_IN_CODE`.
    DropOptionalCommands,
    /// Mach-O: recomputes the signature's hashes of the pages that hold the load commands.
    RehashHeader,
    /// Mach-O: recomputes every hash, signs unsigned arm64 slices, and repairs the file's layout.
    Resign,
    /// Mach-O: turns off the hardened runtime and library validation. Used only for a private copy
    /// that loses its Team ID.
    Unharden,
    /// Mach-O: gives every slice a new ad-hoc signature as part of a bundle. If there are several
    /// of these edits, the last one applies.
    Seal(Sealing),
    /// Mach-O: removes the entitlements that ad-hoc signed code may not have.
    DropRestrictedEntitlements,
    /// ELF: adds a `DT_NEEDED` entry.
    AddDependency(Name),
    /// Removes a dependency. In ELF it stays if a required symbol version names it. In Mach-O its
    /// imports become flat-namespace lookups.
    RemoveDependency(Name),
    /// ELF: turns `DT_RUNPATH` into `DT_RPATH`, which is searched before `LD_LIBRARY_PATH`.
    ForceRpath,
    /// ELF: zeroes the old locations of tables that move, so that they compress to almost nothing.
    ClearOldTables,
    /// ELF: realigns the `PT_LOAD` segments so that every glibc version accepts them.
    AlignSegments,
    /// ELF: clears the executable flag of `PT_GNU_STACK`.
    ClearExecutableStack,
}

/// The values that tie a code signature to its bundle.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sealing {
    /// The signing identifier to use if the code does not have one yet.
    pub identifier: Name,
    /// The SHA-256 of `Info.plist`. Only the main executable has it.
    pub info: Option<[u8; 32]>,
    /// The SHA-256 of `CodeResources`. Only the main executable has it.
    pub resources: Option<[u8; 32]>,
}

/// Why an [`Edit`] cannot be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EditError {
    /// The header padding of this slice is `shortfall` bytes too small for the new load commands.
    HeaderPaddingTooSmall { arch: Arch, shortfall: u64 },
    /// The file's layout does not allow the edit. The string explains why.
    Rejected(String),
    /// The file could not be read or parsed.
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

/// One change to the file system. Paths are absolute, with symbolic links resolved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// Rewrites a binary.
    Edit { file: Name, edit: Edit },
    /// Creates a symbolic link, replacing whatever is at `path`.
    Link { path: Name, target: Name },
}

impl Change {
    pub fn path(&self) -> &Name {
        match self {
            Self::Edit { file: path, .. } | Self::Link { path, .. } => path,
        }
    }
}

/// A set of changes that may fix one finding. `repair` simulates it to find out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    pub changes: Vec<Change>,
    /// The real path of the library that the changes make the loader find, if any.
    pub library: Option<Name>,
    /// Other files that fit as well as `library` but have different content. If there are any, the
    /// user must choose.
    pub alternatives: Vec<Name>,
}

impl Remedy {
    pub fn edit(file: &Name, edit: Edit) -> Self {
        let file = file.clone();
        Self {
            changes: vec![Change::Edit { file, edit }],
            library: None,
            alternatives: Vec::new(),
        }
    }

    /// `library` and the other files that fit equally well.
    pub fn tied_libraries(&self) -> Vec<Name> {
        [self.library.as_slice(), &self.alternatives].concat()
    }
}

/// A summary of what a plan does to one path, for display.
#[derive(Clone, Debug, Default)]
pub struct FileChange {
    pub path: Name,
    pub copy_of: Option<Name>,
    pub link_to: Option<Name>,
    pub removed: Vec<Line>,
    pub added: Vec<Line>,
    pub notes: Vec<ChangeNote>,
}

/// A change to a file that the added and removed load commands do not show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeNote {
    CommandsTrimmed,
    OptionalCommandsDropped,
    HeaderRehashed,
    Resigned,
    SegmentsAligned,
    StackFlagCleared,
    /// A signature made with a certificate is replaced by an ad-hoc one.
    CertificateReplaced,
    /// The file no longer has, or no longer matches, this FIPS checksum file.
    ChecksumLost(Name),
    EntitlementsDropped(Vec<Name>),
    ConstraintsDropped(Vec<Constraint>),
    /// The file is signed ad hoc so that its bundle can be sealed.
    SignedForSeal,
    /// The file is a bundle's new `CodeResources`.
    IsSeal,
    /// The file is a part of a bundle's signature that is stored in `_CodeSignature`.
    IsDetachedSignature,
    /// The file is a new `Info.plist` for a copied framework that had none.
    IsMinimalInfo,
    /// The file is in `_CodeSignature` but is not part of the signature, and is removed.
    StrayRemoved,
    /// The program has moved to this path, and the file is a wrapper script that starts it.
    StartsMovedProgram(Name),
    /// The file lists the copied libraries and the packages that they came from.
    ListsCopies,
    /// The file is the license of a copied library.
    IsLicense,
    Stripped,
    /// The user did not name this file, but it is the one that has the problem.
    NotNamed,
}

impl ChangeNote {
    /// Whether the file loses something, or is replaced by something else.
    pub fn is_lossy(&self) -> bool {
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

/// A Mach-O load command or ELF dynamic entry, such as `LC_RPATH` and its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, schemars::JsonSchema)]
pub struct Line {
    pub command: &'static str,
    pub value: Name,
}
