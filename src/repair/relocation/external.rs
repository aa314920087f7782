//! Decides which libraries a relocated tree does not ship, because the user's machine supplies
//! them: system libraries, graphics drivers, libpython, and whatever `--exclude` names. The rpaths
//! that lead to such a library may have to be kept. Decisions are recorded in `Needs`, where a
//! *member* is a binary that is shipped.

use super::linked::Request;
use super::resolve::Resolver;
use crate::diagnose::Simulation;
use crate::loader::Anchor;
use crate::model::*;
use crate::package::{self, Supplier, builds, manylinux};
use crate::repair::hosts::OwnedRpath;

impl Resolver<'_> {
    /// Who supplies the library on users' machines, if anyone does.
    pub fn supplier_of(&self, Request { sim, name, .. }: Request) -> Option<Supplier> {
        let supplier = self.job.package.supplier_of(sim.loader, name);
        // The dependency on libpython is removed only when a wheel is bundled.
        supplier.filter(|supplier| self.job.copies_libraries || *supplier != Supplier::Interpreter)
    }

    /// Whether the finished tree should have a library that a load has found.
    pub fn should_ship(&self, request: Request, library: NodeId) -> bool {
        let Request { sim, name, .. } = request;
        let node = &sim.graph.nodes[library];
        if node.origin != Origin::Disk {
            return false;
        }
        if self.in_tree(&node.path) {
            return true;
        }
        // The library was loaded as the host, or preloaded, and not because anything links it.
        let is_from_host = sim.graph.edge_to(library).purpose != Purpose::Link
            && node.path != sim.graph.context.subject
            && !self.needs.members.contains_key(&node.path);
        if is_from_host || self.job.scope.excludes(name) {
            return false;
        }
        match self.supplier_of(request) {
            // A wheel's tag declares that these come from the system, and the other wheels in the
            // process rely on that too.
            Some(Supplier::System) if self.job.package.is_wheel() => false,
            Some(Supplier::System) => {
                !sim.loader.is_part_of_runtime(name)
                    && !package::is_default_library_dir(&node.path.parent())
            }
            // libpython is shipped only for a program that embeds Python, and only with `--add`.
            Some(Supplier::Interpreter) => {
                let mut additions = self.job.additions.iter();
                self.shipped_program(sim).is_some()
                    && additions.any(|added| added.source == node.path)
            }
            Some(_) => false,
            None if !sim.loader.is_system(&node.path) => true,
            // macOS's own libraries are never shipped. A Linux system library is, except that `fix`
            // leaves those that every distribution has.
            None if sim.loader.runtime() == Runtime::MacOs => false,
            None => self.job.copies_libraries || !manylinux::is_on_every_machine(sim.loader, name),
        }
    }

    /// The program of a load, unless it is only a host that stays outside the tree.
    fn shipped_program(&self, sim: Simulation) -> Option<Name> {
        let program = &sim.graph.executable()?.path;
        (self.in_tree(program) || *program == sim.graph.context.subject).then(|| program.clone())
    }

    /// Records a dependency that is not shipped: who supplies it, which file it may resolve to
    /// afterward, and which rpaths it still needs.
    pub fn leave_out(&mut self, request: Request) {
        let (client, name, sim) = (request.client, request.name, request.sim);
        self.needs.external_dependencies.insert(name.clone());
        let supplier = self.supplier_of(request);
        let must_match_machine =
            sim.loader.is_part_of_runtime(name) || supplier == Some(Supplier::GraphicsDriver);
        if !self.job.copies_libraries && !must_match_machine {
            // A new rpath for another library may also find the tree's copy of this one.
            for copy in self.tree_libraries.with_file_name(name) {
                self.needs.allow_replacement(client, name, Some(copy));
            }
        }
        // The load found the system's copy, a private build (a copy anywhere else), or nothing.
        let is_system_build = request
            .library()
            .is_some_and(|path| sim.loader.is_system(path));
        let private_build = request.library().filter(|path| !sim.loader.is_system(path));
        let supplier = match supplier {
            Some(Supplier::Interpreter) => return self.unlink_libpython(sim, client, name),
            Some(Supplier::GraphicsDriver) => {
                if private_build.is_some() {
                    self.keep_rpaths(request);
                } else {
                    // This machine may have no driver, which is not for the planner to fix.
                    self.needs.leave_unfixed(client, name);
                }
                Supplier::GraphicsDriver
            }
            Some(Supplier::System) => {
                self.needs.private_builds.extend(private_build.cloned());
                self.needs.allow_replacement(client, name, None);
                Supplier::System
            }
            Some(other) => other,
            None if is_system_build => Supplier::System,
            // There is no supplier to report.
            None => return,
        };
        self.needs.record_left_out(supplier, name);
    }

    /// An extension module gets Python's symbols from the interpreter that imports it, so it needs
    /// no dependency on libpython. A program that embeds Python does, which is an error.
    fn unlink_libpython(&mut self, sim: Simulation, client: &Name, name: &Name) {
        if let Some(program) = self.shipped_program(sim) {
            let finding = Finding::refusal(Issue::EmbedsPython(program), client);
            let finding = finding.with_dependency(name);
            return self.fail(finding.with_advice(Advice::AddOrExclude));
        }
        // A redirect means that libpython is shipped, for a program that was resolved earlier.
        let member = self.member(client);
        if !member.redirects.contains_key(name) {
            member.removed_dependencies.insert(name.clone());
            self.needs.record_left_out(Supplier::Interpreter, name);
        }
    }

    /// Handles a dependency that `--exclude` names.
    pub fn leave_to_user(&mut self, request: Request) {
        let (client, name, sim) = (request.client, request.name, request.sim);
        self.needs.record_left_out(Supplier::User, name);
        self.keep_rpaths(request);
        // A relative path in a copied library would lead somewhere else from the new location.
        if !self.in_tree(client)
            && matches!(sim.loader.anchor(name), Anchor::OwnDir(_))
            && let Some(library) = request.library()
        {
            let new = if self.job.package.is_wheel() {
                self.needs.left_to_user.insert(name.clone());
                self.name_for_users(sim, name, library)
            } else {
                library.clone()
            };
            self.job.scope.exclude_as(name, &new);
            let member = self.member(client);
            member.renamed_dependencies.insert(name.clone(), new);
        }
    }

    /// The name that matches `library` once the user has loaded it: its install name, or a name to
    /// search for if the install name is a path on the build machine.
    fn name_for_users(&self, sim: Simulation, name: &Name, library: &Name) -> Name {
        let is_portable = |name: &&Name| {
            sim.loader.rpath_relative_path(name).is_some()
                || (name.is_absolute() && !builds::looks_like_build_path(name))
        };
        let file = self.machine.subject(library).ok();
        let install_name = file.and_then(|file| file.install_name().filter(is_portable).cloned());
        install_name.unwrap_or_else(|| sim.loader.rpath_name_for(&name.leaf()))
    }

    /// Keeps the rpaths that lead to a library which stays outside the tree.
    pub fn keep_rpaths(&mut self, request: Request) {
        let Request { sim, name, .. } = request;
        self.needs.external_dependencies.insert(name.clone());
        for rpath in useful_rpaths(request) {
            // A wheel keeps no rpath of the build machine. Where it is installed, anybody might own
            // a directory of that name.
            let is_build_path = match sim.loader.anchor(&rpath.entry) {
                Anchor::Absolute => builds::looks_like_build_path(&rpath.entry),
                Anchor::WorkingDirectory => true,
                _ => !self.in_tree(&rpath.owner),
            };
            if self.job.bundles_wheel() && is_build_path {
                self.needs.left_to_user.insert(name.clone());
            } else {
                self.keep_rpath(&rpath);
            }
        }
    }

    pub fn keep_rpath(&mut self, OwnedRpath { owner, entry }: &OwnedRpath) {
        if self.in_tree(owner) || self.needs.members.contains_key(owner) {
            self.member(owner).needed_rpaths.insert(entry.clone());
        }
    }
}

/// The rpath that finds a dependency or, if it is missing, those that may on another machine.
pub fn useful_rpaths(Request { sim, edge, .. }: Request) -> Vec<OwnedRpath> {
    let mut rpaths = Vec::new();
    for attempt in edge.all_tried() {
        let Rule::Rpath { owner, entry } = &attempt.rule else {
            continue;
        };
        let may_exist_elsewhere = match sim.loader.anchor(entry) {
            Anchor::Absolute => !builds::looks_like_build_path(entry),
            Anchor::WorkingDirectory => false,
            _ => true,
        };
        if attempt.outcome.is_accepted() || (edge.failed() && may_exist_elsewhere) {
            rpaths.push(OwnedRpath::new(sim, *owner, entry));
        }
    }
    rpaths
}
