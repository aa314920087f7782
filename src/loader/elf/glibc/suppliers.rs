//! Which image an import is bound to: the first in the order of loading that has it, in the wanted version.

use crate::loader::Machine;
use crate::loader::elf::SymbolTable;
use crate::model::{Binding, Graph, NodeId};

pub fn bindings(
    machine: &Machine,
    graph: &Graph,
    is_meant: &dyn Fn(&[u8]) -> bool,
) -> Vec<Binding> {
    let table = |(id, node)| Some((id, SymbolTable::of(machine, node)?.ok()?));
    let tables: Vec<(NodeId, SymbolTable)> =
        graph.nodes.iter().enumerate().filter_map(table).collect();
    let mut bindings = Vec::new();
    for (client, own) in &tables {
        for import in own.imports.iter().filter(|import| is_meant(&import.name)) {
            let others = tables
                .iter()
                .filter(|(id, table)| id != client && table.supplies(import));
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
