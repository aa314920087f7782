//! Works out which installed libraries a Python package opens with ctypes or cffi. No binary
//! records these dependencies, so they are inferred from the strings in the package's source.

use bstr::ByteSlice;

use super::{Scope, audit, locate};
use crate::loader::{Machine, Subject};
use crate::model::{Format, Name, Process};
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
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    caller: &CtypesCaller,
) -> Result<Vec<Name>, Unresolved> {
    let shipped = shipped_with(machine, &caller.package);
    // A package that ships a library uses the system's copy only as a last resort.
    if shipped
        .iter()
        .any(|file| file.path.leaf().starts_with(b"lib"))
    {
        return Ok(Vec::new());
    }
    let format = python.binary.format();
    let installed = |name: &Name| find_library(machine, process, scope, python, name);
    // Sources name the libraries of every platform, in several spellings, so only a well-known
    // library is reported as absent.
    let known = caller
        .sought
        .iter()
        .filter_map(|name| providers::file_name_for_link_flag(name, format));
    let known: Vec<Name> = known.collect();
    if !known.is_empty() && known.iter().all(|name| installed(name).is_none()) {
        return Err(Unresolved::Absent(known[0].clone()));
    }
    if !caller.opens_on_import || !shipped.is_empty() {
        return Ok(Vec::new());
    }
    let mut libraries: Vec<Name> = caller.sought.iter().filter_map(installed).collect();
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
fn find_library(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    name: &Name,
) -> Option<Name> {
    // `z` and `libz.so.1` both become the prefix `libz.`, sought in the `lib` beside Python's
    // `bin`.
    let stem = LibraryName::parse(name).stem;
    let start = Name::concat(&[b"lib", stem.strip_prefix(b"lib").unwrap_or(&stem), b"."]);
    let lib_dir = python.file.path.parent().parent().join("lib");
    for path in machine.target.paths_starting_with(&lib_dir, &start) {
        if is_named_as_library(&path.leaf(), python.binary.format()) {
            return Some(path);
        }
    }
    let installed = locate::find_installed(machine, process, scope, python.loader(), &stem);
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
    let mut directories = machine.target.paths_in(&package.parent());
    directories.retain(|directory| directory.leaf().case_folded().contains_str(name));
    let binaries = directories
        .iter()
        .flat_map(|path| audit::binaries_in(machine, path));
    binaries.collect()
}
