//! Checks a bundled package against the systems that its tag and the options declare, and gives a
//! wheel its most compatible platform tag.
//!
//! A tag such as `manylinux_2_17_x86_64` names a *kind* of platform (x86_64 with glibc) and its
//! oldest supported release (2.17). The wheel's binaries decide the kinds. The release is the
//! oldest that runs them all, unless the user asks for another with `--plat`.

use super::BundleJob;
use super::platforms::{Platforms, has_format};
use crate::diagnose::audit::PackageFiles;
use crate::diagnose::audit::declared_platforms::{self, image_suits};
use crate::loader::{self, Subject};
use crate::model::*;
use crate::package::wheel::{self, tags};
use crate::package::{self, DeclaredPlatforms};
use crate::repair::Draft;

pub struct Tagged {
    /// The output path, with the new tag in its file name.
    pub output: Option<Name>,
    pub remark: Option<TagRemark>,
}

/// Something unexpected about a wheel's new tag.
#[derive(Clone)]
pub enum TagRemark {
    /// The old tag had these architectures, and the new one does not.
    ArchsDropped(Vec<Arch>),
    NoLongerForAny,
    /// The wheel keeps this tag, because no platform policy matches its binaries.
    Kept(Name),
}

/// Adds to `report` the declared systems that the finished `binaries` do not run on, and plans a
/// new tag if the job asks for one.
pub fn check_and_retag(
    draft: &mut Draft,
    process: &Process,
    job: &BundleJob,
    binaries: &[Subject],
    report: &mut Report,
) -> Result<Tagged, Obstacle> {
    let (machine, top) = (draft.machine(), job.package.top());
    let files = PackageFiles::new(machine, binaries.iter().collect());
    let old_tag = job.package.declared_platforms(machine);
    let platforms = Platforms {
        machine,
        process,
        job,
    };
    let kinds = platforms.kinds(binaries)?;
    let new_tag = match &kinds {
        Some(kinds) if job.retags => Some(platforms.new_tag(&files, kinds)),
        _ => None,
    };
    let tag = new_tag.as_ref().or(old_tag.as_ref());
    let requested = applicable_requests(job, binaries, kinds.as_ref())?;
    report.add(platform_findings(job, &files, requested.iter().chain(tag)));
    let mut requires = Vec::new();
    files.add_requirements(tag, &mut requires);
    report.requires = Some(requires);

    // An option cannot add a platform: only the slices that the tag names were resolved, and only
    // those get installed.
    if let Some(kinds) = &kinds
        && !report.findings.iter().any(Finding::is_error)
        && let Some(option) = requested.iter().find(|option| !kinds.covers(option))
    {
        return Err(Obstacle::ConflictsWithTag(option.by));
    }
    let (Some(new_tag), Some(output)) = (new_tag, &job.output) else {
        let is_kept = job.retags && !binaries.is_empty();
        let remark = is_kept.then(|| TagRemark::Kept(wheel::platform_tag(top)));
        let output = job.output.clone();
        return Ok(Tagged { output, remark });
    };
    let old_archs = old_tag.map(|tag| tag.archs()).unwrap_or_default();
    let remark = remark_on_new_tag(top, old_archs, &new_tag.archs());
    let output = Some(retag(draft, top, output, &new_tag)?);
    Ok(Tagged { output, remark })
}

fn remark_on_new_tag(top: &Name, old_archs: Vec<Arch>, new_archs: &[Arch]) -> Option<TagRemark> {
    if wheel::has_any_platform_tag(top) {
        return Some(TagRemark::NoLongerForAny);
    }
    let mut dropped = old_archs;
    // The old tag may also name an architecture that is no longer supported.
    dropped.extend(tags::obsolete_arch(&wheel::platform_tag(top)));
    dropped.retain(|arch| !new_archs.contains(arch));
    (!dropped.is_empty()).then_some(TagRemark::ArchsDropped(dropped))
}

/// The entries of `job.requested` that apply to these binaries.
fn applicable_requests(
    job: &BundleJob,
    binaries: &[Subject],
    kinds: Option<&DeclaredPlatforms>,
) -> Result<Vec<DeclaredPlatforms>, Obstacle> {
    let mut applicable = Vec::new();
    for mut requested in job.requested.iter().cloned() {
        // A deployment target is for whichever architectures the wheel has.
        if requested.by == ClaimSource::DeploymentTarget {
            let archs = kinds.map(DeclaredPlatforms::archs).unwrap_or_default();
            let systems = &mut requested.systems;
            systems.retain(|system| archs.contains(&system.arch));
        }
        if requested.systems.is_empty() || binaries.is_empty() {
            continue;
        }
        // A request for another OS is ignored, unless it is an explicit `--plat`.
        if requested.by == ClaimSource::RequiredArchs || has_format(binaries, requested.format()) {
            applicable.push(requested);
        } else if requested.by == ClaimSource::PlatOption {
            return Err(Obstacle::OtherOperatingSystem);
        }
    }
    Ok(applicable)
}

