//! What `fix` and `bundle` return: a proved plan that has not been written yet.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Error, Options};
use crate::model::{Name, Swap};
use crate::repair::{Plan, RelocationRemark, Repair, TagRemark};
use crate::write::{self, EntryId, Journal, WriteError, WriteWarning};

pub struct Proposal {
    pub repair: Repair,
    /// What the plan costs.
    pub remarks: Vec<Remark>,
    /// The path of the wheel that `bundle` writes, unless that is in place.
    pub wheel: Option<Name>,
    /// It is a plan of `bundle`.
    pub copies_in: bool,
    /// What `undo --list` will show.
    description: String,
    recorder: Recorder,
}

/// Something that the user has to know about a change.
pub enum Remark {
    SignatureDropped(Name),
    /// One library for another, in each of its clients.
    Swapped(Vec<Swap>),
    Relocation(RelocationRemark),
    Tag(TagRemark),
    NoStateDir,
    ImageIsReadOnly,
    Written(WriteWarning),
}

#[derive(Default)]
pub struct Committed {
    pub remarks: Vec<Remark>,
    /// Its record in the journal, if it has one.
    pub entry: Option<EntryId>,
}

impl Proposal {
    pub(super) fn new(command: &str, paths: &[PathBuf], repair: Repair, options: &Options) -> Self {
        let signatures = repair
            .diff
            .dropped_signatures
            .iter()
            .cloned()
            .map(Remark::SignatureDropped);
        let mut swaps = BTreeMap::<_, Vec<Swap>>::new();
        for swap in &repair.swaps {
            let same = swaps.entry((&swap.old, &swap.new)).or_default();
            same.push(swap.clone());
        }
        let swaps = swaps.into_values().map(Remark::Swapped);
        let of_relocation = repair.remarks.iter().cloned().map(Remark::Relocation);
        let words: Vec<String> = paths
            .iter()
            .map(|path| Name::from_os(path).quoted())
            .collect();
        Self {
            remarks: swaps.chain(signatures).chain(of_relocation).collect(),
            wheel: None,
            copies_in: false,
            repair,
            description: format!("{command} {}", words.join(" ")),
            recorder: Recorder::new(options),
        }
    }

    /// What is written or removed.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.repair
            .plan
            .iter()
            .flat_map(|plan| plan.target().planned())
            .map(|(path, _)| path)
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.repair.plan.as_ref().is_none_or(Plan::is_empty)
    }

    /// Writes all of the plan, or none of it. `earlier` is the last record of the same command.
    pub fn commit(&self, earlier: Option<EntryId>) -> Result<Committed, Error> {
        let Some(plan) = &self.repair.plan else {
            return Ok(Committed::default());
        };
        self.recorder
            .commit(plan, &self.description, earlier)
            .map_err(Error::writing)
    }
}

/// Commits plans, and keeps the record for `undo` that the user asked for.
pub(super) struct Recorder {
    is_wanted: bool,
    journal: Option<Journal>,
}

impl Recorder {
    pub fn new(options: &Options) -> Self {
        let is_wanted = !options.no_journal;
        Self {
            is_wanted,
            journal: is_wanted.then(|| options.journal()).flatten(),
        }
    }

    pub fn commit(
        &self,
        plan: &Plan,
        description: &str,
        earlier: Option<EntryId>,
    ) -> Result<Committed, WriteError> {
        let receipt = write::commit(plan.target(), self.journal.as_ref(), description, earlier)?;
        let mut remarks: Vec<Remark> = receipt.warnings.into_iter().map(Remark::Written).collect();
        if self.is_wanted && self.journal.is_none() && !plan.is_empty() {
            remarks.push(Remark::NoStateDir);
        }
        Ok(Committed {
            remarks,
            entry: receipt.entry,
        })
    }
}
