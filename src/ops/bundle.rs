//! `bundle`: validates the options, and plans to make an app, wheel or directory self-contained.

use std::path::Path;

use super::config::Settings;
use super::session::Session;
use super::{Error, Options, Problem, Proposal, Remark, addition, unchecked};
use crate::diagnose::audit::{self, Archives, Progress};
use crate::loader::elf::LD_LIBRARY_PATH;
use crate::model::{Arch, ClaimSource, Format, Name, Obstacle, Process, Question, Runtime, System};
use crate::package::wheel::{self, tags};
use crate::package::{self, DeclaredPlatforms, Package};
use crate::repair::{self, BundleJob};
use crate::vfs::Case;

pub fn bundle(path: &Path, options: &Options, progress: Progress) -> Result<Proposal, Error> {
    let cannot_bundle = |obstacle| Error::new(Problem::CannotBundle(Name::from_os(path), obstacle));
    let mut session = Session::on_disk(options)?;
    let paths = [path.to_owned()];
    let settings = Settings::load(options, &paths)?;
    session.scope.exclude = settings.exclude();
    // Edits apply to every slice, so the dependencies of every slice must be resolved.
    session.process.arch = None;
    let given = session.target_path(path)?;
    let archive = session.machine.target.file(&given, Case::Exact);
    let mut archives = Archives::None;
    if let Some(file) = &archive {
        if !package::is_packed(&file.path) {
            return Err(cannot_bundle(Obstacle::SingleFile));
        }
        add_auditwheel_path(&mut session.process);
        archives = Archives::Named;
    }
    let inventory = session.survey(&paths, archives, progress)?;
    if let Some((file, why)) = inventory.unreadable.first().cloned() {
        return Err(cannot_bundle(Obstacle::Unreadable(file, why)));
    }
    let Some(top) = inventory.trees.first() else {
        return Err(cannot_bundle(Obstacle::SingleFile));
    };
    let output = match (&options.output, &options.wheel_dir) {
        (Some(_), Some(_)) => return Problem::TwoOutputs.fail(),
        (Some(output), None) => Some(session.destination(top, output)?),
        (None, Some(_)) if archive.is_none() => return Err(cannot_bundle(Obstacle::NoWheel)),
        // The input is a symlink with another name than its wheel, and installers go by the name.
        (None, Some(_)) if given.leaf().case_folded() != top.leaf().case_folded() => {
            return Err(cannot_bundle(Obstacle::LinkToOtherWheel(top.leaf())));
        }
        (None, Some(dir)) => Some(session.real_output(dir)?.join(top.leaf())),
        (None, None) => None,
    };
    let package = Package::at(&session.machine.target, top);
    if package.is_packed() && wheel::metadata_dirs(&session.machine.target, top).count() > 1 {
        return Err(cannot_bundle(Obstacle::SeveralMetadataDirs));
    }
    let is_linux_wheel = package.is_wheel()
        && package
            .declared_platforms(&session.machine)
            .is_none_or(|tag| tag.format() == Format::Elf);
    let mut additions = Vec::new();
    for value in &options.add {
        additions.push(addition::read(&mut session, top, value)?);
    }
    let job = BundleJob {
        additions,
        requested: requested_platforms(options, is_linux_wheel)?,
        package,
        inventory: &inventory,
        consent: &options.consent(output.as_ref().map(|_| top)),
        output,
        retags: options.wheel_dir.is_some(),
        only_plat: options.only_plat,
        strip: options
            .strip
            .then(|| env_var("STRIP").unwrap_or("strip".into()).into()),
        allows_x86_level: options.allow_x86_level,
        epoch: match archive {
            Some(_) => source_date_epoch()?,
            None => None,
        },
        archive,
        progress,
    };
    let (machine, process, scope) = session.parts();
    let bundled = repair::bundle(machine, scope, process, &job).map_err(cannot_bundle)?;
    let mut repair = bundled.repair;
    let (report, question) = (&mut repair.report, Question::Portable);
    if job.additions.iter().all(|added| added.binaries.is_empty()) {
        report.add(audit::without_binaries(machine, &inventory, question));
    }
    unchecked::after_repair(&mut repair, &session, &inventory, options, question)?;
    settings.waive_unchecked(&mut repair.report);
    let mut proposal = Proposal::new("bundle", &paths, repair, options);
    if proposal.repair.plan.is_some() {
        if job.archive.is_some() {
            proposal.wheel = bundled.output;
        }
        proposal.remarks.extend(bundled.tag_remark.map(Remark::Tag));
    }
    proposal.is_from_bundle = true;
    Ok(proposal)
}

/// Puts `AUDITWHEEL_LD_LIBRARY_PATH` in front of the simulated `LD_LIBRARY_PATH`. auditwheel has
/// this variable so that directories can be searched without affecting the build's own programs.
fn add_auditwheel_path(process: &mut Process) {
    let list = |name| process.variable(name).filter(|list| !list.is_empty());
    if let Some(first) = list("AUDITWHEEL_LD_LIBRARY_PATH") {
        let all = bstr::join(":", [first].into_iter().chain(list(LD_LIBRARY_PATH)));
        process.env.push((LD_LIBRARY_PATH.into(), Name::new(all)));
    }
}

/// The platforms that the result must run on, according to the options and environment variables.
fn requested_platforms(
    options: &Options,
    is_linux_wheel: bool,
) -> Result<Vec<DeclaredPlatforms>, Error> {
    let mut requested = Vec::new();
    let plat = match &options.plat {
        Some(tag) => Some((tag.clone(), ClaimSource::PlatOption)),
        None if is_linux_wheel => env_var("AUDITWHEEL_PLAT").zip(Some(ClaimSource::PlatEnvVar)),
        None => None,
    };
    if let Some((tag, by)) = plat
        && tag != "auto"
    {
        let Some(platforms) = tags::parse_all([tag.trim().as_bytes()].into_iter(), by) else {
            return Problem::BadTag(by, tag.as_str().into()).fail();
        };
        requested.push(platforms);
    }
    if let Some(list) = &options.require_archs {
        let option = "require-archs";
        match tags::required_archs(list) {
            Ok(platforms) => requested.push(platforms),
            Err(why) => return Problem::BadOption { option, why }.fail(),
        }
    }
    if options.wheel_dir.is_some()
        && let Some(text) = env_var("MACOSX_DEPLOYMENT_TARGET")
    {
        let Ok(version) = text.trim().parse() else {
            return Problem::BadDeploymentTarget(text.as_str().into()).fail();
        };
        let systems = [Arch::Arm64, Arch::X86_64]
            .map(|arch| System {
                runtime: Runtime::MacOs,
                arch,
                oldest: Some(version),
            })
            .into();
        requested.push(DeclaredPlatforms {
            by: ClaimSource::DeploymentTarget,
            systems,
        });
    }
    Ok(requested)
}

/// Reads a variable from dyldoc's environment, not the simulated one. Empty counts as unset.
fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

fn source_date_epoch() -> Result<Option<i64>, Error> {
    let Some(text) = env_var("SOURCE_DATE_EPOCH") else {
        return Ok(None);
    };
    match text.trim().parse() {
        Ok(seconds) => Ok(Some(seconds)),
        Err(_) => Problem::BadEpoch(text).fail(),
    }
}
