//! What may lie at a bundle's top, where no seal reaches: `BundleDiskRep::setup` and
//! `validateFrameworkRoot`.

use crate::diagnose::audit::bundle_layout::Fault;
use crate::format::seal::Rules;
use crate::model::{Misplaced, Name};
use crate::package::sealable::{self, Sealable};
use crate::vfs::{Entry, Target};

/// What the Finder and installers leave beside `Contents`.
const BESIDE_CONTENTS: [&str; 4] = [
    ".DS_Store",
    ".LSOverride",
    "Icon\r",
    ".SoftwareDepot.tracking",
];

/// A framework's current version answers for its top.
pub fn faults(target: &Target, home: &Name) -> Vec<Fault> {
    let bundle = sealable::bundle_of(home);
    if home.leaf() == "Contents" {
        let mut paths = paths_in(target, &bundle);
        paths.retain(|path| path != home && !is_inert_file(target, path, &BESIDE_CONTENTS));
        return paths
            .into_iter()
            .map(|path| (path, Misplaced::OutsideSeal))
            .collect();
    }
    if !sealable::is_version(home) {
        let contents = home.parent().join("Contents");
        if target.dir(&contents).as_ref() == Some(home) {
            return vec![(contents, Misplaced::NotADirectory)];
        }
        return Vec::new();
    }
    let current = &sealable::homes_of(target, &bundle)[0];
    if current == home {
        in_framework(target, &bundle, home)
    } else if *current == bundle
        && Sealable::in_home(target, &bundle).is_none()
        && is_opened_at_top(target, &bundle)
    {
        vec![(bundle.join("Versions/Current"), Misplaced::NoCurrentVersion)]
    } else {
        Vec::new()
    }
}

/// A framework among an app's resources is only so many files to that app's seal.
fn is_opened_at_top(target: &Target, framework: &Name) -> bool {
    let Some(outer) = sealable::homes_around(target, framework).next() else {
        return true;
    };
    let rules = Rules::standard(sealable::layout_of(target, &outer));
    let rule = framework.inside(&outer).and_then(|name| rules.find(&name));
    rule.is_some_and(|rule| rule.is_nested_code)
}

fn in_framework(target: &Target, framework: &Name, home: &Name) -> Vec<Fault> {
    let versions = framework.join("Versions");
    let current = versions.join("Current");
    let mut faults = Vec::new();
    let mut current_names = vec![Name::from("Current")];
    match target.entry(&current) {
        Ok(Entry::Link(text)) if names_sibling(&text) => current_names.push(text),
        Ok(Entry::Link(_)) => faults.push((current.clone(), Misplaced::NoCurrentVersion)),
        _ => faults.push((current.clone(), Misplaced::NotALink)),
    }
    for path in paths_in(target, framework) {
        if path == versions || is_inert_file(target, &path, &[".DS_Store", "module.map"]) {
            continue;
        }
        let leaf = path.leaf();
        let how = match target.entry(&path) {
            Ok(Entry::Link(text)) if leads_to_namesake(&text, &leaf, &current_names) => continue,
            Ok(Entry::Link(_)) => Misplaced::NotToCurrentVersion,
            _ if target.entry(&home.join(&leaf)).is_ok() => Misplaced::NotALink,
            _ => Misplaced::OutsideSeal,
        };
        faults.push((path, how));
    }
    for path in paths_in(target, &versions) {
        let is_version = path == current || target.entry(&path) == Ok(Entry::Dir);
        if !is_version && !is_inert_file(target, &path, &[".DS_Store"]) {
            faults.push((path, Misplaced::NotADirectory));
        }
    }
    faults
}

/// Apple goes by a link's text, and allows one `./` at its start.
fn without_dot(text: &Name) -> &[u8] {
    text.strip_prefix(b"./").unwrap_or(text)
}

fn names_sibling(text: &Name) -> bool {
    let name = without_dot(text);
    !name.contains(&b'/') && !matches!(name, b"" | b"." | b"..")
}

fn leads_to_namesake(text: &Name, leaf: &Name, current_names: &[Name]) -> bool {
    let mut allowed =
        (current_names.iter()).map(|version| Name::concat(&[b"Versions/", version, b"/", leaf]));
    allowed.any(|allowed| *allowed == *without_dot(text))
}

/// Whether a path is a regular file with one of `names` that nobody may execute.
fn is_inert_file(target: &Target, path: &Name, names: &[&str]) -> bool {
    names.iter().any(|name| path.leaf() == *name)
        && matches!(target.entry(path), Ok(Entry::File { mode, .. }) if mode & 0o111 == 0)
}

fn paths_in(target: &Target, dir: &Name) -> Vec<Name> {
    let mut paths = target.paths_in(dir);
    paths.retain(|path| !sealable::is_packed_attribute_file(target, path));
    paths
}
