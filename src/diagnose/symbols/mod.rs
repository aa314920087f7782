//! Builds the findings for imported symbols that no loaded image exports.
//!
//! The loader records each such import as an [`Unbound`]. Not all of them are errors: a plug-in
//! gets symbols from its host, and some system libraries cannot be inspected. So `provider` first
//! decides what, if anything, will provide each symbol at run time. The imports are then grouped
//! into one finding for each client, expected library and kind of provider.
//!
//! The *client* is the image that imports the symbol. The *expected library* is the one that the
//! import names, as it does with Mach-O's two-level namespace or an ELF symbol version.
//!
//! For a symbol that is really missing, `causes` works out why, using `shadowing` and `exporters`.
//! `versions` builds the finding for a missing ELF symbol version.

pub mod causes;
pub mod exporters;
mod provider;
mod shadowing;
pub mod versions;

use std::collections::BTreeMap;

use foldhash::HashSet;

use self::provider::{ProviderFinder, SymbolProvider};
use crate::diagnose::Simulation;
use crate::model::*;

/// How many symbols a finding lists besides the first.
const MAX_LISTED: usize = 4;

/// Returns the findings for the load's unbound imports. `supplied` marks the nodes to skip, which
/// came in through an excluded library.
pub fn check(sim: Simulation, supplied: &[bool]) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<(&Unbound, SymbolProvider)>> = BTreeMap::new();
    let (providers, is_audit) = (ProviderFinder::new(sim), sim.scope.is_audit());
    for unbound in &sim.graph.unbound {
        // A library that was not loaded has its own finding, which covers its symbols.
        if unbound.uncertainty != Some(Uncertainty::MissingLibrary)
            && !supplied[unbound.client]
            && !may_be_in_excluded_library(sim, unbound)
            && let Some(provider) = providers.find(unbound)
            // This would become a note, which an audit drops below. Most imports of a plug-in end here.
            && !(is_audit && matches!(provider, SymbolProvider::Assumed(Uncertainty::UnknownHost)))
        {
            let key = (unbound.client, unbound.expected, provider.group());
            groups.entry(key).or_default().push((unbound, provider));
        }
    }
    let mut findings = Vec::new();
    for mut group in groups.into_values() {
        // The first import speaks for the group, so prefer one that fails at load time.
        group.sort_by_key(|(unbound, _)| (unbound.lazy, &unbound.symbol));
        let provider = group[0].1.clone();
        let group: Vec<&Unbound> = group.into_iter().map(|(unbound, _)| unbound).collect();
        let finding = match provider {
            SymbolProvider::Nothing { host } => missing_finding(sim, &group, host),
            SymbolProvider::Unknown => unknown_finding(sim, &group),
            SymbolProvider::Sibling(file) => {
                unexplained_finding(sim, &group, Issue::SymbolsOfSibling(file))
            }
            SymbolProvider::Assumed(uncertainty) => assumed_finding(sim, &group, uncertainty),
        };
        // An audit would have such a note for nearly every file.
        if finding.severity() != Severity::Note || !is_audit {
            findings.push(finding);
        }
    }
    findings
}

/// Whether the symbol may come from an excluded library, which users supply themselves.
///
/// In Bazel, one exclusion reaches every client. So an import that names no library is not put down
/// to an excluded one that is on this machine and lacks the symbol.
fn may_be_in_excluded_library(sim: Simulation, unbound: &Unbound) -> bool {
    let is_strict = sim.scope.bazel_rule.is_some() && unbound.expected.is_none();
    let is_inspected = |edge: &Edge| {
        let node = edge.library().map(|id| &sim.graph.nodes[id]);
        node.is_some_and(|node| node.file.is_some())
    };
    let edges = edges_for(sim, unbound).iter();
    let mut edges = edges.filter(|edge| !(is_strict && is_inspected(edge)));
    edges.any(|edge| edge.purpose == Purpose::Link && sim.scope.excludes(&edge.dependency.name))
}

/// Returns the edge to the expected library or, if any library will do, all the client's edges.
fn edges_for<'a>(sim: Simulation<'a>, unbound: &Unbound) -> &'a [Edge] {
    match unbound.expected {
        Some(edge) => &sim.graph.edges[edge..=edge],
        None => sim.graph.edges_of(unbound.client),
    }
}

