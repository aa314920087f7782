//! Indexes the files under each *root*: a directory that is searched for missing libraries. A root
//! is walked only once however many are missing, and each walk has a limit on its entries.
//!
//! A *stem* is a file name without its version and extension: `libz` for `libz.so.1`. A *family* is
//! a stem without the numbers in it, which `libpython3.11` and `libpython3.12` share.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Depth, Nearness, SearchRoot};
use crate::diagnose::{Scope, Simulation};
use crate::model::{Name, Runtime};
use crate::package::LibraryName;
use crate::vfs::{Case, EntryKind, Memo, Target};

/// How many entries are listed under a root that dyldoc guessed.
const MAX_ENTRIES: usize = 200_000;
/// How many entries are listed under a root that the user named.
const MAX_NAMED_ENTRIES: usize = 2_000_000;
/// How many files are opened under one root to read their install names.
const MAX_OPENED: usize = 2_000;
/// Directories with no library worth loading. CUDA's `stubs` has libraries for linking only.
const SKIPPED_DIRS: [&[u8]; 7] = [
    b".git",
    b"__pycache__",
    b"include",
    b"Headers",
    b"_CodeSignature",
    b"stubs",
    b"proc",
];

/// Most files of a large tree are sources and images, which are not worth indexing.
const SKIPPED_EXTENSIONS: [&str; 14] = [
    ".py", ".h", ".pyc", ".hpp", ".cuh", ".c", ".pyi", ".js", ".qml", ".qm", ".json", ".html",
    ".png", ".svg",
];

/// The paths of the files with each stem.
type ByStem = HashMap<Name, Vec<Name>>;

