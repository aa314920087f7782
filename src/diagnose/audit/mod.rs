//! `check`: every binary of a tree, judged in the setting in which it would be loaded.

pub mod bundle_layout;
mod dependencies;
mod links;
mod loads;
mod order;
mod portability;
mod preloading;
pub mod promises;
mod requirements;
pub mod seals;
mod survey;
mod tally;

use std::cell::LazyCell;
use std::sync::Arc;

use dependencies::Dependencies;
use foldhash::HashSet;
pub use links::{LinkEnd, LinkedFrom, LooseLink, loose_link};
pub use loads::{Load, for_each_load, in_order, loads};
pub use preloading::ByInstallName;
use promises::{Promises, Strictness};
use rayon::prelude::*;
pub use requirements::Files;
pub use survey::{
    Archives, Inventory, Progress, binaries_beside, binaries_in, binaries_reached_in,
};
use tally::Tally;

use super::{Scope, Simulation, findings_about};
use crate::loader::Machine;
use crate::model::*;
use crate::package::python;

/// On which machine a tree is to work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Target,
    /// One that has only the system and what is audited.
    CleanMachine,
}

pub struct Audit {
    pub report: Report,
    /// The loads of the files that a repair might help, with those of one file next to each other.
    pub curable: Vec<Load>,
}

/// Leaves out the binaries for another system that a package carries along, such as a Linux helper in an app.
pub fn drop_foreign(machine: &Machine, inventory: &mut Inventory) {
    let promises = Promises::gather(machine, inventory);
    inventory.binaries.retain(|file| {
        promises
            .covering(&file.file.path)
            .is_none_or(|promise| promise.format() == file.binary.format())
    });
}

pub fn audit(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    inventory: &Inventory,
    destination: Destination,
) -> Audit {
    let shipped = Arc::new(portability::shipped(machine, process, inventory));
    let process = match destination {
        Destination::Target => process.clone(),
        Destination::CleanMachine => process.on_clean_machine(shipped.clone()),
    };
    let tree = Tree {
        scope,
        shipped,
        destination,
        by_install_name: ByInstallName::of(inventory),
        dependencies: Dependencies::gather(machine, inventory),
        promises: Promises::gather(machine, inventory),
        linked_from: LinkedFrom::of(machine, inventory),
    };
    let ((mut tally, curable), ((requires, of_packages), of_files)) = rayon::join(
        || tree.judge_loads(machine, &process, inventory),
        || {
            (
                tree.judge_packages(machine, inventory),
                tree.judge_files(machine, inventory),
            )
        },
    );
    for finding in of_packages.into_iter().chain(of_files) {
        tally.add(finding, None);
    }
    Audit {
        report: Report {
            requires: Some(requires),
            ..tally.finish(inventory)
        },
        curable,
    }
}

/// What is audited.
struct Tree<'a> {
    scope: &'a Scope,
    shipped: Arc<HashSet<Name>>,
    destination: Destination,
    by_install_name: ByInstallName<'a>,
    dependencies: Dependencies,
    promises: Promises,
    linked_from: LinkedFrom,
}

