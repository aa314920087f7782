//! Symbol lookup. ELF has one namespace, so any image in the process may supply any import.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::checks::Explained;
use super::message;
use super::walk::Walk;
use crate::format::elf::Import;
use crate::loader::Machine;
use crate::loader::elf::SymbolTable;
use crate::model::elf::{Objection, ObjectionKind};
use crate::model::{Coverage, Doubt, Edge, FileRef, Graph, Image, Name, NodeId, Origin, Unbound};

/// Binds the imports of `nodes`, which are the newest in the graph.
pub fn bind(walk: &mut Walk, nodes: Range<NodeId>, explained: &Explained) {
    let machine = walk.search.machine;
    let mut wanted = Vec::new();
    for client in nodes {
        match SymbolTable::of(machine, &walk.graph.nodes[client]) {
            Some(Ok(table)) => {
                let beyond = beyond_dependencies(machine, &walk.graph, client, &table);
                let is_explained = |import: &Import| match (&import.file, &import.version) {
                    (Some(file), Some(version)) => {
                        explained.contains(&(client, file.clone(), version.clone()))
                    }
                    _ => false,
                };
                let imports = beyond.iter().map(|&index| &table.imports[index]);
                wanted.extend(
                    imports
                        .filter(|import| !is_explained(import))
                        .map(|import| (client, import.clone())),
                );
            }
            Some(Err(why)) => walk.graph.damaged.push((client, why)),
            None => {}
        }
    }
    if !wanted.is_empty() {
        let residents = walk.residents.iter().map(|resident| {
            (
                None,
                SymbolTable::read(machine, &resident.file, &resident.image),
            )
        });
        let scope = tables(machine, &walk.graph)
            .chain(residents.filter_map(|(id, table)| Some((id, table.ok()?))));
        let unbound = unsupplied(wanted, scope);
        record(walk, unbound);
    }
}

fn tables(machine: &Machine, graph: &Graph) -> impl Iterator<Item = (Option<NodeId>, SymbolTable)> {
    graph
        .nodes
        .iter()
        .enumerate()
        .filter_map(|(id, node)| Some((Some(id), SymbolTable::of(machine, node)?.ok()?)))
}

/// The imports that the client's own dependencies do not supply, by index. They are few, and the same in most loads.
fn beyond_dependencies(
    machine: &Machine,
    graph: &Graph,
    client: NodeId,
    table: &SymbolTable,
) -> Arc<[usize]> {
    let libraries = || {
        graph
            .edges_of(client)
            .iter()
            .filter_map(|edge| edge.resolved)
            .filter(|&node| node != client)
    };
    let files = std::iter::once(client)
        .chain(libraries())
        .filter_map(|node| Some(graph.nodes[node].file.as_ref()?.id));
    machine.glibc.leftovers.get(&files.collect(), || {
        let scope = libraries()
            .filter_map(|node| Some((None, SymbolTable::of(machine, &graph.nodes[node])?.ok()?)));
        let wanted = table.imports.iter().cloned().enumerate().collect();
        unsupplied(wanted, scope)
            .into_iter()
            .map(|(index, _)| index)
            .collect()
    })
}

/// Those of `wanted` that no table supplies, in order. A table does not supply a copy to the import with its own tag.
///
/// Each table costs the lesser of its size and the number of names still wanted, which keeps the whole linear.
fn unsupplied(
    wanted: Vec<(usize, Import)>,
    scope: impl Iterator<Item = (Option<usize>, SymbolTable)>,
) -> Vec<(usize, Import)> {
    let mut open: HashMap<&[u8], Vec<usize>> = HashMap::default();
    for (index, (_, import)) in wanted.iter().enumerate() {
        open.entry(&import.name).or_default().push(index);
    }
    for (tag, table) in scope {
        let stays_open = |indices: &mut Vec<usize>| {
            indices.retain(|&index| {
                let (client, import) = &wanted[index];
                (import.copied && tag == Some(*client)) || !table.supplies(import)
            });
            !indices.is_empty()
        };
        if open.is_empty() {
            break;
        } else if open.capacity() > table.export_bound()
            && let Ok(names) = table.export_names()
        {
            for name in names {
                if open
                    .get_mut(name)
                    .is_some_and(|indices| !stays_open(indices))
                {
                    open.remove(name);
                }
            }
        } else {
            open.retain(|_, indices| stays_open(indices));
            open.shrink_to_fit();
        }
    }
    let mut left: Vec<usize> = open.into_values().flatten().collect();
    left.sort_unstable();
    left.into_iter()
        .map(|index| wanted[index].clone())
        .collect()
}

fn record(walk: &mut Walk, unbound: Vec<(NodeId, Import)>) {
    let graph = &mut walk.graph;
    let hides =
        |fault: &Objection| fault.fatal && matches!(fault.kind, ObjectionKind::OrphanedNeed { .. });
    let hides_library = graph.objections.iter().any(hides);
    let missing =
        (hides_library || graph.edges.iter().any(Edge::is_fatal)).then_some(Doubt::MissingLibrary);
    let unreadable = !graph.damaged.is_empty();
    let assumed = unreadable
        || graph
            .nodes
            .iter()
            .any(|node| node.origin == Origin::Assumed);
    let unknown_host = graph
        .context
        .executable
        .is_none()
        .then_some(Doubt::UnknownHost);
    let general = missing
        .or(unknown_host)
        .or(assumed.then_some(Doubt::AssumedLibrary));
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

pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
) -> Option<Coverage> {
    let Edge {
        client, dependency, ..
    } = &graph.edges[edge];
    let client = (*client)?;
    let (own, offered) = (
        SymbolTable::of(machine, &graph.nodes[client])?.ok()?,
        SymbolTable::read(machine, file, candidate).ok()?,
    );
    let mut coverage = Coverage::default();
    let mut count = |import: &Import, is_there: bool| {
        coverage.needed += 1;
        coverage
            .missing
            .extend((!is_there).then(|| import.name.clone()));
    };
    let versioned = own
        .imports
        .iter()
        .filter(|import| import.file.as_ref() == Some(&dependency.name));
    versioned.for_each(|import| count(import, offered.supplies(import)));
    // An import without a version does not say where it is expected. An unknown host, an assumed library or another
    // missing one may define it, and then its absence does not count against the candidate.
    let unbound = graph
        .unbound
        .iter()
        .filter(|unbound| unbound.client == client && unbound.expected.is_none());
    let unbound: HashSet<&Name> = unbound.map(|unbound| &unbound.symbol).collect();
    let loaded: HashSet<&Name> = graph
        .edges
        .iter()
        .filter(|e| !e.failed())
        .map(|e| &e.dependency.name)
        .collect();
    let is_only_possible_source = graph.context.executable.is_some()
        && graph
            .edges
            .iter()
            .all(|other| !other.is_fatal() || other.dependency.name == dependency.name)
        && graph
            .nodes
            .iter()
            .all(|node| node.origin != Origin::Assumed)
        && candidate
            .dependencies
            .iter()
            .all(|dependency| loaded.contains(&dependency.name));
    for import in own
        .imports
        .iter()
        .filter(|import| import.file.is_none() && unbound.contains(&import.name))
    {
        let is_there = offered.supplies(import);
        if is_there || is_only_possible_source {
            count(import, is_there);
        }
    }
    Some(coverage)
}
