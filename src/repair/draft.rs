//! A plan in the making. It lives in the target's overlay, where loads see it, and any part can be taken back.

use std::collections::BTreeMap;

use super::{Approval, Journal, WriteError};
use crate::format::{self, EditError};
use crate::loader::Machine;
use crate::model::{Change, Edit, FileRef, Name, Unreadable};
use crate::target::{Case, FolderOrigin, Piece, Planned, Rewrite};
use crate::write::{self as transaction, Receipt};

#[derive(Clone)]
pub struct FilePlan {
    /// The file as it is before the plan: the same one, or the one to copy.
    pub origin: FileRef,
    pub mode: u32,
    pub edits: Vec<Edit>,
    pub voids_certificate: bool,
}

impl FilePlan {
    pub fn of(origin: FileRef) -> Self {
        Self {
            mode: origin.mode,
            origin,
            edits: Vec::new(),
            voids_certificate: false,
        }
    }
}

pub struct Draft<'m> {
    pub machine: &'m mut Machine,
    pub(super) files: BTreeMap<Name, FilePlan>,
    /// What each step replaced.
    history: Vec<(Name, Option<Planned>, Option<FilePlan>)>,
}

/// A state that a draft can go back to.
#[derive(Clone, Copy, Default)]
pub struct Mark(usize);

impl<'m> Draft<'m> {
    pub fn new(machine: &'m mut Machine) -> Self {
        Self {
            machine,
            files: BTreeMap::new(),
            history: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.machine.target.planned().next().is_none()
    }

    pub fn mark(&self) -> Mark {
        Mark(self.history.len())
    }

    pub fn roll_back(&mut self, mark: Mark) {
        for (path, planned, file) in self.history.split_off(mark.0).into_iter().rev() {
            self.replace(&path, planned, file);
        }
    }

    /// The paths that have been planned since `mark`, each once.
    pub fn changed_since(&self, mark: Mark) -> Vec<Name> {
        let mut seen = foldhash::HashSet::default();
        self.history[mark.0..]
            .iter()
            .map(|(path, ..)| path.clone())
            .filter(|path| seen.insert(path.clone()))
            .collect()
    }

    /// Lets `look` see the machine as it really is.
    pub fn without_plan<T>(&mut self, look: impl FnOnce(&Machine) -> T) -> T {
        let paths: Vec<Name> = self
            .machine
            .target
            .planned()
            .map(|(path, _)| path.clone())
            .collect();
        let set_aside: Vec<_> = paths
            .iter()
            .map(|path| self.machine.target.plan(path, None))
            .collect();
        let seen = look(self.machine);
        for (path, planned) in paths.iter().zip(set_aside) {
            self.machine.target.plan(path, planned);
        }
        seen
    }

    /// Writes the whole plan, or nothing.
    pub fn commit(
        &self,
        _: Approval,
        journal: Option<&Journal>,
        description: &str,
    ) -> Result<Receipt, WriteError> {
        transaction::commit(&self.machine.target, journal, description)
    }

    pub fn has(&self, change: &Change) -> bool {
        matches!(change, Change::Edit { file, edit } if self.files.get(file).is_some_and(|plan| plan.edits.contains(edit)))
    }

    /// Plans new content for a file that is no binary.
    pub fn replace_content(&mut self, path: &Name, content: Vec<u8>) {
        if let Some(old) = self.plan_of(path) {
            let rewrite = Rewrite::from_iter([Piece::New(content.into())]);
            self.set(
                path,
                Some(Planned::file(Some(old.origin), rewrite, old.mode)),
                None,
            );
        }
    }

    fn replace(
        &mut self,
        path: &Name,
        planned: Option<Planned>,
        file: Option<FilePlan>,
    ) -> (Option<Planned>, Option<FilePlan>) {
        let earlier = match file {
            Some(file) => self.files.insert(path.clone(), file),
            None => self.files.remove(path),
        };
        (self.machine.target.plan(path, planned), earlier)
    }

    fn set(&mut self, path: &Name, planned: Option<Planned>, file: Option<FilePlan>) {
        let (planned, file) = self.replace(path, planned, file);
        self.history.push((path.clone(), planned, file));
    }

    /// What is planned for the file at a real path, which may be nothing yet.
    pub fn plan_of(&self, path: &Name) -> Option<FilePlan> {
        self.files.get(path).cloned().or_else(|| {
            self.machine
                .target
                .file(path, Case::Exact)
                .map(FilePlan::of)
        })
    }

    pub fn edit(&mut self, path: &Name, edits: &[Edit]) -> Result<(), EditError> {
        let mut plan = self
            .plan_of(path)
            .ok_or(Unreadable::Other("no longer there"))?;
        plan.edits.extend_from_slice(edits);
        self.put(path, plan)
    }

    /// Edits are always made afresh on the original, so only their sum has to fit in the header.
    pub fn put(&mut self, path: &Name, mut plan: FilePlan) -> Result<(), EditError> {
        let unchanged = Rewrite::unchanged(plan.origin.id.len);
        let mut rewrite = unchanged.clone();
        if !plan.edits.is_empty() {
            let (source, binary) = (
                self.machine.target.open_before_plan(&plan.origin)?,
                self.machine.binary(&plan.origin)?,
            );
            let edited = format::edit(&*source, &binary, &path.leaf(), &plan.edits)?;
            (rewrite, plan.voids_certificate) = (edited.rewrite, edited.voids_certificate);
        }
        match rewrite == unchanged && *path == plan.origin.path {
            true => self.set(path, None, None),
            false => self.set(
                path,
                Some(Planned::file(Some(plan.origin.clone()), rewrite, plan.mode)),
                Some(plan),
            ),
        }
        Ok(())
    }

    pub fn link(&mut self, path: &Name, target: Name) {
        self.set(path, Some(Planned::Link(target)), None);
    }

    /// Plans a folder, and any above it that are missing.
    pub fn folder(&mut self, path: &Name) {
        let lacking = std::iter::once(path.clone()).chain(path.ancestors());
        let lacking: Vec<Name> = lacking
            .take_while(|folder| self.machine.target.entry(folder).is_err())
            .collect();
        lacking
            .iter()
            .rev()
            .for_each(|folder| self.set(folder, Some(Planned::Folder), None));
    }

    /// Plans a folder with the permissions and attributes of `from`. What it holds is not copied.
    pub fn copy_folder(&mut self, from: Option<FolderOrigin>, to: &Name) {
        self.folder(to);
        if let Some(origin) = from {
            self.set(to, Some(Planned::CopiedFolder(origin)), None);
        }
    }
}
