//! `dyldoc fix`.

use std::path::PathBuf;

use super::options::{ConfigArgs, Format, TargetArgs};
use super::writing::WriteArgs;
use super::{Error, Status, output};
use crate::model::Issue;
use crate::ops::{self, Options};
use crate::report::words::issues;

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, folders and bundles
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// Check the hash of every signed page, not only of the headers
    #[arg(long)]
    deep: bool,
    /// Repair folders for a clean machine: use only their own libraries, give those @rpath install names, and drop
    /// rpaths that lead elsewhere
    #[arg(long, conflicts_with = "output")]
    portable: bool,
    #[command(flatten)]
    consent: ConsentArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Consent")]
struct ConsentArgs {
    /// Sign unsigned or changed arm64 code as it is now, which also approves any damage to it
    #[arg(long)]
    resign: bool,
    /// Clear an ELF library's request for an executable stack, which few really use
    #[arg(long)]
    clear_execstack: bool,
    /// Edit files that are signed with a certificate, leaving them signed ad hoc
    #[arg(long)]
    replace_certificate: bool,
    /// Edit files that belong to Homebrew, MacPorts, Nix or the system's package manager
    #[arg(long)]
    edit_managed: bool,
    /// Where an edit does not fit, drop rpaths that point into a build machine
    #[arg(long)]
    drop_build_rpaths: bool,
    /// Where an edit does not fit, drop LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE
    #[arg(long)]
    drop_optional_commands: bool,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let options = Options {
        deep: args.deep,
        portable: args.portable,
        resign: args.consent.resign,
        clear_execstack: args.consent.clear_execstack,
        replace_certificate: args.consent.replace_certificate,
        edit_managed: args.consent.edit_managed,
        drop_build_rpaths: args.consent.drop_build_rpaths,
        drop_optional_commands: args.consent.drop_optional_commands,
        ..args
            .write
            .added_to(args.config.added_to(args.target.options()))
    };
    let proposal = output::with_progress(|progress| ops::fix(&args.paths, &options, progress))?;
    // A release script may show only standard error.
    let findings = proposal.repair.report.findings.iter();
    for refusal in findings.filter(|finding| matches!(finding.issue, Issue::NothingChanged(_))) {
        if args.write.format == Format::Human {
            output::error(issues::headline(refusal));
        }
    }
    let outcome = args.write.carry_out(proposal, &options, false)?;
    args.write.finish(&[outcome], &options)
}
