//! The planner: chooses a remedy for each finding, and verifies the choice by loading again.
//!
//! A *problem* is a finding in one architecture. A *goal* is a problem together with the remedies
//! that have not been ruled out for it, best first. A *trial* applies one remedy for each goal of a
//! *batch* to the draft, and loads the affected files again. The planner repeats these steps until
//! every problem is fixed or has run out of remedies (`rounds.rs`):
//!
//! 1. Collect a batch: all the open problems, except those whose remedies may be changed by fixing
//!    an earlier one. Those wait for a later round (`batch.rs`).
//! 2. Apply the best remedy of each goal. Remedies for the same file share its header padding, so
//!    they are chosen together (`apply.rs`, `choice.rs`).
//! 3. Load again. A library that is now found may have errors of its own. Fix these *uncovered*
//!    errors by running the same steps recursively (`trial.rs`).
//! 4. Keep the trial if its problems are gone, all uncovered errors are fixed, and no load has
//!    regressed. Otherwise roll it back, rule out the remedies to blame (`blame.rs`), and go back
//!    to step 2. If several goals could be to blame, half of them wait for a later round.
//!    Batches then stay that small, and double again with each trial that succeeds.
//!
//! At the end, a problem that failed before the last successful trial gets one more try.
//!
//! One trial verifies the whole batch, so a thousand missing libraries take a few loads and not a
//! thousand. It loads only the goals' files, although others may share their libraries. If the
//! finished plan harms one of those, the planner starts over, and every trial *watches* that file
//! too. If a header runs out of padding, it also tries a plan in which no problem waits for a later
//! round, so that all edits to a file are chosen together.
//!
//! This file runs the search over all the files and sums up the outcome.

mod apply;
mod batch;
mod blame;
mod choice;
mod reload;
mod rounds;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeSet;

use apply::is_out_of_padding;
use foldhash::{HashMap, HashSet};
use reload::{Snapshots, take_snapshots};
use rounds::{Batching, Planner, Results};

use super::header_space::SpaceSaving;
use super::hosts::failing_programs;
use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::model::*;

/// A quick plan covers only this many files.
const MAX_QUICK_FILES: usize = 16;

/// How hard the planner tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// For the commands that a report suggests: few trials, and no header space is freed.
    Quick,
}

/// What a plan may do, and how hard the planner tries to find one.
#[derive(Clone, Copy)]
pub struct Constraints<'a> {
    pub scope: &'a Scope,
    pub consent: &'a Consent,
    pub effort: Effort,
    /// Whether a remedy may create a symbolic link. Some package formats cannot store one.
    pub makes_links: bool,
    /// The findings that must not be fixed.
    pub left_alone: &'a [FindingKey],
}

impl<'a> Constraints<'a> {
    pub fn new(scope: &'a Scope, consent: &'a Consent) -> Self {
        Self {
            scope,
            consent,
            effort: Effort::Full,
            makes_links: true,
            left_alone: &[],
        }
    }

    /// The ways of freeing header space that may be tried, in order.
    fn space_savings(&self) -> &'static [SpaceSaving] {
        match self.effort {
            Effort::Full => &SpaceSaving::ALL,
            Effort::Quick => &[SpaceSaving::None],
        }
    }
}

/// For the image and dependency of each fixed finding, the paths that were changed to fix it.
type ChangedPaths = HashMap<(Option<Name>, Option<Name>), Vec<Name>>;

/// What a plan achieves.
#[derive(Default)]
pub struct FixOutcome {
    pub fixed: Vec<Finding>,
    /// The findings that remain. Where all remedies failed, a note on the finding says why.
    pub report: Report,
    /// Why each finding with a remedy could not be fixed.
    pub obstacles: HashMap<FindingKey, Obstacle>,
    pub changed_for: ChangedPaths,
    before: Snapshots,
}

impl FixOutcome {
    fn new(before: Snapshots, after: &Snapshots, obstacles: HashMap<FindingKey, Obstacle>) -> Self {
        let mut seen = HashSet::default();
        let mut remaining = unseen_findings(after, &mut seen);
        note_obstacles(&mut remaining, &obstacles);
        Self {
            fixed: unseen_findings(&before, &mut seen),
            report: Report {
                images: distinct_images(after.values().map(|snapshot| &**snapshot)),
                ..Report::of(remaining)
            },
            obstacles,
            changed_for: ChangedPaths::default(),
            before,
        }
    }

    fn planned(before: Snapshots, after: &Snapshots, results: Results) -> Self {
        let mut obstacles = HashMap::default();
        for ((_, problem), obstacle) in results.failed {
            obstacles.entry(problem.key).or_insert(obstacle);
        }
        Self {
            changed_for: results.changed_for,
            ..Self::new(before, after, obstacles)
        }
    }

    fn error_count(&self) -> usize {
        self.report
            .findings
            .iter()
            .filter(|finding| finding.is_error())
            .count()
    }

    /// The outcome of changes that the planner did not choose, from the reports before and after.
    pub fn between(before: Report, after: Report) -> Self {
        let remaining: HashSet<FindingKey> = after.findings.iter().map(Finding::key).collect();
        let mut fixed = before.findings;
        fixed.retain(|finding| {
            finding.severity() != Severity::Note && !remaining.contains(&finding.key())
        });
        Self {
            fixed,
            report: after,
            ..Self::default()
        }
    }

