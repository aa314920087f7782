//! Imports that nothing supplies.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::diagnose::Simulation;
use crate::diagnose::locate::{self, Nearness, Place, Wanted};
use crate::model::*;

/// How many further symbols, and how many files that have the first, a finding names.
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
            Some(_) if !sim.scope.trees.is_empty() => {}
            Some(doubt) => findings.push(outline(
                sim,
                &group,
                Severity::Note,
                Issue::SymbolsUnchecked(doubt),
            )),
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
    finding.loader_message = Some(first.loader_message.clone());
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
    finding.found = suppliers(sim, first);
    if edge.is_some_and(Edge::is_skipped) {
        // The cure stands with the finding about the library.
        return finding;
    }
    let expected = edge.and_then(|edge| edge.resolved);
    if expected.is_some_and(|node| sim.graph.nodes[node].origin == Origin::Sdk) {
        return finding
            .noting(Note::JudgedByStub)
            .advising(Advice::AvoidNewerCalls);
    }
    finding.advising(library.map_or(Advice::LoadDefinerFirst, Advice::UseLinkedBuild))
}

/// The loaded images that have the symbol, then other builds of the expected library, then its neighbours.
fn suppliers(sim: Simulation, unbound: &Unbound) -> Vec<Found> {
    let mut found = Vec::new();
    for (_, node, image) in sim.graph.files() {
        if node
            .file
            .as_ref()
            .is_some_and(|file| sim.machine.exports(file, image, &unbound.symbol))
        {
            found.push(Found {
                path: node.path.clone(),
                standing: Standing::LoadedWithSymbol,
            });
        }
    }
    found.extend(other_builds(sim, unbound));
    if found.is_empty() {
        found = neighbours(sim, unbound);
    }
    let mut seen = HashSet::default();
    found.retain(|found| seen.insert(found.path.clone()));
    found.truncate(MAX_LISTED);
    found
}

fn other_builds(sim: Simulation, unbound: &Unbound) -> Vec<Found> {
    let Some(edge) = unbound
        .expected
        .map(|edge| &sim.graph.edges[edge])
        .filter(|edge| edge.purpose == Purpose::Link)
    else {
        return Vec::new();
    };
    // The loader stopped at the first file of that name; a later rpath may lead to the right one.
    let rpaths = sim
        .loader
        .rpaths_for(sim.graph, sim.process, unbound.client);
    let folders: Vec<Name> = rpaths
        .iter()
        .filter_map(|rpath| sim.real_folder(rpath.place.as_ref()?))
        .collect();
    let wanted = Wanted {
        client: unbound.client,
        dependency: &edge.dependency,
        edge: unbound.expected,
    };
    let mut builds = locate::matches(sim, &wanted, &folders);
    builds.retain(|build| {
        build
            .image
            .as_ref()
            .is_ok_and(|image| sim.machine.exports(&build.file, image, &unbound.symbol))
    });
    builds.iter().map(locate::Match::as_found).collect()
}

fn neighbours(sim: Simulation, unbound: &Unbound) -> Vec<Found> {
    let expected = unbound
        .expected
        .and_then(|edge| sim.graph.edges[edge].resolved);
    let images = std::iter::once(unbound.client)
        .chain(expected)
        .map(|node| sim.path(node));
    let beside = images
        .filter(|path| !sim.loader.is_system(path))
        .map(|path| Place::new(path.parent(), 0, Nearness::OwnTree));
    let places = beside.chain(
        sim.scope
            .search
            .iter()
            .map(|folder| Place::whole(folder, Nearness::Searched)),
    );
    let files = places
        .flat_map(|place| locate::libraries_in(sim, &place))
        .filter_map(|path| sim.file(&path));
    let suppliers = files.filter(|file| {
        sim.accepted_slice(&Dependency::default(), file)
            .is_ok_and(|image| sim.machine.exports(file, &image, &unbound.symbol))
    });
    suppliers
        .take(3)
        .map(|file| Found {
            path: file.path,
            standing: Standing::HasSymbol,
        })
        .collect()
}
