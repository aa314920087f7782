//! Planned changes, which readers of the target see as if they were made.

use super::tree::fresh_id;
use super::{Entry, EntryKind, Rewrite, Target};
use crate::model::{FileId, FileRef, Name};

#[derive(Clone, Debug)]
pub enum Planned {
    Folder,
    Link(Name),
    File {
        /// The file, as it was before the plan, that `rewrite` takes its kept pieces from. It is the file at the same
        /// path for an edit, and another for a copy.
        origin: Option<FileRef>,
        rewrite: Rewrite,
        mode: u32,
        id: FileId,
    },
}

impl Planned {
    pub fn file(origin: Option<FileRef>, rewrite: Rewrite, mode: u32) -> Self {
        Self::File { id: fresh_id(rewrite.len()), origin, rewrite, mode }
    }

    pub(super) fn entry(&self) -> Entry {
        match self {
            Self::Folder => Entry::Folder,
            Self::Link(target) => Entry::Link(target.clone()),
            Self::File { mode, id, .. } => Entry::File { id: *id, mode: *mode },
        }
    }
}

impl Target {
    /// Plans what is at `path`, whose folder is real, or with `None` unplans it. Returns what was planned before.
    pub fn plan(&mut self, path: &Name, planned: Option<Planned>) -> Option<Planned> {
        let kind = |target: &Self| target.entry(path).map(|entry| entry.kind());
        let was_file = kind(self) == Ok(EntryKind::File);
        let previous = match planned {
            Some(planned) => self.overlay.insert(path.clone(), planned),
            None => self.overlay.remove(path),
        };
        if !was_file || kind(self) != Ok(EntryKind::File) {
            self.forget_layout();
        }
        previous
    }

    /// Everything planned, each folder before what it holds.
    pub fn planned(&self) -> impl Iterator<Item = (&Name, &Planned)> {
        self.overlay.iter()
    }

    pub(super) fn planned_in(&self, folder: &Name) -> Vec<(Name, EntryKind)> {
        let prefix = if *folder == "/" { folder.clone() } else { Name::concat(&[folder, b"/"]) };
        let below = self.overlay.range::<Name, _>(&prefix..).take_while(|(path, _)| path.starts_with(&prefix));
        let direct = below.filter(|(path, _)| !path[prefix.len()..].contains(&b'/'));
        direct.map(|(path, planned)| (path.leaf(), planned.entry().kind())).collect()
    }
}
