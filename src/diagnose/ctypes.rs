//! The libraries that a Python package looks for with `ctypes.util.find_library`. No binary names them.

use bstr::ByteSlice;

use super::{Scope, audit, locate};
use crate::loader::{Machine, Subject};
use crate::model::{Name, Process};
use crate::package::{LibraryName, providers, python};

/// Each source that would find none of its libraries, with the first of them.
///
/// Only well-known libraries count, since sources name those of every system, and try several spellings.
pub fn absent_libraries(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    imported: &python::Imported,
) -> Vec<(Name, Name)> {
    let absent = |(source, names): &(Name, Vec<Name>)| {
        let site = python::site_packages(source)?;
        let files: Vec<Name> = names
            .iter()
            .filter_map(|name| providers::file_of(name, python.binary.format()))
            .collect();
        let first = files.first()?;
        // `find_library` takes any version.
        let is_installed = |file: &Name| {
            let stem = LibraryName::parse(file).stem;
            !locate::installed_as(machine, process, scope, python.loader(), &stem).is_empty()
        };
        let is_absent = !files.iter().any(is_installed) && !ships_libraries(machine, &site, source);
        is_absent.then(|| (source.clone(), first.clone()))
    };
    imported.sought.iter().filter_map(absent).collect()
}

/// A package that has libraries, in itself or in a folder such as `_name_data` or `name.libs`, looks for the system's
/// only as a last resort.
fn ships_libraries(machine: &Machine, site: &Name, source: &Name) -> bool {
    let inner = source.inside(site).unwrap_or_default().case_folded();
    let package = inner
        .split(|byte| b"/.".contains(byte))
        .next()
        .unwrap_or_default();
    let mut folders = machine.target.paths_in(site);
    folders.retain(|folder| folder.leaf().case_folded().contains_str(package));
    let mut binaries = folders
        .iter()
        .flat_map(|folder| audit::binaries_in(machine, folder));
    binaries.any(|binary| binary.path.leaf().starts_with(b"lib"))
}
