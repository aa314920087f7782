//! The planner's outer loop, which takes problems and fixes as many as it can, in rounds.
//!
//! A *problem* is a finding in one architecture, and a *goal* is a problem with the remedies that
//! are left for it. A *trial* (`trial.rs`) applies a remedy for each goal of a batch and verifies
//! them. A *round* repeats trials on one batch until a trial succeeds or no goal is left. A goal
//! that is *deferred* leaves its batch, and its problem stays open for a later round.

use foldhash::HashSet;

use super::batch::{Goal, defer_dependent};
use super::outcome::ChangedPaths;
use super::reload::{Snapshots, cost, finding_in};
use super::{Constraints, Effort, FileIndex};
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
const WORK_IN_FULL_LOADS: usize = 30;

pub type FileProblem = (FileIndex, ProblemId);

/// One level of the recursion, and its results so far. The top level fixes the user's problems. A
/// library that a remedy leads to may have errors of its own, which the next level fixes.
#[derive(Default)]
pub struct Level {
    /// 0 for the top level.
    pub depth: usize,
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
    /// The files that every top-level trial must leave unharmed, as they were at the start.
    pub(super) watched: &'a Snapshots,
    batching: Batching,
    pub(super) work_left: usize,
    pub(super) trials_left: usize,
}

impl<'a> Planner<'a> {
    pub fn new(
        constraints: Constraints<'a>,
        files: &'a [&'a [Load]],
        before: &Snapshots,
        watched: &'a Snapshots,
        batching: Batching,
    ) -> Self {
        Self {
            constraints,
            files,
            watched,
            batching,
            work_left: BASE_WORK + WORK_IN_FULL_LOADS * cost(before),
            trials_left: MAX_QUICK_TRIALS * files.len(),
        }
    }

    /// Tries each problem that has a remedy, including the warnings that appear on the way.
    pub fn fix_everything(&mut self, draft: &mut Draft, state: &mut Snapshots) -> Level {
        let left_alone: HashSet<&FindingKey> = self.constraints.left_alone.iter().collect();
        let (mut top_level, mut seen) = (Level::default(), HashSet::default());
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
                return top_level;
            }
            self.fix(draft, state, open, &mut top_level);
        }
    }

    /// Runs rounds until each of the `open` problems is gone or has failed. Updates `state`.
    pub(super) fn fix(
        &mut self,
        draft: &mut Draft,
        state: &mut Snapshots,
        mut open: Vec<FileProblem>,
        level: &mut Level,
    ) {
        let is_top_level = level.depth == 0;
        let (mut failures_before_last_success, mut has_retried) = (0, false);
        let mut batch_limit = usize::MAX;
        for round in 0.. {
            // At the end, a problem that failed before the last success gets one more try. That
            // success may have removed its obstacle, for example by adding an inherited rpath.
            if is_top_level && open.is_empty() && !has_retried {
                has_retried = true;
                let failures = level.failed.drain(..failures_before_last_success);
                open.extend(failures.map(|(problem, _)| problem));
            }
            if is_top_level && self.constraints.effort == Effort::Full {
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
            let earlier_failures = level.failed.len();
            self.run_round(draft, state, &mut goals, &mut batch_limit, level);
            if !goals.is_empty() {
                failures_before_last_success = earlier_failures;
            }
            let failed = Vec::from_iter(level.failed[earlier_failures..].iter().map(|(it, _)| it));
            // One unfixable error dooms the trial of the level above, so stop. But an error that
            // never had a remedy may still disappear when others are fixed.
            let mut unfixed = failed.iter().filter_map(|it| finding_in(state, it));
            if !is_top_level && unfixed.any(Finding::has_remedy) {
                return;
            }
            let fixed = goals.iter().map(|goal| (goal.file, goal.problem.clone()));
            let done: HashSet<FileProblem> = fixed.chain(failed.into_iter().cloned()).collect();
            open.retain(|problem| finding_in(state, problem).is_some() && !done.contains(problem));
        }
    }

    /// Repeats trials until one succeeds. Leaves only the goals that it fixed, if any, and adjusts
    /// `batch_limit` for the next round.
    fn run_round(
        &mut self,
        draft: &mut Draft,
        state: &mut Snapshots,
        goals: &mut Vec<Goal>,
        batch_limit: &mut usize,
        level: &mut Level,
    ) {
        while !goals.is_empty() {
            let (outcome, changed) = draft.track_changes(|draft| {
                draft.attempt(|draft| self.trial(draft, state, goals, level))
            });
            if let Ok(after) = outcome {
                self.accept(draft, state, after, goals, &changed, level);
                *batch_limit = batch_limit.saturating_mul(2);
                return;
            }
            // With no single goal to blame, the trial has deferred some. Later batches start small
            // too, or each failing goal would have to be searched for among all the others again.
            if goals.iter().any(|goal| goal.is_deferred) {
                *batch_limit = goals.iter().filter(|goal| !goal.is_deferred).count().max(1);
            }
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
        for entry @ (file, problem) in open {
            if let Some(finding) = finding_in(state, entry)
                && seen.insert((file, &problem.key))
            {
                let mut goal = Goal::new(draft, self.files, *file, problem, finding);
                // Sparing a watched file must not overrule the user's choice of a build.
                if !self.watched.is_empty() {
                    goal.keep_choice_in(&self.constraints.scope.search);
                }
                if goals.len() >= limit && !goal.has_same_remedy(&goals[goals.len() - 1]) {
                    break;
                }
                goals.push(goal);
            }
        }
        goals
    }
}
