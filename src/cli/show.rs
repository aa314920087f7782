//! `dyldoc show`.

use std::path::{Path, PathBuf};

use super::options::Format;
use super::{Error, Status, output};
use crate::loader::Subject;
use crate::model::{Name, Unreadable};
use crate::report::json;
use crate::report::show::{self, SymbolLists};
use crate::session::{Options, Session};

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, or .app or .framework folders
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also list imports and exports
    #[arg(long)]
    symbols: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let mut session = Session::new(&Options::default())?;
    let mut status = Status::Success;
    let mut files = Vec::new();
    for file in &args.files {
        match (read(&mut session, file, args.symbols), args.format) {
            (Ok((subject, symbols)), Format::Json) => {
                files.push(show::json(&subject.file.path, &subject.binary, &symbols))
            }
            (Ok((subject, symbols)), Format::Human) => {
                output::print(&show::human(
                    &Name::from_os(file),
                    &subject.binary,
                    &symbols,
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

fn read(
    session: &mut Session,
    file: &Path,
    with_symbols: bool,
) -> Result<(Subject, Vec<SymbolLists>), Error> {
    let subject = session.subject(file)?;
    let sorted = |mut names: Vec<Name>| {
        names.sort();
        names.dedup();
        names
    };
    let lists = subject
        .binary
        .images
        .iter()
        .filter(|_| with_symbols)
        .map(|image| {
            let symbols = session.machine.symbols(&subject.file, image)?;
            Ok(SymbolLists {
                imports: sorted(symbols.import_names()),
                exports: sorted(symbols.export_names()?),
            })
        });
    let lists = lists
        .collect::<Result<_, Unreadable>>()
        .map_err(|why| Error::about(file, why))?;
    Ok((subject, lists))
}
