//! The directories outside the tree in which `dlopen` searches, for names that are put together at run time.

use super::resolve::Resolver;
use super::run_time::{Opener, Rpath, is_private_dir};
use crate::loader::{Anchor, Subject};
use crate::model::{Kind, Name};

impl Resolver<'_> {
    /// Copies a directory that is a member's own. The others wait until all that is shipped is known.
    pub fn take_searched_dir(&mut self, opener: &Opener, rpath: &Rpath) {
        let Some(dir) = self.outside_dir(rpath) else {
            return;
        };
        let is_relative = matches!(opener.host.loader.anchor(&rpath.entry), Anchor::OwnDir(_));
        let is_brought = is_relative
            && is_private_dir(&rpath.owner, &dir)
            && self.is_for_plugins(opener, &dir)
            && (self.libraries_in(&dir).iter()).any(|(path, _)| !self.is_shipped(path))
            && self.bring_dir(opener, &rpath.owner, &dir);
        if !is_brought {
            let searches = self.reachable.searched.entry(dir).or_default();
            searches.push((opener.clone(), rpath.clone()));
        }
    }

    /// A library there stays in reach: through its shipped copy, or else through the rpath.
    pub fn settle_searched_dirs(&mut self) {
        let is_bundled_wheel = self.job.bundles_wheel();
        for (dir, searches) in std::mem::take(&mut self.reachable.searched) {
            if self.needs.dirs.keys().any(|copied| dir.is_under(copied)) {
                continue;
            }
            let (mut shipped, mut has_others) = (Vec::new(), false);
            for (path, library) in self.libraries_in(&dir) {
                let name = library.install_name().map_or(path.leaf(), Name::leaf);
                match self.member_in_place_of(&path, &library) {
                    Some(member) if name == path.leaf() => shipped.push((name, member)),
                    Some(_) => {}
                    None => has_others |= !self.job.scope.excludes(&path),
                }
            }
            for (opener, rpath) in searches {
                let is_own = self.holds(&opener.path);
                let mut is_left = has_others;
                for (name, member) in shipped
                    .iter()
                    .filter(|(name, _)| !opener.linked.contains(name))
                {
                    // In a wheel, the copy has another name.
                    is_left |= is_bundled_wheel;
                    if !is_bundled_wheel && *member != opener.path {
                        self.member(&opener.path)
                            .opens
                            .insert(name.clone(), member.clone());
                    }
                }
                // A copy's rpath to where it was installed would tie every bundle to the build machine.
                if is_left && !is_bundled_wheel && (is_own || self.is_for_plugins(&opener, &dir)) {
                    self.keep_for_dlopen(&rpath);
                } else if is_left {
                    self.reachable.leave_behind(&opener.path, &dir);
                }
            }
        }
    }

    fn is_for_plugins(&self, opener: &Opener, dir: &Name) -> bool {
        let is_linked = |path: &Name| self.reachable.linked_names.contains(&path.leaf());
        *dir != opener.origin && !self.machine.target.paths_in(dir).iter().any(is_linked)
    }

    /// By their content, each under every name that it has there.
    fn libraries_in(&self, dir: &Name) -> Vec<(Name, Subject)> {
        let paths = self.machine.target.paths_in(dir).into_iter();
        paths
            .filter_map(|path| Some((path.clone(), self.machine.subject(&path).ok()?)))
            .filter(|(_, file)| matches!(file.binary.kind(), Kind::Library | Kind::Plugin))
            .collect()
    }

    /// Another build stands in for a library only where it has done so for a dependency.
    fn member_in_place_of(&self, path: &Name, library: &Subject) -> Option<Name> {
        let (real, arch) = (&library.file.path, library.binary.images[0].arch);
        let own_copy = || {
            let name = library.install_name().unwrap_or(path);
            let copy = self.shipped.in_place_of(self.machine, name, real, arch);
            copy.filter(|copy| self.is_same_library(copy, real))
        };
        let itself = self.needs.members.contains_key(real).then_some(real);
        (itself.or(self.reachable.displaced.get(real)).cloned()).or_else(own_copy)
    }
}
