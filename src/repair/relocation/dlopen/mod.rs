//! Finds the files that members (the binaries of the relocated tree) may open at run time, and
//! could no longer reach after a move. No load command names these, so all evidence comes from a
//! binary's imports and strings (`calls.rs`, `hints.rs`).
//!
//! Each such file is either copied in, kept in reach by keeping an rpath, or *left behind*, which
//! means that the user gets a remark. Only code is copied, and only with evidence that it belongs
//! to the member: a library that the member names and finds through an rpath, or a plug-in
//! directory that it finds relative to itself. Data may be private or huge, and a wheel carries
//! only what it links, so those are left behind.
//!
//! This file scans each member, and passes on what it finds: `named_libraries.rs` handles the
//! strings that are library names, `embedded_paths.rs` those that are paths, and `search_dirs.rs`
//! the rpath directories that `dlopen` searches.

pub mod calls;
mod embedded_paths;
mod hints;
mod libraries;
mod named_libraries;
mod remarks;
mod search_dirs;
mod templates;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
pub use hints::Hints;
use rayon::prelude::*;

use super::resolve::Resolver;
use crate::diagnose::audit::{self, Load};
use crate::diagnose::{Reach, Simulation};
use crate::loader::Subject;
use crate::model::*;
use crate::package;
use crate::repair::hosts::OwnedRpath;

/// A member that may open files at run time, and where its `dlopen` searches.
#[derive(Clone)]
pub struct Opener {
    pub path: Name,
    file: Subject,
    /// What its `$ORIGIN` or `@loader_path` expands to.
    pub origin: Name,
    /// What `$LIB` expands to.
    lib: Name,
    /// Whether it imports `dlopen` or a similar function.
    pub opens_libraries: bool,
    /// A process that has the member loaded. Its plug-ins are loaded into this process.
    pub host: Load,
    /// The file names of the libraries that this process links. Empty if `rpaths` is.
    pub linked: HashSet<Name>,
    /// Its own and its inherited rpaths. Empty unless it opens libraries.
    rpaths: Vec<DlopenRpath>,
    /// The directory of the C runtime that it links.
    system_dir: Option<Name>,
}

#[derive(Clone)]
pub struct DlopenRpath {
    declared: OwnedRpath,
    reach: Reach,
}

/// What has been found out so far about the files that are opened at run time.
#[derive(Default)]
pub struct RunTimeFiles {
    scanned: HashSet<Name>,
    /// The file names that the members link. A directory with none of them is a plug-in directory.
    pub linked_names: HashSet<Name>,
    /// For each linked library outside the tree, the member that replaces it.
    pub replaced_by: BTreeMap<Name, Name>,
    /// The outside directories that `dlopen` searches, each with its openers and their rpaths.
    pub searched: BTreeMap<Name, Vec<(Opener, DlopenRpath)>>,
    /// The outside paths that are not copied, by the file that may open them.
    left_behind: BTreeMap<Name, BTreeSet<Name>>,
    /// For each member, the real paths of the system libraries that it opens, by name.
    system_libraries: BTreeMap<Name, BTreeMap<Name, Name>>,
    /// The absolute paths into the tree, by the member that has them as strings.
    compiled_in: BTreeMap<Name, BTreeSet<Name>>,
    /// The rpaths that are kept for `dlopen`: the owner and the directory.
    kept_rpaths: BTreeSet<(Name, Name)>,
}

impl Opener {
    /// Where a library name is looked for, in order: each rpath's directory with that rpath, and
    /// then the opener's directory and the system's.
    fn search_dirs(&self) -> impl Iterator<Item = (&Name, Option<&DlopenRpath>)> {
        let rpaths = self.rpaths.iter();
        let by_rpath = rpaths.filter_map(|rpath| Some((rpath.reach.place()?, Some(rpath))));
        let others = [&self.origin].into_iter().chain(&self.system_dir);
        by_rpath.chain(others.map(|dir| (dir, None)))
    }
}

impl RunTimeFiles {
    pub fn leave_behind(&mut self, client: &Name, path: &Name) {
        let paths = self.left_behind.entry(client.clone()).or_default();
        paths.insert(path.clone());
    }

