//! Handles the strings in a binary that are paths, or parts of paths, to its plug-ins and data. No
//! edit can change these strings. So a plug-in directory is copied to where a relative path will
//! find it, and anything else gets a remark: *left behind* for a path outside the tree, and
//! *compiled in* for an absolute path into the tree. The *opener* is the binary that has the
//! string; see [`Opener`].

use bstr::ByteSlice;

use super::hints::{self, Hints};
use super::{Opener, Resolver, is_private_dir};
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

    /// The directories under the opener's install prefix that may hold its data.
    fn data_dirs(&self) -> [Name; 3] {
        let prefix = if self.host.loader.is_system(&self.path) {
            Name::from("/usr")
        } else {
            // The libraries may be one level deeper, as in `lib/x86_64-linux-gnu`.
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
    pub fn handle_embedded_paths(&mut self, opener: &Opener, file: &Subject, hints: &Hints) {
        for path in &hints.absolute {
            self.handle_absolute_path(opener, path);
        }
        for path in hints.absent.iter().filter_map(hints::distinctive_path) {
            self.handle_install_path(opener, &path);
        }
        for path in &hints.anchored {
            self.handle_anchored_path(opener, path);
        }
        if opener.opens_libraries {
            self.handle_same_name_dirs(opener, hints);
        }
        if self.in_tree(&opener.path) {
            return;
        }
        for relative in &hints.relative {
            self.handle_relative_path(opener, file, relative);
        }
        for dir in &hints.named_dirs {
            if let Some(plugin) = self.plugin_of(file, dir, &dir.leaf()) {
                self.run_time.leave_behind(&opener.path, &plugin.parent());
            }
        }
    }

    /// Handles an absolute path that exists.
    fn handle_absolute_path(&mut self, opener: &Opener, path: &Name) {
        let target = &self.machine.target;
        let Ok(found) = target.lookup(path, Case::Exact) else {
            return;
        };
        // A directory named after the opener may hold a script that names its plug-ins.
        let is_named_after_opener = opener.opens_libraries
            && !opener.host.loader.is_system(&found.path)
            && path.leaf() == opener.short_name()
            && hints::is_dir(target, &found.path);
        let leads_to_plugins = is_named_after_opener || hints::has_library(target, path);
        if self.in_tree(&found.path) {
            if leads_to_plugins {
                self.run_time.add_compiled_in(&opener.path, path);
            }
            return;
        }
        let loader = opener.host.loader;
        // With dyld (`links_by_path`), a system path is part of macOS, and is on every machine.
        if loader.constants().links_by_path && loader.is_system(&found.path) {
            return;
        }
        let is_data = !self.in_tree(&opener.path)
            && opener
                .data_dirs()
                .iter()
                .any(|dir| found.path.is_under(dir));
        if leads_to_plugins || is_data {
            self.run_time.leave_behind(&opener.path, path);
        }
    }

    /// Handles an absolute path that does not exist. An installation that was staged, unpacked or
    /// moved has its plug-ins under another prefix, so each tail of the path is tried under likely
    /// prefixes.
    fn handle_install_path(&mut self, opener: &Opener, path: &Name) {
        let (target, scope) = (&self.machine.target, self.job.scope);
        let tails: Vec<Name> = path
            .ancestors()
            .skip(1)
            .filter_map(|prefix| path.inside(&prefix))
            .collect();
        // The directories above the tree hold unrelated files of the user's, and are not searched.
        let is_in_tree = self.in_tree(&opener.path);
        let opener_ancestors = opener
            .path
            .ancestors()
            .take_while(|prefix| !is_in_tree || self.in_tree(prefix));
        let around = opener_ancestors.chain(scope.search.iter().flat_map(Name::self_and_ancestors));
        let prefixes = around.filter(|prefix| !dirs::is_catch_all_dir(prefix));
        let found = scope
            .trees
            .iter()
            .cloned()
            .chain(prefixes)
            .flat_map(|prefix| tails.iter().map(move |tail| prefix.join(tail)))
            .filter(|candidate| target.entry(candidate).is_ok())
            .find(|candidate| {
                hints::find_library(target, candidate, |one| *one != opener.path).is_some()
            });
        match found {
            Some(candidate) if self.in_tree(&candidate) => {
                self.run_time.add_compiled_in(&opener.path, path)
            }
            Some(candidate) => self.run_time.leave_behind(&opener.path, &candidate),
            None => {}
        }
    }

    /// Looks for a directory that is named after the opener, such as `lib/python3.11`, because a
    /// plug-in path may be assembled at run time. The compiler may also have inlined the end of
    /// such a path. Then only its start is among the strings, and other text may follow it
    /// directly.
    fn handle_same_name_dirs(&mut self, opener: &Opener, hints: &Hints) {
        let (target, name) = (&self.machine.target, opener.short_name());
        let stem = LibraryName::parse(&name).stem;
        let is_copy = !self.in_tree(&opener.path);
        for dir in opener.data_dirs().iter().chain([&opener.origin]) {
            // For the directory `lib` and the stem `python`, the string `/opt/x/lib/python3.` gives
            // the prefix `/opt/x/lib/`.
            let start = Name::concat(&[b"/", &dir.leaf(), b"/"]);
            let prefix = hints.absent.iter().find_map(|text| {
                let at = text.find(Name::concat(&[&start, &stem]))?;
                Some(Name::new(&text[..at + start.len()]))
            });
            if !is_copy && prefix.is_none() {
                continue;
            }
            let same_name = target.paths_in(dir).into_iter().filter(|path| {
                LibraryName::parse(&path.leaf()).stem == stem
                    && hints::is_dir(target, path)
                    && ((is_copy && path.leaf() == name) || hints::has_library(target, path))
            });
            for path in same_name {
                if is_copy {
                    self.run_time.leave_behind(&opener.path, &path);
                } else if let Some(prefix) = &prefix
                    && self.in_tree(&path)
                {
                    let embedded = Name::concat(&[prefix, &path.leaf()]);
                    self.run_time.add_compiled_in(&opener.path, &embedded);
                }
            }
        }
    }

    /// Handles a string that starts with `$ORIGIN` or `@loader_path` and expands to `path`. An
    /// opener that is copied in will expand it from its new location. A path into the tree needs
    /// nothing.
    fn handle_anchored_path(&mut self, opener: &Opener, path: &Name) {
        let is_dir = hints::is_dir(&self.machine.target, path);
        let dir = if is_dir { path.clone() } else { path.parent() };
        let is_copied_in = !self.in_tree(&opener.path)
            && !self.in_tree(path)
            && is_private_dir(&opener.path, &dir)
            && hints::has_library(&self.machine.target, path)
            && self.copy_plugin_dir(opener, &opener.path, &dir);
        if !is_copied_in && !self.in_tree(path) && !self.is_shipped(path) {
            self.run_time.leave_behind(&opener.path, path);
        }
    }

    /// Handles a path that exists `relative` to the directory of a library that is copied away from
    /// there.
    fn handle_relative_path(&mut self, opener: &Opener, file: &Subject, relative: &Name) {
        let path = opener.origin.join(relative).normalized();
        let is_shared_dir = package::is_default_library_dir(&opener.origin);
        let is_plugin_dir = self.plugin_of(file, &path, relative).is_some();
        if is_plugin_dir && self.copy_plugin_dir(opener, &opener.path, &path) {
            return;
        }
        // In a directory that all packages share, any string may match a file name by chance.
        if is_plugin_dir || has_name_of(file, relative) || !is_shared_dir {
            self.run_time.leave_behind(&opener.path, &path);
        }
    }

    /// Finds a plug-in of `file` in `dir`: a library that links `file`, or any library if the path
    /// `relative` to the directory contains the name of `file`.
    fn plugin_of(&self, file: &Subject, dir: &Name, relative: &Name) -> Option<Name> {
        let (target, has_its_name) = (&self.machine.target, has_name_of(file, relative));
        if !hints::is_dir(target, dir) {
            return None;
        }
        hints::find_library(target, dir, |plugin| {
            has_its_name || hints::links_against(self.machine, plugin, file)
        })
    }
}

/// Whether a path contains the name of a library, such as `gtk` for `libgtk.so.3`.
fn has_name_of(file: &Subject, relative: &Name) -> bool {
    let stem = LibraryName::parse(&file.file.path.leaf()).stem;
    let stem = stem.strip_prefix(b"lib").unwrap_or(&stem);
    stem.len() >= hints::MIN_NAME_LENGTH && relative.case_folded().contains_str(stem)
}
