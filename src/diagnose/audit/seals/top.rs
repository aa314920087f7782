//! Checks the top level of a bundle, which is outside the *sealed directory* that its signature
//! covers: an app's `Contents`, or a framework's `Versions/A`. This follows `BundleDiskRep::setup`
//! and `validateFrameworkRoot` in Apple's Security framework.
//!
//! An app may have nothing but `Contents` there. A framework may have only `Versions`, and symlinks
//! into its current version.

use crate::diagnose::audit::bundle_layout::LayoutError;
use crate::format::seal::ResourceRules;
use crate::model::{LayoutProblem, Name};
use crate::package::sealable::{self, Sealable};
use crate::vfs::{Entry, Target};

/// The files that the Finder and installers may leave beside `Contents`.
const BESIDE_CONTENTS: [&str; 4] = [
    ".DS_Store",
    ".LSOverride",
    "Icon\r",
    ".SoftwareDepot.tracking",
];

/// Checks the top level of the bundle around a sealed directory. For a framework this is done once,
/// with its current version.
pub fn errors(target: &Target, sealed_dir: &Name) -> Vec<LayoutError> {
    let bundle = sealable::bundle_of(sealed_dir);
    if sealed_dir.leaf() == "Contents" {
        return paths_in(target, &bundle)
            .into_iter()
            .filter(|path| path != sealed_dir && !is_inert_file(target, path, &BESIDE_CONTENTS))
            .map(|path| (path, LayoutProblem::OutsideSeal))
            .collect();
    }
    if !sealable::is_version(sealed_dir) {
        // `Contents` is a symlink, and the sealed directory is where it leads.
        let contents = sealed_dir.parent().join("Contents");
        if target.dir(&contents).as_ref() == Some(sealed_dir) {
            return vec![(contents, LayoutProblem::NotADirectory)];
        }
        return Vec::new();
    }
    // The first is the current version, or the bundle itself if `Versions/Current` leads nowhere.
    let current = &sealable::sealed_dirs_of(target, &bundle)[0];
    if current == sealed_dir {
        framework_errors(target, &bundle, sealed_dir)
    } else if *current == bundle
        && Sealable::in_sealed_dir(target, &bundle).is_none()
        && is_verified_as_bundle(target, &bundle)
    {
        let link = bundle.join("Versions/Current");
        vec![(link, LayoutProblem::NoCurrentVersion)]
    } else {
        Vec::new()
    }
}

/// Whether codesign opens a framework as a bundle. One among an app's resources is sealed as plain
/// files instead.
fn is_verified_as_bundle(target: &Target, framework: &Name) -> bool {
    let Some(outer) = sealable::enclosing_sealed_dirs(target, framework).next() else {
        return true;
    };
    let rules = ResourceRules::standard(sealable::layout_of(target, &outer));
    let rule = framework.inside(&outer).and_then(|name| rules.find(&name));
    rule.is_some_and(|rule| rule.is_nested_code)
}

/// Checks a framework's top level and its `Versions` directory.
fn framework_errors(target: &Target, framework: &Name, sealed_dir: &Name) -> Vec<LayoutError> {
    let versions = framework.join("Versions");
    let current = versions.join("Current");
    let mut errors = Vec::new();
    let mut current_names = vec![Name::from("Current")];
    match target.entry(&current) {
        Ok(Entry::Link(text)) if names_sibling(&text) => current_names.push(text),
        Ok(Entry::Link(_)) => errors.push((current.clone(), LayoutProblem::NoCurrentVersion)),
        _ => errors.push((current.clone(), LayoutProblem::NotALink)),
    }
    for path in paths_in(target, framework) {
        if path == versions || is_inert_file(target, &path, &[".DS_Store", "module.map"]) {
            continue;
        }
        let leaf = path.leaf();
        let problem = match target.entry(&path) {
            Ok(Entry::Link(text)) if points_into_current(&text, &leaf, &current_names) => continue,
            Ok(Entry::Link(_)) => LayoutProblem::NotToCurrentVersion,
            _ if target.entry(&sealed_dir.join(&leaf)).is_ok() => LayoutProblem::NotALink,
            _ => LayoutProblem::OutsideSeal,
        };
        errors.push((path, problem));
    }
    for path in paths_in(target, &versions) {
        let is_version = path == current || target.entry(&path) == Ok(Entry::Dir);
        if !is_version && !is_inert_file(target, &path, &[".DS_Store"]) {
            errors.push((path, LayoutProblem::NotADirectory));
        }
    }
    errors
}

/// Apple compares a symlink's text without resolving it, and allows one leading `./`.
fn without_dot(text: &Name) -> &[u8] {
    text.strip_prefix(b"./").unwrap_or(text)
}

/// Whether a symlink's text, such as `A` or `./A`, names an entry of the symlink's own directory.
fn names_sibling(text: &Name) -> bool {
    let name = without_dot(text);
    !name.contains(&b'/') && !matches!(name, b"" | b"." | b"..")
}

/// Whether a symlink called `leaf` points to `Versions/X/leaf`, where X is in `current_names`.
fn points_into_current(text: &Name, leaf: &Name, current_names: &[Name]) -> bool {
    let mut names = current_names.iter();
    names.any(|name| *Name::concat(&[b"Versions/", name, b"/", leaf]) == *without_dot(text))
}

/// Whether `path` is a regular, non-executable file with one of `names`.
fn is_inert_file(target: &Target, path: &Name, names: &[&str]) -> bool {
    names.iter().any(|name| path.leaf() == *name)
        && matches!(target.entry(path), Ok(Entry::File { mode, .. }) if mode & 0o111 == 0)
}

/// Lists a directory without an archive's AppleDouble (`._`) files.
fn paths_in(target: &Target, dir: &Name) -> Vec<Name> {
    let mut paths = target.paths_in(dir);
    paths.retain(|path| !sealable::is_apple_double(target, path));
    paths
}
