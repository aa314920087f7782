//! What an audit knows of its whole tree, and each of its loads may ask.

use std::sync::Arc;

use foldhash::HashSet;

use super::dependencies::Dependencies;
use super::promises::Promises;
use super::{ByInstallName, Inventory, LinkedFrom, Usage, portability, preloading};
use crate::diagnose::{Scope, Simulation, Surroundings};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{self, Package, Promise, Supplier, manylinux, python};
use crate::vfs::Memo;

pub struct Tree<'a> {
    pub scope: &'a Scope,
    pub inventory: &'a Inventory,
    pub question: Question,
    pub shipped: Arc<HashSet<Name>>,
    pub by_install_name: ByInstallName<'a>,
    pub dependencies: Dependencies,
    pub promises: Promises,
    pub linked_from: LinkedFrom,
    /// Empty until every load has been made.
    pub(super) usage: Usage,
    /// For each symbol, the binaries that have it, by their places in the inventory. Programs come first.
    exporters: Memo<(Arch, Name), Arc<[usize]>>,
}

impl<'a> Tree<'a> {
    pub fn new(
        machine: &Machine,
        process: &Process,
        scope: &'a Scope,
        inventory: &'a Inventory,
        question: Question,
    ) -> Self {
        Self {
            scope,
            inventory,
            question,
            shipped: Arc::new(portability::shipped(machine, process, inventory)),
            by_install_name: ByInstallName::of(inventory),
            dependencies: Dependencies::gather(machine, inventory),
            promises: Promises::gather(machine, inventory),
            linked_from: LinkedFrom::of(machine, inventory),
            usage: Usage::default(),
            exporters: Memo::default(),
        }
    }

    pub fn ships(&self, path: &Name) -> bool {
        self.scope.holds(path) || self.shipped.contains(path)
    }

    /// Whether nothing is going to move a file: it is part of a whole root, a Debian package or the installed system.
    pub fn has_fixed_place(&self, path: &Name) -> bool {
        self.scope.trees.iter().any(|top| *top == "/")
            || self.dependencies.has_fixed_place(path)
            || self.question != Question::Portable && package::is_installed_system(path)
    }

    /// Whether the machines that the tree is for have a library, whatever this one has.
    pub fn leaves_to_system(&self, sim: Simulation, name: &Name) -> bool {
        let supplier =
            (self.scope.bundled.as_ref()).and_then(|package| package.supplier_of(sim.loader, name));
        let is_usual = sim.graph.context.format == Format::Elf
            && manylinux::is_on_every_machine(sim.loader, name);
        self.question == Question::Portable
            && !name.contains(&b'/')
            && (supplier.is_some() || is_usual && sim.target().is_this_machine())
    }

    /// A wheel may be for newer systems than this one. Its tag says so, and is checked by itself.
    fn is_for_newer_system(&self, sim: Simulation, client: &Name, library: &Name) -> bool {
        let has_tag = self
            .promises
            .covering(client)
            .is_some_and(Promise::names_a_release)
            && sim.target().is_this_machine()
            || self.scope.bundled.as_ref().is_some_and(Package::is_wheel);
        let supplier = Package::Wheel(Name::default()).supplier_of(sim.loader, library);
        self.question == Question::Portable
            && has_tag
            && sim.process.glibc.is_none()
            && supplier == Some(Supplier::System)
    }

    fn exporters_of(&self, machine: &Machine, arch: Arch, symbol: &Name) -> Arc<[usize]> {
        self.exporters.get(&(arch, symbol.clone()), || {
            let binaries = &self.inventory.binaries;
            let has_it = |&place: &usize| {
                let Subject { file, binary, .. } = &binaries[place];
                let mut slices = binary
                    .images
                    .iter()
                    .filter(|image| image.arch.family() == arch);
                slices.any(|image| machine.exports(file, image, symbol))
            };
            let is_program = |&place: &usize| binaries[place].binary.kind() == Kind::Executable;
            match (0..binaries.len()).filter(is_program).find(has_it) {
                Some(program) => [program].into(),
                None => (0..binaries.len()).filter(has_it).collect(),
            }
        })
    }
}

impl Surroundings for Tree<'_> {
    fn preloaded(&self, sim: Simulation, edge: &Edge, failure: &Finding) -> Option<(Issue, Name)> {
        preloading::preloaded(self, sim, edge, failure)
    }

    fn left_to_others(&self, sim: Simulation, edge: &Edge, fault: &Finding) -> Option<Issue> {
        let (client, name) = (sim.path(edge.client?), &edge.dependency.name);
        let is_left_to_system = match (&fault.issue, edge.library()) {
            (Issue::VersionMissing { .. }, Some(library)) => {
                !self.ships(sim.path(library)) && self.is_for_newer_system(sim, client, name)
            }
            (_, None) => edge.met_no_file() && self.leaves_to_system(sim, name),
            _ => false,
        };
        if is_left_to_system {
            return Some(Issue::LeftToSystem(Box::new(fault.issue.clone())));
        }
        self.dependencies.supplying(sim, edge, fault)
    }

    fn exporter(&self, sim: Simulation, symbol: &Name) -> Option<&Subject> {
        let is_another_build = |file: &Subject| {
            sim.graph.files().any(|(_, node, image)| {
                node.path.leaf() == file.file.path.leaf()
                    || image.install_name.is_some()
                        && image.install_name.as_ref() == file.install_name()
            })
        };
        let all = self.exporters_of(sim.machine, sim.graph.context.arch.family(), symbol);
        let mut files = all.iter().map(|&place| &self.inventory.binaries[place]);
        let subject = &sim.graph.context.subject;
        files.find(|file| {
            !is_another_build(file) && self.dependencies.may_meet(subject, &file.file.path)
        })
    }

    fn may_get_symbols_from_dependency(&self, sim: Simulation, client: &Name) -> bool {
        let packages = self.dependencies.declared_for(client);
        !packages.is_empty()
            && python::shares_symbols_of_any(sim.target(), &self.scope.trees, client, packages)
    }

    fn is_installed(&self, sim: Simulation, path: &Name) -> bool {
        python::is_installed(sim.target(), path)
    }
}
