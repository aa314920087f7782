//! [`Obstacle`], the reasons why `dyldoc fix`, `bundle` or `run` does not repair a finding.
//!
//! A lone [`Name`] is the file concerned. A `client` is a file that needs a library.

use super::{Cause, ClaimSource, Finding, Issue, SealObstacle};
use crate::model::{Arch, EditError, Name, Restriction, Unreadable};

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    // Choosing a change.
    /// These libraries fit equally well, so the user must choose.
    Tie(Vec<Name>),
    /// No edit can fix the finding. Holds its cause, if known.
    NoRemedy(Option<Box<Cause>>),
    /// The search for a plan reached its limit.
    SearchTooLong,
    /// The library was found outside `--root`, so the machine being repaired does not have it.
    OutsideRoot(Name),

    // Changes that the user has not allowed.
    NeedsResign,
    /// The repair needs `--clear-execstack`.
    NeedsStackConsent,
    /// Editing this file needs `--replace-certificate`.
    NeedsCertificateConsent(Name),
    /// Editing this library needs `--replace-certificate`, because it has this FIPS checksum file.
    NeedsChecksumConsent(Name, Name),
    /// Editing this file needs `--edit-managed`.
    OwnedBy(Name, Manager),
    /// Bazel's output leads to this source file. Editing it needs `--edit-managed`.
    BazelSource(Name),
    /// This file is part of the OS, so only a copy can be repaired.
    BelongsToSystem(Name),
    /// The repair needs a symlink at this path, and the package may not preserve symlinks.
    NeedsLink(Name),
    /// The repair would change this file, which is not part of the copy that `-o` writes.
    OutsideCopy(Name),

    // Making the edit.
    /// An edit failed. `file` is the path or file name to show. `more_padding_possible` means that
    /// the `--drop-*` options might free enough header padding.
    Edit {
        file: Name,
        error: EditError,
        more_padding_possible: bool,
    },
    /// An edit that the file needs in its new location failed.
    EditAfterMove(Name, EditError),

    // Verifying the change by simulation.
    /// The change was simulated, and the finding remains.
    DoesNotFix,
    /// The change fixes one architecture, but another one still fails.
    OtherSliceFails {
        failing: Arch,
        fixed: Arch,
    },
    /// The change loads `library` and uncovers `fault`, which cannot be fixed `because` of this.
    LeadsTo {
        library: Option<Name>,
        fault: Box<Summary>,
        because: Box<Obstacle>,
    },
    /// The change would make a working dependency resolve to a different file.
    ChangesLibrary(Swap),
    /// The change would cause this new problem.
    Breaks(Box<Summary>),
    /// Each repair works alone, but the combination has this obstacle.
    Together(Box<Obstacle>),

    // Regressions: something that works now would stop working.
    LibraryLost {
        client: Name,
        dependency: Name,
    },
    SymbolLost {
        client: Name,
        symbol: Name,
    },
    NoLongerLoads(Name),

    /// The bundle cannot be signed again.
    Seal(SealObstacle),

    // Copies and packages.
    ReplacesLoadedFile(Name),
    Unreadable(Name, Unreadable),
    /// The directory for copied libraries is a symlink to this path outside the package.
    LibraryDirOutside(Name),
    /// The path for copied libraries exists and is not a directory.
    LibraryDirTaken(Name),
    NotADir(Name),
    /// Another file already has the path that a copy needs.
    PathTaken(Name),
    /// `--add` names a library that must come from the system.
    AddsSystemLibrary(Name),
    /// `--add` names a file for another architecture or OS than the package's binaries.
    AddsOtherPlatform(Name),
    StripFailed {
        program: Name,
        file: Name,
        why: Name,
    },
    /// The wheel has more than one `.dist-info` directory.
    SeveralMetadataDirs,
    ForAndroid,
    /// The input is a symlink to a wheel with this different name.
    LinkToOtherWheel(Name),
    /// `bundle` was given a single binary instead of an app, wheel or directory.
    SingleFile,
    /// `-w` was given for something that is not a packed wheel.
    NoWheel,
    /// `--plat` is for another operating system than the package's files.
    OtherOperatingSystem,
    NoTagForArchs(Vec<Arch>),
    /// The wheel's tag has no known policy, and does not name the binaries' platform either.
    UnknownTag(Name),
    /// An option requests a platform that the wheel's own tag does not include.
    ConflictsWithTag(ClaimSource),
    /// This package inside the tree must contain its own libraries, and has to be bundled first.
    NestedPackage(Name),
    /// The program locates its files in `home` from its own path, so a copy would not find them.
    LocatesFilesByOwnPath {
        program: Name,
        home: Name,
    },
    /// The loader ignores relative rpaths in this privileged program.
    Privileged(Name, Restriction),
    RecordNotRenewed(String),
    /// Reading, packing or writing failed with this message.
    Io(String),
    /// The directory where `run` keeps its temporary files cannot be written.
    ScratchUnwritable(String),
    /// That directory belongs to another user.
    ScratchNotOwned,
    /// `dyldoc fix` would reject its arguments or settings with this message.
    Invalid(String),
}

impl Obstacle {
    /// The obstacle for a failed edit that no option would help with.
    pub fn of_edit(path: &Name, error: EditError) -> Self {
        Self::Edit {
            file: path.leaf(),
            error,
            more_padding_possible: false,
        }
    }

    /// Whether the user only has to pass a flag, or ask for a copy.
    pub fn needs_consent(&self) -> bool {
        matches!(
            self,
            Self::NeedsCertificateConsent(_)
                | Self::NeedsChecksumConsent(..)
                | Self::OwnedBy(..)
                | Self::BazelSource(_)
                | Self::BelongsToSystem(_)
        )
    }
}

/// A dependency that resolves to a file with different content after a change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Swap {
    pub client: Name,
    pub dependency: Name,
    pub old: Name,
    pub new: Name,
}

/// The parts of a finding that are needed to print its headline.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub issue: Issue,
    pub image: Option<Name>,
    pub dependency: Option<Name>,
    pub symbols: Vec<Name>,
}

impl Summary {
    pub fn of(finding: &Finding) -> Self {
        Self {
            issue: finding.issue.clone(),
            image: finding.image.clone(),
            dependency: finding.dependency.clone(),
            symbols: finding.symbols.clone(),
        }
    }
}

/// A package manager, which may overwrite or complain about an edit to its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Homebrew,
    MacPorts,
    Nix,
    System,
}
