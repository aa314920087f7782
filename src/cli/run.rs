//! `dyldoc run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::options::{self, Format, TargetArgs};
use super::{Error, Status, output};
use crate::model::Name;
use crate::ops::Options;
use crate::ops::run::{self, Decision, Request, Start};
use crate::report::{Style, findings, launch, worded};

#[derive(clap::Args)]
pub struct Args {
    /// Print what would be started, and start nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// How --dry-run prints
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = args.target.options();
    let name = Name::from_os(&args.command[0]);
    let request = Request {
        name: &name,
        is_dry_run: args.dry_run,
        wants_remark: args.dry_run || !output::is_quiet(),
    };
    let start = match run::decide(&request, &options)? {
        Decision::Start(start) => start,
        Decision::NotFound => {
            output::error(format!("{name}: command not found"));
            return Ok(Status::NotFound);
        }
        Decision::Fails(tool, report) => {
            let Style { color, width, .. } = output::error_style();
            let style = Style {
                color,
                width,
                ..options::style(&options, true, false)
            };
            let report = worded::Report::new(&report, &style.shell);
            output::eprint(&findings::render(&report.findings, &style, false));
            output::eprint(&findings::verdict(&report, &tool, &style));
            return Ok(Status::NotFound);
        }
    };
    if let Some(remark) = launch::remark(&start).filter(|_| !output::is_quiet()) {
        output::eprint(&format!("dyldoc: {remark}\n"));
    }
    if args.dry_run {
        let arguments: Vec<Name> = args.command[1..].iter().map(Name::from_os).collect();
        output::print(&match args.format {
            Format::Human => launch::human(&start, &arguments),
            Format::Json => launch::json(&start, &arguments),
        })?;
        return Ok(Status::Success);
    }
    let error = command(&start, &args.command, &options).exec();
    output::error(format!("{name} cannot be started: {error}"));
    Ok(if error.kind() == ErrorKind::NotFound {
        Status::NotFound
    } else {
        Status::CannotExecute
    })
}

/// The real process gets the environment and the working directory that were simulated.
fn command(start: &Start, words: &[OsString], options: &Options) -> Command {
    let mut command = Command::new(&start.program);
    command.arg0(&words[0]).args(&words[1..]);
    if options.clean_env {
        command.env_clear();
    }
    command.envs(options.env.iter().cloned());
    command.envs(
        start
            .variables
            .iter()
            .map(|(name, value)| (name, value.as_path())),
    );
    if let Some(cwd) = &options.cwd {
        command.current_dir(cwd);
    }
    command
}
