//! What ties a tree to the machine that it is on.

use foldhash::HashSet;

use super::{Inventory, Tree, for_each_load};
use crate::diagnose::Simulation;
use crate::loader::{self, Anchor, Machine};
use crate::model::*;
use crate::package::{self, Package, Promise, folders, manylinux};

/// What would be shipped: the trees, and with each binary that was named by itself all it reaches by relative paths.
pub fn shipped(machine: &Machine, process: &Process, inventory: &Inventory) -> HashSet<Name> {
    let mut shipped: HashSet<Name> = inventory
        .trees
        .iter()
        .chain(&inventory.named)
        .cloned()
        .collect();
    let named = inventory
        .binaries
        .iter()
        .filter(|subject| inventory.named.contains(&subject.file.path));
    let named = Inventory::of(named.cloned().collect(), inventory.named.clone());
    for_each_load(machine, &process.without_symbols(), &named, |loads| {
        loads
            .iter()
            .for_each(|(_, graph)| shipped.extend(reached_relatively(graph)));
    });
    shipped
}

fn reached_relatively(graph: &Graph) -> Vec<Name> {
    let loader = loader::for_graph(graph);
    let mut is_reached = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        let edge = &graph.edges[node.loaded_by];
        is_reached[id] = edge.purpose != Purpose::Link
            || edge.client.is_some_and(|client| is_reached[client]) && loader.is_anchored(edge);
    }
    graph
        .nodes
        .iter()
        .zip(is_reached)
        .filter(|(_, is_reached)| *is_reached)
        .map(|(node, _)| node.path.clone())
        .collect()
}

/// The findings for one image that is shipped.
pub fn ties(tree: &Tree, sim: Simulation, client: NodeId) -> Vec<Finding> {
    if sim.loader.is_system(sim.path(client)) {
        return Vec::new();
    }
    let edges = sim
        .graph
        .edges_of(client)
        .iter()
        .filter(|edge| !sim.scope.excludes(&edge.dependency.name));
    edges
        .filter_map(|edge| tie_of_edge(tree, sim, client, edge))
        .chain(outside_rpaths(sim, client))
        .collect()
}

fn tie_of_edge(tree: &Tree, sim: Simulation, client: NodeId, edge: &Edge) -> Option<Finding> {
    let library = edge
        .resolved
        .map(|id| &sim.graph.nodes[id])
        .filter(|library| library.origin == Origin::Disk)?;
    let (path, name) = (sim.path(client), &edge.dependency.name);
    let (issue, advice) = if sim.loader.is_system(&library.path) {
        return tie_to_system_package(tree, sim, path, name);
    } else if !tree.ships(&library.path) {
        (
            Issue::LoadsFromOutside(library.path.clone()),
            Advice::Bundle,
        )
    } else if name.is_absolute()
        && edge
            .winner()
            .is_some_and(|winner| winner.rule != Rule::LoadedName)
    {
        (Issue::NamedByAbsolutePath, Advice::Bundle)
    } else {
        let finding = Finding::warning(
            Issue::Detour(detour(sim, edge, &library.path)?.clone()),
            path,
        )
        .needing(name);
        let finding = finding
            .noting(Note::DependsOnTreesName)
            .advising(Advice::RemoveRpaths);
        return Some(Finding {
            severity: tree.severity_of_ties(),
            ..finding
        });
    };
    Some(Finding::warning(issue, path).needing(name).advising(advice))
}

/// For a library that this machine has among its system's.
fn tie_to_system_package(
    tree: &Tree,
    sim: Simulation,
    client: &Name,
    name: &Name,
) -> Option<Finding> {
    if manylinux::is_on_every_machine(sim.loader, name) {
        return None;
    }
    let finding = Finding::warning(Issue::NotOnEverySystem, client).needing(name);
    if manylinux::is_graphics_driver(name) {
        return Some(finding.advising(Advice::ShipOrExclude));
    }
    // A manylinux or musllinux tag says that no such library is needed.
    let breaks_tag = tree
        .promises
        .covering(client)
        .is_some_and(Promise::names_a_release)
        && !tree.by_install_name.has(sim.graph.context.arch, name);
    Some(Finding {
        severity: if breaks_tag {
            tree.severity_of_ties()
        } else {
            Severity::Warning
        },
        ..finding.advising(Advice::Bundle)
    })
}

/// The rpath or name by which a shipped library is found, if that passes outside the tree.
fn detour<'a>(sim: Simulation, edge: &'a Edge, library: &Name) -> Option<&'a Name> {
    let (owner, way) = sim
        .loader
        .way_taken(edge)
        .filter(|_| sim.loader.is_anchored(edge))?;
    let is_one_tree = sim
        .scope
        .trees
        .iter()
        .any(|tree| library.is_under(tree) && sim.path(owner).is_under(tree));
    (is_one_tree && leaves_tree(sim, owner, way)).then_some(way)
}

fn outside_rpaths(sim: Simulation, owner: NodeId) -> Option<Finding> {
    let mut rpaths = sim.graph.nodes[owner].rpaths().to_vec();
    rpaths.retain(|rpath| {
        if rpath.is_absolute() {
            !sim.loader.is_system(&rpath.normalized())
        } else {
            leaves_tree(sim, owner, rpath)
        }
    });
    let mut seen = HashSet::default();
    rpaths.retain(|rpath| seen.insert(rpath.clone()));
    if rpaths.is_empty() {
        return None;
    }
    let finding = Finding::warning(Issue::OutsideRpaths(rpaths), sim.path(owner));
    Some(
        finding
            .because(Cause::StalePath(StalePath::Rpaths))
            .advising(Advice::RemoveRpaths),
    )
}

/// Whether a name or rpath that starts at a file's own folder, or at the working directory, leads out of its tree.
fn leaves_tree(sim: Simulation, owner: NodeId, path: &Name) -> bool {
    let file = sim.path(owner);
    let trees = sim
        .scope
        .trees
        .iter()
        .filter(|tree| file.is_under(tree) && !package::is_installed_apart(file));
    let Some(outermost) = trees.min_by_key(|tree| tree.len()) else {
        return false;
    };
    // A packed package is installed by itself, wherever it lies now.
    let packed = Package::around(file).filter(Package::is_packed);
    let tree = packed.as_ref().map_or(outermost, Package::top);
    match sim.loader.anchor(path) {
        Anchor::OwnFolder(way) => !folders::stays_inside(tree, &file.parent(), way),
        Anchor::ExecutablesFolder(way) if sim.graph.context.executable == Some(owner) => {
            !folders::stays_inside(tree, &file.parent(), way)
        }
        // A misspelt token is a finding of its own.
        Anchor::WorkingDirectory => sim.loader.respell(path).is_none(),
        _ => false,
    }
}

pub fn loose_link(tree: &Tree, link: &Name, end: &Name) -> Finding {
    let finding = Finding::warning(
        Issue::LooseLink {
            end: end.clone(),
            is_inside: tree.ships(end),
        },
        link,
    );
    Finding {
        severity: tree.severity_of_ties(),
        ..finding.advising(Advice::Bundle)
    }
}
