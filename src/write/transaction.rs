//! Applies a list of steps so that either all take effect or none does. Both `commit` and `undo`
//! use it.
//!
//! [`apply`] first writes every new file under a temporary name, which is where most failures (a
//! full disk, a denied permission) occur. It then gives each old file a second, temporary name as
//! a backup, and renames the new files into place one by one. If a step fails, the backups are
//! renamed back in reverse order.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use rayon::prelude::*;

use super::journal::Stamp;
use super::new_file::{self, NewFile};
use super::staged::StagedStep;
use super::staging_dirs::StagingDirs;
use super::{Attributes, ErrorAtPath, WriteError, WriteWarning, hard_links};
use crate::model::Name;
use crate::vfs::{Entry, Source, entry_at};

/// The change to one path.
pub struct WriteStep {
    pub path: Name,
    /// What was at the path when the step was prepared. The step fails if that has changed.
    pub found: Option<Entry>,
    pub wanted: WantedState,
}

impl WriteStep {
    /// Whether this step undoes the creation of a file or directory. Such a step overrides any
    /// protection from deletion that the copy inherited from its original.
    pub fn undoes_creation(&self) -> bool {
        match self.wanted {
            WantedState::RemovedByUndo => {
                matches!(self.found, Some(Entry::File { .. } | Entry::Dir))
            }
            // Only `undo` puts a symlink where a directory is.
            WantedState::Link(_) => self.found == Some(Entry::Dir),
            _ => false,
        }
    }

    pub fn makes_or_removes_dir(&self) -> bool {
        match self.wanted {
            WantedState::Dir(_) => true,
            WantedState::RemovedByUndo | WantedState::Link(_) => self.found == Some(Entry::Dir),
            _ => false,
        }
    }
}

/// What should be at a step's path afterward.
pub enum WantedState {
    /// `undo` removes what the change created, even if it is protected from deletion.
    RemovedByUndo,
    /// A plan removes a user's file or symlink. Protection from deletion is respected.
    RemovedByPlan,
    /// A new directory. A copied directory has the attributes of its original.
    Dir(Option<Attributes>),
    /// An existing directory with a stricter mode, because a more private one is copied into it.
    RestrictedDir {
        mode: u32,
    },
    Link(Name),
    File(NewFile),
}

impl WantedState {
    /// The summary of this state that the journal stores, so that `undo` can detect later changes.
    pub fn stamp(&self) -> Stamp {
        match self {
            Self::RemovedByUndo | Self::RemovedByPlan => Stamp::Absent,
            Self::Dir(_) | Self::RestrictedDir { .. } => Stamp::Dir,
            Self::Link(to) => Stamp::Link(to.clone()),
            Self::File(file) => Stamp::File {
                len: file.rewrite.len(),
                fingerprint: file.fingerprint,
            },
        }
    }
}

/// Returns what is at `path` now, without following a final symlink.
pub fn current_entry(path: &Name) -> io::Result<Option<Entry>> {
    match entry_at(path.as_path()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        entry => entry.map(Some),
    }
}

/// Returns the journal's stamp for `found`, which is the entry at `path`. A file is read in full.
pub fn stamp(path: &Name, found: Option<&Entry>) -> Result<Stamp, WriteError> {
    Ok(match found {
        None => Stamp::Absent,
        Some(Entry::Dir) => Stamp::Dir,
        Some(Entry::Link(to)) => Stamp::Link(to.clone()),
        Some(Entry::File { id, .. }) => Stamp::File {
            len: id.len,
            fingerprint: new_file::open_unchanged(path, id)?.fingerprint().at(path)?,
        },
        Some(Entry::Special) => return Err(WriteError::ChangedSincePlan(path.clone())),
    })
}

