//! The checks that run on a simulated load, other than for missing libraries.
//!
//! Each check is a plain function in its own file, and is called from one of three places:
//! [`check_link`] for each dependency that resolved, [`check_image`] for each loaded file, and
//! [`check_process`] once per load. The last also turns each [`ImageProblem`] (a reason why an ELF
//! loader rejects an image that it has found) into a finding.

mod alignment;
mod dlopen_limits;
pub mod dockerfile;
mod duplicates;
mod entitlements;
mod halts;
mod ignored_entries;
mod interpreter;
mod letter_case;
mod newer_system;
mod noexec;
pub mod other_libc;
pub mod other_system;
pub mod permissions;
mod quarantine;
mod removed_dependencies;
mod rpaths;
mod self_extracting;
mod shadowing;
pub mod signatures;
pub mod system_fallback;
mod system_libraries;
mod working_directory;

use super::rpaths::RpathCache;
use super::{Simulation, symbols};
use crate::model::elf::{ImageProblem, ImageProblemKind};
use crate::model::*;

/// A dependency of the image `client` that resolved to a library.
struct ResolvedLink<'r, 'a> {
    rpaths: &'r RpathCache<'a>,
    /// The index of `edge` in the graph.
    index: usize,
    edge: &'a Edge,
    client: NodeId,
    /// The search attempt that succeeded.
    winner: &'a Attempt,
    library: &'a Node,
}

const LINK_CHECKS: [fn(Simulation, &ResolvedLink) -> Option<Finding>; 5] = [
    shadowing::check,
    system_fallback::check,
    letter_case::check,
    system_libraries::check,
    working_directory::check,
];

type ImageCheck = fn(Simulation, &FileRef, &Image) -> Option<Finding>;

const IMAGE_CHECKS: [ImageCheck; 7] = [
    other_system::other_processor,
    self_extracting::check,
    permissions::check,
    noexec::check,
    signatures::check,
    entitlements::check,
    quarantine::check,
];

/// Checks for problems that can make a load fail. Their warnings are dropped if the problem is
/// already reported as the cause of an error.
const HAZARD_CHECKS: [ImageCheck; 3] = [newer_system::check, rpaths::repeated, rpaths::foreign];

impl ResolvedLink<'_, '_> {
    /// Starts a finding about this dependency, with the paths that were tried.
    fn warning(&self, sim: Simulation, issue: Issue) -> Finding {
        let mut finding = sim.finding(issue, sim.path(self.client));
        finding.tried = sim.graph.tried(&self.edge.tried);
        finding.with_dependency(&self.edge.dependency.name)
    }
}

/// Checks the edge at `index`, if it is a dependency that resolved.
pub fn check_link<'a>(sim: Simulation<'a>, rpaths: &RpathCache<'a>, index: usize) -> Vec<Finding> {
    let edge = &sim.graph.edges[index];
    let (Purpose::Link, Some(client), Some(winner), Some(library)) =
        (edge.purpose, edge.client, edge.winner(), edge.resolved)
    else {
        return Vec::new();
    };
    let link = ResolvedLink {
        rpaths,
        index,
        edge,
        client,
        winner,
        library: &sim.graph.nodes[library],
    };
    Vec::from_iter(LINK_CHECKS.iter().filter_map(|check| check(sim, &link)))
}

/// Checks one loaded file. `reported_causes` has the causes of the errors found so far.
pub fn check_image(sim: Simulation, id: NodeId, reported_causes: &[Code]) -> Vec<Finding> {
    let node = &sim.graph.nodes[id];
    let (Some(file), Some(image)) = (&node.file, &node.image) else {
        return Vec::new();
    };
    let run = |check: &ImageCheck| check(sim, file, image);
    let mut findings: Vec<Finding> = IMAGE_CHECKS.iter().filter_map(run).collect();
    let hazards = HAZARD_CHECKS.iter().filter_map(run);
    findings.extend(hazards.filter(|hazard| !reported_causes.contains(&hazard.code())));
    for (_, why) in sim.graph.damaged.iter().filter(|(other, _)| *other == id) {
        findings.push(unreadable(sim.question, &node.path, why));
    }
    findings
}

