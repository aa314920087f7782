//! Who owns a file, and would undo or resent an edit to it.

use bstr::ByteSlice;

use super::layout;
use crate::model::Name;
use crate::target::Target;

const SYSTEM_MANAGER: &str = "the system's package manager";
const MAX_LIST_BYTES: u64 = 64 << 20;

/// The package manager that owns a real path.
pub fn owner_of(target: &Target, path: &Name) -> Option<&'static str> {
    layout::manager_of(path)
        .or_else(|| is_from_system_package(target, path).then_some(SYSTEM_MANAGER))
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
    let mut dpkg = inside(target, "/var/lib/dpkg/info").filter(|list| list.ends_with(b".list"));
    let mut pacman = inside(target, "/var/lib/pacman/local").map(|package| package.join("files"));
    dpkg.any(|list| has_line(&list, path))
        || pacman.any(|list| has_line(&list, &path[1..]))
        || apk_has(target, path)
}

fn inside(target: &Target, folder: &str) -> impl Iterator<Item = Name> {
    let folder = target.folder(&folder.into());
    let entries = folder
        .as_ref()
        .and_then(|folder| target.list(folder).ok())
        .unwrap_or_default();
    entries
        .into_iter()
        .filter_map(move |(name, _)| Some(folder.as_ref()?.join(name)))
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
