//! `dyldoc bundle`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::options::{ConfigArgs, TargetArgs};
use super::writing::{ConsentArgs, WriteArgs};
use super::{Error, Status, output};
use crate::ops::{self, Options, Problem};
use crate::report::plan::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// An .app, a wheel or a directory; with -w, any number of wheels
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write each wheel into DIR, under its truest tag
    #[arg(short, long, value_name = "DIR", conflicts_with = "output")]
    wheel_dir: Option<PathBuf>,
    /// Fail unless the result meets this platform tag, such as manylinux_2_28_x86_64 [default: $AUDITWHEEL_PLAT]
    #[arg(long, value_name = "TAG")]
    plat: Option<String>,
    /// Give each wheel the tag of --plat, even if it would run on older systems
    #[arg(long, requires = "wheel_dir")]
    only_plat: bool,
    /// Fail unless every binary has these architectures, such as x86_64,arm64
    #[arg(long, value_name = "LIST")]
    require_archs: Option<String>,
    /// Also ship a library or directory that is only opened at run time; DEST is a directory in the package
    #[arg(long, value_name = "SRC[:DEST]")]
    add: Vec<OsString>,
    /// Strip the copied libraries, with $STRIP or else strip
    #[arg(long)]
    strip: bool,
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
        only_plat: args.only_plat,
        require_archs: args.require_archs,
        add: args.add,
        strip: args.strip,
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
