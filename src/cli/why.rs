//! `dyldoc why`.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, output};
use crate::model::{Binding, Name, Report};
use crate::ops::users::{self, Uses};
use crate::ops::{self, Examination, Options, Problem};
use crate::report::json::Document;
use crate::report::{Style, findings, graph, worded};

#[derive(clap::Args)]
pub struct Args {
    /// A program, library or plug-in, or an .app or .framework directory; with LIBRARY, also any directory or archive
    /// [default: the entry point of an image that is the --root]
    #[arg(group = "subject", required_unless_present_any = ["root", "log", "import", "dlopen"])]
    file: Option<PathBuf>,
    /// Say who needs this library, and which rule found it
    library: Option<OsString>,
    /// Start from an error message, a build log or a crash report; - is standard input
    #[arg(long, value_name = "FILE", group = "subject")]
    log: Option<PathBuf>,
    /// Judge the binaries that importing this Python module, or distribution, loads
    #[arg(long, value_name = "MODULE", group = "subject")]
    import: Option<String>,
    /// The interpreter for --import [default: that of the active venv or conda environment, else the first in PATH]
    #[arg(long, value_name = "EXE", conflicts_with_all = ["file", "log", "dlopen", "host"])]
    python: Option<PathBuf>,
    /// Say what the program given with --host gets when it opens this name
    #[arg(long, value_name = "NAME", group = "subject", requires = "host")]
    dlopen: Option<OsString>,
    /// Say who imports this symbol, and which library supplies it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["library", "log", "import", "dlopen", "no_symbols"])]
    symbol: Option<OsString>,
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
    let printer = Printer {
        format: args.format,
        style,
    };
    if let Some(module) = &args.import {
        let python = args.python.as_deref().or(options.host.as_deref());
        let examination = ops::why_import(module, python, &options)?;
        return printer.print(&examination, Some(&Name::new(module)), Detail::None);
    }
    if let Some(name) = args.dlopen.map(Name::from_os) {
        let (examination, edge) = ops::why_dlopen(&name, &options)?;
        return printer.print(&examination, Some(&name), Detail::Edges(vec![edge]));
    }
    let file = match args.file {
        Some(file) => file,
        None => ops::entry_point::entry_point(&options)?,
    };
    match (
        args.library.map(Name::from_os),
        args.symbol.map(Name::from_os),
    ) {
        (Some(library), _) if users::is_collection(&file, &options)? => {
            let options = Options {
                unfolds_system: false,
                ..options
            };
            let (uses, report) = users::users_in(&file, &library, &options)?;
            printer.print_uses(&uses, &report)
        }
        (Some(library), _) => {
            let examination = ops::why(&file, &options)?;
            let edges = users::edges_to(&examination.graph, &library)?;
            printer.print(&examination, None, Detail::Edges(edges))
        }
        (None, Some(symbol)) => {
            let (examination, bindings) = ops::why_symbol(&file, &symbol, &options)?;
            printer.print(&examination, None, Detail::Bindings(bindings))
        }
        (None, None) => printer.print(&ops::why(&file, &options)?, None, Detail::None),
    }
}

/// What was asked about, besides the verdict.
enum Detail {
    None,
    Edges(Vec<usize>),
    Bindings(Vec<Binding>),
}

struct Printer {
    format: Format,
    style: Style,
}

impl Printer {
    /// `subject` is what the verdict is about, if that is not the graph's own.
    fn print(
        &self,
        Examination { graph, report }: &Examination,
        subject: Option<&Name>,
        detail: Detail,
    ) -> Result<Status, Error> {
        let style = &self.style;
        let worded = worded::Report::new(report, &style.shell);
        let document = Document::new(&worded);
        let (document, lead) = match &detail {
            Detail::None => (document, String::new()),
            Detail::Edges(edges) => (
                document.with_edges(graph, edges.iter().map(|&index| &graph.edges[index])),
                graph::clients(graph, edges, style) + "\n",
            ),
            Detail::Bindings(bindings) => (
                document.with_bindings(graph, bindings),
                graph::bindings(graph, bindings, style) + "\n",
            ),
        };
        match self.format {
            Format::Json => output::print_json(&document),
            Format::Human => output::print(
                &[
                    lead,
                    findings::render(&worded.findings, style, false),
                    findings::verdict(&worded, subject.unwrap_or(&graph.context.subject), style),
                ]
                .concat(),
            ),
        }?;
        Ok(Status::from(report))
    }

    fn print_uses(&self, uses: &[Uses], report: &Report) -> Result<Status, Error> {
        let style = &self.style;
        let worded = worded::Report::new(report, &style.shell);
        match self.format {
            Format::Json => output::print_json(&uses.iter().fold(
                Document::new(&worded),
                |document, Uses { graph, edges }| {
                    document.with_edges(graph, edges.iter().map(|&index| &graph.edges[index]))
                },
            )),
            Format::Human => {
                let clients: String = uses
                    .iter()
                    .map(|one| graph::clients(&one.graph, &one.edges, style))
                    .collect();
                let findings = findings::render(&worded.findings, style, false);
                output::print(&format!(
                    "{}\n",
                    format!("{clients}\n{findings}").trim_end()
                ))
            }
        }?;
        Ok(Status::from(report))
    }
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
    match format {
        Format::Json => output::print_json(&Document::new(&worded)),
        Format::Human => output::print(&findings::of_log(&worded, style)),
    }?;
    Ok(Status::from(&report))
}
