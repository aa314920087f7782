//! `dyldoc check`.

use std::path::PathBuf;

use super::config::ConfigArgs;
use super::options::{self, TargetArgs};
use super::{Error, Status, output};
use crate::diagnose::audit::Archives;
use crate::model::{Code, Finding, Severity, Verdict};
use crate::report::json::{self, Document};
use crate::report::{ci, findings};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Sarif,
    Github,
}

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, folders, bundles, wheels and zips
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Judge as on a clean machine: a dependency outside the tree and the system is an error
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    config: ConfigArgs,
    /// Leave out the findings with this code or main cause
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Code>,
    /// Make errors of the findings with this code or main cause
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    deny: Vec<Code>,
    /// Check the hash of every signed page, not only of the headers
    #[arg(long)]
    deep: bool,
    /// Do not look symbols up
    #[arg(long)]
    no_symbols: bool,
    /// Tell each finding in full, notes included
    #[arg(short, long)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let config = args.config.load()?;
    let mut session = args.target.session(args.format != Format::Json)?;
    (
        session.scope.deep,
        session.scope.exclude,
        session.process.check_symbols,
    ) = (args.deep, config.exclude, !args.no_symbols);
    let progress = output::progress();
    let (inventory, errors) = session.survey(&args.paths, Archives::All, &|count| {
        progress.inc(count as u64)
    });
    let mut report = session.audit(&inventory, args.portable || config.portable);
    drop(progress);
    errors.iter().for_each(output::error);
    if errors.len() == args.paths.len() {
        return Ok(Status::Trouble);
    }
    // The command line outranks the file, and within each a denial outranks an allowance.
    let levels = [
        (&args.deny, true),
        (&args.allow, false),
        (&config.deny, true),
        (&config.allow, false),
    ];
    report.findings.retain_mut(|finding| {
        match levels.iter().find(|(codes, _)| is_among(finding, codes)) {
            // A limit is never a pass.
            _ if finding.is_unchecked && finding.code == Code::NotSimulated => true,
            Some(&(_, denied)) => {
                finding.is_unchecked |= finding.code == Code::UnreadableFile;
                finding.severity = Severity::Error;
                denied
            }
            None => true,
        }
    });
    report.findings.sort_by_key(|finding| finding.severity);
    report.verdict = Verdict::of(&report.findings);
    let style = options::style(&session, args.verbose);
    let summary = findings::summary(&report, inventory.binaries.len(), &style);
    output::print(&match args.format {
        Format::Human => findings::render(&report.findings, &style, true) + &summary,
        Format::Json => json::render(&Document::new(&report)),
        Format::Sarif => json::render(&ci::sarif(&report.findings, &style)),
        Format::Github => ci::github(&report.findings, &style) + &summary,
    })?;
    let is_incomplete = !errors.is_empty()
        || report
            .findings
            .iter()
            .any(|finding| finding.is_unchecked && finding.code == Code::UnreadableFile);
    // Freeing all that was read would only delay the exit.
    std::mem::forget((session, inventory));
    Ok(if is_incomplete {
        Status::Trouble
    } else {
        (&report).into()
    })
}

fn is_among(finding: &Finding, codes: &[Code]) -> bool {
    codes.contains(&finding.code)
        || finding
            .causes
            .first()
            .is_some_and(|cause| codes.contains(&cause.code))
}
