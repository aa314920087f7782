//! What a tree needs, worked out while every library is still where it was.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::hints;
use super::missing::Missing;
use super::run_time::{Opener, Reachable};
use super::shipped::Shipped;
use super::stand_ins::StandIns;
use super::{Relocation, RelocationRemark};
use crate::diagnose::audit::{self, ByInstallName, LinkedFrom, Load, LooseLink};
use crate::diagnose::{Reach, Simulation};
use crate::loader::{self, Machine};
use crate::model::*;
use crate::package::{Supplier, app};
use crate::repair::hosts::{Programs, is_program};
use crate::repair::identity::is_same_code;

#[derive(Default)]
pub struct Member {
    /// The real directories of the tree that `@loader_path` or `$ORIGIN` has stood for.
    pub origins: BTreeSet<Name>,
    /// Where each of its rpaths leads today.
    pub rpaths: HashMap<Name, Reach>,
    /// The rpaths that lead out of the tree, and have to stay.
    pub needed_rpaths: HashSet<Name>,
    /// The rpaths through which a library was found that the tree will have.
    pub spent_rpaths: HashSet<Name>,
    /// The real paths of the libraries that it links, and that are shipped.
    pub libraries: BTreeSet<Name>,
    /// By the dependency's name.
    pub pins: BTreeMap<Name, Pin>,
    /// The libraries that it opens at run time, by the names that it asks for.
    pub opens: BTreeMap<Name, Name>,
    /// The dependencies that it is to do without.
    pub dropped: BTreeSet<Name>,
    /// The new names of dependencies that are not shipped.
    pub renamed: BTreeMap<Name, Name>,
}

pub struct Pin {
    /// A member.
    pub library: Name,
    /// The loader did not search for it, since the process had it already. Another process may know better.
    pub was_loaded: bool,
}

/// A directory outside that is copied whole.
pub struct Dir {
    /// The member that finds it by a relative path, and that path.
    pub found_by: Option<(Name, Name)>,
}

#[derive(Default)]
pub struct Needs {
    pub members: BTreeMap<Name, Member>,
    pub dirs: BTreeMap<Name, Dir>,
    /// The links that are mended.
    pub links: Vec<LooseLink>,
    /// A client and its dependency, and the member that may take the place of today's library. `None` is the system's.
    pub replacements: BTreeSet<(Name, Name, Option<Name>)>,
    /// The dependencies of the tree's binaries that the tree does not supply, and will not.
    pub from_elsewhere: HashSet<Name>,
    /// The file names and install names that several members share.
    pub ambiguous_names: HashSet<Name>,
    pub left_out: BTreeSet<(Supplier, Name)>,
    /// The dependencies that a wheel's user supplies, and that it no longer finds where it was built.
    pub left_to_user: HashSet<Name>,
    pub private_builds: BTreeSet<Name>,
    pub left_alone: Vec<FindingKey>,
    /// The programs that run with more rights than their user.
    pub privileged: BTreeMap<Name, Restriction>,
    pub run_time_remarks: Vec<RelocationRemark>,
    /// What stands in the way. Nothing may be written unless this is empty.
    pub failures: Vec<Finding>,
}

impl Needs {
    /// Every library that `client` leads to, at any depth. `next` gives those that one member leads to.
    pub fn below<'a, Libraries: Iterator<Item = &'a Name>>(
        &'a self,
        client: &'a Name,
        next: impl Fn(&'a Member) -> Libraries,
    ) -> BTreeSet<&'a Name> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![client]);
        while let Some(client) = pending.pop() {
            let libraries = self.members.get(client).into_iter().flat_map(&next);
            pending.extend(libraries.filter(|library| reached.insert(*library)));
        }
        reached
    }
}

pub struct Resolver<'a> {
    pub machine: &'a Machine,
    pub job: Relocation<'a>,
    pub needs: Needs,
    pub by_install_name: ByInstallName<'a>,
    pub shipped: Shipped,
    pub stand_ins: StandIns,
    linked_from: LinkedFrom,
    pub programs: Programs,
    pub missing: Vec<Missing>,
    /// The members whose strings have not been read yet.
    pub openers: Vec<Opener>,
    pub reachable: Reachable,
    pub pending: Vec<Load>,
    pub queued: HashSet<(Name, Option<Arch>)>,
    reported: HashSet<FindingKey>,
    pub tree_archs: HashSet<Arch>,
    /// The library for each client and dependency that the tree supplies by itself. A variable that is set now does not
    /// change that.
    self_supplied: HashMap<(Name, Name), Name>,
}

