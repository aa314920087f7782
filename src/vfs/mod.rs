//! The virtual file system through which all files are read. Nothing here writes.
//!
//! A [`Target`] is the file system of the machine whose loader is simulated. It has three layers:
//!
//! 1. The root: this machine's `/`, a `--root` directory, or a container image.
//! 2. Mounts: archives shown as directories, local directories outside the root, and the declared
//!    inputs of a Bazel action.
//! 3. The overlay: planned changes, which readers see as if they were already on disk.
//!
//! A *real path* is absolute and contains no symlink, `.` or `..`. A *local path* is a path on the
//! machine that runs dyldoc. Lookups and listings are cached for the life of the `Target`.
//!
//! This file says what is at a path and lists directories. `lookup` resolves symlinks, `read` opens
//! files, and `mounts` and `overlay` change the layers.

mod archive;
mod declared;
mod dir_index;
mod disk;
mod local_paths;
mod lookup;
mod memo;
mod mounts;
mod open_files;
mod overlay;
mod permissions;
mod read;
mod rewrite;
mod source;
mod store;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use archive::Spill;
pub use archive::image::{ContainerConfig, is_image};
pub use archive::{Archive, Unpacking, can_be_opened, decompressed, identify_archive};
pub use declared::Declared;
pub use dir_index::DirIndex;
use disk::Disk;
pub use disk::{READ_FLAGS, entry_at, file_id, is_temporary};
use lookup::LayoutCache;
pub use lookup::{Case, LookupError, Resolved};
pub use memo::Memo;
use open_files::OpenFiles;
pub use overlay::{DirOrigin, Planned};
pub use permissions::Access;
use permissions::Permissions;
pub use rewrite::{Excerpt, Piece, Rewrite, Rewritten};
pub use source::{FileSource, Prefetched, Reader, Source};
use store::FileStore;
pub use store::{Entry, EntryKind};

use crate::model::{Name, Unreadable};

/// A file's first bytes, padded with zeros. This is just enough to include tar's `ustar` magic.
pub type FileHead = [u8; 262];

type DirListing = Arc<[(Name, EntryKind)]>;

#[derive(Default)]
pub struct Target {
    /// The local path of the target's `/`, or of its container image.
    root: Name,
    /// Each store with its mount point. The longest mount point comes first, so `/` is last.
    mounts: Vec<(Name, Arc<dyn FileStore>)>,
    overlay: BTreeMap<Name, Planned>,
    /// Symlinks that the plan replaces with directories. The disk's files behind them are hidden.
    replaced_links: BTreeSet<Name>,
    entries: Memo<Name, Result<Entry, LookupError>>,
    listings: Memo<Name, Result<DirListing, Arc<io::Error>>>,
    layout: LayoutCache,
    layout_revision: u64,
    noexec_dirs: Memo<Name, bool>,
    open_files: Arc<OpenFiles>,
    /// The temporary file for decompressed archive members and large planned files.
    spill: Arc<Spill>,
    /// Set only for a container image.
    container: Option<ContainerConfig>,
    /// Files that were needed but could not be read.
    unread: Mutex<BTreeMap<Name, Unreadable>>,
}

impl Target {
    /// A target whose `/` is the local directory `root`.
    pub fn new(root: &Path) -> io::Result<Self> {
        let root = Name::from_os(root.join(".").canonicalize()?);
        Ok(Self::with_root(root.clone(), Arc::new(Disk { top: root })))
    }

    fn with_root(root: Name, store: Arc<dyn FileStore>) -> Self {
        Self {
            mounts: vec![("/".into(), store)],
            root,
            ..Self::default()
        }
    }

    /// The container image's process settings. `None` if the root is a directory.
    pub fn container(&self) -> Option<&ContainerConfig> {
        self.container.as_ref()
    }

    pub fn is_container_image(&self) -> bool {
        self.container().is_some()
    }

    /// The container image's `WORKDIR`, or else `/`.
    pub fn working_dir(&self) -> Name {
        let dir = self.container().and_then(|c| c.working_dir.as_deref());
        let dir = dir.unwrap_or_default().trim_start_matches('/');
        Name::from("/").join(dir).normalized()
    }

    /// How to spell a real path in a suggested command: as the local path or, for a file of a
    /// container image, as a Dockerfile would. `None` inside a mounted archive.
    pub fn path_in_commands(&self, path: &Name) -> Option<Name> {
        if let Some(local) = self.local_path(path) {
            return Some(Name::from_os(local));
        }
        let mut mount_points = self.mounts.iter().map(|(at, _)| at);
        let is_in_mount = mount_points.any(|at| *at != "/" && path.is_under(at));
        (self.is_container_image() && !is_in_mount).then(|| path.clone())
    }

    pub fn is_this_machine(&self) -> bool {
        self.root == "/"
    }

    /// The local directory that is the target's `/`.
    pub fn root(&self) -> &Name {
        &self.root
    }

    fn clear_caches(&mut self) {
        self.entries.clear();
        self.listings.clear();
        self.forget_layout();
    }

    /// A counter that changes whenever a path may have appeared or disappeared.
    pub fn layout_revision(&self) -> u64 {
        self.layout_revision
    }

    fn forget_layout(&mut self) {
        self.layout_revision += 1;
        self.layout = LayoutCache::default();
    }

