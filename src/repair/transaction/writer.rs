//! A list of steps, taken whole or rolled back. A plan and its undoing both come down to this.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use rayon::prelude::*;

use super::staging::{self, Base, NewFile, Temporary};
use super::{At, Attributes, WriteError};
use crate::model::Name;
use crate::repair::journal::Stamp;
use crate::target::{Entry, Rewrite, Source, entry_at};

pub struct Step {
    /// On this machine.
    pub path: Name,
    /// What has to be there still when the step is taken.
    pub found: Option<Entry>,
    pub wanted: Wanted,
}

pub enum Wanted {
    Nothing,
    Folder,
    Link(Name),
    File(NewFile),
}

impl Wanted {
    pub fn stamp(&self) -> Stamp {
        match self {
            Self::Nothing => Stamp::Absent,
            Self::Folder => Stamp::Folder,
            Self::Link(to) => Stamp::Link(to.clone()),
            Self::File(file) => Stamp::File { len: file.rewrite.len(), fingerprint: file.fingerprint },
        }
    }
}

/// What is at a path now. A last link is not followed.
pub fn look(path: &Name) -> io::Result<Option<Entry>> {
    match entry_at(path.as_path()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        entry => entry.map(Some),
    }
}

pub fn stamp(path: &Name, found: Option<&Entry>) -> Result<Stamp, WriteError> {
    Ok(match found {
        None => Stamp::Absent,
        Some(Entry::Folder) => Stamp::Folder,
        Some(Entry::Link(to)) => Stamp::Link(to.clone()),
        Some(Entry::File { id, .. }) => {
            Stamp::File { len: id.len, fingerprint: staging::open_unchanged(path, id)?.fingerprint().at(path)? }
        }
        Some(Entry::Special) => return Err(WriteError::Changed(path.clone())),
    })
}

/// Takes the steps in order, and returns sentences for the user. The caller holds the locks of their folders.
pub fn apply(steps: &[Step]) -> Result<Vec<String>, WriteError> {
    let is_folder = |step: &&Step| matches!(step.wanted, Wanted::Folder) || step.found == Some(Entry::Folder);
    let passing: BTreeSet<&Name> = steps.iter().filter(is_folder).map(|step| &step.path).collect();
    // A folder that comes or goes can hold no temporary, so the one above it does.
    let home = |step: &Step| step.path.ancestors().find(|folder| !passing.contains(folder)).unwrap_or_default();
    let staged = steps.par_iter().map(|step| Staged::new(step, home(step)));
    let mut staged = staged.collect::<Result<Vec<_>, _>>()?;
    // If the last step fails it has not happened, so it needs no way back.
    for one in staged.iter_mut().rev().skip(1) {
        one.keep_old()?;
    }
    if cfg!(target_os = "macos") {
        flush_drives(staged.iter().map(|one| &one.home));
    }
    for index in 0..staged.len() {
        if let Err(cause) = staged[index].install() {
            return Err(roll_back(&mut staged[..index], cause));
        }
    }
    let notes = staged.into_iter().flat_map(|one| one.notes).collect();
    for folder in steps.iter().map(|step| step.path.parent()).collect::<BTreeSet<_>>() {
        // Some file systems cannot sync a folder. Either name then still leads to a whole file.
        let _ = File::open(folder.as_path()).map(rustix::fs::fsync);
    }
    Ok(notes)
}

/// On a Mac `fsync` leaves data in the drive's cache, where a later rename can overtake it. `sync_all` is
/// `F_FULLFSYNC` there, which empties the whole cache and is slow, so each volume gets one. Network volumes refuse it.
fn flush_drives<'a>(folders: impl Iterator<Item = &'a Name>) {
    let mut flushed = BTreeSet::new();
    for folder in folders.collect::<BTreeSet<_>>().into_iter().flat_map(|folder| File::open(folder.as_path())) {
        if folder.metadata().is_ok_and(|metadata| flushed.insert(metadata.dev())) {
            let _ = folder.sync_all();
        }
    }
}

fn roll_back(installed: &mut [Staged], cause: WriteError) -> WriteError {
    let failures = installed.iter_mut().rev().filter_map(|one| Some((one.revert().err()?, one.step.path.clone())));
    match failures.collect::<Vec<_>>().pop() {
        Some((error, path)) => WriteError::Torn { cause: Box::new(cause), path, error },
        None => cause,
    }
}

struct Staged<'a> {
    step: &'a Step,
    /// The folder that holds its temporaries.
    home: Name,
    new: Option<Temporary>,
    /// What the step replaces, under a second name.
    old: Option<Temporary>,
    notes: Vec<String>,
}

impl<'a> Staged<'a> {
    fn new(step: &'a Step, home: Name) -> Result<Self, WriteError> {
        let path = &step.path;
        let mut notes = Vec::new();
        let new = match &step.wanted {
            Wanted::Nothing | Wanted::Folder => None,
            Wanted::Link(to) => Some(Temporary::symlink(&home, to).at(path)?),
            Wanted::File(file) => Some(file.stage(&home, path, &mut notes)?),
        };
        if matches!((&step.found, &new), (Some(Entry::File { .. }), Some(_)))
            && fs::symlink_metadata(path.as_path()).at(path)?.nlink() > 1
        {
            notes.push(format!("{path} had other hard links, which keep the old content."));
        }
        Ok(Self { step, home, new, old: None, notes })
    }

    fn keep_old(&mut self) -> Result<(), WriteError> {
        let (path, home) = (&self.step.path, &self.home);
        self.old = match &self.step.found {
            Some(Entry::Link(to)) => Some(Temporary::symlink(home, to).at(path)?),
            Some(Entry::File { id, .. }) => Some(Temporary::hard_link(home, path).or_else(|_| {
                // FAT has no hard links, and Linux allows none to another user's file.
                let old = staging::open_unchanged(path, id)?;
                let copy = NewFile {
                    base: Base::Disk { path: path.clone(), id: *id },
                    rewrite: Rewrite::unchanged(id.len),
                    fingerprint: old.fingerprint().at(path)?,
                    attributes: Attributes::of(&old.file).at(path)?,
                };
                copy.stage(home, path, &mut Vec::new())
            })?),
            _ => None,
        };
        Ok(())
    }

    fn install(&mut self) -> Result<(), WriteError> {
        let Step { path, found, wanted } = self.step;
        // The locks keep out only other dyldocs, not a linker.
        if look(path).at(path)? != *found {
            return Err(WriteError::Changed(path.clone()));
        }
        match (self.new.take(), wanted) {
            (Some(new), _) => new.rename_to(path),
            (None, Wanted::Folder) => fs::create_dir(path.as_path()),
            (None, _) if *found != Some(Entry::Folder) => fs::remove_file(path.as_path()),
            (None, _) => match fs::remove_dir(path.as_path()) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    self.notes.push(format!("{path} stays, because other files have been put in it."));
                    Ok(())
                }
                removed => removed,
            },
        }
        .at(path)
    }

    fn revert(&mut self) -> io::Result<()> {
        let path = &self.step.path;
        match (self.old.take(), &self.step.wanted) {
            (Some(old), _) => old.rename_to(path),
            (None, Wanted::Nothing) => fs::create_dir_all(path.as_path()),
            (None, Wanted::Folder) => fs::remove_dir(path.as_path()),
            (None, _) => fs::remove_file(path.as_path()),
        }
    }
}
