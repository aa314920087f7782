//! The systems whose loaders are simulated, and those that are not.

use super::{Arch, Format, Version};

/// A loader, and the system libraries that come with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Runtime {
    MacOs,
    Glibc,
    Musl,
}

impl Runtime {
    pub fn is_musl(self) -> bool {
        self == Self::Musl
    }

    /// The first OS version that ran on `arch`. Zero if every version did.
    pub fn first_version_for(self, arch: Arch) -> Version {
        if self == Self::MacOs && arch.is_arm64() {
            Version::new(11, 0)
        } else {
            Version::default()
        }
    }

    /// Whether current OS versions still run `arch`. macOS has dropped PowerPC and 32-bit code.
    pub fn still_runs(self, arch: Arch) -> bool {
        self != Self::MacOs || matches!(arch.family(), Arch::Arm64 | Arch::X86_64)
    }

    pub fn format(self) -> Format {
        match self {
            Self::MacOs => Format::MachO,
            Self::Glibc | Self::Musl => Format::Elf,
        }
    }
}

/// A system whose loader dyldoc does not simulate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForeignSystem {
    Solaris,
    FreeBsd,
    OtherOperatingSystem,
    Android,
    Windows,
    OtherCLibrary,
}

/// Why a process is restricted, which makes the loader ignore its environment variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    Setuid,
    Setgid,
    SetuidOrSetgid,
    /// The program has Linux file capabilities.
    Capabilities,
    RestrictSegment,
    SystemIntegrityProtection,
    HardenedRuntime,
    /// The program's signature has the `CS_RESTRICT` flag.
    SignedAsRestricted,
}

impl Restriction {
    /// Whether the process has more privileges than its user.
    pub fn is_privilege(self) -> bool {
        use Restriction::*;
        matches!(self, Setuid | Setgid | SetuidOrSetgid | Capabilities)
    }
}
