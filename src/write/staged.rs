//! The state of one step during a transaction.
//!
//! `transaction` calls these methods on all steps, phase by phase: `write_new` or `share_new`,
//! `allow_removal`, `back_up_old`, `install`, `revert` if a step failed, and
//! `set_final_attributes`.

use std::fs;
use std::io::{self, ErrorKind};

use super::new_file::{self, Base, NewFile};
use super::temporary::Temporary;
use super::transaction::{WantedState, WriteStep, current_entry};
use super::{At, Attributes, MacAttributes, WriteError, WriteWarning, dirs};
use crate::model::Name;
use crate::vfs::{Entry, Rewrite, Source};

pub struct StagedStep<'a> {
    pub step: &'a WriteStep,
    /// The directory that holds the step's temporary files.
    pub temporary_dir: Name,
    pub warnings: Vec<WriteWarning>,
    /// The new file or symlink, until it is renamed into place.
    new: Option<Temporary>,
    /// A backup of the file or symlink that the step replaces.
    old: Option<Temporary>,
    /// The attributes of the directory that the step removes or makes stricter.
    old_dir: Option<Attributes>,
    /// The Mac attributes of the file or directory that an undo removes.
    old_mac: MacAttributes,
    status: StepStatus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StepStatus {
    NotApplied,
    Applied,
    Reverted,
}

impl<'a> StagedStep<'a> {
    pub fn new(step: &'a WriteStep, temporary_dir: Name) -> Result<Self, WriteError> {
        let path = &step.path;
        let old_dir = if step.found == Some(Entry::Dir) {
            Some(dirs::attributes_of(path).at(path)?)
        } else {
            None
        };
        let old_mac = if step.undoes_creation() {
            MacAttributes::of(path, &fs::symlink_metadata(path.as_path()).at(path)?)
        } else {
            MacAttributes::default()
        };
        Ok(Self {
            step,
            temporary_dir,
            warnings: Vec::new(),
            new: None,
            old: None,
            old_dir,
            old_mac,
            status: StepStatus::NotApplied,
        })
    }

    /// Creates the new file or symlink under a temporary name.
    pub fn write_new(&mut self) -> Result<(), WriteError> {
        let path = &self.step.path;
        self.new = match &self.step.wanted {
            WantedState::Nothing
            | WantedState::PlannedRemoval
            | WantedState::Dir(_)
            | WantedState::NarrowerDir { .. } => None,
            WantedState::Link(to) => Some(Temporary::symlink(&self.temporary_dir, to).at(path)?),
            WantedState::File(file) => {
                Some(file.stage(&self.temporary_dir, path, &mut self.warnings)?)
            }
        };
        Ok(())
    }

    /// Hard-links to the file that `source` has written. If that fails, writes a separate file.
    pub fn share_new(&mut self, source: &Self) -> Result<(), WriteError> {
        let shared = source.new.as_ref().expect("it has written a file");
        match Temporary::hard_link(&self.temporary_dir, shared.path()) {
            Ok(link) => self.new = Some(link),
            Err(error) => {
                self.warnings.push(WriteWarning::HardLinkFailed {
                    path: self.step.path.clone(),
                    other: source.step.path.clone(),
                    error,
                });
                self.write_new()?;
            }
        }
        Ok(())
    }

    /// Removes the protection that a copy inherited from its original, so that `undo` can delete
    /// the copy.
    pub fn allow_removal(&self) {
        self.old_mac.allow_removal(&self.step.path);
        if self.step.undoes_creation()
            && let Some(old) = &self.old_dir
        {
            dirs::allow_emptying(&self.step.path, old.mode);
        }
    }

    /// Backs up the old file or symlink under a temporary name, for [`Self::revert`].
    pub fn back_up_old(&mut self) -> Result<(), WriteError> {
        let (path, temporary_dir) = (&self.step.path, &self.temporary_dir);
        self.old = match &self.step.found {
            Some(Entry::Link(to)) => Some(Temporary::symlink(temporary_dir, to).at(path)?),
            Some(Entry::File { id, .. }) => match Temporary::hard_link(temporary_dir, path) {
                Ok(link) => Some(link),
                // FAT has no hard links, and Linux allows none to another user's file.
                Err(_) => {
                    let old = new_file::open_unchanged(path, id)?;
                    let copy = NewFile {
                        base: Base::Disk {
                            path: path.clone(),
                            id: *id,
                        },
                        rewrite: Rewrite::unchanged(id.len),
                        fingerprint: old.fingerprint().at(path)?,
                        attributes: Attributes::of(&old.file, path).at(path)?,
                    };
                    Some(copy.stage(temporary_dir, path, &mut Vec::new())?)
                }
            },
            _ => None,
        };
        Ok(())
    }

