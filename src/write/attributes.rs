//! Reads the mode, owner and extended attributes of a file or directory, and applies them to its
//! replacement or copy.
//!
//! An attribute that cannot be set usually causes a warning, not an error. Permissions are then
//! reduced as needed, so that the new file is not open to more users than the old one.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use xattr::FileExt;

use super::{MacAttributes, Privilege, WriteWarning, posix_acl};
use crate::model::Name;

const S_ISUID: u32 = 0o4000;
const S_ISGID: u32 = 0o2000;
const GROUP_BITS: u32 = 0o070;
const CAPABILITIES: &str = "security.capability";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub mode: u32,
    pub owner: Owner,
    pub extended: Vec<(Name, Vec<u8>)>,
    /// Not stored in the journal.
    pub mac: MacAttributes,
}

/// Who should own a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A file with no original on disk belongs to the current user, and inherits its directory's
    /// ACLs.
    Writer,
    /// A copy belongs to the current user. It gets its original's group if the group affects
    /// access.
    WriterOfCopy { group: u32 },
    /// A replacement keeps the owner of the file that it replaces.
    Kept { user: u32, group: u32 },
}

impl Attributes {
    pub fn new(mode: u32) -> Self {
        Self {
            mode: mode & 0o777,
            owner: Owner::Writer,
            extended: Vec::new(),
            mac: MacAttributes::default(),
        }
    }

    /// Reads the attributes of `file`, which was opened from `path`.
    pub fn of(file: &File, path: &Name) -> io::Result<Self> {
        let metadata = file.metadata()?;
        // Listing fails where the file system has no extended attributes.
        let names = file.list_xattr().into_iter().flatten();
        let mut extended: Vec<_> = names
            .filter_map(|name| Some((Name::from_os(&name), file.get_xattr(&name).ok()??)))
            .collect();
        // These two are integrity checks of the old content, and would be wrong for the new.
        extended.retain(|(name, _)| *name != "security.ima" && *name != "security.evm");
        // The ACL is set last, because it can remove the permission needed to set the others.
        extended.sort_by_key(|(name, _)| *name == posix_acl::ACCESS);
        Ok(Self {
            mode: metadata.mode() & 0o7777,
            owner: Owner::Kept {
                user: metadata.uid(),
                group: metadata.gid(),
            },
            extended,
            mac: MacAttributes::of(path, &metadata),
        })
    }

    /// The attributes for a copy of this file. A copy keeps ACLs and extended attributes such as
    /// quarantine, but not setuid, setgid or capabilities.
    pub fn for_copy(self, mode: u32, path: &Name, warnings: &mut Vec<WriteWarning>) -> Self {
        let has_capabilities = self.value_of(CAPABILITIES).is_some();
        for (privilege, is_held) in [
            (Privilege::Setuid, self.mode & S_ISUID != 0),
            (Privilege::Setgid, self.mode & S_ISGID != 0),
            (Privilege::Capabilities, has_capabilities),
        ] {
            if is_held {
                let path = path.clone();
                warnings.push(WriteWarning::PrivilegeNotCopied { path, privilege });
            }
        }
        self.copied(mode & 0o777, path, warnings)
    }

