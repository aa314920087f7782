//! What a Linux package may expect of every machine: the manylinux and musllinux policies, from `manylinux.tsv`.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{LibraryName, Need, cuda};
use crate::loader::Loader;
use crate::model::elf::{FIRST_MUSL_WITH_RELR, VersionNeed, split_version};
use crate::model::{Arch, Demand, Image, Kind, Name, Runtime, Version};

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

/// The first policy for musl.
pub const FIRST_MUSL: Version = Version::new(1, 1);
const ZLIB: &str = "libz.so.1";

/// The policies limit the symbol versions that start with these.
const LIMITED: [&str; 6] = [
    "GLIBC_",
    "GLIBCXX_",
    "CXXABI_",
    "GCC_",
    "LIBATOMIC_",
    "ZLIB_",
];

/// Only some builds of Python have the symbols that start with these.
const PYTHON_BUILD_SYMBOLS: [&str; 2] = ["PyFPE_jbuf", "PyUnicodeUCS2_"];

type Words = std::str::SplitWhitespace<'static>;

/// The release and the words of each row of one kind.
fn rows(kind: &str) -> impl Iterator<Item = (Option<Version>, Words)> {
    include_str!("manylinux.tsv")
        .lines()
        .filter_map(move |line| {
            let mut words = line
                .strip_prefix(kind)?
                .strip_prefix('\t')?
                .split_whitespace();
            Some((words.next()?.parse().ok(), words))
        })
}

fn by_word(
    rows: impl Iterator<Item = (Option<Version>, Words)>,
) -> HashMap<&'static [u8], Option<Version>> {
    rows.flat_map(|(release, words)| words.map(move |word| (word.as_bytes(), release)))
        .collect()
}

static LIBRARIES: LazyLock<HashMap<&[u8], Option<Version>>> =
    LazyLock::new(|| by_word(rows("library")));
static MUSL_SYMBOLS: LazyLock<HashMap<&[u8], Option<Version>>> =
    LazyLock::new(|| by_word(rows("musl")));

/// For each architecture, the policies from the oldest on.
static POLICIES: LazyLock<HashMap<Arch, Vec<Policy>>> = LazyLock::new(|| {
    let policy = |(release, words): (Option<Version>, Words)| Policy {
        release: release.expect("a release in each row"),
        raised: words.map(|word| split_version(word.as_bytes())).collect(),
    };
    ARCHS
        .iter()
        .map(|(word, arch)| (*arch, rows(word).map(policy).collect()))
        .collect()
});

struct Policy {
    release: Version,
    /// The families of symbol versions whose ceilings are higher than in the policy before.
    raised: Vec<(&'static [u8], Vec<u32>)>,
}

fn policies(arch: Arch) -> &'static [Policy] {
    POLICIES.get(&arch).map_or(&[], Vec::as_slice)
}

/// The releases of glibc that have a policy, oldest first.
pub fn releases(arch: Arch) -> impl DoubleEndedIterator<Item = Version> {
    policies(arch).iter().map(|policy| policy.release)
}

/// The first policy whose ceilings admit a symbol version.
pub fn first_admitting(arch: Arch, version: &Name) -> Option<Version> {
    let (family, numbers) = split_version(version);
    let admits = |policy: &&Policy| {
        policy
            .raised
            .iter()
            .any(|(own, ceiling)| *own == family && numbers <= *ceiling)
    };
    policies(arch)
        .iter()
        .find(admits)
        .map(|policy| policy.release)
}

/// What a Linux machine is taken to have besides the C library. glibc used to hold `libcrypt`.
pub fn usual_libraries() -> &'static [&'static str] {
    static USUAL: LazyLock<Vec<&str>> = LazyLock::new(|| {
        rows("library")
            .flat_map(|(_, names)| names)
            .chain(["libcrypt.so.1"])
            .collect()
    });
    &USUAL
}

/// Whether some policy leaves a library to the system.
pub fn allows(loader: &dyn Loader, name: &Name) -> bool {
    loader.is_part_of_runtime(name)
        || match loader.runtime() {
            Runtime::MacOs => false,
            Runtime::Musl => *name == ZLIB,
            Runtime::Glibc => LIBRARIES.contains_key(&**name),
        }
}

/// Whether a library is a part of the C or C++ runtime, all of whose symbols have versions under glibc.
pub fn has_symbol_versions(loader: &dyn Loader, name: &Name) -> bool {
    loader.is_part_of_runtime(name)
        || ["libstdc++.so.6", "libgcc_s.so.1"]
            .iter()
            .any(|own| name == own)
}

/// Whether every machine has a library that this one has among its system's.
pub fn is_on_every_machine(loader: &dyn Loader, name: &Name) -> bool {
    loader.runtime() == Runtime::MacOs || allows(loader, name)
}

/// Whether a library has to match the machine's graphics card and kernel, so that a copy would not work elsewhere.
pub fn is_graphics_driver(name: &Name) -> bool {
    const STEMS: &str = "libgl libegl libglx libopengl libglesv1 libglesv2 libgldispatch libglapi libvulkan libdrm libgbm";
    let library = LibraryName::parse(name);
    // Each vendor's part has its name after an underscore.
    let stem = library.stem.split(|&byte| byte == b'_').next();
    STEMS.split(' ').any(|known| Some(known.as_bytes()) == stem) || cuda::is_of_driver(&library)
}

