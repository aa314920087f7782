//! What a tree's programs offer to the plug-ins that they open. In a plain directory, nothing says which opens which.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::diagnose::audit::{self, Inventory, Load};
use crate::diagnose::{Scope, Simulation};
use crate::loader::Machine;
use crate::model::*;

#[derive(Default)]
pub struct Programs {
    /// By the name that is asked for: the real paths of what they load at launch, each with the programs that do.
    loaded: HashMap<(Arch, Name), BTreeMap<Name, BTreeSet<Name>>>,
    /// By the directory that an rpath leads to: the programs, each with that rpath.
    rpaths: BTreeMap<(Arch, Name), BTreeSet<(Name, Name)>>,
}

/// A library that a plug-in would find through an rpath of its program.
pub struct Lent {
    pub program: Name,
    pub rpath: Name,
    pub library: Name,
}

impl Programs {
    pub fn take(&mut self, sim: Simulation) {
        let (graph, arch) = (sim.graph, sim.graph.context.arch);
        let is_subject = |&id: &NodeId| *sim.path(id) == graph.context.subject;
        let Some(program) = graph.context.executable.filter(is_subject) else {
            return;
        };
        let path = sim.path(program);
        for edge in graph
            .edges
            .iter()
            .filter(|edge| edge.purpose == Purpose::Link)
        {
            if let Some(library) = edge
                .library()
                .filter(|&id| graph.nodes[id].origin == Origin::Disk)
            {
                let builds = self
                    .loaded
                    .entry((arch, edge.dependency.name.clone()))
                    .or_default();
                builds
                    .entry(sim.path(library).clone())
                    .or_default()
                    .insert(path.clone());
            }
        }
        for rpath in graph.nodes[program].rpaths() {
            if let Some(dir) = sim.classify(program, rpath).place() {
                let owners = self.rpaths.entry((arch, dir.clone())).or_default();
                owners.insert((path.clone(), rpath.clone()));
            }
        }
    }

    /// The library that they load by a name, and those that do. `None` also if they load different files.
    pub fn library(&self, arch: Arch, name: &Name) -> Option<(&Name, &BTreeSet<Name>)> {
        let all = self.loaded.get(&(arch, name.clone()))?;
        if all.len() > 1 {
            return None;
        }
        all.first_key_value()
    }

    /// One for each directory that has the library.
    pub fn lent(&self, machine: &Machine, arch: Arch, tail: &[u8]) -> Vec<Lent> {
        let dirs = self.rpaths.iter().filter(|((own, _), _)| *own == arch);
        let found = dirs.filter_map(|((_, dir), owners)| {
            let library = machine.subject(&dir.join(tail)).ok()?;
            let (program, rpath) = owners.first()?.clone();
            let fits =
                library.binary.kind() == Kind::Library && library.binary.archs().contains(&arch);
            fits.then_some(Lent {
                program,
                rpath,
                library: library.file.path,
            })
        });
        found.collect()
    }
}

/// Gathers the plug-ins that lack a library by themselves, to load them in the programs that have it.
#[derive(Default)]
pub struct Guests {
    programs: Programs,
    /// Each with the names that it does not find.
    waiting: Vec<(Load, Arch, Vec<Name>)>,
}

impl Guests {
    pub fn take(&mut self, machine: &Machine, load: &Load, graph: &Graph) {
        let scope = Scope::default();
        self.programs
            .take(Simulation::new(machine, &load.process, &scope, graph));
        let failed = graph.edges.iter().filter(|edge| edge.failed());
        let names: Vec<Name> = failed.map(|edge| edge.dependency.name.clone()).collect();
        if graph.context.executable.is_none() && !names.is_empty() {
            self.waiting.push((load.clone(), graph.context.arch, names));
        }
    }

    /// The loads that work, with one program for each build of a library that a plug-in could get.
    pub fn hosted(self, machine: &Machine) -> Vec<(Load, Graph)> {
        let mut all = Vec::new();
        for (load, arch, names) in &self.waiting {
            let mut by_library = BTreeMap::new();
            for name in names {
                let builds = self
                    .programs
                    .loaded
                    .get(&(*arch, name.clone()))
                    .into_iter()
                    .flatten();
                let loaded = builds.filter_map(|(library, programs)| {
                    Some((library.clone(), programs.first()?.clone()))
                });
                let lent = (load.loader.rpath_tail(name).into_iter())
                    .flat_map(|tail| self.programs.lent(machine, *arch, tail));
                by_library.extend(lent.map(|lent| (lent.library, lent.program)).chain(loaded));
            }
            for host in by_library.into_values().collect::<BTreeSet<_>>() {
                let mut load = load.clone();
                load.process.host = Some(host);
                all.extend(
                    load.run(machine)
                        .filter(Graph::works)
                        .map(|graph| (load, graph)),
                );
            }
        }
        all
    }
}

/// [`audit::loads`], and those of [`Guests`], which a cure for a plug-in must not change.
pub fn loads_with_guests(machine: &Machine, process: &Process, inventory: &Inventory) -> Vec<Load> {
    let (mut all, mut guests) = (Vec::new(), Guests::default());
    audit::for_each_load(machine, &process.without_symbols(), inventory, |loads| {
        for (load, graph) in loads {
            guests.take(machine, &load, &graph);
            all.push(load);
        }
    });
    all.extend(guests.hosted(machine).into_iter().map(|(load, _)| load));
    audit::in_order(all, process)
}

pub fn is_program(machine: &Machine, load: &Load) -> bool {
    (machine.subject(&load.path)).is_ok_and(|file| file.binary.kind() == Kind::Executable)
}

/// The programs that do not start, leaving out any that lacks a library which its users supply.
pub fn failing_programs<'a>(
    machine: &Machine,
    loads: impl Iterator<Item = &'a Load>,
    is_supplied: impl Fn(&Load, &Name) -> bool + Sync,
) -> HashSet<Name> {
    let fails = |load: &Load| {
        let is_excused = |edge: &Edge| edge.failed() && is_supplied(load, &edge.dependency.name);
        (load.run(machine))
            .is_some_and(|graph| !graph.works() && !graph.edges.iter().any(is_excused))
    };
    let programs: Vec<&Load> = loads.filter(|load| is_program(machine, load)).collect();
    let failing = programs.into_par_iter().filter_map(|load| {
        let mut load = load.clone();
        load.process.check_symbols = true;
        fails(&load).then_some(load.path)
    });
    HashSet::from_iter(failing.collect::<Vec<_>>())
}
