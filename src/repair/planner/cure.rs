//! Curing the findings of one file: each remedy is made in the draft, and kept if loading again bears it out.

use foldhash::HashSet;

use super::room::Room;
use super::{Constraints, Effort, Results};
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::snapshot::{Fault, Snapshot};

/// How many found libraries in a row may each need a repair of their own.
const MAX_DEPTH: usize = 200;
/// How many loads one finding may cost, and in a quick plan one file.
const MAX_TRIALS: usize = 2_000;
const MAX_QUICK_TRIALS: usize = 64;
/// With more faults than this in one process, their first remedies are tried all at once.
const MANY_FAULTS: usize = 16;

pub struct Planner<'a> {
    constraints: Constraints<'a>,
    /// The slices of one file, which every change must suit.
    loads: &'a [Load],
    trials: usize,
}

/// Why one remedy was not kept, and what is worth trying next.
struct Rejection {
    obstacle: Obstacle,
    retry: Retry,
}

enum Retry {
    WithMoreRoom,
    AnotherWay,
    /// The library is reachable, but cannot be made to load.
    AnotherLibrary,
}

impl From<Obstacle> for Rejection {
    fn from(obstacle: Obstacle) -> Self {
        let is_full = matches!(
            obstacle,
            Obstacle::Edit {
                error: EditError::NoRoom { .. },
                ..
            }
        );
        Self {
            obstacle,
            retry: if is_full {
                Retry::WithMoreRoom
            } else {
                Retry::AnotherWay
            },
        }
    }
}

/// A fault to cure, in the state that has it.
#[derive(Clone, Copy)]
struct Goal<'a> {
    fault: &'a Fault,
    state: &'a Snapshot,
    /// How many remedies in a row have led to it.
    depth: usize,
}

impl<'a> Planner<'a> {
    pub fn new(constraints: Constraints<'a>, loads: &'a [Load]) -> Self {
        Self {
            constraints,
            loads,
            trials: 0,
        }
    }

    fn snapshot(&mut self, draft: &Draft) -> Snapshot {
        self.trials += 1;
        Snapshot::take(draft.machine(), self.constraints.scope, self.loads)
    }

    fn is_quick(&self) -> bool {
        self.constraints.effort == Effort::Quick
    }

    pub fn cure_all(&mut self, draft: &mut Draft, results: &mut Results) {
        let mut state = self.snapshot(draft);
        if let Some(after) = self.cure_in_bulk(draft, &state, results) {
            state = after;
        }
        if self.is_quick()
            && state
                .findings()
                .filter(|finding| finding.has_remedy())
                .count()
                > MANY_FAULTS
        {
            return;
        }
        let mut met = HashSet::default();
        while let Some(fault) = next_fault(&state, &mut met) {
            if !self.is_quick() {
                self.trials = 0;
            }
            match draft.observe(|draft| {
                self.cure(
                    draft,
                    Goal {
                        fault: &fault,
                        state: &state,
                        depth: 0,
                    },
                )
            }) {
                (Ok(after), paths) => {
                    for (gone, _) in state
                        .faults()
                        .filter(|(fault, _)| after.get(fault).is_none())
                    {
                        results
                            .changed_for
                            .insert((gone.key.image, gone.key.dependency), paths.clone());
                    }
                    state = after;
                }
                (Err(obstacle), _) => drop(results.obstacles.entry(fault.key).or_insert(obstacle)),
            }
        }
    }

    /// One load for each of a thousand faults would take time as their square.
    fn cure_in_bulk(
        &mut self,
        draft: &mut Draft,
        before: &Snapshot,
        results: &mut Results,
    ) -> Option<Snapshot> {
        let first_remedies = before
            .faults()
            .filter_map(|(fault, finding)| Some((fault, finding.remedies.first()?)));
        let goals: Vec<(Fault, &Remedy)> = first_remedies
            .filter(|(_, remedy)| remedy.rivals.is_empty())
            .collect();
        if goals.len() <= MANY_FAULTS {
            return None;
        }
        let changes: Vec<Change> = goals
            .iter()
            .flat_map(|(_, remedy)| remedy.changes.iter().cloned())
            .collect();
        let after = draft.attempt(|draft| {
            self.apply(draft, &changes, Room::AsItIs)?;
            let after = self.snapshot(draft);
            after.keeps_bindings_of(before, self.constraints.preferred())?;
            let is_cured = goals.iter().all(|(fault, _)| after.get(fault).is_none())
                && after.new_faults(before).is_empty();
            if is_cured {
                Ok(after)
            } else {
                Err(Obstacle::DoesNotCure)
            }
        });
        let after = after.ok()?;
        for (fault, remedy) in goals {
            let mut paths: Vec<Name> = remedy
                .changes
                .iter()
                .map(|change| change.path().clone())
                .collect();
            paths.dedup();
            results
                .changed_for
                .insert((fault.key.image, fault.key.dependency), paths);
        }
        Some(after)
    }

