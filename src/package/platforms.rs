//! Reads platform names in paths, such as `prebuilds/linux-x64-musl/addon.node`.
//!
//! npm packages, gems, jars and some wheels ship one build per platform and choose one by its path.

use bstr::ByteSlice;

use super::{npm, python};
use crate::model::{Arch, Format, Name, Runtime};

/// Words that do not narrow a platform down beyond Linux or macOS.
const USUAL_SYSTEMS: &str = "linux manylinux darwin mac macos macosx osx apple unknown universal";
const OTHER_SYSTEMS: &str = "linuxmusl musl musllinux alpine glibc gnu gnueabihf ios simulator \
    tvos catalyst maccatalyst android freebsd openbsd netbsd sunos solaris aix win windows";

/// The words that unambiguously name one architecture.
const ARCHS: [(Arch, &str); 8] = [
    (Arch::X86_64, "x64 amd64"),
    (Arch::Arm64, "arm64 aarch64 armv8 arm64v8"),
    (Arch::I386, "ia32 i386 i586 i686"),
    (Arch::ARM, "armv6 armv7 armv7l armhf"),
    (Arch::Ppc64Le, "ppc64le"),
    (Arch::S390X, "s390x"),
    (Arch::RISCV64, "riscv64 riscv64d"),
    (Arch::LOONGARCH64, "loong64 loongarch64"),
];
/// Architecture words that are ambiguous or have no entry above.
const OTHER_ARCHS: &str = "x86 arm armel ppc ppc64 mips64 mips64el sparc sparcv9";

/// Splits a path into lowercase words. `x86_64` stays one word, as `x64`.
fn words(path: &[u8]) -> Vec<Name> {
    path.to_ascii_lowercase()
        .replace("x86_64", "x64")
        .replace("x86-64", "x64")
        .split(|byte| !byte.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(Name::new)
        .collect()
}

fn is_in(list: &str, word: &Name) -> bool {
    list.split_whitespace().any(|known| word == &known)
}

/// Whether any word of `path` is in the space-separated `list`.
fn names_any(path: &[u8], list: &str) -> bool {
    words(path).iter().any(|word| is_in(list, word))
}

fn is_platform_word(word: &Name) -> bool {
    is_in(USUAL_SYSTEMS, word)
        || is_in(OTHER_SYSTEMS, word)
        || is_in(OTHER_ARCHS, word)
        || ARCHS.iter().any(|(_, list)| is_in(list, word))
}

/// Whether a path names a platform more specific than Linux or macOS.
pub fn names_a_platform(path: &[u8]) -> bool {
    words(path)
        .iter()
        .any(|word| is_platform_word(word) && !is_in(USUAL_SYSTEMS, word))
}

/// Whether a path names an OS that uses `format`.
pub fn names_system_of(path: &[u8], format: Format) -> bool {
    let list = match format {
        Format::Elf => "linux linuxmusl android freebsd openbsd netbsd sunos solaris",
        Format::MachO => "darwin mac macos macosx osx ios",
    };
    names_any(path, list)
}

/// Whether a path names an OS other than Linux that uses ELF.
pub fn names_other_unix(path: &[u8]) -> bool {
    names_any(path, "freebsd openbsd netbsd sunos solaris")
}

/// The C library that a path names, if it names just one.
pub fn libc_named(path: &[u8]) -> Option<Runtime> {
    let names_glibc = names_any(path, "glibc gnu");
    match (names_glibc, names_any(path, "musl linuxmusl")) {
        (true, false) => Some(Runtime::Glibc),
        (false, true) => Some(Runtime::Musl),
        _ => None,
    }
}

pub fn archs_named(path: &[u8]) -> Vec<Arch> {
    let words = words(path);
    let named = ARCHS
        .iter()
        .filter(|(_, list)| words.iter().any(|word| is_in(list, word)));
    named.map(|(arch, _)| *arch).collect()
}

/// Describes a file that may be one of several per-platform builds.
pub struct BuildVariant {
    /// A key that all builds of one library share: mainly the words of the directory, without those
    /// that name a platform.
    pub group: Vec<Name>,
    /// The part of the path that may name the platform: everything below `node_modules` or the
    /// like.
    pub label: Name,
}

fn may_contain_variants(dir: &Name) -> bool {
    dir.ends_in(&[".jar", "-any.whl"])
        || matches!(
            &*dir.leaf(),
            b"node_modules" | b"prebuilds" | b"gems" | b"runtimes"
        )
}

/// `None` unless `path` is in a kind of package that chooses among builds at run time.
pub fn build_variant(path: &Name) -> Option<BuildVariant> {
    let outermost = path.ancestors().filter(may_contain_variants).last();
    let top = outermost.or_else(|| python::site_packages(path))?;
    let label = path.inside(&top)?;
    let mut group = words(label.parent_and_leaf().0);
    group.retain(|word| !is_platform_word(word));
    group.push(top);
    // An addon for the Bare runtime (`.bare`) is no substitute for one for Node.js.
    if path.ends_with(b".node") {
        group.push(".node".into());
    }
    if python::is_named_as_module(path) {
        group.push(python::module_name(&path.leaf()));
    }
    Some(BuildVariant { group, label })
}

/// The name of the installed npm package that contains `path`, without its scope.
pub fn npm_package(path: &Name) -> Option<Name> {
    path.inside(&npm::modules_dir(path)?)?
        .components()
        .find(|part| !part.starts_with(b"@"))
        .map(Name::new)
}

/// Whether a file is in a kind of package that often ships builds for several platforms.
pub fn is_among_variants(path: &Name) -> bool {
    const ARCHIVES: [&str; 3] = [".jar", ".whl", ".tgz"];
    python::site_packages(path).is_some()
        || npm::modules_dir(path).is_some()
        || path.ancestors().any(|dir| dir.ends_in(&ARCHIVES))
}
