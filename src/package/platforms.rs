//! Packages that carry a build for each platform, and what a path says about the platform of its file.

use bstr::ByteSlice;

use super::python;
use crate::model::{Arch, Format, Name, Runtime};

const USUAL_SYSTEMS: &str = "linux manylinux darwin mac macos macosx osx apple unknown universal";
const OTHER_SYSTEMS: &str = "linuxmusl musl musllinux alpine glibc gnu gnueabihf ios simulator tvos catalyst \
    maccatalyst android freebsd openbsd netbsd sunos solaris aix win windows";

/// The spellings that mean one architecture beyond doubt.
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
const OTHER_ARCHS: &str = "x86 arm armel ppc ppc64 mips64 mips64el sparc sparcv9";

fn words(path: &[u8]) -> Vec<Name> {
    let lower = path
        .to_ascii_lowercase()
        .replace("x86_64", "x64")
        .replace("x86-64", "x64");
    let words = lower.split(|byte| !byte.is_ascii_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .map(Name::new)
        .collect()
}

fn is_in(list: &str, word: &Name) -> bool {
    list.split_whitespace().any(|known| word == &known)
}

fn is_platform(word: &Name) -> bool {
    is_in(USUAL_SYSTEMS, word)
        || is_in(OTHER_SYSTEMS, word)
        || is_in(OTHER_ARCHS, word)
        || ARCHS.iter().any(|(_, list)| is_in(list, word))
}

/// Whether a path says more of a platform than that it is Linux or macOS.
pub fn names_a_platform(path: &[u8]) -> bool {
    words(path)
        .iter()
        .any(|word| is_platform(word) && !is_in(USUAL_SYSTEMS, word))
}

/// Whether a path names the system that a format is for.
pub fn names_system_of(path: &[u8], format: Format) -> bool {
    let list = match format {
        Format::Elf => "linux linuxmusl android freebsd openbsd netbsd sunos solaris",
        Format::MachO => "darwin mac macos macosx osx ios",
    };
    words(path).iter().any(|word| is_in(list, word))
}

/// Whether a path names a system that has ELF files, and is not Linux.
pub fn names_other_unix(path: &[u8]) -> bool {
    (words(path).iter()).any(|word| is_in("freebsd openbsd netbsd sunos solaris", word))
}

/// The C library that a path names, if it names just one.
pub fn libc_named(path: &[u8]) -> Option<Runtime> {
    let names = |list| words(path).iter().any(|word| is_in(list, word));
    match (names("glibc gnu"), names("musl linuxmusl")) {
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

/// The directory of a file in a package whose code chooses a build for the machine, without the words that name a
/// platform. The builds of one library have it in common. Also the file's path within the collection of packages.
pub fn among_builds(path: &Name) -> Option<(Vec<Name>, Name)> {
    let holds_packages = |directory: &Name| {
        directory.ends_in(&[".jar", "-any.whl"])
            || ["node_modules", "prebuilds", "gems", "runtimes"]
                .iter()
                .any(|name| directory.leaf() == *name)
    };
    let top = path
        .ancestors()
        .filter(holds_packages)
        .last()
        .or_else(|| python::site_packages(path))?;
    let inside = path.inside(&top)?;
    let mut key = words(inside.parent_and_leaf().0);
    key.retain(|word| !is_platform(word));
    key.push(top);
    // An addon for Bare is none for Node.js.
    if path.ends_with(b".node") {
        key.push(".node".into());
    }
    if python::is_named_as_module(path) {
        key.push(python::module_name(&path.leaf()));
    }
    Some((key, inside))
}

/// The name of the installed npm package that holds a path, without its scope.
pub fn npm_package(path: &Name) -> Option<Name> {
    let modules = path
        .ancestors()
        .find(|directory| directory.leaf() == "node_modules")?;
    let inside = path.inside(&modules)?;
    inside
        .components()
        .find(|part| !part.starts_with(b"@"))
        .map(Name::new)
}