/// Returns the finding for a group of imports, without causes or advice.
fn unexplained_finding(sim: Simulation, group: &[&Unbound], issue: Issue) -> Finding {
    let edge = group[0].expected.map(|edge| &sim.graph.edges[edge]);
    let link = edge.filter(|edge| edge.purpose == Purpose::Link);
    let symbols = group.iter().map(|unbound| &unbound.symbol);
    let mut seen = HashSet::default();
    Finding {
        dependency: link.map(|edge| edge.dependency.name.clone()),
        symbols: symbols.filter(|name| seen.insert(*name)).cloned().collect(),
        ..sim.finding(issue, sim.path(group[0].client))
    }
}

/// The finding for imports that are assumed to come from something that cannot be inspected.
fn assumed_finding(sim: Simulation, group: &[&Unbound], uncertainty: Uncertainty) -> Finding {
    let finding = unexplained_finding(sim, group, Issue::SymbolsAssumed(uncertainty));
    // Looking for evidence against the assumption reads many libraries, so an audit does it only
    // if the finding affects the verdict.
    let is_worth_examining = !sim.scope.is_audit() || finding.is_unchecked();
    if uncertainty == Uncertainty::UnknownHost || !is_worth_examining {
        return finding;
    }
    match likely_missing(sim, group) {
        Some(likely) => likely,
        None if finding.is_unchecked() => finding.with_advice(Advice::PassHostOrPreload),
        None => finding,
    }
}

/// The finding for imports that have no known provider, but are not certain to be missing.
fn unknown_finding(sim: Simulation, group: &[&Unbound]) -> Finding {
    let finding = unexplained_finding(sim, group, Issue::SymbolsOfUnknownOrigin);
    provided_elsewhere(sim, group[0], &finding)
        .or_else(|| likely_missing(sim, group))
        .unwrap_or_else(|| finding.with_advice(Advice::PassHostOrPreload))
}

/// The finding for imports of which one shows signs of being missing. That one is listed first.
fn likely_missing(sim: Simulation, group: &[&Unbound]) -> Option<Finding> {
    let (symbol, cause, advice) = causes::likely_missing(sim, group)?;
    let mut finding = unexplained_finding(sim, group, Issue::SymbolsLikelyMissing);
    finding.symbols.sort_by_key(|other| *other != symbol);
    Some(finding.because(cause).with_advice(advice))
}

/// Returns the finding that replaces `failure`, if the library for the symbol comes from elsewhere
/// at run time, such as from another package. A symbol with no expected library may be in any
/// library that the client links. In that case, each linked library outside the tree must come from
/// elsewhere.
fn provided_elsewhere(sim: Simulation, unbound: &Unbound, failure: &Finding) -> Option<Finding> {
    let mut first = None;
    for edge in edges_for(sim, unbound) {
        if unbound.expected.is_none() && sim.loader.is_part_of_runtime(&edge.dependency.name) {
            continue;
        }
        let excused = sim.provided_elsewhere(edge, failure);
        let library = edge.library().map(|id| sim.path(id));
        if excused.is_none() && library.is_some_and(|path| !sim.scope.is_in_tree(path)) {
            return None;
        }
        first = first.or(excused);
    }
    first
}

/// The finding for imports that are certainly missing. `host` names the program that would load
/// the client, if the symbols were checked against a list of its API instead of its file.
fn missing_finding(sim: Simulation, group: &[&Unbound], host: Option<&'static str>) -> Finding {
    let first = group[0];
    let edge = first.expected.map(|edge| &sim.graph.edges[edge]);
    let library = edge.and_then(|edge| Some(sim.path(edge.resolved?).clone()));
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
    let mut finding = unexplained_finding(sim, group, issue);
    if let Some(excused) = provided_elsewhere(sim, first, &finding) {
        return excused;
    }
    if !first.loader_message.is_empty() {
        finding.loader_message = Some(first.loader_message.clone().into());
    }
    finding.notes.extend(host.map(Note::NotInApiOf));
    finding.notes.extend(library.map(Note::ExpectedIn));
    if first.lazy {
        finding.notes.push(Note::LazyImport);
    }
    for symbol in finding.symbols.iter().skip(1).take(MAX_LISTED) {
        finding.notes.push(Note::AlsoMissing(symbol.clone()));
    }
    causes::explain(sim, first, &mut finding);
    finding
}
