//! Decides which libraries are not shipped, because the user's machine supplies them: system
//! libraries, graphics drivers, libpython, and whatever `--exclude` names. The rpaths that lead to
//! such a library may have to be kept.

use super::resolve::Resolver;
use crate::diagnose::Simulation;
use crate::loader::Anchor;
use crate::model::*;
use crate::package::{self, Supplier, builds, manylinux};

impl Resolver<'_> {
    /// Who supplies the library `name` on users' machines, if anyone does.
    pub fn supplier_of(&self, sim: Simulation, name: &Name) -> Option<Supplier> {
        let supplier = self.job.package.supplier_of(sim.loader, name);
        // The dependency on libpython is removed only when a wheel is bundled.
        supplier.filter(|supplier| self.job.copies_libraries || *supplier != Supplier::Interpreter)
    }

    /// Whether the finished tree should have a library that a load has found.
    pub fn should_ship(&self, sim: Simulation, edge: &Edge, library: NodeId) -> bool {
        let (node, name) = (&sim.graph.nodes[library], &edge.dependency.name);
        if node.origin != Origin::Disk {
            return false;
        }
        if self.in_tree(&node.path) {
            return true;
        }
        // The library was loaded as the host, or preloaded, and not because anything links it.
        let is_from_host = sim.graph.edges[node.loaded_by].purpose != Purpose::Link
            && node.path != sim.graph.context.subject
            && !self.needs.members.contains_key(&node.path);
        if is_from_host || self.job.scope.excludes(name) {
            return false;
        }
        match self.supplier_of(sim, name) {
            // A wheel's tag declares that these come from the system, and the other wheels in the
            // process rely on that too.
            Some(Supplier::System)
                if self.job.package.is_wheel() || sim.loader.is_part_of_runtime(name) =>
            {
                false
            }
            Some(Supplier::System) => !package::is_default_library_dir(&node.path.parent()),
            // libpython is shipped only for a program that embeds Python, and only with `--add`.
            Some(Supplier::Interpreter) => {
                let mut additions = self.job.additions.iter();
                self.own_program(sim).is_some() && additions.any(|added| added.source == node.path)
            }
            Some(_) => false,
            // macOS's own libraries are never shipped (`links_by_path` means dyld). A Linux system
            // library is, except that `fix` leaves those that every distribution has.
            None if sim.loader.is_system(&node.path) => {
                !sim.loader.constants().links_by_path
                    && (self.job.copies_libraries
                        || !manylinux::is_on_every_machine(sim.loader, name))
            }
            None => true,
        }
    }

    /// The program of a load, if it is one that is shipped.
    fn own_program(&self, sim: Simulation) -> Option<Name> {
        let program = &sim.graph.executable()?.path;
        (self.in_tree(program) || *program == sim.graph.context.subject).then(|| program.clone())
    }

    /// Handles a dependency that is not shipped. `library` is what it resolves to today.
    pub fn leave_out(
        &mut self,
        sim: Simulation,
        client: NodeId,
        edge: &Edge,
        library: Option<NodeId>,
    ) {
        let (path, name) = (sim.path(client), &edge.dependency.name);
        self.needs.from_elsewhere.insert(name.clone());
        let supplier = self.supplier_of(sim, name);
        let is_runtime = sim.loader.is_part_of_runtime(name);
        if !self.job.copies_libraries && !is_runtime && supplier != Some(Supplier::GraphicsDriver) {
            // A new rpath for another library may also find the tree's copy of this one. Allow
            // that.
            for copy in self.own_copies.with_file_name(name) {
                self.needs.allow_replacement(path, name, Some(copy));
            }
        }
        let Some(supplier) = supplier else {
            if library.is_some_and(|id| sim.loader.is_system(sim.path(id))) {
                self.needs.left_out.insert((Supplier::System, name.leaf()));
            }
            return;
        };
        let private_build = library
            .map(|id| sim.path(id))
            .filter(|found| !sim.loader.is_system(found));
        match (supplier, private_build) {
            (Supplier::Interpreter, _) => {
                if let Some(program) = self.own_program(sim) {
                    let finding = Finding::refusal(Issue::EmbedsPython(program), path);
                    let finding = finding.with_dependency(name);
                    return self.fail(finding.with_advice(Advice::AddOrExclude));
                }
                // One of the tree's programs, which are loaded first, may need libpython shipped.
                if self.member(path).redirects.contains_key(name) {
                    return;
                }
                self.member(path).dropped.insert(name.clone());
            }
            (Supplier::GraphicsDriver, Some(_)) => self.keep_rpaths_for(sim, edge),
            (Supplier::GraphicsDriver, None) => {
                let finding =
                    Finding::refusal(Issue::NotLoaded(Purpose::Link), path).with_dependency(name);
                self.needs.left_alone.push(finding.key());
            }
            (Supplier::System, Some(found)) => {
                self.needs.private_builds.insert(found.clone());
            }
            _ => {}
        }
        if supplier == Supplier::System {
            self.needs.allow_replacement(path, name, None);
        }
        self.needs.left_out.insert((supplier, name.leaf()));
    }

    /// Handles a dependency that `--exclude` names.
    pub fn leave_to_user(&mut self, sim: Simulation, client: NodeId, edge: &Edge) {
        let (client, name) = (sim.path(client), &edge.dependency.name);
        self.needs.left_out.insert((Supplier::User, name.leaf()));
        self.keep_rpaths_for(sim, edge);
        // A relative path in a copied library would lead somewhere else from the new location.
        if !self.in_tree(client)
            && matches!(sim.loader.anchor(name), Anchor::OwnDir(_))
            && let Some(library) = edge.library().map(|id| sim.path(id))
        {
            let new = if self.job.package.is_wheel() {
                self.needs.left_to_user.insert(name.clone());
                self.name_for_users(sim, name, library)
            } else {
                library.clone()
            };
            self.job.scope.exclude_as(name, &new);
            self.member(client).renamed.insert(name.clone(), new);
        }
    }

    /// The name that matches `library` once the user has loaded it: its install name, or a name to
    /// search for if the install name is a path on the build machine.
    fn name_for_users(&self, sim: Simulation, name: &Name, library: &Name) -> Name {
        if let Ok(file) = self.machine.subject(library)
            && let Some(install_name) = file.install_name()
            && (sim.loader.rpath_tail(install_name).is_some()
                || (install_name.is_absolute() && !builds::looks_like_build_path(install_name)))
        {
            return install_name.clone();
        }
        sim.loader.rpath_name_for(&name.leaf())
    }

    /// Keeps the rpaths that lead to a library which stays outside the tree.
    pub fn keep_rpaths_for(&mut self, sim: Simulation, edge: &Edge) {
        let name = &edge.dependency.name;
        self.needs.from_elsewhere.insert(name.clone());
        for (owner, entry) in rpaths_for(sim, edge) {
            // A wheel keeps no rpath of the build machine. Where it is installed, anybody might own
            // a directory of that name.
            let is_build_path = match sim.loader.anchor(&entry) {
                Anchor::Absolute => builds::looks_like_build_path(&entry),
                Anchor::WorkingDirectory => true,
                _ => !self.in_tree(&owner),
            };
            if self.job.bundles_wheel() && is_build_path {
                self.needs.left_to_user.insert(name.clone());
            } else {
                self.keep_rpath(&owner, &entry);
            }
        }
    }

    pub fn keep_rpath(&mut self, owner: &Name, entry: &Name) {
        if self.in_tree(owner) || self.needs.members.contains_key(owner) {
            self.member(owner).needed_rpaths.insert(entry.clone());
        }
    }
}

/// The rpath that finds a dependency or, if it is missing, each rpath that may find it on another
/// machine. Returns pairs of the rpath's owner and the rpath.
pub fn rpaths_for(sim: Simulation, edge: &Edge) -> Vec<(Name, Name)> {
    let useful_rpaths = edge.all_tried().filter_map(|attempt| {
        let Rule::Rpath { owner, entry } = &attempt.rule else {
            return None;
        };
        let may_exist_elsewhere = match sim.loader.anchor(entry) {
            Anchor::Absolute => !builds::looks_like_build_path(entry),
            Anchor::WorkingDirectory => false,
            _ => true,
        };
        (attempt.outcome.is_accepted() || (edge.failed() && may_exist_elsewhere))
            .then(|| (sim.path(*owner).clone(), entry.clone()))
    });
    useful_rpaths.collect()
}
