//! What a place holds, by the stems of library names. Each place is walked once, up to a limit.

use std::collections::VecDeque;
use std::sync::Arc;

use bstr::ByteSlice;
use foldhash::{HashMap, HashSet};

use super::{Depth, Nearness, Place};
use crate::diagnose::{Scope, Simulation};
use crate::model::{Name, Runtime};
use crate::package::LibraryName;
use crate::target::{Case, EntryKind, Memo, Target};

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

/// Paths by the stem of a name.
type Index = Arc<HashMap<Name, Vec<Name>>>;

/// Which folders of a long list have a library, by their places in it.
#[derive(Default)]
struct Holders {
    by_stem: HashMap<Name, Vec<usize>>,
    by_family: HashMap<Name, Vec<usize>>,
}

#[derive(Default)]
pub struct Indexes {
    by_file_name: Memo<(Name, Depth), Index>,
    by_install_name: Memo<(Name, Depth), Index>,
    of_lists: Memo<Vec<Name>, Arc<Holders>>,
    pub(super) installed: Memo<Runtime, Arc<[Place]>>,
}

/// Leaves out of a long list of real folders those that have no library like the wanted one, by its file name or its own.
pub fn worth_a_look(sim: Simulation, folders: &[Name], wanted: &LibraryName) -> Vec<Name> {
    const FEWEST_TO_INDEX: usize = 32;
    if folders.len() < FEWEST_TO_INDEX {
        return folders.to_vec();
    }
    let holders = sim.scope.indexes.of_lists.get(&folders.to_vec(), || {
        let mut holders = Holders::default();
        for (at, folder) in folders.iter().enumerate() {
            let place = Place::new(folder.clone(), 0, Nearness::Intended);
            let indexes = [
                by_file_name(sim.target(), sim.scope, &place),
                by_install_name(sim, &place),
            ];
            for stem in indexes.iter().flatten().flat_map(|index| index.keys()) {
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
    // A folder may come twice, which costs only a second look.
    places
        .into_iter()
        .flatten()
        .map(|&at| folders[at].clone())
        .collect()
}

/// The files in a place whose names have this stem.
pub fn named_like(target: &Target, scope: &Scope, place: &Place, stem: &Name) -> Vec<Name> {
    by_file_name(target, scope, place)
        .and_then(|index| index.get(stem).cloned())
        .unwrap_or_default()
}

/// The libraries in a place whose install names have this stem, whatever the files are called.
pub fn installed_like(sim: Simulation, place: &Place, stem: &Name) -> Vec<Name> {
    by_install_name(sim, place)
        .and_then(|index| index.get(stem).cloned())
        .unwrap_or_default()
}

fn by_install_name(sim: Simulation, place: &Place) -> Option<Index> {
    let key = (sim.target().folder(&place.folder)?, place.depth);
    Some(
        sim.scope
            .indexes
            .by_install_name
            .get(&key, || read_install_names(sim, place)),
    )
}

/// The files in a place that are named as libraries are, up to a limit.
pub fn libraries_in(target: &Target, scope: &Scope, place: &Place) -> Vec<Name> {
    let Some(index) = by_file_name(target, scope, place) else {
        return Vec::new();
    };
    let mut paths: Vec<Name> = index
        .values()
        .flatten()
        .filter(|path| is_named_as_library(path))
        .cloned()
        .collect();
    paths.sort();
    paths.truncate(MAX_OPENED);
    paths
}

fn is_named_as_library(path: &Name) -> bool {
    [".dylib", ".so"]
        .iter()
        .any(|extension| path.leaf().contains_str(extension))
}

fn read_install_names(sim: Simulation, place: &Place) -> Index {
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

fn by_file_name(target: &Target, scope: &Scope, place: &Place) -> Option<Index> {
    let key = (target.folder(&place.folder)?, place.depth);
    Some(
        scope
            .indexes
            .by_file_name
            .get(&key, || walk(target, &key.0, place.depth)),
    )
}

fn walk(target: &Target, top: &Name, depth: Depth) -> Index {
    let (levels, mut budget) = match depth {
        Depth::Levels(levels) => (levels, MAX_ENTRIES),
        Depth::All => (u8::MAX, MAX_NAMED_ENTRIES),
    };
    let mut index: HashMap<Name, Vec<Name>> = HashMap::default();
    let mut seen = HashSet::from_iter([top.clone()]);
    let mut pending = VecDeque::from([(top.clone(), levels)]);
    while let Some((folder, levels)) = pending.pop_front().filter(|_| budget > 0) {
        for (name, kind) in target.list(&folder).unwrap_or_default() {
            budget = budget.saturating_sub(1);
            let path = folder.join(&name);
            let inner = match kind {
                EntryKind::Folder => Some(path.clone()),
                EntryKind::Link => target.folder(&path),
                _ => None,
            };
            let Some(inner) = inner else {
                index
                    .entry(LibraryName::parse(&name).stem)
                    .or_default()
                    .push(path);
                continue;
            };
            // A framework stands for one library, so the way down to its binary counts as no level.
            let is_free =
                name.ends_with(b".framework") || name == "Versions" || folder.leaf() == "Versions";
            let is_skipped = HOLD_NO_LIBRARIES.contains(&&*name)
                || name.ends_with(b".dSYM")
                || top.is_under(&inner);
            if (is_free || levels > 0) && !is_skipped && seen.insert(inner.clone()) {
                pending.push_back((inner, levels - u8::from(!is_free)));
            }
        }
    }
    Arc::new(index)
}
