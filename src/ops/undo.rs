//! `undo`. Changes are numbered from 1, newest first.

use std::num::NonZeroUsize;

use super::{Error, Options, Problem};
use crate::write::journal::LockedEntry;
use crate::write::{self, JournalEntry, Undone};

pub fn undo(number: NonZeroUsize, options: &Options) -> Result<Undone, Error> {
    write::undo(lock(number, options)?).map_err(Error::writing)
}

/// Drops a change from the journal, and leaves its files as they are.
#[cfg(feature = "cli")]
pub fn forget(number: NonZeroUsize, options: &Options) -> Result<(), Error> {
    write::forget(lock(number, options)?).map_err(Error::writing)
}

/// A change in the journal.
#[cfg(feature = "cli")]
pub struct Listed {
    pub age: std::time::Duration,
    pub change: Result<write::JournaledChange, write::WriteError>,
    pub state: State,
}

#[cfg(feature = "cli")]
pub enum State {
    Done,
    UnderWay,
    Interrupted,
}

#[cfg(feature = "cli")]
pub fn list(options: &Options) -> Vec<Listed> {
    let listed = |entry: JournalEntry| Listed {
        age: entry.age(),
        change: entry.read(),
        state: match entry.state {
            write::JournalState::Done => State::Done,
            _ if entry.lock().is_err() => State::UnderWay,
            _ => State::Interrupted,
        },
    };
    entries(options).into_iter().map(listed).collect()
}

fn entries(options: &Options) -> Vec<JournalEntry> {
    options
        .journal()
        .map(|journal| journal.entries())
        .unwrap_or_default()
}

fn lock(number: NonZeroUsize, options: &Options) -> Result<LockedEntry, Error> {
    let entries = entries(options);
    let (number, count) = (number.get(), entries.len());
    match entries.into_iter().nth(number - 1) {
        Some(entry) => entry.lock().map_err(Error::writing),
        None if count == 0 => Problem::NothingToUndo.fail(),
        None => Problem::NoSuchChange { number, count }.fail(),
    }
}
