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
//! The steps return `Break` when the search is over, whether or not it has succeeded.

use std::cell::RefCell;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use rustix::io::Errno;

use super::installation::GlibcInstallation;
use super::walk::GlibcWalk;
use super::{ldconfig, policy};
use crate::loader::elf::files::{Resident, elf_of};
use crate::loader::elf::search::{PathElement, SearchPath, SearchRecord};
use crate::loader::elf::{LD_LIBRARY_PATH, PATH_MAX, tokens};
use crate::loader::rpath_index::DirToIndex;
use crate::model::*;
use crate::vfs::{Case, LookupError};

/// The lists of directories in one process.
#[derive(Default)]
pub struct GlibcPaths {
    library_path: Rc<SearchPath>,
    defaults: Rc<SearchPath>,
    /// Indexed by node.
    rpaths: Vec<NodeRpaths>,
    /// For each directory searched so far, the hwcaps subdirectories that exist in it.
    hwcaps_subdirs: RefCell<HashMap<Name, Rc<[Name]>>>,
}

/// One image's `DT_RPATH` or `DT_RUNPATH`.
struct NodeRpaths {
    list: Rc<SearchPath>,
    /// The list is a nonempty `DT_RPATH`, so it applies to the images below too.
    is_inheritable: bool,
    /// The nearest image above this one whose `DT_RPATH` has to be searched as well.
    inherits_from: Option<NodeId>,
}

impl GlibcPaths {
    pub fn new(glibc: &GlibcInstallation) -> Self {
        let defaults = glibc.default_dirs.iter().map(|path| PathElement {
            path: path.clone(),
            rule: Rule::DefaultDir,
            skipped: None,
        });
        Self {
            defaults: SearchPath::new(defaults.collect()),
            ..Self::default()
        }
    }

    /// The nearest image with a `DT_RPATH`, from `node` upward.
    fn nearest_rpath(&self, node: NodeId) -> Option<NodeId> {
        if self.rpaths[node].is_inheritable {
            Some(node)
        } else {
            self.rpaths[node].inherits_from
        }
    }
}

