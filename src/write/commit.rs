//! Commits the changes that are planned in a `Target`: turns each into a transaction step and a
//! journal record, writes the journal entry, and applies the steps.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::journal::{EntryId, LockedEntry, Record, Restore, Stamp};
use super::locks::Locks;
use super::new_file::{self, Base, NewFile};
use super::transaction::{self, WantedState, WriteStep, current_entry};
use super::{At, Attributes, Journal, JournaledChange, WriteError, WriteWarning, dirs};
use crate::model::{FileRef, Name};
use crate::vfs::{DirOrigin, Entry, Piece, Planned, Rewrite, Source, Target};

/// The result of a successful [`commit`].
#[derive(Debug, Default)]
pub struct CommitOutcome {
    pub warnings: Vec<WriteWarning>,
    /// The journal entry that `undo` needs to reverse the change.
    pub entry: Option<EntryId>,
}

/// Writes everything that `target` has planned, or nothing.
///
/// `description` is what `undo --list` shows. `earlier` is the previous journal entry of the same
/// command, if the command commits more than once.
pub fn commit(
    target: &Target,
    journal: Option<&Journal>,
    description: &str,
    earlier: Option<EntryId>,
) -> Result<CommitOutcome, WriteError> {
    let mut committed = CommitOutcome {
        warnings: journal.map(report_interrupted).unwrap_or_default(),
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
    let prepared: Vec<Option<Prepared>> = plan
        .into_par_iter()
        .map(|(path, local, planned)| prepare(target, path, local, planned, journal))
        .collect::<Result<_, _>>()?;
    let (mut steps, mut records, mut losses) = (Vec::new(), Vec::new(), Vec::new());
    for prepared in prepared.into_iter().flatten() {
        steps.push(prepared.step);
        records.extend(prepared.record);
        losses.extend(prepared.warnings);
    }
    if steps.is_empty() {
        return Ok(committed);
    }

    let change = JournaledChange {
        description: description.into(),
        working_dir: std::env::current_dir().ok().map(Name::from_os),
        records,
    };
    let entry =
        journal.and_then(|journal| begin_entry(journal, &change, earlier, &mut committed.warnings));
    let outcome = transaction::apply(&steps);
    if let Some(entry) = entry {
        committed.entry = Some(entry.id());
        match &outcome {
            Ok(_) => entry.finish(),
            // The entry stays pending, so that `undo` can finish the rollback.
            Err(WriteError::RollbackFailed { .. }) => {}
            Err(_) => drop(entry.remove()),
        }
    }
    committed.warnings.extend(losses);
    committed.warnings.extend(outcome?);
    committed.warnings.extend(journal.and_then(Journal::prune));
    Ok(committed)
}

/// Writes a pending journal entry. A failure is only a warning, and does not stop the change.
fn begin_entry(
    journal: &Journal,
    change: &JournaledChange,
    earlier: Option<EntryId>,
    warnings: &mut Vec<WriteWarning>,
) -> Option<LockedEntry> {
    match journal.begin(change, earlier) {
        Ok(entry) => Some(entry),
        Err(error) => {
            warnings.push(WriteWarning::JournalNotWritable {
                dir: journal.dir(),
                error,
            });
            None
        }
    }
}

/// Removes the temporary files that killed runs have left, and reports each such run once.
fn report_interrupted(journal: &Journal) -> Vec<WriteWarning> {
    let mut warnings = Vec::new();
    for change in journal.take_interrupted() {
        Locks::remove_temporaries_around(change.records.iter().map(|record| &record.path));
        warnings.push(WriteWarning::EarlierChangeInterrupted {
            description: change.description,
        });
    }
    warnings
}

/// One path's transaction step, with its journal record.
pub(super) struct Prepared {
    pub step: WriteStep,
    /// How to reverse the step, if there is a journal.
    record: Option<Record>,
    /// Warnings about attributes that are lost if the step is applied.
    warnings: Vec<WriteWarning>,
}

/// Builds the step that carries out `planned`, or returns `None` if the path is already as planned.
/// `path` is the path in the target, and `local` is the same path on this machine.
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
    // The rewrite, if the file is edited, as opposed to replaced by a copy of another file.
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
    let mut warnings = Vec::new();
    let (wanted, old_fingerprint) =
        wanted_state(target, &local, planned, edit.is_some(), &mut warnings)?;
    let mut record = None;
    if journal.is_some() {
        let (before, restore) =
            record_old_state(&local, found.as_ref(), edit.zip(old_fingerprint))?;
        if let Some(restore) = &restore
            && let Some(attributes) = &restore.attributes
            && !attributes.mac.is_empty()
        {
            warnings.push(WriteWarning::MacAttributesNotJournaled {
                path: local.clone(),
            });
        }
        record = Some(Record {
            path: local.clone(),
            before,
            after: wanted.stamp(),
            restore,
        });
    }
    Ok(Some(Prepared {
        step: WriteStep {
            path: local,
            found,
            wanted,
        },
        record,
        warnings,
    }))
}

