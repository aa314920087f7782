//! Collects the license files of an installed package, so that they can ship with its libraries.

use bstr::ByteSlice;

use super::app;
use super::provenance::SystemPackage;
use crate::model::Name;
use crate::vfs::{EntryKind, Target};

const MAX_SIZE: u64 = 4 << 20;
/// Debian's `copyright` files refer to the license texts here instead of repeating them.
const COMMON_LICENSES: &str = "/usr/share/common-licenses/";

/// Returns each license as a relative destination path, such as `PACKAGE/COPYING`, and its text.
pub fn of(target: &Target, package: &SystemPackage) -> Vec<(Name, Vec<u8>)> {
    // The name comes from the target's database, and must not lead out of the destination.
    let package_dir = Name::from(package.name.replace('/', "_").trim_start_matches('.'));
    let mut files = Vec::new();
    for location in &package.license_paths {
        for (path, name) in license_files(target, location) {
            let Some(text) = target.read_if_small(&path, MAX_SIZE) else {
                continue;
            };
            files.extend(common_licenses(target, &text));
            files.push((package_dir.join(name), text));
        }
    }
    files
}

/// Whether a library is in a framework whose `Resources` has a license, which is copied along with
/// it.
pub fn has_framework_license(target: &Target, library: &Name) -> bool {
    app::enclosing_framework(library).is_some()
        && !license_files(target, &library.parent().join("Resources")).is_empty()
}

/// Returns the license files at `location`, each with its path relative to it. Everything under a
/// `licenses` directory counts, at any depth. Elsewhere a license is recognized by its file name.
fn license_files(target: &Target, location: &Name) -> Vec<(Name, Name)> {
    let is_in_licenses_dir = location.components().any(|part| part == b"licenses");
    let is_license = |path: &Name| is_in_licenses_dir || has_license_name(path);
    let Some(top) = target.dir(location) else {
        return Vec::from_iter(is_license(location).then(|| (location.clone(), location.leaf())));
    };
    let mut files = Vec::new();
    let mut walk = target.walk(&top);
    while let Some(entry) = walk.next() {
        let path = entry.path();
        if !is_in_licenses_dir {
            walk.skip_dir();
        }
        if entry.kind != EntryKind::Dir && is_license(&path) {
            files.push((path.clone(), path.relative_to(&top)));
        }
    }
    files
}

fn has_license_name(path: &Name) -> bool {
    let leaf = Name::new(path.leaf().to_ascii_lowercase());
    leaf.starts_with_any(&["license", "licence", "copying", "copyright", "notice"])
}

/// Returns the files in [`COMMON_LICENSES`] that `text` refers to.
fn common_licenses(target: &Target, text: &[u8]) -> Vec<(Name, Vec<u8>)> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
    let mut files = Vec::new();
    for rest in text.split_str(COMMON_LICENSES).skip(1) {
        let len = rest.iter().take_while(|byte| is_in_name(byte)).count();
        // A final period ends the sentence.
        let name = rest[..len].trim_end_with(|character| character == '.');
        let path = Name::from(COMMON_LICENSES).join(name);
        if let Some(text) = target.read_if_small(&path, MAX_SIZE) {
            files.push((Name::from("common-licenses").join(name), text));
        }
    }
    files
}
