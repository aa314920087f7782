//! Checks the symbol versions that a loaded image (the *client*) requires, such as `GLIBC_2.34`,
//! and records a problem for those that its libraries do not define.
//!
//! Each `DT_VERNEED` record, a [`VersionNeed`], names a library file and the versions required from
//! it. A record is *orphaned* if no `DT_NEEDED` entry of the client loads a library by that name.
//! An *assumed* library is part of the system, but there is no file for it to inspect.

use std::sync::Arc;

use foldhash::HashSet;

use super::walk::GlibcWalk;
use super::{message, policy};
use crate::loader::elf::files;
use crate::model::elf::{Elf, ImageProblemKind, MissingVersions, VersionNeed};
use crate::model::{Image, Name, NodeId, Version};

/// Required versions, as (client, library name, version), whose symbols must not be looked up. Each
/// is either reported as missing already, or counts as present although no file here defines it.
pub type DecidedVersions = HashSet<(NodeId, Name, Name)>;

/// The library that a [`VersionNeed`] refers to.
struct Library {
    path: Name,
    /// `None` if it is assumed.
    image: Option<Arc<Image>>,
}

pub fn check(walk: &mut GlibcWalk, client: NodeId, decided: &mut DecidedVersions) {
    let Some(image) = walk.graph.nodes[client].image.clone() else {
        return;
    };
    let Some(elf) = image.elf() else { return };
    let edges = walk.graph.edges_of(client);
    let failed = edges.iter().filter(|edge| edge.failed());
    let failed: HashSet<Name> = failed.map(|edge| edge.dependency.name.clone()).collect();
    let needed: HashSet<&Name> = image.dependency_names().collect();
    for need in &elf.version_needs {
        let library = loaded_library(walk, &need.file);
        // The loader is in every process, so it needs no `DT_NEEDED` entry.
        let is_needed = needed.contains(&need.file) || policy::is_loader_name(&need.file);
        if !failed.contains(&need.file) && (!is_needed || library.is_none()) {
            let path = library.as_ref().map(|library| library.path.clone());
            report_orphan(walk, client, need, path);
        }
        let versions = match &library {
            Some(library) => check_need(walk, client, need, library),
            None => need.versions.iter().map(|each| each.name.clone()).collect(),
        };
        for version in versions {
            decided.insert((client, need.file.clone(), version));
        }
    }
}

fn loaded_library(walk: &GlibcWalk, name: &Name) -> Option<Library> {
    let is_in_every_process = policy::is_loader_name(name) || *name == policy::LIBC;
    let (path, image) = if let Some(&node) = walk.state.by_requested_name.get(name) {
        let node = &walk.graph.nodes[node];
        (node.path.clone(), node.image.clone())
    } else if let Some(resident) = walk.resident(name) {
        (resident.file.path.clone(), Some(resident.image.clone()))
    } else if is_in_every_process && walk.state.glibc.loader.is_none() {
        (name.clone(), None)
    } else {
        return None;
    };
    Some(Library { path, image })
}

/// `loaded` is the library's path if another image has loaded it, which makes the orphan harmless.
fn report_orphan(walk: &mut GlibcWalk, client: NodeId, need: &VersionNeed, loaded: Option<Name>) {
    let ld_so = &walk.state.glibc.ld_so;
    // A loader whose file could not be read is assumed to have assertions.
    let is_unread = ld_so.checks_p_align.is_none();
    // Without assertions, the loader dereferences a null pointer instead, and prints nothing.
    let message = (ld_so.asserts || is_unread).then(|| message::ORPHAN_ASSERTION.into());
    let fatal = loaded.is_none();
    let kind = ImageProblemKind::OrphanedNeed {
        need: need.clone(),
        loaded,
        search: walk.find_library(Some(client), &need.file).tried,
    };
    walk.add_problem(client, kind, fatal, message);
}

/// The release from `--glibc`, if it overrides the versions in the library that `need` names. It
/// does not for a client that is a system library, which would be replaced along with glibc.
fn chosen_release(walk: &GlibcWalk, client: NodeId, need: &VersionNeed) -> Option<Version> {
    let release = walk.process.glibc?;
    let path = &walk.graph.nodes[client].path;
    let is_system_library = files::is_system(path) && *path != walk.graph.context.subject;
    (policy::is_part_of_glibc(&need.file) && !is_system_library).then_some(release)
}

/// Reports the versions in `need` that `library` lacks. Returns those for [`DecidedVersions`].
fn check_need(
    walk: &mut GlibcWalk,
    client: NodeId,
    need: &VersionNeed,
    library: &Library,
) -> Vec<Name> {
    let elf = library.image.as_deref().and_then(Image::elf);
    let chosen_release = chosen_release(walk, client, need);
    let definitions = elf.iter().flat_map(|elf| &elf.version_definitions);
    let defined: HashSet<&Name> = definitions.map(|version| &version.name).collect();
    // `by_release` is set if a version is missing from the chosen release, as opposed to the file.
    let (mut missing, mut decided, mut by_release) = (Vec::new(), Vec::new(), None);
    for version in &need.versions {
        let name = &version.name;
        let is_in_release =
            chosen_release.and_then(|release| Some(policy::release_of(name)? <= release));
        match is_in_release {
            // These two count as present, although no file here defines them.
            Some(true) if !defined.contains(name) => decided.push(name.clone()),
            None if elf.is_none() => decided.push(name.clone()),
            Some(false) if !version.weak => {
                by_release = chosen_release;
                missing.push(name.clone());
                decided.push(name.clone());
            }
            None if !version.weak && !defined.contains(name) => {
                missing.push(name.clone());
                // If the library has no versions at all, glibc warns and looks up the symbols.
                if !defined.is_empty() {
                    decided.push(name.clone());
                }
            }
            _ => {}
        }
    }
    if !missing.is_empty() {
        let present = elf.iter().flat_map(|elf| elf.defined_versions());
        let present =
            present.filter(|name| by_release.is_none() || policy::release_of(name) <= by_release);
        let versions = MissingVersions {
            file: need.file.clone(),
            library: library.path.clone(),
            missing,
            present: present.cloned().collect(),
            by_release,
        };
        report_missing(walk, client, versions, elf);
    }
    decided
}

/// `elf` has the library's headers, unless it is assumed.
fn report_missing(
    walk: &mut GlibcWalk,
    client: NodeId,
    versions: MissingVersions,
    elf: Option<&Elf>,
) {
    let is_versioned =
        versions.by_release.is_some() || elf.is_some_and(|elf| !elf.version_definitions.is_empty());
    let fails_assertion = walk.state.glibc.ld_so.asserts_symbol_versions
        && elf.is_some_and(|elf| !elf.has_symbol_versions);
    let opened = match walk.state.by_requested_name.get(&versions.file) {
        Some(&node) => files::opened_as(&walk.graph, node),
        None => &versions.library,
    };
    let message = if is_versioned {
        message::missing_version(&walk.graph, client, opened, Some(&versions.missing[0]))
    } else if fails_assertion {
        message::UNVERSIONED_ASSERTION.into()
    } else {
        message::missing_version(&walk.graph, client, opened, None)
    };
    let kind = ImageProblemKind::MissingVersions(versions);
    walk.add_problem(client, kind, is_versioned || fails_assertion, Some(message));
}
