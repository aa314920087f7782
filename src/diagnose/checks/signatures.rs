//! Code signatures that are missing, damaged or out of date. R37: arm64 code runs only with a valid one.

use crate::diagnose::Simulation;
use crate::format::macho::stale_pages;
use crate::model::macho::SignatureFault;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let signature = image.signature()?;
    // Intel code may run with a bad signature, unless it is hardened.
    let is_fatal = image.arch.is_arm64();
    let issue = match (changed_code(sim, file, image), &signature.fault) {
        (Some(issue), _) => issue,
        (None, Some(SignatureFault::StaleHeader)) => Issue::HeaderChanged,
        (None, Some(SignatureFault::Damaged(why))) if !is_fatal => {
            Issue::SignatureDamaged(why.clone())
        }
        _ => return None,
    };
    let is_header_only = issue == Issue::HeaderChanged;
    let mut finding = sim.finding(issue, &file.path);
    // codesign would keep the entitlements for which ad-hoc code is killed.
    let is_safe_by_hand = signature.restricted_entitlements().is_empty();
    finding.advice.push(Advice::Sign {
        file: sim.local(&file.path).filter(|_| is_safe_by_hand),
        approves_content: !is_header_only,
    });
    if is_header_only {
        finding.advice.push(Advice::Build(BuildChange::SignLast));
        finding
            .remedies
            .push(Remedy::edit(&file.path, Edit::RehashHeader));
    }
    finding
        .remedies
        .push(Remedy::edit(&file.path, Edit::Resign));
    finding.is_tolerated = !is_fatal;
    if is_fatal {
        finding.loader_message = Some("Killed: 9".to_owned().into());
        finding.notes.push(Note::KilledSilently);
    }
    Some(finding)
}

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

/// Recasts the finding for a load that failed on unsigned arm64 code at `path`.
pub fn refused(sim: Simulation, path: &Name, finding: Finding) -> Finding {
    let Some(file) = sim.file(path) else {
        return finding;
    };
    let binary = sim.machine.binary(&file).ok();
    let mut faults = binary
        .iter()
        .flat_map(|binary| &binary.images)
        .filter_map(|image| image.signature()?.fault.clone());
    let damage = if let Some(SignatureFault::Damaged(why)) = faults.next() {
        Some(why)
    } else {
        None
    };
    Finding {
        issue: Issue::Unsigned { damage },
        advice: vec![Advice::Sign {
            file: sim.local(&file.path),
            approves_content: true,
        }],
        remedies: vec![Remedy::edit(&file.path, Edit::Resign)],
        image: Some(file.path),
        dependency: None,
        ..finding
    }
}
