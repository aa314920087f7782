//! Finding the binaries in files, folders and archives, by their content.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::diagnose::PathPattern;
use crate::format::{self, archive};
use crate::loader::{Machine, Subject};
use crate::model::{ArchiveKind, FileType, Kind, Name, Unreadable};
use crate::package::{self, declared, hosts, python, sealable::SIGNATURE_FOLDER};
use crate::target::{Case, Entry, EntryKind, Resolved, can_be_opened, identify_archive};

/// How many archives may lie one inside the other.
const MAX_NESTING: usize = 4;
/// For all the archives inside other archives, which may have to be spilled.
const MAX_INNER_ARCHIVES: usize = 10_000;
const MAX_INNER_BYTES: u64 = 4 << 30;

/// Told how many files have just been dealt with.
pub type Progress<'a> = &'a (dyn Fn(usize) + Sync);

/// Which archives count as folders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Archives {
    None,
    /// The zips that are named.
    Named,
    /// Also those in plain folders and plain archives. One that cannot be opened is recorded.
    All,
}

#[derive(Clone, Default)]
pub struct Inventory {
    /// Sorted by path.
    pub binaries: Vec<Subject>,
    /// The real paths of the folders named, and of the archives that are mounted as folders.
    pub trees: Vec<Name>,
    /// The binaries that were named one by one.
    pub named: HashSet<Name>,
    pub archives: Vec<Name>,
    /// The folders that describe a package.
    pub metadata_folders: Vec<Name>,
    /// The files that describe a Debian, conda or npm package.
    pub descriptions: Vec<Name>,
    /// The folders that hold a `_CodeSignature`.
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

/// What a folder's listing turned up.
enum Item {
    Link(Name),
    Binary(Subject),
    Windows(Name),
    Folder(Name),
    Archive(Name, ArchiveKind),
    Unreadable(Name, Unreadable),
}

impl Item {
    fn path(&self) -> &Name {
        match self {
            Self::Binary(subject) => &subject.path,
            Self::Link(path)
            | Self::Windows(path)
            | Self::Folder(path)
            | Self::Archive(path, _)
            | Self::Unreadable(path, _) => path,
        }
    }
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
        let found = machine
            .target
            .lookup(path, Case::Ignore)
            .map_err(|error| Unreadable::Io(error.to_string()))?;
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
            None if found.entry == Entry::Folder => {}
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
                .any(|file| file.loader().letter_case() == Case::Exact)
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
        let mut folders = vec![top.clone()];
        let mut archives = Vec::new();
        while !folders.is_empty() {
            let items: Vec<Item> = folders
                .par_iter()
                .with_max_len(1)
                .flat_map(|folder| look_into(machine, folder, walk.progress))
                .collect();
            folders.clear();
            for item in items {
                match item {
                    _ if self.ignores(item.path()) => self.ignored += 1,
                    Item::Windows(path) => self.for_other_platforms.push(path),
                    Item::Binary(subject) => self.binaries.push(subject),
                    Item::Link(link) => self.links.push(link),
                    Item::Unreadable(path, why) => self.unreadable.push((path, why)),
                    Item::Folder(folder) if package::is_metadata_folder(&folder) => {
                        self.metadata_folders.push(folder)
                    }
                    Item::Folder(folder) if folder.leaf() == SIGNATURE_FOLDER => {
                        self.sealed.push(folder.parent());
                        folders.push(folder);
                    }
                    Item::Folder(folder) => {
                        self.descriptions
                            .extend(declared::description_in(&machine.target, &folder));
                        folders.push(folder);
                    }
                    Item::Archive(path, kind) => archives.push((path, kind)),
                }
            }
        }
        archives.retain(|(path, kind)| !self.is_data(machine, top, path, *kind));
        for (path, kind) in archives {
            if walk.archives == Archives::All {
                self.enter(machine, walk, path, kind, nesting);
            } else {
                self.closed.push(path);
            }
        }
    }

    fn ignores(&self, path: &Name) -> bool {
        self.ignore.iter().any(|pattern| pattern.matches(path))
    }

