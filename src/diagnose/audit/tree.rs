//! Facts about the audited *tree* as a whole: all the directories, archives and files that were
//! given to one audit. They are gathered once, before any simulated load is diagnosed.
//!
//! The diagnosis of a single load consults them through [`Surroundings`]. For example, a missing
//! library is not an error if another file in the tree preloads it.

use std::sync::Arc;

use foldhash::HashSet;

use super::declared_platforms::Declarations;
use super::package_dependencies::PackageDependencies;
use super::{ByInstallName, Inventory, LibraryUsage, LinkedFrom, portability, preloading};
use crate::diagnose::{Scope, Simulation, Surroundings};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{self, DeclaredPlatforms, Package, Supplier, manylinux, python};
use crate::vfs::Memo;

pub struct AuditedTree<'a> {
    pub machine: &'a Machine,
    pub scope: &'a Scope,
    pub inventory: &'a Inventory,
    pub question: Question,
    /// The directories and files that the user would distribute.
    pub shipped: Arc<HashSet<Name>>,
    pub by_install_name: ByInstallName<'a>,
    pub dependencies: PackageDependencies,
    pub declarations: Declarations,
    pub linked_from: LinkedFrom,
    /// Empty until every load has been simulated.
    pub(super) usage: LibraryUsage,
    /// The cache of [`Self::exporters_of`].
    exporters: Memo<(Arch, Name), Arc<[usize]>>,
    /// The cache of [`Self::is_imported_first`], by top-level Python package.
    first_imported: Memo<Name, Option<Name>>,
}

impl<'a> AuditedTree<'a> {
    pub fn new(
        machine: &'a Machine,
        process: &Process,
        scope: &'a Scope,
        inventory: &'a Inventory,
        question: Question,
    ) -> Self {
        Self {
            machine,
            scope,
            inventory,
            question,
            shipped: Arc::new(portability::shipped(machine, process, inventory)),
            by_install_name: ByInstallName::of(inventory),
            dependencies: PackageDependencies::gather(machine, inventory),
            declarations: Declarations::gather(machine, inventory),
            linked_from: LinkedFrom::of(machine, inventory),
            usage: LibraryUsage::default(),
            exporters: Memo::default(),
            first_imported: Memo::default(),
        }
    }

    /// Whether Python loads `module` before any other binary of its package.
    pub fn is_imported_first(&self, module: &Name) -> bool {
        let is_package = |dir: &Name| python::is_package(&self.machine.target, dir);
        let Some(package) = module.ancestors().take_while(is_package).last() else {
            return false;
        };
        let find = || python::first_binary_imported(self.machine, &package);
        self.first_imported.get(&package, find).as_ref() == Some(module)
    }

    /// Whether a real path is part of what the user would distribute.
    pub fn ships(&self, path: &Name) -> bool {
        self.scope.is_in_tree(path) || self.shipped.contains(path)
    }

    /// Whether a file will never be moved, because it is part of a whole root file system, a Debian
    /// package or the installed system.
    pub fn has_fixed_location(&self, path: &Name) -> bool {
        self.scope.trees.iter().any(|top| *top == "/")
            || self.dependencies.has_fixed_location(path)
            || (self.question != Question::Portable && package::is_in_os_dir(path))
    }

    /// Whether, in a portability check, the destination machines are expected to provide the
    /// library `name`, even if this machine does not have it.
    pub fn is_expected_on_system(&self, sim: Simulation, name: &Name) -> bool {
        let bundled = self.scope.bundled.as_ref();
        let supplier = bundled.and_then(|package| package.supplier_of(sim.loader, name));
        let is_standard = sim.graph.context.format == Format::Elf
            && manylinux::is_on_every_machine(sim.loader, name)
            && sim.target().is_this_machine();
        let is_soname = !name.contains(&b'/');
        self.question == Question::Portable && is_soname && (supplier.is_some() || is_standard)
    }

    /// Whether a symbol version missing from this machine's `library` is to be expected, because
    /// the client's wheel may be for newer systems. The wheel's tag is checked separately.
    fn is_for_newer_system(&self, sim: Simulation, client: &Name, library: &Name) -> bool {
        // With `--glibc`, the user has said which system is meant.
        if self.question != Question::Portable || sim.process.glibc.is_some() {
            return false;
        }
        let declared = self.declarations.covering(client);
        let has_versioned_tag = declared.is_some_and(DeclaredPlatforms::has_minimum_version)
            && sim.target().is_this_machine();
        let will_be_tagged = self.scope.bundled.as_ref().is_some_and(Package::is_wheel);
        // Any wheel will do here: the question is whether the wheel policies allow the library.
        let supplier = Package::Wheel(Name::default()).supplier_of(sim.loader, library);
        (has_versioned_tag || will_be_tagged) && supplier == Some(Supplier::System)
    }

    /// Returns the indexes in the inventory of the binaries that export a symbol. If a program
    /// does, only the first such program is returned.
    fn exporters_of(&self, arch: Arch, symbol: &Name) -> Arc<[usize]> {
        self.exporters.get(&(arch, symbol.clone()), || {
            let (machine, binaries) = (self.machine, &self.inventory.binaries);
            let exports = |&index: &usize| slice_exports(machine, &binaries[index], arch, symbol);
            let is_program = |&index: &usize| binaries[index].binary.kind() == Kind::Executable;
            match (0..binaries.len()).filter(is_program).find(exports) {
                Some(program) => [program].into(),
                None => (0..binaries.len()).filter(exports).collect(),
            }
        })
    }
}

fn slice_exports(machine: &Machine, file: &Subject, arch: Arch, symbol: &Name) -> bool {
    let mut images = file.binary.images.iter();
    images.any(|image| image.arch.family() == arch && machine.exports(&file.file, image, symbol))
}

/// Whether `graph` has an image with the same file name or install name as `file`.
fn has_build_of(graph: &Graph, file: &Subject) -> bool {
    graph.files().any(|(_, node, image)| {
        node.path.leaf() == file.file.path.leaf()
            || (image.install_name.is_some() && image.install_name.as_ref() == file.install_name())
    })
}

impl Surroundings for AuditedTree<'_> {
    fn loaded_earlier(
        &self,
        sim: Simulation,
        edge: &Edge,
        failure: &Finding,
    ) -> Option<(Issue, Name)> {
        preloading::loaded_earlier(self, sim, edge, failure)
    }

    fn provided_elsewhere(&self, sim: Simulation, edge: &Edge, failure: &Finding) -> Option<Issue> {
        let (client, name) = (sim.path(edge.client?), &edge.dependency.name);
        let is_left_to_system = match (&failure.issue, edge.library()) {
            (Issue::VersionMissing { .. }, Some(library)) => {
                !self.ships(sim.path(library)) && self.is_for_newer_system(sim, client, name)
            }
            (_, None) => edge.found_no_file() && self.is_expected_on_system(sim, name),
            _ => false,
        };
        if is_left_to_system {
            return Some(Issue::LeftToSystem(Box::new(failure.issue.clone())));
        }
        self.dependencies.explain(sim, edge, failure)
    }

    fn exporter(&self, sim: Simulation, symbol: &Name) -> Option<&Subject> {
        let all = self.exporters_of(sim.graph.context.arch.family(), symbol);
        let mut files = all.iter().map(|&index| &self.inventory.binaries[index]);
        let (subject, packages) = (&sim.graph.context.subject, &self.dependencies);
        files.find(|file| {
            !has_build_of(sim.graph, file) && packages.may_share_process(subject, &file.file.path)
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
