//! The folders in which installers and package managers put libraries.

use super::managers::HOMEBREW_PREFIXES;
use crate::loader::Loader;
use crate::model::{Name, Runtime};
use crate::target::Target;

pub struct InstallFolder {
    pub path: Name,
    /// How many levels of subfolders may hold libraries too.
    pub depth: u8,
    /// It belongs to a version that Homebrew may no longer link.
    pub is_superseded: bool,
}

const CUDA_FOLDERS: [&str; 6] = [
    "lib",
    "lib64",
    "extras/CUPTI/lib",
    "extras/CUPTI/lib64",
    "nvvm/lib",
    "nvvm/lib64",
];

/// Those that exist on the target.
pub fn install_folders(target: &Target, loader: &dyn Loader) -> Vec<InstallFolder> {
    let mut folders = vec![current("/usr/local/lib".into(), 1)];
    // Vendors' installers, such as MySQL's.
    folders
        .extend(inside(target, &"/usr/local".into()).map(|vendor| current(vendor.join("lib"), 0)));
    let tops = ["/usr/local", "/opt", "/Developer/NVIDIA"].map(Name::from);
    let toolkits = tops.iter().flat_map(|top| inside(target, top));
    for cuda in toolkits.filter(|folder| folder.leaf().to_ascii_lowercase().starts_with(b"cuda")) {
        folders.extend(CUDA_FOLDERS.map(|lib| current(cuda.join(lib), 0)));
    }
    match loader.runtime() {
        Runtime::MacOs => folders.extend(mac_folders(target)),
        Runtime::Glibc | Runtime::Musl => folders.push(current("/usr/local/lib64".into(), 1)),
    }
    folders.extend(
        loader
            .cached_folders(target)
            .into_iter()
            .map(|folder| current(folder, 0)),
    );
    folders.retain(|folder| target.folder(&folder.path).is_some());
    folders
}

fn mac_folders(target: &Target) -> Vec<InstallFolder> {
    let fixed = [
        ("/opt/local/lib", 2),
        ("/opt/local/Library/Frameworks", 0),
        ("/Library/Frameworks", 0),
    ];
    let mut folders = Vec::from(fixed.map(|(path, depth)| current(path.into(), depth)));
    for prefix in HOMEBREW_PREFIXES.map(Name::from) {
        let linked = inside(target, &prefix.join("opt"))
            .chain([prefix.clone()])
            .map(|keg| (keg, false));
        let versions =
            inside(target, &prefix.join("Cellar")).flat_map(|formula| inside(target, &formula));
        for (keg, is_superseded) in linked.chain(versions.map(|keg| (keg, true))) {
            folders.extend(["lib", "Frameworks"].map(|lib| InstallFolder {
                path: keg.join(lib),
                depth: 2,
                is_superseded,
            }));
        }
    }
    folders
}

fn current(path: Name, depth: u8) -> InstallFolder {
    InstallFolder {
        path,
        depth,
        is_superseded: false,
    }
}

fn inside(target: &Target, folder: &Name) -> impl Iterator<Item = Name> + use<> {
    target.paths_in(folder).into_iter()
}
