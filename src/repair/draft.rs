//! A plan in the making. It lives in the target's overlay, where loads see it, and nothing else writes that overlay.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::intent::Intent;
use super::{Consent, Plan, Watch, guard};
use crate::format;
use crate::loader::Machine;
use crate::model::{Change, Edit, EditError, FileRef, FileType, Name, Obstacle, Swap, Unreadable};
use crate::vfs::{Case, DirOrigin, Piece, Planned, Rewrite, Source, Target};

/// A file that is edited, copied, or both.
#[derive(Clone)]
pub struct FilePlan {
    /// The file as it is before the plan: the same one, or the one to copy.
    pub origin: FileRef,
    pub mode: u32,
    /// What `strip` has made of the origin. The edits are made on this.
    pub stripped: Option<Arc<dyn Source>>,
    pub edits: Vec<Edit>,
    /// It comes from outside the tree.
    pub is_copied_in: bool,
    /// What the edits turned out to do.
    pub voids_certificate: bool,
    pub changes_content: bool,
}

impl FilePlan {
    pub fn of(origin: FileRef) -> Self {
        Self {
            mode: origin.mode,
            origin,
            stripped: None,
            edits: Vec::new(),
            is_copied_in: false,
            voids_certificate: false,
            changes_content: false,
        }
    }
}

/// What was planned for a path before one step.
struct Step {
    path: Name,
    planned: Option<Planned>,
    file: Option<FilePlan>,
}

