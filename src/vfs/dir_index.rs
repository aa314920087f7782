//! Which of many directories hold a name. Each is listed once, instead of being asked for every name.

use foldhash::HashMap;

use super::{Case, Entry, LookupError, Target};
use crate::model::Name;

/// It goes by the directories' places in their list, and errs only on the side of a name being there.
#[derive(Default)]
pub struct DirIndex {
    /// By the names' case-folded forms.
    holders: HashMap<Name, Vec<usize>>,
    /// The directories of which nothing can be said.
    unlisted: Vec<usize>,
    len: usize,
}

impl DirIndex {
    /// Adds the directory at an absolute path. Returns its real path, if it exists.
    pub fn push(&mut self, target: &Target, dir: &Name) -> Option<Name> {
        let found = match target.lookup(dir, Case::Ignore) {
            Err(LookupError::Absent) => {
                self.push_empty();
                return None;
            }
            found => found.ok().filter(|found| found.entry == Entry::Dir),
        };
        let Some((entries, found)) =
            found.and_then(|found| Some((target.list(&found.path).ok()?, found)))
        else {
            self.push_unlisted();
            return None;
        };
        // What lies outside the root is mounted without being in any listing.
        let mounts = target
            .mounts
            .iter()
            .filter_map(|(at, _)| Some(Name::new(at.inside(&found.path)?.components().next()?)));
        for name in entries.iter().map(|(name, _)| name.clone()).chain(mounts) {
            self.holders
                .entry(name.case_folded())
                .or_default()
                .push(self.len);
        }
        self.len += 1;
        target.dir(dir)
    }

    pub fn push_empty(&mut self) {
        self.len += 1;
    }

    /// Adds a directory that has to be asked for every name.
    pub fn push_unlisted(&mut self) {
        self.unlisted.push(self.len);
        self.len += 1;
    }

    /// In order, the directories in which a relative path may lead to something.
    pub fn may_hold(&self, tail: &[u8]) -> Vec<usize> {
        const LONGEST_NAME: usize = 255;
        let first = tail.split(|&byte| byte == b'/').next().unwrap_or_default();
        if matches!(first, b"" | b"." | b"..") || first.len() > LONGEST_NAME {
            return (0..self.len).collect();
        }
        let holders = self.holders.get(&Name::new(first).case_folded());
        let mut all: Vec<usize> = holders
            .into_iter()
            .flatten()
            .chain(&self.unlisted)
            .copied()
            .collect();
        all.sort_unstable();
        all.dedup();
        all
    }
}
