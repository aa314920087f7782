//! Recognizes libraries and plug-ins by their file names, and finds them in directories.

use bstr::ByteSlice;

use crate::loader::{Machine, Subject};
use crate::model::Name;
use crate::vfs::{Entry, EntryKind, Target};

/// How many entries are examined when a directory tree is searched for a plug-in.
const MAX_ENTRIES: usize = 4_000;
/// A shorter word could be part of a name by chance.
pub const MIN_NAME_LENGTH: usize = 3;

/// Whether a file name is like `libz.so.1`, `libz.dylib` or `addon.node`. A template such as
/// `lib%s.so` does not count.
pub fn is_named_as_library(leaf: &[u8]) -> bool {
    let versioned = leaf.rsplit_once_str(".so.");
    let stem = match versioned {
        Some((stem, version)) if version.first().is_some_and(u8::is_ascii_digit) => Some(stem),
        _ => [".so", ".dylib", ".bundle", ".node"]
            .iter()
            .find_map(|ending| leaf.strip_suffix(ending.as_bytes())),
    };
    stem.is_some_and(|stem| !stem.is_empty() && !stem.contains(&b'%'))
}

/// Whether a path is a library, or a directory with a library in it or below it.
pub fn has_library(target: &Target, path: &Name) -> bool {
    find_library(target, path, |_| true).is_some()
}

/// The first library at or below `path` for which `is_match` holds.
pub fn find_library(
    target: &Target,
    path: &Name,
    is_match: impl Fn(&Name) -> bool,
) -> Option<Name> {
    let Some(top) = target.dir(path) else {
        return (is_named_as_library(&path.leaf()) && is_match(path)).then(|| path.clone());
    };
    target
        .walk(&top)
        .take(MAX_ENTRIES)
        .filter(|entry| entry.kind != EntryKind::Dir && is_named_as_library(&entry.name))
        .map(|entry| entry.path())
        .find(is_match)
}

pub fn links_against(machine: &Machine, path: &Name, library: &Subject) -> bool {
    let (Ok(client), Some(name)) = (machine.subject(path), library.install_name()) else {
        return false;
    };
    let mut names = client.binary.images[0].dependency_names();
    names.any(|linked| linked == name)
}

pub fn is_dir(target: &Target, path: &Name) -> bool {
    target.entry(path) == Ok(Entry::Dir)
}
