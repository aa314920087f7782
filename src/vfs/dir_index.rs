//! An index from file names to the directories of a search path that contain them.
//!
//! With thousands of rpaths, listing each directory once is much faster than looking up every
//! library in every directory.

use foldhash::HashMap;

use super::{Case, Entry, LookupError, Resolved, Target};
use crate::model::Name;

/// Directories are identified by their position in the search path. The index may report a
/// directory that does not contain a name, but never omits one that does.
#[derive(Default)]
pub struct DirIndex {
    /// For each case-folded file name, the directories that contain it.
    dirs_with_name: HashMap<Name, Vec<usize>>,
    /// The directories that could not be listed, and so may contain any name.
    unlisted: Vec<usize>,
    len: usize,
}

impl DirIndex {
    /// Adds the directory at an absolute path. Returns its real path, if it exists.
    pub fn push(&mut self, target: &Target, dir: &Name) -> Option<Name> {
        let found = target.lookup(dir, Case::Ignore);
        if let Ok(Resolved { path, entry, .. }) = &found
            && *entry == Entry::Dir
            && let Ok(entries) = target.list(path)
        {
            // A mount point does not appear in its parent's listing.
            let mount_points = target.mounts.iter().filter_map(|(at, _)| at.inside(path));
            let mounted = mount_points.filter_map(|at| at.components().next().map(Name::new));
            for name in entries.iter().map(|(name, _)| name.clone()).chain(mounted) {
                let dirs = self.dirs_with_name.entry(name.case_folded()).or_default();
                dirs.push(self.len);
            }
            self.len += 1;
            return target.dir(dir);
        }
        match found {
            Err(LookupError::Absent) => self.push_empty(),
            _ => self.push_unlisted(),
        }
        None
    }

    /// Adds a directory that is known to contain nothing.
    pub fn push_empty(&mut self) {
        self.len += 1;
    }

    /// Adds a directory that may contain any name.
    pub fn push_unlisted(&mut self) {
        self.unlisted.push(self.len);
        self.len += 1;
    }

    /// The positions, in order, of the directories in which the relative path `tail` may exist.
    pub fn may_contain(&self, tail: &[u8]) -> Vec<usize> {
        const LONGEST_NAME: usize = 255;
        let first = tail.split(|&byte| byte == b'/').next().unwrap_or_default();
        // No listing has such a name, and an overlong one fails with an error other than "absent".
        if matches!(first, b"" | b"." | b"..") || first.len() > LONGEST_NAME {
            return (0..self.len).collect();
        }
        let mut positions = self.unlisted.clone();
        if let Some(dirs) = self.dirs_with_name.get(&Name::new(first).case_folded()) {
            positions.extend(dirs);
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}
