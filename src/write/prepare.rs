//! Turns what is planned for one path into a transaction *step*, which makes the change, and a
//! journal *record*, from which `undo` can reverse it. Nothing is written here.
//!
//! A planned file is a `Rewrite` (kept ranges plus new bytes) of its *origin*. It is an *edit* if
//! the origin is at the same path, and a *copy* otherwise. A *fingerprint* is a hash of the
//! content.

use std::sync::Arc;

use super::hashing::fingerprints;
use super::journal::{Record, Restore, Stamp};
use super::new_file::{self, Base, NewFile};
use super::transaction::{self, WantedState, WriteStep, current_entry};
use super::{Attributes, ErrorAtPath, Journal, WriteError, WriteWarning, dirs};
use crate::model::{FileRef, Name};
use crate::vfs::{DirOrigin, Entry, Piece, Planned, Rewrite, Source, Target};

pub struct Prepared {
    pub step: WriteStep,
    /// How to reverse the step, if there is a journal.
    pub record: Option<Record>,
    /// Warnings about attributes that are lost if the step is applied.
    pub warnings: Vec<WriteWarning>,
}

/// Builds the step that carries out `planned`, or returns `None` if the path is already as planned.
/// `path` is the path in the simulated file system `target`, and `local` is the same on disk.
pub fn prepare(
    target: &Target,
    path: &Name,
    local: Name,
    planned: &Planned,
    journal: Option<&Journal>,
) -> Result<Option<Prepared>, WriteError> {
    // If a symlink above the path becomes a new directory, nothing will be at the path by then.
    let found = if target.is_in_replaced_link(path) {
        None
    } else {
        current_entry(&local).at(&local)?
    };
    match (planned, &found) {
        (Planned::Dir, Some(Entry::Dir)) => return Ok(None),
        (Planned::CopiedDir(origin), Some(Entry::Dir)) => {
            return prepare_existing_dir(target, origin, local);
        }
        (Planned::Link(new), Some(Entry::Link(old))) if new == old => return Ok(None),
        _ if found != target.entry_before_plan(path).ok() => {
            return Err(WriteError::ChangedSincePlan(local));
        }
        (Planned::Dir | Planned::CopiedDir(_), Some(Entry::File { .. } | Entry::Special)) => {
            return Err(WriteError::NotADir(local));
        }
        (Planned::Removed, None) => return Ok(None),
        (_, Some(Entry::Dir)) => return Err(WriteError::IsADir(local)),
        (_, Some(Entry::Special)) => return Err(WriteError::NotARegularFile(local)),
        _ => {}
    }
    let mut is_edit = false;
    if let Planned::File {
        origin: Some(origin),
        rewrite,
        mode,
        ..
    } = planned
        && origin.path == *path
    {
        if *rewrite == Rewrite::unchanged(origin.id.len) && *mode == origin.mode {
            return Ok(None);
        }
        is_edit = true;
    }
    let mut warnings = Vec::new();
    let (wanted, old_hash) = wanted_state(target, &local, planned, is_edit, &mut warnings)?;
    let step = WriteStep {
        path: local,
        found,
        wanted,
    };
    let mut record = None;
    if journal.is_some() {
        let before_edit = if is_edit { old_hash } else { None };
        record = Some(journal_record(&step, before_edit, &mut warnings)?);
    }
    Ok(Some(Prepared {
        step,
        record,
        warnings,
    }))
}

/// Prepares the step for a directory that is copied onto an existing one.
///
/// The existing directory keeps its mode, unless more users could then read the copy than the
/// original. The step is not journaled, because the journal cannot hold a directory's mode.
fn prepare_existing_dir(
    target: &Target,
    origin: &DirOrigin,
    local: Name,
) -> Result<Option<Prepared>, WriteError> {
    let Some(original) = dir_attributes(target, origin)? else {
        return Ok(None);
    };
    let Some(mode) = dirs::restricted_mode(&local, &original).at(&local)? else {
        return Ok(None);
    };
    let step = WriteStep {
        path: local,
        found: Some(Entry::Dir),
        wanted: WantedState::RestrictedDir { mode },
    };
    Ok(Some(Prepared {
        step,
        record: None,
        warnings: Vec::new(),
    }))
}

