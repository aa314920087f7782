//! What a tree needs, worked out while every library is still where it was.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::proof;
use crate::diagnose::audit::{self, Load};
use crate::diagnose::{self, Scope, Simulation};
use crate::loader::{Anchor, Machine, VariableRank};
use crate::model::*;
use crate::package::{Package, Supplier, app, builds, folders};

/// One binary of the finished tree, by its real path before any copying.
#[derive(Default)]
pub struct Member {
    /// The dependencies that must be renamed, and the real path of each one's library.
    pub renames: BTreeMap<Name, Name>,
    /// Rpaths that lead out of the tree but are the way to a library that users supply.
    pub needed_rpaths: HashSet<Name>,
    /// The dependencies that it is to do without.
    pub dropped: BTreeSet<Name>,
}

#[derive(Default)]
pub struct Needs {
    pub members: BTreeMap<Name, Member>,
    /// What is never copied, besides the C library.
    pub left_out: BTreeSet<(Supplier, Name)>,
    /// What stands in the way. Nothing may be written unless this is empty.
    pub failures: Vec<Finding>,
}

struct Resolver<'a> {
    machine: &'a Machine,
    scope: &'a Scope,
    package: &'a Package,
    needs: Needs,
    pending: Vec<Load>,
    queued: HashSet<(Name, Option<Arch>)>,
    reported: HashSet<FindingKey>,
    tree_archs: HashSet<Arch>,
}

pub fn needs(machine: &Machine, scope: &Scope, package: &Package, mut loads: Vec<Load>) -> Needs {
    loads.reverse();
    let mut resolver = Resolver {
        tree_archs: loads.iter().filter_map(|load| load.process.arch).collect(),
        machine,
        scope,
        package,
        needs: Needs::default(),
        pending: loads,
        queued: HashSet::default(),
        reported: HashSet::default(),
    };
    while let Some(load) = resolver.pending.pop() {
        let Some(graph) = load
            .run(machine)
            .filter(|graph| graph.context.not_simulated.is_none())
        else {
            continue;
        };
        let sim = Simulation::new(machine, &load.process, scope, &graph);
        resolver.take_findings(&load, sim);
        resolver.take_members(&load, sim);
    }
    resolver.settle_among_members();
    resolver.needs
}

