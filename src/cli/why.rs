//! `dyldoc why`.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, log, output};
use crate::model::{Edge, Graph, Name};
use crate::report::json::{self, Document};
use crate::report::{findings, graph};
use crate::session::Examination;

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
    let mut session = args.target.session(args.format == Format::Human)?;
    (session.scope.deep, session.process.check_symbols) = (args.deep, !args.no_symbols);

    if let Some(path) = &args.log {
        return log::run(path, session, &args.target, args.format, args.verbose);
    }
    let file = args.file.expect("it is required without --log");
    let subject = session.loadable(&file)?;
    let Examination {
        subject,
        graph,
        mut report,
    } = session.examine(subject);
    super::fix::offer(&mut session, &subject, &file, &args.target, &mut report);
    let edges = args
        .library
        .as_ref()
        .map(|library| edges_to(&graph, &Name::from_os(library)))
        .transpose()?;
    let style = options::style(&session, args.verbose);
    output::print(&match (args.format, edges) {
        (Format::Json, Some(edges)) => {
            json::render(&Document::new(&report).with_edges(&graph, edges))
        }
        (Format::Json, None) => json::render(&Document::new(&report)),
        (Format::Human, edges) => [
            edges
                .map(|edges| graph::clients(&graph, &edges, &style))
                .unwrap_or_default(),
            findings::render(&report.findings, &style, false),
            findings::verdict(&report, &subject.file.path, &style),
        ]
        .concat(),
    })?;
    Ok((&report).into())
}

/// The edges to a library given by its name or path, or failing that by any part of its file name.
fn edges_to<'a>(graph: &'a Graph, library: &Name) -> Result<Vec<&'a Edge>, Error> {
    let real = library
        .as_path()
        .canonicalize()
        .map_or_else(|_| library.clone(), Name::from_os);
    let matching = |is_match: &dyn Fn(&Name) -> bool| {
        let names = |edge: &'a Edge| {
            std::iter::once(&edge.dependency.name)
                .chain(edge.resolved.map(|node| &graph.nodes[node].path))
        };
        Some(
            graph
                .edges
                .iter()
                .filter(|edge| names(edge).any(is_match))
                .collect::<Vec<_>>(),
        )
        .filter(|edges| !edges.is_empty())
    };
    let (part, subject) = (library.leaf().case_folded(), graph.context.subject.leaf());
    matching(&|name| name == library || *name == real || name.leaf() == *library)
        .or_else(|| matching(&|name| name.leaf().case_folded().contains_str(&part)))
        .ok_or_else(|| {
            Error(format!("nothing that {subject} loads needs {library}; `dyldoc tree` lists what it does need"))
        })
}
