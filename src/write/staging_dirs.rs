//! Chooses the directory in which each step of a transaction keeps its temporary files.
//!
//! Normally that is the parent of the step's path. But the transaction may itself create, remove or
//! restrict that parent, whose final mode may be all that keeps other users from reading the file.
//! A private temporary directory is used then: if `app/lib` is new, `app/lib/libz.so` is first
//! written in `app/.dyldoc-PID-N.tmp/`.

use std::collections::{BTreeMap, BTreeSet};

use super::temporary::TempDir;
use super::transaction::{WantedState, WriteStep};
use super::{ErrorAtPath, WriteError};
use crate::model::Name;

#[derive(Default)]
pub struct StagingDirs {
    /// For each directory that changes, the nearest directory that exists throughout the change.
    nearest_lasting: BTreeMap<Name, Name>,
    /// The private directories, keyed by the lasting directory that holds each.
    private: BTreeMap<Name, TempDir>,
}

impl StagingDirs {
    pub fn create(steps: &[WriteStep]) -> Result<Self, WriteError> {
        let dir_steps = steps.iter().filter(|step| step.makes_or_removes_dir());
        let made_or_removed: BTreeSet<&Name> = dir_steps.map(|step| &step.path).collect();
        let mut dirs = Self::default();
        for step in steps {
            let lasting = if step.makes_or_removes_dir() {
                let mut ancestors = step.path.ancestors();
                let lasting = ancestors.find(|dir| !made_or_removed.contains(dir));
                lasting.unwrap_or_default()
            } else if matches!(step.wanted, WantedState::RestrictedDir { .. }) {
                step.path.clone()
            } else {
                continue;
            };
            if !dirs.private.contains_key(&lasting) {
                let private = TempDir::create_in(&lasting).at(&step.path)?;
                dirs.private.insert(lasting.clone(), private);
            }
            dirs.nearest_lasting.insert(step.path.clone(), lasting);
        }
        Ok(dirs)
    }

    pub fn dir_for(&self, step: &WriteStep) -> Name {
        let parent = step.path.parent();
        match self.nearest_lasting.get(&parent) {
            Some(lasting) => self.private[lasting].path.clone(),
            None => parent,
        }
    }
}
