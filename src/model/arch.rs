//! CPU architectures. Apple's name is used where there is one.

use std::fmt;
use std::str::FromStr;

use goblin::elf::header::{EM_ARM, EM_LOONGARCH, EM_PPC64, EM_RISCV, EM_S390, machine_to_str};
use goblin::mach::cputype::{self, CPU_SUBTYPE_ARM64_E, CPU_TYPE_ARM64};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arch {
    /// Called aarch64 in ELF.
    Arm64,
    /// arm64 with pointer authentication.
    Arm64e,
    /// The arm64e variant for the CPUs that were introduced with macOS 27.
    Arm64eX1,
    X86_64,
    /// x86-64 for Haswell and later.
    X86_64h,
    I386,
    /// Little-endian only. The big-endian kind is [`Self::PPC64`].
    Ppc64Le,
    /// Any other Mach-O CPU type and subtype.
    OtherMachO(u32, u32),
    /// Any other ELF `e_machine`, and whether the file is 64-bit.
    OtherElf(u16, bool),
}

impl Arch {
    pub const ARM: Self = Self::OtherElf(EM_ARM, false);
    pub const PPC64: Self = Self::OtherElf(EM_PPC64, true);
    pub const S390X: Self = Self::OtherElf(EM_S390, true);
    pub const RISCV64: Self = Self::OtherElf(EM_RISCV, true);
    pub const LOONGARCH64: Self = Self::OtherElf(EM_LOONGARCH, true);

    pub fn is_arm64(self) -> bool {
        matches!(self, Self::Arm64 | Self::Arm64e | Self::Arm64eX1)
    }

    /// The base architecture: arm64 for arm64e, and x86_64 for x86_64h.
    pub fn family(self) -> Self {
        match self {
            Self::Arm64e | Self::Arm64eX1 => Self::Arm64,
            Self::X86_64h => Self::X86_64,
            other => other,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match *self {
            Self::Arm64 => "arm64",
            Self::Arm64e => "arm64e",
            Self::Arm64eX1 => "arm64e.x1",
            Self::X86_64 => "x86_64",
            Self::X86_64h => "x86_64h",
            Self::I386 => "i386",
            Self::Ppc64Le => "ppc64le",
            Self::S390X => "s390x",
            Self::RISCV64 => "riscv64",
            Self::LOONGARCH64 => "loongarch64",
            // The older, unversioned arm64e ABI differs only in the high byte of the subtype.
            Self::OtherMachO(CPU_TYPE_ARM64, CPU_SUBTYPE_ARM64_E) => "arm64e.old",
            Self::OtherMachO(cpu, sub) => match cputype::get_arch_name_from_types(cpu, sub) {
                Some(name) => name,
                None => return write!(f, "cpu-{cpu:#x}-{sub:#x}"),
            },
            Self::OtherElf(id, _) => return f.write_str(&machine_to_str(id).to_lowercase()),
        })
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "arm64" | "aarch64" => Ok(Self::Arm64),
            "arm64e" => Ok(Self::Arm64e),
            "arm64e.x1" | "arm64e_x1" => Ok(Self::Arm64eX1),
            "x86_64" | "x86-64" | "amd64" => Ok(Self::X86_64),
            "x86_64h" => Ok(Self::X86_64h),
            "i386" | "i686" | "386" => Ok(Self::I386),
            "ppc64le" => Ok(Self::Ppc64Le),
            "ppc64" => Ok(Self::PPC64),
            "s390x" => Ok(Self::S390X),
            "riscv64" => Ok(Self::RISCV64),
            "loongarch64" | "loong64" => Ok(Self::LOONGARCH64),
            "arm" | "armv7l" | "armhf" => Ok(Self::ARM),
            name => match cputype::get_arch_from_flag(name) {
                Some((cpu, subtype)) => Ok(Self::OtherMachO(cpu, subtype)),
                None => Err(format!(
                    "{text:?} is not an architecture, such as arm64, arm64e, x86_64, i386, arm, ppc64le, s390x or riscv64"
                )),
            },
        }
    }
}
