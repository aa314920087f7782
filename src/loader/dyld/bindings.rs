//! Two questions about the imports in a finished Mach-O load: which image each is bound to, and how
//! many of them another library could supply. The *client* is the image that has the import.

use foldhash::HashSet;

use crate::format::macho::{ImportSource, MachOImport};
use crate::loader::{Machine, SymbolFilter};
use crate::model::*;

/// The image that each import is bound to, for the imports whose names pass `is_wanted`.
pub fn bindings(machine: &Machine, graph: &Graph, is_wanted: SymbolFilter) -> Vec<Binding> {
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
            let mut exporters = exporters(machine, graph, &symbol);
            let mut unbound = graph.unbound.iter();
            let supplier = if unbound.any(|each| each.client == client && each.symbol == symbol) {
                None
            } else {
                bound_to(graph, client, import, &exporters)
            };
            exporters.retain(|id| Some(*id) != supplier);
            bindings.push(Binding {
                client,
                symbol,
                supplier,
                also_in: exporters,
            });
        }
    }
    bindings
}

/// The images on disk that export `symbol`, in load order.
fn exporters(machine: &Machine, graph: &Graph, symbol: &Name) -> Vec<NodeId> {
    let exporting = graph.files().filter(|(_, node, image)| {
        let file = node.file.as_ref();
        file.is_some_and(|file| machine.exports(file, image, symbol))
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
    let (mut pending, mut seen) = (vec![named_library], HashSet::default());
    let mut first_system_library = None;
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

/// How many symbols the client of `edge` needs from that dependency, and which of them are missing
/// from `candidate`, an image of `file`. `None` if that cannot be determined.
pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
) -> Option<Coverage> {
    let client = &graph.nodes[graph.edges[edge].client?];
    let provider = ImportSource::Dependency(client.edges.clone().position(|index| index == edge)?);
    let imports = machine.symbols(client.file.as_ref()?, client.image.as_ref()?);
    let (imports, exports) = (imports.ok()?, machine.symbols(file, candidate).ok()?);
    let (imports, exports) = (imports.macho()?.imports(), exports.macho()?);
    let needed = imports.filter(|import| import.provider == provider && !import.weak);
    let mut needed: Vec<_> = needed.map(|import| import.name).collect();
    needed.sort_unstable();
    needed.dedup();
    let missing = needed.iter().filter(|name| exports.export(name).is_none());
    let missing: Vec<_> = missing.map(Name::new).collect();
    // The missing symbols may be in a re-exported library, which only a full load would show.
    let mut dependencies = candidate.dependencies.iter();
    if !missing.is_empty() && dependencies.any(|dependency| dependency.linkage.reexport) {
        return None;
    }
    let needed = needed.len();
    Some(Coverage { needed, missing })
}
