//! `dyldoc bundle`: makes each app, wheel or directory self-contained.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::options::{ConfigArgs, TargetArgs};
use super::writing::{ConsentArgs, WriteArgs};
use super::{CliError, Status, output};
use crate::ops::{self, Options};
use crate::report::plan::PlanResult;

#[derive(clap::Args)]
pub struct BundleArgs {
    /// An .app, a wheel or a directory; with -w, any number of wheels
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write each wheel into DIR, with the most compatible platform tag that it satisfies
    #[arg(short, long, value_name = "DIR", conflicts_with = "output")]
    wheel_dir: Option<PathBuf>,
    /// Fail unless the result satisfies this platform tag, such as manylinux_2_28_x86_64 [default:
    /// $AUDITWHEEL_PLAT]
    #[arg(long, value_name = "TAG")]
    plat: Option<String>,
    /// Give each wheel exactly the tag in --plat, even if the wheel would run on older systems
    #[arg(long, requires = "wheel_dir")]
    only_plat: bool,
    /// Fail unless every binary has these architectures, such as x86_64,arm64
    #[arg(long, value_name = "LIST")]
    require_archs: Option<String>,
    /// Also ship SRC, a library that is loaded only with dlopen or a directory of such libraries;
    /// DEST is where to put it, as a subdirectory of the output
    #[arg(long, value_name = "SRC[:DEST]")]
    add: Vec<OsString>,
    /// Strip the copied libraries, using the program named in $STRIP [default program: strip]
    #[arg(long)]
    strip: bool,
    /// Give a wheel a Linux platform tag even if its binaries need an x86-64-v2 or newer CPU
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

pub fn run(args: BundleArgs) -> Result<Status, CliError> {
    if args.paths.len() > 1 && args.wheel_dir.is_none() {
        return Err("bundling more than one path requires -w DIR".into());
    }
    let mut options = Options {
        wheel_dir: args.wheel_dir,
        plat: args.plat,
        only_plat: args.only_plat,
        require_archs: args.require_archs,
        add: args.add,
        strip: args.strip,
        allow_x86_level: args.allow_x86_level,
        ..args.target.into_options()
    };
    args.config.add_to(&mut options);
    args.write.add_to(&mut options);
    args.consent.add_to(&mut options);
    let mut results: Vec<PlanResult> = Vec::new();
    for path in &args.paths {
        // One bad wheel does not stop the others.
        match bundle_one(path, &args.write, &options, &results) {
            Ok(result) => results.push(result),
            Err(error) => output::error(error),
        }
    }
    let status = args.write.finish(&results, &options)?;
    if results.len() < args.paths.len() {
        return Ok(Status::Trouble);
    }
    Ok(status)
}

fn bundle_one(
    path: &Path,
    write: &WriteArgs,
    options: &Options,
    earlier: &[PlanResult],
) -> Result<PlanResult, CliError> {
    let proposal = output::with_progress(|progress| ops::bundle(path, options, progress))?;
    let mut written = earlier.iter().flat_map(|result| &result.proposal.wheel);
    if let Some(wheel) = &proposal.wheel
        && written.any(|other| other == wheel)
    {
        let why =
            format!("two wheels have the same output name, {wheel}; only the first was written");
        return Err(why.into());
    }
    write.commit_and_print(proposal, &[path.into()], options, earlier)
}