impl Tree<'_> {
    fn ships(&self, path: &Name) -> bool {
        self.scope.holds(path) || self.shipped.contains(path)
    }

    /// The severity of what works here, and would not on a clean machine.
    fn severity_of_ties(&self) -> Severity {
        if self.destination == Destination::CleanMachine {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    /// Also returns [`Audit::curable`].
    fn judge_loads(
        &self,
        machine: &Machine,
        process: &Process,
        inventory: &Inventory,
    ) -> (Tally, Vec<Load>) {
        let mut tally = Tally::default();
        let (mut curable, mut curable_paths) = (Vec::new(), HashSet::default());
        for_each_load(machine, process, inventory, |loads| {
            let unjudged = tally.admit(&loads);
            let judged = loads.into_par_iter().zip(unjudged).with_max_len(1).map(
                |((load, graph), unjudged)| {
                    let sim = Simulation::new(machine, &load.process, self.scope, &graph);
                    let findings = self.judge(sim, &unjudged);
                    (load, graph.context.arch, findings, graph.caveats)
                },
            );
            for (load, arch, findings, caveats) in judged.collect::<Vec<_>>() {
                if findings.iter().any(Finding::has_remedy) {
                    curable_paths.insert(load.path.clone());
                }
                curable.push(load);
                findings
                    .into_iter()
                    .for_each(|finding| tally.add(finding, Some(arch)));
                tally.assume(caveats);
            }
        });
        curable.retain(|load| curable_paths.contains(&load.path));
        curable.sort_by(|a, b| a.path.cmp(&b.path));
        (tally, curable)
    }

    /// What the packages require, and the promises that they break.
    fn judge_packages(
        &self,
        machine: &Machine,
        inventory: &Inventory,
    ) -> (Vec<Requirement>, Vec<Finding>) {
        let strictness = match self.destination {
            Destination::Target => Strictness::Usual,
            Destination::CleanMachine => Strictness::Strict,
        };
        let (mut requires, mut findings) = (Vec::new(), Vec::new());
        for (files, promise) in self.promises.packages(machine, &inventory.binaries) {
            files.add_requirements(promise, &mut requires);
            if let Some(promise) = promise {
                findings.extend(promises::broken(&files, promise, strictness));
            }
        }
        (requires, findings)
    }

    /// The findings of one load about the images that are `unjudged`.
    fn judge(&self, sim: Simulation, unjudged: &[bool]) -> Vec<Finding> {
        let mut findings = findings_about(sim, unjudged);
        findings
            .iter_mut()
            .for_each(|finding| self.by_install_name.excuse(sim.graph, finding));
        // What merely might go wrong in somebody else's library is not this tree's business.
        findings.retain(|finding| {
            finding.is_error() || finding.image.as_ref().is_none_or(|path| self.ships(path))
        });
        for (id, _, _) in sim.graph.files().filter(|(id, node, _)| {
            unjudged[*id]
                && self.ships(&node.path)
                && !self.dependencies.has_fixed_place(&node.path)
        }) {
            findings.extend(portability::ties(self, sim, id));
        }
        findings.retain_mut(|finding| self.dependencies.excuse(sim.graph, finding));
        let stops = LazyCell::new(|| stopped_by_errors(sim));
        for finding in &mut findings {
            if finding.is_error() {
                finding.stops = *stops;
            }
            self.excuse_if_installed(sim.machine, finding);
        }
        findings
    }

    /// An installed environment stays where it is, and its packages load their libraries in the right order.
    fn excuse_if_installed(&self, machine: &Machine, finding: &mut Finding) {
        let is_installed = |path: &Name| python::is_installed(&machine.target, path);
        if self.destination == Destination::Target
            && finding.severity == Severity::Warning
            && matches!(finding.code(), Code::NotPortable | Code::NeedsPreload)
            && finding.image.as_ref().is_some_and(is_installed)
        {
            finding.severity = Severity::Note;
            finding.remedies.clear();
            finding.advice.clear();
        }
    }

    /// The findings that take no load.
    fn judge_files(&self, machine: &Machine, inventory: &Inventory) -> Vec<Finding> {
        let mut findings = seals::findings(machine, inventory);
        let links = inventory
            .links
            .par_iter()
            .filter(|link| !self.scope.excludes(link));
        let loose = links.filter_map(|link| loose_link(machine, &self.scope.trees, link));
        for link in loose.collect::<Vec<_>>() {
            if let Some(mut finding) = portability::about_link(self, &link) {
                self.excuse_if_installed(machine, &mut finding);
                findings.push(finding);
            }
        }
        findings.extend(
            inventory
                .unreadable
                .iter()
                .map(|(path, why)| Finding::unreadable(path, why)),
        );
        for archive in &inventory.unopened {
            // An archive that merely lies in a folder may be anything. One that is to be shipped counts.
            let is_unchecked = archive.is_required || self.destination == Destination::CleanMachine;
            let severity = if is_unchecked {
                Severity::Error
            } else {
                Severity::Warning
            };
            let finding =
                Finding::error(Issue::ArchiveNotOpened(archive.why.clone()), &archive.path);
            let local = machine.target.local_path(&archive.path).map(Name::from_os);
            findings.push(Finding {
                advice: match (&archive.why, local) {
                    (Unreadable::Archive(kind), Some(local)) => {
                        vec![Advice::UnpackWith(*kind, local)]
                    }
                    _ => Vec::new(),
                },
                severity,
                is_unchecked,
                ..finding
            });
        }
        findings
    }
}

fn stopped_by_errors(sim: Simulation) -> Stops {
    match sim.machine.subject(&sim.graph.context.subject) {
        Ok(file) if file.binary.kind() == Kind::Executable => Stops::Program,
        Ok(file) if python::is_named_as_module(&file.file.path) => Stops::PythonImport,
        _ => Stops::Other,
    }
}
