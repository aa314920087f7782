//! Step 2 of a relocation: chooses a path in the tree for each member (a binary of the finished
//! tree), and plans the copies.
//!
//! The tree's own files stay where they are. An outside library replaces a link that points to it,
//! or else goes into the package's library directory under the name that its clients use. If that
//! name is taken, a hash is added to it or the library gets a subdirectory. Frameworks and plug-in
//! directories are copied whole (`dirs.rs`). Copies from an earlier run are reused (`files.rs`).

mod added;
mod aliases;
mod dirs;
mod files;

use std::collections::BTreeMap;

pub use aliases::copy_to_aliases;
use bstr::ByteSlice;
use files::already_exists;
use foldhash::HashSet;

use super::resolve::Needs;
use super::{Hashes, Relocation};
use crate::diagnose::Trees;
use crate::diagnose::audit::LinkEnd;
use crate::loader::Subject;
use crate::model::{Format, Kind, Name, Obstacle};
use crate::package::wheel::scripts;
use crate::package::{self, Package, app};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::repair::identity::is_same_code;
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
    /// The further paths that files must have, each with the file's old path.
    aliases: Vec<(Name, Name)>,
    /// The old paths of the members that `dlopen` opens by name. They get no hash in their names.
    pub keep_names: HashSet<Name>,
    /// The copy of each framework.
    frameworks: BTreeMap<Name, Name>,
}

impl Placement {
    pub fn new_path<'a>(&'a self, old: &'a Name) -> &'a Name {
        self.new_paths.get(old).unwrap_or(old)
    }

    /// The directories of a member's aliases. In ELF, `$ORIGIN` is that of the path that was
    /// opened.
    pub fn alias_dirs(&self, old: &Name) -> impl Iterator<Item = Name> {
        let member_aliases = self.aliases.iter().filter(move |(_, file)| file == old);
        member_aliases.map(|(alias, _)| alias.parent())
    }

    /// The new path of `old`, if it is in a directory that is copied whole.
    pub fn in_copied_dir(&self, old: &Name) -> Option<Name> {
        let mut copied = self.plugin_dirs.iter().chain(&self.frameworks);
        copied
            .find(|(from, _)| old.is_under(from))
            .map(|(from, to)| old.moved(from, to))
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
        let dir = library_dir(draft, job, needs)?;
        Copier::new(draft, job, &dir, needs, hashes).copy_all()?
    } else {
        Placement::default()
    };
    for link in &needs.links {
        let end = placement
            .in_copied_dir(&link.end)
            .unwrap_or_else(|| placement.new_path(&link.end).clone());
        if end != link.path && job.scope.holds(&end) {
            draft.link(&link.path, link_text(&end, &link.path));
        }
    }
    let mut aliases = Vec::new();
    for (name, library) in needs.members.values().flat_map(|member| &member.opens) {
        let new_path = placement.new_path(library);
        let by_name = new_path.parent().join(name);
        if job.copies_libraries && draft.target().entry(&by_name).is_err() {
            aliases.push((by_name, library.clone()));
        }
    }
    placement.aliases.extend(aliases);
    if job.package.keeps_links() {
        aliases::link(draft, &placement)?;
    }
    Ok(placement)
}

/// The relative content for a symbolic link at `link` that points to `end`.
fn link_text(end: &Name, link: &Name) -> Name {
    let relative = end.relative_to(&link.parent());
    if relative.is_empty() {
        ".".into()
    } else {
        relative
    }
}

/// Plans a directory and its parents. Fails if one of them exists and is not a directory.
pub fn make_dir(draft: &mut Draft, dir: &Name) -> Result<(), Obstacle> {
    if let Some(path) = dir
        .self_and_ancestors()
        .find(|path| is_non_dir(draft.target(), path))
    {
        return Err(Obstacle::NotADir(path));
    }
    draft.dir(dir);
    Ok(())
}

