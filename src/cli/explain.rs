//! `dyldoc explain`.

use super::{Error, Status, output};
use crate::model::Code;
use crate::report::explain::explanation;

#[derive(clap::Args)]
pub struct Args {
    /// A finding or a cause, such as origin-in-rpath [default: list them all]
    code: Option<Code>,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let style = output::style(false);
    let summary = |&code: &Code| {
        let first = explanation(code)
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .replace('\n', " ");
        format!("{} {first}\n", style.bold(format!("{code:23}")))
    };
    output::print(&match args.code {
        Some(code) => format!("{}\n\n{}\n", style.bold(code), explanation(code)),
        None => Code::ALL.iter().map(summary).collect(),
    })?;
    Ok(Status::Success)
}
