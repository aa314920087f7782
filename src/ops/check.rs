//! `check`: an audit, with the project's allowances and denials.

use std::path::PathBuf;

use super::config::{Level, Settings};
use super::session::Session;
use super::{Error, Options};
use crate::diagnose::audit::{self, Archives, Audit, Destination, Inventory, Progress};
use crate::model::{Code, Finding, Report, Severity, Verdict};
use crate::repair::{self, Watch, manual};

pub struct Checked {
    pub report: Report,
    /// One for each path that could not be taken. The others were checked all the same.
    pub errors: Vec<Error>,
    /// All that was read. A program that is about to exit can spare itself the time of freeing it.
    _read: (Session, Inventory),
}

pub fn check(paths: &[PathBuf], options: &Options, progress: Progress) -> Result<Checked, Error> {
    let settings = Settings::load(options)?;
    let mut session = Session::for_diagnosis(options)?;
    session.scope.exclude = settings.exclude;
    let (inventory, errors) = session.survey(paths, Archives::All, progress);
    let destination = if settings.portable {
        Destination::CleanMachine
    } else {
        Destination::Target
    };
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    let Audit {
        mut report,
        curable,
    } = audit::audit(machine, process, scope, &inventory, destination);
    manual::advise(machine, scope, process, &curable, &mut report.findings);
    let watch = Watch::in_place(process, &inventory);
    manual::withdraw_harmful(machine, &watch, &mut report.findings);
    repair::advise_on_seals(machine, &watch, &mut report.findings);

    report
        .findings
        .retain_mut(|finding| apply_level(finding, &settings.levels));
    report.findings.sort_by_key(|finding| finding.severity);
    report.verdict = Verdict::of(&report.findings);
    Ok(Checked {
        report,
        errors,
        _read: (session, inventory),
    })
}

/// Returns whether the finding stays.
fn apply_level(finding: &mut Finding, levels: &[(Code, Level)]) -> bool {
    // A limit is never a pass.
    if finding.is_unchecked && finding.code() == Code::NotSimulated {
        return true;
    }
    let main_cause = finding.causes.first();
    let is_main_cause = |code: Code| {
        main_cause.is_some_and(|cause| cause.code() == code || cause.second_code() == Some(code))
    };
    match levels
        .iter()
        .find(|(code, _)| *code == finding.code() || is_main_cause(*code))
    {
        Some((_, Level::Allow)) => false,
        Some((_, Level::Deny)) => {
            finding.is_unchecked |= finding.code() == Code::UnreadableFile;
            finding.severity = Severity::Error;
            true
        }
        None => true,
    }
}

#[cfg(feature = "cli")]
impl Checked {
    pub fn binaries(&self) -> usize {
        self._read.1.binaries.len()
    }

    /// Whether a file that had to be checked could not even be read.
    pub fn left_files_unread(&self) -> bool {
        let mut findings = self.report.findings.iter();
        !self.errors.is_empty()
            || findings
                .any(|finding| finding.is_unchecked && finding.code() == Code::UnreadableFile)
    }
}
