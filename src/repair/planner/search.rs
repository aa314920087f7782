//! The planner's rounds and trials. A *goal* is a problem with the remedies that are left for it. A
//! *trial* applies one remedy for each goal and loads the affected files again. A *round* repeats
//! trials on one batch of goals until a trial succeeds or no goal is left. The parent module
//! describes the algorithm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::apply::apply_batch;
use super::batch::{Goal, defer_dependent};
use super::blame::Blame;
use super::{ChangedPaths, Constraints, Effort, check_not_broken};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::regression::intended_swaps;
use crate::repair::snapshot::{ProblemId, Snapshot};

/// Each round costs a load, so after this many a batch also takes goals that depend on each other.
const MAX_DEFERRING_ROUNDS: usize = 8;
/// In a chain of libraries, each remedy uncovers one more error. At this depth of recursion, the
/// planner assumes that the chain goes on, and fixes the rest of it in one trial.
const LOOK_AHEAD_DEPTH: usize = 16;
/// The deepest recursion, that is, the longest chain of errors that uncover one another.
const MAX_DEPTH: usize = 200;
/// The trials that one round of a full plan may take, including recursion.
const MAX_TRIALS: usize = 2_000;
/// The trials that a quick plan may take for each file.
const MAX_QUICK_TRIALS: usize = 64;
/// The budget for all trials, in the units of `Snapshot::cost`: about a second, plus a multiple of
/// the cost of loading every file once.
const BASE_WORK: usize = 300_000;
const WORK_PER_LOAD: usize = 30;
/// How much one call of [`Planner::reload`] may spend on loading libraries by themselves that still
/// have problems to fix.
const MAX_WAITING_WORK: usize = 5_000;

/// The current state of each file, by its index. A library is dropped from the map once a remedy
/// makes another file load it; see [`Planner::reload`].
pub type Snapshots = BTreeMap<usize, Arc<Snapshot>>;

/// The index of a file, and a problem in its loads.
pub type FileProblem = (usize, ProblemId);

#[derive(Default)]
pub struct Results {
    pub failed: Vec<(FileProblem, Obstacle)>,
    pub changed_for: ChangedPaths,
}

/// Whether a goal waits for a later round if the fix for an earlier goal may change its remedies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Batching {
    DeferDependent,
    AllAtOnce,
}

pub struct Planner<'a> {
    constraints: Constraints<'a>,
    /// The loads of each file, such as one for each slice. A remedy must work in all of them.
    files: &'a [&'a [Load]],
    /// The files that no trial may harm although they have no goal in it, as they were at the start.
    watched: Snapshots,
    batching: Batching,
    work_left: usize,
    trials_left: usize,
}

