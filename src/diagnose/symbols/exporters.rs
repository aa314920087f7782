//! Finds the libraries that export a missing symbol, or a similar one.
//!
//! [`loaded`] and [`unloaded`] list the libraries to examine, and the other functions search their
//! exports. The *expected library* is the one that the import names, if it names any.

use std::sync::Arc;

use bstr::ByteSlice;
use foldhash::HashSet;

use crate::diagnose::Simulation;
use crate::diagnose::locate::{self, Nearness, NeededLibrary, SearchRoot};
use crate::format::near_match;
use crate::model::*;

/// How many unloaded libraries may have their symbols read for one finding.
const MAX_READ: usize = 400;

/// A library file, and its slice for the process's architecture.
pub type LibrarySlice = (FileRef, Arc<Image>);

/// Returns the loaded images other than `client`, with its direct dependencies first.
pub fn loaded(sim: Simulation, client: NodeId) -> Vec<LibrarySlice> {
    let graph = sim.graph;
    let direct = graph.edges_of(client).iter().filter_map(|it| it.resolved);
    let mut seen = HashSet::from_iter([client]);
    let all = direct.chain(0..graph.nodes.len());
    let nodes = all.filter(|id| seen.insert(*id));
    nodes.filter_map(|id| slice_of(&graph.nodes[id])).collect()
}

pub fn slice_of(node: &Node) -> Option<LibrarySlice> {
    node.file.clone().zip(node.image.clone())
}

/// Returns the paths of the `libraries` that export `symbol`.
pub fn exporting(
    sim: Simulation,
    libraries: &[LibrarySlice],
    symbol: &Name,
) -> impl Iterator<Item = Name> {
    libraries
        .iter()
        .filter(move |(file, image)| sim.machine.exports(file, image, symbol))
        .map(|(file, _)| file.path.clone())
}

/// Returns the other builds of the expected library that export the symbol.
pub fn other_builds(sim: Simulation, unbound: &Unbound) -> Vec<Found> {
    let edge = unbound.expected.map(|edge| &sim.graph.edges[edge]);
    let Some(edge) = edge.filter(|edge| edge.purpose == Purpose::Link) else {
        return Vec::new();
    };
    // The loader stopped at the first file of that name; a later rpath may lead to the right one.
    let client = unbound.client;
    let rpaths = sim.loader.rpath_dirs(sim.graph, sim.process, client);
    let dirs: Vec<Name> = rpaths.iter().filter_map(|dir| sim.real_dir(dir)).collect();
    let wanted = NeededLibrary {
        client,
        dependency: &edge.dependency,
        edge: unbound.expected,
    };
    let mut builds = locate::matches(sim, &wanted, &dirs);
    builds.retain(|build| {
        let image = build.image.as_ref();
        image.is_ok_and(|image| sim.machine.exports(&build.file, image, &unbound.symbol))
    });
    builds.iter().map(locate::Match::as_found).collect()
}

/// Returns the libraries that are not loaded and might export the symbol, the likeliest first.
///
/// An audit may have thousands of such findings, so it looks only beside the client and the
/// expected library, in the `lib` that goes with a `bin`, and in the `--search` directories.
pub fn unloaded(sim: Simulation, unbound: &Unbound) -> Vec<FileRef> {
    let edge = unbound.expected.map(|edge| &sim.graph.edges[edge]);
    let mut roots: Vec<SearchRoot> = std::iter::once(unbound.client)
        .chain(edge.and_then(|edge| edge.resolved))
        .map(|node| sim.path(node))
        .filter(|path| !sim.loader.is_system(path))
        .map(|path| SearchRoot::new(path.parent(), 0, Nearness::Intended))
        .collect();
    if sim.scope.is_audit() {
        let dir = sim.path(unbound.client).parent();
        if dir.leaf() == "bin" && !sim.loader.is_system(&dir.parent().join("lib")) {
            roots.push(SearchRoot::new(
                dir.parent().join("lib"),
                0,
                Nearness::Intended,
            ));
        }
        let searched = sim.scope.search.iter();
        roots.extend(searched.map(|dir| SearchRoot::whole(dir, Nearness::Searched)));
    } else {
        roots.extend(locate::roots_around(sim, unbound.client));
        roots.sort_by_key(|root| root.nearness);
    }
    let mut paths = Vec::new();
    for root in &roots {
        paths.extend(locate::libraries_in(sim.target(), sim.scope, root));
    }
    let hint = library_name_hint(&unbound.symbol);
    paths.sort_by_cached_key(|path| !path.leaf().case_folded().contains_str(&hint));
    let loaded = sim.graph.nodes.iter().filter_map(|node| node.file.as_ref());
    let mut seen: HashSet<FileId> = loaded.map(|file| file.id).collect();
    let files = paths.iter().filter_map(|path| sim.file(path));
    let fresh = files.filter(|file| seen.insert(file.id));
    fresh.take(MAX_READ).collect()
}

/// Returns a symbol's C++ namespace or its prefix, in lower case. A library is often named after
/// it, as libpng is for `png_read_info`.
fn library_name_hint(symbol: &Name) -> Name {
    let prefix = symbol.split_str("_").find(|word| !word.is_empty());
    let hint = near_match::namespace_of(symbol).or(prefix.map(Name::new));
    hint.unwrap_or_default().case_folded()
}

/// Returns those of `files` that the process could load.
pub fn usable(sim: Simulation, files: &[FileRef]) -> Vec<LibrarySlice> {
    let mut slices = Vec::new();
    for file in files {
        if let Ok(image) = sim.accepted_slice(&Dependency::default(), file) {
            slices.push((file.clone(), image));
        }
    }
    slices
}

/// Returns the first of `files` that exports `symbol` only for other architectures, and those
/// architectures.
pub fn for_other_arch(
    sim: Simulation,
    files: &[FileRef],
    symbol: &Name,
) -> Option<(Name, Vec<Arch>)> {
    let context = &sim.graph.context;
    files.iter().find_map(|file| {
        let binary = sim.machine.binary(file).ok()?;
        if binary.format() != context.format {
            return None;
        }
        let mut archs = Vec::new();
        for image in &binary.images {
            if sim.machine.exports(file, image, symbol) {
                archs.push(image.arch);
            }
        }
        let has_own_arch = archs.iter().any(|it| it.family() == context.arch.family());
        (!archs.is_empty() && !has_own_arch).then(|| (file.path.clone(), archs))
    })
}

/// Returns the first export of `libraries` that is `symbol` in another ABI. Failing that, returns
/// the first that is the same function with another signature.
pub fn similar_symbol(
    sim: Simulation,
    libraries: &[LibrarySlice],
    symbol: &Name,
) -> Option<SimilarSymbol> {
    let wanted = near_match::NearMatchQuery::new(symbol, sim.graph.context.format == Format::MachO);
    let mut first = None;
    for (file, image) in libraries {
        let symbols = sim.machine.symbols(file, image).ok();
        let Some((found, differs)) = symbols.and_then(|symbols| symbols.near_match(&wanted)) else {
            continue;
        };
        let similar = SimilarSymbol {
            library: file.path.clone(),
            wanted: symbol.clone(),
            found,
            differs,
        };
        if differs != ManglingDifference::Signature {
            return Some(similar);
        }
        first.get_or_insert(similar);
    }
    first
}
