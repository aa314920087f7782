//! The checks that glibc makes on the images that it has found: the alignment of their segments,
//! and the symbol versions that they require.
//!
//! Each `DT_VERNEED` record, a [`VersionNeed`], names a library file and the versions required from
//! it. A record is *orphaned* if no `DT_NEEDED` entry of the image loads a library by that name.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::walk::GlibcWalk;
use super::{message, policy};
use crate::loader::elf::files;
use crate::model::elf::{Elf, ImageProblemKind, Misalignment, MissingVersions, VersionNeed};
use crate::model::{Image, Name, NodeId};

/// Required versions, as (client, library name, version), whose symbols must not be looked up. Each
/// is either reported as missing already, or assumed to exist in a library that cannot be
/// inspected.
pub type DecidedVersions = HashSet<(NodeId, Name, Name)>;

pub fn check(walk: &mut GlibcWalk, nodes: Range<NodeId>) -> DecidedVersions {
    let mut decided = DecidedVersions::default();
    for node in nodes {
        let Some(image) = walk.graph.nodes[node].image.clone() else {
            continue;
        };
        let Some(elf) = image.elf() else { continue };
        check_alignment(walk, node, elf);
        let edges = walk.graph.edges_of(node);
        let failed = edges.iter().filter(|edge| edge.failed());
        let failed: HashSet<Name> = failed.map(|edge| edge.dependency.name.clone()).collect();
        let needed: HashSet<&Name> = image.dependencies.iter().map(|entry| &entry.name).collect();
        for need in &elf.version_needs {
            let library = loaded_library(walk, &need.file);
            // The loader is in every process, so it needs no `DT_NEEDED` entry.
            let is_needed = needed.contains(&need.file) || policy::is_loader_name(&need.file);
            if !failed.contains(&need.file) && (!is_needed || library.is_none()) {
                let path = library.as_ref().map(|(path, _)| path.clone());
                report_orphan(walk, node, need, path);
            }
            let versions = match &library {
                Some((path, image)) => {
                    let elf = image.as_ref().and_then(|image| image.elf());
                    check_versions(walk, node, need, path, elf)
                }
                None => need.versions.iter().map(|each| each.name.clone()).collect(),
            };
            for version in versions {
                decided.insert((node, need.file.clone(), version));
            }
        }
    }
    decided
}

fn check_alignment(walk: &mut GlibcWalk, node: NodeId, elf: &Elf) {
    // The executable is mapped by the kernel, which requires only page alignment.
    let by_kernel = walk.graph.context.executable == Some(node);
    let mut segments: Vec<_> = elf
        .segments
        .iter()
        .filter_map(|segment| Some((*segment, Misalignment::of(segment)?)))
        .filter(|(_, problem)| !by_kernel || *problem == Misalignment::WithinPage)
        .collect();
    // The worst misalignment sorts first.
    segments.sort_by_key(|(_, problem)| *problem);
    let Some(&(_, worst)) = segments.first() else {
        return;
    };
    let is_strict = walk.state.glibc.checks_p_align;
    let fatal = is_strict || worst == Misalignment::WithinPage;
    // If this glibc accepts the file, show what a strict one would print.
    let message = (!by_kernel)
        .then(|| message::misaligned(&walk.graph, node, &segments, is_strict || !fatal));
    let kind = ImageProblemKind::Misaligned {
        segments,
        last_strict_release: policy::LAST_TO_CHECK_P_ALIGN,
    };
    walk.add_problem(node, kind, fatal, message);
}

/// The real path and the image of the library that a [`VersionNeed`]'s file name refers to. An
/// assumed library has no image.
fn loaded_library(walk: &GlibcWalk, file: &Name) -> Option<(Name, Option<Arc<Image>>)> {
    if let Some(&node) = walk.state.by_requested_name.get(file) {
        let node = &walk.graph.nodes[node];
        return Some((node.path.clone(), node.image.clone()));
    }
    if let Some(resident) = walk.resident(file) {
        return Some((resident.file.path.clone(), Some(resident.image.clone())));
    }
    let is_assumed = walk.state.glibc.loader.is_none()
        && (policy::is_loader_name(file) || *file == policy::LIBC);
    is_assumed.then(|| (file.clone(), None))
}

