//! What the loader checks besides finding the files: the alignment of segments, and symbol versions.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::walk::Walk;
use super::{message, policy};
use crate::loader::elf::files;
use crate::model::elf::{
    Elf, Misalignment, MissingVersions, Objection, ObjectionKind, VersionNeed,
};
use crate::model::{Image, Name, NodeId};

/// The needs, as client, file and version, whose symbols are not to be looked up: their fate is settled here.
pub type Explained = HashSet<(NodeId, Name, Name)>;

pub fn check(walk: &mut Walk, nodes: Range<NodeId>) -> Explained {
    let mut explained = Explained::default();
    for node in nodes {
        let Some(image) = walk.graph.nodes[node].image.clone() else {
            continue;
        };
        let Some(elf) = image.elf() else { continue };
        let fault = alignment(walk, node, elf);
        walk.graph.objections.extend(fault);
        let edges = walk.graph.edges_of(node).iter();
        let failed: HashSet<Name> = edges
            .filter(|e| e.failed())
            .map(|edge| edge.dependency.name.clone())
            .collect();
        let linked: HashSet<&Name> = image
            .dependencies
            .iter()
            .map(|dependency| &dependency.name)
            .collect();
        for need in &elf.version_needs {
            let library = library_for(walk, &need.file);
            // Every process has its loader, so that need be named by no one.
            let is_named = linked.contains(&need.file) || policy::is_loader_name(&need.file);
            if !failed.contains(&need.file) && (!is_named || library.is_none()) {
                let fault = orphan(
                    walk,
                    node,
                    need,
                    library.as_ref().map(|(path, _)| path.clone()),
                );
                walk.graph.objections.push(fault);
            }
            let settled = match &library {
                Some((path, image)) => versions(
                    walk,
                    node,
                    need,
                    path,
                    image.as_ref().and_then(|image| image.elf()),
                ),
                None => need
                    .versions
                    .iter()
                    .map(|version| version.name.clone())
                    .collect(),
            };
            explained.extend(
                settled
                    .into_iter()
                    .map(|version| (node, need.file.clone(), version)),
            );
        }
    }
    explained
}

fn alignment(walk: &Walk, node: NodeId, elf: &Elf) -> Option<Objection> {
    // The kernel maps the executable, and it looks at pages alone.
    let by_kernel = walk.graph.context.executable == Some(node);
    let faults = elf
        .segments
        .iter()
        .filter_map(|segment| Some((*segment, Misalignment::of(segment)?)));
    let mut faults: Vec<_> = faults
        .filter(|(_, how)| !by_kernel || *how == Misalignment::WithinPage)
        .collect();
    faults.sort_by_key(|(_, how)| *how);
    let (_, worst) = *faults.first()?;
    let is_strict = walk.search.glibc.checks_p_align;
    let fatal = is_strict || worst == Misalignment::WithinPage;
    let loader_message =
        (!by_kernel).then(|| message::misaligned(&walk.graph, node, &faults, is_strict || !fatal));
    Some(Objection {
        image: node,
        kind: ObjectionKind::Misaligned {
            segments: faults,
            last_strict_release: policy::LAST_TO_CHECK_P_ALIGN,
        },
        fatal,
        loader_message,
    })
}

/// The real path and the image of what answers to a version need's file name.
fn library_for(walk: &Walk, file: &Name) -> Option<(Name, Option<Arc<Image>>)> {
    let node = walk.names.get(file).map(|&node| &walk.graph.nodes[node]);
    let loaded = node.map(|node| (node.path.clone(), node.image.clone()));
    let resident = || {
        walk.resident(file)
            .map(|resident| (resident.file.path.clone(), Some(resident.image.clone())))
    };
    let is_assumed = walk.search.glibc.loader.is_none()
        && (policy::is_loader_name(file) || *file == policy::LIBC);
    loaded
        .or_else(resident)
        .or_else(|| is_assumed.then(|| (file.clone(), None)))
}

fn orphan(walk: &mut Walk, node: NodeId, need: &VersionNeed, loaded: Option<Name>) -> Objection {
    let search = walk.look_for(Some(node), &need.file).tried;
    let glibc = walk.search.glibc;
    let loader_message =
        message::orphaned_need(glibc.built.asserts || glibc.built.checks_p_align.is_none());
    let (fatal, need) = (loaded.is_none(), need.clone());
    Objection {
        image: node,
        kind: ObjectionKind::OrphanedNeed {
            need,
            loaded,
            search,
        },
        fatal,
        loader_message,
    }
}

/// Records the versions that `library` lacks. Returns those that are settled, one way or the other.
fn versions(
    walk: &mut Walk,
    node: NodeId,
    need: &VersionNeed,
    library: &Name,
    elf: Option<&Elf>,
) -> Vec<Name> {
    // When a release is named, it stands in for the target's glibc. The rest of the system would change with it.
    let client = &walk.graph.nodes[node].path;
    let is_replaced_too = files::is_system(client) && *client != walk.graph.context.subject;
    let release = walk
        .search
        .process
        .glibc
        .filter(|_| policy::is_part_of_glibc(&need.file) && !is_replaced_too);
    let defined: HashSet<&Name> = elf
        .iter()
        .flat_map(|elf| &elf.version_definitions)
        .map(|v| &v.name)
        .collect();
    let (mut missing, mut settled, mut by_release) = (Vec::new(), Vec::new(), None);
    for version in &need.versions {
        let is_defined = defined.contains(&version.name);
        let in_release = release
            .zip(policy::release_of(&version.name))
            .map(|(release, since)| since <= release);
        let is_there = in_release.unwrap_or(is_defined || elf.is_none());
        if !is_there && !version.weak {
            missing.push(version.name.clone());
            by_release = by_release.or(in_release.and(release));
        }
        // A library with no versions at all is let through, and its symbols are looked up as usual.
        let is_let_through = elf.is_some() && defined.is_empty() && in_release.is_none();
        if !is_let_through && (if is_there { !is_defined } else { !version.weak }) {
            settled.push(version.name.clone());
        }
    }
    if missing.is_empty() {
        return settled;
    }
    let is_versioned = by_release.is_some() || !defined.is_empty();
    let asserts = walk.search.glibc.built.asserts_symbol_versions
        && elf.is_some_and(|elf| !elf.has_symbol_versions);
    let opened = walk
        .names
        .get(&need.file)
        .map_or(library, |&node| files::opened_as(&walk.graph, node));
    let loader_message = Some(match is_versioned {
        true => message::missing_version(&walk.graph, node, opened, Some(&missing[0])),
        false if asserts => message::UNVERSIONED_ASSERTION.into(),
        false => message::missing_version(&walk.graph, node, opened, None),
    });
    let is_in_release =
        |name: &&Name| by_release.is_none_or(|release| policy::release_of(name) <= Some(release));
    let present = elf
        .iter()
        .flat_map(|elf| elf.defined_versions())
        .filter(is_in_release)
        .cloned()
        .collect();
    let kind = ObjectionKind::MissingVersions(MissingVersions {
        file: need.file.clone(),
        library: library.clone(),
        missing,
        present,
        by_release,
    });
    walk.graph.objections.push(Objection {
        image: node,
        kind,
        fatal: is_versioned || asserts,
        loader_message,
    });
    settled
}
