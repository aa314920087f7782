//! Explains dependencies that resolve only if something else has already loaded the library.
//!
//! Every loader reuses an already loaded library whose install name or soname matches, and packages
//! rely on that: torchvision's module finds torch's libraries only because `import torch` came
//! first.
//!
//! It is not enough that the tree contains a library with the right name. The library counts as
//! preloaded if another file in the tree links it and may be loaded earlier, or if the Python code
//! around the client (the file that needs it) opens it. Otherwise the result is "may be preloaded"
//! at best.

use foldhash::HashMap;

use super::{AuditedTree, Inventory};
use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;
use crate::package::{self, LibraryName, Package, python};

/// The real paths of a tree's libraries, by architecture family and install name or soname.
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

    /// Returns the tree's libraries that would satisfy `edge` if they were loaded first.
    pub fn for_edge(&self, graph: &Graph, edge: &Edge) -> Vec<&'a Name> {
        let name = &edge.dependency.name;
        let key = (graph.context.arch.family(), name);
        let (Some(client), Some(all)) = (edge.client, self.0.get(&key)) else {
            return Vec::new();
        };
        let client = &graph.nodes[client].path;
        all.iter()
            .copied()
            .filter(|library| can_share(client, library, name))
            .collect()
    }

    /// Whether a load needs a name that one of the tree's libraries has, and either does not find
    /// it or gets the system's library of that name.
    pub fn may_rely_on_preload(&self, graph: &Graph) -> bool {
        let is_system = |id: NodeId| loader::for_graph(graph).is_system(&graph.nodes[id].path);
        graph.edges.iter().any(|edge| {
            self.has(graph.context.arch, &edge.dependency.name)
                && edge
                    .library()
                    .is_none_or(|library| is_system(library) && !edge.client.is_some_and(is_system))
        })
    }

    /// Whether loading a library of the tree first would make an edge work.
    pub fn could_serve(&self, graph: &Graph, edge: &Edge) -> bool {
        !self.for_edge(graph, edge).is_empty()
            && is_after_launch(graph, edge)
            && edge.found_no_file()
    }
}

/// If preloading one of the tree's libraries could satisfy `edge`, returns the issue to report
/// instead of `failure`, and that library.
pub fn loaded_earlier(
    tree: &AuditedTree,
    sim: Simulation,
    edge: &Edge,
    failure: &Finding,
) -> Option<(Issue, Name)> {
    let (graph, name) = (sim.graph, &edge.dependency.name);
    let client = sim.path(edge.client?);
    let libraries = tree.by_install_name.for_edge(graph, edge);
    let first = *libraries.first()?;
    if edge.failed()
        && (package::is_installed_separately(&graph.context.subject)
            || package::is_installed_separately(first))
    {
        return Some((Issue::InstalledSeparately, first.clone()));
    }
    if !is_after_launch(graph, edge)
        || (edge.failed() && !edge.found_no_file())
        || edge.is_skipped()
    {
        return None;
    }
    if package::is_loaded_before_its_clients(name) {
        return Some((Issue::PreloadedByLauncher, first.clone()));
    }
    // A name with a hash, such as auditwheel's `libz-0a1b2c3d.so.1`, is one wheel's private copy,
    // which no other package would load.
    let is_private = LibraryName::parse(&name.leaf()).has_hash();
    for &library in &libraries {
        if !tree.dependencies.may_share_process(client, library)
            || (is_private && !python::are_in_one_package(client, library))
        {
            continue;
        }
        // If no binary that may come earlier links the library, only Python code can load it first.
        let is_by_python_code = !tree.usage.linked.contains(library)
            || (edge.failed() && is_before_siblings(tree, &graph.context.subject, library));
        if !is_by_python_code
            || python::is_opened_by_code_around(sim.target(), &tree.scope.trees, client, library)
        {
            return Some((Issue::NeedsPreload { is_by_python_code }, library.clone()));
        }
    }
    // Nothing is known to load it. Keep the original finding if that has a better explanation.
    let is_preload_implausible =
        failure.has_cause(Code::LostSymlink) || is_private || !edge.failed();
    let has_supplier = tree.dependencies.explain(sim, edge, failure).is_some();
    let library = libraries
        .iter()
        .find(|library| tree.dependencies.may_share_process(client, library))?;
    (!is_preload_implausible && !has_supplier).then(|| (Issue::MayBePreloaded, (*library).clone()))
}

/// Whether `module` is loaded before all the other binaries of the package that ships `library`.
fn is_before_siblings(tree: &AuditedTree, module: &Name, library: &Name) -> bool {
    python::are_in_one_package(module, library) && tree.is_imported_first(module)
}

/// Whether `client` could use a preloaded `library` called `name`. If they are in different
/// packages, both must be wheels and `name` must be relative. An absolute name is just a build path
/// that both files happen to contain.
fn can_share(client: &Name, library: &Name, name: &Name) -> bool {
    let (ours, theirs) = (Package::around(client), Package::around(library));
    ours == theirs
        || (!name.is_absolute() && ours.iter().chain(&theirs).all(Package::shares_process))
}

/// Whether an edge is resolved during `dlopen`. Nothing in the tree can be preloaded before launch.
fn is_after_launch(graph: &Graph, edge: &Edge) -> bool {
    // Edges are in load order, so those from the first `dlopen` onward come after launch.
    let edges = graph.edges.iter();
    let mut opened = edges.skip_while(|edge| edge.purpose != Purpose::Open);
    opened.any(|other| std::ptr::eq(other, edge))
}
