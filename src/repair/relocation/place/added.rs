//! Placing what `--add` ships. It keeps its name, since that is what `dlopen` will ask for.

use super::{Copier, make_dir};
use crate::model::{Name, Obstacle};
use crate::package::app;
use crate::repair::draft::FilePlan;
use crate::repair::relocation::Addition;

impl Copier<'_, '_> {
    /// A library in a framework goes with that, like any other.
    pub(super) fn place_added_files(&mut self) -> Result<(), Obstacle> {
        for added in self.job.additions {
            let is_in_framework = app::enclosing_framework(&added.source).is_some();
            if added.is_directory || is_in_framework && added.place.is_none() {
                continue;
            }
            let place = self.place_of_added(added);
            self.taken.insert(added.name.case_folded());
            make_dir(self.draft, &place.parent())?;
            if let Some(first) = self.places.members.get(&added.source) {
                if *first != place {
                    self.places.aliases.push((place, added.source.clone()));
                }
                continue;
            }
            self.copy_unless_there(FilePlan::of(added.binaries[0].file.clone()), &place)?;
            self.places.members.insert(added.source.clone(), place);
            self.places.keep_names.insert(added.source.clone());
        }
        Ok(())
    }

    pub(super) fn place_of_added(&self, added: &Addition) -> Name {
        let usual = || self.dir.join(&added.name);
        added.place.clone().unwrap_or_else(usual)
    }
}