/// Applies the steps in order. The caller must hold the locks of their directories.
pub fn apply(steps: &[WriteStep]) -> Result<Vec<WriteWarning>, WriteError> {
    let staging_dirs = StagingDirs::create(steps)?;
    let shared_with = hard_links::find_shared_files(steps);
    let mut warnings = hard_links::warn_of_broken_links(steps, &shared_with)?;
    let mut staged = stage(steps, &shared_with, &staging_dirs)?;
    let installed = install(&mut staged);
    // A directory may become read-only, so its contents get their attributes first.
    let mut deepest_first: Vec<&mut StagedStep> = staged.iter_mut().collect();
    deepest_first.sort_by(|a, b| b.step.path.cmp(&a.step.path));
    for step in deepest_first {
        step.set_final_attributes();
    }
    installed?;
    warnings.extend(staged.into_iter().flat_map(|step| step.warnings));
    drop(staging_dirs);
    let dirs: BTreeSet<Name> = steps.iter().map(|step| step.path.parent()).collect();
    for dir in dirs {
        // Some file systems cannot sync a directory. After a crash the path then holds either the
        // old file or the new one, but never a partial file.
        let _ = File::open(dir.as_path()).map(rustix::fs::fsync);
    }
    Ok(warnings)
}

/// Writes the new files in parallel. If `shared_with[i]` is the index of an earlier step, step `i`
/// instead gets a hard link to that step's new file.
fn stage<'a>(
    steps: &'a [WriteStep],
    shared_with: &[Option<usize>],
    staging_dirs: &StagingDirs,
) -> Result<Vec<StagedStep<'a>>, WriteError> {
    let mut staged = Vec::new();
    for step in steps {
        staged.push(StagedStep::new(step, staging_dirs.dir_for(step))?);
    }
    staged
        .par_iter_mut()
        .zip(shared_with)
        .filter(|(_, source)| source.is_none())
        .try_for_each(|(step, _)| step.write_new())?;
    for (index, source) in shared_with.iter().enumerate() {
        if let Some(source) = *source {
            let (earlier, rest) = staged.split_at_mut(index);
            rest[0].link_to_new_file_of(&earlier[source])?;
        }
    }
    Ok(staged)
}

/// Backs up the old files and renames the new ones into place. Rolls back on failure.
fn install(staged: &mut [StagedStep]) -> Result<(), WriteError> {
    staged.iter().for_each(StagedStep::allow_removal);
    let count = staged.len();
    for (index, staged) in staged.iter_mut().enumerate() {
        // A file is replaced at once or not at all, so the last one needs no backup.
        let is_last_file =
            index + 1 == count && matches!(staged.step.found, Some(Entry::File { .. }));
        if !is_last_file {
            staged.back_up_old()?;
        }
    }
    if cfg!(target_os = "macos") {
        flush_drives(staged.iter().map(|step| &step.staging_dir));
    }
    for index in 0..staged.len() {
        if let Err(cause) = staged[index].install() {
            return Err(roll_back(&mut staged[..=index], cause));
        }
    }
    Ok(())
}

/// Flushes the write cache of each drive that holds one of `dirs`.
///
/// On macOS `fsync` leaves data in the drive's cache, where a later rename can overtake it.
/// `sync_all` is `F_FULLFSYNC` there, which empties the whole cache and is slow, so it is called
/// once for each volume. Network volumes do not support it.
fn flush_drives<'a>(dirs: impl Iterator<Item = &'a Name>) {
    let mut flushed = BTreeSet::new();
    let dirs: BTreeSet<&Name> = dirs.collect();
    for dir in dirs {
        if let Ok(dir) = File::open(dir.as_path())
            && let Ok(metadata) = dir.metadata()
            && flushed.insert(metadata.dev())
        {
            let _ = dir.sync_all();
        }
    }
}

/// Reverts as many steps as possible, last first, and returns the error to report.
fn roll_back(installed: &mut [StagedStep], cause: WriteError) -> WriteError {
    let mut failure = None;
    for staged in installed.iter_mut().rev() {
        if let Err(error) = staged.revert() {
            failure = Some((error, staged.step.path.clone()));
        }
    }
    let Some((error, path)) = failure else {
        return cause;
    };
    let cause = Box::new(cause);
    WriteError::RollbackFailed { cause, path, error }
}
