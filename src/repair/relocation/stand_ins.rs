//! A *stand-in* is the system's build of a library, which a search runs into because the build that was meant is out of
//! reach. `bundle` ships the one that was meant, if a `--search` directory or the tree has it.

use foldhash::HashSet;

use super::Relocation;
use super::resolve::Resolver;
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Simulation};
use crate::loader::Machine;
use crate::model::*;
use crate::package::{self, Supplier};
use crate::repair::hosts::failing_programs;

pub struct StandIns {
    /// The ELF programs that do not start, for another reason than a library that users supply.
    failing: HashSet<Name>,
    /// The clients and dependencies that are settled, for every process.
    replaced: HashSet<(Name, Name)>,
}

impl StandIns {
    pub fn of(machine: &Machine, job: Relocation, loads: &[Load]) -> Self {
        let loads =
            (loads.iter()).filter(|load| job.copies_in && !load.loader.constants().links_by_path);
        let is_supplied = |load: &Load, name: &Name| {
            job.scope.excludes(name) || job.package.supplier_of(load.loader, name).is_some()
        };
        Self {
            failing: failing_programs(machine, loads, is_supplied),
            replaced: HashSet::default(),
        }
    }

    pub fn does_not_start(&self, program: &Name) -> bool {
        self.failing.contains(program)
    }
}

impl Resolver<'_> {
    /// Returns whether the edge has led to a stand-in, and the client gets another build.
    pub fn replace_stand_in(
        &mut self,
        load: &Load,
        sim: Simulation,
        client: NodeId,
        edge: &Edge,
    ) -> bool {
        let (path, name) = (sim.path(client), &edge.dependency.name);
        if !self.may_be_stand_in(sim, client, edge) {
            return false;
        }
        let key = (path.clone(), name.clone());
        if self.stand_ins.replaced.contains(&key) {
            return true;
        }
        let does_not_start = self.stand_ins.does_not_start(&load.path);
        // It came from the same prefix as a program that fails, and looks for its libraries where those will be.
        let looks_in_tree = || {
            let is_inside = |attempt: &Attempt| matches!(&attempt.rule, Rule::Rpath { owner, entry } if sim.classify(*owner, entry).is_inside());
            !self.stand_ins.failing.is_empty()
                && edge.all_tried().any(|attempt| is_inside(&attempt))
        };
        let takes_offer = !self.job.scope.search.is_empty()
            && (sim.loader.constants().links_by_path || does_not_start || looks_in_tree());
        let meant = (takes_offer
            .then(|| diagnose::offered(sim, client, name))
            .flatten())
        .or_else(|| {
            self.beside_a_missing_library(sim, name)
                .filter(|_| does_not_start)
        })
        .or_else(|| self.behind_lost_link(edge));
        let arch = sim.graph.context.arch;
        let Some(library) = meant.filter(|library| self.supply(path, name, library, arch, load))
        else {
            return false;
        };
        (self.needs.replacements).insert((path.clone(), name.clone(), Some(library)));
        self.stand_ins.replaced.insert(key);
        true
    }

    fn may_be_stand_in(&self, sim: Simulation, client: NodeId, edge: &Edge) -> bool {
        let name = &edge.dependency.name;
        let (Some(winner), Some(library), true) =
            (edge.winner(), edge.library(), self.job.copies_in)
        else {
            return false;
        };
        let is_of_system = if sim.loader.constants().links_by_path {
            winner.rule == Rule::DefaultFallback
                && sim.loader.rpath_tail(name).is_some()
                && sim.loader.is_system(sim.path(library))
        } else {
            package::is_default_library_dir(&sim.path(library).parent())
                && self.holds(sim.path(client))
        };
        is_of_system
            && !self.job.scope.excludes(name)
            && !sim.loader.is_part_of_runtime(name)
            && match self.supplier_of(sim, name) {
                Some(Supplier::System) => !self.job.package.is_wheel(),
                supplier => supplier.is_none(),
            }
    }

    /// The tree's own build, if the search passed its directory and met no link to it there.
    fn behind_lost_link(&self, edge: &Edge) -> Option<Name> {
        let was_searched = |library: &&Name| {
            let mut tried = edge
                .tried
                .iter()
                .filter(|attempt| attempt.outcome == Outcome::Absent);
            tried.any(|attempt| {
                self.machine.target.dir(&attempt.path.parent()) == Some(library.parent())
            })
        };
        let own = self.shipped.with_install_name(&edge.dependency.name);
        own.filter(was_searched).last().cloned()
    }

    /// The tree's own build, if the rpath that will cure the program brings it into reach.
    fn beside_a_missing_library(&self, sim: Simulation, name: &Name) -> Option<Name> {
        let missing = sim.graph.edges.iter().filter(|edge| edge.failed());
        let found = missing.flat_map(|edge| self.shipped.answering_to(&edge.dependency.name));
        let dirs: HashSet<Name> = found.map(Name::parent).collect();
        let mut own = self.shipped.answering_to(name);
        own.find(|library| dirs.contains(&library.parent()))
            .cloned()
    }
}
