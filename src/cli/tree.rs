//! `dyldoc tree`.

use std::path::PathBuf;

use super::options::{self, TargetArgs};
use super::{Error, Status, output};
use crate::model::Verdict;
use crate::ops::{self, Examination, Options};
use crate::report::json::Document;
use crate::report::{findings, graph, tree, worded};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Dot,
}

#[derive(clap::Args)]
pub struct Args {
    /// A program, library or plug-in, or an .app or .framework directory
    file: PathBuf,
    /// Show every link with its full path, every candidate, and what the system's libraries need
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = Options {
        unfolds_system: args.verbose,
        ..args.target.options()
    };
    let Examination { graph, report } =
        ops::tree(&args.file, &options, args.format == Format::Json)?;
    let style = options::style(&options, args.format == Format::Human, args.verbose);
    let worded = worded::Report::new(&report, &style.shell);
    let hint = if report.verdict() == Verdict::Loads {
        ""
    } else {
        "`dyldoc why` names the cause\n"
    };
    match args.format {
        Format::Human => output::print(
            &[
                &tree::tree(&graph, &style),
                "\n",
                &findings::verdict(&worded, &graph.context.subject, &style),
                hint,
            ]
            .concat(),
        ),
        Format::Json => {
            output::print_json(&Document::new(&worded).with_edges(&graph, &graph.edges))
        }
        Format::Dot => output::print(&graph::dot(&graph)),
    }?;
    Ok(Status::from(&report))
}
