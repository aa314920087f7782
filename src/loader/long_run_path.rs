//! A run path with so many directories that it pays to know what each of them holds.

use std::sync::Arc;

use crate::model::{Absences, Graph, Name, Process, Rule, SearchDir};
use crate::vfs::{DirIndex, Target};

/// A shorter one is tried directory by directory.
pub const FEWEST_DIRS: usize = 32;

pub struct LongRunPath {
    dirs: Arc<[SearchDir]>,
    index: DirIndex,
    longest_prefix: usize,
}

/// One directory, as its loader sees it.
pub struct Listed {
    /// What goes before a name, with its slash.
    pub prefix: Name,
    pub rule: Rule,
    /// A name that the directory lacks is simply absent: nothing else answers for it, and nothing forbids the look.
    pub is_plain: bool,
}

impl LongRunPath {
    pub fn new(
        target: &Target,
        process: &Process,
        graph: &Graph,
        dirs: impl Iterator<Item = Listed>,
    ) -> Self {
        let mut index = DirIndex::default();
        let dir = |Listed {
                       prefix,
                       rule,
                       is_plain,
                   }| {
            let real = if is_plain {
                index.push(target, &process.absolute(&prefix))
            } else {
                index.push_unlisted();
                None
            };
            SearchDir {
                named_rule: graph.name_rule(&rule),
                prefix,
                real,
                rule,
            }
        };
        let dirs: Arc<[SearchDir]> = dirs.map(dir).collect();
        let longest_prefix = dirs.iter().map(|dir| dir.prefix.len()).max().unwrap_or(0);
        Self {
            dirs,
            index,
            longest_prefix,
        }
    }

    pub fn dir(&self, index: usize) -> &SearchDir {
        &self.dirs[index]
    }

    /// The directories in which `tail` has to be tried, each with those before it that lack it. The last is always tried.
    ///
    /// The loader opens no path of `too_long` bytes or more.
    pub fn stops(&self, tail: &[u8], too_long: usize) -> Vec<(usize, Option<Box<Absences>>)> {
        let count = self.dirs.len();
        let mut stops = match self.longest_prefix + tail.len() < too_long {
            true => self.index.may_hold(tail),
            false => (0..count).collect(),
        };
        stops.extend(
            count
                .checked_sub(1)
                .filter(|last| stops.last() != Some(last)),
        );
        let (tail, mut start) = (Name::new(tail), 0);
        let with_absences = |stop| {
            let range = std::mem::replace(&mut start, stop + 1)..stop;
            let absences = (!range.is_empty()).then(|| Absences {
                list: self.dirs.clone(),
                range,
                tail: tail.clone(),
            });
            (stop, absences.map(Box::new))
        };
        stops.into_iter().map(with_absences).collect()
    }
}
