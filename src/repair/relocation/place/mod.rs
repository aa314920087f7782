//! Where each outside library goes. `dirs` copies a directory that goes whole, and `added` what the user names.

mod added;
mod aliases;
mod dirs;
mod files;

use std::collections::BTreeMap;

pub use aliases::copy_to_aliases;
use bstr::ByteSlice;
use files::is_there;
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
use crate::vfs::{Case, Entry};

/// Below the directory for libraries, for what would hide or be hidden by something in that.
const SUBDIR: &str = "bundled";
/// Of directories with one name.
const MAX_EARLIER_COPIES: usize = 100;

/// Where everything is to lie.
#[derive(Default)]
pub struct Places {
    /// The directory that copies go to, if any are made.
    pub libraries: Option<Name>,
    /// Every member's new path, by its old one.
    pub members: BTreeMap<Name, Name>,
    /// The copy of each directory that is copied whole.
    pub plugin_dirs: BTreeMap<Name, Name>,
    /// The links that lead out of a copied framework and are left out of the copy, each with its end.
    pub dropped_links: Vec<(Name, Name)>,
    /// The other paths that a file is to have, each with the file's old path.
    aliases: Vec<(Name, Name)>,
    /// The members that `dlopen` asks for by name, by their old paths. They get no hash.
    pub keep_names: HashSet<Name>,
    frameworks: BTreeMap<Name, Name>,
}

impl Places {
    pub fn of_member<'a>(&'a self, old: &'a Name) -> &'a Name {
        self.members.get(old).unwrap_or(old)
    }

    /// The directories in which a member has another name. In ELF, `$ORIGIN` is that of the name that was opened.
    pub fn alias_dirs(&self, old: &Name) -> impl Iterator<Item = Name> {
        let own = self.aliases.iter().filter(move |(_, file)| file == old);
        own.map(|(alias, _)| alias.parent())
    }

    /// The copy of something that lies in a directory which is copied whole.
    pub fn of_dir(&self, old: &Name) -> Option<Name> {
        let mut copied = self.plugin_dirs.iter().chain(&self.frameworks);
        copied
            .find(|(from, _)| old.is_under(from))
            .map(|(from, to)| old.moved(from, to))
    }
}

/// Plans the copies, and mends the links. A binary takes the place of a link to it, and what an earlier run copied is
/// used again.
pub fn place(
    draft: &mut Draft,
    job: Relocation,
    needs: &Needs,
    hashes: &Hashes,
) -> Result<Places, Obstacle> {
    let mut places = if job.copies_in {
        let dir = library_dir(draft, job, needs)?;
        Copier::new(draft, job, &dir, needs, hashes).copy_all()?
    } else {
        Places::default()
    };
    for link in &needs.links {
        let end = places
            .of_dir(&link.end)
            .unwrap_or_else(|| places.of_member(&link.end).clone());
        if end != link.path && job.scope.holds(&end) {
            draft.link(&link.path, way_to(&end, &link.path));
        }
    }
    let mut aliases = Vec::new();
    for (name, library) in needs.members.values().flat_map(|member| &member.opens) {
        let place = places.of_member(library);
        let by_name = place.parent().join(name);
        if job.copies_in && draft.target().entry(&by_name).is_err() {
            aliases.push((by_name, library.clone()));
        }
    }
    places.aliases.extend(aliases);
    if job.package.keeps_links() {
        aliases::link(draft, &places)?;
    }
    Ok(places)
}

/// The text for a link that is to lead to `end`.
fn way_to(end: &Name, link: &Name) -> Name {
    Some(end.relative_to(&link.parent()))
        .filter(|way| !way.is_empty())
        .unwrap_or(".".into())
}

pub fn make_dir(draft: &mut Draft, dir: &Name) -> Result<(), Obstacle> {
    let is_in_the_way = |path: &Name| {
        draft
            .target()
            .entry(path)
            .is_ok_and(|entry| entry != Entry::Dir)
    };
    if let Some(path) = dir.and_ancestors().find(is_in_the_way) {
        return Err(Obstacle::NotADir(path));
    }
    draft.dir(dir);
    Ok(())
}

