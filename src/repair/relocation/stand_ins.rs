//! Detects dependencies that resolve to the system's build of a library only by accident, because
//! the build that the binary was linked against is out of reach. Such a system build is a
//! *stand-in*. `bundle` ships the intended build instead, if `--search` or the tree has it.

use foldhash::HashSet;

use super::Relocation;
use super::linked::Request;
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
    /// The clients and dependency names whose stand-in is replaced, in every later load too.
    replaced: HashSet<(Name, Name)>,
}

impl StandIns {
    pub fn of(machine: &Machine, job: Relocation, loads: &[Load]) -> Self {
        let mut loads = Vec::from_iter(loads);
        loads.retain(|load| job.copies_libraries && load.loader.runtime() != Runtime::MacOs);
        let is_supplied = |load: &Load, name: &Name| {
            job.scope.excludes(name) || job.package.supplier_of(load.loader, name).is_some()
        };
        Self {
            failing_programs: failing_programs(machine, loads.into_iter(), is_supplied),
            replaced: HashSet::default(),
        }
    }

    pub fn does_not_start(&self, program: &Name) -> bool {
        self.failing_programs.contains(program)
    }
}

impl Resolver<'_> {
    /// If a dependency resolved to a stand-in and the intended build can be found, redirects it to
    /// that build and returns true.
    pub fn replace_stand_in(&mut self, load: &Load, request: Request) -> bool {
        if !self.job.copies_libraries || !self.got_system_build(request) || !self.may_ship(request)
        {
            return false;
        }
        if self.stand_ins.replaced.contains(&request.key()) {
            return true;
        }
        let (client, name, arch) = (request.client, request.name, request.sim.graph.context.arch);
        if let Some(library) = self.intended_build(load, request)
            && self.supply(client, name, &library, arch, load)
        {
            self.needs.allow_replacement(client, name, Some(&library));
            self.stand_ins.replaced.insert(request.key());
            return true;
        }
        false
    }

    /// Whether the search fell through to the system's build: for dyld in its default fallback
    /// directories, and for an ELF loader in its default library directories.
    fn got_system_build(&self, request: Request) -> bool {
        let (Some(winner), Some(library)) = (request.edge.winner(), request.library()) else {
            return false;
        };
        let loader = request.sim.loader;
        if loader.runtime() == Runtime::MacOs {
            winner.rule == Rule::DefaultFallback
                && loader.rpath_relative_path(request.name).is_some()
                && loader.is_system(library)
        } else {
            package::is_default_library_dir(&library.parent()) && self.in_tree(request.client)
        }
    }

    fn may_ship(&self, request: Request) -> bool {
        let Request { sim, name, .. } = request;
        if self.job.scope.excludes(name) || sim.loader.is_part_of_runtime(name) {
            return false;
        }
        match self.supplier_of(request) {
            // A wheel's tag declares that these come from the system.
            Some(Supplier::System) => !self.job.package.is_wheel(),
            supplier => supplier.is_none(),
        }
    }

    /// The build that the client was probably linked against, from `--search` or the tree.
    fn intended_build(&self, load: &Load, request: Request) -> Option<Name> {
        let (sim, edge, name) = (request.sim, request.edge, request.name);
        let does_not_start = self.stand_ins.does_not_start(&load.path);
        // An ELF file that works keeps the system's build. But if a program fails, a file that
        // searches the tree probably came from the same prefix, and needs the same builds.
        let may_use_search_dirs = sim.loader.runtime() == Runtime::MacOs
            || does_not_start
            || (!self.stand_ins.failing_programs.is_empty() && searches_tree(sim, edge));
        if may_use_search_dirs
            && !self.job.scope.search.is_empty()
            && let Some(library) = diagnose::library_in_search_dirs(sim, request.client_id, name)
        {
            return Some(library);
        }
        if does_not_start && let Some(library) = self.tree_build_near_missing_library(sim, name) {
            return Some(library);
        }
        self.tree_build_without_soname_link(edge)
    }

    /// The tree's own build, if the loader searched its directory but its soname link is gone.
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
        let libraries = &self.tree_libraries;
        let found = missing.flat_map(|edge| libraries.with_file_name(&edge.dependency.name));
        let dirs: HashSet<Name> = found.map(Name::parent).collect();
        let mut builds = libraries.with_file_name(name);
        builds.find(|path| dirs.contains(&path.parent())).cloned()
    }
}

/// Whether the search for a dependency tried an rpath that leads into the tree.
fn searches_tree(sim: Simulation, edge: &Edge) -> bool {
    edge.all_tried().any(|attempt| match &attempt.rule {
        Rule::Rpath { owner, entry } => sim.classify(*owner, entry).is_inside(),
        _ => false,
    })
}
