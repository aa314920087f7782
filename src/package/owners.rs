//! Who owns a file, and would undo or resent an edit to it.

use bstr::ByteSlice;

use super::managers::manager_of;
use crate::model::{Manager, Name};
use crate::target::Target;

const MAX_LIST_BYTES: u64 = 64 << 20;

/// The package manager that owns a real path.
pub fn owner_of(target: &Target, path: &Name) -> Option<Manager> {
    manager_of(path).or_else(|| is_from_system_package(target, path).then_some(Manager::System))
}

/// Linux leaves `/usr/local` to its users and keeps the rest of `/usr` for packages. `/opt` holds both kinds.
fn is_from_system_package(target: &Target, path: &Name) -> bool {
    if path.is_under("/opt") {
        return is_listed(target, path);
    }
    // Containers build in /usr/src.
    let is_users = path.is_under("/usr/local") || path.is_under("/usr/src");
    !is_users
        && ["/usr", "/bin", "/sbin"]
            .iter()
            .any(|top| path.is_under(top))
}

/// Whether the lists of dpkg, pacman or apk have the file. RPM's are in a database, which is not read.
fn is_listed(target: &Target, path: &Name) -> bool {
    let has_line = |list: &Name, line: &[u8]| {
        target
            .read_small(list, MAX_LIST_BYTES)
            .is_some_and(|text| text.lines().any(|other| other == line))
    };
    let mut dpkg = target
        .paths_in(&"/var/lib/dpkg/info".into())
        .into_iter()
        .filter(|list| list.ends_with(b".list"));
    let mut pacman = target
        .paths_in(&"/var/lib/pacman/local".into())
        .into_iter()
        .map(|package| package.join("files"));
    dpkg.any(|list| has_line(&list, path))
        || pacman.any(|list| has_line(&list, &path[1..]))
        || apk_has(target, path)
}

/// apk names a folder after `F:`, and then each file in it after `R:`.
fn apk_has(target: &Target, path: &Name) -> bool {
    let text = target
        .read_small(&"/lib/apk/db/installed".into(), MAX_LIST_BYTES)
        .unwrap_or_default();
    let (parent, leaf) = (path.parent(), path.leaf());
    let mut is_in_folder = false;
    text.lines().any(|line| {
        if let Some(folder) = line.strip_prefix(b"F:") {
            is_in_folder = folder == &parent[1..];
        }
        is_in_folder && line.strip_prefix(b"R:") == Some(&leaf)
    })
}
