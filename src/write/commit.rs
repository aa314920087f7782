//! Writes the changes that are planned in a `Target` (a file system with changes held in memory).
//!
//! Each planned path becomes a *step*, which makes the change, and a *record* of how to reverse it.
//! The records go into one entry of the undo journal, and then the steps run as a transaction.

use rayon::prelude::*;

use super::locks::{self, DirLocks};
use super::prepare::{Prepared, prepare};
use super::{EntryId, Journal, JournaledChange, WriteError, WriteWarning, transaction};
use crate::model::Name;
use crate::vfs::Target;

/// The result of a successful [`commit`].
#[derive(Debug)]
pub struct CommitOutcome {
    pub warnings: Vec<WriteWarning>,
    /// The journal entry that `undo` needs to reverse the change.
    pub entry_id: Option<EntryId>,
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
    let mut warnings = journal.map(report_interrupted).unwrap_or_default();
    let mut plan = Vec::new();
    for (path, planned) in target.planned() {
        let Some(local) = target.local_path(path) else {
            return Err(WriteError::InsideArchive(path.clone()));
        };
        plan.push((path, Name::from_os(local), planned));
    }
    let _locks = DirLocks::for_parents_of(plan.iter().map(|(_, local, _)| local));
    let prepared: Vec<Option<Prepared>> = plan
        .into_par_iter()
        .map(|(path, local, planned)| prepare(target, path, local, planned, journal))
        .collect::<Result<_, _>>()?;
    let (mut steps, mut records, mut lost_attributes) = (Vec::new(), Vec::new(), Vec::new());
    for prepared in prepared.into_iter().flatten() {
        steps.push(prepared.step);
        records.extend(prepared.record);
        lost_attributes.extend(prepared.warnings);
    }
    let mut entry_id = None;
    if steps.is_empty() {
        return Ok(CommitOutcome { warnings, entry_id });
    }

    let change = JournaledChange {
        description: description.into(),
        working_dir: std::env::current_dir().ok().map(Name::from_os),
        records,
    };
    let mut entry = None;
    if let Some(journal) = journal {
        match journal.begin(&change, earlier) {
            Ok(pending) => entry = Some(pending),
            // The change is made all the same.
            Err(error) => {
                let dir = journal.dir();
                warnings.push(WriteWarning::JournalNotWritable { dir, error });
            }
        }
    }
    let applied = transaction::apply(&steps);
    if let Some(entry) = entry {
        entry_id = Some(entry.id());
        match &applied {
            Ok(_) => entry.finish(),
            // The entry stays pending, so that `undo` can finish the rollback.
            Err(WriteError::RollbackFailed { .. }) => {}
            Err(_) => drop(entry.remove()),
        }
    }
    warnings.extend(lost_attributes);
    warnings.extend(applied?);
    warnings.extend(journal.and_then(Journal::prune));
    Ok(CommitOutcome { warnings, entry_id })
}

/// Removes the temporary files that killed runs have left, and reports each such run once.
fn report_interrupted(journal: &Journal) -> Vec<WriteWarning> {
    let mut warnings = Vec::new();
    for change in journal.take_interrupted() {
        locks::clean_parents_of(change.paths());
        let description = change.description;
        warnings.push(WriteWarning::EarlierChangeInterrupted { description });
    }
    warnings
}
