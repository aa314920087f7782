//! `bundle`.

use std::path::Path;

use super::config::Settings;
use super::session::Session;
use super::{Error, Options, Problem, Proposal, Remark, unchecked};
use crate::diagnose::audit::{self, Archives, Progress};
use crate::model::{Arch, Name, Obstacle, Promiser, Question, Runtime, System};
use crate::package::wheel::tags;
use crate::package::{self, Package, Promise};
use crate::repair::{self, Bundled, Job};
use crate::target::Case;

pub fn bundle(path: &Path, options: &Options, progress: Progress) -> Result<Proposal, Error> {
    let refusal = |obstacle| Error::new(Problem::CannotBundle(Name::from_os(path), obstacle));
    let mut session = Session::on_disk(options)?;
    let paths = [path.to_owned()];
    let settings = Settings::load(options, &paths)?;
    session.scope.exclude = settings.exclude();
    // Edits reach every slice, so every slice has to be resolved.
    session.process.arch = None;
    let admitted = session.admit(path)?;
    let archive = session.machine.target.file(&admitted, Case::Exact);
    if archive
        .as_ref()
        .is_some_and(|file| !package::is_packed(&file.path))
    {
        return Err(refusal(Obstacle::SingleFile));
    }
    let archives = if archive.is_some() {
        Archives::Named
    } else {
        Archives::None
    };
    let (inventory, errors) = session.survey(&paths, archives, progress);
    if let Some(error) = errors.into_iter().next() {
        return Err(error);
    }
    if let Some((file, why)) = inventory.unreadable.first() {
        return Err(refusal(Obstacle::Unreadable(file.clone(), why.clone())));
    }
    let top = inventory
        .trees
        .first()
        .ok_or_else(|| refusal(Obstacle::SingleFile))?;
    let output = match (&options.output, &options.wheel_dir) {
        (Some(_), Some(_)) => return Problem::TwoOutputs.fail(),
        (Some(output), None) => Some(session.destination(top, output)?),
        (None, Some(_)) if archive.is_none() => return Err(refusal(Obstacle::NoWheel)),
        (None, Some(folder)) => Some(session.real_output(folder)?.join(top.leaf())),
        (None, None) => None,
    };
    let job = Job {
        package: Package::at(&session.machine.target, top),
        inventory: &inventory,
        consent: &options.consent(output.as_ref().map(|_| top)),
        output,
        retags: options.wheel_dir.is_some(),
        asked: asked(options)?,
        allows_x86_level: options.allow_x86_level,
        epoch: if archive.is_some() {
            source_date_epoch()?
        } else {
            None
        },
        archive,
        progress,
    };
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    let Bundled {
        mut repair,
        output,
        dropped_archs,
    } = repair::bundle(machine, scope, process, &job).map_err(refusal)?;
    let (report, question) = (&mut repair.report, Question::Portable);
    report.add(audit::unread::without_binaries(
        machine, &inventory, question,
    ));
    unchecked::after_repair(&mut repair, &session, &inventory, options, question)?;
    settings.waive_unchecked(&mut repair.report);
    let mut proposal = Proposal::new("bundle", &paths, repair, options);
    if proposal.repair.plan.is_some() {
        proposal.wheel = output.filter(|_| job.archive.is_some());
        proposal
            .remarks
            .extend(dropped_archs.into_iter().map(Remark::ArchDropped));
    }
    Ok(proposal)
}

/// `--plat`, and for a Mac's wheel that gets a new tag `MACOSX_DEPLOYMENT_TARGET`.
fn asked(options: &Options) -> Result<Vec<Promise>, Error> {
    let mut promises = Vec::new();
    if let Some(tag) = options.plat.as_ref().filter(|tag| *tag != "auto") {
        let promise = tags::promise([tag.as_bytes()].into_iter(), Promiser::AskedTag);
        promises.push(promise.ok_or_else(|| Error::new(Problem::BadTag(tag.as_str().into())))?);
    }

    if let Some(text) = variable("MACOSX_DEPLOYMENT_TARGET").filter(|_| options.wheel_dir.is_some())
    {
        let oldest = Some(
            text.parse()
                .map_err(|_| Error::new(Problem::BadDeploymentTarget(text.as_str().into())))?,
        );
        let systems = [Arch::Arm64, Arch::X86_64]
            .map(|arch| System {
                runtime: Runtime::MacOs,
                arch,
                oldest,
            })
            .into();
        promises.push(Promise {
            by: Promiser::DeploymentTarget,
            systems,
        });
    }
    Ok(promises)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

fn source_date_epoch() -> Result<Option<i64>, Error> {
    let Some(text) = variable("SOURCE_DATE_EPOCH") else {
        return Ok(None);
    };
    text.trim()
        .parse()
        .map(Some)
        .map_err(|_| Error::new(Problem::BadEpoch(text.clone())))
}
