//! The layouts whose launcher sets `LD_LIBRARY_PATH` before any of their libraries is loaded.

use crate::loader::Subject;
use crate::model::{Format, Name, Process};
use crate::target::{Case, Target};

const VARIABLE: &str = "LD_LIBRARY_PATH";

/// The directory that the launcher puts on the search path, for a file that lies in `top`.
fn searched_in(target: &Target, top: &Name) -> Option<Name> {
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

/// The process in which a file is loaded, once its launcher has run.
pub fn launched(target: &Target, file: &Subject, process: Process) -> Process {
    if file.binary.format() != Format::Elf {
        return process;
    }
    let mut tops = file.file.path.ancestors();
    let Some(directory) = tops.find_map(|top| searched_in(target, &top)) else {
        return process;
    };
    let inherited = process.variable(VARIABLE).filter(|old| !old.is_empty());
    let all = std::iter::once(&directory).chain(inherited);
    process.with_variable(VARIABLE, Some(Name::new(bstr::join(":", all))))
}
