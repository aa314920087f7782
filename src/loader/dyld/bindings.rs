//! Reports which image each import is bound to (R38), using a finished graph.

use foldhash::HashSet;

use crate::format::macho::{ImportSource, MachOImport};
use crate::loader::Machine;
use crate::model::{Binding, Graph, Name, NodeId, Origin};

/// Implements [`crate::loader::Loader::bindings`].
pub fn bindings(
    machine: &Machine,
    graph: &Graph,
    is_wanted: &dyn Fn(&[u8]) -> bool,
) -> Vec<Binding> {
    let mut bindings = Vec::new();
    for (client, node, image) in graph.files() {
        let file = node.file.as_ref();
        let symbols = file.and_then(|file| machine.symbols(file, image).ok());
        let Some(table) = symbols.as_ref().and_then(|symbols| symbols.macho()) else {
            continue;
        };
        let mut seen = HashSet::default();
        for import in table.imports() {
            if !is_wanted(import.name) || !seen.insert(import.name) {
                continue;
            }
            let symbol = Name::new(import.name);
            let mut also_in = exporters(machine, graph, &symbol);
            let mut unbound = graph.unbound.iter();
            let supplier = if unbound.any(|each| each.client == client && each.symbol == symbol) {
                None
            } else {
                bound_to(graph, client, import, &also_in)
            };
            also_in.retain(|id| Some(*id) != supplier);
            bindings.push(Binding {
                client,
                symbol,
                supplier,
                also_in,
            });
        }
    }
    bindings
}

/// The images on disk that export `symbol`, in load order.
fn exporters(machine: &Machine, graph: &Graph, symbol: &Name) -> Vec<NodeId> {
    let exporting = graph.files().filter(|(_, node, image)| {
        node.file
            .as_ref()
            .is_some_and(|file| machine.exports(file, image, symbol))
    });
    exporting.map(|(id, _, _)| id).collect()
}

/// Searches the library that `import` names, and what it re-exports, for one of `exporters`. If
/// there is none, the import is attributed to the first system library in that search.
fn bound_to(
    graph: &Graph,
    client: NodeId,
    import: MachOImport,
    exporters: &[NodeId],
) -> Option<NodeId> {
    let named_library = match import.provider {
        ImportSource::Dependency(ordinal) => graph.edges_of(client).get(ordinal)?.resolved?,
        ImportSource::Itself => client,
        ImportSource::Executable => graph.context.executable?,
        ImportSource::Flat | ImportSource::WeakDefinition => return exporters.first().copied(),
    };
    let (mut pending, mut seen, mut first_system_library) =
        (vec![named_library], HashSet::default(), None);
    while let Some(library) = pending.pop() {
        if exporters.contains(&library) {
            return Some(library);
        }
        if graph.nodes[library].origin != Origin::Disk {
            first_system_library.get_or_insert(library);
        }
        for edge in graph.edges_of(library).iter().rev() {
            if edge.dependency.linkage.reexport
                && let Some(next) = edge.resolved
                && seen.insert(next)
            {
                pending.push(next);
            }
        }
    }
    first_system_library
}
