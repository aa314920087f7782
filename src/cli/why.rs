//! `dyldoc why`.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, output};
use crate::model::Name;
use crate::ops::{self, Examination, Options, Problem};
use crate::report::json::{self, Document};
use crate::report::{Style, findings, graph, worded};

#[derive(clap::Args)]
pub struct Args {
    /// A program, library or plug-in, or an .app or .framework folder
    #[arg(required_unless_present = "log")]
    file: Option<PathBuf>,
    /// Say who needs this library, and which rule found it
    library: Option<OsString>,
    /// Start from an error message, a build log or a crash report; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    log: Option<PathBuf>,
    /// Check the hash of every signed page, not only of the headers
    #[arg(long)]
    deep: bool,
    /// Do not look symbols up
    #[arg(long)]
    no_symbols: bool,
    /// List every candidate, and tell each finding by itself
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = Options {
        deep: args.deep,
        no_symbols: args.no_symbols,
        unfolds_system: args.library.is_some(),
        ..args.target.options()
    };
    let style = options::style(&options, args.format == Format::Human, args.verbose);
    if let Some(path) = &args.log {
        return run_on_log(path, &options, args.format, &style);
    }
    let file = args.file.expect("it is required without --log");
    let Examination { graph, report } = ops::why(&file, &options)?;
    let edges = args
        .library
        .map(|library| ops::edges_to(&graph, &Name::from_os(library)))
        .transpose()?;
    let worded = worded::Report::new(&report, &style.shell);
    output::print(&match (args.format, edges) {
        (Format::Json, Some(edges)) => {
            json::render(&Document::new(&worded).with_edges(&graph, edges))
        }
        (Format::Json, None) => json::render(&Document::new(&worded)),
        (Format::Human, edges) => [
            edges
                .map(|edges| graph::clients(&graph, &edges, &style))
                .unwrap_or_default(),
            findings::render(&worded.findings, &style, false),
            findings::verdict(&worded, &graph.context.subject, &style),
        ]
        .concat(),
    })?;
    Ok(Status::from(&report))
}

fn run_on_log(
    path: &Path,
    options: &Options,
    format: Format,
    style: &Style,
) -> Result<Status, Error> {
    let log = if path == "-" {
        ops::read_log(std::io::stdin().lock(), "standard input".into())?
    } else {
        let name = Name::from_os(path);
        let file = File::open(path)
            .map_err(|error| Error::new(Problem::Unread(name.clone(), error.into())))?;
        ops::read_log(file, name)?
    };
    let report = ops::why_log(&log, options)?;
    let worded = worded::Report::new(&report, &style.shell);
    output::print(&match format {
        Format::Json => json::render(&Document::new(&worded)),
        Format::Human => findings::of_log(&worded, style),
    })?;
    Ok(Status::from(&report))
}
