//! What Apple's verifier would refuse in a signed bundle or file, and what keeps a bundle from being sealed.

use super::Obstacle;
use crate::model::macho::Platform;
use crate::model::{Arch, Name, Unreadable};

#[derive(Clone, Debug, PartialEq)]
pub enum SealIssue {
    Broken(SealDamage),
    Malformed(Vec<(Name, Misplaced)>),
    /// About one file, apart from any bundle.
    Refused(CodeFlaw),
}

/// Paths count from the sealed directory.
#[derive(Clone, Debug, PartialEq)]
pub enum SealDamage {
    /// The executable says that there is a seal.
    Gone,
    Unreadable(Unreadable),
    /// This main file has no signature that covers the seal.
    NotSignedBy(Name),
    Files(Vec<(Name, Difference)>),
    Obsolete(Weakness),
    /// The main executable, or a nested Mach-O file.
    Code(Name, CodeFlaw),
}

/// Why a seal leaves too much unprotected.
#[derive(Clone, Debug, PartialEq)]
pub enum Weakness {
    FirstVersion,
    /// The pattern of a rule that codesign does not have.
    Omits(Name),
    NoRuleForAll,
}

/// What Apple refuses in a Mach-O file although the hashes of its pages are right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeFlaw {
    /// The table of slices is fat64.
    WideTable,
    GapBefore(Arch),
    DataBefore(Arch),
    DataAfterSlices,
    DataAfterLinkEdit(Arch),
    UnsignedSlice(Arch),
    TeamsDiffer,
    /// A blob of the signature, such as the entitlements, is missing or does not match its hash.
    StaleBlob(Arch),
    /// Code without a team has a launch constraint that demands one.
    NeedsTeam(Arch),
    /// The file was signed as the main executable of a bundle, and now is none.
    SignsAbsentSeal,
    Attribute(ForbiddenAttribute),
}

/// An extended attribute that holds data which no signature covers.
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
    /// Nested code is unsigned, or has another signature.
    OtherCode,
    Added,
    Missing,
}

/// What is wrong with one path of a sealed bundle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misplaced {
    OutsideSeal,
    NotALink,
    NotADirectory,
    NotAPlainFile,
    /// A link at a framework's top does not name its counterpart in the current version.
    NotToCurrentVersion,
    /// `Versions/Current` is missing, or does not name a directory beside it.
    NoCurrentVersion,
    LinkLeadsOut,
    LinkToUnsealed,
    NoMainFile,
    NoInfo,
    DamagedInfo,
    Attribute(ForbiddenAttribute),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SealObstacle {
    NotABundle(Name),
    /// A bundle, and the faults in its layout.
    Malformed(Name, Vec<(Name, Misplaced)>),
    /// A flaw that remains after the file is signed again.
    Refused(Name, CodeFlaw),
    NameNotText(Name),
    DamagedCode(Name),
    NeedsProfile(Platform),
    WithoutCertificate(Box<Obstacle>),
}
