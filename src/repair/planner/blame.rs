//! Traces the effects of a trial back to the goals that caused them.
//!
//! A *goal* is a problem with the remedies that are left for it. A *trial* has applied one remedy
//! for each goal, and loaded the goals' files again. A remedy *leads to* the library that it makes
//! the loader find, and *uncovers* that library's own errors. A remedy is ruled out if its problem
//! remains, if it uncovers an error that cannot be fixed, or if it makes a load worse. If several
//! goals could be to blame, half of them are *deferred* to a later trial instead.

use foldhash::{HashMap, HashSet};

use super::batch::{Goal, main_path};
use super::outcome::ChangedPaths;
use super::reload::Snapshots;
use super::rounds::{FileProblem, Level};
use super::{FileIndex, RollBack};
use crate::model::*;
use crate::repair::snapshot::{ProblemId, Snapshot};

/// A position in [`Blame::goals`].
type GoalIndex = usize;

pub struct Blame<'t, 's> {
    goals: &'t mut [Goal<'s>],
    before: &'t Snapshots,
    /// The files that the trial has loaded again.
    after: &'t Snapshots,
    /// The goals, by the library that their applied remedy leads to.
    by_library: HashMap<&'s Name, Vec<GoalIndex>>,
    /// Whether the goals are the user's problems, and not errors that another remedy uncovered.
    is_top_level: bool,
    has_blamed: bool,
}

