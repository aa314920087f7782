//! What `--add` ships: libraries that no load command names, and directories of them.

use super::resolve::{Dir, Needs, Resolver};
use super::{Relocation, hints};
use crate::diagnose::audit::{self, Inventory};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{Package, Supplier, app};

pub struct Addition {
    /// The real path of a binary or a directory.
    pub source: Name,
    /// What the user calls it, which may be the name of a link.
    pub name: Name,
    /// The real path of its copy. `None` puts it with the other libraries.
    pub place: Option<Name>,
    pub is_directory: bool,
    pub binaries: Vec<Subject>,
}

impl Addition {
    fn is_library(&self) -> bool {
        !self.is_directory && self.binaries[0].binary.kind() != Kind::Executable
    }
}

/// Fails on a binary that no process of the tree could load, or that only the system may supply.
pub fn check(job: Relocation) -> Result<(), Obstacle> {
    let own = &job.inventory.binaries;
    for file in job.additions.iter().flat_map(|added| &added.binaries) {
        let path = &file.file.path;
        let name = file.install_name().unwrap_or(path).leaf();
        // In an interpreter, another wheel may have loaded the system's first.
        let is_policys = job.package.is_wheel()
            && job.package.supplier_of(file.loader(), &name) == Some(Supplier::System);
        if is_policys || file.loader().is_part_of_runtime(&name) {
            return Err(Obstacle::AddsSystemLibrary(path.clone()));
        }
        if !own.is_empty() && !own.iter().any(|other| can_meet(file, other)) {
            return Err(Obstacle::AddsOtherPlatform(path.clone()));
        }
    }
    Ok(())
}

fn can_meet(one: &Subject, other: &Subject) -> bool {
    let kinds = |file: &Subject| -> Vec<_> {
        let images = file.binary.images.iter();
        images
            .map(|image| (image.format(), image.arch.family()))
            .collect()
    };
    let others = kinds(other);
    kinds(one).iter().any(|kind| others.contains(kind))
}

/// The real path of the added library that `dlopen` would be given this name for.
pub fn called(machine: &Machine, additions: &[Addition], name: &Name) -> Option<Name> {
    additions.iter().find_map(|added| {
        if added.is_directory {
            Some(machine.subject(&added.source.join(name)).ok()?.file.path)
        } else {
            (added.name == *name).then(|| added.source.clone())
        }
    })
}

/// The real paths of the added libraries that no member links or is led to.
pub fn unreached<'a>(job: Relocation<'a>, needs: &'a Needs) -> impl Iterator<Item = &'a Name> {
    let is_reached = |library: &Name| {
        needs.members.values().any(|member| {
            member.libraries.contains(library) || member.opens.values().any(|one| one == library)
        })
    };
    let libraries = job.additions.iter().filter(|added| added.is_library());
    libraries
        .map(|added| &added.source)
        .filter(move |library| !is_reached(library))
}

impl Resolver<'_> {
    pub fn take_additions(&mut self, process: &Process) {
        let mut process = process.clone();
        if let Package::App(top) = self.job.package
            && process.host.is_none()
        {
            process.host = app::main_binary(&self.machine.target, top);
        }
        for added in self.job.additions {
            if added.is_directory {
                let dir = Dir { found_by: None };
                self.needs.dirs.insert(added.source.clone(), dir);
            }
            let inventory = Inventory::of(added.binaries.clone(), Default::default());
            let mut loads = audit::loads(self.machine, &process, &inventory);
            if !self.tree_archs.is_empty() {
                let is_loaded = |arch: Arch| {
                    let mut archs = self.tree_archs.iter();
                    archs.any(|own| own.family() == arch.family())
                };
                loads.retain(|load| load.process.arch.is_some_and(is_loaded));
            }
            // The tree's own loads come first, since they show what these find in the process.
            self.pending.splice(0..0, loads);
        }
    }

    /// A library whose name no member holds may be opened by any of the tree's binaries that call `dlopen`.
    pub fn lead_openers_to_additions(&mut self) {
        let members = &self.needs.members;
        let is_named = |name| members.values().any(|one| one.opens.contains_key(name));
        let unnamed: Vec<&Addition> = (self.job.additions.iter())
            .filter(|added| added.is_library() && !is_named(&added.name))
            .collect();
        for added in unnamed {
            for file in &self.job.inventory.binaries {
                if can_meet(file, &added.binaries[0]) && hints::opens_libraries(self.machine, file)
                {
                    let opens = &mut self.member(&file.file.path).opens;
                    opens.insert(added.name.clone(), added.source.clone());
                }
            }
        }
    }
}
