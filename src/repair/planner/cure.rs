//! Curing the findings of one file: each remedy is made in the draft, and kept if loading again bears it out.

use foldhash::HashSet;

use super::apply::{apply, check_reach, is_lack_of_room};
use super::together::Together;
use super::{Constraints, Effort, MANY_FAULTS, Results};
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::room::Room;
use crate::repair::snapshot::{Fault, Snapshot};

/// How many found libraries in a row may each need a repair of their own, where those cannot be made together.
const MAX_DEPTH: usize = 200;
/// How many loads one finding may cost, and in a quick plan one file.
const MAX_TRIALS: usize = 2_000;
const MAX_QUICK_TRIALS: usize = 64;

pub struct Planner<'a> {
    constraints: Constraints<'a>,
    /// The slices of one file, which every change must suit.
    loads: &'a [Load],
    results: &'a mut Results,
    /// What is left for all the files.
    work: &'a mut usize,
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
        let retry = if is_lack_of_room(&obstacle) {
            Retry::WithMoreRoom
        } else {
            Retry::AnotherWay
        };
        Self { obstacle, retry }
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
    pub fn new(
        constraints: Constraints<'a>,
        loads: &'a [Load],
        results: &'a mut Results,
        work: &'a mut usize,
    ) -> Self {
        Self {
            constraints,
            loads,
            results,
            work,
            trials: 0,
        }
    }

    fn snapshot(&mut self, draft: &Draft) -> Snapshot {
        let state = Snapshot::take(draft.machine(), self.constraints.scope, self.loads);
        self.trials += 1;
        *self.work = self.work.saturating_sub(state.cost);
        state
    }

    fn is_quick(&self) -> bool {
        self.constraints.effort == Effort::Quick
    }

    /// `before` is the file's state without the draft.
    pub fn cure_all(&mut self, draft: &mut Draft, before: &Snapshot) {
        let is_outdated =
            before.involves(|path| draft.files().contains_key(path)) || !draft.only_edits();
        let mut state = if is_outdated {
            self.snapshot(draft)
        } else {
            before.clone()
        };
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
        while let Some(fault) = self.next_fault(&state, &mut met) {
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
                        self.results
                            .changed_for
                            .insert((gone.key.image, gone.key.dependency), paths.clone());
                    }
                    state = after;
                }
                (Err(obstacle), _) => {
                    self.results.obstacles.entry(fault.key).or_insert(obstacle);
                }
            }
        }
    }

    /// The first fault with a remedy that has not been `met` yet.
    fn next_fault(&self, state: &Snapshot, met: &mut HashSet<Fault>) -> Option<Fault> {
        let open = state
            .faults()
            .filter(|(fault, finding)| self.results.is_open(fault, finding));
        open.map(|(fault, _)| fault)
            .find(|fault| met.insert(fault.clone()))
    }

    /// So many libraries in a row have each needed a repair that the rest are likely to as well.
    fn cure_rest_of_chain(
        &mut self,
        draft: &mut Draft,
        goal: Goal,
        finding: &Finding,
    ) -> Option<Snapshot> {
        let files = [self.loads];
        let together = Together::new(self.constraints, &files, std::slice::from_ref(goal.state));
        let cured = draft.attempt(|draft| {
            let (_, mut states) = together
                .cure_chain(draft, goal.fault, finding, self.results)
                .ok_or(())?;
            states
                .pop()
                .filter(|state| state.get(goal.fault).is_none())
                .ok_or(())
        });
        cured.ok()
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
        if goal.depth == MANY_FAULTS
            && *self.work > 0
            && let Some(after) = self.cure_rest_of_chain(draft, goal, finding)
        {
            return Ok(after);
        }
        if let Some(obstacle) = self
            .results
            .obstacles
            .get(&goal.fault.key)
            .filter(|_| self.results.given_up.contains(goal.fault))
        {
            return Err(obstacle.clone());
        }
        let most_trials = if self.is_quick() {
            MAX_QUICK_TRIALS
        } else {
            MAX_TRIALS
        };
        let mut first_obstacle = None;
        let mut ruled_out = Vec::new();
        let mut remedies: Vec<&Remedy> = finding.remedies.iter().collect();
        for &room in self.constraints.rooms() {
            for remedy in std::mem::take(&mut remedies) {
                if goal.depth > MAX_DEPTH || self.trials > most_trials || *self.work == 0 {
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
        let path = &self.loads[0].path;
        check_reach(draft, path, remedy.library.as_ref()).map_err(|obstacle| Rejection {
            obstacle,
            retry: Retry::AnotherLibrary,
        })?;
        // An edit reads the whole header, even if it is then refused.
        let dependencies: usize = goal
            .state
            .states
            .iter()
            .map(|state| state.dependency_count())
            .sum();
        *self.work = self.work.saturating_sub(dependencies / 4);
        apply(draft, self.constraints, remedy.changes.iter(), room)?;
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
        state.no_worse_than(goal.state, draft, None)?;
        Ok(state)
    }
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
