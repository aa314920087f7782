//! Graphs and logs to findings.
//!
//! - `missing` explains a library that was not loaded, and `locate` finds and ranks the files that might be it.
//! - `symbols` explains a symbol or a version that is missing.
//! - `checks` has one plain function for each other thing that can be wrong.
//! - `reach` says where a path leads from a tree, and so whether it survives a move.
//! - `audit` judges a whole tree, `imports` a Python package, and `logged` an error's text.

pub mod audit;
mod checks;
mod ctypes;
pub mod imports;
mod locate;
pub mod logged;
mod missing;
mod patterns;
mod reach;
mod rpaths;
mod scope;
mod surroundings;
mod symbols;

pub use checks::unreadable;
pub use locate::given_as;
pub use patterns::{PathPattern, Pattern};
pub use reach::{Reach, Trees};
pub use scope::Scope;
use surroundings::Surroundings;

use crate::loader::{self, Loader, Machine};
use crate::model::*;
use crate::vfs::Target;

/// In a search that passed its limit, only this many failures get a cause. Each has thousands of candidates.
const MAX_EXPLAINED_WHEN_CUT_SHORT: usize = 4;

/// One simulated load, with all that is needed to explain it.
#[derive(Clone, Copy)]
pub struct Simulation<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub scope: &'a Scope,
    pub graph: &'a Graph,
    pub loader: &'static dyn Loader,
    question: Question,
    surroundings: Option<&'a dyn Surroundings>,
}

impl<'a> Simulation<'a> {
    pub fn new(
        machine: &'a Machine,
        process: &'a Process,
        scope: &'a Scope,
        graph: &'a Graph,
    ) -> Self {
        Self {
            machine,
            process,
            scope,
            graph,
            loader: loader::for_graph(graph),
            question: Question::Loads,
            surroundings: None,
        }
    }

    fn asking(self, question: Question, surroundings: &'a dyn Surroundings) -> Self {
        Self {
            question,
            surroundings: Some(surroundings),
            ..self
        }
    }

    fn finding(&self, issue: Issue, image: &Name) -> Finding {
        Finding::new(self.question, issue, image)
    }

    fn target(&self) -> &'a Target {
        &self.machine.target
    }

    /// The file at a path that may be relative, found as the loader would find it.
    pub fn file(&self, path: &Name) -> Option<FileRef> {
        self.target().file(
            &self.process.absolute(path),
            self.loader.constants().letter_case,
        )
    }

    fn real_dir(&self, path: &Name) -> Option<Name> {
        self.target().dir(&self.process.absolute(path))
    }

    /// The absolute path that one of `owner`'s rpaths or names stands for.
    fn place_of(&self, owner: NodeId, entry: &Name) -> Option<Name> {
        self.loader.place_of(self.graph, self.process, owner, entry)
    }

    pub fn path(&self, node: NodeId) -> &'a Name {
        &self.graph.nodes[node].path
    }

    /// Where a command on this machine finds a path of the target.
    fn local(&self, path: &Name) -> Option<Name> {
        self.target().local_path(path).map(Name::from_os)
    }

    /// The same load in another process.
    fn load_again(&self, process: &Process) -> Option<Graph> {
        // The subject is opened last, or else it is the program. Its path as given may hold links that matter.
        let roots = self
            .graph
            .edges
            .iter()
            .filter(|edge| matches!(edge.purpose, Purpose::Launch | Purpose::Open));
        let subject = { roots }.rfind(|edge| {
            edge.resolved
                .is_some_and(|node| *self.path(node) == self.graph.context.subject)
        })?;
        Some(
            self.machine
                .subject(&subject.dependency.name)
                .ok()?
                .load(self.machine, process),
        )
    }

    /// Whether the user named a file, or a directory that holds it.
    fn is_named(&self, path: &Name) -> bool {
        *path == self.graph.context.subject || self.scope.holds(path)
    }

    /// The slice that the loader would take from a file, if it were led there.
    fn accepted_slice(
        &self,
        need: &Dependency,
        file: &FileRef,
    ) -> Result<std::sync::Arc<Image>, Outcome> {
        let binary = self.machine.binary(file).map_err(Outcome::Unreadable)?;
        self.loader.accepts(self.graph, need, &binary)
    }
}

