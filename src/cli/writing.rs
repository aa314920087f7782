//! What `fix` and `bundle` share: their options for writing, and carrying a plan out and telling of it.

use std::path::PathBuf;

use super::options::{self, Format};
use super::{Error, Status, descriptors, output};
use crate::ops::{Options, Proposal};
use crate::report::plan::{self, Outcome};

#[derive(clap::Args)]
pub struct WriteArgs {
    /// Print the plan, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Write a copy here, with paths that are right for this place, and leave the input alone
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Keep no record for `dyldoc undo`
    #[arg(long)]
    no_journal: bool,
    /// Print every edit, and each remaining finding in full
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Consent")]
pub struct ConsentArgs {
    /// Sign unsigned or changed arm64 code as it is now, which also approves any damage to it
    #[arg(long)]
    resign: bool,
    /// Clear an ELF library's request for an executable stack, which few really use
    #[arg(long)]
    clear_execstack: bool,
    /// Edit files that are signed with a certificate, leaving them signed ad hoc, or that have a FIPS checksum file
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

impl ConsentArgs {
    pub fn added_to(&self, options: Options) -> Options {
        Options {
            resign: self.resign,
            clear_execstack: self.clear_execstack,
            replace_certificate: self.replace_certificate,
            edit_managed: self.edit_managed,
            drop_build_rpaths: self.drop_build_rpaths,
            drop_optional_commands: self.drop_optional_commands,
            ..options
        }
    }
}

impl WriteArgs {
    pub fn added_to(&self, options: Options) -> Options {
        Options {
            output: self.output.clone(),
            no_journal: self.no_journal,
            ..options
        }
    }

    /// Writes a plan, and in the format for people tells of it at once. One `undo` takes it back together with
    /// the `earlier` ones.
    pub fn carry_out(
        &self,
        proposal: Proposal,
        options: &Options,
        is_for_clean_machine: bool,
        earlier: &[Outcome],
    ) -> Result<Outcome, Error> {
        descriptors::allow_many_open_files();
        let last_entry = earlier
            .iter()
            .rev()
            .find_map(|outcome| outcome.committed.as_ref()?.entry);
        let committed = (!self.dry_run)
            .then(|| proposal.commit(last_entry))
            .transpose()?;
        let mut outcome = Outcome {
            has_changes: !proposal.is_empty(),
            proposal,
            committed,
            is_for_clean_machine,
        };
        if self.format == Format::Human {
            output::print(&outcome.human(&options::style(options, true, self.verbose)))?;
        }
        // A plan holds memory and temporary files, and many more may follow.
        outcome.proposal.repair.plan = None;
        Ok(outcome)
    }

    pub fn finish(&self, outcomes: &[Outcome], options: &Options) -> Result<Status, Error> {
        if self.format == Format::Json && !outcomes.is_empty() {
            let style = options::style(options, false, self.verbose);
            plan::with_json(outcomes, &style, |document| output::print_json(document))?;
        }
        let statuses = outcomes
            .iter()
            .map(|outcome| Status::from(&outcome.proposal.repair.report));
        Ok(statuses.max().unwrap_or(Status::Trouble))
    }
}
