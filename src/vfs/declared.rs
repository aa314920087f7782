//! A [`FileStore`] that has only the files that it is given, each read from some local file. It
//! shows a build action its declared inputs and nothing else, without copying them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::store::fresh_id;
use super::{Disk, Entry, EntryKind, FileStore, Source, Target};
use crate::model::Name;

/// What is to be at a path.
pub enum Declared {
    /// The content of this local file or directory, whose symlinks are followed.
    Content(Name),
    /// A symlink to this path within the store.
    Link(Name),
}

struct DeclaredFiles {
    /// By path within the store: its entry and, for a file, the local path of its content.
    entries: BTreeMap<Name, (Entry, Name)>,
    disk: Disk,
}

impl Target {
    /// Replaces the contents of the real directory `top` with `files`, whose paths are relative to
    /// it. Fails, with the local path, if some content cannot be read.
    pub fn mount_declared(
        &mut self,
        top: &Name,
        files: impl IntoIterator<Item = (Name, Declared)>,
    ) -> Result<(), (Name, io::Error)> {
        let mut store = DeclaredFiles {
            entries: BTreeMap::from([(Name::default(), (Entry::Dir, Name::default()))]),
            disk: Disk { top: "/".into() },
        };
        for (path, declared) in files {
            let path = Name::from("/").join(path).normalized();
            match declared {
                Declared::Link(to) => store.add(path, Entry::Link(top.join(to)), Name::default()),
                Declared::Content(local) => {
                    let added = store.add_content(&path, &local);
                    added.map_err(|error| (local, error))?
                }
            }
        }
        self.mount(top.clone(), Arc::new(store));
        Ok(())
    }
}

impl DeclaredFiles {
    fn add(&mut self, path: Name, entry: Entry, local: Name) {
        for dir in path.ancestors().take_while(|dir| *dir != "/") {
            self.entries.insert(dir, (Entry::Dir, Name::default()));
        }
        self.entries.insert(path, (entry, local));
    }

    fn add_content(&mut self, path: &Name, local: &Name) -> io::Result<()> {
        for found in walkdir::WalkDir::new(local.as_path()).follow_links(true) {
            let found = found?;
            let real = Name::from_os(found.path().canonicalize()?);
            // Two paths with the same content are two files, as they are after packaging.
            if let Entry::File { id, mode } = self.disk.entry(&real)? {
                let (id, path) = (
                    fresh_id(id.len),
                    Name::from_os(found.path()).moved(local, path),
                );
                self.add(path, Entry::File { id, mode }, real);
            }
        }
        Ok(())
    }

    fn get(&self, path: &[u8]) -> io::Result<&(Entry, Name)> {
        let found = self.entries.get(&Name::new(path));
        found.ok_or(io::ErrorKind::NotFound.into())
    }
}

impl FileStore for DeclaredFiles {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        Ok(self.get(path)?.0.clone())
    }

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Name, EntryKind)>> {
        self.get(dir)?;
        let prefix = Name::concat(&[dir, b"/"]);
        let below = self.entries.range(prefix.clone()..);
        let below =
            below.map_while(|(path, (entry, _))| Some((path.strip_prefix(&*prefix)?, entry)));
        let children = below.filter(|(name, _)| !name.contains(&b'/'));
        Ok(Vec::from_iter(
            children.map(|(name, entry)| (Name::new(name), entry.kind())),
        ))
    }

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>> {
        self.disk.open(&self.get(path)?.1, len)
    }

    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
        self.disk.peek(&self.get(path)?.1, buffer)
    }
}
