//! What `fix --portable` and `bundle` share: the relocation, the planner's cures for what is wrong besides paths, and
//! the proof, which is the audit of `check --portable`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::planner::{self, Constraints};
use super::relocation::{Refusal, Relocated, Relocation, relocate};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Inventory};
use crate::model::*;
use crate::vfs::Planned;

pub struct Portable {
    pub relocated: Relocated,
    /// What the trees hold with the draft made.
    pub inventory: Inventory,
    /// Of a clean machine. It leaves out the seals, which are renewed later.
    pub report: Report,
}

/// The proof checks every signed page: an edit renews the hashes of the header, which alone would show a stale signature.
pub fn make_portable(draft: &mut Draft, job: Relocation) -> Result<Portable, Refusal> {
    let relocated = relocate(draft, job)?;
    // A program that has moved makes way for a script.
    let mut staying = job.inventory.clone();
    staying.binaries.retain(|file| {
        relocated
            .places
            .get(&file.file.path)
            .is_none_or(|new| *new == file.file.path)
    });
    let inventory = with_draft(draft, &staying);
    // What was listed before the copies were planned is out of date.
    let mut scope = Scope::within(job.scope.trees.clone(), job.scope.exclude.clone());
    scope.deep = true;
    scope.bundled = job.copies_in.then(|| job.package.clone());
    let mut report = audit_on_clean_machine(draft, job.process, &scope, &inventory);

    let in_new_place = |key: &FindingKey| FindingKey {
        image: key
            .image
            .as_ref()
            .map(|path| relocated.places.get(path).unwrap_or(path).clone()),
        ..key.clone()
    };
    let left_alone: Vec<FindingKey> = relocated.left_alone.iter().map(in_new_place).collect();
    let is_left_alone = |finding: &Finding| {
        left_alone
            .iter()
            .any(|key| key.image == finding.image && key.dependency == finding.dependency)
    };
    if report
        .findings
        .iter()
        .any(|finding| finding.has_remedy() && !is_left_alone(finding))
    {
        let process = job
            .process
            .on_clean_machine(Arc::new(scope.trees.iter().cloned().collect()));
        let loads = audit::loads(draft.machine(), &process, &inventory);
        let constraints = Constraints {
            makes_links: false,
            left_alone: &left_alone,
            ..Constraints::new(&scope, job.consent)
        };
        let (cures, changed) = draft.observe(|draft| planner::cure(draft, constraints, &loads));
        if !changed.is_empty() {
            report =
                audit_on_clean_machine(draft, job.process, &scope, &with_draft(draft, &staying));
        }
        for finding in &mut report.findings {
            if let Some(obstacle) = cures.results.obstacles.get(&finding.key()) {
                finding.notes.insert(0, Note::NotRepaired(obstacle.clone()));
            }
        }
    }
    for finding in report
        .findings
        .iter_mut()
        .filter(|one| one.dependency.is_some())
    {
        let privileged =
            (finding.image.as_ref()).and_then(|path| relocated.privileged.get_key_value(path));
        if let Some((program, why)) = privileged {
            finding.advice.retain(|advice| *advice != Advice::Bundle);
            finding.notes.insert(
                0,
                Note::NotRepaired(Obstacle::Privileged(program.clone(), *why)),
            );
        }
    }
    let still_failing = relocated.without_room.iter().filter(|lack| {
        let path = lack
            .image
            .as_ref()
            .and_then(|old| relocated.places.get(old))
            .or(lack.image.as_ref());
        let mut failures = report
            .findings
            .iter()
            .filter(|finding| finding.dependency.is_some() && finding.severity() != Severity::Note);
        failures.any(|finding| finding.image.as_ref() == path)
    });
    let still_failing: Vec<Finding> = still_failing.cloned().collect();
    if !still_failing.is_empty() {
        return Err(Refusal::Findings(still_failing));
    }
    Ok(Portable {
        inventory: with_draft(draft, &staying),
        relocated,
        report,
    })
}

pub fn audit_on_clean_machine(
    draft: &Draft,
    process: &Process,
    scope: &Scope,
    inventory: &Inventory,
) -> Report {
    let mut report = audit::audit(
        draft.machine(),
        process,
        scope,
        inventory,
        Question::Portable,
    )
    .report;
    report
        .findings
        .retain(|finding| !matches!(finding.issue, Issue::Seal(_)));
    report
}

/// The binaries and links of `old` as the draft has them, and the new ones.
pub fn with_draft(draft: &Draft, old: &Inventory) -> Inventory {
    let own: HashSet<&Name> = old.binaries.iter().map(|file| &file.file.path).collect();
    let added = draft.files().keys().filter(|path| !own.contains(path));
    let files = own
        .iter()
        .copied()
        .chain(added)
        .filter_map(|path| draft.machine().subject(path).ok());
    let mut inventory = old.clone();
    inventory.binaries = files
        .filter(|file| !matches!(file.binary.kind(), Kind::Other(_)))
        .collect();
    let new_links = draft
        .target()
        .planned()
        .filter(|(_, planned)| matches!(planned, Planned::Link(_)));
    inventory
        .links
        .extend(new_links.map(|(path, _)| path.clone()));
    inventory.sealed.clear();
    inventory.unreadable.clear();
    inventory.tidy();
    inventory
}

/// Restates the errors of a plan that will not be written, so that they name no copy which does not exist.
pub fn about_originals(
    draft: &mut Draft,
    job: Relocation,
    relocated: &Relocated,
    findings: &mut [Finding],
) {
    let copies = relocated.places.iter().filter(|(old, new)| old != new);
    let originals: HashMap<&Name, &Name> = copies.map(|(old, new)| (new, old)).collect();
    if originals.is_empty() {
        return;
    }
    let today = draft.without_plan(|machine| {
        let members = relocated
            .places
            .keys()
            .filter_map(|path| machine.subject(path).ok());
        let mut scope = Scope::within(job.scope.trees.clone(), job.scope.exclude.clone());
        scope.deep = true;
        let inventory = Inventory::of(members.collect(), HashSet::default());
        audit::audit(machine, job.process, &scope, &inventory, Question::InPlace)
            .report
            .findings
    });
    for finding in findings.iter_mut().filter(|finding| finding.is_error()) {
        let original = finding
            .image
            .as_ref()
            .and_then(|path| originals.get(path).copied());
        let image = original.or(finding.image.as_ref()).cloned();
        let is_same = |other: &&Finding| {
            other.image == image
                && other.code() == finding.code()
                && other.symbols == finding.symbols
        };
        let same = today
            .iter()
            .filter(is_same)
            .max_by_key(|other| other.dependency == finding.dependency);
        match same.filter(|other| other.is_error()) {
            Some(same) => {
                let obstacles = finding
                    .notes
                    .drain(..)
                    .filter(|note| matches!(note, Note::NotRepaired(_)));
                let notes = obstacles.chain(same.notes.iter().cloned()).collect();
                *finding = Finding {
                    notes,
                    ..same.clone()
                };
            }
            None if original.is_some() => {
                finding.image = image;
                finding.advice.retain(Advice::is_for_build);
            }
            None => {}
        }
    }
}
