//! Builds the plan for `dyldoc fix`:
//!
//! 1. Run the planner, or for `--portable` a relocation (`portable.rs`).
//! 2. For `--output`, move the changes into a copy.
//! 3. Renew the bundle seals and wheel `RECORD`s that the changes invalidate.
//! 4. Check the user's consent and run the regression check.

use foldhash::{HashMap, HashSet};

use super::planner::{self, Constraints, FixOutcome};
use super::portable::{self, Portable, audit_on_clean_machine, make_portable};
use super::relocation::{self, Relocation, RelocationError, RelocationRemark, TreeCopy};
use super::seal::{self, Seals};
use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Diff, Draft, Repair, Workload, hosts, plan};
use crate::diagnose::audit::Load;
use crate::diagnose::audit::bundle_layout::malformed_bundle;
use crate::diagnose::audit::seals::{broken_seal, sealed_dirs_to_check};
use crate::diagnose::{Scope, audit};
use crate::loader::Machine;
use crate::model::*;
use crate::package::{Package, sealable};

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
    let (scope, workload) = (request.scope, request.workload);
    let unread = audit::unreadable_files(machine, workload.inventory, request.question());
    let mut draft = Draft::new(machine);
    let drafted = draft_fix(&mut draft, request, SealRenewal::Renew);
    let mut report = drafted.outcome.report;
    report.findings.splice(0..0, unread);
    let mut diff = Diff::of(&draft, drafted.seals);
    diff.dropped_signatures = drafted.dropped_signatures;
    for change in &mut diff.changes {
        let is_edit = change.copy_of.is_none() && change.link_to.is_none();
        let is_named =
            scope.is_in_tree(&change.path) || workload.inventory.named.contains(&change.path);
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

fn is_only_for_seal(change: &FileChange) -> bool {
    use ChangeNote::{IsDetachedSignature, IsSeal, SignedForSeal};
    let mut notes = change.notes.iter();
    change.added.is_empty()
        && notes.any(|note| matches!(note, IsSeal | IsDetachedSignature | SignedForSeal))
}

/// Plans and checks everything that `fix` would write. On failure the draft is unchanged.
pub fn draft_fix(draft: &mut Draft, request: FixRequest, seal_renewal: SealRenewal) -> Drafted {
    let (scope, workload) = (request.scope, request.workload);
    let mut drafted = Drafted::default();
    let portable_audit = request.portable.then(|| {
        let inventory = portable::with_draft(draft, workload.inventory);
        audit_on_clean_machine(draft, workload.process, scope, &inventory)
    });
    let result = draft.attempt(|draft| {
        let mut loads =
            hosts::loads_with_plugins(draft.machine(), workload.process, workload.inventory);
        if let Some(before) = &portable_audit {
            let portable = relocate_in_place(draft, request)?;
            drafted.remarks = portable.relocated.remarks;
            drafted.outcome = FixOutcome::between(before.clone(), portable.report);
        } else {
            let constraints = Constraints::new(scope, request.consent);
            drafted.outcome = planner::plan_fixes(draft, constraints, &loads);
            if seal_renewal == SealRenewal::Renew && scope.is_audit() {
                add_audit_findings(draft, request, &mut drafted.outcome.report);
            }
        }
        let outcome = &mut drafted.outcome;
        let changed = move_to_output(draft, request, &mut loads, &mut outcome.report)?;
        if seal_renewal == SealRenewal::Renew {
            drafted.seals = renew_seals(draft, request, &changed, outcome);
        }
        drafted.dropped_signatures = plan::renew_records(draft, workload.copy)
            .map_err(|error| Obstacle::RecordNotRenewed(error.to_string()))?;
        drafted.swaps = draft.check(workload, &request.final_consent())?;
        Ok(())
    });
    match result {
        Ok(()) => drafted,
        Err(error) => Drafted {
            outcome: rejected(drafted.outcome, portable_audit, workload, error),
            ..Drafted::default()
        },
    }
}

/// `--portable`: a relocation that copies no library in.
fn relocate_in_place(draft: &mut Draft, request: FixRequest) -> Result<Portable, RelocationError> {
    let job = Relocation {
        scope: request.scope,
        process: request.workload.process,
        consent: request.consent,
        inventory: request.workload.inventory,
        package: &Package::at(draft.target(), &request.scope.trees[0]),
        copies_libraries: false,
        additions: &[],
        strip: None,
    };
    make_portable(draft, job)
}

/// With `--output`, turns the draft into one for the copy. Returns the paths that differ from their
/// originals, whether or not there is a copy.
fn move_to_output(
    draft: &mut Draft,
    request: FixRequest,
    loads: &mut [Load],
    report: &mut Report,
) -> Result<Vec<Name>, Obstacle> {
    let changed = draft.paths();
    let Some((from, to)) = request.workload.copy else {
        return Ok(changed);
    };
    // No copy is written if it would be both unchanged and broken.
    if draft.is_empty() && report.verdict() == Verdict::Fails {
        return Ok(changed);
    }
    relocation::copy_to(draft, loads, &TreeCopy::permanent(from, to))?;
    report.images = distinct_images(&[Snapshot::take(draft.machine(), request.scope, loads)]);
    let mut changed = Vec::from_iter(changed.iter().map(|path| path.moved(from, to)));
    let files = draft.files().iter();
    let edited = files.filter(|(_, plan)| plan.changes_content);
    changed.extend(edited.map(|(path, _)| path.clone()));
    Ok(changed)
}

/// Adds the findings that only an audit of the whole tree makes, and the planner's loads do not.
fn add_audit_findings(draft: &Draft, request: FixRequest, report: &mut Report) {
    let (scope, process) = (request.scope, request.workload.process);
    let inventory = portable::with_draft(draft, request.workload.inventory);
    let machine = draft.machine();
    let audit = audit::audit(machine, process, scope, &inventory, Question::InPlace);
    let (passed, mut findings): (Vec<_>, Vec<_>) =
        (audit.report.findings.into_iter()).partition(|finding| finding.state() == State::Passed);
    // The audit may know that a library is loaded first, where one load by itself cannot tell.
    let preloaded = passed.iter().filter(|it| it.code() == Code::NeedsPreload);
    let preloaded: HashMap<_, _> = preloaded
        .map(|it| ((&it.image, &it.dependency), it))
        .collect();
    for finding in &mut report.findings {
        if finding.state() == State::Unchecked
            && let Some(&known) = preloaded.get(&(&finding.image, &finding.dependency))
        {
            *finding = known.clone();
        }
    }
    let known: HashSet<FindingKey> = report.findings.iter().map(Finding::key).collect();
    findings.retain(|finding| !known.contains(&finding.key()));
    report.add(findings);
}

/// Renews the seals that the `changed` paths break, and those in the named directories that were
/// broken before. A *sealed directory* is the part of a bundle that a seal covers.
fn renew_seals(
    draft: &mut Draft,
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
        if request.consent.resign || seal::differs_only_in_code(finding) {
            sealed_dirs.insert(sealed_dir.clone());
            sealed_dirs.extend(sealable::enclosing_sealed_dirs(draft.target(), sealed_dir));
        }
    }
    let seals = seal::seal_all(draft, &sealed_dirs, &request.final_consent(), workload);
    for (sealed_dir, finding) in broken {
        let bundle = sealable::bundle_of(&sealed_dir);
        if !sealed_dirs.contains(&sealed_dir) {
            let note = Note::NotRepaired(Obstacle::NeedsResign);
            outcome.report.findings.push(finding.with_note(note));
        } else if seals.failed.iter().all(|(failed, _)| *failed != bundle) {
            outcome.fixed.push(finding);
        }
    }
    let (target, report) = (draft.target(), &mut outcome.report);
    let dirs = sealed_dirs_to_check(draft.machine(), workload.inventory).into_iter();
    report.add(dirs.filter_map(|dir| malformed_bundle(target, &moved(&dir), question)));
    report.add(seals.failures(workload.inventory, question));
    seals
}

