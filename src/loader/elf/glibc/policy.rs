//! The facts about glibc that depend on its release or on the architecture, and the names of its
//! files.

use goblin::elf::header::{ELFOSABI_GNU, ELFOSABI_NONE};

use crate::model::elf::split_version;
use crate::model::{Arch, Name, Version};

/// The release that is simulated if the target has no glibc.
pub const DEFAULT_RELEASE: Version = Version::new(2, 39);

/// The last release that requires a segment to be aligned to its `p_align`. Later releases require
/// only page alignment.
pub const LAST_TO_CHECK_P_ALIGN: Version = Version::new(2, 34);

/// From this release on, `dlopen` no longer makes the stack executable for a library.
pub const FIRST_TO_REJECT_EXECUTABLE_STACK: Version = Version::new(2, 41);

pub fn checks_p_align(release: Version) -> bool {
    Version::new(release.major, release.minor) <= LAST_TO_CHECK_P_ALIGN
}

/// Whether subdirectories such as `glibc-hwcaps/x86-64-v3` are searched.
pub fn searches_glibc_hwcaps(release: Version) -> bool {
    release >= Version::new(2, 33)
}

/// Whether subdirectories such as `tls` and `haswell` are searched.
pub fn searches_legacy_hwcaps(release: Version) -> bool {
    release < Version::new(2, 37)
}

/// Whether `$PLATFORM` can be `haswell` instead of the kernel's `x86_64`. These releases also
/// search `x86_64` as a separate subdirectory.
pub fn refines_x86_platform(release: Version) -> bool {
    release >= Version::new(2, 26)
}

pub fn rejects_pie_as_library(release: Version) -> bool {
    release >= Version::new(2, 30)
}

/// The release that introduced one of glibc's symbol versions, such as 2.34 for `GLIBC_2.34`.
pub fn release_of(version: &[u8]) -> Option<Version> {
    match split_version(version) {
        (b"GLIBC_ABI_DT_RELR", _) => Some(Version::new(2, 36)),
        (b"GLIBC_", numbers) if numbers.len() >= 2 => Some(Version::new(numbers[0], numbers[1])),
        _ => None,
    }
}

/// The paths at which programs for `arch` expect the loader.
pub fn standard_interpreters(arch: Arch) -> &'static [&'static str] {
    match arch {
        Arch::X86_64 => &["/lib64/ld-linux-x86-64.so.2"],
        Arch::Arm64 => &["/lib/ld-linux-aarch64.so.1"],
        Arch::I386 => &["/lib/ld-linux.so.2"],
        _ => &[
            "/lib/ld-linux-armhf.so.3",
            "/lib/ld-linux.so.3",
            "/lib64/ld64.so.2",
            "/lib64/ld64.so.1",
            "/lib/ld64.so.1",
            "/lib/ld.so.1",
            "/lib/ld-linux-riscv64-lp64d.so.1",
            "/lib64/ld-linux-loongarch-lp64d.so.1",
            "/libx32/ld-linux-x32.so.2",
        ],
    }
}

/// The default directories of the common distributions, for a target with no `ld.so` to read them
/// from.
pub fn usual_default_dirs(arch: Arch) -> Vec<Name> {
    let for_arch: &[&str] = match arch {
        Arch::X86_64 => &["lib/x86_64-linux-gnu", "lib64"],
        Arch::Arm64 => &["lib/aarch64-linux-gnu", "lib64"],
        Arch::I386 => &["lib/i386-linux-gnu", "lib32"],
        Arch::Ppc64Le | Arch::OtherElf(_, true) => &["lib64"],
        _ => &[],
    };
    for_arch
        .iter()
        .chain(&["lib"])
        .flat_map(|lib| ["/", "/usr"].map(|top| Name::from(top).join(lib)))
        .collect()
}

/// Whether the flags of an `ld.so.cache` entry match `arch`. `None` if the flags for `arch` are not
/// known, so that the library itself has to be checked.
pub fn cache_flags_match(arch: Arch, flags: u32) -> Option<bool> {
    match arch {
        // The low byte is the kind of library (1: ELF, 3: glibc), and the next one is the ABI.
        Arch::X86_64 => Some(flags == 0x0303),
        Arch::Arm64 => Some(flags == 0x0a03),
        Arch::I386 => Some(flags == 1 || flags == 3),
        _ => None,
    }
}

pub const LIBC: &str = "libc.so.6";

/// Whether a file name is that of glibc's loader, on any architecture.
pub fn is_loader_name(leaf: &[u8]) -> bool {
    ["ld-linux", "ld64.so.", "ld.so.1", "ld-2.", "ld-lsb"]
        .iter()
        .any(|start| leaf.starts_with(start.as_bytes()))
}

/// Whether `name` is the loader or the soname of a library that ships with glibc.
pub fn is_part_of_glibc(name: &Name) -> bool {
    const NAMES: &str = "libc.so.6 libm.so.6 libmvec.so.1 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 \
        libresolv.so.2 libnsl.so.1 libanl.so.1 libBrokenLocale.so.1 libthread_db.so.1";
    is_loader_name(name) || NAMES.split(' ').any(|known| *name == known)
}

/// Whether glibc loads a file with this `EI_OSABI`.
pub fn accepts_os_abi(os_abi: u8) -> bool {
    const ARM_AEABI: u8 = 64;
    matches!(os_abi, ELFOSABI_NONE | ELFOSABI_GNU | ARM_AEABI)
}
