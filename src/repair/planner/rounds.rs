//! The planner's rounds. A *goal* is a problem with the remedies that are left for it. A *round*
//! repeats trials (`trial.rs`) on one batch of goals until a trial succeeds or no goal is left. The
//! parent module describes the algorithm.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::batch::{Goal, defer_dependent};
use super::reload::{Snapshots, cost};
use super::{ChangedPaths, Constraints, Effort};
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::snapshot::ProblemId;

/// Each round costs a load, so after this many a batch also takes goals that depend on each other.
const MAX_DEFERRING_ROUNDS: usize = 8;
/// The trials that one round of a full plan may take, including recursion.
const MAX_TRIALS: usize = 2_000;
/// The trials that a quick plan may take for each file.
const MAX_QUICK_TRIALS: usize = 64;
/// The budget for all trials, in the units of `Snapshot::cost`: about a second, plus a multiple of
/// the cost of loading every file once.
const BASE_WORK: usize = 300_000;
const WORK_PER_LOAD: usize = 30;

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
    pub(super) constraints: Constraints<'a>,
    /// The loads of each file, such as one for each slice. A remedy must work in all of them.
    pub(super) files: &'a [&'a [Load]],
    /// The files that no trial may harm although they have no goal in it, as they were at the start.
    pub(super) watched: Snapshots,
    batching: Batching,
    pub(super) work_left: usize,
    pub(super) trials_left: usize,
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
    pub(super) fn fix(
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

    pub(super) fn goal<'s>(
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