impl GlibcWalk<'_> {
    /// Parses `LD_LIBRARY_PATH`, in which `$ORIGIN` is the executable's directory.
    pub fn read_library_path(&mut self) {
        if let Some(list) = self.trusted_variable(LD_LIBRARY_PATH)
            && !list.is_empty()
        {
            let entries = list.split(|byte| b":;".contains(byte));
            let entries = entries.map(|entry| (Name::new(entry), Rule::Variable(LD_LIBRARY_PATH)));
            self.state.paths.library_path = self.parse_list(self.graph.context.executable, entries);
        }
    }

    /// Parses the rpaths of the graph's newest node.
    pub fn read_rpaths(&mut self, owner: NodeId) {
        let (node, paths) = (&self.graph.nodes[owner], &self.state.paths);
        let entries = node.rpaths().iter().cloned();
        let entries = entries.map(|entry| (entry.clone(), Rule::Rpath { owner, entry }));
        let list = self.parse_list(Some(owner), entries);
        let has_runpath = elf_of(&self.graph, owner).is_some_and(|elf| elf.has_runpath);
        let is_inheritable = !list.dirs.is_empty() && !has_runpath;
        let mut inherits_from = node.parent.and_then(|parent| paths.nearest_rpath(parent));
        // Skip an identical list. Otherwise a long chain of libraries that all have the same
        // `DT_RPATH` would take quadratic time.
        if is_inheritable && let Some(above) = inherits_from {
            let above = &paths.rpaths[above];
            let dirs_above = above.list.dirs.iter().map(|dir| &dir.path);
            if dirs_above.eq(list.dirs.iter().map(|dir| &dir.path)) {
                inherits_from = above.inherits_from;
            }
        }
        self.state.paths.rpaths.push(NodeRpaths {
            list,
            is_inheritable,
            inherits_from,
        });
    }

    /// Expands the tokens in each entry, strips trailing slashes and drops duplicates.
    fn parse_list(
        &self,
        owner: Option<NodeId>,
        entries: impl Iterator<Item = (Name, Rule)>,
    ) -> Rc<SearchPath> {
        let (mut dirs, mut seen) = (Vec::new(), HashSet::default());
        for (entry, rule) in entries {
            let (path, skipped) = self.expand_tokens(owner, &entry);
            // Strips trailing slashes, but keeps the one of `/`.
            let last = path.iter().rposition(|&byte| byte != b'/');
            let path = Name::new(&path[..last.map_or(path.len().min(1), |last| last + 1)]);
            if seen.insert(path.clone()) {
                dirs.push(PathElement {
                    path,
                    rule,
                    skipped,
                });
            }
        }
        SearchPath::new(dirs)
    }

    /// Expands the tokens in a name or rpath of `owner`. Also returns why the loader would skip the
    /// result, if it would.
    pub fn expand_tokens(&self, owner: Option<NodeId>, text: &Name) -> (Name, Option<Outcome>) {
        let graph = &self.graph;
        let origin = owner.map(|owner| &graph.nodes[owner].dir);
        let path = match tokens::expand(text, origin, &graph.elf_load_info) {
            Some(path) => path,
            None if owner.is_none() => return (text.clone(), Some(Outcome::HostUnknown)),
            None => return (text.clone(), Some(Outcome::Absent)),
        };
        if graph.context.restriction.is_none() || !tokens::uses_origin(text) {
            return (path, None);
        }
        // A hard link could move a setuid program's $ORIGIN anywhere, so the expanded path must be
        // inside a default directory.
        let is_trusted = owner != graph.context.executable
            || self.state.glibc.is_in_default_dir(&path.normalized());
        let is_allowed = is_trusted && tokens::only_starts_with_origin(text);
        (path, (!is_allowed).then_some(Outcome::Forbidden))
    }

    /// Searches the disk for `name`, whose tokens are already expanded.
    pub fn search(&mut self, client: Option<NodeId>, name: &Name) -> SearchRecord {
        let glibc = self.state.glibc;
        let mut search = SearchRecord::default();
        if name.contains(&b'/') {
            let _ = self.try_path(&mut search, name.clone(), &Rule::AsWritten, None);
        } else if self.try_all_steps(&mut search, client, name).is_continue()
            && !glibc.is_installed
            && (policy::is_part_of_glibc(name) || self.is_assumed_present(name))
        {
            search.assume_at(glibc.default_dirs[0].join(name));
        }
        search
    }

    fn try_all_steps(
        &mut self,
        search: &mut SearchRecord,
        client: Option<NodeId>,
        name: &Name,
    ) -> ControlFlow<()> {
        let elf = client.and_then(|client| elf_of(&self.graph, client));
        let has_runpath = elf.is_some_and(|elf| elf.has_runpath);
        let uses_defaults = !elf.is_some_and(|elf| elf.flags.no_default_dirs);
        if !has_runpath {
            let mut next = client.and_then(|client| self.state.paths.nearest_rpath(client));
            while let Some(owner) = next {
                self.try_rpaths(search, owner, name)?;
                next = self.state.paths.rpaths[owner].inherits_from;
            }
        }
        self.try_list(search, self.state.paths.library_path.clone(), name)?;
        if has_runpath && let Some(client) = client {
            self.try_rpaths(search, client, name)?;
        }
        if uses_defaults && let Some(path) = self.future_cache_entry(name) {
            self.try_path(search, path, &Rule::LdCache, None)?;
        }
        if let Some(path) = self.cache_entry(name)
            && (uses_defaults || !self.state.glibc.is_in_default_dir(&path))
        {
            self.try_path(search, path, &Rule::LdCache, None)?;
        }
        if uses_defaults {
            self.try_list(search, self.state.paths.defaults.clone(), name)?;
        }
        Continue(())
    }

    fn try_rpaths(
        &mut self,
        search: &mut SearchRecord,
        owner: NodeId,
        name: &Name,
    ) -> ControlFlow<()> {
        let list = self.state.paths.rpaths[owner].list.clone();
        self.index_if_long(&list, |dir| DirToIndex {
            prefix: if dir.path.is_empty() || dir.path == "/" {
                dir.path.clone()
            } else {
                Name::concat(&[&dir.path, b"/"])
            },
            rule: dir.rule.clone(),
            is_listable: dir.skipped.is_none() && self.hwcaps_subdirs(&dir.path).is_empty(),
        });
        self.try_list(search, list, name)
    }

    /// Tries `name` in each directory of `list`, as glibc's `open_path` does.
    fn try_list(
        &mut self,
        search: &mut SearchRecord,
        list: Rc<SearchPath>,
        name: &Name,
    ) -> ControlFlow<()> {
        for (element, mut absent_before) in list.dirs_to_try(name, PATH_MAX) {
            let (dir, rule) = (&element.path, &element.rule);
            if let Some(outcome) = &element.skipped {
                let attempt = Attempt::new(path_in(dir, name), rule.clone(), outcome.clone());
                self.record(search, attempt, absent_before)?;
                continue;
            }
            for subdir in self.hwcaps_subdirs(dir).iter() {
                let path = path_in(dir, &subdir.join(name));
                self.try_path(search, path, rule, absent_before.take())?;
            }
            self.try_path(search, path_in(dir, name), rule, absent_before)?;
            // The rest of the list is abandoned on any error but ENOENT and EACCES, if the
            // directory exists. A relative directory always counts as existing.
            let is_unexpected = match search.tried[search.tried.len() - 1].outcome {
                Outcome::BrokenLink { loops, .. } => loops,
                Outcome::Errno(errno) => errno != Errno::ACCESS.raw_os_error(),
                _ => false,
            };
            if is_unexpected && (!dir.is_absolute() || self.machine.target.dir(dir).is_some()) {
                break;
            }
        }
        Continue(())
    }

    /// Tries one path. `absent_before` is recorded as [`Attempt::after`].
    fn try_path(
        &mut self,
        search: &mut SearchRecord,
        path: Name,
        rule: &Rule,
        absent_before: Option<Box<MissingPaths>>,
    ) -> ControlFlow<()> {
        let outcome = self.open_library(search, &path);
        let is_last = ends_search(&outcome);
        let attempt = Attempt::new(path, rule.clone(), outcome);
        self.record(search, attempt, absent_before)?;
        if is_last { Break(()) } else { Continue(()) }
    }

    /// The hwcaps subdirectories that exist in `dir`, best first.
    fn hwcaps_subdirs(&self, dir: &Name) -> Rc<[Name]> {
        let target = &self.machine.target;
        let mut cache = self.state.paths.hwcaps_subdirs.borrow_mut();
        let existing = cache.entry(dir.clone()).or_insert_with(|| {
            let Some(real) = target.dir(&self.process.absolute(dir)) else {
                return Rc::default();
            };
            let subdirs = self.state.glibc.hwcaps_subdirs.iter();
            let existing = subdirs.filter(|subdir| target.dir(&real.join(subdir)).is_some());
            existing.cloned().collect()
        });
        existing.clone()
    }

    /// The path that `ld.so.cache` will have for `name` once the package that is being checked has
    /// been installed and `ldconfig` has run.
    fn future_cache_entry(&self, name: &Name) -> Option<Name> {
        let target = &self.machine.target;
        let package = self.process.installed_package.as_ref()?;
        let dirs = [
            ldconfig::dirs_listed_in(target, &package.join("etc/ld.so.conf.d")),
            ldconfig::configured_dirs(target),
            self.state.glibc.default_dirs.clone(),
        ];
        let mut paths = dirs.iter().flatten().map(|dir| dir.join(name));
        paths.find(|path| {
            let found = target.lookup(&Name::concat(&[package, path]), Case::Exact);
            !matches!(found, Err(LookupError::Absent))
        })
    }

    /// The best path for this processor in `ld.so.cache`. If it fails, the loader tries no other.
    fn cache_entry(&self, name: &Name) -> Option<Name> {
        let (glibc, arch) = (self.state.glibc, self.abi.arch);
        let cache = glibc.cache(self.machine, self.abi.big_endian)?;
        let ranked = cache.entries(name).filter_map(|entry| {
            // A lower rank is better. An entry outside the hwcaps subdirectories comes last, and
            // one in a subdirectory that this processor does not search is dropped.
            let rank = if entry.needs_hwcaps {
                let dir = entry.path.parent();
                glibc.hwcaps_subdirs.iter().position(|subdir| {
                    let above = dir.strip_suffix(&**subdir);
                    above.is_some_and(|above| above.ends_with(b"/"))
                })?
            } else {
                glibc.hwcaps_subdirs.len()
            };
            let is_for_abi = policy::cache_flags_match(arch, entry.flags)
                .unwrap_or_else(|| Resident::at(self.machine, &entry.path, arch).is_some());
            is_for_abi.then_some((rank, entry.path))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path)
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
    } else {
        (purpose == Purpose::Open && elf.flags.no_dlopen)
            .then(|| Outcome::Malformed("shared object cannot be dlopen()ed".into()))
    }
}

/// A file that exists but is not a usable library ends the search with an error. A library for
/// another architecture does not.
fn ends_search(outcome: &Outcome) -> bool {
    use Outcome::{Malformed, NotAFile, Unreadable, WrongKind};
    let is_unusable = matches!(
        outcome,
        NotAFile | Unreadable(_) | WrongKind(_) | Malformed(_)
    );
    is_unusable || outcome.is_accepted()
}
