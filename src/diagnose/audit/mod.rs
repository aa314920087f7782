//! The audit behind `dyldoc check`: checks every binary under some directories or archives (the
//! *trees*), each in the process that would really load it.
//!
//! A *load* is one simulated process. A file is *shipped* if it is part of what the user would
//! distribute. The caller does steps 1, 2 and 8, and [`audit`] does the others.
//!
//! 1. `inventory.rs` walks the trees and opens the archives in them. `listing.rs` identifies each
//!    file by its content. The result is an [`Inventory`].
//! 2. `other_platforms.rs` drops the binaries that the target would never load, such as the arm64
//!    build in an npm package that also has one for the x86_64 target.
//! 3. `tree.rs` gathers the facts that no single load can see: which files are shipped, which
//!    libraries might be preloaded (`preloading.rs`), and which ones come from other packages
//!    (`package_dependencies.rs`).
//! 4. `loads.rs` simulates the loader, for as few processes as it takes to load every slice of
//!    every binary. `load_order.rs` puts clients before their libraries.
//! 5. Each load gets the same diagnosis as in `dyldoc why`. `portability.rs` adds whatever would
//!    break if the tree were moved. `results.rs` skips the images that an earlier load has
//!    covered, and merges duplicate findings.
//! 6. In parallel with steps 4 and 5 run the checks that need no load: code signing (`seals/`,
//!    `bundle_layout.rs`), symlinks (`links.rs`), unreadable files (`file_errors.rs`) and Qt's
//!    platform plug-in (`qt_plugins.rs`).
//! 7. `requirements.rs` computes the oldest system that runs each package, and
//!    `declared_platforms.rs` compares the binaries with the wheel tag or `Info.plist`. Files in
//!    no such package go to `wrong_platform.rs` instead.
//! 8. `file_errors.rs` reports the binaries that a package lists but does not contain.

pub mod bundle_layout;
pub mod declared_platforms;
mod file_errors;
mod inventory;
mod links;
mod listing;
mod load_order;
mod loads;
mod other_platforms;
mod package_dependencies;
mod portability;
mod preloading;
mod qt_plugins;
mod requirements;
mod results;
pub mod seals;
mod tree;
mod wrong_platform;

pub use file_errors::{missing_binaries, stands_in_for, unreadable_files, without_binaries};
use foldhash::{HashMap, HashSet};
pub use inventory::{Archives, Inventory, Progress};
pub use links::{LinkEnd, LinkedFrom, NonPortableLink, non_portable_link};
pub use listing::{binaries_beside, binaries_in, binaries_reached_in, damaged_in};
pub use loads::{Load, for_each_load, in_order, loads};
pub use other_platforms::{drop_other_platforms, is_labeled_build};
pub use preloading::ByInstallName;
use rayon::prelude::*;
pub use requirements::PackageFiles;
use results::AuditResults;
use tree::AuditedTree;

use super::{Scope, Simulation, bazel, findings_about};
use crate::loader::Machine;
use crate::model::*;
use crate::package::python;

pub struct Audit {
    pub report: Report,
    /// The loads of each file that has a finding with a remedy, sorted by path.
    pub fixable: Vec<Load>,
}

/// A load that has been simulated but not yet diagnosed.
struct PendingLoad {
    load: Load,
    graph: Graph,
    /// For each node, true unless an earlier load had that image with the same dependencies.
    is_new: Vec<bool>,
}

/// Which libraries the shipped files resolve their dependencies to, over all loads.
#[derive(Default)]
struct LibraryUsage {
    /// The real paths of the shipped libraries that were loaded for a shipped client.
    linked: HashSet<Name>,
    /// For each shipped client, those of `linked` that it links itself.
    links: HashMap<Name, Vec<Name>>,
    /// Those of `linked` that some load can reach. Libraries that only link one another, and what
    /// they link, are not among them. Set by [`Self::find_reachable`].
    reachable: HashSet<Name>,
    /// The dependency names that resolved to a library that is not shipped.
    from_outside: HashSet<Name>,
}

impl LibraryUsage {
    fn record(&mut self, tree: &AuditedTree, PendingLoad { graph, is_new, .. }: &PendingLoad) {
        for (id, client, _) in graph.files() {
            if !is_new[id] || !tree.ships(&client.path) {
                continue;
            }
            for edge in graph.edges_of(id) {
                match edge.library().map(|id| &graph.nodes[id].path) {
                    Some(library) if tree.ships(library) => {
                        self.linked.insert(library.clone());
                        let links = self.links.entry(client.path.clone()).or_default();
                        links.push(library.clone());
                    }
                    Some(_) => drop(self.from_outside.insert(edge.dependency.name.clone())),
                    None => {}
                }
            }
        }
    }

    /// Follows the links from the files that something other than a link may load: Python modules,
    /// and files that nothing links.
    fn find_reachable(&mut self) {
        let mut pending: Vec<&Name> = self.links.keys().collect();
        pending
            .retain(|client| !self.linked.contains(*client) || python::is_named_as_module(client));
        while let Some(client) = pending.pop() {
            let libraries = self.links.get(client).into_iter().flatten();
            pending.extend(libraries.filter(|&library| self.reachable.insert(library.clone())));
        }
    }
}