    /// Like `lstat`: what is at `path`. Its parent must be a real path.
    pub fn entry(&self, path: &Name) -> Result<Entry, LookupError> {
        match self.overlay.get(path) {
            Some(planned) => planned.entry(),
            None => self.entry_before_plan(path),
        }
    }

    /// [`Self::entry`], ignoring planned changes.
    pub fn entry_before_plan(&self, path: &Name) -> Result<Entry, LookupError> {
        if self.is_in_replaced_link(path) {
            return Err(LookupError::Absent);
        }
        self.entries.get(path, || {
            let (store, inner) = self.store_of(path);
            let mut mount_points = self.mounts.iter().map(|(at, _)| at);
            match store.entry(inner) {
                // The directories above a mount point exist even if the root has none.
                Err(_) if mount_points.any(|at| at != path && at.is_under(path)) => Ok(Entry::Dir),
                found => Ok(found?),
            }
        })
    }

    /// The contents of a real directory, sorted by name.
    pub fn list(&self, dir: &Name) -> io::Result<DirListing> {
        if matches!(self.overlay.get(dir), Some(Planned::Removed)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let is_hidden = self.replaced_links.contains(dir) || self.is_in_replaced_link(dir);
        let old = match self.list_before_plan(dir) {
            _ if is_hidden => DirListing::default(),
            Err(_) if self.overlay.contains_key(dir) => DirListing::default(),
            listed => listed.map_err(|error| io::Error::new(error.kind(), error))?,
        };
        let planned = self.planned_in(dir);
        if planned.is_empty() {
            return Ok(old);
        }
        let mut merged = BTreeMap::from_iter(old.iter().cloned());
        for (name, kind) in planned {
            match kind {
                Some(kind) => merged.insert(name, kind),
                None => merged.remove(&name),
            };
        }
        Ok(merged.into_iter().collect())
    }

    /// The paths of the entries of `dir`, which may contain symlinks. Empty if it cannot be listed.
    pub fn paths_in(&self, dir: &Name) -> Vec<Name> {
        let entries = self.dir(dir).and_then(|real| self.list(&real).ok());
        let entries = entries.unwrap_or_default();
        entries.iter().map(|(name, _)| dir.join(name)).collect()
    }

    /// [`Self::paths_in`], for names that start with `prefix`, and ignoring planned changes.
    pub fn paths_starting_with(&self, dir: &Name, prefix: &[u8]) -> Vec<Name> {
        let entries = self.dir(dir).and_then(|it| self.list_before_plan(&it).ok());
        let entries = entries.unwrap_or_default();
        let from = entries.partition_point(|(name, _)| **name < *prefix);
        let names = entries[from..].iter().map(|(name, _)| name);
        let matching = names.take_while(|name| name.starts_with(prefix));
        matching.map(|name| dir.join(name)).collect()
    }

    /// The entries of a real directory, sorted by name, ignoring planned changes.
    fn list_before_plan(&self, dir: &Name) -> Result<DirListing, Arc<io::Error>> {
        self.listings.get(dir, || {
            let (store, inner) = self.store_of(dir);
            let mut entries = store.list(inner).map_err(Arc::new)?;
            entries.sort_unstable();
            Ok(entries.into())
        })
    }

    /// The directories that `mkdir -p path` would create, outermost first.
    pub fn missing_dirs(&self, path: &Name) -> Vec<Name> {
        let dirs = path.self_and_ancestors();
        let mut missing: Vec<Name> = dirs.take_while(|dir| self.entry(dir).is_err()).collect();
        missing.reverse();
        missing
    }

    /// Stores new content for a planned file: in memory or, past a limit, in a temporary file.
    pub fn hold(&self, bytes: &[u8]) -> io::Result<Piece> {
        self.spill.hold(bytes)
    }

    /// Whether `path` is a local file outside the root, mounted by [`Self::import_local_path`].
    pub fn is_outside_root(&self, path: &Name) -> bool {
        self.local_path(path)
            .is_some_and(|local| !local.starts_with(self.root.as_path()))
    }

    /// The local path for a real path of the target. `None` inside an archive.
    pub fn local_path(&self, path: &Name) -> Option<PathBuf> {
        let (store, inner) = self.store_of(path);
        store.local_path(inner)
    }

    /// Whether the real directory `dir` is on a volume that is mounted `noexec`.
    pub fn forbids_execution(&self, dir: &Name) -> bool {
        let is_noexec = || self.local_path(dir).is_some_and(|it| disk::is_noexec(&it));
        self.noexec_dirs.get(dir, is_noexec)
    }

    /// Whether the file has Linux file capabilities (see `setcap`).
    pub fn has_capabilities(&self, path: &Name) -> bool {
        let (store, inner) = self.store_of(path);
        store.has_capabilities(inner)
    }

    /// The value of a macOS extended attribute.
    pub fn attribute(&self, path: &Name, name: &str) -> Option<Vec<u8>> {
        // Linux keeps macOS attributes in the `user` namespace.
        let is_linux = cfg!(target_os = "linux");
        let prefix = if is_linux { "user." } else { "" };
        xattr::get(self.local_path(path)?, format!("{prefix}{name}")).ok()?
    }
}
