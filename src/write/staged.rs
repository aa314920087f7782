//! Carries out one *step* of a transaction, which changes a path from what was `found` there to
//! what is `wanted`. To *revert* is to take a step back because its transaction failed. *Undo* is
//! the user's command, whose steps come through here like any others.
//!
//! `transaction` calls these methods on all steps, phase by phase:
//!
//! 1. `write_new` or `link_to_new_file_of` puts the new content under a temporary name.
//! 2. `allow_removal` and `back_up_old` prepare the old content for its replacement.
//! 3. `install` changes the path. If any step fails, `revert` takes that back.
//! 4. `set_final_attributes` sets the attributes that would have prevented a rename.

use std::fs;
use std::io::{self, ErrorKind};

use super::new_file::NewFile;
use super::temporary::TempPath;
use super::transaction::{WantedState, WriteStep, current_entry};
use super::{Attributes, ErrorAtPath, MacAttributes, WriteError, WriteWarning, dirs};
use crate::model::Name;
use crate::vfs::Entry;

pub struct StagedStep<'a> {
    pub step: &'a WriteStep,
    pub staging_dir: Name,
    pub warnings: Vec<WriteWarning>,
    /// The new file or symlink, until it is renamed into place.
    new_entry: Option<TempPath>,
    /// The file or symlink that the step replaces or removes.
    backup: Option<TempPath>,
    /// The attributes of the directory that the step removes or makes stricter.
    old_dir: Option<Attributes>,
    /// The macOS ACL and file flags of the file or directory that an undo removes.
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
    pub fn new(step: &'a WriteStep, staging_dir: Name) -> Result<Self, WriteError> {
        let path = &step.path;
        let (mut old_dir, mut old_mac) = (None, MacAttributes::default());
        if step.found == Some(Entry::Dir) {
            old_dir = Some(dirs::read_attributes(path).at(path)?);
        }
        if step.undoes_creation() {
            old_mac = MacAttributes::read(path, &fs::symlink_metadata(path.as_path()).at(path)?);
        }
        Ok(Self {
            step,
            staging_dir,
            warnings: Vec::new(),
            new_entry: None,
            backup: None,
            old_dir,
            old_mac,
            status: StepStatus::NotApplied,
        })
    }

    /// Creates the new file or symlink under a temporary name.
    pub fn write_new(&mut self) -> Result<(), WriteError> {
        let (path, dir) = (&self.step.path, &self.staging_dir);
        self.new_entry = match &self.step.wanted {
            WantedState::Link(to) => Some(TempPath::symlink(dir, to).at(path)?),
            WantedState::File(file) => Some(file.stage(dir, path, &mut self.warnings)?),
            _ => None,
        };
        Ok(())
    }

    /// Hard-links to the file that `source` has written. If that fails, writes a separate file.
    pub fn link_to_new_file_of(&mut self, source: &Self) -> Result<(), WriteError> {
        let shared = source.new_entry.as_ref().expect("it has written a file");
        match TempPath::hard_link(&self.staging_dir, shared.path()) {
            Ok(link) => self.new_entry = Some(link),
            Err(error) => {
                let (path, other) = (self.step.path.clone(), source.step.path.clone());
                let warning = WriteWarning::HardLinkFailed { path, other, error };
                self.warnings.push(warning);
                self.write_new()?;
            }
        }
        Ok(())
    }

    /// Lets an undo delete a copy that inherited an ACL, flag or read-only mode that forbids it.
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
        let (path, dir) = (&self.step.path, &self.staging_dir);
        self.backup = match &self.step.found {
            Some(Entry::Link(to)) => Some(TempPath::symlink(dir, to).at(path)?),
            Some(Entry::File { id, .. }) => Some(match TempPath::hard_link(dir, path) {
                Ok(link) => link,
                // FAT has no hard links, and Linux allows none to another user's file.
                Err(_) => NewFile::copy_of(path, *id)?.stage(dir, path, &mut Vec::new())?,
            }),
            _ => None,
        };
        Ok(())
    }

    /// Changes the path. A directory that cannot be restricted, or is not empty, gets a warning.
    pub fn install(&mut self) -> Result<(), WriteError> {
        let (path, found, wanted) = (&self.step.path, &self.step.found, &self.step.wanted);
        // The locks exclude only other dyldoc processes. A linker may have replaced the file.
        if current_entry(path).at(path)? != *found {
            return Err(WriteError::ChangedSincePlan(path.clone()));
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
        match wanted {
            WantedState::File(_) | WantedState::Link(_) => {
                let new_entry = self.new_entry.take().expect("it was written earlier");
                new_entry.rename_to(path).at(path)?
            }
            WantedState::Dir(None) => fs::create_dir(path.as_path()).at(path)?,
            // A copied directory stays private until it gets its original's attributes.
            WantedState::Dir(Some(_)) => dirs::create_private(path).at(path)?,
            &WantedState::RestrictedDir { mode } => {
                let path = path.clone();
                if let Err(error) = dirs::set_mode(&path, mode) {
                    let warning = WriteWarning::DirModeNotRestricted { path, error };
                    self.warnings.push(warning);
                    return Ok(());
                }
                self.warnings
                    .push(WriteWarning::DirModeRestricted { path, mode });
            }
            // What remains is a removal.
            _ if *found == Some(Entry::Dir) => match fs::remove_dir(path.as_path()) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    let path = path.clone();
                    self.warnings.push(WriteWarning::DirNotEmpty { path });
                    return Ok(());
                }
                removed => removed.at(path)?,
            },
            _ => fs::remove_file(path.as_path()).at(path)?,
        }
        self.status = StepStatus::Applied;
        Ok(())
    }

    /// Reverses [`Self::install`], if that changed anything.
    pub fn revert(&mut self) -> io::Result<()> {
        if self.status != StepStatus::Applied {
            return Ok(());
        }
        let (path, wanted) = (&self.step.path, &self.step.wanted);
        if let Some(backup) = self.backup.take() {
            // The path was a file or symlink, which `rename` cannot put over a directory.
            if let WantedState::Dir(_) = wanted {
                // The directory is absent if creating it is what failed.
                let _ = fs::remove_dir(path.as_path());
            }
            backup.rename_to(path)?;
        } else {
            match (wanted, &self.old_dir) {
                // The path was a directory. `set_final_attributes` restores a removed one's mode.
                (WantedState::Link(_), Some(_)) => {
                    let _ = fs::remove_file(path.as_path());
                    dirs::create_private(path)?
                }
                (WantedState::RestrictedDir { .. }, Some(old)) => dirs::set_mode(path, old.mode)?,
                (WantedState::RemovedByUndo, _) => dirs::create_private(path)?,
                // The path was absent.
                (WantedState::Dir(_), _) => fs::remove_dir(path.as_path())?,
                _ => fs::remove_file(path.as_path())?,
            }
        }
        self.status = StepStatus::Reverted;
        Ok(())
    }

    /// Sets the attributes that would have prevented a rename, such as macOS's immutable flag. If
    /// the step was reverted or never applied, restores what [`Self::allow_removal`] removed.
    pub fn set_final_attributes(&mut self) {
        let (path, warnings) = (&self.step.path, &mut self.warnings);
        if self.status == StepStatus::Applied {
            match &self.step.wanted {
                WantedState::File(file) => file.attributes.mac.apply_after_rename(path, warnings),
                WantedState::Dir(Some(new)) => dirs::set_attributes(path, new, warnings),
                _ => {}
            }
            return;
        }
        if self.step.undoes_creation()
            && let Some(old) = &self.old_dir
        {
            if self.status == StepStatus::Reverted {
                // `revert` has created the directory again, without any of its attributes.
                return dirs::set_attributes(path, old, warnings);
            }
            let _ = dirs::set_mode(path, old.mode);
        }
        self.old_mac.apply_after_rename(path, warnings);
    }
}
