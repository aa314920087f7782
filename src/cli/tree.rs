//! `dyldoc tree`.

use std::path::PathBuf;

use super::options::{self, TargetArgs};
use super::{Error, Status, output};
use crate::model::Verdict;
use crate::report::json::{self, Document};
use crate::report::{findings, graph};
use crate::session::Examination;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Dot,
}

#[derive(clap::Args)]
pub struct Args {
    /// A program, library or plug-in, or an .app or .framework folder
    file: PathBuf,
    /// List every candidate, and what the system's libraries need
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let mut session = args.target.session(args.format == Format::Human)?;
    let subject = session.loadable(&args.file)?;
    let Examination {
        subject,
        graph,
        mut report,
    } = session.examine(subject);
    if args.format == Format::Json {
        session.advise(&subject, &mut report);
    }
    let style = options::style(&session, args.verbose);
    let hint = if report.verdict == Verdict::Loads {
        ""
    } else {
        "`dyldoc why` names the cause\n"
    };
    output::print(&match args.format {
        Format::Human => [
            &graph::tree(&graph, &style),
            "\n",
            &findings::verdict(&report, &subject.file.path, &style),
            hint,
        ]
        .concat(),
        Format::Json => json::render(&Document::new(&report).with_edges(&graph, &graph.edges)),
        Format::Dot => graph::dot(&graph),
    })?;
    Ok((&report).into())
}
