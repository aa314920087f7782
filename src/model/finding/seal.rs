//! What Apple's verifier would refuse in a signed bundle or file, and what keeps a bundle from being sealed.

use super::Obstacle;
use crate::model::macho::Platform;
use crate::model::{Code, Name, Unreadable};

#[derive(Clone, Debug, PartialEq)]
pub enum SealIssue {
    Broken(SealDamage),
    Malformed(Vec<(Name, Misplaced)>),
}

impl SealIssue {
    pub fn code(&self) -> Code {
        Code::BrokenSeal
    }
}

/// Paths count from the sealed folder.
#[derive(Clone, Debug, PartialEq)]
pub enum SealDamage {
    /// The executable says that there is a seal.
    Gone,
    Unreadable(Unreadable),
    /// This main file has no signature that covers the seal.
    NotSignedBy(Name),
    Files(Vec<(Name, Difference)>),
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
    LinkLeadsOut,
    NoMainFile,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SealObstacle {
    NotABundle(Name),
    NameNotText(Name),
    DamagedCode(Name),
    NeedsProfile(Platform),
    WithoutCertificate(Box<Obstacle>),
}
