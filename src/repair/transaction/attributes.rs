//! What a file has besides its content, and a new file in its place has to be given.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use xattr::FileExt;

use crate::model::Name;

const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;
const LINUX_ACL: &str = "system.posix_acl_access";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub mode: u32,
    /// User and group. `None` for a file that replaces no other, and belongs to whoever writes it.
    pub owner: Option<(u32, u32)>,
    pub extended: Vec<(Name, Vec<u8>)>,
}

impl Attributes {
    pub fn new(mode: u32) -> Self {
        Self { mode: mode & 0o777, owner: None, extended: Vec::new() }
    }

    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        // Listing fails where the file system has no extended attributes.
        let names = file.list_xattr().into_iter().flatten();
        let mut extended: Vec<_> =
            names.filter_map(|name| Some((Name::from_os(&name), file.get_xattr(&name).ok()??))).collect();
        // These two vouch for the old content.
        extended.retain(|(name, _)| *name != "security.ima" && *name != "security.evm");
        // An access list can take away the permission that setting the others needs.
        extended.sort_by_key(|(name, _)| *name == LINUX_ACL);
        Ok(Self { mode: metadata.mode() & 0o7777, owner: Some((metadata.uid(), metadata.gid())), extended })
    }

    /// A copy elsewhere keeps marks such as quarantine, but no privilege.
    pub fn for_copy(mut self, mode: u32) -> Self {
        self.extended.retain(|(name, _)| !name.starts_with(b"security.") && !name.starts_with(b"system."));
        Self { extended: self.extended, ..Self::new(mode) }
    }

    /// Returns a sentence for each thing that could not be kept. The owner goes first: changing it clears the setuid
    /// bit and Linux's capabilities.
    pub fn give_to(&self, file: &File, path: &Name) -> io::Result<Vec<String>> {
        let mut notes = Vec::new();
        let mut mode = self.mode;
        let fresh = file.metadata()?;
        if let Some((user, group)) = self.owner {
            if fresh.gid() != group && fchown(file, None, Some(group)).is_err() {
                notes.push(format!("{path} could not keep its group ({group})."));
                mode &= !SET_GROUP;
            }
            if fresh.uid() != user && fchown(file, Some(user), None).is_err() {
                notes.push(format!("{path} could not keep its owner ({user}), and is now yours."));
                mode &= !SET_USER;
            }
            // The folder may have handed down an access list that the old file did not have.
            let _ = file.remove_xattr(LINUX_ACL);
        }
        for (name, value) in &self.extended {
            let is_there = file.get_xattr(name.as_path()).is_ok_and(|found| found.as_ref() == Some(value));
            match if is_there { Ok(()) } else { file.set_xattr(name.as_path(), value) } {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
                Err(error) => notes.push(format!("{path} could not keep its attribute {name}: {error}.")),
                Ok(()) => {}
            }
        }
        // FAT and some shared folders have one mode for all files, and refuse to be told another.
        if file.metadata()?.mode() & 0o7777 != mode
            && let Err(error) = file.set_permissions(Permissions::from_mode(mode))
        {
            if file.metadata()?.mode() & 0o777 == 0o600 {
                return Err(error);
            }
            notes.push(format!("{path} could not be given mode {mode:o}: {error}."));
        }
        Ok(notes)
    }
}
