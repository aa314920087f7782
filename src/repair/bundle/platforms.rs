//! Works out which kinds of platform a wheel is for. A *kind* is an architecture with an operating
//! system or C library, but without a release, such as x86_64 with glibc.
//!
//! The wheel's own tag decides. `--plat` and then the binaries fill in what it leaves open: the C
//! library of `linux_x86_64`, and everything of `any`. The binaries never overrule a tag; they are
//! checked against it.

use std::collections::BTreeSet;

use super::BundleJob;
use crate::diagnose::audit::PackageFiles;
use crate::diagnose::audit::declared_platforms::{self, runtime_of, suits};
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package::wheel::{self, tags};
use crate::package::{DeclaredPlatforms, python};
use crate::repair::relocation::RelocationError;

/// Newer than any file needs, so that only architectures and C libraries are compared.
const ANY_RELEASE: Version = Version::new(u32::MAX, 0);

pub struct Platforms<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub job: &'a BundleJob<'a>,
}

impl Platforms<'_> {
    /// The package's binaries that get bundled. A Linux wheel may also carry files for other
    /// architectures or the other C library, which are skipped. Fails if a binary contradicts the
    /// tag or an option.
    pub fn files_to_bundle(&self) -> Result<Vec<Subject>, RelocationError> {
        let (machine, job, top) = (self.machine, self.job, self.job.package.top());
        if job.package.is_packed() && wheel::platform_tag(top).starts_with(b"android_") {
            return Err(Obstacle::ForAndroid.into());
        }
        let mut binaries = job.inventory.binaries.clone();
        // Among the builds in a wheel tagged `any`, `--plat` makes the choice, and not the target.
        if let Some(plat) = job.plat()
            && job.retags
            && wheel::has_any_platform_tag(top)
        {
            binaries.extend(other_builds(machine, job));
            if has_format(&binaries, plat.format()) {
                binaries.retain(|file| file.binary.format() == plat.format());
            }
        }
        let added = job.additions.iter().flat_map(|added| &added.binaries);
        let all: Vec<Subject> = binaries.iter().chain(added).cloned().collect();
        let Some(kinds) = self.kinds(&all)? else {
            return Ok(binaries);
        };
        let files = PackageFiles::new(machine, all.iter().collect());
        let mut errors = declared_platforms::mismatches(&files, &kinds, Question::Portable);
        // An added library must match by itself, even if the wheel has another build that does.
        for added in job.additions.iter().filter(|added| !added.is_directory) {
            let alone = PackageFiles::new(machine, added.binaries.iter().collect());
            errors.retain(|finding| finding.image.as_ref() != Some(&added.source));
            let mismatches = declared_platforms::mismatches(&alone, &kinds, Question::Portable);
            errors.extend(mismatches);
        }
        errors.retain(Finding::is_error);
        if !errors.is_empty() {
            return Err(RelocationError::Findings(errors));
        }
        binaries.retain(|file| {
            file.binary.format() == Format::MachO
                || kinds.systems.iter().any(|kind| suits(file, kind))
        });
        Ok(binaries)
    }

    /// The wheel's kinds of platform. `None` for anything but a wheel with binaries, and for a
    /// wheel whose tag has to stay as it is.
    pub fn kinds(&self, binaries: &[Subject]) -> Result<Option<DeclaredPlatforms>, Obstacle> {
        let (machine, job) = (self.machine, self.job);
        if !job.package.is_wheel() || binaries.is_empty() {
            return Ok(None);
        }
        let mut kinds = match (
            job.package.declared_platforms(machine),
            self.versioned_plat(),
        ) {
            (Some(tag), _) if tag.has_minimum_version() => tag,
            (Some(tag), _) => self.with_libc(tag, binaries),
            (None, _) if !job.retags => return Ok(None),
            (None, Some(plat)) if has_format(binaries, plat.format()) => plat.clone(),
            (None, _) if !wheel::has_any_platform_tag(job.package.top()) => {
                check_tag_without_policy(job, binaries)?;
                return Ok(None);
            }
            (None, _) => match self.kinds_of_binaries(binaries) {
                Some(kinds) => kinds,
                None => return Ok(None),
            },
        };
        if let Some(only) = self.process.arch {
            kinds.systems.retain(|kind| kind.arch == only);
        }
        for kind in &mut kinds.systems {
            kind.oldest = Some(ANY_RELEASE);
        }
        Ok(Some(kinds))
    }

    /// What `--plat` names, unless that is as open as `linux_x86_64`.
    fn versioned_plat(&self) -> Option<&DeclaredPlatforms> {
        self.job.plat().filter(|plat| plat.has_minimum_version())
    }

    /// Completes a tag such as `linux_x86_64`, with the C library of the modules, of `--plat`, of
    /// the other binaries or else of the target.
    fn with_libc(&self, tag: DeclaredPlatforms, binaries: &[Subject]) -> DeclaredPlatforms {
        let (machine, process) = (self.machine, self.process);
        let requested = self
            .versioned_plat()
            .into_iter()
            .flat_map(|plat| &plat.systems);
        let mut requested: BTreeSet<Runtime> = requested.map(|system| system.runtime).collect();
        requested.retain(|runtime| runtime.format() == Format::Elf);
        let mut systems = Vec::new();
        for system in &tag.systems {
            let native = || binaries.iter().filter(|file| suits(file, system));
            let modules = native().filter(|file| python::is_extension_module(machine, file));
            let usual = loader::usual_libc(machine, process, system.arch);
            let evidence = [
                modules.filter_map(runtime_of).collect(),
                requested.clone(),
                native().filter_map(runtime_of).collect(),
                [usual.unwrap_or(system.runtime)].into(),
            ];
            let runtimes = evidence.into_iter().find(|runtimes| !runtimes.is_empty());
            for runtime in runtimes.into_iter().flatten() {
                systems.push(System { runtime, ..*system });
            }
        }
        DeclaredPlatforms { systems, ..tag }
    }

    /// The kinds for a wheel tagged `any`. `None` if it has builds for several platforms: it
    /// chooses among them at run time, and keeps its tag.
    fn kinds_of_binaries(&self, binaries: &[Subject]) -> Option<DeclaredPlatforms> {
        let (machine, job) = (self.machine, self.job);
        let is_module = |file: &Subject| python::is_extension_module(machine, file);
        let has_modules = binaries.iter().any(is_module);
        let has_other_builds = job.inventory.for_other_platforms.iter().any(|path| {
            python::is_named_as_module(path)
                || path.ends_in(&[".pyd"])
                || (!has_modules && !path.ends_in(&[".exe"]))
        });
        if has_other_builds {
            return None;
        }
        // The extension modules decide, or all binaries if there are none.
        let mut deciding = Vec::from_iter(binaries);
        deciding.retain(|file| !has_modules || is_module(file));
        let (first, default_runtime) = (&deciding[0].binary, deciding[0].loader().runtime());
        let files = deciding.iter().copied().chain(binaries);
        let mut runtimes = files.filter_map(runtime_of);
        let runtime = runtimes.find(|runtime| runtime.format() == first.format());
        let archs: BTreeSet<Arch> = first.archs().into_iter().map(Arch::family).collect();
        let mut systems = Vec::new();
        for arch in archs {
            let kind = System {
                runtime: runtime.unwrap_or(default_runtime),
                arch,
                oldest: Some(ANY_RELEASE),
            };
            if default_runtime.still_runs(arch) && deciding.iter().all(|file| suits(file, &kind)) {
                systems.push(kind);
            }
        }
        let by = ClaimSource::WheelTag;
        (!systems.is_empty()).then_some(DeclaredPlatforms { by, systems })
    }
}

/// A tag for which no policy is known must at least name the platform of one of the binaries.
fn check_tag_without_policy(job: &BundleJob, binaries: &[Subject]) -> Result<(), Obstacle> {
    let tag = wheel::platform_tag(job.package.top());
    let mut images = binaries.iter().flat_map(|file| &file.binary.images);
    if !images.any(|image| tags::names_platform_of(&tag, image)) {
        return Err(Obstacle::UnknownTag(tag));
    }
    Ok(())
}

pub fn has_format(binaries: &[Subject], format: Format) -> bool {
    binaries.iter().any(|file| file.binary.format() == format)
}

/// The binaries that the inventory leaves out because they are not for the target's platform.
pub fn other_builds(machine: &Machine, job: &BundleJob) -> Vec<Subject> {
    let paths = job.inventory.for_other_platforms.iter();
    let mut files: Vec<Subject> = paths.flat_map(|path| machine.subject(path)).collect();
    files.retain(|file| {
        let is_current = |arch| file.loader().runtime().still_runs(arch);
        loader::built_for(&file.binary.images[0]).is_ok()
            && file.binary.archs().into_iter().any(is_current)
    });
    files
}
