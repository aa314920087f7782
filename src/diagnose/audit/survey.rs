//! The inventory of what a command was given: files, directories, and the archives in them.

use foldhash::HashSet;

use super::listing::{Item, scan_tree};
use crate::diagnose::PathPattern;
use crate::format::{self, archive};
use crate::loader::{Machine, Subject};
use crate::model::{ArchiveKind, FileType, Kind, Name, Unreadable};
use crate::package::sealable::{SIGNATURE_DIR, lost_executable};
use crate::package::{self, declared, npm};
use crate::vfs::{Case, Entry, Resolved, can_be_opened, identify_archive};

/// How many archives may lie one inside the other.
const MAX_NESTING: usize = 4;
/// For all the archives inside other archives, which may have to be spilled.
const MAX_INNER_ARCHIVES: usize = 10_000;
const MAX_INNER_BYTES: u64 = 4 << 30;

/// Told how many files have just been dealt with.
pub type Progress<'a> = &'a (dyn Fn(usize) + Sync);

/// Which archives count as directories.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Archives {
    None,
    /// The zips that are named.
    Named,
    /// Also those in plain directories and plain archives. One that cannot be opened is recorded.
    All,
}

#[derive(Clone, Default)]
pub struct Inventory {
    /// Sorted by path.
    pub binaries: Vec<Subject>,
    /// The real paths of the directories named, and of the archives that are mounted as directories.
    pub trees: Vec<Name>,
    /// The binaries that were named one by one.
    pub named: HashSet<Name>,
    pub archives: Vec<Name>,
    /// The directories that describe a package.
    pub metadata_dirs: Vec<Name>,
    /// The files that describe a Debian, conda or npm package.
    pub descriptions: Vec<Name>,
    pub npm_packages: Vec<Name>,
    pub conda_prefixes: Vec<Name>,
    /// The directories that hold a `_CodeSignature`.
    pub sealed: Vec<Name>,
    pub unreadable: Vec<(Name, Unreadable)>,
    pub unopened: Vec<Unopened>,
    /// The symbolic links in the trees.
    pub links: Vec<Name>,
    /// The archives in the trees that a command which writes leaves closed.
    pub closed: Vec<Name>,
    /// Windows programs and libraries, and the binaries that were dropped for being for another platform.
    pub for_other_platforms: Vec<Name>,
    /// The paths to leave out, and how many have been.
    ignore: Vec<PathPattern>,
    pub ignored: usize,
    inner_archives: usize,
    inner_bytes: u64,
}

/// An archive that may hold binaries, and was not looked into.
#[derive(Clone)]
pub struct Unopened {
    pub path: Name,
    pub why: Unreadable,
    /// It is a package by its name, or part of an archive that the user named.
    pub is_required: bool,
}

/// The walk of one argument.
struct Walk<'a> {
    archives: Archives,
    progress: Progress<'a>,
    starts_in_archive: bool,
}

impl Inventory {
    pub fn ignoring(ignore: Vec<PathPattern>) -> Self {
        Self {
            ignore,
            ..Self::default()
        }
    }

