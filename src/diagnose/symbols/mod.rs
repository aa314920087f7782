//! Imports that nothing supplies.

pub mod causes;
mod hiding;
mod origin;
pub mod suppliers;
pub mod versions;

use std::collections::BTreeMap;

use foldhash::HashSet;

use self::origin::{Origins, Source};
use crate::diagnose::Simulation;
use crate::model::*;

/// How many further symbols a finding names.
const MAX_LISTED: usize = 4;

/// One finding for each image, the library in which it expects them, and where they come from instead.
pub fn check(sim: Simulation, supplied: &[bool]) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<(&Unbound, Source)>> = BTreeMap::new();
    let origins = Origins::new(sim);
    for unbound in &sim.graph.unbound {
        if unbound.doubt != Some(Doubt::MissingLibrary)
            && !supplied[unbound.client]
            && !is_left_to_users(sim, unbound)
            && let Some(source) = origins.of(unbound)
        {
            let key = (unbound.client, unbound.expected, source.rank());
            groups.entry(key).or_default().push((unbound, source));
        }
    }
    let mut findings = Vec::new();
    for mut group in groups.into_values() {
        group.sort_by_key(|(unbound, _)| (unbound.lazy, &unbound.symbol));
        let source = group[0].1.clone();
        let group: Vec<&Unbound> = group.into_iter().map(|(unbound, _)| unbound).collect();
        let finding = match source {
            Source::Nothing { host } => missing(sim, &group, host),
            Source::Unknown => unsure(sim, &group),
            Source::Sibling(file) => outline(sim, &group, Issue::SymbolsOfSibling(file)),
            Source::Assumed(doubt) => assumed(sim, &group, doubt),
        };
        // An audit would have such a note for nearly every file.
        if finding.severity() != Severity::Note || !sim.scope.is_audit() {
            findings.push(finding);
        }
    }
    findings
}

/// Whether the symbol may come from an excluded library, of which users have a build of their own.
fn is_left_to_users(sim: Simulation, unbound: &Unbound) -> bool {
    edges_for(sim, unbound)
        .iter()
        .any(|edge| edge.purpose == Purpose::Link && sim.scope.excludes(&edge.dependency.name))
}

fn edges_for<'a>(sim: Simulation<'a>, unbound: &Unbound) -> &'a [Edge] {
    match unbound.expected {
        Some(edge) => &sim.graph.edges[edge..=edge],
        None => sim.graph.edges_of(unbound.client),
    }
}

fn outline(sim: Simulation, group: &[&Unbound], issue: Issue) -> Finding {
    let edge = group[0]
        .expected
        .map(|edge| &sim.graph.edges[edge])
        .filter(|edge| edge.purpose == Purpose::Link);
    let mut seen = HashSet::default();
    Finding {
        dependency: edge.map(|edge| edge.dependency.name.clone()),
        symbols: group
            .iter()
            .map(|unbound| unbound.symbol.clone())
            .filter(|symbol| seen.insert(symbol.clone()))
            .collect(),
        ..sim.finding(issue, sim.path(group[0].client))
    }
}

fn assumed(sim: Simulation, group: &[&Unbound], doubt: Doubt) -> Finding {
    let finding = outline(sim, group, Issue::SymbolsAssumed(doubt));
    if doubt == Doubt::UnknownHost || sim.scope.is_audit() && !finding.is_unchecked() {
        return finding;
    }
    match likely_missing(sim, group) {
        Some(likely) => likely,
        None if finding.is_unchecked() => finding.advising(Advice::NameHostOrPreload),
        None => finding,
    }
}

fn unsure(sim: Simulation, group: &[&Unbound]) -> Finding {
    let outline = outline(sim, group, Issue::SymbolsOfUnknownOrigin);
    (left_to_others(sim, group[0], &outline))
        .or_else(|| likely_missing(sim, group))
        .unwrap_or_else(|| outline.advising(Advice::NameHostOrPreload))
}

fn likely_missing(sim: Simulation, group: &[&Unbound]) -> Option<Finding> {
    let (symbol, cause, advice) = causes::suspect(sim, group)?;
    let mut finding = outline(sim, group, Issue::SymbolsLikelyMissing);
    finding.symbols.sort_by_key(|other| *other != symbol);
    Some(finding.because(cause).advising(advice))
}

/// A symbol that names no library may be in any that its client links. So each of those that this machine has supplied
/// must come from elsewhere.
fn left_to_others(sim: Simulation, unbound: &Unbound, outline: &Finding) -> Option<Finding> {
    let is_meant = |edge: &&Edge| {
        unbound.expected.is_some() || !sim.loader.is_part_of_runtime(&edge.dependency.name)
    };
    let mut first = None;
    for edge in edges_for(sim, unbound).iter().filter(is_meant) {
        let left = sim.left_to_others(edge, outline);
        if left.is_none()
            && edge
                .library()
                .is_some_and(|id| !sim.scope.holds(sim.path(id)))
        {
            return None;
        }
        first = first.or(left);
    }
    first
}

/// `host` is a program that is not inspected, and whose API is known.
fn missing(sim: Simulation, group: &[&Unbound], host: Option<&'static str>) -> Finding {
    let first = group[0];
    let edge = first.expected.map(|edge| &sim.graph.edges[edge]);
    let library = edge
        .and_then(|edge| edge.resolved)
        .map(|node| sim.path(node).clone());
    let expected = match (&library, edge) {
        (Some(library), _) => ExpectedIn::Library(library.clone()),
        (None, Some(edge)) if edge.is_skipped() => {
            ExpectedIn::SkippedLibrary(edge.dependency.name.clone())
        }
        (None, Some(edge)) => ExpectedIn::AbsentWeakLibrary(edge.dependency.name.clone()),
        (None, None) => ExpectedIn::AnyImage,
    };
    let issue = if first.lazy {
        Issue::LazySymbolsMissing(expected, sim.graph.context.format)
    } else {
        Issue::SymbolsMissing(expected)
    };
    let mut finding = outline(sim, group, issue);
    if let Some(left) = left_to_others(sim, first, &finding) {
        return left;
    }
    if !first.loader_message.is_empty() {
        finding.loader_message = Some(first.loader_message.clone().into());
    }
    finding.notes.extend(host.map(Note::NotInApiOf));
    finding.notes.extend(library.clone().map(Note::ExpectedIn));
    if first.lazy {
        finding.notes.push(Note::LazyImport);
    }
    finding.notes.extend(
        finding
            .symbols
            .iter()
            .skip(1)
            .take(MAX_LISTED)
            .cloned()
            .map(Note::AlsoMissing),
    );
    causes::explain(sim, first, &mut finding);
    finding
}
