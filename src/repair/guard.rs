//! The last check before any plan is written: whatever loads now must still load afterwards.
//!
//! The planners judge their changes by findings, which leave out excluded libraries and may assume a clean machine.
//! This check compares the loader's own records, on the machine as it is.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Draft;
use crate::diagnose::audit::{self, Inventory, Load};
use crate::loader::{self, Machine};
use crate::model::{Arch, Change, Edge, Edit, Graph, Kind, Name, NodeId, Obstacle, Process};

const MAX_BATCH: usize = 128;

/// The files that a plan is for, and how they will be used once it is made.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub process: &'a Process,
    pub inventory: &'a Inventory,
    /// The plan copies the first path to the second, and the copy will be used instead.
    pub copy: Option<(&'a Name, &'a Name)>,
    /// Variables that will be set from then on.
    pub variables: &'a [(&'static str, Name)],
}

impl<'a> Watch<'a> {
    pub fn in_place(process: &'a Process, inventory: &'a Inventory) -> Self {
        Self {
            process,
            inventory,
            copy: None,
            variables: &[],
        }
    }
}

/// Something that works now, and would not once the draft is written.
pub fn first_harm(draft: &mut Draft, watch: &Watch) -> Option<Obstacle> {
    if draft.is_empty() {
        return None;
    }
    let changed = draft.paths();
    let uses = draft.without_plan(|machine| present_uses(machine, watch, &changed));
    let draft = &*draft;
    // What does not start now can only lose a library, which shows in any load that has it. Loading each link of a
    // long chain by itself would take time as its square.
    let mut waiting: HashMap<(Arch, &Name), Vec<usize>> = HashMap::default();
    for (index, present) in uses
        .iter()
        .enumerate()
        .filter(|(_, present)| !present.starts)
    {
        waiting
            .entry((present.arch, &present.future_load.path))
            .or_default()
            .push(index);
    }
    let mut is_judged = vec![false; uses.len()];
    let (mut pending, mut batch_size) = (0..uses.len(), 1);
    loop {
        let batch: Vec<usize> = pending
            .by_ref()
            .filter(|&index| !is_judged[index])
            .take(batch_size)
            .collect();
        if batch.is_empty() {
            return None;
        }
        let judge = |&index: &usize| {
            let Some(graph) = uses[index].future_load.run(draft.machine()) else {
                return match uses[index].starts {
                    true => Err(Obstacle::NoLongerLoads(uses[index].subject.clone())),
                    false => Ok(Vec::new()),
                };
            };
            let nodes: HashMap<&Name, NodeId> = graph
                .files()
                .map(|(id, node, _)| (&node.path, id))
                .collect();
            let others = graph
                .files()
                .filter_map(|(_, node, _)| waiting.get(&(graph.context.arch, &node.path)));
            let others: Vec<usize> = others
                .flatten()
                .copied()
                .filter(|&other| other != index && !is_judged[other])
                .collect();
            let mut all = std::iter::once(&index).chain(&others);
            match all.find_map(|&one| uses[one].lost_in(&graph, &nodes, draft)) {
                Some(harm) => Err(harm),
                None => Ok(others),
            }
        };
        for judged in batch.par_iter().map(judge).collect::<Vec<_>>() {
            match judged {
                Ok(others) => others.into_iter().for_each(|other| is_judged[other] = true),
                Err(harm) => return Some(harm),
            }
        }
        batch_size = (2 * batch_size).min(MAX_BATCH);
    }
}

/// What works in one load today.
struct Use {
    subject: Name,
    arch: Arch,
    /// The load that takes this one's place.
    future_load: Load,
    starts: bool,
    found: Vec<Found>,
    /// The symbols that are missing already, and fail only when they are called.
    missing_symbols: HashSet<Name>,
}

/// One file of a load.
struct Found {
    path: Name,
    future_path: Name,
    /// Each with whether it is found.
    dependencies: Vec<(Name, bool)>,
}

fn present_uses(machine: &Machine, watch: &Watch, changed: &[Name]) -> Vec<Use> {
    let mut inventory = Inventory::of(
        watch.inventory.binaries.clone(),
        watch.inventory.named.clone(),
    );
    for folder in neighbouring_folders(machine, watch, changed) {
        inventory
            .binaries
            .extend(audit::binaries_beside(machine, &folder));
    }
    // A copy may replace a file, which then has to be as good as the one that it replaces.
    let replaced = watch.copy.and_then(|(_, to)| machine.subject(to).ok());
    inventory.binaries.extend(replaced);
    inventory.tidy();

    // A program that works thanks to this shell's variables must not come to depend on them.
    let given = Process {
        check_symbols: true,
        ..watch.process.clone()
    };
    let mut plain = given.clone();
    plain.env.retain(|(name, _)| !loader::is_variable(name));
    let plain = (plain.env.len() < given.env.len() && watch.variables.is_empty()).then_some(plain);

    let mut uses = Vec::new();
    for process in std::iter::once(given).chain(plain) {
        audit::for_each_load(machine, &process, &inventory, |loads| {
            let simulated = loads.iter().filter(|(_, graph)| graph.is_complete());
            uses.extend(simulated.map(|(load, graph)| Use::of(machine, watch, load, graph)));
        });
    }
    uses
}

