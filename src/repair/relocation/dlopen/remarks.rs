//! Turns what a relocation has learned about files that are opened at run time into remarks for the
//! user. This runs last, once it is known which binaries the finished tree has (its *members*).

use std::collections::BTreeSet;

use super::Resolver;
use super::libraries::is_dir;
use crate::model::Name;
use crate::repair::RelocationRemark::{self, CompiledIn, NotShipped, OpensOriginal, RpathKept};

impl Resolver<'_> {
    pub fn run_time_remarks(&mut self) -> Vec<RelocationRemark> {
        let mut run_time = std::mem::take(&mut self.run_time);
        for (opener, libraries) in std::mem::take(&mut run_time.system_libraries) {
            for (name, library) in libraries {
                // The library is copied anyway, because another member links it.
                if self.copies_opened_code() && self.needs.members.contains_key(&library) {
                    self.add_opened(&opener, &name, library);
                } else {
                    run_time.leave_behind(&opener, &library.parent().join(name));
                }
            }
        }
        let mut remarks = Vec::new();
        for (client, dir) in run_time.kept_rpaths {
            remarks.push(RpathKept { client, dir });
        }
        for (client, paths) in run_time.left_behind {
            let paths = self.worth_listing(paths).into_iter();
            let (copied, paths): (Vec<_>, Vec<_>) = paths.partition(|path| self.is_copied(path));
            if !copied.is_empty() {
                let (client, paths) = (client.clone(), copied);
                remarks.push(OpensOriginal { client, paths });
            }
            if !paths.is_empty() {
                remarks.push(NotShipped { client, paths });
            }
        }
        for (client, paths) in run_time.compiled_in {
            let paths = Vec::from_iter(paths);
            remarks.push(CompiledIn { client, paths });
        }
        remarks
    }

    /// Drops the paths that are taken care of, and the files whose directory is listed too.
    fn worth_listing(&self, mut paths: BTreeSet<Name>) -> Vec<Name> {
        paths.retain(|path| !self.is_copied_into_reach(path) && !self.job.scope.excludes(path));
        let is_outermost =
            |path: &&Name| !paths.contains(&path.parent()) || is_dir(&self.machine.target, path);
        paths.iter().filter(is_outermost).cloned().collect()
    }

    /// Whether `path` is a directory that is copied to where a member looks for it. This never
    /// holds for a library, whose copy cannot be found by the original's path.
    fn is_copied_into_reach(&self, path: &Name) -> bool {
        let real = self.real_path(path).unwrap_or(path.clone());
        self.copies_opened_code() && matches!(self.needs.copied_dirs.get(&real), Some(Some(_)))
    }

    /// Whether `path` leads to a member, or to something that `--add` copies.
    fn is_copied(&self, path: &Name) -> bool {
        let mut additions = self.job.additions.iter();
        self.real_path(path).is_some_and(|real| {
            self.needs.members.contains_key(&real)
                || additions.any(|added| real.is_under(&added.source))
        })
    }
}
