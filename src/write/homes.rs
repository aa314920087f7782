//! Where each step's temporaries lie.

use std::collections::{BTreeMap, BTreeSet};

use super::staging::PrivateFolder;
use super::writer::{Step, Wanted};
use super::{At, WriteError};
use crate::model::Name;

/// A temporary lies beside its path, unless that folder itself comes, goes or is narrowed. It then lies in a private
/// folder above, since the folder that it belongs in may be all that keeps others from reading it.
pub struct Homes {
    /// For each folder that changes, the nearest that is there throughout.
    lasting: BTreeMap<Name, Name>,
    /// By the lasting folder that holds each.
    private: BTreeMap<Name, PrivateFolder>,
}

impl Homes {
    pub fn make(steps: &[Step]) -> Result<Self, WriteError> {
        let passing: BTreeSet<&Name> = steps
            .iter()
            .filter(|step| step.makes_or_removes_folder())
            .map(|step| &step.path)
            .collect();
        let mut homes = Self {
            lasting: BTreeMap::new(),
            private: BTreeMap::new(),
        };
        for step in steps {
            let lasting = if step.makes_or_removes_folder() {
                step.path
                    .ancestors()
                    .find(|folder| !passing.contains(folder))
                    .unwrap_or_default()
            } else if matches!(step.wanted, Wanted::NarrowerFolder { .. }) {
                step.path.clone()
            } else {
                continue;
            };
            if !homes.private.contains_key(&lasting) {
                homes.private.insert(
                    lasting.clone(),
                    PrivateFolder::make(&lasting).at(&step.path)?,
                );
            }
            homes.lasting.insert(step.path.clone(), lasting);
        }
        Ok(homes)
    }

    pub fn of(&self, step: &Step) -> Name {
        let folder = step.path.parent();
        self.lasting
            .get(&folder)
            .map_or(folder, |lasting| self.private[lasting].path().clone())
    }
}
