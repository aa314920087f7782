//! What a tree needs, worked out while every library is still where it was.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::diagnose::audit::{Load, is_anchored};
use crate::diagnose::{Doctor, Scope, layout};
use crate::loader::{self, Machine};
use crate::model::*;

/// One binary of the finished tree, by its real path before any copying.
#[derive(Default)]
pub struct Member {
    /// The dependencies that must be renamed, and the real path of each one's library.
    pub renames: BTreeMap<Name, Name>,
    /// Rpaths that lead out of the tree but are the way to a library that users supply.
    pub needed_rpaths: HashSet<Name>,
}

#[derive(Default)]
pub struct Needs {
    pub members: BTreeMap<Name, Member>,
    /// What stands in the way. Nothing may be written unless this is empty.
    pub failures: Vec<Finding>,
}

/// The outermost framework that holds a library.
pub fn framework_of(library: &Name) -> Option<Name> {
    library
        .ancestors()
        .filter(|folder| folder.ends_with(b".framework"))
        .last()
}

struct Resolver<'a> {
    machine: &'a Machine,
    scope: &'a Scope,
    needs: Needs,
    pending: Vec<Load>,
    queued: HashSet<(Name, Option<Arch>)>,
    reported: HashSet<FindingKey>,
    tree_archs: HashSet<Arch>,
}

pub fn needs(machine: &Machine, scope: &Scope, mut loads: Vec<Load>) -> Needs {
    loads.reverse();
    let mut resolver = Resolver {
        tree_archs: loads.iter().filter_map(|load| load.process.arch).collect(),
        machine,
        scope,
        needs: Needs::default(),
        pending: loads,
        queued: HashSet::default(),
        reported: HashSet::default(),
    };
    while let Some(load) = resolver.pending.pop() {
        load.run(machine)
            .into_iter()
            .for_each(|graph| resolver.take(&load, &graph));
    }
    resolver.settle_among_members();
    resolver.needs
}

