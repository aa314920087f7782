//! Python environments: a venv, a conda prefix, and their `site-packages`.

mod compiled;
mod distributions;
mod environment;
mod finder;
mod imports;
mod opening;

use std::sync::LazyLock;

use bstr::ByteSlice;
pub use compiled::true_name;
pub use environment::{Environment, Module, behind_shim, find_interpreter};
pub use imports::Imported;
pub use opening::{Seeker, is_opened_by_code_around, shares_symbols_of_any};
use regex::bytes::Regex;

use super::{can_host, manylinux};
use crate::loader::{Machine, Subject};
use crate::model::{Arch, Format, HostHint, Kind, Name, Runtime};
use crate::vfs::{Case, Target};

/// SWIG writes sources of 8 MiB.
const MAX_SOURCE_SIZE: u64 = 64 << 20;

pub fn site_packages(path: &Name) -> Option<Name> {
    path.ancestors()
        .find(|dir| dir.leaf() == "site-packages" || dir.leaf() == "dist-packages")
}

/// The venv or conda prefix that holds a path, and which of the two it is.
pub fn prefix(target: &Target, path: &Name) -> Option<(Name, HostHint)> {
    const MARKERS: [(&str, HostHint); 2] = [
        ("pyvenv.cfg", HostHint::Venv),
        ("conda-meta", HostHint::CondaPrefix),
    ];
    path.ancestors().find_map(|dir| {
        let (_, kind) = MARKERS
            .iter()
            .find(|(marker, _)| target.entry(&dir.join(marker)).is_ok())?;
        Some((dir, *kind))
    })
}

/// Whether an installer put a file into a venv or conda environment. conda's builds and caches lie in its prefix too,
/// and a venv may be made in a project's own directory.
pub fn is_installed(target: &Target, path: &Name) -> bool {
    let Some((prefix, kind)) = prefix(target, path) else {
        return false;
    };
    let inside = path.inside(&prefix).unwrap_or_default();
    let top = inside.components().next().unwrap_or_default();
    let is_installers = match kind {
        HostHint::CondaPrefix => !matches!(top, b"conda-bld" | b"pkgs"),
        _ => matches!(top, b"bin" | b"lib" | b"lib64"),
    };
    is_installers && !path.ancestors().any(|above| super::is_packed(&above))
}

/// The interpreter of the environment around a module.
pub(super) fn host(machine: &Machine, module: &Subject) -> Option<(Name, HostHint)> {
    let (prefix, kind) = prefix(&machine.target, &module.file.path)?;
    let mut programs = ["bin/python", "bin/python3"]
        .into_iter()
        .map(|name| prefix.join(name));
    let python = programs.find(|program| can_host(machine, program, module))?;
    Some((real_interpreter(machine, &python), kind))
}

/// In a framework build, bin/python only starts the real interpreter.
pub fn real_interpreter(machine: &Machine, python: &Name) -> Name {
    let prefix = machine
        .target
        .file(python, Case::Exact)
        .map(|file| file.path.parent().parent());
    let inner = prefix.map(|prefix| prefix.join("Resources/Python.app/Contents/MacOS/Python"));
    inner
        .filter(|inner| machine.subject(inner).is_ok())
        .unwrap_or(python.clone())
}

/// The interpreter that a `site-packages` directory most likely belongs to.
pub fn interpreter_for(site_packages: &Name) -> Name {
    let versioned = site_packages.parent();
    let prefix = versioned.parent().parent();
    // Debian's own interpreter has directories of this name under /usr/local too.
    let is_debians = site_packages.leaf() == "dist-packages";
    let prefix = if is_debians { "/usr".into() } else { prefix };
    prefix.join("bin").join(versioned.leaf())
}

/// A file's or a dotted module's name, up to its first dot.
pub fn module_name(name: &[u8]) -> Name {
    Name::new(name.split_str(".").next().unwrap_or_default())
}

/// Outside `site-packages`, nothing tells two packages apart. Inside, `name` and `name.libs` are one.
pub fn are_in_one_package(one: &Name, other: &Name) -> bool {
    let package = |path: &Name| {
        let inside = path.inside(&site_packages(path)?)?;
        Some(Name::new(inside.split(|byte| b"/.".contains(byte)).next()?))
    };
    package(one) == package(other)
}

