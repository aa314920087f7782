//! What ties a tree to the machine that it is on.

use foldhash::HashSet;

use super::{Destination, Inventory, LinkEnd, LooseLink, Tree, for_each_load};
use crate::diagnose::{Reach, Simulation};
use crate::loader::{self, Anchor, Machine};
use crate::model::*;
use crate::package::{self, Promise, manylinux};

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
        .chain(outside_rpaths(tree, sim, client))
        .chain(own_interpreter(tree, sim, client))
        .collect()
}

fn tie_of_edge(tree: &Tree, sim: Simulation, client: NodeId, edge: &Edge) -> Option<Finding> {
    let library = edge
        .resolved
        .map(|id| &sim.graph.nodes[id])
        .filter(|library| library.origin == Origin::Disk)?;
    let (path, name) = (sim.path(client), &edge.dependency.name);
    let (issue, advice) = if sim.loader.is_system(&library.path) {
        // One of the system's own libraries has brought it in first. Where that does not, the tree's copy serves.
        let has_copy = edge.winner()?.rule == Rule::LoadedName
            && tree.by_install_name.has(sim.graph.context.arch, name);
        return if has_copy {
            None
        } else {
            tie_to_system_package(tree, sim, path, name)
        };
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
        (Issue::NamedByAbsolutePath, Advice::MakeRelative)
    } else {
        let finding =
            Finding::warning(Issue::Detour(detour(sim, edge)?.clone()), path).needing(name);
        let finding = finding
            .noting(Note::DependsOnTreesName)
            .advising(Advice::MakeRelative);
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

/// The rpath or name by which a shipped library is found, if that starts at a file and passes outside the tree.
fn detour<'a>(sim: Simulation, edge: &'a Edge) -> Option<&'a Name> {
    let (owner, way) = sim.loader.way_taken(edge)?;
    let reach = sim.classify_route(edge)?;
    let is_detour = sim.loader.is_anchored(edge) && reach.is_inside() && !reach.moves_with_tree();
    (is_detour && has_tree(sim, owner)).then_some(way)
}

/// Nothing says what a file that was named by itself is shipped with, or where an installer puts a wheel's scripts.
fn has_tree(sim: Simulation, image: NodeId) -> bool {
    sim.scope.holds(sim.path(image)) && !package::is_installed_apart(sim.path(image))
}

fn outside_rpaths(tree: &Tree, sim: Simulation, owner: NodeId) -> Option<Finding> {
    let (mut rpaths, mut seen) = (Vec::new(), HashSet::default());
    let mut advice = Advice::RemoveRpaths;
    for rpath in sim.graph.nodes[owner].rpaths() {
        // A misspelt token is a finding of its own.
        let is_judged = sim.loader.anchor(rpath) == Anchor::Absolute
            || has_tree(sim, owner) && sim.loader.respell(rpath).is_none();
        if !is_judged || !seen.insert(rpath) {
            continue;
        }
        match sim.classify_behind(tree.linked_from.links_to(sim.path(owner)), owner, rpath) {
            Reach::Inside {
                is_relative: true, ..
            }
            | Reach::System(_)
            | Reach::DependsOnHost => continue,
            Reach::Inside { .. } => advice = Advice::MakeRelative,
            Reach::Outside(_) => {}
        }
        rpaths.push(rpath.clone());
    }
    if rpaths.is_empty() {
        return None;
    }
    let finding = Finding::warning(Issue::OutsideRpaths(rpaths), sim.path(owner));
    Some(
        finding
            .because(Cause::StalePath(StalePath::Rpaths))
            .advising(advice),
    )
}

/// The kernel takes no token in `PT_INTERP`, so a program that names a loader in its own tree cannot move.
fn own_interpreter(tree: &Tree, sim: Simulation, image: NodeId) -> Option<Finding> {
    let interpreter = sim.graph.nodes[image]
        .image
        .as_ref()?
        .elf()?
        .interpreter
        .as_ref()?;
    let reach = sim.classify(image, interpreter);
    if sim.graph.context.executable != Some(image) || !reach.is_inside() || reach.moves_with_tree()
    {
        return None;
    }
    let finding = Finding::new(tree.severity_of_ties(), Issue::NamedByAbsolutePath);
    Some(Finding {
        image: Some(sim.path(image).clone()),
        ..finding.needing(interpreter)
    })
}

pub fn about_link(tree: &Tree, link: &LooseLink) -> Option<Finding> {
    let (severity, advice) = match link.leads_to {
        LinkEnd::Inside => (tree.severity_of_ties(), Advice::MakeRelative),
        LinkEnd::Binary | LinkEnd::Binaries => (tree.severity_of_ties(), Advice::Bundle),
        _ if tree.destination == Destination::Target
            || tree.dependencies.has_fixed_place(&link.path) =>
        {
            return None;
        }
        LinkEnd::SystemLibrary => (Severity::Warning, Advice::Bundle),
        LinkEnd::Data => (Severity::Warning, Advice::ReplaceLink),
    };
    let issue = Issue::LooseLink {
        end: link.end.clone(),
        is_inside: link.leads_to == LinkEnd::Inside,
    };
    Some(Finding {
        severity,
        ..Finding::warning(issue, &link.path).advising(advice)
    })
}
