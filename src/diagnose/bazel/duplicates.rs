//! Reports a process that gets two copies of one library from Bazel's imports.
//!
//! Each import has a directory of its own, and its files ask for their libraries by the names that
//! they have there. So two imports that each bring `libogg`, as `libogg.so` and as `libogg.so.0`,
//! load it twice, each copy with its own global state.

use foldhash::HashMap;

use super::about_library;
use crate::diagnose::Simulation;
use crate::model::*;
use crate::package::bazel;

pub fn duplicates(sim: Simulation) -> Vec<Finding> {
    let graph = sim.graph;
    let (mut first_copies, mut findings) = (HashMap::default(), Vec::new());
    for (id, node, image) in graph.files() {
        let edge = graph.edge_to(id);
        let Some(import) = edge
            .winner()
            .and_then(|attempt| import_of(sim, &attempt.path, node))
        else {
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

/// The import that provides a library which was found at `opened`. dyld resolves symlinks, so what
/// one of dyldoc's copies loads is found in the directory that its rule has written.
fn import_of(sim: Simulation, opened: &Name, library: &Node) -> Option<Name> {
    if sim.scope.bazel_rule.is_none() && !bazel::is_output(opened) {
        return None;
    }
    let beside_copy =
        || bazel::label_of(&library.path.parent()).filter(|_| bazel::is_output(&library.path));
    bazel::label_in(opened).or_else(beside_copy)
}
