//! Which systems a package is for: the ones that its tag names, that the user asks for, and that its files suit.

use std::collections::BTreeSet;

use super::Job;
use crate::diagnose::audit::Files;
use crate::diagnose::audit::promises::{self, image_suits};
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package::wheel::{self, tags};
use crate::package::{self, Promise, python};
use crate::repair::Draft;

pub struct Tagged {
    pub output: Option<Name>,
    pub dropped_archs: Vec<Arch>,
}

/// The binaries to bundle. A Linux wheel may carry files for other processors or the other C library along.
pub fn meant_files(machine: &Machine, job: &Job) -> Vec<Subject> {
    let mut files = job.inventory.binaries.clone();
    if job.package.is_wheel() {
        let kinds = kinds_of_machine(
            &files.iter().collect::<Vec<_>>(),
            job.package.promise(machine).as_ref(),
            None,
        );
        let is_meant = |file: &Subject| {
            file.binary.format() == Format::MachO
                || kinds
                    .iter()
                    .any(|kind| image_suits(&file.binary.images[0], kind))
        };
        if files.iter().any(is_meant) {
            files.retain(is_meant);
        }
    }
    files
}

/// The systems that the files are built for, each with no release yet. Of those, the `promised` ones if there are any.
fn kinds_of_machine(
    files: &[&Subject],
    promised: Option<&Promise>,
    only: Option<Arch>,
) -> Vec<System> {
    let images = || files.iter().flat_map(|file| &file.binary.images);
    let mut runtimes: Vec<Runtime> = loader::ALL.iter().map(|loader| loader.runtime()).collect();
    runtimes.retain(|&runtime| images().any(|image| loader::runtime_of(image) == Some(runtime)));
    // Static programs run with any C library.
    if runtimes.is_empty() {
        runtimes.extend(
            promised
                .iter()
                .flat_map(|promise| &promise.systems)
                .map(|system| system.runtime),
        );
        runtimes.extend(
            files
                .first()
                .filter(|_| promised.is_none())
                .map(|file| file.loader().runtime()),
        );
        runtimes.dedup();
    }
    let mut archs: BTreeSet<Arch> = images().map(|image| image.arch.family()).collect();
    archs.retain(|&arch| only.is_none_or(|only| only == arch));
    let kind = |runtime, arch| System {
        runtime,
        arch,
        oldest: Some(Version::default()),
    };
    let mut kinds: Vec<System> = runtimes
        .iter()
        .flat_map(|&runtime| archs.iter().map(move |&arch| kind(runtime, arch)))
        .collect();

    let suits = |file: &&Subject, kind: &System| {
        file.binary
            .images
            .iter()
            .any(|image| image_suits(image, kind))
    };
    let is_promised = |kind: &System| {
        let mut systems = promised.iter().flat_map(|promise| &promise.systems);
        systems.any(|system| {
            system.arch == kind.arch && (system.runtime == kind.runtime || system.oldest.is_none())
        })
    };
    kinds.retain(|kind| files.iter().any(|file| suits(file, kind)));
    prefer(&mut kinds, |kind| {
        files
            .iter()
            .all(|file| !python::is_extension_module(file) || suits(file, kind))
    });
    prefer(&mut kinds, is_promised);
    prefer(&mut kinds, |kind| {
        files.iter().all(|file| suits(file, kind))
    });
    kinds
}

/// Keeps only those that pass a test, if any does.
fn prefer(kinds: &mut Vec<System>, test: impl Fn(&System) -> bool) {
    if kinds.iter().any(&test) {
        kinds.retain(test);
    }
}

