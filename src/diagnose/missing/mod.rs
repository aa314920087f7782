//! A library that the loader did not get, as a finding.
//!
//! [`Missing`] gathers the evidence once. `causes`, `remedies` and `advice` each draw one kind of conclusion from it.

mod advice;
mod causes;
mod evidence;
mod remedies;

pub use advice::advice;
pub use evidence::Missing;
pub use remedies::remedies;

use super::rpaths::Rpaths;
use super::{Simulation, checks, locate};
use crate::model::*;

/// How many of the files found nearby a finding lists.
const MAX_FOUND: usize = 6;

/// The finding for an edge that failed, without its search, cause or cure.
pub fn outline(sim: Simulation, edge: &Edge) -> Finding {
    let graph = sim.graph;
    let client = edge.client.filter(|_| edge.purpose == Purpose::Link);
    let image = client.map_or(&graph.context.subject, |client| &graph.nodes[client].path);
    sim.finding(Issue::NotLoaded(edge.purpose), image)
        .needing(&edge.dependency.name)
}

pub fn finding(rpaths: &Rpaths, index: usize) -> Finding {
    let sim = rpaths.sim;
    let (graph, edge) = (sim.graph, &sim.graph.edges[index]);
    let mut finding = Finding {
        tried: graph.tried(&edge.tried),
        ..outline(sim, edge)
    };
    if edge.dependency.linkage.may_be_missing() {
        return about_weak_library(edge, finding);
    }
    if edge.is_skipped() {
        finding.issue = Issue::LibrarySkipped(edge.purpose);
    } else {
        finding.loader_message = Some(sim.loader.failure_message(graph, index));
    }
    if edge.purpose == Purpose::Insert && edge.is_skipped() {
        return finding.advising(Advice::InsertByPath);
    } else if edge.purpose == Purpose::Insert && edge.dependency.name.is_empty() {
        finding.issue = Issue::EmptyInsertion;
        return finding.advising(Advice::RemoveEmptyEntry);
    }
    if let Some(unsigned) = edge
        .tried
        .iter()
        .find(|attempt| attempt.outcome == Outcome::Unsigned)
    {
        return checks::signatures::refused(sim, &unsigned.path, finding);
    }
    if let Some(denied) = checks::permissions::denied_library(sim, edge, &finding) {
        return denied;
    }
    let mut failure = explained(&Missing::gather(rpaths, index), finding.clone());
    if let Some(preloaded) = as_preloaded(sim, edge, &failure) {
        return preloaded;
    }
    // A package that has the library itself does not leave it to another.
    finding.library = failure.library.clone();
    if let Some(left) = sim.left_to_others(edge, &finding) {
        return left;
    }
    if failure.is_error() && failure.is_unchecked() {
        failure.advice = vec![Advice::RepairUnread];
    }
    failure
}

fn explained(missing: &Missing, mut finding: Finding) -> Finding {
    let matches = missing.matches.iter().take(MAX_FOUND);
    finding.found = matches.map(locate::Match::as_found).collect();
    finding.causes = causes::causes(missing);
    finding.remedies = remedies(missing);
    finding.library = chosen_library(missing, &finding.remedies);
    finding.advice = advice(missing, &finding);
    qualify(missing, &mut finding);
    finding
}

/// The finding in place of `failure`, if something else may load the library first.
pub fn as_preloaded(sim: Simulation, edge: &Edge, failure: &Finding) -> Option<Finding> {
    let surroundings = sim.surroundings?;
    let (issue, library) = surroundings.preloaded(sim, edge, failure)?;
    let mut finding = Finding {
        is_installed: surroundings.is_installed(sim, failure.image.as_ref()?),
        notes: Vec::new(),
        issue,
        ..failure.clone()
    };
    if finding.found.is_empty() {
        finding.found.push(Found {
            path: library,
            standing: Standing::HasInstallName,
        });
    }
    if finding.severity() == Severity::Note || finding.issue == Issue::InstalledApart {
        finding.remedies.clear();
        finding.advice.clear();
    }
    match finding.issue {
        Issue::InstalledApart => finding.advice.push(Advice::CheckInstalled),
        Issue::NeedsPreload { is_by_code: true } => finding.notes.push(Note::PackageMayPreload),
        Issue::MayBePreloaded => finding.advice.push(Advice::NameHostOrPreload),
        _ => {}
    }
    Some(finding)
}

/// The real path of a candidate that is here, and that a clean machine lacks.
fn outside_file(edge: &Edge) -> Option<&Name> {
    edge.tried.iter().find_map(|attempt| {
        if let Outcome::Outside(path) = &attempt.outcome {
            Some(path)
        } else {
            None
        }
    })
}

fn about_weak_library(edge: &Edge, finding: Finding) -> Finding {
    if outside_file(edge).is_none() {
        return Finding {
            issue: Issue::WeakLibraryMissing,
            ..finding
        };
    }
    let finding = finding.advising(Advice::Bundle);
    Finding {
        issue: Issue::WeakLibraryMissingOnCleanMachine,
        ..finding
    }
}

fn chosen_library(missing: &Missing, remedies: &[Remedy]) -> Option<Name> {
    match remedies.first() {
        Some(remedy) => remedy.library.clone().filter(|_| remedy.rivals.is_empty()),
        // No edit leads to it, but it can still be copied, or offered through a link.
        None => {
            let best = missing.best().filter(|best| best.fits())?;
            locate::rivals(missing.sim.target(), &missing.matches)
                .is_empty()
                .then(|| best.path.clone())
        }
    }
}

/// Settles the issue, by what is not known and by what the loader would say instead.
fn qualify(missing: &Missing, finding: &mut Finding) {
    let (graph, edge) = (missing.sim.graph, missing.edge);
    let is_malformed = edge.tried.iter().any(|attempt| {
        matches!(
            attempt.outcome,
            Outcome::Malformed(_) | Outcome::DuplicateRpath(_)
        )
    });
    if let Some(refused) = edge.resolved.filter(|_| is_malformed) {
        finding.issue = Issue::HeadersRefused(graph.context.runtime);
        (finding.image, finding.dependency) = (Some(graph.nodes[refused].path.clone()), None);
    } else if let Some(path) = outside_file(edge) {
        finding.issue = Issue::MissingOnCleanMachine;
        finding.causes = vec![Cause::NotPortable(path.clone())];
        finding.advice = vec![Advice::Bundle];
    } else if finding.has_cause(Code::HostUnknown) {
        finding.issue = Issue::DependsOnHost;
        finding.remedies.clear();
        finding.advice = vec![Advice::NameHost];
    } else if graph.context.executable.is_none()
        && edge.purpose == Purpose::Link
        && missing.refusals().next().is_none()
    {
        finding.notes.push(Note::HostCouldSupply);
    }
    if let Some(client) = edge
        .client
        .filter(|&client| graph.nodes[client].path != graph.context.subject)
    {
        finding
            .notes
            .push(Note::LoadedThrough(graph.route_paths(client)));
    }
}
