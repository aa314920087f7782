//! What strict validation refuses in a bundle's layout, whatever its seal lists. Gatekeeper
//! validates strictly. `check` reports these faults, and no seal is written over them.

use super::seals::{contents, signature_dir, top};
use crate::model::*;
use crate::package::sealable::{self, SIGNATURE_DIR, Sealable};
use crate::vfs::{Case, Entry, Target};

/// A real path, and what is wrong with it.
pub type Fault = (Name, Misplaced);

/// No new seal cures this, so it is a finding of its own.
pub fn malformed_bundle(target: &Target, home: &Name, question: Question) -> Option<Finding> {
    let bundle = sealable::bundle_of(home);
    target.file(
        &home.join(SIGNATURE_DIR).join("CodeResources"),
        Case::Ignore,
    )?;
    let mut faults = faults_in(target, home);
    if let Some(sealable) = Sealable::in_home(target, home) {
        let strays = signature_dir::stray_files(target, &sealable).into_iter();
        faults.extend(strays.map(|path| from_top(&bundle, (path, Misplaced::OutsideSeal))));
    }
    let (first, others) = faults.split_first()?;
    let mut finding = Finding::new(
        question,
        Issue::Seal(SealIssue::Malformed(faults.clone())),
        &bundle,
    );
    // A seal of the same bundle may be broken too, which is another finding.
    finding.dependency = Some(first.0.clone());
    finding
        .notes
        .extend(others.iter().cloned().map(Note::AlsoMisplaced));
    Some(
        finding
            .advising(Advice::RestoreBundleLayout)
            .noting(Note::SealMattersInQuarantine),
    )
}

/// The faults that keep a directory from being sealed, by their paths from the bundle's top. There are
/// none in a directory that is no bundle by its name or its content.
pub fn faults_in(target: &Target, home: &Name) -> Vec<Fault> {
    let bundle = sealable::bundle_of(home);
    let sealable = Sealable::in_home(target, home);
    if sealable.is_none() && !bundle.leaf().contains(&b'.') {
        return Vec::new();
    }
    let mut faults = top::faults(target, home);
    let info = sealable::info_path_in(target, home);
    if is_link(target, &info) {
        faults.push((info, Misplaced::NotAPlainFile));
    } else if sealable::is_version(home) && target.file(&info, Case::Ignore).is_none() {
        faults.push((home.join("Resources/Info.plist"), Misplaced::NoInfo));
    } else if sealable
        .as_ref()
        .is_some_and(|sealable| sealable.has_damaged_info(target))
    {
        faults.push((info, Misplaced::DamagedInfo));
    } else if sealable.is_none() {
        faults.push((home.clone(), Misplaced::NoMainFile));
    }
    faults.extend(signature_dir::faults(target, home));
    if let Some(sealable) = &sealable {
        faults.extend(contents::faults(target, sealable));
    }
    faults
        .into_iter()
        .map(|fault| from_top(&bundle, fault))
        .collect()
}

fn is_link(target: &Target, path: &Name) -> bool {
    let dir = target.dir(&path.parent());
    dir.is_some_and(|dir| matches!(target.entry(&dir.join(path.leaf())), Ok(Entry::Link(_))))
}

fn from_top(bundle: &Name, (path, how): Fault) -> Fault {
    (path.inside(bundle).unwrap_or(path.leaf()), how)
}
