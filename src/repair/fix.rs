//! The plan of `fix`: the planner's cures, for a clean machine or in a copy if that is asked for.

use std::sync::Arc;

use super::planner::{self, Constraints, Cures, Effort};
use super::seal::{self, Seals};
use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Diff, Draft, Repair, Watch, plan, portable, relocate};
use crate::diagnose::Scope;
use crate::diagnose::audit::bundle_layout::malformed_bundle;
use crate::diagnose::audit::seals::{broken_seal, sealed_homes};
use crate::diagnose::audit::{self, Load};
use crate::loader::Machine;
use crate::model::*;
use crate::package::sealable;

/// How much of the plan is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    WithSeals,
    /// For a rehearsal. A seal takes a read of every file in its bundle, and cannot stop the repair.
    WithoutSeals,
}

#[derive(Default)]
pub struct Drafted {
    pub cures: Cures,
    seals: Seals,
    /// Those of the `RECORD`s that change.
    dropped_signatures: Vec<Name>,
}

pub fn fix(machine: &mut Machine, scope: &Scope, consent: &Consent, watch: &Watch) -> Repair {
    let mut draft = Draft::new(machine);
    let Drafted {
        cures,
        seals,
        dropped_signatures,
    } = draft_fix(&mut draft, scope, consent, watch, Extent::WithSeals);
    let Cures {
        cured, mut report, ..
    } = cures;
    let unreadable = watch
        .inventory
        .unreadable
        .iter()
        .map(|(path, why)| Finding::unreadable(path, why));
    report.findings.splice(0..0, unreadable);
    report.verdict = Verdict::of(&report.findings);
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
        plan: draft.finish(watch).ok(),
        diff,
        cured,
        report,
    }
}

/// Leaves in `draft` all that `fix` would write, checked.
pub fn draft_fix(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    watch: &Watch,
    extent: Extent,
) -> Drafted {
    let inventory = watch.inventory;
    let process = if consent.portable {
        watch
            .process
            .on_clean_machine(Arc::new(inventory.trees.iter().cloned().collect()))
    } else {
        watch.process.clone()
    };
    let mut loads = audit::loads(draft.machine(), &process, inventory);
    let (mut cures, mut seals) = (Cures::default(), Seals::default());
    let outcome = draft.attempt(|draft| {
        if consent.portable {
            portable::cut_ties(draft, scope, consent, watch.process, inventory)?;
        }
        cures = planner::cure(
            draft,
            Constraints {
                scope,
                consent,
                effort: Effort::Full,
            },
            &loads,
        );
        let mut changed = draft.paths();
        // A copy that is broken, and no different, is of no use.
        if let Some((from, to)) = watch
            .copy
            .filter(|_| cures.report.verdict != Verdict::Fails || !draft.is_empty())
        {
            cures.report.images = copy(draft, scope, consent, &mut loads, from, to)?;
            changed
                .iter_mut()
                .for_each(|path| *path = path.moved(from, to));
            let edited = draft
                .files()
                .iter()
                .filter(|(_, plan)| plan.changes_content);
            changed.extend(edited.map(|(path, _)| path.clone()));
        }
        if extent == Extent::WithSeals {
            seals = renew_seals(draft, consent, watch, &changed, &mut cures);
        }
        let dropped = plan::renew_records(draft)
            .map_err(|error| Obstacle::RecordNotRenewed(error.to_string()))?;
        draft.check(watch)?;
        Ok(dropped)
    });
    match outcome {
        Ok(dropped_signatures) => Drafted {
            cures,
            seals,
            dropped_signatures,
        },
        Err(obstacle) => Drafted {
            cures: refused(cures, consent, watch, obstacle),
            ..Drafted::default()
        },
    }
}

/// Renews the seals that the plan breaks, and those in the named folders that were broken before.
fn renew_seals(
    draft: &mut Draft,
    consent: &Consent,
    watch: &Watch,
    changed: &[Name],
    cures: &mut Cures,
) -> Seals {
    let moved = |path: &Name| {
        watch
            .copy
            .map_or(path.clone(), |(from, to)| path.moved(from, to))
    };
    let mut homes = seal::homes_around(draft.target(), changed.iter());
    let broken: Vec<(Name, Finding)> = draft.without_plan(|machine| {
        let homes = sealed_homes(machine, watch.inventory).into_iter();
        homes
            .filter_map(|home| Some((moved(&home), broken_seal(machine, &home)?)))
            .collect()
    });
    for (home, finding) in &broken {
        if consent.resign || seal::differs_only_in_code(finding) {
            homes.insert(home.clone());
            homes.extend(seal::homes_around(draft.target(), [home].into_iter()));
        }
    }
    let consent = Consent {
        only_within: consent.only_within.as_ref().map(moved),
        ..consent.clone()
    };
    let seals = seal::seal_all(draft, &homes, &consent, watch);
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
        .filter_map(|home| malformed_bundle(draft.target(), &moved(home)));
    cures.report.findings.extend(malformed);
    seals
}

/// Returns the images that the copy loads.
fn copy(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    loads: &mut [Load],
    from: &Name,
    to: &Name,
) -> Result<Vec<ImageEntry>, Obstacle> {
    relocate::relocate(
        draft,
        scope,
        loads,
        &relocate::Move {
            from,
            to,
            is_temporary: false,
        },
    )?;
    consent.allows_signatures(draft)?;
    Ok(distinct_images(&[Snapshot::take(
        draft.machine(),
        scope,
        loads,
    )]))
}

/// The outcome when the plan as a whole cannot be carried out.
fn refused(mut cures: Cures, consent: &Consent, watch: &Watch, obstacle: Obstacle) -> Cures {
    let refusal = match (watch.copy, watch.inventory.trees.first()) {
        (Some((from, _)), _) => Finding::error(Issue::NoCopyWritten(obstacle), from),
        (None, Some(tree)) if consent.portable => {
            let lacks_library = matches!(
                obstacle,
                Obstacle::LibraryLost { .. } | Obstacle::SymbolLost { .. }
            );
            let finding = Finding::error(Issue::NothingChanged(obstacle), tree);
            if lacks_library {
                finding.advising(Advice::CopyIntoFolder)
            } else {
                finding
            }
        }
        _ => return cures.abandoned(&obstacle),
    };
    cures.report.findings.insert(0, refusal);
    cures.cured.clear();
    cures
}
