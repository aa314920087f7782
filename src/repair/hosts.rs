//! Matches a tree's plug-ins with the programs that may open them. A plug-in often does not load by
//! itself, but relies on a library that its host program has loaded, or on the host's rpaths.
//! Nothing in a plain directory says which program opens which plug-in, so any of them may.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::diagnose::audit::{self, Inventory, Load};
use crate::diagnose::{Scope, Simulation};
use crate::loader::{Machine, Subject};
use crate::model::*;

/// What the programs of a tree make available to plug-ins.
#[derive(Default)]
pub struct Programs {
    /// By architecture and dependency name, the libraries that are loaded at launch.
    loaded: HashMap<(Arch, Name), ProgramsByLibrary>,
    /// By architecture and directory, the programs' rpaths that lead there.
    rpaths: BTreeMap<(Arch, Name), BTreeSet<OwnedRpath>>,
}

/// For the real path of a library, the programs that load it.
type ProgramsByLibrary = BTreeMap<Name, BTreeSet<Name>>;

/// An rpath `entry`, and the real path of the binary that contains it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnedRpath {
    pub owner: Name,
    pub entry: Name,
}

impl OwnedRpath {
    pub fn new(sim: Simulation, owner: NodeId, entry: &Name) -> Self {
        let (owner, entry) = (sim.path(owner).clone(), entry.clone());
        Self { owner, entry }
    }
}

/// A library that a plug-in would find through an rpath that it inherits from a program.
pub struct InheritedLibrary {
    pub rpath: OwnedRpath,
    pub library: Name,
}

impl Programs {
    /// Records a load, if its subject is a program.
    pub fn add(&mut self, sim: Simulation) {
        let (graph, arch) = (sim.graph, sim.graph.context.arch);
        let is_subject = |&id: &NodeId| *sim.path(id) == graph.context.subject;
        let Some(program) = graph.context.executable.filter(is_subject) else {
            return;
        };
        let path = sim.path(program);
        for edge in &graph.edges {
            if edge.purpose == Purpose::Link
                && let Some(library) = edge.library()
                && graph.nodes[library].origin == Origin::Disk
            {
                let key = (arch, edge.dependency.name.clone());
                let builds = self.loaded.entry(key).or_default();
                let programs = builds.entry(sim.path(library).clone()).or_default();
                programs.insert(path.clone());
            }
        }
        for rpath in graph.nodes[program].rpaths() {
            if let Some(dir) = sim.classify(program, rpath).place() {
                let rpaths = self.rpaths.entry((arch, dir.clone())).or_default();
                rpaths.insert(OwnedRpath::new(sim, program, rpath));
            }
        }
    }

    /// The library that the programs load under `name`, and the programs that do. `None` if none
    /// does, or if they load different files.
    pub fn library(&self, arch: Arch, name: &Name) -> Option<(&Name, &BTreeSet<Name>)> {
        let all = self.loaded.get(&(arch, name.clone()))?;
        if all.len() > 1 {
            return None;
        }
        all.first_key_value()
    }

    /// The libraries that the programs' rpaths would find under the name `tail` (`libz.dylib` for
    /// `@rpath/libz.dylib`), one for each directory.
    pub fn inherited_libraries(
        &self,
        machine: &Machine,
        arch: Arch,
        tail: &[u8],
    ) -> Vec<InheritedLibrary> {
        let mut found = Vec::new();
        for ((rpath_arch, dir), rpaths) in &self.rpaths {
            if *rpath_arch == arch
                && let Ok(Subject { binary, file, .. }) = machine.subject(&dir.join(tail))
                && binary.kind() == Kind::Library
                && binary.archs().contains(&arch)
                && let Some(rpath) = rpaths.first().cloned()
            {
                let library = file.path;
                found.push(InheritedLibrary { rpath, library });
            }
        }
        found
    }
}

/// Collects the plug-ins that miss a library by themselves, to load them in programs that have it.
#[derive(Default)]
pub struct HostedPlugins {
    programs: Programs,
    plugins: Vec<IncompletePlugin>,
}

struct IncompletePlugin {
    load: Load,
    arch: Arch,
    /// The names of the dependencies that it does not find by itself.
    missing: Vec<Name>,
}

impl HostedPlugins {
    pub fn add(&mut self, machine: &Machine, load: &Load, graph: &Graph) {
        let scope = Scope::default();
        let sim = Simulation::new(machine, &load.process, &scope, graph);
        self.programs.add(sim);
        let failed = graph.edges.iter().filter(|edge| edge.failed());
        let missing: Vec<Name> = failed.map(|edge| edge.dependency.name.clone()).collect();
        if graph.context.executable.is_none() && !missing.is_empty() {
            let (load, arch) = (load.clone(), graph.context.arch);
            self.plugins.push(IncompletePlugin {
                load,
                arch,
                missing,
            });
        }
    }

    /// Loads each plug-in in one program for each build of a library that it could get from a host.
    /// Returns the loads that work.
    pub fn load_in_hosts(self, machine: &Machine) -> Vec<(Load, Graph)> {
        let mut all = Vec::new();
        for IncompletePlugin {
            load,
            arch,
            missing,
        } in &self.plugins
        {
            let mut host_by_library = BTreeMap::new();
            for name in missing {
                if let Some(tail) = load.loader.rpath_relative_path(name) {
                    for found in self.programs.inherited_libraries(machine, *arch, tail) {
                        host_by_library.insert(found.library, found.rpath.owner);
                    }
                }
                let builds = self.programs.loaded.get(&(*arch, name.clone()));
                for (library, programs) in builds.into_iter().flatten() {
                    if let Some(program) = programs.first() {
                        host_by_library.insert(library.clone(), program.clone());
                    }
                }
            }
            for host in host_by_library.into_values().collect::<BTreeSet<_>>() {
                let mut load = load.clone();
                load.process.host = Some(host);
                if let Some(graph) = load.run(machine).filter(Graph::works) {
                    all.push((load, graph));
                }
            }
        }
        all
    }
}

/// [`audit::loads`], plus the loads of plug-ins in their hosts, which a fix must not break either.
pub fn loads_with_plugins(
    machine: &Machine,
    process: &Process,
    inventory: &Inventory,
) -> Vec<Load> {
    let (mut all, mut plugins) = (Vec::new(), HostedPlugins::default());
    audit::for_each_load(machine, &process.without_symbols(), inventory, |loads| {
        for (load, graph) in loads {
            plugins.add(machine, &load, &graph);
            all.push(load);
        }
    });
    for (load, _) in plugins.load_in_hosts(machine) {
        all.push(load);
    }
    audit::in_order(all, process)
}

pub fn is_program(machine: &Machine, path: &Name) -> bool {
    let file = machine.subject(path);
    file.is_ok_and(|file| file.binary.kind() == Kind::Executable)
}

/// The programs that do not start, except those that miss a library for which `is_supplied` holds.
pub fn failing_programs<'a>(
    machine: &Machine,
    loads: impl Iterator<Item = &'a Load>,
    is_supplied: impl Fn(&Load, &Name) -> bool + Sync,
) -> HashSet<Name> {
    let programs = Vec::from_iter(loads.filter(|load| is_program(machine, &load.path)));
    let failing = programs.into_par_iter().filter_map(|load| {
        let mut load = load.clone();
        load.process.check_symbols = true;
        let graph = load.run(machine)?;
        let mut failed = graph.edges.iter().filter(|edge| edge.failed());
        let fails = !graph.works() && !failed.any(|edge| is_supplied(&load, &edge.dependency.name));
        fails.then_some(load.path)
    });
    HashSet::from_iter(failing.collect::<Vec<_>>())
}
