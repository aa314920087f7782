//! `dyldoc fix`: plans repairs and, unless this is a dry run, writes them.

use std::path::PathBuf;

use super::options::{ConfigArgs, OutputFormat, TargetArgs};
use super::writing::{ConsentArgs, WriteArgs};
use super::{CliError, Status, output};
use crate::model::Issue;
use crate::ops;
use crate::report::words::issues;

#[derive(clap::Args)]
pub struct FixArgs {
    /// Binaries, directories and bundles
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// Verify code signatures against the whole file, not only its headers
    #[arg(long)]
    deep: bool,
    /// Make each directory work on a machine with only the OS installed: refer to the libraries
    /// inside the directory by relative paths, and remove rpaths that point outside it
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    consent: ConsentArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: FixArgs) -> Result<Status, CliError> {
    let mut options = args.target.into_options();
    options.deep = args.deep;
    options.portable = args.portable;
    args.config.add_to(&mut options);
    args.write.add_to(&mut options);
    args.consent.add_to(&mut options);
    let proposal = output::with_progress(|progress| ops::fix(&args.paths, &options, progress))?;
    // Repeat the reason for changing nothing on standard error, which is all that some release
    // scripts show.
    for finding in &proposal.repair.report.findings {
        if args.write.format == OutputFormat::Human
            && matches!(finding.issue, Issue::NothingChanged(_))
        {
            output::error(issues::headline(finding));
        }
    }
    let result = args
        .write
        .commit_and_print(proposal, &args.paths, &options, &[])?;
    args.write.finish(&[result], &options)
}
