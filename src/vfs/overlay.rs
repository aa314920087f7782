//! The overlay: planned changes, which readers of the target see as if they were already on disk.
//! This is how a repair is tested before anything is written. Together the changes are the *plan*.

use super::store::fresh_id;
use super::{Entry, EntryKind, LookupError, Memo, Rewrite, Target};
use crate::model::{FileId, FileRef, Name};

#[derive(Clone, Debug)]
pub enum Planned {
    Dir,
    CopiedDir(DirOrigin),
    Link(Name),
    File {
        /// The file on disk that `rewrite` refers to: the same path for an edit, another for a
        /// copy, and `None` for a new file.
        origin: Option<FileRef>,
        rewrite: Rewrite,
        mode: u32,
        id: FileId,
    },
    /// The file or symlink is removed. Directories are never removed.
    Removed,
}

/// The directory whose mode, ACLs and extended attributes a copied directory gets.
#[derive(Clone, Debug)]
pub struct DirOrigin {
    /// Its real path on disk.
    pub path: Name,
    /// Permission bits to add to the original's.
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
            &Self::File { mode, id, .. } => Ok(Entry::File { id, mode }),
            Self::Removed => Err(LookupError::Absent),
        }
    }
}

impl Target {
    /// Sets the planned change for `path`, or clears it with `None`, and returns the previous one.
    /// The parent of `path` must be a real path.
    pub fn plan(&mut self, path: &Name, planned: Option<Planned>) -> Option<Planned> {
        let was_file = matches!(self.entry(path), Ok(Entry::File { .. }));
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
        // Editing an existing file changes no directory, so the cached lookups stay valid.
        let is_edit = was_file && matches!(self.entry(path), Ok(Entry::File { .. }));
        if !is_edit {
            self.forget_layout();
        }
        previous
    }

    /// Moves the plan into a new target with the same root and mounts, and clears this target's
    /// caches. The new target remembers what was on disk at each planned path, so that the commit
    /// can detect a file that has changed since.
    pub fn take_plan(&mut self) -> Target {
        let entries = Memo::default();
        for path in self.overlay.keys() {
            let _ = entries.get(path, || self.entry_before_plan(path));
        }
        self.clear_caches();
        Target {
            mounts: self.mounts.clone(),
            overlay: std::mem::take(&mut self.overlay),
            replaced_links: std::mem::take(&mut self.replaced_links),
            entries,
            layout_revision: self.layout_revision,
            spill: self.spill.clone(),
            container: self.container.clone(),
            unread: self.unread().into(),
            open_files: self.open_files.clone(),
            root: self.root.clone(),
            ..Self::default()
        }
    }

    /// Whether `path` is below a symlink that the plan replaces with a directory.
    pub fn is_in_replaced_link(&self, path: &Name) -> bool {
        let mut links = self.replaced_links.iter();
        links.any(|link| path != link && path.is_under(link))
    }

    /// The directory on disk that `path` is, or is a planned copy of. `None` for a new directory.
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

    /// All planned changes, each directory before its contents.
    pub fn planned(&self) -> impl Iterator<Item = (&Name, &Planned)> {
        self.overlay.iter()
    }

    /// The planned entries of `dir`, sorted by name. A removed entry has no kind.
    pub(super) fn planned_in(&self, dir: &Name) -> Vec<(Name, Option<EntryKind>)> {
        let prefix = Name::concat(&[dir, if *dir == "/" { b"" } else { b"/" }]);
        self.overlay
            .range::<Name, _>(&prefix..)
            .take_while(|(path, _)| path.starts_with(&prefix))
            .filter(|(path, _)| !path[prefix.len()..].contains(&b'/'))
            .map(|(path, planned)| (path.leaf(), planned.entry().ok().map(|entry| entry.kind())))
            .collect()
    }
}
