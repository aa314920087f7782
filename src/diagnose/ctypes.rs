//! The libraries that a Python package opens with ctypes or cffi. No binary names them.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{Scope, audit, locate};
use crate::loader::{Machine, Subject};
use crate::model::{Format, Name, Process};
use crate::package::python::Seeker;
use crate::package::{LibraryName, providers};

pub enum Doubt {
    /// The source names this library, which is not installed.
    Absent(Name),
    /// It opens one whose name it computes.
    Unnamed,
}

/// Why a source may fail to open its library. What a package ships itself is judged with its other binaries.
pub fn doubt(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    seeker: &Seeker,
) -> Option<Doubt> {
    let shipped = shipped_with(machine, &seeker.package);
    // Such a package looks for the system's only as a last resort.
    if (shipped.iter()).any(|file| file.path.leaf().starts_with(b"lib")) {
        return None;
    }
    // `find_library` takes any version, and code that names one often tries others.
    let is_installed = |name: &Name| {
        let stem = LibraryName::parse(name).stem;
        !locate::installed_as(machine, process, scope, python.loader(), &stem).is_empty()
    };
    // Sources name the libraries of every system, in several spellings. So only the well-known ones count.
    let format = python.binary.format();
    let known = (seeker.sought.iter()).filter_map(|name| providers::file_of(name, format));
    let known: Vec<Name> = known.collect();
    if !known.is_empty() && !known.iter().any(is_installed) {
        return Some(Doubt::Absent(known[0].clone()));
    }
    if !seeker.opens_on_import || !shipped.is_empty() {
        return None;
    }
    let files: BTreeSet<&Name> = (seeker.quoted.iter())
        .filter(|word| is_named_as_library(word, format))
        .collect();
    match files.iter().find(|file| !is_installed(file)) {
        Some(&file) => Some(Doubt::Absent(file.clone())),
        None if files.is_empty() && !seeker.sought.iter().any(is_installed) => Some(Doubt::Unnamed),
        None => None,
    }
}

fn is_named_as_library(word: &Name, format: Format) -> bool {
    word.starts_with(b"lib")
        && match format {
            Format::Elf => word.ends_with(b".so") || word.contains_str(".so."),
            Format::MachO => word.ends_with(b".dylib"),
        }
}

/// The binaries in a package, and in a directory such as `_name_data` or `name.libs`.
fn shipped_with(machine: &Machine, package: &Name) -> Vec<Subject> {
    let leaf = package.leaf().case_folded();
    let name = leaf.strip_suffix(b".py").unwrap_or(&leaf);
    let mut directories = machine.target.paths_in(&package.parent());
    directories.retain(|directory| directory.leaf().case_folded().contains_str(name));
    let binaries = (directories.iter()).flat_map(|path| audit::binaries_in(machine, path));
    binaries.collect()
}