/// `None` for a directory inside an archive.
fn dir_attributes(target: &Target, origin: &DirOrigin) -> Result<Option<Attributes>, WriteError> {
    let Some(path) = target.local_path(&origin.path).map(Name::from_os) else {
        return Ok(None);
    };
    dirs::read_attributes(&path).at(&path).map(Some)
}

/// Returns what should be at `local` afterward and, for a file, the fingerprint of its origin.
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
            let original = dir_attributes(target, origin)?;
            let attributes =
                original.map(|original| original.for_dir_copy(origin.added_mode, local, warnings));
            return Ok((WantedState::Dir(attributes), None));
        }
        Planned::Removed => return Ok((WantedState::RemovedByPlan, None)),
        Planned::Link(to) => return Ok((WantedState::Link(to.clone()), None)),
        Planned::File {
            origin,
            rewrite,
            mode,
            ..
        } => (origin, rewrite.clone(), *mode),
    };
    let base = match origin {
        Some(origin) => as_base(target, origin).at(local)?,
        None => Base::empty(),
    };
    let (content, attributes): (Arc<dyn Source>, _) = match &base {
        Base::OnDisk { path, id } => {
            let opened = new_file::open_unchanged(path, id)?;
            let original = Attributes::read(&opened.file, path).at(path)?;
            let attributes = if is_edit {
                Attributes { mode, ..original }
            } else {
                original.for_copy(mode, local, warnings)
            };
            (Arc::new(opened), attributes)
        }
        Base::Opened(content) => (content.clone(), Attributes::new(mode)),
    };
    let (origin_fingerprint, fingerprint) = fingerprints(&*content, &rewrite).at(local)?;
    let file = NewFile {
        base,
        rewrite,
        fingerprint,
        attributes,
    };
    Ok((WantedState::File(file), Some(origin_fingerprint)))
}

fn as_base(target: &Target, origin: &FileRef) -> std::io::Result<Base> {
    let id = origin.id;
    match target.local_path(&origin.path).map(Name::from_os) {
        Some(path) => Ok(Base::OnDisk { path, id }),
        None => target.open_before_plan(origin).map(Base::Opened),
    }
}

/// Records how to reverse `step`. For an edit, `before_edit` is the old file's fingerprint, and
/// only the overwritten bytes are recorded. A file that is replaced or removed is recorded in full.
fn journal_record(
    step: &WriteStep,
    before_edit: Option<u128>,
    warnings: &mut Vec<WriteWarning>,
) -> Result<Record, WriteError> {
    let path = &step.path;
    let mut record = Record {
        path: path.clone(),
        before: Stamp::Absent,
        after: step.wanted.stamp(),
        restore: None,
    };
    let Some(Entry::File { id, .. }) = &step.found else {
        record.before = transaction::stamp(path, step.found.as_ref())?;
        return Ok(record);
    };
    let (opened, len) = (Arc::new(new_file::open_unchanged(path, id)?), id.len);
    let old: Arc<dyn Source> = opened.clone();
    let (rewrite, attributes, fingerprint) =
        if let (WantedState::File(edited), Some(fingerprint)) = (&step.wanted, before_edit) {
            (edited.rewrite.inverse(&old).at(path)?, None, fingerprint)
        } else {
            let whole = Rewrite::from_iter([Piece::copy_of(&old, 0..len).at(path)?]);
            let attributes = Attributes::read(&opened.file, path).at(path)?;
            if !attributes.mac.is_empty() {
                warnings.push(WriteWarning::MacAttributesNotJournaled { path: path.clone() });
            }
            (whole, Some(attributes), old.fingerprint().at(path)?)
        };
    record.before = Stamp::File { len, fingerprint };
    record.restore = Some(Restore {
        rewrite,
        attributes,
    });
    Ok(record)
}
