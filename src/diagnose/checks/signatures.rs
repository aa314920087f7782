//! Reports code signatures that are missing, damaged or out of date. arm64 code runs only with a
//! valid signature (R37 in `docs/dyld-rules.md`).

use crate::diagnose::Simulation;
use crate::format::macho::stale_pages;
use crate::model::macho::SignatureProblem;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let signature = image.signature()?;
    // Intel code may run with a bad signature, unless it is hardened.
    let is_fatal = image.arch.is_arm64();
    let issue = match (changed_code(sim, file, image), &signature.fault) {
        (Some(issue), _) => issue,
        (None, Some(SignatureProblem::StaleHeader)) => Issue::HeaderChanged,
        (None, Some(SignatureProblem::Damaged(why))) if !is_fatal => {
            Issue::SignatureDamaged(why.clone())
        }
        _ => return None,
    };
    let is_header_only = issue == Issue::HeaderChanged;
    let mut finding = sim.finding(issue, &file.path);
    // Suggest no codesign command if it would keep entitlements that get ad-hoc signed code killed.
    let mut local_path = None;
    if signature.restricted_entitlements().is_empty() {
        local_path = sim.local_path(&file.path);
    }
    finding.advice.push(Advice::Sign {
        file: local_path,
        approves_content: !is_header_only,
    });
    if is_header_only {
        finding.advice.push(Advice::Build(BuildChange::SignLast));
        finding.add_remedy(&file.path, Edit::RehashHeader);
    }
    finding.add_remedy(&file.path, Edit::Resign);
    finding.is_tolerated = !is_fatal;
    if is_fatal {
        finding.loader_message = Some("Killed: 9".to_owned().into());
        finding.notes.push(Note::KilledSilently);
    }
    Some(finding)
}

/// With `--deep`, reports the pages that no longer match their hashes.
fn changed_code(sim: Simulation, file: &FileRef, image: &Image) -> Option<Issue> {
    if !sim.scope.deep {
        return None;
    }
    let pages = stale_pages(&*sim.target().open(file).ok()?, image).ok()?;
    Some(Issue::CodeChanged {
        first_offset: *pages.first()?,
        pages: pages.len(),
    })
}

/// Turns a "library not loaded" finding into one about the unsigned arm64 code at `path`.
pub fn unsigned_library(sim: Simulation, path: &Name, finding: Finding) -> Finding {
    let Some(file) = sim.file(path) else {
        return finding;
    };
    let binary = sim.machine.binary(&file).ok();
    let mut images = binary.iter().flat_map(|binary| &binary.images);
    let damage = match images.find_map(|image| image.signature()?.fault.clone()) {
        Some(SignatureProblem::Damaged(why)) => Some(why),
        _ => None,
    };
    Finding {
        issue: Issue::Unsigned { damage },
        advice: vec![Advice::Sign {
            file: sim.local_path(&file.path),
            approves_content: true,
        }],
        remedies: vec![Remedy::edit(&file.path, Edit::Resign)],
        image: Some(file.path),
        dependency: None,
        ..finding
    }
}