/// The findings for files that do not run on a declared system. Of several with the same key, only
/// the most serious is kept.
fn platform_findings<'a>(
    job: &BundleJob,
    files: &PackageFiles,
    all: impl Iterator<Item = &'a DeclaredPlatforms>,
) -> Vec<Finding> {
    let check = |declared| declared_platforms::check(files, declared, Question::Portable);
    let mut findings: Vec<Finding> = all.flat_map(check).collect();
    if job.allows_x86_level {
        findings.retain(|finding| !is_about_x86_level(&finding.issue));
    }
    findings.sort_by_key(Finding::weight);
    let mut seen = foldhash::HashSet::default();
    findings.retain(|finding| seen.insert(finding.key()));
    findings
}

fn is_about_x86_level(issue: &Issue) -> bool {
    use PlatformMismatch::NoTagAllows;
    matches!(
        issue,
        Issue::DeclaredPlatformMismatch(NoTagAllows(SystemFeature::X86Level(_), _), _)
    )
}

impl Platforms<'_> {
    /// The new tag: each of the `kinds` of platform, with the oldest release that runs the files.
    fn new_tag(&self, files: &PackageFiles, kinds: &DeclaredPlatforms) -> DeclaredPlatforms {
        let mut systems = Vec::from_iter(kinds.systems.iter().map(|it| self.oldest(files, it)));
        if self.job.only_plat
            && let Some(plat) = self.job.plat()
            && kinds.covers(plat)
        {
            let in_plat = &plat.systems;
            systems.retain(|system| in_plat.iter().any(|it| system.has_arch_and_runtime_of(it)));
        }
        let by = ClaimSource::WheelTag;
        DeclaredPlatforms { by, systems }
    }

    /// The oldest system of this `kind` that a tag can name and that runs the files.
    fn oldest(&self, files: &PackageFiles, kind: &System) -> System {
        let mut needs = Vec::new();
        for file in &files.all {
            for image in file.binary.images.iter().filter(|it| image_suits(it, kind)) {
                needs.extend(files.required_for_tag(file, image, kind.runtime));
            }
        }
        let job = self.job;
        let requested = job.plat().and_then(|plat| plat.minimum_version_for(kind));
        let built_for = self.built_for(files, kind, requested);
        let mut system = package::oldest_tagged_system(kind.runtime, kind.arch, &needs, built_for);
        // `--plat` may name a glibc release that lies between two manylinux policies.
        if kind.runtime.format() == Format::Elf
            && requested.is_some()
            && (job.only_plat || requested < system.oldest)
        {
            system.oldest = requested;
        }
        system
    }

    /// The release that the wheel was built for, going by evidence other than its files. For macOS
    /// that is the deployment target, which `--plat` can override. For Linux it is the C library
    /// version of `--plat`, or else of the old tag, or else of the simulated machine.
    fn built_for(&self, files: &PackageFiles, kind: &System, plat: Option<Version>) -> Version {
        let (machine, job) = (self.machine, self.job);
        if kind.runtime.format() == Format::MachO {
            let mut options = job.requested.iter();
            let option = options.find(|option| option.by == ClaimSource::DeploymentTarget);
            let deployment_target = option.and_then(|option| option.minimum_version_for(kind));
            let deployment_target = deployment_target.unwrap_or_default();
            return match plat {
                Some(plat) if job.only_plat || plat < deployment_target => plat,
                _ => deployment_target,
            };
        }
        let old_tag = || job.package.declared_platforms(machine);
        if let Some(release) = plat.or_else(|| old_tag()?.minimum_version_for(kind)) {
            return release;
        }
        let loader = loader::for_runtime(kind.runtime);
        let graph = loader.load(machine, &self.process.without_symbols(), files.all[0]);
        graph.context.version
    }
}

/// Plans the new `WHEEL`, and returns `output` under its new name.
fn retag(
    draft: &mut Draft,
    top: &Name,
    output: &Name,
    declared: &DeclaredPlatforms,
) -> Result<Name, Obstacle> {
    let tags = tags::for_systems(&declared.systems)
        .ok_or_else(|| Obstacle::NoTagForArchs(declared.archs()))?;
    let name = tags::retagged_file_name(&output.leaf(), &tags).ok_or(Obstacle::NoWheel)?;
    let (path, old) = wheel::read_wheel_file(draft.target(), top).ok_or(Obstacle::NoWheel)?;
    let new = tags::retagged_metadata(&old, &name).ok_or(Obstacle::NoWheel)?;
    if new != old {
        draft.write(&path, new);
    }
    Ok(output.parent().join(name))
}