    fn is_data(&self, machine: &Machine, top: &Name, path: &Name, kind: ArchiveKind) -> bool {
        let target = &machine.target;
        if package::holds_as_data(target, top, &self.metadata_folders, path) {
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
            self.metadata_folders.retain(|info| !info.is_under(&path));
            self.descriptions.retain(|folder| !folder.is_under(&path));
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

/// The readable binaries under a real folder, sorted, with archives left closed.
pub fn binaries_in(machine: &Machine, top: &Name) -> Vec<Subject> {
    contents_of(machine, top).binaries
}

/// The files under a real folder that look like binaries, and cannot be read as any.
pub fn damaged_in(machine: &Machine, top: &Name) -> impl Iterator<Item = Name> + use<> {
    let unreadable = contents_of(machine, top).unreadable.into_iter();
    unreadable
        .filter(|(_, why)| why.is_fault_of_file())
        .map(|(path, _)| path)
}

/// [`binaries_in`], and after them the binaries elsewhere that its links lead to.
pub fn binaries_reached_in(machine: &Machine, top: &Name) -> Vec<Subject> {
    let Inventory {
        mut binaries,
        links,
        ..
    } = contents_of(machine, top);
    let ends = links
        .iter()
        .filter_map(|link| machine.subject(&machine.subject(link).ok()?.file.path).ok());
    binaries.extend(ends.filter(|end| {
        !end.path.is_under(top)
            && !end.loader().is_system(&end.path)
            && !matches!(end.binary.kind(), Kind::Other(_))
    }));
    binaries
}

fn contents_of(machine: &Machine, top: &Name) -> Inventory {
    let (mut contents, mut folders) = (Inventory::default(), vec![top.clone()]);
    while let Some(folder) = folders.pop() {
        for item in look_into(machine, &folder, &|_| {}) {
            match item {
                Item::Binary(subject) => contents.binaries.push(subject),
                Item::Folder(inner) => folders.push(inner),
                Item::Link(link) => contents.links.push(link),
                Item::Unreadable(path, why) => contents.unreadable.push((path, why)),
                Item::Archive(..) | Item::Windows(_) => {}
            }
        }
    }
    contents.tidy();
    contents
}

/// The readable binaries in a real folder itself.
pub fn binaries_beside(machine: &Machine, folder: &Name) -> impl Iterator<Item = Subject> {
    look_into(machine, folder, &|_| {})
        .into_iter()
        .filter_map(|item| {
            if let Item::Binary(subject) = item {
                Some(subject)
            } else {
                None
            }
        })
}

/// Links are not followed: what they lead to is either met by itself or is no part of the tree.
fn look_into(machine: &Machine, folder: &Name, progress: Progress) -> Vec<Item> {
    let entries = match machine.target.list(folder) {
        Ok(entries) => entries,
        Err(error) => return vec![Item::Unreadable(folder.clone(), error.into())],
    };
    let peek = machine.target.peeker(folder);
    let item = |(name, kind): &(Name, EntryKind)| match kind {
        EntryKind::Folder if name.ends_with(b".dSYM") => None,
        EntryKind::Folder => Some(Item::Folder(folder.join(name))),
        EntryKind::Link => Some(Item::Link(folder.join(name))),
        EntryKind::File => {
            let item = peek(name)
                .map_err(Unreadable::from)
                .and_then(|start| look_at(machine, folder, name, &start));
            item.unwrap_or_else(|why| Some(Item::Unreadable(folder.join(name), why)))
        }
        _ => None,
    };
    // One entry may be a library that takes as long as a thousand others.
    let items = entries
        .par_iter()
        .with_max_len(32)
        .filter_map(item)
        .collect();
    progress(entries.len());
    items
}

fn look_at(
    machine: &Machine,
    folder: &Name,
    leaf: &Name,
    start: &[u8],
) -> Result<Option<Item>, Unreadable> {
    if format::sniff(start).is_none() {
        // A download that failed leaves a package that is empty, or a web page.
        let by_name = package::is_packed(leaf);
        let kind = identify_archive(leaf, start).or(by_name.then_some(ArchiveKind::Zip));
        return match kind {
            Some(kind) => Ok(Some(Item::Archive(folder.join(leaf), kind))),
            None => in_place_of_binary(machine, folder, leaf, start),
        };
    }
    let path = &folder.join(leaf);
    let file = machine
        .target
        .file(path, Case::Exact)
        .ok_or(Unreadable::Other(FileType::Gone))?;
    match machine.binary_with_symbols(&file) {
        Ok(binary) if matches!(binary.kind(), Kind::Other(_)) => Ok(None),
        Ok(binary) => Ok(Some(Item::Binary(Subject {
            path: path.clone(),
            file,
            binary,
        }))),
        // A universal static archive.
        Err(Unreadable::Other(_)) => Ok(None),
        Err(why) => Err(why),
    }
}

/// For a file that is no Mach-O or ELF file. If only a plug-in's name says what it was to be, no load would meet it.
fn in_place_of_binary(
    machine: &Machine,
    folder: &Name,
    leaf: &Name,
    start: &[u8],
) -> Result<Option<Item>, Unreadable> {
    if !leaf.ends_in(&[".so", ".dylib", ".node", ".pyd", ".dll", ".exe"]) || leaf.starts_with(b"._")
    {
        return Ok(None);
    }
    let (path, is_for_windows) = (folder.join(leaf), leaf.ends_in(&[".pyd", ".dll", ".exe"]));
    let is_empty = || {
        machine
            .target
            .file(&path, Case::Exact)
            .is_some_and(|file| file.id.len == 0)
    };
    match format::identify(start) {
        why @ Unreadable::Other(FileType::Windows)
            if python::is_named_as_module(leaf) && !is_for_windows =>
        {
            Err(why)
        }
        Unreadable::Other(FileType::Windows) => Ok(Some(Item::Windows(path))),
        _ if is_for_windows => Ok(None),
        why @ Unreadable::Other(FileType::GitLfsPointer | FileType::WebPage) => Err(why),
        _ if hosts::by_file_name(&path).is_some() && is_empty() => Err(Unreadable::Empty),
        _ => Ok(None),
    }
}
