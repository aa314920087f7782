//! Handles the directories outside the tree that `dlopen` searches through an rpath. The names that
//! it looks for may be assembled at run time, so every library there has to stay in reach. The
//! *opener* is the binary that calls `dlopen`, and a *member* is a binary of the finished tree.

use super::{DlopenRpath, Opener, Resolver, is_private_dir};
use crate::loader::{Anchor, Subject};
use crate::model::{Kind, Name};

impl Resolver<'_> {
    /// Copies the directory in if it is the opener's private plug-in directory. Otherwise records
    /// it for [`Self::settle_searched_dirs`], which runs once all members are known.
    pub fn handle_search_dir(&mut self, opener: &Opener, rpath: &DlopenRpath) {
        let Some(dir) = self.outside_dir(rpath) else {
            return;
        };
        let is_relative = matches!(opener.host.loader.anchor(&rpath.entry), Anchor::OwnDir(_));
        let is_copied_in = is_relative
            && is_private_dir(&rpath.owner, &dir)
            && self.is_for_plugins(opener, &dir)
            && self
                .libraries_in(&dir)
                .iter()
                .any(|(path, _)| !self.is_shipped(path))
            && self.copy_plugin_dir(opener, &rpath.owner, &dir);
        if !is_copied_in {
            let searches = self.run_time.searched.entry(dir).or_default();
            searches.push((opener.clone(), rpath.clone()));
        }
    }

    /// Keeps each library in the recorded directories in reach: through its copy in the tree if
    /// there is one, or else by keeping the rpath. Where neither is possible, the directory gets a
    /// remark.
    pub fn settle_searched_dirs(&mut self) {
        let is_bundled_wheel = self.job.bundles_wheel();
        for (dir, searches) in std::mem::take(&mut self.run_time.searched) {
            if self.needs.dirs.keys().any(|copied| dir.is_under(copied)) {
                continue;
            }
            let (mut in_tree, mut has_uncopied) = (Vec::new(), false);
            for (path, library) in self.libraries_in(&dir) {
                let name = library.install_name().map_or(path.leaf(), Name::leaf);
                match self.member_in_place_of(&path, &library) {
                    Some(member) if name == path.leaf() => in_tree.push((name, member)),
                    Some(_) => {}
                    None => has_uncopied |= !self.job.scope.excludes(&path),
                }
            }
            for (opener, rpath) in searches {
                let is_in_tree = self.in_tree(&opener.path);
                let mut has_unreachable = has_uncopied;
                for (name, member) in &in_tree {
                    if opener.linked.contains(name) {
                        continue;
                    }
                    // In a wheel, the copy has another name.
                    has_unreachable |= is_bundled_wheel;
                    if !is_bundled_wheel && *member != opener.path {
                        self.add_opened(&opener.path, name, member.clone());
                    }
                }
                // A copied library does not keep an rpath to the directory that it was installed
                // in. That would tie every bundle to the build machine.
                if has_unreachable
                    && !is_bundled_wheel
                    && (is_in_tree || self.is_for_plugins(&opener, &dir))
                {
                    self.keep_for_dlopen(&rpath);
                } else if has_unreachable {
                    self.run_time.leave_behind(&opener.path, &dir);
                }
            }
        }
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
        let copy = self
            .own_copies
            .in_place_of(self.machine, name, real, arch)?;
        self.is_same_library(&copy, real).then_some(copy)
    }
}
