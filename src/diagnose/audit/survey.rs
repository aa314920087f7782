//! Finding the binaries in files, folders and archives, by their content.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::diagnose::layout;
use crate::format;
use crate::loader::{Machine, Subject};
use crate::model::{Kind, Name, Unreadable};
use crate::target::{Case, Entry, EntryKind, is_zip};

/// Told how many files have just been dealt with.
pub type Progress<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
pub struct Inventory {
    /// Sorted by path.
    pub binaries: Vec<Subject>,
    /// The real paths of the folders named, and of the archives that are mounted as folders.
    pub trees: Vec<Name>,
    /// The binaries that were named one by one.
    pub named: HashSet<Name>,
    pub archives: Vec<Name>,
    /// Folders that hold a wheel's metadata.
    pub dist_infos: Vec<Name>,
    pub unreadable: Vec<(Name, Unreadable)>,
    /// The links that a move would break, each with the real path that it leads to.
    pub loose_links: Vec<(Name, Name)>,
}

enum Sighting {
    Link(Name),
    Binary(Subject),
    Folder(Name),
    Wheel(Name),
    Unreadable(Name, Unreadable),
}

impl Inventory {
    /// Adds what is at an absolute path. With `open_archives`, wheels and zips count as folders.
    pub fn add(
        &mut self,
        machine: &mut Machine,
        path: &Name,
        open_archives: bool,
        progress: Progress,
    ) -> Result<(), Unreadable> {
        let found = machine.target.lookup(path, Case::Ignore).map_err(|error| Unreadable::Io(error.to_string()))?;
        let is_archive = || machine.target.peek(&found.path).is_ok_and(|start| is_zip(&start));
        match found.file() {
            Some(_) if open_archives && is_archive() => self.mount(machine, &found.path)?,
            None if found.entry == Entry::Folder => {}
            _ => {
                // A shell's `lib/*` also names what is only for linking.
                match machine.subject(path) {
                    Ok(subject) if !matches!(subject.binary.kind(), Kind::Other(_)) => self.binaries.push(subject),
                    Ok(_) | Err(Unreadable::Other(format::STATIC_ARCHIVE)) => {}
                    Err(why) => return Err(why),
                }
                self.named.insert(found.path);
                return Ok(());
            }
        }
        self.trees.push(found.path.clone());
        let top = found.path;
        let mut folders = vec![top.clone()];
        while !folders.is_empty() {
            let sightings: Vec<Sighting> =
                folders.par_iter().flat_map(|folder| look_into(machine, folder, progress)).collect();
            folders.clear();
            for sighting in sightings {
                match sighting {
                    Sighting::Binary(subject) => self.binaries.push(subject),
                    Sighting::Link(link) => {
                        self.loose_links.extend(loose_end(machine, &top, &link).map(|end| (link, end)))
                    }
                    Sighting::Unreadable(path, why) => self.unreadable.push((path, why)),
                    Sighting::Folder(folder) if folder.ends_with(b".dist-info") => self.dist_infos.push(folder),
                    Sighting::Folder(folder) => folders.push(folder),
                    Sighting::Wheel(path) if !open_archives || machine.target.local_path(&path).is_none() => {}
                    Sighting::Wheel(path) => match self.mount(machine, &path) {
                        Ok(()) => {
                            self.trees.push(path.clone());
                            folders.push(path);
                        }
                        Err(why) => self.unreadable.push((path, why)),
                    },
                }
            }
        }
        Ok(())
    }

    fn mount(&mut self, machine: &mut Machine, path: &Name) -> Result<(), Unreadable> {
        let file = machine.target.file(path, Case::Exact).ok_or(Unreadable::Other("no longer there"))?;
        machine.target.mount_archive(&file)?;
        self.archives.push(file.path);
        Ok(())
    }

    /// Puts the binaries in order, once all are added.
    pub fn tidy(&mut self) {
        self.binaries.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        self.binaries.dedup_by(|a, b| a.file.path == b.file.path);
    }
}

/// The readable binaries under a real folder, sorted, with archives left closed.
pub fn binaries_in(machine: &Machine, top: &Name) -> Vec<Subject> {
    let (mut binaries, mut folders) = (Vec::new(), vec![top.clone()]);
    while let Some(folder) = folders.pop() {
        for sighting in look_into(machine, &folder, &|_| {}) {
            match sighting {
                Sighting::Binary(subject) => binaries.push(subject),
                Sighting::Folder(inner) => folders.push(inner),
                Sighting::Link(_) | Sighting::Wheel(_) | Sighting::Unreadable(..) => {}
            }
        }
    }
    binaries.sort_by(|a, b| a.file.path.cmp(&b.file.path));
    binaries
}

/// Where a link leads, if that is a binary outside the tree, or anything inside it by an absolute path.
fn loose_end(machine: &Machine, top: &Name, link: &Name) -> Option<Name> {
    let (Entry::Link(text), end) = (machine.target.entry(link).ok()?, machine.target.lookup(link, Case::Exact).ok()?)
    else {
        return None;
    };
    let is_foreign_binary = || {
        let format = end.file().and_then(|file| format::sniff(&machine.target.peek(&file.path).ok()?));
        format.is_some_and(|format| !crate::loader::is_system(format, &end.path))
    };
    let is_loose = if end.path.is_under(top) { text.is_absolute() } else { is_foreign_binary() };
    is_loose.then_some(end.path)
}

/// Links are not followed: what they lead to is either met by itself or is no part of the tree.
fn look_into(machine: &Machine, folder: &Name, progress: Progress) -> Vec<Sighting> {
    let entries = match machine.target.list(folder) {
        Ok(entries) => entries,
        Err(error) => return vec![Sighting::Unreadable(folder.clone(), error.into())],
    };
    let peek = machine.target.peeker(folder);
    let sight = |(name, kind): &(Name, EntryKind)| match kind {
        EntryKind::Folder if name.ends_with(b".dSYM") => None,
        EntryKind::Folder => Some(Sighting::Folder(folder.join(name))),
        EntryKind::Link => Some(Sighting::Link(folder.join(name))),
        EntryKind::File => {
            let path = folder.join(name);
            let sighting = peek(name).map_err(Unreadable::from).and_then(|start| look_at(machine, &path, start));
            sighting.unwrap_or_else(|why| Some(Sighting::Unreadable(path, why)))
        }
        _ => None,
    };
    let sightings = entries.par_iter().filter_map(sight).collect();
    progress(entries.len());
    sightings
}

fn look_at(machine: &Machine, path: &Name, start: [u8; 8]) -> Result<Option<Sighting>, Unreadable> {
    if format::sniff(&start).is_none() {
        return Ok((is_zip(&start) && layout::is_wheel(path)).then(|| Sighting::Wheel(path.clone())));
    }
    let file = machine.target.file(path, Case::Exact).ok_or(Unreadable::Other("no longer there"))?;
    match machine.binary_with_symbols(&file) {
        Ok(binary) if matches!(binary.kind(), Kind::Other(_)) => Ok(None),
        Ok(binary) => Ok(Some(Sighting::Binary(Subject { path: path.clone(), file, binary }))),
        // A universal static archive.
        Err(Unreadable::Other(_)) => Ok(None),
        Err(why) => Err(why),
    }
}
