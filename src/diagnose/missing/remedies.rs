//! The changes that might lead the loader to a library, smallest and safest first.

use std::cmp::Reverse;

use super::evidence::{Missing, link_remains};
use crate::diagnose::locate::{self, Likeness, Match};
use crate::diagnose::rpaths::{Rpath, RpathPurpose};
use crate::loader::Anchor;
use crate::model::{Absences, Change, Edge, Edit, Name, NodeId, Outcome, Remedy, Rule};
use crate::package::{dirs, managers};

/// A second choice serves when the first turns out to need something that is not there.
const MAX_LIBRARIES: usize = 3;
const MAX_RPATH_OWNERS: usize = 4;
/// In one stretch of a long run path.
const MAX_PLACES_FOR_LINK: usize = 32;

/// Changes that are made together.
type Changes = Vec<Change>;

pub fn remedies(missing: &Missing) -> Vec<Remedy> {
    let sim = missing.sim;
    // The name is in the program's code, where no edit reaches.
    if missing.is_opened_by_name() {
        return Vec::new();
    }
    // An edit would pin the client to a version that the next upgrade removes.
    if let (Some((path, keg)), Some(best)) = (missing.lost_keg_link(), missing.best()) {
        let end = if path == *missing.name() {
            &best.path
        } else {
            &keg
        };
        return vec![Remedy {
            changes: vec![Change::Link {
                target: end.relative_to(&path.parent()),
                path,
            }],
            library: Some(best.path.clone()),
            rivals: locate::rivals(sim.target(), &missing.matches),
        }];
    }
    let repeated = missing
        .refusals()
        .filter(|attempt| matches!(attempt.outcome, Outcome::DuplicateRpath(_)));
    let repeated = repeated
        .filter_map(|attempt| sim.file(&attempt.path))
        .take(1);
    let mut remedies: Vec<Remedy> = repeated
        .map(|file| Remedy::edit(&file.path, Edit::DropRepeatedRpaths))
        .collect();
    if let Some(home) = missing
        .system_home()
        .filter(|home| home.is_same_library && missing.refusals().next().is_none())
    {
        remedies.push(Remedy::edit(
            sim.path(missing.client),
            Edit::AddRpath(home.dir),
        ));
    }
    let rivals = locate::rivals(sim.target(), &missing.matches);
    let fitting = missing
        .matches
        .iter()
        .filter(|found| found.fits() && missing.will_be_there(&found.path));
    for library in fitting.take(if rivals.is_empty() { MAX_LIBRARIES } else { 1 }) {
        for changes in ways_to(missing, library) {
            remedies.push(Remedy {
                changes,
                library: Some(library.path.clone()),
                rivals: rivals.clone(),
            });
        }
    }
    remedies
}

fn ways_to(missing: &Missing, library: &Match) -> Vec<Changes> {
    let mut ways = Vec::from_iter(restored_link(missing, library));
    if let Some(dir) = dir_for_rpath(missing, library) {
        ways.extend(through_rpaths(missing, &dir));
    }
    ways.extend(by_renaming(missing, library));
    ways.extend(by_linking(missing, library));
    ways.extend(in_place_of_rpath(missing, library));
    ways.retain(|way| way.iter().all(|change| can_be_written(missing, change)));
    ways
}

fn can_be_written(missing: &Missing, change: &Change) -> bool {
    let (new, is_rpath) = match change {
        Change::Edit {
            edit: Edit::AddRpath(new) | Edit::ChangeRpath { new, .. },
            ..
        } => (new, true),
        Change::Edit {
            edit: Edit::ChangeDependency { new, .. },
            ..
        } => (new, false),
        _ => return true,
    };
    // A device installs an app in a directory of its own choosing.
    let is_lost_on_device = missing.is_for_device() && new.is_absolute();
    !is_lost_on_device && (!is_rpath || missing.sim.loader.can_be_rpath(new))
}

fn edit(missing: &Missing, image: NodeId, edit: Edit) -> Change {
    Change::Edit {
        file: missing.sim.path(image).clone(),
        edit,
    }
}

/// The ways in which `image` could name `path`, the more lasting first.
fn spellings(missing: &Missing, image: NodeId, path: &Name) -> Vec<Name> {
    let (sim, own_path) = (missing.sim, missing.sim.path(image));
    let relative = sim.loader.relative_spelling(&own_path.parent(), path);
    let is_forbidden = sim.graph.forbids_origin() && sim.graph.context.executable == Some(image);
    let is_managed =
        managers::manager_of(path).is_some() && managers::manager_of(own_path).is_none();
    if sim.process.confined_to.is_some() && sim.scope.holds(path) {
        // The tree is going to be moved.
        vec![relative]
    } else if !is_forbidden && !is_managed && dirs::dir_in_one_tree(sim.target(), own_path, path) {
        vec![relative, path.clone()]
    } else {
        vec![path.clone(), relative]
    }
}

