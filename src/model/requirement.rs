//! The minimum system that files require, and the systems that a package claims to support.

use super::macho::Platform;
use super::{Arch, Name, Runtime, Version};

/// A feature that a file needs and that not every system has.
#[derive(Clone, Debug, PartialEq)]
pub enum SystemFeature {
    /// The minimum OS version that the file was built with.
    BuildVersion,
    SymbolVersion(Name),
    Library(Name),
    Symbol(Name),
    /// An x86-64 microarchitecture level above the baseline.
    X86Level(u8),
    /// Support for `DT_RELR`.
    PackedRelocations,
    /// The calling convention of 32-bit Arm systems without floating-point registers, like ARMv5.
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
    /// A file that needs this version.
    pub image: Name,
    /// How many files need this version, including `image`.
    pub files: usize,
    /// Why `image` needs it.
    pub demand: SystemFeature,
    pub x86_level: Option<u8>,
}

/// A class of machines, as one platform tag of a wheel describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct System {
    pub runtime: Runtime,
    pub arch: Arch,
    /// The minimum OS or C library version. `None` if the tag names only the format and the
    /// architecture, as `linux_x86_64` does.
    pub oldest: Option<Version>,
}

impl System {
    /// Whether `self` has the architecture and runtime of `other`, whatever the versions. The
    /// runtime is ignored if `other` has no version, as with the tag `linux_x86_64`.
    pub fn has_arch_and_runtime_of(&self, other: &Self) -> bool {
        self.arch == other.arch && (self.runtime == other.runtime || other.oldest.is_none())
    }
}
