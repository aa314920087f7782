//! Planned changes, which readers of the target see as if they were made.

use super::tree::fresh_id;
use super::{Entry, EntryKind, LookupError, Memo, Rewrite, Target};
use crate::model::{FileId, FileRef, Name};

#[derive(Clone, Debug)]
pub enum Planned {
    Dir,
    CopiedDir(DirOrigin),
    Link(Name),
    File {
        /// The file, as it was before the plan, that `rewrite` takes its kept pieces from. It is the file at the same
        /// path for an edit, and another for a copy.
        origin: Option<FileRef>,
        rewrite: Rewrite,
        mode: u32,
        id: FileId,
    },
    /// The file or link at the path is removed. A directory cannot be.
    Removed,
}

/// Where a copied directory takes its mode, access lists and attributes from.
#[derive(Clone, Debug)]
pub struct DirOrigin {
    /// The directory as it was before the plan.
    pub path: Name,
    /// Permission bits that the copy has even if the original lacks them.
    pub added_mode: u32,
}

impl DirOrigin {
    pub fn writable_by_owner(self) -> Self {
        Self {
            added_mode: 0o200,
            ..self
        }
    }
}

impl Planned {
    pub fn file(origin: Option<FileRef>, rewrite: Rewrite, mode: u32) -> Self {
        Self::File {
            id: fresh_id(rewrite.len()),
            origin,
            rewrite,
            mode,
        }
    }

    pub(super) fn entry(&self) -> Result<Entry, LookupError> {
        match self {
            Self::Dir | Self::CopiedDir(_) => Ok(Entry::Dir),
            Self::Link(target) => Ok(Entry::Link(target.clone())),
            Self::File { mode, id, .. } => Ok(Entry::File {
                id: *id,
                mode: *mode,
            }),
            Self::Removed => Err(LookupError::Absent),
        }
    }
}

impl Target {
    /// Plans what is at `path`, whose directory is real, or with `None` unplans it. Returns what was planned before.
    pub fn plan(&mut self, path: &Name, planned: Option<Planned>) -> Option<Planned> {
        let kind = |target: &Self| target.entry(path).map(|entry| entry.kind());
        let was_file = kind(self) == Ok(EntryKind::File);
        let is_dir = matches!(planned, Some(Planned::Dir | Planned::CopiedDir(_)));
        if is_dir && matches!(self.entry_before_plan(path), Ok(Entry::Link(_))) {
            self.replaced_links.insert(path.clone());
        } else {
            self.replaced_links.remove(path);
        }
        let previous = match planned {
            Some(planned) => self.overlay.insert(path.clone(), planned),
            None => self.overlay.remove(path),
        };
        if !was_file || kind(self) != Ok(EntryKind::File) {
            self.forget_layout();
        }
        previous
    }

    /// Moves the plan into a new target with the same root and mounts. This target is left with no plan, and reads the
    /// disk afresh. The new one remembers what was at each planned path, so that a later change to it is noticed.
    pub fn take_plan(&mut self) -> Target {
        let entries = Memo::default();
        for path in self.overlay.keys() {
            let _ = entries.get(path, || self.entry_before_plan(path));
        }
        self.clear_memos();
        Target {
            root: self.root.clone(),
            mounts: self.mounts.clone(),
            overlay: std::mem::take(&mut self.overlay),
            replaced_links: std::mem::take(&mut self.replaced_links),
            entries,
            listings: Memo::default(),
            dirs: Default::default(),
            spellings: Memo::default(),
            noexec_dirs: Memo::default(),
            layout_revision: self.layout_revision,
            spill: self.spill.clone(),
            launch: self.launch.clone(),
            unread: self.unread().into(),
            open_files: self.open_files.clone(),
        }
    }

    /// Whether a path lies in a directory that is planned where the disk has a link.
    pub fn is_in_replaced_link(&self, path: &Name) -> bool {
        self.replaced_links
            .iter()
            .any(|link| path != link && path.is_under(link))
    }

    /// What a copy of the directory at `path` would be made from. `None` for a new directory that copies no other.
    pub fn dir_origin(&self, path: &Name) -> Option<DirOrigin> {
        match self.overlay.get(path) {
            None => Some(DirOrigin {
                path: path.clone(),
                added_mode: 0,
            }),
            Some(Planned::CopiedDir(origin)) => Some(origin.clone()),
            Some(_) => None,
        }
    }

    pub fn planned_at(&self, path: &Name) -> Option<&Planned> {
        self.overlay.get(path)
    }

    /// Everything planned, each directory before what it holds.
    pub fn planned(&self) -> impl Iterator<Item = (&Name, &Planned)> {
        self.overlay.iter()
    }

    /// What is planned directly in `dir`, by name. A removal has no kind.
    pub(super) fn planned_in(&self, dir: &Name) -> Vec<(Name, Option<EntryKind>)> {
        let prefix = if *dir == "/" {
            dir.clone()
        } else {
            Name::concat(&[dir, b"/"])
        };
        let below = self
            .overlay
            .range::<Name, _>(&prefix..)
            .take_while(|(path, _)| path.starts_with(&prefix));
        let direct = below.filter(|(path, _)| !path[prefix.len()..].contains(&b'/'));
        direct
            .map(|(path, planned)| (path.leaf(), planned.entry().ok().map(|entry| entry.kind())))
            .collect()
    }
}
