//! The symbolic links of a tree that a move would break, and those that give a library another `$ORIGIN`.

use std::collections::BTreeMap;

use super::{Inventory, binaries_reached_in};
use crate::diagnose::{Reach, Trees};
use crate::loader::{self, Machine};
use crate::model::{Format, Kind, Name};
use crate::package::{self, dirs, manylinux};
use crate::vfs::{Case, Entry};

#[derive(Clone)]
pub struct LooseLink {
    pub path: Name,
    /// Outside the tree, it is a real path.
    pub end: Name,
    pub leads_to: LinkEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkEnd {
    /// A place in the tree, by a path that depends on where the tree is.
    Inside,
    Binary,
    /// A directory that holds binaries.
    Binaries,
    /// A library that this system has, and not every one.
    SystemLibrary,
    /// Any other file or directory. It may be private or huge, so it is never copied.
    Data,
}

/// These describe or belong to the running system, so a link to them is meant to stay one.
const OF_ANY_MACHINE: [&str; 6] = ["/dev", "/proc", "/sys", "/run", "/var/run", "/var/log"];

/// `None` for a link that survives a move of the trees at `tops`, or that leads nowhere even now.
pub fn loose_link(machine: &Machine, tops: &[Name], link: &Name) -> Option<LooseLink> {
    let target = &machine.target;
    let trees = Trees {
        target,
        tops,
        case: Case::Exact,
    };
    let reach = trees.classify_link(link)?;
    if reach.moves_with_tree() || loader::is_system_of_any(link) {
        return None;
    }
    let found = target.lookup(link, Case::Exact).ok()?;
    let (end, leads_to) = match reach {
        Reach::Inside { place, .. } => (place, LinkEnd::Inside),
        _ if OF_ANY_MACHINE.iter().any(|top| found.path.is_under(top)) => return None,
        _ if found.entry == Entry::Dir => {
            let end = dir_end(machine, tops, &found.path);
            (found.path, end)
        }
        _ => {
            let end = file_end(machine, &found.path)?;
            (found.path, end)
        }
    };
    Some(LooseLink {
        path: link.clone(),
        end,
        leads_to,
    })
}

fn dir_end(machine: &Machine, tops: &[Name], dir: &Name) -> LinkEnd {
    let is_shared = dirs::holds_unrelated_things(dir)
        || package::is_default_library_dir(dir)
        || dir.is_under("/System")
        || tops.iter().any(|top| top.is_under(dir));
    if is_shared || binaries_reached_in(machine, dir).is_empty() {
        LinkEnd::Data
    } else {
        LinkEnd::Binaries
    }
}

/// `None` for what every machine has.
fn file_end(machine: &Machine, file: &Name) -> Option<LinkEnd> {
    let Ok(binary) = machine.subject(file) else {
        return Some(LinkEnd::Data);
    };
    let loader = binary.loader();
    if matches!(binary.binary.kind(), Kind::Other(_)) {
        Some(LinkEnd::Data)
    } else if !loader.is_system(file) {
        Some(LinkEnd::Binary)
    } else {
        let name = binary.install_name().cloned().unwrap_or(file.leaf());
        let is_everywhere =
            manylinux::is_on_every_machine(loader, &name) || manylinux::is_graphics_driver(&name);
        (!is_everywhere).then_some(LinkEnd::SystemLibrary)
    }
}

/// The links that lead to an ELF library from another directory, by the library's real path. `$ORIGIN` stands for the
/// directory of the link that was opened, where dyld takes that of the file.
#[derive(Default)]
pub struct LinkedFrom(BTreeMap<Name, Vec<Name>>);

impl LinkedFrom {
    pub fn of(machine: &Machine, inventory: &Inventory) -> Self {
        let mut all = Self::default();
        for link in &inventory.links {
            let end = machine.target.file(link, Case::Exact);
            let library = (end.filter(|end| end.path.parent() != link.parent()))
                .filter(|end| inventory.trees.iter().any(|top| end.path.is_under(top)))
                .and_then(|end| machine.subject(&end.path).ok())
                .filter(|file| {
                    file.binary.format() == Format::Elf && file.binary.kind() == Kind::Library
                });
            if let Some(library) = library {
                all.0
                    .entry(library.file.path)
                    .or_default()
                    .push(link.clone());
            }
        }
        all
    }

    pub fn links_to(&self, library: &Name) -> &[Name] {
        self.0.get(library).map_or(&[], Vec::as_slice)
    }
}