fn library_dir(draft: &Draft, job: Relocation, needs: &Needs) -> Result<Name, Obstacle> {
    let (target, top) = (draft.target(), job.package.top());
    let is_macho = |path: &Name| {
        draft
            .machine()
            .subject(path)
            .is_ok_and(|file| file.binary.format() == Format::MachO)
    };
    let format = if needs.members.keys().any(is_macho) {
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
    if target.entry(&dir).is_ok_and(|entry| entry != Entry::Dir) {
        return Err(Obstacle::LibraryDirTaken(dir));
    }
    let clients = needs
        .members
        .iter()
        .filter(|(_, member)| member.pins.values().any(|pin| !pin.library.is_under(top)));
    let mut packages = clients.filter_map(|(path, _)| Package::around(path));
    if let Some(inner) = packages.find(|inner| inner.top().parent().is_under(top)) {
        return Err(Obstacle::NestedPackage(inner.top().clone()));
    }
    // An rpath to it would also bring into reach a library that lies there unused.
    let mut names = needs
        .from_elsewhere
        .iter()
        .filter(|name| !name.contains(&b'/'));
    if names.any(|name| target.entry(&dir.join(name)).is_ok()) {
        return Ok(dir.join(SUBDIR));
    }
    Ok(dir)
}

struct Copier<'a, 'm> {
    draft: &'a mut Draft<'m>,
    job: Relocation<'a>,
    dir: &'a Name,
    needs: &'a Needs,
    hashes: &'a Hashes,
    /// The file names in use, case-folded.
    taken: HashSet<Name>,
    places: Places,
}

impl<'a, 'm> Copier<'a, 'm> {
    fn new(
        draft: &'a mut Draft<'m>,
        job: Relocation<'a>,
        dir: &'a Name,
        needs: &'a Needs,
        hashes: &'a Hashes,
    ) -> Self {
        // The loader reuses a loaded library by its name alone, so a name must be new to the whole tree, in any letter case.
        let mut taken: HashSet<Name> = draft
            .target()
            .paths_in(dir)
            .iter()
            .map(Name::leaf)
            .collect();
        for path in needs
            .members
            .keys()
            .filter(|path| path.is_under(job.package.top()))
        {
            let file = draft.machine().subject(path).ok();
            taken.extend(file.and_then(|file| file.install_name().map(Name::leaf)));
            taken.insert(path.leaf());
        }
        Self {
            taken: taken.iter().map(Name::case_folded).collect(),
            places: Places {
                libraries: Some(dir.clone()),
                ..Places::default()
            },
            draft,
            job,
            dir,
            needs,
            hashes,
        }
    }

    fn copy_all(mut self) -> Result<Places, Obstacle> {
        let needs = self.needs;
        let is_in_dir = |path: &Name| needs.dirs.keys().any(|dir| path.is_under(dir));
        let (inside, outside): (Vec<&Name>, Vec<&Name>) = needs
            .members
            .keys()
            .partition(|path| path.is_under(self.job.package.top()));
        for path in inside {
            let place = self.place_own(path)?;
            self.places.members.insert(path.clone(), place);
        }
        self.place_added_files()?;
        for path in outside.iter().filter(|path| !is_in_dir(path)) {
            if self.places.members.contains_key(*path) {
                continue;
            }
            let library = self
                .draft
                .machine()
                .subject(path)
                .map_err(|why| Obstacle::Unreadable((*path).clone(), why))?;
            let place = self.place(&library)?;
            self.places.members.insert((*path).clone(), place);
        }
        for (dir, how) in &needs.dirs {
            if self.places.of_dir(dir).is_none() {
                let link = needs
                    .links
                    .iter()
                    .filter(|link| link.end == *dir)
                    .map(|link| &link.path)
                    .min();
                let mut additions = self.job.additions.iter();
                let copy = match (additions.find(|added| added.source == *dir), link) {
                    (Some(added), _) if added.place.is_some() || how.found_by.is_none() => {
                        self.place_of_added(added)
                    }
                    (_, Some(link)) => link.clone(),
                    (_, None) => self.place_for_dir(dir, how.found_by.as_ref())?,
                };
                make_dir(self.draft, &copy.parent())?;
                self.copy_dir(dir, &copy)?;
                self.places.plugin_dirs.insert(dir.clone(), copy);
            }
        }
        for path in outside.into_iter().filter(|path| is_in_dir(path)) {
            if let Some(place) = self.places.of_dir(path) {
                self.places.members.entry(path.clone()).or_insert(place);
                self.places.keep_names.insert(path.clone());
            }
        }
        self.prefer_sonames()?;
        Ok(self.places)
    }

    /// Where the member that finds it will look, if that is free.
    fn place_for_dir(&self, dir: &Name, found_by: Option<&(Name, Name)>) -> Result<Name, Obstacle> {
        let target = self.draft.target();
        let trees = Trees {
            target,
            tops: std::slice::from_ref(self.job.package.top()),
            case: Case::Exact,
        };
        let is_free = |place: &Name| {
            target.entry(place).is_err()
                && place.ancestors().all(|above| {
                    target
                        .entry(&above)
                        .ok()
                        .is_none_or(|entry| entry == Entry::Dir)
                })
        };
        let expected = found_by
            .map(|(finder, way)| trees.follow(&self.places.of_member(finder).parent(), way));
        let expected = expected
            .filter(|reach| reach.moves_with_tree())
            .and_then(|reach| reach.place().cloned());
        let numbered = (2..=self.needs.dirs.len() + MAX_EARLIER_COPIES)
            .map(|count| format!("{SUBDIR}-{count}"));
        let others = std::iter::once(SUBDIR.into()).chain(numbered);
        let mut places = expected
            .into_iter()
            .chain(others.map(|name| self.dir.join(name).join(dir.leaf())));
        places
            .find(is_free)
            .ok_or_else(|| Obstacle::LibraryDirTaken(self.dir.clone()))
    }

    /// A file of the tree stays, unless it is a wheel's script that has to move in with its libraries.
    fn place_own(&mut self, path: &Name) -> Result<Name, Obstacle> {
        let member = &self.needs.members[path];
        let needs_others = (member.pins.values().map(|pin| &pin.library))
            .chain(member.opens.values())
            .any(|library| !package::stay_together(path, library));
        if !needs_others {
            return Ok(path.clone());
        }
        let place = scripts::place_among_packages(self.job.package.top(), path);
        let program = self
            .draft
            .machine()
            .subject(path)
            .ok()
            .filter(|file| file.binary.kind() == Kind::Executable);
        let Some((place, program)) = place
            .zip(program)
            .filter(|(place, _)| self.draft.target().entry(place).is_err())
        else {
            return Ok(path.clone());
        };
        make_dir(self.draft, &place.parent())?;
        // An installer makes a script executable whatever its mode was.
        self.copy_file(
            FilePlan {
                mode: 0o755,
                ..FilePlan::of(program.file)
            },
            &place,
        )?;
        Ok(place)
    }

    /// The tree's own copy of an ELF library, which the loader takes for the same by its name.
    fn own_twin(&self, library: &Subject) -> Option<Name> {
        let (machine, name) = (self.draft.machine(), library.install_name()?);
        let own = self.needs.members.keys().filter(|path| {
            path.is_under(self.job.package.top()) && !package::is_installed_apart(path)
        });
        let mut namesakes = own
            .filter_map(|path| machine.subject(path).ok())
            .filter(|own| own.install_name() == Some(name));
        namesakes
            .find(|own| is_same_code(machine, &library.file, &own.file))
            .map(|own| own.file.path)
    }

    fn place(&mut self, library: &Subject) -> Result<Name, Obstacle> {
        let path = &library.file.path;
        let framework = app::enclosing_framework(path);
        let links = self
            .needs
            .links
            .iter()
            .filter(|link| link.end == *path && link.leads_to != LinkEnd::Inside);
        let own_name = library.install_name().map(Name::leaf);
        let link = links.min_by_key(|link| (Some(link.path.leaf()) != own_name, &link.path));
        if framework.is_none()
            && let Some(link) = link
        {
            self.copy_file(FilePlan::of(library.file.clone()), &link.path)?;
            return Ok(link.path.clone());
        }
        // The name that clients use, such as libz.1.dylib, rather than the file behind the link.
        let own_name = own_name.filter(|name| name.contains(&b'.') && !name.starts_with(b"."));
        let mut leaf = own_name.unwrap_or_else(|| path.leaf());
        if library.binary.format() == Format::Elf {
            if let Some(twin) = self.own_twin(library) {
                return Ok(twin);
            }
            // Wheels meet in one process, where only one library can have a name.
            if let Some(hash) = self.hashes.for_name(self.needs, path) {
                leaf = with_hash(&leaf, &hash);
            }
        }
        let usual = self.dir.join(framework.as_ref().map_or_else(
            || leaf.clone(),
            |framework| path.relative_to(&framework.parent()),
        ));
        let machine = self.draft.machine();
        let is_placed =
            self.needs.members.contains_key(&usual) || self.draft.files().contains_key(&usual);
        if is_placed
            && is_there(
                machine,
                Some(&self.plan_of_copy(FilePlan::of(library.file.clone()))?),
                &usual,
            ) == Ok(true)
        {
            return Ok(usual);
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
            // Under its own name, a process that has its namesake already goes on using that, as it does today.
            dir = dir.join(self.short_hash(library)?);
        }
        make_dir(self.draft, &dir)?;
        self.copy_file(FilePlan::of(library.file.clone()), &dir.join(&leaf))?;
        Ok(dir.join(leaf))
    }

    /// A framework cannot be renamed, so a second of one name goes in a subdirectory.
    fn place_framework(&mut self, framework: &Name, library: &Subject) -> Result<Name, Obstacle> {
        if let Some(copy) = self.places.frameworks.get(framework) {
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
        self.places
            .frameworks
            .insert(framework.clone(), copy.clone());
        Ok(copy)
    }

    fn short_hash(&self, library: &Subject) -> Result<String, Obstacle> {
        let hash = self
            .draft
            .target()
            .open(&library.file)
            .and_then(|source| source.fingerprint());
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