pub fn needs(machine: &Machine, job: Relocation) -> Needs {
    // What is shipped has to suit every processor.
    let process = Process {
        has_baseline_cpu: true,
        ..job.process.without_symbols()
    };
    let mut loads = audit::loads(machine, &process, job.inventory);
    let stand_ins = StandIns::of(machine, job, &loads);
    // The programs come first, since they show what a plug-in finds in the process.
    loads.sort_by_cached_key(|load| {
        (
            !stand_ins.does_not_start(&load.path),
            !is_program(machine, load),
        )
    });
    loads.reverse();
    let mut resolver = Resolver {
        machine,
        job,
        needs: Needs::default(),
        by_install_name: ByInstallName::of(job.inventory),
        shipped: Shipped::of(machine, job.inventory),
        linked_from: LinkedFrom::of(machine, job.inventory),
        stand_ins,
        programs: Programs::default(),
        missing: Vec::new(),
        openers: Vec::new(),
        reachable: Reachable::default(),
        tree_archs: loads.iter().filter_map(|load| load.process.arch).collect(),
        pending: loads,
        queued: HashSet::default(),
        reported: HashSet::default(),
        self_supplied: self_supplied(machine, job, &process),
    };
    resolver.take_links(&process);
    resolver.take_additions(&process);
    // Each of the later steps may find libraries that have to be loaded in their turn.
    while !resolver.pending.is_empty() {
        while let Some(load) = resolver.pending.pop() {
            if let Some(graph) = load
                .run(machine)
                .filter(|graph| graph.context.not_simulated.is_none())
            {
                resolver.queue_if_displaced(&load, &graph);
                resolver.take_members(
                    &load,
                    Simulation::new(machine, &load.process, job.scope, &graph),
                );
            }
        }
        resolver.settle_missing();
        if resolver.pending.is_empty() {
            resolver.take_run_time_files();
        }
    }
    resolver.give_up_on_missing();
    resolver.lead_openers_to_additions();
    resolver.report_run_time_files();
    resolver.needs.ambiguous_names = ambiguous_names(machine, &resolver.needs);
    resolver.needs
}

fn ambiguous_names(machine: &Machine, needs: &Needs) -> HashSet<Name> {
    let (mut seen, mut ambiguous) = (HashSet::default(), HashSet::default());
    for member in needs
        .members
        .keys()
        .filter_map(|path| machine.subject(path).ok())
    {
        let names = member.install_name().into_iter().chain([&member.file.path]);
        for name in names.map(Name::leaf).collect::<BTreeSet<_>>() {
            if !seen.insert(name.clone()) {
                ambiguous.insert(name);
            }
        }
    }
    ambiguous
}

fn self_supplied(
    machine: &Machine,
    job: Relocation,
    process: &Process,
) -> HashMap<(Name, Name), Name> {
    let mut supplied = HashMap::default();
    let Some(plain) = loader::without_variables(process) else {
        return supplied;
    };
    audit::for_each_load(machine, &plain, job.inventory, |loads| {
        for (load, graph) in &loads {
            let sim = Simulation::new(machine, &load.process, job.scope, graph);
            for (client, node, _) in graph.files() {
                for edge in graph
                    .edges_of(client)
                    .iter()
                    .filter(|edge| route_holds(sim, client, edge))
                {
                    let key = (node.path.clone(), edge.dependency.name.clone());
                    supplied.extend(edge.library().map(|id| (key, sim.path(id).clone())));
                }
            }
        }
    });
    supplied
}

