//! The state of some loads over the overlay, and whether a change made it better or worse.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::regression::{LoadState, Moved, intended_swaps};
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Scope, Simulation};
use crate::loader::Machine;
use crate::model::*;

/// A finding in one architecture.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    pub arch: Arch,
    pub key: FindingKey,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    findings: Vec<(Arch, Finding)>,
    places: HashMap<Fault, usize>,
    /// One for each load.
    pub states: Vec<Arc<LoadState>>,
    pub images: Vec<ImageEntry>,
    /// The work that it took, in units of about one loaded image.
    pub cost: usize,
}

impl Snapshot {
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
                    snapshot.states.push(Arc::new(state));
                }
            }
        }
        snapshot
    }

    fn add(&mut self, sim: Simulation) {
        let (graph, arch) = (sim.graph, sim.graph.context.arch);
        diagnose::findings(sim)
            .into_iter()
            .for_each(|finding| self.add_finding(arch, finding));
        let passed = graph
            .edges
            .iter()
            .flat_map(|edge| &edge.tried)
            .flat_map(|attempt| &attempt.after);
        self.cost += graph.edges.len()
            + 16 * self.findings.len()
            + passed.map(|absences| absences.weight() / 4).sum::<usize>();
        self.states.push(Arc::new(LoadState::of(graph)));
        self.images
            .extend(graph.nodes.iter().map(|node| ImageEntry {
                path: node.path.clone(),
                source: node.origin,
            }));
    }

    fn add_finding(&mut self, arch: Arch, finding: Finding) {
        self.places
            .entry(Fault {
                arch,
                key: finding.key(),
            })
            .or_insert(self.findings.len());
        self.findings.push((arch, finding));
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().map(|(_, finding)| finding)
    }

    pub fn faults(&self) -> impl Iterator<Item = (Fault, &Finding)> {
        self.findings.iter().map(|(arch, finding)| {
            (
                Fault {
                    arch: *arch,
                    key: finding.key(),
                },
                finding,
            )
        })
    }

    pub fn get(&self, fault: &Fault) -> Option<&Finding> {
        self.places.get(fault).map(|&place| &self.findings[place].1)
    }

    /// The files that it loads.
    pub fn files(&self) -> impl Iterator<Item = (Arch, Name)> {
        self.states
            .iter()
            .flat_map(|state| state.files().iter().map(|path| (state.arch, path.clone())))
    }

    /// Whether a file is loaded, or is one that a remedy would change.
    pub fn involves(&self, is_meant: impl Fn(&Name) -> bool) -> bool {
        let remedies = self.findings().flat_map(|finding| &finding.remedies);
        let changed = remedies
            .flat_map(|remedy| &remedy.changes)
            .map(Change::path);
        self.images
            .iter()
            .map(|image| &image.path)
            .chain(changed)
            .any(is_meant)
    }

    pub fn has_error(&self) -> bool {
        self.findings().any(Finding::is_error)
    }

    /// The grave findings that `before` did not have.
    pub fn new_faults(&self, before: &Self) -> Vec<Fault> {
        let grave = self
            .faults()
            .filter(|(_, finding)| is_grave(finding))
            .map(|(fault, _)| fault);
        grave
            .filter(|fault| !before.get(fault).is_some_and(is_grave))
            .collect()
    }

    /// Fails on the first regression from `before`, which is of the same loads.
    pub fn no_worse_than(&self, before: &Self, draft: &Draft, copy: Moved) -> Result<(), Obstacle> {
        (before.states.iter().zip(&self.states))
            .try_for_each(|(before, after)| intended_swaps(draft, before, after, copy).map(drop))
    }
}

/// A symbol that is missing only at its call counts too.
fn is_grave(finding: &Finding) -> bool {
    finding.is_error()
        || matches!(
            finding.issue,
            Issue::LazySymbolsMissing(..) | Issue::SymbolsLikelyMissing
        )
}

/// Each image once, in load order.
pub fn distinct_images(snapshots: &[Snapshot]) -> Vec<ImageEntry> {
    let mut seen = HashSet::default();
    snapshots
        .iter()
        .flat_map(|snapshot| &snapshot.images)
        .filter(|image| seen.insert(&image.path))
        .cloned()
        .collect()
}