    pub fn add_compiled_in(&mut self, client: &Name, path: &Name) {
        let paths = self.compiled_in.entry(client.clone()).or_default();
        paths.insert(path.clone());
    }

    /// Describes the image `id` as an opener. Returns `None` if that was done before.
    pub fn opener(&mut self, load: &Load, sim: Simulation, id: NodeId) -> Option<Opener> {
        let graph = sim.graph;
        if !self.scanned.insert(sim.path(id).clone()) {
            return None;
        }
        let file = sim.machine.subject(sim.path(id)).ok()?;
        let mut rpaths = Vec::new();
        let opens_libraries = calls::opens_libraries(sim.machine, &file);
        if opens_libraries {
            for owner in sim.loader.rpath_owners(graph, id) {
                rpaths.extend(graph.nodes[owner].rpaths().iter().map(|entry| DlopenRpath {
                    declared: OwnedRpath::new(sim, owner, entry),
                    reach: sim.classify(owner, entry),
                }));
            }
        }
        // A subject that is not the program is preloaded, so that it stays in the process.
        let mut host = load.clone();
        host.process.host = graph.executable().map(|node| node.path.clone());
        if host.process.host.as_ref() != Some(&graph.context.subject) {
            host.process.preload.push(graph.context.subject.clone());
        }
        let edges = graph.edges_of(id).iter();
        let system_dir = edges
            .filter(|edge| sim.loader.is_part_of_runtime(&edge.dependency.name))
            .find_map(|edge| Some(sim.path(edge.library()?).parent()));
        let mut linked = HashSet::default();
        if !rpaths.is_empty() {
            linked.extend(graph.edges.iter().map(|edge| edge.dependency.name.leaf()));
        }
        Some(Opener {
            linked,
            path: file.file.path.clone(),
            file,
            origin: sim.origin_of(id),
            lib: graph.elf_load_info.lib.clone(),
            opens_libraries,
            host,
            rpaths,
            system_dir,
        })
    }
}

