//! The rules that depend on glibc's release, on the architecture, or on which C library a file was built for.

use goblin::elf::header::{ELFOSABI_GNU, ELFOSABI_NONE};

use crate::model::elf::split_version;
use crate::model::{Arch, Name, Version};

/// Simulated where the target has no glibc to ask.
pub const DEFAULT_RELEASE: Version = Version::new(2, 39);

/// The last release that holds a segment to its `p_align`; later ones ask only for the page size.
pub const LAST_TO_CHECK_P_ALIGN: Version = Version::new(2, 34);

/// From this release on, `dlopen` no longer makes the stack executable for a library.
pub const FIRST_TO_REFUSE_EXECUTABLE_STACK: Version = Version::new(2, 41);

pub fn checks_p_align(release: Version) -> bool {
    Version {
        patch: 0,
        ..release
    } <= LAST_TO_CHECK_P_ALIGN
}

/// `glibc-hwcaps/x86-64-v3` and its kin.
pub fn searches_glibc_hwcaps(release: Version) -> bool {
    release >= Version::new(2, 33)
}

/// `tls`, `haswell` and their kin.
pub fn searches_legacy_hwcaps(release: Version) -> bool {
    release < Version::new(2, 37)
}

/// Whether `$PLATFORM` may be `haswell` where the kernel says `x86_64`, and `x86_64` is a subdirectory of its own.
pub fn refines_x86_platform(release: Version) -> bool {
    release >= Version::new(2, 26)
}

pub fn refuses_pie_as_library(release: Version) -> bool {
    release >= Version::new(2, 30)
}

/// The release that brought one of glibc's symbol versions.
pub fn release_of(version: &[u8]) -> Option<Version> {
    match split_version(version) {
        (b"GLIBC_ABI_DT_RELR", _) => Some(Version::new(2, 36)),
        (b"GLIBC_", numbers) if numbers.len() >= 2 => Some(Version::new(numbers[0], numbers[1])),
        _ => None,
    }
}

/// Where each ABI's programs expect the loader.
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

/// The default directories of the common distributions, for when there is no `ld.so` to read them from.
pub fn usual_dirs(arch: Arch) -> Vec<Name> {
    let own: &[&str] = match arch {
        Arch::X86_64 => &["lib/x86_64-linux-gnu", "lib64"],
        Arch::Arm64 => &["lib/aarch64-linux-gnu", "lib64"],
        Arch::I386 => &["lib/i386-linux-gnu", "lib32"],
        Arch::Ppc64Le | Arch::OtherElf(_, true) => &["lib64"],
        _ => &[],
    };
    own.iter()
        .chain(&["lib"])
        .flat_map(|lib| ["/", "/usr"].map(|top| Name::from(top).join(lib)))
        .collect()
}

/// Whether an entry of `ld.so.cache` is for this ABI. `None` where only the file itself can tell.
pub fn cache_flags_fit(arch: Arch, flags: u32) -> Option<bool> {
    match arch {
        Arch::X86_64 => Some(flags == 0x0303),
        Arch::Arm64 => Some(flags == 0x0a03),
        Arch::I386 => Some(flags == 1 || flags == 3),
        _ => None,
    }
}

pub const LIBC: &str = "libc.so.6";

pub fn is_loader_name(leaf: &[u8]) -> bool {
    ["ld-linux", "ld64.so.", "ld.so.1", "ld-2.", "ld-lsb"]
        .iter()
        .any(|start| leaf.starts_with(start.as_bytes()))
}

/// The libraries that come with glibc, and so change with its release.
pub fn is_part_of_glibc(name: &Name) -> bool {
    const NAMES: &str = "libc.so.6 libm.so.6 libmvec.so.1 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 \
        libresolv.so.2 libnsl.so.1 libanl.so.1 libBrokenLocale.so.1 libthread_db.so.1";
    is_loader_name(name) || NAMES.split(' ').any(|known| *name == known)
}

pub fn accepts_os_abi(os_abi: u8) -> bool {
    const ARM_AEABI: u8 = 64;
    matches!(os_abi, ELFOSABI_NONE | ELFOSABI_GNU | ARM_AEABI)
}
