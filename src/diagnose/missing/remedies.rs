//! Proposes the changes that might lead the loader to a missing library.
//!
//! For each of the best few files that could be the library, the remedies are, smallest and safest
//! first:
//!
//! 1. Restore a lost symlink.
//! 2. Correct an rpath or add one, in the client or in an image whose rpaths it inherits.
//! 3. Change the dependency's name, with a new rpath if that name needs one.
//! 4. Create a symlink in a directory that the loader already searches.
//! 5. Replace both the name and its misspelled rpath with a direct path.
//!
//! Nothing is verified here. `repair` tries the remedies in order and keeps the first that works.
//! The later ones matter when a header has too little padding for the earlier ones.
//!
//! The *client* is the image that needs the library, and an rpath's *owner* is the image that
//! contains it. A *tail* is what the loader appends to each rpath: `libz.dylib` for
//! `@rpath/libz.dylib`. A misspelled rpath's *intended directory* is the one that its author meant.

use super::evidence::{LostKegLink, MissingLibrary, link_remains};
use super::rpath_choice::{is_unnamed_host, replaceable_rpath, rpath_owners};
use crate::diagnose::locate::{self, Match, NameMatch};
use crate::model::{Attempt, Change, Edit, Name, NodeId, Outcome, Remedy, Runtime};
use crate::package::{bazel, dirs, managers};

/// How many matches get remedies. The best one may turn out to have a missing dependency itself.
const MAX_LIBRARIES: usize = 3;
/// How many consecutive directories of a long rpath list are considered for a new symlink.
const MAX_DIRS_FOR_LINK: usize = 32;

/// The changes of one remedy, which are made together.
type Changes = Vec<Change>;

/// Returns the remedies to try, best first.
pub fn remedies(missing: &MissingLibrary) -> Vec<Remedy> {
    let sim = missing.sim;
    // The name is a string in the program's code, which cannot be edited.
    if missing.is_dlopen_of_bare_name() {
        return Vec::new();
    }
    let ties = locate::tied_with_best(sim.target(), &missing.matches);
    // Only restore Homebrew's symlink. An edit would pin the client to a version that the next
    // upgrade removes.
    if let Some(lost) = missing.lost_keg_link()
        && let Some(best) = missing.best_usable()
    {
        return vec![Remedy {
            changes: vec![restore_keg_link(missing, lost, best)],
            library: Some(best.path.clone()),
            alternatives: ties,
        }];
    }

    let mut remedies = Vec::new();
    for attempt in missing.rejections() {
        if let Outcome::DuplicateRpath(_) = attempt.outcome
            && let Some(file) = sim.file(&attempt.path)
        {
            remedies.push(Remedy::edit(&file.path, Edit::DropRepeatedRpaths));
            break;
        }
    }
    // macOS has the library, and only an rpath to its directory is missing.
    if let Some(home) = missing.system_library_dir()
        && home.is_same_library
        && !missing.has_rejection()
    {
        let client = sim.path(missing.client);
        remedies.push(Remedy::edit(client, Edit::AddRpath(home.dir)));
    }
    let fitting = missing
        .matches
        .iter()
        .filter(|found| found.satisfies_client());
    let libraries = fitting.filter(|found| missing.exists_at_run_time(&found.path));
    // With a tie the user has to choose, so only one library gets remedies, and they list the rest.
    for library in libraries.take(if ties.is_empty() { MAX_LIBRARIES } else { 1 }) {
        for changes in changes_to_reach(missing, library) {
            remedies.push(Remedy {
                changes,
                library: Some(library.path.clone()),
                alternatives: ties.clone(),
            });
        }
    }
    remedies
}

/// The link is either the needed file, or a directory such as `opt/FORMULA` above it.
fn restore_keg_link(missing: &MissingLibrary, lost: LostKegLink, library: &Match) -> Change {
    let LostKegLink { link: path, keg } = lost;
    let is_to_file = path == *missing.name();
    let target = if is_to_file { &library.path } else { &keg };
    let target = target.relative_to(&path.parent());
    Change::Link { target, path }
}

/// Returns the alternatives that lead the loader to `library`, in the order of the module's list.
fn changes_to_reach(missing: &MissingLibrary, library: &Match) -> Vec<Changes> {
    let rpath_dir = dir_for_rpath(missing, library);
    let mut options = Vec::from_iter(restore_link(missing, library));
    if let Some(dir) = &rpath_dir {
        options.extend(edit_rpaths(missing, dir));
    }
    options.extend(rename_dependency(missing, library));
    options.extend(add_link(missing, library));
    if let Some(dir) = &rpath_dir {
        options.extend(replace_rpath_with_path(missing, library, dir));
    }
    options.retain(|changes| changes.iter().all(|change| is_allowed(missing, change)));
    options
}

