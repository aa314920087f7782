//! Handles the strings in a binary that are paths, or parts of paths, to its plug-ins and data.
//!
//! The *tree* is the directory that is being made movable. The *opener* is the binary that has the
//! string: a file of the tree, or a library outside that will be copied in. No edit can change its
//! strings, which [`Hints`] has sorted by kind. So a path that matters has one of three outcomes:
//!
//! - Its plug-in directory is copied to where a relative path will find it.
//! - It is reported as *left behind*: it is outside the tree, and will be absent elsewhere.
//! - It is reported as *compiled in*: it is an absolute path into the tree, which a move breaks.

use bstr::ByteSlice;

use super::hints::{Hints, distinctive_path};
use super::libraries::{MIN_NAME_LENGTH, find_library, has_library, is_dir, links_against};
use super::{Opener, Resolver, is_private_dir};
use crate::model::{Name, Runtime};
use crate::package::{self, LibraryName, dirs};

impl Opener {
    /// `python3.11` for `libpython3.11.so.1.0`.
    fn short_name(&self) -> Name {
        let leaf = self.path.leaf();
        let name = leaf.strip_prefix(b"lib").unwrap_or(&leaf);
        let end = name.find(".so").or_else(|| name.find(".dylib"));
        Name::new(&name[..end.unwrap_or(name.len())])
    }

    /// Whether `path` contains the opener's name, such as `gtk` for `libgtk.so.3`.
    fn is_named_in(&self, path: &Name) -> bool {
        let stem = LibraryName::parse(&self.path.leaf()).stem;
        let stem = stem.strip_prefix(b"lib").unwrap_or(&stem);
        stem.len() >= MIN_NAME_LENGTH && path.case_folded().contains_str(stem)
    }

    /// The directories under the opener's install prefix that may hold its data.
    fn data_dirs(&self) -> [Name; 3] {
        let mut prefix = self.origin.parent();
        if self.host.loader.is_system(&self.path) {
            prefix = "/usr".into();
        } else if prefix.leaf() == "lib" {
            // The opener is one level deeper, as in `lib/x86_64-linux-gnu`.
            prefix = prefix.parent();
        }
        ["share", "lib", "libexec"].map(|part| prefix.join(part))
    }
}