    /// Tries every remedy as it is, and only then those that did not fit, with more and more room made for them.
    fn cure(&mut self, draft: &mut Draft, goal: Goal) -> Result<Snapshot, Obstacle> {
        let finding = goal
            .state
            .get(goal.fault)
            .expect("the fault is from this snapshot");
        if let Some(remedy) = finding
            .remedies
            .first()
            .filter(|remedy| !remedy.rivals.is_empty())
        {
            return Err(Obstacle::Tie(remedy.tied_libraries()));
        }
        let (rooms, most_trials) = if self.is_quick() {
            (&Room::ALL[..1], MAX_QUICK_TRIALS)
        } else {
            (&Room::ALL[..], MAX_TRIALS)
        };
        let mut first_obstacle = None;
        let mut ruled_out = Vec::new();
        let mut remedies: Vec<&Remedy> = finding.remedies.iter().collect();
        for &room in rooms {
            for remedy in std::mem::take(&mut remedies) {
                if goal.depth > MAX_DEPTH || self.trials > most_trials {
                    return Err(first_obstacle.unwrap_or(Obstacle::SearchTooLong));
                }
                if remedy
                    .library
                    .as_ref()
                    .is_some_and(|library| ruled_out.contains(&library))
                {
                    continue;
                }
                let rejection = match draft.attempt(|draft| self.prove(draft, goal, remedy, room)) {
                    Ok(after) => return Ok(after),
                    Err(rejection) => rejection,
                };
                match rejection.retry {
                    Retry::WithMoreRoom => remedies.push(remedy),
                    Retry::AnotherWay => {}
                    Retry::AnotherLibrary => ruled_out.extend(&remedy.library),
                }
                first_obstacle.get_or_insert(rejection.obstacle);
            }
        }
        Err(first_obstacle
            .unwrap_or_else(|| Obstacle::NoRemedy(finding.causes.first().cloned().map(Box::new))))
    }

    fn prove(
        &mut self,
        draft: &mut Draft,
        goal: Goal,
        remedy: &Remedy,
        room: Room,
    ) -> Result<Snapshot, Rejection> {
        let target = draft.target();
        if let Some(library) = &remedy.library
            && target.is_outside_root(library)
            && !target.is_outside_root(&self.loads[0].path)
        {
            return Err(Rejection {
                obstacle: Obstacle::OutsideRoot(library.clone()),
                retry: Retry::AnotherLibrary,
            });
        }
        self.apply(draft, &remedy.changes, room)?;
        let mut state = self.snapshot(draft);
        if state.get(goal.fault).is_some() {
            return Err(Obstacle::DoesNotCure.into());
        }
        let in_other_slices = state
            .faults()
            .map(|(fault, _)| fault)
            .filter(|other| other.key == goal.fault.key);
        for next in in_other_slices
            .chain(state.new_faults(goal.state))
            .collect::<Vec<_>>()
        {
            let Some(finding) = state.get(&next) else {
                continue;
            };
            let cured = self.cure(
                draft,
                Goal {
                    fault: &next,
                    state: &state,
                    depth: goal.depth + 1,
                },
            );
            state = cured.map_err(|because| consequence(goal, remedy, &next, finding, because))?;
        }
        state.keeps_bindings_of(goal.state, self.constraints.preferred())?;
        Ok(state)
    }

    fn apply(&self, draft: &mut Draft, changes: &[Change], room: Room) -> Result<(), Obstacle> {
        let (consent, loader) = (self.constraints.consent, self.loads[0].loader);
        let mut by_file: Vec<(&Name, Vec<Edit>)> = Vec::new();
        for change in changes {
            consent.allows(draft.target(), loader, change)?;
            match (
                change,
                by_file.iter_mut().rfind(|(file, _)| *file == change.path()),
            ) {
                (Change::Link { path, target }, _) => draft.link(path, target.clone()),
                (Change::Edit { edit, .. }, Some((_, edits))) => edits.push(edit.clone()),
                (Change::Edit { file, edit }, None) => by_file.push((file, vec![edit.clone()])),
            }
        }
        for (file, mut edits) in by_file {
            edits.extend(room.edits(draft.machine(), consent, file, &edits));
            let more_room_possible = !(consent.drop_build_rpaths && consent.drop_optional_commands);
            draft.edit(file, &edits).map_err(|error| Obstacle::Edit {
                file: file.leaf(),
                error,
                more_room_possible,
            })?;
        }
        consent.allows_signatures(draft)
    }
}

/// The first fault with a remedy that has not been `met` yet.
fn next_fault(state: &Snapshot, met: &mut HashSet<Fault>) -> Option<Fault> {
    state
        .faults()
        .filter(|(_, finding)| finding.has_remedy())
        .map(|(fault, _)| fault)
        .find(|fault| met.insert(fault.clone()))
}

/// The rejection of a remedy that led to the fault `next`, which could not be cured `because` of something.
fn consequence(
    goal: Goal,
    remedy: &Remedy,
    next: &Fault,
    finding: &Finding,
    because: Obstacle,
) -> Rejection {
    let is_other_slice = next.key == goal.fault.key;
    let obstacle = if is_other_slice {
        Obstacle::OtherSliceFails {
            failing: next.arch,
            cured: goal.fault.arch,
        }
    } else if goal.depth == 0 {
        Obstacle::LeadsTo {
            library: remedy.library.clone(),
            fault: Box::new(Summary::of(finding)),
            because: Box::new(because),
        }
    } else {
        because
    };
    // A fault in a file that loaded before is this change's doing, and another way may avoid it.
    let loaded_before = goal
        .state
        .images
        .iter()
        .any(|image| Some(&image.path) == finding.image.as_ref());
    let is_side_effect =
        !is_other_slice && finding.code() == Code::LibraryNotLoaded && loaded_before;
    Rejection {
        obstacle,
        retry: if is_side_effect {
            Retry::AnotherWay
        } else {
            Retry::AnotherLibrary
        },
    }
}
