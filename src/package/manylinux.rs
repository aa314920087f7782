//! The manylinux and musllinux policies (PEP 600, PEP 656): what a Linux wheel may expect of the
//! system.
//!
//! A *policy* is named after a glibc version, as in `manylinux_2_17`. It lists the libraries that a
//! wheel may use without bundling them, and the highest symbol version allowed in each *family*,
//! such as `GLIBCXX`. The data is in `manylinux.tsv`, which is generated from auditwheel's.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{LibraryName, cuda};
use crate::loader::Loader;
use crate::model::elf::split_version;
use crate::model::{Arch, Name, Runtime, Version};

/// The architectures that have policies, as tags spell them.
pub const ARCHS: [(&str, Arch); 9] = [
    ("x86_64", Arch::X86_64),
    ("i686", Arch::I386),
    ("aarch64", Arch::Arm64),
    ("armv7l", Arch::ARM),
    ("ppc64le", Arch::Ppc64Le),
    ("ppc64", Arch::PPC64),
    ("s390x", Arch::S390X),
    ("riscv64", Arch::RISCV64),
    ("loongarch64", Arch::LOONGARCH64),
];

/// The first musllinux policy.
pub const FIRST_MUSL: Version = Version::new(1, 1);
const ZLIB: &str = "libz.so.1";
/// The libraries that a C++ program loads besides the C library.
pub(super) const CXX_RUNTIME: [&str; 2] = ["libstdc++.so.6", "libgcc_s.so.1"];

/// A line of `manylinux.tsv`, such as `library 2.5 libGL.so.1 libX11.so.6`, without its first word.
struct Row {
    /// A version of the C library. `None` for `-`, which means that no version qualifies.
    release: Option<Version>,
    words: std::str::SplitWhitespace<'static>,
}

fn rows(first_word: &str) -> impl Iterator<Item = Row> {
    let lines = include_str!("manylinux.tsv").lines();
    lines.filter_map(move |line| {
        let rest = line.strip_prefix(first_word)?.strip_prefix('\t')?;
        let mut words = rest.split_whitespace();
        let release = words.next()?.parse().ok();
        Some(Row { release, words })
    })
}

/// Maps a library or symbol to the first version of the C library with which a wheel may use it.
type AllowedSince = HashMap<&'static [u8], Option<Version>>;

fn allowed_since(rows: impl IntoIterator<Item = Row>) -> AllowedSince {
    rows.into_iter()
        .flat_map(|row| row.words.map(move |word| (word.as_bytes(), row.release)))
        .collect()
}

/// The libraries that some manylinux policy allows.
pub(super) static LIBRARIES: LazyLock<AllowedSince> =
    LazyLock::new(|| allowed_since(rows("library")));
/// The symbols that were added to musl after its first policy.
pub(super) static MUSL_SYMBOLS: LazyLock<AllowedSince> =
    LazyLock::new(|| allowed_since(rows("musl")));

/// The symbols that a wheel must not use although their library, one of `libraries`, is allowed.
pub(super) fn forbidden_symbols(runtime: Runtime, libraries: &[&Name]) -> AllowedSince {
    allowed_since(rows("forbidden").filter_map(|mut row| {
        let library = row.words.next()?;
        // The row's release is glibc's, so for musl only the rows without one apply.
        let applies = runtime == Runtime::Glibc || row.release.is_none();
        (applies && libraries.iter().any(|name| **name == library)).then_some(row)
    }))
}

/// For each architecture, the policies, oldest first.
static POLICIES: LazyLock<HashMap<Arch, Vec<Policy>>> = LazyLock::new(|| {
    HashMap::from_iter(ARCHS.map(|(name, arch)| (arch, rows(name).map(Policy::parse).collect())))
});

struct Policy {
    /// The glibc version in its name.
    release: Version,
    /// The families whose limit is higher than in the previous policy, each with its highest
    /// allowed version.
    raised_limits: Vec<(&'static [u8], Vec<u32>)>,
}

impl Policy {
    fn parse(Row { release, words }: Row) -> Self {
        Self {
            release: release.expect("a release in each row"),
            raised_limits: words.map(|word| split_version(word.as_bytes())).collect(),
        }
    }
}

/// How tags spell an architecture. `None` if it has no policies.
pub(super) fn arch_name(arch: Arch) -> Option<&'static str> {
    let (name, _) = ARCHS.iter().find(|(_, listed)| *listed == arch)?;
    Some(name)
}

fn policies(arch: Arch) -> &'static [Policy] {
    POLICIES.get(&arch).map_or(&[], Vec::as_slice)
}

/// The glibc versions that have a policy, oldest first.
pub fn releases(arch: Arch) -> impl DoubleEndedIterator<Item = Version> {
    policies(arch).iter().map(|policy| policy.release)
}

/// The oldest policy that allows a symbol version.
pub fn first_allowing(arch: Arch, version: &Name) -> Option<Version> {
    let (family, numbers) = split_version(version);
    let policy = policies(arch).iter().find(|policy| {
        let mut limits = policy.raised_limits.iter();
        limits.any(|(limited, highest)| *limited == family && numbers <= *highest)
    })?;
    Some(policy.release)
}

/// The libraries that any Linux machine is assumed to have besides the C library. `libcrypt` is
/// included because it used to be part of glibc.
pub fn usual_libraries() -> &'static [&'static str] {
    static USUAL: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let allowed = rows("library").flat_map(|row| row.words);
        allowed.chain(["libcrypt.so.1"]).collect()
    });
    &USUAL
}

/// Whether some policy lets a wheel use the system's copy of a library.
pub fn allows(loader: &dyn Loader, name: &Name) -> bool {
    loader.is_part_of_runtime(name)
        || match loader.runtime() {
            Runtime::MacOs => false,
            Runtime::Musl => *name == ZLIB,
            Runtime::Glibc => LIBRARIES.contains_key(&**name),
        }
}

/// Whether a library is part of the C or C++ runtime, whose symbols are all versioned under glibc.
pub fn has_symbol_versions(loader: &dyn Loader, name: &Name) -> bool {
    loader.is_part_of_runtime(name) || CXX_RUNTIME.iter().any(|library| name == library)
}

/// Given a system library of this machine, whether every other machine has it too.
pub fn is_on_every_machine(loader: &dyn Loader, name: &Name) -> bool {
    loader.runtime() == Runtime::MacOs || allows(loader, name)
}

/// Whether a library has to match the machine's GPU and kernel, so a copy would not work elsewhere.
pub fn is_graphics_driver(name: &Name) -> bool {
    const STEMS: &str = "libgl libegl libglx libopengl libglesv1 libglesv2 libgldispatch libglapi \
        libvulkan libdrm libgbm";
    let library = LibraryName::parse(name);
    // Vendor libraries add a suffix, as in `libGLX_nvidia`.
    let stem = library.stem.split(|&byte| byte == b'_').next();
    STEMS.split(' ').any(|known| Some(known.as_bytes()) == stem)
        || cuda::is_driver_library(&library)
}

/// For musl's `libc.so`, returns the name that the policy uses. musl's loader accepts both.
pub fn name_in_policy(runtime: Runtime, arch: Arch, name: &Name) -> Option<Name> {
    if runtime != Runtime::Musl || *name != "libc.so" {
        return None;
    }
    let word = match arch {
        Arch::I386 => "x86",
        Arch::ARM => "armv7",
        _ => arch_name(arch)?,
    };
    Some(Name::new(format!("libc.musl-{word}.so.1")))
}
