//! A [`Plan`] that has not been written yet, and the [`Receipt`] for a change that has.
//!
//! The *target* is the machine being checked: this one, or the one in `Options::root`.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use serde::{Serialize, Serializer};

use super::{Finding, Report, in_private_thread_pool, os_str, plain_style};
use crate::model::{Line, Name};
use crate::ops::{Answer, Diagnosis, Error, Proposal};
use crate::report::plan::{PlanResult, with_json};
use crate::report::words::plans::remark;
use crate::report::{Style, json, worded};

/// The changes that [`fix`](crate::fix) or [`bundle`](crate::bundle) has verified by simulation.
/// Dropping a plan writes nothing.
///
/// `Display` and `Serialize` give the output of the command with `--dry-run`.
#[must_use = "nothing is written until `commit` is called"]
pub struct Plan {
    result: PlanResult,
    report: Report,
    changes: Vec<json::ChangeEntry>,
    fixed: Vec<worded::WordedFinding>,
    notes: Vec<String>,
}

/// What a [`Plan`] does to one path.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct FileChange<'a>(&'a json::ChangeEntry);

/// A Mach-O load command or ELF dynamic entry that a [`FileChange`] adds or removes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LoadCommand<'a>(&'a Line);

/// The result of a function that wrote files. `Display` gives a summary like the program's.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(super) paths: Vec<Name>,
    pub(super) notes: Vec<String>,
    pub(super) can_be_undone: bool,
    pub(super) text: String,
}

impl Plan {
    pub(super) fn new(proposal: Proposal) -> Self {
        let repair = &proposal.repair;
        let changes = repair.diff.changes.iter();
        Self {
            report: Report::new(Diagnosis {
                report: repair.report.clone(),
                answer: Answer::AfterRepair,
            }),
            changes: changes.map(json::ChangeEntry::new).collect(),
            fixed: worded::findings(&repair.fixed, &Default::default()),
            notes: proposal.remarks.iter().map(remark).collect(),
            result: PlanResult::new(proposal),
        }
    }

    /// The state after the changes. Its findings are the problems that the plan does not repair.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The paths on the target that would be written or removed. A wheel counts as one path. Empty
    /// if nothing needs to or can be done.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.result.proposal.paths().map(Name::as_path)
    }

    /// What the plan does to each file, including the files inside a wheel.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = FileChange<'_>> {
        self.changes.iter().map(FileChange)
    }

    /// The findings that the changes fix. In JSON this is `cured`.
    pub fn fixed(&self) -> impl ExactSizeIterator<Item = Finding<'_>> {
        self.fixed.iter().map(Finding)
    }

    /// Side effects that the user should know about, as sentences.
    pub fn notes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }

    /// The wheel that `bundle` writes with `wheel_dir` or `output`, under its final name.
    pub fn wheel(&self) -> Option<&Path> {
        self.result.proposal.wheel.as_ref().map(Name::as_path)
    }

    /// Writes all of the plan or none of it, and records it for [`undo`](crate::undo).
    ///
    /// # Errors
    ///
    /// Fails if a file has changed since the plan was made, or cannot be written.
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
    pub fn commit(mut self) -> Result<Receipt, Error> {
        let committed = in_private_thread_pool(|| self.result.proposal.commit(None))?;
        self.notes.extend(committed.remarks.iter().map(remark));
        let can_be_undone = committed.entry.is_some();
        self.result.committed = Some(committed);
        Ok(Receipt {
            paths: self.result.proposal.paths().cloned().collect(),
            notes: self.notes,
            can_be_undone,
            text: self.result.human(&Style::default()),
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

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.result.human(&plain_style(f)))
    }
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let results = std::slice::from_ref(&self.result);
        with_json(results, &Style::default(), |document| {
            document.serialize(serializer)
        })
    }
}

impl<'a> FileChange<'a> {
    /// The path on the target. A file inside a wheel has the wheel's path as its prefix.
    pub fn path(self) -> &'a Path {
        self.0.path.as_path()
    }

    /// The source file, if this is a copy.
    pub fn copy_of(self) -> Option<&'a Path> {
        self.0.copy_of.as_ref().map(Name::as_path)
    }

    /// The link's target, if this is a symbolic link.
    pub fn link_to(self) -> Option<&'a Path> {
        self.0.link_to.as_ref().map(Name::as_path)
    }

    /// The load commands that are removed. A changed command is both removed and added.
    pub fn removed(self) -> impl ExactSizeIterator<Item = LoadCommand<'a>> {
        self.0.removed.iter().map(LoadCommand)
    }

    /// The load commands that are added.
    pub fn added(self) -> impl ExactSizeIterator<Item = LoadCommand<'a>> {
        self.0.added.iter().map(LoadCommand)
    }

    /// Other changes to the file, as sentences, such as that it is signed again.
    pub fn notes(self) -> impl ExactSizeIterator<Item = &'a str> {
        self.0.notes.iter().map(String::as_str)
    }
}

impl<'a> LoadCommand<'a> {
    /// The command or tag, such as `LC_RPATH` or `DT_NEEDED`.
    pub fn command(self) -> &'a str {
        self.0.command
    }

    /// The path or name that it holds.
    pub fn value(self) -> &'a OsStr {
        os_str(&self.0.value)
    }
}

impl Receipt {
    /// The paths that were written or removed. After [`Plan::commit`] these are paths on the
    /// target, and otherwise paths on this machine.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(Name::as_path)
    }

    /// Whether the change is in the journal, so that [`undo`](crate::undo) can revert it.
    pub fn can_be_undone(&self) -> bool {
        self.can_be_undone
    }

    /// What the user should know, as sentences, such as that a bundle must be signed again.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