impl Resolver<'_> {
    fn take(&mut self, load: &Load, graph: &Graph) {
        let doctor = Doctor {
            machine: self.machine,
            process: &load.process,
            scope: self.scope,
        };
        let findings = doctor.findings(graph);
        // An `@rpath` name that only some host might satisfy has to be shipped like any other.
        let is_in_doubt = |finding: &Finding| {
            finding.has_cause(Code::HostUnknown)
                && finding
                    .dependency
                    .as_ref()
                    .is_some_and(|name| name.is_under("@rpath"))
        };
        for finding in findings
            .into_iter()
            .filter(|finding| finding.is_error() || is_in_doubt(finding))
        {
            // A library that the loader misses but the search finds is as good as any other.
            let found = finding.library.as_ref();
            match (
                found.and_then(|library| self.machine.subject(library).ok()),
                &finding.image,
                &finding.dependency,
            ) {
                (Some(library), Some(client), Some(name)) => {
                    self.rename(client, name, &library.file.path);
                    self.queue(&inheriting(load, graph, client), library.file.path);
                }
                // Any edit renews the header's hashes, and drops repeated rpaths.
                _ if finding.remedies.first().is_some_and(is_part_of_bundling)
                    && finding.code != Code::LibraryNotLoaded => {}
                _ => self.fail(Finding {
                    severity: Severity::Error,
                    ..finding
                }),
            }
        }
        let supplied = self.scope.supplied_nodes(graph);
        let is_member = |id: NodeId| {
            let path = &graph.nodes[id].path;
            let is_host = graph.edges[graph.nodes[id].loaded_by].purpose != Purpose::Link
                && *path != graph.context.subject;
            self.scope.holds(path)
                || !(supplied[id] || is_host || loader::is_system(Format::MachO, path))
        };
        // What only the host or a preloaded library brings in is not this tree's to ship.
        let mut reached: Vec<NodeId> = graph
            .files()
            .filter(|(_, node, _)| {
                self.scope.holds(&node.path) || node.path == graph.context.subject
            })
            .map(|(id, _, _)| id)
            .collect();
        let mut seen: HashSet<NodeId> = reached.iter().copied().collect();
        while let Some(client) = reached.pop() {
            let path = &graph.nodes[client].path;
            self.needs.members.entry(path.clone()).or_default();
            self.queue_framework(load, path);
            self.queue_other_slices(load, path);
            for edge in graph.edges_of(client) {
                let library = edge
                    .resolved
                    .filter(|&id| graph.nodes[id].origin == Origin::Disk && is_member(id));
                match library.filter(|&id| {
                    !self.scope.excludes(&edge.dependency.name)
                        || self.scope.holds(&graph.nodes[id].path)
                }) {
                    Some(library) => {
                        if !self.can_stay(graph, client, edge, library) {
                            self.rename(path, &edge.dependency.name, &graph.nodes[library].path);
                        }
                        reached.extend(seen.insert(library).then_some(library));
                    }
                    None if self.scope.excludes(&edge.dependency.name) => {
                        self.keep_ways_to(graph, edge)
                    }
                    // A weak library is shipped if the user says where it is, and otherwise may still turn up.
                    None if edge.failed() && edge.dependency.linkage.may_be_missing() => {
                        let is_offered = |library: &Name| {
                            self.scope
                                .search
                                .iter()
                                .any(|folder| library.is_under(folder))
                        };
                        let offered = doctor
                            .locate(graph, client, &edge.dependency.name)
                            .filter(is_offered);
                        match offered.and_then(|library| self.machine.subject(&library).ok()) {
                            Some(library) => {
                                self.rename(path, &edge.dependency.name, &library.file.path);
                                self.queue(load, library.file.path);
                            }
                            None => self.keep_ways_to(graph, edge),
                        }
                    }
                    None => {}
                }
            }
        }
    }

    /// Whether a dependency would resolve as it does now with nothing outside the tree left.
    fn can_stay(&self, graph: &Graph, client: NodeId, edge: &Edge, library: NodeId) -> bool {
        let holds = |id: NodeId| self.scope.holds(&graph.nodes[id].path);
        let stays_inside = |winner: &Attempt| match &winner.rule {
            Rule::LoadedName => {
                edge.dependency.name.starts_with(b"@")
                    && graph.nodes[client]
                        .rpaths()
                        .iter()
                        .all(|rpath| rpath.starts_with(b"@"))
            }
            Rule::Rpath { owner, .. } if !holds(*owner) => false,
            Rule::LoaderPath | Rule::ExecutablePath
                if self.takes_detour(graph, client, &edge.dependency.name) =>
            {
                false
            }
            _ => is_anchored(Format::MachO, winner) && self.scope.holds(&winner.path.normalized()),
        };
        holds(client) && holds(library) && edge.winner().is_some_and(stays_inside)
    }

    /// Whether a name leaves the tree on its way, and so depends on what the tree is called.
    fn takes_detour(&self, graph: &Graph, client: NodeId, name: &Name) -> bool {
        let from_executable = graph.context.executable.zip(name.after("@executable_path"));
        let Some((start, way)) = name
            .after("@loader_path")
            .map(|way| (client, way))
            .or(from_executable)
        else {
            return false;
        };
        !crate::diagnose::audit::stays_inside(&self.scope.trees[0], &graph.nodes[start].folder, way)
    }

    fn keep_ways_to(&mut self, graph: &Graph, edge: &Edge) {
        for attempt in edge
            .tried
            .iter()
            .filter(|attempt| edge.failed() || attempt.outcome.is_accepted())
        {
            if let Rule::Rpath { owner, entry } = &attempt.rule
                && let Some(member) = self.needs.members.get_mut(&graph.nodes[*owner].path)
                && (!edge.failed()
                    || entry.starts_with(b"@")
                    || entry.is_absolute() && !layout::looks_like_build_path(entry))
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
            let message = format!(
                "{} gets {name} from {earlier} in one process and from {library} in another",
                client.leaf()
            );
            let mut finding =
                Finding::new(Severity::Error, Code::NotPortable, message).about(client, Some(name));
            finding.fixes.push(Fix::advice(
                "use one build of the library, a universal one if need be, for every slice and program",
            ));
            self.fail(finding);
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

    /// An audit judges every slice of a copy, unless an app's executable decides which can be loaded.
    fn queue_other_slices(&mut self, like: &Load, library: &Name) {
        let is_app = layout::enclosing_apps(&self.scope.trees[0].join("_"))
            .next()
            .is_some();
        let archs = self
            .machine
            .subject(library)
            .map(|subject| subject.binary.archs())
            .unwrap_or_default();
        for arch in [Arch::Arm64, Arch::X86_64]
            .into_iter()
            .filter(|arch| !is_app && archs.contains(arch) && like.process.arch != Some(*arch))
        {
            if !self.tree_archs.contains(&arch) {
                self.queue(
                    &Load {
                        process: Process {
                            arch: Some(arch),
                            host: None,
                            ..like.process.clone()
                        },
                        ..like.clone()
                    },
                    library.clone(),
                );
            }
        }
    }

    /// A plug-in may count on a library that is being copied for somebody else.
    fn settle_among_members(&mut self) {
        let own_name = |path: &Name| {
            Some((
                self.machine.subject(path).ok()?.binary.images[0]
                    .install_name
                    .clone()?,
                path.clone(),
            ))
        };
        let by_name: BTreeMap<Name, Name> = self
            .needs
            .members
            .keys()
            .filter(|path| !self.scope.holds(path))
            .filter_map(own_name)
            .collect();
        for failure in std::mem::take(&mut self.needs.failures) {
            let library = failure
                .dependency
                .as_ref()
                .and_then(|name| by_name.get(name))
                .filter(|_| failure.code == Code::LibraryNotLoaded);
            match (&failure.image, &failure.dependency, library) {
                (Some(client), Some(name), Some(library)) => self.rename(client, name, library),
                _ => self.needs.failures.push(failure),
            }
        }
    }

    /// A framework is copied whole, so its helpers and plug-ins have to work as well.
    fn queue_framework(&mut self, like: &Load, library: &Name) {
        let Some(framework) =
            framework_of(library).filter(|framework| !self.scope.holds(framework))
        else {
            return;
        };
        if !self.queued.insert((framework.clone(), like.process.arch)) {
            return;
        }
        let has_slice = |subject: &loader::Subject| {
            subject
                .binary
                .images
                .iter()
                .any(|image| Some(image.arch) == like.process.arch)
        };
        let binaries = crate::diagnose::audit::binaries_in(self.machine, &framework);
        for subject in binaries
            .into_iter()
            .filter(|subject| subject.file.path != *library && has_slice(subject))
        {
            self.queue(like, subject.file.path);
        }
    }
}

fn is_part_of_bundling(remedy: &Remedy) -> bool {
    matches!(
        remedy.changes[..],
        [Change::Edit {
            edit: Edit::RehashHeader | Edit::DropRepeatedRpaths,
            ..
        }]
    )
}

/// A load in which a library that was found for `client` still has the use of the rpaths that it would inherit.
fn inheriting(load: &Load, graph: &Graph, client: &Name) -> Load {
    let chain = graph
        .nodes
        .iter()
        .position(|node| node.path == *client)
        .into_iter()
        .flat_map(|id| graph.rpath_chain(id));
    let rpaths = chain.flat_map(|id| {
        graph.nodes[id]
            .rpaths()
            .iter()
            .filter_map(move |entry| loader::rpath_folder(graph, &load.process, id, entry))
    });
    let folders: Vec<Name> = rpaths.collect();
    let mut heir = load.clone();
    for variable in ["DYLD_FALLBACK_LIBRARY_PATH", "DYLD_FALLBACK_FRAMEWORK_PATH"]
        .into_iter()
        .filter(|_| !folders.is_empty())
    {
        heir.process.env.push((
            variable.into(),
            Name::new(bstr::join(
                ":",
                folders.iter().chain(load.process.variable(variable)),
            )),
        ));
    }
    heir
}