/// The outcome if the whole plan is rejected. `portable_audit` is what `--portable` started from.
fn rejected(
    mut outcome: FixOutcome,
    portable_audit: Option<Report>,
    workload: &Workload,
    error: RelocationError,
) -> FixOutcome {
    use RelocationError::{Findings, Obstacle};
    let errors = match (error, workload.copy, workload.inventory.trees.first()) {
        (Findings(findings), ..) => findings,
        (Obstacle(why), Some((from, _)), _) => {
            vec![Finding::refusal(Issue::NoCopyWritten(why), from)]
        }
        (Obstacle(why), _, Some(tree)) if portable_audit.is_some() => vec![not_portable(tree, why)],
        (Obstacle(why), ..) => return outcome.abandoned(&why),
    };
    outcome.report = portable_audit.unwrap_or(outcome.report);
    outcome.report.findings.splice(0..0, errors);
    outcome.fixed.clear();
    outcome
}

fn not_portable(tree: &Name, why: Obstacle) -> Finding {
    use Obstacle::{ChangesLibrary, LibraryLost, SymbolLost};
    let misses_library = matches!(
        why,
        LibraryLost { .. } | SymbolLost { .. } | ChangesLibrary(_)
    );
    let mut finding = Finding::refusal(Issue::NothingChanged(why), tree);
    if misses_library {
        finding.advice.push(Advice::CopyIntoDir);
    }
    finding
}
