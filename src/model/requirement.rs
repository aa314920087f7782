//! What files ask of a system, and the systems that a package says it runs on.

use super::macho::Platform;
use super::{Arch, Name, Runtime, Version};

/// One thing in a file that not every system can give.
#[derive(Clone, Debug, PartialEq)]
pub enum Demand {
    /// The minimum OS that it was built with.
    BuildVersion,
    SymbolVersion(Name),
    Library(Name),
    Symbol(Name),
    X86Level(u8),
    PackedRelocations,
    /// The calling convention of ARMv5 and other 32-bit Arm systems without floating-point registers.
    SoftFloat,
}

/// The oldest system that runs all the files of one architecture.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub arch: Arch,
    pub runtime: Runtime,
    /// Mach-O only.
    pub platform: Option<Platform>,
    pub version: Version,
    /// The file that sets it, and by what.
    pub image: Name,
    /// How many files need this version, that one included.
    pub files: usize,
    pub demand: Demand,
    pub x86_level: Option<u8>,
}

/// A kind of machine, as one platform tag of a wheel names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct System {
    pub runtime: Runtime,
    pub arch: Arch,
    /// `None` promises only the format and the architecture, as `linux_x86_64` does.
    pub oldest: Option<Version>,
}

impl System {
    /// Whether it has the architecture of `kind`, and its C library or operating system if that names a release.
    pub fn is_of_kind(&self, kind: &Self) -> bool {
        self.arch == kind.arch && (self.runtime == kind.runtime || kind.oldest.is_none())
    }
}
