//! Directory permissions. A copied directory is private while it is filled, and gets its original's
//! attributes afterward.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

use rustix::fs::{Mode, OFlags};

use super::{Attributes, MacAttributes, WriteWarning};
use crate::model::Name;
use crate::vfs::READ_FLAGS;

const S_IRWXU: u32 = 0o700;

fn open(path: &Name) -> io::Result<File> {
    let flags = READ_FLAGS | OFlags::DIRECTORY | OFlags::NOFOLLOW;
    Ok(rustix::fs::open(path.as_path(), flags, Mode::empty())?.into())
}

pub fn read_attributes(path: &Name) -> io::Result<Attributes> {
    Attributes::read(&open(path)?, path)
}

/// Creates a directory that only its owner can enter.
pub fn create_private(path: &Name) -> io::Result<()> {
    DirBuilder::new().mode(S_IRWXU).create(path.as_path())?;
    MacAttributes::clear_acl(path);
    Ok(())
}

/// Sets a directory's final attributes. A failure is only a warning, because the directory's
/// contents are complete and it stays private.
pub fn set_attributes(path: &Name, attributes: &Attributes, warnings: &mut Vec<WriteWarning>) {
    if let Err(error) = open(path).and_then(|dir| attributes.apply_to(&dir, path, path, warnings)) {
        let path = path.clone();
        warnings.push(WriteWarning::DirAttributesNotSet { path, error });
    }
    attributes.mac.apply_after_rename(path, warnings);
}

pub fn set_mode(path: &Name, mode: u32) -> io::Result<()> {
    open(path)?.set_permissions(Permissions::from_mode(mode))
}

/// Lets the owner empty a read-only directory. If this fails, the removal that follows reports the
/// error.
pub fn allow_emptying(path: &Name, mode: u32) {
    if mode & S_IRWXU != S_IRWXU {
        let _ = set_mode(path, mode | S_IRWXU);
    }
}

/// Returns the mode that the existing directory `path` needs so that it admits no more users than
/// `original`, which is copied into it. `None` if its mode is already strict enough.
pub fn restricted_mode(path: &Name, original: &Attributes) -> io::Result<Option<u32>> {
    let mode = fs::symlink_metadata(path.as_path())?.permissions().mode() & 0o7777;
    // The permissions of the group and of other users (0o077) that the original does not grant.
    let excess = mode & 0o077 & !original.mode_without_acl();
    Ok((excess != 0).then_some(mode & !excess))
}