/// Holds the finished `binaries` to what is promised of them, and plans a new tag if the job wants one.
pub fn settle(
    draft: &mut Draft,
    process: &Process,
    job: &Job,
    binaries: &[Subject],
    report: &mut Report,
) -> Result<Tagged, Obstacle> {
    let machine = draft.machine();
    let files = Files::new(machine, binaries.iter().collect());
    let old = job.package.promise(machine);
    let new = match job.retags && has_platform(job, old.as_ref(), binaries) {
        true => Some(truest(machine, process, job, &files, old.as_ref())),
        false => None,
    };
    let mut findings = Vec::new();
    for mut asked in job.asked.iter().cloned() {
        // A deployment target is for whichever architectures the wheel has.
        if asked.by == Promiser::DeploymentTarget {
            asked.systems.retain(|system| {
                new.as_ref()
                    .is_some_and(|new| new.archs().contains(&system.arch))
            });
        }
        if asked.systems.is_empty() {
            continue;
        }
        match binaries
            .iter()
            .any(|file| file.binary.format() == asked.format())
        {
            true => findings.extend(promises::broken(&files, &asked, Question::Portable)),
            false if asked.by == Promiser::AskedTag && !binaries.is_empty() => {
                return Err(Obstacle::OtherOperatingSystem);
            }
            false => {}
        }
    }
    if let Some(promise) = new.as_ref().or(old.as_ref()) {
        findings.extend(promises::broken(&files, promise, Question::Portable));
    }
    findings.retain(|finding| {
        !job.allows_x86_level
            || !matches!(
                finding.issue,
                Issue::BrokenPromise(Misfit::UnfitForAnyTag(Demand::X86Level(_), _), _)
            )
    });
    findings.sort_by_key(Finding::weight);
    let mut seen = foldhash::HashSet::default();
    report.add(
        findings
            .into_iter()
            .filter(|finding| seen.insert(finding.key())),
    );
    let mut requires = Vec::new();
    files.add_requirements(new.as_ref().or(old.as_ref()), &mut requires);
    report.requires = Some(requires);

    let (Some(new), Some(output)) = (new, &job.output) else {
        return Ok(Tagged {
            output: job.output.clone(),
            dropped_archs: Vec::new(),
        });
    };
    let mut dropped_archs = old.map(|old| old.archs()).unwrap_or_default();
    dropped_archs.retain(|arch| !new.archs().contains(arch));
    Ok(Tagged {
        output: Some(retag(draft, job.package.top(), output, &new)?),
        dropped_archs,
    })
}

/// A wheel for any platform may hold libraries for systems that are not even read here. A tag for those stays too.
fn has_platform(job: &Job, promised: Option<&Promise>, binaries: &[Subject]) -> bool {
    let is_mistaken =
        wheel::is_for_any(job.package.top()) && binaries.iter().any(python::is_extension_module);
    !binaries.is_empty() && (promised.is_some() || is_mistaken)
}

fn truest(
    machine: &Machine,
    process: &Process,
    job: &Job,
    files: &Files,
    old: Option<&Promise>,
) -> Promise {
    let asked = job
        .asked
        .iter()
        .find(|promise| promise.by == Promiser::AskedTag);
    let truest = |kind: System| {
        let mut needs = Vec::new();
        for file in &files.all {
            for image in file
                .binary
                .images
                .iter()
                .filter(|image| image_suits(image, &kind))
            {
                needs.extend(files.needs_of_tag(file, image, kind.runtime));
            }
        }
        let mut stated = asked
            .iter()
            .chain(&old)
            .flat_map(|promise| &promise.systems);
        let stated =
            stated.find(|system| system.runtime == kind.runtime && system.arch == kind.arch);
        let here = || {
            let file = files
                .all
                .iter()
                .find(|file| file.loader().runtime() == kind.runtime)?;
            Some(
                file.load(machine, &process.without_symbols())
                    .context
                    .version,
            )
        };
        let built_with = stated
            .and_then(|system| system.oldest)
            .or_else(here)
            .unwrap_or_default();
        package::oldest_tagged_system(kind.runtime, kind.arch, &needs, built_with)
    };
    let kinds = kinds_of_machine(&files.all, asked.or(old), process.arch);
    Promise {
        by: Promiser::WheelTag,
        systems: kinds.into_iter().map(truest).collect(),
    }
}

/// Plans the new `WHEEL`, and returns `output` under its new name.
fn retag(
    draft: &mut Draft,
    top: &Name,
    output: &Name,
    promise: &Promise,
) -> Result<Name, Obstacle> {
    let tags =
        tags::spell(&promise.systems).ok_or_else(|| Obstacle::NoTagForArchs(promise.archs()))?;
    let name = tags::in_file_name(&output.leaf(), &tags).ok_or(Obstacle::NoWheel)?;
    let (path, old) = wheel::description(draft.target(), top).ok_or(Obstacle::NoWheel)?;
    let new = tags::in_metadata(&old, &name).ok_or(Obstacle::NoWheel)?;
    if new != old {
        draft.write(&path, new);
    }
    Ok(output.parent().join(name))
}
