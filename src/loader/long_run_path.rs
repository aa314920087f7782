//! A run path with so many folders that it pays to know what each of them holds.

use std::sync::Arc;

use crate::model::{Absences, Graph, Name, Process, Rule, SearchFolder};
use crate::target::{FolderIndex, Target};

/// A shorter one is tried folder by folder.
pub const FEWEST_FOLDERS: usize = 32;

pub struct LongRunPath {
    folders: Arc<[SearchFolder]>,
    index: FolderIndex,
    longest_prefix: usize,
}

/// One folder, as its loader sees it.
pub struct Listed {
    /// What goes before a name, with its slash.
    pub prefix: Name,
    pub rule: Rule,
    /// A name that the folder lacks is simply absent: nothing else answers for it, and nothing forbids the look.
    pub is_plain: bool,
}

impl LongRunPath {
    pub fn new(
        target: &Target,
        process: &Process,
        graph: &Graph,
        folders: impl Iterator<Item = Listed>,
    ) -> Self {
        let mut index = FolderIndex::default();
        let folder = |Listed {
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
            SearchFolder {
                named_rule: graph.name_rule(&rule),
                prefix,
                real,
                rule,
            }
        };
        let folders: Arc<[SearchFolder]> = folders.map(folder).collect();
        let longest_prefix = folders
            .iter()
            .map(|folder| folder.prefix.len())
            .max()
            .unwrap_or(0);
        Self {
            folders,
            index,
            longest_prefix,
        }
    }

    pub fn folder(&self, index: usize) -> &SearchFolder {
        &self.folders[index]
    }

    /// The folders in which `tail` has to be tried, each with those before it that lack it. The last is always tried.
    ///
    /// The loader opens no path of `too_long` bytes or more.
    pub fn stops(&self, tail: &[u8], too_long: usize) -> Vec<(usize, Option<Box<Absences>>)> {
        let count = self.folders.len();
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
                list: self.folders.clone(),
                range,
                tail: tail.clone(),
            });
            (stop, absences.map(Box::new))
        };
        stops.into_iter().map(with_absences).collect()
    }
}
