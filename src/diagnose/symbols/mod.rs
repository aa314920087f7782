//! Imports that nothing supplies.

pub mod causes;
mod hiding;
pub mod suppliers;
pub mod versions;

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::diagnose::Simulation;
use crate::model::*;

/// How many further symbols a finding names.
const MAX_LISTED: usize = 4;

/// One finding for each image and the library in which it expects them.
pub fn check(sim: Simulation, supplied: &[bool]) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<&Unbound>> = BTreeMap::new();
    for unbound in &sim.graph.unbound {
        if unbound.doubt != Some(Doubt::MissingLibrary)
            && !supplied[unbound.client]
            && !is_left_to_users(sim, unbound)
        {
            groups
                .entry((unbound.client, unbound.expected, unbound.doubt.is_some()))
                .or_default()
                .push(unbound);
        }
    }
    let mut findings = Vec::new();
    for mut group in groups.into_values() {
        group.sort_by_key(|unbound| (unbound.lazy, &unbound.symbol));
        match group[0].doubt {
            None => findings.push(missing(sim, &group)),
            // An audit would have such a note for nearly every file.
            Some(_) if sim.scope.is_audit() => {}
            Some(doubt) => findings.push(doubtful(sim, &group, doubt)),
        }
    }
    findings
}

/// Whether the symbol may come from an excluded library, of which users have a build of their own.
fn is_left_to_users(sim: Simulation, unbound: &Unbound) -> bool {
    let edges = unbound
        .expected
        .map_or(sim.graph.edges_of(unbound.client), |edge| {
            &sim.graph.edges[edge..=edge]
        });
    edges
        .iter()
        .any(|edge| edge.purpose == Purpose::Link && sim.scope.excludes(&edge.dependency.name))
}

fn outline(sim: Simulation, group: &[&Unbound], severity: Severity, issue: Issue) -> Finding {
    let edge = group[0]
        .expected
        .map(|edge| &sim.graph.edges[edge])
        .filter(|edge| edge.purpose == Purpose::Link);
    let mut seen = HashSet::default();
    Finding {
        severity,
        dependency: edge.map(|edge| edge.dependency.name.clone()),
        symbols: group
            .iter()
            .map(|unbound| unbound.symbol.clone())
            .filter(|symbol| seen.insert(symbol.clone()))
            .collect(),
        ..Finding::error(issue, sim.path(group[0].client))
    }
}

fn doubtful(sim: Simulation, group: &[&Unbound], doubt: Doubt) -> Finding {
    let Some((symbol, cause, advice)) = causes::suspect(sim, group) else {
        return outline(sim, group, Severity::Note, Issue::SymbolsUnchecked(doubt));
    };
    let mut finding = outline(sim, group, Severity::Warning, Issue::SymbolsLikelyMissing);
    finding.symbols.sort_by_key(|other| *other != symbol);
    finding.because(cause).advising(advice)
}

fn missing(sim: Simulation, group: &[&Unbound]) -> Finding {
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
    let severity = if first.lazy {
        Severity::Warning
    } else {
        Severity::Error
    };
    let mut finding = outline(sim, group, severity, Issue::SymbolsMissing(expected));
    finding.loader_message = Some(first.loader_message.clone().into());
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
