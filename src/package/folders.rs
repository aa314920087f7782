//! Which files belong together, judged by the folders that they lie in.

use super::{Package, python};
use crate::model::Name;
use crate::target::Target;

/// A folder whose contents have nothing to do with each other, such as a home folder or /opt.
pub fn holds_unrelated_things(folder: &Name) -> bool {
    let parts: Vec<&[u8]> = folder.components().collect();
    matches!(
        parts[..],
        [] | [b"usr"
            | b"opt"
            | b"tmp"
            | b"var"
            | b"root"
            | b"Applications"
            | b"Library"
            | b"System"
            | b"Volumes"]
            | [b"private" | b"Users" | b"home" | b"nix"]
            | [b"private" | b"Users" | b"home" | b"nix" | b"var", _]
            | [
                b"Users" | b"home",
                _,
                b"Downloads" | b"Desktop" | b"Documents" | b"Library"
            ]
            | [b"usr", b"local"]
            | [b"opt", b"homebrew" | b"local"]
            | [.., b"Cellar"]
    )
}

/// Whether two real paths would be moved together, so that a relative path between them lasts.
pub fn in_one_tree(target: &Target, client: &Name, library: &Name) -> bool {
    let unit = Package::around(client).map(|package| package.top().clone());
    let unit = unit
        .or_else(|| Some(python::prefix(target, client)?.0))
        .or_else(|| python::site_packages(client));
    if let Some(unit) = unit {
        return library.is_under(unit);
    }
    let Some(shared) = client.ancestors().find(|folder| library.is_under(folder)) else {
        return false;
    };
    let is_bin_and_lib = client.parent().parent() == shared && library.is_under(shared.join("lib"));
    library.is_under(client.parent()) && !holds_unrelated_things(&client.parent())
        || library.parent() == client.parent()
        || is_bin_and_lib
        || !holds_unrelated_things(&shared)
}

/// [`in_one_tree`], for all that a folder holds.
pub fn folder_in_one_tree(target: &Target, client: &Name, folder: &Name) -> bool {
    in_one_tree(target, client, &folder.join("_"))
}

/// Whether a way that starts at `folder` stays in `tree` at each step. One that leaves and comes back depends on the
/// tree's own name.
pub fn stays_inside(tree: &Name, folder: &Name, way: &[u8]) -> bool {
    let Some(inside) = folder.after(tree) else {
        return false;
    };
    let mut depth = Name::new(inside).components().count();
    for part in Name::new(way).components() {
        match part {
            b".." if depth == 0 => return false,
            b".." => depth -= 1,
            b"." => {}
            _ => depth += 1,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_that_leaves_and_comes_back_does_not_stay_inside() {
        let stays = |way: &str| stays_inside(&"/dist".into(), &"/dist/bin".into(), way.as_bytes());
        assert!(stays("") && stays("/../lib") && stays("/./a/../.."));
        assert!(!stays("/../..") && !stays("/../../dist/lib"));
    }
}
