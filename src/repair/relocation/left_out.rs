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
            Some(Supplier::System) => !package::is_default_library_folder(&node.path.parent()),
            Some(_) => false,
            None if sim.loader.is_system(&node.path) => {
                !sim.loader.names_by_path()
                    && (self.job.copies_in || !manylinux::is_on_every_machine(sim.loader, name))
            }
            None => true,
        }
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
            // A program that embeds Python has no interpreter around it.
            (Supplier::Interpreter, _) if sim.graph.context.executable == Some(client) => {
                let finding = Finding::refusal(Issue::NotOnEverySystem, path).needing(name);
                return self.fail(finding.advising(Advice::ShipOrExclude));
            }
            (Supplier::Interpreter, _) => {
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
    pub fn leave_to_user(&mut self, sim: Simulation, edge: &Edge) {
        let name = edge.dependency.name.leaf();
        self.needs.left_out.insert((Supplier::User, name));
        self.keep_ways_to(sim, edge);
    }

    /// For a library that stays outside.
    pub fn keep_ways_to(&mut self, sim: Simulation, edge: &Edge) {
        self.needs
            .from_elsewhere
            .insert(edge.dependency.name.clone());
        let is_for_wheel = self.job.copies_in && self.job.package.is_wheel();
        for (owner, entry) in ways_to(sim, edge) {
            // A wheel is installed elsewhere, where anybody might own a directory of the build's name.
            let is_of_build = match sim.loader.anchor(&entry) {
                Anchor::Absolute => builds::looks_like_build_path(&entry),
                Anchor::WorkingDirectory => true,
                _ => !self.holds(&owner),
            };
            if is_for_wheel && is_of_build {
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
