//! Undoing a journaled change by turning its records into steps in reverse order, and forgetting an entry.

use rayon::prelude::*;

use super::locks::Locks;
use super::staging::{self, Base, NewFile};
use super::writer::{self, Step, Wanted, current_entry};
use super::{At, Attributes, Notice, WriteError};
use crate::model::Name;
use crate::vfs::Entry;
use crate::write::journal::{JournaledChange, LockedEntry, Record, Stamp, State};

#[derive(Debug)]
pub struct Undone {
    pub description: String,
    /// Each path that had to be changed, and whether it was removed.
    pub paths: Vec<(Name, bool)>,
    pub notes: Vec<Notice>,
}

/// Takes back a change, whole or not at all, and removes its entries.
///
/// A path that is already as it was is skipped. So this also undoes an interrupted change, and finishes an
/// interrupted undo.
pub fn undo(mut entries: Vec<LockedEntry>) -> Result<Undone, WriteError> {
    let parts: Result<_, _> = entries.iter().map(LockedEntry::read).collect();
    let change = JournaledChange::joined(parts?);
    let _locks = Locks::around(change.records.iter().map(|record| &record.path));
    let steps = reverse(&change)?;
    let states: Vec<State> = entries.iter().map(LockedEntry::state).collect();
    for entry in &mut entries {
        entry.mark(State::Pending).at(&entry.path())?;
    }
    let notes = writer::apply(&steps).inspect_err(|error| {
        if !matches!(error, WriteError::RollbackFailed { .. }) {
            for (entry, state) in entries.iter_mut().zip(states) {
                let _ = entry.mark(state);
            }
        }
    })?;
    remove(entries)?;
    let changed = steps
        .into_iter()
        .rev()
        .filter(|step| !left_dir_in_place(step));
    let paths = changed
        .map(|step| (step.path, matches!(step.wanted, Wanted::Nothing)))
        .collect();
    Ok(Undone {
        description: change.description,
        paths,
        notes,
    })
}

/// Drops entries, even damaged ones. An interrupted change's temporaries go with it, as nothing else knows of them.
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

fn reverse(change: &JournaledChange) -> Result<Vec<Step>, WriteError> {
    // While such a link is in place, the paths below it lead to the originals of the change's copies.
    let links = change.records.iter().filter(|record| {
        replaces_link_with_dir(record)
            && current_entry(&record.path).ok().flatten() != Some(Entry::Dir)
    });
    let links: Vec<&Name> = links.map(|record| &record.path).collect();
    let is_reached_through_link = |path: &Name| {
        links
            .iter()
            .any(|link| path != *link && path.is_under(link))
    };
    let records = change
        .records
        .par_iter()
        .rev()
        .filter(|record| !is_reached_through_link(&record.path));
    let steps: Vec<_> = records.map(reverse_step).collect();
    steps.into_iter().filter_map(Result::transpose).collect()
}

fn replaces_link_with_dir(record: &Record) -> bool {
    matches!(
        (&record.before, &record.after),
        (Stamp::Link(_), Stamp::Dir)
    )
}

fn reverse_step(record: &Record) -> Result<Option<Step>, WriteError> {
    let path = &record.path;
    let found = current_entry(path).at(path)?;
    match writer::stamp(path, found.as_ref())? {
        now if now == record.before => return Ok(None),
        // A kill fell between the removal of the one and the making of the other.
        Stamp::Absent if replaces_link_with_dir(record) => {}
        now if now != record.after => return Err(WriteError::ChangedSince(path.clone())),
        _ => {}
    }
    let wanted = match (&record.before, &record.restore) {
        (Stamp::Absent, _) => Wanted::Nothing,
        (Stamp::Link(to), _) => Wanted::Link(to.clone()),
        (Stamp::File { fingerprint, .. }, Some(restore)) => {
            let (base, attributes) = match (&restore.attributes, &found) {
                (Some(attributes), _) => (Base::empty(), attributes.clone()),
                (None, Some(Entry::File { id, .. })) => {
                    let attributes =
                        Attributes::of(&staging::open_unchanged(path, id)?.file, path).at(path)?;
                    (
                        Base::Disk {
                            path: path.clone(),
                            id: *id,
                        },
                        attributes,
                    )
                }
                (None, _) => return Err(WriteError::NotInJournal(path.clone())),
            };
            Wanted::File(NewFile {
                base,
                rewrite: restore.rewrite.clone(),
                fingerprint: *fingerprint,
                attributes,
            })
        }
        _ => return Err(WriteError::NotInJournal(path.clone())),
    };
    Ok(Some(Step {
        path: path.clone(),
        found,
        wanted,
    }))
}

fn left_dir_in_place(step: &Step) -> bool {
    step.found == Some(Entry::Dir) && matches!(current_entry(&step.path), Ok(Some(Entry::Dir)))
}
