//! Choosing the folder that holds each step's temporaries.

use std::collections::{BTreeMap, BTreeSet};

use super::staging::PrivateFolder;
use super::writer::{Step, Wanted};
use super::{At, WriteError};
use crate::model::Name;

/// A temporary is put beside its path, unless that folder is itself created, removed or narrowed. Then it is put in a
/// private folder, because the mode of its final folder may be all that keeps other users from reading it.
pub struct TemporaryFolders {
    /// For each folder that changes, the nearest folder that exists throughout the change.
    permanent: BTreeMap<Name, Name>,
    /// The private folders, keyed by the permanent folder that holds each.
    private: BTreeMap<Name, PrivateFolder>,
}

impl TemporaryFolders {
    pub fn make(steps: &[Step]) -> Result<Self, WriteError> {
        let made_or_removed: BTreeSet<&Name> = steps
            .iter()
            .filter(|step| step.makes_or_removes_folder())
            .map(|step| &step.path)
            .collect();
        let mut folders = Self {
            permanent: BTreeMap::new(),
            private: BTreeMap::new(),
        };
        for step in steps {
            let permanent = if step.makes_or_removes_folder() {
                step.path
                    .ancestors()
                    .find(|folder| !made_or_removed.contains(folder))
                    .unwrap_or_default()
            } else if matches!(step.wanted, Wanted::NarrowerFolder { .. }) {
                step.path.clone()
            } else {
                continue;
            };
            if !folders.private.contains_key(&permanent) {
                folders.private.insert(
                    permanent.clone(),
                    PrivateFolder::make(&permanent).at(&step.path)?,
                );
            }
            folders.permanent.insert(step.path.clone(), permanent);
        }
        Ok(folders)
    }

    pub fn of(&self, step: &Step) -> Name {
        let folder = step.path.parent();
        self.permanent
            .get(&folder)
            .map_or(folder, |permanent| self.private[permanent].path().clone())
    }
}
