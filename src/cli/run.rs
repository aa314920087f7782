//! `dyldoc run`: replaces this process with a tool, in an environment in which the tool loads.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;

use super::options::{self, OutputFormat, TargetArgs};
use super::{CliError, Status, output};
use crate::model::Name;
use crate::ops::run::{self, Decision, RunRequest};
use crate::ops::{self, Options, Problem};
use crate::report::{json, launch};

#[derive(clap::Args)]
pub struct RunArgs {
    /// Print the command and environment variables without running anything
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Output format for --dry-run
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    /// Command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: RunArgs) -> Result<Status, CliError> {
    let options = Options {
        // `run` suggests `dyldoc fix`, which would read this file.
        config: ops::nearest_config(),
        ..args.target.into_options()
    };
    let name = Name::from_os(&args.command[0]);
    let request = RunRequest {
        tool: &name,
        is_dry_run: args.dry_run,
        explains_workaround: args.dry_run || !output::is_quiet(),
    };
    let start = match run::decide(&request, &options) {
        Ok(Decision::Start(start)) => start,
        Ok(Decision::Fails(diagnosis)) => {
            // Standard output belongs to the tool.
            let style = options::error_style(&options, &[name.as_path().into()]);
            output::eprint_diagnosis(&diagnosis, &style);
            return Ok(Status::NotFound);
        }
        Err(error) if matches!(error.problem(), Problem::CommandNotFound(_)) => {
            output::error(error);
            return Ok(Status::NotFound);
        }
        Err(error) => return Err(error.into()),
    };
    if !output::is_quiet()
        && let Some(remark) = launch::remark(&start)
    {
        output::eprint(&format!("dyldoc: {remark}\n"));
    }
    if args.dry_run {
        let arguments: Vec<Name> = args.command[1..].iter().map(Name::from_os).collect();
        output::print(&match args.format {
            OutputFormat::Human => launch::human(&start, &arguments),
            OutputFormat::Json => json::render(&launch::json(&start, &arguments)),
        })?;
        return Ok(Status::Success);
    }
    // `exec` returns only if it fails.
    let error = start.command(&args.command, &options).exec();
    output::error(format!("{name} cannot be started: {error}"));
    Ok(if error.kind() == ErrorKind::NotFound {
        Status::NotFound
    } else {
        Status::CannotExecute
    })
}
