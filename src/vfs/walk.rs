//! Walks a directory tree of the target, planned changes included.
//!
//! The walk is breadth-first, and visits each directory's entries in name order. It enters every
//! subdirectory unless told to skip it, and follows no symlink.

use std::collections::VecDeque;
use std::io;

use super::{DirListing, EntryKind, Target};
use crate::model::Name;

pub struct DirWalk<'a> {
    target: &'a Target,
    /// The directories still to be listed, with the depth of their entries.
    queue: VecDeque<(Name, usize)>,
    dir: Name,
    depth: usize,
    /// The entries of `dir`, and how many of them have been visited.
    entries: DirListing,
    visited: usize,
    /// The subdirectory that was visited last. It joins the queue unless it is skipped.
    subdir: Option<(Name, usize)>,
    entries_left: usize,
    error: Option<(Name, io::Error)>,
}

pub struct WalkEntry {
    pub dir: Name,
    pub name: Name,
    pub kind: EntryKind,
    /// 0 for the entries of the top directory.
    pub depth: usize,
}

impl WalkEntry {
    pub fn path(&self) -> Name {
        self.dir.join(&self.name)
    }
}

impl Target {
    /// Walks everything below the real directory `top`.
    pub fn walk(&self, top: &Name) -> DirWalk<'_> {
        DirWalk {
            target: self,
            queue: VecDeque::from([(top.clone(), 0)]),
            dir: top.clone(),
            depth: 0,
            entries: DirListing::default(),
            visited: 0,
            subdir: None,
            entries_left: usize::MAX,
            error: None,
        }
    }
}

impl DirWalk<'_> {
    /// Lists no further directory once `max_entries` entries have been listed.
    pub fn with_limit(mut self, max_entries: usize) -> Self {
        self.entries_left = max_entries;
        self
    }

    /// Does not enter the directory that `next` has just returned.
    pub fn skip_dir(&mut self) {
        self.subdir = None;
    }

    /// Also walks the real directory `dir`, such as a symlink's target, at the given depth.
    pub fn add_dir(&mut self, dir: Name, depth: usize) {
        self.queue.push_back((dir, depth));
    }

    /// Ends the walk. The error is for the first directory that could not be listed, if any.
    pub fn finish(self) -> Result<(), (Name, io::Error)> {
        self.error.map_or(Ok(()), Err)
    }
}

impl Iterator for DirWalk<'_> {
    type Item = WalkEntry;

    fn next(&mut self) -> Option<WalkEntry> {
        self.queue.extend(self.subdir.take());
        while self.visited == self.entries.len() {
            if self.entries_left == 0 {
                return None;
            }
            (self.dir, self.depth) = self.queue.pop_front()?;
            self.entries = self.target.list(&self.dir).unwrap_or_else(|error| {
                self.error.get_or_insert((self.dir.clone(), error));
                DirListing::default()
            });
            self.visited = 0;
            self.entries_left = self.entries_left.saturating_sub(self.entries.len());
        }
        let (name, kind) = self.entries[self.visited].clone();
        self.visited += 1;
        let entry = WalkEntry {
            dir: self.dir.clone(),
            name,
            kind,
            depth: self.depth,
        };
        if kind == EntryKind::Dir {
            self.subdir = Some((entry.path(), self.depth + 1));
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree() -> (tempfile::TempDir, Target) {
        let root = tempfile::tempdir().unwrap();
        for dir in ["a/deep", "b/skipped"] {
            std::fs::create_dir_all(root.path().join(dir)).unwrap();
        }
        std::os::unix::fs::symlink("a", root.path().join("link")).unwrap();
        let target = Target::new(root.path()).unwrap();
        (root, target)
    }

    #[test]
    fn goes_level_by_level_and_follows_no_symlink() {
        let (_root, target) = tree();
        let mut walk = target.walk(&"/".into());
        let mut seen = Vec::new();
        while let Some(entry) = walk.next() {
            if entry.name == "b" {
                walk.skip_dir();
            }
            seen.push(format!("{} {}", entry.depth, entry.path()));
        }
        assert_eq!(seen, ["0 /a", "0 /b", "0 /link", "1 /a/deep"]);
        assert!(walk.finish().is_ok());
    }

    #[test]
    fn a_limit_lets_the_current_directory_finish() {
        let (_root, target) = tree();
        assert_eq!(target.walk(&"/".into()).with_limit(1).count(), 3);
    }

    #[test]
    fn an_unlistable_directory_is_reported_at_the_end() {
        let (_root, target) = tree();
        let mut walk = target.walk(&"/missing".into());
        assert!(walk.next().is_none());
        assert_eq!(walk.finish().unwrap_err().0, "/missing");
    }
}