/// The files under one root.
#[derive(Default)]
struct RootIndex {
    by_stem: ByStem,
    /// The first [`MAX_OPENED`] files with a library's extension, sorted.
    libraries: Vec<LibraryFile>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LibraryFile {
    path: Name,
    /// `None` for a short stem, because `libx264` is not a release of `libx265`.
    family: Option<Name>,
}

/// For a long list of directories, the positions of those that contain each stem and family.
#[derive(Default)]
struct DirListIndex {
    by_stem: HashMap<Name, Vec<usize>>,
    by_family: HashMap<Name, Vec<usize>>,
}

/// The caches that all searches of one command share.
#[derive(Default)]
pub struct Indexes {
    by_file_name: Memo<(Name, Depth), Arc<RootIndex>>,
    by_install_name: Memo<(Name, Depth), Arc<ByStem>>,
    dir_lists: Memo<Vec<Name>, Arc<DirListIndex>>,
    pub(super) installed: Memo<Runtime, Arc<[SearchRoot]>>,
}

/// Narrows a long list of real directories to those with a library like `wanted`, by file name or
/// by install name. A directory may be returned twice, which costs only a second lookup.
pub fn narrow_dirs(sim: Simulation, dirs: &[Name], wanted: &LibraryName) -> Vec<Name> {
    const FEWEST_TO_INDEX: usize = 32;
    if dirs.len() < FEWEST_TO_INDEX {
        return dirs.to_vec();
    }
    let lists = &sim.scope.indexes.dir_lists;
    let index = lists
        .known(dirs)
        .unwrap_or_else(|| lists.get(&dirs.to_vec(), || index_dir_list(sim, dirs)));
    let positions = index
        .by_stem
        .get(&wanted.stem)
        .or_else(|| index.by_family.get(&LibraryName::family_of(&wanted.stem)));
    Vec::from_iter(positions.into_iter().flatten().map(|&at| dirs[at].clone()))
}

fn index_dir_list(sim: Simulation, dirs: &[Name]) -> Arc<DirListIndex> {
    let mut index = DirListIndex::default();
    for (at, dir) in dirs.iter().enumerate() {
        let root = SearchRoot::new(dir.clone(), 0, Nearness::Intended);
        let files = by_file_name(sim.target(), sim.scope, &root);
        let install_names = by_install_name(sim, &root);
        for stem in files.by_stem.keys().chain(install_names.keys()) {
            let family = LibraryName::family_of(stem);
            index.by_stem.entry(stem.clone()).or_default().push(at);
            index.by_family.entry(family).or_default().push(at);
        }
    }
    Arc::new(index)
}

/// Returns the files under `root` whose names have this stem.
pub fn files_with_stem(
    target: &Target,
    scope: &Scope,
    root: &SearchRoot,
    stem: &Name,
) -> Vec<Name> {
    let files = by_file_name(target, scope, root);
    files.by_stem.get(stem).cloned().unwrap_or_default()
}

/// Returns the libraries under `root` whose install names or sonames have this stem.
pub fn libraries_with_install_name_stem(
    sim: Simulation,
    root: &SearchRoot,
    stem: &Name,
) -> Vec<Name> {
    let index = by_install_name(sim, root);
    index.get(stem).cloned().unwrap_or_default()
}

fn by_install_name(sim: Simulation, root: &SearchRoot) -> Arc<ByStem> {
    let Some(dir) = sim.target().dir(&root.dir) else {
        return Arc::default();
    };
    let cache = &sim.scope.indexes.by_install_name;
    cache.get(&(dir, root.depth), || read_install_names(sim, root))
}

/// Returns the files under `root` that have a library's extension, up to [`MAX_OPENED`].
pub fn libraries_in(target: &Target, scope: &Scope, root: &SearchRoot) -> Vec<Name> {
    let files = by_file_name(target, scope, root);
    Vec::from_iter(files.libraries.iter().map(|file| file.path.clone()))
}

/// Returns the libraries under `root` whose stems differ from the wanted one only in their numbers.
pub fn other_releases(sim: Simulation, root: &SearchRoot, wanted: &LibraryName) -> Vec<Name> {
    let Some(family) = LibraryName::distinctive_letters(&wanted.stem) else {
        return Vec::new();
    };
    let files = by_file_name(sim.target(), sim.scope, root);
    let libraries = files.libraries.iter();
    let releases = libraries.filter(|file| file.family.as_ref() == Some(&family));
    releases.map(|file| file.path.clone()).collect()
}

/// True if any extension starts with `so` or `dylib`. Looser than [`ends_as_library`].
fn may_be_library(leaf: &Name) -> bool {
    let mut endings = leaf.split(|&byte| byte == b'.').skip(1);
    endings.any(|ending| ending.starts_with(b"so") || ending.starts_with(b"dylib"))
}

/// True for `libz.so.1.3` and `libz.1.dylib`, but not for a directory such as `ld.so.conf.d`.
fn ends_as_library(leaf: &Name) -> bool {
    let mut parts = leaf.rsplit(|&byte| byte == b'.');
    let ending = parts.find(|part| !part.iter().all(u8::is_ascii_digit));
    matches!(ending, Some(b"so" | b"dylib")) && parts.next().is_some()
}

fn read_install_names(sim: Simulation, root: &SearchRoot) -> Arc<ByStem> {
    let mut index = ByStem::default();
    for path in libraries_in(sim.target(), sim.scope, root) {
        if let Some(file) = sim.target().file(&path, Case::Exact)
            && let Ok(binary) = sim.machine.binary(&file)
            && let Some(name) = &binary.images[0].install_name
        {
            let stem = LibraryName::parse(&name.leaf()).stem;
            index.entry(stem).or_default().push(path);
        }
    }
    Arc::new(index)
}

fn by_file_name(target: &Target, scope: &Scope, root: &SearchRoot) -> Arc<RootIndex> {
    let Some(dir) = target.dir(&root.dir) else {
        return Arc::default();
    };
    let (cache, key) = (&scope.indexes.by_file_name, (dir.clone(), root.depth));
    cache.get(&key, || walk(target, &dir, root.depth))
}

impl RootIndex {
    fn add_file(&mut self, path: Name, leaf: &Name) {
        let stem = LibraryName::parse(leaf).stem;
        if may_be_library(leaf) {
            let (path, family) = (path.clone(), LibraryName::distinctive_letters(&stem));
            self.libraries.push(LibraryFile { path, family });
        }
        self.by_stem.entry(stem).or_default().push(path);
    }
}

/// Builds the index of the real directory `top`, following symlinks to directories.
fn walk(target: &Target, top: &Name, depth: Depth) -> Arc<RootIndex> {
    let (max_depth, max_entries) = match depth {
        Depth::Levels(levels) => (levels, MAX_ENTRIES),
        Depth::All => (u8::MAX, MAX_NAMED_ENTRIES),
    };
    let mut files = RootIndex::default();
    let mut seen = HashSet::from_iter([top.clone()]);
    let mut walk = target.walk(top).with_limit(max_entries);
    while let Some(entry) = walk.next() {
        let name = &entry.name;
        if entry.kind == EntryKind::File && name.ends_in(&SKIPPED_EXTENSIONS) {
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
            files.add_file(path, name);
            continue;
        };
        // A framework is one library, so the directories down to its binary add no depth.
        let is_in_framework =
            name.ends_with(b".framework") || *name == "Versions" || entry.dir.leaf() == "Versions";
        let depth = entry.depth + usize::from(!is_in_framework);
        let is_skipped = SKIPPED_DIRS.contains(&&**name) || name.ends_with(b".dSYM");
        let leads_above_root = top.is_under(&subdir);
        if depth <= max_depth.into()
            && !is_skipped
            && !leads_above_root
            && seen.insert(subdir.clone())
        {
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
