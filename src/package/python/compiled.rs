//! Guesses what a compiled extension module imports. Its machine code is not analyzed, so any
//! string in it is treated as a possible module name.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{MAX_SOURCE_SIZE, entry_point_prefix, module_name};
use crate::format::{python_source, strings};
use crate::loader::{Machine, Subject};
use crate::model::Name;
use crate::vfs::Target;

/// Modules that any extension is assumed to import. Much of the standard library imports them, and
/// Cython compresses its strings, which hides the names.
pub const COMMON_MODULES: [&str; 4] = ["binascii", "math", "struct", "zlib"];

/// Returns each string in a binary, up to its first dot.
pub fn names_in(machine: &Machine, binary: &Name) -> Option<BTreeSet<Name>> {
    let Subject { file, binary, .. } = machine.subject(binary).ok()?;
    let source = machine.target.open(&file).ok()?;
    let strings = strings::possible_paths(&*source, &binary.images[0]).ok()?;
    Some(strings.iter().map(|string| module_name(string)).collect())
}

/// Returns the imports of the source files and type stubs next to a binary.
pub fn imports_beside(target: &Target, binary: &Name) -> Vec<String> {
    let module = module_name(&binary.leaf());
    let files = [".py", ".pyx", ".pyi"].map(|ending| format!("{module}{ending}"));
    let files = files.iter().map(String::as_str).chain(["__init__.pyi"]);
    files
        .filter_map(|file| target.read_if_small(&binary.parent().join(file), MAX_SOURCE_SIZE))
        .flat_map(|source| python_source::imports(&source))
        .map(|import| import.module)
        .collect()
}

/// Whether the `names` in a binary include that of a distribution (a package that pip installs), or
/// one of its private modules, such as `_cffi_backend` for `cffi`.
pub fn has_module_of(names: &BTreeSet<Name>, distribution: &Name) -> bool {
    let module = distribution.replace("-", "_");
    let private = [b"_", &module[..], b"_"].concat();
    names.contains(&module[..]) || names.iter().any(|name| name.starts_with(&private))
}

/// If a binary has no `PyInit_` function for its file name, returns the module that it has one for.
pub fn entry_point_name(machine: &Machine, binary: &Name) -> Option<Name> {
    let expected_module = match module_name(&binary.leaf()) {
        name if name == "__init__" => binary.parent().leaf(),
        name => name,
    };
    let file = machine.subject(binary).ok()?;
    let symbols = machine.symbols(&file.file, &file.binary.images[0]).ok()?;
    let prefix = entry_point_prefix(file.binary.format());
    if symbols.exports(&Name::concat(&[prefix.as_bytes(), &expected_module])) {
        return None;
    }
    let exports = symbols.export_names().ok()?;
    exports
        .iter()
        .find_map(|name| name.strip_prefix(prefix.as_bytes()).map(Name::new))
}
