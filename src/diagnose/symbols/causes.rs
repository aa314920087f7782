//! Why a symbol is missing, and what to do about it.

use super::hiding;
use super::suppliers::{self, Slice};
use crate::diagnose::Simulation;
use crate::diagnose::checks::namesakes;
use crate::format::twins;
use crate::model::*;
use crate::package::hosts;

/// How many files that have the symbol a finding names.
const MAX_LISTED: usize = 4;

/// For a symbol that is surely missing.
pub fn explain(sim: Simulation, unbound: &Unbound, finding: &mut Finding) {
    let (graph, symbol) = (sim.graph, &unbound.symbol);
    let edge = unbound.expected.map(|edge| &graph.edges[edge]);
    let expected = edge.and_then(|edge| edge.resolved);
    let has_it = |(file, image): &&Slice| sim.machine.exports(file, image, symbol);
    let found = |standing: Standing| {
        move |(file, _): &Slice| Found {
            path: file.path.clone(),
            standing: standing.clone(),
        }
    };

    let loaded = suppliers::loaded(sim, unbound.client);
    finding.found.extend(
        loaded
            .iter()
            .filter(has_it)
            .map(found(Standing::LoadedWithSymbol)),
    );
    finding.found.extend(suppliers::other_builds(sim, unbound));
    if edge.is_some_and(Edge::is_skipped) {
        // The cure stands with the finding about the library.
        return;
    }
    let suspects = expected.map_or_else(
        || {
            (0..graph.nodes.len())
                .filter(|id| *id != unbound.client)
                .collect()
        },
        |library| vec![library],
    );
    let is_bound = |other: &Graph| other.unbound.iter().all(|still| still.symbol != *symbol);
    if let Some((cause, hidden, advice)) = hiding::explain(sim, suspects.into_iter(), is_bound) {
        finding.found.insert(0, hidden);
        finding.causes.push(cause);
        finding.advice.extend(advice);
    } else if let Some((cause, advice)) = unbound
        .expected
        .and_then(|edge| namesakes::explain(sim, edge))
    {
        finding.causes.push(cause);
        finding.advice.push(advice);
    } else if expected.is_some_and(|node| graph.nodes[node].origin == Origin::Sdk) {
        finding
            .causes
            .push(Cause::VersionSkew(VersionSkew::SystemLacksIt));
        finding.notes.push(Note::JudgedByStub);
        finding.advice.push(Advice::AvoidNewerCalls);
    } else {
        let unloaded = suppliers::unloaded(sim, unbound);
        let usable = suppliers::usable(sim, &unloaded);
        if finding.found.is_empty() {
            finding.found.extend(
                usable
                    .iter()
                    .filter(has_it)
                    .take(MAX_LISTED)
                    .map(found(Standing::HasSymbol)),
            );
        }
        let supplier = finding.found.first().map(|found| found.path.clone());
        let (cause, advice) = match expected {
            Some(library) => in_library(sim, symbol, library),
            None if edge.is_some() => (
                Cause::WeakLibraryMissing,
                Advice::Build(BuildChange::ImportWeakly),
            ),
            None => in_any_library(sim, symbol, &loaded, supplier, &unloaded),
        };
        finding.causes.push(cause);
        finding.advice.push(advice);
    }
    let mut seen = foldhash::HashSet::default();
    finding
        .found
        .retain(|found| seen.insert(found.path.clone()));
    finding.found.truncate(MAX_LISTED);
}

fn in_library(sim: Simulation, symbol: &Name, library: NodeId) -> (Cause, Advice) {
    let node = &sim.graph.nodes[library];
    let own = Vec::from_iter(suppliers::slice_of(node));
    let file = Vec::from_iter(node.file.clone());
    (suppliers::twin(sim, &own, symbol).map(mismatch))
        .or_else(|| other_arch(sim, &file, symbol))
        .unwrap_or_else(|| match node.origin {
            Origin::Cache => (
                Cause::VersionSkew(VersionSkew::SystemLacksIt),
                Advice::AvoidNewerCalls,
            ),
            _ => (
                Cause::VersionSkew(VersionSkew::LibraryLacksIt(node.path.clone())),
                Advice::UseLinkedBuild(node.path.clone()),
            ),
        })
}

