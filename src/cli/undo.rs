//! `dyldoc undo`: lists, reverts or forgets the changes in the journal.

use std::num::NonZeroUsize;

use super::{CliError, Status, descriptors, output};
use crate::ops::{ErrorKind, Options, Problem, undo};
use crate::report::journal;

#[derive(clap::Args)]
pub struct UndoArgs {
    /// Number of the change, as shown by --list [default: the last change made from this directory
    /// or to a file in it]
    number: Option<NonZeroUsize>,
    /// List the changes that can be undone, newest first
    #[arg(long, conflicts_with_all = ["number", "forget"])]
    list: bool,
    /// Remove the change from the undo history without restoring its files
    #[arg(long)]
    forget: bool,
}

pub fn run(args: UndoArgs) -> Result<Status, CliError> {
    let options = Options::default();
    if args.list {
        output::print(&journal::list(&undo::list(&options)))?;
        return Ok(Status::Success);
    }
    descriptors::allow_many_open_files();
    let change = match undo::lock_change(args.number, &options) {
        Err(error) if is_nothing_to_undo(error.problem()) => {
            output::error(error);
            return Ok(Status::Failure);
        }
        change => change?,
    };
    let number = change.number;
    if args.forget {
        change.forget()?;
        output::confirm(&journal::forgotten(number))?;
        return Ok(Status::Success);
    }
    match change.undo() {
        Ok(undone) => {
            output::confirm(&journal::undone(&undone))?;
            undone.warnings.iter().for_each(output::warning);
            Ok(Status::Success)
        }
        Err(error) if error.kind() == ErrorKind::Conflict => {
            output::error(format!(
                "{error:#}. `dyldoc undo --forget {number}` removes this change from the undo \
                 history"
            ));
            Ok(Status::Failure)
        }
        Err(error) => Err(error.into()),
    }
}

fn is_nothing_to_undo(problem: &Problem) -> bool {
    matches!(
        problem,
        Problem::NothingToUndo | Problem::NothingToUndoHere { .. }
    )
}
