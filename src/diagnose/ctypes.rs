//! The libraries that a Python package opens with ctypes or cffi. No binary names them.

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

/// The installed libraries that a source may open while it is imported. What a package ships itself is judged with its
/// other binaries.
pub fn sought(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    seeker: &Seeker,
) -> Result<Vec<Name>, Doubt> {
    let shipped = shipped_with(machine, &seeker.package);
    // Such a package looks for the system's only as a last resort.
    if (shipped.iter()).any(|file| file.path.leaf().starts_with(b"lib")) {
        return Ok(Vec::new());
    }
    let format = python.binary.format();
    // `find_library` takes any version, and code that names one often tries others. conda's looks in its prefix first.
    let installed = |name: &Name| {
        let stem = LibraryName::parse(name).stem;
        let start = Name::concat(&[b"lib", stem.strip_prefix(b"lib").unwrap_or(&stem), b"."]);
        let own = python.file.path.parent().parent().join("lib");
        (machine.target.paths_starting_with(&own, &start).into_iter())
            .find(|path| is_named_as_library(&path.leaf(), format))
            .or_else(|| {
                locate::installed_as(machine, process, scope, python.loader(), &stem)
                    .into_iter()
                    .next()
            })
    };
    // Sources name the libraries of every system, in several spellings. So only the well-known ones count.
    let known = (seeker.sought.iter()).filter_map(|name| providers::file_of(name, format));
    let known: Vec<Name> = known.collect();
    if !known.is_empty() && known.iter().all(|name| installed(name).is_none()) {
        return Err(Doubt::Absent(known[0].clone()));
    }
    if !seeker.opens_on_import || !shipped.is_empty() {
        return Ok(Vec::new());
    }
    let mut libraries: Vec<Name> = seeker.sought.iter().filter_map(installed).collect();
    for file in seeker
        .quoted
        .iter()
        .filter(|word| is_named_as_library(word, format))
    {
        libraries.push(installed(file).ok_or_else(|| Doubt::Absent(file.clone()))?);
    }
    if libraries.is_empty() {
        return Err(Doubt::Unnamed);
    }
    Ok(libraries)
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
