//! The paths that a member holds as data, whole or in parts, and the plug-ins and data that they lead to.

use bstr::ByteSlice;

use super::hints::{self, Hints};
use super::resolve::Resolver;
use super::run_time::{Opener, is_private_dir};
use crate::loader::Subject;
use crate::model::Name;
use crate::package::{self, LibraryName, dirs};
use crate::vfs::Case;

impl Opener {
    /// `python3.11` for `libpython3.11.so.1.0`.
    fn short_name(&self) -> Name {
        let leaf = self.path.leaf();
        let name = leaf.strip_prefix(b"lib").unwrap_or(&leaf);
        let end = [".so", ".dylib"]
            .iter()
            .find_map(|ending| name.find(ending));
        Name::new(&name[..end.unwrap_or(name.len())])
    }

    /// Where the data lies that was installed with it, under the same prefix.
    fn data_dirs(&self) -> [Name; 3] {
        let prefix = if self.host.loader.is_system(&self.path) {
            Name::from("/usr")
        } else {
            // The libraries may lie one level down, as in `lib/x86_64-linux-gnu`.
            let above = self.origin.parent();
            if above.leaf() == "lib" {
                above.parent()
            } else {
                above
            }
        };
        ["share", "lib", "libexec"].map(|part| prefix.join(part))
    }
}

