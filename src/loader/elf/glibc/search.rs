//! glibc's search for one library, as in `_dl_map_object`.
//!
//! A name that contains a slash is opened as a path. Any other name is searched for in this order:
//!
//! 1. The `DT_RPATH` of the client and of each image above it, unless the client has a
//!    `DT_RUNPATH`.
//! 2. `LD_LIBRARY_PATH`.
//! 3. The client's `DT_RUNPATH`.
//! 4. `ld.so.cache`.
//! 5. The default directories.
//!
//! The *client* is the image that needs the library. The images *above* it are the one that loaded
//! it, the one that loaded that, and so on. In each directory, the *hwcaps* subdirectories for the
//! processor come first. The steps return `Break` when the search is over, successful or not.

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use rustix::io::Errno;

use super::walk::GlibcWalk;
use super::{ldconfig, policy};
use crate::loader::elf::PATH_MAX;
use crate::loader::elf::files::elf_of;
use crate::loader::elf::search::{SearchPath, SearchRecord};
use crate::loader::rpath_index::DirToIndex;
use crate::model::*;

impl GlibcWalk<'_> {
    /// Searches the disk for `name`, whose tokens such as `$ORIGIN` are already expanded.
    pub fn search(&mut self, client: Option<NodeId>, name: &Name) -> SearchRecord {
        let glibc = self.state.glibc;
        let mut search = Search {
            walk: self,
            name,
            record: SearchRecord::default(),
        };
        if name.contains(&b'/') {
            let _ = search.try_path(name.clone(), &Rule::AsWritten, None);
        } else if search.try_all_steps(client).is_continue() && !glibc.is_installed {
            // Without glibc to inspect, the libraries that every Linux has are assumed to exist.
            if policy::is_part_of_glibc(name) || search.walk.is_assumed_present(name) {
                search.record.assume_at(glibc.default_dirs[0].join(name));
            }
        }
        search.record
    }
}

struct Search<'s, 'w> {
    walk: &'s mut GlibcWalk<'w>,
    name: &'s Name,
    record: SearchRecord,
}

impl Search<'_, '_> {
    fn try_all_steps(&mut self, client: Option<NodeId>) -> ControlFlow<()> {
        let elf = client.and_then(|client| elf_of(&self.walk.graph, client));
        let has_runpath = elf.is_some_and(|elf| elf.has_runpath);
        let uses_defaults = !elf.is_some_and(|elf| elf.flags.no_default_dirs);
        if !has_runpath {
            let mut next = client.and_then(|client| self.walk.state.paths.nearest_rpath(client));
            while let Some(owner) = next {
                self.try_rpaths(owner)?;
                next = self.walk.state.paths.rpaths[owner].inherits_from;
            }
        }
        self.try_list(self.walk.state.paths.library_path.clone())?;
        if has_runpath && let Some(client) = client {
            self.try_rpaths(client)?;
        }
        if uses_defaults && let Some(path) = ldconfig::future_cache_entry(self.walk, self.name) {
            self.try_path(path, &Rule::LdCache, None)?;
        }
        if let Some(path) = ldconfig::cache_entry(self.walk, self.name)
            && (uses_defaults || !self.walk.state.glibc.is_in_default_dir(&path))
        {
            self.try_path(path, &Rule::LdCache, None)?;
        }
        if uses_defaults {
            self.try_list(self.walk.state.paths.defaults.clone())?;
        }
        Continue(())
    }

    fn try_rpaths(&mut self, owner: NodeId) -> ControlFlow<()> {
        let list = self.walk.state.paths.rpaths[owner].list.clone();
        self.walk.index_if_long(&list, |dir| DirToIndex {
            prefix: if dir.path.is_empty() || dir.path == "/" {
                dir.path.clone()
            } else {
                Name::concat(&[&dir.path, b"/"])
            },
            rule: dir.rule.clone(),
            is_listable: dir.skipped.is_none() && self.walk.hwcaps_subdirs(&dir.path).is_empty(),
        });
        self.try_list(list)
    }

    /// Tries each directory of `list`, as glibc's `open_path` does.
    fn try_list(&mut self, list: Rc<SearchPath>) -> ControlFlow<()> {
        let (name, target) = (self.name, &self.walk.machine.target);
        for (element, mut absent_before) in list.dirs_to_try(name, PATH_MAX) {
            let (dir, rule) = (&element.path, &element.rule);
            if let Some(outcome) = &element.skipped {
                let mut attempt = Attempt::new(path_in(dir, name), rule.clone(), outcome.clone());
                attempt.after = absent_before;
                self.walk.record(&mut self.record, attempt)?;
                continue;
            }
            for subdir in self.walk.hwcaps_subdirs(dir).iter() {
                self.try_path(path_in(dir, &subdir.join(name)), rule, absent_before.take())?;
            }
            self.try_path(path_in(dir, name), rule, absent_before)?;
            // The rest of the list is abandoned on any error but ENOENT and EACCES, if the
            // directory exists. A relative directory always counts as existing.
            let is_unexpected = match self.record.tried.last().map(|last| &last.outcome) {
                Some(Outcome::BrokenLink { loops, .. }) => *loops,
                Some(Outcome::Errno(errno)) => *errno != Errno::ACCESS.raw_os_error(),
                _ => false,
            };
            if is_unexpected && (!dir.is_absolute() || target.dir(dir).is_some()) {
                break;
            }
        }
        Continue(())
    }

    /// `absent_before` has the paths before this one that an index of the list has ruled out.
    fn try_path(
        &mut self,
        path: Name,
        rule: &Rule,
        absent_before: Option<Box<MissingPaths>>,
    ) -> ControlFlow<()> {
        let outcome = self.walk.open_library(&mut self.record, &path);
        let is_last = ends_search(&outcome);
        let mut attempt = Attempt::new(path, rule.clone(), outcome);
        attempt.after = absent_before;
        self.walk.record(&mut self.record, attempt)?;
        if is_last { Break(()) } else { Continue(()) }
    }
}

/// An empty `dir` is the working directory.
fn path_in(dir: &Name, name: &Name) -> Name {
    if dir.is_empty() {
        name.clone()
    } else {
        dir.join(name)
    }
}

/// Why glibc `release` cannot load an image of the right architecture as a library.
pub fn rejection(image: &Image, release: Version, purpose: Purpose) -> Option<Outcome> {
    let elf = image.elf()?;
    if !policy::accepts_os_abi(elf.os_abi) {
        Some(Outcome::Malformed("ELF file OS ABI invalid".into()))
    } else if matches!(image.kind, Kind::Other(_))
        || elf.fixed_address
        || (elf.flags.pie && policy::rejects_pie_as_library(release))
    {
        Some(Outcome::WrongKind(image.kind))
    } else if purpose == Purpose::Open && elf.flags.no_dlopen {
        let why = "shared object cannot be dlopen()ed";
        Some(Outcome::Malformed(why.into()))
    } else {
        None
    }
}

/// A file that exists but is not a usable library ends the search with an error. A library for
/// another architecture does not.
fn ends_search(outcome: &Outcome) -> bool {
    match outcome {
        Outcome::NotAFile | Outcome::Unreadable(_) => true,
        Outcome::WrongKind(_) | Outcome::Malformed(_) => true,
        _ => outcome.is_accepted(),
    }
}
