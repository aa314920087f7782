//! A plan that has not been written yet, and the receipt for one that has.

use std::fmt;
use std::path::Path;

use super::{Report, on_own_threads};
use crate::model::Name;
use crate::ops::{Error, Proposal};
use crate::report::words::plans::remark;
use crate::write::Undone;

/// The changes that [`fix`](crate::fix) or [`bundle`](crate::bundle) has proved. Dropping it writes nothing.
#[must_use = "nothing is written until `commit` is called"]
pub struct Plan {
    proposal: Proposal,
    report: Report,
}

/// What [`Plan::commit`] or [`undo`](crate::undo) has done.
#[derive(Clone, Debug)]
pub struct Receipt {
    paths: Vec<Name>,
    notes: Vec<String>,
    can_be_undone: bool,
}

impl Plan {
    pub(super) fn new(proposal: Proposal) -> Self {
        Self {
            report: Report::new(&proposal.repair.report),
            proposal,
        }
    }

    /// The state that the plan leads to. Its findings are what the plan leaves unrepaired.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The paths on the target that would be written or removed. There are none if nothing can or need be done.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.proposal.paths().map(Name::as_path)
    }

    /// Writes all of the plan or none of it, and keeps a record for [`undo`](crate::undo).
    ///
    /// # Errors
    ///
    /// If a file has changed since it was planned, or cannot be written.
    ///
    /// # Examples
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let mut options = dyldoc::Options::default();
    /// let copy = dir.path().join("gen_ops");
    /// options.output = Some(copy.clone());
    /// options.no_journal = true;
    /// # options.arch = Some("arm64".into());
    /// dyldoc::fix(["fixtures-macho/bazel-tree/bazel-bin/cc/gen_ops"], &options)?.commit()?;
    /// assert_eq!(dyldoc::why(copy, &options)?.verdict(), dyldoc::Verdict::Loads);
    /// # Ok::<(), dyldoc::Error>(())
    /// ```
    pub fn commit(self) -> Result<Receipt, Error> {
        let committed = on_own_threads(|| self.proposal.commit(None))?;
        let remarks = self.proposal.remarks.iter().chain(&committed.remarks);
        Ok(Receipt {
            paths: self.proposal.paths().cloned().collect(),
            notes: remarks.map(remark).collect(),
            can_be_undone: committed.entry.is_some(),
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let paths: Vec<&Path> = self.paths().collect();
        f.debug_struct("Plan")
            .field("paths", &paths)
            .field("report", &self.report)
            .finish()
    }
}

impl Receipt {
    pub(super) fn of_undo(undone: Undone) -> Self {
        Self {
            paths: undone.paths.into_iter().map(|(path, _)| path).collect(),
            notes: undone.warnings.iter().map(ToString::to_string).collect(),
            can_be_undone: false,
        }
    }

    /// What was written or removed. After a commit these are paths on the target, and after `undo` on this machine.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(Name::as_path)
    }

    /// Whether the journal has a record of this, so that [`undo`](crate::undo) takes it back.
    pub fn can_be_undone(&self) -> bool {
        self.can_be_undone
    }

    /// What the user has to know, in sentences: that a bundle must be signed again, say.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }
}
