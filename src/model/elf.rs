//! The information that only an ELF image has, and the problems that an ELF loader can find in an
//! image after locating it. The *target* is the machine whose loader is simulated.

use std::collections::BTreeMap;

use super::{Attempt, Name, NodeId, Runtime, Version};

#[derive(Debug, Default)]
pub struct Elf {
    pub is_64: bool,
    pub big_endian: bool,
    pub os_abi: u8,
    /// `e_flags`, whose meaning depends on the processor.
    pub processor_flags: u32,
    /// The file is `ET_EXEC`, so it is not position-independent.
    pub fixed_address: bool,
    /// `PT_INTERP`.
    pub interpreter: Option<Name>,
    /// The image's `rpaths` come from `DT_RUNPATH`, which unlike `DT_RPATH` is not inherited.
    pub has_runpath: bool,
    /// A `DT_RPATH` that the loader ignores because there is also a `DT_RUNPATH`.
    pub ignored_rpath: Option<Name>,
    pub flags: Flags,
    /// The `PT_LOAD` segments.
    pub segments: Vec<LoadSegment>,
    /// Whether `PT_GNU_STACK` requests an executable stack. `None` if there is no such header.
    pub executable_stack: Option<bool>,
    /// The size of `PT_TLS`.
    pub tls_size: u64,
    /// The x86-64 microarchitecture level that its notes require, if above the baseline: 2, 3 or 4.
    pub x86_level: Option<u8>,
    /// The symbol versions that it requires from other libraries.
    pub version_needs: Vec<VersionNeed>,
    /// The symbol versions that it defines, including the base entry, which names the file itself.
    pub version_definitions: Vec<SymbolVersion>,
    /// There is a `DT_VERSYM`.
    pub has_symbol_versions: bool,
}

/// Flags from the dynamic section.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub pie: bool,
    pub bind_now: bool,
    /// `DF_1_NODEFLIB`.
    pub no_default_dirs: bool,
    /// `DF_1_NOOPEN`.
    pub no_dlopen: bool,
    /// There is a `DT_RELR`.
    pub packed_relocations: bool,
}

/// A `PT_LOAD` program header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadSegment {
    /// Its index among all program headers, as `readelf -l` counts them.
    pub index: usize,
    pub offset: u64,
    pub address: u64,
    pub align: u64,
}

impl LoadSegment {
    /// Whether address and offset are congruent modulo `align`, computed as the loader does.
    pub fn agrees_modulo(&self, align: u64) -> bool {
        self.address.wrapping_sub(self.offset) & align.wrapping_sub(1) == 0
    }
}

/// The first musl version that applies packed relocations. For glibc, a symbol version marks this
/// requirement instead.
pub const FIRST_MUSL_WITH_RELR: Version = Version {
    patch: 4,
    ..Version::new(1, 2)
};

/// The smallest page size of any machine that glibc runs on.
pub const PAGE_SIZE: u64 = 4096;

/// One `DT_VERNEED` record: the symbol versions that are required from one library.
#[derive(Clone, Debug)]
pub struct VersionNeed {
    pub file: Name,
    pub versions: Vec<SymbolVersion>,
}

#[derive(Clone, Debug)]
pub struct SymbolVersion {
    pub name: Name,
    /// The number by which `DT_VERSYM` refers to it.
    pub index: u16,
    pub weak: bool,
    /// `VER_FLG_BASE`: this entry names the file itself.
    pub base: bool,
}

impl Elf {
    /// The versions that a client can require.
    pub fn defined_versions(&self) -> impl Iterator<Item = &Name> {
        let definitions = self.version_definitions.iter();
        definitions.filter(|it| !it.base).map(|it| &it.name)
    }
}

/// Splits a symbol version into its prefix and numbers, so that versions sort in release order.
/// `GLIBC_2.2.5` gives `("GLIBC_", [2, 2, 5])`.
pub fn split_version(name: &[u8]) -> (&[u8], Vec<u32>) {
    // The numbers start at the first digit after the last letter.
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b"._".contains(byte);
    let last_letter = name.iter().rposition(|byte| !is_numeric(byte));
    let tail = last_letter.map_or(0, |last| last + 1);
    let first_digit = (tail..name.len()).find(|&at| name[at].is_ascii_digit());
    let (prefix, digits) = name.split_at(first_digit.unwrap_or(name.len()));
    let parts = digits.split(|byte| !byte.is_ascii_digit());
    let numbers = parts.filter_map(|part| str::from_utf8(part).ok()?.parse().ok());
    (prefix, numbers.collect())
}