/// Whether something other than a directory exists at `path`.
fn is_non_dir(target: &Target, path: &Name) -> bool {
    target.entry(path).is_ok_and(|entry| entry != Entry::Dir)
}

/// The directory that outside libraries are copied to.
fn library_dir(draft: &Draft, job: Relocation, needs: &Needs) -> Result<Name, Obstacle> {
    let (target, top) = (draft.target(), job.package.top());
    let mut files = needs
        .members
        .keys()
        .filter_map(|path| draft.machine().subject(path).ok());
    let format = if files.any(|file| file.binary.format() == Format::MachO) {
        Format::MachO
    } else {
        Format::Elf
    };
    let dir = job
        .package
        .library_dir(target, format, needs.members.keys());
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
    let members = needs.members.iter();
    let clients = members.filter(|(_, member)| {
        member
            .redirects
            .values()
            .any(|redirect| !redirect.library.is_under(top))
    });
    let mut packages = clients.filter_map(|(path, _)| Package::around(path));
    if let Some(inner) = packages.find(|inner| inner.top().parent().is_under(top)) {
        return Err(Obstacle::NestedPackage(inner.top().clone()));
    }
    // If the directory has an unused copy of a library that must come from outside, a new rpath to
    // the directory would make the loader find that copy.
    let mut names = needs.from_elsewhere.iter();
    if names.any(|name| !name.contains(&b'/') && target.entry(&dir.join(name)).is_ok()) {
        return Ok(dir.join(SUBDIR));
    }
    Ok(dir)
}

/// The working state of this step.
struct Copier<'a, 'm> {
    draft: &'a mut Draft<'m>,
    job: Relocation<'a>,
    /// The library directory.
    dir: &'a Name,
    needs: &'a Needs,
    hashes: &'a Hashes,
    /// The file names in use, case-folded.
    taken: HashSet<Name>,
    placement: Placement,
}

impl<'a, 'm> Copier<'a, 'm> {
    fn new(
        draft: &'a mut Draft<'m>,
        job: Relocation<'a>,
        dir: &'a Name,
        needs: &'a Needs,
        hashes: &'a Hashes,
    ) -> Self {
        // The loader reuses a loaded library by its name alone, so a new name must be unique in the
        // whole tree, ignoring case.
        let mut taken = Vec::from_iter(draft.target().paths_in(dir).iter().map(Name::leaf));
        let top = job.package.top();
        for path in needs.members.keys().filter(|path| path.is_under(top)) {
            let file = draft.machine().subject(path).ok();
            taken.extend(file.and_then(|file| file.install_name().map(Name::leaf)));
            taken.push(path.leaf());
        }
        Self {
            taken: taken.iter().map(Name::case_folded).collect(),
            placement: Placement {
                library_dir: Some(dir.clone()),
                ..Placement::default()
            },
            draft,
            job,
            dir,
            needs,
            hashes,
        }
    }

    /// Places the tree's own files, the `--add` files, the outside libraries, and last the
    /// directories that are copied whole.
    fn copy_all(mut self) -> Result<Placement, Obstacle> {
        let needs = self.needs;
        let is_in_dir = |path: &Name| needs.dirs.keys().any(|dir| path.is_under(dir));
        let top = self.job.package.top();
        let (inside, outside): (Vec<&Name>, Vec<&Name>) =
            needs.members.keys().partition(|path| path.is_under(top));
        for path in inside {
            let new_path = self.place_own_file(path)?;
            self.placement.new_paths.insert(path.clone(), new_path);
        }
        self.place_added_files()?;
        for &path in &outside {
            if is_in_dir(path) || self.placement.new_paths.contains_key(path) {
                continue;
            }
            let library = self.draft.machine().subject(path);
            let library = library.map_err(|why| Obstacle::Unreadable(path.clone(), why))?;
            let new_path = self.place_outside_library(&library)?;
            self.placement.new_paths.insert(path.clone(), new_path);
        }
        for (dir, outside_dir) in &needs.dirs {
            if self.placement.in_copied_dir(dir).is_none() {
                let copy = self.path_for_dir(dir, outside_dir.found_by.as_ref())?;
                make_dir(self.draft, &copy.parent())?;
                self.copy_dir(dir, &copy)?;
                self.placement.plugin_dirs.insert(dir.clone(), copy);
            }
        }
        for path in outside.into_iter().filter(|path| is_in_dir(path)) {
            if let Some(new_path) = self.placement.in_copied_dir(path) {
                let member = self.placement.new_paths.entry(path.clone());
                member.or_insert(new_path);
                self.placement.keep_names.insert(path.clone());
            }
        }
        self.prefer_sonames()?;
        Ok(self.placement)
    }

