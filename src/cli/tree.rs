//! `dyldoc tree`: prints the dependency graph of one binary as a tree, as JSON or for Graphviz.

use std::path::PathBuf;

use super::options::{self, OutputFormat, TargetArgs};
use super::{CliError, Status, output};
use crate::ops::{self, Answer, Options};
use crate::report::graph;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum TreeFormat {
    #[default]
    Human,
    Json,
    Dot,
}

#[derive(clap::Args)]
pub struct TreeArgs {
    /// Program, library, plug-in, .app or .framework
    file: PathBuf,
    /// Show full paths, every path tried, and the dependencies of system libraries
    #[arg(short, long)]
    verbose: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    format: TreeFormat,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: TreeArgs) -> Result<Status, CliError> {
    let options = Options {
        system_dependencies: args.verbose,
        ..args.target.into_options()
    };
    let with_advice = args.format == TreeFormat::Json;
    let diagnosis = ops::tree(&args.file, &options, with_advice)?;
    let reader = match args.format {
        TreeFormat::Human => options::Reader::Person,
        TreeFormat::Json | TreeFormat::Dot => options::Reader::Program,
    };
    let style = options::report_style(&options, &[args.file], reader, args.verbose);
    match (args.format, &diagnosis.answer) {
        (TreeFormat::Dot, Answer::Tree(graph)) => {
            output::print(&graph::dot(graph))?;
            Ok(Status::from(&diagnosis.report))
        }
        (TreeFormat::Json, _) => output::print_diagnosis(&diagnosis, OutputFormat::Json, &style),
        _ => output::print_diagnosis(&diagnosis, OutputFormat::Human, &style),
    }
}
