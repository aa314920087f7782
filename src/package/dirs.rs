//! Classifies directories by their path: which belong to the system, which are catch-alls, and so
//! whether two files would be moved together.

use bstr::ByteSlice;

use super::{Package, python};
use crate::model::Name;
use crate::vfs::Target;

/// Whether a directory is a catch-all for unrelated software, such as a home directory or `/opt`.
pub fn is_catch_all_dir(dir: &Name) -> bool {
    const TOP_LEVEL: &str =
        "usr opt tmp var root Applications Library System Volumes private Users home nix";
    match dir.components().collect::<Vec<_>>()[..] {
        [] | [.., b"Cellar"] => true,
        [name] => TOP_LEVEL.split(' ').any(|known| known.as_bytes() == name),
        [b"private" | b"Users" | b"home" | b"nix" | b"var", _] => true,
        [b"usr", b"local"] | [b"opt", b"homebrew" | b"local"] => true,
        [b"Users" | b"home", _user, name] => {
            matches!(name, b"Downloads" | b"Desktop" | b"Documents" | b"Library")
        }
        _ => false,
    }
}

/// Whether `library` would be moved together with the `client` that links it, so that a relative
/// path between them stays valid. Both are real paths.
pub fn move_together(target: &Target, client: &Name, library: &Name) -> bool {
    if let Some(package) = Package::around(client) {
        return library.is_under(package.top());
    } else if let Some((prefix, _)) = python::prefix(target, client) {
        return library.is_under(prefix);
    } else if let Some(site_packages) = python::site_packages(client) {
        return library.is_under(site_packages);
    }
    let Some(common_dir) = client.ancestors().find(|dir| library.is_under(dir)) else {
        return false;
    };
    // Under a catch-all, only files in one directory, or in `bin` and `lib` side by side, belong
    // together.
    let client_dir = client.parent();
    let is_bin_and_lib =
        client_dir.parent() == common_dir && library.is_under(common_dir.join("lib"));
    !is_catch_all_dir(&common_dir) || library.parent() == client_dir || is_bin_and_lib
}

/// [`move_together`] for any file in `dir`.
pub fn dir_moves_together(target: &Target, client: &Name, dir: &Name) -> bool {
    // `_` stands for any file name.
    move_together(target, client, &dir.join("_"))
}

/// Whether a distribution installs all packages' libraries in this directory, as in `/usr/lib64` or
/// `/lib/x86_64-linux-gnu`.
pub fn is_default_library_dir(dir: &Name) -> bool {
    let without_usr = dir.after("/usr").map_or(dir.clone(), Name::new);
    match without_usr.components().collect::<Vec<_>>()[..] {
        [b"lib" | b"lib32" | b"lib64" | b"libx32"] => true,
        [b"lib", triple] => triple.contains_str("-linux-"),
        _ => false,
    }
}

/// Whether a path is in one of the OS's own program, configuration or library directories.
pub fn is_in_os_dir(path: &Name) -> bool {
    path.is_under_any(&["/bin", "/sbin", "/etc", "/usr/bin", "/usr/sbin"])
        || path.is_under_any(&["/usr/libexec", "/usr/share", "/usr/games"])
        || crate::loader::is_any_system_path(path)
}

/// Whether a library is under `glibc-hwcaps`, where glibc picks a build to suit the CPU.
pub fn is_for_newer_cpu(library: &Name) -> bool {
    library.parent().parent().leaf() == "glibc-hwcaps"
}
