//! Finds what works now, but would break if the tree were moved or copied to another machine.
//!
//! The *tree* is the directory or archive being audited, and a file is *shipped* if the user would
//! distribute it. For each shipped image this checks the dependencies that did resolve, the rpaths
//! and the ELF interpreter. The [`Question`] being asked decides how severe each finding is.

use foldhash::HashSet;

use super::{AuditedTree, Inventory, LinkEnd, NonPortableLink, for_each_load};
use crate::diagnose::{Reach, Simulation, missing};
use crate::loader::{self, Anchor, Machine};
use crate::model::*;
use crate::package::{self, manylinux, python};

/// Returns the paths that count as shipped: the trees, the binaries that were named individually,
/// and the libraries that those binaries load through relative paths.
pub fn shipped(machine: &Machine, process: &Process, inventory: &Inventory) -> HashSet<Name> {
    let mut shipped = inventory.named.clone();
    shipped.extend(inventory.trees.iter().cloned());
    let binaries = inventory.binaries.iter();
    let named = binaries.filter(|subject| inventory.named.contains(&subject.file.path));
    let named = Inventory::of(named.cloned().collect(), inventory.named.clone());
    for_each_load(machine, &process.without_symbols(), &named, |loads| {
        for (_, graph) in &loads {
            shipped.extend(reached_relatively(graph));
        }
    });
    shipped
}

/// The roots of a load, and the libraries reached from them through `@loader_path`, `$ORIGIN` and
/// the like at every step.
fn reached_relatively(graph: &Graph) -> Vec<Name> {
    let loader = loader::for_graph(graph);
    let mut is_reached = vec![false; graph.nodes.len()];
    let mut paths = Vec::new();
    for (id, node) in graph.nodes.iter().enumerate() {
        let edge = graph.edge_to(id);
        is_reached[id] = edge.purpose != Purpose::Link
            || (edge.client.is_some_and(|client| is_reached[client]) && loader.is_anchored(edge));
        if is_reached[id] {
            paths.push(node.path.clone());
        }
    }
    paths
}

/// Returns the findings for one shipped image.
pub fn check_image(tree: &AuditedTree, sim: Simulation, client: NodeId) -> Vec<Finding> {
    let edges = sim.graph.edges_of(client).iter();
    edges
        .filter(|edge| !sim.scope.excludes(&edge.dependency.name))
        .filter_map(|edge| check_dependency(tree, sim, client, edge))
        .chain(check_rpaths(tree, sim, client))
        .chain(check_interpreter(tree, sim, client))
        .collect()
}

/// Builds a finding. A note about a file in an installed Python environment gets no advice, because
/// the environment is not going to move.
fn new_finding(tree: &AuditedTree, issue: Issue, path: &Name, advice: Option<Advice>) -> Finding {
    let mut finding = Finding::new(tree.question, issue, path);
    finding.is_installed = python::is_installed(&tree.machine.target, path);
    if !finding.is_installed || finding.severity() != Severity::Note {
        finding.advice.extend(advice);
    }
    finding
}

/// Checks a dependency that resolved to a file. The file has to be shipped and found through a
/// relative path, or else be present on every machine.
fn check_dependency(
    tree: &AuditedTree,
    sim: Simulation,
    client: NodeId,
    edge: &Edge,
) -> Option<Finding> {
    let library = &sim.graph.nodes[edge.resolved?];
    if library.origin != Origin::Disk {
        return None;
    }
    let (path, name) = (sim.path(client), &edge.dependency.name);
    let was_already_loaded = edge.winner()?.rule == Rule::LoadedName;
    let report = |issue, advice| new_finding(tree, issue, path, Some(advice)).with_dependency(name);
    // The library is shipped, so only the path to it can be wrong. A system library that a default
    // search finds is not treated as shipped.
    let is_system = sim.loader.is_system(&library.path);
    let is_found_by_default = is_system && sim.loader.recorded_path_used(edge).is_none();
    if tree.ships(&library.path) && !is_found_by_default {
        if name.is_absolute() && !was_already_loaded {
            return Some(report(Issue::NamedByAbsolutePath, Advice::MakeRelative));
        }
        let entry = unmovable_entry(sim, edge)?.clone();
        return Some(if entry.is_absolute() {
            report(Issue::FoundByAbsoluteRpath(entry), Advice::MakeRelative)
        } else {
            report(Issue::PathLeavesTree(entry), Advice::MakeRelative)
                .with_note(Note::DependsOnTreeName)
        });
    }
    let finding = if !is_system {
        let issue = Issue::LoadsFromOutside(library.path.clone());
        report(issue, Advice::Bundle)
    } else if manylinux::is_on_every_machine(sim.loader, name)
        || tree.is_expected_on_system(sim, name)
        // A system library loaded it first. On a machine where none does, the shipped copy is used.
        || (was_already_loaded && tree.by_install_name.has(sim.graph.context.arch, name))
    {
        return None;
    } else if manylinux::is_graphics_driver(name) {
        report(Issue::NotOnEverySystem, Advice::SupplyDriver)
    } else {
        report(Issue::NotOnEverySystem, Advice::Bundle)
    };
    excuse(sim, edge, finding)
}

