//! A file that needs symbol versions of a library that it no longer lists, as after `patchelf --remove-needed`.

use bstr::ByteSlice;
use foldhash::HashSet;

use super::aimed_edit;
use crate::diagnose::{Simulation, locate};
use crate::loader::SymbolTable;
use crate::model::elf::Objection;
use crate::model::*;
use crate::vfs::Case;

/// Each costs a search of the directories nearby.
const MAX_REMOVED: usize = 64;

/// `loaded` is the library, if something else has loaded it. `search` is what the loader would try for it.
pub fn finding(
    sim: Simulation,
    objection: &Objection,
    name: &Name,
    loaded: Option<&Name>,
    search: &[Attempt],
) -> Finding {
    let (graph, path) = (sim.graph, sim.path(objection.image));
    // If the entry is there, the two names differ only once its token is expanded.
    let holds_token = graph
        .edges_of(objection.image)
        .iter()
        .any(|edge| edge.dependency.name == *name);
    let note = match (loaded, &objection.loader_message) {
        (Some(_), _) => Note::LoadedByAnotherFirst,
        (None, Some(_)) => Note::LoaderAsserts,
        (None, None) => Note::LoaderCrashes,
    };
    let mut finding = sim
        .finding(Issue::VersionNeedOrphaned { holds_token }, path)
        .needing(name)
        .noting(note);
    if holds_token {
        return finding.advising(Advice::Build(BuildChange::PlainSoname));
    }
    if let Some(path) = loaded {
        finding.found.push(Found {
            path: path.clone(),
            standing: Standing::LoadedByAnother,
        });
    } else if let Some(winner) = search
        .last()
        .filter(|attempt| attempt.outcome.is_accepted())
    {
        finding.found.push(Found {
            path: winner.path.clone(),
            standing: Standing::OnSearchPath(graph.name_rule(&winner.rule)),
        });
    } else {
        finding.tried = graph.tried(search);
        match locate::usable_library(sim, objection.image, name) {
            Some(path) => finding.found.push(Found {
                path,
                standing: Standing::OffSearchPath,
            }),
            None => finding
                .causes
                .push(Cause::NotInstalled(NotInstalled::NotFound(name.clone()))),
        }
    }
    // With the library nowhere, the entry would only turn one failure into another.
    if !finding.found.is_empty() || sim.scope.excludes(name) {
        finding
            .remedies
            .push(Remedy::edit(path, Edit::AddDependency(name.clone())));
    }
    finding
        .advising(restoring(path, name))
        .advising(Advice::Build(BuildChange::KeepDependency))
}

fn restoring(file: &Name, name: &Name) -> Advice {
    aimed_edit(
        ManualAim::RestoreDependency,
        file,
        Edit::AddDependency(name.clone()),
    )
}

/// Adds a note for each library without versions that seems to have been removed from an image too.
///
/// Only the orphaned needs give those away, so each remedy for one is first tried with them restored as well.
pub fn add_removed_dependencies(sim: Simulation, image: NodeId, findings: &mut Vec<Finding>) {
    if !findings
        .iter()
        .any(|finding| finding.code() == Code::OrphanedVersionNeed)
    {
        return;
    }
    let Some(Ok(table)) = SymbolTable::of(sim.machine, &sim.graph.nodes[image]) else {
        return;
    };
    let (mut notes, mut restorations) = (Vec::new(), Vec::new());
    for name in unused_library_names(&sim.graph.nodes[image], &table) {
        let note = removed(sim, image, &table, &name);
        if !note.found.is_empty() || sim.scope.excludes(&name) {
            restorations.push(Change::Edit {
                file: sim.path(image).clone(),
                edit: Edit::AddDependency(name),
            });
        }
        notes.push(note);
    }
    for orphan in findings
        .iter_mut()
        .filter(|finding| finding.code() == Code::OrphanedVersionNeed)
    {
        if let Some(alone) = orphan.remedies.first().filter(|_| !restorations.is_empty()) {
            let changes = [&alone.changes[..], &restorations].concat();
            orphan.remedies.insert(
                0,
                Remedy {
                    changes,
                    ..alone.clone()
                },
            );
        }
    }
    findings.extend(notes);
}

/// The library names in the string table that nothing refers to. Removing a `DT_NEEDED` entry leaves one behind.
fn unused_library_names(node: &Node, table: &SymbolTable) -> Vec<Name> {
    let Some((image, elf)) = node
        .image
        .as_ref()
        .and_then(|image| Some((image, image.elf()?)))
    else {
        return Vec::new();
    };
    let versions = elf
        .version_needs
        .iter()
        .flat_map(|need| &need.versions)
        .chain(&elf.version_definitions);
    let in_use = (image.dependencies.iter().map(|dependency| &dependency.name))
        .chain(&image.install_name)
        .chain(elf.version_needs.iter().map(|need| &need.file))
        .chain(versions.map(|version| &version.name));
    // A renamed library leaves its old name behind too: auditwheel makes libx.so.1 into libx-0a1b2c3d.so.1.
    let mut stems = HashSet::default();
    for leaf in in_use.map(Name::leaf).chain([node.path.leaf()]) {
        let stem = library_stem(&leaf).unwrap_or(&leaf);
        stems.extend([
            Name::new(stem),
            Name::new(stem.rsplit_once_str("-").map_or(stem, |(front, _)| front)),
        ]);
    }
    let unused = table
        .strings()
        .filter(|text| library_stem(text).is_some_and(|stem| stems.insert(Name::new(stem))));
    unused.take(MAX_REMOVED).map(Name::new).collect()
}

/// `libx` for `libx.so` and `libx.so.1.2`; `None` for text of any other shape.
fn library_stem(text: &[u8]) -> Option<&[u8]> {
    let (stem, version) = text.rsplit_once_str(".so")?;
    let is_plain = stem
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-+.".contains(byte));
    let is_version = version.first().is_none_or(|&first| first == b'.')
        && version.iter().all(|b| b".0123456789".contains(b));
    (stem.starts_with(b"lib") && is_plain && is_version).then_some(stem)
}

fn removed(sim: Simulation, image: NodeId, table: &SymbolTable, name: &Name) -> Finding {
    let mut finding = sim
        .finding(Issue::DependencyRemoved, sim.path(image))
        .needing(name)
        .noting(Note::NameLeftInStringTable);
    if let Some(path) = locate::usable_library(sim, image, name) {
        let standing =
            Standing::Supplies(unbound_supplied_by(sim, image, table, &path).unwrap_or(0));
        finding.found.push(Found { path, standing });
    }
    finding.advising(restoring(sim.path(image), name))
}

fn unbound_supplied_by(
    sim: Simulation,
    image: NodeId,
    own: &SymbolTable,
    path: &Name,
) -> Option<usize> {
    let file = sim.target().file(path, Case::Exact)?;
    let library = SymbolTable::read(
        sim.machine,
        &file,
        &sim.machine.binary(&file).ok()?.images[0],
    )
    .ok()?;
    let unbound = sim
        .graph
        .unbound
        .iter()
        .filter(|unbound| unbound.client == image);
    let unbound: HashSet<&Name> = unbound.map(|unbound| &unbound.symbol).collect();
    Some(
        own.imports
            .iter()
            .filter(|import| unbound.contains(&import.name) && library.supplies(import))
            .count(),
    )
}
