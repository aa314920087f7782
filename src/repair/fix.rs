//! Builds the plan for `dyldoc fix`:
//!
//! 1. Run the planner, or for `--portable` a relocation (`portable.rs`).
//! 2. For `--output`, move the changes into a copy.
//! 3. Renew the bundle seals and wheel `RECORD`s that the changes invalidate.
//! 4. Check the user's consent and run the regression check.

use foldhash::HashSet;

use super::planner::{self, Constraints, FixOutcome};
use super::portable::{self, audit_on_clean_machine, make_portable};
use super::relocation::{self, Relocation, RelocationError, RelocationRemark, TreeCopy};
use super::seal::{self, Seals};
use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Diff, Draft, Repair, Workload, hosts, plan};
use crate::diagnose::audit::bundle_layout::malformed_bundle;
use crate::diagnose::audit::seals::{broken_seal, sealed_dirs_to_check};
use crate::diagnose::{Scope, audit};
use crate::loader::Machine;
use crate::model::*;
use crate::package::{Package, sealable};

/// Whether the plan renews the seals of bundles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SealRenewal {
    Renew,
    /// For the dry run that decides whether to suggest `fix`. Sealing reads every file of a bundle,
    /// and a failed seal would not stop the repair anyway.
    Skip,
}

#[derive(Clone, Copy)]
pub struct FixRequest<'a> {
    pub scope: &'a Scope,
    pub consent: &'a Consent,
    pub workload: &'a Workload<'a>,
    /// `--portable`: the trees must work on a clean machine, wherever they are moved.
    pub portable: bool,
}

impl FixRequest<'_> {
    fn question(&self) -> Question {
        if self.portable {
            Question::Portable
        } else {
            Question::InPlace
        }
    }

    /// The consent for the finished plan. With `--output`, only the copy may change.
    fn final_consent(&self) -> Consent {
        match self.workload.copy {
            Some((_, to)) => self.consent.for_copy_at(to),
            None => self.consent.clone(),
        }
    }
}

/// The outcome of [`draft_fix`], apart from the changes in the draft.
#[derive(Default)]
pub struct Drafted {
    pub outcome: FixOutcome,
    seals: Seals,
    /// The signature files of the `RECORD`s that change.
    dropped_signatures: Vec<Name>,
    swaps: Vec<Swap>,
    remarks: Vec<RelocationRemark>,
}

pub fn fix(machine: &mut Machine, request: FixRequest) -> Repair {
    let FixRequest {
        scope, workload, ..
    } = request;
    let unread = audit::unreadable_files(machine, workload.inventory, request.question());
    let mut draft = Draft::new(machine);
    let drafted = draft_fix(&mut draft, request, SealRenewal::Renew);
    let mut report = drafted.outcome.report;
    report.findings.splice(0..0, unread);
    let mut diff = Diff::of(&draft, drafted.seals);
    diff.dropped_signatures = drafted.dropped_signatures;
    for change in &mut diff.changes {
        let is_edit = change.copy_of.is_none() && change.link_to.is_none();
        let is_named = scope.holds(&change.path) || workload.inventory.named.contains(&change.path);
        if is_edit && !is_named && !is_only_for_seal(change) {
            change.notes.push(ChangeNote::NotNamed);
        }
    }
    Repair {
        plan: draft.finish(workload, &request.final_consent()).ok(),
        diff,
        fixed: drafted.outcome.fixed,
        report,
        swaps: drafted.swaps,
        remarks: drafted.remarks,
    }
}

/// Whether a file changes only because a bundle is sealed.
fn is_only_for_seal(change: &FileChange) -> bool {
    use ChangeNote::{IsDetachedSignature, IsSeal, SignedForSeal};
    let mut notes = change.notes.iter();
    change.added.is_empty()
        && notes.any(|note| matches!(note, IsSeal | IsDetachedSignature | SignedForSeal))
}

/// Plans everything that `fix` would write in `draft`, and checks it. On failure the draft is
/// unchanged.
pub fn draft_fix(draft: &mut Draft, request: FixRequest, seal_renewal: SealRenewal) -> Drafted {
    let (scope, consent, workload) = (request.scope, request.consent, request.workload);
    let mut drafted = Drafted::default();
    // `Some` only with `--portable`: the audit before any change.
    let before = request.portable.then(|| {
        let inventory = portable::with_draft(draft, workload.inventory);
        audit_on_clean_machine(draft, workload.process, scope, &inventory)
    });
    let result = draft.attempt(|draft| {
        let mut loads =
            hosts::loads_with_plugins(draft.machine(), workload.process, workload.inventory);
        match &before {
            Some(before) => {
                let package = Package::at(draft.target(), &scope.trees[0]);
                let job = Relocation {
                    scope,
                    process: workload.process,
                    consent,
                    inventory: workload.inventory,
                    package: &package,
                    copies_libraries: false,
                    additions: &[],
                    strip: None,
                };
                let portable = make_portable(draft, job)?;
                drafted.remarks = portable.relocated.remarks;
                drafted.outcome = FixOutcome::between(before.clone(), portable.report);
            }
            None => {
                drafted.outcome =
                    planner::plan_fixes(draft, Constraints::new(scope, consent), &loads)
            }
        }
        let outcome = &mut drafted.outcome;
        if before.is_none() && seal_renewal == SealRenewal::Renew && scope.is_audit() {
            let open = audit_only_findings(draft, request, &outcome.report);
            outcome.report.add(open);
        }
        let mut changed = draft.paths();
        // No copy is written if it would be both unchanged and broken.
        if let Some((from, to)) = workload.copy
            && (outcome.report.verdict() != Verdict::Fails || !draft.is_empty())
        {
            relocation::copy_to(draft, &mut loads, &TreeCopy::permanent(from, to))?;
            outcome.report.images =
                distinct_images(&[Snapshot::take(draft.machine(), scope, &loads)]);
            for path in &mut changed {
                *path = path.moved(from, to);
            }
            let edited = draft.files().iter().filter(|(_, one)| one.changes_content);
            changed.extend(edited.map(|(path, _)| path.clone()));
        }
        let consent = request.final_consent();
        if seal_renewal == SealRenewal::Renew {
            drafted.seals = renew_seals(draft, &consent, request, &changed, outcome);
        }
        drafted.dropped_signatures = plan::renew_records(draft, workload.copy)
            .map_err(|error| Obstacle::RecordNotRenewed(error.to_string()))?;
        drafted.swaps = draft.check(workload, &consent)?;
        Ok(())
    });
    match result {
        Ok(()) => drafted,
        Err(error) => Drafted {
            outcome: rejected(drafted.outcome, before, workload, error),
            ..Drafted::default()
        },
    }
}

