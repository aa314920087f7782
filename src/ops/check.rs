//! `check`: an audit, with the project's allowances and denials.

use std::path::PathBuf;

use super::baseline::Baseline;
use super::config::Settings;
use super::session::Session;
use super::{Error, Options, unchecked};
use crate::diagnose::audit::{self, Archives, Audit, Inventory, Progress};
use crate::model::{Assumption, Question, Report};
use crate::repair::{self, Watch, manual};

pub struct Checked {
    pub report: Report,
    /// One for each path that could not be taken. The others were checked all the same.
    pub errors: Vec<Error>,
    /// All that was read. A program that is about to exit can spare itself the time of freeing it.
    _read: (Session, Inventory),
}

pub fn check(paths: &[PathBuf], options: &Options, progress: Progress) -> Result<Checked, Error> {
    let settings = Settings::load(options, paths)?;
    let question = settings.question();
    let mut baseline = options
        .baseline
        .as_deref()
        .map(Baseline::read)
        .transpose()?;
    let mut session = Session::for_diagnosis(options)?;
    session.scope.exclude = settings.exclude();
    // The kernel of a clean machine checks every page that it maps.
    session.scope.deep |= question == Question::Portable;
    let ignoring = Inventory::ignoring(settings.ignore());
    let (inventory, errors) = session.survey_into(ignoring, paths, Archives::All, progress);
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    let Audit {
        mut report,
        fixable,
    } = audit::audit(machine, process, scope, &inventory, question);
    manual::advise(machine, scope, process, &fixable, &mut report.findings);
    let watch = Watch::in_place(process, &inventory);
    manual::withdraw_harmful(machine, &watch, &mut report.findings);
    repair::advise_on_seals(machine, &watch, &mut report.findings);

    if errors.is_empty() {
        report.add(audit::without_binaries(machine, &inventory, question));
    }
    report.add(audit::missing_binaries(
        machine, scope, &inventory, &report, question,
    ));
    report.add(unchecked::findings(
        &session,
        options,
        &inventory.binaries,
        question,
    ));
    if !inventory.for_other_platforms.is_empty() {
        let count = inventory.for_other_platforms.len();
        report.assumptions.push(Assumption::OtherPlatforms(count));
    }
    if inventory.ignored > 0 {
        report
            .assumptions
            .push(Assumption::Ignored(inventory.ignored));
    }

    settings.apply(&mut report);
    if let Some(file) = &options.write_baseline
        && errors.is_empty()
    {
        baseline = Some(Baseline::write(file, &report, &inventory)?);
    }
    if let Some(baseline) = baseline {
        baseline.apply(&mut report, &inventory);
    }
    // No setting waives a path that was named.
    report.add(
        errors
            .iter()
            .filter_map(|error| unchecked::of_error(error, question)),
    );
    Ok(Checked {
        report,
        errors,
        _read: (session, inventory),
    })
}

impl Checked {
    pub fn binaries(&self) -> usize {
        self._read.1.binaries.len()
    }
}