pub fn report(sim: Simulation) -> Report {
    let graph = sim.graph;
    let mut findings = findings(sim);
    let mut failures = findings
        .iter_mut()
        .filter(|finding| finding.is_error() && finding.code() == Code::LibraryNotLoaded);
    if let (Some(first), Some(_), Some(edge)) = (failures.next(), failures.next(), graph.fatal_edge)
    {
        first.notes.push(Note::LoaderNamesOnly(
            graph.edges[edge].dependency.name.clone(),
        ));
    }
    let own = graph.nodes.iter().map(|node| (&node.path, node.origin));
    let mut listed: foldhash::HashSet<&Name> = own.clone().map(|(path, _)| path).collect();
    let folded = (graph.folded.iter().flat_map(|(_, below)| below.iter()))
        .filter(|path| listed.insert(path))
        .map(|path| (path, Origin::Cache));
    let images = own
        .chain(folded)
        .map(|(path, source)| ImageEntry {
            path: path.clone(),
            source,
        })
        .collect();
    Report {
        images,
        assumptions: graph.caveats.clone(),
        ..Report::of(findings)
    }
}

/// Errors first, and otherwise in load order.
pub fn findings(sim: Simulation) -> Vec<Finding> {
    findings_about(sim, &vec![true; sim.graph.nodes.len()])
}

/// Where a library is that `client` would need, if it asked for it.
pub fn locate(sim: Simulation, client: NodeId, name: &Name) -> Option<Name> {
    locate::usable_library(sim, client, name)
}

/// [`locate`], in the `--search` directories alone.
pub fn offered(sim: Simulation, client: NodeId, name: &Name) -> Option<Name> {
    let is_offered = |path: &Name| sim.scope.search.iter().any(|dir| path.is_under(dir));
    locate::usable_libraries(sim, client, name).find(is_offered)
}

/// Leaves out what concerns only the images that are not `wanted`.
fn findings_about(sim: Simulation, wanted: &[bool]) -> Vec<Finding> {
    let context = &sim.graph.context;
    if let Some(finding) = checks::other_system::check(sim) {
        return vec![finding];
    }
    if let Some(system) = context.not_simulated {
        return vec![
            sim.finding(Issue::NotSimulated(system), &context.subject)
                .advising(Advice::CheckOnItsSystem),
        ];
    }
    let supplied = sim.scope.supplied_nodes(sim.graph);
    let judged: Vec<bool> = wanted
        .iter()
        .zip(&supplied)
        .map(|(wanted, supplied)| *wanted && !supplied)
        .collect();
    let mut findings = edge_findings(sim, &judged);

    // A cause that has already done its harm needs no warning of its own.
    let errors = findings.iter().filter(|finding| finding.is_error());
    let blamed: Vec<Code> = errors
        .flat_map(|finding| &finding.causes)
        .map(Cause::code)
        .collect();
    for (id, _, _) in sim.graph.files().filter(|(id, _, _)| judged[*id]) {
        findings.extend(checks::of_image(sim, id, &blamed));
    }
    findings.extend(checks::of_process(sim, &supplied));
    checks::other_libc::explain(sim, &mut findings);
    checks::dockerfile::adapt_advice(sim, &mut findings);

    for (path, issue) in &sim.graph.unchecked {
        let advice = match issue {
            Issue::OptionUnused(option, _) => Advice::DropOption(option),
            _ => Advice::RepairUnread,
        };
        findings.push(sim.finding(issue.clone(), path).advising(advice));
    }
    if let Some(limit) = context.cut_short_at {
        // No repair can be proved on a part of the load.
        findings
            .iter_mut()
            .for_each(|finding| finding.remedies.clear());
        let finding = sim.finding(Issue::SearchCutShort { limit }, &context.subject);
        findings.push(finding.advising(Advice::Build(BuildChange::FewerDirs)));
    }
    findings.sort_by_key(Finding::severity);
    findings
}

fn edge_findings(sim: Simulation, judged: &[bool]) -> Vec<Finding> {
    let (mut findings, rpaths) = (Vec::new(), rpaths::Rpaths::new(sim));
    for (index, edge) in sim.graph.edges.iter().enumerate() {
        let is_wanted = edge.client.is_some_and(|client| judged[client])
            && !sim.scope.excludes(&edge.dependency.name);
        // What the system's own libraries do without is nothing that a user can act on.
        let is_systems_choice = edge.failed()
            && !edge.is_fatal()
            && edge
                .client
                .is_some_and(|client| sim.graph.nodes[client].origin == Origin::Cache);
        if edge.purpose == Purpose::Link && !is_wanted || is_systems_choice {
            continue;
        }
        if !edge.failed() {
            findings.extend(checks::of_link(sim, &rpaths, index));
        } else if sim.graph.is_complete() || findings.len() < MAX_EXPLAINED_WHEN_CUT_SHORT {
            findings.push(missing::finding(&rpaths, index));
        } else if edge.is_fatal() {
            findings.push(missing::outline(sim, edge));
        }
    }
    findings
}
