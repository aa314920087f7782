//! An index of the files in the directories of a long rpath list.
//!
//! A program built by Bazel may search a thousand directories for each of a thousand libraries.
//! Instead of trying every pair, the simulated loader lists each directory once, and then tries
//! only the directories that may contain the name. The directories that it skips are recorded as
//! [`MissingPaths`], so that the search can still be printed in full.

use std::sync::Arc;

use crate::model::{Graph, MissingPaths, Name, Process, Rule, SearchDir};
use crate::vfs::{DirIndex, Target};

/// A list with fewer directories is searched without an index.
pub const MIN_INDEXED_DIRS: usize = 32;

pub struct RpathIndex {
    dirs: Arc<[SearchDir]>,
    contents: DirIndex,
    longest_prefix: usize,
}

pub struct DirToIndex {
    /// The directory as the loader prepends it to a name, including the slash.
    pub prefix: Name,
    pub rule: Rule,
    /// A name that is not in the directory's listing is certain to be absent. This is false if,
    /// for example, the shared cache may have the name or the process may not use the directory.
    pub is_listable: bool,
}

impl RpathIndex {
    pub fn new(
        target: &Target,
        process: &Process,
        graph: &Graph,
        dirs: impl Iterator<Item = DirToIndex>,
    ) -> Self {
        let mut contents = DirIndex::default();
        let mut indexed = Vec::new();
        for dir in dirs {
            let real_path = if dir.is_listable {
                contents.push(target, &process.absolute(&dir.prefix))
            } else {
                contents.push_unlisted();
                None
            };
            indexed.push(SearchDir {
                named_rule: graph.to_named_rule(&dir.rule),
                prefix: dir.prefix,
                real: real_path,
                rule: dir.rule,
            });
        }
        let longest_prefix = indexed.iter().map(|dir| dir.prefix.len()).max();
        Self {
            dirs: indexed.into(),
            contents,
            longest_prefix: longest_prefix.unwrap_or(0),
        }
    }

    pub fn dir(&self, position: usize) -> &SearchDir {
        &self.dirs[position]
    }

    /// The positions of the directories that may contain the relative path `tail`, each with the
    /// directories that were skipped just before it. The last directory is always included, so that
    /// every skipped directory is accounted for.
    ///
    /// A path of `path_max` bytes or more fails with an error other than "absent", so nothing is
    /// skipped if a path could be that long.
    pub fn dirs_to_try(
        &self,
        tail: &[u8],
        path_max: usize,
    ) -> Vec<(usize, Option<Box<MissingPaths>>)> {
        let count = self.dirs.len();
        let mut positions = if self.longest_prefix + tail.len() < path_max {
            self.contents.may_contain(tail)
        } else {
            (0..count).collect()
        };
        if count > 0 && positions.last() != Some(&(count - 1)) {
            positions.push(count - 1);
        }
        let tail = Name::new(tail);
        let mut to_try = Vec::with_capacity(positions.len());
        let mut start = 0;
        for position in positions {
            let absent_before = (start < position).then(|| MissingPaths {
                list: self.dirs.clone(),
                range: start..position,
                tail: tail.clone(),
            });
            to_try.push((position, absent_before.map(Box::new)));
            start = position + 1;
        }
        to_try
    }
}
