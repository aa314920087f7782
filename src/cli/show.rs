//! `dyldoc show`: prints the headers of each file.

use std::path::PathBuf;

use super::options::OutputFormat;
use super::{CliError, Status, output};
use crate::model::Name;
use crate::ops;
use crate::report::{json, show};

#[derive(clap::Args)]
pub struct ShowArgs {
    /// Binaries, or .app or .framework directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also list imported and exported symbols
    #[arg(long)]
    symbols: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

pub fn run(args: ShowArgs) -> Result<Status, CliError> {
    let mut status = Status::Success;
    let mut files = Vec::new();
    for file in &args.files {
        match (ops::show::show(file, args.symbols), args.format) {
            (Ok(shown), OutputFormat::Json) => files.push(show::json(&shown)),
            (Ok(shown), OutputFormat::Human) => {
                let style = output::style();
                output::print(&show::human(&Name::from_os(file), &shown, &style))?;
            }
            (Err(error), _) => {
                output::error(error);
                status = Status::Trouble;
            }
        }
    }
    if args.format == OutputFormat::Json {
        output::print_json(&json::shown_files(&files))?;
    }
    Ok(status)
}
