//! What a command has left unchecked, apart from its loads: files that it could not read, and options without effect.

use std::path::PathBuf;

use super::session::Session;
use super::{Error, NO_PROGRESS, Options, Problem};
use crate::diagnose::audit::{self, Archives, Inventory};
use crate::loader::Subject;
use crate::model::*;
use crate::package::Package;
use crate::repair::Repair;

/// `files` are those that were asked about.
pub fn findings(
    session: &Session,
    options: &Options,
    files: &[Subject],
    question: Question,
) -> Vec<Finding> {
    let unread = session.machine.target.unread().into_iter();
    let unread = unread.map(|(path, why)| {
        Finding::new(question, Issue::NotRead(why), &path).advising(Advice::RepairUnread)
    });
    let unused = unused_options(session, options, files).map(|(option, why)| {
        Finding::without_file(question, Issue::OptionUnused(option, why))
            .advising(Advice::DropOption(option))
    });
    unread.chain(unused).collect()
}

fn unused_options(
    session: &Session,
    options: &Options,
    files: &[Subject],
) -> impl Iterator<Item = (&'static str, UnusedBecause)> {
    let lacks = |runtime| files.iter().all(|file| file.loader().runtime() != runtime);
    let host = session
        .process
        .host
        .as_ref()
        .and_then(|host| session.machine.subject(host).ok());
    let is_hosted = |file: &Subject| {
        file.binary.kind() != Kind::Executable
            && host
                .as_ref()
                .is_none_or(|host| host.binary.format() == file.binary.format())
    };
    let (no_mac, no_glibc) = (
        UnusedBecause::NoFileFor(Runtime::MacOs),
        UnusedBecause::NoFileFor(Runtime::Glibc),
    );
    let all = [
        (
            "macos",
            options.macos.is_some() && lacks(Runtime::MacOs),
            no_mac.clone(),
        ),
        (
            "sdk",
            options.sdk.is_some() && lacks(Runtime::MacOs),
            no_mac,
        ),
        (
            "glibc",
            options.glibc.is_some() && lacks(Runtime::Glibc),
            no_glibc,
        ),
        (
            "host",
            options.host.is_some() && !files.iter().any(is_hosted),
            UnusedBecause::NothingToOpen,
        ),
    ];
    let unused = all
        .into_iter()
        .filter(|(_, is_unused, _)| *is_unused && !files.is_empty());
    unused.map(|(option, _, why)| (option, why))
}

/// For a path that was named, and could not be taken.
pub fn of_error(error: &Error, question: Question) -> Option<Finding> {
    let (path, why) = match error.problem() {
        Problem::Unread(path, why) => (path, why.clone()),
        Problem::Unusable(path, error) => (path, Unreadable::Io(error.clone())),
        _ => return None,
    };
    let issue = Issue::ArchiveNotOpened {
        why,
        is_required: true,
    };
    Some(Finding::new(question, issue, path))
}

/// Completes the report of `fix` or `bundle`.
pub fn after_repair(
    Repair {
        report, plan, diff, ..
    }: &mut Repair,
    session: &Session,
    inventory: &Inventory,
    options: &Options,
    question: Question,
) -> Result<(), Error> {
    report.add(findings(session, options, &inventory.binaries, question));
    let mut lost = audit::missing_binaries(
        &session.machine,
        &session.scope,
        inventory,
        report,
        question,
    );
    if let Some(plan) = plan {
        // A packed wheel is planned as one file, perhaps under another name.
        let in_wheel =
            |path: &Name| path.inside(Package::around(path).filter(Package::is_packed)?.top());
        let packed: Vec<Name> = diff
            .changes
            .iter()
            .filter_map(|change| in_wheel(&change.path))
            .collect();
        let is_restored = |path: &Name| {
            plan.target().planned_at(path).is_some()
                || in_wheel(path).is_some_and(|inside| packed.contains(&inside))
        };
        lost.retain(|finding| !finding.image.as_ref().is_some_and(is_restored));
    }
    report.add(lost);
    report.add(in_closed_archives(session, inventory, options, question)?);
    Ok(())
}

/// A repair leaves the archives in its tree as they are. What is wrong in them is still wrong afterwards.
fn in_closed_archives(
    session: &Session,
    inventory: &Inventory,
    options: &Options,
    question: Question,
) -> Result<Vec<Finding>, Error> {
    let local = |path: &Name| session.machine.target.local_path(path);
    let paths: Vec<PathBuf> = inventory.closed.iter().filter_map(local).collect();
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let mut fresh = Session::new(options)?;
    fresh.scope.exclude.clone_from(&session.scope.exclude);
    let (inside, errors) = fresh.survey(&paths, Archives::All, NO_PROGRESS);
    let Session {
        machine,
        process,
        scope,
        ..
    } = &fresh;
    let mut findings = audit::audit(machine, process, scope, &inside, question)
        .report
        .findings;
    findings.retain(|finding| finding.state() != State::Passed);
    let unopened = errors.iter().filter_map(|error| of_error(error, question));
    findings.extend(unopened.map(|finding| finding.advising(Advice::RepairUnread)));
    Ok(findings)
}
