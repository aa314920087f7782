//! Builds the plan for `dyldoc bundle`, which makes a wheel, app or directory self-contained. The
//! changes are collected in a [`Draft`], and nothing is written here.
//!
//! 1. Choose the binaries to bundle, from the platforms that a wheel is for (`platforms.rs`).
//! 2. Copy their libraries in, rewrite their paths, and audit the result (`../portable.rs`).
//! 3. Add a wheel's SBOM, licenses and launcher scripts (`wheel_files.rs`).
//! 4. Check the result against the wheel's tag and the options, and retag the wheel (`tag.rs`).
//! 5. Renew the *seals* of signed macOS bundles, which hash their files (`seals.rs`).
//! 6. Check that no load gets worse, and pack the archive or make the copy.

mod platforms;
mod seals;
mod tag;
mod wheel_files;

use std::ffi::OsString;

use platforms::Platforms;
pub use tag::TagRemark;

use super::portable::{audit_on_clean_machine, make_portable, restate_for_originals};
use super::relocation::{self, Addition, Relocation, RelocationError, RelocationRemark, TreeCopy};
use super::{Consent, Diff, Draft, Repair, Workload, plan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Progress};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{DeclaredPlatforms, Package, wheel};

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
    /// Whether a wheel gets its most compatible platform tag, in `WHEEL` and in its file name.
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
    /// The time to give every entry of an archive that is wheel_files.
    pub epoch: Option<i64>,
    pub progress: Progress<'a>,
}

impl BundleJob<'_> {
    /// The systems that `--plat` (a platform tag, as in auditwheel) or its variable names.
    fn plat(&self) -> Option<&DeclaredPlatforms> {
        use ClaimSource::{PlatEnvVar, PlatOption};
        let mut requested = self.requested.iter();
        requested.find(|requested| matches!(requested.by, PlatOption | PlatEnvVar))
    }

    /// The package with only these binaries. It omits a wheel's own metadata, so that the audit
    /// does not check the old tag. `tag.rs` checks the final one.
    fn inventory_of(&self, binaries: Vec<Subject>) -> Inventory {
        let mut inventory = Inventory::of(binaries, self.inventory.named.clone());
        inventory.trees.clone_from(&self.inventory.trees);
        inventory.links.clone_from(&self.inventory.links);
        let metadata_dirs = self.inventory.metadata_dirs.iter();
        let inner_wheels = metadata_dirs.filter(|dir| dir.parent() != *self.package.top());
        inventory.metadata_dirs.extend(inner_wheels.cloned());
        inventory
    }

    fn refusal(&self, obstacle: Obstacle) -> RelocationError {
        let finding = Finding::refusal(Issue::NothingChanged(obstacle), self.package.top());
        RelocationError::Findings(vec![finding])
    }
}

pub struct Bundled {
    pub repair: Repair,
    /// Where the result goes, unless that is in place.
    pub output: Option<Name>,
    pub tag_remark: Option<TagRemark>,
}

impl Bundled {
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
    let tag_archs = tag.map(|tag| tag.archs()).unwrap_or_default();
    let mut bundle_for = |arch| {
        let mut process = process.clone();
        process.arch = arch;
        match try_bundle(machine, scope, &process, job) {
            Ok(bundled) => Ok(bundled),
            Err(RelocationError::Findings(errors)) => Ok(Bundled::rejected(Report::of(errors))),
            Err(RelocationError::Obstacle(obstacle)) => Err(obstacle),
        }
    };
    if !job.retags || tag_archs.len() < 2 {
        return bundle_for(process.arch);
    }
    // A universal wheel loses an architecture only if `--plat` names the other: at once with
    // `only_plat`, and otherwise if bundling for both fails.
    let plat_archs = job.plat().map(DeclaredPlatforms::archs).unwrap_or_default();
    let only_arch = match plat_archs[..] {
        [arch] if tag_archs.contains(&arch) => Some(arch),
        _ => None,
    };
    if job.only_plat && only_arch.is_some() {
        return bundle_for(only_arch);
    }
    let mut universal = bundle_for(process.arch)?;
    if universal.repair.report.verdict() != Verdict::Loads && only_arch.is_some() {
        return bundle_for(only_arch);
    }
    for finding in &mut universal.repair.report.findings {
        if plat_archs.is_empty() && finding.is_error() && finding.has_cause(Code::WrongArch) {
            finding.advice.push(Advice::TagForOneArch);
        }
    }
    Ok(universal)
}

