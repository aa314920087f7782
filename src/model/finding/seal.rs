//! Problems with the signature of a bundle, and reasons why a bundle cannot be signed.
//!
//! A bundle's *seal* is `_CodeSignature/CodeResources`. It lists the hash of every file in the
//! bundle, and the main executable's signature covers it.

use super::Obstacle;
use crate::model::macho::Platform;
use crate::model::{Arch, Name, Unreadable};

/// What `codesign --verify --strict` would reject.
#[derive(Clone, Debug, PartialEq)]
pub enum SealIssue {
    /// The bundle does not match its seal.
    Broken(SealDamage),
    /// The bundle's layout is invalid, so it cannot have a valid seal.
    Malformed(Vec<(Name, LayoutProblem)>),
    /// A problem with a single file outside any bundle.
    Rejected(StrictError),
}

/// How a seal is broken. Paths are relative to the sealed directory.
#[derive(Clone, Debug, PartialEq)]
pub enum SealDamage {
    /// The executable's signature refers to a seal, but there is none.
    Gone,
    Unreadable(Unreadable),
    /// This main executable has no signature that covers the seal.
    NotSignedBy(Name),
    /// These files differ from the seal.
    Files(Vec<(Name, Difference)>),
    Obsolete(ObsoleteSeal),
    /// The main executable or a nested Mach-O file has this flaw.
    Code(Name, StrictError),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ObsoleteSeal {
    FirstVersion,
    /// A custom rule excludes the files that match this pattern.
    Omits(Name),
    /// Its custom rules do not cover every file.
    NoRuleForAll,
}

/// A reason for Apple's strict validation to reject a Mach-O file whose page hashes are correct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrictError {
    Fat64Header,
    /// The gap before this slice is larger than its alignment requires.
    GapBefore(Arch),
    /// The padding before this slice contains data.
    DataBefore(Arch),
    DataAfterSlices,
    DataAfterLinkEdit(Arch),
    UnsignedSlice(Arch),
    TeamsDiffer,
    /// A blob of the signature, such as the entitlements, is missing or does not match its hash.
    StaleBlob(Arch),
    /// The code has no Team ID, but its launch constraint requires one.
    NeedsTeam(Arch),
    /// The file was signed as the main executable of a bundle, but is no longer one.
    SignsAbsentSeal,
    Attribute(ForbiddenAttribute),
}

/// An extended attribute that `codesign` rejects, because no signature covers its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForbiddenAttribute {
    FinderInfo,
    ResourceFork,
}

impl ForbiddenAttribute {
    pub const ALL: [Self; 2] = [Self::FinderInfo, Self::ResourceFork];

    pub fn name(self) -> &'static str {
        match self {
            Self::FinderInfo => "com.apple.FinderInfo",
            Self::ResourceFork => "com.apple.ResourceFork",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    Changed,
    /// Nested code is unsigned or has a different signature.
    OtherCode,
    Added,
    Missing,
}

/// A problem with one path in a bundle's layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayoutProblem {
    /// The file is in a location that no seal covers.
    OutsideSeal,
    NotALink,
    NotADirectory,
    NotAPlainFile,
    /// A symlink at the top of a framework does not point to its counterpart in `Versions/Current`.
    NotToCurrentVersion,
    /// `Versions/Current` is missing, or does not name a sibling directory.
    NoCurrentVersion,
    /// A symlink is dangling, or points outside the bundle.
    LinkLeadsOut,
    /// A symlink points to a file that the seal omits.
    LinkToUnsealed,
    /// The bundle's `Info.plist` or executable is missing or is not a regular file.
    NoMainFile,
    NoInfo,
    /// `Info.plist` is not a valid property list.
    DamagedInfo,
    Attribute(ForbiddenAttribute),
}

/// Why a bundle cannot be sealed.
#[derive(Clone, Debug, PartialEq)]
pub enum SealObstacle {
    /// `codesign` would treat this directory as a bundle, but it is not laid out as one.
    NotABundle(Name),
    /// A bundle, and the problems with its layout.
    Malformed(Name, Vec<(Name, LayoutProblem)>),
    /// A flaw that remains after the file is signed again.
    Rejected(Name, StrictError),
    /// This file's name is not text that a seal can hold.
    NameNotText(Name),
    /// This file was modified after signing, and `--resign` was not given.
    DamagedCode(Name),
    /// This platform does not run ad-hoc signed code.
    NeedsProfile(Platform),
    /// Replacing the certificate with an ad-hoc signature would cause this obstacle.
    WithoutCertificate(Box<Obstacle>),
}