impl Resolver<'_> {
    fn take_findings(&mut self, load: &Load, sim: Simulation) {
        for finding in diagnose::findings(sim) {
            // A searched name that only some host might satisfy has to be shipped like any other.
            let is_searched = finding
                .dependency
                .as_ref()
                .is_some_and(|name| sim.loader.rpath_tail(name).is_some());
            // A library that this release of the loader skips stops the next one.
            let is_missing = finding.code() == Code::LibrarySkipped
                || is_searched && finding.has_cause(Code::HostUnknown);
            if !(finding.is_error() || is_missing)
                || proof::is_about_this_machine(self.machine, sim.process, self.package, &finding)
            {
                continue;
            }
            // A library that the loader misses but the search finds is as good as any other.
            let found = finding
                .library
                .as_ref()
                .and_then(|library| self.machine.subject(library).ok());
            if let (Some(library), Some(client), Some(name)) =
                (found, &finding.image, &finding.dependency)
            {
                self.rename(client, name, &library.file.path);
                self.queue(&with_inherited_rpaths(load, sim, client), library.file.path);
            } else if !is_cured_by_any_edit(&finding) {
                self.fail(Finding {
                    severity: Severity::Error,
                    ..finding
                });
            }
        }
    }

    /// What only the host or a preloaded library brings in is not this tree's to ship.
    fn take_members(&mut self, load: &Load, sim: Simulation) {
        let graph = sim.graph;
        let supplied = self.scope.supplied_nodes(graph);
        let own = graph.files().filter(|(_, node, _)| {
            self.scope.holds(&node.path) || node.path == graph.context.subject
        });
        let mut reached: Vec<NodeId> = own.map(|(id, _, _)| id).collect();
        let mut seen: HashSet<NodeId> = reached.iter().copied().collect();
        while let Some(client) = reached.pop() {
            let path = &graph.nodes[client].path;
            self.needs.members.entry(path.clone()).or_default();
            self.queue_framework(load, path);
            self.queue_other_slices(load, path);
            for edge in graph.edges_of(client) {
                if let Some(library) = edge
                    .resolved
                    .filter(|&id| self.is_shipped(sim, edge, id, supplied[id]))
                {
                    if !self.can_stay(sim, client, edge, library) {
                        self.rename(path, &edge.dependency.name, &graph.nodes[library].path);
                    }
                    if seen.insert(library) {
                        reached.push(library);
                    }
                } else if self.scope.excludes(&edge.dependency.name) {
                    self.keep_ways_to(sim, edge);
                } else if let Some(supplier) =
                    self.package.supplier_of(sim.loader, &edge.dependency.name)
                {
                    self.leave_out(sim, client, &edge.dependency.name, supplier);
                } else if edge.failed() && edge.dependency.linkage.may_be_missing() {
                    self.take_weak_library(load, sim, client, edge);
                }
            }
        }
    }

    fn is_shipped(&self, sim: Simulation, edge: &Edge, library: NodeId, is_supplied: bool) -> bool {
        let node = &sim.graph.nodes[library];
        let is_host = sim.graph.edges[node.loaded_by].purpose != Purpose::Link
            && node.path != sim.graph.context.subject;
        let is_others = is_supplied
            || is_host
            || sim.loader.names_by_path() && sim.loader.is_system(&node.path)
            || self
                .package
                .supplier_of(sim.loader, &edge.dependency.name)
                .is_some()
            || self.scope.excludes(&edge.dependency.name);
        node.origin == Origin::Disk && (self.scope.holds(&node.path) || !is_others)
    }

    fn leave_out(&mut self, sim: Simulation, client: NodeId, name: &Name, supplier: Supplier) {
        let path = &sim.graph.nodes[client].path;
        if supplier == Supplier::Interpreter {
            // A program that embeds Python has no interpreter around it.
            if sim.graph.context.executable == Some(client) {
                let finding = Finding::error(Issue::NotOnEverySystem, path).needing(name);
                return self.fail(finding.advising(Advice::ShipOrExclude));
            }
            self.needs
                .members
                .entry(path.clone())
                .or_default()
                .dropped
                .insert(name.clone());
        }
        if !sim.loader.is_part_of_runtime(name) {
            self.needs.left_out.insert((supplier, name.clone()));
        }
    }

    /// A missing weak library is shipped if the user says where it is, and otherwise may still turn up.
    fn take_weak_library(&mut self, load: &Load, sim: Simulation, client: NodeId, edge: &Edge) {
        let found = diagnose::locate(sim, client, &edge.dependency.name);
        let offered = found.filter(|library| {
            self.scope
                .search
                .iter()
                .any(|folder| library.is_under(folder))
        });
        match offered.and_then(|library| self.machine.subject(&library).ok()) {
            Some(library) => {
                self.rename(
                    &sim.graph.nodes[client].path,
                    &edge.dependency.name,
                    &library.file.path,
                );
                self.queue(load, library.file.path);
            }
            None => self.keep_ways_to(sim, edge),
        }
    }

    /// Whether a dependency would resolve as it does now with nothing outside the tree left.
    fn can_stay(&self, sim: Simulation, client: NodeId, edge: &Edge, library: NodeId) -> bool {
        let (graph, name) = (sim.graph, &edge.dependency.name);
        let Some(winner) = edge.winner() else {
            return false;
        };
        let stays_inside = match &winner.rule {
            // An ELF file names no place, and whoever loads the library first is led to it.
            Rule::LoadedName if !sim.loader.names_by_path() => !name.contains(&b'/'),
            Rule::LoadedName => std::iter::once(name)
                .chain(graph.nodes[client].rpaths())
                .all(|path| starts_with_token(sim, path)),
            Rule::Rpath { owner, .. } if !self.scope.holds(&graph.nodes[*owner].path) => false,
            _ => {
                sim.loader.is_anchored(edge)
                    && self.scope.holds(&winner.path.normalized())
                    && !self.takes_detour(sim, client, name)
            }
        };
        stays_inside
            && [client, library]
                .iter()
                .all(|&id| self.scope.holds(&graph.nodes[id].path))
    }

    /// Whether a name leaves the tree on its way, and so depends on what the tree is called.
    fn takes_detour(&self, sim: Simulation, client: NodeId, name: &Name) -> bool {
        let (start, way) = match (sim.loader.anchor(name), sim.graph.executable()) {
            (Anchor::OwnFolder(way), _) => (&sim.graph.nodes[client], way),
            (Anchor::ExecutablesFolder(way), Some(executable)) => (executable, way),
            _ => return false,
        };
        !folders::stays_inside(&self.scope.trees[0], &start.folder, way)
    }

    fn keep_ways_to(&mut self, sim: Simulation, edge: &Edge) {
        for attempt in edge
            .all_tried()
            .filter(|attempt| edge.failed() || attempt.outcome.is_accepted())
        {
            if let Rule::Rpath { owner, entry } = &attempt.rule
                && let Some(member) = self.needs.members.get_mut(&sim.graph.nodes[*owner].path)
                && (!edge.failed()
                    || starts_with_token(sim, entry)
                    || entry.is_absolute() && !builds::looks_like_build_path(entry))
            {
                member.needed_rpaths.insert(entry.clone());
            }
        }
    }

    fn rename(&mut self, client: &Name, name: &Name, library: &Name) {
        let renames = &mut self
            .needs
            .members
            .entry(client.clone())
            .or_default()
            .renames;
        let earlier = renames
            .entry(name.clone())
            .or_insert_with(|| library.clone())
            .clone();
        if earlier != *library {
            self.fail(
                Finding::error(Issue::TwoSources(earlier, library.clone()), client)
                    .needing(name)
                    .advising(Advice::UseOneBuild),
            );
        }
    }

    fn fail(&mut self, finding: Finding) {
        if self.reported.insert(finding.key()) {
            self.needs.failures.push(finding);
        }
    }

    fn queue(&mut self, like: &Load, path: Name) {
        if !self.scope.holds(&path) && self.queued.insert((path.clone(), like.process.arch)) {
            self.pending.push(Load {
                path,
                ..like.clone()
            });
        }
    }

    /// An audit judges every slice of a copy, unless an app's executable or a wheel's name decides which can be loaded.
    fn queue_other_slices(&mut self, like: &Load, library: &Name) {
        let top = self.package.top();
        if top.and_ancestors().any(|folder| app::is_app(&folder))
            || self.package.is_packed() && self.package.promise(self.machine).is_some()
        {
            return;
        }
        let archs = self
            .machine
            .subject(library)
            .map(|subject| subject.binary.archs())
            .unwrap_or_default();
        for arch in [Arch::Arm64, Arch::X86_64] {
            if archs.contains(&arch)
                && like.process.arch != Some(arch)
                && !self.tree_archs.contains(&arch)
            {
                let process = Process {
                    arch: Some(arch),
                    host: None,
                    ..like.process.clone()
                };
                self.queue(
                    &Load {
                        process,
                        ..like.clone()
                    },
                    library.clone(),
                );
            }
        }
    }

    /// A framework is copied whole, or into a wheel a version of it, so its helpers and plug-ins have to work as well.
    fn queue_framework(&mut self, like: &Load, library: &Name) {
        let Some(framework) =
            app::enclosing_framework(library).filter(|framework| !self.scope.holds(framework))
        else {
            return;
        };
        let version = app::version_folder(library).filter(|_| self.package.is_wheel());
        let is_copied = |path: &Name| {
            version.is_none() || app::version_folder(path).is_none_or(|own| Some(own) == version)
        };
        if !self.queued.insert((
            version.clone().unwrap_or(framework.clone()),
            like.process.arch,
        )) {
            return;
        }
        for file in audit::binaries_in(self.machine, &framework) {
            if file.file.path != *library
                && is_copied(&file.file.path)
                && file
                    .binary
                    .images
                    .iter()
                    .any(|image| Some(image.arch) == like.process.arch)
            {
                self.queue(like, file.file.path);
            }
        }
    }

    /// A plug-in may count on a library that is being copied for somebody else.
    fn settle_among_members(&mut self) {
        let copied = self
            .needs
            .members
            .keys()
            .filter(|path| !self.scope.holds(path));
        let by_name: BTreeMap<Name, Name> = copied
            .filter_map(|path| {
                Some((
                    self.machine.subject(path).ok()?.install_name()?.clone(),
                    path.clone(),
                ))
            })
            .collect();
        for failure in std::mem::take(&mut self.needs.failures) {
            match (&failure.image, &failure.dependency, failure.code()) {
                (Some(client), Some(name), Code::LibraryNotLoaded | Code::LibrarySkipped)
                    if by_name.contains_key(name) =>
                {
                    self.rename(client, name, &by_name[name])
                }
                _ => self.needs.failures.push(failure),
            }
        }
    }
}

