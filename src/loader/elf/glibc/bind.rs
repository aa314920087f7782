//! Records the imports that glibc cannot bind: for each, its image (the *client*), the library that
//! should define it, and whether it fails at once or only when called. `elf/lookup.rs` finds them.

use std::ops::Range;

use foldhash::HashMap;

use super::message;
use super::versions::DecidedVersions;
use super::walk::GlibcWalk;
use crate::loader::elf::lookup::{self, VersionMatching};
use crate::model::elf::ImageProblemKind;
use crate::model::{Edge, Name, NodeId, Unbound, Uncertainty};

/// Binds the imports of `nodes`, which are the newest in the graph, and records the ones that fail.
pub fn bind(walk: &mut GlibcWalk, nodes: Range<NodeId>, decided: &DecidedVersions) {
    let unbound = lookup::unbound(
        walk.machine,
        &mut walk.graph,
        nodes,
        &walk.state.residents,
        VersionMatching::ByVersion,
        // Leaves out the imports of versions that are reported as missing, or assumed to exist.
        |client, import| match (&import.file, &import.version) {
            (Some(file), Some(version)) => {
                !decided.contains(&(client, file.clone(), version.clone()))
            }
            _ => true,
        },
    );
    if unbound.is_empty() {
        return;
    }
    let graph = &mut walk.graph;
    // A fatal version requirement without a `DT_NEEDED` entry also means a library is missing.
    let is_library_missing = graph.edges.iter().any(Edge::is_fatal)
        || graph.image_problems.iter().any(|problem| {
            problem.fatal && matches!(problem.kind, ImageProblemKind::OrphanedNeed { .. })
        });
    let general_uncertainty = lookup::general_uncertainty(graph);
    let bind_now = walk.process.variable("LD_BIND_NOW");
    let binds_now = bind_now.is_some_and(|value| !value.is_empty());
    for imports in unbound.chunk_by(|(client, _), (next_client, _)| client == next_client) {
        let (client, _) = imports[0];
        let edges = graph.nodes[client].edges.clone();
        let edge_by_name: HashMap<&Name, usize> = edges
            .map(|edge| (&graph.edges[edge].dependency.name, edge))
            .collect();
        let may_be_lazy = !binds_now && message::is_at_launch(graph, graph.nodes[client].loaded_by);
        for (_, import) in imports {
            let file = import.file.as_ref();
            let expected = file.and_then(|file| edge_by_name.get(file).copied());
            let uncertainty = if is_library_missing {
                Some(Uncertainty::MissingLibrary)
            } else if expected.is_some() {
                // A versioned symbol comes from the library that it names, or from a library that
                // the symbol has moved to. An unknown program cannot define it.
                (!graph.damaged.is_empty()).then_some(Uncertainty::AssumedLibrary)
            } else {
                general_uncertainty
            };
            let loader_message = message::undefined_symbol(graph, client, import);
            graph.unbound.push(Unbound {
                client,
                symbol: import.name.clone(),
                expected,
                lazy: import.lazy && may_be_lazy,
                uncertainty,
                loader_message,
            });
        }
    }
}
