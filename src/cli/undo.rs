//! `dyldoc undo`.

use std::num::NonZeroUsize;

use super::{Error, Status, descriptors, output};
use crate::ops::{ErrorKind, Options, Problem, undo};
use crate::report::journal;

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
    let Err(error) = carry_out(&args) else {
        return Ok(Status::Success);
    };
    if matches!(error.problem(), Problem::NothingToUndo) {
        output::error(error);
    } else if error.kind() == ErrorKind::Conflict {
        output::error(format!(
            "{error}. {}",
            journal::how_to_forget(args.number.get())
        ));
    } else {
        return Err(error);
    }
    Ok(Status::Failure)
}

fn carry_out(args: &Args) -> Result<(), Error> {
    let options = Options::default();
    if args.list {
        return output::print(&journal::list(&undo::list(&options)));
    }
    if args.forget {
        undo::forget(args.number, &options)?;
        return output::confirm(&journal::forgotten(args.number.get()));
    }
    descriptors::allow_many_open_files();
    let undone = undo::undo(args.number, &options)?;
    output::confirm(&journal::undone(&undone))?;
    undone.notes.iter().for_each(output::warning);
    Ok(())
}
