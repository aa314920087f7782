//! The mount table, which says which [`FileStore`] (a local directory or an archive) has each path
//! of the target. An archive is mounted at its own path: `/a.whl/pkg/_core.so` is a member of one.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;

use super::archive::SizeBudget;
use super::open_files::Reopened;
use super::{Archive, FileStore, Target, Unpacking};
use crate::model::{FileRef, Name};

impl Target {
    pub fn mount_archive(&mut self, file: &FileRef, unpacking: Unpacking) -> io::Result<()> {
        // A file on disk is reopened on demand, since there may be too many to keep open.
        let source = match self.local_path(&file.path) {
            Some(path) if !self.overlay.contains_key(&file.path) => Arc::new(Reopened {
                path,
                id: file.id,
                open_files: self.open_files.clone(),
            }),
            _ => self.spill.make_seekable(self.open(file)?)?,
        };
        // A nested archive shares the size limit of the outermost one.
        let mut enclosing = file.path.ancestors().filter(|dir| *dir != "/");
        let budget = match enclosing.find_map(|dir| self.mounted(&dir)) {
            Some(outer) => outer.size_budget(),
            None => SizeBudget::for_archive(file.id.len),
        };
        let archive = Archive::open(source, unpacking, self.spill.clone(), budget)?;
        self.mount(file.path.clone(), Arc::new(archive));
        Ok(())
    }

    /// Shows the archive at `path` as a file again.
    pub fn unmount(&mut self, path: &Name) {
        self.mounts.retain(|(at, _)| at != path);
        self.clear_caches();
    }

    /// The archive that is mounted at `path`.
    pub fn mounted(&self, path: &Name) -> Option<Arc<Archive>> {
        let (_, store) = self.mounts.iter().find(|(at, _)| at == path)?;
        let store: Arc<dyn std::any::Any + Send + Sync> = store.clone();
        store.downcast().ok()
    }

    pub(super) fn mount(&mut self, at: Name, store: Arc<dyn FileStore>) {
        self.clear_caches();
        self.mounts.push((at, store));
        self.mounts.sort_by_key(|(at, _)| Reverse(at.len()));
    }

    /// The store that contains `path`, and the path within that store.
    pub(super) fn store_of<'a>(&self, path: &'a Name) -> (&dyn FileStore, &'a [u8]) {
        let mut mounts = self.mounts.iter();
        let innermost = mounts.find_map(|(at, store)| Some((&**store, path.after(at)?)));
        let (_, root) = self.mounts.last().expect("the root is mounted");
        innermost.unwrap_or((&**root, path))
    }
}