/// The interpreter of the installed environment around a module, unless the module is for another version.
pub fn installed_host(machine: &Machine, module: &Subject) -> Option<Name> {
    let path = &module.file.path;
    if !is_named_as_module(path) || !is_installed(&machine.target, path) {
        return None;
    }
    let (python, _) = host(machine, module)?;
    is_for_version_around(path).then_some(python)
}

/// Whether a module's tag suits the `pythonX.Y` directory that holds it.
fn is_for_version_around(module: &Name) -> bool {
    let mut versions =
        (module.ancestors()).filter_map(|above| environment::version_in(&above.leaf()));
    let has_tag = |version: String| {
        let tag = format!(".cpython-{}", version.replace('.', ""));
        let leaf = module.leaf();
        let rest = leaf.split_once_str(&tag).map(|(_, rest)| rest);
        rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_digit))
    };
    versions
        .next()
        .is_some_and(|version| module.leaf().contains_str(".abi3.") || has_tag(version))
}

/// Whether a module in an environment's `site-packages` is for another Python or system than its interpreter, and
/// nothing beside it takes its place.
pub fn is_stranded(machine: &Machine, module: &Subject) -> bool {
    let (target, path) = (&machine.target, &module.file.path);
    if !is_named_as_module(path) || site_packages(path).is_none() || !is_installed(target, path) {
        return false;
    }
    let python = prefix(target, path)
        .and_then(|(prefix, _)| machine.subject(&prefix.join("bin/python")).ok());
    let Some(python) = python else {
        return false;
    };
    let is_importable = |file: &Name| {
        let has_format = || {
            (machine.subject(file)).is_ok_and(|file| file.binary.format() == python.binary.format())
        };
        file.ends_with(b".py")
            || (!is_named_as_module(file) || is_for_version_around(file)) && has_format()
    };
    let start = Name::concat(&[&module_name(&path.leaf()), b"."]);
    !is_importable(path)
        && !(target.paths_starting_with(&path.parent(), &start).iter()).any(is_importable)
}

/// By the name that a client has for it. On a Mac it may be a framework.
pub fn is_libpython(name: &Name) -> bool {
    let leaf = name.leaf();
    let is_framework = ["Python", "Python3", "PythonT"]
        .iter()
        .any(|own| leaf == *own && name.contains_str(format!("{own}.framework/")));
    static LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)^libpython[0-9][0-9.]*[dmtu]*\.(so[0-9.]*|dylib)$")
            .expect("a valid pattern")
    });
    is_framework || LIBRARY.is_match(&leaf)
}

/// Whether Python imports a file, as opposed to linking against it or running it. One that is called `NAME.so` is known
/// by its entry point.
pub fn is_extension_module(machine: &Machine, file: &Subject) -> bool {
    let name = module_name(&file.file.path.leaf());
    let entry_point = Name::concat(&[entry_point_prefix(file.binary.format()).as_bytes(), &name]);
    is_named_as_module(&file.file.path)
        || file.binary.kind() == Kind::Plugin
        || machine.exports(&file.file, &file.binary.images[0], &entry_point)
}

fn entry_point_prefix(format: Format) -> &'static str {
    match format {
        Format::MachO => "_PyInit_",
        Format::Elf => "PyInit_",
    }
}

pub fn is_named_as_module(path: &Name) -> bool {
    let leaf = path.leaf();
    leaf.contains_str(".cpython-") || leaf.contains_str(".abi3.")
}

/// The architecture and the C library that a Linux module's suffix names, as in `.cpython-312-x86_64-linux-musl.so`.
/// No other Python imports it.
pub fn platform_of_suffix(module: &Name) -> (Option<Arch>, Option<Runtime>) {
    let leaf = module.leaf().to_text();
    let suffix = leaf.split_once(".cpython-").unwrap_or_default().1;
    let [version, processor, "linux", abi] = suffix.split('-').collect::<Vec<_>>()[..] else {
        return (None, None);
    };
    // Before 3.11, Python said `gnu` for musl too.
    let version = version.trim_end_matches(char::is_alphabetic).parse();
    let libc = if abi.starts_with("musl") {
        Some(Runtime::Musl)
    } else {
        (abi.starts_with("gnu") && version.is_ok_and(|number: u32| number >= 311))
            .then_some(Runtime::Glibc)
    };
    let arch = processor.replace("powerpc", "ppc").parse().ok();
    let has_policy = |arch: &Arch| manylinux::ARCHS.iter().any(|(_, own)| own == arch);
    (arch.filter(has_policy), libc)
}
