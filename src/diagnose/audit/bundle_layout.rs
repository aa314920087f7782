//! Checks the layout of a signed bundle as `codesign --verify --strict` and Gatekeeper do.
//!
//! These errors are independent of what the resource seal lists, so signing again cannot fix them:
//! `check` reports them, and `fix` will not seal a bundle that has any. The individual rules are in
//! `seals/`.
//!
//! The *seal* is `_CodeSignature/CodeResources`, which lists the files of the *sealed directory*:
//! an app's `Contents`, a framework's `Versions/A`, or the whole of a flat bundle. A [`Sealable`]
//! is such a directory with its main executable and `Info.plist`.

use super::seals::{contents, signature_dir, top};
use crate::model::*;
use crate::package::sealable::{self, Sealable};
use crate::vfs::{Case, Entry, Target};

/// A path, and what is wrong with it.
pub type LayoutError = (Name, LayoutProblem);

/// Returns one finding with all the layout errors of a bundle. `None` if it has none, or no seal.
pub fn malformed_bundle(target: &Target, sealed_dir: &Name, question: Question) -> Option<Finding> {
    let bundle = sealable::bundle_of(sealed_dir);
    let seal = sealable::signature_file(sealed_dir, "CodeResources");
    target.file(&seal, Case::Ignore)?;
    let mut errors = layout_errors(target, sealed_dir);
    if let Some(sealable) = Sealable::in_sealed_dir(target, sealed_dir) {
        let strays = signature_dir::stray_files(target, &sealable).into_iter();
        errors.extend(strays.map(|path| relative_to(&bundle, (path, LayoutProblem::OutsideSeal))));
    }
    let (first, others) = errors.split_first()?;
    let issue = Issue::Seal(SealIssue::Malformed(errors.clone()));
    // The dependency gives the finding a different key from a broken seal in the same bundle.
    let mut finding = Finding::new(question, issue, &bundle).with_dependency(&first.0);
    finding.notes = Vec::from_iter(others.iter().cloned().map(Note::AnotherLayoutProblem));
    finding.notes.push(Note::SealMattersInQuarantine);
    Some(finding.with_advice(Advice::RestoreBundleLayout))
}

/// Returns the errors that prevent sealing a directory, with paths relative to the bundle. Empty if
/// the directory is not a bundle: it has no extension, no executable and no `Info.plist`.
pub fn layout_errors(target: &Target, sealed_dir: &Name) -> Vec<LayoutError> {
    let bundle = sealable::bundle_of(sealed_dir);
    let sealable = Sealable::in_sealed_dir(target, sealed_dir);
    if sealable.is_none() && !bundle.leaf().contains(&b'.') {
        return Vec::new();
    }
    let mut errors = top::errors(target, sealed_dir);
    let info = sealable::info_path_in(target, sealed_dir);
    if is_link(target, &info) {
        errors.push((info, LayoutProblem::NotAPlainFile));
    } else if sealable::is_version(sealed_dir) && target.file(&info, Case::Ignore).is_none() {
        let expected = sealed_dir.join("Resources/Info.plist");
        errors.push((expected, LayoutProblem::NoInfo));
    } else if let Some(sealable) = &sealable
        && sealable.has_damaged_info(target)
    {
        errors.push((info, LayoutProblem::DamagedInfo));
    } else if sealable.is_none() {
        errors.push((sealed_dir.clone(), LayoutProblem::NoMainFile));
    }
    errors.extend(signature_dir::errors(target, sealed_dir));
    if let Some(sealable) = &sealable {
        errors.extend(contents::errors(target, sealable));
    }
    Vec::from_iter(errors.into_iter().map(|error| relative_to(&bundle, error)))
}

fn is_link(target: &Target, path: &Name) -> bool {
    let dir = target.dir(&path.parent());
    dir.is_some_and(|dir| matches!(target.entry(&dir.join(path.leaf())), Ok(Entry::Link(_))))
}

/// Makes the error's path relative to the bundle.
fn relative_to(bundle: &Name, (path, problem): LayoutError) -> LayoutError {
    (path.inside(bundle).unwrap_or(path.leaf()), problem)
}
