//! A plan under construction. Its changes live in the target's overlay, so simulated loads see them
//! while the disk stays untouched. Every step is recorded, so that any attempt can be rolled back.
//! Nothing but a draft writes to that overlay.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::intent::Intent;
use super::{Consent, Workload, WritePlan, guard};
use crate::format;
use crate::loader::Machine;
use crate::model::*;
use crate::vfs::{Case, DirOrigin, Piece, Planned, Rewrite, Source, Target};

/// A file that is edited, copied, or both.
#[derive(Clone)]
pub struct FilePlan {
    /// The file as it is before the plan: the same one, or the one to copy.
    pub original: FileRef,
    pub mode: u32,
    /// The stripped content of `original`, which the edits then apply to.
    pub stripped: Option<Arc<dyn Source>>,
    pub edits: Vec<Edit>,
    /// Whether the file comes from outside the tree.
    pub is_copied_in: bool,
    /// This and `changes_content` are set by [`Draft::put`], from what the edits turn out to do.
    pub voids_certificate: bool,
    pub changes_content: bool,
}

impl FilePlan {
    pub fn of(original: FileRef) -> Self {
        Self {
            mode: original.mode,
            original,
            stripped: None,
            edits: Vec::new(),
            is_copied_in: false,
            voids_certificate: false,
            changes_content: false,
        }
    }
}

/// Everything that is planned for one path.
struct PathPlan {
    path: Name,
    planned: Option<Planned>,
    file: Option<FilePlan>,
}

/// The changes planned so far. Dropping an unfinished draft rolls them all back.
pub struct Draft<'m> {
    machine: &'m mut Machine,
    files: BTreeMap<Name, FilePlan>,
    /// For each step, the plan that it replaced.
    history: Vec<PathPlan>,
    /// The changes of library that are deliberate, which the regression check accepts.
    pub intent: Intent,
    /// The result of [`Self::check`], if it has passed and the draft has not changed since.
    checked: Option<Vec<Swap>>,
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.roll_back_to(0);
    }
}

impl<'m> Draft<'m> {
    pub fn new(machine: &'m mut Machine) -> Self {
        Self {
            machine,
            files: BTreeMap::new(),
            history: Vec::new(),
            intent: Intent::default(),
            checked: None,
        }
    }

    /// The machine with the draft applied.
    pub fn machine(&self) -> &Machine {
        self.machine
    }

    pub fn target(&self) -> &Target {
        &self.machine.target
    }

    pub fn is_empty(&self) -> bool {
        self.target().planned().next().is_none()
    }

    pub fn paths(&self) -> Vec<Name> {
        let planned = self.target().planned();
        planned.map(|(path, _)| path.clone()).collect()
    }

    pub fn files(&self) -> &BTreeMap<Name, FilePlan> {
        &self.files
    }

    /// The binary that is edited or copied to `path`, without and with its edits.
    pub fn before_and_after(&self, path: &Name) -> Option<(Arc<Binary>, Arc<Binary>)> {
        let before = self.machine.binary(&self.files.get(path)?.original).ok()?;
        let file = self.target().file(path, Case::Exact)?;
        Some((before, self.machine.binary(&file).ok()?))
    }

    /// Whether the plan edits the file at `path`, as opposed to creating or removing it.
    pub fn is_edited_in_place(&self, path: &Name) -> bool {
        matches!(self.files.get(path), Some(plan) if plan.original.path == *path)
    }

    /// Whether `change` is an edit that is already planned.
    pub fn has_edit(&self, change: &Change) -> bool {
        let Change::Edit { file, edit } = change else {
            return false;
        };
        matches!(self.files.get(file), Some(plan) if plan.edits.contains(edit))
    }

