//! What a place holds, by the stems of library names. Each place is walked once, up to a limit.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Depth, Nearness, SearchRoot};
use crate::diagnose::{Scope, Simulation};
use crate::model::{Name, Runtime};
use crate::package::LibraryName;
use crate::vfs::{Case, EntryKind, Memo, Target};

/// Entries listed in a place that was guessed.
const MAX_ENTRIES: usize = 200_000;
/// Entries listed in a place that the user named.
const MAX_NAMED_ENTRIES: usize = 2_000_000;
/// Files opened in one place to read their install names.
const MAX_OPENED: usize = 2_000;
const HOLD_NO_LIBRARIES: [&[u8]; 7] = [
    b".git",
    b"__pycache__",
    b"include",
    b"Headers",
    b"_CodeSignature",
    b"stubs",
    b"proc",
];

/// Most files of a large tree are sources and pictures, which are not worth indexing.
const NO_LIBRARIES: [&str; 14] = [
    ".py", ".h", ".pyc", ".hpp", ".cuh", ".c", ".pyi", ".js", ".qml", ".qm", ".json", ".html",
    ".png", ".svg",
];

/// Paths by the stem of a name.
type ByStem = HashMap<Name, Vec<Name>>;

#[derive(Default)]
struct Files {
    by_stem: ByStem,
    /// Those that are named as libraries are, in order and up to a limit, each with its stem's family.
    libraries: Vec<(Name, Option<Name>)>,
}

/// Which directories of a long list have a library, by their places in it.
#[derive(Default)]
struct Holders {
    by_stem: HashMap<Name, Vec<usize>>,
    by_family: HashMap<Name, Vec<usize>>,
}

#[derive(Default)]
pub struct Indexes {
    by_file_name: Memo<(Name, Depth), Arc<Files>>,
    by_install_name: Memo<(Name, Depth), Arc<ByStem>>,
    of_lists: Memo<Vec<Name>, Arc<Holders>>,
    pub(super) installed: Memo<Runtime, Arc<[SearchRoot]>>,
}

/// Leaves out of a long list of real directories those that have no library like the wanted one, by its file name or its own.
pub fn worth_a_look(sim: Simulation, dirs: &[Name], wanted: &LibraryName) -> Vec<Name> {
    const FEWEST_TO_INDEX: usize = 32;
    if dirs.len() < FEWEST_TO_INDEX {
        return dirs.to_vec();
    }
    let holders = sim.scope.indexes.of_lists.get(&dirs.to_vec(), || {
        let mut holders = Holders::default();
        for (at, dir) in dirs.iter().enumerate() {
            let place = SearchRoot::new(dir.clone(), 0, Nearness::Intended);
            let (files, installed) = (
                by_file_name(sim.target(), sim.scope, &place),
                by_install_name(sim, &place),
            );
            let indexes = files
                .iter()
                .map(|files| &files.by_stem)
                .chain(installed.as_deref());
            for stem in indexes.flat_map(ByStem::keys) {
                holders.by_stem.entry(stem.clone()).or_default().push(at);
                holders
                    .by_family
                    .entry(LibraryName::family_of(stem))
                    .or_default()
                    .push(at);
            }
        }
        Arc::new(holders)
    });
    let places = holders
        .by_stem
        .get(&wanted.stem)
        .or_else(|| holders.by_family.get(&LibraryName::family_of(&wanted.stem)));
    // A directory may come twice, which costs only a second look.
    places
        .into_iter()
        .flatten()
        .map(|&at| dirs[at].clone())
        .collect()
}

/// The files in a place whose names have this stem.
pub fn named_like(target: &Target, scope: &Scope, place: &SearchRoot, stem: &Name) -> Vec<Name> {
    by_file_name(target, scope, place)
        .and_then(|files| files.by_stem.get(stem).cloned())
        .unwrap_or_default()
}

/// The libraries in a place whose install names have this stem, whatever the files are called.
pub fn installed_like(sim: Simulation, place: &SearchRoot, stem: &Name) -> Vec<Name> {
    by_install_name(sim, place)
        .and_then(|index| index.get(stem).cloned())
        .unwrap_or_default()
}

fn by_install_name(sim: Simulation, place: &SearchRoot) -> Option<Arc<ByStem>> {
    let key = (sim.target().dir(&place.dir)?, place.depth);
    Some(
        sim.scope
            .indexes
            .by_install_name
            .get(&key, || read_install_names(sim, place)),
    )
}

/// The files in a place that are named as libraries are, up to a limit.
pub fn libraries_in(target: &Target, scope: &Scope, place: &SearchRoot) -> Vec<Name> {
    let files = by_file_name(target, scope, place).unwrap_or_default();
    files
        .libraries
        .iter()
        .map(|(path, _)| path.clone())
        .collect()
}

