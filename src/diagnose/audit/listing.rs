//! Telling what the entries of a directory are, by their content.

use bstr::ByteSlice;
use rayon::prelude::*;

use super::{Inventory, Progress};
use crate::format;
use crate::loader::{Machine, Subject};
use crate::model::{ArchiveKind, FileType, Kind, Name, Unreadable};
use crate::package::{self, hosts, platforms, python};
use crate::vfs::{Case, EntryKind, identify_archive};

/// What a directory's listing turned up.
pub enum Item {
    Link(Name),
    Binary(Subject),
    Windows(Name),
    Dir(Name),
    Archive(Name, ArchiveKind),
    Unreadable(Name, Unreadable),
}

impl Item {
    pub fn path(&self) -> &Name {
        match self {
            Self::Binary(subject) => &subject.path,
            Self::Link(path)
            | Self::Windows(path)
            | Self::Dir(path)
            | Self::Archive(path, _)
            | Self::Unreadable(path, _) => path,
        }
    }
}

/// The readable binaries under a real directory, sorted, with archives left closed.
pub fn binaries_in(machine: &Machine, top: &Name) -> Vec<Subject> {
    contents_of(machine, top).binaries
}

/// The files under a real directory that look like binaries but cannot be parsed.
pub fn damaged_in(machine: &Machine, top: &Name) -> impl Iterator<Item = Name> + use<> {
    let unreadable = contents_of(machine, top).unreadable.into_iter();
    unreadable
        .filter(|(_, why)| why.is_fault_of_file())
        .map(|(path, _)| path)
}

/// [`binaries_in`], followed by the binaries elsewhere that its symlinks point to.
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
    let mut contents = Inventory::default();
    scan_tree(machine, top, &|_| {}, |item| {
        match item {
            Item::Dir(dir) => return Some(dir),
            Item::Binary(subject) => contents.binaries.push(subject),
            Item::Link(link) => contents.links.push(link),
            Item::Unreadable(path, why) => contents.unreadable.push((path, why)),
            Item::Archive(..) | Item::Windows(_) => {}
        }
        None
    });
    contents.tidy();
    contents
}

/// Identifies the files below `top` by their content, in parallel, one level of directories at a
/// time. `visit` gets the items in a fixed order, and returns each directory that is to be entered.
///
/// To go through names without opening files, use [`Target::walk`](crate::vfs::Target::walk).
pub fn scan_tree(
    machine: &Machine,
    top: &Name,
    progress: Progress,
    mut visit: impl FnMut(Item) -> Option<Name>,
) {
    let mut dirs = vec![top.clone()];
    while !dirs.is_empty() {
        let items: Vec<Item> = dirs
            .par_iter()
            .with_max_len(1)
            .flat_map(|dir| look_into(machine, dir, progress))
            .collect();
        dirs = items.into_iter().filter_map(&mut visit).collect();
    }
}

/// The readable binaries in a real directory itself.
pub fn binaries_beside(machine: &Machine, dir: &Name) -> impl Iterator<Item = Subject> {
    look_into(machine, dir, &|_| {})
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
fn look_into(machine: &Machine, dir: &Name, progress: Progress) -> Vec<Item> {
    let entries = match machine.target.list(dir) {
        Ok(entries) => entries,
        Err(error) => return vec![Item::Unreadable(dir.clone(), error.into())],
    };
    let peek = machine.target.peeker(dir);
    let item = |(name, kind): &(Name, EntryKind)| match kind {
        EntryKind::Dir if name.ends_with(b".dSYM") => None,
        EntryKind::Dir => Some(Item::Dir(dir.join(name))),
        EntryKind::Link => Some(Item::Link(dir.join(name))),
        EntryKind::File => {
            let item = peek(name)
                .map_err(Unreadable::from)
                .and_then(|start| look_at(machine, dir, name, &start));
            item.unwrap_or_else(|why| Some(Item::Unreadable(dir.join(name), why)))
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
    dir: &Name,
    leaf: &Name,
    start: &[u8],
) -> Result<Option<Item>, Unreadable> {
    if format::sniff(start).is_none() {
        // A download that failed leaves a package that is empty, or a web page.
        let by_name = package::is_packed(leaf);
        let kind = identify_archive(leaf, start).or(by_name.then_some(ArchiveKind::Zip));
        return match kind {
            Some(kind) => Ok(Some(Item::Archive(dir.join(leaf), kind))),
            None => in_place_of_binary(machine, dir, leaf, start),
        };
    }
    let path = &dir.join(leaf);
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
    dir: &Name,
    leaf: &Name,
    start: &[u8],
) -> Result<Option<Item>, Unreadable> {
    if !leaf.ends_in(&[".so", ".dylib", ".node", ".pyd", ".dll", ".exe"]) || leaf.starts_with(b"._")
    {
        return Ok(None);
    }
    let (path, is_for_windows) = (dir.join(leaf), leaf.ends_in(&[".pyd", ".dll", ".exe"]));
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
        // An empty library may be a place where a container engine mounts the host's.
        _ if (!leaf.starts_with(b"lib") || hosts::by_file_name(&path).is_some()) && is_empty() => {
            Err(Unreadable::Empty)
        }
        why if is_surely_module(&path) => Err(why),
        _ => Ok(None),
    }
}

/// A mesh or a Dockerfile may end in `.node` too. AIX's addons have a format of their own.
fn is_surely_module(path: &Name) -> bool {
    let is_addon = || {
        platforms::among_builds(path).is_some_and(|(_, inside)| {
            (platforms::names_a_platform(&inside) || inside.contains_str("/Release/"))
                && !inside.contains_str("aix")
        })
    };
    if path.ends_with(b".node") {
        is_addon()
    } else {
        python::is_named_as_module(path) && !path.leaf().contains_str("-aix")
    }
}
