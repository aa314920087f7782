//! Applies one remedy for each goal of a batch to the draft, within the user's consent. The parent
//! module defines *goal*, *batch* and *round*.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::Constraints;
use super::batch::Goal;
use super::choice::combinations;
use crate::model::{Change, Edit, EditError, Name, Obstacle, Remedy};
use crate::repair::Draft;
use crate::repair::header_space::SpaceSaving;

/// If the remedies for one file cannot be applied together, they are tried one per round, for at
/// most this many goals. More would be slow, and the load fails anyway unless all of them are
/// applied.
const MAX_EDITS_IN_TURN: usize = 16;

/// Sets `applied` in each goal, or else fails or defers the goal.
pub fn apply_batch(draft: &mut Draft, constraints: Constraints, goals: &mut [Goal]) {
    let mut by_path: BTreeMap<&Name, Vec<&mut Goal>> = BTreeMap::new();
    for goal in goals {
        if let Some(&best) = goal.remedies.first() {
            by_path
                .entry(best.changes[0].path())
                .or_default()
                .push(goal);
        }
    }
    for mut group in by_path.into_values() {
        let mut outcome = apply_group(draft, constraints, &mut group);
        if outcome.is_err() && (2..=MAX_EDITS_IN_TURN).contains(&group.len()) {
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

/// Applies the first combination of remedies that can be made, for goals whose best remedies change
/// the same path. Header space is freed only if no combination fits without that. Fails with the
/// obstacle of the first combination.
fn apply_group(
    draft: &mut Draft,
    constraints: Constraints,
    goals: &mut [&mut Goal],
) -> Result<(), Obstacle> {
    let remedies: Vec<&[&Remedy]> = goals.iter().map(|goal| &goal.remedies[..]).collect();
    let mut candidates = combinations(&remedies);
    let mut first_obstacle = None;
    for &saving in constraints.space_savings() {
        for chosen in std::mem::take(&mut candidates) {
            match draft.attempt(|draft| apply(draft, constraints, &chosen, saving)) {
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
fn apply(
    draft: &mut Draft,
    constraints: Constraints,
    remedies: &[&Remedy],
    saving: SpaceSaving,
) -> Result<(), Obstacle> {
    let consent = constraints.consent;
    let (mut seen, mut files) = (HashSet::default(), Vec::new());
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
                    files.push(file);
                }
                edits.entry(file).or_default().push(edit.clone());
            }
        }
    }
    for file in files {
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
    matches!(
        obstacle,
        Obstacle::Edit {
            error: EditError::HeaderPaddingTooSmall { .. },
            ..
        }
    )
}
