//! Chooses where to put an rpath to `dir`, the directory of a missing library: in which image, and
//! in place of which existing rpath. Replacing one needs less header padding than adding one.
//!
//! The *client* is the image that needs the library, and an rpath's *owner* is the image that
//! contains it. A misspelled rpath's *intended directory* is the one that its author meant. The
//! *best* match is the file on the target that most resembles the library.

use std::cmp::Reverse;

use super::evidence::MissingLibrary;
use crate::diagnose::rpaths::{ResolvedRpath, RpathPurpose};
use crate::loader::Anchor;
use crate::model::{Edge, Name, NodeId, Rule};
use crate::package::managers;

/// How many images are considered for a new rpath.
const MAX_RPATH_OWNERS: usize = 4;

/// Returns the images in which an rpath to `dir` would apply to the client, best first.
pub fn rpath_owners(missing: &MissingLibrary, dir: &Name) -> Vec<NodeId> {
    let (sim, client) = (missing.sim, missing.client);
    let mut owners = vec![client];
    for id in sim.graph.rpath_chain(client).skip(1) {
        let has_rpaths = !sim.graph.nodes[id].rpaths().is_empty();
        if (has_rpaths || sim.loader.constants().inherits_new_rpath)
            && sim.loader.rpaths_apply_to(sim.graph, id, client)
            && !is_unnamed_host(missing, id)
        {
            owners.push(id);
        }
    }
    // Prefer the files that the user named, and the client if it has a wrong rpath of its own.
    let is_client_wrong = replaceable_rpath(missing, client, dir).is_some();
    owners.sort_by_key(|&id| !(sim.is_named(sim.path(id)) || (id == client && is_client_wrong)));
    owners.truncate(MAX_RPATH_OWNERS);
    owners
}

/// Returns the rpath of `owner` that is safe to replace and was most likely meant to name `dir`.
pub fn replaceable_rpath<'m>(
    missing: &'m MissingLibrary,
    owner: NodeId,
    dir: &Name,
) -> Option<&'m ResolvedRpath<'m>> {
    let real_dir = missing.sim.real_dir(dir);
    let replaceable = missing.rpaths.iter().copied().filter(|rpath| {
        rpath.owner == owner && is_unused(missing, rpath) && !may_be_used_later(missing, rpath, dir)
    });
    replaceable.min_by_key(|rpath| {
        // Prefer an rpath that was meant for `dir`, and then the one that looks most like it.
        let is_meant = missing.intended_dir(rpath).as_deref() == real_dir.as_ref();
        let parts = rpath.entry.components();
        let shared = parts.filter(|part| dir.components().any(|other| other == *part));
        (!is_meant, Reverse(shared.count()))
    })
}

/// Whether nothing can be relying on an rpath.
fn is_unused(missing: &MissingLibrary, rpath: &ResolvedRpath) -> bool {
    // A misspelled rpath that was meant for other libraries is needed to repair those.
    if missing.intended_dir(rpath).is_some() && !missing.was_meant_for_best(rpath) {
        return false;
    }
    // An rpath to an existing directory may be there for a later `dlopen`.
    if rpath.dir.is_some() && !rpath.is_relative {
        return false;
    }
    // An `@executable_path` rpath in a library may work under another host.
    let loader = missing.sim.loader;
    let depends_on_host = matches!(loader.anchor(rpath.entry), Anchor::ExecutableDir(_))
        && !missing.sim.is_executable(rpath.owner);
    !depends_on_host && !loader.is_system(rpath.entry)
}

/// Whether an rpath must stay, because a package manager or an app's build may still fill its
/// directory. It can go if `dir` serves the same purpose, and has every missing library that was
/// searched for through the rpath: `/opt/homebrew/lib` in place of `/usr/local/lib`, for example.
fn may_be_used_later(missing: &MissingLibrary, rpath: &ResolvedRpath, dir: &Name) -> bool {
    let has_same_purpose = match &rpath.purpose {
        Some(RpathPurpose::EmbeddedIn(app)) => dir.is_under(app),
        Some(RpathPurpose::PackageManager) => managers::is_shared_prefix(dir),
        None => return false,
    };
    let mut edges = missing.sim.graph.edges.iter();
    !has_same_purpose || edges.any(|edge| would_stay_missing(missing, edge, rpath, dir))
}

/// Whether `edge` failed after a search through `rpath`, and its library is not in `dir` either.
fn would_stay_missing(
    missing: &MissingLibrary,
    edge: &Edge,
    rpath: &ResolvedRpath,
    dir: &Name,
) -> bool {
    let name = &edge.dependency.name;
    let tail = missing.sim.loader.rpath_relative_path(name).unwrap_or(name);
    edge.failed()
        && edge.tried.iter().any(|attempt| match &attempt.rule {
            Rule::Rpath { owner, entry } => entry == rpath.entry || *owner == rpath.owner,
            _ => false,
        })
        && missing.sim.file(&dir.join(tail)).is_none()
}

/// Whether `image` is a host executable that the user did not name, and so is not theirs to edit.
pub fn is_unnamed_host(missing: &MissingLibrary, image: NodeId) -> bool {
    missing.sim.is_executable(image) && !missing.sim.is_named(missing.sim.path(image))
}
