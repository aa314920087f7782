//! The state of some loads over the overlay, and whether a change made it better or worse.

use foldhash::HashMap;

use crate::diagnose::audit::Load;
use crate::diagnose::{Doctor, Scope};
use crate::loader::Machine;
use crate::model::{Arch, Code, Finding, FindingKey, Graph, ImageEntry, Name, Purpose, Severity};

/// A finding in one architecture.
pub type Fault = (Arch, FindingKey);

#[derive(Default)]
pub struct Snapshot {
    pub findings: Vec<(Arch, Finding)>,
    places: HashMap<Fault, usize>,
    /// For each client and dependency, the library's real path.
    pub bindings: HashMap<(Arch, Name, Name), Name>,
    pub images: Vec<ImageEntry>,
}

impl Snapshot {
    pub fn take(machine: &Machine, scope: &Scope, loads: &[Load]) -> Self {
        let mut snapshot = Self::default();
        for load in loads {
            match load.run(machine) {
                Some(graph) => snapshot.add(
                    &graph,
                    Doctor {
                        machine,
                        process: &load.process,
                        scope,
                    }
                    .findings(&graph),
                ),
                None => {
                    let message = format!("{} can no longer be read", load.path.leaf());
                    let finding = Finding::new(Severity::Error, Code::MalformedImage, message)
                        .about(&load.path, None);
                    snapshot.add_finding(load.process.arch.unwrap_or(Arch::Arm64), finding);
                }
            }
        }
        snapshot
    }

    pub fn add(&mut self, graph: &Graph, findings: Vec<Finding>) {
        let arch = graph.context.arch;
        findings
            .into_iter()
            .for_each(|finding| self.add_finding(arch, finding));
        for edge in graph
            .edges
            .iter()
            .filter(|edge| edge.purpose == Purpose::Link)
        {
            if let Some((client, library)) = edge.client.zip(edge.resolved) {
                let path = |node: usize| graph.nodes[node].path.clone();
                self.bindings.insert(
                    (arch, path(client), edge.dependency.name.clone()),
                    path(library),
                );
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
            .entry((arch, finding.key()))
            .or_insert(self.findings.len());
        self.findings.push((arch, finding));
    }

    pub fn get(&self, fault: &Fault) -> Option<&Finding> {
        self.places.get(fault).map(|&place| &self.findings[place].1)
    }

    /// The errors that `before` did not have. A symbol that is missing only at its call counts too.
    pub fn new_faults(&self, before: &Self) -> Vec<Fault> {
        let is_grave = |finding: &Finding| {
            finding.is_error()
                || finding.code == Code::SymbolNotFound && finding.severity != Severity::Note
        };
        let grave = self
            .findings
            .iter()
            .filter(|(_, finding)| is_grave(finding))
            .map(|(arch, finding)| (*arch, finding.key()));
        grave
            .filter(|fault| !before.get(fault).is_some_and(is_grave))
            .collect()
    }

    /// A dependency that resolved in `before`, and now resolves to another file. A library in one of the `preferred`
    /// folders may take the place of one from elsewhere.
    pub fn diverted_from(&self, before: &Self, preferred: &[Name]) -> Option<String> {
        let is_preferred = |path: &Name| preferred.iter().any(|folder| path.is_under(folder));
        let diverted = before
            .bindings
            .iter()
            .filter_map(|(key, old)| {
                Some((key, old, self.bindings.get(key).filter(|new| *new != old)?))
            })
            .filter(|(_, old, new)| is_preferred(old) || !is_preferred(new));
        diverted.min().map(|((_, client, name), old, new)| {
            format!(
                "{} would get {name} from {new} instead of {old}",
                client.leaf()
            )
        })
    }
}