/// The libraries in a place whose names differ from the wanted one only in the numbers inside its stem.
pub fn other_releases(sim: Simulation, place: &SearchRoot, wanted: &LibraryName) -> Vec<Name> {
    let Some(family) = LibraryName::long_letters(&wanted.stem) else {
        return Vec::new();
    };
    let files = by_file_name(sim.target(), sim.scope, place).unwrap_or_default();
    let libraries = files.libraries.iter();
    let releases = libraries.filter(|(_, other)| other.as_ref() == Some(&family));
    releases.map(|(path, _)| path.clone()).collect()
}

fn is_named_as_library(leaf: &Name) -> bool {
    let mut endings = leaf.split(|&byte| byte == b'.').skip(1);
    endings.any(|ending| ending.starts_with(b"so") || ending.starts_with(b"dylib"))
}

/// `libz.so.1.3` and `libz.1.dylib` do. A directory such as `ld.so.conf.d` does not.
fn ends_as_library(leaf: &Name) -> bool {
    let mut parts = leaf.rsplit(|&byte| byte == b'.');
    let ending = parts.find(|part| !part.iter().all(u8::is_ascii_digit));
    matches!(ending, Some(b"so" | b"dylib")) && parts.next().is_some()
}

fn read_install_names(sim: Simulation, place: &SearchRoot) -> Arc<ByStem> {
    let mut index: HashMap<Name, Vec<Name>> = HashMap::default();
    for path in libraries_in(sim.target(), sim.scope, place) {
        let binary = sim
            .target()
            .file(&path, Case::Exact)
            .and_then(|file| sim.machine.binary(&file).ok());
        if let Some(name) = binary
            .as_ref()
            .and_then(|binary| binary.images[0].install_name.as_ref())
        {
            index
                .entry(LibraryName::parse(&name.leaf()).stem)
                .or_default()
                .push(path);
        }
    }
    Arc::new(index)
}

fn by_file_name(target: &Target, scope: &Scope, place: &SearchRoot) -> Option<Arc<Files>> {
    let key = (target.dir(&place.dir)?, place.depth);
    Some(
        scope
            .indexes
            .by_file_name
            .get(&key, || walk(target, &key.0, place.depth)),
    )
}

fn walk(target: &Target, top: &Name, depth: Depth) -> Arc<Files> {
    let (max_depth, max_entries) = match depth {
        Depth::Levels(levels) => (levels, MAX_ENTRIES),
        Depth::All => (u8::MAX, MAX_NAMED_ENTRIES),
    };
    let mut files = Files::default();
    let mut seen = HashSet::from_iter([top.clone()]);
    let mut walk = target.walk(top).with_limit(max_entries);
    while let Some(entry) = walk.next() {
        let name = &entry.name;
        if entry.kind == EntryKind::File && name.ends_in(&NO_LIBRARIES) {
            continue;
        }
        // Directories are added below, together with the targets of symlinks.
        walk.skip_dir();
        let path = entry.path();
        let subdir = match entry.kind {
            EntryKind::Dir => Some(path.clone()),
            // A system has hundreds of symlinks to libraries, and each takes three calls to follow.
            EntryKind::Link if !ends_as_library(name) => target.dir(&path),
            _ => None,
        };
        let Some(subdir) = subdir else {
            let stem = LibraryName::parse(name).stem;
            if is_named_as_library(name) {
                let family = LibraryName::long_letters(&stem);
                files.libraries.push((path.clone(), family));
            }
            files.by_stem.entry(stem).or_default().push(path);
            continue;
        };
        // A framework is one library, so the directories down to its binary add no depth.
        let is_in_framework =
            name.ends_with(b".framework") || *name == "Versions" || entry.dir.leaf() == "Versions";
        let depth = entry.depth + usize::from(!is_in_framework);
        let is_skipped = HOLD_NO_LIBRARIES.contains(&&**name)
            || name.ends_with(b".dSYM")
            || top.is_under(&subdir);
        if depth <= max_depth.into() && !is_skipped && seen.insert(subdir.clone()) {
            walk.add_dir(subdir, depth);
        }
    }
    files.libraries.sort();
    files.libraries.truncate(MAX_OPENED);
    Arc::new(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_link_that_ends_as_a_library_is_taken_for_a_file() {
        for leaf in ["libz.so", "libz.so.1.3", "libz.1.dylib"] {
            assert!(ends_as_library(&leaf.into()), "{leaf}");
        }
        for leaf in ["ld.so.conf.d", "libz.so.runfiles", "org.sound", "so", "1.3"] {
            assert!(!ends_as_library(&leaf.into()), "{leaf}");
        }
    }
}
