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
    library.ancestors().filter(|folder| folder.ends_with(b".framework")).last()
}

struct Resolver<'a> {
    machine: &'a Machine,
    scope: &'a Scope,
    needs: Needs,
    pending: Vec<Load>,
    queued: HashSet<(Name, Option<Arch>)>,
    reported: HashSet<FindingKey>,
}

pub fn needs(machine: &Machine, scope: &Scope, mut loads: Vec<Load>) -> Needs {
    loads.reverse();
    let mut resolver = Resolver {
        machine,
        scope,
        needs: Needs::default(),
        pending: loads,
        queued: HashSet::default(),
        reported: HashSet::default(),
    };
    while let Some(load) = resolver.pending.pop() {
        load.run(machine).into_iter().for_each(|graph| resolver.take(&load, &graph));
    }
    resolver.needs
}

impl Resolver<'_> {
    fn take(&mut self, load: &Load, graph: &Graph) {
        let findings = Doctor { machine: self.machine, process: &load.process, scope: self.scope }.findings(graph);
        for finding in findings.into_iter().filter(Finding::is_error) {
            // A library that the loader misses but the search finds is as good as any other.
            let found = finding
                .remedies
                .first()
                .filter(|remedy| remedy.rivals.is_empty())
                .and_then(|remedy| remedy.library.as_ref());
            match (found.and_then(|library| self.machine.subject(library).ok()), &finding.image, &finding.dependency) {
                (Some(library), Some(client), Some(name)) => {
                    self.rename(client, name, &library.file.path);
                    self.queue(load, library.file.path);
                }
                // Any edit renews the header's hashes, and drops repeated rpaths.
                _ if finding.remedies.first().is_some_and(is_part_of_bundling)
                    && finding.code != Code::LibraryNotLoaded => {}
                _ => self.fail(finding),
            }
        }
        let supplied = self.scope.supplied_nodes(graph);
        let is_member = |id: NodeId| {
            let path = &graph.nodes[id].path;
            let is_host =
                graph.edges[graph.nodes[id].loaded_by].purpose != Purpose::Link && *path != graph.context.subject;
            self.scope.holds(path) || !(supplied[id] || is_host || loader::is_system(Format::MachO, path))
        };
        // What only the host or a preloaded library brings in is not this tree's to ship.
        let mut reached: Vec<NodeId> = graph
            .files()
            .filter(|(_, node, _)| self.scope.holds(&node.path) || node.path == graph.context.subject)
            .map(|(id, _, _)| id)
            .collect();
        let mut seen: HashSet<NodeId> = reached.iter().copied().collect();
        while let Some(client) = reached.pop() {
            let path = &graph.nodes[client].path;
            self.needs.members.entry(path.clone()).or_default();
            self.queue_framework(load, path);
            for edge in graph.edges_of(client) {
                let library = edge.resolved.filter(|&id| graph.nodes[id].origin == Origin::Disk && is_member(id));
                match library.filter(|&id| {
                    !self.scope.excludes(&edge.dependency.name) || self.scope.holds(&graph.nodes[id].path)
                }) {
                    Some(library) => {
                        if !self.can_stay(graph, client, edge, library) {
                            self.rename(path, &edge.dependency.name, &graph.nodes[library].path);
                        }
                        reached.extend(seen.insert(library).then_some(library));
                    }
                    None if self.scope.excludes(&edge.dependency.name) => self.keep_ways_to(graph, edge),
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
                    && graph.nodes[client].rpaths().iter().all(|rpath| rpath.starts_with(b"@"))
            }
            Rule::Rpath { owner, .. } if !holds(*owner) => false,
            _ => is_anchored(Format::MachO, winner) && self.scope.holds(&winner.path.normalized()),
        };
        holds(client) && holds(library) && edge.winner().is_some_and(stays_inside)
    }

    fn keep_ways_to(&mut self, graph: &Graph, edge: &Edge) {
        for attempt in edge.tried.iter().filter(|attempt| edge.failed() || attempt.outcome.is_accepted()) {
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
        let renames = &mut self.needs.members.entry(client.clone()).or_default().renames;
        let earlier = renames.entry(name.clone()).or_insert_with(|| library.clone()).clone();
        if earlier != *library {
            let message =
                format!("{} gets {name} from {earlier} in one process and from {library} in another", client.leaf());
            let mut finding = Finding::new(Severity::Error, Code::NotPortable, message).about(client, Some(name));
            finding
                .fixes
                .push(Fix::advice("use one build of the library for every architecture and program, or pass --arch"));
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
            self.pending.push(Load { path, ..like.clone() });
        }
    }

    /// A framework is copied whole, so its helpers and plug-ins have to work as well.
    fn queue_framework(&mut self, like: &Load, library: &Name) {
        let Some(framework) = framework_of(library).filter(|framework| !self.scope.holds(framework)) else { return };
        if !self.queued.insert((framework.clone(), like.process.arch)) {
            return;
        }
        let has_slice =
            |subject: &loader::Subject| subject.binary.images.iter().any(|image| Some(image.arch) == like.process.arch);
        let binaries = crate::diagnose::audit::binaries_in(self.machine, &framework);
        for subject in binaries.into_iter().filter(|subject| subject.file.path != *library && has_slice(subject)) {
            self.queue(like, subject.file.path);
        }
    }
}

fn is_part_of_bundling(remedy: &Remedy) -> bool {
    matches!(remedy.changes[..], [Change::Edit { edit: Edit::RehashHeader | Edit::DropRepeatedRpaths, .. }])
}
