//! Symbol lookup. ELF has one namespace, so any image in the process may supply any import.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::SymbolTable;
use crate::format::elf::Import;
use crate::loader::Machine;
use crate::model::*;
use crate::vfs::Memo;

/// Which definitions of a name answer an import.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Matching {
    ByVersion,
    /// The import's version counts for nothing.
    DefaultVersion,
}

impl Matching {
    fn finds(self, table: &SymbolTable, import: &Import) -> bool {
        match self {
            Self::ByVersion => table.supplies(import),
            Self::DefaultVersion => table.supplies_by_default(import),
        }
    }
}

/// For a client followed by its dependencies, the imports that those do not supply.
pub type Leftovers = Memo<(Matching, Vec<FileId>), Arc<[usize]>>;

/// The imports of `nodes` that are `wanted`, and that neither the graph nor the `residents` supply.
pub fn unbound(
    machine: &Machine,
    graph: &mut Graph,
    nodes: Range<NodeId>,
    residents: impl Iterator<Item = SymbolTable>,
    matching: Matching,
    is_wanted: impl Fn(NodeId, &Import) -> bool,
) -> Vec<(NodeId, Import)> {
    let mut wanted = Vec::new();
    for client in nodes {
        match SymbolTable::of(machine, &graph.nodes[client]) {
            Some(Ok(table)) => {
                let beyond = beyond_dependencies(machine, graph, client, &table, matching);
                let imports = beyond.iter().map(|&index| &table.imports[index]);
                wanted.extend(
                    imports
                        .filter(|import| is_wanted(client, import))
                        .map(|import| (client, import.clone())),
                );
            }
            Some(Err(why)) => graph.damaged.push((client, why)),
            None => {}
        }
    }
    if wanted.is_empty() {
        return wanted;
    }
    let scope = tables(machine, graph).chain(residents.map(|table| (None, table)));
    unsupplied(wanted, scope, matching)
}

/// What might yet supply an import that names no library.
pub fn general_doubt(graph: &Graph) -> Option<Doubt> {
    let is_assumed = |node: &Node| node.origin == Origin::Assumed;
    if graph.edges.iter().any(Edge::is_fatal) {
        Some(Doubt::MissingLibrary)
    } else if !graph.damaged.is_empty() || graph.nodes.iter().any(is_assumed) {
        Some(Doubt::AssumedLibrary)
    } else {
        graph
            .context
            .executable
            .is_none()
            .then_some(Doubt::UnknownHost)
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
    matching: Matching,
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
    machine.elf_leftovers.get(&(matching, files.collect()), || {
        let scope = libraries()
            .filter_map(|node| Some((None, SymbolTable::of(machine, &graph.nodes[node])?.ok()?)));
        let wanted = table.imports.iter().cloned().enumerate().collect();
        unsupplied(wanted, scope, matching)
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
    matching: Matching,
) -> Vec<(usize, Import)> {
    let mut open: HashMap<&[u8], Vec<usize>> = HashMap::default();
    for (index, (_, import)) in wanted.iter().enumerate() {
        open.entry(&import.name).or_default().push(index);
    }
    for (tag, table) in scope {
        let stays_open = |indices: &mut Vec<usize>| {
            indices.retain(|&index| {
                let (client, import) = &wanted[index];
                (import.copied && tag == Some(*client)) || !matching.finds(&table, import)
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

pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
    matching: Matching,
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
    versioned.for_each(|import| count(import, matching.finds(&offered, import)));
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
        let is_there = matching.finds(&offered, import);
        if is_there || is_only_possible_source {
            count(import, is_there);
        }
    }
    Some(coverage)
}

/// An import is bound to the first image, in the order of loading, that has it.
pub fn bindings(
    machine: &Machine,
    graph: &Graph,
    is_meant: &dyn Fn(&[u8]) -> bool,
    matching: Matching,
) -> Vec<Binding> {
    let table = |(id, node)| Some((id, SymbolTable::of(machine, node)?.ok()?));
    let tables: Vec<(NodeId, SymbolTable)> =
        graph.nodes.iter().enumerate().filter_map(table).collect();
    let mut bindings = Vec::new();
    for (client, own) in &tables {
        for import in own.imports.iter().filter(|import| is_meant(&import.name)) {
            let others = tables
                .iter()
                .filter(|(id, table)| id != client && matching.finds(table, import));
            let mut suppliers = others.map(|(id, _)| *id);
            bindings.push(Binding {
                client: *client,
                symbol: import.name.clone(),
                supplier: suppliers.next(),
                also_in: suppliers.collect(),
            });
        }
    }
    bindings
}