/// Checks everything in `inventory`: steps 3 to 7 above.
pub fn audit(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    inventory: &Inventory,
    question: Question,
) -> Audit {
    let mut tree = AuditedTree::new(machine, process, scope, inventory, question);
    let process = match question {
        Question::Portable => process.on_clean_machine(tree.shipped.clone()),
        _ => Process {
            infers_interpreter: true,
            ..process.clone()
        },
    };
    let mut results = AuditResults::default();
    let ((usage, deferred), file_findings) = rayon::join(
        || check_loads(&tree, &process, &mut results),
        || check_files(&tree),
    );
    tree.usage = usage;
    diagnose_batch(&tree, deferred, &mut results);
    let (requires, package_findings) = check_packages(&tree, &process);
    for finding in package_findings.into_iter().chain(file_findings) {
        results.add(finding, None);
    }
    let mut audit = results.finish(inventory);
    audit.report.requires = Some(requires);
    audit
}

/// Simulates and diagnoses the loads. A load that may rely on a preloaded library cannot be
/// diagnosed until the [`LibraryUsage`] is complete, so it is returned instead.
fn check_loads(
    tree: &AuditedTree,
    process: &Process,
    results: &mut AuditResults,
) -> (LibraryUsage, Vec<PendingLoad>) {
    let (mut usage, mut deferred) = (LibraryUsage::default(), Vec::new());
    for_each_load(tree.machine, process, tree.inventory, |loads| {
        let mut ready = Vec::new();
        for load in results.mark_new_images(loads) {
            usage.record(tree, &load);
            if tree.by_install_name.may_rely_on_preload(&load.graph) {
                deferred.push(load);
            } else {
                ready.push(load);
            }
        }
        diagnose_batch(tree, ready, results);
    });
    if !deferred.is_empty() {
        usage.find_reachable();
    }
    (usage, deferred)
}

/// Diagnoses `loads` in parallel, and adds their findings in the given order.
fn diagnose_batch(tree: &AuditedTree, loads: Vec<PendingLoad>, results: &mut AuditResults) {
    let checked = loads.into_par_iter().with_max_len(1).map(|pending| {
        let (load, graph) = (pending.load, pending.graph);
        let sim = Simulation::new(tree.machine, &load.process, tree.scope, &graph);
        let sim = sim.with_surroundings(tree.question, tree);
        let findings = findings_of_load(tree, sim, &pending.is_new);
        (load, graph.context.arch, findings, graph.assumptions)
    });
    for (load, arch, findings, assumptions) in checked.collect::<Vec<_>>() {
        results.add_load(load, arch, findings);
        results.add_assumptions(assumptions);
    }
}

/// Returns the findings about the new images of one load.
fn findings_of_load(tree: &AuditedTree, sim: Simulation, is_new: &[bool]) -> Vec<Finding> {
    let mut findings = findings_about(sim, is_new);
    // Drop mere warnings and notes about libraries that are not shipped.
    findings.retain(|finding| {
        finding.state() != State::Passed
            || finding.image.as_ref().is_none_or(|path| tree.ships(path))
    });
    for (id, node, _) in sim.graph.files() {
        if is_new[id] && tree.ships(&node.path) && !tree.has_fixed_location(&node.path) {
            let mut unportable = portability::check_image(tree, sim, id);
            bazel::advise(sim, &mut unportable);
            findings.append(&mut unportable);
        }
    }
    if findings.iter().any(Finding::is_error) {
        let impact = impact_of_errors(sim);
        for error in findings.iter_mut().filter(|finding| finding.is_error()) {
            error.impact = impact;
        }
    }
    findings
}

/// What an error in this load prevents: a launch, a Python import, or some other `dlopen`.
fn impact_of_errors(sim: Simulation) -> Impact {
    match sim.machine.subject(&sim.graph.context.subject) {
        Ok(file) if file.binary.kind() == Kind::Executable => Impact::Program,
        Ok(file) if python::is_named_as_module(&file.file.path) => Impact::PythonImport,
        _ => Impact::Other,
    }
}

/// Returns the minimum system requirements, and findings for files built for the wrong platform.
fn check_packages(tree: &AuditedTree, process: &Process) -> (Vec<Requirement>, Vec<Finding>) {
    let (mut requires, mut findings) = (Vec::new(), Vec::new());
    let binaries = &tree.inventory.binaries;
    for (mut files, declared) in tree.declarations.group(tree.machine, binaries) {
        files.treat_as_external(&tree.usage.from_outside);
        files.add_requirements(declared, &mut requires);
        findings.extend(match declared {
            Some(declared) => declared_platforms::check(&files, declared, tree.question),
            None => wrong_platform::check(tree, process, &files.all),
        });
    }
    (requires, findings)
}

/// Runs the checks that need no load.
fn check_files(tree: &AuditedTree) -> Vec<Finding> {
    let (machine, scope, inventory) = (tree.machine, tree.scope, tree.inventory);
    let mut findings = seals::check(machine, inventory, tree.question);
    let links = inventory.links.par_iter().filter(|it| !scope.excludes(it));
    let links = links.filter_map(|link| non_portable_link(machine, &scope.trees, link));
    findings.par_extend(links.filter_map(|link| portability::check_symlink(tree, &link)));
    findings.extend(unreadable_files(machine, inventory, tree.question));
    findings.extend(qt_plugins::check(tree));
    findings
}
