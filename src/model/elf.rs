//! The facts that only an ELF image has, and what a loader objects to once the files are found.

use std::collections::BTreeMap;

use super::{Attempt, Name, NodeId, Runtime, Version};

#[derive(Debug, Default)]
pub struct Elf {
    pub is_64: bool,
    pub big_endian: bool,
    pub os_abi: u8,
    /// `e_flags`, whose meaning depends on the processor.
    pub processor_flags: u32,
    /// `ET_EXEC`.
    pub fixed_address: bool,
    /// `PT_INTERP`.
    pub interpreter: Option<Name>,
    /// The image's `rpaths` come from `DT_RUNPATH`, which is not inherited, rather than from `DT_RPATH`.
    pub has_runpath: bool,
    /// A `DT_RPATH` that counts for nothing, because there is a `DT_RUNPATH` too.
    pub ignored_rpath: Option<Name>,
    pub flags: Flags,
    /// The `PT_LOAD`s.
    pub segments: Vec<Segment>,
    /// Whether `PT_GNU_STACK` asks for one. `None` without that header.
    pub executable_stack: Option<bool>,
    /// The size of `PT_TLS`.
    pub tls_size: u64,
    /// The level of x86-64 that its notes ask for, if that is above the baseline: 2, 3 or 4.
    pub x86_level: Option<u8>,
    pub version_needs: Vec<VersionNeed>,
    /// With the base entry, which names the file itself.
    pub version_definitions: Vec<SymbolVersion>,
    /// There is a `DT_VERSYM`.
    pub has_symbol_versions: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub pie: bool,
    pub bind_now: bool,
    pub no_default_dirs: bool,
    pub no_dlopen: bool,
    /// There is a `DT_RELR`.
    pub packed_relocations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Among all the program headers, as `readelf -l` counts them.
    pub index: usize,
    pub offset: u64,
    pub address: u64,
    pub align: u64,
}

impl Segment {
    /// Whether address and offset are congruent modulo `align`, by the loader's own arithmetic.
    pub fn agrees_modulo(&self, align: u64) -> bool {
        self.address.wrapping_sub(self.offset) & align.wrapping_sub(1) == 0
    }
}

/// The first musl that applies packed relocations. glibc has a symbol version for them instead.
pub const FIRST_MUSL_WITH_RELR: Version = Version {
    patch: 4,
    ..Version::new(1, 2)
};

/// The smallest page of any machine that glibc runs on.
pub const PAGE_SIZE: u64 = 4096;

/// One `DT_VERNEED` record.
#[derive(Clone, Debug)]
pub struct VersionNeed {
    pub file: Name,
    pub versions: Vec<SymbolVersion>,
}

#[derive(Clone, Debug)]
pub struct SymbolVersion {
    pub name: Name,
    /// What `DT_VERSYM` calls it.
    pub index: u16,
    pub weak: bool,
    pub base: bool,
}

impl Elf {
    /// The versions that a client can ask for.
    pub fn defined_versions(&self) -> impl Iterator<Item = &Name> {
        self.version_definitions
            .iter()
            .filter(|version| !version.base)
            .map(|version| &version.name)
    }
}

/// A version's family and numbers, which sort as releases do: `GLIBC_2.2.5` is `("GLIBC_", [2, 2, 5])`.
pub fn split_version(name: &[u8]) -> (&[u8], Vec<u32>) {
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b"._".contains(byte);
    let tail = name
        .iter()
        .rposition(|byte| !is_numeric(byte))
        .map_or(0, |last| last + 1);
    let start = name[tail..]
        .iter()
        .position(u8::is_ascii_digit)
        .map_or(name.len(), |first| tail + first);
    let parts = name[start..].split(|byte| !byte.is_ascii_digit());
    (
        &name[..start],
        parts
            .filter_map(|part| str::from_utf8(part).ok()?.parse().ok())
            .collect(),
    )
}

/// What only the load itself could know, kept so that the graph can be explained without the target.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// What `$LIB` stands for.
    pub lib: Name,
    /// What `$PLATFORM` stands for.
    pub platform: Name,
    /// How many of the graph's edges belong to the program's start. The rest belong to `dlopen`.
    pub launch_edges: usize,
    /// The loader's words for each edge that failed.
    pub failures: BTreeMap<usize, String>,
}

/// Something that the loader objects to in an image that it has found.
#[derive(Clone, Debug)]
pub struct Objection {
    pub image: NodeId,
    pub kind: ObjectionKind,
    /// The target's loader refuses the image. Otherwise only another loader, or another order of loading, would.
    pub fatal: bool,
    pub loader_message: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ObjectionKind {
    /// A version need names a file that no `DT_NEEDED` entry loads under that name.
    OrphanedNeed {
        need: VersionNeed,
        /// What has loaded it anyway, as the path of the library.
        loaded: Option<Name>,
        /// What the loader would try if the entry were there.
        search: Vec<Attempt>,
    },
    MissingVersions(MissingVersions),
    Misaligned {
        /// Worst first.
        segments: Vec<(Segment, Misalignment)>,
        /// The last release of the loader that holds a segment to its `p_align`.
        last_strict_release: Version,
    },
    ExecutableStack {
        request: StackRequest,
        refused_from: Version,
        /// The variable and value with which the loader would allow it.
        allowing: Option<(&'static str, Name)>,
    },
    StaticTls {
        /// The bytes that all the opened libraries need, and those set aside for them.
        total: u64,
        reserve: u64,
        largest: NodeId,
    },
    /// The loader leaves them out, and the code crashes.
    PackedRelocations,
    /// The kernel cannot use the program's `PT_INTERP`.
    Interpreter {
        attempt: Attempt,
        /// The target's own loader of that kind, for this architecture.
        standard: Option<Name>,
        /// The file is there, but only says that the system runs no such program.
        is_stub: bool,
        /// The only C library that the target has, if it is not the program's.
        other_libc: Option<Runtime>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackRequest {
    Flag,
    NoHeader,
}

#[derive(Clone, Debug)]
pub struct MissingVersions {
    /// The library as the version need names it.
    pub file: Name,
    pub library: Name,
    pub missing: Vec<Name>,
    /// Empty when the library has no versions at all.
    pub present: Vec<Name>,
    /// The release that was asked for, if that decided and not the library on the target.
    pub by_release: Option<Version>,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misalignment {
    /// Address and offset disagree within a page, so nothing can map the segment.
    WithinPage,
    /// `p_align` is not a multiple of the page size.
    SmallAlign,
    /// Address and offset agree modulo the page size, but not modulo `p_align`.
    WithinAlign,
}

impl Misalignment {
    pub fn of(segment: &Segment) -> Option<Self> {
        if !segment.agrees_modulo(PAGE_SIZE) {
            Some(Self::WithinPage)
        } else if !segment.align.is_multiple_of(PAGE_SIZE) {
            Some(Self::SmallAlign)
        } else {
            (!segment.agrees_modulo(segment.align)).then_some(Self::WithinAlign)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_number_within_a_family() {
        assert_eq!(
            split_version(b"GLIBC_2.2.5"),
            (&b"GLIBC_"[..], vec![2, 2, 5])
        );
        assert_eq!(
            split_version(b"OPENSSL_1_1_0"),
            (&b"OPENSSL_"[..], vec![1, 1, 0])
        );
        assert_eq!(
            split_version(b"GLIBC_PRIVATE"),
            (&b"GLIBC_PRIVATE"[..], vec![])
        );
        assert!(split_version(b"GLIBCXX_3.4.9") < split_version(b"GLIBCXX_3.4.30"));
    }
}
