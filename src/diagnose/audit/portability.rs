//! What ties a tree to the machine that it is on.

use foldhash::HashSet;

use super::{Inventory, for_each_load};
use crate::diagnose::{Scope, advice, is_relative, list};
use crate::loader::{self, Machine};
use crate::model::*;

/// Whether the loader got there from the client's own place, and so would again after a move.
pub fn is_anchored(format: Format, winner: &Attempt) -> bool {
    match &winner.rule {
        Rule::LoaderPath | Rule::ExecutablePath => true,
        Rule::Rpath { entry, .. } => !entry.is_absolute() && !is_relative(format, entry),
        _ => false,
    }
}

/// What would be shipped: the trees, and with each binary that was named by itself all it reaches by relative paths.
pub fn shipped(machine: &Machine, process: &Process, inventory: &Inventory) -> HashSet<Name> {
    let mut shipped: HashSet<Name> = inventory.trees.iter().chain(&inventory.named).cloned().collect();
    let binaries =
        inventory.binaries.iter().filter(|subject| inventory.named.contains(&subject.file.path)).cloned().collect();
    let process = Process { check_symbols: false, ..process.clone() };
    for_each_load(
        machine,
        &process,
        &Inventory { binaries, named: inventory.named.clone(), ..Inventory::default() },
        |loads| {
            for (_, graph) in &loads {
                let mut inside = vec![false; graph.nodes.len()];
                for (id, node) in graph.nodes.iter().enumerate() {
                    let edge = &graph.edges[node.loaded_by];
                    let follows = |client: NodeId| {
                        inside[client] && edge.winner().is_some_and(|w| is_anchored(graph.context.format, w))
                    };
                    inside[id] = edge.purpose != Purpose::Link || edge.client.is_some_and(follows);
                    shipped.extend(inside[id].then(|| node.path.clone()));
                }
            }
        },
    );
    shipped
}

/// The warnings for one image that is shipped. `is_shipped` tells that of any real path.
pub fn ties(graph: &Graph, client: NodeId, scope: &Scope, is_shipped: &dyn Fn(&Name) -> bool) -> Vec<Finding> {
    let (node, format) = (&graph.nodes[client], graph.context.format);
    let leaf = node.path.leaf();
    let warning =
        |message, dependency| Finding::new(Severity::Warning, Code::NotPortable, message).about(&node.path, dependency);
    let mut findings = Vec::new();
    if loader::is_system(format, &node.path) {
        return findings;
    }
    for edge in graph.edges_of(client).iter().filter(|edge| !scope.excludes(&edge.dependency.name)) {
        let Some(library) = edge.resolved.map(|id| &graph.nodes[id]).filter(|library| library.origin == Origin::Disk)
        else {
            continue;
        };
        let name = &edge.dependency.name;
        let message = match is_shipped(&library.path) {
            _ if loader::is_system(format, &library.path) => {
                // Every Mac has all of its system's libraries, but Linux machines have only a few in common.
                if format == Format::Elf && !loader::ldso::is_on_every_machine(name) {
                    let message = format!("{leaf} needs {name}, which not every Linux system has");
                    let fix = Fix::advice("ship the library with it, or pass --exclude if users supply it");
                    findings.push(Finding { fixes: vec![fix], ..warning(message, Some(name)) });
                }
                continue;
            }
            false => format!("{leaf} loads {}, from outside the tree", library.path),
            true if name.is_absolute() && edge.winner().is_some_and(|winner| winner.rule != Rule::LoadedName) => {
                format!("{leaf} names {name} by its absolute path, which a move would break")
            }
            true => continue,
        };
        findings.push(Finding { fixes: vec![advice::bundling()], ..warning(message, Some(name)) });
    }
    let is_leftover = |rpath: &&Name| rpath.is_absolute() && !loader::is_system(format, &rpath.normalized());
    let leftovers: Vec<&Name> = node.rpaths().iter().filter(is_leftover).collect();
    if !leftovers.is_empty() {
        let mut finding =
            warning(format!("{leaf} keeps an rpath of the machine that built it: {}", list(&leftovers)), None);
        finding.causes.push(Cause::new(Code::StalePath, "Where such a folder exists, libraries are taken from it."));
        finding.fixes.push(Fix::advice("`dyldoc bundle` removes them, as does `dyldoc edit -delete_rpath`"));
        findings.push(finding);
    }
    findings
}

pub fn loose_link(link: &Name, end: &Name, is_inside: bool, portable: bool) -> Finding {
    let how = if is_inside { "by an absolute path, which a move would break" } else { "outside the tree" };
    let severity = if portable { Severity::Error } else { Severity::Warning };
    let finding = Finding::new(severity, Code::NotPortable, format!("{} is a link to {end}, {how}", link.leaf()));
    Finding { fixes: vec![advice::bundling()], ..finding.about(link, None) }
}