impl Resolver<'_> {
    /// Scans the strings of the new members, and handles each file that they may open.
    pub fn scan_run_time_files(&mut self) {
        let mut openers = std::mem::take(&mut self.openers);
        openers.retain(|opener| self.is_affected(opener));
        let machine = self.machine;
        let scanned = openers.par_iter().map(|opener| {
            let mut hints = Hints::of(machine, &opener.file, &opener.origin, &opener.lib);
            let dirs = opener.search_dirs().map(|(dir, _)| dir);
            let names = templates::matching_names(machine, &opener.file, &hints.templates, dirs);
            hints.library_names.extend(names);
            (opener, hints)
        });
        for (opener, hints) in scanned.collect::<Vec<_>>() {
            for name in &hints.library_names {
                self.handle_named_library(opener, name);
            }
            for rpath in &opener.rpaths {
                self.handle_search_dir(opener, rpath);
                self.handle_paths_below(opener, rpath, &hints.below_rpaths);
            }
            self.handle_embedded_paths(opener, &hints);
        }
    }

    /// Whether a deleted rpath or a copied library could change what the opener finds.
    fn is_affected(&self, opener: &Opener) -> bool {
        let mut rpaths = opener.rpaths.iter();
        let may_lose_rpath = rpaths.any(|rpath| self.outside_dir(rpath).is_some());
        let may_miss_copies =
            self.job.copies_libraries && (opener.opens_libraries || !self.in_tree(&opener.path));
        may_lose_rpath || may_miss_copies || self.copies_opened_code()
    }

    /// Handles strings such as `@rpath/plugins/m.so`, whose `tails` may be below an outside rpath.
    fn handle_paths_below(&mut self, opener: &Opener, rpath: &DlopenRpath, tails: &[Name]) {
        let Some(dir) = self.outside_dir(rpath) else {
            return;
        };
        let mut paths = tails.iter().map(|tail| dir.join(tail));
        if let Some(path) = paths.find(|path| self.real_path(path).is_some()) {
            self.leave_outside(opener, Some(rpath), &path);
        }
    }

    /// Records that `client` opens the member `library` by passing `name` to `dlopen`.
    pub fn add_opened(&mut self, client: &Name, name: &Name, library: Name) {
        self.member(client).opens.insert(name.clone(), library);
    }

    /// Whether code that is only opened at run time gets copied in.
    pub fn copies_opened_code(&self) -> bool {
        self.job.copies_libraries && !self.job.package.is_wheel()
    }

    /// The real directory that an rpath leads to, if that is outside the tree and is not one of the
    /// system's default library directories.
    pub fn outside_dir(&self, rpath: &DlopenRpath) -> Option<Name> {
        let (Reach::Outside(place) | Reach::System(place)) = &rpath.reach else {
            return None;
        };
        let dir = self.machine.target.dir(place);
        dir.filter(|dir| !package::is_default_library_dir(dir) && !dir.is_under("/usr/lib/swift"))
    }

    /// Keeps an rpath that leads out of the tree, and remarks on it.
    fn keep_for_dlopen(&mut self, DlopenRpath { declared, reach }: &DlopenRpath) {
        self.keep_rpath(declared);
        if let Some(dir) = reach.place() {
            let kept = (declared.owner.clone(), dir.clone());
            self.run_time.kept_rpaths.insert(kept);
        }
    }

    /// Tries to copy in the plug-in directory `dir`, which the member `finder` reaches by a
    /// relative path. Returns whether it is copied. If one of its plug-ins does not load today, the
    /// directory is skipped, since that is no reason to reject the whole tree.
    pub fn copy_plugin_dir(&mut self, opener: &Opener, finder: &Name, dir: &Name) -> bool {
        let found_by = Some(finder.clone());
        let mut additions = self.job.additions.iter();
        if let Some(added) = additions.find(|added| added.source == *dir) {
            // The finder may miss the copy: the user chose its location, or in a wheel the finder
            // is renamed and may not recognize its own path.
            if added.destination.is_some() || !self.copies_opened_code() {
                self.run_time.leave_behind(finder, dir);
            }
            if added.destination.is_none() {
                self.needs.copied_dirs.insert(dir.clone(), found_by);
            }
            return true;
        }
        let contains_finder_or_tree =
            finder.is_under(dir) || self.job.scope.trees.iter().any(|top| top.is_under(dir));
        if !self.copies_opened_code() || contains_finder_or_tree || self.job.scope.excludes(dir) {
            return false;
        }
        let plugins = audit::binaries_reached_in(self.machine, dir);
        let mut paths = plugins.iter().map(|plugin| &plugin.file.path);
        if !paths.all(|path| self.can_be_opened(opener, path)) {
            return false;
        }
        for plugin in plugins {
            self.queue(&opener.host, plugin.file.path);
        }
        let entry = self.needs.copied_dirs.entry(dir.clone());
        entry.or_insert(found_by);
        true
    }

    /// Whether `library` loads in the opener's process, with no symbol certainly missing.
    fn can_be_opened(&self, opener: &Opener, library: &Name) -> bool {
        let mut load = opener.host.clone();
        load.path = library.clone();
        load.process.check_symbols = true;
        // The opener may be a plug-in that does not load without a host of its own.
        let mut alone = load.clone();
        alone.process.preload.clear();
        [load, alone].iter().any(|load| {
            load.run(self.machine).is_some_and(|graph| {
                let mut unbound = graph.unbound.iter();
                graph.works() && unbound.all(|symbol| symbol.uncertainty.is_some())
            })
        })
    }

    /// Whether an existing path is taken care of: it will be in the tree, or the user excludes it.
    pub fn is_shipped(&self, path: &Name) -> bool {
        self.real_path(path).is_some_and(|real| {
            self.needs.members.contains_key(&real)
                || self.needs.is_in_copied_dir(&real)
                || self.job.scope.excludes(path)
        })
    }
}

/// Whether a directory that `finder` reaches by a relative path may belong to `finder` alone. A
/// `lib` directory above or beside it is shared with other packages.
pub fn is_private_dir(finder: &Name, dir: &Name) -> bool {
    dir.is_under(finder.parent()) || !dir.leaf().starts_with(b"lib")
}