fn restored_link(missing: &Missing, library: &Match) -> Option<Changes> {
    let (_, path) = missing
        .lost_link()
        .filter(|(best, _)| best.path == library.path)?;
    let real = missing
        .sim
        .real_dir(&library.path.parent())?
        .join(library.path.leaf());
    let is_free = missing.sim.target().entry(&path).is_err();
    let is_remains = missing.refusals().next().and_then(link_remains).is_some();
    (is_free || is_remains).then(|| {
        vec![Change::Link {
            target: real.relative_to(&path.parent()),
            path,
        }]
    })
}

/// The directory that an rpath would have to name for the loader to reach `library` by the name as it is.
fn dir_for_rpath(missing: &Missing, library: &Match) -> Option<Name> {
    let tail = missing
        .rpath_tail()
        .filter(|_| library.likeness == Likeness::SameName)?;
    let dir = library
        .path
        .ancestors()
        .nth(Name::new(tail).components().count().checked_sub(1)?)?;
    (missing.sim.file(&dir.join(tail))?.id == library.file.id).then_some(dir)
}

/// Whether an image is the program that opens the subject. It is somebody else's, unless the user named it too.
fn is_foreign_host(missing: &Missing, image: NodeId) -> bool {
    missing.sim.graph.context.executable == Some(image)
        && !missing.sim.is_named(missing.sim.path(image))
}

fn through_rpaths(missing: &Missing, dir: &Name) -> Vec<Changes> {
    let (sim, client) = (missing.sim, missing.client);
    let real = sim.real_dir(dir);
    let lenders = sim.graph.rpath_chain(client).skip(1).filter(|&id| {
        let would_lend =
            sim.loader.constants().inherits_new_rpath || !sim.graph.nodes[id].rpaths().is_empty();
        would_lend
            && sim.loader.rpaths_apply_to(sim.graph, id, client)
            && !is_foreign_host(missing, id)
    });
    let mut owners: Vec<NodeId> = std::iter::once(client).chain(lenders).collect();
    // The fault lies in the client if it has a wrong rpath of its own. Otherwise a file that was named comes first.
    let client_has_wrong_one = wrong_rpath(missing, client, dir).is_some();
    owners.sort_by_key(|&id| !(sim.is_named(sim.path(id)) || id == client && client_has_wrong_one));
    let mut ways = Vec::new();
    for owner in owners.into_iter().take(MAX_RPATH_OWNERS) {
        let wrong = wrong_rpath(missing, owner, dir);
        let respelled = wrong
            .filter(|rpath| missing.meant_by(rpath) == real && !rpath.entry.contains(&b':'))
            .and_then(|rpath| sim.loader.respell(rpath.entry));
        for new in respelled
            .map(|(_, entry)| entry)
            .into_iter()
            .chain(spellings(missing, owner, dir))
        {
            if let Some(wrong) = wrong {
                ways.push(vec![edit(
                    missing,
                    owner,
                    Edit::ChangeRpath {
                        old: wrong.entry.clone(),
                        new: new.clone(),
                    },
                )]);
            }
            ways.push(vec![edit(missing, owner, Edit::AddRpath(new))]);
        }
    }
    ways
}

/// The rpath of `owner` that was most likely meant to name `dir`, and can be changed to.
fn wrong_rpath<'m>(missing: &'m Missing, owner: NodeId, dir: &Name) -> Option<&'m Rpath<'m>> {
    let real = missing.sim.real_dir(dir);
    let own = missing
        .rpaths
        .iter()
        .copied()
        .filter(|rpath| rpath.owner == owner);
    let useless =
        own.filter(|rpath| is_useless(missing, rpath) && !may_yet_serve(missing, rpath, dir));
    useless.min_by_key(|rpath| {
        (
            missing.meant_by(rpath) != real,
            Reverse(shared_components(rpath.entry, dir)),
        )
    })
}

fn shared_components(entry: &Name, dir: &Name) -> usize {
    entry
        .components()
        .filter(|part| dir.components().any(|other| other == *part))
        .count()
}

/// An rpath that nothing can be relying on. One that leads to a real directory may serve a later `dlopen`, and one that
/// starts at the executable may serve under another host.
fn is_useless(missing: &Missing, rpath: &Rpath) -> bool {
    // A misspelt rpath that leads to other libraries is needed for those.
    let is_meant = rpath.meant.is_some() || rpath.is_list && missing.meant_by(rpath).is_some();
    if is_meant && !missing.was_meant_for_best(rpath) || rpath.dir.is_some() && !rpath.is_relative {
        return false;
    }
    let loader = missing.sim.loader;
    let depends_on_host = matches!(loader.anchor(rpath.entry), Anchor::ExecutablesDir(_))
        && missing.sim.graph.context.executable != Some(rpath.owner);
    !depends_on_host && !loader.is_system(rpath.entry)
}

/// An rpath to where a package manager would install the library, or where an app would embed it, is not wrong for
/// being empty now. It gives way only to another of its kind, and not while another library is still missing.
fn may_yet_serve(missing: &Missing, rpath: &Rpath, dir: &Name) -> bool {
    let is_of_its_kind = match &rpath.purpose {
        Some(RpathPurpose::EmbeddedIn(app)) => dir.is_under(app),
        Some(RpathPurpose::PackageManager) => managers::is_shared_prefix(dir),
        None => return false,
    };
    !is_of_its_kind
        || missing
            .sim
            .graph
            .edges
            .iter()
            .any(|edge| would_stay_missing(missing, edge, rpath, dir))
}

