//! Paths in an Apple bundle. A *sealed directory* is where `_CodeSignature` belongs: `Contents` in
//! an app, each of `Versions/*` in a framework, and the top of a flat bundle.

use bstr::ByteSlice;

use super::SIGNATURE_DIR;
use crate::format::seal::ResourceLayout;
use crate::model::Name;
use crate::vfs::{Case, Entry, Target};

pub fn bundle_of(sealed_dir: &Name) -> Name {
    match sealed_dir.parent() {
        parent if sealed_dir.leaf() == "Contents" => parent,
        parent if parent.leaf() == "Versions" => parent.parent(),
        _ => sealed_dir.clone(),
    }
}

/// Whether a sealed directory is one version of a framework.
pub fn is_version(sealed_dir: &Name) -> bool {
    sealed_dir.leaf() != "Contents" && sealed_dir.parent().leaf() == "Versions"
}

/// A bundle's name without its extension.
pub fn stem_of(bundle: &Name) -> Name {
    let leaf = bundle.leaf();
    Name::new(&leaf[..leaf.rfind_byte(b'.').unwrap_or(leaf.len())])
}

/// The path of a sealed directory's `Info.plist`, which may not exist.
pub fn info_path_in(target: &Target, sealed_dir: &Name) -> Name {
    let in_resources = sealed_dir.join("Resources/Info.plist");
    if sealed_dir.leaf() != "Contents" && target.file(&in_resources, Case::Ignore).is_some() {
        in_resources
    } else {
        sealed_dir.join("Info.plist")
    }
}

/// Which of codesign's two sets of standard rules applies.
pub fn layout_of(target: &Target, sealed_dir: &Name) -> ResourceLayout {
    if sealed_dir.leaf() == "Contents" || target.dir(&sealed_dir.join("Resources")).is_some() {
        ResourceLayout::ResourcesDir
    } else {
        ResourceLayout::Flat
    }
}

/// The sealed directories of a bundle. A framework has one per version, and the current one is
/// first.
pub fn sealed_dirs_of(target: &Target, bundle: &Name) -> Vec<Name> {
    if let Some(contents) = dir_inside(target, bundle, "Contents") {
        return vec![contents];
    }
    let Some(current) = dir_inside(target, bundle, "Versions/Current") else {
        return vec![bundle.clone()];
    };
    let mut versions = target.paths_in(&bundle.join("Versions"));
    versions.retain(|path| *path != current && target.entry(path) == Ok(Entry::Dir));
    versions.insert(0, current);
    versions
}

/// The real path of a subdirectory, unless a symlink takes it out of the bundle.
fn dir_inside(target: &Target, bundle: &Name, name: &str) -> Option<Name> {
    let dir = target.dir(&bundle.join(name))?;
    dir.is_under(bundle).then_some(dir)
}

/// The directories with a `_CodeSignature` that contain a real path, innermost first, which is the
/// order to sign them in. Changing the file breaks all their seals, even if it is signed again.
pub fn enclosing_sealed_dirs(target: &Target, path: &Name) -> impl Iterator<Item = Name> {
    path.ancestors()
        .filter(|dir| target.dir(&dir.join(SIGNATURE_DIR)).is_some())
}

pub fn signature_file(sealed_dir: &Name, name: &str) -> Name {
    sealed_dir.join(SIGNATURE_DIR).join(name)
}
