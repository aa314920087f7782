//! The code that `fix` and `bundle` share: their options, writing a plan, and printing the result.

use std::path::PathBuf;

use super::options::{self, OutputFormat};
use super::{CliError, Status, descriptors, output};
use crate::ops::{Options, Proposal};
use crate::report::plan::{self, PlanResult};

#[derive(clap::Args)]
pub struct WriteArgs {
    /// Print the planned changes without writing anything
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Write a repaired copy to PATH, with paths adjusted for that location, and leave the input
    /// unchanged
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Do not record the change for `dyldoc undo`
    #[arg(long)]
    no_journal: bool,
    /// Print every edit, and each remaining problem in full
    #[arg(short, long)]
    verbose: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t)]
    pub format: OutputFormat,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Allow risky edits")]
pub struct ConsentArgs {
    /// Sign unsigned or modified arm64 code as it is; the new signature also makes any damage look
    /// valid
    #[arg(long)]
    resign: bool,
    /// Clear an ELF library's executable stack flag, which few libraries really need
    #[arg(long)]
    clear_execstack: bool,
    /// Allow editing files that are signed with a certificate (they become ad-hoc signed), or that
    /// have a FIPS checksum file (they will not load in FIPS mode until it is regenerated)
    #[arg(long)]
    replace_certificate: bool,
    /// Edit files that belong to Homebrew, MacPorts, Nix or the system's package manager, and
    /// source files that a Bazel output links to
    #[arg(long)]
    edit_managed: bool,
    /// If the header padding is too small for an edit, remove rpaths that name directories on the
    /// build machine
    #[arg(long)]
    drop_build_rpaths: bool,
    /// If the header padding is too small for an edit, remove LC_SOURCE_VERSION and an empty
    /// LC_DATA_IN_CODE
    #[arg(long)]
    drop_optional_commands: bool,
}

impl ConsentArgs {
    pub fn add_to(&self, options: &mut Options) {
        options.resign = self.resign;
        options.clear_execstack = self.clear_execstack;
        options.replace_certificate = self.replace_certificate;
        options.edit_managed = self.edit_managed;
        options.drop_build_rpaths = self.drop_build_rpaths;
        options.drop_optional_commands = self.drop_optional_commands;
    }
}

impl WriteArgs {
    pub fn add_to(&self, options: &mut Options) {
        options.output = self.output.clone();
        options.no_journal = self.no_journal;
    }

    /// Writes a plan unless this is a dry run, and prints it if the format is `human`. One `undo`
    /// reverts it together with the `earlier` plans of the same command.
    pub fn commit_and_print(
        &self,
        proposal: Proposal,
        paths: &[PathBuf],
        options: &Options,
        earlier: &[PlanResult],
    ) -> Result<PlanResult, CliError> {
        descriptors::allow_many_open_files();
        let mut newest_first = earlier.iter().rev();
        let last_entry = newest_first.find_map(|result| result.committed.as_ref()?.entry);
        let mut result = PlanResult::new(proposal);
        if !self.dry_run {
            result.committed = Some(result.proposal.commit(last_entry)?);
        }
        if self.format == OutputFormat::Human {
            let style = options::report_style(options, paths, self.format.into(), self.verbose);
            output::print(&result.human(&style))?;
        }
        // Free the plan's memory and temporary files, because many more wheels may follow.
        result.proposal.repair.plan = None;
        Ok(result)
    }

    /// Prints the JSON for all plans, if that is the format, and returns the worst exit status.
    pub fn finish(&self, results: &[PlanResult], options: &Options) -> Result<Status, CliError> {
        if self.format == OutputFormat::Json && !results.is_empty() {
            let style = options::report_style(options, &[], self.format.into(), self.verbose);
            plan::with_json(results, &style, |document| output::print_json(document))?;
        }
        let reports = results.iter().map(|result| &result.proposal.repair.report);
        let statuses = reports.map(Status::from);
        Ok(statuses.max().unwrap_or(Status::Trouble))
    }
}
