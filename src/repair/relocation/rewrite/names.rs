//! Edits the install name or soname of a relocated binary, and removes or renames its dependencies
//! on libraries that are not shipped. `links_by_path` is true for Mach-O, and false for ELF.

use super::Rewriter;
use crate::loader::{Anchor, Loader, Subject};
use crate::model::*;
use crate::package::{app, builds, manylinux};

impl Rewriter<'_> {
    /// The required changes of names, other than those that redirect a dependency to a member.
    pub(super) fn required_renames(&self, file: &Subject) -> Vec<Edit> {
        let loader = file.loader();
        let dropped = self.member.dropped.iter().cloned();
        let mut edits = Vec::from_iter(dropped.map(Edit::RemoveDependency));
        for (old, new) in self.member.renamed.clone() {
            edits.push(Edit::ChangeDependency { old, new });
        }
        if self.is_moved() && file.binary.kind() == Kind::Library {
            let (old, new) = (file.install_name(), self.install_name(loader));
            // A copied ELF library keeps its soname, by which the loader recognizes it as loaded.
            // The exceptions are a name that gets a hash in a wheel, and a soname that is a path.
            let is_renamed = loader.constants().links_by_path
                || (self.job.package.is_wheel() && !self.placement.keep_names.contains(self.old))
                || old.is_some_and(|old| old.contains(&b'/'));
            if is_renamed && old != Some(&new) {
                edits.push(Edit::SetInstallName(new));
            }
        }
        if self.job.bundles_wheel() {
            let image = &file.binary.images[0];
            for old in image.dependencies.iter().map(|need| need.name.clone()) {
                if let Some(new) = manylinux::name_in_policy(loader.runtime(), image.arch, &old) {
                    edits.push(Edit::ChangeDependency { old, new });
                }
            }
        }
        edits
    }

    /// An edit that replaces an install name that is a path on the build machine. No load depends
    /// on this, but programs that are linked later do. `is_edited` says that the file changes
    /// anyway.
    pub(super) fn tidier_install_name(&self, file: &Subject, is_edited: bool) -> Option<Edit> {
        if self.is_moved() {
            return None;
        }
        let (loader, old) = (file.loader(), file.install_name()?);
        let is_build_path = match loader.anchor(old) {
            Anchor::Absolute => {
                !(old.is_under(builds::PLACEHOLDER_DIR)
                    || (loader.constants().links_by_path && loader.is_system(old)))
            }
            Anchor::WorkingDirectory => loader.constants().links_by_path || old.contains(&b'/'),
            _ => false,
        };
        // With the new name, it could be confused with another member of the same name.
        if !is_build_path || self.needs.ambiguous_names.contains(&self.old.leaf()) {
            return None;
        }
        let members = self.needs.members.values();
        let mut redirects = members.filter_map(|client| client.redirects.get(old));
        let is_linked_by_old_name = redirects.any(|redirect| redirect.library == *self.old);
        (is_edited || is_linked_by_old_name || self.is_for_linking(file))
            .then(|| Edit::SetInstallName(self.install_name(loader)))
    }

    /// Whether the file is a library in a tree that has no program and no client of it, so that it
    /// is presumably shipped to be linked against.
    pub(super) fn is_for_linking(&self, file: &Subject) -> bool {
        // On macOS, a plug-in may be built as a library, so the file name has to tell them apart.
        let is_library = !file.loader().constants().links_by_path
            || self.old.ends_in(&[".dylib"])
            || app::enclosing_framework(self.old).is_some();
        let names = [Some(self.old.leaf()), file.install_name().map(Name::leaf)];
        is_library
            && !self.job.package.is_wheel()
            && !self.job.inventory.binaries.iter().any(|other| {
                let mut dependencies = other.binary.images[0].dependencies.iter();
                other.binary.kind() == Kind::Executable
                    || dependencies.any(|one| names.contains(&Some(one.name.leaf())))
            })
    }

    fn install_name(&self, loader: &dyn Loader) -> Name {
        loader.rpath_name_for(&self.split_for_rpath(loader, self.new).1)
    }
}
