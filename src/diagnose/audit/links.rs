//! Finds the symlinks in a tree that would break if the tree were moved ([`NonPortableLink`]), and
//! those that change what `$ORIGIN` means for a library ([`LinkedFrom`]). A *tree* is an audited
//! directory or archive.

use std::collections::BTreeMap;

use super::{Inventory, binaries_reached_in};
use crate::diagnose::{Reach, Trees};
use crate::loader::{self, Machine};
use crate::model::{Format, Kind, Name};
use crate::package::{self, dirs, manylinux};
use crate::vfs::{Case, Entry};

/// A symlink that would break if its tree were moved or copied to another machine.
#[derive(Clone)]
pub struct NonPortableLink {
    pub path: Name,
    /// What it points to. Outside the tree, this is a real path.
    pub end: Name,
    pub leads_to: LinkEnd,
}

/// What a [`NonPortableLink`] points to. All but `Inside` are outside the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkEnd {
    /// Something in the tree, through a path that depends on where the tree is.
    Inside,
    Binary,
    DirOfBinaries,
    /// A system library that other machines may not have.
    SystemLibrary,
    /// Any other file or directory. It may be private or huge, so it is never copied.
    Data,
}

/// These directories belong to the running system, so a link into one is meant to stay a link.
const RUNTIME_DIRS: [&str; 6] = ["/dev", "/proc", "/sys", "/run", "/var/run", "/var/log"];

/// Classifies a symlink. `None` if it survives a move of the trees at `tops`, or is already
/// dangling.
pub fn non_portable_link(machine: &Machine, tops: &[Name], link: &Name) -> Option<NonPortableLink> {
    let target = &machine.target;
    let trees = Trees {
        target,
        tops,
        case: Case::Exact,
    };
    let reach = trees.classify_link(link)?;
    if reach.moves_with_tree() || loader::is_any_system_path(link) {
        return None;
    }
    let found = target.lookup(link, Case::Exact).ok()?;
    let (end, leads_to) = match reach {
        Reach::Inside { place, .. } => (place, LinkEnd::Inside),
        _ if found.path.is_under_any(&RUNTIME_DIRS) => return None,
        _ if found.entry == Entry::Dir => {
            (found.path.clone(), classify_dir(machine, tops, &found.path))
        }
        _ => (found.path.clone(), classify_file(machine, &found.path)?),
    };
    Some(NonPortableLink {
        path: link.clone(),
        end,
        leads_to,
    })
}

/// Classifies a directory outside the tree. A shared or system directory, or one that contains the
/// tree, is never treated as the tree's binaries.
fn classify_dir(machine: &Machine, tops: &[Name], dir: &Name) -> LinkEnd {
    let is_shared = dirs::is_catch_all_dir(dir)
        || package::is_default_library_dir(dir)
        || dir.is_under("/System")
        || tops.iter().any(|top| top.is_under(dir));
    if is_shared || binaries_reached_in(machine, dir).is_empty() {
        LinkEnd::Data
    } else {
        LinkEnd::DirOfBinaries
    }
}

/// Classifies a file outside the tree. `None` for a library that every machine has, and for a
/// graphics driver.
fn classify_file(machine: &Machine, file: &Name) -> Option<LinkEnd> {
    let Ok(subject) = machine.subject(file) else {
        return Some(LinkEnd::Data);
    };
    let loader = subject.loader();
    if matches!(subject.binary.kind(), Kind::Other(_)) {
        Some(LinkEnd::Data)
    } else if !loader.is_system(file) {
        Some(LinkEnd::Binary)
    } else {
        let name = subject.install_name().cloned().unwrap_or(file.leaf());
        let is_everywhere =
            manylinux::is_on_every_machine(loader, &name) || manylinux::is_graphics_driver(&name);
        (!is_everywhere).then_some(LinkEnd::SystemLibrary)
    }
}

/// For the real path of each ELF library in the trees, the symlinks to it from other directories.
///
/// These matter because ld.so expands `$ORIGIN` to the directory of the symlink that it opened,
/// whereas dyld expands `@loader_path` to the directory of the real file.
#[derive(Default)]
pub struct LinkedFrom(BTreeMap<Name, Vec<Name>>);

impl LinkedFrom {
    pub fn of(machine: &Machine, inventory: &Inventory) -> Self {
        let mut all = Self::default();
        for link in &inventory.links {
            if let Some(end) = machine.target.file(link, Case::Exact)
                && end.path.parent() != link.parent()
                && end.path.is_under_any(&inventory.trees)
                && let Ok(library) = machine.subject(&end.path)
                && library.binary.format() == Format::Elf
                && library.binary.kind() == Kind::Library
            {
                let links = all.0.entry(library.file.path).or_default();
                links.push(link.clone());
            }
        }
        all
    }

    pub fn links_to(&self, library: &Name) -> &[Name] {
        self.0.get(library).map_or(&[], Vec::as_slice)
    }
}