impl Resolver<'_> {
    pub fn handle_embedded_paths(&mut self, opener: &Opener, hints: &Hints) {
        for path in &hints.existing_paths {
            self.handle_existing_path(opener, path);
        }
        for path in hints.absent_paths.iter().filter_map(distinctive_path) {
            self.handle_absent_path(opener, &path);
        }
        for path in &hints.origin_paths {
            self.handle_origin_path(opener, path);
        }
        if opener.opens_libraries {
            self.handle_same_name_dirs(opener, hints);
        }
        // The remaining paths are relative to the opener, and break only if it is copied away.
        if self.in_tree(&opener.path) {
            return;
        }
        for relative in &hints.relative_paths {
            self.handle_relative_path(opener, relative);
        }
        for dir in &hints.named_dirs {
            if let Some(plugin) = self.find_plugin(opener, dir, &dir.leaf()) {
                self.run_time.leave_behind(&opener.path, &plugin.parent());
            }
        }
    }

    /// Handles an absolute path that exists. It matters if it has plug-ins, or a copy's data.
    fn handle_existing_path(&mut self, opener: &Opener, path: &Name) {
        let (target, loader) = (&self.machine.target, opener.host.loader);
        let Some(real) = self.real_path(path) else {
            return;
        };
        // A directory named after the opener may hold a script that names its plug-ins.
        let is_openers_dir =
            path.leaf() == opener.short_name() && !loader.is_system(&real) && is_dir(target, &real);
        let leads_to_plugins =
            (opener.opens_libraries && is_openers_dir) || has_library(target, path);
        if self.in_tree(&real) {
            if leads_to_plugins {
                self.run_time.add_compiled_in(&opener.path, path);
            }
            return;
        }
        let is_on_every_mac = loader.runtime() == Runtime::MacOs && loader.is_system(&real);
        let is_data = !self.in_tree(&opener.path) && real.is_under_any(&opener.data_dirs());
        if (leads_to_plugins || is_data) && !is_on_every_mac {
            self.run_time.leave_behind(&opener.path, path);
        }
    }

    /// Handles an absolute path that does not exist. An installation that was staged, unpacked or
    /// moved has its plug-ins under another prefix, so each tail of the path is tried under likely
    /// prefixes: for `/opt/x/lib/plugins`, the tails `lib/plugins` and `x/lib/plugins`, and so on.
    fn handle_absent_path(&mut self, opener: &Opener, path: &Name) {
        let target = &self.machine.target;
        let heads = path.ancestors().skip(1);
        let tails: Vec<Name> = heads.filter_map(|head| path.inside(&head)).collect();
        let prefixes = self.likely_prefixes(opener).into_iter();
        let mut dirs = prefixes.flat_map(|prefix| tails.iter().map(move |tail| prefix.join(tail)));
        let found = dirs.find(|dir| {
            target.entry(dir).is_ok()
                && find_library(target, dir, |library| *library != opener.path).is_some()
        });
        match found {
            Some(dir) if self.in_tree(&dir) => self.run_time.add_compiled_in(&opener.path, path),
            Some(dir) => self.run_time.leave_behind(&opener.path, &dir),
            None => {}
        }
    }

    /// The trees, and the directories above the opener and the `--search` directories.
    fn likely_prefixes(&self, opener: &Opener) -> Vec<Name> {
        let (scope, is_in_tree) = (self.job.scope, self.in_tree(&opener.path));
        // The directories above the tree hold unrelated files of the user's, and are not searched.
        let ancestors = opener.path.ancestors();
        let ancestors = ancestors.take_while(|dir| !is_in_tree || self.in_tree(dir));
        let around = ancestors.chain(scope.search.iter().flat_map(Name::self_and_ancestors));
        let around = around.filter(|dir| !dirs::is_catch_all_dir(dir));
        scope.trees.iter().cloned().chain(around).collect()
    }

    /// Looks for a directory that is named after the opener, such as `lib/python3.11` for
    /// `libpython3.11.so`, because a plug-in path may be assembled at run time.
    fn handle_same_name_dirs(&mut self, opener: &Opener, hints: &Hints) {
        let (target, name) = (&self.machine.target, opener.short_name());
        let stem = LibraryName::parse(&name).stem;
        let is_same_name_dir =
            |path: &Name| LibraryName::parse(&path.leaf()).stem == stem && is_dir(target, path);
        for dir in opener.data_dirs().iter().chain([&opener.origin]) {
            if !self.in_tree(&opener.path) {
                for path in target.paths_in(dir).into_iter().filter(is_same_name_dir) {
                    if path.leaf() == name || has_library(target, &path) {
                        self.run_time.leave_behind(&opener.path, &path);
                    }
                }
            } else if let Some(build_dir) = build_time_path(hints, dir, &stem) {
                for path in target.paths_in(dir).into_iter().filter(is_same_name_dir) {
                    if has_library(target, &path) && self.in_tree(&path) {
                        let embedded = Name::concat(&[&build_dir, &path.leaf()]);
                        self.run_time.add_compiled_in(&opener.path, &embedded);
                    }
                }
            }
        }
    }

    /// Handles a string that starts with `$ORIGIN` or `@loader_path` and expands to `path`. An
    /// opener that is copied in will expand it from its new location.
    fn handle_origin_path(&mut self, opener: &Opener, path: &Name) {
        if self.in_tree(path) {
            return;
        }
        let target = &self.machine.target;
        let is_dir = is_dir(target, path);
        let dir = if is_dir { path.clone() } else { path.parent() };
        let has_private_plugins = !self.in_tree(&opener.path)
            && is_private_dir(&opener.path, &dir)
            && has_library(target, path);
        let is_copied_in = has_private_plugins && self.copy_plugin_dir(opener, &opener.path, &dir);
        if !is_copied_in && !self.is_shipped(path) {
            self.run_time.leave_behind(&opener.path, path);
        }
    }

    /// Handles a path that exists `relative` to the opener's original directory.
    fn handle_relative_path(&mut self, opener: &Opener, relative: &Name) {
        let path = opener.origin.join(relative).normalized();
        let is_shared_dir = package::is_default_library_dir(&opener.origin);
        let is_plugin_dir = self.find_plugin(opener, &path, relative).is_some();
        if is_plugin_dir && self.copy_plugin_dir(opener, &opener.path, &path) {
            return;
        }
        // In a directory that all packages share, any string may match a file name by chance.
        if is_plugin_dir || opener.is_named_in(relative) || !is_shared_dir {
            self.run_time.leave_behind(&opener.path, &path);
        }
    }

    /// Finds a plug-in in `dir`: a library that links the opener, or any library if the path
    /// `relative` to the directory contains the opener's name.
    fn find_plugin(&self, opener: &Opener, dir: &Name, relative: &Name) -> Option<Name> {
        let (target, has_its_name) = (&self.machine.target, opener.is_named_in(relative));
        if !is_dir(target, dir) {
            return None;
        }
        find_library(target, dir, |plugin| {
            has_its_name || links_against(self.machine, plugin, &opener.file)
        })
    }
}

/// Where `dir` was when the opener was built, going by its strings: `/opt/x/lib/` for a directory
/// `lib`, the stem `python` and the string `/opt/x/lib/python3.`. Nothing after the stem is
/// compared, because the compiler may have inlined the end of the path.
fn build_time_path(hints: &Hints, dir: &Name, stem: &[u8]) -> Option<Name> {
    let component = Name::concat(&[b"/", &dir.leaf(), b"/"]);
    hints.absent_paths.iter().find_map(|text| {
        let at = text.find(Name::concat(&[&component, stem]))?;
        Some(Name::new(&text[..at + component.len()]))
    })
}
