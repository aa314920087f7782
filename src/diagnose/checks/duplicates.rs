//! Reports a process that loads two copies of a library with process-wide state (a
//! [`SharedRuntime`]): OpenMP, Qt, libc++ or Python.

use std::collections::BTreeMap;

use crate::diagnose::Simulation;
use crate::model::*;
use crate::package::LibraryName;

pub fn check(sim: Simulation) -> Vec<Finding> {
    let graph = sim.graph;
    let mut copies: BTreeMap<SharedRuntime, Vec<NodeId>> = BTreeMap::new();
    for (id, node) in graph.nodes.iter().enumerate() {
        // Skip what only system libraries load. They bring the system's libc++ into every process,
        // and that alone causes no trouble.
        let client = graph.edge_to(id).client;
        let install_name = node.image.as_ref().and_then(|it| it.install_name.as_ref());
        if !sim.is_executable(id)
            && client.is_none_or(|client| graph.nodes[client].origin == Origin::Disk)
            && let Some(runtime) =
                identify(sim, &node.path).or_else(|| identify(sim, install_name?))
        {
            copies.entry(runtime).or_default().push(id);
        }
    }
    let copies = copies.into_iter();
    Vec::from_iter(copies.filter_map(|(runtime, nodes)| finding(sim, runtime, &nodes)))
}

/// Recognizes a library with process-wide state by its path or its install name.
fn identify(sim: Simulation, name: &Name) -> Option<SharedRuntime> {
    // Stems are in lower case.
    match LibraryName::parse(&name.leaf()).stem_without_hash() {
        b"libomp" | b"libiomp5" => Some(SharedRuntime::OpenMp),
        // `QtCore.so` is a Python binding's module, not Qt itself.
        b"qtcore" | b"libqtcore" | b"libqt5core" | b"libqt6core" => {
            (!name.ends_with(b"QtCore.so")).then_some(SharedRuntime::Qt)
        }
        b"libc++" => Some(SharedRuntime::LibCxx),
        // libpython3.so, without a minor version, only forwards to the real one.
        b"libpython2" | b"libpython3" if name.leaf() != "libpython3.so" => {
            Some(SharedRuntime::Python)
        }
        b"python" | b"python3" if sim.loader.is_framework(name) => Some(SharedRuntime::Python),
        _ => None,
    }
}

/// Attributes the finding to the client that loaded the second copy. `None` if there is only one.
fn finding(sim: Simulation, runtime: SharedRuntime, copies: &[NodeId]) -> Option<Finding> {
    let graph = sim.graph;
    let edge = graph.edge_to(*copies.get(1)?);
    let client = edge.client.map(|client| sim.path(client));
    let image = client.unwrap_or(&graph.context.subject);
    let mut finding = sim
        .finding(Issue::SeveralCopies(runtime, copies.len()), image)
        .with_dependency(&edge.dependency.name);
    for &copy in copies {
        let status = FoundStatus::LoadedThrough(graph.load_chain_paths(copy));
        finding.add_found(sim.path(copy), status);
    }
    Some(finding.with_advice(Advice::UseOneCopy))
}
