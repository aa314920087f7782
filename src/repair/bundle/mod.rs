//! The plan of `bundle`: a relocation that copies libraries in, and then what each kind of package needs besides.
//!
//! `platforms` says which kinds of machine a wheel is for, `tag` holds the result to them, and `written` adds a wheel's
//! text files.

mod platforms;
mod tag;
mod written;

use std::ffi::OsString;

pub use tag::TagRemark;

use super::portable::{Portable, about_originals, audit_on_clean_machine, make_portable};
use super::relocation::{Addition, Move, Refusal, Relocation, RelocationRemark, copy_to};
use super::seal::{self, Seals};
use super::{Consent, Diff, Draft, Repair, Watch, plan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Progress, seals};
use crate::loader::Machine;
use crate::model::*;
use crate::package::{Package, Promise, sealable, wheel};

/// What is bundled, and where the result goes.
pub struct Job<'a> {
    /// `scope.trees` must be just its top.
    pub package: Package,
    /// The file that it is mounted from, if it is packed.
    pub archive: Option<FileRef>,
    pub inventory: &'a Inventory,
    pub consent: &'a Consent,
    /// The real path of the copy, unless it is changed in place.
    pub output: Option<Name>,
    /// The copy of a wheel gets its truest tag, in `WHEEL` and in place of the one in `output`.
    pub retags: bool,
    /// What the user says that it must run on.
    pub asked: Vec<Promise>,
    /// The new tag is that of `--plat`, even if the files would run on more systems.
    pub only_plat: bool,
    pub allows_x86_level: bool,
    pub additions: Vec<Addition>,
    /// The program that strips the copies.
    pub strip: Option<OsString>,
    /// The time to give every entry of an archive that is written.
    pub epoch: Option<i64>,
    pub progress: Progress<'a>,
}

impl Job<'_> {
    /// What `--plat` or its environment variable asks for.
    fn plat(&self) -> Option<&Promise> {
        let mut asked = self.asked.iter();
        asked.find(|asked| matches!(asked.by, Promiser::AskedTag | Promiser::PlatVariable))
    }
}

/// A plan for `bundle`, and what has to be said about it.
pub struct Bundled {
    pub repair: Repair,
    /// Where the result goes, unless that is in place.
    pub output: Option<Name>,
    pub tag_remark: Option<TagRemark>,
}

impl Bundled {
    fn of_refusal(refusal: Refusal) -> Result<Self, Obstacle> {
        match refusal {
            Refusal::Findings(failures) => Ok(Self::refused(Report::of(failures))),
            Refusal::Obstacle(obstacle) => Err(obstacle),
        }
    }

    fn refused(report: Report) -> Self {
        Self {
            repair: Repair::without_plan(report),
            output: None,
            tag_remark: None,
        }
    }
}