/// The name under which the policy knows a library, if a file calls it otherwise. musl answers to both.
pub fn policys_name(runtime: Runtime, arch: Arch, name: &Name) -> Option<Name> {
    if runtime != Runtime::Musl || *name != "libc.so" {
        return None;
    }
    let word = match arch {
        Arch::I386 => "x86",
        Arch::ARM => "armv7",
        _ => ARCHS.iter().find(|(_, own)| *own == arch)?.0,
    };
    Some(Name::new(format!("libc.musl-{word}.so.1")))
}

/// The symbol versions that a file needs of a system with glibc. `ships` tells the libraries that come with the file.
pub(super) fn version_needs(
    loader: &dyn Loader,
    image: &Image,
    ships: &dyn Fn(&Name) -> bool,
) -> Vec<Need> {
    let is_systems = |need: &&VersionNeed| allows(loader, &need.file) && !ships(&need.file);
    let oldest_policy = releases(image.arch).next();
    let mut needs = Vec::new();
    for need in image
        .elf()
        .iter()
        .flat_map(|elf| &elf.version_needs)
        .filter(is_systems)
    {
        for version in need.versions.iter().filter(|version| !version.weak) {
            let name = &version.name;
            let since = match loader.release_of(name) {
                Some(release) => Some(Version {
                    patch: split_version(name).1.get(2).copied().unwrap_or(0),
                    ..release
                }),
                None if !LIMITED
                    .iter()
                    .any(|start| name.starts_with(start.as_bytes())) =>
                {
                    continue;
                }
                // glibc's own static parts call into the loader.
                None if *name == "GLIBC_PRIVATE" && need.file.starts_with(b"ld") => continue,
                None => match first_admitting(image.arch, name) {
                    first if first == oldest_policy => continue,
                    first => first,
                },
            };
            needs.push(Need {
                demand: Demand::SymbolVersion(name.clone()),
                since,
            });
        }
    }
    needs
}

/// The calls and the relocations that old releases of musl lack. It has no symbol versions to tell by.
pub(super) fn musl_needs(image: &Image, imports: &[&Name]) -> Vec<Need> {
    let call = |&name: &&Name| {
        Some(Need {
            demand: Demand::Symbol(name.clone()),
            since: *MUSL_SYMBOLS.get(&**name)?,
        })
    };
    let mut needs: Vec<Need> = imports.iter().filter_map(call).collect();
    if image.elf().is_some_and(|elf| elf.flags.packed_relocations) {
        needs.push(Need {
            demand: Demand::PackedRelocations,
            since: Some(FIRST_MUSL_WITH_RELR),
        });
    }
    needs
}

/// All else that the policies limit.
pub(super) fn other_needs(
    runtime: Runtime,
    image: &Image,
    imports: &[&Name],
    ships: &dyn Fn(&Name) -> bool,
) -> Vec<Need> {
    let need = |demand, since| Need { demand, since };
    let libraries: Vec<&Name> = image
        .dependencies
        .iter()
        .map(|need| &need.name)
        .filter(|name| !ships(name))
        .collect();
    let mut forbidden = HashMap::default();
    for (until, mut words) in
        rows("forbidden").filter(|(until, _)| runtime == Runtime::Glibc || until.is_none())
    {
        if words
            .next()
            .is_some_and(|library| libraries.iter().any(|name| **name == library))
        {
            forbidden.extend(words.map(|word| (word.as_bytes(), until)));
        }
    }
    let symbols = imports.iter().filter_map(|&name| {
        let is_pythons = PYTHON_BUILD_SYMBOLS
            .iter()
            .any(|start| name.starts_with(start.as_bytes()));
        let since = if is_pythons {
            None
        } else {
            *forbidden.get(&**name)?
        };
        Some(need(Demand::Symbol(name.clone()), since))
    });
    let libraries = (libraries.iter().filter(|_| runtime == Runtime::Glibc)).filter_map(|&name| {
        Some(need(
            Demand::Library(name.clone()),
            *LIBRARIES.get(&**name)?,
        ))
    });
    let level = image.elf().and_then(|elf| elf.x86_level);
    symbols
        .chain(libraries)
        .chain(level.map(|level| need(Demand::X86Level(level), None)))
        .chain(is_soft_float(image).then(|| need(Demand::SoftFloat, None)))
        .collect()
}

/// The policies' `armv7l` is the hard-float ABI. A static program calls no library, and runs under either.
fn is_soft_float(image: &Image) -> bool {
    const EF_ARM_ABI_FLOAT_HARD: u32 = 0x400;
    image.arch == Arch::ARM
        && image.elf().is_some_and(|elf| {
            let is_static = image.kind == Kind::Executable && elf.interpreter.is_none();
            !is_static && elf.processor_flags & EF_ARM_ABI_FLOAT_HARD == 0
        })
}
