//! The only writer. A plan is journaled, staged beside the files that it replaces, and only then renamed into place.
//!
//! No file is ever written in place: macOS caches a signature against the file itself, and kills processes that map
//! one which has been overwritten, however correct the new bytes are.

mod attributes;
mod folders;
mod hard_links;
mod homes;
mod locks;
#[cfg_attr(not(target_os = "macos"), path = "not_mac.rs")]
mod mac;
mod posix_acl;
mod staged;
mod staging;
#[cfg(test)]
mod tests;
mod undo;
mod writer;

use std::io;
use std::sync::Arc;

pub use attributes::{Attributes, Owner};
use locks::Locks;
pub use mac::MacAttributes;
use rayon::prelude::*;
use staging::{Base, NewFile};
pub use undo::{forget, undo};
use writer::{Step, Wanted, look};
use xxhash_rust::xxh3::Xxh3;

pub mod journal;
use crate::model::{FileRef, Name};
use crate::target::{Entry, FolderOrigin, Piece, Planned, Rewrite, Source, Target};
use journal::{Journal, Record, Restore, Stamp, Story};

#[derive(Debug, Default)]
pub struct Receipt {
    /// Sentences for the user.
    pub notes: Vec<String>,
    /// `undo` can take the change back.
    pub journaled: bool,
}

/// Paths are those of this machine. Except with `Torn`, no file has been changed.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("{0} changed after dyldoc read it; nothing was written")]
    Changed(Name),
    #[error("{0} has changed since, so nothing was taken back")]
    ChangedSince(Name),
    #[error("{path} cannot be written: {why}")]
    Refused { path: Name, why: &'static str },
    #[error("{path} cannot be written: {error}")]
    Io { path: Name, error: io::Error },
    #[error("the journal entry {path} {why}")]
    Journal { path: Name, why: String },
    #[error(
        "{cause}; then {path} could not be put back: {error}. Each file is whole, and `dyldoc undo` may finish"
    )]
    Torn {
        cause: Box<WriteError>,
        path: Name,
        error: io::Error,
    },
}

trait At<T> {
    fn at(self, path: &Name) -> Result<T, WriteError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Name) -> Result<T, WriteError> {
        self.map_err(|error| WriteError::Io {
            path: path.clone(),
            error,
        })
    }
}

