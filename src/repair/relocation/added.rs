//! Implements `--add`, which ships binaries or directories that no load command names. A *member*
//! is a binary that the finished tree will contain.

use super::Relocation;
use super::dlopen::calls;
use super::needs::{Needs, TreeMember};
use super::resolve::Resolver;
use crate::diagnose::audit::{self, Inventory};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{Package, Supplier, app};

/// One argument of `--add`.
pub struct Addition {
    /// The real path of a binary or a directory.
    pub source: Name,
    /// The file name that the user gave, which may be that of a link.
    pub name: Name,
    /// The real path for the copy. `None` puts it with the other libraries.
    pub destination: Option<Name>,
    pub is_directory: bool,
    pub binaries: Vec<Subject>,
}

impl Addition {
    fn is_library(&self) -> bool {
        !self.is_directory && self.binaries[0].binary.kind() != Kind::Executable
    }
}

/// Fails if an added binary is for another platform than the tree, or must come from the system.
pub fn check(job: Relocation) -> Result<(), Obstacle> {
    let tree_binaries = &job.inventory.binaries;
    for file in job.additions.iter().flat_map(|added| &added.binaries) {
        let path = &file.file.path;
        let name = file.install_name().unwrap_or(path).leaf();
        // In a Python process, another wheel may have loaded the system's build first.
        let is_in_policy = job.package.is_wheel()
            && job.package.supplier_of(file.loader(), &name) == Some(Supplier::System);
        if is_in_policy || file.loader().is_part_of_runtime(&name) {
            return Err(Obstacle::AddsSystemLibrary(path.clone()));
        }
        let mut others = tree_binaries.iter();
        if !tree_binaries.is_empty() && !others.any(|other| is_same_platform(file, other)) {
            return Err(Obstacle::AddsOtherPlatform(path.clone()));
        }
    }
    Ok(())
}

/// Whether two binaries have a format and an architecture family in common.
fn is_same_platform(a: &Subject, b: &Subject) -> bool {
    let mut slices = a.binary.images.iter();
    a.binary.format() == b.binary.format() && slices.any(|slice| b.binary.has_family_of(slice.arch))
}

/// The real path of the added library that has the file name `name`.
pub fn find_by_name(machine: &Machine, additions: &[Addition], name: &Name) -> Option<Name> {
    additions.iter().find_map(|added| {
        if added.is_directory {
            Some(machine.subject(&added.source.join(name)).ok()?.file.path)
        } else {
            (added.name == *name).then(|| added.source.clone())
        }
    })
}

/// The real paths of the added libraries that no member links or opens.
pub fn unreached<'a>(job: Relocation<'a>, needs: &'a Needs) -> impl Iterator<Item = &'a Name> {
    let libraries = job.additions.iter().filter(|added| added.is_library());
    libraries.map(|added| &added.source).filter(|&library| {
        let uses_it = |member: &TreeMember| {
            member.libraries.contains(library) || member.opens.values().any(|path| path == library)
        };
        !needs.members.values().any(uses_it)
    })
}

impl Resolver<'_> {
    /// Queues the loads of the added binaries, for the architectures that the tree has.
    pub fn queue_additions(&mut self, process: &Process) {
        let mut process = process.clone();
        if let Package::App(top) = self.job.package
            && process.host.is_none()
        {
            process.host = app::main_binary(&self.machine.target, top);
        }
        for added in self.job.additions {
            if added.is_directory {
                self.needs.copied_dirs.insert(added.source.clone(), None);
            }
            let inventory = Inventory::of(added.binaries.clone(), Default::default());
            let mut loads = audit::loads(self.machine, &process, &inventory);
            if !self.tree_archs.is_empty() {
                loads.retain(|load| {
                    let family = load.process.arch.map(Arch::family);
                    let mut archs = self.tree_archs.iter();
                    archs.any(|arch| Some(arch.family()) == family)
                });
            }
            // These run after the tree's own loads, which show what is already in the process.
            self.pending.splice(0..0, loads);
        }
    }

    /// If no member has the name of an added library among its strings, any binary that calls
    /// `dlopen` may open it. Records that, so that each of them gets an rpath to it.
    pub fn connect_openers_to_additions(&mut self) {
        let mut unnamed = Vec::from_iter(self.job.additions);
        unnamed.retain(|added| {
            let mut members = self.needs.members.values();
            added.is_library() && !members.any(|member| member.opens.contains_key(&added.name))
        });
        for added in unnamed {
            for file in &self.job.inventory.binaries {
                if is_same_platform(file, &added.binaries[0])
                    && calls::opens_libraries(self.machine, file)
                {
                    self.add_opened(&file.file.path, &added.name, added.source.clone());
                }
            }
        }
    }
}
