//! The command-line program. This is the only layer that prints or changes the state of the
//! process. The doc comments on clap types are the text of `--help` and of the man pages.

mod bazel_copy;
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
use rustix::process::{Resource, getrlimit};

use crate::model::{Report, Verdict};

/// An error from `ops`, or one that only the command line can have.
type CliError = Box<dyn std::error::Error>;

/// Diagnose and repair dynamic library loading errors.
///
/// dyldoc simulates the dynamic loaders of macOS, glibc and musl without running anything. The exit
/// status is 0 if everything was checked and loads, 1 if a load would fail, and 2 if something
/// could not be checked.
#[derive(Parser)]
#[command(name = "dyldoc", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: output::OutputArgs,
}

// Only the chosen subcommand's flags are built, which shortens start-up.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Check whether a binary loads, and if not, explain why and how to fix it
    Why(why::WhyArgs),
    /// Print the dependency tree, with the search rule that found each library
    Tree(tree::TreeArgs),
    /// Print a binary's architectures, install name, dependencies, rpaths, minimum OS and signature
    Show(show::ShowArgs),
    /// Check every binary in directories, bundles, wheels and archives, for every architecture
    Check(check::CheckArgs),
    /// Repair binaries, after verifying each repair by simulation
    Fix(fix::FixArgs),
    /// Copy external libraries into an app, wheel or directory, so that it runs on other machines
    Bundle(bundle::BundleArgs),
    /// Run a build tool that cannot find its libraries, with a temporary workaround
    Run(run::RunArgs),
    /// Change install names, dependencies and rpaths, with install_name_tool's flags
    Edit(edit::EditArgs),
    /// Revert the last fix, edit or bundle
    Undo(undo::UndoArgs),
    /// Explain an error code or a term
    Explain(explain::ExplainArgs),
    /// Print man pages, shell completions or the JSON Schema
    Generate(generate::GenerateArgs),
    /// The action of dyldoc_fixed_copy and dyldoc_cc_import
    #[command(hide = true)]
    BazelCopy(bazel_copy::BazelCopyArgs),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success = 0,
    /// A load would fail, or an error remains after a repair.
    Failure = 1,
    /// Something could not be checked, or dyldoc could not do its job.
    Trouble = 2,
    /// `run` could not start its command. 126 and 127 mean the same as in a shell.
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
    // Under `ulimit -v`, the pool must be sized before anything starts it.
    if getrlimit(Resource::As).current.is_some() {
        start_threads();
    }
    let mut words = std::env::args_os();
    let result = match words.next() {
        Some(program) if edit::is_install_name_tool(&program) => {
            edit::run_as_install_name_tool(words.collect())
        }
        _ => parse_and_run(),
    };
    let status = result.unwrap_or_else(|error| {
        output::error(&error);
        Status::Trouble
    });
    ExitCode::from(status as u8)
}

/// Starts the thread pool with the main thread as one of its workers, which saves a handoff for
/// each parallel step. Otherwise the pool starts when it is first needed.
///
/// Under `ulimit -v` the pool is smaller. mimalloc reserves 1 GiB of address space if it can, and
/// glibc up to 128 MiB for each thread, so one thread for each core of a large machine could use up
/// the limit and leave no space even for another stack.
fn start_threads() {
    const BYTES_PER_THREAD: u64 = 1 << 30;
    let mut pool = rayon::ThreadPoolBuilder::new().use_current_thread();
    if let Some(limit) = getrlimit(Resource::As).current {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        pool = pool.num_threads(((limit / BYTES_PER_THREAD) as usize).clamp(1, cores));
    }
    // This fails if the pool is already running, or if no thread can be started. Commands that use
    // no threads still work then.
    let _ = pool.build_global();
}

fn parse_and_run() -> Result<Status, CliError> {
    let Cli { command, output } = Cli::try_parse()
        .unwrap_or_else(|error| misplaced::suggest_commands(error, Cli::command()).exit());
    output.install();
    match command {
        Command::Why(args) => why::run(args),
        Command::Tree(args) => tree::run(args),
        Command::Show(args) => show::run(args),
        Command::Check(args) => {
            start_threads();
            check::run(args)
        }
        Command::Fix(args) => fix::run(args),
        Command::Bundle(args) => bundle::run(args),
        Command::Run(args) => run::run(args),
        Command::Edit(args) => edit::run(args),
        Command::Undo(args) => undo::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Generate(args) => generate::run(args),
        Command::BazelCopy(args) => bazel_copy::run(args),
    }
}
