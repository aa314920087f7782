//! Speeds up the search for `@rpath/SUBPATH` in an image with very many rpaths, by listing their
//! directories once in an [`RpathIndex`]. The result is the same as that of trying each rpath, but
//! the *candidates* (paths to try) in directories that cannot have the file are left out.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};
use std::rc::Rc;

use super::candidates::{Candidate, PathGenerator};
use super::paths::CRYPTEX;
use super::state::{DyldState, LoadOptions};
use crate::loader::rpath_index::{DirToIndex, MIN_INDEXED_DIRS, RpathIndex};
use crate::model::{Name, NodeId, Outcome};

/// macOS cannot open a path of this length or more.
const PATH_MAX: usize = 1024;
/// A library under these directories may be in the shared cache, and so in no directory listing.
const CACHED_DIRS: [&str; 3] = ["/usr/lib", "/System", "/Library/Apple"];
/// A placeholder file name. The candidates for it show which directories the rpaths expand to.
const PLACEHOLDER: &[u8] = b"x";

pub struct LongRpaths {
    index: RpathIndex,
    /// For each directory in the index, why dyld does not try it, if it does not.
    skipped: Vec<Option<Outcome>>,
}

impl DyldState<'_> {
    /// The index of the rpaths of `owner`. `None` if each of them has to be tried for `subpath`.
    pub fn long_rpaths(
        &self,
        options: &LoadOptions,
        owner: NodeId,
        subpath: &[u8],
    ) -> Option<Rc<LongRpaths>> {
        if self.graph.nodes[owner].rpaths().len() < MIN_INDEXED_DIRS {
            return None;
        }
        // A candidate can match a loaded image's install name even if there is no such file. And a
        // leading `..` may be collapsed as text, which the index does not do.
        if self.loaded_leaves.contains(&Name::new(subpath).leaf()) || subpath.starts_with(b"..") {
            return None;
        }
        let mut indexes = self.long_rpaths.borrow_mut();
        let build = || Rc::new(self.index_rpaths(options, owner));
        Some(indexes.entry(owner).or_insert_with(build).clone())
    }

    fn index_rpaths(&self, options: &LoadOptions, owner: NodeId) -> LongRpaths {
        let (mut dirs, mut skipped) = (Vec::new(), Vec::new());
        let handler = &mut |candidate: Candidate| -> ControlFlow<Infallible> {
            dirs.push(DirToIndex {
                prefix: Name::new(&candidate.path[..candidate.path.len() - PLACEHOLDER.len()]),
                is_listable: self.is_listable(&candidate),
                rule: candidate.rule,
            });
            skipped.push(candidate.skipped);
            Continue(())
        };
        let name = Name::default();
        let Continue(()) =
            PathGenerator::new(self, options, &name, handler).in_rpaths_of(owner, PLACEHOLDER);
        let target = &self.machine.target;
        let index = RpathIndex::new(target, self.process, &self.graph, dirs.into_iter());
        LongRpaths { index, skipped }
    }

    /// Whether a file that is not in the listing of the candidate's directory is certain to be
    /// reported as absent, and not found in the shared cache or rejected for its path.
    fn is_listable(&self, candidate: &Candidate) -> bool {
        let path = &candidate.path;
        let outside_cryptex = Name::new(path.after(CRYPTEX).unwrap_or(path)).normalized();
        let is_rejected = candidate.skipped.is_some() || self.security.rejects_as_relative(path);
        !is_rejected && !outside_cryptex.is_under_any(&CACHED_DIRS) && !path.starts_with(b"@")
    }
}

impl LongRpaths {
    pub fn for_each_candidate<T>(
        &self,
        subpath: &[u8],
        handler: &mut dyn FnMut(Candidate) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        for (position, absent_before) in self.index.dirs_to_try(subpath, PATH_MAX) {
            let dir = self.index.dir(position);
            let path = Name::concat(&[&dir.prefix, subpath]);
            let mut candidate = Candidate::new(path, dir.rule.clone());
            candidate.skipped = self.skipped[position].clone();
            candidate.absent_before = absent_before;
            handler(candidate)?;
        }
        Continue(())
    }
}