    /// The path for the copy of `dir`. In order of preference: where `--add` puts it, in place of a
    /// link to it, where the member in `found_by` will look for it, or in a free `bundled`
    /// subdirectory.
    fn path_for_dir(&self, dir: &Name, found_by: Option<&(Name, Name)>) -> Result<Name, Obstacle> {
        if let Some(added) = self.job.additions.iter().find(|added| added.source == *dir)
            && (added.destination.is_some() || found_by.is_none())
        {
            return Ok(self.path_for_added(added));
        }
        let links = self.needs.links.iter().filter(|link| link.end == *dir);
        if let Some(link) = links.map(|link| &link.path).min() {
            return Ok(link.clone());
        }
        let target = self.draft.target();
        let trees = Trees {
            target,
            tops: std::slice::from_ref(self.job.package.top()),
            case: Case::Exact,
        };
        let expected = found_by.map(|(finder, relative)| {
            trees.follow(&self.placement.new_path(finder).parent(), relative)
        });
        let expected = expected
            .filter(|reach| reach.moves_with_tree())
            .and_then(|reach| reach.place().cloned());
        let numbered = (2..=self.needs.dirs.len() + MAX_EARLIER_COPIES)
            .map(|count| format!("{SUBDIR}-{count}"));
        let others = std::iter::once(SUBDIR.into()).chain(numbered);
        let mut candidates = expected
            .into_iter()
            .chain(others.map(|name| self.dir.join(name).join(dir.leaf())));
        candidates
            .find(|path| {
                target.entry(path).is_err() && !path.ancestors().any(|dir| is_non_dir(target, &dir))
            })
            .ok_or_else(|| Obstacle::LibraryDirTaken(self.dir.clone()))
    }

