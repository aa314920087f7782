//! `dyldoc show`.

use std::path::PathBuf;

use super::options::Format;
use super::{Error, Status, output};
use crate::model::Name;
use crate::ops;
use crate::report::{json, show};

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, or .app or .framework directories
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also list imports and exports
    #[arg(long)]
    symbols: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let mut status = Status::Success;
    let mut files = Vec::new();
    for file in &args.files {
        match (ops::show::show(file, args.symbols), args.format) {
            (Ok(shown), Format::Json) => {
                files.push(show::json(&shown.path, &shown.binary, &shown.symbols))
            }
            (Ok(shown), Format::Human) => {
                output::print(&show::human(
                    &Name::from_os(file),
                    &shown.binary,
                    &shown.symbols,
                    &output::style(false),
                ))?;
            }
            (Err(error), _) => {
                output::error(error);
                status = Status::Trouble;
            }
        }
    }
    if args.format == Format::Json {
        output::print(&json::render(
            &serde_json::json!({ "schema": 1, "files": files }),
        ))?;
    }
    Ok(status)
}
