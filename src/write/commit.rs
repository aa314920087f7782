//! Turning a target's plan into steps and journal records, and carrying them out.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::journal::{EntryId, LockedEntry, Record, Restore, Stamp};
use super::locks::Locks;
use super::staging::{self, Base, NewFile};
use super::writer::{self, Step, Wanted, current_entry};
use super::{At, Attributes, Journal, JournaledChange, Notice, WriteError, dirs};
use crate::model::{FileRef, Name};
use crate::vfs::{DirOrigin, Entry, Piece, Planned, Rewrite, Source, Target};

#[derive(Debug, Default)]
pub struct Receipt {
    pub notes: Vec<Notice>,
    /// The entry by which `undo` can take the change back.
    pub entry: Option<EntryId>,
}

/// Writes everything that `target` has planned, or nothing. `description` is what `undo --list` will show.
/// `earlier` is the last entry of the same command.
pub fn commit(
    target: &Target,
    journal: Option<&Journal>,
    description: &str,
    earlier: Option<EntryId>,
) -> Result<Receipt, WriteError> {
    let mut receipt = Receipt {
        notes: journal.map(report_interrupted).unwrap_or_default(),
        entry: None,
    };
    let mut plan = Vec::new();
    for (path, planned) in target.planned() {
        let local = target
            .local_path(path)
            .ok_or_else(|| WriteError::InsideArchive(path.clone()))?;
        plan.push((path, Name::from_os(local), planned));
    }
    let _locks = Locks::around(plan.iter().map(|(_, local, _)| local));
    let prepared = plan
        .into_par_iter()
        .map(|(path, local, planned)| prepare(target, path, local, planned, journal));
    let (mut steps, mut records, mut losses) = (Vec::new(), Vec::new(), Vec::new());
    for Prepared {
        step,
        record,
        notes,
    } in prepared
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
    {
        steps.push(step);
        records.extend(record);
        losses.extend(notes);
    }
    if steps.is_empty() {
        return Ok(receipt);
    }

    let change = JournaledChange {
        description: description.into(),
        working_dir: std::env::current_dir().ok().map(Name::from_os),
        records,
    };
    let entry =
        journal.and_then(|journal| begin_entry(journal, &change, earlier, &mut receipt.notes));
    let outcome = writer::apply(&steps);
    receipt.entry = entry.as_ref().map(LockedEntry::id);
    match (entry, &outcome) {
        (Some(entry), Ok(_)) => entry.finish(),
        (None, _) | (_, Err(WriteError::RollbackFailed { .. })) => {}
        (Some(entry), Err(_)) => drop(entry.remove()),
    }
    receipt.notes.extend(losses);
    receipt.notes.extend(outcome?);
    receipt.notes.extend(journal.and_then(Journal::prune));
    Ok(receipt)
}

/// A journal that cannot be written does not stop the change, but is reported.
fn begin_entry(
    journal: &Journal,
    change: &JournaledChange,
    earlier: Option<EntryId>,
    notes: &mut Vec<Notice>,
) -> Option<LockedEntry> {
    match journal.begin(change, earlier) {
        Ok(entry) => Some(entry),
        Err(error) => {
            notes.push(Notice::JournalNotWritable {
                dir: journal.dir(),
                error,
            });
            None
        }
    }
}

/// Removes the temporaries that killed runs have left, and reports each such run once.
fn report_interrupted(journal: &Journal) -> Vec<Notice> {
    let mut notes = Vec::new();
    for change in journal.take_interrupted() {
        Locks::remove_temporaries_around(change.records.iter().map(|record| &record.path));
        notes.push(Notice::EarlierChangeInterrupted {
            description: change.description,
        });
    }
    notes
}

pub(super) struct Prepared {
    pub step: Step,
    /// With a journal, how to take the step back.
    record: Option<Record>,
    /// What the user loses if the step is taken.
    notes: Vec<Notice>,
}