fn starts_with_token(sim: Simulation, path: &Name) -> bool {
    !matches!(
        sim.loader.anchor(path),
        Anchor::Absolute | Anchor::WorkingDirectory
    )
}

/// Bundling renews the header's hashes, and drops repeated rpaths, in every file.
fn is_cured_by_any_edit(finding: &Finding) -> bool {
    let changes = finding.remedies.first().map(|remedy| &remedy.changes[..]);
    finding.code() != Code::LibraryNotLoaded
        && matches!(
            changes,
            Some([Change::Edit {
                edit: Edit::RehashHeader | Edit::DropRepeatedRpaths,
                ..
            }])
        )
}

/// A load in which a library that was found for `client` still has the use of the rpaths that it would inherit.
fn with_inherited_rpaths(load: &Load, sim: Simulation, client: &Name) -> Load {
    let Some(client) = sim.graph.nodes.iter().position(|node| node.path == *client) else {
        return load.clone();
    };
    let folders = sim.loader.rpath_places(sim.graph, sim.process, client);
    let fallbacks = sim
        .loader
        .search_variables()
        .iter()
        .filter(|variable| variable.rank == VariableRank::Fallback && !folders.is_empty());
    let values = fallbacks.map(|variable| {
        (
            variable.name,
            Name::new(bstr::join(
                ":",
                folders.iter().chain(load.process.variable(variable.name)),
            )),
        )
    });
    load.with_variables(&values.collect::<Vec<_>>())
}
