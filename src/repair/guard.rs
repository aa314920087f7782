//! Checks that a finished plan makes no load worse.
//!
//! `regression.rs` compares one load before and after the plan. This file chooses the loads: those
//! of the plan's own files and of likely clients nearby, with and without the user's environment
//! variables, through symlinks, and as plug-ins in their hosts.
//!
//! A *swap* is a dependency that resolves to another build of its library afterward. It is a
//! regression unless the plan intends it.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Draft;
use super::hosts::{HostedPlugins, is_program};
use super::regression::{LoadState, OutputCopy, intended_swaps, moved};
use crate::diagnose::audit::{self, Inventory, LinkedFrom, Load};
use crate::loader::{self, Machine};
use crate::model::{Arch, Graph, Name, Obstacle, Process, Swap};
use crate::vfs::Planned;

/// The most loads that are compared in parallel.
const MAX_BATCH: usize = 128;

/// The files that the regression check covers, and how they will be used once the plan is applied.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub process: &'a Process,
    pub inventory: &'a Inventory,
    /// The original and its copy, if the plan writes a copy instead of editing in place.
    pub copy: OutputCopy<'a>,
    /// The environment variables that will be set from then on.
    pub variables: &'a [(&'static str, Name)],
}

impl<'a> Workload<'a> {
    pub fn in_place(process: &'a Process, inventory: &'a Inventory) -> Self {
        Self {
            process,
            inventory,
            copy: None,
            variables: &[],
        }
    }
}

/// Fails on the first regression. Returns the intended swaps, each once.
pub fn check(draft: &mut Draft, workload: &Workload) -> Result<Vec<Swap>, Obstacle> {
    if draft.is_empty() {
        return Ok(Vec::new());
    }
    let changed = draft.paths();
    let (mut swaps, mut seen) = (Vec::new(), HashSet::default());
    for pairs in draft.without_plan(|machine| loads_to_compare(machine, workload, &changed)) {
        let found = compare(draft, workload.copy, pairs)?.into_iter();
        swaps.extend(found.filter(|swap| seen.insert(swap.clone())));
    }
    Ok(swaps)
}

/// The state of a load before the plan, and the corresponding load to run after it.
struct LoadPair {
    before: LoadState,
    after: Load,
    is_compared: bool,
}

/// Loads that all have the same environment variables.
type LoadPairs = Vec<LoadPair>;
type PairIndex = usize;

/// Compares each load before and after the plan, and returns the intended swaps.
///
/// A load that fails today can regress only by losing a library, and that shows in any load which
/// includes the same file. So it is compared there: loading each library of a long chain by itself
/// would take quadratic time. The batches start small, so that the first can cover the later ones.
fn compare(draft: &Draft, copy: OutputCopy, mut pairs: LoadPairs) -> Result<Vec<Swap>, Obstacle> {
    pairs.retain(|pair| {
        let planned = draft.target().planned_at(&pair.before.subject);
        !matches!(planned, Some(Planned::Removed))
    });
    let mut failing: HashMap<_, Vec<_>> = HashMap::default();
    for (index, LoadPair { before, .. }) in pairs.iter().enumerate() {
        if !before.works {
            let image = (before.arch, moved(&before.subject, copy));
            failing.entry(image).or_default().push(index);
        }
    }
    let (mut pending, mut batch_size) = (0..pairs.len(), 1);
    let mut swaps = Vec::new();
    loop {
        let remaining = pending.by_ref().filter(|&index| !pairs[index].is_compared);
        let batch: Vec<PairIndex> = remaining.take(batch_size).collect();
        if batch.is_empty() {
            return Ok(swaps);
        }
        let run = |index| compare_one(draft, copy, &pairs, &failing, index);
        for outcome in batch.into_par_iter().map(run).collect::<Vec<_>>() {
            for (index, swaps_of_pair) in outcome? {
                pairs[index].is_compared = true;
                swaps.extend(swaps_of_pair);
            }
        }
        batch_size = (2 * batch_size).min(MAX_BATCH);
    }
}

