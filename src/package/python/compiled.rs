//! What an extension module may import. Its code is not understood, so any string in it may be a module's name.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::environment::Environment;
use crate::format::{self, strings};
use crate::model::Name;
use crate::target::{Case, Target};

/// Much of the standard library imports these, and so may any binary that does not name them. Cython's compress their
/// strings.
pub const COMMON_MODULES: [&str; 4] = ["binascii", "math", "struct", "zlib"];

/// The first part of each dotted name among a binary's strings.
pub fn names_in(target: &Target, binary: &Name) -> Option<BTreeSet<Name>> {
    let source = target.open(&target.file(binary, Case::Exact)?).ok()?;
    let parsed = format::read(&*source).ok()?;
    let all = strings::possible_paths(&*source, parsed.images.first()?).ok()?;
    Some(all.iter().map(|name| stem(name)).collect())
}

fn stem(name: &[u8]) -> Name {
    Name::new(name.split_str(".").next().unwrap_or_default())
}

/// The modules that compiled code imports without a declared requirement: those of the standard library, and top-level
/// extensions such as cffi's backend. `lost` are the files that were installed, and are gone.
pub fn undeclared_modules(
    target: &Target,
    environment: &Environment,
    lost: &[Name],
) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    for directory in &environment.folders {
        let is_standard = target.entry(&directory.join("os.py")).is_ok();
        let mut paths = target.paths_in(directory);
        paths.extend(
            lost.iter()
                .filter(|path| path.parent() == *directory)
                .cloned(),
        );
        paths.retain(|path| is_standard || path.ends_with(b".so"));
        names.extend(paths.iter().map(|path| stem(&path.leaf())));
    }
    names
}

/// Whether `names` has a distribution's own, or one such as `_name_backend`.
pub fn has_module_of(names: &BTreeSet<Name>, distribution: &Name) -> bool {
    let own = distribution.replace("-", "_");
    let private = [b"_", &own[..], b"_"].concat();
    names
        .iter()
        .any(|name| **name == *own || name.starts_with(&private))
}
