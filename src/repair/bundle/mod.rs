//! Builds the plan for `dyldoc bundle`:
//!
//! 1. Choose the binaries to bundle, from the platforms that a wheel is for (`platforms.rs`).
//! 2. Copy their libraries in, rewrite their paths, and audit the result (`portable.rs`, one level
//!    up).
//! 3. Add a wheel's SBOM, licenses and launcher scripts (`wheel_files.rs`).
//! 4. Check the result against the wheel's tag and the options, and retag the wheel (`tag.rs`).
//! 5. Seal bundles, run the regression check, and pack the archive or make the output copy.

mod platforms;
mod tag;
mod wheel_files;

use std::ffi::OsString;

pub use tag::TagRemark;

use super::portable::{Portable, audit_on_clean_machine, make_portable, restate_for_originals};
use super::relocation::{
    Addition, Relocation, RelocationError, RelocationRemark, TreeCopy, copy_to,
};
use super::seal::{self, Seals};
use super::{Consent, Diff, Draft, Repair, Workload, plan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Progress, seals};
use crate::loader::Machine;
use crate::model::*;
use crate::package::{DeclaredPlatforms, Package, sealable, wheel};

/// What is bundled, and where the result goes.
pub struct BundleJob<'a> {
    /// Its top directory must be the only entry of `scope.trees`.
    pub package: Package,
    /// The archive that the package is mounted from, if it is packed.
    pub archive: Option<FileRef>,
    pub inventory: &'a Inventory,
    pub consent: &'a Consent,
    /// The real path of the copy to write. `None` changes the package in place.
    pub output: Option<Name>,
    /// Whether a wheel gets its most compatible platform tag, in `WHEEL` and in the name of
    /// `output`.
    pub retags: bool,
    /// The systems that the options and environment variables say the package must run on.
    pub requested: Vec<DeclaredPlatforms>,
    /// The new tag is that of `--plat`, even if the files would run on more systems.
    pub only_plat: bool,
    /// Whether the files may need a higher x86-64 level (such as x86-64-v3) than any tag allows.
    pub allows_x86_level: bool,
    /// What `--add` names.
    pub additions: Vec<Addition>,
    /// The program that strips the copies.
    pub strip: Option<OsString>,
    /// The time to give every entry of an archive that is written.
    pub epoch: Option<i64>,
    pub progress: Progress<'a>,
}

impl BundleJob<'_> {
    /// The systems that `--plat` or its environment variable names.
    fn plat(&self) -> Option<&DeclaredPlatforms> {
        let mut requested = self.requested.iter();
        requested.find(|requested| {
            matches!(
                requested.by,
                ClaimSource::PlatOption | ClaimSource::PlatEnvVar
            )
        })
    }
}

/// A plan for `bundle`, and what to report about it.
pub struct Bundled {
    pub repair: Repair,
    /// Where the result goes, unless that is in place.
    pub output: Option<Name>,
    pub tag_remark: Option<TagRemark>,
}

impl Bundled {
    fn from_error(error: RelocationError) -> Result<Self, Obstacle> {
        match error {
            RelocationError::Findings(failures) => Ok(Self::rejected(Report::of(failures))),
            RelocationError::Obstacle(obstacle) => Err(obstacle),
        }
    }

    fn unchanged(top: &Name, obstacle: Obstacle) -> Self {
        let finding = Finding::refusal(Issue::NothingChanged(obstacle), top);
        Self::rejected(Report::of(vec![finding]))
    }

    fn rejected(report: Report) -> Self {
        Self {
            repair: Repair::without_plan(report),
            output: None,
            tag_remark: None,
        }
    }
}

/// Plans the bundling. `Err` means that it cannot be done at all. Errors in the binaries are
/// findings in the report.
pub fn bundle(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    job: &BundleJob,
) -> Result<Bundled, Obstacle> {
    let tag = job.package.declared_platforms(machine);
    let archs = tag.map(|tag| tag.archs()).unwrap_or_default();
    if !job.retags || archs.len() < 2 {
        return bundle_for(machine, scope, process, job);
    }
    // A universal wheel loses an architecture only if the user has asked for the other.
    let requested = job.plat().map(DeclaredPlatforms::archs).unwrap_or_default();
    let narrowed = match requested[..] {
        [arch] if archs.contains(&arch) => Some(Process {
            arch: Some(arch),
            ..process.clone()
        }),
        _ => None,
    };
    if job.only_plat
        && let Some(narrowed) = &narrowed
    {
        return bundle_for(machine, scope, narrowed, job);
    }
    let mut all_archs = bundle_for(machine, scope, process, job)?;
    if all_archs.repair.report.verdict() != Verdict::Loads
        && let Some(narrowed) = &narrowed
    {
        return bundle_for(machine, scope, narrowed, job);
    }
    for finding in &mut all_archs.repair.report.findings {
        if requested.is_empty() && finding.is_error() && finding.has_cause(Code::WrongArch) {
            finding.advice.push(Advice::TagForOneArch);
        }
    }
    Ok(all_archs)
}

