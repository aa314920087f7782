//! Detects dependencies that resolve to the system's build of a library only by accident, because
//! the build that the binary was linked against is out of reach. Such a system build is a
//! *stand-in*. `bundle` ships the intended build instead, if a `--search` directory or the tree has
//! it.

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
    /// The ELF programs that do not start, except those that miss a library which users supply.
    failing_programs: HashSet<Name>,
    /// The clients and dependencies whose stand-in has been replaced. This holds for every later
    /// load.
    replaced: HashSet<(Name, Name)>,
}

impl StandIns {
    pub fn of(machine: &Machine, job: Relocation, loads: &[Load]) -> Self {
        let is_elf = |load: &Load| load.loader.runtime() != Runtime::MacOs;
        let loads = loads
            .iter()
            .filter(|load| job.copies_libraries && is_elf(load));
        let is_supplied = |load: &Load, name: &Name| {
            job.scope.excludes(name) || job.package.supplier_of(load.loader, name).is_some()
        };
        Self {
            failing_programs: failing_programs(machine, loads, is_supplied),
            replaced: HashSet::default(),
        }
    }

    pub fn does_not_start(&self, program: &Name) -> bool {
        self.failing_programs.contains(program)
    }
}

impl Resolver<'_> {
    /// If `edge` resolved to a stand-in and the intended build can be found, redirects the
    /// dependency to that build and returns true.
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
        let Some(library) = self.intended_build(load, sim, client, edge) else {
            return false;
        };
        if !self.supply(path, name, &library, sim.graph.context.arch, load) {
            return false;
        }
        self.needs.allow_replacement(path, name, Some(&library));
        self.stand_ins.replaced.insert(key);
        true
    }

    /// The build that the client was probably linked against, from `--search` or the tree.
    fn intended_build(
        &self,
        load: &Load,
        sim: Simulation,
        client: NodeId,
        edge: &Edge,
    ) -> Option<Name> {
        let name = &edge.dependency.name;
        let does_not_start = self.stand_ins.does_not_start(&load.path);
        // An ELF file that works keeps the system's build. But if a program fails, a file that
        // searches the tree probably came from the same prefix, and needs the same builds.
        let may_use_search_dirs = sim.loader.runtime() == Runtime::MacOs
            || does_not_start
            || (!self.stand_ins.failing_programs.is_empty() && searches_tree(sim, edge));
        if may_use_search_dirs
            && !self.job.scope.search.is_empty()
            && let Some(library) = diagnose::offered(sim, client, name)
        {
            return Some(library);
        }
        if does_not_start && let Some(library) = self.tree_build_near_missing_library(sim, name) {
            return Some(library);
        }
        self.tree_build_without_soname_link(edge)
    }

    /// Whether the search fell through to a system library that the package would be allowed to
    /// ship.
    fn may_be_stand_in(&self, sim: Simulation, client: NodeId, edge: &Edge) -> bool {
        let name = &edge.dependency.name;
        let (Some(winner), Some(library)) = (edge.winner(), edge.library()) else {
            return false;
        };
        if !self.job.copies_libraries {
            return false;
        }
        // dyld reaches a stand-in through its default fallback directories, and an ELF loader
        // through its default library directories.
        let is_system_build = if sim.loader.runtime() == Runtime::MacOs {
            winner.rule == Rule::DefaultFallback
                && sim.loader.rpath_tail(name).is_some()
                && sim.loader.is_system(sim.path(library))
        } else {
            package::is_default_library_dir(&sim.path(library).parent())
                && self.in_tree(sim.path(client))
        };
        is_system_build && self.may_ship(sim, name)
    }

    fn may_ship(&self, sim: Simulation, name: &Name) -> bool {
        if self.job.scope.excludes(name) || sim.loader.is_part_of_runtime(name) {
            return false;
        }
        match self.supplier_of(sim, name) {
            // A wheel's tag declares that these come from the system.
            Some(Supplier::System) => !self.job.package.is_wheel(),
            supplier => supplier.is_none(),
        }
    }

    /// The tree's own build, if the loader searched its directory but the link with its soname is
    /// gone.
    fn tree_build_without_soname_link(&self, edge: &Edge) -> Option<Name> {
        let name = &edge.dependency.name;
        let tree_builds = self.tree_libraries.with_install_name(name);
        let searched = tree_builds.filter(|library| {
            edge.tried.iter().any(|attempt| {
                attempt.outcome == Outcome::Absent
                    && self.machine.target.dir(&attempt.path.parent()) == Some(library.parent())
            })
        });
        searched.last().cloned()
    }

    /// The tree's own build, if it is next to a library that the program is missing. The rpath that
    /// is added for that library will find this one too.
    fn tree_build_near_missing_library(&self, sim: Simulation, name: &Name) -> Option<Name> {
        let missing = sim.graph.edges.iter().filter(|edge| edge.failed());
        let found =
            missing.flat_map(|edge| self.tree_libraries.with_file_name(&edge.dependency.name));
        let dirs: HashSet<Name> = found.map(Name::parent).collect();
        let mut tree_builds = self.tree_libraries.with_file_name(name);
        tree_builds
            .find(|library| dirs.contains(&library.parent()))
            .cloned()
    }
}

/// Whether the search for a dependency tried an rpath that leads into the tree.
fn searches_tree(sim: Simulation, edge: &Edge) -> bool {
    edge.all_tried().any(|attempt| match &attempt.rule {
        Rule::Rpath { owner, entry } => sim.classify(*owner, entry).is_inside(),
        _ => false,
    })
}
