//! ELF symbol lookup, for glibc and musl. A *client* is a loaded image that imports symbols.
//! [`unbound`] lists the imports that nothing defines, [`bindings`] says where imports are bound,
//! and [`coverage`] tests whether another file could replace one of a client's libraries.
//!
//! ELF has one flat namespace, so any image in the process may define any import. To keep audits
//! fast, `unbound` has two passes. The first tries only the client's direct dependencies, and its
//! result is cached across loads. The second tries every image for the few imports that remain.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::SymbolTable;
use super::files::Resident;
use crate::format::elf::ElfImport;
use crate::loader::{Machine, SymbolFilter};
use crate::model::*;
use crate::vfs::Memo;

/// Which definitions of a name satisfy an import.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum VersionMatching {
    /// glibc compares symbol versions.
    ByVersion,
    /// musl ignores the import's version, and takes the default version of the name.
    DefaultVersion,
}

impl VersionMatching {
    fn is_defined(self, table: &SymbolTable, import: &ElfImport) -> bool {
        match self {
            Self::ByVersion => table.supplies(import),
            Self::DefaultVersion => table.supplies_default_version(import),
        }
    }
}

/// The results of the first pass, keyed by the files of the client and its direct dependencies.
pub type FirstPassMemo = Memo<(VersionMatching, Vec<FileId>), Arc<[usize]>>;

/// The imports of `nodes` that pass `is_wanted` and that nothing defines, each with its client.
/// `residents` are the libraries that are in the process but not in the graph, such as the loader.
/// Adds the nodes whose symbols cannot be read to `graph.damaged`.
pub fn unbound(
    machine: &Machine,
    graph: &mut Graph,
    nodes: Range<NodeId>,
    residents: &[Resident],
    matching: VersionMatching,
    is_wanted: impl Fn(NodeId, &ElfImport) -> bool,
) -> Vec<(NodeId, ElfImport)> {
    let mut remaining = Vec::new();
    for client in nodes {
        match SymbolTable::of(machine, &graph.nodes[client]) {
            Some(Ok(table)) => {
                let indexes = first_pass(machine, graph, client, &table, matching);
                let imports = indexes.iter().map(|&index| &table.imports[index]);
                let imports = imports.filter(|import| is_wanted(client, import));
                remaining.extend(imports.map(|import| (client, import.clone())));
            }
            Some(Err(why)) => graph.damaged.push((client, why)),
            None => {}
        }
    }
    if remaining.is_empty() {
        return remaining;
    }
    let loaded = tables(machine, graph).map(|(id, table)| (Some(id), table));
    let residents = residents.iter().filter_map(|Resident { file, image, .. }| {
        Some((None, SymbolTable::read(machine, file, image).ok()?))
    });
    let imports: Vec<_> = remaining.iter().map(|(id, import)| (*id, import)).collect();
    let undefined = undefined_in(loaded.chain(residents), &imports, matching);
    undefined.iter().map(|&at| remaining[at].clone()).collect()
}

/// What might still define an unbound import that is not tied to a library.
pub fn general_uncertainty(graph: &Graph) -> Option<Uncertainty> {
    if graph.edges.iter().any(Edge::is_fatal) {
        Some(Uncertainty::MissingLibrary)
    } else if !graph.damaged.is_empty() || graph.assumed().next().is_some() {
        Some(Uncertainty::AssumedLibrary)
    } else if graph.context.executable.is_none() {
        Some(Uncertainty::UnknownHost)
    } else {
        None
    }
}

/// The readable symbol tables of the graph, in load order.
fn tables(machine: &Machine, graph: &Graph) -> impl Iterator<Item = (NodeId, SymbolTable)> {
    (0..graph.nodes.len()).filter_map(|id| Some((id, readable_table(machine, graph, id)?)))
}

fn readable_table(machine: &Machine, graph: &Graph, node: NodeId) -> Option<SymbolTable> {
    SymbolTable::of(machine, &graph.nodes[node])?.ok()
}

/// The indexes of the client's imports that its direct dependencies do not define.
fn first_pass(
    machine: &Machine,
    graph: &Graph,
    client: NodeId,
    table: &SymbolTable,
    matching: VersionMatching,
) -> Arc<[usize]> {
    let edges = graph.edges_of(client);
    let resolved = edges.iter().filter_map(|edge| edge.resolved);
    let libraries = resolved.filter(|&node| node != client);
    let files = std::iter::once(client)
        .chain(libraries.clone())
        .filter_map(|node| Some(graph.nodes[node].file.as_ref()?.id));
    let key = (matching, files.collect());
    machine.elf_first_pass.get(&key, || {
        let scope =
            libraries.filter_map(|id| Some((Some(id), readable_table(machine, graph, id)?)));
        let imports: Vec<_> = table.imports.iter().map(|each| (client, each)).collect();
        undefined_in(scope, &imports, matching).into()
    })
}

