//! `dyldoc check`: audits files and directories, and prints the result for a terminal or CI.

use std::path::PathBuf;

use super::options::{self, ConfigArgs, TargetArgs};
use super::{CliError, Status, output};
use crate::model::Code;
use crate::ops::{self, Options};
use crate::report::json::Document;
use crate::report::{ci, diagnosis, worded};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum CheckFormat {
    #[default]
    Human,
    Json,
    Sarif,
    Github,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Binaries, directories, bundles, wheels and other archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Fail on anything that would break if the files were moved to a machine with only the OS
    /// installed
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    config: ConfigArgs,
    /// Treat a problem as an error if it is reported with CODE in brackets, either in its first
    /// line or on its first cause
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    deny: Vec<Code>,
    /// Accept the known problems listed in FILE, and report only new ones
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write the current problems to FILE, for use with --baseline
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
    /// Verify code signatures against the whole file, not only its headers; implied by --portable
    #[arg(long)]
    deep: bool,
    /// Do not check symbols
    #[arg(long)]
    no_symbols: bool,
    /// The manifest of a Bazel action's inputs. Only dyldoc's own rules pass this
    #[arg(long, hide = true, value_name = "FILE")]
    bazel_inputs: Option<PathBuf>,
    /// Print every error, warning and note in full
    #[arg(short, long)]
    verbose: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    format: CheckFormat,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: CheckArgs) -> Result<Status, CliError> {
    let mut options = Options {
        portable: args.portable,
        baseline: args.baseline,
        write_baseline: args.write_baseline,
        deny: args.deny.iter().map(Code::to_string).collect(),
        deep: args.deep,
        bazel_inputs: args.bazel_inputs,
        no_symbols: args.no_symbols,
        ..args.target.into_options()
    };
    args.config.add_to(&mut options);
    let checked = output::with_progress(|progress| ops::check(&args.paths, &options, progress))?;
    checked.errors.iter().for_each(output::error);
    // If no path was usable, the report would only repeat the errors.
    if checked.errors.len() == args.paths.len() && args.format == CheckFormat::Human {
        return Ok(Status::Trouble);
    }
    // CI annotations are shown to people, and need paths relative to the checkout.
    let reader = match args.format {
        CheckFormat::Json => options::Reader::Program,
        _ => options::Reader::Person,
    };
    let style = options::report_style(&options, &args.paths, reader, args.verbose);
    let result = &checked.diagnosis;
    let report = worded::WordedReport::new(&result.report, &style.shell);
    match args.format {
        CheckFormat::Human => output::print(&diagnosis::human(result, &report, &style)),
        CheckFormat::Json => output::print_json(&Document::new(&report)),
        CheckFormat::Sarif => output::print_json(&ci::sarif(&report, &style)),
        CheckFormat::Github => output::print(&diagnosis::github(result, &report, &style)),
    }?;
    let status = Status::from(&result.report);
    // Freeing everything that was parsed would only delay the exit.
    std::mem::forget((checked, report));
    Ok(status)
}
