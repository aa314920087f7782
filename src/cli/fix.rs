//! `dyldoc fix`.

use std::path::PathBuf;

use super::options::{ConfigArgs, Format, TargetArgs};
use super::writing::{ConsentArgs, WriteArgs};
use super::{Error, Status, output};
use crate::model::Issue;
use crate::ops::{self, Options};
use crate::report::words::issues;

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, directories and bundles
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// Check the hash of every signed page, not only of the headers
    #[arg(long)]
    deep: bool,
    /// Repair directories for a clean machine: use only their own libraries, by relative paths, and drop rpaths that lead
    /// elsewhere
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    consent: ConsentArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = Options {
        deep: args.deep,
        portable: args.portable,
        ..args.consent.added_to(
            args.write
                .added_to(args.config.added_to(args.target.options())),
        )
    };
    let proposal = output::with_progress(|progress| ops::fix(&args.paths, &options, progress))?;
    // A release script may show only standard error.
    let findings = proposal.repair.report.findings.iter();
    for refusal in findings.filter(|finding| matches!(finding.issue, Issue::NothingChanged(_))) {
        if args.write.format == Format::Human {
            output::error(issues::headline(refusal));
        }
    }
    let outcome = args.write.carry_out(proposal, &options, false, &[])?;
    args.write.finish(&[outcome], &options)
}
