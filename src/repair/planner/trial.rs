//! One *trial*, which applies some remedies and finds out whether they work.
//!
//! 1. Apply a remedy for each *goal*: a problem with the remedies that are left for it.
//! 2. Load the goals' files again. Their problems must be gone.
//! 3. A library that is now found may have errors of its own. Fix these *uncovered* errors by
//!    running the planner recursively, one [`Level`] down.
//! 4. Check that no load has regressed.
//!
//! If a step fails, [`Blame`] rules out a remedy or *defers* a goal to a later batch, so that the
//! next trial is a different one.

use foldhash::{HashMap, HashSet};

use super::apply::apply_batch;
use super::batch::Goal;
use super::blame::Blame;
use super::reload::{Snapshots, cost, waiting_files};
use super::rounds::{FileProblem, Level, Planner};
use super::{FileIndex, RollBack, check_not_broken};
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
    /// Returns the new state of the goals' files.
    pub(super) fn trial(
        &mut self,
        draft: &mut Draft,
        before: &Snapshots,
        goals: &mut Vec<Goal>,
        level: &mut Level,
    ) -> Result<Snapshots, RollBack> {
        self.apply_remedies(draft, goals, level);
        if goals.is_empty() {
            return Err(RollBack);
        }
        let mut changed_ahead = Vec::new();
        if level.depth == LOOK_AHEAD_DEPTH {
            (_, changed_ahead) = draft.track_changes(|draft| self.look_ahead(draft, goals));
        }

        let mut files: Vec<FileIndex> = goals.iter().map(|goal| goal.file).collect();
        files.dedup();
        let waiting = waiting_files(before, goals, level);
        let reloaded = self.reload(draft, &files, goals, &waiting, &Snapshots::new());
        self.trials_left -= 1;
        self.work_left = self.work_left.saturating_sub(cost(&reloaded));

        let uncovered = uncovered_errors(before, &reloaded, goals);
        let mut blame = Blame::new(goals, before, &reloaded, level);
        blame.check_problems_are_gone()?;
        if !uncovered.is_empty() {
            // Fixing the uncovered errors may bring back a lost library, but not a replaced one.
            for (file, regression) in self.regressions(draft, &files, before, &reloaded) {
                if matches!(regression, Obstacle::ChangesLibrary(_)) {
                    blame.blame_regression(file, regression, &before[&file]);
                }
            }
            blame.check_nothing_blamed()?;
        }

        let (mut after, mut below) = (reloaded.clone(), Level::default());
        below.depth = level.depth + 1;
        self.fix(draft, &mut after, uncovered.clone(), &mut below);
        blame.check_uncovered(&below, &after)?;

        for (file, regression) in self.regressions(draft, &files, before, &after) {
            blame.blame_regression(file, regression, &before[&file]);
        }
        blame.check_nothing_blamed()?;
        if level.depth == 0 {
            self.check_watched_files(draft, &mut blame)?;
        }
        let changed_for = blame.credit(&changed_ahead, &uncovered, &below);
        level.changed_for.extend(changed_for);
        Ok(after)
    }

    /// Step 1. Removes the goals that are deferred or out of remedies, and records the latter.
    fn apply_remedies(&self, draft: &mut Draft, goals: &mut Vec<Goal>, level: &mut Level) {
        goals.retain(|goal| !goal.is_deferred);
        if level.depth > MAX_DEPTH || self.trials_left == 0 || self.work_left == 0 {
            for goal in goals.iter_mut().filter(|goal| !goal.remedies.is_empty()) {
                goal.fail(Obstacle::SearchTooLong);
            }
        }
        apply_batch(draft, self.constraints, goals);
        // `apply_batch` may have deferred more.
        goals.retain(|goal| !goal.is_deferred);
        for goal in goals.extract_if(.., |goal| goal.remedies.is_empty()) {
            let cause = goal.finding.causes.first().cloned().map(Box::new);
            let obstacle = goal.obstacle.unwrap_or(Obstacle::NoRemedy(cause));
            level.failed.push(((goal.file, goal.problem), obstacle));
        }
    }

    fn check_watched_files(&mut self, draft: &Draft, blame: &mut Blame) -> Result<(), RollBack> {
        for (&file, original) in self.watched {
            let now = self.load(draft, file);
            self.work_left = self.work_left.saturating_sub(now.cost);
            if let Err(regression) = check_not_broken(draft, original, &now) {
                blame.blame_regression(file, regression, &now);
                return Err(RollBack);
            }
        }
        Ok(())
    }

    /// The first regression of each of `files` that has one.
    fn regressions(
        &self,
        draft: &Draft,
        files: &[FileIndex],
        before: &Snapshots,
        after: &Snapshots,
    ) -> Vec<(FileIndex, Obstacle)> {
        let mut load_by_image = HashMap::default();
        for load in after.values().flat_map(|snapshot| &snapshot.states) {
            load_by_image.extend(load.files().iter().map(|path| ((load.arch, path), load)));
        }
        let mut regressions = Vec::new();
        for &file in files {
            let before = &before[&file];
            let outcome = if let Some(reloaded) = after.get(&file) {
                reloaded.check_no_worse_than(before, draft, None)
            } else {
                // The file is a library that was loaded only through its clients, so compare it
                // there. A difference may be due to the client, so then load it by itself.
                let differs = before.states.iter().any(|old| {
                    let client = load_by_image.get(&(old.arch, &old.subject));
                    client.is_some_and(|new| intended_swaps(draft, old, new, None).is_err())
                });
                if !differs {
                    continue;
                }
                let alone = self.load(draft, file);
                alone.check_no_worse_than(before, draft, None)
            };
            regressions.extend(outcome.err().map(|regression| (file, regression)));
        }
        regressions
    }

    /// Loads each library that the goals lead to by itself, then each library that the remedies for
    /// its errors lead to, and so on. Applies all those remedies. The trial verifies them.
    fn look_ahead(&self, draft: &mut Draft, goals: &[Goal]) {
        let start = |goal: &Goal| Some((goal.file, goal.problem.arch, goal.library()?.clone()));
        let mut pending = Vec::from_iter(goals.iter().filter_map(start));
        let (mut seen, mut errors) = (HashSet::default(), Vec::new());
        while let Some((file, arch, library)) = pending.pop() {
            if !seen.insert(library.clone()) {
                continue;
            }
            // The environment is that of the goal's file, but nothing else is in the process.
            let mut load = self.files[file][0].clone();
            (load.path, load.process.arch, load.process.host) = (library, Some(arch), None);
            load.process.preload.clear();
            let alone = Snapshot::take(draft.machine(), self.constraints.scope, &[load]);
            for (problem, finding) in alone.problems().filter(|(_, finding)| finding.is_error()) {
                if let Some(best) = finding.remedies.first()
                    && best.alternatives.is_empty()
                {
                    pending.extend(best.library.clone().map(|next| (file, arch, next)));
                    errors.push((file, problem, finding.clone()));
                }
            }
        }
        let mut ahead = Vec::new();
        for (file, problem, finding) in &errors {
            ahead.push(Goal::new(draft, self.files, *file, problem, finding));
        }
        apply_batch(draft, self.constraints, &mut ahead);
    }
}

/// What step 3 has to fix: the goals' own findings in other slices, then the new errors.
fn uncovered_errors(before: &Snapshots, after: &Snapshots, goals: &[Goal]) -> Vec<FileProblem> {
    let goal_keys = HashSet::from_iter(goals.iter().map(|goal| (goal.file, &goal.problem.key)));
    let mut uncovered = Vec::new();
    for (&file, snapshot) in after {
        let problems = snapshot.problems();
        let other_slices = problems.filter(|(id, _)| goal_keys.contains(&(file, &id.key)));
        let errors = other_slices.chain(snapshot.new_errors(&before[&file]));
        uncovered.extend(errors.map(|(problem, _)| (file, problem)));
    }
    uncovered
}
