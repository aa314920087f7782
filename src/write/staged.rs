//! The phases of one step: staging, installing, reverting after a failure, and setting the last attributes.

use std::fs;
use std::io::{self, ErrorKind};

use super::staging::{self, Base, NewFile, Temporary};
use super::writer::{Step, Wanted, current_entry};
use super::{At, Attributes, MacAttributes, Notice, WriteError, dirs};
use crate::model::Name;
use crate::vfs::{Entry, Rewrite, Source};

pub struct Staged<'a> {
    pub step: &'a Step,
    /// The directory that holds its temporaries.
    pub temporary_dir: Name,
    pub notes: Vec<Notice>,
    new: Option<Temporary>,
    /// What the step replaces, under a second name.
    old: Option<Temporary>,
    /// The attributes of the directory that the step removes or narrows.
    old_dir: Option<Attributes>,
    /// The Mac attributes of the file or directory that an undo removes.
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
    pub fn new(step: &'a Step, temporary_dir: Name) -> Result<Self, WriteError> {
        let path = &step.path;
        let old_dir = if step.found == Some(Entry::Dir) {
            Some(dirs::attributes_of(path).at(path)?)
        } else {
            None
        };
        let old_mac = if step.removes_copy() {
            MacAttributes::of(path, &fs::symlink_metadata(path.as_path()).at(path)?)
        } else {
            MacAttributes::default()
        };
        Ok(Self {
            step,
            temporary_dir,
            notes: Vec::new(),
            new: None,
            old: None,
            old_dir,
            old_mac,
            progress: Progress::NotTaken,
        })
    }

    pub fn write_new(&mut self) -> Result<(), WriteError> {
        let path = &self.step.path;
        self.new = match &self.step.wanted {
            Wanted::Nothing
            | Wanted::PlannedRemoval
            | Wanted::Dir(_)
            | Wanted::NarrowerDir { .. } => None,
            Wanted::Link(to) => Some(Temporary::symlink(&self.temporary_dir, to).at(path)?),
            Wanted::File(file) => Some(file.stage(&self.temporary_dir, path, &mut self.notes)?),
        };
        Ok(())
    }

    /// Makes a hard link of the file that `source` has written. If that fails, writes a separate file.
    pub fn share_new(&mut self, source: &Self) -> Result<(), WriteError> {
        let shared = source
            .new
            .as_ref()
            .expect("the source of a link writes a file");
        match Temporary::hard_link(&self.temporary_dir, shared.path()) {
            Ok(link) => self.new = Some(link),
            Err(error) => {
                self.notes.push(Notice::HardLinkFailed {
                    path: self.step.path.clone(),
                    other: source.step.path.clone(),
                    error,
                });
                self.write_new()?;
            }
        }
        Ok(())
    }

    /// Lifts the protection that a copy took from its original, so that undoing can remove the copy.
    pub fn allow_removal(&self) {
        self.old_mac.allow_removal(&self.step.path);
        if self.step.removes_copy()
            && let Some(old) = &self.old_dir
        {
            dirs::allow_emptying(&self.step.path, old.mode);
        }
    }

    pub fn keep_old(&mut self) -> Result<(), WriteError> {
        let (path, temporary_dir) = (&self.step.path, &self.temporary_dir);
        self.old = match &self.step.found {
            Some(Entry::Link(to)) => Some(Temporary::symlink(temporary_dir, to).at(path)?),
            Some(Entry::File { id, .. }) => {
                Some(Temporary::hard_link(temporary_dir, path).or_else(|_| {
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
                    copy.stage(temporary_dir, path, &mut Vec::new())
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
        if current_entry(path).at(path)? != *found {
            return Err(WriteError::Changed(path.clone()));
        }
        // No rename exchanges a link and a directory. From here on, a failure has something to revert.
        match (found, wanted) {
            (Some(Entry::Link(_)), Wanted::Dir(_)) => {
                fs::remove_file(path.as_path()).at(path)?;
                self.progress = Progress::Taken;
            }
            (Some(Entry::Dir), Wanted::Link(_)) => {
                fs::remove_dir(path.as_path()).at(path)?;
                self.progress = Progress::Taken;
            }
            _ => {}
        }
        match (self.new.take(), wanted) {
            (Some(new), _) => new.rename_to(path).at(path)?,
            (None, Wanted::Dir(None)) => fs::create_dir(path.as_path()).at(path)?,
            (None, Wanted::Dir(Some(_))) => dirs::create_private(path).at(path)?,
            (None, Wanted::NarrowerDir { mode }) => {
                if let Err(error) = dirs::set_mode(path, *mode) {
                    self.notes.push(Notice::DirNotNarrowed {
                        path: path.clone(),
                        error,
                    });
                    return Ok(());
                }
                self.notes.push(Notice::DirNarrowed {
                    path: path.clone(),
                    mode: *mode,
                });
            }
            (None, _) if *found != Some(Entry::Dir) => fs::remove_file(path.as_path()).at(path)?,
            (None, _) => match fs::remove_dir(path.as_path()) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    self.notes.push(Notice::DirNotEmpty { path: path.clone() });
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
        match (self.old.take(), &self.step.wanted, &self.old_dir) {
            (Some(old), Wanted::Dir(_), _) => {
                // It is absent if making it is what failed.
                let _ = fs::remove_dir(path.as_path());
                old.rename_to(path)
            }
            (Some(old), ..) => old.rename_to(path),
            (None, Wanted::Link(_), Some(_)) => {
                let _ = fs::remove_file(path.as_path());
                dirs::create_private(path)
            }
            (None, Wanted::NarrowerDir { .. }, Some(old)) => dirs::set_mode(path, old.mode),
            (None, Wanted::Nothing, _) => dirs::create_private(path),
            (None, Wanted::Dir(_), _) => fs::remove_dir(path.as_path()),
            (None, ..) => fs::remove_file(path.as_path()),
        }?;
        self.progress = Progress::Reverted;
        Ok(())
    }

    /// Sets the attributes that would have prevented a rename, or restores those that [`Self::allow_removal`] lifted.
    pub fn set_last_attributes(&mut self) {
        let (path, notes) = (&self.step.path, &mut self.notes);
        match (self.progress, &self.step.wanted, &self.old_dir) {
            (Progress::Taken, Wanted::File(file), _) => {
                file.attributes.mac.give_in_place(path, notes)
            }
            (Progress::Taken, Wanted::Dir(Some(attributes)), _) => {
                dirs::give_attributes(path, attributes, notes)
            }
            (Progress::Taken, ..) => {}
            (Progress::Reverted, Wanted::Nothing | Wanted::Link(_), Some(old)) => {
                dirs::give_attributes(path, old, notes)
            }
            (Progress::NotTaken, Wanted::Nothing | Wanted::Link(_), Some(old)) => {
                let _ = dirs::set_mode(path, old.mode);
                self.old_mac.give_in_place(path, notes);
            }
            _ => self.old_mac.give_in_place(path, notes),
        }
    }
}
