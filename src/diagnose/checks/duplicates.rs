//! Reports a process that loads two copies of a library with process-wide state: OpenMP, Qt, libc++
//! or Python.

use std::collections::BTreeMap;

use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;
use crate::package::LibraryName;

pub fn check(sim: Simulation) -> Vec<Finding> {
    let graph = sim.graph;
    let mut copies: BTreeMap<SharedRuntime, Vec<NodeId>> = BTreeMap::new();
    for (id, node) in graph.nodes.iter().enumerate() {
        if graph.context.executable == Some(id) {
            continue;
        }
        // Skip what only system libraries load. They bring the system's libc++ into every process,
        // and that alone causes no trouble.
        let client = graph.edge_to(id).client;
        if client.is_none_or(|client| graph.nodes[client].origin == Origin::Disk)
            && let Some(runtime) = runtime_of(graph, node)
        {
            copies.entry(runtime).or_default().push(id);
        }
    }
    copies
        .into_iter()
        .filter_map(|(runtime, nodes)| finding(sim, runtime, &nodes))
        .collect()
}

/// Identifies a library with process-wide state by its file name or its install name.
fn runtime_of(graph: &Graph, node: &Node) -> Option<SharedRuntime> {
    let image = node.image.as_ref();
    let install_name = image.and_then(|image| image.install_name.as_ref());
    std::iter::once(&node.path)
        .chain(install_name)
        .find_map(
            |name| match LibraryName::parse(&name.leaf()).stem_without_hash() {
                // Stems are in lower case. `QtCore.so` is a Python binding's module, not Qt itself.
                b"libomp" | b"libiomp5" => Some(SharedRuntime::OpenMp),
                b"qtcore" | b"libqtcore" | b"libqt5core" | b"libqt6core"
                    if !name.ends_with(b"QtCore.so") =>
                {
                    Some(SharedRuntime::Qt)
                }
                b"libc++" => Some(SharedRuntime::LibCxx),
                // libpython3.so, without a minor version, only forwards to the real one.
                b"libpython2" | b"libpython3" if name.leaf() != "libpython3.so" => {
                    Some(SharedRuntime::Python)
                }
                b"python" | b"python3" if loader::for_graph(graph).is_framework(name) => {
                    Some(SharedRuntime::Python)
                }
                _ => None,
            },
        )
}

/// Attributes the finding to the client that loaded the second copy. `None` if there is only one.
fn finding(sim: Simulation, runtime: SharedRuntime, copies: &[NodeId]) -> Option<Finding> {
    let graph = sim.graph;
    let edge = graph.edge_to(*copies.get(1)?);
    let image = edge
        .client
        .map_or(&graph.context.subject, |client| sim.path(client));
    let mut finding = sim
        .finding(Issue::SeveralCopies(runtime, copies.len()), image)
        .with_dependency(&edge.dependency.name);
    for &copy in copies {
        let status = FoundStatus::LoadedThrough(graph.load_chain_paths(copy));
        finding.add_found(sim.path(copy), status);
    }
    Some(finding.with_advice(Advice::UseOneCopy))
}
