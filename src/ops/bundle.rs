//! `bundle`: validates the options, and has `repair` plan to make a *package* (an app, wheel or
//! directory) self-contained. The plan is returned without being written.

use std::path::Path;

use super::config::Settings;
use super::session::Session;
use super::{Error, Options, Problem, Proposal, Remark, addition, unchecked};
use crate::diagnose::audit::{self, Archives, Inventory, Progress};
use crate::loader::Machine;
use crate::loader::elf::LD_LIBRARY_PATH;
use crate::model::*;
use crate::package::wheel::{self, tags};
use crate::package::{self, DeclaredPlatforms, Package};
use crate::repair::{self, BundleJob};
use crate::vfs::Case;

pub fn bundle(path: &Path, options: &Options, progress: Progress) -> Result<Proposal, Error> {
    let mut session = Session::for_writing(options)?;
    let paths = [path.to_owned()];
    let settings = Settings::load(options, &paths)?;
    session.scope.exclude = settings.exclude();
    // Edits apply to every slice, so the dependencies of every slice must be resolved.
    session.process.arch = None;
    let input = Input::open(&mut session, path, progress)?;
    let output = input.output_path(&mut session, options)?;
    let (inventory, real_path) = (&input.inventory, &input.real_path);
    let package = Package::at(&session.machine.target, real_path);
    if package.is_packed() && wheel::metadata_dirs(&session.machine.target, real_path).count() > 1 {
        return cannot_bundle(path, Obstacle::SeveralMetadataDirs).fail();
    }

    let mut additions = Vec::new();
    for value in &options.add {
        additions.push(addition::read(&mut session, real_path, value)?);
    }
    let strip_program = env_var("STRIP").unwrap_or("strip".into());
    let job = BundleJob {
        additions,
        requested: requested_platforms(options, &session.machine, &package)?,
        package,
        inventory,
        consent: &session.consent(options, &[], output.is_some().then_some(real_path)),
        output,
        retags: options.wheel_dir.is_some(),
        only_plat: options.only_plat,
        strip: options.strip.then(|| strip_program.into()),
        allows_x86_level: options.allow_x86_level,
        epoch: match input.wheel {
            Some(_) => source_date_epoch()?,
            None => None,
        },
        archive: input.wheel.clone(),
        progress,
    };
    let (machine, process, scope) = session.parts();
    let bundled = repair::bundle(machine, scope, process, &job);
    let bundled = bundled.map_err(|obstacle| cannot_bundle(path, obstacle))?;

    let mut repair = bundled.repair;
    let (report, question) = (&mut repair.report, Question::Portable);
    // Do not report success for a package that has no binaries at all.
    if job.additions.iter().all(|added| added.binaries.is_empty()) {
        report.add(audit::without_binaries(machine, inventory, question));
    }
    unchecked::add_to_repair(&mut repair, &session, inventory, options, question)?;
    settings.apply_to_unchecked(&mut repair.report);
    let mut proposal = Proposal::new("bundle", &paths, repair, options);
    if proposal.repair.plan.is_some() {
        if input.wheel.is_some() {
            proposal.wheel = bundled.output;
        }
        proposal.remarks.extend(bundled.tag_remark.map(Remark::Tag));
    }
    proposal.is_from_bundle = true;
    Ok(proposal)
}

/// The package that the user named.
struct Input<'a> {
    argument: &'a Path,
    real_path: Name,
    /// The argument is a symlink to a package with a different file name.
    is_renamed_by_link: bool,
    /// The file, if the package is a packed wheel and not a directory.
    wheel: Option<FileRef>,
    /// The binaries in the package.
    inventory: Inventory,
}

impl<'a> Input<'a> {
    fn open(session: &mut Session, argument: &'a Path, progress: Progress) -> Result<Self, Error> {
        let path = session.target_path(argument)?;
        let wheel = session.machine.target.file(&path, Case::Exact);
        let mut to_open = Archives::None;
        if let Some(file) = &wheel {
            if !package::is_packed(&file.path) {
                return cannot_bundle(argument, Obstacle::SingleFile).fail();
            }
            add_auditwheel_path(&mut session.process);
            to_open = Archives::Named;
        }
        let inventory = session.collect_binaries(&[argument.into()], to_open, progress)?;
        if let Some((file, why)) = inventory.unreadable.first().cloned() {
            return cannot_bundle(argument, Obstacle::Unreadable(file, why)).fail();
        }
        let Some(real_path) = inventory.trees.first().cloned() else {
            return cannot_bundle(argument, Obstacle::SingleFile).fail();
        };
        Ok(Self {
            argument,
            is_renamed_by_link: path.leaf().case_folded() != real_path.leaf().case_folded(),
            real_path,
            wheel,
            inventory,
        })
    }

    /// Where `-o` or `-w` puts the result. `None` if the package is changed in place.
    fn output_path(&self, session: &mut Session, options: &Options) -> Result<Option<Name>, Error> {
        let file_name = self.real_path.leaf();
        match (&options.output, &options.wheel_dir) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Problem::OutputAndWheelDir.fail(),
            (Some(output), None) => session.copy_destination(&self.real_path, output).map(Some),
            _ if self.wheel.is_none() => cannot_bundle(self.argument, Obstacle::NoWheel).fail(),
            // Installers go by a wheel's name, so it must be clear which one is meant.
            _ if self.is_renamed_by_link => {
                cannot_bundle(self.argument, Obstacle::LinkToOtherWheel(file_name)).fail()
            }
            (None, Some(dir)) => Ok(Some(session.real_output(dir)?.join(file_name))),
        }
    }
}

fn cannot_bundle(path: &Path, obstacle: Obstacle) -> Problem {
    Problem::CannotBundle(Name::from_os(path), obstacle)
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
    machine: &Machine,
    package: &Package,
) -> Result<Vec<DeclaredPlatforms>, Error> {
    let mut requested = Vec::new();
    let is_linux_wheel = package.is_wheel()
        && package
            .declared_platforms(machine)
            .is_none_or(|tag| tag.format() == Format::Elf);
    let plat = match &options.plat {
        Some(tag) => Some((tag.clone(), ClaimSource::PlatOption)),
        None if is_linux_wheel => env_var("AUDITWHEEL_PLAT").zip(Some(ClaimSource::PlatEnvVar)),
        None => None,
    };
    if let Some((tag, source)) = plat
        && tag != "auto"
    {
        let Some(platforms) = tags::parse_all([tag.trim().as_bytes()].into_iter(), source) else {
            return Problem::BadTag(source, tag.as_str().into()).fail();
        };
        requested.push(platforms);
    }
    if let Some(list) = &options.require_archs {
        let (option, archs) = ("require-archs", tags::required_archs(list));
        requested.push(archs.map_err(|why| Problem::BadOption { option, why })?);
    }
    if options.wheel_dir.is_some()
        && let Some(text) = env_var("MACOSX_DEPLOYMENT_TARGET")
    {
        let Ok(version) = text.trim().parse() else {
            return Problem::BadDeploymentTarget(text.as_str().into()).fail();
        };
        let systems = [Arch::Arm64, Arch::X86_64].map(|arch| System {
            runtime: Runtime::MacOs,
            arch,
            oldest: Some(version),
        });
        requested.push(DeclaredPlatforms {
            by: ClaimSource::DeploymentTarget,
            systems: systems.into(),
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
        Err(_) => Problem::BadSourceDateEpoch(text).fail(),
    }
}
