//! The mode, owner and extended attributes of a file or directory: reading them, and giving them to a replacement or copy.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use xattr::FileExt;

use super::{MacAttributes, Notice, Privilege, posix_acl};
use crate::model::Name;

const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;
const CAPABILITIES: &str = "security.capability";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub mode: u32,
    pub owner: Owner,
    pub extended: Vec<(Name, Vec<u8>)>,
    /// The journal does not hold these.
    pub mac: MacAttributes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A file with no original on disk belongs to whoever writes it, and inherits its directory's access lists.
    Writer,
    /// A copy belongs to whoever makes it. It has its original's group where that decides who may use it.
    WriterOfCopy {
        group: u32,
    },
    Kept {
        user: u32,
        group: u32,
    },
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

    /// `file` was opened from `path`.
    pub fn of(file: &File, path: &Name) -> io::Result<Self> {
        let metadata = file.metadata()?;
        // Listing fails where the file system has no extended attributes.
        let names = file.list_xattr().into_iter().flatten();
        let mut extended: Vec<_> = names
            .filter_map(|name| Some((Name::from_os(&name), file.get_xattr(&name).ok()??)))
            .collect();
        // These two are integrity checks of the old content, and would be wrong for the new.
        extended.retain(|(name, _)| *name != "security.ima" && *name != "security.evm");
        // An access list can take away the permission that setting the others needs.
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

    /// A copy of a file keeps access lists and marks such as quarantine, but no privilege.
    pub fn for_copy(self, mode: u32, path: &Name, notes: &mut Vec<Notice>) -> Self {
        let privileges = [
            (Privilege::Setuid, self.mode & SET_USER != 0),
            (Privilege::Setgid, self.mode & SET_GROUP != 0),
            (
                Privilege::Capabilities,
                self.value_of(CAPABILITIES).is_some(),
            ),
        ];
        for (privilege, _) in privileges.into_iter().filter(|(_, is_held)| *is_held) {
            notes.push(Notice::PrivilegeNotCopied {
                path: path.clone(),
                privilege,
            });
        }
        self.copied(mode & 0o777, path, notes)
    }

    /// A directory's setgid and sticky bits are no privilege, so its copy has them.
    pub fn for_dir_copy(self, added_mode: u32, path: &Name, notes: &mut Vec<Notice>) -> Self {
        let mode = self.mode | added_mode;
        self.copied(mode, path, notes)
    }

    fn copied(mut self, mode: u32, path: &Name, notes: &mut Vec<Notice>) -> Self {
        self.extended.retain(|(name, _)| is_copied(name));
        if let Owner::Kept { group, .. } = self.owner {
            self.owner = Owner::WriterOfCopy { group };
        }
        Self {
            mode,
            mac: self.mac.for_copy(path, notes),
            ..self
        }
    }

    fn value_of(&self, wanted: &str) -> Option<&[u8]> {
        self.extended
            .iter()
            .find(|(name, _)| *name == wanted)
            .map(|(_, value)| value.as_slice())
    }

    /// The mode that gives the group no more than it has under the access list.
    pub fn mode_without_access_list(&self) -> u32 {
        let rights = self
            .value_of(posix_acl::ACCESS)
            .map_or(7, posix_acl::group_rights);
        self.mode & (!0o070 | rights << 3)
    }

    /// Sets all except what [`MacAttributes::give_in_place`] sets. `file` is now at `place`; notices name `path`.
    ///
    /// The owner goes first: changing it clears the setuid bit and Linux's capabilities.
    pub fn give_to(
        &self,
        file: &File,
        place: &Name,
        path: &Name,
        notes: &mut Vec<Notice>,
    ) -> io::Result<()> {
        let mut given = self.clone();
        given.give_owner(file, path, notes)?;
        if self.owner != Owner::Writer {
            // The new file may have inherited access lists from its directory that the original did not have.
            let _ = file.remove_xattr(posix_acl::ACCESS);
            if file.metadata()?.is_dir() {
                let _ = file.remove_xattr(posix_acl::DEFAULT);
            }
        }
        given.give_extended(file, path, notes)?;
        if self.owner != Owner::Writer {
            self.mac.give_before_rename(place, path, notes);
        }
        given.give_mode(file, path, notes)
    }

    /// If the owner or group cannot be set, removes from `self` the rights that would be unsafe under another.
    fn give_owner(&mut self, file: &File, path: &Name, notes: &mut Vec<Notice>) -> io::Result<()> {
        let fresh = file.metadata()?;
        match self.owner {
            Owner::Writer => {}
            Owner::WriterOfCopy { group } => {
                if fresh.gid() != group
                    && self.group_matters()
                    && fchown(file, None, Some(group)).is_err()
                {
                    notes.push(Notice::GroupNotCopied {
                        path: path.clone(),
                        group,
                    });
                    self.limit_group_to_others();
                }
            }
            Owner::Kept { user, group } => {
                if fresh.gid() != group && fchown(file, None, Some(group)).is_err() {
                    notes.push(Notice::GroupNotKept {
                        path: path.clone(),
                        group,
                    });
                    self.mode &= !SET_GROUP;
                }
                if fresh.uid() != user && fchown(file, Some(user), None).is_err() {
                    notes.push(Notice::OwnerNotKept {
                        path: path.clone(),
                        user,
                    });
                    self.mode &= !SET_USER;
                }
            }
        }
        Ok(())
    }

    fn group_matters(&self) -> bool {
        let mode = self.mode_without_access_list();
        (mode >> 3) & 7 != mode & 7 || mode & SET_GROUP != 0
    }

    fn limit_group_to_others(&mut self) {
        let others = self.mode & 7;
        self.mode &= !SET_GROUP;
        if self.value_of(posix_acl::ACCESS).is_none() {
            self.mode &= !0o070 | others << 3;
        }
        for (_, list) in self
            .extended
            .iter_mut()
            .filter(|(name, _)| is_access_list(name))
        {
            posix_acl::limit_group_rights(list, others);
        }
    }

    /// Narrows the mode in `self` if the access list is refused.
    fn give_extended(
        &mut self,
        file: &File,
        path: &Name,
        notes: &mut Vec<Notice>,
    ) -> io::Result<()> {
        for (name, value) in &self.extended {
            if file
                .get_xattr(name.as_path())
                .is_ok_and(|found| found.as_ref() == Some(value))
            {
                continue;
            }
            let Err(error) = file.set_xattr(name.as_path(), value) else {
                continue;
            };
            if error.kind() == io::ErrorKind::StorageFull {
                return Err(error);
            }
            notes.push(Notice::AttributeNotKept {
                path: path.clone(),
                name: name.clone(),
                error,
            });
            if *name == posix_acl::ACCESS {
                self.mode = self.mode_without_access_list();
            }
        }
        Ok(())
    }

    fn give_mode(&self, file: &File, path: &Name, notes: &mut Vec<Notice>) -> io::Result<()> {
        let mode = self.mode;
        // FAT and some shared directories have one mode for all files, and refuse to change it.
        if file.metadata()?.mode() & 0o7777 != mode
            && let Err(error) = file.set_permissions(Permissions::from_mode(mode))
        {
            if file.metadata()?.mode() & 0o777 == 0o600 {
                return Err(error);
            }
            notes.push(Notice::ModeNotSet {
                path: path.clone(),
                mode,
                error,
            });
        }
        Ok(())
    }
}

fn is_access_list(name: &Name) -> bool {
    *name == posix_acl::ACCESS || *name == posix_acl::DEFAULT
}

fn is_copied(name: &Name) -> bool {
    is_access_list(name) || !name.starts_with(b"security.") && !name.starts_with(b"system.")
}
