//! Classifies directories by their path: which belong to the system, which are catch-alls, and so
//! whether two files would be moved together.

use bstr::ByteSlice;

use super::{Package, python};
use crate::model::Name;
use crate::vfs::Target;

/// Whether a directory is a catch-all, such as a home directory or `/opt`.
pub fn is_catch_all_dir(dir: &Name) -> bool {
    let parts: Vec<&[u8]> = dir.components().collect();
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

/// Whether two real paths would be moved together, so that a relative path between them stays
/// valid.
pub fn in_one_tree(target: &Target, client: &Name, library: &Name) -> bool {
    let unit = Package::around(client).map(|package| package.top().clone());
    let unit = unit
        .or_else(|| Some(python::prefix(target, client)?.0))
        .or_else(|| python::site_packages(client));
    if let Some(unit) = unit {
        return library.is_under(unit);
    }
    let Some(shared) = client.ancestors().find(|dir| library.is_under(dir)) else {
        return false;
    };
    // Under a catch-all directory such as `/opt`, only files in one directory, or in `bin` and
    // `lib` side by side, belong together.
    let is_bin_and_lib = client.parent().parent() == shared && library.is_under(shared.join("lib"));
    (library.is_under(client.parent()) && !is_catch_all_dir(&client.parent()))
        || library.parent() == client.parent()
        || is_bin_and_lib
        || !is_catch_all_dir(&shared)
}

/// [`in_one_tree`] for any file in `dir`.
pub fn dir_in_one_tree(target: &Target, client: &Name, dir: &Name) -> bool {
    // `_` stands for any file name.
    in_one_tree(target, client, &dir.join("_"))
}

/// Whether a distribution installs all packages' libraries in this directory, as in `/usr/lib64` or
/// `/lib/x86_64-linux-gnu`.
pub fn is_default_library_dir(dir: &Name) -> bool {
    let below = dir.after("/usr").map_or(dir.clone(), Name::new);
    match below.components().collect::<Vec<_>>()[..] {
        [b"lib" | b"lib32" | b"lib64" | b"libx32"] => true,
        [b"lib", triple] => triple.contains_str("-linux-"),
        _ => false,
    }
}

/// Whether a path is in one of the OS's own program, configuration or library directories.
pub fn is_installed_system(path: &Name) -> bool {
    const DIRS: [&str; 8] = [
        "/bin",
        "/sbin",
        "/etc",
        "/usr/bin",
        "/usr/sbin",
        "/usr/libexec",
        "/usr/share",
        "/usr/games",
    ];
    path.is_under_any(&DIRS) || crate::loader::is_any_system_path(path)
}

/// Whether a library is under `glibc-hwcaps`, where glibc picks a build to suit the CPU.
pub fn is_for_newer_cpu(library: &Name) -> bool {
    library.parent().parent().leaf() == "glibc-hwcaps"
}