/// Whether a dependency will still resolve as it does now, once the tree's rpaths are relative and it has moved.
fn route_holds(sim: Simulation, client: NodeId, edge: &Edge) -> bool {
    let (Some(winner), Some(library)) = (edge.winner(), edge.library()) else {
        return false;
    };
    let is_own = |image| sim.scope.holds(sim.path(image));
    if !is_own(client) || !is_own(library) {
        return false;
    }
    match &winner.rule {
        // Whoever loads the library first is led to it. But a way of its own that the client loses needs another.
        Rule::LoadedName => sim.loader.rpath_tail(&edge.dependency.name).is_some_and(|tail| {
            !sim.graph.nodes[client].rpaths().iter().any(|rpath| {
                matches!(sim.classify(client, rpath), Reach::Outside(dir) if sim.file(&dir.join(tail)).is_some())
            })
        }),
        Rule::Rpath { owner, entry } => {
            let will_be_relative = sim.classify(*owner, entry).is_inside()
                || sim.classify_here(*owner, entry).moves_with_tree();
            is_own(*owner) && will_be_relative && sim.classify_route(edge).is_some_and(|reach| reach.is_inside())
        }
        _ => sim.classify_route(edge).is_some_and(|reach| reach.moves_with_tree()),
    }
}

impl Resolver<'_> {
    pub fn holds(&self, path: &Name) -> bool {
        self.job.scope.holds(path)
    }

    pub fn member(&mut self, path: &Name) -> &mut Member {
        self.needs.members.entry(path.clone()).or_default()
    }

    /// What only the host or a preloaded library brings in is not this tree's to ship.
    fn take_members(&mut self, load: &Load, sim: Simulation) {
        let graph = sim.graph;
        self.programs.take(sim);
        if let Some(restriction) = graph.context.restriction.filter(|why| why.is_privilege()) {
            self.needs
                .privileged
                .insert(graph.context.subject.clone(), restriction);
        }
        self.job.scope.exclude_by_path(graph);
        let own = graph
            .files()
            .filter(|(_, node, _)| self.holds(&node.path) || node.path == graph.context.subject);
        let mut reached: Vec<NodeId> = own.map(|(id, _, _)| id).collect();
        let mut seen: HashSet<NodeId> = reached.iter().copied().collect();
        let mut failed = Vec::new();
        while let Some(client) = reached.pop() {
            self.take_member(load, sim, client);
            for edge in graph.edges_of(client) {
                let name = &edge.dependency.name;
                let key = (sim.path(client).clone(), name.clone());
                if let Some(own) = self.self_supplied.get(&key).cloned() {
                    self.member(&key.0).libraries.insert(own.clone());
                    // In a wheel, an edited file's run path comes before `LD_LIBRARY_PATH`.
                    if self.job.package.is_wheel() {
                        self.needs.replacements.insert((key.0, key.1, Some(own)));
                    }
                    continue;
                }
                if self.replace_stand_in(load, sim, client, edge) {
                    continue;
                }
                match edge.library() {
                    Some(library) if self.is_wanted(sim, edge, library) => {
                        if !self.take_library(sim, client, edge, library) {
                            continue;
                        }
                        let member = self.member(&key.0);
                        member.libraries.insert(sim.path(library).clone());
                        if seen.insert(library) {
                            reached.push(library);
                        }
                    }
                    _ if self.job.scope.excludes(name) => self.leave_to_user(sim, client, edge),
                    Some(library) => self.leave_out(sim, client, edge, Some(library)),
                    None if self.supplier_of(sim, name).is_some() => {
                        self.leave_out(sim, client, edge, None)
                    }
                    None => failed.push((client, edge)),
                }
            }
        }
        self.take_missing(load, sim, failed);
    }

    fn take_member(&mut self, load: &Load, sim: Simulation, id: NodeId) {
        let (path, origin) = (sim.path(id), sim.origin_of(id));
        let is_origin_own = self.holds(&origin);
        self.openers.extend(self.reachable.opener(load, sim, id));
        let links = self.linked_from.links_to(path);
        let member = self.needs.members.entry(path.clone()).or_default();
        if is_origin_own {
            member.origins.insert(origin);
        }
        member.origins.extend(links.iter().map(Name::parent));
        for rpath in sim.graph.nodes[id].rpaths() {
            if !member.rpaths.get(rpath).is_some_and(Reach::moves_with_tree) {
                member
                    .rpaths
                    .insert(rpath.clone(), sim.classify_behind(links, id, rpath));
            }
        }
        if self.job.copies_in {
            self.queue_framework(load, path);
            self.queue_other_slices(load, path);
        }
    }

    /// Returns whether the library itself is a member.
    fn take_library(
        &mut self,
        sim: Simulation,
        client: NodeId,
        edge: &Edge,
        library: NodeId,
    ) -> bool {
        let (name, found) = (&edge.dependency.name, sim.path(library));
        let framework = app::enclosing_framework(found);
        self.reachable
            .linked_names
            .insert(framework.as_ref().unwrap_or(name).leaf());
        if route_holds(sim, client, edge) {
            return true;
        }
        let meant = self
            .of_its_program(sim, name, found)
            .unwrap_or(found.clone());
        if meant != *found {
            let replacement = (sim.path(client).clone(), name.clone(), Some(meant.clone()));
            self.needs.replacements.insert(replacement);
        }
        let Some(member) = self.member_for(sim.path(client), name, &meant, sim.graph.context.arch)
        else {
            return false;
        };
        let rule = edge.winner().map(|winner| &winner.rule);
        if let Some(Rule::Rpath { owner, entry }) = rule
            && let Some(owner) = self.needs.members.get_mut(sim.path(*owner))
        {
            owner.spent_rpaths.insert(entry.clone());
        }
        let was_loaded = rule == Some(&Rule::LoadedName) && !sim.loader.constants().links_by_path;
        self.pin(sim.path(client), name, &member, was_loaded);
        member == *found
    }

    /// A plug-in shares what its program has loaded by that name, and never gets to the build that it finds outside. A
    /// path to that build would put both in the process.
    fn of_its_program(&self, sim: Simulation, name: &Name, found: &Name) -> Option<Name> {
        let (library, programs) = self.programs.library(sim.graph.context.arch, name)?;
        let opens = |program: &Name| {
            (self.machine.subject(program))
                .is_ok_and(|file| hints::opens_libraries(self.machine, &file))
        };
        let is_shared = sim.loader.constants().links_by_path
            && sim.graph.context.executable.is_none()
            && sim.loader.rpath_tail(name).is_some()
            && !self.holds(found)
            && self.machine.subject(library).ok()?.install_name() == Some(name)
            && programs.iter().any(opens);
        is_shared.then(|| library.clone())
    }

    /// The member that is to serve for the library at the real path `found`. `None` if the tree will have none.
    pub fn member_for(
        &mut self,
        client: &Name,
        name: &Name,
        found: &Name,
        arch: Arch,
    ) -> Option<Name> {
        if self.holds(found) {
            return Some(found.clone());
        }
        let member = if self.job.copies_in {
            found.clone()
        } else {
            self.shipped.in_place_of(self.machine, name, found, arch)?
        };
        self.reachable
            .displaced
            .insert(found.clone(), member.clone());
        self.needs
            .replacements
            .insert((client.clone(), name.clone(), Some(member.clone())));
        Some(member)
    }

    pub fn pin(&mut self, client: &Name, name: &Name, library: &Name, was_loaded: bool) {
        let earlier = self
            .member(client)
            .pins
            .get(name)
            .map(|pin| (pin.library.clone(), pin.was_loaded));
        match earlier {
            Some((earlier, false)) if !was_loaded && !self.is_same_library(&earlier, library) => {
                let finding = Finding::refusal(Issue::TwoSources(earlier, library.clone()), client);
                self.fail(finding.needing(name).advising(Advice::UseOneBuild));
            }
            Some((_, earlier_was_loaded)) if was_loaded || !earlier_was_loaded => {}
            _ => {
                let library = library.clone();
                self.member(client).pins.insert(
                    name.clone(),
                    Pin {
                        library,
                        was_loaded,
                    },
                );
            }
        }
    }

    pub fn is_same_library(&self, one: &Name, other: &Name) -> bool {
        match (self.machine.subject(one), self.machine.subject(other)) {
            (Ok(one), Ok(other)) => is_same_code(self.machine, &one.file, &other.file),
            _ => false,
        }
    }

    pub fn fail(&mut self, finding: Finding) {
        if self.reported.insert(finding.key()) {
            self.needs.failures.push(finding);
        }
    }
}
