//! One *trial*: applies a remedy for each *goal* (a problem with the remedies that are left for it),
//! loads the goals' files again, and fixes the errors that this *uncovers* in the libraries that are
//! now found. A `file` is an index into the planner's list of files, and `depth` counts the remedies
//! in a row that have uncovered the goals. The parent module describes the algorithm.

use foldhash::{HashMap, HashSet};

use super::apply::apply_batch;
use super::batch::Goal;
use super::blame::Blame;
use super::check_not_broken;
use super::reload::{Snapshots, cost, waiting_files};
use super::rounds::{FileProblem, Planner, Results};
use crate::model::*;
use crate::repair::Draft;
use crate::repair::regression::intended_swaps;
use crate::repair::snapshot::Snapshot;

/// In a chain of libraries, each remedy uncovers one more error. At this depth of recursion, the
/// planner assumes that the chain goes on, and fixes the rest of it in one trial.
const LOOK_AHEAD_DEPTH: usize = 16;
/// The deepest recursion, that is, the longest chain of errors that uncover one another.
const MAX_DEPTH: usize = 200;

impl Planner<'_> {
    /// Applies a remedy for each goal and verifies them. Removes the goals that have failed or were
    /// deferred. Returns the new state of the goals' files, or `Err` if the trial must be rolled
    /// back.
    pub(super) fn trial(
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