/// Checks the load as a whole. `supplied` marks the images that are excluded from checking because
/// users supply them.
pub fn check_process(sim: Simulation, supplied: &[bool]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let by_image = sim.graph.image_problems.chunk_by(|a, b| a.image == b.image);
    for problems in by_image.filter(|problems| !supplied[problems[0].image]) {
        let mut new = Vec::from_iter(problems.iter().filter_map(|it| problem_finding(sim, it)));
        removed_dependencies::add_removed_dependencies(sim, problems[0].image, &mut new);
        findings.append(&mut new);
    }
    let halts = sim.graph.halts.iter().filter(|halt| !supplied[halt.image]);
    findings.extend(halts.map(|halt| halts::finding(sim, halt)));
    findings.extend(ignored_entries::check(sim));
    findings.extend(symbols::check(sim, supplied));
    findings.extend(duplicates::check(sim));
    findings
}

/// Returns the finding for one problem, unless the problem is with an excluded library.
fn problem_finding(sim: Simulation, problem: &ImageProblem) -> Option<Finding> {
    use ImageProblemKind::*;
    let image = problem.image;
    let mut finding = match &problem.kind {
        OrphanedNeed {
            need,
            loaded,
            search,
        } => removed_dependencies::finding(sim, problem, &need.file, loaded.as_ref(), search),
        MissingVersions(versions) if sim.scope.excludes(&versions.file) => return None,
        MissingVersions(versions) => symbols::versions::finding(sim, image, versions),
        Misaligned {
            segments,
            last_strict_release,
        } => alignment::finding(sim, problem, segments, *last_strict_release),
        ExecutableStack {
            request,
            rejected_from,
            allowing,
        } => {
            let allowing = allowing.as_ref();
            dlopen_limits::executable_stack(sim, problem, *request, *rejected_from, allowing)
        }
        StaticTls {
            total,
            reserve,
            largest,
        } => dlopen_limits::static_tls(sim, problem, *total, *reserve, *largest),
        PackedRelocations => {
            let issue = Issue::PackedRelocations(sim.graph.context.version);
            let advice = Advice::Build(BuildChange::UnpackRelocations);
            sim.finding(issue, sim.path(image)).with_advice(advice)
        }
        Interpreter {
            attempt,
            other_libc: Some(given),
            ..
        } => return Some(interpreter::other_libc_finding(sim, image, attempt, *given)),
        Interpreter {
            attempt,
            standard,
            is_stub,
            ..
        } => interpreter::finding(sim, image, attempt, standard.as_ref(), *is_stub),
    };
    finding.is_tolerated = !problem.fatal;
    finding.loader_message = problem.loader_message.clone().map(Into::into);
    if problem.fatal && finding.code() == Code::VersionNotFound {
        return excuse_missing_version(sim, image, &finding).or(Some(finding));
    }
    Some(finding)
}

/// A missing symbol version is no error if the library will come from somewhere else at run time.
fn excuse_missing_version(sim: Simulation, client: NodeId, finding: &Finding) -> Option<Finding> {
    let mut edges = sim.graph.edges_of(client).iter();
    let edge = edges.find(|edge| Some(&edge.dependency.name) == finding.dependency.as_ref())?;
    let mut failure = finding.clone();
    failure.advice.clear();
    sim.provided_elsewhere(edge, &failure)
}

/// Advice to make one edit by hand. It states the edit's `goal`, so it is useful even if no
/// command can be suggested.
fn manual_edit_advice(goal: ManualGoal, file: &Name, edit: Edit) -> Advice {
    let file = file.clone();
    Advice::ByHand(ByHand {
        changes: vec![Change::Edit { file, edit }],
        steps: Vec::new(),
        goal: Some(goal),
        is_for_dockerfile: false,
    })
}

/// Returns the finding for a file that should have been checked but cannot be read as a binary.
pub fn unreadable(question: Question, path: &Name, why: &Unreadable) -> Finding {
    let finding = Finding::new(question, Issue::Unreadable(why.clone()), path);
    if why.is_file_invalid() {
        finding
    } else {
        finding.with_advice(Advice::FixUnreadableFile)
    }
}
