//! Goals, and which of them go into the same trial. The parent module defines *problem*, *goal*,
//! *batch* and *trial*.

use foldhash::{HashMap, HashSet};

use crate::model::{Change, Edit, Finding, Name, Obstacle, Remedy};
use crate::repair::Draft;
use crate::repair::snapshot::ProblemId;

/// A problem that is being fixed.
pub struct Goal<'s> {
    /// The index of the file whose load has the problem.
    pub file: usize,
    pub problem: ProblemId,
    pub finding: &'s Finding,
    /// The remedies that have not been ruled out, best first. The goal has failed if there are
    /// none.
    pub remedies: Vec<&'s Remedy>,
    /// The remedy that the current trial has applied.
    pub applied: Option<&'s Remedy>,
    /// Why the first remedy failed. This is the reason reported if all of them do.
    pub obstacle: Option<Obstacle>,
    /// Set to take the goal out of this batch, and leave its problem for a later round.
    pub is_deferred: bool,
}

impl<'s> Goal<'s> {
    /// `subject` is the path of the file with the index `file`.
    pub fn new(
        draft: &Draft,
        subject: &Name,
        file: usize,
        problem: ProblemId,
        finding: &'s Finding,
    ) -> Self {
        // A library outside `--root` is of no use to a file inside it.
        let target = draft.target();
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
            problem,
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

    /// Rules out all remedies.
    pub fn fail(&mut self, obstacle: Obstacle) {
        self.obstacle.get_or_insert(obstacle);
        self.remedies.clear();
    }
}

/// Defers each goal whose remedies may be different, or not needed, once the goals before it are
/// fixed. For example, an rpath that is added for one library also finds the others in its
/// directory. The later goals of the same file are deferred too, to keep the order of the edits.
pub fn defer_dependent(goals: &mut [Goal]) {
    let mut batched_keys = HashSet::default();
    for goals in goals.chunk_by_mut(|a, b| a.file == b.file) {
        // How the batch changes the search for the libraries in each directory.
        let mut by_dir: HashMap<Option<Name>, Vec<&Change>> = HashMap::default();
        let mut replaced = ReplacedRpaths::default();
        let mut dependencies = HashSet::default();
        let mut is_blocked = false;
        for goal in goals {
            let Some(&best) = goal.remedies.first() else {
                continue;
            };
            let changes = search_changes(best);
            let is_affected = goal
                .remedies
                .iter()
                .filter_map(|remedy| by_dir.get(&library_dir(remedy)))
                .any(|earlier| *earlier != changes);
            // Once a library is loaded for one client, the others find it by its name.
            let dependency = goal.finding.dependency.as_ref();
            let is_repeated =
                dependency.is_some_and(|name| !dependencies.insert((goal.problem.arch, name)));
            is_blocked = is_blocked
                || is_affected
                || is_repeated
                || !replaced.try_add(best)
                || !batched_keys.insert(goal.problem.key.clone());
            goal.is_deferred = is_blocked;
            by_dir.insert(library_dir(best), changes);
        }
    }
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
