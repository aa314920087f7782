//! Undoes a journaled change by turning its records into transaction steps, in reverse order.

use rayon::prelude::*;

use super::locks::Locks;
use super::new_file::{self, Base, NewFile};
use super::transaction::{self, WantedState, WriteStep, current_entry};
use super::{At, Attributes, WriteError, WriteWarning};
use crate::model::Name;
use crate::vfs::Entry;
use crate::write::journal::{JournalState, JournaledChange, LockedEntry, Record, Stamp};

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
    let change = JournaledChange::joined(parts?);
    let _locks = Locks::around(change.records.iter().map(|record| &record.path));
    let steps = reverse(&change)?;
    let states: Vec<JournalState> = entries.iter().map(LockedEntry::state).collect();
    for entry in &mut entries {
        entry.mark(JournalState::Pending).at(&entry.path())?;
    }
    let warnings = match transaction::apply(&steps) {
        Ok(warnings) => warnings,
        Err(error @ WriteError::RollbackFailed { .. }) => return Err(error),
        Err(error) => {
            // No file has changed, so the entries return to their earlier states.
            for (entry, state) in entries.iter_mut().zip(states) {
                let _ = entry.mark(state);
            }
            return Err(error);
        }
    };
    remove(entries)?;
    let mut paths = Vec::new();
    for step in steps.into_iter().rev() {
        if !left_dir_in_place(&step) {
            paths.push((step.path, matches!(step.wanted, WantedState::Nothing)));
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
        Locks::remove_temporaries_around(change.records.iter().map(|record| &record.path));
    }
    remove(entries)
}

fn remove(entries: Vec<LockedEntry>) -> Result<(), WriteError> {
    entries.into_iter().rev().try_for_each(|entry| {
        let path = entry.path();
        entry.remove().at(&path)
    })
}

/// Returns the steps that reverse `change`.
fn reverse(change: &JournaledChange) -> Result<Vec<WriteStep>, WriteError> {
    // The change may have been interrupted before it replaced a symlink with a directory. Paths
    // below that symlink then resolve to the user's original files, which must not be removed.
    let mut links: Vec<&Name> = Vec::new();
    for record in &change.records {
        if replaces_link_with_dir(record)
            && current_entry(&record.path).ok().flatten() != Some(Entry::Dir)
        {
            links.push(&record.path);
        }
    }
    let records = change.records.par_iter().rev().filter(|record| {
        let (path, mut links) = (&record.path, links.iter());
        !links.any(|link| path != *link && path.is_under(link))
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
        now if now != record.after => return Err(WriteError::ChangedSince(path.clone())),
        _ => {}
    }
    let wanted = match (&record.before, &record.restore) {
        (Stamp::Absent, _) => WantedState::Nothing,
        (Stamp::Link(to), _) => WantedState::Link(to.clone()),
        (Stamp::File { fingerprint, .. }, Some(restore)) => {
            let (base, attributes) = match (&restore.attributes, &found) {
                (Some(attributes), _) => (Base::empty(), attributes.clone()),
                (None, &Some(Entry::File { id, .. })) => {
                    let file = new_file::open_unchanged(path, &id)?.file;
                    let attributes = Attributes::of(&file, path).at(path)?;
                    let path = path.clone();
                    (Base::Disk { path, id }, attributes)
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
