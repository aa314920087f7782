//! Keeps the snapshot of each file up to date as the draft changes, with as few loads as possible.
//!
//! A *goal* is a problem that is being fixed, and a *trial* applies a remedy for each of several
//! goals. Once a remedy makes one file load another, that library is normally checked only as part
//! of its client's load, as in an audit. Otherwise each library of a long chain would load all
//! those after it. A file is *waiting* if it has problems that are left for a later trial.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;

use super::FileIndex;
use super::batch::Goal;
use super::rounds::{FileProblem, Level, Planner};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::snapshot::Snapshot;

/// How much one reload may spend on waiting libraries, in the units of [`Snapshot::cost`].
const MAX_WAITING_WORK: usize = 5_000;

/// The state of each file. A library that is checked only in its client's load has no entry.
pub type Snapshots = BTreeMap<FileIndex, Arc<Snapshot>>;

/// Images, by architecture and real path.
type ImageSet = HashSet<(Arch, Name)>;

impl Planner<'_> {
    /// Updates `state` after a successful trial, which has `changed` some paths. `after` has the
    /// new state of the goals' files. The others are loaded again if the changes can affect them.
    pub(super) fn accept(
        &self,
        draft: &Draft,
        state: &mut Snapshots,
        mut after: Snapshots,
        goals: &[Goal],
        changed: &[Name],
        level: &mut Level,
    ) {
        // Credit all of the changes for a problem that went away without being a goal.
        for (file, snapshot) in &after {
            for (problem, _) in state[file].problems() {
                if snapshot.get(&problem).is_none() {
                    let paths = level.changed_for.entry(problem.image_and_dependency());
                    paths.or_insert_with(|| changed.to_vec());
                }
            }
        }
        let waiting = waiting_files(state, goals, level);
        for goal in goals {
            state.remove(&goal.file);
        }
        // A new or removed file can affect any load, an edited one only those that involve it.
        let adds_or_removes_files = changed.iter().any(|path| !draft.is_edited_in_place(path));
        let changed: HashSet<&Name> = changed.iter().collect();
        let outdated = state.extract_if(.., |_, snapshot| {
            adds_or_removes_files || snapshot.involves(|path| changed.contains(path))
        });
        let outdated: Vec<FileIndex> = outdated.map(|(file, _)| file).collect();
        state.append(&mut self.reload(draft, &outdated, goals, &waiting, &after));
        state.append(&mut after);
    }

    /// Loads `files` again, and returns their new state. Skips the libraries that the `goals` lead
    /// to, if a new load or one in `up_to_date` includes them.
    pub(super) fn reload(
        &self,
        draft: &Draft,
        files: &[FileIndex],
        goals: &[Goal],
        waiting: &HashSet<FileIndex>,
        up_to_date: &Snapshots,
    ) -> Snapshots {
        let scope = self.constraints.scope;
        let goal_libraries = self.libraries_of(draft, goals);
        // A file that the user named individually is in no tree, and is never skipped.
        let (skippable, others) = files.iter().partition(|&&file| {
            scope.is_in_tree(&self.files[file][0].path)
                && self.is_among(draft, file, &goal_libraries)
        });
        let mut snapshots = take_snapshots(draft, scope, self.files, others);
        if skippable.is_empty() {
            return snapshots;
        }
        let current = snapshots.values().chain(up_to_date.values());
        let mut included: ImageSet = current.flat_map(|snapshot| snapshot.files()).collect();
        let mut spent = 0;
        for file in skippable {
            // A waiting library needs its own snapshot, as long as that is cheap. So does one that
            // no load includes yet, as when libraries form a cycle.
            let is_worth_loading = waiting.contains(&file) && spent < MAX_WAITING_WORK;
            if is_worth_loading || !self.is_among(draft, file, &included) {
                let snapshot = self.load(draft, file);
                included.extend(snapshot.files());
                spent += snapshot.cost;
                snapshots.insert(file, Arc::new(snapshot));
            }
        }
        snapshots
    }

    /// The libraries that the applied remedies lead to, in each architecture of their goal's file.
    fn libraries_of(&self, draft: &Draft, goals: &[Goal]) -> ImageSet {
        let mut libraries = ImageSet::default();
        for goal in goals {
            if let Some(library) = goal.library().and_then(|path| real_path(draft, path)) {
                let archs = self.files[goal.file].iter().flat_map(|it| it.process.arch);
                libraries.extend(archs.map(|arch| (arch, library.clone())));
            }
        }
        libraries
    }

    /// Whether `images` has every slice of `file`.
    fn is_among(&self, draft: &Draft, file: FileIndex, images: &ImageSet) -> bool {
        self.files[file].iter().all(|load| {
            let image = load.process.arch.zip(real_path(draft, &load.path));
            image.is_some_and(|image| images.contains(&image))
        })
    }

    pub(super) fn load(&self, draft: &Draft, file: FileIndex) -> Snapshot {
        Snapshot::take(draft.machine(), self.constraints.scope, self.files[file])
    }
}

fn real_path(draft: &Draft, binary: &Name) -> Option<Name> {
    Some(draft.machine().subject(binary).ok()?.file.path)
}

pub fn finding_in<'s>(state: &'s Snapshots, (file, problem): &FileProblem) -> Option<&'s Finding> {
    state.get(file)?.get(problem)
}

/// The files that have a fixable problem which is not among the `goals`, and has not failed.
pub fn waiting_files(state: &Snapshots, goals: &[Goal], level: &Level) -> HashSet<FileIndex> {
    let in_trial = goals.iter().map(|goal| (goal.file, &goal.problem.key));
    let failed = level.failed.iter().map(|((file, id), _)| (*file, &id.key));
    let tried: HashSet<_> = in_trial.chain(failed).collect();
    let waiting = state.iter().filter(|&(&file, snapshot)| {
        let mut fixable = snapshot.findings().filter(|finding| finding.has_remedy());
        fixable.any(|finding| !tried.contains(&(file, &finding.key())))
    });
    waiting.map(|(file, _)| *file).collect()
}

/// Loads the `files` that have the given `indexes`.
pub fn take_snapshots(
    draft: &Draft,
    scope: &Scope,
    files: &[&[Load]],
    indexes: Vec<FileIndex>,
) -> Snapshots {
    let machine = draft.machine();
    let take = |file: usize| (file, Arc::new(Snapshot::take(machine, scope, files[file])));
    // One file is not worth starting threads for.
    if indexes.len() <= 1 {
        return indexes.into_iter().map(take).collect();
    }
    indexes.into_par_iter().map(take).collect()
}

pub fn cost(snapshots: &Snapshots) -> usize {
    snapshots.values().map(|snapshot| snapshot.cost).sum()
}