/// A draft that is dropped unfinished takes all its changes back.
pub struct Draft<'m> {
    machine: &'m mut Machine,
    files: BTreeMap<Name, FilePlan>,
    history: Vec<Step>,
    pub intent: Intent,
    /// The swaps that the check has found, if it has passed the draft as it stands.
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

    /// The machine with the plan made.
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
        self.target()
            .planned()
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn files(&self) -> &BTreeMap<Name, FilePlan> {
        &self.files
    }

    /// Whether it adds and removes no path, so that only the loads of the edited files can differ.
    pub fn only_edits(&self) -> bool {
        let is_edit = |path: &Name| {
            self.files
                .get(path)
                .is_some_and(|plan| plan.origin.path == *path)
        };
        self.target().planned().all(|(path, _)| is_edit(path))
    }

    pub fn has(&self, change: &Change) -> bool {
        matches!(change, Change::Edit { file, edit } if self.files.get(file).is_some_and(|plan| plan.edits.contains(edit)))
    }

    /// Takes a step, and takes it back if it fails.
    pub fn attempt<T, E>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let start = self.history.len();
        step(self).inspect_err(|_| self.roll_back_to(start))
    }

    /// Takes a step, and also returns the paths that it has changed, each once.
    pub fn observe<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> (T, Vec<Name>) {
        let start = self.history.len();
        let result = step(self);
        let mut seen = HashSet::default();
        let paths = self.history[start..].iter().map(|step| step.path.clone());
        (
            result,
            paths.filter(|path| seen.insert(path.clone())).collect(),
        )
    }

    /// Lets `look` see the machine as it really is.
    pub fn without_plan<T>(&mut self, look: impl FnOnce(&Machine) -> T) -> T {
        let start = self.history.len();
        self.clear();
        let seen = look(self.machine);
        self.roll_back_to(start);
        seen
    }

    /// Fails, and drops the whole draft, if it goes beyond the user's consent or makes a load worse. Returns the
    /// libraries that it swaps on purpose, of which the user has to be told.
    pub fn check(&mut self, watch: &Watch, consent: &Consent) -> Result<Vec<Swap>, Obstacle> {
        if let Some(swaps) = &self.checked {
            return Ok(swaps.clone());
        }
        // What is edited says more about a refusal than what is copied in beside it.
        let mut paths = self.paths();
        paths.sort_by_key(|path| self.target().entry_before_plan(path).is_err());
        let allowed = paths.iter().try_for_each(|path| consent.allows(self, path));
        let outcome = allowed.and_then(|()| guard::check(self, watch));
        match &outcome {
            Ok(swaps) => self.checked = Some(swaps.clone()),
            Err(_) => self.clear(),
        }
        outcome
    }

    /// The way to a plan, for every command but `edit`.
    pub fn finish(mut self, watch: &Watch, consent: &Consent) -> Result<Plan, Obstacle> {
        self.check(watch, consent)?;
        Ok(self.finish_unchecked())
    }

    /// For an explicit `edit`, which does as it is told.
    pub fn finish_unchecked(mut self) -> Plan {
        self.history.clear();
        Plan::new(self.machine.target.take_plan())
    }

    fn roll_back_to(&mut self, len: usize) {
        for step in self.history.split_off(len).into_iter().rev() {
            self.swap(step);
        }
    }

    /// Makes `step` the plan for its path, and returns what that was.
    fn swap(
        &mut self,
        Step {
            path,
            planned,
            file,
        }: Step,
    ) -> Step {
        self.checked = None;
        let file = match file {
            Some(file) => self.files.insert(path.clone(), file),
            None => self.files.remove(&path),
        };
        Step {
            planned: self.machine.target.plan(&path, planned),
            file,
            path,
        }
    }

    fn set(&mut self, path: &Name, planned: Option<Planned>, file: Option<FilePlan>) {
        let earlier = self.swap(Step {
            path: path.clone(),
            planned,
            file,
        });
        self.history.push(earlier);
    }

    /// Unplans everything. Like any other step, an attempt can take this back.
    pub fn clear(&mut self) {
        for path in self.paths() {
            self.set(&path, None, None);
        }
    }

    /// What is planned for the file at a real path, which may be nothing yet.
    pub fn plan_of(&self, path: &Name) -> Option<FilePlan> {
        self.files
            .get(path)
            .cloned()
            .or_else(|| self.target().file(path, Case::Exact).map(FilePlan::of))
    }

    pub fn edit(&mut self, path: &Name, edits: &[Edit]) -> Result<(), EditError> {
        let mut plan = self
            .plan_of(path)
            .ok_or(Unreadable::Other(FileType::Gone))?;
        plan.edits.extend_from_slice(edits);
        self.put(path, plan)
    }

    /// Edits are always made afresh on the original, so only their sum has to fit in the header.
    pub fn put(&mut self, path: &Name, mut plan: FilePlan) -> Result<(), EditError> {
        let unchanged = Rewrite::unchanged(plan.origin.id.len);
        let mut rewrite = unchanged.clone();
        if let Some(stripped) = &plan.stripped {
            let binary = format::read(&**stripped)?;
            let edited = format::edit(&**stripped, &binary, &path.leaf(), &plan.edits)?;
            rewrite = edited.rewrite.taking_from(stripped);
            plan.voids_certificate = self.machine.binary(&plan.origin)?.is_certified();
        } else if !plan.edits.is_empty() {
            let (source, binary) = (
                self.target().open_before_plan(&plan.origin)?,
                self.machine.binary(&plan.origin)?,
            );
            let edited = format::edit(&*source, &binary, &path.leaf(), &plan.edits)?;
            (rewrite, plan.voids_certificate) = (edited.rewrite, edited.voids_certificate);
        }
        plan.changes_content = rewrite != unchanged;
        if plan.changes_content || *path != plan.origin.path {
            self.set(
                path,
                Some(Planned::file(Some(plan.origin.clone()), rewrite, plan.mode)),
                Some(plan),
            );
        } else {
            self.set(path, None, None);
        }
        Ok(())
    }

    /// Plans a file with this content. One that takes another's place keeps its mode and attributes.
    pub fn write(&mut self, path: &Name, content: Vec<u8>) {
        let earlier = self.target().planned_at(path);
        let (origin, mode) = match (earlier, self.plan_of(path)) {
            (Some(Planned::File { origin, mode, .. }), _) => (origin.clone(), *mode),
            (_, Some(old)) => (Some(old.origin), old.mode),
            (_, None) => (None, 0o644),
        };
        let rewrite = Rewrite::from_iter([Piece::New(content.into())]);
        self.set(path, Some(Planned::file(origin, rewrite, mode)), None);
    }

    /// Whether a file's content comes from [`Self::write`], and not from another file.
    pub fn is_written(&self, path: &Name) -> bool {
        matches!(self.target().planned_at(path), Some(Planned::File { .. }))
            && !self.files.contains_key(path)
    }

    /// Plans a file or link away.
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

    /// Plans a directory with the permissions and attributes of `from`. What it holds is not copied.
    pub fn copy_dir(&mut self, from: Option<DirOrigin>, to: &Name) {
        self.dir(to);
        if let Some(origin) = from {
            self.set(to, Some(Planned::CopiedDir(origin)), None);
        }
    }
}
