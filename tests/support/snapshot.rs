//! The state of a directory at one moment, to compare with its state at another.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Everything under a directory, by relative path. Two are equal only if the directories' own modes
/// are equal too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    top: Entry,
    entries: BTreeMap<PathBuf, Entry>,
}

/// A path's type and mode, with a file's bytes or a link's target.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub mode: u32,
    pub content: Vec<u8>,
}

pub fn snapshot(dir: &Path) -> Snapshot {
    let mut entries = BTreeMap::new();
    for found in walkdir::WalkDir::new(dir).min_depth(1) {
        let path = found.unwrap().into_path();
        entries.insert(path.strip_prefix(dir).unwrap().to_owned(), Entry::of(&path));
    }
    Snapshot {
        top: Entry::of(dir),
        entries,
    }
}

impl Snapshot {
    /// The paths that were added, removed or changed, each with a leading slash. The directory
    /// itself is `/`.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let mut changed: Vec<_> = before
            .keys()
            .chain(self.keys())
            .filter(|path| before.get(*path) != self.get(*path))
            .map(|path| format!("/{}", path.display()))
            .chain((self.top != before.top).then(|| "/".to_owned()))
            .collect();
        changed.sort();
        changed.dedup();
        changed
    }
}

impl Deref for Snapshot {
    type Target = BTreeMap<PathBuf, Entry>;
    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl Entry {
    fn of(path: &Path) -> Self {
        let metadata = path.symlink_metadata().unwrap();
        let content = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) if metadata.is_file() => std::fs::read(path).unwrap(),
            Err(_) => Vec::new(),
        };
        Self {
            mode: metadata.mode(),
            content,
        }
    }
}

/// A hash stands for the content, which would fill the screen.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hash = xxhash_rust::xxh3::xxh3_64(&self.content);
        write!(
            f,
            "{:o}, {} bytes, {hash:016x}",
            self.mode,
            self.content.len()
        )
    }
}
