//! Places the files that `--add` names. They keep their names, which are what `dlopen` looks for.

use super::{Copier, make_dir};
use crate::model::{Name, Obstacle};
use crate::package::app;
use crate::repair::draft::FilePlan;
use crate::repair::relocation::Addition;

impl Copier<'_, '_> {
    /// Skips directories, and libraries in a framework, which is copied whole like any other.
    pub(super) fn place_added_files(&mut self) -> Result<(), Obstacle> {
        for added in self.job.additions {
            let is_in_framework = app::enclosing_framework(&added.source).is_some();
            if added.is_directory || (is_in_framework && added.destination.is_none()) {
                continue;
            }
            let new_path = self.path_for_added(added);
            let source = added.source.clone();
            self.taken_names.insert(added.name.case_folded());
            make_dir(self.draft, &new_path.parent())?;
            // A file that is added twice is copied once, and its second path becomes an alias.
            if let Some(first) = self.placement.new_paths.get(&source) {
                if *first != new_path {
                    self.placement.add_alias(new_path, source);
                }
                continue;
            }
            self.copy_if_missing(FilePlan::of(added.binaries[0].file.clone()), &new_path)?;
            self.placement.new_paths.insert(source.clone(), new_path);
            self.placement.keep_names.insert(source);
        }
        Ok(())
    }

    pub(super) fn path_for_added(&self, added: &Addition) -> Name {
        let destination = added.destination.clone();
        destination.unwrap_or_else(|| self.library_dir.join(&added.name))
    }
}
