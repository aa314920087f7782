//! Sums up a plan: which findings it fixes, which remain, and the *obstacle* that kept each of
//! those from being fixed.

use foldhash::{HashMap, HashSet};

use super::reload::Snapshots;
use super::rounds::Level;
use crate::model::*;
use crate::repair::snapshot::distinct_images;

/// For the image and dependency of each fixed finding, the paths that were changed to fix it.
pub type ChangedPaths = HashMap<(Option<Name>, Option<Name>), Vec<Name>>;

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
        let mut report = Report::of(remaining);
        report.images = distinct_images(after.values().map(|snapshot| &**snapshot));
        Self {
            // What was there before, and is not among the remaining findings.
            fixed: unseen_findings(&before, &mut seen),
            report,
            obstacles,
            changed_for: ChangedPaths::default(),
            before,
        }
    }

    /// The outcome of a search. A finding that failed more than once gets its first obstacle.
    pub(super) fn planned(before: Snapshots, after: &Snapshots, top_level: Level) -> Self {
        let mut obstacles = HashMap::default();
        for ((_, problem), obstacle) in top_level.failed {
            obstacles.entry(problem.key).or_insert(obstacle);
        }
        let mut outcome = Self::new(before, after, obstacles);
        outcome.changed_for = top_level.changed_for;
        outcome
    }

    pub(super) fn error_count(&self) -> usize {
        let findings = self.report.findings.iter();
        findings.filter(|finding| finding.is_error()).count()
    }

    /// The outcome of changes that the planner did not choose, from the reports before and after.
    pub fn between(before: Report, after: Report) -> Self {
        let remaining: HashSet<FindingKey> = after.findings.iter().map(Finding::key).collect();
        let mut fixed = before.findings;
        fixed.retain(|it| it.severity() != Severity::Note && !remaining.contains(&it.key()));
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

    pub(super) fn unchanged(before: Snapshots, obstacle: &Obstacle) -> Self {
        let fixable = findings_of(&before).filter(|finding| finding.has_remedy());
        let obstacles = fixable.map(|it| (it.key(), obstacle.clone())).collect();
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

fn findings_of(snapshots: &Snapshots) -> impl Iterator<Item = &Finding> {
    snapshots.values().flat_map(|snapshot| snapshot.findings())
}

/// Returns the errors and warnings that are not in `seen`, most serious first, and adds them to it.
fn unseen_findings(snapshots: &Snapshots, seen: &mut HashSet<FindingKey>) -> Vec<Finding> {
    let mut findings: Vec<&Finding> = findings_of(snapshots).collect();
    findings.retain(|finding| finding.severity() != Severity::Note);
    findings.sort_by_key(|finding| finding.weight());
    findings.retain(|finding| seen.insert(finding.key()));
    findings.into_iter().cloned().collect()
}