    /// Adds what is at an absolute path.
    pub fn add(
        &mut self,
        machine: &mut Machine,
        path: &Name,
        archives: Archives,
        progress: Progress,
    ) -> Result<(), Unreadable> {
        let found = machine.target.lookup(path, Case::Ignore)?;
        if self.ignores(path) || self.ignores(&found.path) {
            self.ignored += 1;
            return Ok(());
        }
        let start = found
            .file()
            .and_then(|file| machine.target.peek(&file.path).ok());
        let kind = start.filter(|start| format::sniff(start).is_none());
        let kind = kind.and_then(|start| identify_archive(&found.path.leaf(), &start));
        match kind {
            Some(kind)
                if archives == Archives::All && can_be_opened(kind)
                    || archives == Archives::Named && kind == ArchiveKind::Zip =>
            {
                mount(machine, &found.path, kind)?
            }
            Some(kind) => return Err(Unreadable::Archive(kind)),
            None if found.entry == Entry::Dir => {}
            None => return self.add_file(machine, path, found),
        }
        self.archives.extend(kind.map(|_| found.path.clone()));
        self.trees.push(found.path.clone());
        let first = self.binaries.len();
        let walk = Walk {
            archives,
            progress,
            starts_in_archive: kind.is_some(),
        };
        self.walk(machine, &walk, &found.path, usize::from(kind.is_some()));
        if let Some(why) = found.misspelling()
            && self.binaries[first..]
                .iter()
                .any(|file| file.loader().constants().letter_case == Case::Exact)
        {
            self.binaries.truncate(first);
            return Err(why);
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        machine: &Machine,
        path: &Name,
        found: Resolved,
    ) -> Result<(), Unreadable> {
        // A shell's `lib/*` also names what is only for linking.
        match machine.subject(path) {
            Ok(subject) if !matches!(subject.binary.kind(), Kind::Other(_)) => {
                self.binaries.push(subject)
            }
            Ok(_) | Err(Unreadable::Other(FileType::StaticArchive)) => {}
            Err(why) => return Err(why),
        }
        self.named.insert(found.path);
        Ok(())
    }

    /// `nesting` counts the archives around the contents of `top`.
    fn walk(&mut self, machine: &mut Machine, walk: &Walk, top: &Name, nesting: usize) {
        let mut archives = Vec::new();
        if npm::is_installed_package(top) {
            self.npm_packages.push(top.clone());
        }
        scan_tree(machine, top, walk.progress, |item| {
            self.unreadable
                .extend(self.lost_executable_of(machine, &item));
            match item {
                _ if self.ignores(item.path()) => self.ignored += 1,
                Item::Dir(dir) => return self.add_dir(machine, &dir).then_some(dir),
                Item::Windows(path) => self.for_other_platforms.push(path),
                Item::Binary(subject) => self.binaries.push(subject),
                Item::Link(link) => self.links.push(link),
                Item::Unreadable(path, why) => self.unreadable.push((path, why)),
                Item::Archive(path, kind) => archives.push((path, kind)),
            }
            None
        });
        archives.retain(|(path, kind)| !self.is_data(machine, top, path, *kind));
        for (path, kind) in archives {
            if walk.archives == Archives::All {
                self.enter(machine, walk, path, kind, nesting);
            } else {
                self.closed.push(path);
            }
        }
    }

    /// Records a directory that marks a package or a sealed bundle. Returns whether to scan it.
    fn add_dir(&mut self, machine: &Machine, dir: &Name) -> bool {
        if package::is_metadata_dir(dir) {
            self.metadata_dirs.push(dir.clone());
            return false;
        }
        if dir.leaf() == "conda-meta" {
            self.conda_prefixes.push(dir.parent());
            return false;
        }
        if dir.leaf() == SIGNATURE_DIR {
            self.sealed.push(dir.parent());
        } else if let Some(description) = declared::description_in(&machine.target, dir) {
            let is_conda_info = declared::is_conda_info(&description);
            self.descriptions.push(description);
            if is_conda_info {
                return false;
            }
        }
        if npm::is_installed_package(dir) {
            self.npm_packages.push(dir.clone());
        }
        true
    }

    fn lost_executable_of(&self, machine: &Machine, item: &Item) -> Option<(Name, Unreadable)> {
        let home = match item {
            Item::Dir(dir) if dir.leaf() == SIGNATURE_DIR => {
                Some(dir.parent()).filter(|home| !home.ends_with(b".app/Contents"))?
            }
            Item::Dir(dir) if dir.ends_with(b".app/Contents") => dir.clone(),
            _ => return None,
        };
        // The system's own are in dyld's shared cache.
        lost_executable(&machine.target, &home)
            .filter(|(path, _)| !path.is_under("/System") && !self.ignores(path))
    }

    fn ignores(&self, path: &Name) -> bool {
        self.ignore.iter().any(|pattern| pattern.matches(path))
    }

    fn is_data(&self, machine: &Machine, top: &Name, path: &Name, kind: ArchiveKind) -> bool {
        let target = &machine.target;
        if package::holds_as_data(target, top, &self.metadata_dirs, path) {
            return true;
        }
        let source = target
            .file(path, Case::Exact)
            .and_then(|file| target.open(&file).ok());
        source.is_some_and(|source| archive::is_compressed_data(kind, &path.leaf(), source))
    }

    fn enter(
        &mut self,
        machine: &mut Machine,
        walk: &Walk,
        path: Name,
        kind: ArchiveKind,
        nesting: usize,
    ) {
        if let Err(why) = self
            .admit(machine, &path, kind, nesting)
            .and_then(|()| mount(machine, &path, kind))
        {
            let is_required = walk.starts_in_archive || package::is_packed(&path);
            self.unopened.push(Unopened {
                path,
                why,
                is_required,
            });
            return;
        }
        let count = |all: &Self| {
            all.binaries.len() + all.unreadable.len() + all.unopened.len() + all.trees.len()
        };
        let before = count(self);
        self.walk(machine, walk, &path, nesting + 1);
        if count(self) == before && !package::is_packed(&path) {
            // Most jars and documents hold no binary, and each mount keeps a file open.
            machine.target.unmount(&path);
            self.metadata_dirs.retain(|info| !info.is_under(&path));
            self.descriptions.retain(|dir| !dir.is_under(&path));
            self.sealed.retain(|home| !home.is_under(&path));
        } else {
            self.archives.push(path.clone());
            self.trees.push(path);
        }
    }

    fn admit(
        &mut self,
        machine: &Machine,
        path: &Name,
        kind: ArchiveKind,
        nesting: usize,
    ) -> Result<(), Unreadable> {
        if !can_be_opened(kind) {
            return Err(Unreadable::Archive(kind));
        }
        if nesting >= MAX_NESTING {
            return Err(Unreadable::TooLarge(format!(
                "it lies inside {MAX_NESTING} other archives"
            )));
        }
        if nesting > 0 {
            self.inner_archives += 1;
            self.inner_bytes += machine
                .target
                .file(path, Case::Exact)
                .map_or(0, |file| file.id.len);
            if self.inner_archives > MAX_INNER_ARCHIVES || self.inner_bytes > MAX_INNER_BYTES {
                let limit = format!(
                    "archives inside archives may number {MAX_INNER_ARCHIVES}, and take 4 GiB"
                );
                return Err(Unreadable::TooLarge(limit));
            }
        }
        Ok(())
    }

    /// Puts the binaries in order, once all are added.
    pub fn tidy(&mut self) {
        self.binaries.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        self.binaries.dedup_by(|a, b| a.file.path == b.file.path);
        self.links.sort();
        self.links.dedup();
    }

    /// Binaries that were not found by a walk. Those in `named` count as named by the user.
    pub fn of(binaries: Vec<Subject>, named: HashSet<Name>) -> Self {
        let mut inventory = Self {
            binaries,
            named,
            ..Self::default()
        };
        inventory.tidy();
        inventory
    }

    pub fn of_one(subject: Subject) -> Self {
        let named = HashSet::from_iter([subject.file.path.clone()]);
        Self::of(vec![subject], named)
    }
}

fn mount(machine: &mut Machine, path: &Name, kind: ArchiveKind) -> Result<(), Unreadable> {
    let file = machine
        .target
        .file(path, Case::Exact)
        .ok_or(Unreadable::Other(FileType::Gone))?;
    let mounted = machine
        .target
        .mount_archive(&file, package::unpacking_of(path));
    mounted.map_err(|error| match error.kind() {
        // What is compressed is a single file.
        std::io::ErrorKind::Unsupported if kind != ArchiveKind::Zip => Unreadable::Archive(kind),
        _ => error.into(),
    })?;
    if kind != ArchiveKind::Zip && machine.target.holds_image(path) {
        machine.target.unmount(path);
        return Err(Unreadable::Archive(ArchiveKind::ContainerImage));
    }
    Ok(())
}
