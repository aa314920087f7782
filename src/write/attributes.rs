//! Reads the mode, owner and extended attributes of a file or directory, and applies them to its
//! replacement or copy.
//!
//! An attribute that cannot be set usually causes a warning, not an error. Permissions are then
//! reduced as needed, so that the new file is not open to more users than the old one. A `path`
//! that is passed with `warnings` is the new file's final path, which the warnings name.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use xattr::FileExt;

use super::{MacAttributes, Privilege, WriteWarning, posix_acl};
use crate::model::Name;

const S_ISUID: u32 = 0o4000;
const S_ISGID: u32 = 0o2000;
const S_IRWXG: u32 = 0o070;
const S_IRWXO: u32 = 0o007;
const CAPABILITIES: &str = "security.capability";

type Warnings = Vec<WriteWarning>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub mode: u32,
    pub owner: Owner,
    pub xattrs: Vec<(Name, Vec<u8>)>,
    /// The macOS ACL and file flags. They are not stored in the undo journal.
    pub mac: MacAttributes,
}

/// Who should own a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A file with no original on disk belongs to the current user, and inherits its directory's
    /// ACLs.
    CurrentUser,
    /// A copy belongs to the current user. It gets its original's group if the group affects
    /// access.
    CurrentUserWithGroup { group: u32 },
    /// A replacement keeps the owner of the file that it replaces.
    Kept { user: u32, group: u32 },
}

impl Attributes {
    pub fn new(mode: u32) -> Self {
        Self {
            mode: mode & 0o777,
            owner: Owner::CurrentUser,
            xattrs: Vec::new(),
            mac: MacAttributes::default(),
        }
    }

    /// Reads the attributes of `file`, which was opened from `path`.
    pub fn read(file: &File, path: &Name) -> io::Result<Self> {
        let metadata = file.metadata()?;
        // Listing fails where the file system has no extended attributes.
        let names = file.list_xattr().into_iter().flatten();
        let mut xattrs: Vec<_> = names
            .filter_map(|name| Some((Name::from_os(&name), file.get_xattr(&name).ok()??)))
            .collect();
        // These two are integrity checks of the old content, and would be wrong for the new.
        xattrs.retain(|(name, _)| *name != "security.ima" && *name != "security.evm");
        // The ACL is set last, because it can remove the permission needed to set the others.
        xattrs.sort_by_key(|(name, _)| *name == posix_acl::ACCESS);
        Ok(Self {
            mode: metadata.mode() & 0o7777,
            owner: Owner::Kept {
                user: metadata.uid(),
                group: metadata.gid(),
            },
            xattrs,
            mac: MacAttributes::read(path, &metadata),
        })
    }

    /// The attributes for a copy of this file. A copy keeps ACLs and extended attributes such as
    /// quarantine, but not setuid, setgid or capabilities.
    pub fn for_copy(self, mode: u32, path: &Name, warnings: &mut Warnings) -> Self {
        let has_capabilities = self.xattr(CAPABILITIES).is_some();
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
        self.into_copy(mode & 0o777, path, warnings)
    }

    /// The attributes for a copy of this directory. A directory's setgid and sticky bits grant no
    /// privilege, so the copy keeps them.
    pub fn for_dir_copy(self, added_mode: u32, path: &Name, warnings: &mut Warnings) -> Self {
        let mode = self.mode | added_mode;
        self.into_copy(mode, path, warnings)
    }

    fn into_copy(mut self, mode: u32, path: &Name, warnings: &mut Warnings) -> Self {
        self.xattrs.retain(|(name, _)| is_copied(name));
        if let Owner::Kept { group, .. } = self.owner {
            self.owner = Owner::CurrentUserWithGroup { group };
        }
        self.mode = mode;
        self.mac = self.mac.for_copy(path, warnings);
        self
    }

    fn xattr(&self, wanted: &str) -> Option<&[u8]> {
        let (_, value) = self.xattrs.iter().find(|(name, _)| *name == wanted)?;
        Some(value)
    }

    /// The mode to use without the ACL, with the group limited to the permissions that the ACL
    /// gives it.
    pub fn mode_without_acl(&self) -> u32 {
        match self.xattr(posix_acl::ACCESS) {
            Some(acl) => limit_group(self.mode, posix_acl::group_permissions(acl)),
            None => self.mode,
        }
    }

    /// Sets all attributes except those that [`MacAttributes::apply_after_rename`] sets. `file` is
    /// now at `current_path`.
    ///
    /// The owner is set first, because `chown` clears the setuid bit and Linux capabilities.
    pub fn apply_to(
        &self,
        file: &File,
        current_path: &Name,
        path: &Name,
        warnings: &mut Warnings,
    ) -> io::Result<()> {
        // Each failure reduces the permissions that the later calls set.
        let mut applied = self.clone();
        applied.set_owner(file, path, warnings)?;
        let has_original = self.owner != Owner::CurrentUser;
        if has_original {
            // The new file may have inherited ACLs from its directory that the original did not
            // have.
            let _ = file.remove_xattr(posix_acl::ACCESS);
            if file.metadata()?.is_dir() {
                let _ = file.remove_xattr(posix_acl::DEFAULT);
            }
        }
        applied.set_xattrs(file, path, warnings)?;
        if has_original {
            self.mac.apply_before_rename(current_path, path, warnings);
        }
        applied.set_mode(file, path, warnings)
    }

    /// Sets the owner and group. If that fails, removes from `self` the permissions that would be
    /// unsafe under a different owner or group.
    fn set_owner(&mut self, file: &File, path: &Name, warnings: &mut Warnings) -> io::Result<()> {
        let current = file.metadata()?;
        match self.owner {
            Owner::CurrentUser => {}
            Owner::CurrentUserWithGroup { group } => {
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
        (mode & S_IRWXG) >> 3 != mode & S_IRWXO || mode & S_ISGID != 0
    }

    /// Takes from the group every permission that other users lack, and clears setgid.
    fn limit_group_to_others(&mut self) {
        let others = self.mode & S_IRWXO;
        self.mode &= !S_ISGID;
        if self.xattr(posix_acl::ACCESS).is_none() {
            self.mode = limit_group(self.mode, others);
        }
        for (name, acl) in &mut self.xattrs {
            if is_acl(name) {
                posix_acl::limit_group_permissions(acl, others);
            }
        }
    }

    /// Sets the extended attributes. If the ACL cannot be set, restricts the mode in `self`.
    fn set_xattrs(&mut self, file: &File, path: &Name, warnings: &mut Warnings) -> io::Result<()> {
        for (name, value) in &self.xattrs {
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
            warnings.push(WriteWarning::XattrNotKept {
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

    fn set_mode(&self, file: &File, path: &Name, warnings: &mut Warnings) -> io::Result<()> {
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

/// Removes from `mode` the group's permissions that are not in `rwx`, which is from 0 to 7.
fn limit_group(mode: u32, rwx: u32) -> u32 {
    mode & (!S_IRWXG | (rwx << 3))
}

fn is_acl(name: &Name) -> bool {
    *name == posix_acl::ACCESS || *name == posix_acl::DEFAULT
}

/// Whether a copy inherits this extended attribute.
fn is_copied(name: &Name) -> bool {
    is_acl(name) || !name.starts_with_any(&["security.", "system."])
}
