//! Applying a list of steps, all of them or none. Both `commit` and `undo` use it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use rayon::prelude::*;

use super::staged::Staged;
use super::staging::{self, NewFile};
use super::temporary_dirs::TemporaryDirs;
use super::{At, Attributes, Notice, WriteError, hard_links};
use crate::model::Name;
use crate::vfs::{Entry, Source, entry_at};
use crate::write::journal::Stamp;

pub struct Step {
    /// On this machine.
    pub path: Name,
    /// What was at the path when the step was prepared. The step fails if that has changed.
    pub found: Option<Entry>,
    pub wanted: Wanted,
}

impl Step {
    /// Whether an undo takes away the file or directory that is there, however that is protected.
    pub fn removes_copy(&self) -> bool {
        matches!(
            (&self.found, &self.wanted),
            (Some(Entry::File { .. } | Entry::Dir), Wanted::Nothing)
                | (Some(Entry::Dir), Wanted::Link(_))
        )
    }

    pub fn makes_or_removes_dir(&self) -> bool {
        matches!(
            (&self.found, &self.wanted),
            (_, Wanted::Dir(_)) | (Some(Entry::Dir), Wanted::Nothing | Wanted::Link(_))
        )
    }
}

/// What a step is to leave at its path.
pub enum Wanted {
    /// An undo removes what the change made, even if that is protected from deletion.
    Nothing,
    /// A plan removes a file or link of the user. Protection from deletion is respected.
    PlannedRemoval,
    /// A new directory. A copy has attributes to be given.
    Dir(Option<Attributes>),
    /// A directory that is there already, and is to receive a copy of a more private one.
    NarrowerDir {
        mode: u32,
    },
    Link(Name),
    File(NewFile),
}

impl Wanted {
    pub fn stamp(&self) -> Stamp {
        match self {
            Self::Nothing | Self::PlannedRemoval => Stamp::Absent,
            Self::Dir(_) | Self::NarrowerDir { .. } => Stamp::Dir,
            Self::Link(to) => Stamp::Link(to.clone()),
            Self::File(file) => Stamp::File {
                len: file.rewrite.len(),
                fingerprint: file.fingerprint,
            },
        }
    }
}

/// What is at a path now. A last link is not followed.
pub fn current_entry(path: &Name) -> io::Result<Option<Entry>> {
    match entry_at(path.as_path()) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        entry => entry.map(Some),
    }
}

pub fn stamp(path: &Name, found: Option<&Entry>) -> Result<Stamp, WriteError> {
    Ok(match found {
        None => Stamp::Absent,
        Some(Entry::Dir) => Stamp::Dir,
        Some(Entry::Link(to)) => Stamp::Link(to.clone()),
        Some(Entry::File { id, .. }) => Stamp::File {
            len: id.len,
            fingerprint: staging::open_unchanged(path, id)?.fingerprint().at(path)?,
        },
        Some(Entry::Special) => return Err(WriteError::Changed(path.clone())),
    })
}

/// Takes the steps in order. The caller holds the locks of their directories.
pub fn apply(steps: &[Step]) -> Result<Vec<Notice>, WriteError> {
    let temporary_dirs = TemporaryDirs::make(steps)?;
    let link_sources = hard_links::link_sources(steps);
    let mut notes = hard_links::broken_links(steps, &link_sources)?;
    let mut staged = stage(steps, &link_sources, &temporary_dirs)?;
    let outcome = install(&mut staged);
    // A directory may become read-only, so what it holds goes first.
    let mut deepest_first: Vec<&mut Staged> = staged.iter_mut().collect();
    deepest_first.sort_by(|a, b| b.step.path.cmp(&a.step.path));
    deepest_first
        .into_iter()
        .for_each(Staged::set_last_attributes);
    outcome?;
    notes.extend(staged.into_iter().flat_map(|one| one.notes));
    drop(temporary_dirs);
    for dir in steps
        .iter()
        .map(|step| step.path.parent())
        .collect::<BTreeSet<_>>()
    {
        // Some file systems cannot sync a directory. Either name then still leads to a whole file.
        let _ = File::open(dir.as_path()).map(rustix::fs::fsync);
    }
    Ok(notes)
}

fn stage<'a>(
    steps: &'a [Step],
    link_sources: &[Option<usize>],
    temporary_dirs: &TemporaryDirs,
) -> Result<Vec<Staged<'a>>, WriteError> {
    let mut staged = steps
        .iter()
        .map(|step| Staged::new(step, temporary_dirs.of(step)))
        .collect::<Result<Vec<_>, _>>()?;
    staged
        .par_iter_mut()
        .zip(link_sources)
        .filter(|(_, source)| source.is_none())
        .try_for_each(|(one, _)| one.write_new())?;
    for (index, source) in link_sources.iter().enumerate() {
        if let Some(source) = *source {
            let (earlier, rest) = staged.split_at_mut(index);
            rest[0].share_new(&earlier[source])?;
        }
    }
    Ok(staged)
}

fn install(staged: &mut [Staged]) -> Result<(), WriteError> {
    staged.iter().for_each(Staged::allow_removal);
    // If the last step fails it has changed nothing, so its old file need not be kept.
    for one in staged.iter_mut().rev().skip(1) {
        one.keep_old()?;
    }
    if cfg!(target_os = "macos") {
        flush_drives(staged.iter().map(|one| &one.temporary_dir));
    }
    for index in 0..staged.len() {
        if let Err(cause) = staged[index].install() {
            return Err(roll_back(&mut staged[..=index], cause));
        }
    }
    Ok(())
}

/// On a Mac `fsync` leaves data in the drive's cache, where a later rename can overtake it. `sync_all` is
/// `F_FULLFSYNC` there, which empties the whole cache and is slow, so each volume gets one. Network volumes refuse it.
fn flush_drives<'a>(dirs: impl Iterator<Item = &'a Name>) {
    let mut flushed = BTreeSet::new();
    for dir in dirs
        .collect::<BTreeSet<_>>()
        .into_iter()
        .flat_map(|dir| File::open(dir.as_path()))
    {
        if dir
            .metadata()
            .is_ok_and(|metadata| flushed.insert(metadata.dev()))
        {
            let _ = dir.sync_all();
        }
    }
}

fn roll_back(installed: &mut [Staged], cause: WriteError) -> WriteError {
    let failures = installed
        .iter_mut()
        .rev()
        .filter_map(|one| Some((one.revert().err()?, one.step.path.clone())));
    match failures.collect::<Vec<_>>().pop() {
        Some((error, path)) => WriteError::RollbackFailed {
            cause: Box::new(cause),
            path,
            error,
        },
        None => cause,
    }
}
