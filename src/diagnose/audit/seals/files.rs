//! Applies codesign's strict validation to individual Mach-O files, inside or outside a bundle.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::format::macho;
use crate::loader::{Machine, Subject};
use crate::model::macho::Constraint;
use crate::model::*;
use crate::package::sealable;

/// Checks `binaries`, except for those in `reported`, which their bundle's finding already covers.
pub fn check(
    machine: &Machine,
    binaries: &[Subject],
    reported: &HashSet<Name>,
    question: Question,
) -> Vec<Finding> {
    binaries
        .par_iter()
        .filter(|subject| !reported.contains(&subject.file.path))
        .filter_map(|subject| finding(machine, subject, question))
        .collect()
}

fn finding(machine: &Machine, subject: &Subject, question: Question) -> Option<Finding> {
    let flaw = flaw(machine, subject)?;
    let issue = Issue::Seal(SealIssue::Rejected(flaw));
    let mut finding = Finding::new(question, issue, &subject.file.path);
    match flaw {
        StrictError::GapBefore(_) | StrictError::DataBefore(_) => {
            finding.notes.push(Note::ResignRepairsLayout)
        }
        StrictError::NeedsTeam(_) => finding.notes.push(Note::ResignDropsConstraint),
        _ => {}
    }
    Some(finding.with_advice(Advice::GetBundleAgain))
}

/// Returns what strict validation would reject. Gatekeeper rejects any file without a certificate
/// anyway, so ad-hoc code is checked only against its launch constraint.
fn flaw(machine: &Machine, subject: &Subject) -> Option<StrictError> {
    let (target, file) = (&machine.target, &subject.file);
    let images = &subject.binary.images;
    let mut signatures = images.iter().filter_map(|image| image.signature());
    if subject.binary.is_certified() {
        let flaw = images[0].macho()?.strict_error;
        // In a bundle, extended attributes are reported with the bundle's layout.
        let mut sealed_dirs = sealable::enclosing_sealed_dirs(target, &file.path);
        if flaw.is_some() || sealed_dirs.next().is_some() {
            return flaw;
        }
        sealable::forbidden_attribute(target, &file.path).map(StrictError::Attribute)
    } else if signatures.any(|signature| signature.constraints.contains(&Constraint::OwnLaunch)) {
        macho::unmet_constraint(&*target.open(file).ok()?, &subject.binary).ok()?
    } else {
        None
    }
}