/// The step that carries out `planned`. `None` if the path is already as planned.
pub(super) fn prepare(
    target: &Target,
    path: &Name,
    local: Name,
    planned: &Planned,
    journal: Option<&Journal>,
) -> Result<Option<Prepared>, WriteError> {
    let found = if target.is_in_replaced_link(path) {
        None
    } else {
        current_entry(&local).at(&local)?
    };
    let mut edit = None;
    match (planned, &found) {
        (Planned::Dir, Some(Entry::Dir)) => return Ok(None),
        (Planned::CopiedDir(origin), Some(Entry::Dir)) => {
            return prepare_narrowing(target, origin, local);
        }
        (Planned::Link(new), Some(Entry::Link(old))) if new == old => return Ok(None),
        _ if found != target.entry_before_plan(path).ok() => {
            return Err(WriteError::Changed(local));
        }
        (Planned::Dir | Planned::CopiedDir(_), Some(Entry::File { .. } | Entry::Special)) => {
            return Err(WriteError::NotADir(local));
        }
        (Planned::Removed, None) => return Ok(None),
        (_, Some(Entry::Dir)) => return Err(WriteError::IsADir(local)),
        (_, Some(Entry::Special)) => return Err(WriteError::NotARegularFile(local)),
        (
            Planned::File {
                origin: Some(origin),
                rewrite,
                mode,
                ..
            },
            _,
        ) if origin.path == *path => {
            if *rewrite == Rewrite::unchanged(origin.id.len) && *mode == origin.mode {
                return Ok(None);
            }
            edit = Some(rewrite);
        }
        _ => {}
    }
    let mut notes = Vec::new();
    let (wanted, edited) = wanted_for(target, &local, planned, edit.is_some(), &mut notes)?;
    let before = journal
        .map(|_| record_old_state(&local, found.as_ref(), edit.zip(edited)))
        .transpose()?;
    let record = before.map(|(before, restore)| Record {
        path: local.clone(),
        before,
        after: wanted.stamp(),
        restore,
    });
    let replaced = record
        .as_ref()
        .and_then(|record| record.restore.as_ref()?.attributes.as_ref());
    if replaced.is_some_and(|attributes| !attributes.mac.is_empty()) {
        notes.push(Notice::MacAttributesNotJournaled {
            path: local.clone(),
        });
    }
    Ok(Some(Prepared {
        step: Step {
            path: local,
            found,
            wanted,
        },
        record,
        notes,
    }))
}

/// An existing directory keeps its mode, unless that would let more users read the copy than can read the original.
/// The step is not journaled, because the journal cannot hold the mode of a directory.
fn prepare_narrowing(
    target: &Target,
    origin: &DirOrigin,
    local: Name,
) -> Result<Option<Prepared>, WriteError> {
    let Some(original) = original_dir(target, origin)? else {
        return Ok(None);
    };
    let Some(mode) = dirs::narrower_mode(&local, &original).at(&local)? else {
        return Ok(None);
    };
    let step = Step {
        path: local,
        found: Some(Entry::Dir),
        wanted: Wanted::NarrowerDir { mode },
    };
    Ok(Some(Prepared {
        step,
        record: None,
        notes: Vec::new(),
    }))
}

/// `None` for a directory inside an archive.
fn original_dir(target: &Target, origin: &DirOrigin) -> Result<Option<Attributes>, WriteError> {
    let local = target.local_path(&origin.path).map(Name::from_os);
    local
        .map(|path| dirs::attributes_of(&path).at(&path))
        .transpose()
}

