//! `check`: simulates the load of every binary in files, directories and archives, and reports the
//! problems, or *findings*. The project's settings (`dyldoc.toml` and options) and its baseline (a
//! file of accepted findings) then drop or promote some of them.

use std::path::PathBuf;

use super::baseline::Baseline;
use super::config::Settings;
use super::session::Session;
use super::{Answer, Diagnosis, Error, Options, unchecked};
use crate::diagnose::audit::{self, Archives, Inventory, Progress};
use crate::diagnose::bazel;
use crate::model::{Assumption, BazelRule, Question, Report};
use crate::repair::{self, Workload, manual};

pub struct Checked {
    pub diagnosis: Diagnosis,
    /// One error for each path that could not be used. The other paths were still checked.
    pub errors: Vec<Error>,
    /// Everything that was parsed. It is returned so that the program can exit without freeing it.
    _parsed: (Session, Inventory),
}

pub fn check(paths: &[PathBuf], options: &Options, progress: Progress) -> Result<Checked, Error> {
    let settings = Settings::load(options, paths)?;
    let question = settings.question();
    let baseline = options.baseline.as_deref().map(Baseline::read);
    let mut baseline = baseline.transpose()?;
    let mut session = Session::for_diagnosis(options)?;
    session.scope.exclude = settings.exclude();
    // On a clean machine the kernel verifies every page that it maps, not only the headers.
    session.scope.deep |= question == Question::Portable;
    let mut inventory = Inventory::ignoring(settings.ignore());
    let mut errors = session.add_binaries(&mut inventory, paths, Archives::All, progress);
    // Bazel cannot tell whether a target's executable is a script, which has nothing to load.
    let is_bazel_script =
        options.bazel_rule.is_some() && errors.pop_if(|error| error.is_not_a_binary()).is_some();
    let mut report = match &options.bazel_rule {
        Some(rule) => audit_for_bazel(&session, &inventory, question, rule),
        None => audit_with_commands(&mut session, &inventory, question),
    };
    let (machine, scope) = (&session.machine, &session.scope);

    // Findings about what was absent or skipped, so that checking nothing does not pass.
    if errors.is_empty() && !is_bazel_script {
        report.add(audit::without_binaries(machine, &inventory, question));
    }
    let missing = audit::missing_binaries(machine, scope, &inventory, &report, question);
    report.add(missing);
    let binaries = &inventory.binaries;
    report.add(unchecked::findings(&session, options, binaries, question));
    if !inventory.for_other_platforms.is_empty() {
        let count = inventory.for_other_platforms.len();
        report.assumptions.push(Assumption::OtherPlatforms(count));
    }
    if inventory.ignored > 0 {
        let ignored = Assumption::Ignored(inventory.ignored);
        report.assumptions.push(ignored);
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
    // These are added last, so that no setting can waive a path that the user named.
    for error in &errors {
        report.add(unchecked::finding_for_error(error, question));
    }
    let binaries = binaries.len();
    let answer = Answer::Audit { binaries };
    Ok(Checked {
        diagnosis: Diagnosis { report, answer },
        errors,
        _parsed: (session, inventory),
    })
}

/// Simulates the advice too: drops commands that would break a load, and suggests signing apps.
fn audit_with_commands(session: &mut Session, inventory: &Inventory, question: Question) -> Report {
    let mut report = session.audit_with_advice(inventory, question);
    let (machine, process, _) = session.parts();
    let workload = Workload::in_place(process, inventory);
    manual::drop_breaking_commands(machine, &workload, &mut report.findings);
    repair::advise_on_seals(machine, &workload, &mut report.findings);
    report
}

fn audit_for_bazel(
    session: &Session,
    inventory: &Inventory,
    question: Question,
    rule: &BazelRule,
) -> Report {
    let (machine, process, scope) = (&session.machine, &session.process, &session.scope);
    let mut report = audit::audit(machine, process, scope, inventory, question).report;
    bazel::require_symbols_of_imports(&mut report.findings);
    report.add(bazel::check_imports(
        machine,
        &scope.bazel_files.imports,
        rule,
    ));
    bazel::drop_commands(&mut report.findings);
    report
}