/// Writes everything that `target` has planned, or nothing. `description` is what `undo --list` will show.
pub fn commit(
    target: &Target,
    journal: Option<&Journal>,
    description: &str,
) -> Result<Receipt, WriteError> {
    let mut receipt = Receipt {
        notes: journal.map(report_interrupted).unwrap_or_default(),
        journaled: false,
    };
    let mut plan = Vec::new();
    for (path, planned) in target.planned() {
        let inside = || WriteError::Refused {
            path: path.clone(),
            why: "it lies inside an archive",
        };
        plan.push((
            path,
            Name::from_os(target.local_path(path).ok_or_else(inside)?),
            planned,
        ));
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

    let story = Story {
        description: description.into(),
        records,
    };
    let entry = journal.and_then(|journal| {
        journal
            .begin(&story)
            .map_err(|error| receipt.notes.push(journal.explain_failure(&error)))
            .ok()
    });
    let outcome = writer::apply(&steps);
    receipt.journaled = entry.is_some();
    match (entry, &outcome) {
        (Some(entry), Ok(_)) => entry.finish(),
        (None, _) | (_, Err(WriteError::Torn { .. })) => {}
        (Some(entry), Err(_)) => drop(entry.remove()),
    }
    receipt.notes.extend(losses);
    receipt.notes.extend(outcome?);
    journal.inspect(|journal| journal.prune());
    Ok(receipt)
}

/// Clears away what killed runs have left, and tells of each once.
fn report_interrupted(journal: &Journal) -> Vec<String> {
    let report = |story: Story| {
        Locks::sweep_around(story.records.iter().map(|record| &record.path));
        let what = Name::from(story.description.as_str());
        format!(
            "An earlier change was interrupted ({what}). `dyldoc undo --list` shows how to take it back."
        )
    };
    journal.take_interrupted().into_iter().map(report).collect()
}

struct Prepared {
    step: Step,
    /// With a journal, how to take the step back.
    record: Option<Record>,
    /// What is lost if it is taken.
    notes: Vec<String>,
}

/// The step that makes `planned`. `None` if it is there already.
fn prepare(
    target: &Target,
    path: &Name,
    local: Name,
    planned: &Planned,
    journal: Option<&Journal>,
) -> Result<Option<Prepared>, WriteError> {
    let found = look(&local).at(&local)?;
    let refuse = |why| {
        Err(WriteError::Refused {
            path: local.clone(),
            why,
        })
    };
    let mut edit = None;
    match (planned, &found) {
        (Planned::Folder, Some(Entry::Folder)) => return Ok(None),
        (Planned::CopiedFolder(origin), Some(Entry::Folder)) => {
            return prepare_narrowing(target, origin, local);
        }
        (Planned::Link(new), Some(Entry::Link(old))) if new == old => return Ok(None),
        _ if found != target.entry_before_plan(path).ok() => {
            return Err(WriteError::Changed(local));
        }
        (Planned::Folder | Planned::CopiedFolder(_), Some(_)) => {
            return refuse("it is not a folder");
        }
        (_, Some(Entry::Folder)) => return refuse("it is a folder"),
        (_, Some(Entry::Special)) => return refuse("it is not a regular file"),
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
    let (wanted, edited) = want(target, &local, planned, edit.is_some(), &mut notes)?;
    let before = journal
        .map(|_| remember(&local, found.as_ref(), edit.zip(edited)))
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
        notes.push(format!(
            "{local} had an access list or flags, which `dyldoc undo` cannot bring back."
        ));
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

/// A folder that is there already is the user's own. It is changed only if it would lay a private tree open. The
/// journal has no place for a folder's mode.
fn prepare_narrowing(
    target: &Target,
    origin: &FolderOrigin,
    local: Name,
) -> Result<Option<Prepared>, WriteError> {
    let Some(original) = original_folder(target, origin)? else {
        return Ok(None);
    };
    let Some(mode) = folders::narrower_mode(&local, &original).at(&local)? else {
        return Ok(None);
    };
    let step = Step {
        path: local,
        found: Some(Entry::Folder),
        wanted: Wanted::NarrowerFolder { mode },
    };
    Ok(Some(Prepared {
        step,
        record: None,
        notes: Vec::new(),
    }))
}

/// `None` for a folder inside an archive.
fn original_folder(
    target: &Target,
    origin: &FolderOrigin,
) -> Result<Option<Attributes>, WriteError> {
    let local = target.local_path(&origin.path).map(Name::from_os);
    local
        .map(|path| folders::attributes_of(&path).at(&path))
        .transpose()
}

/// For a file, also gives the fingerprint of its origin.
fn want(
    target: &Target,
    local: &Name,
    planned: &Planned,
    is_edit: bool,
    notes: &mut Vec<String>,
) -> Result<(Wanted, Option<u128>), WriteError> {
    let (origin, rewrite, mode) = match planned {
        Planned::Folder => return Ok((Wanted::Folder(None), None)),
        Planned::CopiedFolder(origin) => {
            let original = original_folder(target, origin)?;
            let attributes =
                original.map(|original| original.for_folder_copy(origin.added_mode, local, notes));
            return Ok((Wanted::Folder(attributes), None));
        }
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
fn fingerprints(old: &dyn Source, rewrite: &Rewrite) -> io::Result<(u128, u128)> {
    let feed = |range, hashers: &mut [&mut Xxh3]| {
        old.stream(range, &mut |bytes| {
            hashers.iter_mut().for_each(|hasher| hasher.update(bytes));
            Ok(())
        })
    };
    let (mut before, mut after, mut reached) = (Xxh3::new(), Xxh3::new(), 0);
    for (_, piece) in rewrite.pieces() {
        match piece {
            Piece::New(bytes) => after.update(bytes),
            Piece::Keep(range) if range.start < reached => feed(range.clone(), &mut [&mut after])?,
            Piece::Keep(range) => {
                feed(reached..range.start, &mut [&mut before])?;
                feed(range.clone(), &mut [&mut before, &mut after])?;
                reached = range.end;
            }
        }
    }
    feed(reached..old.len(), &mut [&mut before])?;
    Ok((before.digest128(), after.digest128()))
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

/// What is at `path`, and for a file how to get it back. `edit` is its rewrite and fingerprint, unless it is replaced.
fn remember(
    path: &Name,
    found: Option<&Entry>,
    edit: Option<(&Rewrite, u128)>,
) -> Result<(Stamp, Option<Restore>), WriteError> {
    let Some(Entry::File { id, .. }) = found else {
        return Ok((writer::stamp(path, found)?, None));
    };
    let old = staging::open_unchanged(path, id)?;
    let (rewrite, attributes, fingerprint) = match edit {
        Some((rewrite, fingerprint)) => (rewrite.inverse(&old).at(path)?, None, fingerprint),
        None => {
            let bytes = old.head(id.len).at(path)?;
            let (attributes, fingerprint) = (
                Attributes::of(&old.file, path).at(path)?,
                bytes.fingerprint().at(path)?,
            );
            (
                Rewrite::from_iter([Piece::New(bytes.into())]),
                Some(attributes),
                fingerprint,
            )
        }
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
