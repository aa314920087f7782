//! The libraries that users' machines supply, and the ways to them that have to stay.

use super::resolve::Resolver;
use crate::diagnose::Simulation;
use crate::loader::Anchor;
use crate::model::*;
use crate::package::{self, Supplier, builds, manylinux};

impl Resolver<'_> {
    pub fn supplier_of(&self, sim: Simulation, name: &Name) -> Option<Supplier> {
        let supplier = self.job.package.supplier_of(sim.loader, name);
        // Only a wheel that is being bundled does without libpython.
        supplier.filter(|supplier| self.job.copies_in || *supplier != Supplier::Interpreter)
    }

    /// Whether the finished tree should have a library that a load has found.
    pub fn is_wanted(&self, sim: Simulation, edge: &Edge, library: NodeId) -> bool {
        let (node, name) = (&sim.graph.nodes[library], &edge.dependency.name);
        if node.origin != Origin::Disk {
            return false;
        }
        if self.holds(&node.path) {
            return true;
        }
        let is_hosts = sim.graph.edges[node.loaded_by].purpose != Purpose::Link
            && node.path != sim.graph.context.subject
            && !self.needs.members.contains_key(&node.path);
        if is_hosts || self.job.scope.excludes(name) {
            return false;
        }
        match self.supplier_of(sim, name) {
            // A wheel's tag says that these come from the system, and so does each other wheel in the process.
            Some(Supplier::System)
                if self.job.package.is_wheel() || sim.loader.is_part_of_runtime(name) =>
            {
                false
            }
            Some(Supplier::System) => !package::is_default_library_dir(&node.path.parent()),
            Some(Supplier::Interpreter) => {
                let mut additions = self.job.additions.iter();
                self.own_program(sim).is_some() && additions.any(|added| added.source == node.path)
            }
            Some(_) => false,
            None if sim.loader.is_system(&node.path) => {
                !sim.loader.constants().links_by_path
                    && (self.job.copies_in || !manylinux::is_on_every_machine(sim.loader, name))
            }
            None => true,
        }
    }

    /// The program of a load, if it is one that is shipped.
    fn own_program(&self, sim: Simulation) -> Option<Name> {
        let program = &sim.graph.executable()?.path;
        (self.holds(program) || *program == sim.graph.context.subject).then(|| program.clone())
    }

    /// For a library that users' machines supply.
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
        if !self.job.copies_in && !is_runtime && supplier != Some(Supplier::GraphicsDriver) {
            // A new rpath for another library may bring the tree's copy of this one into reach.
            for copy in self.shipped.answering_to(name) {
                self.needs
                    .replacements
                    .insert((path.clone(), name.clone(), Some(copy.clone())));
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
                    return self.fail(finding.needing(name).advising(Advice::AddOrExclude));
                }
                // The programs have been loaded first, and one of them may need it.
                if self.member(path).pins.contains_key(name) {
                    return;
                }
                self.member(path).dropped.insert(name.clone());
            }
            (Supplier::GraphicsDriver, Some(_)) => self.keep_ways_to(sim, edge),
            (Supplier::GraphicsDriver, None) => {
                let finding = Finding::refusal(Issue::NotLoaded(Purpose::Link), path).needing(name);
                self.needs.left_alone.push(finding.key());
            }
            (Supplier::System, Some(found)) => {
                self.needs.private_builds.insert(found.clone());
            }
            _ => {}
        }
        if supplier == Supplier::System {
            self.needs
                .replacements
                .insert((path.clone(), name.clone(), None));
        }
        self.needs.left_out.insert((supplier, name.leaf()));
    }

    /// For an excluded library.
    pub fn leave_to_user(&mut self, sim: Simulation, client: NodeId, edge: &Edge) {
        let (client, name) = (sim.path(client), &edge.dependency.name);
        self.needs.left_out.insert((Supplier::User, name.leaf()));
        self.keep_ways_to(sim, edge);
        // A path from a copy would lead elsewhere in its new place.
        if !self.holds(client)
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

    /// The name under which a process that has loaded the library knows it, unless that is a path of the build.
    fn name_for_users(&self, sim: Simulation, name: &Name, library: &Name) -> Name {
        let own = self
            .machine
            .subject(library)
            .ok()
            .and_then(|file| file.install_name().cloned());
        let is_usable = |own: &Name| {
            sim.loader.rpath_tail(own).is_some()
                || own.is_absolute() && !builds::looks_like_build_path(own)
        };
        own.filter(is_usable)
            .unwrap_or_else(|| sim.loader.searched_name(&name.leaf()))
    }

    /// For a library that stays outside.
    pub fn keep_ways_to(&mut self, sim: Simulation, edge: &Edge) {
        self.needs
            .from_elsewhere
            .insert(edge.dependency.name.clone());
        for (owner, entry) in ways_to(sim, edge) {
            // A wheel is installed elsewhere, where anybody might own a directory of the build's name.
            let is_of_build = match sim.loader.anchor(&entry) {
                Anchor::Absolute => builds::looks_like_build_path(&entry),
                Anchor::WorkingDirectory => true,
                _ => !self.holds(&owner),
            };
            if self.job.bundles_wheel() && is_of_build {
                self.needs.left_to_user.insert(edge.dependency.name.clone());
            } else {
                self.keep_rpath(&owner, &entry);
            }
        }
    }

    pub fn keep_rpath(&mut self, owner: &Name, entry: &Name) {
        if self.holds(owner) || self.needs.members.contains_key(owner) {
            self.member(owner).needed_rpaths.insert(entry.clone());
        }
    }
}

/// The rpath that finds a library, or if none does, each that may on another machine. Each follows the file that has it.
pub fn ways_to(sim: Simulation, edge: &Edge) -> Vec<(Name, Name)> {
    let ways = edge.all_tried().filter_map(|attempt| {
        let Rule::Rpath { owner, entry } = &attempt.rule else {
            return None;
        };
        let may_serve = match sim.loader.anchor(entry) {
            Anchor::Absolute => !builds::looks_like_build_path(entry),
            Anchor::WorkingDirectory => false,
            _ => true,
        };
        (attempt.outcome.is_accepted() || edge.failed() && may_serve)
            .then(|| (sim.path(*owner).clone(), entry.clone()))
    });
    ways.collect()
}