    /// The outcome if the whole plan is dropped because of `obstacle`.
    pub fn abandoned(self, obstacle: &Obstacle) -> Self {
        Self::unchanged(self.before, obstacle)
    }

    fn unchanged(before: Snapshots, obstacle: &Obstacle) -> Self {
        let obstacles = before
            .values()
            .flat_map(|snapshot| snapshot.findings())
            .filter(|finding| finding.has_remedy())
            .map(|finding| (finding.key(), obstacle.clone()))
            .collect();
        Self::new(before.clone(), &before, obstacles)
    }
}

/// Gives each finding that has an obstacle a note that says why it was not fixed.
pub fn note_obstacles(findings: &mut [Finding], obstacles: &HashMap<FindingKey, Obstacle>) {
    for finding in findings {
        if let Some(obstacle) = obstacles.get(&finding.key()) {
            finding.notes.insert(0, Note::NotRepaired(obstacle.clone()));
        }
    }
}

/// Returns the errors and warnings that are not in `seen`, most serious first, and adds them to it.
fn unseen_findings(snapshots: &Snapshots, seen: &mut HashSet<FindingKey>) -> Vec<Finding> {
    let mut findings: Vec<&Finding> = snapshots
        .values()
        .flat_map(|snapshot| snapshot.findings())
        .filter(|finding| finding.severity() != Severity::Note)
        .collect();
    findings.sort_by_key(|finding| finding.weight());
    findings.retain(|finding| seen.insert(finding.key()));
    findings.into_iter().cloned().collect()
}

/// Fixes what can be fixed in `loads`, and leaves the verified changes in `draft`. The loads of one
/// file must be adjacent.
pub fn plan_fixes(draft: &mut Draft, constraints: Constraints, loads: &[Load]) -> FixOutcome {
    let mut files: Vec<&[Load]> = loads.chunk_by(|a, b| a.path == b.path).collect();
    if constraints.effort == Effort::Quick {
        files.truncate(MAX_QUICK_FILES);
    }
    let scope = constraints.scope;
    if !scope.search.is_empty() {
        let loads = files.iter().copied().flatten();
        let failing = failing_programs(draft.machine(), loads, |_, name| scope.excludes(name));
        draft.intent.allow_search_dirs(&scope.search, failing);
    }
    let before = take_snapshots(draft, scope, &files, (0..files.len()).collect());
    let plan =
        |draft: &mut Draft, batching| plan_safely(draft, constraints, &files, &before, batching);
    let first = draft.attempt(|draft| {
        let outcome = plan(draft, Batching::DeferDependent);
        if constraints.effort == Effort::Full && outcome.obstacles.values().any(is_out_of_padding) {
            return Err(outcome.error_count());
        }
        Ok(outcome)
    });
    first.unwrap_or_else(|errors_left| {
        // The early rounds may have used up header padding that a later one needed.
        let second = draft.attempt(|draft| {
            let outcome = plan(draft, Batching::AllAtOnce);
            if outcome.error_count() < errors_left {
                Ok(outcome)
            } else {
                Err(())
            }
        });
        second.unwrap_or_else(|()| plan(draft, Batching::DeferDependent))
    })
}

/// Runs the planner, and starts over until its plan harms none of the `files`.
fn plan_safely(
    draft: &mut Draft,
    constraints: Constraints,
    files: &[&[Load]],
    before: &Snapshots,
    batching: Batching,
) -> FixOutcome {
    let mut watched = BTreeSet::new();
    loop {
        let outcome = draft.attempt(|draft| {
            let mut after = before.clone();
            let mut planner = Planner::new(constraints, files, before, &watched, batching);
            let results = planner.fix_everything(draft, &mut after);
            let broken = broken_files(draft, before, &after);
            if broken.is_empty() {
                Ok((after, results))
            } else {
                Err(broken)
            }
        });
        match outcome {
            Ok((after, results)) => return FixOutcome::planned(before.clone(), &after, results),
            Err(broken) if broken.iter().all(|(file, _)| watched.contains(file)) => {
                let regression = Box::new(broken[0].1.clone());
                return FixOutcome::unchanged(before.clone(), &Obstacle::Together(regression));
            }
            Err(broken) => watched.extend(broken.into_iter().map(|(file, _)| file)),
        }
    }
}

/// The index of each file that is worse off in `after`, with the reason.
fn broken_files(draft: &Draft, before: &Snapshots, after: &Snapshots) -> Vec<(usize, Obstacle)> {
    let mut broken = Vec::new();
    for (&file, snapshot) in after {
        if let Err(obstacle) = check_not_broken(draft, &before[&file], snapshot) {
            broken.push((file, obstacle));
        }
    }
    broken
}

/// Fails if a file that had no error has one in `after`, or if any of its loads has regressed.
fn check_not_broken(draft: &Draft, before: &Snapshot, after: &Snapshot) -> Result<(), Obstacle> {
    if !before.has_error()
        && let Some((_, finding)) = after.new_errors(before).next()
    {
        return Err(Obstacle::Breaks(Box::new(Summary::of(finding))));
    }
    after.check_no_worse_than(before, draft, None)
}