/// An error is a reason why the job cannot be done at all. What is wrong with its binaries is in the report.
pub fn bundle(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    job: &Job,
) -> Result<Bundled, Obstacle> {
    let promised = job.package.declared_platforms(machine);
    let archs = promised.map(|tag| tag.archs()).unwrap_or_default();
    if !job.retags || archs.len() < 2 {
        return bundle_for(machine, scope, process, job);
    }
    // A universal wheel loses an architecture only if the user has asked for the other.
    let asked = job.plat().map(Promise::archs).unwrap_or_default();
    let narrowed = match asked[..] {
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
    let mut whole = bundle_for(machine, scope, process, job)?;
    if whole.repair.report.verdict() != Verdict::Loads
        && let Some(narrowed) = &narrowed
    {
        return bundle_for(machine, scope, narrowed, job);
    }
    for finding in &mut whole.repair.report.findings {
        if asked.is_empty() && finding.is_error() && finding.has_cause(Code::WrongArch) {
            finding.advice.push(Advice::TagForOneArch);
        }
    }
    Ok(whole)
}

fn bundle_for(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    job: &Job,
) -> Result<Bundled, Obstacle> {
    let top = job.package.top();
    let binaries = match platforms::files_to_bundle(machine, process, job) {
        Ok(binaries) => binaries,
        Err(refusal) => return Bundled::of_refusal(refusal),
    };
    // What a wheel promises is for `tag` to judge, since the promise may be about to change.
    let mut inventory = Inventory::of(binaries, job.inventory.named.clone());
    inventory.trees.clone_from(&job.inventory.trees);
    inventory.links.clone_from(&job.inventory.links);
    let inner_wheels = job
        .inventory
        .metadata_dirs
        .iter()
        .filter(|dir| dir.parent() != *top);
    inventory.metadata_dirs.extend(inner_wheels.cloned());
    let relocation = Relocation {
        scope,
        process,
        consent: job.consent,
        inventory: &inventory,
        package: &job.package,
        copies_in: true,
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
        Err(refusal) => return Bundled::of_refusal(refusal),
    };
    let written = written::plan(&mut draft, top, &relocated)?;
    let tagged = tag::settle(&mut draft, process, job, &result.binaries, &mut report)?;
    if report.findings.iter().any(Finding::is_error) {
        about_originals(&mut draft, relocation, &relocated, &mut report.findings);
        let mut refused = Bundled::refused(report);
        // The system's build may be the one that lacks a symbol.
        let remarks = relocated.remarks.into_iter();
        refused.repair.remarks = remarks
            .filter(|remark| matches!(remark, RelocationRemark::PrivateBuildLeftOut(_)))
            .collect();
        return Ok(refused);
    }

    if wheel::is_for_any(tagged.output.as_ref().unwrap_or(top)) {
        report.add(unbundled_builds(&draft, relocation, job));
    }

    // A program that has made way for a script was judged by the proof, in its new place.
    let mut watched = job.inventory.clone();
    watched
        .binaries
        .retain(|file| !draft.is_written(&file.file.path));
    let watch = Watch::in_place(process, &watched);
    let sealed = seal(&mut draft, job, &watch);
    let refusal = |obstacle| {
        Ok(Bundled::refused(Report::of(vec![Finding::refusal(
            Issue::NothingChanged(obstacle),
            top,
        )])))
    };
    if let Some((_, obstacle)) = sealed
        .failed
        .iter()
        .find(|(_, obstacle)| obstacle.is_lack_of_consent())
    {
        return refusal(obstacle.clone());
    }
    let mut of_seals = seals::check(draft.machine(), &result, Question::Portable);
    of_seals.retain(|finding| {
        sealed
            .failed
            .iter()
            .all(|(bundle, _)| finding.image.as_ref() != Some(bundle))
    });
    // A wheel holds no links, so its frameworks cannot be sealed, and nothing checks them.
    if job.package.keeps_links() {
        report.add(sealed.failures(&result, Question::Portable));
    }
    report.add(of_seals);
    if report.findings.iter().any(Finding::is_error) && was_sealed(&mut draft, job) {
        return Ok(Bundled::refused(report));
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
    let mut repair = match finish(draft, job, tagged.output.as_ref(), &watch, repair)? {
        Ok(repair) => repair,
        Err(harm) => return refusal(harm),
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

/// A wheel for any platform keeps its builds for other platforms than the target, whose libraries are not here.
fn unbundled_builds(draft: &Draft, relocation: Relocation, job: &Job) -> Vec<Finding> {
    let binaries = platforms::other_builds(draft.machine(), job);
    let mut inventory = Inventory::of(binaries, Default::default());
    inventory.trees.clone_from(&job.inventory.trees);
    let mut scope = Scope::within(inventory.trees.clone(), relocation.scope.exclude.clone());
    scope.bundled = Some(job.package.clone());
    let report = audit_on_clean_machine(draft, relocation.process, &scope, &inventory);
    let errors = report.findings.into_iter().filter(Finding::is_error);
    let unbundled = |error: Finding| {
        let finding = Finding::refusal(Issue::OtherBuildNotBundled, error.image.as_ref()?);
        Some(
            finding
                .needing(error.dependency.as_ref()?)
                .advising(Advice::TagForOnePlatform),
        )
    };
    errors.filter_map(unbundled).collect()
}

/// Whether the package is a bundle whose seals hold today.
fn was_sealed(draft: &mut Draft, job: &Job) -> bool {
    let is_own = |home: &Name| sealable::bundle_of(home) == *job.package.top();
    job.inventory.sealed.iter().any(is_own)
        && draft.without_plan(|machine| {
            let findings = seals::check(machine, job.inventory, Question::Portable);
            !findings.iter().any(Finding::is_error)
        })
}

/// An app is always sealed. Elsewhere, only the seals that the plan breaks are renewed.
fn seal(draft: &mut Draft, job: &Job, watch: &Watch) -> Seals {
    let top = job.package.top();
    let mut homes = seal::homes_around(draft.target(), draft.paths().iter());
    if let Package::App(_) = job.package {
        homes.extend(sealable::homes_of(draft.target(), top));
        homes.extend(job.inventory.sealed.iter().cloned());
    }
    let consent = Consent {
        seal_any_resources: true,
        ..job.consent.clone()
    };
    // A bundle around the original does not change when a copy or an archive is written.
    homes.retain(|home| home.is_under(top) || job.output.is_none() && job.archive.is_none());
    seal::seal_all(draft, &homes, &consent, watch)
}

/// Gives the proved draft its place and form. The inner error is what the last check has against it.
fn finish(
    mut draft: Draft,
    job: &Job,
    output: Option<&Name>,
    watch: &Watch,
    mut repair: Repair,
) -> Result<Result<Repair, Obstacle>, Obstacle> {
    let top = job.package.top();
    let unwritable = |error: std::io::Error| Obstacle::Io(error.to_string());
    let (mut watch, mut consent) = (*watch, job.consent.clone());
    if job.archive.is_none() {
        if let Some(to) = output {
            // The tree is self-contained by now, so a plain copy of it works anywhere.
            copy_to(
                &mut draft,
                &mut [],
                &Move {
                    from: top,
                    to,
                    is_temporary: false,
                },
            )?;
            (watch.copy, consent) = (Some((top, to)), consent.for_copy_at(to));
        }
        repair.diff.dropped_signatures =
            plan::renew_records(&mut draft, watch.copy).map_err(unwritable)?;
    }
    repair.swaps = match draft.check(&watch, &consent) {
        Ok(swaps) => swaps,
        Err(harm) => return Ok(Err(harm)),
    };
    let mut plan = draft.finish(&watch, &consent)?;
    if let Some(archive) = &job.archive {
        let packed = plan.packed(archive, output.unwrap_or(top), job.epoch, job.progress);
        (plan, repair.diff.dropped_signatures) = packed.map_err(unwritable)?;
    }
    Ok(Ok(Repair {
        plan: Some(plan),
        ..repair
    }))
}

/// For a plan that was made in `from`, and is written to `to`.
fn move_paths(repair: &mut Repair, from: &Name, to: &Name) {
    let Repair {
        diff,
        report,
        swaps,
        ..
    } = repair;
    let paths = (diff.changes.iter_mut().map(|change| &mut change.path))
        .chain(swaps.iter_mut().map(|swap| &mut swap.new))
        .chain(report.images.iter_mut().map(|image| &mut image.path))
        .chain(
            report
                .requires
                .iter_mut()
                .flatten()
                .map(|requirement| &mut requirement.image),
        )
        .chain(
            report
                .findings
                .iter_mut()
                .filter_map(|finding| finding.image.as_mut()),
        );
    paths.for_each(|path| *path = path.moved(from, to));
}
