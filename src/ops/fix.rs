//! `fix`: collects the binaries under the given paths into an *inventory*, has `repair` plan their
//! repairs, and returns the plan without writing it.

use std::path::PathBuf;

use super::config::Settings;
use super::session::Session;
use super::{Error, Options, Problem, Proposal, Remark, unchecked};
use crate::diagnose::audit::{Archives, Inventory, Progress};
use crate::model::{ArchiveKind, Name, Question, Unreadable};
use crate::repair::{self, FixRequest, Repair, Workload};

pub fn fix(paths: &[PathBuf], options: &Options, progress: Progress) -> Result<Proposal, Error> {
    let settings = Settings::load(options, paths)?;
    let (mut session, inventory) = collect_inputs(paths, options, &settings, progress)?;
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
    unchecked::add_to_repair(&mut repair, &session, &inventory, options, question)?;
    settings.apply_to_unchecked(&mut repair.report);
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
    let (mut input, mut copy) = (None, None);
    if let Some(output) = &options.output {
        // `trees` are the directories that the user named, and `named` the single files.
        input = inventory.trees.iter().chain(&inventory.named).next();
        match input {
            Some(input) if paths.len() == 1 => {
                copy = Some(session.copy_destination(input, output)?)
            }
            _ => return Problem::OutputWithSeveralInputs.fail(),
        }
    }
    if options.portable
        && let Some(file) = inventory.named.iter().min()
    {
        return Problem::PortableNeedsDir(file.clone()).fail();
    }
    let consent = &session.consent(options, paths, input);
    let (machine, process, scope) = session.parts();
    let workload = Workload {
        copy: input.zip(copy.as_ref()),
        ..Workload::in_place(process, inventory)
    };
    let request = FixRequest {
        scope,
        consent,
        workload: &workload,
        portable: options.portable,
    };
    Ok(repair::fix(machine, request))
}

/// Collects the binaries under `paths`. Fails if a path is unusable or there is nothing to repair.
pub(super) fn collect_inputs(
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
    let collected = session.collect_binaries(paths, Archives::None, progress);
    let inventory = collected.map_err(|error| match error.problem() {
        Problem::CannotRead(path, Unreadable::Archive(ArchiveKind::Zip)) => {
            Problem::CannotFixZip(path.clone()).into()
        }
        _ => error,
    })?;
    // Reject a named file that no loader loads, such as an object file.
    for file in paths.iter().filter(|path| path.is_file()) {
        session.read_loadable(file)?;
    }
    // A signed (`sealed`) bundle without binaries may still need to be signed again.
    if inventory.binaries.is_empty()
        && inventory.unreadable.is_empty()
        && inventory.sealed.is_empty()
    {
        return Problem::NoBinary(Name::from_os(first)).fail();
    }
    Ok((session, inventory))
}