/// Plans the bundling for all architectures, or only for `process.arch` if that is set.
fn bundle_for(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    job: &BundleJob,
) -> Result<Bundled, Obstacle> {
    let top = job.package.top();
    let binaries = match platforms::files_to_bundle(machine, process, job) {
        Ok(binaries) => binaries,
        Err(error) => return Bundled::from_error(error),
    };
    // The inventory omits the wheel's own metadata, so the audit does not check the old tag. `tag`
    // checks the final one.
    let mut inventory = Inventory::of(binaries, job.inventory.named.clone());
    inventory.trees.clone_from(&job.inventory.trees);
    inventory.links.clone_from(&job.inventory.links);
    let metadata_dirs = job.inventory.metadata_dirs.iter();
    let inner_wheels = metadata_dirs.filter(|dir| dir.parent() != *top);
    inventory.metadata_dirs.extend(inner_wheels.cloned());
    let relocation = Relocation {
        scope,
        process,
        consent: job.consent,
        inventory: &inventory,
        package: &job.package,
        copies_libraries: true,
        additions: &job.additions,
        strip: job.strip.as_deref(),
    };
    let mut draft = Draft::new(machine);
    let Portable {
        relocated,
        inventory: result,
        mut report,
    } = match make_portable(&mut draft, relocation) {
        Ok(portable) => portable,
        Err(error) => return Bundled::from_error(error),
    };
    let written = wheel_files::plan(&mut draft, top, &relocated)?;
    let tagged = tag::check_and_retag(&mut draft, process, job, &result.binaries, &mut report)?;
    if report.findings.iter().any(Finding::is_error) {
        restate_for_originals(&mut draft, relocation, &relocated, &mut report.findings);
        let mut rejected = Bundled::rejected(report);
        // Keep these remarks: a symbol may be missing because the system's build replaces a private
        // one.
        let remarks = relocated.remarks.into_iter();
        rejected.repair.remarks = remarks
            .filter(|remark| matches!(remark, RelocationRemark::PrivateBuildLeftOut(_)))
            .collect();
        return Ok(rejected);
    }

    if wheel::is_for_any(tagged.output.as_ref().unwrap_or(top)) {
        report.add(unbundled_builds(&draft, relocation, job));
    }

    // A program that moved and was replaced by a script has been audited at its new path.
    let mut checked = job.inventory.clone();
    checked
        .binaries
        .retain(|file| !draft.is_written(&file.file.path));
    let workload = Workload::in_place(process, &checked);
    let sealed = seal(&mut draft, job, &workload);
    if let Some((_, obstacle)) = sealed.failed.iter().find(|(_, why)| why.needs_consent()) {
        return Ok(Bundled::unchanged(top, obstacle.clone()));
    }
    let mut seal_findings = seals::check(draft.machine(), &result, Question::Portable);
    for (bundle, _) in &sealed.failed {
        seal_findings.retain(|finding| finding.image.as_ref() != Some(bundle));
    }
    // A wheel holds no links, so its frameworks cannot be sealed, and nothing checks them.
    if job.package.keeps_links() {
        report.add(sealed.failures(&result, Question::Portable));
    }
    report.add(seal_findings);
    // A seal error stops the plan only if the seals were valid before it.
    if report.findings.iter().any(Finding::is_error) && was_sealed(&mut draft, job) {
        return Ok(Bundled::rejected(report));
    }
    let mut diff = Diff::of(&draft, sealed);
    diff.changes.extend(written.changes);
    let mut remarks = relocated.remarks;
    if !written.unlicensed.is_empty() {
        remarks.push(RelocationRemark::NoLicense(written.unlicensed));
    }
    let repair = Repair {
        diff,
        remarks,
        ..Repair::without_plan(report)
    };
    let mut repair = match finish(draft, job, tagged.output.as_ref(), &workload, repair)? {
        Ok(repair) => repair,
        Err(regression) => return Ok(Bundled::unchanged(top, regression)),
    };
    if let Some(output) = &tagged.output {
        move_paths(&mut repair, top, output);
    }
    Ok(Bundled {
        repair,
        output: tagged.output,
        tag_remark: tagged.remark,
    })
}

