//! Undoes a change from the journal, by turning its records into transaction steps.
//!
//! A *record* describes one path. It has a `Stamp` (the file type, and a file's size and hash) from
//! before the change and one from after it, and the data to rebuild an old file. A path is restored
//! only if it still matches the second stamp, so that later work is never lost.

use rayon::prelude::*;

use super::journal::{JournalState, JournaledChange, LockedEntry, Record, Stamp};
use super::locks::{self, DirLocks};
use super::new_file::{self, Base, NewFile};
use super::transaction::{self, WantedState, WriteStep, current_entry};
use super::{Attributes, ErrorAtPath, WriteError, WriteWarning};
use crate::model::Name;
use crate::vfs::Entry;

/// The result of a successful [`undo`].
#[derive(Debug)]
pub struct Undone {
    pub description: String,
    /// Each path that had to be changed, and whether it was removed.
    pub paths: Vec<(Name, bool)>,
    pub warnings: Vec<WriteWarning>,
}

/// Reverses a change, completely or not at all, and removes its journal entries.
///
/// A path that is already in its old state is skipped. This function therefore also reverses an
/// interrupted change, and finishes an interrupted undo.
pub fn undo(mut entries: Vec<LockedEntry>) -> Result<Undone, WriteError> {
    let parts: Result<_, _> = entries.iter().map(LockedEntry::read).collect();
    let change = JournaledChange::merge(parts?);
    let _locks = DirLocks::for_parents_of(change.paths());
    let steps = reverse_steps(&change)?;
    let old_states: Vec<JournalState> = entries.iter().map(LockedEntry::state).collect();
    for entry in &mut entries {
        entry.mark(JournalState::Pending).at(&entry.path())?;
    }
    let warnings = match transaction::apply(&steps) {
        Ok(warnings) => warnings,
        Err(error @ WriteError::RollbackFailed { .. }) => return Err(error),
        Err(error) => {
            // No file has changed, so the entries return to their earlier states.
            for (entry, state) in entries.iter_mut().zip(old_states) {
                let _ = entry.mark(state);
            }
            return Err(error);
        }
    };
    remove_entries(entries)?;
    let mut paths = Vec::new();
    for step in steps.into_iter().rev() {
        if !left_dir_in_place(&step) {
            paths.push((step.path, matches!(step.wanted, WantedState::RemovedByUndo)));
        }
    }
    Ok(Undone {
        description: change.description,
        paths,
        warnings,
    })
}

/// Removes journal entries, even damaged ones, without undoing them. The temporary files of an
/// interrupted change are removed too, because only its entry records where they are.
pub fn forget(entries: Vec<LockedEntry>) -> Result<(), WriteError> {
    for change in entries.iter().flat_map(LockedEntry::read) {
        locks::clean_parents_of(change.paths());
    }
    remove_entries(entries)
}

fn remove_entries(entries: Vec<LockedEntry>) -> Result<(), WriteError> {
    for entry in entries.into_iter().rev() {
        let path = entry.path();
        entry.remove().at(&path)?;
    }
    Ok(())
}

/// Returns the steps that reverse `change`, last record first.
fn reverse_steps(change: &JournaledChange) -> Result<Vec<WriteStep>, WriteError> {
    // The change may have been interrupted before it replaced a symlink with a directory. Paths
    // below that symlink then resolve to the user's original files, which must not be removed.
    let mut unreplaced_links = Vec::new();
    for record in &change.records {
        if replaces_link_with_dir(record)
            && current_entry(&record.path).ok().flatten() != Some(Entry::Dir)
        {
            unreplaced_links.push(&record.path);
        }
    }
    let records = change.records.par_iter().rev().filter(|record| {
        let mut links = unreplaced_links.iter();
        !links.any(|&link| record.path != *link && record.path.is_under(link))
    });
    // Collected first, so that the error reported does not depend on the order of the threads.
    let steps: Vec<_> = records.map(reverse_step).collect();
    steps.into_iter().filter_map(Result::transpose).collect()
}

fn replaces_link_with_dir(record: &Record) -> bool {
    matches!(record.before, Stamp::Link(_)) && record.after == Stamp::Dir
}

/// Returns the step that reverses `record`, or `None` if the path is already in its old state.
fn reverse_step(record: &Record) -> Result<Option<WriteStep>, WriteError> {
    let path = &record.path;
    let found = current_entry(path).at(path)?;
    match transaction::stamp(path, found.as_ref())? {
        now if now == record.before => return Ok(None),
        // The process was killed after removing the symlink and before creating the directory.
        Stamp::Absent if replaces_link_with_dir(record) => {}
        now if now != record.after => return Err(WriteError::ChangedSinceCommit(path.clone())),
        _ => {}
    }
    let wanted = match (&record.before, &record.restore) {
        (Stamp::Absent, _) => WantedState::RemovedByUndo,
        (Stamp::Link(to), _) => WantedState::Link(to.clone()),
        (Stamp::File { fingerprint, .. }, Some(restore)) => {
            let (base, attributes) = match (&restore.attributes, &found) {
                // The file was replaced or removed, so the journal has all of it.
                (Some(attributes), _) => (Base::empty(), attributes.clone()),
                // The file was edited, so the journal has only the overwritten bytes.
                (None, &Some(Entry::File { id, .. })) => {
                    let file = new_file::open_unchanged(path, &id)?.file;
                    let attributes = Attributes::read(&file, path).at(path)?;
                    let path = path.clone();
                    (Base::OnDisk { path, id }, attributes)
                }
                (None, _) => return Err(WriteError::NotInJournal(path.clone())),
            };
            WantedState::File(NewFile {
                base,
                rewrite: restore.rewrite.clone(),
                fingerprint: *fingerprint,
                attributes,
            })
        }
        _ => return Err(WriteError::NotInJournal(path.clone())),
    };
    let path = path.clone();
    Ok(Some(WriteStep {
        path,
        found,
        wanted,
    }))
}

/// Whether a step left its directory in place, because the directory was not empty.
fn left_dir_in_place(step: &WriteStep) -> bool {
    step.found == Some(Entry::Dir) && matches!(current_entry(&step.path), Ok(Some(Entry::Dir)))
}
