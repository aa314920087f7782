//! Strict validation of Mach-O files by themselves, wherever they lie.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::format::macho;
use crate::loader::{Machine, Subject};
use crate::model::macho::Constraint;
use crate::model::*;
use crate::package::sealable;

/// The files in `reported` already have a finding, about their bundle.
pub fn findings(
    machine: &Machine,
    binaries: &[Subject],
    reported: &HashSet<Name>,
    question: Question,
) -> Vec<Finding> {
    let unreported = (binaries.par_iter()).filter(|subject| !reported.contains(&subject.file.path));
    unreported
        .filter_map(|subject| finding(machine, subject, question))
        .collect()
}

fn finding(machine: &Machine, subject: &Subject, question: Question) -> Option<Finding> {
    let flaw = flaw(machine, subject)?;
    let mut finding = Finding::new(
        question,
        Issue::Seal(SealIssue::Refused(flaw)),
        &subject.file.path,
    );
    match flaw {
        CodeFlaw::GapBefore(_) | CodeFlaw::DataBefore(_) => {
            finding.notes.push(Note::ResignRepairsLayout)
        }
        CodeFlaw::NeedsTeam(_) => finding.notes.push(Note::ResignDropsConstraint),
        _ => {}
    }
    Some(finding.advising(Advice::GetBundleAgain))
}

/// Gatekeeper accepts no file without a certificate, so the layout of such a file does not matter.
/// A launch constraint holds for ad-hoc code too.
fn flaw(machine: &Machine, subject: &Subject) -> Option<CodeFlaw> {
    let (target, file) = (&machine.target, &subject.file);
    let mut signatures = (subject.binary.images.iter()).filter_map(|image| image.signature());
    if subject.binary.is_certified() {
        let flaw = subject.binary.images[0].macho()?.flaw_of_certified_file;
        // A bundle's layout takes in the attributes of its files.
        if flaw.is_some() || sealable::homes_around(target, &file.path).next().is_some() {
            return flaw;
        }
        sealable::forbidden_attribute(target, &file.path).map(CodeFlaw::Attribute)
    } else if signatures.any(|signature| signature.constraints.contains(&Constraint::OwnLaunch)) {
        macho::unmet_constraint(&*target.open(file).ok()?, &subject.binary).ok()?
    } else {
        None
    }
}
