//! Libraries that are found only if something has loaded them first.
//!
//! Every loader reuses a loaded library that calls itself by the wanted name, and packages rely on that: torchvision's
//! module finds torch's libraries only because `import torch` came first.
//!
//! That a tree has such a library proves nothing. It counts if something in the tree loads it, or if the Python code
//! around its client opens it.

use foldhash::HashMap;

use super::{Inventory, Tree};
use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;
use crate::package::{self, LibraryName, Package, python};

/// The libraries of a tree, by architecture and install name.
pub struct ByInstallName<'a>(HashMap<(Arch, &'a Name), Vec<&'a Name>>);

impl<'a> ByInstallName<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let mut all: HashMap<_, Vec<_>> = HashMap::default();
        for file in &inventory.binaries {
            for image in &file.binary.images {
                if let Some(name) = &image.install_name {
                    all.entry((image.arch.family(), name))
                        .or_default()
                        .push(&file.file.path);
                }
            }
        }
        Self(all)
    }

    pub fn has(&self, arch: Arch, name: &Name) -> bool {
        self.0.contains_key(&(arch.family(), name))
    }

    /// The libraries that a plug-in could be given beforehand, for an edge that does not lead into the tree.
    pub fn for_edge(&self, graph: &Graph, edge: &Edge) -> Vec<&'a Name> {
        let name = &edge.dependency.name;
        let (Some(client), Some(all)) = (
            edge.client,
            self.0.get(&(graph.context.arch.family(), name)),
        ) else {
            return Vec::new();
        };
        let client = &graph.nodes[client].path;
        all.iter()
            .copied()
            .filter(|library| can_share(client, library, name))
            .collect()
    }

    /// Whether a load lacks a library that the tree has, or takes the system's in its place.
    pub fn may_rely_on_others(&self, graph: &Graph) -> bool {
        let is_systems =
            |library: NodeId| loader::for_graph(graph).is_system(&graph.nodes[library].path);
        graph.edges.iter().any(|edge| {
            self.has(graph.context.arch, &edge.dependency.name)
                && edge.library().is_none_or(|library| {
                    is_systems(library) && !edge.client.is_some_and(is_systems)
                })
        })
    }

    /// Whether loading a library of the tree first would make an edge work.
    pub fn could_serve(&self, graph: &Graph, edge: &Edge) -> bool {
        !self.for_edge(graph, edge).is_empty() && is_after_launch(graph, edge) && edge.met_no_file()
    }
}

/// The issue for an edge that a library of the tree may serve, and that library.
pub fn preloaded(
    tree: &Tree,
    sim: Simulation,
    edge: &Edge,
    failure: &Finding,
) -> Option<(Issue, Name)> {
    let (graph, name) = (sim.graph, &edge.dependency.name);
    let client = sim.path(edge.client?);
    let libraries = tree.by_install_name.for_edge(graph, edge);
    let first = *libraries.first()?;
    if edge.failed()
        && (package::is_installed_apart(&graph.context.subject)
            || package::is_installed_apart(first))
    {
        return Some((Issue::InstalledApart, first.clone()));
    }
    if !is_after_launch(graph, edge) || edge.failed() && !edge.met_no_file() || edge.is_skipped() {
        return None;
    }
    if package::is_loaded_before_its_clients(name) {
        return Some((Issue::PreloadedByLauncher, first.clone()));
    }
    // A name with a hash is one package's own copy, which no other package has reason to load.
    let is_private = LibraryName::parse(&name.leaf()).has_hash();
    let is_loaded_first = |library: &&&Name| {
        let meets = tree.dependencies.may_meet(client, library)
            && (!is_private || python::are_in_one_package(client, library));
        meets
            && (tree.usage.linked.contains(**library)
                || python::is_opened_by_code_around(
                    sim.target(),
                    tree.scope.trees.as_slice(),
                    client,
                    library,
                ))
    };
    if let Some(&library) = libraries.iter().find(is_loaded_first) {
        let is_by_code = !tree.usage.linked.contains(library);
        return Some((Issue::NeedsPreload { is_by_code }, library.clone()));
    }
    let is_plainly_broken = failure.has_cause(Code::LostSymlink) || is_private || !edge.failed();
    let has_supplier = tree.dependencies.supplying(sim, edge, failure).is_some();
    let library = libraries
        .iter()
        .find(|library| tree.dependencies.may_meet(client, library))?;
    (!is_plainly_broken && !has_supplier).then(|| (Issue::MayBePreloaded, (*library).clone()))
}

/// Between packages, an absolute name is only a path of the build machine that both happen to hold.
fn can_share(client: &Name, library: &Name, name: &Name) -> bool {
    let (ours, theirs) = (Package::around(client), Package::around(library));
    ours == theirs || !name.is_absolute() && ours.iter().chain(&theirs).all(Package::meets_others)
}

/// Nothing can come before a launch.
fn is_after_launch(graph: &Graph, edge: &Edge) -> bool {
    let mut opened = (graph.edges.iter()).skip_while(|edge| edge.purpose != Purpose::Open);
    opened.any(|other| std::ptr::eq(other, edge))
}
