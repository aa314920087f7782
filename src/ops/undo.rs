//! `undo`: lists, reverts and forgets the changes in the journal.
//!
//! A *change* is everything that one command wrote. Changes are numbered from 1, newest first.

use std::num::NonZeroUsize;

use super::{Error, Options, Problem};
use crate::model::Name;
use crate::write::journal::LockedEntry;
use crate::write::{self, JournaledCommand, Undone};

/// A change whose journal entries are locked, so that no other process can undo it meanwhile.
pub struct LockedChange {
    pub number: usize,
    entries: Vec<LockedEntry>,
}

/// Locks the change with this number.
///
/// Without a number, this picks the last change that was made from the current directory or a
/// subdirectory, or to a file there. If the caller has set `state_dir`, the journal is private to
/// the caller, and the last change is picked.
pub fn lock_change(number: Option<NonZeroUsize>, options: &Options) -> Result<LockedChange, Error> {
    let mut commands = commands(options);
    let count = commands.len();
    let number = match number {
        _ if count == 0 => return Problem::NothingToUndo.fail(),
        Some(number) => number.get(),
        None if options.state_dir.is_some() => 1,
        None => number_of_last_change_here(&commands)?,
    };
    if number > count {
        return Problem::NoSuchChange { number, count }.fail();
    }
    let command = commands.swap_remove(number - 1);
    let entries = command.lock().map_err(Problem::Write)?;
    Ok(LockedChange { number, entries })
}

fn number_of_last_change_here(commands: &[JournaledCommand]) -> Result<usize, Error> {
    let here = std::env::current_dir().ok().map(Name::from_os);
    let mut latest = None;
    for (number, command) in (1..).zip(commands) {
        match command.read() {
            Ok(change) if !here.as_ref().is_some_and(|here| change.involves_dir(here)) => {
                latest.get_or_insert(change.description);
            }
            // An unreadable entry may be the one that the user means, so do not skip it.
            _ => return Ok(number),
        }
    }
    let latest = Name::new(latest.unwrap_or_default());
    Problem::NothingToUndoHere { latest }.fail()
}

impl LockedChange {
    pub fn undo(self) -> Result<Undone, Error> {
        Ok(write::undo(self.entries).map_err(Problem::Write)?)
    }

    /// Removes the change from the journal and leaves its files as they are.
    pub fn forget(self) -> Result<(), Error> {
        Ok(write::forget(self.entries).map_err(Problem::Write)?)
    }
}

/// A change, as `undo --list` shows it.
#[derive(Debug)]
pub struct JournalListing {
    pub age: std::time::Duration,
    pub change: Result<write::JournaledChange, write::WriteError>,
    pub state: ChangeState,
}

/// Whether a change in the journal was written completely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChangeState {
    /// Every file was written.
    Done,
    /// Another process is still writing or undoing it.
    InProgress,
    /// The process that was writing or undoing it stopped partway.
    Interrupted,
}

pub fn list(options: &Options) -> Vec<JournalListing> {
    let mut changes = Vec::new();
    for command in commands(options) {
        let (age, change) = (command.age(), command.read());
        let state = if command.is_done() {
            ChangeState::Done
        } else if command.lock().is_err() {
            ChangeState::InProgress
        } else {
            ChangeState::Interrupted
        };
        changes.push(JournalListing { age, change, state });
    }
    changes
}

fn commands(options: &Options) -> Vec<JournaledCommand> {
    let commands = options.journal().map(|journal| journal.commands());
    commands.unwrap_or_default()
}
