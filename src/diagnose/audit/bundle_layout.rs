//! What a strict check refuses in a sealed bundle's layout, whatever its seal lists. Gatekeeper checks strictly.

use bstr::ByteSlice;

use crate::model::*;
use crate::package::sealable::{self, SIGNATURE_FOLDER, Sealable};
use crate::target::{Case, Entry, EntryKind, Target};

/// What the Finder and installers leave beside `Contents`.
const TOLERATED: [&str; 4] = [
    ".DS_Store",
    ".LSOverride",
    "Icon\r",
    ".SoftwareDepot.tracking",
];

/// No new seal cures this, so it is a finding of its own.
pub fn malformed_bundle(target: &Target, home: &Name) -> Option<Finding> {
    let bundle = sealable::bundle_of(home);
    target.file(
        &home.join(SIGNATURE_FOLDER).join("CodeResources"),
        Case::Ignore,
    )?;
    let mut faults = Vec::new();
    if sealable::homes_of(target, &bundle)[0] == *home || home.leaf() == "Current" {
        faults.extend(at_top(target, home, &bundle));
    }
    let in_signature = target.paths_in(&home.join(SIGNATURE_FOLDER)).into_iter();
    let strays =
        in_signature.filter(|path| !path.leaf().starts_with(b"Code") && !is_attribute_file(path));
    faults.extend(strays.map(|path| (path, Misplaced::OutsideSeal)));
    match Sealable::in_home(target, home) {
        Some(_) => faults.extend(loose_links(target, home)),
        None if bundle.leaf().contains(&b'.') => faults.push((home.clone(), Misplaced::NoMainFile)),
        None => return None,
    }
    let inside =
        |(path, how): (Name, Misplaced)| (path.inside(&bundle).unwrap_or(path.leaf()), how);
    let faults: Vec<_> = faults.into_iter().map(inside).collect();
    (!faults.is_empty()).then(|| Finding {
        // A seal of the same bundle may be broken too, which is another finding.
        dependency: Some(faults[0].0.clone()),
        ..Finding::warning(Issue::Seal(SealIssue::Malformed(faults)), &bundle)
            .advising(Advice::RestoreBundleLayout)
            .noting(Note::SealMattersInQuarantine)
    })
}

fn is_attribute_file(path: &Name) -> bool {
    path.leaf().starts_with(b"._")
}

/// An app has only `Contents` there. A framework has `Versions`, and links to their namesakes in the current one.
fn at_top(target: &Target, home: &Name, bundle: &Name) -> Vec<(Name, Misplaced)> {
    if home == bundle {
        return Vec::new();
    }
    let is_framework = home.leaf() != "Contents";
    let mut paths = target.paths_in(bundle);
    paths.extend(is_framework.then(|| bundle.join("Versions/Current")));
    let fault = |path: Name| {
        let leaf = path.leaf();
        let is_own = leaf == if is_framework { "Versions" } else { "Contents" };
        if is_own
            || leaf == "module.map"
            || is_attribute_file(&path)
            || TOLERATED.iter().any(|name| leaf == *name)
        {
            return None;
        }
        let has_namesake =
            is_framework && (leaf == "Current" || target.entry(&home.join(&leaf)).is_ok());
        match target.entry(&path) {
            Ok(Entry::Link(text))
                if is_framework
                    && (leaf == "Current"
                        || text.leaf() == leaf && text.contains_str("Versions/")) =>
            {
                None
            }
            _ if has_namesake => Some((path, Misplaced::NotALink)),
            _ => Some((path, Misplaced::OutsideSeal)),
        }
    };
    paths.into_iter().filter_map(fault).collect()
}

/// A link must lead to something in the outermost bundle, or by an absolute path into the system.
fn loose_links(target: &Target, home: &Name) -> Vec<(Name, Misplaced)> {
    let outermost = sealable::homes_around(target, home)
        .last()
        .unwrap_or(home.clone());
    let (mut faults, mut folders) = (Vec::new(), vec![home.clone()]);
    while let Some(folder) = folders.pop() {
        for (leaf, kind) in target.list(&folder).unwrap_or_default().iter().cloned() {
            let path = folder.join(leaf);
            match (kind, target.entry(&path)) {
                // A nested bundle answers for itself.
                (EntryKind::Folder, _) if target.folder(&path.join(SIGNATURE_FOLDER)).is_none() => {
                    folders.push(path)
                }
                (_, Ok(Entry::Link(text))) => {
                    let end = || {
                        target
                            .folder(&path)
                            .or_else(|| Some(target.file(&path, Case::Ignore)?.path))
                    };
                    let is_sound = match text.is_absolute() {
                        true => text.is_under("/System") || text.is_under("/Library"),
                        false => end().is_some_and(|end| end.is_under(&outermost)),
                    };
                    faults.extend((!is_sound).then_some((path, Misplaced::LinkLeadsOut)));
                }
                _ => {}
            }
        }
    }
    faults.sort_by(|a, b| a.0.cmp(&b.0));
    faults
}
