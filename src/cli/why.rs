//! `dyldoc why`: picks the query that the arguments describe, and prints its diagnosis.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::options::{self, OutputFormat, TargetArgs};
use super::{CliError, Status, output};
use crate::model::Name;
use crate::ops::{self, Diagnosis, Options, Problem};

#[derive(clap::Args)]
pub struct WhyArgs {
    /// Program, library, plug-in, .app or .framework; if LIBRARY is given, also any directory or
    /// archive [default: the entry point, if --root is a container image]
    #[arg(group = "subject", required_unless_present_any = ["root", "log", "import", "dlopen"])]
    file: Option<PathBuf>,
    /// Show which binaries need this library, and which search rule found it
    library: Option<OsString>,
    /// Diagnose the errors in a message, build log or crash report; - reads standard input
    #[arg(long, value_name = "FILE", group = "subject")]
    log: Option<PathBuf>,
    /// Check the binaries that are loaded by importing this Python module or distribution
    #[arg(long, value_name = "MODULE", group = "subject")]
    import: Option<String>,
    /// Python interpreter for --import [default: the active venv's or conda environment's, else the
    /// first in PATH]
    #[arg(long, value_name = "EXE", conflicts_with_all = ["file", "log", "dlopen", "host"])]
    python: Option<PathBuf>,
    /// Show what dlopen(NAME) loads in the program given with --host
    #[arg(long, value_name = "NAME", group = "subject", requires = "host")]
    dlopen: Option<OsString>,
    /// Show which binaries import this symbol, and which library defines it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["library", "log", "import", "dlopen", "no_symbols"])]
    symbol: Option<OsString>,
    /// Verify code signatures against the whole file, not only its headers
    #[arg(long)]
    deep: bool,
    /// Do not check symbols
    #[arg(long)]
    no_symbols: bool,
    /// List every path tried, and do not group similar problems
    #[arg(short, long)]
    verbose: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: WhyArgs) -> Result<Status, CliError> {
    let options = Options {
        deep: args.deep,
        no_symbols: args.no_symbols,
        python: args.python,
        // `why` suggests `dyldoc fix`, which would read this file.
        config: ops::nearest_config(),
        ..args.target.into_options()
    };
    let diagnosis = if let Some(log) = &args.log {
        diagnose_log(log, &options)?
    } else if let Some(module) = &args.import {
        ops::why_import(module, &options)?
    } else if let (Some(name), Some(host)) = (args.dlopen, &options.host) {
        ops::why_dlopen(host, &Name::from_os(name), &options)?
    } else {
        let file = match args.file.clone() {
            Some(file) => file,
            None => ops::entry_point(&options)?,
        };
        match (args.library, args.symbol) {
            (Some(library), _) => ops::why_library(&file, &Name::from_os(library), &options)?,
            (None, Some(symbol)) => ops::why_symbol(&file, &Name::from_os(symbol), &options)?,
            (None, None) => ops::why(&file, &options)?,
        }
    };
    let style = options::report_style(
        &options,
        args.file.as_slice(),
        args.format.into(),
        args.verbose,
    );
    output::print_diagnosis(&diagnosis, args.format, &style)
}

fn diagnose_log(path: &Path, options: &Options) -> Result<Diagnosis, ops::Error> {
    let log = if path == "-" {
        ops::read_log(std::io::stdin().lock(), "standard input".into())?
    } else {
        let name = Name::from_os(path);
        let file =
            File::open(path).map_err(|error| Problem::CannotRead(name.clone(), error.into()))?;
        ops::read_log(file, name)?
    };
    ops::why_log(&log, options)
}