    /// Runs `step`, and rolls its changes back if it fails.
    pub fn attempt<T, E>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let start = self.history.len();
        step(self).inspect_err(|_| self.roll_back_to(start))
    }

    /// Runs `step`, and also returns the paths that it has changed, each once.
    pub fn track_changes<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> (T, Vec<Name>) {
        let start = self.history.len();
        let result = step(self);
        let mut seen = HashSet::default();
        let paths = self.history[start..].iter().map(|step| step.path.clone());
        let paths = paths.filter(|path| seen.insert(path.clone())).collect();
        (result, paths)
    }

    /// Runs `inspect` on the machine without the draft applied.
    pub fn without_plan<T>(&mut self, inspect: impl FnOnce(&Machine) -> T) -> T {
        let start = self.history.len();
        self.clear();
        let result = inspect(self.machine);
        self.roll_back_to(start);
        result
    }

    /// Fails, and clears the draft, if it exceeds the user's consent or makes a load worse. Returns
    /// the intended swaps of one library for another, which must be reported to the user.
    pub fn check(&mut self, workload: &Workload, consent: &Consent) -> Result<Vec<Swap>, Obstacle> {
        if let Some(swaps) = &self.checked {
            return Ok(swaps.clone());
        }
        // Existing files come first: an edited file explains a rejection better than a copied one.
        let mut paths = self.paths();
        paths.sort_by_key(|path| self.target().entry_before_plan(path).is_err());
        let allowed = paths.iter().try_for_each(|path| consent.allows(self, path));
        let outcome = allowed.and_then(|()| guard::check(self, workload));
        match &outcome {
            Ok(swaps) => self.checked = Some(swaps.clone()),
            Err(_) => self.clear(),
        }
        outcome
    }

    /// Checks the draft and turns it into a plan. Every command but `edit` uses this.
    pub fn finish(mut self, workload: &Workload, consent: &Consent) -> Result<WritePlan, Obstacle> {
        self.check(workload, consent)?;
        Ok(self.finish_unchecked())
    }

    /// Turns the draft into a plan with no check, for `edit`, which does exactly what it is told.
    pub fn finish_unchecked(mut self) -> WritePlan {
        self.history.clear();
        WritePlan::new(self.machine.target.take_plan())
    }

    fn roll_back_to(&mut self, len: usize) {
        for step in self.history.split_off(len).into_iter().rev() {
            self.replace_plan(step);
        }
    }

    /// Returns the previous plan for the same path.
    fn replace_plan(&mut self, mut plan: PathPlan) -> PathPlan {
        self.checked = None;
        plan.file = match plan.file {
            Some(file) => self.files.insert(plan.path.clone(), file),
            None => self.files.remove(&plan.path),
        };
        plan.planned = self.machine.target.plan(&plan.path, plan.planned);
        plan
    }

    fn set(&mut self, path: &Name, planned: Option<Planned>, file: Option<FilePlan>) {
        let earlier = self.replace_plan(PathPlan {
            path: path.clone(),
            planned,
            file,
        });
        self.history.push(earlier);
    }

    /// Removes every change. Like any other step, this can be rolled back.
    pub fn clear(&mut self) {
        for path in self.paths() {
            self.set(&path, None, None);
        }
    }

    /// The plan for the file at a real path, or an empty plan if the file exists and has none.
    pub fn plan_of(&self, path: &Name) -> Option<FilePlan> {
        let planned = self.files.get(path).cloned();
        planned.or_else(|| self.target().file(path, Case::Exact).map(FilePlan::of))
    }

    /// Adds `edits` to those already planned for the file at `path`.
    pub fn edit(&mut self, path: &Name, edits: &[Edit]) -> Result<(), EditError> {
        let plan = self.plan_of(path);
        let mut plan = plan.ok_or(Unreadable::Other(FileType::Gone))?;
        plan.edits.extend_from_slice(edits);
        self.put(path, plan)
    }

    /// Plans a file at `path`. All its edits are applied to the original at once, so only their net
    /// result has to fit in the header.
    pub fn put(&mut self, path: &Name, mut plan: FilePlan) -> Result<(), EditError> {
        let unchanged = Rewrite::unchanged(plan.original.id.len);
        let mut rewrite = unchanged.clone();
        if let Some(stripped) = &plan.stripped {
            let binary = format::read(&**stripped)?;
            let edited = format::edit(&**stripped, &binary, &path.leaf(), &plan.edits)?;
            rewrite = edited.rewrite.reading_kept_from(stripped);
            plan.voids_certificate = self.machine.binary(&plan.original)?.is_certified();
        } else if !plan.edits.is_empty() {
            let source = self.target().open_before_plan(&plan.original)?;
            let binary = self.machine.binary(&plan.original)?;
            let edited = format::edit(&*source, &binary, &path.leaf(), &plan.edits)?;
            (rewrite, plan.voids_certificate) = (edited.rewrite, edited.voids_certificate);
        }
        plan.changes_content = rewrite != unchanged;
        if plan.changes_content || *path != plan.original.path {
            let planned = Planned::file(Some(plan.original.clone()), rewrite, plan.mode);
            self.set(path, Some(planned), Some(plan));
        } else {
            self.set(path, None, None);
        }
        Ok(())
    }

    /// Plans a file with this content. It keeps the mode and attributes of a file that it replaces.
    pub fn write(&mut self, path: &Name, content: Vec<u8>) {
        let earlier = self.target().planned_at(path);
        let (original, mode) = match (earlier, self.plan_of(path)) {
            (Some(Planned::File { origin, mode, .. }), _) => (origin.clone(), *mode),
            (_, Some(old)) => (Some(old.original), old.mode),
            (_, None) => (None, 0o644),
        };
        let rewrite = Rewrite::from_iter([Piece::New(content.into())]);
        self.set(path, Some(Planned::file(original, rewrite, mode)), None);
    }

    /// Whether a file's content comes from [`Self::write`], and not from another file.
    pub fn is_written(&self, path: &Name) -> bool {
        matches!(self.target().planned_at(path), Some(Planned::File { .. }))
            && !self.files.contains_key(path)
    }

    pub fn remove(&mut self, path: &Name) {
        let exists = self.target().entry_before_plan(path).is_ok();
        self.set(path, exists.then_some(Planned::Removed), None);
    }

    pub fn link(&mut self, path: &Name, target: Name) {
        self.set(path, Some(Planned::Link(target)), None);
    }

    /// Plans a directory, and any above it that are missing.
    pub fn dir(&mut self, path: &Name) {
        for dir in self.target().missing_dirs(path) {
            self.set(&dir, Some(Planned::Dir), None);
        }
    }

    /// Plans a directory with the permissions and attributes of `from`, but not its contents.
    pub fn copy_dir(&mut self, from: Option<DirOrigin>, to: &Name) {
        self.dir(to);
        if let Some(origin) = from {
            self.set(to, Some(Planned::CopiedDir(origin)), None);
        }
    }
}