impl Resolver<'_> {
    pub fn take_held_paths(&mut self, opener: &Opener, file: &Subject, hints: &Hints) {
        for path in &hints.absolute {
            self.take_absolute_path(opener, path);
        }
        for path in hints.absent.iter().filter_map(hints::telling_path) {
            self.take_install_path(opener, &path);
        }
        for path in &hints.anchored {
            self.take_anchored_path(opener, path);
        }
        if opener.opens_libraries {
            self.take_namesake_dirs(opener, hints);
        }
        if self.holds(&opener.path) {
            return;
        }
        for way in &hints.relative {
            self.take_neighbor(opener, file, way);
        }
        for dir in &hints.named_dirs {
            if let Some(plugin) = self.plugin_of(file, dir, &dir.leaf()) {
                self.reachable.leave_behind(&opener.path, &plugin.parent());
            }
        }
    }

    fn take_absolute_path(&mut self, opener: &Opener, path: &Name) {
        let target = &self.machine.target;
        let Ok(found) = target.lookup(path, Case::Exact) else {
            return;
        };
        // A directory of its own may hold the script that names its plug-ins.
        let is_its_own = opener.opens_libraries
            && !opener.host.loader.is_system(&found.path)
            && path.leaf() == opener.short_name()
            && hints::is_dir(target, &found.path);
        let leads_to_plugins = is_its_own || hints::has_library(target, path);
        if self.holds(&found.path) {
            if leads_to_plugins {
                self.reachable.add_compiled_in(&opener.path, path);
            }
            return;
        }
        let loader = opener.host.loader;
        if loader.constants().links_by_path && loader.is_system(&found.path) {
            return;
        }
        let is_data = !self.holds(&opener.path)
            && (opener.data_dirs().iter()).any(|dir| found.path.is_under(dir));
        if leads_to_plugins || is_data {
            self.reachable.leave_behind(&opener.path, path);
        }
    }

    /// An installation that is staged, unpacked or moved has its plug-ins under another prefix than it was built for.
    fn take_install_path(&mut self, opener: &Opener, path: &Name) {
        let (target, scope) = (&self.machine.target, self.job.scope);
        let tails: Vec<Name> = (path.ancestors().skip(1))
            .filter_map(|prefix| path.inside(&prefix))
            .collect();
        // Around the tree itself lie the user's other things.
        let is_own = self.holds(&opener.path);
        let own = (opener.path.ancestors()).take_while(|prefix| !is_own || self.holds(prefix));
        let around = own.chain(scope.search.iter().flat_map(Name::and_ancestors));
        let prefixes = around.filter(|prefix| !dirs::holds_unrelated_things(prefix));
        let found = (scope.trees.iter().cloned().chain(prefixes))
            .flat_map(|prefix| tails.iter().map(move |tail| prefix.join(tail)))
            .filter(|place| target.entry(place).is_ok())
            .find(|place| hints::find_library(target, place, |one| *one != opener.path).is_some());
        match found {
            Some(place) if self.holds(&place) => self.reachable.add_compiled_in(&opener.path, path),
            Some(place) => self.reachable.leave_behind(&opener.path, &place),
            None => {}
        }
    }

    /// The path of its plug-ins may be put together at run time. If the compiler has moved the path's end into the code,
    /// the rest runs on into the next string.
    fn take_namesake_dirs(&mut self, opener: &Opener, hints: &Hints) {
        let (target, name) = (&self.machine.target, opener.short_name());
        let stem = LibraryName::parse(&name).stem;
        let is_copy = !self.holds(&opener.path);
        for dir in opener.data_dirs().iter().chain([&opener.origin]) {
            let start = Name::concat(&[b"/", &dir.leaf(), b"/"]);
            let prefix = hints.absent.iter().find_map(|text| {
                let at = text.find(Name::concat(&[&start, &stem]))?;
                Some(Name::new(&text[..at + start.len()]))
            });
            if !is_copy && prefix.is_none() {
                continue;
            }
            let namesakes = target.paths_in(dir).into_iter().filter(|path| {
                LibraryName::parse(&path.leaf()).stem == stem
                    && hints::is_dir(target, path)
                    && (is_copy && path.leaf() == name || hints::has_library(target, path))
            });
            for path in namesakes {
                match &prefix {
                    _ if is_copy => self.reachable.leave_behind(&opener.path, &path),
                    Some(prefix) if self.holds(&path) => {
                        let held = Name::concat(&[prefix, &path.leaf()]);
                        self.reachable.add_compiled_in(&opener.path, &held);
                    }
                    _ => {}
                }
            }
        }
    }

    /// A copy looks for it from its new place. From the tree's own files, only a path that leaves the tree is lost.
    fn take_anchored_path(&mut self, opener: &Opener, path: &Name) {
        let is_dir = hints::is_dir(&self.machine.target, path);
        let dir = if is_dir { path.clone() } else { path.parent() };
        let is_brought = !self.holds(&opener.path)
            && !self.holds(path)
            && is_private_dir(&opener.path, &dir)
            && hints::has_library(&self.machine.target, path)
            && self.bring_dir(opener, &opener.path, &dir);
        if !is_brought && !self.holds(path) && !self.is_shipped(path) {
            self.reachable.leave_behind(&opener.path, path);
        }
    }

    /// `way` leads from the directory of a library that is copied away from it.
    fn take_neighbor(&mut self, opener: &Opener, file: &Subject, way: &Name) {
        let path = opener.origin.join(way).normalized();
        let is_shared_dir = package::is_default_library_dir(&opener.origin);
        let is_plugin_dir = self.plugin_of(file, &path, way).is_some();
        if is_plugin_dir && self.bring_dir(opener, &opener.path, &path) {
            return;
        }
        // In a directory that all packages share, any word may happen to be the name of something.
        if is_plugin_dir || has_name_of(file, way) || !is_shared_dir {
            self.reachable.leave_behind(&opener.path, &path);
        }
    }

    /// A library in a directory that links `file`, or any library if the `way` to the directory has that file's name.
    fn plugin_of(&self, file: &Subject, dir: &Name, way: &Name) -> Option<Name> {
        let (target, has_its_name) = (&self.machine.target, has_name_of(file, way));
        if !hints::is_dir(target, dir) {
            return None;
        }
        hints::find_library(target, dir, |plugin| {
            has_its_name || hints::links(self.machine, plugin, file)
        })
    }
}

fn has_name_of(file: &Subject, way: &Name) -> bool {
    let stem = LibraryName::parse(&file.file.path.leaf()).stem;
    let stem = stem.strip_prefix(b"lib").unwrap_or(&stem);
    stem.len() >= hints::MIN_NAME_LENGTH && way.case_folded().contains_str(stem)
}
