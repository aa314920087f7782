//! `dyldoc check`.

use std::path::PathBuf;

use super::options::{self, ConfigArgs, TargetArgs};
use super::{Error, Status, output};
use crate::model::Code;
use crate::ops::{self, Options};
use crate::report::json::Document;
use crate::report::{ci, findings, worded};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Sarif,
    Github,
}

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, directories, bundles, wheels and other archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Fail whatever would not work on a clean machine, after it is moved
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    config: ConfigArgs,
    /// Make errors of the findings with this code or main cause
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    deny: Vec<Code>,
    /// Accept the findings that FILE lists, and report only new ones
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record today's findings in FILE, for --baseline
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
    /// Check the hash of every signed page, not only of the headers; --portable implies it
    #[arg(long)]
    deep: bool,
    /// Do not look symbols up
    #[arg(long)]
    no_symbols: bool,
    /// Tell each finding in full, notes included
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = Options {
        portable: args.portable,
        baseline: args.baseline,
        write_baseline: args.write_baseline,
        deny: args.deny.iter().map(Code::to_string).collect(),
        deep: args.deep,
        no_symbols: args.no_symbols,
        ..args.config.added_to(args.target.options())
    };
    let checked = output::with_progress(|progress| ops::check(&args.paths, &options, progress))?;
    checked.errors.iter().for_each(output::error);
    if checked.errors.len() == args.paths.len() && args.format == Format::Human {
        return Ok(Status::Trouble);
    }
    let style = options::style(&options, args.format != Format::Json, args.verbose);
    let report = worded::Report::new(&checked.report, &style.shell);
    let summary = findings::requirements(&checked.report, &style)
        + &findings::tally(&report, checked.binaries(), &style);
    match args.format {
        Format::Human => {
            output::print(&(findings::render(&report.findings, &style, true) + &summary))
        }
        Format::Json => output::print_json(&Document::new(&report)),
        Format::Sarif => output::print_json(&ci::sarif(&report, &style)),
        Format::Github => output::print(&(ci::github(&report.findings, &style) + &summary)),
    }?;
    let status = Status::from(&checked.report);
    // Freeing all that was read would only delay the exit.
    std::mem::forget((checked, report));
    Ok(status)
}
