//! Uses an [`RpathIndex`] for an image with very many rpaths. The result is the same as that of
//! trying each rpath, but the directories that cannot have the file are skipped.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};
use std::rc::Rc;

use super::candidates::{CRYPTEX, Candidate, PathGenerator};
use super::walk::{DyldState, LoadOptions};
use crate::loader::rpath_index::{DirToIndex, MIN_INDEXED_DIRS, RpathIndex};
use crate::model::{Name, NodeId, Outcome};

/// macOS cannot open a path of this length or more.
const PATH_MAX: usize = 1024;
/// A library under these directories may be in the shared cache, and so in no directory listing.
const CACHED_DIRS: [&str; 3] = ["/usr/lib", "/System", "/Library/Apple"];
/// A placeholder file name. The candidates for it show which directories the rpaths expand to.
const ANY_TAIL: &[u8] = b"x";

pub struct LongRpaths {
    index: RpathIndex,
    /// The [`Candidate::skipped`] of each directory in the index.
    skipped: Vec<Option<Outcome>>,
}

impl DyldState<'_> {
    /// The index of the rpaths of `owner`. `None` if each of them has to be tried for `tail`.
    pub fn long_rpaths(
        &self,
        options: &LoadOptions,
        owner: NodeId,
        tail: &[u8],
    ) -> Option<Rc<LongRpaths>> {
        if self.graph.nodes[owner].rpaths().len() < MIN_INDEXED_DIRS {
            return None;
        }
        // A candidate can match a loaded image's install name even if there is no such file. And a
        // leading `..` may be collapsed as text (R19), which the index does not do.
        if self.loaded_leaves.contains(&Name::new(tail).leaf()) || tail.starts_with(b"..") {
            return None;
        }
        let mut indexes = self.long_rpaths.borrow_mut();
        let long = indexes
            .entry(owner)
            .or_insert_with(|| Rc::new(self.index_rpaths(options, owner)));
        Some(long.clone())
    }

    fn index_rpaths(&self, options: &LoadOptions, owner: NodeId) -> LongRpaths {
        let (mut dirs, mut skipped) = (Vec::new(), Vec::new());
        let handler = &mut |candidate: Candidate| -> ControlFlow<Infallible> {
            dirs.push(DirToIndex {
                prefix: Name::new(&candidate.path[..candidate.path.len() - ANY_TAIL.len()]),
                is_listable: self.is_listable(&candidate),
                rule: candidate.rule,
            });
            skipped.push(candidate.skipped);
            Continue(())
        };
        let name = Name::default();
        let Continue(()) =
            PathGenerator::new(self, options, &name, handler).in_rpaths_of(owner, ANY_TAIL);
        let target = &self.machine.target;
        let index = RpathIndex::new(target, self.process, &self.graph, dirs.into_iter());
        LongRpaths { index, skipped }
    }

    /// See [`DirToIndex::is_listable`].
    fn is_listable(&self, candidate: &Candidate) -> bool {
        let path = &candidate.path;
        let outside_cryptex = Name::new(path.after(CRYPTEX).unwrap_or(path)).normalized();
        let may_be_cached = CACHED_DIRS.iter().any(|dir| outside_cryptex.is_under(dir));
        let is_rejected = self.security.ignores_variables.is_some() && !path.is_absolute();
        candidate.skipped.is_none() && !may_be_cached && !is_rejected && !path.starts_with(b"@")
    }
}

impl LongRpaths {
    pub fn for_each_candidate<T>(
        &self,
        tail: &[u8],
        handler: &mut dyn FnMut(Candidate) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        for (position, absent_before) in self.index.dirs_to_try(tail, PATH_MAX) {
            let dir = self.index.dir(position);
            handler(Candidate {
                path: Name::concat(&[&dir.prefix, tail]),
                rule: dir.rule.clone(),
                disk_only: false,
                skipped: self.skipped[position].clone(),
                absent_before,
            })?;
        }
        Continue(())
    }
}
