//! From findings to the smallest changes that loading again shows to cure them.
//!
//! This file goes through the files and sums up. `cure` proves the remedies for one file, and `room` makes room for
//! them in a full header.

mod cure;
mod room;
#[cfg(test)]
mod tests;

use cure::Planner;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::loader::Machine;
use crate::model::*;

/// A quick plan is for this many files at most.
const MAX_QUICK_FILES: usize = 16;

/// How hard the planner tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// For advice beside a report: few loads, and no room is made in a header.
    Quick,
}

/// What a plan may do, and how hard it is looked for.
#[derive(Clone, Copy)]
pub struct Constraints<'a> {
    pub scope: &'a Scope,
    pub consent: &'a Consent,
    pub effort: Effort,
}

impl Constraints<'_> {
    /// The folders whose libraries may take the place of others.
    fn preferred(&self) -> &[Name] {
        if self.consent.portable {
            &self.scope.trees
        } else {
            &[]
        }
    }
}

/// What became of each finding.
#[derive(Default)]
pub struct Results {
    pub obstacles: HashMap<FindingKey, Obstacle>,
    /// For each image and dependency that is cured, the paths whose changes cure it.
    pub changed_for: HashMap<(Option<Name>, Option<Name>), Vec<Name>>,
}

#[derive(Default)]
pub struct Cures {
    pub cured: Vec<Finding>,
    /// The state that the plan leads to. A finding that a remedy failed on says why in its notes.
    pub report: Report,
    pub results: Results,
    before: Vec<Snapshot>,
}

impl Cures {
    fn new(before: Vec<Snapshot>, after: Option<&[Snapshot]>, results: Results) -> Self {
        let after = after.unwrap_or(&before);
        let mut seen = HashSet::default();
        let mut findings = unseen_findings(after, &mut seen);
        for finding in &mut findings {
            if let Some(obstacle) = results.obstacles.get(&finding.key()) {
                finding.notes.insert(0, Note::NotRepaired(obstacle.clone()));
            }
        }
        let report = Report {
            images: distinct_images(after),
            ..Report::of(findings)
        };
        Self {
            cured: unseen_findings(&before, &mut seen),
            report,
            results,
            before,
        }
    }

    /// The outcome once the whole plan has been dropped.
    pub fn abandoned(self, why: &Obstacle) -> Self {
        let curable = self
            .before
            .iter()
            .flat_map(Snapshot::findings)
            .filter(|finding| finding.has_remedy());
        let obstacles = curable
            .map(|finding| (finding.key(), why.clone()))
            .collect();
        Self::new(
            self.before,
            None,
            Results {
                obstacles,
                ..Results::default()
            },
        )
    }
}

/// The errors and warnings that are not among those `seen`, each once.
fn unseen_findings(snapshots: &[Snapshot], seen: &mut HashSet<FindingKey>) -> Vec<Finding> {
    let mut findings: Vec<&Finding> = snapshots
        .iter()
        .flat_map(Snapshot::findings)
        .filter(|finding| finding.severity != Severity::Note)
        .collect();
    findings.sort_by_key(|finding| finding.severity);
    findings
        .into_iter()
        .filter(|finding| seen.insert(finding.key()))
        .cloned()
        .collect()
}

/// Leaves the proved changes in `draft`. The loads of one file must be next to each other.
pub fn cure(draft: &mut Draft, constraints: Constraints, loads: &[Load]) -> Cures {
    let most_files = if constraints.effort == Effort::Quick {
        MAX_QUICK_FILES
    } else {
        usize::MAX
    };
    let files: Vec<&[Load]> = loads
        .chunk_by(|a, b| a.path == b.path)
        .take(most_files)
        .collect();
    let before = snapshots(draft.machine(), constraints.scope, &files);
    let mut results = Results::default();
    let outcome = draft.attempt(|draft| {
        for (loads, _) in files
            .iter()
            .zip(&before)
            .filter(|(_, state)| state.findings().any(Finding::has_remedy))
        {
            Planner::new(constraints, loads).cure_all(draft, &mut results);
        }
        if draft.is_empty() {
            return Ok(None);
        }
        // Each change was proved in one process. A library that several share must suit them all.
        let after = snapshots(draft.machine(), constraints.scope, &files);
        before
            .iter()
            .zip(&after)
            .try_for_each(|(before, after)| stays_well(before, after, constraints))?;
        Ok(Some(after))
    });
    match outcome {
        Ok(after) => Cures::new(before, after.as_deref(), results),
        Err(harm) => Cures {
            before,
            ..Cures::default()
        }
        .abandoned(&Obstacle::Together(Box::new(harm))),
    }
}

fn snapshots(machine: &Machine, scope: &Scope, files: &[&[Load]]) -> Vec<Snapshot> {
    match files {
        // One file is not worth starting threads for.
        [loads] => vec![Snapshot::take(machine, scope, loads)],
        _ => files
            .par_iter()
            .map(|loads| Snapshot::take(machine, scope, loads))
            .collect(),
    }
}

fn stays_well(
    before: &Snapshot,
    after: &Snapshot,
    constraints: Constraints,
) -> Result<(), Obstacle> {
    match after
        .new_faults(before)
        .first()
        .and_then(|fault| after.get(fault))
    {
        Some(finding) if !before.has_error() => {
            Err(Obstacle::Breaks(Box::new(Summary::of(finding))))
        }
        _ => after.keeps_bindings_of(before, constraints.preferred()),
    }
}