/// Where other users of a changed library, or of a new link, are likely to be.
fn neighbouring_folders(machine: &Machine, watch: &Watch, changed: &[Name]) -> BTreeSet<Name> {
    let mut folders = BTreeSet::new();
    for path in changed {
        let is_copy = watch
            .copy
            .is_some_and(|(_, to)| path.is_under(to) && path != to);
        let is_program = machine
            .subject(path)
            .is_ok_and(|file| file.binary.kind() == Kind::Executable);
        if !is_copy && !is_program {
            let near = [path.parent(), path.parent().parent().join("bin")];
            folders.extend(
                near.iter()
                    .filter_map(|folder| machine.target.folder(folder)),
            );
        }
    }
    if !folders.is_empty() {
        folders.extend(watch.inventory.named.iter().map(Name::parent));
    }
    folders.retain(|folder| {
        !watch
            .inventory
            .trees
            .iter()
            .any(|tree| folder.is_under(tree))
    });
    folders
}

impl Use {
    fn of(machine: &Machine, watch: &Watch, load: &Load, graph: &Graph) -> Self {
        let moved = watch
            .copy
            .map_or_else(|| load.clone(), |(from, to)| load.moved(machine, from, to));
        let future_load = moved.with_variables(watch.variables);
        let mut found = Vec::new();
        for (id, node, _) in graph.files() {
            let future_path = watch
                .copy
                .map_or_else(|| node.path.clone(), |(from, to)| node.path.moved(from, to));
            let names = graph
                .edges_of(id)
                .iter()
                .map(|edge| (edge.dependency.name.clone(), !edge.failed()));
            found.push(Found {
                path: node.path.clone(),
                future_path,
                dependencies: names.collect(),
            });
        }
        Self {
            subject: graph.context.subject.clone(),
            arch: graph.context.arch,
            future_load,
            starts: starts(graph),
            found,
            missing_symbols: graph
                .unbound
                .iter()
                .map(|unbound| unbound.symbol.clone())
                .collect(),
        }
    }

    fn lost_in(
        &self,
        future: &Graph,
        nodes: &HashMap<&Name, NodeId>,
        draft: &Draft,
    ) -> Option<Obstacle> {
        // An edit may rename or remove a dependency, but it keeps them in order.
        for Found {
            path: client,
            future_path,
            dependencies: names,
        } in &self.found
        {
            let Some((id, node)) = nodes.get(future_path).map(|&id| (id, &future.nodes[id])) else {
                continue;
            };
            let is_removed = |name: &Name| {
                draft.has(&Change::Edit {
                    file: node.path.clone(),
                    edit: Edit::RemoveDependency(name.clone()),
                })
            };
            let kept = names
                .iter()
                .filter(|(name, _)| names.len() == node.edges.len() || !is_removed(name));
            let lost = kept
                .zip(future.edges_of(id))
                .find(|((_, is_found), edge)| *is_found && edge.failed());
            if let Some(((name, _), _)) = lost {
                return Some(Obstacle::LibraryLost {
                    client: client.clone(),
                    dependency: name.clone(),
                });
            }
        }
        if !self.starts {
            return None;
        }
        let mut missing = future
            .unbound
            .iter()
            .filter(|unbound| unbound.doubt.is_none());
        if let Some(lost) = missing.find(|unbound| !self.missing_symbols.contains(&unbound.symbol))
        {
            let client = future.nodes[lost.client].path.clone();
            return Some(Obstacle::SymbolLost {
                client,
                symbol: lost.symbol.clone(),
            });
        }
        (!starts(future)).then(|| Obstacle::NoLongerLoads(self.subject.clone()))
    }
}

fn starts(graph: &Graph) -> bool {
    graph.is_complete()
        && !graph.edges.iter().any(Edge::is_fatal)
        && graph.halts.is_empty()
        && graph
            .unbound
            .iter()
            .all(|unbound| unbound.lazy || unbound.doubt.is_some())
        && graph.objections.iter().all(|fault| !fault.fatal)
}
