//! Python wheels, packed or unpacked.

pub mod pack;
pub mod record;
mod tags;

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{Promise, has_extension};
use crate::model::Name;
use crate::target::{Target, Unpacking};

/// An installer moves `*.data/platlib` and `purelib` to the top, and writes a link as a text file.
pub(super) const UNPACKING: Unpacking = Unpacking {
    keeps_links: false,
    dropped_folders: |parts| match parts {
        [top, b"platlib" | b"purelib", ..] if top.ends_with(b".data") => 2,
        _ => 0,
    },
    ..super::PLAIN
};

pub(super) fn is_wheel(path: &Name) -> bool {
    has_extension(path, &[".whl"])
}

pub(super) fn is_metadata_folder(path: &[u8]) -> bool {
    path.ends_with(b".dist-info")
}

/// An unpacked wheel has one, and `site-packages` has many.
pub(super) fn metadata_folders(target: &Target, top: &Name) -> impl Iterator<Item = Name> + use<> {
    target
        .paths_in(top)
        .into_iter()
        .filter(|path| is_metadata_folder(path))
}

pub(super) fn has_record(target: &Target, metadata: &Name) -> bool {
    target.entry(&metadata.join("RECORD")).is_ok()
}

/// Scripts and data are installed outside `site-packages`.
pub(super) fn is_installed_apart(path: &Name) -> bool {
    path.ancestors().any(|folder| {
        matches!(&*folder.leaf(), b"scripts" | b"data") && folder.parent().ends_with(b".data")
    })
}

pub(super) fn promise_of_name(wheel: &Name) -> Option<Promise> {
    tags::promise(wheel.leaf().rsplit_str("-").take(1))
}

pub(super) fn promise_of_metadata(target: &Target, top: &Name) -> Option<Promise> {
    // In site-packages no one wheel speaks for the whole folder.
    let [metadata] = &metadata_folders(target, top).collect::<Vec<_>>()[..] else {
        return None;
    };
    let text = target.read_small(&metadata.join("WHEEL"), 1 << 20)?;
    tags::promise(text.lines().filter_map(|line| {
        line.strip_prefix(b"Tag:")?
            .trim_ascii()
            .rsplit_str("-")
            .next()
    }))
}

pub(super) fn library_folder<'a>(
    target: &Target,
    top: &Name,
    binaries: impl Iterator<Item = &'a Name>,
) -> Option<Name> {
    let metadata = metadata_folders(target, top).next()?.leaf();
    let packages: BTreeSet<Name> = binaries
        .filter_map(|path| path.ancestors().find(|folder| folder.parent() == *top))
        .collect();
    Some(match &Vec::from_iter(packages)[..] {
        // A namespace package is shared with other wheels, whose libraries would land in the same folder.
        [package] if target.entry(&package.join("__init__.py")).is_ok() => package.join(".dylibs"),
        _ => top.join([metadata.split_str("-").next()?, b".dylibs"].concat()),
    })
}
