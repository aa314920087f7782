//! Step 1 of making a tree relocatable: works out what it [`Needs`], while every library is still
//! where it was. Nothing is changed yet.
//!
//! The resolver simulates the load of each binary in the tree, and records the *members*: the
//! binaries that the finished tree will contain. A library that turns up by other means than a load
//! is queued and loaded in turn, until nothing new is found.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::dlopen::{Opener, RunTimeFiles};
use super::missing::UnresolvedDependency;
use super::needs::{Needs, TreeMember};
use super::stand_ins::StandIns;
use super::tree_libraries::TreeLibraries;
use super::{Relocation, linked};
use crate::diagnose::Simulation;
use crate::diagnose::audit::{self, ByInstallName, LinkedFrom, Load};
use crate::loader::Machine;
use crate::model::*;
use crate::repair::hosts::{Programs, is_program};
use crate::vfs::Case;

/// The working state of this step. The sibling files add its other methods, one topic each.
pub struct Resolver<'a> {
    pub machine: &'a Machine,
    pub job: Relocation<'a>,
    pub needs: Needs,
    pub by_install_name: ByInstallName<'a>,
    pub tree_libraries: TreeLibraries,
    pub stand_ins: StandIns,
    /// The symbolic links to each binary.
    pub linked_from: LinkedFrom,
    /// What the tree's programs have loaded, which their plug-ins can use.
    pub programs: Programs,
    pub missing: Vec<UnresolvedDependency>,
    /// The members whose strings have not been scanned yet.
    pub openers: Vec<Opener>,
    pub run_time: RunTimeFiles,
    /// The loads still to run. The last one is next.
    pub pending: Vec<Load>,
    /// The binaries and framework directories that have been queued, so that none is loaded twice.
    pub queued: HashSet<(Name, Option<Arch>)>,
    /// The keys of `needs.failures`.
    reported: HashSet<FindingKey>,
    pub tree_archs: HashSet<Arch>,
    /// The libraries that the tree supplies to itself with no environment variable set.
    pub found_without_env: linked::ByRequest,
}

pub fn resolve(machine: &Machine, job: Relocation) -> Needs {
    // The shipped libraries must run on every CPU, so builds for newer ones are not chosen.
    let mut process = job.process.without_symbols();
    process.has_baseline_cpu = true;
    let mut loads = audit::loads(machine, &process, job.inventory);
    let stand_ins = StandIns::of(machine, job, &loads);
    // Programs are loaded first, those that fail before the others. They show which libraries a
    // plug-in will find already loaded.
    loads.sort_by_cached_key(|load| {
        let starts = !stand_ins.does_not_start(&load.path);
        (starts, !is_program(machine, &load.path))
    });
    // `pending` is a stack, so the first load goes last.
    loads.reverse();
    let mut resolver = Resolver {
        machine,
        job,
        needs: Needs::default(),
        by_install_name: ByInstallName::of(job.inventory),
        tree_libraries: TreeLibraries::of(machine, job.inventory),
        linked_from: LinkedFrom::of(machine, job.inventory),
        stand_ins,
        programs: Programs::default(),
        missing: Vec::new(),
        openers: Vec::new(),
        run_time: RunTimeFiles::default(),
        tree_archs: loads.iter().filter_map(|load| load.process.arch).collect(),
        pending: loads,
        queued: HashSet::default(),
        reported: HashSet::default(),
        found_without_env: linked::found_without_env(machine, job, &process),
    };
    resolver.handle_links(&process);
    resolver.queue_additions(&process);
    resolver.run_pending_loads();
    resolver.give_up_on_missing();
    resolver.connect_openers_to_additions();
    resolver.settle_searched_dirs();
    resolver.needs.run_time_remarks = resolver.run_time_remarks();
    resolver.needs.ambiguous_names = ambiguous_names(machine, &resolver.needs);
    resolver.needs
}

fn ambiguous_names(machine: &Machine, needs: &Needs) -> HashSet<Name> {
    let (mut seen, mut ambiguous) = (HashSet::default(), HashSet::default());
    for member in needs.members.keys().flat_map(|path| machine.subject(path)) {
        let names = member.install_name().into_iter().chain([&member.file.path]);
        for name in names.map(Name::leaf).collect::<BTreeSet<_>>() {
            if !seen.insert(name.clone()) {
                ambiguous.insert(name);
            }
        }
    }
    ambiguous
}

impl Resolver<'_> {
    /// Settling a missing library or scanning a member's strings may queue further loads.
    fn run_pending_loads(&mut self) {
        while !self.pending.is_empty() {
            while let Some(load) = self.pending.pop() {
                if let Some(graph) = load.run(self.machine)
                    && graph.context.not_simulated.is_none()
                {
                    self.queue_if_displaced(&load, &graph);
                    let sim = Simulation::new(self.machine, &load.process, self.job.scope, &graph);
                    self.add_members(&load, sim);
                }
            }
            self.settle_missing();
            if self.pending.is_empty() {
                self.scan_run_time_files();
            }
        }
    }

    pub fn in_tree(&self, path: &Name) -> bool {
        self.job.scope.is_in_tree(path)
    }

    /// `None` if the path does not exist.
    pub fn real_path(&self, path: &Name) -> Option<Name> {
        Some(self.machine.target.lookup(path, Case::Exact).ok()?.path)
    }

    /// The record of the member at `path`, which is created if it is new.
    pub fn member(&mut self, path: &Name) -> &mut TreeMember {
        self.needs.members.entry(path.clone()).or_default()
    }

    /// Records an error, unless the same one is recorded already.
    pub fn fail(&mut self, finding: Finding) {
        if self.reported.insert(finding.key()) {
            self.needs.failures.push(finding);
        }
    }
}
