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
            let permissions = self.permissions(path);
            permissions.is_some_and(|permissions| !permissions.allow(user, access))
        };
        // With symlinks, the lookup passes through other directories than those above the file.
        let on_the_way = path.ancestors().filter_map(|dir| self.dir(&dir));
        let dirs = on_the_way.chain(file.ancestors());
        let unsearchable = dirs.filter(|dir| denies(dir, Access::Execute));
        let outermost = unsearchable.min_by_key(|dir| dir.len());
        outermost.or_else(|| denies(&file, access).then_some(file))
    }

    pub fn owner(&self, path: &Name) -> Option<u64> {
        Some(self.permissions(path)?.owner)
    }

    /// Resolves a Dockerfile's `USER[:GROUP]`, each a name or a number, in the image's
    /// `/etc/passwd` and `/etc/group`. `None` if a name is unknown.
    pub fn user(&self, text: &str) -> Option<User> {
        let [passwd, group_table] = ["/etc/passwd", "/etc/group"]
            .map(|path| self.read_small(&path.into(), MAX_DATABASE_SIZE))
            .map(Option::unwrap_or_default);
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let id = id_in(&passwd, user).or((user == "root").then_some(0))?;
        let account = find_row(&passwd, user);
        let groups = match &account {
            _ if !group.is_empty() => vec![id_in(&group_table, group)?],
            Some(account) => groups_of(account, &group_table),
            // Docker puts a user without an account in group 0.
            None => vec![0],
        };
        let name = account.map_or(user.into(), |account| Name::new(account.name));
        Some(User { name, id, groups })
    }
}

/// A line of `/etc/passwd` (`app:x:1000:1000:...`) or `/etc/group` (`staff:x:50:app,www`).
struct Row<'a> {
    name: &'a [u8],
    id: &'a [u8],
    /// A user's primary group ID, or a group's members.
    membership: &'a [u8],
}

fn rows(table: &[u8]) -> impl Iterator<Item = Row<'_>> {
    table.lines().filter_map(|line| {
        let mut fields = line.split_str(":");
        Some(Row {
            name: fields.next()?,
            // Skip the password.
            id: fields.nth(1)?,
            membership: fields.next()?,
        })
    })
}

fn find_row<'a>(table: &'a [u8], name_or_id: &str) -> Option<Row<'a>> {
    rows(table).find(|row| [row.name, row.id].contains(&name_or_id.as_bytes()))
}

fn id_in(table: &[u8], name_or_id: &str) -> Option<u64> {
    number(name_or_id.as_bytes()).or_else(|| number(find_row(table, name_or_id)?.id))
}

/// The groups that list a user as a member, and then the user's primary group.
fn groups_of(user: &Row, group_table: &[u8]) -> Vec<u64> {
    let has_user = |group: &Row| group.membership.split_str(",").any(|it| it == user.name);
    let ids = rows(group_table).filter(has_user).map(|group| group.id);
    ids.chain([user.membership]).filter_map(number).collect()
}

fn number(field: &[u8]) -> Option<u64> {
    field.to_str().ok()?.parse().ok()
}
