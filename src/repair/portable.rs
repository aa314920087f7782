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
    let binaries = &mut staying.binaries;
    binaries.retain(|binary| *relocated.new_path(&binary.file.path) == binary.file.path);
    let mut inventory = with_draft(draft, &staying);
    let mut scope = deep_scope(job);
    scope.bundled = job.copies_libraries.then(|| job.package.clone());
    let mut report = audit_on_clean_machine(draft, job.process, &scope, &inventory);

    let mut left_alone = relocated.left_alone.clone();
    for image in left_alone.iter_mut().flat_map(|key| &mut key.image) {
        *image = relocated.new_path(image).clone();
    }
    let mut findings = report.findings.iter();
    if findings.any(|finding| needs_planner(finding, &left_alone)) {
        let trees = Arc::new(scope.trees.iter().cloned().collect());
        let process = job.process.on_clean_machine(trees);
        let loads = audit::loads(draft.machine(), &process, &inventory);
        let constraints = Constraints {
            makes_links: false,
            left_alone: &left_alone,
            ..Constraints::new(&scope, job.consent)
        };
        let (outcome, changed) =
            draft.track_changes(|draft| planner::plan_fixes(draft, constraints, &loads));
        if !changed.is_empty() {
            inventory = with_draft(draft, &staying);
            report = audit_on_clean_machine(draft, job.process, &scope, &inventory);
        }
        planner::note_obstacles(&mut report.findings, &outcome.obstacles);
    }
    note_privileged_programs(&relocated, &mut report);
    check_header_full_files(&relocated, &report)?;
    Ok(Portable {
        inventory,
        relocated,
        report,
    })
}

/// A scope that checks every signed page. It is new, because the directory listings that the job's
/// scope has cached predate the copies.
fn deep_scope(job: Relocation) -> Scope {
    let mut scope = Scope::within(job.scope.trees.clone(), job.scope.exclude.clone());
    scope.deep = true;
    scope.bazel_rule.clone_from(&job.scope.bazel_rule);
    scope
}

fn needs_planner(finding: &Finding, left_alone: &[FindingKey]) -> bool {
    let mut keys = left_alone.iter();
    finding.has_remedy()
        && !keys.any(|key| key.image == finding.image && key.dependency == finding.dependency)
}

/// Explains why the dependencies of setuid and similar programs were not repaired.
fn note_privileged_programs(relocated: &Relocated, report: &mut Report) {
    for finding in &mut report.findings {
        if finding.dependency.is_some()
            && let Some(program) = &finding.image
            && let Some(why) = relocated.privileged.get(program)
        {
            let obstacle = Obstacle::Privileged(program.clone(), *why);
            finding.advice.retain(|advice| *advice != Advice::Bundle);
            finding.notes.insert(0, Note::NotRepaired(obstacle));
        }
    }
}

/// A file that had no space for an rpath stops the plan only if it still misses a library.
fn check_header_full_files(relocated: &Relocated, report: &Report) -> Result<(), RelocationError> {
    let mut errors = relocated.header_full_files.clone();
    errors.retain(|error| {
        let path = error.image.as_ref().map(|old| relocated.new_path(old));
        report.findings.iter().any(|finding| {
            finding.dependency.is_some()
                && finding.severity() != Severity::Note
                && finding.image.as_ref() == path
        })
    });
    if !errors.is_empty() {
        return Err(RelocationError::Findings(errors));
    }
    Ok(())
}

/// Audits the draft as on a machine with only the OS installed. Findings about seals are left out,
/// since seals are renewed later.
pub fn audit_on_clean_machine(
    draft: &Draft,
    process: &Process,
    scope: &Scope,
    inventory: &Inventory,
) -> Report {
    let machine = draft.machine();
    let mut report = audit::audit(machine, process, scope, inventory, Question::Portable).report;
    let is_about_seal = |finding: &Finding| matches!(finding.issue, Issue::Seal(_));
    report.findings.retain(|finding| !is_about_seal(finding));
    report
}

/// The inventory `old` with the draft applied: its binaries are read again, and new ones added.
pub fn with_draft(draft: &Draft, old: &Inventory) -> Inventory {
    let known_paths: HashSet<&Name> = old.binaries.iter().map(|file| &file.file.path).collect();
    let planned = draft.files().keys();
    let added = planned.filter(|path| !known_paths.contains(path));
    let paths = known_paths.iter().copied().chain(added);
    let files = paths.filter_map(|path| draft.machine().subject(path).ok());
    let loadable = files.filter(|file| !matches!(file.binary.kind(), Kind::Other(_)));
    let mut inventory = old.clone();
    inventory.binaries = loadable.collect();
    for (path, planned) in draft.target().planned() {
        if matches!(planned, Planned::Link(_)) {
            inventory.links.extend([path.clone()]);
        }
    }
    inventory.sealed.clear();
    inventory.unreadable.clear();
    inventory.sort_and_dedup();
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
    let before_plan = draft.without_plan(|machine| {
        let paths = relocated.new_paths.keys();
        let binaries = paths.filter_map(|path| machine.subject(path).ok());
        let inventory = Inventory::of(binaries.collect(), HashSet::default());
        let scope = deep_scope(job);
        audit::audit(machine, job.process, &scope, &inventory, Question::InPlace).report
    });
    for finding in findings.iter_mut().filter(|finding| finding.is_error()) {
        let image = finding.image.as_ref();
        let original = image.and_then(|path| originals.get(path).copied());
        let image = original.or(image).cloned();
        let similar = before_plan.findings.iter().filter(|old| {
            old.image == image && old.code() == finding.code() && old.symbols == finding.symbols
        });
        if let Some(old) = similar.max_by_key(|old| old.dependency == finding.dependency)
            && old.is_error()
        {
            // The original has the same error. Report that, with the reasons it was not repaired.
            let mut obstacles = std::mem::replace(finding, old.clone()).notes;
            obstacles.retain(|note| matches!(note, Note::NotRepaired(_)));
            finding.notes.splice(0..0, obstacles);
        } else if original.is_some() {
            finding.image = image;
            finding.advice.retain(Advice::is_for_build);
        }
    }
}