/// Downgrades or drops the finding about a library that is not shipped, if the library may be
/// preloaded, or come from a package that this one requires.
fn excuse(sim: Simulation, edge: &Edge, finding: Finding) -> Option<Finding> {
    if finding.is_error()
        && let Some(preloaded) = missing::as_preloaded(sim, edge, &finding)
    {
        return Some(preloaded);
    }
    match sim.provided_elsewhere(edge, &finding) {
        Some(excused) if excused.state() == State::Passed => None,
        Some(unchecked) if finding.is_error() => Some(unchecked),
        _ => Some(finding),
    }
}

/// Returns the rpath or dependency name through which a shipped library was found, if it depends on
/// the tree's location and no other rpath would find the library after a move. See [`Reach`].
fn unmovable_entry<'a>(sim: Simulation, edge: &'a Edge) -> Option<&'a Name> {
    let (owner, entry) = sim.loader.recorded_path_used(edge)?;
    let reach = sim.classify_route(edge)?;
    let is_checkable =
        entry.is_absolute() || (sim.loader.is_anchored(edge) && has_known_layout(sim, owner));
    if !is_checkable || !reach.is_inside() || reach.moves_with_tree() {
        return None;
    }
    let Some(tail) = sim.loader.rpath_relative_path(&edge.dependency.name) else {
        return Some(entry);
    };
    for owner in sim.loader.rpath_owners(sim.graph, edge.client?) {
        for rpath in sim.graph.nodes[owner].rpaths() {
            let reach = sim.classify_in_process(owner, &rpath.join(tail));
            if reach.moves_with_tree() && reach.place().and_then(|path| sim.file(path)).is_some() {
                return None;
            }
        }
    }
    Some(entry)
}

/// Whether an image's surroundings are known, so that its relative paths can be checked. They are
/// unknown for a file named individually, and for a wheel's scripts, which the installer moves.
fn has_known_layout(sim: Simulation, image: NodeId) -> bool {
    sim.scope.is_in_tree(sim.path(image)) && !package::is_installed_separately(sim.path(image))
}

/// Reports the rpaths that lead out of the tree, or into it by a path that a move would break.
fn check_rpaths(tree: &AuditedTree, sim: Simulation, owner: NodeId) -> Option<Finding> {
    let (mut rpaths, mut seen) = (Vec::new(), HashSet::default());
    let mut advice = Advice::RemoveRpaths;
    for rpath in sim.graph.nodes[owner].rpaths() {
        // A misspelled token is reported elsewhere.
        let is_checked = sim.loader.anchor(rpath) == Anchor::Absolute
            || (has_known_layout(sim, owner) && sim.loader.correct_origin_token(rpath).is_none());
        if !is_checked || !seen.insert(rpath) {
            continue;
        }
        match sim.classify_with_links(tree.linked_from.links_to(sim.path(owner)), owner, rpath) {
            reach if reach.moves_with_tree() => continue,
            Reach::System(_) | Reach::DependsOnHost => continue,
            Reach::Inside { .. } => advice = Advice::MakeRelative,
            Reach::Outside(_) => {}
        }
        rpaths.push(rpath.clone());
    }
    if rpaths.is_empty() {
        return None;
    }
    let issue = Issue::OutsideRpaths(rpaths);
    let finding = new_finding(tree, issue, sim.path(owner), Some(advice));
    Some(finding.because(Cause::StalePath(StalePath::Rpaths)))
}

/// Reports a program whose interpreter is in its own tree. The kernel does not expand `$ORIGIN` in
/// `PT_INTERP`, so such a program cannot be moved.
fn check_interpreter(tree: &AuditedTree, sim: Simulation, image: NodeId) -> Option<Finding> {
    let elf = sim.graph.nodes[image].image.as_ref()?.elf()?;
    let interpreter = elf.interpreter.as_ref()?;
    let reach = sim.classify(image, interpreter);
    if !sim.is_executable(image) || !reach.is_inside() || reach.moves_with_tree() {
        return None;
    }
    let issue = Issue::NamedByAbsolutePath;
    Some(new_finding(tree, issue, sim.path(image), None).with_dependency(interpreter))
}

/// Reports a symlink that would break. Links to data and to system libraries matter only with
/// `--portable`.
pub fn check_symlink(tree: &AuditedTree, link: &NonPortableLink) -> Option<Finding> {
    let advice = match link.leads_to {
        _ if tree.has_fixed_location(&link.path) => return None,
        LinkEnd::Inside => Advice::MakeRelative,
        LinkEnd::Binary | LinkEnd::DirOfBinaries => Advice::Bundle,
        _ if tree.question != Question::Portable => return None,
        LinkEnd::SystemLibrary => Advice::Bundle,
        LinkEnd::Data => Advice::ReplaceLink,
    };
    let issue = Issue::NonPortableLink {
        end: link.end.clone(),
        is_inside: link.leads_to == LinkEnd::Inside,
        is_to_data: link.leads_to == LinkEnd::Data,
    };
    Some(new_finding(tree, issue, &link.path, Some(advice)))
}
