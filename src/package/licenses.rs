//! The license files that a package manager has installed for a package.

use bstr::ByteSlice;

use super::app;
use super::provenance::SystemPackage;
use crate::model::Name;
use crate::vfs::{EntryKind, Target};

const MAX_SIZE: u64 = 4 << 20;
/// Debian's `copyright` files refer to the texts here, and do not repeat them.
const COMMON_LICENSES: &str = "/usr/share/common-licenses/";

/// The text of each, with a relative path for it that starts with the package's name.
pub fn of(target: &Target, package: &SystemPackage) -> Vec<(Name, Vec<u8>)> {
    let directory = Name::from(package.name.replace('/', "_").trim_start_matches('.'));
    let mut files = Vec::new();
    for place in &package.license_places {
        for (path, name) in files_at(target, place) {
            let Some(text) = target.read_if_small(&path, MAX_SIZE) else {
                continue;
            };
            files.extend(common_licenses(target, &text));
            files.push((directory.join(name), text));
        }
    }
    files
}

/// Whether a library is a framework's, which has a license among the resources that are copied with it.
pub fn is_in_framework_of(target: &Target, library: &Name) -> bool {
    app::enclosing_framework(library).is_some()
        && !files_at(target, &library.parent().join("Resources")).is_empty()
}

/// All that a directory called `licenses` holds is one; elsewhere a license is known by its name.
fn files_at(target: &Target, place: &Name) -> Vec<(Name, Name)> {
    let takes_all = place.components().any(|part| part == b"licenses");
    let is_license = |path: &Name| takes_all || has_license_name(path);
    let Some(top) = target.dir(place) else {
        return Vec::from_iter(is_license(place).then(|| (place.clone(), place.leaf())));
    };
    let mut files = Vec::new();
    let mut walk = target.walk(&top);
    while let Some(entry) = walk.next() {
        let path = entry.path();
        if !takes_all {
            walk.skip_dir();
        }
        if entry.kind != EntryKind::Dir && is_license(&path) {
            files.push((path.clone(), path.relative_to(&top)));
        }
    }
    files
}

fn has_license_name(path: &Name) -> bool {
    let leaf = path.leaf().to_ascii_lowercase();
    ["license", "licence", "copying", "copyright", "notice"]
        .iter()
        .any(|start| leaf.starts_with_str(start))
}

fn common_licenses(target: &Target, text: &[u8]) -> Vec<(Name, Vec<u8>)> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
    let read = |rest: &[u8]| {
        let name = rest.split(|byte| !is_in_name(byte)).next()?;
        let name = name.trim_end_with(|end| end == '.');
        let text = target.read_if_small(&Name::from(COMMON_LICENSES).join(name), MAX_SIZE)?;
        Some((Name::from("common-licenses").join(name), text))
    };
    let references = text.split_str(COMMON_LICENSES).skip(1);
    references.filter_map(read).collect()
}
