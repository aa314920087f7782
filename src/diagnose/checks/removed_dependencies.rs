//! Reports an ELF file that requires symbol versions from a library that is not in its `DT_NEEDED`
//! list, as happens after `patchelf --remove-needed`.
//!
//! Such an *orphaned* version requirement crashes glibc's loader unless something else has loaded
//! the library. It also suggests that libraries without symbol versions were removed too. Those can
//! be recognized by their names, which stay behind in the string table.

use bstr::ByteSlice;
use foldhash::HashSet;

use super::manual_edit_advice;
use crate::diagnose::{Simulation, locate};
use crate::loader::SymbolTable;
use crate::model::elf::ImageProblem;
use crate::model::*;
use crate::vfs::Case;

/// The most removed libraries to report for one file. Each costs a search of nearby directories.
const MAX_REMOVED: usize = 64;

/// Reports one orphaned requirement on the library `name`. `loaded` is that library's path if
/// something else has loaded it. `search` is where the loader would look for it.
pub fn finding(
    sim: Simulation,
    problem: &ImageProblem,
    name: &Name,
    loaded: Option<&Name>,
    search: &[Attempt],
) -> Finding {
    let (graph, path) = (sim.graph, sim.path(problem.image));
    // If `DT_NEEDED` does have the name, it contains a token such as `$ORIGIN`, and stops matching
    // once the loader expands that.
    let edges = graph.edges_of(problem.image);
    let contains_token = edges.iter().any(|edge| edge.dependency.name == *name);
    let note = match (loaded, &problem.loader_message) {
        (Some(_), _) => Note::LoadedByAnotherFirst,
        (None, Some(_)) => Note::LoaderAsserts,
        (None, None) => Note::LoaderCrashes,
    };
    let mut finding = sim
        .finding(Issue::VersionNeedOrphaned { contains_token }, path)
        .with_dependency(name)
        .with_note(note);
    if contains_token {
        return finding.with_advice(Advice::Build(BuildChange::PlainSoname));
    }
    if let Some(path) = loaded {
        finding.add_found(path, FoundStatus::LoadedByAnother);
    } else if let Some(winner) = search.last()
        && winner.outcome.is_accepted()
    {
        let rule = graph.to_named_rule(&winner.rule);
        finding.add_found(&winner.path, FoundStatus::OnSearchPath(rule));
    } else {
        finding.tried = graph.tried(search);
        let not_found = Cause::NotInstalled(NotInstalled::NotFound(name.clone()));
        match locate::usable_library(sim, problem.image, name) {
            Some(path) => finding.add_found(&path, FoundStatus::OffSearchPath),
            None => finding.causes.push(not_found),
        }
    }
    // If the library cannot be found, restoring the entry would only trade one failure for another.
    if !finding.found.is_empty() || sim.scope.excludes(name) {
        finding.add_remedy(path, Edit::AddDependency(name.clone()));
    }
    finding
        .with_advice(restore_advice(path, name))
        .with_advice(Advice::Build(BuildChange::KeepDependency))
}

fn restore_advice(file: &Name, name: &Name) -> Advice {
    let edit = Edit::AddDependency(name.clone());
    manual_edit_advice(ManualGoal::RestoreDependency, file, edit)
}

/// If `findings` has an orphaned requirement, adds a note for each other library that seems to have
/// been removed from `image`. Each such finding also gets a first remedy that restores them all.
pub fn add_removed_dependencies(sim: Simulation, image: NodeId, findings: &mut Vec<Finding>) {
    let is_orphan = |finding: &Finding| finding.code() == Code::OrphanedVersionNeed;
    if !findings.iter().any(is_orphan) {
        return;
    }
    let Some(Ok(table)) = SymbolTable::of(sim.machine, &sim.graph.nodes[image]) else {
        return;
    };
    let (mut notes, mut restorations) = (Vec::new(), Vec::new());
    for name in unused_library_names(&sim.graph.nodes[image], &table) {
        let note = removed_library_note(sim, image, &table, &name);
        if !note.found.is_empty() || sim.scope.excludes(&name) {
            restorations.push(Change::Edit {
                file: sim.path(image).clone(),
                edit: Edit::AddDependency(name),
            });
        }
        notes.push(note);
    }
    for orphan in findings.iter_mut().filter(|finding| is_orphan(finding)) {
        if !restorations.is_empty()
            && let Some(mut with_others) = orphan.remedies.first().cloned()
        {
            with_others.changes.extend_from_slice(&restorations);
            orphan.remedies.insert(0, with_others);
        }
    }
    findings.extend(notes);
}

