//! What stands in the way of a repair.

use super::{Cause, Issue};
use crate::model::{Arch, EditError, Name};

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    // The choice of a change.
    Tie(Vec<Name>),
    NoRemedy(Option<Box<Cause>>),
    SearchTooLong,
    OutsideRoot(Name),

    // Consent.
    NeedsResign,
    NeedsStackConsent,
    NeedsCertificateConsent(Name),
    /// A library, and the file with its checksum.
    NeedsChecksumConsent(Name, Name),
    OwnedBy(Name, Manager),
    BelongsToSystem(Name),
    NeedsLink(Name),
    OutsideCopy(Name),

    // The edit.
    /// `file` is what the user is to be shown, which may be a whole path or its last part.
    Edit {
        file: Name,
        error: EditError,
        more_room_possible: bool,
    },
    EditInNewPlace(Name, EditError),

    // The proof.
    DoesNotCure,
    OtherSliceFails {
        failing: Arch,
        cured: Arch,
    },
    /// The change leads to a new fault, which cannot be cured in turn.
    LeadsTo {
        library: Option<Name>,
        fault: Box<Summary>,
        because: Box<Obstacle>,
    },
    Diverts(Swap),
    Breaks(Box<Summary>),
    /// Each repair works alone, but together they do this.
    Together(Box<Obstacle>),

    // Harm to what works today.
    LibraryLost {
        client: Name,
        dependency: Name,
    },
    SymbolLost {
        client: Name,
        symbol: Name,
    },
    NoLongerLoads(Name),

    Seal(super::SealObstacle),

    // Copies and packages.
    ReplacesLoadedFile(Name),
    Unreadable(Name, crate::model::Unreadable),
    LibraryDirOutside(Name),
    LibraryDirTaken(Name),
    NotADir(Name),
    /// Another file has the path that a copy must have.
    PlaceTaken(Name),
    AddsSystemLibrary(Name),
    AddsOtherPlatform(Name),
    StripFailed {
        program: Name,
        file: Name,
        why: Name,
    },
    SeveralMetadataDirs,
    ForAndroid,
    LinkToOtherWheel(Name),
    SingleFile,
    NoWheel,
    /// `--plat` is for another operating system than its files.
    OtherOperatingSystem,
    NoTagForArchs(Vec<Arch>),
    /// A tag that has no policy, and does not name the binaries' platform either.
    UnknownTag(Name),
    /// An option asks for a platform that the wheel's own tag does not have.
    ConflictsWithTag(super::Promiser),
    NestedPackage(Name),
    /// A program may find its files from its own path, and a copy would not.
    FindsItsFiles {
        program: Name,
        home: Name,
    },
    /// The loader ignores a relative path in a privileged program.
    Privileged(Name, crate::model::Restriction),
    RecordNotRenewed(String),
    /// A failure to read, pack or write, as the layer that met it describes it.
    Io(String),
    ScratchUnwritable(String),
    ScratchNotOwned,
    /// `dyldoc fix` would not even start: its arguments or settings are at fault, as this says.
    Invalid(String),
}

impl Obstacle {
    /// For an edit that no flag would make room for.
    pub fn of_edit(path: &Name, error: EditError) -> Self {
        Self::Edit {
            file: path.leaf(),
            error,
            more_room_possible: false,
        }
    }

    /// Whether the user has only to pass a flag, or to ask for a copy.
    pub fn is_lack_of_consent(&self) -> bool {
        matches!(
            self,
            Self::NeedsCertificateConsent(_)
                | Self::NeedsChecksumConsent(..)
                | Self::OwnedBy(..)
                | Self::BelongsToSystem(_)
        )
    }
}

/// A dependency that resolves to other content after a change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Swap {
    pub client: Name,
    pub dependency: Name,
    pub old: Name,
    pub new: Name,
}

/// As much of a finding as its headline needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub issue: Issue,
    pub image: Option<Name>,
    pub dependency: Option<Name>,
    pub symbols: Vec<Name>,
}

impl Summary {
    pub fn of(finding: &super::Finding) -> Self {
        Self {
            issue: finding.issue.clone(),
            image: finding.image.clone(),
            dependency: finding.dependency.clone(),
            symbols: finding.symbols.clone(),
        }
    }
}

/// Who installs files, and would undo or resent an edit to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Homebrew,
    MacPorts,
    Nix,
    System,
}
