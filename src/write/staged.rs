//! One step on its way: staged, installed, perhaps reverted, and settled.

use std::fs;
use std::io::{self, ErrorKind};

use super::staging::{self, Base, NewFile, Temporary};
use super::writer::{Step, Wanted, look};
use super::{At, Attributes, MacAttributes, WriteError, folders};
use crate::model::Name;
use crate::target::{Entry, Rewrite, Source};

pub struct Staged<'a> {
    pub step: &'a Step,
    /// The folder that holds its temporaries.
    pub home: Name,
    pub notes: Vec<String>,
    new: Option<Temporary>,
    /// What the step replaces, under a second name.
    old: Option<Temporary>,
    /// What the folder that the step removes or narrows had.
    old_folder: Option<Attributes>,
    /// What the file or folder that the step removes had.
    old_mac: MacAttributes,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NotTaken,
    Taken,
    Reverted,
}

impl<'a> Staged<'a> {
    pub fn new(step: &'a Step, home: Name) -> Result<Self, WriteError> {
        let path = &step.path;
        let old_folder = (step.found == Some(Entry::Folder))
            .then(|| folders::attributes_of(path))
            .transpose()
            .at(path)?;
        let old_mac = match (&step.found, &step.wanted) {
            (Some(Entry::File { .. } | Entry::Folder), Wanted::Nothing) => {
                MacAttributes::of(path, &fs::symlink_metadata(path.as_path()).at(path)?)
            }
            _ => MacAttributes::default(),
        };
        Ok(Self {
            step,
            home,
            notes: Vec::new(),
            new: None,
            old: None,
            old_folder,
            old_mac,
            progress: Progress::NotTaken,
        })
    }

    pub fn write_new(&mut self) -> Result<(), WriteError> {
        let path = &self.step.path;
        self.new = match &self.step.wanted {
            Wanted::Nothing | Wanted::Folder(_) | Wanted::NarrowerFolder { .. } => None,
            Wanted::Link(to) => Some(Temporary::symlink(&self.home, to).at(path)?),
            Wanted::File(file) => Some(file.stage(&self.home, path, &mut self.notes)?),
        };
        Ok(())
    }

    /// Takes a hard link of the file that `leader` has written. Where there can be none, it writes its own.
    pub fn share_new(&mut self, leader: &Self) -> Result<(), WriteError> {
        let shared = leader.new.as_ref().expect("a leader writes a file");
        match Temporary::hard_link(&self.home, shared.path()) {
            Ok(link) => self.new = Some(link),
            Err(error) => {
                let (path, other) = (&self.step.path, &leader.step.path);
                self.notes.push(format!(
                    "{path} could not stay a hard link of {other}: {error}."
                ));
                self.write_new()?;
            }
        }
        Ok(())
    }

    /// A copy is as protected as its original, which must not keep it from being taken back.
    pub fn allow_removal(&self) {
        self.old_mac.allow_removal(&self.step.path);
        if let (Wanted::Nothing, Some(old)) = (&self.step.wanted, &self.old_folder) {
            folders::allow_emptying(&self.step.path, old.mode);
        }
    }

    pub fn keep_old(&mut self) -> Result<(), WriteError> {
        let (path, home) = (&self.step.path, &self.home);
        self.old = match &self.step.found {
            Some(Entry::Link(to)) => Some(Temporary::symlink(home, to).at(path)?),
            Some(Entry::File { id, .. }) => {
                Some(Temporary::hard_link(home, path).or_else(|_| {
                    // FAT has no hard links, and Linux allows none to another user's file.
                    let old = staging::open_unchanged(path, id)?;
                    let copy = NewFile {
                        base: Base::Disk {
                            path: path.clone(),
                            id: *id,
                        },
                        rewrite: Rewrite::unchanged(id.len),
                        fingerprint: old.fingerprint().at(path)?,
                        attributes: Attributes::of(&old.file, path).at(path)?,
                    };
                    copy.stage(home, path, &mut Vec::new())
                })?)
            }
            _ => None,
        };
        Ok(())
    }

    pub fn install(&mut self) -> Result<(), WriteError> {
        let Step {
            path,
            found,
            wanted,
        } = self.step;
        // The locks keep out only other dyldocs, not a linker.
        if look(path).at(path)? != *found {
            return Err(WriteError::Changed(path.clone()));
        }
        match (self.new.take(), wanted) {
            (Some(new), _) => new.rename_to(path).at(path)?,
            (None, Wanted::Folder(None)) => fs::create_dir(path.as_path()).at(path)?,
            (None, Wanted::Folder(Some(_))) => folders::create_private(path).at(path)?,
            (None, Wanted::NarrowerFolder { mode }) => {
                if let Err(error) = folders::set_mode(path, *mode) {
                    self.notes.push(format!(
                        "{path} lets in more users than the folder copied into it: {error}."
                    ));
                    return Ok(());
                }
                self.notes.push(format!(
                    "{path} was narrowed to mode {mode:o} for the folder copied into it. `dyldoc undo` leaves it so."
                ));
            }
            (None, _) if *found != Some(Entry::Folder) => {
                fs::remove_file(path.as_path()).at(path)?
            }
            (None, _) => match fs::remove_dir(path.as_path()) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    self.notes.push(format!(
                        "{path} stays, because other files have been put in it."
                    ));
                    return Ok(());
                }
                removed => removed.at(path)?,
            },
        }
        self.progress = Progress::Taken;
        Ok(())
    }

    pub fn revert(&mut self) -> io::Result<()> {
        if self.progress != Progress::Taken {
            return Ok(());
        }
        let path = &self.step.path;
        match (self.old.take(), &self.step.wanted, &self.old_folder) {
            (Some(old), ..) => old.rename_to(path),
            (None, Wanted::NarrowerFolder { .. }, Some(old)) => folders::set_mode(path, old.mode),
            (None, Wanted::Nothing, _) => folders::create_private(path),
            (None, Wanted::Folder(_), _) => fs::remove_dir(path.as_path()),
            (None, ..) => fs::remove_file(path.as_path()),
        }?;
        self.progress = Progress::Reverted;
        Ok(())
    }

    /// Gives what would have stood in the way of a rename, or gives back what [`Self::allow_removal`] took.
    pub fn settle(&mut self) {
        let (path, notes) = (&self.step.path, &mut self.notes);
        match (self.progress, &self.step.wanted, &self.old_folder) {
            (Progress::Taken, Wanted::File(file), _) => {
                file.attributes.mac.give_in_place(path, notes)
            }
            (Progress::Taken, Wanted::Folder(Some(attributes)), _) => {
                folders::give_attributes(path, attributes, notes)
            }
            (Progress::Taken, ..) => {}
            (Progress::Reverted, Wanted::Nothing, Some(old)) => {
                folders::give_attributes(path, old, notes)
            }
            (Progress::NotTaken, Wanted::Nothing, Some(old)) => {
                let _ = folders::set_mode(path, old.mode);
                self.old_mac.give_in_place(path, notes);
            }
            _ => self.old_mac.give_in_place(path, notes),
        }
    }
}
