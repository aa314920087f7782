//! Builds *findings* (reported problems) about what a command could not check: unreadable files,
//! archives that stayed closed, and options that had no effect.
//!
//! Each takes the command's `Question`, such as "does it work here?" or "does it work anywhere?",
//! which determines its severity.

use super::session::Session;
use super::{Error, NO_PROGRESS, Options, Problem};
use crate::diagnose::audit::{self, Archives, Inventory};
use crate::loader::Subject;
use crate::model::*;
use crate::package::Package;
use crate::repair::Repair;

/// Reports unreadable files and unused options. `files` are the binaries that were checked.
pub fn findings(
    session: &Session,
    options: &Options,
    files: &[Subject],
    question: Question,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (path, why) in session.machine.target.unread() {
        let finding = Finding::new(question, Issue::NotRead(why), &path);
        findings.push(finding.with_advice(Advice::FixUnreadableFile));
    }
    for (option, why) in unused_options(session, options, files) {
        let finding = Finding::without_file(question, Issue::OptionUnused(option, why));
        findings.push(finding.with_advice(Advice::DropOption(option)));
    }
    findings
}

fn unused_options(
    session: &Session,
    options: &Options,
    files: &[Subject],
) -> Vec<(&'static str, UnusedBecause)> {
    let mut unused = Vec::new();
    if files.is_empty() {
        return unused;
    }
    for (option, is_given, runtime) in [
        ("macos", options.macos.is_some(), Runtime::MacOs),
        ("sdk", options.sdk.is_some(), Runtime::MacOs),
        ("glibc", options.glibc.is_some(), Runtime::Glibc),
    ] {
        if is_given && files.iter().all(|file| file.loader().runtime() != runtime) {
            unused.push((option, UnusedBecause::NoFileFor(runtime)));
        }
    }
    if options.host.is_some() {
        let host_format = session.host().map(|host| host.binary.format());
        let opens_some_file = files.iter().any(|file| {
            file.binary.kind() != Kind::Executable
                && host_format.is_none_or(|format| format == file.binary.format())
        });
        if !opens_some_file {
            unused.push(("host", UnusedBecause::NothingToOpen));
        }
    }
    unused
}

/// Turns the error for an unusable path argument into a finding.
pub fn finding_for_error(error: &Error, question: Question) -> Option<Finding> {
    let (path, why) = match error.problem() {
        Problem::CannotRead(path, why) => (path, why.clone()),
        Problem::CannotMapToRoot(path, error) => (path, Unreadable::Io(error.clone())),
        _ => return None,
    };
    let issue = Issue::ArchiveNotOpened {
        why,
        is_required: true,
    };
    Some(Finding::new(question, issue, path))
}

/// Adds to the report of `fix` or `bundle` everything that the repair did not check.
pub fn add_to_repair(
    repair: &mut Repair,
    session: &Session,
    inventory: &Inventory,
    options: &Options,
    question: Question,
) -> Result<(), Error> {
    let (machine, report) = (&session.machine, &mut repair.report);
    report.add(findings(session, options, &inventory.binaries, question));
    // The binaries that a package's manifest lists, but that are absent.
    let mut absent = audit::missing_binaries(machine, &session.scope, inventory, report, question);
    if let Some(plan) = &repair.plan {
        // The plan holds a packed wheel as one file, perhaps under another name, so compare the
        // paths inside the wheel.
        let changed = repair.diff.changes.iter().map(|change| &change.path);
        let changed_in_wheel: Vec<Name> = changed.clone().filter_map(path_in_wheel).collect();
        let is_restored = |path: &Name| {
            plan.target().planned_at(path).is_some()
                || path_in_wheel(path).is_some_and(|inside| changed_in_wheel.contains(&inside))
                || changed.clone().any(|new| audit::stands_in_for(new, path))
        };
        absent.retain(|finding| !finding.image.as_ref().is_some_and(is_restored));
    }
    report.add(absent);
    report.add(in_closed_archives(session, inventory, options, question)?);
    Ok(())
}

fn path_in_wheel(path: &Name) -> Option<Name> {
    path.inside(Package::around(path).filter(Package::is_packed)?.top())
}

/// Checks the archives in a repaired directory. A repair does not change them, so their problems
/// remain.
fn in_closed_archives(
    session: &Session,
    inventory: &Inventory,
    options: &Options,
    question: Question,
) -> Result<Vec<Finding>, Error> {
    let (target, closed) = (&session.machine.target, inventory.closed.iter());
    let paths: Vec<_> = closed.filter_map(|path| target.local_path(path)).collect();
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let mut fresh = Session::new(options)?;
    fresh.scope.exclude.clone_from(&session.scope.exclude);
    let mut inside = Inventory::default();
    let errors = fresh.add_binaries(&mut inside, &paths, Archives::All, NO_PROGRESS);
    let (machine, process, scope) = fresh.parts();
    let audit = audit::audit(machine, process, scope, &inside, question);
    let mut findings = audit.report.findings;
    findings.retain(|finding| finding.state() != State::Passed);
    let unopened = errors
        .iter()
        .filter_map(|error| finding_for_error(error, question));
    findings.extend(unopened.map(|finding| finding.with_advice(Advice::FixUnreadableFile)));
    Ok(findings)
}
