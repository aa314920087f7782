//! The plan of `fix`: the planner's cures, for a clean machine or in a copy if that is asked for.

use std::sync::Arc;

use super::planner::{self, Constraints, Cures, Effort};
use super::snapshot::{Snapshot, distinct_images};
use super::{Consent, Diff, Draft, Repair, Watch, plan, portable, relocate};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Load};
use crate::loader::Machine;
use crate::model::*;

pub fn fix(machine: &mut Machine, scope: &Scope, consent: &Consent, watch: &Watch) -> Repair {
    let mut draft = Draft::new(machine);
    let (
        Cures {
            cured, mut report, ..
        },
        dropped_signatures,
    ) = draft_fix(&mut draft, scope, consent, watch);
    let unreadable = watch
        .inventory
        .unreadable
        .iter()
        .map(|(path, why)| Finding::unreadable(path, why));
    report.findings.splice(0..0, unreadable);
    report.verdict = Verdict::of(&report.findings);
    let mut diff = Diff {
        dropped_signatures,
        ..Diff::of(&draft)
    };
    for change in diff
        .changes
        .iter_mut()
        .filter(|change| change.copy_of.is_none() && change.link_to.is_none())
    {
        if !scope.holds(&change.path) && !watch.inventory.named.contains(&change.path) {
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

/// Leaves in `draft` all that `fix` would write, checked. Also returns the signatures of `RECORD`s that it removes.
pub fn draft_fix(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    watch: &Watch,
) -> (Cures, Vec<Name>) {
    let inventory = watch.inventory;
    let process = if consent.portable {
        watch
            .process
            .on_clean_machine(Arc::new(inventory.trees.iter().cloned().collect()))
    } else {
        watch.process.clone()
    };
    let mut loads = audit::loads(draft.machine(), &process, inventory);
    let mut cures = Cures::default();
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
        // A copy that is broken, and no different, is of no use.
        if let Some((from, to)) = watch
            .copy
            .filter(|_| cures.report.verdict != Verdict::Fails || !draft.is_empty())
        {
            cures.report.images = copy(draft, scope, consent, &mut loads, from, to)?;
        }
        let dropped = plan::renew_records(draft)
            .map_err(|error| Obstacle::RecordNotRenewed(error.to_string()))?;
        draft.check(watch)?;
        Ok(dropped)
    });
    match outcome {
        Ok(dropped) => (cures, dropped),
        Err(obstacle) => (refused(cures, consent, watch, obstacle), Vec::new()),
    }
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
