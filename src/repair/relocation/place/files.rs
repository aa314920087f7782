//! Copies one file into the tree, unless an earlier run has already done so.

use super::Copier;
use crate::loader::Machine;
use crate::model::{Name, Obstacle};
use crate::repair::draft::FilePlan;
use crate::repair::identity::{has_code_of, is_same_code};
use crate::repair::relocation::strip;
use crate::vfs::Case;

/// Whether `path` already holds a copy of `file`. Fails if it holds anything else, which is the
/// user's and is never replaced.
pub(super) fn already_exists(
    machine: &Machine,
    file: Option<&FilePlan>,
    path: &Name,
) -> Result<bool, Obstacle> {
    if machine.target.entry(path).is_err() {
        return Ok(false);
    }
    let is_copy = match (file, machine.target.file(path, Case::Exact)) {
        (Some(file), Some(earlier)) => match &file.stripped {
            Some(stripped) => has_code_of(machine, &earlier, &**stripped),
            None => is_same_code(machine, &file.original, &earlier),
        },
        _ => false,
    };
    if !is_copy {
        return Err(Obstacle::PathTaken(path.clone()));
    }
    Ok(true)
}

impl Copier<'_, '_> {
    pub(super) fn copy_if_missing(&mut self, plan: FilePlan, to: &Name) -> Result<(), Obstacle> {
        let plan = self.plan_of_copy(plan)?;
        if already_exists(self.draft.machine(), Some(&plan), to)? {
            return Ok(());
        }
        self.copy_file(plan, to)
    }

    pub(super) fn copy_file(&mut self, plan: FilePlan, to: &Name) -> Result<(), Obstacle> {
        let plan = self.plan_of_copy(plan)?;
        let copy = self.draft.put(to, plan);
        copy.map_err(|error| Obstacle::of_edit(to, error))
    }

    /// Makes the copy writable, and strips it if it is an outside library and `--strip` is given.
    pub(super) fn plan_of_copy(&self, mut plan: FilePlan) -> Result<FilePlan, Obstacle> {
        // Drop setuid and setgid, and let the owner write (0o200). Homebrew's files are read-only,
        // which would get in the way of signing or removing the copy.
        plan.mode = plan.mode & 0o777 | 0o200;
        plan.is_copied_in = !plan.original.path.is_under(self.job.package.top());
        if plan.is_copied_in && self.needs.members.contains_key(&plan.original.path) {
            strip::apply(self.draft.machine(), self.job, &mut plan)?;
        }
        Ok(plan)
    }
}
