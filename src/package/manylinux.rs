//! The manylinux and musllinux policies (PEP 600, PEP 656): what a Linux wheel may expect of the
//! system.
//!
//! A *policy* is named after a glibc version, as in `manylinux_2_17`. It lists the libraries that a
//! wheel may use without bundling them, and the highest symbol version allowed in each *family*,
//! such as `GLIBCXX`. The data is in `manylinux.tsv`, which is generated from auditwheel's.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{LibraryName, RequiredFeature, cuda};
use crate::loader::Loader;
use crate::model::elf::{FIRST_MUSL_WITH_RELR, split_version};
use crate::model::{Arch, Image, Kind, Name, Runtime, SystemFeature, Version};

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

/// The families of symbol versions that the policies limit.
const LIMITED_FAMILIES: [&str; 6] = [
    "GLIBC_",
    "GLIBCXX_",
    "CXXABI_",
    "GCC_",
    "LIBATOMIC_",
    "ZLIB_",
];

/// Prefixes of symbols that only some builds of Python export.
const PYTHON_BUILD_SYMBOLS: [&str; 2] = ["PyFPE_jbuf", "PyUnicodeUCS2_"];

type Words = std::str::SplitWhitespace<'static>;

/// For each row of `manylinux.tsv` whose first column is `kind`: its version, and the words after
/// it.
fn rows(kind: &str) -> impl Iterator<Item = (Option<Version>, Words)> {
    let lines = include_str!("manylinux.tsv").lines();
    lines.filter_map(move |line| {
        let rest = line.strip_prefix(kind)?.strip_prefix('\t')?;
        let mut words = rest.split_whitespace();
        Some((words.next()?.parse().ok(), words))
    })
}

/// Maps each word to the version of its row.
fn by_word(
    rows: impl Iterator<Item = (Option<Version>, Words)>,
) -> HashMap<&'static [u8], Option<Version>> {
    rows.flat_map(|(release, words)| words.map(move |word| (word.as_bytes(), release)))
        .collect()
}

/// For each allowed library, the first policy that allows it.
static LIBRARIES: LazyLock<HashMap<&[u8], Option<Version>>> =
    LazyLock::new(|| by_word(rows("library")));
/// For each symbol that was added to musl, the first version that has it.
static MUSL_SYMBOLS: LazyLock<HashMap<&[u8], Option<Version>>> =
    LazyLock::new(|| by_word(rows("musl")));

/// For each architecture, the policies, oldest first.
static POLICIES: LazyLock<HashMap<Arch, Vec<ManylinuxPolicy>>> = LazyLock::new(|| {
    ARCHS
        .iter()
        .map(|(word, arch)| (*arch, rows(word).map(ManylinuxPolicy::from_row).collect()))
        .collect()
});

struct ManylinuxPolicy {
    /// The glibc version in its name.
    release: Version,
    /// The families whose limit is higher than in the previous policy, each with its highest
    /// allowed version.
    raised_limits: Vec<(&'static [u8], Vec<u32>)>,
}

impl ManylinuxPolicy {
    fn from_row((release, words): (Option<Version>, Words)) -> Self {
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

fn policies(arch: Arch) -> &'static [ManylinuxPolicy] {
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
        let mut raised_limits = policy.raised_limits.iter();
        raised_limits
            .any(|(limited_family, highest)| *limited_family == family && numbers <= *highest)
    })?;
    Some(policy.release)
}