/// Whether the path that `change` writes can work. An absolute path cannot on a device, which
/// installs an app in a directory of its own choosing.
fn is_allowed(missing: &MissingLibrary, change: &Change) -> bool {
    let Change::Edit { edit, .. } = change else {
        // Bazel would never remove the symlink, which would go on hiding a faulty BUILD file.
        return !bazel::is_output(change.path());
    };
    let breaks_on_device = |path: &Name| missing.is_for_device() && path.is_absolute();
    match edit {
        Edit::AddRpath(new) | Edit::ChangeRpath { new, .. } => {
            !breaks_on_device(new) && missing.sim.loader.can_be_rpath(new)
        }
        Edit::ChangeDependency { new, .. } => !breaks_on_device(new),
        _ => true,
    }
}

fn edit_of(missing: &MissingLibrary, image: NodeId, edit: Edit) -> Change {
    let file = missing.sim.path(image).clone();
    Change::Edit { file, edit }
}

/// The change that gives the dependency a `new` name in the client.
fn change_name(missing: &MissingLibrary, new: Name) -> Change {
    let old = missing.name().clone();
    edit_of(missing, missing.client, Edit::ChangeDependency { old, new })
}

/// Returns the forms in which `image` could refer to `path`, relative to itself or absolute. The
/// form that is likelier to keep working comes first.
fn path_forms(missing: &MissingLibrary, image: NodeId, path: &Name) -> Vec<Name> {
    let (sim, image_path) = (missing.sim, missing.sim.path(image));
    let relative = sim.loader.relative_to_origin(&image_path.parent(), path);
    // A restricted program may be denied `$ORIGIN` or `@loader_path`. A package manager's library
    // stays where it is when an unrelated image moves.
    let is_forbidden = sim.graph.forbids_origin() && sim.is_executable(image);
    let is_managed =
        managers::manager_of(path).is_some() && managers::manager_of(image_path).is_none();
    let will_be_moved = sim.process.confined_to.is_some() && sim.scope.is_in_tree(path);
    if will_be_moved {
        vec![relative]
    } else if !is_forbidden
        && !is_managed
        && dirs::dir_moves_together(sim.target(), image_path, path)
    {
        vec![relative, path.clone()]
    } else {
        vec![path.clone(), relative]
    }
}

/// Remedy 1: restores a lost symlink. It may overwrite the remains of the symlink, but no other
/// file.
fn restore_link(missing: &MissingLibrary, library: &Match) -> Option<Changes> {
    let path = missing.lost_link()?;
    if missing.best_usable()?.path != library.path {
        return None;
    }
    let is_vacant = missing.sim.target().entry(&path).is_err();
    if !is_vacant && missing.rejections().next().and_then(link_remains).is_none() {
        return None;
    }
    let dir = missing.sim.real_dir(&library.path.parent())?;
    let target = dir.join(library.path.leaf()).relative_to(&path.parent());
    Some(vec![Change::Link { target, path }])
}

/// Returns the directory that an rpath must name for the unchanged dependency to find `library`.
fn dir_for_rpath(missing: &MissingLibrary, library: &Match) -> Option<Name> {
    if library.name_match != NameMatch::SameName {
        return None;
    }
    let tail = missing.rpath_relative_path()?;
    // Go up one directory for each component of the tail. `ancestors` starts at the parent.
    let levels = Name::new(tail).components().count().checked_sub(1)?;
    let dir = library.path.ancestors().nth(levels)?;
    (missing.sim.file(&dir.join(tail))?.id == library.file.id).then_some(dir)
}

/// Remedy 2: returns the edits that each give some image an rpath to `dir`.
fn edit_rpaths(missing: &MissingLibrary, dir: &Name) -> Vec<Changes> {
    let real_dir = missing.sim.real_dir(dir);
    let mut options = Vec::new();
    for owner in rpath_owners(missing, dir) {
        let replaceable = replaceable_rpath(missing, owner, dir);
        let mut entries = path_forms(missing, owner, dir);
        // If only the token is wrong, the best new entry is the same rpath with the right token.
        if let Some(rpath) = replaceable
            && missing.intended_dir(rpath).as_deref() == real_dir.as_ref()
            && !rpath.entry.contains(&b':')
            && let Some((_, corrected)) = missing.sim.loader.correct_origin_token(rpath.entry)
        {
            entries.insert(0, corrected);
        }
        for new in entries {
            if let Some(rpath) = replaceable {
                let (old, new) = (rpath.entry.clone(), new.clone());
                let replace = Edit::ChangeRpath { old, new };
                options.push(vec![edit_of(missing, owner, replace)]);
            }
            options.push(vec![edit_of(missing, owner, Edit::AddRpath(new))]);
        }
    }
    options
}