/// Returns the library names in the string table that nothing refers to.
fn unused_library_names(node: &Node, table: &SymbolTable) -> Vec<Name> {
    let image = node.image.as_deref();
    let (Some(image), Some(elf)) = (image, image.and_then(Image::elf)) else {
        return Vec::new();
    };
    let required = elf.version_needs.iter().flat_map(|need| &need.versions);
    let versions = required.chain(&elf.version_definitions);
    let in_use = image
        .dependency_names()
        .chain(&image.install_name)
        .chain(elf.version_needs.iter().map(|need| &need.file))
        .chain(versions.map(|version| &version.name));
    // Ignore the old name of a renamed library: auditwheel renames libx.so.1 to libx-0a1b2c3d.so.1.
    let mut seen_stems = HashSet::default();
    for leaf in in_use.map(Name::leaf).chain([node.path.leaf()]) {
        let stem = library_stem(&leaf).unwrap_or(&leaf);
        let unhashed = stem.rsplit_once_str("-").map_or(stem, |(front, _)| front);
        seen_stems.extend([stem, unhashed].map(Name::new));
    }
    let unused = table
        .strings()
        .filter(|text| library_stem(text).is_some_and(|stem| seen_stems.insert(Name::new(stem))));
    unused.take(MAX_REMOVED).map(Name::new).collect()
}

/// Returns `libx` for `libx.so` or `libx.so.1.2`, and `None` for any other kind of string. This is
/// stricter than `LibraryName::parse`, which assumes that it is given a library's name.
fn library_stem(text: &[u8]) -> Option<&[u8]> {
    let (stem, version) = text.rsplit_once_str(".so")?;
    let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+.".contains(byte);
    let is_version = version.first().is_none_or(|&first| first == b'.')
        && version.iter().all(|b| b".0123456789".contains(b));
    (stem.starts_with(b"lib") && stem.iter().all(is_name_byte) && is_version).then_some(stem)
}

fn removed_library_note(
    sim: Simulation,
    image: NodeId,
    table: &SymbolTable,
    name: &Name,
) -> Finding {
    let mut finding = sim
        .finding(Issue::DependencyRemoved, sim.path(image))
        .with_dependency(name)
        .with_note(Note::NameLeftInStringTable);
    if let Some(path) = locate::usable_library(sim, image, name) {
        let count = unbound_supplied_by(sim, image, table, &path).unwrap_or(0);
        finding.add_found(&path, FoundStatus::Supplies(count));
    }
    finding.with_advice(restore_advice(sim.path(image), name))
}

/// Counts the unresolved symbols of `image` that the library at `path` defines.
fn unbound_supplied_by(
    sim: Simulation,
    image: NodeId,
    client_table: &SymbolTable,
    path: &Name,
) -> Option<usize> {
    let file = sim.target().file(path, Case::Exact)?;
    let binary = sim.machine.binary(&file).ok()?;
    let library = SymbolTable::read(sim.machine, &file, &binary.images[0]).ok()?;
    let unbound = sim.graph.unbound.iter().filter(|it| it.client == image);
    let unbound: HashSet<&Name> = unbound.map(|it| &it.symbol).collect();
    let imports = client_table.imports.iter();
    let supplied = imports.filter(|it| unbound.contains(&it.name) && library.supplies(it));
    Some(supplied.count())
}
