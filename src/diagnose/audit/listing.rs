//! Scans directories, and identifies each file as a binary, an archive or neither by its first
//! bytes.

use bstr::ByteSlice;
use rayon::prelude::*;

use super::{Inventory, Progress};
use crate::format;
use crate::loader::{Machine, Subject};
use crate::model::{ArchiveKind, FileType, Kind, Name, Unreadable};
use crate::package::{self, hosts, platforms, python};
use crate::vfs::{Case, EntryKind, identify_archive};

/// The file name extensions of Windows binaries.
pub const WINDOWS_EXTENSIONS: [&str; 3] = [".pyd", ".dll", ".exe"];

/// A directory entry that matters to an audit.
pub enum ScannedEntry {
    Link(Name),
    Binary(Subject),
    /// A Windows program or library.
    Windows(Name),
    Dir(Name),
    Archive(Name, ArchiveKind),
    Unreadable(Name, Unreadable),
}

impl ScannedEntry {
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

/// The readable binaries under a real directory, sorted. Archives are not opened.
pub fn binaries_in(machine: &Machine, top: &Name) -> Vec<Subject> {
    contents_of(machine, top).binaries
}

/// The files under a real directory that look like binaries but cannot be parsed.
pub fn damaged_in(machine: &Machine, top: &Name) -> impl Iterator<Item = Name> + use<> {
    let unreadable = contents_of(machine, top).unreadable.into_iter();
    let damaged = unreadable.filter(|(_, why)| why.is_file_invalid());
    damaged.map(|(path, _)| path)
}

/// [`binaries_in`], followed by the binaries elsewhere that its symlinks point to.
pub fn binaries_reached_in(machine: &Machine, top: &Name) -> Vec<Subject> {
    let contents = contents_of(machine, top);
    let (mut binaries, links) = (contents.binaries, contents.links.iter());
    for linked in links.filter_map(|link| machine.subject(link).ok()) {
        // The second lookup names the binary by its real path instead of the symlink's.
        if let Ok(file) = machine.subject(&linked.file.path)
            && !file.path.is_under(top)
            && !file.loader().is_system(&file.path)
            && !matches!(file.binary.kind(), Kind::Other(_))
        {
            binaries.push(file);
        }
    }
    binaries
}

fn contents_of(machine: &Machine, top: &Name) -> Inventory {
    let mut contents = Inventory::default();
    scan_tree(machine, top, &|_| {}, |item| {
        match item {
            ScannedEntry::Dir(dir) => return Some(dir),
            ScannedEntry::Binary(subject) => contents.binaries.push(subject),
            ScannedEntry::Link(link) => contents.links.push(link),
            ScannedEntry::Unreadable(path, why) => contents.unreadable.push((path, why)),
            ScannedEntry::Archive(..) | ScannedEntry::Windows(_) => {}
        }
        None
    });
    contents.sort_and_dedup();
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
    mut visit: impl FnMut(ScannedEntry) -> Option<Name>,
) {
    let mut dirs = vec![top.clone()];
    while !dirs.is_empty() {
        let items: Vec<ScannedEntry> = dirs
            .par_iter()
            .with_max_len(1)
            .flat_map(|dir| scan_dir(machine, dir, progress))
            .collect();
        dirs = items.into_iter().filter_map(&mut visit).collect();
    }
}

/// The readable binaries directly in a real directory.
pub fn binaries_beside(machine: &Machine, dir: &Name) -> impl Iterator<Item = Subject> {
    let items = scan_dir(machine, dir, &|_| {});
    items.into_iter().filter_map(|item| match item {
        ScannedEntry::Binary(subject) => Some(subject),
        _ => None,
    })
}

/// Identifies the entries of one directory. Symlinks are not followed: what they point to is either
/// scanned under its own name or is outside the tree.
fn scan_dir(machine: &Machine, dir: &Name, progress: Progress) -> Vec<ScannedEntry> {
    let entries = match machine.target.list(dir) {
        Ok(entries) => entries,
        Err(error) => return vec![ScannedEntry::Unreadable(dir.clone(), error.into())],
    };
    let peek = machine.target.peeker(dir);
    let items = entries
        .par_iter()
        // One entry may be a library that takes as long as a thousand others.
        .with_max_len(32)
        .filter_map(|(name, kind)| match kind {
            // A `.dSYM` holds debug information in Mach-O files that are never loaded.
            EntryKind::Dir if name.ends_with(b".dSYM") => None,
            EntryKind::Dir => Some(ScannedEntry::Dir(dir.join(name))),
            EntryKind::Link => Some(ScannedEntry::Link(dir.join(name))),
            EntryKind::File => peek(name)
                .map_err(Unreadable::from)
                .and_then(|start| identify_file(machine, dir, name, &start))
                .unwrap_or_else(|why| Some(ScannedEntry::Unreadable(dir.join(name), why))),
            _ => None,
        })
        .collect();
    progress(entries.len());
    items
}

/// Identifies a file from its first bytes, `start`. `Ok(None)` if it is irrelevant to an audit.
fn identify_file(
    machine: &Machine,
    dir: &Name,
    leaf: &Name,
    start: &[u8],
) -> Result<Option<ScannedEntry>, Unreadable> {
    if format::sniff(start).is_none() {
        // A failed download leaves a wheel that is empty or a web page. Opening it reports that.
        let is_wheel = package::is_packed(leaf);
        let kind = identify_archive(leaf, start).or(is_wheel.then_some(ArchiveKind::Zip));
        return match kind {
            Some(kind) => Ok(Some(ScannedEntry::Archive(dir.join(leaf), kind))),
            None => identify_non_binary(machine, dir, leaf, start),
        };
    }
    let path = dir.join(leaf);
    let file = machine.target.file(&path, Case::Exact);
    let file = file.ok_or(Unreadable::Other(FileType::Gone))?;
    match machine.binary_with_symbols(&file) {
        Ok(binary) if matches!(binary.kind(), Kind::Other(_)) => Ok(None),
        Ok(binary) => Ok(Some(ScannedEntry::Binary(Subject { path, file, binary }))),
        // A universal static archive.
        Err(Unreadable::Other(_)) => Ok(None),
        Err(why) => Err(why),
    }
}

/// Handles a file that is neither Mach-O nor ELF. Returns an error if the file is named like a
/// binary. No other check would notice a corrupt plug-in, because nothing links one.
fn identify_non_binary(
    machine: &Machine,
    dir: &Name,
    leaf: &Name,
    start: &[u8],
) -> Result<Option<ScannedEntry>, Unreadable> {
    let is_for_windows = leaf.ends_in(&WINDOWS_EXTENSIONS);
    let has_binary_name = is_for_windows || leaf.ends_in(&[".so", ".dylib", ".node"]);
    // A `._NAME` file is AppleDouble: the macOS metadata of `NAME`, not a binary.
    if !has_binary_name || leaf.starts_with(b"._") {
        return Ok(None);
    }
    let (path, why) = (dir.join(leaf), format::identify(start));
    match why {
        // A module for Linux or macOS that was built for Windows by mistake.
        Unreadable::Other(FileType::Windows)
            if python::is_named_as_module(leaf) && !is_for_windows =>
        {
            Err(why)
        }
        Unreadable::Other(FileType::Windows) => Ok(Some(ScannedEntry::Windows(path))),
        _ if is_for_windows => Ok(None),
        Unreadable::Other(FileType::GitLfsPointer | FileType::WebPage) => Err(why),
        _ if is_empty_plugin(machine, &path) => Err(Unreadable::Empty),
        _ if is_surely_module(&path) => Err(why),
        _ => Ok(None),
    }
}

/// An empty `lib*.so` does not count, since it may be a container's mount point for a library.
fn is_empty_plugin(machine: &Machine, path: &Name) -> bool {
    if path.leaf().starts_with(b"lib") && hosts::by_file_name(path).is_none() {
        return false;
    }
    let file = machine.target.file(path, Case::Exact);
    file.is_some_and(|file| file.id.len == 0)
}

/// Whether a path can only be a Python extension module or a Node.js addon. AIX's are exempt,
/// because they are XCOFF files.
fn is_surely_module(path: &Name) -> bool {
    if !path.ends_with(b".node") {
        return python::is_named_as_module(path) && !path.leaf().contains_str("-aix");
    }
    // A mesh or a Dockerfile may end in `.node` too, so the directory has to look like a build's.
    platforms::build_variant(path).is_some_and(|platforms::BuildVariant { label, .. }| {
        (platforms::names_a_platform(&label) || label.contains_str("/Release/"))
            && !label.contains_str("aix")
    })
}