/// The indexes of the `imports` that no table in `scope` defines, in order. Each import comes with
/// its client, and each table with its node, or `None` for a resident.
fn undefined_in(
    scope: impl Iterator<Item = (Option<NodeId>, SymbolTable)>,
    imports: &[(NodeId, &ElfImport)],
    matching: VersionMatching,
) -> Vec<usize> {
    // For each name, the indexes of its imports that are still undefined.
    let mut pending: HashMap<&[u8], Vec<usize>> = HashMap::default();
    for (index, (_, import)) in imports.iter().enumerate() {
        pending.entry(&import.name).or_default().push(index);
    }
    for (node, table) in scope {
        if pending.is_empty() {
            break;
        }
        let stays_pending = |&index: &usize| {
            let (client, import) = imports[index];
            // A copy relocation needs a definition outside the client itself.
            (import.copied && node == Some(client)) || !matching.is_defined(&table, import)
        };
        // Both branches drop the imports that this table defines. Looping over the smaller side
        // keeps the total time linear. A loop over a map costs its capacity, not its length.
        if pending.capacity() > table.max_export_count()
            && let Ok(names) = table.export_names()
        {
            for name in names {
                if let Some(indexes) = pending.get_mut(name) {
                    indexes.retain(stays_pending);
                    if indexes.is_empty() {
                        pending.remove(name);
                    }
                }
            }
        } else {
            pending.retain(|_, indexes| {
                indexes.retain(stays_pending);
                !indexes.is_empty()
            });
            pending.shrink_to_fit();
        }
    }
    let mut undefined: Vec<usize> = pending.into_values().flatten().collect();
    undefined.sort_unstable();
    undefined
}

/// How many symbols the client of `edge` needs from that dependency, and which of them are missing
/// from `candidate`, an image of `file`.
pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
    matching: VersionMatching,
) -> Option<Coverage> {
    let edge = &graph.edges[edge];
    let (client, library) = (edge.client?, &edge.dependency.name);
    let table = readable_table(machine, graph, client)?;
    let exports = SymbolTable::read(machine, file, candidate).ok()?;
    let unbound = graph.unbound.iter();
    let unbound = unbound.filter(|each| each.client == client && each.expected.is_none());
    let unbound: HashSet<&Name> = unbound.map(|each| &each.symbol).collect();
    let is_only_source = is_only_possible_source(graph, library, candidate);
    // A versioned import names its library in `file`. An unversioned one does not, so it counts
    // only if it is unbound, and counts as missing only if nothing else could define it.
    let imports = table.imports.iter();
    let versioned = imports.clone().filter(|i| i.file.as_ref() == Some(library));
    let unversioned = imports.filter(|i| i.file.is_none() && unbound.contains(&i.name));
    let mut coverage = Coverage::default();
    for import in versioned.chain(unversioned) {
        if matching.is_defined(&exports, import) {
            coverage.needed += 1;
        } else if import.file.is_some() || is_only_source {
            coverage.needed += 1;
            coverage.missing.push(import.name.clone());
        }
    }
    Some(coverage)
}

/// Whether only `candidate`, standing in for `library`, could define the unbound imports. That
/// rules out an unknown program, a system library that cannot be inspected, another missing
/// library, and a dependency of the candidate that is not loaded yet.
fn is_only_possible_source(graph: &Graph, library: &Name, candidate: &Image) -> bool {
    let loaded = graph.edges.iter().filter(|edge| !edge.failed());
    let loaded: HashSet<&Name> = loaded.map(|edge| &edge.dependency.name).collect();
    let mut missing = graph.edges.iter().filter(|edge| edge.is_fatal());
    let mut its_dependencies = candidate.dependency_names();
    graph.context.executable.is_some()
        && graph.assumed().next().is_none()
        && missing.all(|edge| edge.dependency.name == *library)
        && its_dependencies.all(|name| loaded.contains(name))
}

/// Binds each import whose name passes `is_wanted` to the first other image that defines it.
pub fn bindings(
    machine: &Machine,
    graph: &Graph,
    is_wanted: SymbolFilter,
    matching: VersionMatching,
) -> Vec<Binding> {
    let tables: Vec<_> = tables(machine, graph).collect();
    let mut bindings = Vec::new();
    for (client, client_table) in &tables {
        for import in client_table.imports.iter().filter(|i| is_wanted(&i.name)) {
            let mut definers = tables
                .iter()
                .filter(|(id, table)| id != client && matching.is_defined(table, import))
                .map(|(id, _)| *id);
            bindings.push(Binding {
                client: *client,
                symbol: import.name.clone(),
                supplier: definers.next(),
                also_in: definers.collect(),
            });
        }
    }
    bindings
}
