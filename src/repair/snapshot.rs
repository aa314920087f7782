//! The findings of some loads at one moment of planning, for comparison with another moment.

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::regression::{LoadState, OutputCopy, intended_swaps};
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Scope, Simulation};
use crate::loader::Machine;
use crate::model::*;

/// Identifies a problem: a finding in one architecture.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProblemId {
    pub arch: Arch,
    pub key: FindingKey,
}

impl ProblemId {
    fn new(arch: Arch, finding: &Finding) -> Self {
        let key = finding.key();
        Self { arch, key }
    }

    pub fn image_and_dependency(&self) -> (Option<Name>, Option<Name>) {
        (self.key.image.clone(), self.key.dependency.clone())
    }
}

/// The findings and the resolved libraries of some loads, such as one for each slice of a file.
#[derive(Default)]
pub struct Snapshot {
    findings: Vec<(Arch, Finding)>,
    /// The index of each problem in `findings`.
    indexes: HashMap<ProblemId, usize>,
    /// One for each load.
    pub states: Vec<LoadState>,
    pub images: Vec<ImageEntry>,
    /// The work of taking the snapshot. One unit is roughly the work of loading one image.
    pub cost: usize,
}

impl Snapshot {
    /// Simulates and diagnoses each of the `loads`.
    pub fn take(machine: &Machine, scope: &Scope, loads: &[Load]) -> Self {
        let mut snapshot = Self::default();
        for load in loads {
            match load.run(machine) {
                Some(graph) => snapshot.add(Simulation::new(machine, &load.process, scope, &graph)),
                None => {
                    let finding = Finding::refusal(Issue::UnreadableAfterEdit, &load.path);
                    let arch = load.process.arch.unwrap_or(Arch::Arm64);
                    snapshot.add_finding(arch, finding);
                    let state = LoadState::of_unreadable(&load.path, arch);
                    snapshot.states.push(state);
                }
            }
        }
        snapshot
    }

    fn add(&mut self, sim: Simulation) {
        let graph = sim.graph;
        for finding in diagnose::findings(sim) {
            self.add_finding(graph.context.arch, finding);
        }
        let attempts = graph.edges.iter().flat_map(|edge| &edge.tried);
        let absences = attempts.flat_map(|attempt| &attempt.after);
        // Relative to loading an image, a failed lookup costs about a quarter, and diagnosing a
        // finding about 16 times as much.
        let searching: usize = absences.map(|absences| absences.weight() / 4).sum();
        self.cost += graph.edges.len() + 16 * self.findings.len() + searching;
        self.states.push(LoadState::of(graph));
        self.images
            .extend(graph.nodes.iter().map(|node| ImageEntry {
                path: node.path.clone(),
                source: node.origin,
            }));
    }

    fn add_finding(&mut self, arch: Arch, finding: Finding) {
        let problem = ProblemId::new(arch, &finding);
        self.indexes.entry(problem).or_insert(self.findings.len());
        self.findings.push((arch, finding));
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().map(|(_, finding)| finding)
    }

    pub fn problems(&self) -> impl Iterator<Item = (ProblemId, &Finding)> {
        self.findings
            .iter()
            .map(|(arch, finding)| (ProblemId::new(*arch, finding), finding))
    }

    pub fn get(&self, problem: &ProblemId) -> Option<&Finding> {
        Some(&self.findings[*self.indexes.get(problem)?].1)
    }

    /// The files that are loaded from disk.
    pub fn files(&self) -> impl Iterator<Item = (Arch, Name)> {
        self.states
            .iter()
            .flat_map(|state| state.files().iter().map(|path| (state.arch, path.clone())))
    }

    /// Whether `matches` holds for a loaded image, or for a path that a remedy would change.
    pub fn involves(&self, matches: impl Fn(&Name) -> bool) -> bool {
        let remedies = self.findings().flat_map(|finding| &finding.remedies);
        let mut changes = remedies.flat_map(|remedy| &remedy.changes);
        self.images.iter().any(|image| matches(&image.path))
            || changes.any(|change| matches(change.path()))
    }

    pub fn has_error(&self) -> bool {
        self.findings().any(Finding::is_error)
    }

    /// The errors that `before` did not have. Symbols that are missing only when called count too.
    pub fn new_errors(&self, before: &Self) -> impl Iterator<Item = (ProblemId, &Finding)> {
        self.problems().filter(|(problem, finding)| {
            is_serious(finding) && !before.get(problem).is_some_and(is_serious)
        })
    }

    /// Fails on the first regression from `before`, which must be a snapshot of the same loads.
    pub fn check_no_worse_than(
        &self,
        before: &Self,
        draft: &Draft,
        copy: OutputCopy,
    ) -> Result<(), Obstacle> {
        for (before, after) in before.states.iter().zip(&self.states) {
            intended_swaps(draft, before, after, copy)?;
        }
        Ok(())
    }
}

fn is_serious(finding: &Finding) -> bool {
    finding.is_error()
        || matches!(
            finding.issue,
            Issue::LazySymbolsMissing(..) | Issue::SymbolsLikelyMissing
        )
}

/// Each image once, in load order.
pub fn distinct_images<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> Vec<ImageEntry> {
    let mut seen = HashSet::default();
    let images = snapshots.into_iter().flat_map(|snapshot| &snapshot.images);
    let first_seen = images.filter(|image| seen.insert(&image.path));
    first_seen.cloned().collect()
}
