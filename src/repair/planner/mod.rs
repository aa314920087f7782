//! From findings to the smallest changes that loading again shows to cure them.
//!
//! This file goes through the files and sums up. `cure` proves the remedies for one file in turn, and `together` those for
//! many faults at once, as `choice` picks them. `apply` makes them.

mod apply;
mod choice;
mod cure;
#[cfg(test)]
mod tests;
mod together;

use cure::Planner;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use together::Together;

use super::hosts::failing_programs;
use super::room::Room;
use super::snapshot::{Fault, Snapshot, distinct_images};
use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::loader::Machine;
use crate::model::*;

/// A quick plan is for this many files at most.
const MAX_QUICK_FILES: usize = 16;
/// More faults than this are cured together.
const MANY_FAULTS: usize = 16;
/// For curing faults one by one, in the units of `Snapshot::cost`: about a second, and this many times the first loads.
const FREE_WORK: usize = 300_000;
const WORK_FOR_EACH_LOAD: usize = 30;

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
    /// Not every way of packing a tree keeps links.
    pub makes_links: bool,
    /// The findings that are not to be cured.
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

    fn rooms(&self) -> &'static [Room] {
        match self.effort {
            Effort::Full => &Room::ALL,
            Effort::Quick => &Room::ALL[..1],
        }
    }
}

/// An image and one of its dependencies.
type Link = (Option<Name>, Option<Name>);

/// What became of each finding.
#[derive(Default)]
pub struct Results {
    pub obstacles: HashMap<FindingKey, Obstacle>,
    /// For each image and dependency that is cured, the paths whose changes cure it.
    pub changed_for: HashMap<Link, Vec<Name>>,
    /// The faults that are not worth another try.
    given_up: HashSet<Fault>,
}

impl Results {
    fn give_up(&mut self, fault: Fault, obstacle: Obstacle) {
        self.obstacles.entry(fault.key.clone()).or_insert(obstacle);
        self.given_up.insert(fault);
    }

    fn is_open(&self, fault: &Fault, finding: &Finding) -> bool {
        finding.has_remedy() && !self.given_up.contains(fault)
    }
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

    /// What has become of the findings in `before`, by another way than the planner's.
    pub fn between(before: Report, after: Report) -> Self {
        let left: HashSet<FindingKey> = after.findings.iter().map(Finding::key).collect();
        let mut cured = before.findings;
        cured.retain(|finding| {
            finding.severity() != Severity::Note && !left.contains(&finding.key())
        });
        Self {
            cured,
            report: after,
            ..Self::default()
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
        .filter(|finding| finding.severity() != Severity::Note)
        .collect();
    findings.sort_by_key(|finding| finding.weight());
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
    let scope = constraints.scope;
    if !scope.search.is_empty() {
        let loads = files.iter().copied().flatten();
        let takers = failing_programs(draft.machine(), loads, |_, name| scope.excludes(name));
        draft.intent.offer(&scope.search, takers);
    }
    let before = snapshots(draft.machine(), scope, &files);
    let mut results = Results::default();
    let left_alone: HashSet<&FindingKey> = constraints.left_alone.iter().collect();
    let faults = before
        .iter()
        .flat_map(Snapshot::faults)
        .map(|(fault, _)| fault);
    results
        .given_up
        .extend(faults.filter(|fault| left_alone.contains(&fault.key)));
    let outcome = draft.attempt(|draft| {
        let proved = Together::new(constraints, &files, &before).cure_all(draft, &mut results);
        let (roots, states) = proved.unzip();
        let roots = roots.unwrap_or_else(|| (0..files.len()).collect());
        let mut work =
            FREE_WORK + WORK_FOR_EACH_LOAD * before.iter().map(|state| state.cost).sum::<usize>();
        let ((), changed) = draft.observe(|draft| {
            for (&root, state) in roots.iter().zip(states.as_ref().unwrap_or(&before)) {
                if state
                    .faults()
                    .any(|(fault, finding)| results.is_open(&fault, finding))
                {
                    Planner::new(constraints, files[root], &mut results, &mut work)
                        .cure_all(draft, &before[root]);
                }
            }
        });
        if draft.is_empty() {
            return Ok(None);
        }
        // Each change was proved in one process. A library that several share must suit them all.
        let loads: Vec<&[Load]> = roots.iter().map(|&root| files[root]).collect();
        let after = states
            .filter(|_| changed.is_empty())
            .unwrap_or_else(|| snapshots(draft.machine(), constraints.scope, &loads));
        roots
            .iter()
            .zip(&after)
            .try_for_each(|(&root, after)| stays_well(draft, &before[root], after))?;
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

fn stays_well(draft: &Draft, before: &Snapshot, after: &Snapshot) -> Result<(), Obstacle> {
    match after
        .new_faults(before)
        .first()
        .and_then(|fault| after.get(fault))
    {
        Some(finding) if !before.has_error() => {
            Err(Obstacle::Breaks(Box::new(Summary::of(finding))))
        }
        _ => after.no_worse_than(before, draft, None),
    }
}
