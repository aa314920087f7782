//! Explains dependencies that resolve only if something else has already loaded the library.
//!
//! Every loader reuses an already loaded library whose install name or soname matches, and packages
//! rely on that: torchvision's module finds torch's libraries only because `import torch` came
//! first.
//!
//! The *tree* is the directory being audited, and an *edge* is one request for a library by its
//! *client*. It is not enough that the tree contains a library with the right name. The library
//! counts as preloaded if another file in the tree links it and may be loaded earlier, or if the
//! Python code around the client opens it. Otherwise the result is "may be preloaded" at best.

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
                    let key = (image.arch.family(), name);
                    all.entry(key).or_default().push(&file.file.path);
                }
            }
        }
        Self(all)
    }

    pub fn has(&self, arch: Arch, name: &Name) -> bool {
        self.0.contains_key(&(arch.family(), name))
    }

    /// Returns the tree's libraries that would satisfy `edge` if they were loaded first.
    fn for_edge(&self, graph: &Graph, edge: &Edge) -> Vec<&'a Name> {
        let name = &edge.dependency.name;
        let key = (graph.context.arch.family(), name);
        let (Some(client), Some(all)) = (edge.client, self.0.get(&key)) else {
            return Vec::new();
        };
        let client = &graph.nodes[client].path;
        let libraries = all.iter().copied();
        Vec::from_iter(libraries.filter(|library| can_share(client, library, name)))
    }

    /// Whether a load needs a name that one of the tree's libraries has, and either does not find
    /// it or gets the system's library of that name.
    pub fn may_rely_on_preload(&self, graph: &Graph) -> bool {
        let is_system = |id: NodeId| loader::for_graph(graph).is_system(&graph.nodes[id].path);
        graph.edges.iter().any(|edge| {
            self.has(graph.context.arch, &edge.dependency.name)
                && match edge.library() {
                    Some(library) => is_system(library) && !edge.client.is_some_and(is_system),
                    None => true,
                }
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
/// instead of `failure`, and that library. The edge need not have failed: it may have resolved to a
/// library that the tree's would replace.
pub fn loaded_earlier(
    tree: &AuditedTree,
    sim: Simulation,
    edge: &Edge,
    failure: &Finding,
) -> Option<(Issue, Name)> {
    let (graph, name) = (sim.graph, &edge.dependency.name);
    let client = sim.path(edge.client?);
    let mut libraries = tree.by_install_name.for_edge(graph, edge);
    let first = *libraries.first()?;
    // A wheel's scripts and data are installed at an unknown distance from its libraries.
    let mut files = [&graph.context.subject, first].into_iter();
    if edge.failed() && files.any(package::is_installed_separately) {
        return Some((Issue::InstalledSeparately, first.clone()));
    }
    let found_unusable_file = edge.failed() && !edge.found_no_file();
    if !is_after_launch(graph, edge) || found_unusable_file || edge.is_skipped() {
        return None;
    }
    if package::is_loaded_before_its_clients(name) {
        return Some((Issue::PreloadedByLauncher, first.clone()));
    }
    libraries.retain(|library| tree.dependencies.may_share_process(client, library));
    // A name with a hash, such as auditwheel's `libz-0a1b2c3d.so.1`, is one wheel's private copy,
    // which no other package would load.
    let is_private = LibraryName::parse(&name.leaf()).has_hash();
    for &library in &libraries {
        if (!is_private || python::are_in_one_package(client, library))
            && let Some(issue) = known_preload(tree, sim, edge, client, library)
        {
            return Some((issue, library.clone()));
        }
    }
    // Nothing is known to load it. Keep the original finding if that has a better explanation.
    if is_private || !edge.failed() || failure.has_cause(Code::LostSymlink) {
        return None;
    }
    let library = *libraries.first()?;
    let is_from_other_package = tree.dependencies.explain(sim, edge, failure).is_some();
    (!is_from_other_package).then(|| (Issue::MayBePreloaded, library.clone()))
}

/// Returns the issue to report, if a binary or Python code is known to load `library` first.
fn known_preload(
    tree: &AuditedTree,
    sim: Simulation,
    edge: &Edge,
    client: &Name,
    library: &Name,
) -> Option<Issue> {
    let module = &sim.graph.context.subject;
    // A package's first module cannot rely on what its other binaries link.
    let is_first = || python::are_in_one_package(module, library) && tree.is_imported_first(module);
    let is_linked_earlier =
        tree.usage.reachable.contains(library) && !(edge.failed() && is_first());
    let is_by_python_code = !is_linked_earlier;
    let is_preloaded = is_linked_earlier
        || python::is_opened_by_code_around(sim.target(), &tree.scope.trees, client, library);
    is_preloaded.then_some(Issue::NeedsPreload { is_by_python_code })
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
