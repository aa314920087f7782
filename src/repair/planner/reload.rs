//! Keeps the planner's view of each file up to date as the draft changes, with as few simulated loads
//! as possible. A `file` is an index into the planner's list of files. The parent module defines
//! *goal*, *problem* and *trial*.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;

use super::batch::Goal;
use super::rounds::{Planner, Results};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::snapshot::Snapshot;

/// How much one call of [`Planner::reload`] may spend on loading libraries by themselves that still
/// have problems to fix.
const MAX_WAITING_WORK: usize = 5_000;

/// The current state of each file, by its index. A library is dropped from the map once a remedy
/// makes another file load it; see [`Planner::reload`].
pub type Snapshots = BTreeMap<usize, Arc<Snapshot>>;

impl Planner<'_> {
    /// Updates `state` after a successful trial, which has `changed` some paths. `after` has the
    /// new state of the goals' files. The other files are loaded again if the changes can affect
    /// them.
    pub(super) fn accept(
        &self,
        draft: &Draft,
        state: &mut Snapshots,
        mut after: Snapshots,
        goals: &[Goal],
        changed: &[Name],
        results: &mut Results,
    ) {
        // Credit all of the changes for a problem that went away without being a goal.
        for (file, snapshot) in &after {
            for (problem, _) in state[file].problems() {
                if snapshot.get(&problem).is_none() {
                    let paths = results.changed_for.entry(problem.image_and_dependency());
                    paths.or_insert_with(|| changed.to_vec());
                }
            }
        }
        let waiting = waiting_files(state, goals, results);
        for goal in goals {
            state.remove(&goal.file);
        }
        // A new or removed file can affect any search. An edit affects only the loads that involve
        // the file.
        let adds_or_removes_files = changed.iter().any(|path| !draft.is_edited_in_place(path));
        let changed: HashSet<&Name> = changed.iter().collect();
        let outdated = state.extract_if(.., |_, snapshot| {
            adds_or_removes_files || snapshot.involves(|path| changed.contains(path))
        });
        let outdated: Vec<usize> = outdated.map(|(file, _)| file).collect();
        state.append(&mut self.reload(draft, &outdated, goals, &waiting, &after));
        state.append(&mut after);
    }

    /// Loads `files` again, and returns their new state.
    ///
    /// A file in a tree is skipped if it is a library that one of the `goals` leads to, and another
    /// load (a new one or one in `known`) includes it. An audit does the same; otherwise each
    /// library of a long chain would load all those after it. The exception is a library in
    /// `waiting`, which has problems for a later round: it is loaded by itself as long as that is
    /// cheap. A file that the user named individually is never skipped.
    pub(super) fn reload(
        &self,
        draft: &Draft,
        files: &[usize],
        goals: &[Goal],
        waiting: &HashSet<usize>,
        known: &Snapshots,
    ) -> Snapshots {
        let real_path = |path: &Name| Some(draft.machine().subject(path).ok()?.file.path);
        let is_among = |file: usize, images: &HashSet<(Arch, Name)>| {
            self.files[file].iter().all(|load| {
                let image = load.process.arch.zip(real_path(&load.path));
                image.is_some_and(|image| images.contains(&image))
            })
        };
        let mut reached = HashSet::default();
        for goal in goals {
            if let Some(library) = goal.library().and_then(real_path) {
                let loads = self.files[goal.file].iter();
                reached
                    .extend(loads.filter_map(|load| Some((load.process.arch?, library.clone()))));
            }
        }
        let scope = self.constraints.scope;
        let (libraries, roots) = files.iter().partition(|&&file| {
            scope.is_in_tree(&self.files[file][0].path) && is_among(file, &reached)
        });
        let mut snapshots = take_snapshots(draft, scope, self.files, roots);
        let mut loaded = HashSet::default();
        if !libraries.is_empty() {
            loaded.extend(
                snapshots
                    .values()
                    .chain(known.values())
                    .flat_map(|one| one.files()),
            );
        }
        let mut spent = 0;
        for file in libraries {
            // A library that no load includes yet is loaded too, as when libraries form a cycle.
            if (waiting.contains(&file) && spent < MAX_WAITING_WORK) || !is_among(file, &loaded) {
                snapshots.append(&mut take_snapshots(draft, scope, self.files, vec![file]));
                loaded.extend(snapshots[&file].files());
                spent += snapshots[&file].cost;
            }
        }
        snapshots
    }

    pub(super) fn load(&self, draft: &Draft, file: usize) -> Snapshot {
        Snapshot::take(draft.machine(), self.constraints.scope, self.files[file])
    }
}

/// The files that have a fixable problem which is not among the `goals`, and has not failed.
pub(super) fn waiting_files(
    state: &Snapshots,
    goals: &[Goal],
    results: &Results,
) -> HashSet<usize> {
    let mut tried: HashSet<_> = goals
        .iter()
        .map(|goal| (goal.file, &goal.problem.key))
        .collect();
    tried.extend(
        results
            .failed
            .iter()
            .map(|((file, problem), _)| (*file, &problem.key)),
    );
    let waiting = state.iter().filter(|(file, snapshot)| {
        snapshot
            .findings()
            .any(|one| one.has_remedy() && !tried.contains(&(**file, &one.key())))
    });
    waiting.map(|(file, _)| *file).collect()
}

/// Loads the `files` that have the given `indexes`.
pub fn take_snapshots(
    draft: &Draft,
    scope: &Scope,
    files: &[&[Load]],
    indexes: Vec<usize>,
) -> Snapshots {
    let machine = draft.machine();
    let take = |file: usize| (file, Arc::new(Snapshot::take(machine, scope, files[file])));
    // One file is not worth starting threads for.
    if indexes.len() <= 1 {
        indexes.into_iter().map(take).collect()
    } else {
        indexes.into_par_iter().map(take).collect()
    }
}

pub(super) fn cost(snapshots: &Snapshots) -> usize {
    snapshots.values().map(|snapshot| snapshot.cost).sum()
}
