//! Handles the directories outside a relocated tree that `dlopen` searches through an rpath. The
//! names that it looks for may be assembled at run time, so every library there has to stay in
//! reach. The *opener* is the binary that calls `dlopen`, and a *member* is a binary of the
//! finished tree. To *leave behind* a path is to tell the user that it is not shipped.

use super::{DlopenRpath, Opener, Resolver, is_private_dir};
use crate::loader::{Anchor, Subject};
use crate::model::{Kind, Name};
use crate::repair::hosts::OwnedRpath;
use crate::repair::identity::is_same_library;

impl Resolver<'_> {
    /// Copies the directory in if it is the opener's private plug-in directory. Otherwise records
    /// it for [`Self::settle_searched_dirs`], which runs once all members are known.
    pub fn handle_search_dir(&mut self, opener: &Opener, rpath: &DlopenRpath) {
        let Some(dir) = self.outside_dir(rpath) else {
            return;
        };
        let is_copied_in = self.is_private_plugin_dir(opener, rpath, &dir)
            && self.copy_plugin_dir(opener, &rpath.declared.owner, &dir);
        if !is_copied_in {
            let searches = self.run_time.searched.entry(dir).or_default();
            searches.push((opener.clone(), rpath.clone()));
        }
    }

    /// Whether `rpath` leads by a relative path to a directory that only its owner uses, with
    /// plug-ins that are not shipped yet.
    fn is_private_plugin_dir(&self, opener: &Opener, rpath: &DlopenRpath, dir: &Name) -> bool {
        let OwnedRpath { owner, entry } = &rpath.declared;
        let is_relative = matches!(opener.host.loader.anchor(entry), Anchor::OwnDir(_));
        if !is_relative || !is_private_dir(owner, dir) || !self.is_for_plugins(opener, dir) {
            return false;
        }
        let libraries = self.libraries_in(dir);
        libraries.iter().any(|(path, _)| !self.is_shipped(path))
    }

    /// Keeps each library in the recorded directories in reach: through its copy in the tree if
    /// there is one, or else by keeping the rpath. Otherwise the directory is left behind.
    pub fn settle_searched_dirs(&mut self) {
        for (dir, searches) in std::mem::take(&mut self.run_time.searched) {
            if self.needs.is_in_copied_dir(&dir) {
                continue;
            }
            let (mut copies, mut has_uncopied) = (Vec::new(), false);
            for (path, library) in self.libraries_in(&dir) {
                let name = library.install_name().map_or(path.leaf(), Name::leaf);
                match self.member_in_place_of(&path, &library) {
                    Some(member) if name == path.leaf() => copies.push((name, member)),
                    Some(_) => {}
                    None => has_uncopied |= !self.job.scope.excludes(&path),
                }
            }
            for (opener, rpath) in searches {
                let reaches_copies = self.connect_to_copies(&opener, &copies);
                if reaches_copies && !has_uncopied {
                    continue;
                }
                // A copied library does not keep an rpath to the directory that it was installed
                // in. That would tie every bundle to the build machine.
                let may_keep = self.in_tree(&opener.path) || self.is_for_plugins(&opener, &dir);
                self.leave_outside(&opener, may_keep.then_some(&rpath), &dir);
            }
        }
    }

    /// Records that the opener may open each of the `copies` (a file name and its member) that it
    /// does not link. Returns false if it would not find one, since a wheel's copies are renamed.
    fn connect_to_copies(&mut self, opener: &Opener, copies: &[(Name, Name)]) -> bool {
        for (name, member) in copies {
            if opener.linked.contains(name) {
                continue;
            }
            if self.job.bundles_wheel() {
                return false;
            }
            if *member != opener.path {
                self.add_opened(&opener.path, name, member.clone());
            }
        }
        true
    }

    /// Whether `dir` is not the opener's own directory, and holds no library that a member links.
    fn is_for_plugins(&self, opener: &Opener, dir: &Name) -> bool {
        let is_linked = |path: &Name| self.run_time.linked_names.contains(&path.leaf());
        *dir != opener.origin && !self.machine.target.paths_in(dir).iter().any(is_linked)
    }

    /// The files in `dir` whose headers show a library or plug-in, once for each name or link.
    fn libraries_in(&self, dir: &Name) -> Vec<(Name, Subject)> {
        let paths = self.machine.target.paths_in(dir).into_iter();
        paths
            .filter_map(|path| Some((path.clone(), self.machine.subject(&path).ok()?)))
            .filter(|(_, file)| matches!(file.binary.kind(), Kind::Library | Kind::Plugin))
            .collect()
    }

    /// The member that serves as `library`: the library itself, the member that replaces it as a
    /// linked dependency, or a copy in the tree with the same code. No other build is accepted.
    fn member_in_place_of(&self, path: &Name, library: &Subject) -> Option<Name> {
        let (real, arch) = (&library.file.path, library.binary.images[0].arch);
        if self.needs.members.contains_key(real) {
            return Some(real.clone());
        }
        if let Some(member) = self.run_time.replaced_by.get(real) {
            return Some(member.clone());
        }
        let name = library.install_name().unwrap_or(path);
        let copies = &self.tree_libraries;
        let copy = copies.in_place_of(self.machine, name, real, arch)?;
        is_same_library(self.machine, &copy, real).then_some(copy)
    }
}
