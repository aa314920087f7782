//! Lists and reverts the changes in the *journal*: the record, on disk, of what each command wrote.
//! The library and the program share it.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use super::{Receipt, in_private_thread_pool};
use crate::ops::undo::{ChangeState, JournalListing};
use crate::ops::{self, Error, Options};
use crate::report::journal;

/// Reverts a change, whether the library or the program made it. Like `dyldoc undo`.
///
/// It picks the last change that was made from the current directory or to a file in it. With
/// [`Options::state_dir`], it picks the last change in that journal.
///
/// # Errors
///
/// Fails if there is no such change, if one of its files has been modified since, or if a file
/// cannot be written.
///
/// # Examples
///
/// ```
/// let mut options = dyldoc::Options::default();
/// options.state_dir = Some("a-directory-with-no-journal".into());
/// let error = dyldoc::undo(&options).unwrap_err();
/// assert_eq!(error.kind(), dyldoc::ErrorKind::NothingToUndo);
/// ```
pub fn undo(options: &Options) -> Result<Receipt, Error> {
    revert(None, options)
}

/// Reverts the change with this [number](HistoryEntry::number). Like `dyldoc undo NUMBER`.
///
/// # Errors
///
/// Fails as [`undo`] does.
pub fn undo_change(number: NonZeroUsize, options: &Options) -> Result<Receipt, Error> {
    revert(Some(number), options)
}

fn revert(number: Option<NonZeroUsize>, options: &Options) -> Result<Receipt, Error> {
    let undone = in_private_thread_pool(|| ops::undo::lock_change(number, options)?.undo())?;
    Ok(Receipt {
        text: journal::undone(&undone),
        paths: undone.paths.into_iter().map(|(path, _)| path).collect(),
        notes: undone.warnings.iter().map(ToString::to_string).collect(),
        can_be_undone: false,
    })
}

/// Removes the change with this [number](HistoryEntry::number) from the journal, without restoring
/// its files. Like `dyldoc undo --forget NUMBER`.
///
/// # Errors
///
/// Fails if there is no such change, or the journal cannot be written.
pub fn forget_change(number: NonZeroUsize, options: &Options) -> Result<Receipt, Error> {
    let change = ops::undo::lock_change(Some(number), options)?;
    let text = journal::forgotten(change.number);
    change.forget()?;
    Ok(Receipt {
        text,
        paths: Vec::new(),
        notes: Vec::new(),
        can_be_undone: false,
    })
}

/// Lists the changes that can be undone. Like `dyldoc undo --list`.
///
/// # Examples
///
/// ```
/// for entry in dyldoc::history(&dyldoc::Options::default()).entries() {
///     println!("{}: {:?}", entry.number(), entry.description());
/// }
/// ```
pub fn history(options: &Options) -> History {
    History(ops::undo::list(options))
}

/// The contents of the journal. `Display` gives the output of `dyldoc undo --list`.
#[derive(Debug)]
pub struct History(Vec<JournalListing>);

/// Everything that one command wrote.
#[derive(Clone, Copy, Debug)]
pub struct HistoryEntry<'a> {
    index: usize,
    listed: &'a JournalListing,
}

impl History {
    /// The changes, newest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = HistoryEntry<'_>> {
        let listed = self.0.iter().enumerate();
        listed.map(|(index, listed)| HistoryEntry { index, listed })
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&journal::list(&self.0))
    }
}

impl<'a> HistoryEntry<'a> {
    /// Its position in the journal, counting from 1. Numbers shift whenever a change is added or
    /// removed.
    pub fn number(self) -> NonZeroUsize {
        NonZeroUsize::MIN.saturating_add(self.index)
    }

    /// How long ago it was made.
    pub fn age(self) -> Duration {
        self.listed.age
    }

    /// The command that made it, such as `fix bin/tool`. `None` if the entry cannot be read.
    pub fn description(self) -> Option<&'a str> {
        Some(&self.listed.change.as_ref().ok()?.description)
    }

    /// The paths that it wrote or removed.
    pub fn paths(self) -> impl Iterator<Item = &'a Path> {
        let records = self.listed.change.iter().flat_map(|change| &change.records);
        records.map(|record| record.path.as_path())
    }

    /// Whether it was written completely.
    pub fn state(self) -> ChangeState {
        self.listed.state
    }
}
