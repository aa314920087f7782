//! The one door to files. A target is the machine whose loader is simulated: this one or a `--root`, with archives
//! mounted as directories and an overlay of planned changes on top. Nothing here writes.

mod archive;
mod dir_index;
mod disk;
mod lookup;
mod memo;
mod open_files;
mod overlay;
mod permissions;
mod rewrite;
mod small_files;
mod source;
mod tree;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

pub use archive::image::{Launch, is_image};
use archive::{Allowance, Spill};
pub use archive::{Archive, Unpacking, can_be_opened, decompressed, identify_archive};
pub use dir_index::DirIndex;
use disk::Disk;
pub use disk::{READING, entry_at, file_id, is_temporary};
use foldhash::HashMap;
pub use lookup::{Case, LookupError, Resolved};
pub use memo::Memo;
use open_files::{OpenFiles, Reopened};
pub use overlay::{DirOrigin, Planned};
pub use permissions::Access;
use permissions::Permissions;
pub use rewrite::{Excerpt, Piece, Rewrite, Rewritten};
pub use source::{FileSource, Prefetched, Reader, Source};
use tree::Tree;
pub use tree::{Entry, EntryKind};

use crate::model::{FileRef, Name, Unreadable};

/// A file's first bytes, padded with zeros. They reach as far as the mark of a tar file.
pub type Start = [u8; 262];

type Listing = Arc<[(Name, EntryKind)]>;

pub struct Target {
    /// The real path, on this machine, of the target's `/`, or of its image.
    root: Name,
    /// By the path at which each appears, longest first, so that `/` is last.
    mounts: Vec<(Name, Arc<dyn Tree>)>,
    overlay: BTreeMap<Name, Planned>,
    /// The links in whose places directories are planned. What the disk shows through them is no part of those.
    replaced_links: BTreeSet<Name>,
    entries: Memo<Name, Result<Entry, LookupError>>,
    listings: Memo<Name, Result<Listing, Arc<io::Error>>>,
    /// One for each [`Case`].
    dirs: [Memo<Name, Result<Resolved, LookupError>>; 2],
    /// For each directory, its names by their case-folded form.
    spellings: Memo<Name, Arc<HashMap<Name, Name>>>,
    noexec_dirs: Memo<Name, bool>,
    layout_revision: u64,
    open_files: Arc<OpenFiles>,
    spill: Arc<Spill>,
    /// Only a container image has one.
    launch: Option<Launch>,
    unread: Mutex<BTreeMap<Name, Unreadable>>,
}

impl Target {
    /// The machine whose `/` is the directory `root` of this one.
    pub fn new(root: &Path) -> io::Result<Self> {
        let root = Name::from_os(root.join(".").canonicalize()?);
        Ok(Self::of_tree(root.clone(), Arc::new(Disk { top: root })))
    }

    fn of_tree(root: Name, tree: Arc<dyn Tree>) -> Self {
        Self {
            mounts: vec![("/".into(), tree)],
            root,
            overlay: BTreeMap::new(),
            replaced_links: BTreeSet::new(),
            entries: Memo::default(),
            listings: Memo::default(),
            dirs: Default::default(),
            spellings: Memo::default(),
            noexec_dirs: Memo::default(),
            layout_revision: 0,
            open_files: Arc::default(),
            spill: Arc::default(),
            launch: None,
            unread: Mutex::default(),
        }
    }

    /// How the container image that is the root starts a process. `None` if the root is a directory.
    pub fn launch(&self) -> Option<&Launch> {
        self.launch.as_ref()
    }

    pub fn is_container_image(&self) -> bool {
        self.launch().is_some()
    }

    /// The directory in which an image starts a process.
    pub fn working_dir(&self) -> Name {
        let dir = self
            .launch()
            .and_then(|launch| launch.working_dir.as_deref());
        Name::from("/")
            .join(dir.unwrap_or_default().trim_start_matches('/'))
            .normalized()
    }

    /// How a command names a real path: as this machine does, or in an image as a line of its Dockerfile would.
    pub fn path_in_commands(&self, path: &Name) -> Option<Name> {
        let is_images = self.launch.is_some()
            && self
                .mounts
                .iter()
                .all(|(at, _)| *at == "/" || !path.is_under(at));
        self.local_path(path)
            .map(Name::from_os)
            .or(is_images.then(|| path.clone()))
    }