/// The steps at the top of this file, for `process.arch` if that is set.
fn try_bundle(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    job: &BundleJob,
) -> Result<Bundled, RelocationError> {
    let top = job.package.top();
    let platforms = Platforms {
        machine,
        process,
        job,
    };
    let inventory = job.inventory_of(platforms.files_to_bundle()?);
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
    let portable = make_portable(&mut draft, relocation)?;
    let (relocated, finished) = (portable.relocated, portable.inventory);
    let mut report = portable.report;
    let wheel_files = wheel_files::plan(&mut draft, top, &relocated)?;
    let tagged = tag::check_and_retag(&mut draft, process, job, &finished.binaries, &mut report)?;
    if report.findings.iter().any(Finding::is_error) {
        restate_for_originals(&mut draft, relocation, &relocated, &mut report.findings);
        let mut rejected = Bundled::rejected(report);
        // These remarks may explain a missing symbol: the system's build replaces a private one.
        let mut remarks = relocated.remarks;
        remarks.retain(|remark| matches!(remark, RelocationRemark::PrivateBuildLeftOut(_)));
        rejected.repair.remarks = remarks;
        return Ok(rejected);
    }
    if wheel::has_any_platform_tag(tagged.output.as_ref().unwrap_or(top)) {
        report.add(unbundled_builds(&draft, relocation, job));
    }

    // A program that moved and was replaced by a script has been audited at its new path.
    let mut originals = job.inventory.clone();
    let is_replaced = |file: &Subject| draft.is_written(&file.file.path);
    originals.binaries.retain(|file| !is_replaced(file));
    let workload = Workload::in_place(process, &originals);
    let sealed = seals::renew(&mut draft, job, &workload).map_err(|why| job.refusal(why))?;
    seals::report_on(&draft, job, &finished, &sealed, &mut report);
    // A seal error stops the plan only if the seals were valid before it.
    if report.findings.iter().any(Finding::is_error) && seals::were_valid(&mut draft, job) {
        return Ok(Bundled::rejected(report));
    }

    let mut repair = Repair::without_plan(report);
    repair.diff = Diff::of(&draft, sealed);
    repair.diff.changes.extend(wheel_files.changes);
    repair.remarks = relocated.remarks;
    if !wheel_files.unlicensed.is_empty() {
        let remark = RelocationRemark::NoLicense(wheel_files.unlicensed);
        repair.remarks.push(remark);
    }
    finish(draft, job, tagged.output.as_ref(), workload, &mut repair)?;
    if let Some(output) = &tagged.output {
        move_paths(&mut repair, top, output);
    }
    Ok(Bundled {
        repair,
        output: tagged.output,
        tag_remark: tagged.remark,
    })
}

/// A wheel tagged `any` keeps its builds for other platforms, whose libraries are not available
/// here. Returns a finding for each dependency of theirs that would have needed bundling.
fn unbundled_builds(draft: &Draft, relocation: Relocation, job: &BundleJob) -> Vec<Finding> {
    let binaries = platforms::other_builds(draft.machine(), job);
    let mut inventory = Inventory::of(binaries, Default::default());
    inventory.trees.clone_from(&job.inventory.trees);
    let mut scope = Scope::within(inventory.trees.clone(), relocation.scope.exclude.clone());
    scope.bundled = Some(job.package.clone());
    let report = audit_on_clean_machine(draft, relocation.process, &scope, &inventory);
    let mut findings = Vec::new();
    for error in report.findings.into_iter().filter(Finding::is_error) {
        if let (Some(image), Some(dependency)) = (&error.image, &error.dependency) {
            let finding = Finding::refusal(Issue::OtherBuildNotBundled, image);
            let finding = finding.with_dependency(dependency);
            findings.push(finding.with_advice(Advice::TagForOnePlatform));
        }
    }
    findings
}

/// Runs the regression check, and sets `repair.plan` to write the package, its copy or the archive.
fn finish<'a>(
    mut draft: Draft,
    job: &'a BundleJob,
    output: Option<&'a Name>,
    mut workload: Workload<'a>,
    repair: &mut Repair,
) -> Result<(), RelocationError> {
    let top = job.package.top();
    let unwritable = |error: std::io::Error| Obstacle::Io(error.to_string());
    let mut consent = job.consent.clone();
    if job.archive.is_none() {
        if let Some(to) = output {
            // The tree is self-contained by now, so a plain copy of it works anywhere.
            relocation::copy_to(&mut draft, &mut [], &TreeCopy::permanent(top, to))?;
            (workload.copy, consent) = (Some((top, to)), consent.for_copy_at(to));
        }
        // A wheel's `RECORD` hashes its files. For an archive, packing renews it.
        repair.diff.dropped_signatures =
            plan::renew_records(&mut draft, workload.copy).map_err(unwritable)?;
    }
    let swaps = draft.check(&workload, &consent);
    repair.swaps = swaps.map_err(|why| job.refusal(why))?;
    let mut plan = draft.finish(&workload, &consent)?;
    if let Some(archive) = &job.archive {
        let packed = plan.packed(archive, output.unwrap_or(top), job.epoch, job.progress);
        (plan, repair.diff.dropped_signatures) = packed.map_err(unwritable)?;
    }
    repair.plan = Some(plan);
    Ok(())
}

/// Makes `repair` report paths in the output `to`, instead of in `from`, where the plan was made.
fn move_paths(repair: &mut Repair, from: &Name, to: &Name) {
    let report = &mut repair.report;
    let requirements = report.requires.iter_mut().flatten();
    let changes = repair.diff.changes.iter_mut();
    let findings = report.findings.iter_mut();
    let paths = changes
        .map(|change| &mut change.path)
        .chain(repair.swaps.iter_mut().map(|swap| &mut swap.new))
        .chain(report.images.iter_mut().map(|image| &mut image.path))
        .chain(requirements.map(|requirement| &mut requirement.image))
        .chain(findings.flat_map(|finding| &mut finding.image));
    paths.for_each(|path| *path = path.moved(from, to));
}
