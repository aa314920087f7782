//! The result of `fix` and `bundle`: a *plan* (the file changes, held in memory) that has been
//! verified by simulation but not written.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Error, Options, Problem};
use crate::model::{Name, Swap};
use crate::package::bazel;
use crate::repair::{RelocationRemark, Repair, TagRemark, WritePlan};
use crate::write::{self, EntryId, Journal, WriteError, WriteWarning};

pub struct Proposal {
    /// The plan, if there is one, and the report on the state after it.
    pub repair: Repair,
    /// Side effects of the plan that the user should know about.
    pub remarks: Vec<Remark>,
    /// The path of the wheel that `bundle` writes. `None` if the wheel is changed in place.
    pub wheel: Option<Name>,
    /// The plan comes from `bundle`, which copies libraries in, and not from `fix`.
    pub is_from_bundle: bool,
    /// The command line, as `undo --list` will show it.
    description: String,
    committer: Committer,
}

/// Something that the user should know about a change.
pub enum Remark {
    /// A wheel's signature file is removed, because it signs the old `RECORD`.
    SignatureDropped(Name),
    /// One library replaces another. There is an entry for each file that links against it.
    Swapped(Vec<Swap>),
    /// About making a directory work wherever it is moved.
    Relocation(RelocationRemark),
    /// About a wheel's platform tag.
    Tag(TagRemark),
    /// There is no directory for the journal, so the change cannot be undone.
    NoStateDir,
    /// The plan changes Bazel's outputs, which the next build replaces.
    UndoneByBazel,
    /// The target is a container image, which `fix` does not change.
    ImageIsReadOnly,
    /// Something that happened while writing, such as a lost file attribute.
    Written(WriteWarning),
}

/// The result of writing a plan.
#[derive(Default)]
pub struct CommitResult {
    pub remarks: Vec<Remark>,
    /// The journal entry, if one was made.
    pub entry: Option<EntryId>,
}

impl Proposal {
    pub(super) fn new(command: &str, paths: &[PathBuf], repair: Repair, options: &Options) -> Self {
        let signatures = repair.diff.dropped_signatures.iter().cloned();
        let signatures = signatures.map(Remark::SignatureDropped);
        let mut swaps = BTreeMap::<_, Vec<Swap>>::new();
        for swap in &repair.swaps {
            let libraries = (&swap.old, &swap.new);
            swaps.entry(libraries).or_default().push(swap.clone());
        }
        let swaps = swaps.into_values().map(Remark::Swapped);
        let relocation_remarks = repair.remarks.iter().cloned().map(Remark::Relocation);
        let words = Vec::from_iter(paths.iter().map(|path| Name::from_os(path).quoted()));
        let mut remarks = Vec::from_iter(swaps.chain(signatures).chain(relocation_remarks));
        let mut edited = repair.diff.changes.iter().filter(|it| it.copy_of.is_none());
        if edited.any(|change| bazel::is_output(&change.path)) {
            remarks.push(Remark::UndoneByBazel);
        }
        Self {
            remarks,
            wheel: None,
            is_from_bundle: false,
            repair,
            description: format!("{command} {}", words.join(" ")),
            committer: Committer::new(options),
        }
    }

    /// The paths that the plan writes or removes.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.repair.plan.iter().flat_map(WritePlan::paths)
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.repair.plan.as_ref().is_none_or(WritePlan::is_empty)
    }

    /// Writes all of the plan or none of it. If the same command has already written another plan,
    /// `earlier` is its journal entry, so that one `undo` reverts both.
    pub fn commit(&self, earlier: Option<EntryId>) -> Result<CommitResult, Error> {
        let Some(plan) = &self.repair.plan else {
            return Ok(CommitResult::default());
        };
        let committed = self.committer.commit(plan, &self.description, earlier);
        Ok(committed.map_err(Problem::Write)?)
    }
}

/// Commits plans and, unless the user passed `--no-journal`, records them for `undo`.
pub(super) struct Committer {
    wants_journal: bool,
    journal: Option<Journal>,
}

impl Committer {
    pub fn new(options: &Options) -> Self {
        let wants_journal = !options.no_journal;
        let journal = wants_journal.then(|| options.journal()).flatten();
        Self {
            wants_journal,
            journal,
        }
    }

    pub fn commit(
        &self,
        plan: &WritePlan,
        description: &str,
        earlier: Option<EntryId>,
    ) -> Result<CommitResult, WriteError> {
        let outcome = write::commit(plan.target(), self.journal.as_ref(), description, earlier)?;
        let mut remarks: Vec<Remark> = outcome.warnings.into_iter().map(Remark::Written).collect();
        if self.wants_journal && self.journal.is_none() && !plan.is_empty() {
            remarks.push(Remark::NoStateDir);
        }
        let entry = outcome.entry_id;
        Ok(CommitResult { remarks, entry })
    }
}