/// A wheel tagged `any` keeps its builds for platforms other than the target, whose libraries are
/// not available here. Returns a finding for each dependency of theirs that would have needed
/// bundling.
fn unbundled_builds(draft: &Draft, relocation: Relocation, job: &BundleJob) -> Vec<Finding> {
    let binaries = platforms::other_builds(draft.machine(), job);
    let mut inventory = Inventory::of(binaries, Default::default());
    inventory.trees.clone_from(&job.inventory.trees);
    let mut scope = Scope::within(inventory.trees.clone(), relocation.scope.exclude.clone());
    scope.bundled = Some(job.package.clone());
    let report = audit_on_clean_machine(draft, relocation.process, &scope, &inventory);
    let errors = report.findings.into_iter().filter(Finding::is_error);
    let mut findings = Vec::new();
    for error in errors {
        if let (Some(image), Some(dependency)) = (&error.image, &error.dependency) {
            let finding =
                Finding::refusal(Issue::OtherBuildNotBundled, image).with_dependency(dependency);
            findings.push(finding.with_advice(Advice::TagForOnePlatform));
        }
    }
    findings
}

/// Whether the package is a bundle whose seals are valid before the plan.
fn was_sealed(draft: &mut Draft, job: &BundleJob) -> bool {
    let is_top_bundle = |sealed_dir: &Name| sealable::bundle_of(sealed_dir) == *job.package.top();
    job.inventory.sealed.iter().any(is_top_bundle)
        && draft.without_plan(|machine| {
            let findings = seals::check(machine, job.inventory, Question::Portable);
            !findings.iter().any(Finding::is_error)
        })
}

/// An app is always sealed. Elsewhere, only the seals that the plan breaks are renewed.
fn seal(draft: &mut Draft, job: &BundleJob, workload: &Workload) -> Seals {
    let top = job.package.top();
    let mut sealed_dirs = seal::enclosing_sealed_dirs(draft.target(), draft.paths().iter());
    if let Package::App(_) = job.package {
        sealed_dirs.extend(sealable::sealed_dirs_of(draft.target(), top));
        sealed_dirs.extend(job.inventory.sealed.iter().cloned());
    }
    let consent = Consent {
        seal_any_resources: true,
        ..job.consent.clone()
    };
    // A bundle around the original does not change when a copy or an archive is written.
    sealed_dirs.retain(|sealed_dir| {
        sealed_dir.is_under(top) || (job.output.is_none() && job.archive.is_none())
    });
    seal::seal_all(draft, &sealed_dirs, &consent, workload)
}

/// Runs the regression check, and turns the draft into a plan for the output copy or the archive.
/// The inner `Err` is a regression or missing consent. The outer one is a failure to do the job.
fn finish(
    mut draft: Draft,
    job: &BundleJob,
    output: Option<&Name>,
    workload: &Workload,
    mut repair: Repair,
) -> Result<Result<Repair, Obstacle>, Obstacle> {
    let top = job.package.top();
    let unwritable = |error: std::io::Error| Obstacle::Io(error.to_string());
    let (mut workload, mut consent) = (*workload, job.consent.clone());
    if job.archive.is_none() {
        if let Some(to) = output {
            // The tree is self-contained by now, so a plain copy of it works anywhere.
            copy_to(&mut draft, &mut [], &TreeCopy::permanent(top, to))?;
            (workload.copy, consent) = (Some((top, to)), consent.for_copy_at(to));
        }
        repair.diff.dropped_signatures =
            plan::renew_records(&mut draft, workload.copy).map_err(unwritable)?;
    }
    repair.swaps = match draft.check(&workload, &consent) {
        Ok(swaps) => swaps,
        Err(regression) => return Ok(Err(regression)),
    };
    let mut plan = draft.finish(&workload, &consent)?;
    if let Some(archive) = &job.archive {
        let packed = plan.packed(archive, output.unwrap_or(top), job.epoch, job.progress);
        (plan, repair.diff.dropped_signatures) = packed.map_err(unwritable)?;
    }
    Ok(Ok(Repair {
        plan: Some(plan),
        ..repair
    }))
}

/// Changes the paths that `repair` reports from `from`, where the plan was made, to the output
/// `to`.
fn move_paths(repair: &mut Repair, from: &Name, to: &Name) {
    let report = &mut repair.report;
    let requirements = report.requires.iter_mut().flatten();
    let changes = repair.diff.changes.iter_mut();
    let paths = changes
        .map(|change| &mut change.path)
        .chain(repair.swaps.iter_mut().map(|swap| &mut swap.new))
        .chain(report.images.iter_mut().map(|image| &mut image.path))
        .chain(requirements.map(|requirement| &mut requirement.image))
        .chain(report.findings.iter_mut().flat_map(|one| &mut one.image));
    paths.for_each(|path| *path = path.moved(from, to));
}