/// `loaded` is the library's path if another image has loaded it, which makes the orphan harmless.
fn report_orphan(walk: &mut GlibcWalk, node: NodeId, need: &VersionNeed, loaded: Option<Name>) {
    let ld_so = &walk.state.glibc.ld_so;
    // A loader whose file could not be read, so that `checks_p_align` is `None`, is assumed to have
    // assertions.
    let message = message::orphaned_need(ld_so.asserts || ld_so.checks_p_align.is_none());
    let fatal = loaded.is_none();
    let kind = ImageProblemKind::OrphanedNeed {
        need: need.clone(),
        loaded,
        search: walk.find_library(Some(node), &need.file).tried,
    };
    walk.add_problem(node, kind, fatal, message);
}

/// Reports the versions in `need` that are missing from `library`, whose headers are `elf` unless
/// it is assumed. Returns the versions that belong in [`DecidedVersions`].
fn check_versions(
    walk: &mut GlibcWalk,
    node: NodeId,
    need: &VersionNeed,
    library: &Name,
    elf: Option<&Elf>,
) -> Vec<Name> {
    // A glibc release that the user has chosen overrides the versions in the target's glibc. That
    // does not apply to the system's other libraries, which would be replaced along with glibc.
    let client = &walk.graph.nodes[node].path;
    let is_system_client = files::is_system(client) && *client != walk.graph.context.subject;
    let chosen_release = match walk.process.glibc {
        Some(release) if policy::is_part_of_glibc(&need.file) && !is_system_client => Some(release),
        _ => None,
    };
    let definitions = elf.iter().flat_map(|elf| &elf.version_definitions);
    let defined: HashSet<&Name> = definitions.map(|version| &version.name).collect();
    // `by_release` is set if a version is missing from the chosen release, as opposed to the file.
    let (mut missing, mut decided, mut by_release) = (Vec::new(), Vec::new(), None);
    for version in &need.versions {
        let is_defined = defined.contains(&version.name);
        let is_in_release = chosen_release
            .zip(policy::release_of(&version.name))
            .map(|(release, introduced)| introduced <= release);
        let exists = is_in_release.unwrap_or(is_defined || elf.is_none());
        let is_missing = !exists && !version.weak;
        if is_missing {
            missing.push(version.name.clone());
            if is_in_release.is_some() {
                by_release = chosen_release;
            }
        }
        // glibc only warns if the library has no versions at all, and looks the symbols up as
        // usual.
        let is_unversioned = elf.is_some() && defined.is_empty() && is_in_release.is_none();
        // Skip the symbols of a version that is reported as missing, or that counts as present
        // although no file here defines it.
        if !is_unversioned && (is_missing || (exists && !is_defined)) {
            decided.push(version.name.clone());
        }
    }
    if missing.is_empty() {
        return decided;
    }

    let is_versioned = by_release.is_some() || !defined.is_empty();
    let fails_assertion = walk.state.glibc.ld_so.asserts_symbol_versions
        && elf.is_some_and(|elf| !elf.has_symbol_versions);
    let opened = match walk.state.by_requested_name.get(&need.file) {
        Some(&node) => files::opened_as(&walk.graph, node),
        None => library,
    };
    let message = if is_versioned {
        message::missing_version(&walk.graph, node, opened, Some(&missing[0]))
    } else if fails_assertion {
        message::UNVERSIONED_ASSERTION.into()
    } else {
        message::missing_version(&walk.graph, node, opened, None)
    };
    let present = elf
        .iter()
        .flat_map(|elf| elf.defined_versions())
        .filter(|name| by_release.is_none() || policy::release_of(name) <= by_release);
    let kind = ImageProblemKind::MissingVersions(MissingVersions {
        file: need.file.clone(),
        library: library.clone(),
        missing,
        present: present.cloned().collect(),
        by_release,
    });
    walk.add_problem(node, kind, is_versioned || fails_assertion, Some(message));
    decided
}