    pub fn is_this_machine(&self) -> bool {
        self.root == "/"
    }

    /// The directory of this machine that is the target's `/`.
    pub fn root(&self) -> &Name {
        &self.root
    }

    /// The path on the target of a path on this machine, which need not exist.
    ///
    /// Something outside the root joins the target under its own path, with the directories around it that the target
    /// lacks, so that a fresh build can be judged against another machine's libraries. With an image, the
    /// path is one inside it.
    pub fn admit(&mut self, local: &Path) -> io::Result<Name> {
        if self.launch.is_some() {
            return Ok(Name::from_os(self.working_dir().as_path().join(local)));
        }
        let path = Name::from_os(std::path::absolute(local)?);
        if self.is_this_machine() {
            return Ok(path);
        }
        // Links are followed here only as far as the root; from there on they mean what they do on the target.
        let real = |path: &Name| path.as_path().canonicalize().map(Name::from_os).ok();
        let routes: Vec<Name> = std::iter::once(path.clone())
            .chain(path.ancestors())
            .collect();
        let through = |step: &Name| Some(Name::concat(&[&real(step)?, path.after(step)?]));
        let entered = routes
            .iter()
            .rev()
            .filter(|step| real(step).is_some_and(|real| real.is_under(&self.root)));
        let stays_inside =
            |inner: &Name| Name::concat(&[b"/\0/", inner]).normalized().is_under("/\0");
        let inner = entered
            .filter_map(through)
            .filter_map(|real| real.after(&self.root).map(Name::new));
        if let Some(inner) = { inner }.find(stays_inside) {
            return Ok(if inner.is_empty() { "/".into() } else { inner });
        }
        let outside = routes
            .iter()
            .find_map(through)
            .unwrap_or(path.clone())
            .normalized();
        if self
            .local_path(&outside)
            .is_some_and(|local| local == outside.as_path())
        {
            return Ok(outside);
        }
        // A top directory such as /opt stays the target's own, or this machine's Homebrew would come in with it.
        let mut steps: Vec<Name> = outside
            .ancestors()
            .filter(|step| step.components().count() > 1)
            .collect();
        steps.reverse();
        steps.push(outside.clone());
        let lacking = steps
            .into_iter()
            .find(|step| self.lookup(step, Case::Exact).is_err());
        let top = lacking.ok_or_else(|| {
            io::Error::other("it lies outside --root, which has its own file of that name")
        })?;
        self.mount(top.clone(), Arc::new(Disk { top }));
        Ok(outside)
    }

    /// Shows an archive as a directory at its own path.
    pub fn mount_archive(&mut self, file: &FileRef, unpacking: Unpacking) -> io::Result<()> {
        let on_disk = self
            .local_path(&file.path)
            .filter(|_| !self.overlay.contains_key(&file.path));
        let source = match on_disk {
            Some(path) => Arc::new(Reopened {
                path,
                id: file.id,
                open_files: self.open_files.clone(),
            }),
            None => self.spill.settle(self.open(file)?)?,
        };
        let around = file
            .path
            .ancestors()
            .filter(|dir| *dir != "/")
            .find_map(|dir| self.mounted(&dir));
        let allowance = around.map_or_else(
            || Allowance::for_archive(file.id.len),
            |(outer, _)| outer.allowance(),
        );
        let archive = Archive::open(source, unpacking, self.spill.clone(), allowance)?;
        self.mount(file.path.clone(), Arc::new(archive));
        Ok(())
    }

    /// Shows the archive at `path` as a file again.
    pub fn unmount(&mut self, path: &Name) {
        self.mounts.retain(|(at, _)| at != path);
        self.clear_memos();
    }

    /// The archive that is mounted at `path`, and its bytes.
    pub fn mounted(&self, path: &Name) -> Option<(Arc<Archive>, Arc<dyn Source>)> {
        let (_, tree) = self.mounts.iter().find(|(at, _)| at == path)?;
        let archive: Arc<Archive> = (tree.clone() as Arc<dyn std::any::Any + Send + Sync>)
            .downcast()
            .ok()?;
        Some((archive.clone(), archive.source()))
    }

