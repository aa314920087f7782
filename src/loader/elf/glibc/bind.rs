//! Binding, with glibc's symbol versions and its lazy calls.

use std::ops::Range;

use foldhash::HashMap;

use super::checks::Explained;
use super::message;
use super::walk::Walk;
use crate::format::elf::Import;
use crate::loader::elf::SymbolTable;
use crate::loader::elf::lookup::{self, Matching};
use crate::model::elf::{Objection, ObjectionKind};
use crate::model::{Doubt, Edge, Name, NodeId, Unbound};

/// Binds the imports of `nodes`, which are the newest in the graph.
pub fn bind(walk: &mut Walk, nodes: Range<NodeId>, explained: &Explained) {
    let machine = walk.search.machine;
    let is_open = |client, import: &Import| match (&import.file, &import.version) {
        (Some(file), Some(version)) => {
            !explained.contains(&(client, file.clone(), version.clone()))
        }
        _ => true,
    };
    let residents = (walk.residents.iter())
        .filter_map(|resident| SymbolTable::read(machine, &resident.file, &resident.image).ok());
    let unbound = lookup::unbound(
        machine,
        &mut walk.graph,
        nodes,
        residents,
        Matching::ByVersion,
        is_open,
    );
    if !unbound.is_empty() {
        record(walk, unbound);
    }
}

fn record(walk: &mut Walk, unbound: Vec<(NodeId, Import)>) {
    let graph = &mut walk.graph;
    let hides =
        |fault: &Objection| fault.fatal && matches!(fault.kind, ObjectionKind::OrphanedNeed { .. });
    let hides_library = graph.objections.iter().any(hides);
    let missing =
        (hides_library || graph.edges.iter().any(Edge::is_fatal)).then_some(Doubt::MissingLibrary);
    let unreadable = !graph.damaged.is_empty();
    let general = missing.or(lookup::general_doubt(graph));
    let binds_now = walk
        .search
        .process
        .variable("LD_BIND_NOW")
        .is_some_and(|value| !value.is_empty());
    for imports in unbound.chunk_by(|a, b| a.0 == b.0) {
        let client = imports[0].0;
        let edges = graph.nodes[client].edges.clone();
        let edge_to: HashMap<&Name, usize> = edges
            .map(|edge| (&graph.edges[edge].dependency.name, edge))
            .collect();
        let may_be_lazy = !binds_now && message::is_at_launch(graph, graph.nodes[client].loaded_by);
        for (_, import) in imports {
            let expected = import
                .file
                .as_ref()
                .and_then(|file| edge_to.get(file).copied());
            // A version ties a symbol to one library, or to what that library has handed it on to.
            let doubt = if expected.is_some() {
                missing.or(unreadable.then_some(Doubt::AssumedLibrary))
            } else {
                general
            };
            let loader_message = message::undefined_symbol(graph, client, import);
            let (symbol, lazy) = (import.name.clone(), import.lazy && may_be_lazy);
            graph.unbound.push(Unbound {
                client,
                symbol,
                expected,
                lazy,
                doubt,
                loader_message,
            });
        }
    }
}