    /// The new path of one of the tree's own files. Only a program among a wheel's scripts moves,
    /// into the packages: scripts are installed elsewhere, so no relative path could reach its
    /// libraries.
    fn place_own_file(&mut self, path: &Name) -> Result<Name, Obstacle> {
        let member = &self.needs.members[path];
        let needs_others = member
            .redirects
            .values()
            .map(|redirect| &redirect.library)
            .chain(member.opens.values())
            .any(|library| !package::stay_together(path, library));
        if needs_others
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

    /// A member in the tree that has the same soname and the same code as an outside ELF library.
    fn identical_member(&self, library: &Subject) -> Option<Name> {
        let (machine, name) = (self.draft.machine(), library.install_name()?);
        let tree_members = self.needs.members.keys().filter(|path| {
            path.is_under(self.job.package.top()) && !package::is_installed_separately(path)
        });
        let mut same_name = tree_members
            .filter_map(|path| machine.subject(path).ok())
            .filter(|member| member.install_name() == Some(name));
        same_name
            .find(|member| is_same_code(machine, &library.file, &member.file))
            .map(|member| member.file.path)
    }

    /// Copies one outside library into the tree, and returns its new path.
    fn place_outside_library(&mut self, library: &Subject) -> Result<Name, Obstacle> {
        let path = &library.file.path;
        let framework = app::enclosing_framework(path);
        let plan = FilePlan::of(library.file.clone());
        // If links in the tree lead to the library, the copy replaces one of them, preferably the
        // one that has its install name.
        let links = self.needs.links.iter();
        let links = links.filter(|link| link.end == *path && link.leads_to != LinkEnd::Inside);
        let install_leaf = library.install_name().map(Name::leaf);
        let link = links.min_by_key(|link| (Some(link.path.leaf()) != install_leaf, &link.path));
        if framework.is_none()
            && let Some(link) = link
        {
            self.copy_file(plan, &link.path)?;
            return Ok(link.path.clone());
        }
        // The name that clients use, such as libz.1.dylib, rather than the file behind the link. An
        // install name that does not look like a library's file name is not used.
        let install_leaf =
            install_leaf.filter(|name| name.contains(&b'.') && !name.starts_with(b"."));
        let mut leaf = install_leaf.unwrap_or_else(|| path.leaf());
        if library.binary.format() == Format::Elf {
            if let Some(member) = self.identical_member(library) {
                return Ok(member);
            }
            // Several wheels share one process, which can have only one library of each soname.
            if let Some(hash) = self.hashes.name_hash(self.needs, path) {
                leaf = with_hash(&leaf, &hash);
            }
        }
        // An earlier run or step may have put the same library at its usual path.
        let usual = match &framework {
            Some(framework) => self.dir.join(path.relative_to(&framework.parent())),
            None => self.dir.join(&leaf),
        };
        if self.needs.members.contains_key(&usual) || self.draft.files().contains_key(&usual) {
            let copy = self.plan_of_copy(plan.clone())?;
            if already_exists(self.draft.machine(), Some(&copy), &usual) == Ok(true) {
                return Ok(usual);
            }
        }
        if let Some(framework) = framework {
            return Ok(path.moved(&framework, &self.place_framework(&framework, library)?));
        }
        let mut dir = self.dir.clone();
        if library.binary.format() == Format::MachO || self.job.package.is_wheel() {
            while !self.taken.insert(leaf.case_folded()) {
                leaf = with_hash(&leaf, &self.short_hash(library)?);
            }
        } else if !self.taken.insert(leaf.case_folded()) {
            // The library keeps its soname in a subdirectory. A process that has already loaded
            // another library of that name then goes on using that one, as it does today.
            dir = dir.join(self.short_hash(library)?);
        }
        make_dir(self.draft, &dir)?;
        self.copy_file(plan, &dir.join(&leaf))?;
        Ok(dir.join(leaf))
    }

    /// Copies a framework once, and returns its new path. A framework cannot be renamed, so a
    /// second one of the same name goes into a subdirectory.
    fn place_framework(&mut self, framework: &Name, library: &Subject) -> Result<Name, Obstacle> {
        if let Some(copy) = self.placement.frameworks.get(framework) {
            return Ok(copy.clone());
        }
        let is_free = self.taken.insert(framework.leaf().case_folded());
        let dir = if is_free {
            self.dir.clone()
        } else {
            self.dir.join(self.short_hash(library)?)
        };
        let copy = dir.join(framework.leaf());
        self.copy_dir(framework, &copy)?;
        self.placement
            .frameworks
            .insert(framework.clone(), copy.clone());
        Ok(copy)
    }

    /// Eight hex digits from the library's content, to tell it from another of the same name.
    fn short_hash(&self, library: &Subject) -> Result<String, Obstacle> {
        let source = self.draft.target().open(&library.file);
        let hash = source.and_then(|source| source.fingerprint());
        let hash =
            hash.map_err(|error| Obstacle::Unreadable(library.file.path.clone(), error.into()))?;
        Ok(format!("{:08x}", hash as u32))
    }
}

/// `libz-1a2b3c4d.so.1` for `libz.so.1`.
fn with_hash(leaf: &Name, hash: &str) -> Name {
    let dot = leaf.find_byte(b'.').unwrap_or(leaf.len());
    Name::concat(&[&leaf[..dot], b"-", hash.as_bytes(), &leaf[dot..]])
}
