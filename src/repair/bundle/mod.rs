//! The plan of `bundle`: a relocation that copies libraries in, and then what each kind of package needs besides.
//!
//! `tag` says which systems the result is for.

mod tag;

use super::portable::{Portable, about_originals, make_portable};
use super::relocation::{Move, Refusal, Relocated, Relocation, copy_to, make_folder};
use super::seal::{self, Seals};
use super::{Consent, Diff, Draft, Repair, Watch, plan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Progress, seals};
use crate::loader::Machine;
use crate::model::*;
use crate::package::wheel::{self, sbom, scripts};
use crate::package::{Package, Promise, sealable};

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
    pub allows_x86_level: bool,
    /// The time to give the entries of an archive that change.
    pub epoch: Option<i64>,
    pub progress: Progress<'a>,
}

/// A plan for `bundle`, and what has to be said about it.
pub struct Bundled {
    pub repair: Repair,
    /// Where the result goes, unless that is in place.
    pub output: Option<Name>,
    /// What the old tag promised, and the new one does not.
    pub dropped_archs: Vec<Arch>,
}

impl Bundled {
    fn refused(report: Report) -> Self {
        Self {
            repair: Repair::without_plan(report),
            output: None,
            dropped_archs: Vec::new(),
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
    let whole = bundle_for(machine, scope, process, job)?;
    let mut errors = whole
        .repair
        .report
        .findings
        .iter()
        .filter(|finding| finding.is_error())
        .peekable();
    if !job.retags
        || errors.peek().is_none()
        || !errors.all(|finding| finding.has_cause(Code::WrongArch))
    {
        return Ok(whole);
    }
    // A universal module with a library for one processor makes a wheel for that one.
    let promised = job
        .package
        .promise(machine)
        .map(|promise| promise.archs())
        .unwrap_or_default();
    for &arch in promised.iter().filter(|_| promised.len() > 1) {
        let narrowed = bundle_for(
            machine,
            scope,
            &Process {
                arch: Some(arch),
                ..process.clone()
            },
            job,
        )?;
        if narrowed.repair.plan.is_some() {
            return Ok(narrowed);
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
    // What a wheel promises is for `tag` to judge, since the promise may be about to change.
    let mut inventory = Inventory::of(tag::meant_files(machine, job), job.inventory.named.clone());
    inventory.trees.clone_from(&job.inventory.trees);
    inventory.links.clone_from(&job.inventory.links);
    let inner_wheels = job
        .inventory
        .metadata_folders
        .iter()
        .filter(|folder| folder.parent() != *top);
    inventory.metadata_folders.extend(inner_wheels.cloned());
    let relocation = Relocation {
        scope,
        process,
        consent: job.consent,
        inventory: &inventory,
        package: &job.package,
        copies_in: true,
    };
    let mut draft = Draft::new(machine);
    let Portable {
        relocated,
        inventory: result,
        mut report,
    } = match make_portable(&mut draft, relocation) {
        Ok(portable) => portable,
        Err(Refusal::Findings(failures)) => return Ok(Bundled::refused(Report::of(failures))),
        Err(Refusal::Obstacle(obstacle)) => return Err(obstacle),
    };
    let written = describe(&mut draft, top, &relocated)?;
    let tagged = tag::settle(&mut draft, process, job, &result.binaries, &mut report)?;
    if report.findings.iter().any(Finding::is_error) {
        about_originals(&mut draft, relocation, &relocated, &mut report.findings);
        return Ok(Bundled::refused(report));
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
    let mut of_seals = seals::findings(draft.machine(), &result, Question::Portable);
    of_seals.retain(|finding| {
        sealed
            .failed
            .iter()
            .all(|(bundle, _)| finding.image.as_ref() != Some(bundle))
    });
    report.add(sealed.failures(&result, Question::Portable).chain(of_seals));
    let mut diff = Diff::of(&draft, sealed);
    diff.changes.extend(written);
    let repair = Repair {
        diff,
        remarks: relocated.remarks,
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
        dropped_archs: tagged.dropped_archs,
    })
}

/// Plans the scripts for the programs that have moved, and a wheel's list of its copies.
fn describe(
    draft: &mut Draft,
    top: &Name,
    relocated: &Relocated,
) -> Result<Vec<FileChange>, Obstacle> {
    let noted = |path: &Name, note| FileChange {
        path: path.clone(),
        notes: vec![note],
        ..FileChange::default()
    };
    let (mut written, mut copies) = (Vec::new(), Vec::new());
    for (old, new) in relocated.places.iter().filter(|(old, new)| old != new) {
        let place = new.relative_to(top);
        if old.is_under(top) {
            draft.write(old, scripts::starter(&place));
            written.push(noted(old, ChangeNote::StartsMovedProgram(place)));
        } else if draft
            .files()
            .get(new)
            .is_some_and(|plan| plan.origin.path == *old)
        {
            copies.extend(relocated.hashes.of_content(old).map(|sha256| sbom::Copied {
                source: old.clone(),
                sha256,
                place,
            }));
        }
    }
    if !copies.is_empty()
        && let Some(metadata) = wheel::own_metadata_folder(draft.target(), top)
    {
        let (path, text) = sbom::with_copies(draft.target(), &metadata, &copies);
        make_folder(draft, &path.parent())?;
        draft.write(&path, text);
        written.push(noted(&path, ChangeNote::ListsCopies));
    }
    Ok(written)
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
    let Repair { diff, report, .. } = repair;
    let paths = (diff.changes.iter_mut().map(|change| &mut change.path))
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
