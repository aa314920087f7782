//! The search through an image's rpaths where it has very many. It gives the same candidates, in fewer steps.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};
use std::rc::Rc;

use super::candidates::{CRYPTEX, Candidate, Search};
use super::visit::{DyldState, Request};
use crate::loader::long_run_path::{FEWEST_DIRS, Listed, LongRunPath};
use crate::model::{Name, NodeId, Outcome};

/// macOS opens no path of this length.
const PATH_MAX: usize = 1024;
/// The cache, or what stands in for it, may answer for a path under these.
const CACHED: [&str; 3] = ["/usr/lib", "/System", "/Library/Apple"];

pub struct LongRpaths {
    run_path: LongRunPath,
    /// For each directory, why dyld does not get to try it.
    skipped: Vec<Option<Outcome>>,
}

impl DyldState<'_> {
    /// `None` if each of the owner's rpaths has to be tried for `tail`.
    pub fn long_rpaths(
        &self,
        request: &Request,
        owner: NodeId,
        tail: &[u8],
    ) -> Option<Rc<LongRpaths>> {
        if self.graph.nodes[owner].rpaths().len() < FEWEST_DIRS {
            return None;
        }
        // A loaded image answers to its install name even where there is no such file. And dyld folds a leading `..`.
        if self.loaded_leaves.contains(&Name::new(tail).leaf()) || tail.starts_with(b"..") {
            return None;
        }
        let mut known = self.long_rpaths.borrow_mut();
        Some(
            known
                .entry(owner)
                .or_insert_with(|| Rc::new(self.list_rpaths(request, owner)))
                .clone(),
        )
    }

    fn list_rpaths(&self, request: &Request, owner: NodeId) -> LongRpaths {
        const ANY_TAIL: &[u8] = b"x";
        let mut candidates = Vec::new();
        let offer = &mut |candidate| -> ControlFlow<Infallible> {
            candidates.push(candidate);
            Continue(())
        };
        let name = &Name::default();
        let Continue(()) = Search {
            dyld: self,
            request,
            name,
            offer,
        }
        .through_rpaths_of(owner, ANY_TAIL);
        let listed = candidates.iter().map(
            |Candidate {
                 path,
                 rule,
                 skipped,
                 ..
             }| {
                let in_system = path
                    .after(CRYPTEX)
                    .map_or(path.clone(), Name::new)
                    .normalized();
                let may_be_cached = CACHED.iter().any(|dir| in_system.is_under(dir));
                let is_refused = self.security.no_variables.is_some() && !path.is_absolute();
                Listed {
                    prefix: Name::new(&path[..path.len() - ANY_TAIL.len()]),
                    rule: rule.clone(),
                    is_plain: skipped.is_none()
                        && !may_be_cached
                        && !is_refused
                        && !path.starts_with(b"@"),
                }
            },
        );
        LongRpaths {
            run_path: LongRunPath::new(&self.machine.target, self.process, &self.graph, listed),
            skipped: candidates
                .into_iter()
                .map(|candidate| candidate.skipped)
                .collect(),
        }
    }
}

impl LongRpaths {
    pub fn offer<T>(
        &self,
        tail: &[u8],
        offer: &mut dyn FnMut(Candidate) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        self.run_path
            .stops(tail, PATH_MAX)
            .into_iter()
            .try_for_each(|(index, after)| {
                let dir = self.run_path.dir(index);
                offer(Candidate {
                    path: Name::concat(&[&dir.prefix, tail]),
                    rule: dir.rule.clone(),
                    disk_only: false,
                    skipped: self.skipped[index].clone(),
                    after,
                })
            })
    }
}