    /// Makes the change visible: renames, creates or removes the path.
    pub fn install(&mut self) -> Result<(), WriteError> {
        let (path, found, wanted) = (&self.step.path, &self.step.found, &self.step.wanted);
        // The locks exclude only other dyldoc processes. A linker may have replaced the file.
        if current_entry(path).at(path)? != *found {
            return Err(WriteError::Changed(path.clone()));
        }
        // `rename` cannot replace a symlink with a directory or the reverse, so the old one is
        // removed first. From then on, a failure must be reverted.
        match (found, wanted) {
            (Some(Entry::Link(_)), WantedState::Dir(_)) => {
                fs::remove_file(path.as_path()).at(path)?;
                self.status = StepStatus::Applied;
            }
            (Some(Entry::Dir), WantedState::Link(_)) => {
                fs::remove_dir(path.as_path()).at(path)?;
                self.status = StepStatus::Applied;
            }
            _ => {}
        }
        match (self.new.take(), wanted) {
            (Some(new), _) => new.rename_to(path).at(path)?,
            (None, WantedState::Dir(None)) => fs::create_dir(path.as_path()).at(path)?,
            (None, WantedState::Dir(Some(_))) => dirs::create_private(path).at(path)?,
            (None, &WantedState::NarrowerDir { mode }) => {
                let path = path.clone();
                if let Err(error) = dirs::set_mode(&path, mode) {
                    self.warnings
                        .push(WriteWarning::DirNotNarrowed { path, error });
                    return Ok(());
                }
                self.warnings.push(WriteWarning::DirNarrowed { path, mode });
            }
            (None, _) if *found != Some(Entry::Dir) => fs::remove_file(path.as_path()).at(path)?,
            (None, _) => match fs::remove_dir(path.as_path()) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    self.warnings
                        .push(WriteWarning::DirNotEmpty { path: path.clone() });
                    return Ok(());
                }
                removed => removed.at(path)?,
            },
        }
        self.status = StepStatus::Applied;
        Ok(())
    }

    /// Reverses [`Self::install`], if that changed anything.
    pub fn revert(&mut self) -> io::Result<()> {
        if self.status != StepStatus::Applied {
            return Ok(());
        }
        let path = &self.step.path;
        // `old` is the backup of a file or symlink. A directory has none, and is created again.
        match (self.old.take(), &self.step.wanted, &self.old_dir) {
            (Some(old), WantedState::Dir(_), _) => {
                // The directory is absent if creating it is what failed.
                let _ = fs::remove_dir(path.as_path());
                old.rename_to(path)
            }
            (Some(old), ..) => old.rename_to(path),
            (None, WantedState::Link(_), Some(_)) => {
                let _ = fs::remove_file(path.as_path());
                dirs::create_private(path)
            }
            (None, WantedState::NarrowerDir { .. }, Some(old)) => dirs::set_mode(path, old.mode),
            (None, WantedState::Nothing, _) => dirs::create_private(path),
            (None, WantedState::Dir(_), _) => fs::remove_dir(path.as_path()),
            (None, ..) => fs::remove_file(path.as_path()),
        }?;
        self.status = StepStatus::Reverted;
        Ok(())
    }

    /// Sets the attributes that would have prevented a rename. If the step was reverted or never
    /// applied, restores the attributes that [`Self::allow_removal`] removed.
    pub fn set_final_attributes(&mut self) {
        let (path, warnings) = (&self.step.path, &mut self.warnings);
        match (self.status, &self.step.wanted, &self.old_dir) {
            (StepStatus::Applied, WantedState::File(file), _) => {
                file.attributes.mac.apply_after_rename(path, warnings)
            }
            (StepStatus::Applied, WantedState::Dir(Some(attributes)), _) => {
                dirs::set_attributes(path, attributes, warnings)
            }
            (StepStatus::Applied, ..) => {}
            (StepStatus::Reverted, WantedState::Nothing | WantedState::Link(_), Some(old)) => {
                dirs::set_attributes(path, old, warnings)
            }
            (StepStatus::NotApplied, WantedState::Nothing | WantedState::Link(_), Some(old)) => {
                let _ = dirs::set_mode(path, old.mode);
                self.old_mac.apply_after_rename(path, warnings);
            }
            _ => self.old_mac.apply_after_rename(path, warnings),
        }
    }
}
