//! `dyldoc bundle`.

use std::path::PathBuf;

use super::options::{ConfigArgs, TargetArgs};
use super::writing::{ConsentArgs, WriteArgs};
use super::{Error, Status, output};
use crate::ops::{self, Options, Problem};
use crate::report::plan::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// An .app, a wheel or a folder; with -w, any number of wheels
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write each wheel into DIR, under its truest tag
    #[arg(short, long, value_name = "DIR", conflicts_with = "output")]
    wheel_dir: Option<PathBuf>,
    /// Fail unless the result meets this platform tag, such as manylinux_2_28_x86_64
    #[arg(long, value_name = "TAG")]
    plat: Option<String>,
    /// Give a Linux tag even to files that need x86-64-v2 or above
    #[arg(long)]
    allow_x86_level: bool,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    consent: ConsentArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    if args.paths.len() > 1 && args.wheel_dir.is_none() {
        return Problem::SeveralToBundle.fail();
    }
    let options = Options {
        wheel_dir: args.wheel_dir,
        plat: args.plat,
        allow_x86_level: args.allow_x86_level,
        ..args.consent.added_to(
            args.write
                .added_to(args.config.added_to(args.target.options())),
        )
    };
    let mut outcomes: Vec<Outcome> = Vec::new();
    for path in &args.paths {
        let planned = output::with_progress(|progress| ops::bundle(path, &options, progress));
        let outcome = planned.and_then(|proposal| match &proposal.wheel {
            Some(wheel)
                if outcomes
                    .iter()
                    .any(|earlier| earlier.proposal.wheel.as_ref() == Some(wheel)) =>
            {
                Problem::SameOutput(wheel.clone()).fail()
            }
            _ => args.write.carry_out(proposal, &options, true, &outcomes),
        });
        // One bad wheel does not stop the others.
        outcomes.extend(outcome.inspect_err(|error| output::error(error)));
    }
    let status = args.write.finish(&outcomes, &options)?;
    Ok(if outcomes.len() < args.paths.len() {
        Status::Trouble
    } else {
        status
    })
}
