//! The directories in which installers and package managers put libraries. They are searched when
//! a library is missing.

use super::managers::HOMEBREW_PREFIXES;
use crate::loader::{Loader, glibc};
use crate::model::{Name, Runtime};
use crate::vfs::Target;

pub struct InstallDir {
    pub path: Name,
    /// How many levels of subdirectories may hold libraries too.
    pub depth: u8,
    /// It is a versioned directory in Homebrew's Cellar, which may not be the current version.
    pub may_be_superseded: bool,
}

fn install_dir(path: Name, depth: u8) -> InstallDir {
    InstallDir {
        path,
        depth,
        may_be_superseded: false,
    }
}

/// Returns the install directories that exist on the target.
pub fn install_dirs(target: &Target, loader: &dyn Loader) -> Vec<InstallDir> {
    let mut dirs = vec![install_dir("/usr/local/lib".into(), 1)];
    // Vendors' installers, such as MySQL's.
    for vendor in target.paths_in(&"/usr/local".into()) {
        dirs.push(install_dir(vendor.join("lib"), 0));
    }
    let cuda_parents = ["/usr/local", "/opt", "/Developer/NVIDIA"].map(Name::from);
    for dir in cuda_parents.iter().flat_map(|dir| target.paths_in(dir)) {
        if dir.leaf().to_ascii_lowercase().starts_with(b"cuda") {
            for component in [dir.clone(), dir.join("extras/CUPTI"), dir.join("nvvm")] {
                dirs.extend(["lib", "lib64"].map(|lib| install_dir(component.join(lib), 0)));
            }
        }
    }
    match loader.runtime() {
        Runtime::MacOs => dirs.extend(mac_dirs(target)),
        Runtime::Glibc | Runtime::Musl => dirs.push(install_dir("/usr/local/lib64".into(), 1)),
    }
    if loader.runtime() == Runtime::Glibc {
        let configured = glibc::configured_dirs(target).into_iter();
        dirs.extend(configured.map(|dir| install_dir(dir, 0)));
    }
    dirs.retain(|dir| target.dir(&dir.path).is_some());
    dirs
}

fn mac_dirs(target: &Target) -> Vec<InstallDir> {
    let mut dirs = vec![
        install_dir("/opt/local/lib".into(), 2),
        install_dir("/opt/local/Library/Frameworks".into(), 0),
        install_dir("/Library/Frameworks".into(), 0),
    ];
    // Homebrew keeps each version in `Cellar/FORMULA/VERSION`, and links the current one as
    // `opt/FORMULA` and into the prefix itself.
    for prefix in HOMEBREW_PREFIXES.map(Name::from) {
        let current = target.paths_in(&prefix.join("opt"));
        dirs.extend(current.iter().chain([&prefix]).flat_map(homebrew_dirs));
        for formula in target.paths_in(&prefix.join("Cellar")) {
            for mut dir in target.paths_in(&formula).iter().flat_map(homebrew_dirs) {
                dir.may_be_superseded = true;
                dirs.push(dir);
            }
        }
    }
    dirs
}

fn homebrew_dirs(top: &Name) -> [InstallDir; 2] {
    ["lib", "Frameworks"].map(|lib| install_dir(top.join(lib), 2))
}
