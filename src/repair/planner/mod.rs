//! The planner: chooses a remedy for each finding, and verifies the choice by loading again.
//!
//! A *problem* is a finding in one architecture. A *goal* is a problem together with the remedies
//! that have not been ruled out for it, best first. A *trial* applies one remedy for each goal of a
//! *batch* to the draft, and loads the affected files again. The planner repeats these steps until
//! every problem is fixed or has run out of remedies (`rounds.rs`):
//!
//! 1. Collect a batch: all the open problems, except those whose remedies may be changed by fixing
//!    an earlier one. Those wait for a later round (`batch.rs`).
//! 2. Apply the best remedy of each goal (`apply.rs`, `choice.rs`).
//! 3. Load again. A library that is now found may have errors of its own. Fix these *uncovered*
//!    errors by running the same steps recursively (`trial.rs`).
//! 4. Keep the trial if its problems are gone, all uncovered errors are fixed, and no load has
//!    regressed. Otherwise roll it back, rule out the remedies to blame (`blame.rs`), and go back
//!    to step 2.
//!
//! One trial verifies the whole batch, so a thousand missing libraries take a few loads and not a
//! thousand. This file runs that search, and starts it over in two cases:
//!
//! - A trial loads only its goals' files, although others may share their libraries. If the plan
//!   harms one of those, every trial of the next search *watches* (also loads) that file.
//! - If a header runs out of padding, a second search lets no problem wait for a later round, so
//!   that all edits to a file are chosen together. The plan that leaves fewer errors wins.

mod apply;
mod batch;
mod blame;
mod choice;
mod outcome;
mod reload;
mod rounds;
#[cfg(test)]
mod tests;
mod trial;

use apply::is_out_of_padding;
pub use outcome::{FixOutcome, note_obstacles};
use reload::{Snapshots, take_snapshots};
use rounds::{Batching, Planner};

use super::hosts::failing_programs;
use super::snapshot::Snapshot;
use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::model::*;

/// A quick plan covers only this many files.
const MAX_QUICK_FILES: usize = 16;

/// A position in the list of files to fix. Each entry holds the loads of one file.
type FileIndex = usize;

/// The error of a step whose changes to the draft must be undone.
struct RollBack;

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
}

/// Fixes what can be fixed in `loads`, and leaves the verified changes in `draft`. The loads of one
/// file must be adjacent.
pub fn plan_fixes(draft: &mut Draft, constraints: Constraints, loads: &[Load]) -> FixOutcome {
    let mut files: Vec<&[Load]> = loads.chunk_by(|a, b| a.path == b.path).collect();
    if constraints.effort == Effort::Quick {
        files.truncate(MAX_QUICK_FILES);
    }
    let scope = constraints.scope;
    // Only a program that does not start today may prefer `--search` libraries to the system's.
    if !scope.search.is_empty() {
        let loads = files.iter().copied().flatten();
        let failing = failing_programs(draft.machine(), loads, |_, name| scope.excludes(name));
        draft.intent.allow_search_dirs(&scope.search, failing);
    }
    let before = take_snapshots(draft, scope, &files, (0..files.len()).collect());
    let plan = |draft: &mut Draft, batching| {
        plan_without_harm(draft, constraints, &files, &before, batching)
    };
    // `attempt` rolls a plan back on `Err`.
    let in_rounds = draft.attempt(|draft| {
        let outcome = plan(draft, Batching::DeferDependent);
        if constraints.effort == Effort::Full && outcome.obstacles.values().any(is_out_of_padding) {
            return Err(outcome.error_count());
        }
        Ok(outcome)
    });
    let errors_in_rounds = match in_rounds {
        Ok(outcome) => return outcome,
        Err(error_count) => error_count,
    };
    // The early rounds may have used up header padding that a later one needed.
    let at_once = draft.attempt(|draft| match plan(draft, Batching::AllAtOnce) {
        outcome if outcome.error_count() < errors_in_rounds => Ok(outcome),
        _ => Err(RollBack),
    });
    at_once.unwrap_or_else(|RollBack| plan(draft, Batching::DeferDependent))
}

/// Runs the search, and starts over with more files watched until its plan harms none of them.
fn plan_without_harm(
    draft: &mut Draft,
    constraints: Constraints,
    files: &[&[Load]],
    before: &Snapshots,
    batching: Batching,
) -> FixOutcome {
    let mut watched = Snapshots::new();
    loop {
        let attempt = draft.attempt(|draft| {
            let mut after = before.clone();
            let mut planner = Planner::new(constraints, files, before, &watched, batching);
            let top_level = planner.fix_everything(draft, &mut after);
            let mut broken = Vec::new();
            for (file, snapshot) in &after {
                if let Err(regression) = check_not_broken(draft, &before[file], snapshot) {
                    broken.push((*file, regression));
                }
            }
            if !broken.is_empty() {
                return Err(broken);
            }
            Ok(FixOutcome::planned(before.clone(), &after, top_level))
        });
        let broken = match attempt {
            Ok(outcome) => return outcome,
            Err(broken) => broken,
        };
        // Each trial left these files unharmed, so the harm comes from the changes taken together.
        if broken.iter().all(|(file, _)| watched.contains_key(file)) {
            let (_, regression) = &broken[0];
            let obstacle = Obstacle::Together(Box::new(regression.clone()));
            return FixOutcome::unchanged(before.clone(), &obstacle);
        }
        watched.extend(broken.iter().map(|(file, _)| (*file, before[file].clone())));
    }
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
