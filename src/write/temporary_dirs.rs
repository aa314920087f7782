//! Choosing the directory that holds each step's temporaries.

use std::collections::{BTreeMap, BTreeSet};

use super::staging::PrivateDir;
use super::writer::{Step, Wanted};
use super::{At, WriteError};
use crate::model::Name;

/// A temporary is put beside its path, unless that directory is itself created, removed or narrowed. Then it is put in a
/// private directory, because the mode of its final directory may be all that keeps other users from reading it.
pub struct TemporaryDirs {
    /// For each directory that changes, the nearest directory that exists throughout the change.
    permanent: BTreeMap<Name, Name>,
    /// The private directories, keyed by the permanent directory that holds each.
    private: BTreeMap<Name, PrivateDir>,
}

impl TemporaryDirs {
    pub fn make(steps: &[Step]) -> Result<Self, WriteError> {
        let made_or_removed: BTreeSet<&Name> = steps
            .iter()
            .filter(|step| step.makes_or_removes_dir())
            .map(|step| &step.path)
            .collect();
        let mut dirs = Self {
            permanent: BTreeMap::new(),
            private: BTreeMap::new(),
        };
        for step in steps {
            let permanent = if step.makes_or_removes_dir() {
                step.path
                    .ancestors()
                    .find(|dir| !made_or_removed.contains(dir))
                    .unwrap_or_default()
            } else if matches!(step.wanted, Wanted::NarrowerDir { .. }) {
                step.path.clone()
            } else {
                continue;
            };
            if !dirs.private.contains_key(&permanent) {
                dirs.private.insert(
                    permanent.clone(),
                    PrivateDir::make(&permanent).at(&step.path)?,
                );
            }
            dirs.permanent.insert(step.path.clone(), permanent);
        }
        Ok(dirs)
    }

    pub fn of(&self, step: &Step) -> Name {
        let dir = step.path.parent();
        self.permanent
            .get(&dir)
            .map_or(dir, |permanent| self.private[permanent].path().clone())
    }
}
