//! Copying one file to the place that was chosen for it.

use super::Copier;
use crate::loader::Machine;
use crate::model::{FileRef, Name, Obstacle};
use crate::repair::draft::FilePlan;
use crate::repair::identity::{has_code_of, is_same_code};
use crate::repair::relocation::strip;
use crate::vfs::Case;

/// Whether an earlier run has put a copy of `file` at a path. Any other file there is the user's, and is never replaced.
pub(super) fn is_there(
    machine: &Machine,
    file: Option<&FilePlan>,
    path: &Name,
) -> Result<bool, Obstacle> {
    if machine.target.entry(path).is_err() {
        return Ok(false);
    }
    let is_copy = |(file, earlier): (&FilePlan, FileRef)| match &file.stripped {
        Some(stripped) => has_code_of(machine, &earlier, &**stripped),
        None => is_same_code(machine, &file.origin, &earlier),
    };
    if file
        .zip(machine.target.file(path, Case::Exact))
        .is_some_and(is_copy)
    {
        Ok(true)
    } else {
        Err(Obstacle::PlaceTaken(path.clone()))
    }
}

impl Copier<'_, '_> {
    pub(super) fn copy_unless_there(&mut self, plan: FilePlan, to: &Name) -> Result<(), Obstacle> {
        let plan = self.plan_of_copy(plan)?;
        if is_there(self.draft.machine(), Some(&plan), to)? {
            return Ok(());
        }
        self.copy_file(plan, to)
    }

    pub(super) fn copy_file(&mut self, plan: FilePlan, to: &Name) -> Result<(), Obstacle> {
        let plan = self.plan_of_copy(plan)?;
        let copy = self.draft.put(to, plan);
        copy.map_err(|error| Obstacle::of_edit(to, error))
    }

    pub(super) fn plan_of_copy(&self, mut plan: FilePlan) -> Result<FilePlan, Obstacle> {
        // Homebrew's files are read-only, which would trip whoever signs or removes the copy.
        plan.mode = plan.mode & 0o777 | 0o200;
        plan.is_copied_in = !plan.origin.path.is_under(self.job.package.top());
        if plan.is_copied_in && self.needs.members.contains_key(&plan.origin.path) {
            strip::apply(self.draft.machine(), self.job, &mut plan)?;
        }
        Ok(plan)
    }
}
