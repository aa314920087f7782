//! The regression check of a whole plan: which loads are compared, before and after, on the machine as it is.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Draft;
use super::hosts::Guests;
use super::regression::{LoadState, Moved, intended_swaps, moved};
use crate::diagnose::audit::{self, Inventory, LinkedFrom, Load};
use crate::loader::{self, Machine};
use crate::model::{Arch, Graph, Kind, Name, Obstacle, Process, Swap};
use crate::vfs::Planned;

const MAX_BATCH: usize = 128;

/// The files that a plan is for, and how they will be used once it is made.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub process: &'a Process,
    pub inventory: &'a Inventory,
    pub copy: Moved<'a>,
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

/// Fails on the first regression. Returns the libraries that are swapped because that is the repair, each once.
pub fn check(draft: &mut Draft, watch: &Watch) -> Result<Vec<Swap>, Obstacle> {
    if draft.is_empty() {
        return Ok(Vec::new());
    }
    let changed = draft.paths();
    let (mut swaps, mut seen) = (Vec::new(), HashSet::default());
    for uses in draft.without_plan(|machine| present_uses(machine, watch, &changed)) {
        let found = compare(draft, watch, uses)?.into_iter();
        swaps.extend(found.filter(|swap| seen.insert(swap.clone())));
    }
    Ok(swaps)
}

/// Each load as it is today, and the load that takes its place.
type Uses = Vec<(LoadState, Load)>;

/// The `uses` all have one environment.
fn compare(draft: &Draft, watch: &Watch, mut uses: Uses) -> Result<Vec<Swap>, Obstacle> {
    uses.retain(|(before, _)| {
        !matches!(
            draft.target().planned_at(&before.subject),
            Some(Planned::Removed)
        )
    });
    // What does not work now can only lose a library, which shows in any load that has it. Loading each link of a
    // long chain by itself would take time as its square.
    let mut waiting: HashMap<(Arch, Name), Vec<usize>> = HashMap::default();
    for (index, (before, _)) in uses.iter().enumerate() {
        if !before.works {
            let key = (before.arch, moved(&before.subject, watch.copy));
            waiting.entry(key).or_default().push(index);
        }
    }
    let mut is_compared = vec![false; uses.len()];
    let (mut pending, mut batch_size) = (0..uses.len(), 1);
    let mut swaps = Vec::new();
    loop {
        let batch: Vec<usize> = pending
            .by_ref()
            .filter(|&index| !is_compared[index])
            .take(batch_size)
            .collect();
        if batch.is_empty() {
            return Ok(swaps);
        }
        let compare = |&index: &usize| {
            let (before, load) = &uses[index];
            let after = match load.run(draft.machine()) {
                Some(graph) => LoadState::of(&graph),
                None => LoadState::of_unreadable(&moved(&before.subject, watch.copy), before.arch),
            };
            let included = (after.files().iter())
                .filter_map(|path| waiting.get(&(after.arch, path.clone())))
                .flatten()
                .filter(|&&other| other != index && !is_compared[other]);
            let all: Vec<usize> = std::iter::once(&index).chain(included).copied().collect();
            let found: Result<Vec<Vec<Swap>>, Obstacle> = (all.iter())
                .map(|&one| intended_swaps(draft, &uses[one].0, &after, watch.copy))
                .collect();
            (all, found)
        };
        for (compared, found) in batch.par_iter().map(compare).collect::<Vec<_>>() {
            for index in compared {
                is_compared[index] = true;
            }
            swaps.extend(found?.into_iter().flatten());
        }
        batch_size = (2 * batch_size).min(MAX_BATCH);
    }
}

/// With the user's environment variables, and without them.
fn present_uses(machine: &Machine, watch: &Watch, changed: &[Name]) -> Vec<Uses> {
    let mut inventory = Inventory::of(
        watch.inventory.binaries.clone(),
        watch.inventory.named.clone(),
    );
    for dir in neighbouring_dirs(machine, watch, changed) {
        inventory
            .binaries
            .extend(audit::binaries_beside(machine, &dir));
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
    let plain = if watch.variables.is_empty() {
        loader::without_variables(&given)
    } else {
        None
    };

    let linked_from = LinkedFrom::of(machine, watch.inventory);
    let mut all = Vec::new();
    let future_of = |load: &Load| match watch.copy {
        Some((from, to)) => load.moved(machine, from, to),
        None => load.clone(),
    };
    for process in std::iter::once(given).chain(plain) {
        let mut uses = Vec::new();
        let mut add = |graph: &Graph, future: Load| {
            uses.push((LoadState::of(graph), future.with_variables(watch.variables)));
        };
        let mut guests = Guests::default();
        audit::for_each_load(machine, &process, &inventory, |loads| {
            for (load, graph) in loads.iter().filter(|(_, graph)| graph.is_complete()) {
                guests.take(machine, load, graph);
                let future = future_of(load);
                // A plug-in may be opened through a link, if it works that way.
                for link in linked_from.links_to(&graph.context.subject) {
                    let through = |load: &Load, path| Load {
                        path,
                        ..load.clone()
                    };
                    if let Some(graph) = through(load, link.clone())
                        .run(machine)
                        .filter(Graph::works)
                    {
                        add(&graph, through(&future, moved(link, watch.copy)));
                    }
                }
                add(graph, future);
            }
        });
        for (load, graph) in guests.hosted(machine) {
            add(&graph, future_of(&load));
        }
        all.push(uses);
    }
    all
}

/// Where other users of a changed library, or of a new link, are likely to be.
fn neighbouring_dirs(machine: &Machine, watch: &Watch, changed: &[Name]) -> BTreeSet<Name> {
    let mut dirs = BTreeSet::new();
    for path in changed {
        let is_copy = watch
            .copy
            .is_some_and(|(_, to)| path.is_under(to) && path != to);
        let is_program = machine
            .subject(path)
            .is_ok_and(|file| file.binary.kind() == Kind::Executable);
        if !is_copy && !is_program {
            let near = [path.parent(), path.parent().parent().join("bin")];
            dirs.extend(near.iter().filter_map(|dir| machine.target.dir(dir)));
        }
    }
    if !dirs.is_empty() {
        dirs.extend(watch.inventory.named.iter().map(Name::parent));
    }
    dirs.retain(|dir| !watch.inventory.trees.iter().any(|tree| dir.is_under(tree)));
    dirs
}
