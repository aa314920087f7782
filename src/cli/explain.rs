//! `dyldoc explain`: prints the help for a code or term.

use super::{CliError, Status, output};
use crate::report::explain;

#[derive(clap::Args)]
pub struct Args {
    /// A code, such as origin-in-rpath, or a term, such as @rpath or install name [default: list
    /// them all]
    #[arg(value_name = "TOPIC")]
    words: Vec<String>,
}

pub fn run(args: Args) -> Result<Status, CliError> {
    let style = &output::style();
    if args.words.is_empty() {
        output::print(&explain::index(style))?;
        return Ok(Status::Success);
    }
    let query = args.words.join(" ");
    let Some(topic) = explain::find(&query) else {
        output::error(explain::not_found(&query));
        return Ok(Status::Trouble);
    };
    output::print(&explain::describe(topic, style))?;
    Ok(Status::Success)
}
