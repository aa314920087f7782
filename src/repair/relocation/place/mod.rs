//! Step 2 of a relocation: chooses a path in the tree for each member (a binary of the finished
//! tree), and plans the copies.
//!
//! The tree's own files stay where they are. Outside libraries go into the package's library
//! directory (`libraries.rs`), and frameworks and plug-in directories are copied whole (`dirs.rs`).
//! An *alias* is a further path that a file must have, because a link led to its original or
//! because `dlopen` uses that name.

mod added;
mod aliases;
mod dirs;
mod files;
mod libraries;

use std::collections::BTreeMap;

pub use aliases::copy_to_aliases;
use foldhash::HashSet;

use super::needs::Needs;
use super::{Hashes, Relocation};
use crate::diagnose::{Reach, Trees};
use crate::model::{Format, Kind, Name, Obstacle};
use crate::package::wheel::scripts;
use crate::package::{self, Package};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::vfs::{Case, Entry, Target};

/// A subdirectory of the library directory, for copies whose names clash with something there.
const SUBDIR: &str = "bundled";
/// How many directories of one name earlier runs may have left: `bundled`, `bundled-2` and so on.
const MAX_EARLIER_COPIES: usize = 100;

/// The new path of everything that is in the finished tree.
#[derive(Default)]
pub struct Placement {
    /// The directory that copies go to, if any are made.
    pub library_dir: Option<Name>,
    /// Every member's new path, by its old one.
    pub new_paths: BTreeMap<Name, Name>,
    /// The copy of each directory that is copied whole.
    pub plugin_dirs: BTreeMap<Name, Name>,
    /// The links that lead out of a copied directory and are not copied, each with its target.
    pub dropped_links: Vec<(Name, Name)>,
    aliases: Vec<Alias>,
    /// The old paths of the members that `dlopen` opens by name. They get no hash in their names.
    pub keep_names: HashSet<Name>,
    /// The copy of each framework.
    frameworks: BTreeMap<Name, Name>,
}

#[derive(Clone)]
struct Alias {
    path: Name,
    /// The old path of the file that it stands for.
    file: Name,
}

impl Placement {
    fn add_alias(&mut self, path: Name, file: Name) {
        self.aliases.push(Alias { path, file });
    }

    pub fn new_path<'a>(&'a self, old: &'a Name) -> &'a Name {
        self.new_paths.get(old).unwrap_or(old)
    }

    /// The directories of a member's aliases, each of which its `$ORIGIN` may stand for.
    pub fn alias_dirs(&self, old: &Name) -> impl Iterator<Item = Name> {
        let aliases = self.aliases.iter().filter(move |alias| alias.file == *old);
        aliases.map(|alias| alias.path.parent())
    }

    /// The new path of `old`, if it is in a directory that is copied whole.
    pub fn in_copied_dir(&self, old: &Name) -> Option<Name> {
        let mut copied = self.plugin_dirs.iter().chain(&self.frameworks);
        let (from, to) = copied.find(|(from, _)| old.is_under(from))?;
        Some(old.moved(from, to))
    }
}

/// Plans the copies, repairs the links, and creates aliases for the names that `dlopen` uses.
pub fn place(
    draft: &mut Draft,
    job: Relocation,
    needs: &Needs,
    hashes: &Hashes,
) -> Result<Placement, Obstacle> {
    let mut placement = if job.copies_libraries {
        let library_dir = &library_dir(draft, job, needs)?;
        let copier = Copier {
            taken_names: taken_names(draft, job, needs, library_dir),
            placement: Placement::default(),
            draft,
            job,
            library_dir,
            needs,
            hashes,
        };
        copier.copy_all()?
    } else {
        Placement::default()
    };
    for link in &needs.links {
        let end = placement.in_copied_dir(&link.end);
        let end = end.unwrap_or_else(|| placement.new_path(&link.end).clone());
        if end != link.path && job.scope.is_in_tree(&end) {
            draft.link(&link.path, link_text(&end, &link.path));
        }
    }
    for (name, library) in needs.members.values().flat_map(|member| &member.opens) {
        let by_name = placement.new_path(library).parent().join(name);
        if job.copies_libraries && draft.target().entry(&by_name).is_err() {
            placement.add_alias(by_name, library.clone());
        }
    }
    if job.package.keeps_links() {
        aliases::link(draft, &placement)?;
    }
    Ok(placement)
}

