//! Decides which fixes can be tried together.
//!
//! A *problem* is a finding in one architecture, and a [`Goal`] is a problem that is being fixed. A
//! *trial* applies one remedy for each goal of a *batch*, and verifies them all with one load.

use foldhash::{HashMap, HashSet};

use super::FileIndex;
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::snapshot::ProblemId;

pub struct Goal<'s> {
    /// The file whose load has the problem.
    pub file: FileIndex,
    pub problem: ProblemId,
    pub finding: &'s Finding,
    /// The remedies that have not been ruled out, best first. Empty if the goal has failed.
    pub remedies: Vec<&'s Remedy>,
    /// The remedy that the current trial has applied.
    pub applied: Option<&'s Remedy>,
    /// Why the first remedy failed. This is the reason reported if all of them do.
    pub obstacle: Option<Obstacle>,
    /// Set to take the goal out of this batch, and leave its problem for a later round.
    pub is_deferred: bool,
}

impl<'s> Goal<'s> {
    pub fn new(
        draft: &Draft,
        files: &[&[Load]],
        file: FileIndex,
        problem: &ProblemId,
        finding: &'s Finding,
    ) -> Self {
        // A library outside `--root` is of no use to a file inside it.
        let (target, subject) = (draft.target(), &files[file][0].path);
        let is_unreachable =
            |library: &Name| target.is_outside_root(library) && !target.is_outside_root(subject);
        let mut remedies: Vec<&Remedy> = finding.remedies.iter().collect();
        let mut obstacle = None;
        if let Some(best) = finding.remedies.first() {
            // Several libraries are equally good, and the planner does not guess among them.
            if !best.alternatives.is_empty() {
                obstacle = Some(Obstacle::Tie(best.tied_libraries()));
                remedies.clear();
            } else if let Some(library) = best.library.clone().filter(is_unreachable) {
                obstacle = Some(Obstacle::OutsideRoot(library));
            }
        }
        remedies.retain(|remedy| !remedy.library.as_ref().is_some_and(is_unreachable));
        Self {
            file,
            problem: problem.clone(),
            finding,
            remedies,
            applied: None,
            obstacle,
            is_deferred: false,
        }
    }

    /// The library that the applied remedy makes the loader find.
    pub fn library(&self) -> Option<&'s Name> {
        self.applied?.library.as_ref()
    }

    /// Whether the best remedies of both goals make the same changes, such as one shared rpath.
    pub fn has_same_remedy(&self, other: &Self) -> bool {
        let best = self.remedies.first().zip(other.remedies.first());
        best.is_some_and(|(ours, other)| ours.changes == other.changes)
    }

    /// If the best library is in one of `dirs`, rules out the libraries that are not.
    pub fn keep_choice_in(&mut self, dirs: &[Name]) {
        let is_chosen = |remedy: &&Remedy| remedy.library.iter().any(|it| it.is_under_any(dirs));
        if self.remedies.first().is_some_and(is_chosen) {
            self.remedies.retain(is_chosen);
        }
    }

    /// Rules out all remedies.
    pub fn fail(&mut self, obstacle: Obstacle) {
        self.obstacle.get_or_insert(obstacle);
        self.remedies.clear();
    }
}

/// Defers each goal whose remedies may be different, or not needed, once the goals before it are
/// fixed. The later goals of the same file are deferred too, to keep the order of the edits.
pub fn defer_dependent(goals: &mut [Goal]) {
    // Two files that share a broken library have the same finding, which one fix removes.
    let mut batched_findings = HashSet::default();
    for goals_of_file in goals.chunk_by_mut(|a, b| a.file == b.file) {
        let mut earlier = EarlierGoals::default();
        let mut is_deferring = false;
        for goal in goals_of_file {
            if let Some(&best) = goal.remedies.first() {
                is_deferring = is_deferring
                    || !earlier.try_add(goal, best)
                    || !batched_findings.insert(goal.problem.key.clone());
                goal.is_deferred = is_deferring;
            }
        }
    }
}

/// What the batch's goals for one file do so far.
#[derive(Default)]
struct EarlierGoals<'s> {
    /// How they change the search for the libraries in each directory.
    changes_by_dir: HashMap<Option<Name>, Vec<&'s Change>>,
    /// The dependencies that they resolve.
    dependencies: HashSet<(Arch, &'s Name)>,
    replaced: ReplacedRpaths<'s>,
}

impl<'s> EarlierGoals<'s> {
    /// Records `goal`, with its `best` remedy. Returns false if it depends on an earlier goal.
    fn try_add(&mut self, goal: &Goal<'s>, best: &'s Remedy) -> bool {
        // An rpath that is added for one library also finds the others in its directory.
        let changes = search_changes(best);
        let dirs = goal.remedies.iter().map(|remedy| library_dir(remedy));
        let mut earlier_changes = dirs.filter_map(|dir| self.changes_by_dir.get(&dir));
        if earlier_changes.any(|earlier| *earlier != changes) {
            return false;
        }
        self.changes_by_dir.insert(library_dir(best), changes);
        // Once a library is loaded for one client, the others find it by its name.
        if let Some(name) = &goal.finding.dependency
            && !self.dependencies.insert((goal.problem.arch, name))
        {
            return false;
        }
        self.replaced.try_add(best)
    }
}

/// The path by which remedies are grouped and reported: that of the first change.
pub fn main_path(remedy: &Remedy) -> &Name {
    remedy.changes[0].path()
}

pub fn library_dir(remedy: &Remedy) -> Option<Name> {
    remedy.library.as_ref().map(Name::parent)
}

/// The changes of a remedy that can affect the search for other libraries. Renaming a dependency or
/// creating a link affects only one name.
fn search_changes(remedy: &Remedy) -> Vec<&Change> {
    let changes = remedy.changes.iter().filter(|change| match change {
        Change::Edit { edit, .. } => !matches!(edit, Edit::ChangeDependency { .. }),
        Change::Link { .. } => false,
    });
    changes.collect()
}

/// The new value of each replaced rpath, by file and old value. An rpath can have only one.
#[derive(Default)]
pub struct ReplacedRpaths<'r>(HashMap<(&'r Name, &'r Name), &'r Name>);

impl<'r> ReplacedRpaths<'r> {
    /// Records the rpaths that `remedy` replaces. Returns false if one already has another value.
    pub fn try_add(&mut self, remedy: &'r Remedy) -> bool {
        remedy.changes.iter().all(|change| match change {
            Change::Edit {
                file,
                edit: Edit::ChangeRpath { old, new },
            } => *self.0.entry((file, old)).or_insert(new) == new,
            _ => true,
        })
    }
}
