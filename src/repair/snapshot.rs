//! The findings of some simulated loads at one moment of planning.
//!
//! A repair takes a [`Snapshot`] before and after it changes its draft, and compares the two to see
//! which problems are gone, which errors are new, and whether a load has regressed.

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::regression::{LoadState, OutputCopy, intended_swaps};
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Scope, Simulation};
use crate::loader::Machine;
use crate::model::*;

/// In the units of [`Snapshot::cost`], the work of diagnosing one finding.
const COST_PER_FINDING: usize = 16;
/// This many lookups of a path that does not exist cost one unit.
const FAILED_LOOKUPS_PER_UNIT: usize = 4;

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

    /// What a finding is about, whatever its code and architecture.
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
    /// For each load, which library each dependency resolved to.
    pub states: Vec<LoadState>,
    pub images: Vec<ImageEntry>,
    /// The work of taking the snapshot. One unit is roughly the work of loading one image.
    pub cost: usize,
}

impl Snapshot {
    pub fn take(machine: &Machine, scope: &Scope, loads: &[Load]) -> Self {
        let mut snapshot = Self::default();
        for load in loads {
            if let Some(graph) = load.run(machine) {
                snapshot.add_load(Simulation::new(machine, &load.process, scope, &graph));
            } else {
                // A problem needs an architecture, and any will do for an unreadable file.
                let arch = load.process.arch.unwrap_or(Arch::Arm64);
                let finding = Finding::refusal(Issue::UnreadableAfterEdit, &load.path);
                snapshot.add_finding(arch, finding);
                let state = LoadState::of_unreadable(&load.path, arch);
                snapshot.states.push(state);
            }
        }
        snapshot
    }

    fn add_load(&mut self, sim: Simulation) {
        let graph = sim.graph;
        for finding in diagnose::findings(sim) {
            self.add_finding(graph.context.arch, finding);
        }
        let attempts = graph.edges.iter().flat_map(|edge| &edge.tried);
        // A long rpath list records whole runs of missing paths, and not an attempt for each.
        let missing_runs = attempts.flat_map(|attempt| &attempt.after);
        let lookups = missing_runs.map(|run| run.weight() / FAILED_LOOKUPS_PER_UNIT);
        self.cost += graph.edges.len() + lookups.sum::<usize>();
        self.cost += COST_PER_FINDING * self.findings.len();
        self.states.push(LoadState::of(graph));
        for node in &graph.nodes {
            let (path, source) = (node.path.clone(), node.origin);
            self.images.push(ImageEntry { path, source });
        }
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
        let findings = self.findings.iter();
        findings.map(|(arch, finding)| (ProblemId::new(*arch, finding), finding))
    }

    pub fn get(&self, problem: &ProblemId) -> Option<&Finding> {
        Some(&self.findings[*self.indexes.get(problem)?].1)
    }

    /// The files that are loaded from disk.
    pub fn files(&self) -> impl Iterator<Item = (Arch, Name)> {
        let states = self.states.iter();
        states.flat_map(|state| state.files().iter().map(|path| (state.arch, path.clone())))
    }

    /// Whether any of the loads includes the file at `path`.
    pub fn loads(&self, path: &Name) -> bool {
        self.states.iter().any(|state| state.loads(path))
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

    /// The errors and likely crashes that `before` did not have.
    pub fn new_errors(&self, before: &Self) -> impl Iterator<Item = (ProblemId, &Finding)> {
        self.problems().filter(|(problem, finding)| {
            is_error_or_crash(finding) && !before.get(problem).is_some_and(is_error_or_crash)
        })
    }

    /// Fails on the first regression from `before`, which must be a snapshot of the same loads.
    /// A library that `draft` replaces on purpose is no regression.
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

/// A lazily bound symbol that is missing lets the program start, and crashes it when called.
fn is_error_or_crash(finding: &Finding) -> bool {
    use Issue::{LazySymbolsMissing, SymbolsLikelyMissing};
    finding.is_error() || matches!(finding.issue, LazySymbolsMissing(..) | SymbolsLikelyMissing)
}

/// Each image once, in load order.
pub fn distinct_images<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> Vec<ImageEntry> {
    let mut seen = HashSet::default();
    let images = snapshots.into_iter().flat_map(|snapshot| &snapshot.images);
    let first_seen = images.filter(|image| seen.insert(&image.path));
    first_seen.cloned().collect()
}
