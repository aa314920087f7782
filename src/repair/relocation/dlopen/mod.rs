//! Finds the files that members (the binaries of the relocated tree) may open at run time, and
//! could no longer reach after a move. No load command names these, so all evidence comes from a
//! binary's imports and strings (`hints.rs`, `templates.rs`).
//!
//! Each such file is either copied in, kept in reach by keeping an rpath, or *left behind*, which
//! means that the user gets a remark. Only code is copied, and only with evidence that it belongs
//! to the member: a library that the member names and finds through an rpath, or a plug-in
//! directory that it finds relative to itself. Data may be private or huge, and a wheel carries
//! only what it links, so those are left behind.
//!
//! This file handles libraries that are opened by name, `search_dirs.rs` the rpath directories that
//! `dlopen` searches, and `embedded_paths.rs` the strings that are paths.

mod embedded_paths;
pub mod hints;
mod search_dirs;
mod templates;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use hints::Hints;
use rayon::prelude::*;

use super::resolve::{OutsideDir, Resolver};
use super::{RelocationRemark, added};
use crate::diagnose::audit::{self, Load};
use crate::diagnose::{self, Reach, Simulation};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{self, Supplier};
use crate::vfs::{Case, Target};

/// A member that may open files at run time, and where its `dlopen` searches.
#[derive(Clone)]
pub struct Opener {
    pub path: Name,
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

/// An rpath that `dlopen` searches.
#[derive(Clone)]
pub struct DlopenRpath {
    pub owner: Name,
    pub entry: Name,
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
    /// The system libraries that are opened by name: the member, the name and the real path.
    system_libraries: BTreeSet<(Name, Name, Name)>,
    /// The absolute paths into the tree, by the member that has them as strings.
    compiled_in: BTreeMap<Name, BTreeSet<Name>>,
    /// The rpaths that are kept for `dlopen`: the owner and the directory.
    kept_rpaths: BTreeSet<(Name, Name)>,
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
        let opens_libraries = hints::opens_libraries(sim.machine, &file);
        if opens_libraries {
            for owner in sim.loader.rpath_owners(graph, id) {
                rpaths.extend(graph.nodes[owner].rpaths().iter().map(|entry| DlopenRpath {
                    owner: sim.path(owner).clone(),
                    entry: entry.clone(),
                    reach: sim.classify(owner, entry),
                }));
            }
        }
        let mut host = load.clone();
        host.process.host = graph.executable().map(|node| node.path.clone());
        if host.process.host.as_ref() != Some(&graph.context.subject) {
            host.process.preload.push(graph.context.subject.clone());
        }
        let system_dir = graph
            .edges_of(id)
            .iter()
            .filter(|edge| sim.loader.is_part_of_runtime(&edge.dependency.name))
            .find_map(|edge| Some(sim.path(edge.library()?).parent()));
        let mut linked = HashSet::default();
        if !rpaths.is_empty() {
            linked.extend(graph.edges.iter().map(|edge| edge.dependency.name.leaf()));
        }
        Some(Opener {
            linked,
            path: file.file.path,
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
        // Scan only the members that a deleted rpath or a copied library could affect.
        openers.retain(|opener| {
            let mut rpaths = opener.rpaths.iter();
            let loses_rpath = rpaths.any(|rpath| self.outside_dir(rpath).is_some());
            loses_rpath
                || self.copies_opened_code()
                || (self.job.copies_libraries
                    && (opener.opens_libraries || !self.in_tree(&opener.path)))
        });
        let machine = self.machine;
        let scanned = openers.par_iter().filter_map(|opener| {
            let file = machine.subject(&opener.path).ok()?;
            let mut hints = Hints::of(machine, &file, &opener.origin, &opener.lib);
            let by_rpath = opener.rpaths.iter().filter_map(|rpath| rpath.reach.place());
            let dirs = by_rpath.chain([&opener.origin]).chain(&opener.system_dir);
            let names = templates::names(machine, &file, &hints.templates, dirs);
            hints.library_names.extend(names);
            Some((opener, hints, file))
        });
        for (opener, hints, file) in scanned.collect::<Vec<_>>() {
            for name in &hints.library_names {
                self.handle_named_library(opener, &file, name);
            }
            for rpath in &opener.rpaths {
                self.handle_search_dir(opener, rpath);
                self.handle_paths_below(opener, rpath, &hints.below_rpaths);
            }
            self.handle_embedded_paths(opener, &file, &hints);
        }
    }

    /// Handles strings such as `@rpath/plugins/m.so`, whose `tails` may exist below an outside
    /// rpath.
    fn handle_paths_below(&mut self, opener: &Opener, rpath: &DlopenRpath, tails: &[Name]) {
        let Some(dir) = self.outside_dir(rpath) else {
            return;
        };
        let mut paths = tails.iter().map(|tail| dir.join(tail));
        let Some(path) = paths.find(|path| self.machine.target.lookup(path, Case::Exact).is_ok())
        else {
            return;
        };
        if self.job.bundles_wheel() {
            self.run_time.leave_behind(&opener.path, &path);
        } else {
            self.keep_for_dlopen(rpath);
        }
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

    /// Handles a library whose file `name` is a string in `file`. It is looked for in the rpaths,
    /// then next to the opener, then in the system's directory.
    fn handle_named_library(&mut self, opener: &Opener, file: &Subject, name: &Name) {
        let supplier = self.job.package.supplier_of(file.loader(), name);
        if file.loader().is_part_of_runtime(name) || self.job.scope.excludes(name) {
            return;
        }
        if let Some(library) = added::find_by_name(self.machine, self.job.additions, name) {
            self.add_opened(&opener.path, name, library);
            return;
        }
        let machine = self.machine;
        let by_rpath = opener
            .rpaths
            .iter()
            .filter_map(|one| Some((Some(one), one.reach.place()?)));
        let others = [&opener.origin].into_iter().chain(&opener.system_dir);
        let found = by_rpath
            .chain(others.map(|dir| (None, dir)))
            .find_map(|(rpath, dir)| Some((rpath, library_for(machine, file, &dir.join(name))?)));
        let Some((rpath, library)) = found else {
            if !self.job.copies_libraries
                || supplier.is_some()
                || self.own_copies.with_file_name(name).next().is_some()
            {
                return;
            }
            // It may be in a directory that the user named. Nothing shows how the opener would
            // search there, so a copy might not be found either.
            let (target, job) = (&machine.target, self.job);
            let given =
                diagnose::find_in_given_dirs(target, job.process, job.scope, file.loader(), name);
            let library = given
                .into_iter()
                .find(|path| library_for(machine, file, &path.parent().join(name)).is_some());
            if let Some(path) = library {
                self.run_time.leave_behind(&opener.path, &path);
            }
            return;
        };
        if self.in_tree(&library) {
            // An opener that is copied in may lose the rpath through which it found the library.
            if !self.in_tree(&opener.path) {
                self.add_opened(&opener.path, name, library);
            }
            return;
        }
        if package::is_default_library_dir(&library.parent()) {
            if supplier.is_none() {
                let opened = (opener.path.clone(), name.clone(), library);
                self.run_time.system_libraries.insert(opened);
            }
            return;
        }
        let arch = opener.host.process.arch;
        let arch = arch.unwrap_or(file.binary.images[0].arch);
        let member = if supplier == Some(Supplier::GraphicsDriver) {
            None
        } else if !self.job.copies_libraries {
            self.own_copies
                .in_place_of(self.machine, name, &library, arch)
        } else {
            let can_be_shipped = self.is_shipped(&library) || self.can_be_opened(opener, &library);
            (self.copies_opened_code() && can_be_shipped).then(|| library.clone())
        };
        match (member, rpath) {
            (Some(member), _) => {
                self.queue(&opener.host, member.clone());
                self.add_opened(&opener.path, name, member);
            }
            (None, Some(rpath)) if !self.job.bundles_wheel() => self.keep_for_dlopen(rpath),
            (None, _) => self
                .run_time
                .leave_behind(&opener.path, &library.parent().join(name)),
        }
    }

    /// Keeps an rpath that leads out of the tree, and remarks on it.
    pub fn keep_for_dlopen(&mut self, rpath: &DlopenRpath) {
        self.keep_rpath(&rpath.owner, &rpath.entry);
        if let Some(dir) = rpath.reach.place() {
            let kept = (rpath.owner.clone(), dir.clone());
            self.run_time.kept_rpaths.insert(kept);
        }
    }

    /// Tries to copy in the plug-in directory `dir`, which the member `finder` reaches by a
    /// relative path. Returns whether it is copied. If one of its plug-ins does not load today, the
    /// directory is skipped, since that is no reason to reject the whole tree.
    pub fn copy_plugin_dir(&mut self, opener: &Opener, finder: &Name, dir: &Name) -> bool {
        let found_by = Some((finder.clone(), dir.relative_to(&finder.parent())));
        let mut additions = self.job.additions.iter();
        if let Some(added) = additions.find(|added| added.source == *dir) {
            // The finder may miss the copy: the user chose its location, or in a wheel the finder
            // is renamed and may not recognize its own path.
            if added.destination.is_some() || !self.copies_opened_code() {
                self.run_time.leave_behind(finder, dir);
            }
            if added.destination.is_none() {
                self.needs.dirs.insert(dir.clone(), OutsideDir { found_by });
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
        let entry = self.needs.dirs.entry(dir.clone());
        entry.or_insert(OutsideDir { found_by });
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
        let mut graphs = [load, alone]
            .into_iter()
            .filter_map(|load| load.run(self.machine));
        graphs.any(|graph| {
            graph.works()
                && graph
                    .unbound
                    .iter()
                    .all(|symbol| symbol.uncertainty.is_some())
        })
    }

    /// Whether an existing path is taken care of: it will be in the tree, or the user excludes it.
    pub fn is_shipped(&self, path: &Name) -> bool {
        let Ok(found) = self.machine.target.lookup(path, Case::Exact) else {
            return false;
        };
        self.needs.members.contains_key(&found.path)
            || self.needs.dirs.keys().any(|dir| found.path.is_under(dir))
            || self.job.scope.excludes(path)
    }

    /// Makes the decisions that had to wait until all members were known, and writes the remarks.
    pub fn report_run_time_files(&mut self) {
        self.settle_searched_dirs();
        let mut run_time = std::mem::take(&mut self.run_time);
        for (client, name, library) in std::mem::take(&mut run_time.system_libraries) {
            // The library is copied anyway, because another member links it.
            if self.copies_opened_code() && self.needs.members.contains_key(&library) {
                self.add_opened(&client, &name, library);
            } else {
                run_time.leave_behind(&client, &library.parent().join(name));
            }
        }
        let mut remarks = Vec::new();
        for (client, dir) in run_time.kept_rpaths {
            remarks.push(RelocationRemark::RpathKept { client, dir });
        }
        for (client, mut paths) in run_time.left_behind {
            paths.retain(|path| !self.is_copied_into_reach(path) && !self.job.scope.excludes(path));
            let paths = outermost(&self.machine.target, &paths).into_iter();
            let (copied, paths): (Vec<Name>, Vec<Name>) =
                paths.partition(|path| self.is_copied(path));
            if !copied.is_empty() {
                let (client, paths) = (client.clone(), copied);
                remarks.push(RelocationRemark::OpensOriginal { client, paths });
            }
            if !paths.is_empty() {
                remarks.push(RelocationRemark::NotShipped { client, paths });
            }
        }
        for (client, paths) in run_time.compiled_in {
            let paths = Vec::from_iter(paths);
            remarks.push(RelocationRemark::CompiledIn { client, paths });
        }
        self.needs.run_time_remarks = remarks;
    }

    /// Whether `path` is a directory that is copied to where its finder looks for it. This never
    /// holds for a library, whose copy cannot be found by the original's path.
    fn is_copied_into_reach(&self, path: &Name) -> bool {
        let found = self.machine.target.lookup(path, Case::Exact);
        let real = found.map_or(path.clone(), |found| found.path);
        self.copies_opened_code()
            && self
                .needs
                .dirs
                .get(&real)
                .is_some_and(|dir| dir.found_by.is_some())
    }

    /// Whether `path` leads to a member, or to something that `--add` copies.
    fn is_copied(&self, path: &Name) -> bool {
        let Ok(found) = self.machine.target.lookup(path, Case::Exact) else {
            return false;
        };
        self.needs.members.contains_key(&found.path)
            || self
                .job
                .additions
                .iter()
                .any(|added| found.path.is_under(&added.source))
    }
}

/// The real path of the file at `path`, if it is a library or plug-in that `opener` could open.
fn library_for(machine: &Machine, opener: &Subject, path: &Name) -> Option<Name> {
    let library = machine.subject(path).ok()?;
    let fits = library.binary.format() == opener.binary.format()
        && matches!(library.binary.kind(), Kind::Library | Kind::Plugin)
        && library
            .binary
            .archs()
            .iter()
            .any(|arch| opener.binary.archs().contains(arch));
    fits.then_some(library.file.path)
}

/// Whether a directory that `finder` reaches by a relative path may belong to `finder` alone. A
/// `lib` directory above or beside it is shared with other packages.
pub fn is_private_dir(finder: &Name, dir: &Name) -> bool {
    dir.is_under(finder.parent()) || !dir.leaf().starts_with(b"lib")
}

/// The paths in `all`, without the files whose directory is in `all` too.
fn outermost(target: &Target, all: &BTreeSet<Name>) -> Vec<Name> {
    all.iter()
        .filter(|path| !all.contains(&path.parent()) || hints::is_dir(target, path))
        .cloned()
        .collect()
}
