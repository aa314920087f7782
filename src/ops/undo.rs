//! `undo`. Changes are numbered from 1, newest first, and each is all that one command wrote.

use std::num::NonZeroUsize;

use super::{Error, Options, Problem};
use crate::model::Name;
use crate::write::journal::LockedEntry;
use crate::write::{self, JournaledCommand, Undone};

/// A change that nobody else can take back meanwhile.
pub struct Chosen {
    pub number: usize,
    entries: Vec<LockedEntry>,
}

/// Without a number, it is the last change that was made from the current directory or below, or to a file there. A
/// journal that the caller has named is the caller's own, and there it is simply the last.
pub fn choose(number: Option<NonZeroUsize>, options: &Options) -> Result<Chosen, Error> {
    let mut commands = commands(options);
    let count = commands.len();
    let number = match number {
        _ if count == 0 => return Problem::NothingToUndo.fail(),
        Some(number) => number.get(),
        None if options.state_dir.is_some() => 1,
        None => last_made_here(&commands)?,
    };
    if number > count {
        return Problem::NoSuchChange { number, count }.fail();
    }
    let entries = commands
        .swap_remove(number - 1)
        .lock()
        .map_err(Error::writing)?;
    Ok(Chosen { number, entries })
}

fn last_made_here(commands: &[JournaledCommand]) -> Result<usize, Error> {
    let here = std::env::current_dir().ok().map(Name::from_os);
    let mut latest = None;
    for (number, command) in (1..).zip(commands) {
        match command.read() {
            Ok(change) if !here.as_ref().is_some_and(|here| change.concerns(here)) => {
                latest.get_or_insert(change.description);
            }
            // One that cannot be read may be the one that is meant, so no earlier one is taken in its place.
            _ => return Ok(number),
        }
    }
    Problem::NothingToUndoHere {
        latest: Name::new(latest.unwrap_or_default()),
    }
    .fail()
}

impl Chosen {
    pub fn undo(self) -> Result<Undone, Error> {
        write::undo(self.entries).map_err(Error::writing)
    }

    /// Drops it from the journal, and leaves its files as they are.
    pub fn forget(self) -> Result<(), Error> {
        write::forget(self.entries).map_err(Error::writing)
    }
}

/// A change in the journal.
pub struct Listed {
    pub age: std::time::Duration,
    pub change: Result<write::JournaledChange, write::WriteError>,
    pub state: State,
}

pub enum State {
    Done,
    UnderWay,
    Interrupted,
}

pub fn list(options: &Options) -> Vec<Listed> {
    let listed = |command: JournaledCommand| Listed {
        age: command.age(),
        change: command.read(),
        state: if command
            .0
            .iter()
            .all(|entry| entry.state == write::JournalState::Done)
        {
            State::Done
        } else if command.lock().is_err() {
            State::UnderWay
        } else {
            State::Interrupted
        },
    };
    commands(options).into_iter().map(listed).collect()
}

fn commands(options: &Options) -> Vec<JournaledCommand> {
    options
        .journal()
        .map(|journal| journal.commands())
        .unwrap_or_default()
}
