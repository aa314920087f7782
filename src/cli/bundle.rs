//! `dyldoc bundle`.

use std::path::PathBuf;

use super::options::{ConfigArgs, TargetArgs};
use super::writing::WriteArgs;
use super::{Error, Status, output};
use crate::ops;

#[derive(clap::Args)]
pub struct Args {
    /// An .app, a wheel or a folder
    path: PathBuf,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = args
        .write
        .added_to(args.config.added_to(args.target.options()));
    let proposal = output::with_progress(|progress| ops::bundle(&args.path, &options, progress))?;
    args.write.finish(&proposal, &options, true)
}
