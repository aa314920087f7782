//! Edits the install name or soname of a relocated binary, and removes or renames its dependencies
//! on libraries that are not shipped. A *member* is a binary of the relocated tree.

use super::Rewriter;
use crate::loader::{Anchor, Subject};
use crate::model::*;
use crate::package::{app, builds, manylinux};

impl Rewriter<'_> {
    /// The required changes of names, other than those that redirect a dependency to a member.
    pub(super) fn required_renames(&self) -> Vec<Edit> {
        let removed = self.member.removed_dependencies.iter().cloned();
        let mut edits = Vec::from_iter(removed.map(Edit::RemoveDependency));
        for (old, new) in self.member.renamed_dependencies.clone() {
            edits.push(Edit::ChangeDependency { old, new });
        }
        if self.is_moved() && self.file.binary.kind() == Kind::Library {
            let (old, new) = (self.file.install_name(), self.new_install_name());
            // A copied ELF library keeps its soname, by which the loader recognizes it as loaded.
            // The exceptions are a name that gets a hash in a wheel, and a soname that is a path.
            let is_renamed = self.is_macho()
                || (self.job.package.is_wheel() && !self.placement.keep_names.contains(self.old))
                || old.is_some_and(|old| old.contains(&b'/'));
            if is_renamed && old != Some(&new) {
                edits.push(Edit::SetInstallName(new));
            }
        }
        if self.job.bundles_wheel() {
            // A wheel must use the name that its platform's policy has for a system library.
            let (image, runtime) = (&self.file.binary.images[0], self.loader.runtime());
            for old in image.dependency_names().cloned() {
                if let Some(new) = manylinux::name_in_policy(runtime, image.arch, &old) {
                    edits.push(Edit::ChangeDependency { old, new });
                }
            }
        }
        edits
    }

    /// Replaces an install name that is a path on the build machine. No load depends on this, but
    /// programs that are linked later do. `is_edited` says that the file changes anyway.
    pub(super) fn tidier_install_name(&self, is_edited: bool) -> Option<Edit> {
        let old = self.file.install_name()?;
        if self.is_moved() || !self.is_build_path(old) {
            return None;
        }
        // With the new name, it could be confused with another member of the same name.
        if self.needs.ambiguous_names.contains(&self.old.leaf()) {
            return None;
        }
        let members = self.needs.members.values();
        let mut redirects = members.filter_map(|client| client.redirects.get(old));
        let is_linked_by_old_name = redirects.any(|redirect| redirect.library == *self.old);
        (is_edited || is_linked_by_old_name || self.is_for_linking())
            .then(|| Edit::SetInstallName(self.new_install_name()))
    }

    fn is_build_path(&self, install_name: &Name) -> bool {
        match self.loader.anchor(install_name) {
            Anchor::Absolute if install_name.is_under(builds::PLACEHOLDER_DIR) => false,
            Anchor::Absolute => !(self.is_macho() && self.loader.is_system(install_name)),
            // In ELF, a name without a slash is an ordinary soname.
            Anchor::WorkingDirectory => self.is_macho() || install_name.contains(&b'/'),
            _ => false,
        }
    }

    /// Whether the file is a library in a tree that has no program and no client of it, so that it
    /// is presumably shipped to be linked against.
    pub(super) fn is_for_linking(&self) -> bool {
        // On macOS, a plug-in may be built as a library, so the file name has to tell them apart.
        let is_library = !self.is_macho()
            || self.old.ends_in(&[".dylib"])
            || app::enclosing_framework(self.old).is_some();
        let install_leaf = self.file.install_name().map(Name::leaf);
        let names = [Some(self.old.leaf()), install_leaf];
        let is_program_or_client = |other: &Subject| {
            let mut dependencies = other.binary.images[0].dependency_names();
            other.binary.kind() == Kind::Executable
                || dependencies.any(|name| names.contains(&Some(name.leaf())))
        };
        let mut binaries = self.job.inventory.binaries.iter();
        is_library && !self.job.package.is_wheel() && !binaries.any(is_program_or_client)
    }

    fn new_install_name(&self) -> Name {
        let (_, tail) = self.split_for_rpath(self.new);
        self.loader.rpath_name_for(&tail)
    }
}