/// Prepares the step for a directory that is copied onto an existing one.
///
/// The existing directory keeps its mode, unless more users could then read the copy than the
/// original. The step is not journaled, because the journal cannot hold a directory's mode.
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
    let step = WriteStep {
        path: local,
        found: Some(Entry::Dir),
        wanted: WantedState::NarrowerDir { mode },
    };
    Ok(Some(Prepared {
        step,
        record: None,
        warnings: Vec::new(),
    }))
}

/// The attributes of a copied directory's original. `None` for a directory inside an archive.
fn original_dir(target: &Target, origin: &DirOrigin) -> Result<Option<Attributes>, WriteError> {
    let Some(path) = target.local_path(&origin.path).map(Name::from_os) else {
        return Ok(None);
    };
    dirs::attributes_of(&path).at(&path).map(Some)
}

/// Returns what should be at `local` afterward and, for a file, the fingerprint of its original.
fn wanted_state(
    target: &Target,
    local: &Name,
    planned: &Planned,
    is_edit: bool,
    warnings: &mut Vec<WriteWarning>,
) -> Result<(WantedState, Option<u128>), WriteError> {
    let (origin, rewrite, mode) = match planned {
        Planned::Dir => return Ok((WantedState::Dir(None), None)),
        Planned::CopiedDir(origin) => {
            let original = original_dir(target, origin)?;
            let attributes =
                original.map(|original| original.for_dir_copy(origin.added_mode, local, warnings));
            return Ok((WantedState::Dir(attributes), None));
        }
        Planned::Removed => return Ok((WantedState::PlannedRemoval, None)),
        Planned::Link(to) => return Ok((WantedState::Link(to.clone()), None)),
        Planned::File {
            origin,
            rewrite,
            mode,
            ..
        } => (origin, rewrite.clone(), *mode),
    };
    let base = match origin {
        Some(origin) => base_of(target, origin).at(local)?,
        None => Base::empty(),
    };
    let (old, attributes): (Arc<dyn Source>, _) = match &base {
        Base::Disk { path, id } => {
            let old = new_file::open_unchanged(path, id)?;
            let original = Attributes::of(&old.file, path).at(path)?;
            let attributes = if is_edit {
                Attributes { mode, ..original }
            } else {
                original.for_copy(mode, local, warnings)
            };
            (Arc::new(old), attributes)
        }
        Base::Other(source) => (source.clone(), Attributes::new(mode)),
    };
    let (old_fingerprint, fingerprint) = fingerprints(&*old, &rewrite).at(local)?;
    Ok((
        WantedState::File(NewFile {
            base,
            rewrite,
            fingerprint,
            attributes,
        }),
        Some(old_fingerprint),
    ))
}

/// Returns [`Source::fingerprint`] of `old` before and after `rewrite`. Reading costs more than
/// hashing, so both are computed in one pass.
pub(super) fn fingerprints(old: &dyn Source, rewrite: &Rewrite) -> io::Result<(u128, u128)> {
    // `before` has hashed `old` up to the offset `reached`, and must see each byte only once.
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

pub(super) fn hash_range(
    source: &dyn Source,
    range: Range<u64>,
    hashers: &mut [&mut Xxh3],
) -> io::Result<()> {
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

/// Returns the [`Stamp`] of what is at `path` and, for a file, the data needed to restore it.
///
/// `edit` holds the rewrite and old fingerprint of an edited file, for which only the overwritten
/// bytes are recorded. A file that is replaced or removed is recorded in full.
fn record_old_state(
    path: &Name,
    found: Option<&Entry>,
    edit: Option<(&Rewrite, u128)>,
) -> Result<(Stamp, Option<Restore>), WriteError> {
    let Some(Entry::File { id, .. }) = found else {
        return Ok((transaction::stamp(path, found)?, None));
    };
    let file = Arc::new(new_file::open_unchanged(path, id)?);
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