    /// The attributes for a copy of this directory. A directory's setgid and sticky bits grant no
    /// privilege, so the copy keeps them.
    pub fn for_dir_copy(
        self,
        added_mode: u32,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> Self {
        let mode = self.mode | added_mode;
        self.copied(mode, path, warnings)
    }

    fn copied(mut self, mode: u32, path: &Name, warnings: &mut Vec<WriteWarning>) -> Self {
        self.extended.retain(|(name, _)| is_copied(name));
        if let Owner::Kept { group, .. } = self.owner {
            self.owner = Owner::WriterOfCopy { group };
        }
        Self {
            mode,
            mac: self.mac.for_copy(path, warnings),
            ..self
        }
    }

    fn value_of(&self, wanted: &str) -> Option<&[u8]> {
        let (_, value) = self.extended.iter().find(|(name, _)| *name == wanted)?;
        Some(value)
    }

    /// The mode to use without the ACL, with the group limited to the permissions that the ACL
    /// gives it.
    pub fn mode_without_acl(&self) -> u32 {
        let rights = self
            .value_of(posix_acl::ACCESS)
            .map_or(0o7, posix_acl::group_rights);
        self.mode & (!GROUP_BITS | (rights << 3))
    }

    /// Sets all attributes except those that [`MacAttributes::apply_after_rename`] sets. `file` is
    /// now at `current_path`, and warnings name its destination, `path`.
    ///
    /// The owner is set first, because `chown` clears the setuid bit and Linux capabilities.
    pub fn apply_to(
        &self,
        file: &File,
        current_path: &Name,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> io::Result<()> {
        let mut applied = self.clone();
        applied.set_owner(file, path, warnings)?;
        if self.owner != Owner::Writer {
            // The new file may have inherited ACLs from its directory that the original did not
            // have.
            let _ = file.remove_xattr(posix_acl::ACCESS);
            if file.metadata()?.is_dir() {
                let _ = file.remove_xattr(posix_acl::DEFAULT);
            }
        }
        applied.set_extended(file, path, warnings)?;
        if self.owner != Owner::Writer {
            self.mac.apply_before_rename(current_path, path, warnings);
        }
        applied.set_mode(file, path, warnings)
    }

    /// Sets the owner and group. If that fails, removes from `self` the permissions that would be
    /// unsafe under a different owner or group.
    fn set_owner(
        &mut self,
        file: &File,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> io::Result<()> {
        let current = file.metadata()?;
        match self.owner {
            Owner::Writer => {}
            Owner::WriterOfCopy { group } => {
                if current.gid() != group
                    && self.group_matters()
                    && fchown(file, None, Some(group)).is_err()
                {
                    let path = path.clone();
                    warnings.push(WriteWarning::GroupNotCopied { path, group });
                    self.limit_group_to_others();
                }
            }
            Owner::Kept { user, group } => {
                if current.gid() != group && fchown(file, None, Some(group)).is_err() {
                    let path = path.clone();
                    warnings.push(WriteWarning::GroupNotKept { path, group });
                    self.mode &= !S_ISGID;
                }
                if current.uid() != user && fchown(file, Some(user), None).is_err() {
                    let path = path.clone();
                    warnings.push(WriteWarning::OwnerNotKept { path, user });
                    self.mode &= !S_ISUID;
                }
            }
        }
        Ok(())
    }

    /// Whether the group's permissions differ from those of other users, or setgid is set.
    fn group_matters(&self) -> bool {
        let mode = self.mode_without_acl();
        // Bits 3 to 5 are the group's `rwx`, and bits 0 to 2 those of other users.
        (mode >> 3) & 7 != mode & 7 || mode & S_ISGID != 0
    }

    /// Takes from the group every permission that other users lack, and clears setgid.
    fn limit_group_to_others(&mut self) {
        let others = self.mode & 7;
        self.mode &= !S_ISGID;
        if self.value_of(posix_acl::ACCESS).is_none() {
            self.mode &= !GROUP_BITS | (others << 3);
        }
        for (name, acl) in &mut self.extended {
            if is_acl(name) {
                posix_acl::limit_group_rights(acl, others);
            }
        }
    }

    /// Sets the extended attributes. If the ACL cannot be set, restricts the mode in `self`.
    fn set_extended(
        &mut self,
        file: &File,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> io::Result<()> {
        for (name, value) in &self.extended {
            let found = file.get_xattr(name.as_path());
            if found.is_ok_and(|found| found.as_ref() == Some(value)) {
                continue;
            }
            let Err(error) = file.set_xattr(name.as_path(), value) else {
                continue;
            };
            if error.kind() == io::ErrorKind::StorageFull {
                return Err(error);
            }
            warnings.push(WriteWarning::AttributeNotKept {
                path: path.clone(),
                name: name.clone(),
                error,
            });
            if *name == posix_acl::ACCESS {
                self.mode = self.mode_without_acl();
            }
        }
        Ok(())
    }

    fn set_mode(
        &self,
        file: &File,
        path: &Name,
        warnings: &mut Vec<WriteWarning>,
    ) -> io::Result<()> {
        let mode = self.mode;
        // FAT and some shared directories have one mode for all files, which cannot be changed.
        if file.metadata()?.mode() & 0o7777 != mode
            && let Err(error) = file.set_permissions(Permissions::from_mode(mode))
        {
            // The file still has the temporary's private mode, so the file system does have modes.
            if file.metadata()?.mode() & 0o777 == 0o600 {
                return Err(error);
            }
            let path = path.clone();
            warnings.push(WriteWarning::ModeNotSet { path, mode, error });
        }
        Ok(())
    }
}

fn is_acl(name: &Name) -> bool {
    *name == posix_acl::ACCESS || *name == posix_acl::DEFAULT
}

/// Whether a copy inherits this extended attribute.
fn is_copied(name: &Name) -> bool {
    is_acl(name) || !(name.starts_with(b"security.") || name.starts_with(b"system."))
}
