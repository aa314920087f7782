//! `dyldoc undo`.

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::{Error, Status, output};
use crate::model::Name;
use crate::repair::{self, Journal, JournalEntry, JournalState, WriteError};

/// How many of a change's paths a list shows.
const MOST_PATHS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Which change, by its number in --list; 1 is the last
    #[arg(default_value = "1")]
    number: NonZeroUsize,
    /// List the changes that can be taken back, newest first
    #[arg(long, conflicts_with_all = ["number", "forget"])]
    list: bool,
    /// Drop the change from the journal, and leave its files as they are
    #[arg(long)]
    forget: bool,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let entries = Journal::in_state_folder()
        .map(|journal| journal.entries())
        .unwrap_or_default();
    if args.list {
        output::print(&list(&entries))?;
        return Ok(Status::Success);
    }
    if entries.is_empty() {
        output::error("there is nothing to take back");
        return Ok(Status::Failure);
    }
    let (number, count) = (args.number.get(), entries.len());
    let entry = entries.into_iter().nth(number - 1);
    let claim = entry.ok_or_else(|| {
        Error(format!(
            "there is no change {number}; the last in the list is {count}"
        ))
    })?;
    let claim = claim.claim().map_err(trouble)?;
    if args.forget {
        repair::forget(claim).map_err(trouble)?;
        output::print(&format!(
            "Forgot change {number}. Its files stay as they are.\n"
        ))?;
        return Ok(Status::Success);
    }
    match repair::undo(claim) {
        Ok(undone) => {
            let mut text = format!("Took back: {}\n", Name::new(undone.description));
            for (path, is_removed) in &undone.paths {
                let _ = writeln!(
                    text,
                    "  {}  {path}",
                    if *is_removed { "removed " } else { "restored" }
                );
            }
            if undone.paths.is_empty() && undone.notes.is_empty() {
                text += "  Every file was already as it had been.\n";
            }
            output::print(&text)?;
            undone.notes.iter().for_each(output::warning);
            Ok(Status::Success)
        }
        Err(error @ WriteError::ChangedSince(_)) => {
            output::error(format!(
                "{error}. `dyldoc undo --forget {number}` drops this change from the journal"
            ));
            Ok(Status::Failure)
        }
        Err(error) => Err(trouble(error)),
    }
}

fn trouble(error: WriteError) -> Error {
    Error(error.to_string())
}

fn list(entries: &[JournalEntry]) -> String {
    let mut text = String::new();
    for (number, entry) in (1..).zip(entries) {
        let _ = write!(text, "{number:>3}  {} ago  ", roughly(entry.age()));
        let story = match entry.read() {
            Ok(story) => story,
            Err(error) => {
                let _ = writeln!(text, "{error}");
                continue;
            }
        };
        let _ = write!(text, "{}", Name::new(story.description));
        let _ = match entry.state {
            JournalState::Done => writeln!(text),
            _ if entry.clone().claim().is_err() => writeln!(text, "  (under way)"),
            _ => writeln!(
                text,
                "  (interrupted; `dyldoc undo {number}` takes it back)"
            ),
        };
        for record in story.records.iter().take(MOST_PATHS) {
            let _ = writeln!(text, "       {}", record.path);
        }
        if story.records.len() > MOST_PATHS {
            let _ = writeln!(text, "       and {} more", story.records.len() - MOST_PATHS);
        }
    }
    if text.is_empty() {
        "There is nothing to take back.\n".into()
    } else {
        text
    }
}

fn roughly(age: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| age.as_secs() >= *size)
        .unwrap_or((1, "second"));
    let count = age.as_secs() / size;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
