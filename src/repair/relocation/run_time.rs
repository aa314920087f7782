//! What the members can reach at run time, and would not after a move. It is brought along, or reported.
//!
//! Only code is brought along, on evidence that it is a member's own: a library that the member names and finds through
//! an rpath, or a directory of plug-ins that it finds from its own place. Data may be private or huge, and a wheel
//! carries only what it links, so those are reported.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use rayon::prelude::*;

use super::RelocationRemark;
use super::hints::{self, Hints};
use super::resolve::{Dir, Resolver};
use super::{added, templates};
use crate::diagnose::audit::{self, Load};
use crate::diagnose::{self, Reach, Simulation};
use crate::loader::Subject;
use crate::model::*;
use crate::package::{self, Supplier};
use crate::vfs::{Case, Target};

/// A member, and where its `dlopen` searches.
#[derive(Clone)]
pub struct Opener {
    pub path: Name,
    pub origin: Name,
    /// What `$LIB` stands for.
    lib: Name,
    pub opens_libraries: bool,
    /// A process that has it, in which to open its plug-ins.
    pub host: Load,
    /// The file names that its process links.
    pub linked: HashSet<Name>,
    rpaths: Vec<Rpath>,
    /// Where the system's libraries are.
    system_dir: Option<Name>,
}

#[derive(Clone)]
pub struct Rpath {
    pub owner: Name,
    pub entry: Name,
    reach: Reach,
}

#[derive(Default)]
pub struct Reachable {
    scanned: HashSet<Name>,
    /// The file names that the members link. A directory with none of them is there for plug-ins.
    pub linked_names: HashSet<Name>,
    /// The member that serves for each library outside that is linked.
    pub displaced: BTreeMap<Name, Name>,
    /// The directories outside in which `dlopen` searches, each with who does so and by which rpath.
    pub searched: BTreeMap<Name, Vec<(Opener, Rpath)>>,
    /// By the file that may open them.
    left_behind: BTreeMap<Name, BTreeSet<Name>>,
    /// The libraries of this system that a member opens by name: the member, the name and the real path.
    of_system: BTreeSet<(Name, Name, Name)>,
    compiled_in: BTreeMap<Name, BTreeSet<Name>>,
    kept_rpaths: BTreeSet<(Name, Name)>,
}

impl Reachable {
    pub fn leave_behind(&mut self, client: &Name, path: &Name) {
        self.left_behind
            .entry(client.clone())
            .or_default()
            .insert(path.clone());
    }

    pub fn add_compiled_in(&mut self, client: &Name, path: &Name) {
        let paths = self.compiled_in.entry(client.clone()).or_default();
        paths.insert(path.clone());
    }