/// Remedy 3: returns the ways to rename the dependency so that it resolves to `library`.
fn rename_dependency(missing: &MissingLibrary, library: &Match) -> Vec<Changes> {
    let (sim, client) = (missing.sim, missing.client);
    let tail = sim.loader.leaf_or_framework_path(&library.path);
    let dir = library.path.before(&tail).unwrap_or_default();
    let rpath_name = sim.loader.rpath_name_for(&tail);
    let is_new_name = rpath_name != *missing.name();
    let mut options = Vec::new();
    if is_new_name && is_already_searched(missing, &dir) {
        options.push(vec![change_name(missing, rpath_name.clone())]);
    }
    // A path is a normal install name, but not a normal `DT_NEEDED`.
    if sim.loader.runtime() == Runtime::MacOs {
        for path in path_forms(missing, client, &library.path) {
            if path != *missing.name() {
                options.push(vec![change_name(missing, path)]);
            }
        }
    }
    // One rpath can take less header space than the long names that it replaces.
    if is_new_name {
        for rpath in path_forms(missing, client, &dir) {
            options.push(vec![
                change_name(missing, rpath_name.clone()),
                edit_of(missing, client, Edit::AddRpath(rpath)),
            ]);
        }
    }
    options
}

/// Whether the client's search for an `@rpath` name or a bare soname already includes `dir`.
fn is_already_searched(missing: &MissingLibrary, dir: &Name) -> bool {
    let Some(dir) = missing.sim.real_dir(dir) else {
        return false;
    };
    if missing.rpath_relative_path().is_some() && missing.tried_dirs.contains(&dir) {
        return true;
    }
    let mut rpaths = missing.all_rpaths.iter();
    rpaths.any(|rpath| rpath.dir.as_ref() == Some(&dir) && !is_unnamed_host(missing, rpath.owner))
}

/// Remedy 4: creates a symlink where the loader looks, which needs no header padding. The symlink
/// must be in the same project or installation as the client.
fn add_link(missing: &MissingLibrary, library: &Match) -> Option<Changes> {
    let client = missing.sim.path(missing.client);
    let is_near_client = |path: &Name| dirs::move_together(missing.sim.target(), client, path);
    let tried = missing.edge.tried.iter();
    // Leave alone a directory such as `~/lib`, whose parent is shared by unrelated projects.
    let path = tried
        .flat_map(|attempt| vacant_paths(missing, attempt))
        .find(|path| is_near_client(path) && !dirs::is_catch_all_dir(&path.parent().parent()))?;
    let target = if is_near_client(&library.path) {
        library.path.relative_to(&path.parent())
    } else {
        library.path.clone()
    };
    Some(vec![Change::Link { path, target }])
}

/// Returns the real paths, in existing directories, at which the loader found nothing. For a long
/// search list, an attempt also records the directories that were tried in vain just before it.
fn vacant_paths(missing: &MissingLibrary, attempt: &Attempt) -> Vec<Name> {
    let mut paths = Vec::new();
    if let Some(skipped) = &attempt.after
        && !skipped.tail.contains(&b'/')
    {
        let absolute = skipped.dirs().iter().filter(|dir| dir.prefix.is_absolute());
        let existing = absolute.filter_map(|dir| dir.real.as_ref());
        for dir in existing.take(MAX_DIRS_FOR_LINK) {
            paths.push(dir.join(&skipped.tail));
        }
    }
    if attempt.outcome == Outcome::Absent
        && attempt.path.is_absolute()
        && let Some(dir) = missing.sim.target().dir(&attempt.path.parent())
    {
        paths.push(dir.join(attempt.path.leaf()));
    }
    paths
}

/// Remedy 5: replaces the name and its rpath with a path. Bazel writes one rpath for each library,
/// and a direct path takes less header space than that rpath and the `@rpath` name together.
fn replace_rpath_with_path(
    missing: &MissingLibrary,
    library: &Match,
    dir: &Name,
) -> Option<Changes> {
    if missing.sim.loader.runtime() != Runtime::MacOs {
        return None;
    }
    let client = missing.client;
    let rpath = replaceable_rpath(missing, client, dir)?;
    if !missing.was_meant_for_best(rpath) || rpath.is_list {
        return None;
    }
    let path = path_forms(missing, client, &library.path).swap_remove(0);
    Some(vec![
        change_name(missing, path),
        edit_of(missing, client, Edit::DeleteRpath(rpath.entry.clone())),
    ])
}
