//! What `fix` and `bundle` share: their options for writing, and carrying a plan out and telling of it.

use std::path::PathBuf;

use super::options::{self, Format};
use super::{Error, Status, descriptors, output};
use crate::ops::{Options, Proposal};
use crate::report::plan::Outcome;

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
    /// Tell each remaining finding in full
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl WriteArgs {
    pub fn added_to(&self, options: Options) -> Options {
        Options {
            output: self.output.clone(),
            no_journal: self.no_journal,
            ..options
        }
    }

    pub fn finish(
        &self,
        proposal: &Proposal,
        options: &Options,
        is_for_clean_mac: bool,
    ) -> Result<Status, Error> {
        descriptors::allow_many_open_files();
        let committed = (!self.dry_run).then(|| proposal.commit()).transpose()?;
        let outcome = Outcome {
            proposal,
            committed,
            is_for_clean_mac,
        };
        let style = options::style(options, self.format == Format::Human, self.verbose);
        output::print(&match self.format {
            Format::Human => outcome.human(&style),
            Format::Json => outcome.json(&style),
        })?;
        Ok(Status::from(&proposal.repair.report))
    }
}
