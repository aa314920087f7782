//! `check`: every binary of a tree, judged in the setting in which it would be loaded.

pub mod bundle_layout;
mod dependencies;
mod links;
mod listing;
mod loads;
mod misfits;
mod order;
mod platforms;
mod plugins;
mod portability;
mod preloading;
pub mod promises;
mod requirements;
pub mod seals;
mod survey;
mod tally;
mod tree;
pub mod unread;

use foldhash::HashSet;
pub use links::{LinkEnd, LinkedFrom, LooseLink, loose_link};
pub use listing::{binaries_beside, binaries_in, binaries_reached_in, damaged_in};
pub use loads::{Load, for_each_load, in_order, loads};
pub use platforms::{drop_other_platforms, drop_unpromised, is_labeled_build};
pub use preloading::ByInstallName;
use rayon::prelude::*;
pub use requirements::Files;
pub use survey::{Archives, Inventory, Progress};
use tally::Tally;
use tree::Tree;

use super::{Scope, Simulation, findings_about};
use crate::loader::Machine;
use crate::model::*;
use crate::package::python;

pub struct Audit {
    pub report: Report,
    /// The loads of the files that a repair might help, with those of one file next to each other.
    pub curable: Vec<Load>,
}

/// A load, and which of its images are in a setting that has not been judged yet.
type Unjudged = ((Load, Graph), Vec<bool>);

pub fn audit(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    inventory: &Inventory,
    question: Question,
) -> Audit {
    let mut tree = Tree::new(machine, process, scope, inventory, question);
    let process = match question {
        Question::Portable => process.on_clean_machine(tree.shipped.clone()),
        _ => Process {
            infers_interpreter: true,
            ..process.clone()
        },
    };
    let mut tally = Tally::default();
    let ((usage, waiting), of_files) = rayon::join(
        || judge_loads(&tree, machine, &process, &mut tally),
        || judge_files(&tree, machine),
    );
    tree.usage = usage;
    judge_batch(&tree, machine, waiting, &mut tally);
    let (requires, of_packages) = judge_packages(&tree, machine, &process);
    for finding in of_packages.into_iter().chain(of_files) {
        tally.add(finding, None);
    }
    let (report, curable) = tally.finish(inventory);
    Audit {
        report: Report {
            requires: Some(requires),
            ..report
        },
        curable,
    }
}

/// Which libraries the loads of a tree take.
#[derive(Default)]
struct Usage {
    /// The real paths of those that some file links and finds.
    linked: HashSet<Name>,
    /// The names by which a shipped file gets a library that is not shipped.
    from_outside: HashSet<Name>,
}

/// Returns the loads that cannot be judged until it is known what all the others take.
fn judge_loads(
    tree: &Tree,
    machine: &Machine,
    process: &Process,
    tally: &mut Tally,
) -> (Usage, Vec<Unjudged>) {
    let (mut usage, mut waiting) = (Usage::default(), Vec::new());
    for_each_load(machine, process, tree.inventory, |loads| {
        let unjudged = tally.admit(&loads);
        let mut ready = Vec::new();
        for load in loads.into_iter().zip(unjudged) {
            let ((_, graph), unjudged) = &load;
            usage.take_in(tree, graph, unjudged);
            if tree.by_install_name.may_rely_on_others(graph) {
                waiting.push(load);
            } else {
                ready.push(load);
            }
        }
        judge_batch(tree, machine, ready, tally);
    });
    (usage, waiting)
}

impl Usage {
    fn take_in(&mut self, tree: &Tree, graph: &Graph, unjudged: &[bool]) {
        let clients = graph
            .files()
            .filter(|(id, node, _)| unjudged[*id] && tree.ships(&node.path));
        for edge in clients.flat_map(|(id, _, _)| graph.edges_of(id)) {
            match edge.library().map(|id| &graph.nodes[id].path) {
                Some(library) if tree.ships(library) => self.linked.insert(library.clone()),
                Some(_) => self.from_outside.insert(edge.dependency.name.clone()),
                None => false,
            };
        }
    }
}

fn judge_batch(tree: &Tree, machine: &Machine, loads: Vec<Unjudged>, tally: &mut Tally) {
    let judged = loads
        .into_par_iter()
        .with_max_len(1)
        .map(|((load, graph), unjudged)| {
            let sim = Simulation::new(machine, &load.process, tree.scope, &graph);
            let findings = judge(tree, sim.asking(tree.question, tree), &unjudged);
            (load, graph.context.arch, findings, graph.caveats)
        });
    for (load, arch, findings, caveats) in judged.collect::<Vec<_>>() {
        tally.add_load(load, arch, findings);
        tally.assume(caveats);
    }
}

/// The findings of one load about the images that are `unjudged`.
fn judge(tree: &Tree, sim: Simulation, unjudged: &[bool]) -> Vec<Finding> {
    let mut findings = findings_about(sim, unjudged);
    // What merely might go wrong in somebody else's library is not this tree's business.
    findings.retain(|finding| {
        finding.state() != State::Passed
            || finding.image.as_ref().is_none_or(|path| tree.ships(path))
    });
    for (id, node, _) in sim.graph.files() {
        if unjudged[id] && tree.ships(&node.path) && !tree.has_fixed_place(&node.path) {
            findings.extend(portability::ties(tree, sim, id));
        }
    }
    if findings.iter().any(Finding::is_error) {
        let stops = stopped_by_errors(sim);
        for error in findings.iter_mut().filter(|finding| finding.is_error()) {
            error.stops = stops;
        }
    }
    findings
}

/// What the packages require, and the promises that they break.
fn judge_packages(
    tree: &Tree,
    machine: &Machine,
    process: &Process,
) -> (Vec<Requirement>, Vec<Finding>) {
    let (mut requires, mut findings) = (Vec::new(), Vec::new());
    for (files, promise) in tree.promises.packages(machine, &tree.inventory.binaries) {
        let files = files.taking_from_outside(&tree.usage.from_outside);
        files.add_requirements(promise, &mut requires);
        match promise {
            Some(promise) => findings.extend(promises::broken(&files, promise, tree.question)),
            None => findings.extend(misfits::findings(tree, machine, process, &files.all)),
        }
    }
    (requires, findings)
}

/// The findings that take no load.
fn judge_files(tree: &Tree, machine: &Machine) -> Vec<Finding> {
    let Tree {
        scope,
        inventory,
        question,
        ..
    } = *tree;
    let mut findings = seals::findings(machine, inventory, question);
    let links = inventory
        .links
        .par_iter()
        .filter(|link| !scope.excludes(link));
    let loose = links.filter_map(|link| loose_link(machine, &scope.trees, link));
    let loose: Vec<LooseLink> = loose.collect();
    findings.extend(
        loose
            .iter()
            .filter_map(|link| portability::about_link(tree, machine, link)),
    );
    findings.extend(unread::findings(machine, inventory, question));
    findings.extend(plugins::missing(tree, machine));
    findings
}

fn stopped_by_errors(sim: Simulation) -> Stops {
    match sim.machine.subject(&sim.graph.context.subject) {
        Ok(file) if file.binary.kind() == Kind::Executable => Stops::Program,
        Ok(file) if python::is_named_as_module(&file.file.path) => Stops::PythonImport,
        _ => Stops::Other,
    }
}