    fn mount(&mut self, at: Name, tree: Arc<dyn Tree>) {
        self.clear_memos();
        self.mounts.push((at, tree));
        self.mounts
            .sort_by_key(|(at, _)| std::cmp::Reverse(at.len()));
    }

    fn clear_memos(&mut self) {
        self.entries.clear();
        self.listings.clear();
        self.forget_layout();
    }

    /// It changes whenever a path may have come to be, or have gone.
    pub fn layout_revision(&self) -> u64 {
        self.layout_revision
    }

    fn forget_layout(&mut self) {
        self.layout_revision += 1;
        self.dirs.iter_mut().for_each(Memo::clear);
        self.spellings.clear();
    }

    fn tree_of<'a>(&self, path: &'a Name) -> (&dyn Tree, &'a [u8]) {
        let inside = self
            .mounts
            .iter()
            .find_map(|(at, tree)| Some((&**tree, path.after(at)?)));
        inside.unwrap_or_else(|| (&*self.mounts[self.mounts.len() - 1].1, path))
    }

    /// What is at a path whose directory is real. A last link is not followed.
    pub fn entry(&self, path: &Name) -> Result<Entry, LookupError> {
        self.overlay
            .get(path)
            .map_or_else(|| self.entry_before_plan(path), Planned::entry)
    }

    pub fn entry_before_plan(&self, path: &Name) -> Result<Entry, LookupError> {
        if self.is_in_replaced_link(path) {
            return Err(LookupError::Absent);
        }
        self.entries.get(path, || {
            let (tree, inner) = self.tree_of(path);
            match tree.entry(inner) {
                Err(_)
                    if self
                        .mounts
                        .iter()
                        .any(|(at, _)| at != path && at.is_under(path)) =>
                {
                    Ok(Entry::Dir)
                }
                found => Ok(found?),
            }
        })
    }

    /// The contents of a real directory, sorted by name.
    pub fn list(&self, dir: &Name) -> io::Result<Listing> {
        if matches!(self.overlay.get(dir), Some(Planned::Removed)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let is_new = self.replaced_links.contains(dir) || self.is_in_replaced_link(dir);
        let entries = match self.listing(dir) {
            _ if is_new => Listing::default(),
            Err(_) if self.overlay.contains_key(dir) => Listing::default(),
            listed => listed.map_err(|error| io::Error::new(error.kind(), error))?,
        };
        let mut planned = self.planned_in(dir);
        if planned.is_empty() {
            return Ok(entries);
        }
        planned.extend(
            entries
                .iter()
                .map(|(name, kind)| (name.clone(), Some(*kind))),
        );
        // The sort is stable, so a planned entry outlives the one that it replaces.
        planned.sort_by(|a, b| a.0.cmp(&b.0));
        planned.dedup_by(|later, first| later.0 == first.0);
        Ok(planned
            .into_iter()
            .filter_map(|(name, kind)| Some((name, kind?)))
            .collect())
    }

    /// The paths of what a directory holds, which need not be a real one. None if it cannot be listed.
    pub fn paths_in(&self, dir: &Name) -> Vec<Name> {
        let entries = self.dir(dir).and_then(|real| self.list(&real).ok());
        entries
            .unwrap_or_default()
            .iter()
            .map(|(name, _)| dir.join(name))
            .collect()
    }

    /// Those of [`Self::paths_in`] whose names start with `prefix`. The plan is left out of account.
    pub fn paths_starting_with(&self, dir: &Name, prefix: &[u8]) -> Vec<Name> {
        let Some(entries) = self.dir(dir).and_then(|real| self.listing(&real).ok()) else {
            return Vec::new();
        };
        let from = entries.partition_point(|(name, _)| **name < *prefix);
        let names = entries[from..].iter().map(|(name, _)| name);
        names
            .take_while(|name| name.starts_with(prefix))
            .map(|name| dir.join(name))
            .collect()
    }

    /// What a real directory holds before the plan, sorted by name.
    fn listing(&self, dir: &Name) -> Result<Listing, Arc<io::Error>> {
        self.listings.get(dir, || {
            let (tree, inner) = self.tree_of(dir);
            let mut entries = tree.list(inner).map_err(Arc::new)?;
            entries.sort_unstable();
            Ok(entries.into())
        })
    }

    /// The directories that have to be made for `path` to be one, outermost first.
    pub fn missing_dirs(&self, path: &Name) -> Vec<Name> {
        let mut missing: Vec<Name> = path
            .and_ancestors()
            .take_while(|dir| self.entry(dir).is_err())
            .collect();
        missing.reverse();
        missing
    }

    pub fn same_content(&self, a: &FileRef, b: &FileRef) -> bool {
        a.id == b.id
            || a.id.len == b.id.len
                && self
                    .fingerprint(a)
                    .is_some_and(|first| Some(first) == self.fingerprint(b))
    }

    fn fingerprint(&self, file: &FileRef) -> Option<u128> {
        self.open(file).and_then(|source| source.fingerprint()).ok()
    }

    pub fn open(&self, file: &FileRef) -> io::Result<Arc<dyn Source>> {
        match self.overlay.get(&file.path) {
            Some(Planned::File {
                origin,
                rewrite,
                id,
                ..
            }) if *id == file.id => {
                let old = origin
                    .as_ref()
                    .map_or(Ok(Arc::new(Vec::new()) as _), |old| {
                        self.open_before_plan(old)
                    })?;
                Ok(Arc::new(Rewritten {
                    old,
                    rewrite: rewrite.clone(),
                }))
            }
            _ => self.open_before_plan(file),
        }
    }

    pub fn open_before_plan(&self, file: &FileRef) -> io::Result<Arc<dyn Source>> {
        let (tree, inner) = self.tree_of(&file.path);
        tree.open(inner, file.id.len)
    }

    /// New bytes as a piece of a planned file, in memory while there are few of them.
    pub fn hold(&self, bytes: &[u8]) -> io::Result<Piece> {
        self.spill.hold(bytes)
    }

    /// The first bytes of the regular file at a real path, padded with zeros.
    pub fn peek(&self, path: &Name) -> io::Result<Start> {
        let mut start = [0; size_of::<Start>()];
        if self.overlay.contains_key(path) {
            let head = self
                .open(
                    &self
                        .file(path, Case::Exact)
                        .ok_or(io::ErrorKind::NotFound)?,
                )?
                .head(start.len() as u64)?;
            start[..head.len()].copy_from_slice(&head);
        } else {
            let (tree, inner) = self.tree_of(path);
            tree.peek(inner, &mut start)?;
        }
        Ok(start)
    }

    /// [`Self::peek`] for the files of one real directory, by their names. Walking the whole path again for each file
    /// would be a tenth of an audit's time.
    pub fn peeker<'a>(&'a self, dir: &'a Name) -> impl Fn(&Name) -> io::Result<Start> + 'a {
        let opened = LazyLock::new(|| {
            let local = self.local_path(dir).filter(|_| self.overlay.is_empty())?;
            std::fs::File::open(local).ok()
        });
        move |leaf| match &*opened {
            Some(opened) => disk::peek_in(opened, leaf),
            None => self.peek(&dir.join(leaf)),
        }
    }

    /// Whether a path lies outside the root, and was only admitted to the target.
    pub fn is_outside_root(&self, path: &Name) -> bool {
        self.local_path(path)
            .is_some_and(|local| !local.starts_with(self.root.as_path()))
    }

    /// Where this machine keeps a real path of the target. `None` inside an archive.
    pub fn local_path(&self, path: &Name) -> Option<PathBuf> {
        let (tree, inner) = self.tree_of(path);
        tree.local_path(inner)
    }

    /// Whether this machine has a real directory on a volume that is mounted `noexec`.
    pub fn forbids_execution(&self, dir: &Name) -> bool {
        self.noexec_dirs.get(dir, || {
            self.local_path(dir)
                .is_some_and(|local| disk::is_noexec(&local))
        })
    }

    /// Whether Linux grants capabilities to whoever starts the file.
    pub fn has_capabilities(&self, path: &Name) -> bool {
        let (tree, inner) = self.tree_of(path);
        tree.has_capabilities(inner)
    }

    pub fn attribute(&self, path: &Name, name: &str) -> Option<Vec<u8>> {
        // Linux keeps a Mac's attributes in the `user` namespace.
        let prefix = if cfg!(target_os = "linux") {
            "user."
        } else {
            ""
        };
        xattr::get(self.local_path(path)?, format!("{prefix}{name}")).ok()?
    }
}
