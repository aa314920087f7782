//! A journal entry, run backwards through the same writer.

use rayon::prelude::*;

use super::locks::Locks;
use super::staging::{self, Base, NewFile};
use super::writer::{self, Step, Wanted, look};
use super::{At, Attributes, WriteError};
use crate::model::Name;
use crate::target::Entry;
use crate::write::journal::{Claim, Record, Stamp, State, Story};

pub struct Undone {
    pub description: String,
    /// Each path that had to be changed, and whether it was removed.
    pub paths: Vec<(Name, bool)>,
    pub notes: Vec<String>,
}

/// Takes back a change, whole or not at all, and removes its entry.
///
/// A path that is already as it was is passed over. That is all it takes to undo a plan that was interrupted, or to
/// finish an undo that was.
pub fn undo(mut entry: Claim) -> Result<Undone, WriteError> {
    let story = entry.read()?;
    let _locks = Locks::around(story.records.iter().map(|record| &record.path));
    let steps = reverse(&story)?;
    let state = entry.state();
    entry.mark(State::Pending).at(&entry.path())?;
    let notes = writer::apply(&steps).inspect_err(|error| {
        if !matches!(error, WriteError::Torn { .. }) {
            let _ = entry.mark(state);
        }
    })?;
    let path = entry.path();
    entry.remove().at(&path)?;
    let stays = |step: &Step| step.found == Some(Entry::Folder) && step.path.as_path().exists();
    let changed = steps.into_iter().rev().filter(|step| !stays(step));
    let paths = changed
        .map(|step| (step.path, matches!(step.wanted, Wanted::Nothing)))
        .collect();
    Ok(Undone {
        description: story.description,
        paths,
        notes,
    })
}

/// Drops an entry, even a damaged one. An interrupted change's temporaries go with it, as nothing else knows of them.
pub fn forget(entry: Claim) -> Result<(), WriteError> {
    if let Ok(story) = entry.read() {
        Locks::sweep_around(story.records.iter().map(|record| &record.path));
    }
    let path = entry.path();
    entry.remove().at(&path)
}

fn reverse(story: &Story) -> Result<Vec<Step>, WriteError> {
    let steps: Vec<_> = story.records.par_iter().rev().map(step_back).collect();
    steps.into_iter().filter_map(Result::transpose).collect()
}

fn step_back(record: &Record) -> Result<Option<Step>, WriteError> {
    let path = &record.path;
    let found = look(path).at(path)?;
    match writer::stamp(path, found.as_ref())? {
        now if now == record.before => return Ok(None),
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
                (None, _) => return Err(unrecorded(path)),
            };
            Wanted::File(NewFile {
                base,
                rewrite: restore.rewrite.clone(),
                fingerprint: *fingerprint,
                attributes,
            })
        }
        _ => return Err(unrecorded(path)),
    };
    Ok(Some(Step {
        path: path.clone(),
        found,
        wanted,
    }))
}

fn unrecorded(path: &Name) -> WriteError {
    WriteError::Refused {
        path: path.clone(),
        why: "the journal does not hold what it was",
    }
}