/// The findings that only an audit of the whole tree makes, and that the planner's loads do not
/// show.
fn audit_only_findings(draft: &Draft, request: FixRequest, known: &Report) -> Vec<Finding> {
    let FixRequest {
        scope, workload, ..
    } = request;
    let inventory = portable::with_draft(draft, workload.inventory);
    let machine = draft.machine();
    let audit = audit::audit(
        machine,
        workload.process,
        scope,
        &inventory,
        Question::InPlace,
    );
    let known: HashSet<FindingKey> = known.findings.iter().map(Finding::key).collect();
    let mut findings = audit.report.findings;
    findings.retain(|finding| finding.state() != State::Passed && !known.contains(&finding.key()));
    findings
}

/// Renews the seals that the plan breaks, and those in the named directories that were broken
/// before.
fn renew_seals(
    draft: &mut Draft,
    consent: &Consent,
    request: FixRequest,
    changed: &[Name],
    outcome: &mut FixOutcome,
) -> Seals {
    let (workload, question) = (request.workload, request.question());
    let moved = |path: &Name| super::regression::moved(path, workload.copy);
    let mut sealed_dirs = seal::enclosing_sealed_dirs(draft.target(), changed);
    let mut broken = Vec::new();
    draft.without_plan(|machine| {
        for sealed_dir in sealed_dirs_to_check(machine, workload.inventory) {
            if let Some(finding) = broken_seal(machine, &sealed_dir, question) {
                broken.push((moved(&sealed_dir), finding));
            }
        }
    });
    for (sealed_dir, finding) in &broken {
        if consent.resign || seal::differs_only_in_code(finding) {
            sealed_dirs.insert(sealed_dir.clone());
            sealed_dirs.extend(seal::enclosing_sealed_dirs(draft.target(), [sealed_dir]));
        }
    }
    let seals = seal::seal_all(draft, &sealed_dirs, consent, workload);
    for (sealed_dir, finding) in broken {
        let bundle = sealable::bundle_of(&sealed_dir);
        if !sealed_dirs.contains(&sealed_dir) {
            let note = Note::NotRepaired(Obstacle::NeedsResign);
            outcome.report.findings.push(finding.with_note(note));
        } else if seals.failed.iter().all(|(failed, _)| *failed != bundle) {
            outcome.fixed.push(finding);
        }
    }
    let sealed = sealed_dirs_to_check(draft.machine(), workload.inventory);
    let malformed = sealed
        .iter()
        .filter_map(|sealed_dir| malformed_bundle(draft.target(), &moved(sealed_dir), question));
    outcome.report.add(malformed);
    let failures = seals.failures(workload.inventory, question);
    outcome.report.add(failures);
    seals
}

/// The outcome if the whole plan is rejected. `before` is the audit that `--portable` started from.
fn rejected(
    mut outcome: FixOutcome,
    before: Option<Report>,
    workload: &Workload,
    error: RelocationError,
) -> FixOutcome {
    let errors = match (error, workload.copy, workload.inventory.trees.first()) {
        (RelocationError::Findings(findings), ..) => findings,
        (RelocationError::Obstacle(obstacle), Some((from, _)), _) => {
            vec![Finding::refusal(Issue::NoCopyWritten(obstacle), from)]
        }
        (RelocationError::Obstacle(obstacle), None, Some(tree)) if before.is_some() => {
            let misses_library = matches!(
                obstacle,
                Obstacle::LibraryLost { .. }
                    | Obstacle::SymbolLost { .. }
                    | Obstacle::ChangesLibrary(_)
            );
            let mut finding = Finding::refusal(Issue::NothingChanged(obstacle), tree);
            if misses_library {
                finding.advice.push(Advice::CopyIntoDir);
            }
            vec![finding]
        }
        (RelocationError::Obstacle(obstacle), ..) => return outcome.abandoned(&obstacle),
    };
    if let Some(before) = before {
        outcome.report = before;
    }
    outcome.report.findings.splice(0..0, errors);
    outcome.fixed.clear();
    outcome
}
