//! The state of some loads over the overlay, and whether a change made it better or worse.

use foldhash::{HashMap, HashSet};

use crate::diagnose::audit::Load;
use crate::diagnose::{self, Scope, Simulation};
use crate::loader::Machine;
use crate::model::elf::ObjectionKind;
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
    /// For each architecture, client and dependency, the library's real path.
    pub bindings: HashMap<(Arch, Name, Name), Name>,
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
                    let finding = Finding::error(Issue::UnreadableAfterEdit, &load.path);
                    snapshot.add_finding(load.process.arch.unwrap_or(Arch::Arm64), finding);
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
        // Without its interpreter a program gets no library at all.
        let has_loader = !graph
            .objections
            .iter()
            .any(|objection| matches!(objection.kind, ObjectionKind::Interpreter { .. }));
        for edge in graph
            .edges
            .iter()
            .filter(|edge| has_loader && edge.purpose == Purpose::Link)
        {
            if let Some((client, library)) = edge.client.zip(edge.resolved) {
                let [client, library] =
                    [client, library].map(|node| graph.nodes[node].path.clone());
                self.bindings
                    .insert((arch, client, edge.dependency.name.clone()), library);
            }
        }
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

    /// What the dependencies of several loads resolve to, and nothing else.
    pub fn bindings_of(all: &[Self]) -> Self {
        let bindings = all.iter().flat_map(|one| one.bindings.clone()).collect();
        Self {
            bindings,
            ..Self::default()
        }
    }

    /// The libraries that its dependencies resolve to.
    pub fn libraries(&self) -> impl Iterator<Item = (Arch, Name)> {
        self.bindings
            .iter()
            .map(|((arch, ..), library)| (*arch, library.clone()))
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

    /// Fails if a dependency resolved in `before`, and now resolves to another file. A library in one of the
    /// `preferred` folders may take the place of one from elsewhere.
    pub fn keeps_bindings_of(&self, before: &Self, preferred: &[Name]) -> Result<(), Obstacle> {
        let changed = before.bindings.iter().filter_map(|(key, old)| {
            Some((key, old, self.bindings.get(key).filter(|new| *new != old)?))
        });
        let diverted = changed
            .filter(|(_, old, new)| is_under_any(old, preferred) || !is_under_any(new, preferred));
        match diverted.min() {
            None => Ok(()),
            Some(((_, client, dependency), old, new)) => Err(Obstacle::Diverts {
                client: client.clone(),
                dependency: dependency.clone(),
                old: old.clone(),
                new: new.clone(),
            }),
        }
    }
}

/// A symbol that is missing only at its call counts too.
fn is_grave(finding: &Finding) -> bool {
    finding.is_error()
        || finding.code() == Code::SymbolNotFound && finding.severity != Severity::Note
}

fn is_under_any(path: &Name, folders: &[Name]) -> bool {
    folders.iter().any(|folder| path.is_under(folder))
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
