//! Reads the contents of the target's files, as they will be after the *plan*: the changes that a
//! repair has prepared but not yet written. A file can be opened, peeked at or read whole.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};

use super::{Case, FileHead, Planned, Rewritten, Source, Target, disk};
use crate::model::{FileRef, Name, Unreadable};

impl Target {
    pub fn same_content(&self, a: &FileRef, b: &FileRef) -> bool {
        if a.id == b.id {
            return true;
        }
        let hash = |file| self.open(file).ok()?.fingerprint().ok();
        a.id.len == b.id.len && hash(a).is_some_and(|first| hash(b) == Some(first))
    }

    pub fn open(&self, file: &FileRef) -> io::Result<Arc<dyn Source>> {
        match self.overlay.get(&file.path) {
            Some(Planned::File {
                origin,
                rewrite,
                id,
                ..
            }) if *id == file.id => {
                let old = match origin {
                    Some(origin) => self.open_before_plan(origin)?,
                    None => Arc::new(Vec::new()),
                };
                let rewrite = rewrite.clone();
                Ok(Arc::new(Rewritten { old, rewrite }))
            }
            _ => self.open_before_plan(file),
        }
    }

    pub fn open_before_plan(&self, file: &FileRef) -> io::Result<Arc<dyn Source>> {
        let (store, inner) = self.store_of(&file.path);
        store.open(inner, file.id.len)
    }

    /// The first bytes of the regular file at a real path, padded with zeros.
    pub fn peek(&self, path: &Name) -> io::Result<FileHead> {
        let mut buffer = [0; size_of::<FileHead>()];
        if self.overlay.contains_key(path) {
            let file = self.file(path, Case::Exact);
            let source = self.open(&file.ok_or(io::ErrorKind::NotFound)?)?;
            let head = source.head(buffer.len() as u64)?;
            buffer[..head.len()].copy_from_slice(&head);
        } else {
            let (store, inner) = self.store_of(path);
            store.peek(inner, &mut buffer)?;
        }
        Ok(buffer)
    }

    /// Returns a function that does [`Self::peek`] for a file name in the real directory `dir`.
    /// It uses `openat`, since resolving each whole path would make `check` a tenth slower.
    pub fn peeker<'a>(&'a self, dir: &'a Name) -> impl Fn(&Name) -> io::Result<FileHead> + 'a {
        let open_dir = LazyLock::new(|| {
            if !self.overlay.is_empty() {
                return None;
            }
            std::fs::File::open(self.local_path(dir)?).ok()
        });
        move |leaf| match &*open_dir {
            Some(open_dir) => disk::peek_in(open_dir, leaf),
            None => self.peek(&dir.join(leaf)),
        }
    }

    /// Reads a file that the verdict depends on, such as an `Info.plist`. If it exists but is
    /// unreadable or larger than `max_size` bytes, it is recorded in [`Self::unread`].
    pub fn read_small(&self, path: &Name, max_size: u64) -> Option<Vec<u8>> {
        let file = self.file(path, Case::Ignore)?;
        let read = self.read_whole(&file, max_size);
        read.map_err(|why| self.record_unread(&file.path, why)).ok()
    }

    /// Like [`Self::read_small`], but records no failure.
    pub fn read_if_small(&self, path: &Name, max_size: u64) -> Option<Vec<u8>> {
        let file = self.file(path, Case::Ignore)?;
        self.read_whole(&file, max_size).ok()
    }

    fn read_whole(&self, file: &FileRef, max_size: u64) -> Result<Vec<u8>, Unreadable> {
        if file.id.len > max_size {
            let why = format!("it has over {max_size} bytes");
            return Err(Unreadable::TooLarge(why));
        }
        Ok(self.open(file)?.head(max_size)?)
    }

    pub fn record_unread(&self, path: &Name, why: Unreadable) {
        let mut unread = self.unread.lock().expect("no panic under the lock");
        unread.insert(path.clone(), why);
    }

    /// The files that were needed but could not be read. They make the verdict `unknown`.
    pub fn unread(&self) -> BTreeMap<Name, Unreadable> {
        self.unread.lock().expect("no panic under the lock").clone()
    }
}
