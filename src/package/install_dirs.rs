//! The directories in which installers and package managers put libraries. They are searched when
//! a library is missing.

use super::managers::HOMEBREW_PREFIXES;
use crate::loader::Loader;
use crate::loader::glibc;
use crate::model::{Name, Runtime};
use crate::vfs::Target;

pub struct InstallDir {
    pub path: Name,
    /// How many levels of subdirectories may hold libraries too.
    pub depth: u8,
    /// It is a versioned directory in Homebrew's Cellar, which may not be the current version.
    pub is_superseded: bool,
}

const CUDA_DIRS: [&str; 6] = [
    "lib",
    "lib64",
    "extras/CUPTI/lib",
    "extras/CUPTI/lib64",
    "nvvm/lib",
    "nvvm/lib64",
];

/// Returns the install directories that exist on the target.
pub fn install_dirs(target: &Target, loader: &dyn Loader) -> Vec<InstallDir> {
    let mut dirs = vec![install_dir("/usr/local/lib".into(), 1)];
    // Vendors' installers, such as MySQL's.
    dirs.extend(
        entries_of(target, &"/usr/local".into()).map(|vendor| install_dir(vendor.join("lib"), 0)),
    );
    let tops = ["/usr/local", "/opt", "/Developer/NVIDIA"].map(Name::from);
    let toolkits = tops.iter().flat_map(|top| entries_of(target, top));
    for cuda in toolkits.filter(|dir| dir.leaf().to_ascii_lowercase().starts_with(b"cuda")) {
        dirs.extend(CUDA_DIRS.map(|lib| install_dir(cuda.join(lib), 0)));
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
    let fixed = [
        ("/opt/local/lib", 2),
        ("/opt/local/Library/Frameworks", 0),
        ("/Library/Frameworks", 0),
    ];
    let mut dirs = Vec::from(fixed.map(|(path, depth)| install_dir(path.into(), depth)));
    for prefix in HOMEBREW_PREFIXES.map(Name::from) {
        let linked = entries_of(target, &prefix.join("opt"))
            .chain([prefix.clone()])
            .map(|keg| (keg, false));
        let versions = entries_of(target, &prefix.join("Cellar"))
            .flat_map(|formula| entries_of(target, &formula));
        for (keg, is_superseded) in linked.chain(versions.map(|keg| (keg, true))) {
            dirs.extend(["lib", "Frameworks"].map(|lib| InstallDir {
                path: keg.join(lib),
                depth: 2,
                is_superseded,
            }));
        }
    }
    dirs
}

fn install_dir(path: Name, depth: u8) -> InstallDir {
    InstallDir {
        path,
        depth,
        is_superseded: false,
    }
}

fn entries_of(target: &Target, dir: &Name) -> impl Iterator<Item = Name> + use<> {
    target.paths_in(dir).into_iter()
}
