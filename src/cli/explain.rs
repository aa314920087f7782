//! `dyldoc explain`: prints the help for a code or term.

use super::{CliError, Status, output};
use crate::report::explain;

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// A code, such as origin-in-rpath, or a term, such as @rpath or install name [default: list
    /// them all]
    #[arg(value_name = "TOPIC")]
    words: Vec<String>,
}

pub fn run(args: ExplainArgs) -> Result<Status, CliError> {
    let style = &output::style();
    if args.words.is_empty() {
        output::print(&explain::index(style))?;
        return Ok(Status::Success);
    }
    let query = args.words.join(" ");
    let topic = explain::find(&query).ok_or_else(|| explain::not_found(&query))?;
    output::print(&explain::describe(topic, style))?;
    Ok(Status::Success)
}
