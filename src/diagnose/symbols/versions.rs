//! A library that lacks a symbol version that its client was linked to.

use std::cmp::Reverse;

use super::hiding;
use crate::diagnose::Simulation;
use crate::loader::SymbolTable;
use crate::model::elf::{MissingVersions, ObjectionKind, split_version};
use crate::model::*;

pub fn finding(sim: Simulation, client: NodeId, versions: &MissingVersions) -> Finding {
    let MissingVersions {
        file,
        library,
        by_release,
        ..
    } = versions;
    let mut missing = versions.missing.clone();
    missing
        .sort_by_cached_key(|name| Reverse((sim.loader.release_of(name), split_version(name).1)));
    let wanted = missing[0].clone();
    let instead = present_instead(sim, versions, &wanted);
    let is_older = match &instead {
        VersionsPresent::Release(_) => true,
        VersionsPresent::NewestOfFamily(newest) => {
            split_version(newest).1 < split_version(&wanted).1
        }
        VersionsPresent::Others(_) => false,
    };
    let mut finding = sim
        .finding(
            Issue::VersionMissing {
                wanted: wanted.clone(),
                instead,
            },
            sim.path(client),
        )
        .needing(file)
        .because(Cause::IncompatibleVersion(
            IncompatibleVersion::SymbolVersion {
                library: file.clone(),
                is_older,
            },
        ));
    finding.symbols = symbols_of(sim, client, file, &missing);
    if by_release.is_none() {
        finding.found.push(Found {
            path: library.clone(),
            standing: Standing::LoadedWithoutVersions(missing),
        });
    }
    let is_loaded = |id: &NodeId| sim.path(*id) == library && by_release.is_none();
    let is_cured = |other: &Graph| {
        other.objections.iter().all(|objection| !matches!(&objection.kind, ObjectionKind::MissingVersions(still) if still.file == *file))
    };
    if let Some((cause, hidden, advice)) =
        hiding::explain(sim, (0..sim.graph.nodes.len()).filter(is_loaded), is_cured)
    {
        finding.causes.push(cause);
        finding.found.push(hidden);
        finding.advice.extend(advice);
        return finding;
    }
    let (now, in_build) = match sim
        .loader
        .release_of(&wanted)
        .filter(|_| sim.loader.is_part_of_runtime(file))
    {
        Some(release) => (
            Advice::UseNewerSystem(sim.loader.runtime(), release),
            BuildChange::BuildOnOldestSystem,
        ),
        None if sim.loader.is_system(library) => (
            Advice::InstallWithVersion(wanted),
            BuildChange::LinkAgainstSame {
                or_ship_newer: true,
            },
        ),
        None => (
            Advice::ReplaceWithVersion {
                loaded: library.clone(),
                version: wanted,
            },
            BuildChange::LinkAgainstSame {
                or_ship_newer: false,
            },
        ),
    };
    finding.advising(now).advising(Advice::Build(in_build))
}

fn present_instead(sim: Simulation, versions: &MissingVersions, wanted: &Name) -> VersionsPresent {
    // All the versions of the C library are one family, even those without a number.
    let is_runtimes = sim.loader.release_of(wanted).is_some();
    let family = versions.present.iter().filter(|name| {
        if is_runtimes {
            sim.loader.release_of(name).is_some()
        } else {
            split_version(name).0 == split_version(wanted).0
        }
    });
    match (
        versions.by_release,
        family.max_by_key(|name| split_version(name).1),
    ) {
        (Some(release), _) => VersionsPresent::Release(release),
        (None, Some(newest)) => VersionsPresent::NewestOfFamily(newest.clone()),
        (None, None) => VersionsPresent::Others(versions.present.clone()),
    }
}

/// The imports that ask `file` for one of `versions`.
fn symbols_of(sim: Simulation, client: NodeId, file: &Name, versions: &[Name]) -> Vec<Name> {
    let Some(Ok(table)) = SymbolTable::of(sim.machine, &sim.graph.nodes[client]) else {
        return Vec::new();
    };
    let versions: foldhash::HashSet<&Name> = versions.iter().collect();
    let imports = table
        .imports
        .iter()
        .filter(|import| import.file.as_ref() == Some(file));
    let affected = imports.filter(|import| {
        import
            .version
            .as_ref()
            .is_some_and(|name| versions.contains(name))
    });
    affected.map(|import| import.name.clone()).collect()
}
