//! The steps that `fix --portable` and `bundle` share: relocate the tree, let the planner fix what
//! is wrong apart from paths (such as signatures), and verify the result with the audit that
//! `check --portable` runs.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::planner::{self, Constraints};
use super::relocation::{Relocated, Relocation, RelocationError, relocate};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Inventory};
use crate::model::*;
use crate::vfs::Planned;

pub struct Portable {
    pub relocated: Relocated,
    /// The contents of the trees with the draft applied.
    pub inventory: Inventory,
    /// The audit of the result on a clean machine, without the seals, which are renewed later.
    pub report: Report,
}

/// Plans the relocation and audits the result. The audit checks every signed page, because an edit
/// renews the header's hashes, so the header alone would no longer reveal a stale signature.
pub fn make_portable(draft: &mut Draft, job: Relocation) -> Result<Portable, RelocationError> {
    let relocated = relocate(draft, job)?;
    // Leave out the programs that have moved, since a script takes their old path.
    let mut staying = job.inventory.clone();
    staying.binaries.retain(|file| {
        relocated
            .new_paths
            .get(&file.file.path)
            .is_none_or(|new| *new == file.file.path)
    });
    let inventory = with_draft(draft, &staying);
    // A new scope, because the directory listings in the old one predate the copies.
    let mut scope = Scope::within(job.scope.trees.clone(), job.scope.exclude.clone());
    scope.deep = true;
    scope.bundled = job.copies_libraries.then(|| job.package.clone());
    let mut report = audit_on_clean_machine(draft, job.process, &scope, &inventory);

    let mut left_alone = relocated.left_alone.clone();
    for key in &mut left_alone {
        key.image = key
            .image
            .as_ref()
            .map(|old| relocated.new_path(old).clone());
    }
    let needs_planner = report.findings.iter().any(|finding| {
        finding.has_remedy()
            && !(left_alone.iter())
                .any(|key| key.image == finding.image && key.dependency == finding.dependency)
    });
    if needs_planner {
        let process = job
            .process
            .on_clean_machine(Arc::new(scope.trees.iter().cloned().collect()));
        let loads = audit::loads(draft.machine(), &process, &inventory);
        let constraints = Constraints {
            makes_links: false,
            left_alone: &left_alone,
            ..Constraints::new(&scope, job.consent)
        };
        let (outcome, changed) =
            draft.track_changes(|draft| planner::plan_fixes(draft, constraints, &loads));
        if !changed.is_empty() {
            report =
                audit_on_clean_machine(draft, job.process, &scope, &with_draft(draft, &staying));
        }
        planner::note_obstacles(&mut report.findings, &outcome.obstacles);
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
    // A file that had no space for an rpath stops the plan only if it still misses a library.
    let still_failing = relocated.header_full_files.iter().filter(|header_full| {
        let path = header_full
            .image
            .as_ref()
            .map(|old| relocated.new_path(old));
        let mut failures = report
            .findings
            .iter()
            .filter(|finding| finding.dependency.is_some() && finding.severity() != Severity::Note);
        failures.any(|finding| finding.image.as_ref() == path)
    });
    let still_failing: Vec<Finding> = still_failing.cloned().collect();
    if !still_failing.is_empty() {
        return Err(RelocationError::Findings(still_failing));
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

/// The inventory `old` with the draft applied: its binaries are read again, and new files are
/// added.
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

/// Rewrites the errors of a plan that will not be written, so that they name the original libraries
/// and not copies that do not exist.
pub fn restate_for_originals(
    draft: &mut Draft,
    job: Relocation,
    relocated: &Relocated,
    findings: &mut [Finding],
) {
    let copies = relocated.new_paths.iter().filter(|(old, new)| old != new);
    let originals: HashMap<&Name, &Name> = copies.map(|(old, new)| (new, old)).collect();
    if originals.is_empty() {
        return;
    }
    let today = draft.without_plan(|machine| {
        let members = relocated
            .new_paths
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
        let same = (today.iter())
            .filter(|other| {
                other.image == image
                    && other.code() == finding.code()
                    && other.symbols == finding.symbols
            })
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
