//! Works out which installed libraries a Python package opens with ctypes or cffi. No binary
//! records these dependencies, so they are inferred from the strings in the package's source.

use bstr::ByteSlice;

use super::imports::ImportCheck;
use super::{audit, locate};
use crate::loader::{Machine, Subject};
use crate::model::{Format, Name};
use crate::package::python::CtypesCaller;
use crate::package::{LibraryName, providers};

/// Why the libraries that a source file opens cannot be checked.
pub enum Unresolved {
    /// The source names this library, which is not installed.
    Absent(Name),
    /// The source opens a library whose name it computes.
    Unnamed,
}

/// Returns the installed libraries that a source file may open while it is imported. The libraries
/// that its package ships are left out, since they are checked with the package's other binaries.
pub fn opened_libraries(
    check: &ImportCheck,
    caller: &CtypesCaller,
) -> Result<Vec<Name>, Unresolved> {
    let shipped = shipped_with(check.machine, &caller.package);
    // A package that ships a library uses the system's copy only as a last resort.
    if shipped.iter().any(|it| it.path.leaf().starts_with(b"lib")) {
        return Ok(Vec::new());
    }
    let format = check.python.binary.format();
    let installed = |name: &Name| find_library(check, name);
    // `sought` has the arguments of `find_library`, such as `z`. Sources name the libraries of
    // every platform, in several spellings, so only a well-known library is reported as absent.
    let mut well_known = Vec::new();
    for name in &caller.sought {
        well_known.extend(providers::file_name_for_link_flag(name, format));
    }
    if !well_known.is_empty() && well_known.iter().all(|name| installed(name).is_none()) {
        return Err(Unresolved::Absent(well_known[0].clone()));
    }
    if !caller.opens_on_import || !shipped.is_empty() {
        return Ok(Vec::new());
    }
    let mut libraries: Vec<Name> = caller.sought.iter().filter_map(installed).collect();
    // A string literal such as `"libz.so.1"` is presumably passed to `CDLL`.
    for string in &caller.quoted {
        if is_named_as_library(string, format) {
            libraries.push(installed(string).ok_or_else(|| Unresolved::Absent(string.clone()))?);
        }
    }
    if libraries.is_empty() {
        return Err(Unresolved::Unnamed);
    }
    Ok(libraries)
}

/// Imitates `ctypes.util.find_library`. Any version counts, because code that names one version
/// often tries others. The interpreter's own prefix comes first, as it does in conda.
fn find_library(check: &ImportCheck, name: &Name) -> Option<Name> {
    let (machine, python) = (check.machine, check.python);
    // For both `z` and `libz.so.1`, look for `libz.*` in the `lib` beside Python's `bin`.
    let stem = LibraryName::parse(name).stem;
    let start = Name::concat(&[b"lib", stem.strip_prefix(b"lib").unwrap_or(&stem), b"."]);
    let lib_dir = python.file.path.parent().parent().join("lib");
    for path in machine.target.paths_starting_with(&lib_dir, &start) {
        if is_named_as_library(&path.leaf(), python.binary.format()) {
            return Some(path);
        }
    }
    let loader = python.loader();
    let installed = locate::find_installed(machine, check.process, check.scope, loader, &stem);
    installed.into_iter().next()
}

fn is_named_as_library(word: &Name, format: Format) -> bool {
    word.starts_with(b"lib")
        && match format {
            Format::Elf => word.ends_with(b".so") || word.contains_str(".so."),
            Format::MachO => word.ends_with(b".dylib"),
        }
}

/// Returns the binaries in a package, and in its sibling directories such as `_NAME_data` or
/// `NAME.libs`.
fn shipped_with(machine: &Machine, package: &Name) -> Vec<Subject> {
    let leaf = package.leaf().case_folded();
    let name = leaf.strip_suffix(b".py").unwrap_or(&leaf);
    let mut binaries = Vec::new();
    for dir in machine.target.paths_in(&package.parent()) {
        if dir.leaf().case_folded().contains_str(name) {
            binaries.extend(audit::binaries_in(machine, &dir));
        }
    }
    binaries
}
