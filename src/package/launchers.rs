//! Models launchers that prepare the process before any of their package's code runs: PyInstaller's
//! bootloader and R's shell wrapper. They set `LD_LIBRARY_PATH`, and PyInstaller opens libpython.

use crate::format::payload::PyInstallerArchive;
use crate::loader::elf::LD_LIBRARY_PATH;
use crate::loader::{Machine, Subject};
use crate::model::{Format, Kind, Name, Process};
use crate::vfs::{Case, Target};

/// If `top` is the directory of a PyInstaller app or of R, returns the directory that its launcher
/// adds to `LD_LIBRARY_PATH`.
fn launcher_library_dir(target: &Target, top: &Name) -> Option<Name> {
    let has = |marker: &str| target.file(&top.join(marker), Case::Exact).is_some();
    if has("base_library.zip") {
        // PyInstaller's bootloader.
        Some(top.clone())
    } else if top.leaf() == "R" && has("etc/ldpaths") {
        Some(top.join("lib"))
    } else {
        None
    }
}

/// The Python library that a PyInstaller program opens.
fn pyinstaller_libpython(machine: &Machine, file: &Subject) -> Option<Name> {
    // In a universal binary, PyInstaller's archive is at the end of the last slice.
    let last = file.binary.images.last();
    let image = last.filter(|image| image.kind == Kind::Executable)?;
    let archive = PyInstallerArchive::of(&*machine.target.open(&file.file).ok()?, image)?;
    let library = archive.python_library_of(&file.file.path)?;
    machine.imports_any(file, &["dlopen"]).then_some(library)
}

/// Returns `process` as the launcher of `file` would leave it, or unchanged if there is none.
pub fn launched(machine: &Machine, file: &Subject, mut process: Process) -> Process {
    let libpython = pyinstaller_libpython(machine, file);
    process.preload.extend(libpython.clone());
    if file.binary.format() != Format::Elf {
        return process;
    }
    let mut tops = libpython.as_ref().unwrap_or(&file.file.path).ancestors();
    let Some(dir) = tops.find_map(|top| launcher_library_dir(&machine.target, &top)) else {
        return process;
    };
    let search_path = match process.variable(LD_LIBRARY_PATH) {
        Some(inherited) if !inherited.is_empty() => Name::concat(&[&dir, b":", inherited]),
        _ => dir,
    };
    process.with_variable(LD_LIBRARY_PATH, Some(search_path))
}
