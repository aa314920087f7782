//! Applies one remedy for each goal to the draft, within the user's consent. Nothing is loaded.
//!
//! A *goal* is a problem with the remedies that are left for it, best first. Goals whose best
//! remedies change the same file share its header padding, so they are applied as one *group*. A
//! *deferred* goal is left for the planner's next round.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::batch::{Goal, main_path};
use super::choice::combinations;
use super::{Constraints, Effort};
use crate::model::{Change, Edit, EditError, Name, Obstacle, Remedy};
use crate::repair::Draft;
use crate::repair::header_space::SpaceSaving;

/// A group that cannot be applied together is tried one goal per round, if it has at most this
/// many. More would be slow, and the load fails anyway unless all of them are applied.
const MAX_GROUP_TO_SPLIT: usize = 16;

/// Sets `applied` in each goal, or else fails or defers the goal.
pub fn apply_batch(draft: &mut Draft, constraints: Constraints, goals: &mut [Goal]) {
    let mut by_path: BTreeMap<&Name, Vec<&mut Goal>> = BTreeMap::new();
    for goal in goals {
        if let Some(&best) = goal.remedies.first() {
            by_path.entry(main_path(best)).or_default().push(goal);
        }
    }
    for mut group in by_path.into_values() {
        let mut outcome = apply_group(draft, constraints, &mut group);
        if outcome.is_err() && (2..=MAX_GROUP_TO_SPLIT).contains(&group.len()) {
            for goal in group.drain(1..) {
                goal.is_deferred = true;
            }
            outcome = apply_group(draft, constraints, &mut group);
        }
        if let Err(obstacle) = outcome {
            for goal in group {
                goal.fail(obstacle.clone());
            }
        }
    }
}

/// Applies the first combination of remedies that can be made. Header space is freed only if no
/// combination fits without that. Fails with the obstacle of the first combination.
fn apply_group(
    draft: &mut Draft,
    constraints: Constraints,
    goals: &mut [&mut Goal],
) -> Result<(), Obstacle> {
    let remedies: Vec<&[&Remedy]> = goals.iter().map(|goal| &goal.remedies[..]).collect();
    let mut candidates = combinations(&remedies);
    let mut first_obstacle = None;
    let savings: &[SpaceSaving] = match constraints.effort {
        Effort::Full => &SpaceSaving::ALL,
        Effort::Quick => &[SpaceSaving::None],
    };
    for &saving in savings {
        for chosen in std::mem::take(&mut candidates) {
            match draft.attempt(|draft| apply_remedies(draft, constraints, &chosen, saving)) {
                Ok(()) => {
                    for (goal, remedy) in goals.iter_mut().zip(chosen) {
                        goal.applied = Some(remedy);
                    }
                    // With a single goal, a combination that failed is that goal's own failure.
                    if let [goal] = goals {
                        goal.obstacle = goal.obstacle.take().or(first_obstacle);
                    }
                    return Ok(());
                }
                Err(obstacle) => {
                    // Only a lack of space is worth another try with more space freed.
                    if is_out_of_padding(&obstacle) {
                        candidates.push(chosen);
                    }
                    first_obstacle.get_or_insert(obstacle);
                }
            }
        }
    }
    Err(first_obstacle.unwrap_or(Obstacle::DoesNotFix))
}

/// Makes each distinct change of the `remedies` once. Consent is checked here, and not only for the
/// finished plan, so that another remedy can be tried.
fn apply_remedies(
    draft: &mut Draft,
    constraints: Constraints,
    remedies: &[&Remedy],
    saving: SpaceSaving,
) -> Result<(), Obstacle> {
    let consent = constraints.consent;
    let (mut seen, mut files_in_order) = (HashSet::default(), Vec::new());
    let mut edits: HashMap<&Name, Vec<Edit>> = HashMap::default();
    let changes = remedies.iter().flat_map(|remedy| &remedy.changes);
    for change in changes.filter(|change| seen.insert(*change)) {
        match change {
            Change::Link { path, .. } if !constraints.makes_links => {
                return Err(Obstacle::NeedsLink(path.clone()));
            }
            Change::Link { path, target } => {
                draft.link(path, target.clone());
                consent.allows(draft, path)?;
            }
            Change::Edit { file, edit } => {
                if !edits.contains_key(file) {
                    files_in_order.push(file);
                }
                edits.entry(file).or_default().push(edit.clone());
            }
        }
    }
    for file in files_in_order {
        let mut edits = edits.remove(file).unwrap_or_default();
        edits.extend(saving.edits(draft.machine(), consent, file, &edits));
        let more_padding_possible = !(consent.drop_build_rpaths && consent.drop_optional_commands);
        draft.edit(file, &edits).map_err(|error| Obstacle::Edit {
            file: file.leaf(),
            error,
            more_padding_possible,
        })?;
        consent.allows(draft, file)?;
    }
    Ok(())
}

pub fn is_out_of_padding(obstacle: &Obstacle) -> bool {
    let Obstacle::Edit { error, .. } = obstacle else {
        return false;
    };
    matches!(error, EditError::HeaderPaddingTooSmall { .. })
}
