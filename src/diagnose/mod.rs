//! Graphs to findings and causes.

mod advice;
pub mod audit;
pub mod bazel;
mod candidates;
mod causes;
mod elf;
mod explain;
mod failure;
mod hazards;
pub mod layout;
mod ldconfig;
mod library_name;
pub mod logged;
mod nearby;
mod owners;
mod remedies;
mod scope;
mod signatures;
pub mod symbols;

use std::fmt::Display;

pub use advice::signing_command;
pub use explain::explanation;
pub use failure::{is_relative, tried};
pub use owners::owner_of;
pub use remedies::relative_spelling;
pub use scope::{Pattern, Scope};

use crate::loader::Machine;
use crate::model::*;

/// In a search that passed its limit, only this many failures get a cause. Each has thousands of candidates.
const MAX_EXPLAINED_WHEN_CUT_SHORT: usize = 4;

pub struct Doctor<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub scope: &'a Scope,
}

impl Doctor<'_> {
    /// Errors first, and otherwise in load order.
    pub fn findings(&self, graph: &Graph) -> Vec<Finding> {
        self.findings_about(graph, &vec![true; graph.nodes.len()])
    }

    /// Leaves out what concerns only the images that are not `wanted`.
    fn findings_about(&self, graph: &Graph, wanted: &[bool]) -> Vec<Finding> {
        let context = &graph.context;
        if let Some(why) = &context.not_simulated {
            let message = format!("{} was not simulated: {why}", context.subject.leaf());
            return vec![
                Finding::new(Severity::Warning, Code::NotSimulated, message)
                    .about(&context.subject, None),
            ];
        }
        let supplied = self.scope.supplied_nodes(graph);
        let is_wanted = |node: NodeId| wanted[node] && !supplied[node];
        let mut findings = Vec::new();
        for (index, edge) in graph.edges.iter().enumerate() {
            if edge.purpose == Purpose::Link
                && (!edge.client.is_some_and(is_wanted)
                    || self.scope.excludes(&edge.dependency.name))
            {
                continue;
            }
            match edge.failed() {
                true if !graph.is_complete() && findings.len() >= MAX_EXPLAINED_WHEN_CUT_SHORT => {
                    findings.extend(edge.is_fatal().then(|| failure::outline(graph, edge)));
                }
                true => findings.push(self.failure(graph, index)),
                false => findings.extend(self.edge_hazards(graph, index)),
            }
        }
        // A cause that has already done its harm needs no warning of its own.
        let blamed: Vec<Code> = findings
            .iter()
            .filter(|f| f.is_error())
            .flat_map(|f| &f.causes)
            .map(|cause| cause.code)
            .collect();
        for (id, node, image) in graph.files().filter(|(id, _, _)| is_wanted(*id)) {
            let file = node.file.as_ref().expect("it came from disk");
            findings.extend(
                self.stale_signature(file, image)
                    .into_iter()
                    .chain(self.quarantine(file, image)),
            );
            let hazards = hazards::image_hazards(context, &node.path, image);
            findings.extend(
                hazards
                    .into_iter()
                    .filter(|hazard| !blamed.contains(&hazard.code)),
            );
            findings.extend(
                graph
                    .damaged
                    .iter()
                    .filter(|(damaged, _)| *damaged == id)
                    .map(|(_, why)| damaged(&node.path, why)),
            );
        }
        findings.extend(elf::findings(self, graph, &supplied));
        findings.extend(self.missing_symbols(graph, &supplied));
        findings.extend(hazards::duplicates(graph));
        if let Some(limit) = context.cut_short_at {
            // No repair can be proved on a part of the load.
            findings
                .iter_mut()
                .for_each(|finding| finding.remedies.clear());
            let leaf = context.subject.leaf();
            let message = format!(
                "{leaf} was checked only in part: its search passes the limit of {limit} candidates"
            );
            let finding = Finding::new(Severity::Error, Code::NotSimulated, message)
                .about(&context.subject, None);
            let fixes = vec![Fix::source(
                "put the libraries in fewer folders, so that it needs fewer rpaths",
            )];
            findings.push(Finding {
                is_unchecked: true,
                fixes,
                ..finding
            });
        }
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    pub fn report(&self, graph: &Graph) -> Report {
        let mut findings = self.findings(graph);
        let is_failure =
            |finding: &&mut Finding| finding.is_error() && finding.code == Code::LibraryNotLoaded;
        let mut failures: Vec<_> = findings.iter_mut().filter(is_failure).collect();
        if let Some(edge) = graph
            .fatal_edge
            .map(|edge| &graph.edges[edge])
            .filter(|_| failures.len() > 1)
        {
            failures[0].notes.push(format!(
                "dyld's own message names only {}",
                edge.dependency.name
            ));
        }
        let images = graph
            .nodes
            .iter()
            .map(|node| ImageEntry {
                path: node.path.clone(),
                source: node.origin,
            })
            .collect();
        Report {
            verdict: Verdict::of(&findings),
            images,
            findings,
            assumptions: graph.caveats.clone(),
        }
    }

    /// The file at a path that may be relative, found as the graph's loader would find it.
    fn file(&self, graph: &Graph, path: &Name) -> Option<FileRef> {
        self.machine
            .target
            .file(&self.process.absolute(path), graph.context.format.into())
    }

    fn real_folder(&self, path: &Name) -> Option<Name> {
        self.machine.target.folder(&self.process.absolute(path))
    }

    /// Whether the user named a file, or a folder that holds it.
    fn is_named(&self, graph: &Graph, path: &Name) -> bool {
        *path == graph.context.subject || self.scope.holds(path)
    }
}

pub fn damaged(path: &Name, why: &Unreadable) -> Finding {
    let code = if matches!(why, Unreadable::Io(_)) {
        Code::UnreadableFile
    } else {
        Code::MalformedImage
    };
    let finding =
        Finding::new(Severity::Error, code, format!("{} {why}", path.leaf())).about(path, None);
    Finding {
        is_unchecked: code == Code::UnreadableFile,
        ..finding
    }
}

/// How an image came to be loaded: `app -> libqt.dylib -> libz.dylib`.
pub fn route(graph: &Graph, node: NodeId) -> String {
    let mut names: Vec<String> = graph
        .route_to(node)
        .into_iter()
        .map(|id| graph.nodes[id].path.leaf().to_string())
        .collect();
    if names.len() > 8 {
        names.splice(3..names.len() - 3, ["...".into()]);
    }
    names.join(" -> ")
}

pub fn plural(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        (_, None) => format!("{count} {noun}s"),
    }
}

/// `a, b and c`; a long list is cut short.
pub fn list<T: Display>(items: &[T]) -> String {
    let mut words: Vec<String> = items.iter().take(5).map(T::to_string).collect();
    if items.len() > 5 {
        words[4] = format!("{} more", items.len() - 4);
    }
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => words.concat(),
    }
}
