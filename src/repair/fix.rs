//! The plan of `fix`: the planner's cures, for a clean machine or in a copy if that is asked for.

use foldhash::HashSet;

use super::planner::{self, Constraints, Cures};
use super::portable::{self, audit_on_clean_machine, make_portable};
use super::relocation::{self, Move, Refusal, Relocation, RelocationRemark};
use super::seal::{self, Seals};
use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Diff, Draft, Repair, Watch, hosts, plan};
use crate::diagnose::audit::bundle_layout::malformed_bundle;
use crate::diagnose::audit::seals::{broken_seal, sealed_homes};
use crate::diagnose::{Scope, audit};
use crate::loader::Machine;
use crate::model::*;
use crate::package::{Package, sealable};

/// How much of the plan is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    WithSeals,
    /// For a rehearsal. A seal takes a read of every file in its bundle, and cannot stop the repair.
    WithoutSeals,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub scope: &'a Scope,
    pub consent: &'a Consent,
    pub watch: &'a Watch<'a>,
    /// The trees are to work on a clean machine, wherever they are moved.
    pub portable: bool,
}

impl Request<'_> {
    fn question(&self) -> Question {
        if self.portable {
            Question::Portable
        } else {
            Question::InPlace
        }
    }

    /// The consent for the plan in its final place.
    fn final_consent(&self) -> Consent {
        match self.watch.copy {
            Some((_, to)) => self.consent.for_copy_at(to),
            None => self.consent.clone(),
        }
    }
}

#[derive(Default)]
pub struct Drafted {
    pub cures: Cures,
    seals: Seals,
    /// Those of the `RECORD`s that change.
    dropped_signatures: Vec<Name>,
    swaps: Vec<Swap>,
    remarks: Vec<RelocationRemark>,
}

pub fn fix(machine: &mut Machine, request: Request) -> Repair {
    let Request { scope, watch, .. } = request;
    let unread = audit::unreadable_files(machine, watch.inventory, request.question());
    let mut draft = Draft::new(machine);
    let Drafted {
        cures,
        seals,
        dropped_signatures,
        swaps,
        remarks,
    } = draft_fix(&mut draft, request, Extent::WithSeals);
    let Cures {
        cured, mut report, ..
    } = cures;
    report.findings.splice(0..0, unread);
    let mut diff = Diff {
        dropped_signatures,
        ..Diff::of(&draft, seals)
    };
    for change in diff
        .changes
        .iter_mut()
        .filter(|change| change.copy_of.is_none() && change.link_to.is_none())
    {
        let is_for_seal = change.added.is_empty()
            && (change.notes.iter()).any(|note| {
                matches!(
                    note,
                    ChangeNote::IsSeal
                        | ChangeNote::IsDetachedSignature
                        | ChangeNote::SignedForSeal
                )
            });
        if !is_for_seal
            && !scope.holds(&change.path)
            && !watch.inventory.named.contains(&change.path)
        {
            change.notes.push(ChangeNote::NotNamed);
        }
    }
    Repair {
        plan: draft.finish(watch, &request.final_consent()).ok(),
        diff,
        cured,
        report,
        swaps,
        remarks,
    }
}

/// Leaves in `draft` all that `fix` would write, checked.
pub fn draft_fix(draft: &mut Draft, request: Request, extent: Extent) -> Drafted {
    let Request {
        scope,
        consent,
        watch,
        ..
    } = request;
    let mut drafted = Drafted::default();
    let before = request.portable.then(|| {
        audit_on_clean_machine(
            draft,
            watch.process,
            scope,
            &portable::with_draft(draft, watch.inventory),
        )
    });
    let outcome = draft.attempt(|draft| {
        let mut loads = hosts::loads_with_guests(draft.machine(), watch.process, watch.inventory);
        match &before {
            Some(before) => {
                let package = Package::at(draft.target(), &scope.trees[0]);
                let job = Relocation {
                    scope,
                    process: watch.process,
                    consent,
                    inventory: watch.inventory,
                    package: &package,
                    copies_in: false,
                    additions: &[],
                    strip: None,
                };
                let portable = make_portable(draft, job)?;
                drafted.remarks = portable.relocated.remarks;
                drafted.cures = Cures::between(before.clone(), portable.report);
            }
            None => drafted.cures = planner::cure(draft, Constraints::new(scope, consent), &loads),
        }
        let cures = &mut drafted.cures;
        if before.is_none() && extent == Extent::WithSeals && scope.is_audit() {
            let open = left_open(draft, request, &cures.report);
            cures.report.add(open);
        }
        let mut changed = draft.paths();
        // A copy that is broken, and no different, is of no use.
        if let Some((from, to)) = watch.copy
            && (cures.report.verdict() != Verdict::Fails || !draft.is_empty())
        {
            relocation::copy_to(
                draft,
                &mut loads,
                &Move {
                    from,
                    to,
                    is_temporary: false,
                },
            )?;
            cures.report.images =
                distinct_images(&[Snapshot::take(draft.machine(), scope, &loads)]);
            for path in &mut changed {
                *path = path.moved(from, to);
            }
            let edited = draft
                .files()
                .iter()
                .filter(|(_, plan)| plan.changes_content);
            changed.extend(edited.map(|(path, _)| path.clone()));
        }
        let consent = request.final_consent();
        if extent == Extent::WithSeals {
            drafted.seals = renew_seals(draft, &consent, request, &changed, cures);
        }
        drafted.dropped_signatures = plan::renew_records(draft, watch.copy)
            .map_err(|error| Obstacle::RecordNotRenewed(error.to_string()))?;
        drafted.swaps = draft.check(watch, &consent)?;
        Ok(())
    });
    match outcome {
        Ok(()) => drafted,
        Err(refusal) => Drafted {
            cures: refused(drafted.cures, before, watch, refusal),
            ..Drafted::default()
        },
    }
}