/// The libraries that any Linux machine is assumed to have besides the C library. `libcrypt` is
/// included because it used to be part of glibc.
pub fn usual_libraries() -> &'static [&'static str] {
    static USUAL: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let allowed = rows("library").flat_map(|(_, names)| names);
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
    const STEMS: &str = "libgl libegl libglx libopengl libglesv1 libglesv2 libgldispatch libglapi libvulkan libdrm libgbm";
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

/// Returns the symbol versions that an image requires from the system's libraries, under glibc.
/// `ships` says whether the package has its own copy of a library.
pub(super) fn version_needs(
    loader: &dyn Loader,
    image: &Image,
    ships: &dyn Fn(&Name) -> bool,
) -> Vec<RequiredFeature> {
    let oldest_policy = releases(image.arch).next();
    let mut needs = Vec::new();
    for need in image.elf().iter().flat_map(|elf| &elf.version_needs) {
        if !allows(loader, &need.file) || ships(&need.file) {
            continue;
        }
        for version in need.versions.iter().filter(|version| !version.weak) {
            let name = &version.name;
            let since = match loader.release_of(name) {
                // `GLIBC_2.2.5` has a third number, which `release` may lack.
                Some(release) => Some(Version {
                    patch: split_version(name).1.get(2).copied().unwrap_or(0),
                    ..release
                }),
                None if !name.starts_with_any(&LIMITED_FAMILIES) => continue,
                // glibc's own statically linked code calls into ld.so.
                None if *name == "GLIBC_PRIVATE" && need.file.starts_with(b"ld") => continue,
                None => match first_allowing(image.arch, name) {
                    // A version that even the oldest policy allows is no constraint.
                    first if first == oldest_policy => continue,
                    first => first,
                },
            };
            needs.push(RequiredFeature {
                demand: SystemFeature::SymbolVersion(name.clone()),
                since,
            });
        }
    }
    needs
}

/// Returns the symbols and relocations that an image requires and old musl versions do not have.
/// musl has no symbol versions to go by.
pub(super) fn musl_needs(image: &Image, imports: &[&Name]) -> Vec<RequiredFeature> {
    let mut needs = Vec::new();
    for &name in imports {
        if let Some(&since) = MUSL_SYMBOLS.get(&**name) {
            let demand = SystemFeature::Symbol(name.clone());
            needs.push(RequiredFeature { demand, since });
        }
    }
    if image.elf().is_some_and(|elf| elf.flags.packed_relocations) {
        needs.push(RequiredFeature {
            demand: SystemFeature::PackedRelocations,
            since: Some(FIRST_MUSL_WITH_RELR),
        });
    }
    needs
}

/// Returns the other things that policies limit: forbidden symbols, libraries that only newer
/// policies allow, the x86-64 level and the ARM float ABI.
pub(super) fn other_needs(
    runtime: Runtime,
    image: &Image,
    imports: &[&Name],
    ships: &dyn Fn(&Name) -> bool,
) -> Vec<RequiredFeature> {
    let libraries = Vec::from_iter(image.dependency_names().filter(|name| !ships(name)));
    // Each forbidden symbol of those libraries, with the first policy that allows it, if any.
    let mut forbidden = HashMap::default();
    // The version in a `forbidden` row is a glibc policy, so for musl only rows without one apply.
    for (until, mut words) in rows("forbidden") {
        if (runtime == Runtime::Glibc || until.is_none())
            && let Some(library) = words.next()
            && libraries.iter().any(|name| **name == library)
        {
            forbidden.extend(words.map(|word| (word.as_bytes(), until)));
        }
    }
    let mut needs = Vec::new();
    let mut add = |demand, since| needs.push(RequiredFeature { demand, since });
    for &name in imports {
        if name.starts_with_any(&PYTHON_BUILD_SYMBOLS) {
            add(SystemFeature::Symbol(name.clone()), None);
        } else if let Some(&since) = forbidden.get(&**name) {
            add(SystemFeature::Symbol(name.clone()), since);
        }
    }
    if runtime == Runtime::Glibc {
        for name in libraries {
            if let Some(&since) = LIBRARIES.get(&**name) {
                add(SystemFeature::Library(name.clone()), since);
            }
        }
    }
    if let Some(level) = image.elf().and_then(|elf| elf.x86_level) {
        add(SystemFeature::X86Level(level), None);
    }
    if is_soft_float(image) {
        add(SystemFeature::SoftFloat, None);
    }
    needs
}

/// Whether an image conflicts with `armv7l`, which is the hard-float ABI. A static program calls no
/// library, so it runs under either ABI.
fn is_soft_float(image: &Image) -> bool {
    const EF_ARM_ABI_FLOAT_HARD: u32 = 0x400;
    image.arch == Arch::ARM
        && image.elf().is_some_and(|elf| {
            let is_static = image.kind == Kind::Executable && elf.interpreter.is_none();
            !is_static && elf.processor_flags & EF_ARM_ABI_FLOAT_HARD == 0
        })
}
