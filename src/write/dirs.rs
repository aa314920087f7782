//! The permissions of directories. A copy is private while it is filled, and only then becomes like its original.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

use rustix::fs::{Mode, OFlags};

use super::{Attributes, MacAttributes, Notice};
use crate::model::Name;
use crate::vfs::READING;

const OWNER_RIGHTS: u32 = 0o700;

fn open(path: &Name) -> io::Result<File> {
    Ok(rustix::fs::open(
        path.as_path(),
        READING | OFlags::DIRECTORY | OFlags::NOFOLLOW,
        Mode::empty(),
    )?
    .into())
}

pub fn attributes_of(path: &Name) -> io::Result<Attributes> {
    Attributes::of(&open(path)?, path)
}

pub fn create_private(path: &Name) -> io::Result<()> {
    DirBuilder::new()
        .mode(OWNER_RIGHTS)
        .create(path.as_path())?;
    MacAttributes::drop_inherited(path);
    Ok(())
}

/// A failure is only a notice, because the directory's contents are complete and it stays private.
pub fn give_attributes(path: &Name, attributes: &Attributes, notes: &mut Vec<Notice>) {
    if let Err(error) = open(path).and_then(|dir| attributes.give_to(&dir, path, path, notes)) {
        notes.push(Notice::DirAttributesNotSet {
            path: path.clone(),
            error,
        });
    }
    attributes.mac.give_in_place(path, notes);
}

pub fn set_mode(path: &Name, mode: u32) -> io::Result<()> {
    open(path)?.set_permissions(Permissions::from_mode(mode))
}

/// Lets the owner empty a read-only directory. If this fails, the removal that follows says why.
pub fn allow_emptying(path: &Name, mode: u32) {
    if mode & OWNER_RIGHTS != OWNER_RIGHTS {
        let _ = set_mode(path, mode | OWNER_RIGHTS);
    }
}

/// For an existing directory that receives a copy of `original`: the mode that lets in no more users than that does.
/// `None` if it has such a mode.
pub fn narrower_mode(path: &Name, original: &Attributes) -> io::Result<Option<u32>> {
    let mode = fs::symlink_metadata(path.as_path())?.permissions().mode() & 0o7777;
    let excess = mode & 0o077 & !original.mode_without_access_list();
    Ok((excess != 0).then_some(mode & !excess))
}
