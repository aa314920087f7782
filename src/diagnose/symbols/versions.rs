//! Builds the finding for an ELF library that does not define a symbol version that its client
//! requires, such as `GLIBC_2.34`.
//!
//! The finding names the newest missing version, and what the library has instead. A *family* is
//! the part of a version's name before its number, such as `GLIBCXX`.

use std::cmp::Reverse;

use super::shadowing;
use crate::diagnose::Simulation;
use crate::loader::SymbolTable;
use crate::model::elf::{ImageProblemKind, MissingVersions, split_version};
use crate::model::*;

pub fn finding(sim: Simulation, client: NodeId, versions: &MissingVersions) -> Finding {
    // The library's name in the client, and the path of the file that was loaded for it.
    let (soname, library) = (&versions.file, &versions.library);
    let mut missing = versions.missing.clone();
    // Newest first.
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
    let issue = Issue::VersionMissing {
        wanted: wanted.clone(),
        instead,
    };
    let cause = IncompatibleVersion::SymbolVersion {
        library: soname.clone(),
        is_older,
    };
    let mut finding = sim.finding(issue, sim.path(client)).with_dependency(soname);
    finding.causes.push(Cause::IncompatibleVersion(cause));
    finding.symbols = imports_requiring(sim, client, soname, &missing);
    let mut suspects = Vec::new();
    // If the versions were judged by the release given with `--glibc`, no file is to blame.
    if versions.by_release.is_none() {
        finding.add_found(library, FoundStatus::LoadedWithoutVersions(missing));
        suspects.extend((0..sim.graph.nodes.len()).filter(|&id| sim.path(id) == library));
    }
    let is_fixed = |trial: &Graph| has_versions(trial, soname);
    if let Some(shadowing) = shadowing::explain(sim, &suspects, is_fixed) {
        finding.causes.push(shadowing.cause);
        finding.found.push(shadowing.shadowed);
        finding.advice.extend(shadowing.advice);
    } else {
        finding.advice.extend(advice(sim, versions, wanted));
    }
    finding
}

/// Whether every version that is required of the library named `soname` is defined in this load.
fn has_versions(graph: &Graph, soname: &Name) -> bool {
    graph.image_problems.iter().all(|it| match &it.kind {
        ImageProblemKind::MissingVersions(missing) => missing.file != *soname,
        _ => true,
    })
}

/// Returns how to get a library with the `wanted` version, and what to change in the build.
fn advice(sim: Simulation, versions: &MissingVersions, wanted: Name) -> [Advice; 2] {
    if sim.loader.is_part_of_runtime(&versions.file)
        && let Some(release) = sim.loader.release_of(&wanted)
    {
        return [
            Advice::UseNewerSystem(sim.loader.runtime(), release),
            Advice::Build(BuildChange::BuildOnOldestSystem),
        ];
    }
    let is_system = sim.loader.is_system(&versions.library);
    let upgrade = if is_system {
        Advice::InstallWithVersion(wanted)
    } else {
        Advice::ReplaceWithVersion {
            loaded: versions.library.clone(),
            version: wanted,
        }
    };
    let in_build = BuildChange::LinkAgainstSame {
        or_ship_newer: is_system,
    };
    [upgrade, Advice::Build(in_build)]
}

/// Describes the versions that the library has in place of `wanted`.
fn present_instead(sim: Simulation, versions: &MissingVersions, wanted: &Name) -> VersionsPresent {
    // All the versions of the C library are one family, even those without a number.
    let is_libc = sim.loader.release_of(wanted).is_some();
    let family = versions.present.iter().filter(|name| {
        if is_libc {
            sim.loader.release_of(name).is_some()
        } else {
            split_version(name).0 == split_version(wanted).0
        }
    });
    let newest = family.max_by_key(|name| split_version(name).1);
    match (versions.by_release, newest) {
        (Some(release), _) => VersionsPresent::Release(release),
        (None, Some(newest)) => VersionsPresent::NewestOfFamily(newest.clone()),
        (None, None) => VersionsPresent::Others(versions.present.clone()),
    }
}

/// Returns the client's imports that require one of `versions` from the library named `soname`.
fn imports_requiring(
    sim: Simulation,
    client: NodeId,
    soname: &Name,
    versions: &[Name],
) -> Vec<Name> {
    let Some(Ok(table)) = SymbolTable::of(sim.machine, &sim.graph.nodes[client]) else {
        return Vec::new();
    };
    let versions: foldhash::HashSet<&Name> = versions.iter().collect();
    let mut symbols = Vec::new();
    for import in &table.imports {
        if import.file.as_ref() == Some(soname)
            && let Some(version) = &import.version
            && versions.contains(version)
        {
            symbols.push(import.name.clone());
        }
    }
    symbols
}
