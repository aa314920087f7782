//! Reports a process that loads, but not with the libraries that its Bazel imports were meant to
//! give it. An *import* is a target with a prebuilt library, such as a `cc_import`.

use foldhash::HashMap;

use super::about_library;
use super::links::{import_of, is_from_build, is_repaired_by, link_with_install_name};
use crate::diagnose::Simulation;
use crate::model::*;
use crate::package::{bazel, manylinux};

pub fn check_loaded_imports(sim: Simulation) -> Vec<Finding> {
    if !is_from_build(sim) {
        return Vec::new();
    }
    let first_requests = sim
        .graph
        .nodes
        .iter()
        .filter_map(|it| sim.graph.edges.get(it.loaded_by));
    let replaced = first_requests.filter_map(|edge| replaced_by_system(sim, edge));
    replaced.chain(duplicates(sim)).collect()
}

/// A client asks for an import by a name that Bazel does not provide, and the system has a library
/// of that name.
fn replaced_by_system(sim: Simulation, edge: &Edge) -> Option<Finding> {
    let (client, name) = (edge.client?, &edge.dependency.name);
    let loaded = &sim.graph.nodes[edge.library()?];
    // A graphics driver's import is a stub to link against.
    if !sim.loader.is_system(&loaded.path)
        || sim.loader.is_system(sim.path(client))
        || sim.loader.is_part_of_runtime(name)
        || name.is_absolute()
        || manylinux::is_graphics_driver(name)
        || sim.scope.excludes(name)
    {
        return None;
    }
    let link = link_with_install_name(sim, client, name)?;
    let (import, imported) = (bazel::label_in(&link)?, sim.file(&link)?);
    let is_same = loaded
        .file
        .as_ref()
        .is_some_and(|it| sim.target().same_content(it, &imported));
    let is_named_right = sim.loader.rpath_name_for(&link.leaf()) == *name;
    if is_same || is_named_right || is_repaired_by(sim, &import, &imported.path) {
        return None;
    }
    let change = BazelChange::RepairImportName {
        import,
        file: link.leaf(),
    };
    let finding = sim.finding(Issue::ImportReplaced(loaded.path.clone()), sim.path(client));
    let cause = Cause::MisnamedInBazel {
        code: Code::ShadowedLibrary,
        file: link.leaf(),
        format: sim.graph.context.format,
    };
    Some(
        finding
            .with_dependency(name)
            .because(cause)
            .with_advice(Advice::Bazel(change.into())),
    )
}

/// Each import has a directory of its own, and its files ask for their libraries by the names that
/// they have there. So two imports that each bring `libogg`, as `libogg.so` and as `libogg.so.0`,
/// load it twice. The same goes for one import and the system.
fn duplicates(sim: Simulation) -> Vec<Finding> {
    let (mut first_copies, mut findings) = (HashMap::default(), Vec::new());
    for (id, _, image) in sim.graph.files() {
        // A repair changes an install name, but neither a UUID nor a soname.
        let identity = match image.macho() {
            Some(macho) => macho.uuid.map(Name::new),
            None => image.install_name.clone(),
        };
        if let Some(identity) = identity {
            let first = *first_copies.entry(identity).or_insert(id);
            findings.extend(duplicate(sim, [first, id]));
        }
    }
    findings
}

fn duplicate(sim: Simulation, copies: [NodeId; 2]) -> Option<Finding> {
    let graph = sim.graph;
    let [first, second] = copies.map(|id| import_of(sim, id));
    if first == second {
        return None;
    }
    // An import is to blame if its own files asked for their copy.
    let private = copies.iter().rev().find_map(|&id| {
        let import = import_of(sim, id)?;
        (import_of(sim, graph.nodes[id].parent?)? == import).then_some(import)
    });
    let change = match (private, first, second) {
        (None, Some(first), Some(second)) => BazelChange::KeepOneImport(first, second),
        (private, first, second) => BazelChange::ShareImport(private.or(second).or(first)?),
    };
    let edge = graph.edge_to(copies[1]);
    let client = edge
        .client
        .map_or(&graph.context.subject, |id| sim.path(id));
    let mut finding = sim
        .finding(Issue::ImportedTwice, client)
        .with_dependency(&edge.dependency.name);
    for copy in copies {
        let status = FoundStatus::LoadedThrough(graph.load_chain_paths(copy));
        finding.add_found(sim.path(copy), status);
    }
    let advice = BazelAdvice {
        may_exclude: false,
        ..about_library(change, &finding)
    };
    Some(finding.with_advice(Advice::Bazel(advice)))
}