impl<'t, 's: 't> Blame<'t, 's> {
    pub fn new(
        goals: &'t mut [Goal<'s>],
        before: &'t Snapshots,
        after: &'t Snapshots,
        level: &Level,
    ) -> Self {
        let mut by_library: HashMap<&Name, Vec<GoalIndex>> = HashMap::default();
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
            is_top_level: level.depth == 0,
            has_blamed: false,
        }
    }

    /// Rules out each remedy whose problem is still there.
    pub fn check_problems_are_gone(&mut self) -> Result<(), RollBack> {
        let problems = self.after.values().flat_map(|snapshot| snapshot.problems());
        let anywhere: HashSet<ProblemId> = problems.map(|(problem, _)| problem).collect();
        for index in 0..self.goals.len() {
            let Goal { file, problem, .. } = &self.goals[index];
            let remains = match self.after.get(file) {
                Some(reloaded) => reloaded.get(problem).is_some(),
                // The file is a library that only other files' loads include now.
                None => anywhere.contains(problem),
            };
            if remains {
                self.reject_remedy(index, Obstacle::DoesNotFix);
            }
        }
        self.check_nothing_blamed()
    }

    /// For each uncovered error that the level `below` has failed to fix, and that is still there
    /// `now`, rules out the remedies that uncovered it.
    pub fn check_uncovered(&mut self, below: &Level, now: &Snapshots) -> Result<(), RollBack> {
        for failure @ ((file, problem), _) in &below.failed {
            let is_gone = now.get(file).is_some_and(|now| now.get(problem).is_none());
            if !is_gone && let Some(finding) = self.after[file].get(problem) {
                self.blame_unfixable_error(failure, finding);
            }
        }
        self.check_nothing_blamed()
    }

    /// Rules out the remedies that cause a regression in `file`. `fallback` shows which images the
    /// file loads, in case the trial has not loaded it again.
    pub fn blame_regression(&mut self, file: FileIndex, regression: Obstacle, fallback: &Snapshot) {
        let snapshot = self.after.get(&file).map_or(fallback, |after| after);
        for index in self.convict_or_bisect(self.suspects(file, snapshot)) {
            self.reject_remedy(index, regression.clone());
        }
    }

    pub fn check_nothing_blamed(&self) -> Result<(), RollBack> {
        if self.has_blamed {
            return Err(RollBack);
        }
        Ok(())
    }

    /// Credits each goal of a successful trial with the paths that were changed to fix it: that of
    /// its own remedy, the `shared` ones, and those changed `below` for `errors` that it uncovered.
    pub fn credit(&self, shared: &[Name], errors: &[FileProblem], below: &Level) -> ChangedPaths {
        let mut paths_by_goal = vec![shared.to_vec(); self.goals.len()];
        for (file, problem) in errors {
            if let Some(paths) = below.changed_for.get(&problem.image_and_dependency())
                && let Some(finding) = self.after[file].get(problem)
            {
                let nearest = self.goals_leading_to(*file, finding);
                for index in nearest.unwrap_or_else(|| self.suspects(*file, &self.after[file])) {
                    paths_by_goal[index].extend_from_slice(paths);
                }
            }
        }
        let mut changed_for = ChangedPaths::default();
        for (goal, mut paths) in self.goals.iter().zip(paths_by_goal) {
            if let Some(remedy) = goal.applied {
                paths.insert(0, main_path(remedy).clone());
            }
            let mut seen = HashSet::default();
            paths.retain(|path| seen.insert(path.clone()));
            changed_for.insert(goal.problem.image_and_dependency(), paths);
        }
        changed_for
    }

    /// The goals whose remedies lead to the image of `finding`. If there are none, those that lead
    /// to its client, and so on up to `file`.
    fn goals_leading_to(&self, file: FileIndex, finding: &Finding) -> Option<Vec<GoalIndex>> {
        let mut chain: Vec<&Name> = finding.image.iter().collect();
        for note in &finding.notes {
            if let Note::LoadedThrough(paths) = note {
                chain.extend(paths.iter().rev());
            }
        }
        chain.into_iter().find_map(|library| {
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
    fn suspects(&self, file: FileIndex, snapshot: &Snapshot) -> Vec<GoalIndex> {
        let is_suspect = |goal: &Goal| {
            let changes = goal.applied.iter().flat_map(|remedy| &remedy.changes);
            goal.file == file || changes.map(Change::path).any(|path| snapshot.loads(path))
        };
        let mut suspects = Vec::from_iter(0..self.goals.len());
        if self.goals.iter().any(is_suspect) {
            suspects.retain(|&index| is_suspect(&self.goals[index]));
        }
        suspects
    }

    /// Rules out the applied remedy of a goal, unless the trial has already done so.
    fn reject_remedy(&mut self, index: GoalIndex, obstacle: Obstacle) {
        self.has_blamed = true;
        let goal = &mut self.goals[index];
        if let Some(applied) = goal.applied.take() {
            goal.remedies.retain(|&other| !std::ptr::eq(other, applied));
            goal.obstacle.get_or_insert(obstacle);
        }
    }

    /// Rules out the applied remedy of a goal, and its other remedies for the same library.
    fn reject_library(&mut self, index: GoalIndex, obstacle: Obstacle) {
        if let Some(library) = self.goals[index].library() {
            let remedies = &mut self.goals[index].remedies;
            remedies.retain(|other| other.library.as_ref() != Some(library));
        }
        self.reject_remedy(index, obstacle);
    }

    /// Returns the `suspects` if they have all applied the same changes. Otherwise returns none,
    /// and defers the later half of them, so that the next trials narrow it down.
    fn convict_or_bisect(&mut self, suspects: Vec<GoalIndex>) -> Vec<GoalIndex> {
        self.has_blamed = true;
        let changes = |index: GoalIndex| self.goals[index].applied.map(|remedy| &remedy.changes);
        let mut neighbors = suspects.windows(2);
        if neighbors.all(|pair| changes(pair[0]) == changes(pair[1])) {
            return suspects;
        }
        for &index in &suspects[suspects.len() / 2..] {
            self.goals[index].is_deferred = true;
        }
        Vec::new()
    }

    /// Rules out the remedies that uncovered `error`. `failure` says why it cannot be fixed.
    fn blame_unfixable_error(&mut self, failure: &(FileProblem, Obstacle), error: &'t Finding) {
        let &((file, ref problem), ref because) = failure;
        // The error may be a goal's own finding, in another slice of the same file.
        let has_finding = |goal: &Goal| goal.file == file && goal.problem.key == problem.key;
        if let Some(index) = self.goals.iter().position(has_finding) {
            let (failing, fixed) = (problem.arch, self.goals[index].problem.arch);
            return self.reject_library(index, Obstacle::OtherSliceFails { failing, fixed });
        }
        // If an image that loaded before has lost a library, the edit is to blame and not the
        // library that it leads to. Another remedy for the same library may still work.
        let mut images = self.before[&file].images.iter();
        let is_side_effect = error.code() == Code::LibraryNotLoaded
            && images.any(|image| Some(&image.path) == error.image.as_ref());
        let culprits = match self.goals_leading_to(file, error) {
            Some(goals) if !is_side_effect => goals,
            _ => self.convict_or_bisect(self.suspects(file, &self.after[&file])),
        };
        let mut pending = Vec::from_iter(culprits.into_iter().map(|index| (index, error)));
        while let Some((index, error)) = pending.pop() {
            if self.goals[index].applied.is_none() {
                continue;
            }
            let obstacle = self.obstacle_for(index, error, because);
            if is_side_effect {
                self.reject_remedy(index, obstacle);
                continue;
            }
            self.reject_library(index, obstacle);
            // With no remedy left, the goal's image cannot load, so those that lead to it fail too.
            let goal = &self.goals[index];
            if goal.remedies.is_empty()
                && let Some(clients) = self.goals_leading_to(file, goal.finding)
            {
                pending.extend(clients.into_iter().map(|index| (index, goal.finding)));
            }
        }
    }

    /// Why a goal's remedy fails. Only the top level names the `error` that it uncovered, so that a
    /// long chain of libraries gives a short explanation.
    fn obstacle_for(&self, index: GoalIndex, error: &Finding, because: &Obstacle) -> Obstacle {
        if !self.is_top_level {
            return because.clone();
        }
        Obstacle::LeadsTo {
            library: self.goals[index].library().cloned(),
            fault: Box::new(Summary::of(error)),
            because: Box::new(because.clone()),
        }
    }
}
