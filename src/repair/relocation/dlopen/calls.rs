//! Tells from a binary's imports whether it may open libraries at run time, or look up its own
//! path. The lists hold prefixes of function names, without Mach-O's leading underscore.

use crate::loader::{Machine, Subject};

const OPENS_LIBRARY: [&str; 7] = [
    "dlopen",
    "dlmopen",
    "lt_dlopen",
    "g_module_open",
    "uv_dlopen",
    "apr_dso_load",
    "PR_LoadLibrary",
];
const LOCATES_LIBRARY: [&str; 4] = [
    "dladdr",
    "dl_iterate_phdr",
    "dlinfo",
    "_dyld_get_image_name",
];
const LOCATES_PROGRAM: [&str; 7] = [
    "readlink",
    "realpath",
    "__readlink_chk",
    "__realpath_chk",
    "canonicalize_file_name",
    "_NSGetExecutablePath",
    "proc_pidpath",
];

pub fn opens_libraries(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &OPENS_LIBRARY)
}

/// Whether a binary may ask the loader for the path of a loaded image, such as its own.
pub fn locates_library(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &LOCATES_LIBRARY)
}

/// Whether a binary may look up the path of the running program, as by reading `/proc/self/exe`.
pub fn locates_program(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &LOCATES_PROGRAM)
}
