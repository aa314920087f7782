//! Reports a process that loads, but not with the libraries that its Bazel imports were meant to
//! give it. An *import* is a target with a prebuilt library, such as a `cc_import`.

use foldhash::HashMap;

use super::about_library;
use super::links::{import_of, is_from_build, link_with_install_name};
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
    if is_same || sim.loader.rpath_name_for(&link.leaf()) == *name {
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
/// load it twice.
fn duplicates(sim: Simulation) -> Vec<Finding> {
    let graph = sim.graph;
    let (mut first_copies, mut findings) = (HashMap::default(), Vec::new());
    for (id, _, image) in graph.files() {
        let edge = graph.edge_to(id);
        let Some(import) = import_of(sim, id) else {
            continue;
        };
        // A repair changes an install name, but neither a UUID nor a soname.
        let identity = match image.macho() {
            Some(macho) => macho.uuid.map(Name::new),
            None => image.install_name.clone(),
        };
        let Some(identity) = identity else {
            continue;
        };
        let (first, first_import) = first_copies.entry(identity).or_insert((id, import.clone()));
        if *first != id && *first_import != import {
            let client = edge
                .client
                .map_or(&graph.context.subject, |id| sim.path(id));
            let mut finding = sim
                .finding(Issue::ImportedTwice, client)
                .with_dependency(&edge.dependency.name);
            for copy in [*first, id] {
                finding.add_found(
                    sim.path(copy),
                    FoundStatus::LoadedThrough(graph.load_chain_paths(copy)),
                );
            }
            let advice = BazelAdvice {
                may_exclude: false,
                ..about_library(BazelChange::ShareImport(import), &finding)
            };
            findings.push(finding.with_advice(Advice::Bazel(advice)));
        }
    }
    findings
}
