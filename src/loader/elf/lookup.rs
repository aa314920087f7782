//! ELF symbol lookup, for glibc and musl.
//!
//! ELF has one flat namespace, so any image in the process may define any import. To keep audits
//! fast, imports are looked up in two passes. The first tries only the client's direct
//! dependencies, and its result is cached across loads. The second tries every image for the few
//! that remain.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::SymbolTable;
use super::files::Resident;
use crate::format::elf::ElfImport;
use crate::loader::Machine;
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
            Self::DefaultVersion => table.supplies_by_default(import),
        }
    }
}

/// The results of the first pass, keyed by the files of the client and its direct dependencies.
pub type FirstPassMemo = Memo<(VersionMatching, Vec<FileId>), Arc<[usize]>>;

/// The imports of `nodes` that pass `is_wanted`, and that no image in the graph or among
/// `residents` defines. Adds the nodes whose symbols cannot be read to `graph.damaged`.
pub fn unbound(
    machine: &Machine,
    graph: &mut Graph,
    nodes: Range<NodeId>,
    residents: &[Resident],
    matching: VersionMatching,
    is_wanted: impl Fn(NodeId, &ElfImport) -> bool,
) -> Vec<(NodeId, ElfImport)> {
    let mut wanted = Vec::new();
    for client in nodes {
        match SymbolTable::of(machine, &graph.nodes[client]) {
            Some(Ok(table)) => {
                for &index in first_pass(machine, graph, client, &table, matching).iter() {
                    if is_wanted(client, &table.imports[index]) {
                        wanted.push((client, table.imports[index].clone()));
                    }
                }
            }
            Some(Err(why)) => graph.damaged.push((client, why)),
            None => {}
        }
    }
    if wanted.is_empty() {
        return wanted;
    }
    let loaded = tables(machine, graph).map(|(id, table)| (Some(id), table));
    let residents = residents.iter().filter_map(|Resident { file, image, .. }| {
        Some((None, SymbolTable::read(machine, file, image).ok()?))
    });
    undefined_in(loaded.chain(residents), wanted, matching)
}

/// What might still define an unbound import that is not tied to a library.
pub fn general_uncertainty(graph: &Graph) -> Option<Uncertainty> {
    if graph.edges.iter().any(Edge::is_fatal) {
        Some(Uncertainty::MissingLibrary)
    } else if !graph.damaged.is_empty() || has_assumed_library(graph) {
        Some(Uncertainty::AssumedLibrary)
    } else if graph.context.executable.is_none() {
        Some(Uncertainty::UnknownHost)
    } else {
        None
    }
}

fn has_assumed_library(graph: &Graph) -> bool {
    let mut nodes = graph.nodes.iter();
    nodes.any(|node| node.origin == Origin::Assumed)
}

/// The readable symbol tables of the graph, in load order.
fn tables(machine: &Machine, graph: &Graph) -> impl Iterator<Item = (NodeId, SymbolTable)> {
    let nodes = graph.nodes.iter().enumerate();
    nodes.filter_map(|(id, node)| Some((id, SymbolTable::of(machine, node)?.ok()?)))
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
        let scope = libraries
            .filter_map(|node| Some((None, SymbolTable::of(machine, &graph.nodes[node])?.ok()?)));
        let imports = table.imports.iter().cloned().enumerate().collect();
        let undefined = undefined_in(scope, imports, matching);
        undefined.into_iter().map(|(index, _)| index).collect()
    })
}

/// The entries of `imports` that no table in `scope` defines, in their original order.
///
/// Each import and table comes with a tag. Where the tags are node IDs, they matter for a copy
/// relocation, which the client's own table cannot satisfy. A table tagged `None` can satisfy any
/// import.
///
/// For each table, this iterates over its exports or over the pending names, whichever are fewer.
/// That keeps the total time linear.
fn undefined_in(
    scope: impl Iterator<Item = (Option<usize>, SymbolTable)>,
    imports: Vec<(usize, ElfImport)>,
    matching: VersionMatching,
) -> Vec<(usize, ElfImport)> {
    let mut pending: HashMap<&[u8], Vec<usize>> = HashMap::default();
    for (index, (_, import)) in imports.iter().enumerate() {
        pending.entry(&import.name).or_default().push(index);
    }
    for (table_tag, table) in scope {
        if pending.is_empty() {
            break;
        }
        let stays_pending = |&index: &usize| {
            let (tag, import) = &imports[index];
            (import.copied && table_tag == Some(*tag)) || !matching.is_defined(&table, import)
        };
        // Iterating over a map takes time in proportion to its capacity, not its length.
        if pending.capacity() > table.export_bound()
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
    let mut left: Vec<usize> = pending.into_values().flatten().collect();
    left.sort_unstable();
    left.iter().map(|&index| imports[index].clone()).collect()
}

/// Implements [`crate::loader::Loader::coverage`].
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
    let table = SymbolTable::of(machine, &graph.nodes[client])?.ok()?;
    let exports = SymbolTable::read(machine, file, candidate).ok()?;
    let is_defined = |import: &ElfImport| matching.is_defined(&exports, import);

    // A versioned import names its library.
    let imports = table.imports.iter();
    let versioned = imports
        .clone()
        .filter(|import| import.file.as_ref() == Some(library));
    // An unversioned import does not. If something else could define it, then it does not count
    // against the candidate.
    let unbound: HashSet<&Name> = graph
        .unbound
        .iter()
        .filter(|unbound| unbound.client == client && unbound.expected.is_none())
        .map(|unbound| &unbound.symbol)
        .collect();
    let is_only_source = is_only_possible_source(graph, library, candidate);
    let unversioned = imports
        .filter(|import| import.file.is_none() && unbound.contains(&import.name))
        .filter(|import| is_only_source || is_defined(import));

    let mut coverage = Coverage::default();
    for import in versioned.chain(unversioned) {
        coverage.needed += 1;
        if !is_defined(import) {
            coverage.missing.push(import.name.clone());
        }
    }
    Some(coverage)
}

/// Whether only `candidate`, standing in for `library`, could define the unbound imports. That
/// rules out an unknown host, an assumed library, another missing library, and a dependency of the
/// candidate that is not loaded yet.
fn is_only_possible_source(graph: &Graph, library: &Name, candidate: &Image) -> bool {
    let loaded = graph.edges.iter().filter(|edge| !edge.failed());
    let loaded: HashSet<&Name> = loaded.map(|edge| &edge.dependency.name).collect();
    let mut missing = graph.edges.iter().filter(|edge| edge.is_fatal());
    graph.context.executable.is_some()
        && !has_assumed_library(graph)
        && missing.all(|edge| edge.dependency.name == *library)
        && candidate
            .dependencies
            .iter()
            .all(|dependency| loaded.contains(&dependency.name))
}

/// Implements [`crate::loader::Loader::bindings`]. An import is bound to the first other image, in
/// load order, that defines it.
pub fn bindings(
    machine: &Machine,
    graph: &Graph,
    is_wanted: &dyn Fn(&[u8]) -> bool,
    matching: VersionMatching,
) -> Vec<Binding> {
    let tables: Vec<_> = tables(machine, graph).collect();
    let mut bindings = Vec::new();
    for (client, client_table) in &tables {
        for import in client_table
            .imports
            .iter()
            .filter(|import| is_wanted(&import.name))
        {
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
