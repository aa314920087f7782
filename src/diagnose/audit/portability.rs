//! What ties a tree to the machine that it is on.

use foldhash::HashSet;

use super::{Inventory, LinkEnd, LooseLink, Tree, for_each_load};
use crate::diagnose::{Reach, Simulation, missing};
use crate::loader::{self, Anchor, Machine};
use crate::model::*;
use crate::package::{self, manylinux, python};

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

/// An installed environment stays where it is, so its ties need no cure.
fn tie(
    tree: &Tree,
    machine: &Machine,
    issue: Issue,
    path: &Name,
    advice: Option<Advice>,
) -> Finding {
    let mut finding = Finding::new(tree.question, issue, path);
    finding.is_installed = python::is_installed(&machine.target, path);
    if !finding.is_installed || finding.severity() != Severity::Note {
        finding.advice.extend(advice);
    }
    finding
}

fn tie_of_edge(tree: &Tree, sim: Simulation, client: NodeId, edge: &Edge) -> Option<Finding> {
    let library = edge
        .resolved
        .map(|id| &sim.graph.nodes[id])
        .filter(|library| library.origin == Origin::Disk)?;
    let (path, name) = (sim.path(client), &edge.dependency.name);
    let was_loaded = edge.winner()?.rule == Rule::LoadedName;
    let tie = |issue, advice| tie(tree, sim.machine, issue, path, Some(advice)).needing(name);
    if tree.ships(&library.path)
        && !(sim.loader.is_system(&library.path) && sim.loader.way_taken(edge).is_none())
    {
        return match fragile_way(sim, edge) {
            _ if name.is_absolute() && !was_loaded => {
                Some(tie(Issue::NamedByAbsolutePath, Advice::MakeRelative))
            }
            Some(way) if way.is_absolute() => Some(tie(
                Issue::FoundByAbsoluteRpath(way.clone()),
                Advice::MakeRelative,
            )),
            Some(way) => Some(
                tie(Issue::Detour(way.clone()), Advice::MakeRelative)
                    .noting(Note::DependsOnTreesName),
            ),
            None => None,
        };
    }
    let finding = if !sim.loader.is_system(&library.path) {
        tie(
            Issue::LoadsFromOutside(library.path.clone()),
            Advice::Bundle,
        )
    } else if manylinux::is_on_every_machine(sim.loader, name)
        || tree.leaves_to_system(sim, name)
        // One of the system's own libraries has brought it in first. Where that does not, the tree's copy serves.
        || was_loaded && tree.by_install_name.has(sim.graph.context.arch, name)
    {
        return None;
    } else if manylinux::is_graphics_driver(name) {
        tie(Issue::NotOnEverySystem, Advice::SupplyDriver)
    } else {
        tie(Issue::NotOnEverySystem, Advice::Bundle)
    };
    if finding.is_error()
        && let Some(preloaded) = missing::as_preloaded(sim, edge, &finding)
    {
        return Some(preloaded);
    }
    match sim.left_to_others(edge, &finding) {
        Some(left) if left.state() == State::Passed => None,
        Some(unsure) if finding.is_error() => Some(unsure),
        _ => Some(finding),
    }
}

/// The rpath or name by which a shipped library is found, if that depends on where the tree is and no other rpath
/// would lead there after a move.
fn fragile_way<'a>(sim: Simulation, edge: &'a Edge) -> Option<&'a Name> {
    let (owner, way) = sim.loader.way_taken(edge)?;
    let reach = sim.classify_route(edge)?;
    let is_from_file = sim.loader.is_anchored(edge) && has_tree(sim, owner);
    if !reach.is_inside() || reach.moves_with_tree() || !(is_from_file || way.is_absolute()) {
        return None;
    }
    let Some(tail) = sim.loader.rpath_tail(&edge.dependency.name) else {
        return Some(way);
    };
    let lasts = |owner: NodeId| {
        sim.graph.nodes[owner].rpaths().iter().any(|rpath| {
            let reach = sim.classify_here(owner, &rpath.join(tail));
            reach.moves_with_tree() && reach.place().and_then(|place| sim.file(place)).is_some()
        })
    };
    (!sim.loader.rpath_owners(sim.graph, edge.client?).any(lasts)).then_some(way)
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
    let finding = tie(
        tree,
        sim.machine,
        Issue::OutsideRpaths(rpaths),
        sim.path(owner),
        Some(advice),
    );
    Some(finding.because(Cause::StalePath(StalePath::Rpaths)))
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
    let finding = tie(
        tree,
        sim.machine,
        Issue::NamedByAbsolutePath,
        sim.path(image),
        None,
    );
    Some(finding.needing(interpreter))
}

pub fn about_link(tree: &Tree, machine: &Machine, link: &LooseLink) -> Option<Finding> {
    let advice = match link.leads_to {
        _ if tree.has_fixed_place(&link.path) => return None,
        LinkEnd::Inside => Advice::MakeRelative,
        LinkEnd::Binary | LinkEnd::Binaries => Advice::Bundle,
        _ if tree.question != Question::Portable => return None,
        LinkEnd::SystemLibrary => Advice::Bundle,
        LinkEnd::Data => Advice::ReplaceLink,
    };
    let issue = Issue::LooseLink {
        end: link.end.clone(),
        is_inside: link.leads_to == LinkEnd::Inside,
        is_to_data: link.leads_to == LinkEnd::Data,
    };
    Some(tie(tree, machine, issue, &link.path, Some(advice)))
}
