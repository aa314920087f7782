//! The files that have a missing symbol, or something like it.

use std::sync::Arc;

use bstr::ByteSlice;
use foldhash::HashSet;

use crate::diagnose::Simulation;
use crate::diagnose::locate::{self, Nearness, Place, Wanted};
use crate::format::twins;
use crate::model::*;

/// How many libraries that are not loaded have their symbols read for one finding.
const MAX_READ: usize = 400;

/// A library, and the slice of it that is meant.
pub type Slice = (FileRef, Arc<Image>);

/// The loaded libraries, with those that the client names first.
pub fn loaded(sim: Simulation, client: NodeId) -> Vec<Slice> {
    let graph = sim.graph;
    let direct = graph
        .edges_of(client)
        .iter()
        .filter_map(|edge| edge.resolved);
    let mut seen = HashSet::from_iter([client]);
    let nodes = direct
        .chain(0..graph.nodes.len())
        .filter(|id| seen.insert(*id));
    nodes.filter_map(|id| slice_of(&graph.nodes[id])).collect()
}

pub fn slice_of(node: &Node) -> Option<Slice> {
    node.file.clone().zip(node.image.clone())
}

/// Other builds of the expected library that have the symbol.
pub fn other_builds(sim: Simulation, unbound: &Unbound) -> Vec<Found> {
    let edge = unbound.expected.map(|edge| &sim.graph.edges[edge]);
    let Some(edge) = edge.filter(|edge| edge.purpose == Purpose::Link) else {
        return Vec::new();
    };
    // The loader stopped at the first file of that name; a later rpath may lead to the right one.
    let places = sim
        .loader
        .rpath_places(sim.graph, sim.process, unbound.client);
    let dirs: Vec<Name> = places
        .iter()
        .filter_map(|place| sim.real_dir(place))
        .collect();
    let wanted = Wanted {
        client: unbound.client,
        dependency: &edge.dependency,
        edge: unbound.expected,
    };
    let mut builds = locate::matches(sim, &wanted, &dirs);
    builds.retain(|build| {
        (build.image.as_ref())
            .is_ok_and(|image| sim.machine.exports(&build.file, image, &unbound.symbol))
    });
    builds.iter().map(locate::Match::as_found).collect()
}

/// The libraries that are not loaded and might have the symbol, the likelier first.
///
/// An audit, which may have thousands of such findings, looks only beside the files.
pub fn unloaded(sim: Simulation, unbound: &Unbound) -> Vec<FileRef> {
    let expected = unbound
        .expected
        .and_then(|edge| sim.graph.edges[edge].resolved);
    let images = std::iter::once(unbound.client)
        .chain(expected)
        .map(|node| sim.path(node));
    let mut places: Vec<Place> = images
        .filter(|path| !sim.loader.is_system(path))
        .map(|path| Place::new(path.parent(), 0, Nearness::Intended))
        .collect();
    if sim.scope.is_audit() {
        let searched = sim.scope.search.iter();
        places.extend(searched.map(|dir| Place::whole(dir, Nearness::Searched)));
    } else {
        places.extend(locate::places_around(sim, unbound.client));
        places.sort_by_key(|place| place.nearness);
    }
    let mut paths: Vec<Name> = (places.iter())
        .flat_map(|place| locate::libraries_in(sim.target(), sim.scope, place))
        .collect();
    // A library is often named for its symbols' namespace or prefix.
    let prefix = || {
        unbound
            .symbol
            .split_str("_")
            .find(|word| !word.is_empty())
            .map(Name::new)
    };
    let word = twins::namespace_of(&unbound.symbol)
        .or_else(prefix)
        .unwrap_or_default()
        .case_folded();
    paths.sort_by_cached_key(|path| !path.leaf().case_folded().contains_str(&word));
    let loaded = sim.graph.nodes.iter().filter_map(|node| node.file.as_ref());
    let mut seen: HashSet<FileId> = loaded.map(|file| file.id).collect();
    let files = paths.iter().filter_map(|path| sim.file(path));
    files
        .filter(|file| seen.insert(file.id))
        .take(MAX_READ)
        .collect()
}

/// Those that the process could load.
pub fn usable(sim: Simulation, files: &[FileRef]) -> Vec<Slice> {
    let slice = |file: &FileRef| {
        Some((
            file.clone(),
            sim.accepted_slice(&Dependency::default(), file).ok()?,
        ))
    };
    files.iter().filter_map(slice).collect()
}

/// The first library that has the symbol only for other architectures, and which those are.
pub fn for_other_arch(
    sim: Simulation,
    files: &[FileRef],
    symbol: &Name,
) -> Option<(Name, Vec<Arch>)> {
    let context = &sim.graph.context;
    files.iter().find_map(|file| {
        let binary = sim
            .machine
            .binary(file)
            .ok()
            .filter(|binary| binary.format() == context.format)?;
        let (own, others): (Vec<_>, Vec<_>) =
            (binary.images.iter()).partition(|image| image.arch.family() == context.arch.family());
        let has_it = |image: &&Arc<Image>| sim.machine.exports(file, image, symbol);
        let archs: Vec<Arch> = others
            .into_iter()
            .filter(has_it)
            .map(|image| image.arch)
            .collect();
        (!archs.is_empty() && !own.iter().any(has_it)).then(|| (file.path.clone(), archs))
    })
}

/// The first library with the symbol in another ABI, or failing that with another signature.
pub fn twin(sim: Simulation, libraries: &[Slice], symbol: &Name) -> Option<Twin> {
    let wanted = twins::Wanted::new(symbol, sim.graph.context.format == Format::MachO);
    let mut first = None;
    for (file, image) in libraries {
        let symbols = sim.machine.symbols(file, image).ok();
        let Some((found, differs)) = symbols.and_then(|symbols| symbols.twin_of(&wanted)) else {
            continue;
        };
        let twin = Twin {
            library: file.path.clone(),
            wanted: symbol.clone(),
            found,
            differs,
        };
        if differs != TwinDiffers::Signature {
            return Some(twin);
        }
        first.get_or_insert(twin);
    }
    first
}