/// Values from an ELF load, kept so that it can be explained without access to the target.
#[derive(Clone, Debug, Default)]
pub struct LoadInfo {
    /// The expansion of `$LIB`.
    pub lib: Name,
    /// The expansion of `$PLATFORM`.
    pub platform: Name,
    /// How many of the graph's edges belong to program startup. The rest belong to `dlopen`.
    pub launch_edges: usize,
    /// The real loader's error message for each failed edge, by the edge's index.
    pub failures: BTreeMap<usize, String>,
}

/// A problem in an image that the loader has located.
#[derive(Clone, Debug)]
pub struct ImageProblem {
    pub image: NodeId,
    pub kind: ImageProblemKind,
    /// The target's loader rejects the image. If false, only another version or load order would.
    pub fatal: bool,
    pub loader_message: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ImageProblemKind {
    /// A required symbol version names a library that no `DT_NEEDED` entry loads under that name.
    OrphanedNeed {
        need: VersionNeed,
        /// The library's path, if something else has loaded it anyway.
        loaded: Option<Name>,
        /// The paths that the loader would try if the `DT_NEEDED` entry existed.
        search: Vec<Attempt>,
    },
    MissingVersions(MissingVersions),
    Misaligned {
        /// Worst first.
        segments: Vec<(LoadSegment, Misalignment)>,
        /// The last loader version that enforces a segment's `p_align`.
        last_strict_release: Version,
    },
    ExecutableStack {
        request: StackRequest,
        /// The first glibc version whose `dlopen` rejects the request.
        rejected_from: Version,
        /// The environment variable and value that would make the loader allow it.
        allowing: Option<(&'static str, Name)>,
    },
    /// The opened libraries need more static TLS than the loader has reserved.
    StaticTls {
        /// The bytes that all the opened libraries need.
        total: u64,
        /// The bytes that are reserved for them.
        reserve: u64,
        /// The library that needs the most.
        largest: NodeId,
    },
    /// The loader ignores `DT_RELR`, so the code crashes.
    PackedRelocations,
    /// The kernel cannot use the program's `PT_INTERP`.
    Interpreter {
        attempt: Attempt,
        /// The target's own loader for this C library and architecture.
        standard: Option<Name>,
        /// The file exists but only prints an error, as on NixOS.
        is_stub: bool,
        /// The only C library that the target has, if it is not the program's.
        other_libc: Option<Runtime>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackRequest {
    /// `PT_GNU_STACK` has the executable flag.
    Flag,
    /// There is no `PT_GNU_STACK`, which on x86 implies an executable stack.
    NoHeader,
}

/// Symbol versions that a client requires and a library does not define.
#[derive(Clone, Debug)]
pub struct MissingVersions {
    /// The library's name in the `DT_VERNEED` record.
    pub file: Name,
    /// The path of the library that was loaded.
    pub library: Name,
    pub missing: Vec<Name>,
    /// The versions that the library defines. Empty if it has no symbol versions.
    pub present: Vec<Name>,
    /// The `--glibc` version, if that decided the result instead of the library on the target.
    pub by_release: Option<Version>,
}

/// How a segment is misaligned, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misalignment {
    /// Address and offset differ modulo the page size, so no loader can map the segment.
    OffsetBreaksPageSize,
    /// `p_align` is not a multiple of the page size.
    SmallAlign,
    /// Address and offset agree modulo the page size, but not modulo `p_align`.
    OffsetBreaksAlign,
}

impl Misalignment {
    pub fn of(segment: &LoadSegment) -> Option<Self> {
        if !segment.agrees_modulo(PAGE_SIZE) {
            Some(Self::OffsetBreaksPageSize)
        } else if !segment.align.is_multiple_of(PAGE_SIZE) {
            Some(Self::SmallAlign)
        } else {
            (!segment.agrees_modulo(segment.align)).then_some(Self::OffsetBreaksAlign)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_number_within_a_family() {
        for (name, prefix, numbers) in [
            ("GLIBC_2.2.5", "GLIBC_", vec![2, 2, 5]),
            ("OPENSSL_1_1_0", "OPENSSL_", vec![1, 1, 0]),
            ("GLIBC_PRIVATE", "GLIBC_PRIVATE", vec![]),
        ] {
            assert_eq!(split_version(name.as_bytes()), (prefix.as_bytes(), numbers));
        }
        assert!(split_version(b"GLIBCXX_3.4.9") < split_version(b"GLIBCXX_3.4.30"));
    }
}
