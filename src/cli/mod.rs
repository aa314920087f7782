//! The command line, and the only code that prints.

mod bundle;
mod check;
mod descriptors;
mod edit;
mod explain;
mod fix;
mod generate;
mod misplaced;
mod options;
mod output;
mod run;
mod show;
mod tree;
mod undo;
mod why;
mod writing;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::model::{Report, Verdict};
use crate::ops::Error;

/// A doctor for dynamic loading: says why a binary will not load, and repairs it.
///
/// dyldoc simulates the loaders of macOS, glibc and musl without running anything. It exits with 0 if the file
/// was checked and loads, 1 if it would fail, and 2 if something could not be checked.
#[derive(Parser)]
#[command(name = "dyldoc", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    manner: output::Manner,
}

#[derive(Subcommand)]
enum Command {
    /// Will it load? If not, why, and what cures it?
    Why(why::Args),
    /// Print the resolved graph, each edge with the rule that found it
    Tree(tree::Args),
    /// Print what a file says: architectures, names, rpaths, OS and SDK, signature, header room
    Show(show::Args),
    /// Audit files, directories, bundles and wheels, in every architecture
    Check(check::Args),
    /// Plan repairs, prove them by loading again, and apply them
    Fix(fix::Args),
    /// Copy outside libraries into an app, wheel or directory, and make it relocatable
    Bundle(bundle::Args),
    /// Start a build tool whose libraries the loader cannot find
    Run(run::Args),
    /// Change install names, dependencies and rpaths, with install_name_tool's flags
    Edit(edit::Args),
    /// Take back the last fix, edit or bundle
    Undo(undo::Args),
    /// Print the long help for a finding, a cause or a term
    Explain(explain::Args),
    /// Print man pages, shell completions or the JSON Schema
    Generate(generate::Args),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    /// It would fail to load, or an error remains.
    Failure = 1,
    /// Something is unchecked, or dyldoc could not do its job.
    Trouble = 2,
    /// `run` could not start its command. These two are the shell's.
    CannotExecute = 126,
    NotFound = 127,
}

impl From<&Report> for Status {
    fn from(report: &Report) -> Self {
        match report.verdict() {
            Verdict::Loads => Self::Success,
            Verdict::Fails => Self::Failure,
            Verdict::Unknown => Self::Trouble,
        }
    }
}

/// Runs the program on this process's arguments.
pub fn main() -> ExitCode {
    fit_threads_to_address_space();
    let mut words = std::env::args_os();
    let result = match words.next() {
        Some(program) if edit::is_install_name_tool(&program) => {
            edit::run_as_install_name_tool(words.collect())
        }
        _ => {
            let Cli { command, manner } = Cli::try_parse()
                .unwrap_or_else(|error| misplaced::name_owners(error, &Cli::command()).exit());
            manner.adopt();
            run(command)
        }
    };
    let status = result.unwrap_or_else(|error| {
        output::error(&error);
        Status::Trouble
    });
    ExitCode::from(status as u8)
}

/// mimalloc reserves a GiB of addresses if it can, and glibc up to 128 MiB for each thread. Under `ulimit -v`, a thread
/// for each core of a large machine would leave none to work with, and there may be no room for even one more stack.
fn fit_threads_to_address_space() {
    const BYTES_FOR_A_THREAD: u64 = 1 << 30;
    let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::As).current else {
        return;
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = ((limit / BYTES_FOR_A_THREAD) as usize).clamp(1, cores);
    // It fails only if no thread can be started, which matters to no command that needs none.
    let _ = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .use_current_thread()
        .build_global();
}

fn run(command: Command) -> Result<Status, Error> {
    match command {
        Command::Why(args) => why::run(args),
        Command::Tree(args) => tree::run(args),
        Command::Show(args) => show::run(args),
        Command::Check(args) => check::run(args),
        Command::Fix(args) => fix::run(args),
        Command::Bundle(args) => bundle::run(args),
        Command::Run(args) => run::run(args),
        Command::Edit(args) => edit::run(args),
        Command::Undo(args) => undo::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Generate(args) => generate::run(args),
    }
}