/// Whether an edge was searched for through `rpath`, and `dir` has no library for it either.
fn would_stay_missing(missing: &Missing, edge: &Edge, rpath: &Rpath, dir: &Name) -> bool {
    let name = &edge.dependency.name;
    let tail = missing.sim.loader.rpath_tail(name).unwrap_or(name);
    edge.failed()
        && edge
            .tried
            .iter()
            .any(|attempt| matches!(&attempt.rule, Rule::Rpath { owner, entry } if entry == rpath.entry || *owner == rpath.owner))
        && missing.sim.file(&dir.join(tail)).is_none()
}

fn by_renaming(missing: &Missing, library: &Match) -> Vec<Changes> {
    let (sim, client) = (missing.sim, missing.client);
    let tail = sim.loader.search_tail(&library.path);
    let dir = library.path.before(&tail).unwrap_or_default();
    let searched = sim.loader.searched_name(&tail);
    // Each is a new name, and perhaps the rpath that it needs.
    let mut renamings: Vec<(Name, Option<Name>)> = Vec::new();
    if is_in_reach(missing, &dir) {
        renamings.push((searched.clone(), None));
    }
    if sim.loader.constants().links_by_path {
        renamings.extend(
            spellings(missing, client, &library.path)
                .into_iter()
                .map(|path| (path, None)),
        );
    }
    // One rpath can take less room than the long names that it replaces.
    renamings.extend(
        spellings(missing, client, &dir)
            .into_iter()
            .map(|rpath| (searched.clone(), Some(rpath))),
    );
    let ways = renamings
        .into_iter()
        .filter(|(new, _)| new != missing.name())
        .map(|(new, rpath)| {
            let edits = std::iter::once(Edit::ChangeDependency {
                old: missing.name().clone(),
                new,
            })
            .chain(rpath.map(Edit::AddRpath));
            edits.map(|one| edit(missing, client, one)).collect()
        });
    ways.collect()
}

/// A direct path takes less room in a header than a searched name and its rpath, as Bazel writes them.
fn in_place_of_rpath(missing: &Missing, library: &Match) -> Option<Changes> {
    let client = missing.client;
    let dir =
        dir_for_rpath(missing, library).filter(|_| missing.sim.loader.constants().links_by_path)?;
    let wrong = wrong_rpath(missing, client, &dir)
        .filter(|rpath| missing.was_meant_for_best(rpath) && !rpath.is_list)?;
    let new = spellings(missing, client, &library.path).swap_remove(0);
    let edits = [
        Edit::ChangeDependency {
            old: missing.name().clone(),
            new,
        },
        Edit::DeleteRpath(wrong.entry.clone()),
    ];
    Some(edits.map(|one| edit(missing, client, one)).into())
}

/// Whether the client's search already takes in a directory.
fn is_in_reach(missing: &Missing, dir: &Name) -> bool {
    let sim = missing.sim;
    let Some(real) = sim.real_dir(dir) else {
        return false;
    };
    let leads_there = |rpath: &&Rpath| {
        rpath.dir.as_ref() == Some(&real) && !is_foreign_host(missing, rpath.owner)
    };
    missing.rpath_tail().is_some() && missing.tried_dirs.contains(&real)
        || missing.all_rpaths.iter().any(leads_there)
}

/// A link needs no room in any header. It goes where the loader already looks, inside the client's own tree.
fn by_linking(missing: &Missing, library: &Match) -> Option<Changes> {
    let (target, client) = (missing.sim.target(), missing.sim.path(missing.client));
    let passed = |absences: &Absences| {
        let dirs = absences
            .dirs()
            .iter()
            .filter(|dir| dir.prefix.is_absolute() && !absences.tail.contains(&b'/'));
        Vec::from_iter(
            dirs.filter_map(|dir| Some(dir.real.as_ref()?.join(&absences.tail)))
                .take(MAX_PLACES_FOR_LINK),
        )
    };
    let mut places = missing.edge.tried.iter().flat_map(|attempt| {
        let is_vacant = attempt.outcome == Outcome::Absent && attempt.path.is_absolute();
        let dir = is_vacant
            .then(|| target.dir(&attempt.path.parent()))
            .flatten();
        let earlier = attempt.after.as_deref().map(passed).unwrap_or_default();
        earlier
            .into_iter()
            .chain(dir.map(|dir| dir.join(attempt.path.leaf())))
    });
    let path = places.find(|path| {
        dirs::in_one_tree(target, client, path)
            && !dirs::holds_unrelated_things(&path.parent().parent())
    })?;
    let is_inside = dirs::in_one_tree(target, client, &library.path);
    let link = if is_inside {
        library.path.relative_to(&path.parent())
    } else {
        library.path.clone()
    };
    Some(vec![Change::Link { path, target: link }])
}
