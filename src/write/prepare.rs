//! Turns what is planned for one path into a transaction *step*, which makes the change, and a
//! journal *record*, from which `undo` can reverse it. Nothing is written here.
//!
//! A planned file is a `Rewrite` (kept ranges plus new bytes) of its *origin*. It is an *edit* if
//! the origin is at the same path, and a *copy* otherwise. A *fingerprint* is a hash of a file.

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
    if !needs_change(planned, &found, target.entry_before_plan(path).ok(), &local)? {
        return Ok(None);
    }
    let (mut warnings, mut before_edit) = (Vec::new(), None);
    let wanted = match planned {
        Planned::Removed => WantedState::RemovedByPlan,
        Planned::Link(to) => WantedState::Link(to.clone()),
        Planned::Dir => WantedState::Dir(None),
        // An existing directory keeps its mode, unless that exposes the copy to more users.
        Planned::CopiedDir(origin) if found == Some(Entry::Dir) => {
            if let Some(original) = dir_attributes(target, origin)?
                && let Some(mode) = dirs::restricted_mode(&local, &original).at(&local)?
            {
                WantedState::RestrictedDir { mode }
            } else {
                return Ok(None);
            }
        }
        Planned::CopiedDir(origin) => {
            let original = dir_attributes(target, origin)?;
            let added_mode = origin.added_mode;
            WantedState::Dir(original.map(|it| it.for_dir_copy(added_mode, &local, &mut warnings)))
        }
        Planned::File {
            origin,
            rewrite,
            mode,
            ..
        } => {
            let edited = origin.as_ref().filter(|origin| origin.path == *path);
            if let Some(old) = edited
                && *rewrite == Rewrite::unchanged(old.id.len)
                && *mode == old.mode
            {
                return Ok(None);
            }
            let is_edit = edited.is_some();
            let base = base_of(target, origin.as_ref()).at(&local)?;
            let (content, attributes) = open_base(&base, *mode, is_edit, &local, &mut warnings)?;
            let (origin_fingerprint, fingerprint) = fingerprints(&*content, rewrite).at(&local)?;
            before_edit = is_edit.then_some(origin_fingerprint);
            WantedState::File(NewFile {
                base,
                rewrite: rewrite.clone(),
                fingerprint,
                attributes,
            })
        }
    };
    let step = WriteStep {
        path: local,
        found,
        wanted,
    };
    // The journal cannot hold a directory's mode.
    let mut record = None;
    if journal.is_some() && !matches!(step.wanted, WantedState::RestrictedDir { .. }) {
        record = Some(journal_record(&step, before_edit, &mut warnings)?);
    }
    Ok(Some(Prepared {
        step,
        record,
        warnings,
    }))
}

/// Whether `planned` may still have to be done. Fails if the entry that was `found` cannot be
/// replaced, or is not the one that the plan `expected`.
fn needs_change(
    planned: &Planned,
    found: &Option<Entry>,
    expected: Option<Entry>,
    local: &Name,
) -> Result<bool, WriteError> {
    match (planned, found) {
        (Planned::Dir, Some(Entry::Dir)) => Ok(false),
        (Planned::CopiedDir(_), Some(Entry::Dir)) => Ok(true),
        (Planned::Link(new), Some(Entry::Link(old))) if new == old => Ok(false),
        _ if *found != expected => Err(WriteError::ChangedSincePlan(local.clone())),
        (Planned::Dir | Planned::CopiedDir(_), Some(Entry::File { .. } | Entry::Special)) => {
            Err(WriteError::NotADir(local.clone()))
        }
        (Planned::Removed, None) => Ok(false),
        (_, Some(Entry::Dir)) => Err(WriteError::IsADir(local.clone())),
        (_, Some(Entry::Special)) => Err(WriteError::NotARegularFile(local.clone())),
        _ => Ok(true),
    }
}

/// `None` for a directory inside an archive.
fn dir_attributes(target: &Target, origin: &DirOrigin) -> Result<Option<Attributes>, WriteError> {
    let Some(path) = target.local_path(&origin.path).map(Name::from_os) else {
        return Ok(None);
    };
    dirs::read_attributes(&path).at(&path).map(Some)
}

/// Where the kept ranges of a rewrite are read from: a file on disk, or a member of an archive.
fn base_of(target: &Target, origin: Option<&FileRef>) -> std::io::Result<Base> {
    let Some(origin) = origin else {
        return Ok(Base::empty());
    };
    let id = origin.id;
    match target.local_path(&origin.path).map(Name::from_os) {
        Some(path) => Ok(Base::OnDisk { path, id }),
        None => target.open_before_plan(origin).map(Base::Opened),
    }
}

/// Returns the content of `base`, and the attributes that the new file at `local` gets from it.
fn open_base(
    base: &Base,
    mode: u32,
    is_edit: bool,
    local: &Name,
    warnings: &mut Vec<WriteWarning>,
) -> Result<(Arc<dyn Source>, Attributes), WriteError> {
    let (path, id) = match base {
        Base::OnDisk { path, id } => (path, id),
        Base::Opened(content) => return Ok((content.clone(), Attributes::new(mode))),
    };
    let opened = new_file::open_unchanged(path, id)?;
    let original = Attributes::read(&opened.file, path).at(path)?;
    let attributes = if is_edit {
        Attributes { mode, ..original }
    } else {
        original.for_copy(mode, local, warnings)
    };
    Ok((Arc::new(opened), attributes))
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