/// Runs one load after the plan. Returns each pair that this settles, with its swaps: the pair at
/// `index`, and those `failing` today whose file is one of the load's images.
fn compare_one(
    draft: &Draft,
    copy: OutputCopy,
    pairs: &[LoadPair],
    failing: &HashMap<(Arch, Name), Vec<PairIndex>>,
    index: PairIndex,
) -> Result<Vec<(PairIndex, Vec<Swap>)>, Obstacle> {
    let before = &pairs[index].before;
    let after = match pairs[index].after.run(draft.machine()) {
        Some(graph) => LoadState::of(&graph),
        None => LoadState::of_unreadable(&moved(&before.subject, copy), before.arch),
    };
    let mut settled = vec![(index, intended_swaps(draft, before, &after, copy)?)];
    let images = after.files().iter().map(|path| (after.arch, path.clone()));
    for &other in images.filter_map(|image| failing.get(&image)).flatten() {
        // A regression here may be due to the including process, so that file is loaded by itself.
        if other != index
            && !pairs[other].is_compared
            && let Ok(swaps) = intended_swaps(draft, &pairs[other].before, &after, copy)
        {
            settled.push((other, swaps));
        }
    }
    Ok(settled)
}

/// The loads to compare: one list with the user's environment variables, and one without them.
fn loads_to_compare(machine: &Machine, workload: &Workload, changed: &[Name]) -> Vec<LoadPairs> {
    let mut binaries = workload.inventory.binaries.clone();
    for dir in neighboring_dirs(machine, workload, changed) {
        binaries.extend(audit::binaries_beside(machine, &dir));
    }
    // If the copy overwrites a file, it must work as well as that file did.
    let replaced = workload.copy.and_then(|(_, to)| machine.subject(to).ok());
    binaries.extend(replaced);
    let inventory = Inventory::of(binaries, workload.inventory.named.clone());
    let linked_from = LinkedFrom::of(machine, workload.inventory);
    let mut processes = vec![workload.process.clone()];
    processes[0].check_symbols = true;
    // A program that works without this shell's environment variables must not come to need them.
    if workload.variables.is_empty() {
        processes.extend(loader::without_loader_env_vars(&processes[0]));
    }
    let pairs_in = |process| load_pairs(machine, workload, process, &inventory, &linked_from);
    processes.iter().map(pairs_in).collect()
}

/// Loads each binary of `inventory`: by itself, through its links, and in its likely hosts.
fn load_pairs(
    machine: &Machine,
    workload: &Workload,
    process: &Process,
    inventory: &Inventory,
    linked_from: &LinkedFrom,
) -> LoadPairs {
    let load_after_plan = |load: &Load| match workload.copy {
        Some((from, to)) => load.moved(machine, from, to),
        None => load.clone(),
    };
    let pair = |graph: &Graph, after: Load| LoadPair {
        before: LoadState::of(graph),
        after: after.with_variables(workload.variables),
        is_compared: false,
    };
    let (mut pairs, mut plugins) = (Vec::new(), HostedPlugins::default());
    audit::for_each_load(machine, process, inventory, |loads| {
        for (load, graph) in loads.iter().filter(|(_, graph)| graph.is_complete()) {
            plugins.add(machine, load, graph);
            let after = load_after_plan(load);
            // A plug-in may also be opened through a link, which gives it another `$ORIGIN`.
            for link in linked_from.links_to(&graph.context.subject) {
                let (mut link_before, mut link_after) = (load.clone(), after.clone());
                link_before.path = link.clone();
                link_after.path = moved(link, workload.copy);
                if let Some(graph) = link_before.run(machine).filter(Graph::works) {
                    pairs.push(pair(&graph, link_after));
                }
            }
            pairs.push(pair(graph, after));
        }
    });
    for (load, graph) in plugins.load_in_hosts(machine) {
        pairs.push(pair(&graph, load_after_plan(&load)));
    }
    pairs
}

/// The directories outside the trees that likely hold other clients of a changed library or link:
/// for `/opt/x/lib/libz.so`, `/opt/x/lib` and `/opt/x/bin`.
fn neighboring_dirs(machine: &Machine, workload: &Workload, changed: &[Name]) -> BTreeSet<Name> {
    let mut dirs = BTreeSet::new();
    for path in changed {
        let is_inside_copy =
            matches!(workload.copy, Some((_, to)) if path.is_under(to) && path != to);
        if !is_inside_copy && !is_program(machine, path) {
            let near = [path.parent(), path.parent().parent().join("bin")];
            dirs.extend(near.iter().filter_map(|dir| machine.target.dir(dir)));
        }
    }
    // The files beside those that the user named may share that library too.
    if !dirs.is_empty() {
        dirs.extend(workload.inventory.named.iter().map(Name::parent));
    }
    dirs.retain(|dir| !dir.is_under_any(&workload.inventory.trees));
    dirs
}
