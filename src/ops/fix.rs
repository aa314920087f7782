//! `fix`: plans repairs for binaries and directories.

use std::path::PathBuf;

use super::config::Settings;
use super::session::Session;
use super::{Error, Options, Problem, Proposal, Remark, unchecked};
use crate::diagnose::audit::{Archives, Inventory, Progress};
use crate::model::{ArchiveKind, Name, Question, Unreadable};
use crate::repair::{self, FixRequest, Repair, Workload};

pub fn fix(paths: &[PathBuf], options: &Options, progress: Progress) -> Result<Proposal, Error> {
    let settings = Settings::load(options, paths)?;
    let (mut session, inventory) = survey(paths, options, &settings, progress)?;
    let is_image = session.machine.target.is_container_image();
    let mut repair = if is_image {
        // An image cannot be changed, so each finding gets Dockerfile lines instead of a plan.
        Repair::without_plan(session.audit_with_advice(&inventory, Question::InPlace))
    } else {
        plan_on_disk(&mut session, &inventory, paths, options)?
    };
    let question = if options.portable {
        Question::Portable
    } else {
        Question::InPlace
    };
    unchecked::after_repair(&mut repair, &session, &inventory, options, question)?;
    settings.waive_unchecked(&mut repair.report);
    let mut proposal = Proposal::new("fix", paths, repair, options);
    if is_image {
        proposal.remarks.push(Remark::ImageIsReadOnly);
    }
    Ok(proposal)
}

fn plan_on_disk(
    session: &mut Session,
    inventory: &Inventory,
    paths: &[PathBuf],
    options: &Options,
) -> Result<Repair, Error> {
    // With `-o`: the real paths of the input and of its copy.
    let mut copy = None;
    if let Some(output) = &options.output {
        match inventory.trees.iter().chain(&inventory.named).next() {
            Some(from) if paths.len() == 1 => {
                copy = Some((from, session.destination(from, output)?))
            }
            _ => return Problem::SeveralToCopy.fail(),
        }
    }
    if options.portable
        && let Some(file) = inventory.named.iter().min()
    {
        return Problem::PortableFile(file.clone()).fail();
    }
    let consent = options.consent(copy.as_ref().map(|(from, _)| *from));
    let (machine, process, scope) = session.parts();
    let workload = Workload {
        copy: copy.as_ref().map(|(from, to)| (*from, to)),
        ..Workload::in_place(process, inventory)
    };
    let request = FixRequest {
        scope,
        consent: &consent,
        workload: &workload,
        portable: options.portable,
    };
    Ok(repair::fix(machine, request))
}

/// Collects the binaries under `paths`. Fails if a path is unusable or there is nothing to repair.
pub(super) fn survey(
    paths: &[PathBuf],
    options: &Options,
    settings: &Settings,
    progress: Progress,
) -> Result<(Session, Inventory), Error> {
    let Some(first) = paths.first() else {
        return Problem::NoPaths.fail();
    };
    let mut session = Session::new(options)?;
    // Signing code again would hide damage to it, so check every page first and report any damage.
    session.scope.deep |= options.resign;
    session.scope.exclude = settings.exclude();
    let surveyed = session.survey(paths, Archives::None, progress);
    let inventory = surveyed.map_err(|error| match error.problem() {
        Problem::Unread(path, Unreadable::Archive(ArchiveKind::Zip)) => {
            Error::new(Problem::ZipToFix(path.clone()))
        }
        _ => error,
    })?;
    for file in paths.iter().filter(|path| path.is_file()) {
        session.loadable(file)?;
    }
    if inventory.binaries.is_empty()
        && inventory.unreadable.is_empty()
        && inventory.sealed.is_empty()
    {
        return Problem::NoBinary(Name::from_os(first)).fail();
    }
    Ok((session, inventory))
}
