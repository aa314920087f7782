//! The tree's own copy of a library that is found outside it.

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
pub struct Shipped {
    /// By the name of the file, or of a link to it.
    by_file_name: HashMap<Name, BTreeSet<Name>>,
    /// By the last component of the install name, which an older release that lies beside it has too.
    by_install_name: HashMap<Name, BTreeSet<Name>>,
}

impl Shipped {
    pub fn of(machine: &Machine, inventory: &Inventory) -> Self {
        let mut shipped = Self::default();
        let is_candidate = |file: &&Subject| {
            file.binary.kind() == Kind::Library && !package::is_for_newer_cpu(&file.file.path)
        };
        let mut libraries = BTreeSet::new();
        for library in inventory.binaries.iter().filter(is_candidate) {
            let path = &library.file.path;
            libraries.insert(path);
            shipped
                .by_file_name
                .entry(path.leaf())
                .or_default()
                .insert(path.clone());
            if let Some(name) = library.install_name() {
                shipped
                    .by_install_name
                    .entry(name.leaf())
                    .or_default()
                    .insert(path.clone());
            }
        }
        for link in &inventory.links {
            if let Some(end) = machine
                .target
                .file(link, Case::Exact)
                .filter(|end| libraries.contains(&end.path))
            {
                shipped
                    .by_file_name
                    .entry(link.leaf())
                    .or_default()
                    .insert(end.path);
            }
        }
        shipped
    }

    /// The libraries that a search could find by this name.
    pub fn answering_to(&self, name: &Name) -> impl Iterator<Item = &Name> {
        self.by_file_name.get(&name.leaf()).into_iter().flatten()
    }

    pub fn with_install_name(&self, name: &Name) -> impl Iterator<Item = &Name> {
        self.by_install_name.get(&name.leaf()).into_iter().flatten()
    }

    /// The one with the same code as `found`; or else the one that has the name, unless several builds have it.
    pub fn in_place_of(
        &self,
        machine: &Machine,
        name: &Name,
        found: &Name,
        arch: Arch,
    ) -> Option<Name> {
        let found = machine.subject(found).ok()?;
        let usable = |index: &HashMap<Name, BTreeSet<Name>>| -> Vec<FileRef> {
            let paths = index.get(&name.leaf()).into_iter().flatten();
            let files = paths.filter_map(|path| machine.subject(path).ok());
            files
                .filter(|file| file.binary.format() == found.binary.format())
                .filter(|file| {
                    file.binary
                        .archs()
                        .iter()
                        .any(|own| own.family() == arch.family())
                })
                .map(|file| file.file)
                .collect()
        };
        let (named, calling_themselves_so) =
            (usable(&self.by_file_name), usable(&self.by_install_name));
        let mut all = named.iter().chain(&calling_themselves_so);
        if let Some(same) = all.find(|copy| is_same_code(machine, &found.file, copy)) {
            return Some(same.path.clone());
        }
        let best = if named.is_empty() {
            calling_themselves_so
        } else {
            named
        };
        let (first, others) = best.split_first()?;
        (others
            .iter()
            .all(|other| is_same_code(machine, first, other)))
        .then(|| first.path.clone())
    }
}