/// `supplier` is a library that has it, and is not loaded.
fn in_any_library(
    sim: Simulation,
    symbol: &Name,
    loaded: &[Slice],
    supplier: Option<Name>,
    unloaded: &[FileRef],
) -> (Cause, Advice) {
    let is_another_build = |path: &Name| {
        loaded
            .iter()
            .find(|(file, _)| file.path.leaf() == path.leaf())
    };
    let twin = |libraries: &[Slice]| suppliers::twin(sim, libraries, symbol).map(mismatch);
    let unlinked = || {
        let supplier = supplier.clone()?;
        Some(match is_another_build(&supplier) {
            Some((file, _)) => (
                Cause::VersionSkew(VersionSkew::LibraryLacksIt(file.path.clone())),
                Advice::UseLinkedBuild(file.path.clone()),
            ),
            None => (
                Cause::NotLinked(supplier.clone()),
                Advice::LoadFirst(supplier),
            ),
        })
    };
    twin(loaded)
        .or_else(unlinked)
        .or_else(|| other_arch(sim, unloaded, symbol))
        .or_else(|| twin(&suppliers::usable(sim, unloaded)))
        .or_else(|| of_framework(symbol))
        .unwrap_or((
            Cause::VersionSkew(VersionSkew::NothingHasIt),
            Advice::MatchBuiltAgainst,
        ))
}

/// For a symbol that a host or an assumed library might supply: the evidence, if any, that neither will.
pub fn suspect(sim: Simulation, group: &[&Unbound]) -> Option<(Name, Cause, Advice)> {
    let mut foreign = group
        .iter()
        .filter(|unbound| unbound.expected.is_none() && !hosts::is_in_any_api(&unbound.symbol))
        .peekable();
    let first = *foreign.peek()?;
    let (loaded, unloaded) = (
        suppliers::loaded(sim, first.client),
        suppliers::unloaded(sim, first),
    );
    foreign.take(MAX_LISTED).find_map(|Unbound { symbol, .. }| {
        let has_it = |(file, image): &Slice| sim.machine.exports(file, image, symbol);
        let is_in_other_abi = |twin: &Twin| matches!(twin.differs, TwinDiffers::Library { .. });
        // Only a name that shows its standard library can have a twin in another.
        let twin = twins::library_of(symbol)
            .and_then(|_| suppliers::twin(sim, &loaded, symbol))
            .filter(is_in_other_abi)
            .map(mismatch);
        let (cause, advice) = twin.or_else(|| other_arch(sim, &unloaded, symbol))?;
        (!suppliers::usable(sim, &unloaded).iter().any(has_it))
            .then(|| (symbol.clone(), cause, advice))
    })
}

pub fn mismatch(twin: Twin) -> (Cause, Advice) {
    let advice = Advice::BuildToMatch {
        library: twin.library.clone(),
        differs: twin.differs,
    };
    (Cause::AbiMismatch(AbiMismatch::Found(twin)), advice)
}

pub fn of_framework(symbol: &Name) -> Option<(Cause, Advice)> {
    let framework = twins::framework_of(symbol)?;
    Some((
        Cause::AbiMismatch(AbiMismatch::OfFramework(framework)),
        Advice::BuildForFramework(framework),
    ))
}

/// A linker passes over a library for another architecture with only a warning.
fn other_arch(sim: Simulation, files: &[FileRef], symbol: &Name) -> Option<(Cause, Advice)> {
    let (library, have) = suppliers::for_other_arch(sim, files, symbol)?;
    let process = sim.graph.context.arch;
    let advice = Advice::RebuildWithArch(library.clone(), process);
    Some((
        Cause::SymbolOfOtherArch {
            library,
            have,
            process,
        },
        advice,
    ))
}
