//! Which image an import is bound to (R38). For the system's libraries it is the one that the client names.

use foldhash::HashSet;

use crate::format::macho::{Import, Provider};
use crate::loader::Machine;
use crate::model::{Binding, Graph, Name, NodeId, Origin};

pub fn bindings(
    machine: &Machine,
    graph: &Graph,
    is_meant: &dyn Fn(&[u8]) -> bool,
) -> Vec<Binding> {
    let mut bindings: Vec<Binding> = Vec::new();
    for (client, node, image) in graph.files() {
        let symbols = node
            .file
            .as_ref()
            .and_then(|file| machine.symbols(file, image).ok());
        let imports = symbols
            .iter()
            .filter_map(|symbols| symbols.macho())
            .flat_map(|table| table.imports());
        let mut seen = HashSet::default();
        for import in imports.filter(|import| is_meant(import.name) && seen.insert(import.name)) {
            let symbol = Name::new(import.name);
            let has_it = graph.files().filter(|(_, node, image)| {
                node.file
                    .as_ref()
                    .is_some_and(|file| machine.exports(file, image, &symbol))
            });
            let mut also_in: Vec<NodeId> = has_it.map(|(id, _, _)| id).collect();
            let is_unbound = graph
                .unbound
                .iter()
                .any(|unbound| unbound.client == client && unbound.symbol == symbol);
            let supplier = supplier(graph, client, import, &also_in).filter(|_| !is_unbound);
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

fn supplier(graph: &Graph, client: NodeId, import: Import, exporters: &[NodeId]) -> Option<NodeId> {
    let named = match import.provider {
        Provider::Dependency(ordinal) => graph.edges_of(client).get(ordinal)?.resolved?,
        Provider::Itself => client,
        Provider::Executable => graph.context.executable?,
        Provider::Flat | Provider::WeakDefinition => return exporters.first().copied(),
    };
    let (mut pending, mut seen, mut system) = (vec![named], HashSet::default(), None);
    while let Some(library) = pending.pop() {
        if exporters.contains(&library) {
            return Some(library);
        }
        system = system.or(Some(library).filter(|_| graph.nodes[library].origin != Origin::Disk));
        let passed_on = graph
            .edges_of(library)
            .iter()
            .rev()
            .filter(|edge| edge.dependency.linkage.reexport);
        pending.extend(
            passed_on
                .filter_map(|edge| edge.resolved)
                .filter(|next| seen.insert(*next)),
        );
    }
    system
}