/// The relative content for a symbolic link at `link` that points to `end`.
fn link_text(end: &Name, link: &Name) -> Name {
    match end.relative_to(&link.parent()) {
        relative if relative.is_empty() => ".".into(),
        relative => relative,
    }
}

/// Plans a directory and its parents. Fails if one of them exists and is not a directory.
pub fn make_dir(draft: &mut Draft, dir: &Name) -> Result<(), Obstacle> {
    let mut paths = dir.self_and_ancestors();
    if let Some(path) = paths.find(|path| is_non_dir(draft.target(), path)) {
        return Err(Obstacle::NotADir(path));
    }
    draft.dir(dir);
    Ok(())
}

fn is_non_dir(target: &Target, path: &Name) -> bool {
    target.entry(path).is_ok_and(|entry| entry != Entry::Dir)
}

/// The directory that outside libraries are copied to.
fn library_dir(draft: &Draft, job: Relocation, needs: &Needs) -> Result<Name, Obstacle> {
    use Format::{Elf, MachO};
    let (target, top) = (draft.target(), job.package.top());
    let paths = needs.members.keys();
    let mut files = paths.clone().flat_map(|path| draft.machine().subject(path));
    let has_macho = files.any(|file| file.binary.format() == MachO);
    let format = if has_macho { MachO } else { Elf };
    let dir = job.package.library_dir(target, format, paths);
    if !dir.is_under(top) {
        return Err(Obstacle::LibraryDirOutside(dir));
    }
    if needs.members.keys().all(|path| path.is_under(top)) && job.additions.is_empty() {
        return Ok(dir);
    }
    if is_non_dir(target, &dir) {
        return Err(Obstacle::LibraryDirTaken(dir));
    }
    // A package inside the tree must get its libraries itself, not from the outer package.
    for (path, member) in &needs.members {
        if member.redirect_targets().any(|path| !path.is_under(top))
            && let Some(inner) = Package::around(path)
            && inner.top().parent().is_under(top)
        {
            return Err(Obstacle::NestedPackage(inner.top().clone()));
        }
    }
    // If the directory has an unused copy of a library that must come from outside, a new rpath to
    // the directory would make the loader find that copy.
    let mut names = needs.external_dependencies.iter();
    if names.any(|name| !name.contains(&b'/') && target.entry(&dir.join(name)).is_ok()) {
        return Ok(dir.join(SUBDIR));
    }
    Ok(dir)
}

/// The names that are in use, case-folded. The loader reuses a loaded library by its name alone, so
/// a copy's name must be unique in the whole tree.
fn taken_names(draft: &Draft, job: Relocation, needs: &Needs, dir: &Name) -> HashSet<Name> {
    let mut taken = Vec::from_iter(draft.target().paths_in(dir).iter().map(Name::leaf));
    let top = job.package.top();
    for path in needs.members.keys().filter(|path| path.is_under(top)) {
        let file = draft.machine().subject(path).ok();
        taken.extend(file.and_then(|file| file.install_name().map(Name::leaf)));
        taken.push(path.leaf());
    }
    taken.iter().map(Name::case_folded).collect()
}

struct Copier<'a, 'm> {
    draft: &'a mut Draft<'m>,
    job: Relocation<'a>,
    library_dir: &'a Name,
    needs: &'a Needs,
    hashes: &'a Hashes,
    taken_names: HashSet<Name>,
    placement: Placement,
}