/// What only an audit of the whole tree can tell. The planner's trial loads leave it out.
fn left_open(draft: &Draft, request: Request, known: &Report) -> Vec<Finding> {
    let Request { scope, watch, .. } = request;
    let inventory = portable::with_draft(draft, watch.inventory);
    let audit = audit::audit(
        draft.machine(),
        watch.process,
        scope,
        &inventory,
        Question::InPlace,
    );
    let known: HashSet<FindingKey> = known.findings.iter().map(Finding::key).collect();
    let mut findings = audit.report.findings;
    findings.retain(|finding| finding.state() != State::Passed && !known.contains(&finding.key()));
    findings
}

/// Renews the seals that the plan breaks, and those in the named directories that were broken before.
fn renew_seals(
    draft: &mut Draft,
    consent: &Consent,
    request: Request,
    changed: &[Name],
    cures: &mut Cures,
) -> Seals {
    let (watch, question) = (request.watch, request.question());
    let moved = |path: &Name| super::regression::moved(path, watch.copy);
    let mut homes = seal::homes_around(draft.target(), changed.iter());
    let broken: Vec<(Name, Finding)> = draft.without_plan(|machine| {
        let homes = sealed_homes(machine, watch.inventory).into_iter();
        homes
            .filter_map(|home| Some((moved(&home), broken_seal(machine, &home, question)?)))
            .collect()
    });
    for (home, finding) in &broken {
        if consent.resign || seal::differs_only_in_code(finding) {
            homes.insert(home.clone());
            homes.extend(seal::homes_around(draft.target(), [home].into_iter()));
        }
    }
    let seals = seal::seal_all(draft, &homes, consent, watch);
    for (home, finding) in broken {
        let bundle = sealable::bundle_of(&home);
        if !homes.contains(&home) {
            cures
                .report
                .findings
                .push(finding.noting(Note::NotRepaired(Obstacle::NeedsResign)));
        } else if seals.failed.iter().all(|(failed, _)| *failed != bundle) {
            cures.cured.push(finding);
        }
    }
    let sealed = sealed_homes(draft.machine(), watch.inventory);
    let malformed = sealed
        .iter()
        .filter_map(|home| malformed_bundle(draft.target(), &moved(home), question));
    cures.report.add(malformed);
    cures.report.add(seals.failures(watch.inventory, question));
    seals
}

/// The outcome when the plan as a whole cannot be carried out. `before` is the audit that `--portable` started from.
fn refused(mut cures: Cures, before: Option<Report>, watch: &Watch, refusal: Refusal) -> Cures {
    let errors = match (refusal, watch.copy, watch.inventory.trees.first()) {
        (Refusal::Findings(findings), ..) => findings,
        (Refusal::Obstacle(obstacle), Some((from, _)), _) => {
            vec![Finding::refusal(Issue::NoCopyWritten(obstacle), from)]
        }
        (Refusal::Obstacle(obstacle), None, Some(tree)) if before.is_some() => {
            let lacks_library = matches!(
                obstacle,
                Obstacle::LibraryLost { .. } | Obstacle::SymbolLost { .. } | Obstacle::Diverts(_)
            );
            let mut finding = Finding::refusal(Issue::NothingChanged(obstacle), tree);
            if lacks_library {
                finding.advice.push(Advice::CopyIntoDir);
            }
            vec![finding]
        }
        (Refusal::Obstacle(obstacle), ..) => return cures.abandoned(&obstacle),
    };
    if let Some(before) = before {
        cures.report = before;
    }
    cures.report.findings.splice(0..0, errors);
    cures.cured.clear();
    cures
}