    /// `None` for a member that has been seen before.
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
                rpaths.extend(graph.nodes[owner].rpaths().iter().map(|entry| Rpath {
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
        let of_runtime = graph
            .edges_of(id)
            .iter()
            .filter(|edge| sim.loader.is_part_of_runtime(&edge.dependency.name));
        let system_dir = { of_runtime }.find_map(|edge| Some(sim.path(edge.library()?).parent()));
        let linked = graph.edges.iter().filter(|_| !rpaths.is_empty());
        Some(Opener {
            linked: linked.map(|edge| edge.dependency.name.leaf()).collect(),
            path: file.file.path,
            origin: sim.origin_of(id),
            lib: graph.elf_setting.lib.clone(),
            opens_libraries,
            host,
            rpaths,
            system_dir,
        })
    }
}

impl Resolver<'_> {
    pub fn take_run_time_files(&mut self) {
        let mut openers = std::mem::take(&mut self.openers);
        // Without copying, a file keeps all that it can reach unless it loses an rpath.
        openers.retain(|opener| {
            let loses_rpath = opener
                .rpaths
                .iter()
                .any(|rpath| self.outside_dir(rpath).is_some());
            loses_rpath
                || self.brings_along()
                || self.job.copies_in && (opener.opens_libraries || !self.holds(&opener.path))
        });
        let machine = self.machine;
        let read = openers.par_iter().filter_map(|opener| {
            let file = machine.subject(&opener.path).ok()?;
            let mut hints = Hints::of(machine, &file, &opener.origin, &opener.lib);
            let by_rpath = opener.rpaths.iter().filter_map(|rpath| rpath.reach.place());
            let dirs = by_rpath.chain([&opener.origin]).chain(&opener.system_dir);
            let names = templates::names(machine, &file, &hints.templates, dirs);
            hints.library_names.extend(names);
            Some((opener, hints, file))
        });
        for (opener, hints, file) in read.collect::<Vec<_>>() {
            for name in &hints.library_names {
                self.take_named_library(opener, &file, name);
            }
            for rpath in &opener.rpaths {
                self.take_searched_dir(opener, rpath);
                let has = |dir: Name| {
                    let mut paths = hints.below_rpaths.iter().map(|tail| dir.join(tail));
                    paths.find(|path| machine.target.lookup(path, Case::Exact).is_ok())
                };
                match self.outside_dir(rpath).and_then(has) {
                    Some(path) if self.job.copies_in && !self.brings_along() => {
                        self.reachable.leave_behind(&opener.path, &path)
                    }
                    Some(_) => self.keep_for_dlopen(rpath),
                    None => {}
                }
            }
            self.take_held_paths(opener, &file, &hints);
        }
    }

    pub fn brings_along(&self) -> bool {
        self.job.copies_in && !self.job.package.is_wheel()
    }

    /// The real directory outside the tree that an rpath leads to.
    pub fn outside_dir(&self, rpath: &Rpath) -> Option<Name> {
        let (Reach::Outside(place) | Reach::System(place)) = &rpath.reach else {
            return None;
        };
        let dir = self.machine.target.dir(place);
        dir.filter(|dir| !package::is_default_library_dir(dir) && !dir.is_under("/usr/lib/swift"))
    }

    fn take_named_library(&mut self, opener: &Opener, file: &Subject, name: &Name) {
        let supplier = self.job.package.supplier_of(file.loader(), name);
        if file.loader().is_part_of_runtime(name) || self.job.scope.excludes(name) {
            return;
        }
        if let Some(library) = added::called(self.machine, self.job.additions, name) {
            self.member(&opener.path)
                .opens
                .insert(name.clone(), library);
            return;
        }
        let library_in = |dir: &Name| {
            let library = self.machine.subject(&dir.join(name)).ok()?;
            let fits = library.binary.format() == file.binary.format()
                && matches!(library.binary.kind(), Kind::Library | Kind::Plugin)
                && library
                    .binary
                    .archs()
                    .iter()
                    .any(|arch| file.binary.archs().contains(arch));
            fits.then_some(library.file.path)
        };
        let by_rpath = opener
            .rpaths
            .iter()
            .find_map(|rpath| Some((Some(rpath), library_in(rpath.reach.place()?)?)));
        let beside = || Some((None, library_in(&opener.origin)?));
        let of_system = || Some((None, library_in(opener.system_dir.as_ref()?)?));
        let Some((rpath, library)) = by_rpath.or_else(beside).or_else(of_system) else {
            if !self.job.copies_in
                || supplier.is_some()
                || self.shipped.answering_to(name).next().is_some()
            {
                return;
            }
            // Nothing shows how it would get there, so a copy might not be found.
            let (target, job) = (&self.machine.target, self.job);
            let given = diagnose::given_as(target, job.process, job.scope, file.loader(), name);
            let library = (given.into_iter()).find(|path| library_in(&path.parent()).is_some());
            if let Some(path) = library {
                self.reachable.leave_behind(&opener.path, &path);
            }
            return;
        };
        if self.holds(&library) {
            // A copy may have found it through an rpath of its own that it loses.
            if !self.holds(&opener.path) {
                self.member(&opener.path)
                    .opens
                    .insert(name.clone(), library);
            }
            return;
        }
        if package::is_default_library_dir(&library.parent()) {
            if supplier.is_none() {
                self.reachable
                    .of_system
                    .insert((opener.path.clone(), name.clone(), library));
            }
            return;
        }
        let arch = opener
            .host
            .process
            .arch
            .unwrap_or(file.binary.images[0].arch);
        let member = if supplier == Some(Supplier::GraphicsDriver) {
            None
        } else if !self.job.copies_in {
            self.shipped.in_place_of(self.machine, name, &library, arch)
        } else {
            let can_be_shipped = self.is_shipped(&library) || self.can_be_opened(opener, &library);
            (self.brings_along() && can_be_shipped).then(|| library.clone())
        };
        match (member, rpath) {
            (Some(member), _) => {
                self.queue(&opener.host, member.clone());
                self.member(&opener.path).opens.insert(name.clone(), member);
            }
            (None, Some(rpath)) if !self.job.bundles_wheel() => self.keep_for_dlopen(rpath),
            (None, _) => self
                .reachable
                .leave_behind(&opener.path, &library.parent().join(name)),
        }
    }

    pub fn keep_for_dlopen(&mut self, rpath: &Rpath) {
        self.keep_rpath(&rpath.owner, &rpath.entry);
        if let Some(dir) = rpath.reach.place() {
            self.reachable
                .kept_rpaths
                .insert((rpath.owner.clone(), dir.clone()));
        }
    }

    /// Returns whether the directory is copied. A plug-in that does not load today is no reason to refuse the whole tree.
    pub fn bring_dir(&mut self, opener: &Opener, finder: &Name, dir: &Name) -> bool {
        let found_by = Some((finder.clone(), dir.relative_to(&finder.parent())));
        let mut additions = self.job.additions.iter();
        if let Some(added) = additions.find(|added| added.source == *dir) {
            // In a wheel the finder gets another name, by which it may not know itself.
            if added.place.is_some() || !self.brings_along() {
                self.reachable.leave_behind(finder, dir);
            }
            if added.place.is_none() {
                self.needs.dirs.insert(dir.clone(), Dir { found_by });
            }
            return true;
        }
        let is_too_wide =
            finder.is_under(dir) || self.job.scope.trees.iter().any(|top| top.is_under(dir));
        if !self.brings_along() || is_too_wide || self.job.scope.excludes(dir) {
            return false;
        }
        let plugins = audit::binaries_reached_in(self.machine, dir);
        if !plugins
            .iter()
            .all(|plugin| self.can_be_opened(opener, &plugin.file.path))
        {
            return false;
        }
        for plugin in plugins {
            self.queue(&opener.host, plugin.file.path);
        }
        self.needs
            .dirs
            .entry(dir.clone())
            .or_insert(Dir { found_by });
        true
    }

    fn can_be_opened(&self, opener: &Opener, library: &Name) -> bool {
        let mut load = Load {
            path: library.clone(),
            ..opener.host.clone()
        };
        load.process.check_symbols = true;
        // The opener may be a plug-in that does not load without a host of its own.
        let mut alone = load.clone();
        alone.process.preload.clear();
        let mut graphs = [load, alone]
            .into_iter()
            .filter_map(|load| load.run(self.machine));
        graphs
            .any(|graph| graph.works() && graph.unbound.iter().all(|symbol| symbol.doubt.is_some()))
    }

    pub fn is_shipped(&self, path: &Name) -> bool {
        let Ok(found) = self.machine.target.lookup(path, Case::Exact) else {
            return false;
        };
        self.needs.members.contains_key(&found.path)
            || self.needs.dirs.keys().any(|dir| found.path.is_under(dir))
            || self.job.scope.excludes(path)
    }

    pub fn report_run_time_files(&mut self) {
        self.settle_searched_dirs();
        let mut reachable = std::mem::take(&mut self.reachable);
        for (client, name, library) in std::mem::take(&mut reachable.of_system) {
            // Another member links it.
            if self.brings_along() && self.needs.members.contains_key(&library) {
                self.member(&client).opens.insert(name, library);
            } else {
                reachable.leave_behind(&client, &library.parent().join(name));
            }
        }
        let mut remarks = Vec::new();
        for (client, dir) in reachable.kept_rpaths {
            remarks.push(RelocationRemark::RpathKept { client, dir });
        }
        for (client, paths) in reachable.left_behind {
            // The copy of a library is not found by the original's path, but a directory is copied to where it is sought.
            let is_settled = |path: &Name| {
                let real = self
                    .machine
                    .target
                    .lookup(path, Case::Exact)
                    .map_or(path.clone(), |found| found.path);
                self.needs
                    .dirs
                    .get(&real)
                    .is_some_and(|dir| dir.found_by.is_some() && self.brings_along())
                    || self.job.scope.excludes(path)
            };
            let paths = outermost(
                &self.machine.target,
                paths.into_iter().filter(|path| !is_settled(path)),
            );
            let is_copied = |path: &Name| {
                let found = self.machine.target.lookup(path, Case::Exact);
                let mut additions = self.job.additions.iter();
                found.is_ok_and(|found| {
                    self.needs.members.contains_key(&found.path)
                        || additions.any(|added| found.path.is_under(&added.source))
                })
            };
            let (copied, paths): (Vec<Name>, Vec<Name>) = paths.into_iter().partition(is_copied);
            if !copied.is_empty() {
                let (client, paths) = (client.clone(), copied);
                remarks.push(RelocationRemark::OpensOriginal { client, paths });
            }
            if !paths.is_empty() {
                remarks.push(RelocationRemark::NotShipped { client, paths });
            }
        }
        for (client, paths) in reachable.compiled_in {
            remarks.push(RelocationRemark::CompiledIn {
                client,
                paths: paths.into_iter().collect(),
            });
        }
        self.needs.run_time_remarks = remarks;
    }
}

/// Whether a directory that `finder` reaches by a relative path may be its own. In a `lib`, other packages lie too.
pub fn is_private_dir(finder: &Name, dir: &Name) -> bool {
    dir.is_under(finder.parent()) || !dir.leaf().starts_with(b"lib")
}

/// Leaves out the files of a directory that is named too.
fn outermost(target: &Target, paths: impl Iterator<Item = Name>) -> Vec<Name> {
    let all: BTreeSet<Name> = paths.collect();
    all.iter()
        .filter(|path| !all.contains(&path.parent()) || hints::is_dir(target, path))
        .cloned()
        .collect()
}