impl Copier<'_, '_> {
    /// Places the tree's own files, the `--add` files, the outside libraries, and last the
    /// directories that are copied whole.
    fn copy_all(mut self) -> Result<Placement, Obstacle> {
        let needs = self.needs;
        let top = self.job.package.top();
        let (inside, outside): (Vec<&Name>, Vec<&Name>) =
            needs.members.keys().partition(|path| path.is_under(top));
        for path in inside {
            let new_path = self.place_own_file(path)?;
            self.placement.new_paths.insert(path.clone(), new_path);
        }
        self.place_added_files()?;
        for &path in &outside {
            if needs.is_in_copied_dir(path) || self.placement.new_paths.contains_key(path) {
                continue;
            }
            let library = self.draft.machine().subject(path);
            let library = library.map_err(|why| Obstacle::Unreadable(path.clone(), why))?;
            let new_path = self.place_outside_library(&library)?;
            self.placement.new_paths.insert(path.clone(), new_path);
        }
        for (dir, finder) in &needs.copied_dirs {
            if self.placement.in_copied_dir(dir).is_none() {
                let copy = self.path_for_dir(dir, finder.as_ref())?;
                make_dir(self.draft, &copy.parent())?;
                self.copy_dir(dir, &copy)?;
                self.placement.plugin_dirs.insert(dir.clone(), copy);
            }
        }
        for path in outside {
            if needs.is_in_copied_dir(path)
                && let Some(new_path) = self.placement.in_copied_dir(path)
            {
                let member = self.placement.new_paths.entry(path.clone());
                member.or_insert(new_path);
                self.placement.keep_names.insert(path.clone());
            }
        }
        self.prefer_sonames()?;
        self.placement.library_dir = Some(self.library_dir.clone());
        Ok(self.placement)
    }

    /// The path for the copy of `dir`. In order of preference: where `--add` puts it, in place of a
    /// link to it, where the member `finder` will look for it, or in a free `bundled` subdirectory.
    fn path_for_dir(&self, dir: &Name, finder: Option<&Name>) -> Result<Name, Obstacle> {
        if let Some(added) = self.job.additions.iter().find(|added| added.source == *dir)
            && (added.destination.is_some() || finder.is_none())
        {
            return Ok(self.path_for_added(added));
        }
        let links = self.needs.links.iter().filter(|link| link.end == *dir);
        if let Some(link) = links.map(|link| &link.path).min() {
            return Ok(link.clone());
        }
        let expected = finder.and_then(|finder| self.path_expected_by(finder, dir));
        let numbers = 2..=self.needs.copied_dirs.len() + MAX_EARLIER_COPIES;
        let numbered = numbers.map(|number| format!("{SUBDIR}-{number}"));
        let subdirs = std::iter::once(SUBDIR.into()).chain(numbered);
        let others = subdirs.map(|subdir| self.library_dir.join(subdir).join(dir.leaf()));
        let target = self.draft.target();
        let free = expected.into_iter().chain(others).find(|path| {
            target.entry(path).is_err() && !path.ancestors().any(|dir| is_non_dir(target, &dir))
        });
        free.ok_or_else(|| Obstacle::LibraryDirTaken(self.library_dir.clone()))
    }

    /// Where in the tree, if anywhere, the moved `finder` will look for `dir` by its relative path.
    fn path_expected_by(&self, finder: &Name, dir: &Name) -> Option<Name> {
        let (target, case) = (self.draft.target(), Case::Exact);
        let tops = std::slice::from_ref(self.job.package.top());
        let trees = Trees { target, tops, case };
        let relative = dir.relative_to(&finder.parent());
        match trees.follow(&self.placement.new_path(finder).parent(), &relative) {
            Reach::Inside { place, is_relative } if is_relative => Some(place),
            _ => None,
        }
    }

    /// The new path of one of the tree's own files. Only a program among a wheel's scripts moves:
    /// scripts are installed apart from the packages, where no relative path reaches its libraries.
    fn place_own_file(&mut self, path: &Name) -> Result<Name, Obstacle> {
        let member = &self.needs.members[path];
        let mut libraries = member.redirect_targets().chain(member.opens.values());
        if libraries.any(|library| !package::stay_together(path, library))
            && let Some(new_path) = scripts::relocated_script_path(self.job.package.top(), path)
            && let Ok(program) = self.draft.machine().subject(path)
            && program.binary.kind() == Kind::Executable
            && self.draft.target().entry(&new_path).is_err()
        {
            make_dir(self.draft, &new_path.parent())?;
            let mut plan = FilePlan::of(program.file);
            // An installer makes a script executable whatever its mode was.
            plan.mode = 0o755;
            self.copy_file(plan, &new_path)?;
            return Ok(new_path);
        }
        Ok(path.clone())
    }
}
