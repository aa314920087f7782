//! An index of the libraries that are already in the tree, to find the tree's own copy of a library
//! that a load has found outside it.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::diagnose::audit::Inventory;
use crate::loader::{Machine, Subject};
use crate::model::{Arch, FileRef, Kind, Name};
use crate::package;
use crate::repair::identity::is_same_code;
use crate::vfs::Case;

/// The real paths of the tree's libraries.
#[derive(Default)]
pub struct TreeLibraries {
    /// By the name of the file, or of a link to it.
    by_file_name: HashMap<Name, BTreeSet<Name>>,
    /// By the last component of the install name. Several releases of a library can share that.
    by_install_name: HashMap<Name, BTreeSet<Name>>,
}

impl TreeLibraries {
    pub fn of(machine: &Machine, inventory: &Inventory) -> Self {
        let mut index = Self::default();
        let mut libraries = BTreeSet::new();
        for library in &inventory.binaries {
            let path = &library.file.path;
            if library.binary.kind() != Kind::Library || package::is_for_newer_cpu(path) {
                continue;
            }
            libraries.insert(path);
            let same = index.by_file_name.entry(path.leaf()).or_default();
            same.insert(path.clone());
            if let Some(name) = library.install_name() {
                let same = index.by_install_name.entry(name.leaf()).or_default();
                same.insert(path.clone());
            }
        }
        for link in &inventory.links {
            if let Some(end) = machine.target.file(link, Case::Exact)
                && libraries.contains(&end.path)
            {
                let same = index.by_file_name.entry(link.leaf()).or_default();
                same.insert(end.path);
            }
        }
        index
    }

    /// The libraries that a search could find by this name.
    pub fn with_file_name(&self, name: &Name) -> impl Iterator<Item = &Name> {
        self.by_file_name.get(&name.leaf()).into_iter().flatten()
    }

    pub fn with_install_name(&self, name: &Name) -> impl Iterator<Item = &Name> {
        self.by_install_name.get(&name.leaf()).into_iter().flatten()
    }

    /// The copy that can replace the outside library `found`, which was loaded as `name`. A copy
    /// with the same code is preferred. Otherwise a copy with that name is used, unless the tree
    /// has several different builds of it.
    pub fn in_place_of(
        &self,
        machine: &Machine,
        name: &Name,
        found: &Name,
        arch: Arch,
    ) -> Option<Name> {
        let found = machine.subject(found).ok()?;
        let usable = |path: &Name| {
            let Subject { binary, file, .. } = machine.subject(path).ok()?;
            (binary.format() == found.binary.format() && binary.has_family_of(arch)).then_some(file)
        };
        let mut copies: Vec<FileRef> = self.with_file_name(name).filter_map(usable).collect();
        let by_install_name = Vec::from_iter(self.with_install_name(name).filter_map(usable));
        let mut all = copies.iter().chain(&by_install_name);
        if let Some(same) = all.find(|copy| is_same_code(machine, &found.file, copy)) {
            return Some(same.path.clone());
        }
        if copies.is_empty() {
            copies = by_install_name;
        }
        let (first, others) = copies.split_first()?;
        let is_one_build = others.iter().all(|copy| is_same_code(machine, first, copy));
        is_one_build.then(|| first.path.clone())
    }
}