impl<'a> Planner<'a> {
    pub fn new(
        constraints: Constraints<'a>,
        files: &'a [&'a [Load]],
        before: &Snapshots,
        watched: &BTreeSet<usize>,
        batching: Batching,
    ) -> Self {
        Self {
            constraints,
            files,
            watched: watched
                .iter()
                .map(|file| (*file, before[file].clone()))
                .collect(),
            batching,
            work_left: BASE_WORK + WORK_PER_LOAD * cost(before),
            trials_left: MAX_QUICK_TRIALS * files.len(),
        }
    }

    /// Tries each problem that has a remedy, including the warnings that appear on the way.
    pub fn fix_everything(&mut self, draft: &mut Draft, state: &mut Snapshots) -> Results {
        let left_alone: HashSet<&FindingKey> = self.constraints.left_alone.iter().collect();
        let (mut results, mut seen) = (Results::default(), HashSet::default());
        loop {
            let mut open = Vec::new();
            for (&file, snapshot) in state.iter() {
                for (problem, finding) in snapshot.problems() {
                    if finding.has_remedy()
                        && !left_alone.contains(&problem.key)
                        && seen.insert((file, problem.clone()))
                    {
                        open.push((file, problem));
                    }
                }
            }
            if open.is_empty() {
                return results;
            }
            self.fix(draft, state, open, 0, &mut results);
        }
    }

    /// Runs rounds until each of the `open` problems is gone or has failed, and keeps `state` up to
    /// date. `depth` counts the remedies in a row that have uncovered these problems.
    fn fix(
        &mut self,
        draft: &mut Draft,
        state: &mut Snapshots,
        mut open: Vec<FileProblem>,
        depth: usize,
        results: &mut Results,
    ) {
        // The first `outdated_failures` entries of `results.failed` came before the last successful
        // trial. The top level tries them once more when nothing else is open.
        let (mut outdated_failures, mut may_retry) = (0, depth == 0);
        let mut batch_limit = usize::MAX;
        for round in 0.. {
            // A later fix may have removed their obstacle, for example by adding an inherited
            // rpath.
            if open.is_empty() && std::mem::take(&mut may_retry) {
                let failures = results.failed.drain(..outdated_failures);
                open.extend(failures.map(|(problem, _)| problem));
            }
            if depth == 0 && self.constraints.effort == Effort::Full {
                self.trials_left = MAX_TRIALS;
            }
            let before = state.clone();
            let mut goals = self.next_batch(draft, &before, &open, batch_limit);
            if goals.is_empty() {
                return;
            }
            if self.batching == Batching::DeferDependent && round < MAX_DEFERRING_ROUNDS {
                defer_dependent(&mut goals);
            }
            let first_failure = results.failed.len();
            while !goals.is_empty() {
                let (after, changed) = draft.track_changes(|draft| {
                    draft.attempt(|draft| self.trial(draft, &before, &mut goals, depth, results))
                });
                if let Ok(after) = after {
                    self.accept(draft, state, after, &goals, &changed, results);
                    outdated_failures = first_failure;
                    batch_limit = batch_limit.saturating_mul(2);
                    break;
                }
                // The trial failed without a single goal to blame. Later batches start small too,
                // or each failing goal would have to be searched for among all the others again.
                if goals.iter().any(|goal| goal.is_deferred) {
                    batch_limit = goals.iter().filter(|goal| !goal.is_deferred).count().max(1);
                }
            }
            let failed = &results.failed[first_failure..];
            // One unfixable error dooms the trial that uncovered it. An error that never had a
            // remedy may still disappear when others are fixed.
            let mut remaining = failed
                .iter()
                .filter_map(|((file, problem), _)| state.get(file)?.get(problem));
            if depth > 0 && remaining.any(Finding::has_remedy) {
                return;
            }
            let mut done: HashSet<(usize, &ProblemId)> = HashSet::default();
            done.extend(goals.iter().map(|goal| (goal.file, &goal.problem)));
            done.extend(failed.iter().map(|((file, problem), _)| (*file, problem)));
            open.retain(|(file, problem)| {
                let exists = state
                    .get(file)
                    .is_some_and(|now| now.get(problem).is_some());
                exists && !done.contains(&(*file, problem))
            });
        }
    }

    /// A goal for each of the `open` problems that still exists, up to `limit` and any that share
    /// the last remedy. Of the slices that have the same finding, only the first is taken, because
    /// its remedy usually fixes them all.
    fn next_batch<'s>(
        &self,
        draft: &Draft,
        state: &'s Snapshots,
        open: &[FileProblem],
        limit: usize,
    ) -> Vec<Goal<'s>> {
        let mut goals: Vec<Goal> = Vec::new();
        let mut seen = HashSet::default();
        for (file, problem) in open {
            if let Some(finding) = state.get(file).and_then(|snapshot| snapshot.get(problem))
                && seen.insert((file, &problem.key))
            {
                let goal = self.goal(draft, *file, problem, finding);
                if goals.len() >= limit && !goal.has_same_remedy(&goals[goals.len() - 1]) {
                    break;
                }
                goals.push(goal);
            }
        }
        goals
    }

    /// Applies a remedy for each goal and verifies them. Removes the goals that have failed or were
    /// deferred. Returns the new state of the goals' files, or `Err` if the trial must be rolled
    /// back.
    fn trial(
        &mut self,
        draft: &mut Draft,
        before: &Snapshots,
        goals: &mut Vec<Goal>,
        depth: usize,
        results: &mut Results,
    ) -> Result<Snapshots, ()> {
        goals.retain(|goal| !goal.is_deferred);
        if depth > MAX_DEPTH || self.trials_left == 0 || self.work_left == 0 {
            for goal in goals.iter_mut().filter(|goal| !goal.remedies.is_empty()) {
                goal.fail(Obstacle::SearchTooLong);
            }
        }
        apply_batch(draft, self.constraints, goals);
        goals.retain(|goal| !goal.is_deferred);
        for goal in goals.extract_if(.., |goal| goal.remedies.is_empty()) {
            let cause = goal.finding.causes.first().cloned().map(Box::new);
            let obstacle = goal.obstacle.unwrap_or(Obstacle::NoRemedy(cause));
            results.failed.push(((goal.file, goal.problem), obstacle));
        }
        if goals.is_empty() {
            return Err(());
        }
        self.verify(draft, before, goals, depth, results)
    }

    /// Loads the goals' files again and fixes the errors that the applied remedies uncover. Fails
    /// if anything goes wrong, after ruling out a remedy or deferring a goal.
    fn verify(
        &mut self,
        draft: &mut Draft,
        before: &Snapshots,
        goals: &mut [Goal],
        depth: usize,
        results: &mut Results,
    ) -> Result<Snapshots, ()> {
        let mut changed_ahead = Vec::new();
        if depth == LOOK_AHEAD_DEPTH {
            changed_ahead = draft.track_changes(|draft| self.look_ahead(draft, goals)).1;
        }
        let mut files: Vec<usize> = goals.iter().map(|goal| goal.file).collect();
        files.dedup();
        let waiting = waiting_files(before, goals, results);
        let loaded = self.reload(draft, &files, goals, &waiting, &Snapshots::new());
        self.trials_left -= 1;
        self.work_left = self.work_left.saturating_sub(cost(&loaded));

        let uncovered = uncovered_errors(before, &loaded, goals);
        // For each goal, the paths that are changed to fix it.
        let mut paths = vec![changed_ahead; goals.len()];
        let mut blame = Blame::new(goals, before, &loaded, depth);
        blame.check_problems_are_gone()?;
        if !uncovered.is_empty() {
            // Fixing the uncovered errors may bring back a lost library, but not a replaced one.
            for (file, regression) in self.regressions(draft, &files, before, &loaded) {
                if matches!(regression, Obstacle::ChangesLibrary(_)) {
                    blame.regression(&before[&file], file, regression);
                }
            }
            blame.outcome()?;
        }
        let (mut after, mut nested) = (loaded.clone(), Results::default());
        self.fix(draft, &mut after, uncovered.clone(), depth + 1, &mut nested);
        blame.check_uncovered_errors(&nested.failed, &after)?;
        for (file, regression) in self.regressions(draft, &files, before, &after) {
            blame.regression(&before[&file], file, regression);
        }
        blame.outcome()?;
        if depth == 0 {
            for (&file, original) in &self.watched {
                let now = self.load(draft, file);
                self.work_left = self.work_left.saturating_sub(now.cost);
                if let Err(regression) = check_not_broken(draft, original, &now) {
                    blame.regression(&now, file, regression);
                    return Err(());
                }
            }
        }

        // A goal is fixed by its own remedy, together with those for the errors that it uncovered.
        for (file, problem) in &uncovered {
            if let Some(more) = nested.changed_for.get(&problem.image_and_dependency())
                && let Some(finding) = loaded[file].get(problem)
            {
                for index in blame.uncovering_goals(*file, finding) {
                    paths[index].extend_from_slice(more);
                }
            }
        }
        for (goal, mut paths) in goals.iter().zip(paths) {
            paths.splice(
                0..0,
                goal.applied.map(|remedy| remedy.changes[0].path().clone()),
            );
            let mut seen = HashSet::default();
            paths.retain(|path| seen.insert(path.clone()));
            results
                .changed_for
                .insert(goal.problem.image_and_dependency(), paths);
        }
        Ok(after)
    }

    /// The first regression of each of `files` that has one. A library that `after` has not loaded
    /// by itself is compared in a load that includes it.
    fn regressions(
        &self,
        draft: &Draft,
        files: &[usize],
        before: &Snapshots,
        after: &Snapshots,
    ) -> Vec<(usize, Obstacle)> {
        let mut including = HashMap::default();
        for state in after.values().flat_map(|snapshot| &snapshot.states) {
            including.extend(state.files().iter().map(|path| ((state.arch, path), state)));
        }
        let mut found = Vec::new();
        for &file in files {
            let before = &before[&file];
            let mut where_included = before.states.iter().filter_map(|old| {
                Some(intended_swaps(
                    draft,
                    old,
                    including.get(&(old.arch, &old.subject))?,
                    None,
                ))
            });
            let outcome = match after.get(&file) {
                Some(reloaded) => reloaded.check_no_worse_than(before, draft, None),
                None if where_included.all(|swaps| swaps.is_ok()) => Ok(()),
                // The difference may be due to the including process.
                None => self
                    .load(draft, file)
                    .check_no_worse_than(before, draft, None),
            };
            if let Err(regression) = outcome {
                found.push((file, regression));
            }
        }
        found
    }

    /// Updates `state` after a successful trial, which has `changed` some paths. `after` has the
    /// new state of the goals' files. The other files are loaded again if the changes can affect
    /// them.
    fn accept(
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
    fn reload(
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

    /// Loads each library that the goals lead to by itself, then each library that the remedies for
    /// its errors lead to, and so on. Applies all those remedies. The trial verifies them.
    fn look_ahead(&self, draft: &mut Draft, goals: &[Goal]) {
        let mut pending: Vec<(usize, Arch, Name)> = goals
            .iter()
            .filter_map(|goal| Some((goal.file, goal.problem.arch, goal.library()?.clone())))
            .collect();
        let (mut seen, mut errors) = (HashSet::default(), Vec::new());
        while let Some((file, arch, path)) = pending.pop() {
            if !seen.insert(path.clone()) {
                continue;
            }
            let mut load = self.files[file][0].clone();
            (load.path, load.process.arch, load.process.host) = (path, Some(arch), None);
            load.process.preload.clear();
            let alone = Snapshot::take(draft.machine(), self.constraints.scope, &[load]);
            for (problem, finding) in alone.problems().filter(|(_, finding)| finding.is_error()) {
                if let Some(best) = finding
                    .remedies
                    .first()
                    .filter(|best| best.alternatives.is_empty())
                {
                    pending.extend(best.library.clone().map(|library| (file, arch, library)));
                    errors.push((file, problem, finding.clone()));
                }
            }
        }
        let mut ahead: Vec<Goal> = errors
            .iter()
            .map(|(file, problem, finding)| self.goal(draft, *file, problem, finding))
            .collect();
        apply_batch(draft, self.constraints, &mut ahead);
    }

    fn load(&self, draft: &Draft, file: usize) -> Snapshot {
        Snapshot::take(draft.machine(), self.constraints.scope, self.files[file])
    }

    fn goal<'s>(
        &self,
        draft: &Draft,
        file: usize,
        problem: &ProblemId,
        finding: &'s Finding,
    ) -> Goal<'s> {
        Goal::new(
            draft,
            &self.files[file][0].path,
            file,
            problem.clone(),
            finding,
        )
    }
}

/// The files that have a fixable problem which is not among the `goals`, and has not failed.
fn waiting_files(state: &Snapshots, goals: &[Goal], results: &Results) -> HashSet<usize> {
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

/// The errors that a trial has to fix in turn: the goals' findings in other slices, then new
/// errors.
fn uncovered_errors(before: &Snapshots, after: &Snapshots, goals: &[Goal]) -> Vec<FileProblem> {
    let keys: HashSet<_> = goals
        .iter()
        .map(|goal| (goal.file, &goal.problem.key))
        .collect();
    let mut uncovered = Vec::new();
    for (&file, snapshot) in after {
        let other_slices = snapshot
            .problems()
            .filter(|(one, _)| keys.contains(&(file, &one.key)));
        let errors = other_slices.chain(snapshot.new_errors(&before[&file]));
        uncovered.extend(errors.map(|(problem, _)| (file, problem)));
    }
    uncovered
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

fn cost(snapshots: &Snapshots) -> usize {
    snapshots.values().map(|snapshot| snapshot.cost).sum()
}