/// What the step is to leave at `local`, and for a file the fingerprint of its origin.
fn wanted_for(
    target: &Target,
    local: &Name,
    planned: &Planned,
    is_edit: bool,
    notes: &mut Vec<Notice>,
) -> Result<(Wanted, Option<u128>), WriteError> {
    let (origin, rewrite, mode) = match planned {
        Planned::Dir => return Ok((Wanted::Dir(None), None)),
        Planned::CopiedDir(origin) => {
            let original = original_dir(target, origin)?;
            let attributes =
                original.map(|original| original.for_dir_copy(origin.added_mode, local, notes));
            return Ok((Wanted::Dir(attributes), None));
        }
        Planned::Removed => return Ok((Wanted::PlannedRemoval, None)),
        Planned::Link(to) => return Ok((Wanted::Link(to.clone()), None)),
        Planned::File {
            origin,
            rewrite,
            mode,
            ..
        } => (origin, rewrite.clone(), *mode),
    };
    let base = origin.as_ref().map_or(Ok(Base::empty()), |origin| {
        base_of(target, origin).at(local)
    })?;
    let (old, attributes): (Arc<dyn Source>, _) = match &base {
        Base::Disk { path, id } => {
            let old = staging::open_unchanged(path, id)?;
            let own = Attributes::of(&old.file, path).at(path)?;
            (
                Arc::new(old),
                if is_edit {
                    Attributes { mode, ..own }
                } else {
                    own.for_copy(mode, local, notes)
                },
            )
        }
        Base::Other(source) => (source.clone(), Attributes::new(mode)),
    };
    let (of_origin, fingerprint) = fingerprints(&*old, &rewrite).at(local)?;
    Ok((
        Wanted::File(NewFile {
            base,
            rewrite,
            fingerprint,
            attributes,
        }),
        Some(of_origin),
    ))
}

/// [`Source::fingerprint`] before and after `rewrite`. Reading costs more than hashing, so both come from one pass.
pub(super) fn fingerprints(old: &dyn Source, rewrite: &Rewrite) -> io::Result<(u128, u128)> {
    let (mut before, mut after, mut reached) = (Xxh3::new(), Xxh3::new(), 0);
    for (_, piece) in rewrite.pieces() {
        match piece {
            Piece::New(bytes) => after.update(bytes),
            Piece::Stored(stored) => {
                hash_range(&*stored.source, stored.range.clone(), &mut [&mut after])?
            }
            Piece::Keep(range) if range.start < reached => {
                hash_range(old, range.clone(), &mut [&mut after])?
            }
            Piece::Keep(range) => {
                hash_range(old, reached..range.start, &mut [&mut before])?;
                hash_range(old, range.clone(), &mut [&mut before, &mut after])?;
                reached = range.end;
            }
        }
    }
    hash_range(old, reached..old.len(), &mut [&mut before])?;
    Ok((before.digest128(), after.digest128()))
}

fn hash_range(source: &dyn Source, range: Range<u64>, hashers: &mut [&mut Xxh3]) -> io::Result<()> {
    source.stream(range, &mut |bytes| {
        hashers.iter_mut().for_each(|hasher| hasher.update(bytes));
        Ok(())
    })
}

fn base_of(target: &Target, origin: &FileRef) -> io::Result<Base> {
    Ok(match target.local_path(&origin.path) {
        Some(path) => Base::Disk {
            path: Name::from_os(path),
            id: origin.id,
        },
        None => Base::Other(target.open_before_plan(origin)?),
    })
}

/// What is at `path`, and for a file how to get it back. `edit` is the rewrite and old fingerprint of a file
/// that is edited; a file that is replaced or removed is recorded in full.
fn record_old_state(
    path: &Name,
    found: Option<&Entry>,
    edit: Option<(&Rewrite, u128)>,
) -> Result<(Stamp, Option<Restore>), WriteError> {
    let Some(Entry::File { id, .. }) = found else {
        return Ok((writer::stamp(path, found)?, None));
    };
    let file = Arc::new(staging::open_unchanged(path, id)?);
    let old: Arc<dyn Source> = file.clone();
    let (rewrite, attributes, fingerprint) = match edit {
        Some((rewrite, fingerprint)) => (rewrite.inverse(&old).at(path)?, None, fingerprint),
        None => (
            Rewrite::from_iter([Piece::copy_of(&old, 0..id.len).at(path)?]),
            Some(Attributes::of(&file.file, path).at(path)?),
            old.fingerprint().at(path)?,
        ),
    };
    Ok((
        Stamp::File {
            len: id.len,
            fingerprint,
        },
        Some(Restore {
            rewrite,
            attributes,
        }),
    ))
}
