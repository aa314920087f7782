//! Traces what went wrong in a trial back to the goals that caused it, and rules out their
//! remedies. The parent module defines *goal*, *trial* and *uncovered* error. A `file` is an index
//! into the planner's list of files.

use foldhash::{HashMap, HashSet};

use super::batch::Goal;
use super::reload::Snapshots;
use super::rounds::FileProblem;
use crate::model::*;
use crate::repair::snapshot::{ProblemId, Snapshot};

/// Examines one trial. Its methods rule out remedies or defer goals. The `check_` ones return `Err`
/// if the trial must be rolled back.
pub struct Blame<'t, 's> {
    goals: &'t mut [Goal<'s>],
    before: &'t Snapshots,
    /// The files that the trial has loaded again.
    after: &'t Snapshots,
    /// The indexes of the goals, by the library that their applied remedy leads to.
    by_library: HashMap<&'s Name, Vec<usize>>,
    /// Whether the goals are the user's problems, and not errors that another remedy uncovered.
    is_top_level: bool,
    outcome: Result<(), ()>,
}

impl<'t, 's: 't> Blame<'t, 's> {
    pub fn new(
        goals: &'t mut [Goal<'s>],
        before: &'t Snapshots,
        after: &'t Snapshots,
        depth: usize,
    ) -> Self {
        let mut by_library: HashMap<&Name, Vec<usize>> = HashMap::default();
        for (index, goal) in goals.iter().enumerate() {
            if let Some(library) = goal.library() {
                by_library.entry(library).or_default().push(index);
            }
        }
        Self {
            goals,
            before,
            after,
            by_library,
            is_top_level: depth == 0,
            outcome: Ok(()),
        }
    }

    /// Rules out each remedy whose problem is still there.
    pub fn check_problems_are_gone(&mut self) -> Result<(), ()> {
        let problems = self.after.values().flat_map(|snapshot| snapshot.problems());
        let anywhere: HashSet<ProblemId> = problems.map(|(problem, _)| problem).collect();
        for index in 0..self.goals.len() {
            let Goal { file, problem, .. } = &self.goals[index];
            let remains = match self.after.get(file) {
                Some(reloaded) => reloaded.get(problem).is_some(),
                None => anywhere.contains(problem),
            };
            if remains {
                self.reject_remedy(index, Obstacle::DoesNotFix);
            }
        }
        self.outcome
    }

    /// For each uncovered error in `failed` that is still there in the state `now`, rules out the
    /// remedies that uncovered it.
    pub fn check_uncovered_errors(
        &mut self,
        failed: &[(FileProblem, Obstacle)],
        now: &Snapshots,
    ) -> Result<(), ()> {
        for ((file, problem), because) in failed {
            let is_gone = now.get(file).is_some_and(|now| now.get(problem).is_none());
            if !is_gone && let Some(finding) = self.after[file].get(problem) {
                self.blame_unfixable_error(*file, problem, finding, because);
            }
        }
        self.outcome
    }

    /// Rules out the remedies that cause a regression in `file`, whose loads are in `snapshot`.
    pub fn regression(&mut self, snapshot: &Snapshot, file: usize, regression: Obstacle) {
        let snapshot = self.after.get(&file).map_or(snapshot, |after| after);
        for index in self.isolate(self.suspects(file, snapshot)) {
            self.reject_remedy(index, regression.clone());
        }
    }

    /// `Err` once anything has been blamed, so that the trial must be rolled back.
    pub fn outcome(&self) -> Result<(), ()> {
        self.outcome
    }

    /// The goals that may have uncovered an error in the load of `file`: those of
    /// [`Self::nearest_goals`], or else all the suspects.
    pub fn uncovering_goals(&self, file: usize, finding: &Finding) -> Vec<usize> {
        self.nearest_goals(file, finding)
            .unwrap_or_else(|| self.suspects(file, &self.after[&file]))
    }

    /// Follows the chain of clients from the failing image up to `file`, and returns the goals
    /// whose remedies lead to the first library that has any.
    fn nearest_goals(&self, file: usize, finding: &Finding) -> Option<Vec<usize>> {
        let mut route: Vec<&Name> = finding.image.iter().collect();
        for note in &finding.notes {
            if let Note::LoadedThrough(paths) = note {
                route.extend(paths.iter().rev());
            }
        }
        route.into_iter().find_map(|library| {
            let mut goals = self.by_library.get(library)?.clone();
            // The goal of another file that was loaded again is checked in that load.
            goals.retain(|&index| {
                let goal_file = self.goals[index].file;
                goal_file == file || !self.after.contains_key(&goal_file)
            });
            (!goals.is_empty()).then_some(goals)
        })
    }

    /// The goals of `file`, and those that edit an image in its `snapshot`. If there are none, the
    /// cause is a new symlink or the fix for an uncovered error, and every goal is a suspect.
    fn suspects(&self, file: usize, snapshot: &Snapshot) -> Vec<usize> {
        let all = 0..self.goals.len();
        let mut suspects: Vec<usize> = all.clone().collect();
        suspects.retain(|&index| {
            let goal = &self.goals[index];
            let mut changes = goal.applied.iter().flat_map(|remedy| &remedy.changes);
            goal.file == file
                || changes.any(|change| {
                    snapshot
                        .states
                        .iter()
                        .any(|state| state.loads(change.path()))
                })
        });
        if suspects.is_empty() {
            all.collect()
        } else {
            suspects
        }
    }

    /// Rules out the applied remedy of a goal, unless the trial has already done so.
    fn reject_remedy(&mut self, index: usize, obstacle: Obstacle) {
        self.outcome = Err(());
        let goal = &mut self.goals[index];
        if let Some(applied) = goal.applied.take() {
            goal.remedies.retain(|&other| !std::ptr::eq(other, applied));
            goal.obstacle.get_or_insert(obstacle);
        }
    }

    /// Rules out the applied remedy of a goal, and its other remedies for the same library.
    fn reject_library(&mut self, index: usize, obstacle: Obstacle) {
        if let Some(library) = self.goals[index].library() {
            let remedies = &mut self.goals[index].remedies;
            remedies.retain(|other| other.library.as_ref() != Some(library));
        }
        self.reject_remedy(index, obstacle);
    }

    /// Returns the `suspects` if they have all applied the same changes. Otherwise returns none, and
    /// defers the later half of them, so that the next trials narrow it down.
    fn isolate(&mut self, suspects: Vec<usize>) -> Vec<usize> {
        self.outcome = Err(());
        let changes = |index: usize| self.goals[index].applied.map(|remedy| &remedy.changes);
        if suspects
            .windows(2)
            .all(|pair| changes(pair[0]) == changes(pair[1]))
        {
            return suspects;
        }
        for &index in &suspects[suspects.len() / 2..] {
            self.goals[index].is_deferred = true;
        }
        Vec::new()
    }

    /// Handles an uncovered error in the load of `file` that could not be fixed, for the reason
    /// `because`.
    fn blame_unfixable_error(
        &mut self,
        file: usize,
        problem: &ProblemId,
        finding: &'t Finding,
        because: &Obstacle,
    ) {
        // The error is a goal's own finding in another slice.
        let same = |goal: &Goal| goal.file == file && goal.problem.key == problem.key;
        if let Some(index) = self.goals.iter().position(same) {
            let (failing, fixed) = (problem.arch, self.goals[index].problem.arch);
            return self.reject_library(index, Obstacle::OtherSliceFails { failing, fixed });
        }
        // If an image that loaded before has lost a library, the edit is to blame and not the
        // library that it leads to. Another remedy for the same library may still work.
        let mut images = self.before[&file].images.iter();
        let is_side_effect = finding.code() == Code::LibraryNotLoaded
            && images.any(|image| Some(&image.path) == finding.image.as_ref());
        let sources = match self.nearest_goals(file, finding) {
            Some(goals) if !is_side_effect => goals,
            _ => self.isolate(self.suspects(file, &self.after[&file])),
        };
        let mut pending: Vec<_> = sources.into_iter().map(|goal| (goal, finding)).collect();
        while let Some((index, finding)) = pending.pop() {
            if self.goals[index].applied.is_none() {
                continue;
            }
            let mut obstacle = because.clone();
            if self.is_top_level {
                obstacle = Obstacle::LeadsTo {
                    library: self.goals[index].library().cloned(),
                    fault: Box::new(Summary::of(finding)),
                    because: Box::new(obstacle),
                };
            }
            if is_side_effect {
                self.reject_remedy(index, obstacle);
                continue;
            }
            self.reject_library(index, obstacle);
            // With no remedy left, the goal's image cannot load, so the goals that lead to it fail
            // too.
            let Goal {
                finding, remedies, ..
            } = &self.goals[index];
            if remedies.is_empty() {
                let clients = self.nearest_goals(file, finding).unwrap_or_default();
                pending.extend(clients.into_iter().map(|goal| (goal, *finding)));
            }
        }
    }
}
