//! Unix users and file permissions in a container image. Other targets do not record owners.

use bstr::ByteSlice;

use super::{Case, Target};
use crate::model::{Name, User};

const MAX_DATABASE_SIZE: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct Permissions {
    pub mode: u32,
    pub owner: u64,
    pub group: u64,
}

/// Each value is the permission's bit within one `rwx` group of a mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read = 4,
    /// For a directory, permission to search it.
    Execute = 1,
}

impl Permissions {
    fn allow(self, user: &User, access: Access) -> bool {
        let bits = if user.id == self.owner {
            self.mode >> 6
        } else if user.groups.contains(&self.group) {
            self.mode >> 3
        } else {
            self.mode
        };
        bits & access as u32 != 0
    }
}

impl Target {
    fn permissions(&self, path: &Name) -> Option<Permissions> {
        let (store, inner) = self.store_of(path);
        store.permissions(inner)
    }

    /// The real path whose permissions deny `user` access to the file at `path`: the outermost such
    /// directory, or else the file itself. `None` if access is allowed.
    pub fn access_denied_by(&self, user: &User, path: &Name, access: Access) -> Option<Name> {
        let file = self.file(path, Case::Exact)?.path;
        if user.id == 0 {
            // Even root needs at least one execute bit.
            let is_denied = access == Access::Execute && self.permissions(&file)?.mode & 0o111 == 0;
            return is_denied.then_some(file);
        }
        let denies = |path: &Name, access| {
            self.permissions(path)
                .is_some_and(|p| !p.allow(user, access))
        };
        let as_spelled = path.ancestors().filter_map(|above| self.dir(&above));
        let directories = as_spelled.chain(file.ancestors());
        let unsearchable = directories.filter(|directory| denies(directory, Access::Execute));
        unsearchable
            .min_by_key(|directory| directory.len())
            .or_else(|| denies(&file, access).then_some(file))
    }

    pub fn owner(&self, path: &Name) -> Option<u64> {
        Some(self.permissions(path)?.owner)
    }

    /// Resolves a Dockerfile's `USER[:GROUP]`, each a name or a number, in the image's
    /// `/etc/passwd` and `/etc/group`. `None` if a name is unknown.
    pub fn user(&self, text: &str) -> Option<User> {
        let table = |path: &str| {
            self.read_small(&path.into(), MAX_DATABASE_SIZE)
                .unwrap_or_default()
        };
        let (passwd, groups) = (table("/etc/passwd"), table("/etc/group"));
        let number = |field: &[u8]| field.to_str().ok()?.parse::<u64>().ok();
        let (name, group) = text.split_once(':').unwrap_or((text, ""));
        let name = if name.is_empty() { "0" } else { name };
        let account = row(&passwd, name);
        let id = number(name.as_bytes()).or_else(|| number(account.as_ref()?[2]));
        let id = id.or((name == "root").then_some(0))?;
        let groups = match (group, &account) {
            // Docker puts a user without an account in group 0.
            ("", None) => vec![0],
            ("", Some(account)) => {
                let has_user =
                    |row: &Vec<&[u8]>| row[3].split_str(",").any(|member| member == account[0]);
                let others = rows(&groups).filter(has_user).map(|row| row[2]);
                others.chain([account[3]]).filter_map(number).collect()
            }
            _ => vec![number(group.as_bytes()).or_else(|| number(row(&groups, group)?[2]))?],
        };
        let name = account.map_or(name.into(), |account| Name::new(account[0]));
        Some(User { name, id, groups })
    }
}

/// The fields of each line of `/etc/passwd` (`app:x:1000:1000:...`) or `/etc/group`
/// (`staff:x:50:app,www`): name, password, ID, and then the user's group ID or the group's members.
fn rows(table: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let rows = table
        .lines()
        .map(|line| line.split_str(":").collect::<Vec<_>>());
    rows.filter(|fields| fields.len() >= 4)
}

/// The row with this name or number.
fn row<'a>(table: &'a [u8], key: &str) -> Option<Vec<&'a [u8]>> {
    rows(table).find(|fields| [fields[0], fields[2]].contains(&key.as_bytes()))
}
