//! A member's own install name, and the dependencies that are dropped or renamed without being shipped.

use super::Rewriter;
use crate::loader::{Anchor, Loader, Subject};
use crate::model::*;
use crate::package::{app, builds, manylinux};

impl Rewriter<'_> {
    /// The changes of names that do not come from a pin.
    pub(super) fn required_renames(&self, file: &Subject) -> Vec<Edit> {
        let loader = file.loader();
        let mut edits = Vec::from_iter(
            self.member
                .dropped
                .iter()
                .cloned()
                .map(Edit::RemoveDependency),
        );
        for (old, new) in self.member.renamed.clone() {
            edits.push(Edit::ChangeDependency { old, new });
        }
        if self.is_moved() && file.binary.kind() == Kind::Library {
            let (old, new) = (file.install_name(), self.install_name(loader));
            // Unless it has a hash in its name, an ELF library keeps the soname by which a process knows that it has it.
            let is_renamed = loader.constants().links_by_path
                || self.job.package.is_wheel() && !self.places.keep_names.contains(self.old)
                || old.is_some_and(|old| old.contains(&b'/'));
            if is_renamed && old != Some(&new) {
                edits.push(Edit::SetInstallName(new));
            }
        }
        if self.job.bundles_wheel() {
            let image = &file.binary.images[0];
            for old in image.dependencies.iter().map(|need| &need.name) {
                let new = manylinux::policys_name(loader.runtime(), image.arch, old);
                edits.extend(new.map(|new| Edit::ChangeDependency {
                    old: old.clone(),
                    new,
                }));
            }
        }
        edits
    }

    /// No load depends on an install name that is a path of the build machine. It matters to what is linked later.
    pub(super) fn tidier_install_name(&self, file: &Subject, is_edited: bool) -> Option<Edit> {
        if self.is_moved() {
            return None;
        }
        let (loader, old) = (file.loader(), file.install_name()?);
        let is_build_machines = match loader.anchor(old) {
            Anchor::Absolute => {
                !(old.is_under(builds::PLACEHOLDER_DIR)
                    || loader.constants().links_by_path && loader.is_system(old))
            }
            Anchor::WorkingDirectory => loader.constants().links_by_path || old.contains(&b'/'),
            _ => false,
        };
        // Under a new name, it could be taken for its namesake.
        if !is_build_machines || self.needs.ambiguous_names.contains(&self.old.leaf()) {
            return None;
        }
        let was_linked_so = self.needs.members.values().any(|client| {
            client
                .pins
                .get(old)
                .is_some_and(|pin| pin.library == *self.old)
        });
        (is_edited || was_linked_so || self.is_for_linking(file))
            .then(|| Edit::SetInstallName(self.install_name(loader)))
    }

    /// Whether it is a library in a tree with no program, and no client of it.
    pub(super) fn is_for_linking(&self, file: &Subject) -> bool {
        let is_library = !file.loader().constants().links_by_path
            || self.old.ends_in(&[".dylib"])
            || app::enclosing_framework(self.old).is_some();
        let names = [Some(self.old.leaf()), file.install_name().map(Name::leaf)];
        let is_program_or_client = |other: &Subject| {
            let mut dependencies = other.binary.images[0].dependencies.iter();
            other.binary.kind() == Kind::Executable
                || dependencies.any(|one| names.contains(&Some(one.name.leaf())))
        };
        is_library
            && !self.job.package.is_wheel()
            && !self.job.inventory.binaries.iter().any(is_program_or_client)
    }

    fn install_name(&self, loader: &dyn Loader) -> Name {
        loader.searched_name(&self.home_and_tail(loader, self.new).1)
    }
}
