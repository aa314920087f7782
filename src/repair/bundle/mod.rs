//! The plan of `bundle`: outside libraries are copied in, and every path is rewritten so that the tree can be moved.
//!
//! `resolve` works out what is needed, `place` copies it, and `rewrite` edits each binary for its new neighbours. `proof`
//! judges the result, and `tag` says which systems it is for.

mod identity;
mod place;
mod proof;
mod resolve;
mod rewrite;
mod tag;

use std::collections::{BTreeMap, BTreeSet};

use resolve::Needs;
use rewrite::Rewriter;

use super::relocate::{Move, relocate};
use super::seal::{self, Seals};
use super::{Consent, Diff, Draft, Repair, Watch, plan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Inventory, Progress};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::wheel::{self, sbom, scripts};
use crate::package::{Package, Promise, Supplier, sealable};
use crate::target::Entry;

/// What is bundled, and where the result goes.
pub struct Job<'a> {
    /// `scope.trees` must be just its top.
    pub package: Package,
    /// The file that it is mounted from, if it is packed.
    pub archive: Option<FileRef>,
    pub inventory: &'a Inventory,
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
    /// The libraries that it still needs from outside, besides the C library.
    pub left_out: BTreeSet<(Supplier, Name)>,
    /// What the old tag promised, and the new one does not.
    pub dropped_archs: Vec<Arch>,
}

impl Bundled {
    fn refused(report: Report) -> Self {
        Self {
            repair: Repair::without_plan(report),
            output: None,
            left_out: BTreeSet::new(),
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
    let own = tag::meant_files(machine, job);
    let mut draft = Draft::new(machine);
    let needs = resolve(draft.machine(), scope, process, job, &own);
    if !needs.failures.is_empty() {
        return Ok(Bundled::refused(Report::of(needs.failures)));
    }
    let places = copy_in(&mut draft, scope, job, &needs)?;
    let failures = places.rewrite_members(&mut draft, job, &needs);
    if !failures.is_empty() {
        return Ok(Bundled::refused(Report::of(failures)));
    }
    let written = places.describe(&mut draft, job)?;
    // A program that has made way for a script is judged by the proof, in its new place.
    let staying = job
        .inventory
        .binaries
        .iter()
        .filter(|file| !draft.is_written(&file.file.path));
    let mut watched = Inventory::of(staying.cloned().collect(), job.inventory.named.clone());
    watched.trees.clone_from(&job.inventory.trees);
    let watch = Watch::in_place(process, &watched);
    let seals = seal(&mut draft, job, &watch);

    let result = proof::binaries(&draft, top, &own);
    let mut report = proof::prove(draft.machine(), scope, process, job, &result);
    let tagged = tag::settle(&mut draft, process, job, &result, &mut report)?;
    report.verdict = Verdict::of(&report.findings);
    if report.verdict == Verdict::Fails || !report.is_complete() {
        return Ok(Bundled::refused(report));
    }
    let mut diff = Diff::of(&draft, seals);
    diff.changes.extend(written);
    let mut repair = finish(draft, job, tagged.output.as_ref(), &watch, diff, report)?;
    if let Some(output) = tagged.output.as_ref().filter(|_| repair.plan.is_some()) {
        move_paths(&mut repair, top, output);
    }
    Ok(Bundled {
        repair,
        output: tagged.output,
        left_out: needs.left_out,
        dropped_archs: tagged.dropped_archs,
    })
}

fn loose_links<'j>(scope: &Scope, job: &'j Job) -> Vec<&'j (Name, Name)> {
    job.inventory
        .loose_links
        .iter()
        .filter(|(link, _)| !scope.excludes(link))
        .collect()
}

fn resolve(
    machine: &Machine,
    scope: &Scope,
    process: &Process,
    job: &Job,
    own: &[Subject],
) -> Needs {
    let outside = loose_links(scope, job)
        .into_iter()
        .filter(|(_, end)| !end.is_under(job.package.top()));
    let binaries = own
        .iter()
        .cloned()
        .chain(outside.filter_map(|(_, end)| machine.subject(end).ok()));
    let loads = audit::loads(
        machine,
        process,
        &Inventory::of(binaries.collect(), Default::default()),
    );
    resolve::needs(machine, scope, &job.package, loads)
}

/// Where everything is to lie.
struct Places {
    /// The folder that copies go to.
    libraries: Name,
    /// Every member's new path, by its old one.
    by_old_path: BTreeMap<Name, Name>,
    hashes: identity::Hashes,
}

fn copy_in(draft: &mut Draft, scope: &Scope, job: &Job, needs: &Needs) -> Result<Places, Obstacle> {
    let links = loose_links(scope, job);
    let libraries = library_folder(draft, &job.package, needs)?;
    let hashes = identity::Hashes::of(draft.machine(), &job.package, needs)?;
    let by_old_path = place::copy_in(draft, &job.package, &libraries, needs, &hashes, &links)?;
    for (link, end) in links {
        let end = by_old_path.get(end).unwrap_or(end);
        if end != link {
            draft.link(link, end.relative_to(&link.parent()));
        }
    }
    Ok(Places {
        libraries,
        by_old_path,
        hashes,
    })
}

impl Places {
    /// Returns the findings that stand in the way.
    fn rewrite_members(&self, draft: &mut Draft, job: &Job, needs: &Needs) -> Vec<Finding> {
        let mut failures = Vec::new();
        for (old, member) in &needs.members {
            let new = &self.by_old_path[old];
            // A library that the tree has already is rewritten as the member that it is.
            if new == old || !needs.members.contains_key(new) {
                let rewriter = Rewriter {
                    package: &job.package,
                    libraries: &self.libraries,
                    places: &self.by_old_path,
                    old,
                    new,
                    member,
                };
                failures.extend(
                    rewriter
                        .rewrite(draft)
                        .map(|issue| Finding::error(issue, old)),
                );
            }
        }
        failures
    }

    /// Plans the scripts for the programs that have moved, and a wheel's list of its copies.
    fn describe(&self, draft: &mut Draft, job: &Job) -> Result<Vec<FileChange>, Obstacle> {
        let top = job.package.top();
        let noted = |path: &Name, note| FileChange {
            path: path.clone(),
            notes: vec![note],
            ..FileChange::default()
        };
        let (mut written, mut copies) = (Vec::new(), Vec::new());
        for (old, new) in self.by_old_path.iter().filter(|(old, new)| old != new) {
            let place = new.relative_to(top);
            if old.is_under(top) {
                draft.write(old, scripts::starter(&place));
                written.push(noted(old, ChangeNote::StartsMovedProgram(place)));
            } else if draft
                .files()
                .get(new)
                .is_some_and(|plan| plan.origin.path == *old)
            {
                copies.extend(self.hashes.of_content(old).map(|sha256| sbom::Copied {
                    source: old.clone(),
                    sha256,
                    place,
                }));
            }
        }
        if let Some(metadata) =
            wheel::own_metadata_folder(draft.target(), top).filter(|_| !copies.is_empty())
        {
            let (path, text) = sbom::with_copies(draft.target(), &metadata, &copies);
            make_folder(draft, &path.parent())?;
            draft.write(&path, text);
            written.push(noted(&path, ChangeNote::ListsCopies));
        }
        Ok(written)
    }
}

fn make_folder(draft: &mut Draft, folder: &Name) -> Result<(), Obstacle> {
    draft.folder(folder);
    match draft.target().entry(folder) {
        Ok(Entry::Folder) => Ok(()),
        _ => Err(Obstacle::NotAFolder(folder.clone())),
    }
}

fn library_folder(draft: &Draft, package: &Package, needs: &Needs) -> Result<Name, Obstacle> {
    let top = package.top();
    let is_macho = |path: &Name| {
        draft
            .machine()
            .subject(path)
            .is_ok_and(|file| file.binary.format() == Format::MachO)
    };
    let format = if needs.members.keys().any(is_macho) {
        Format::MachO
    } else {
        Format::Elf
    };
    let folder = package.library_folder(draft.target(), format, needs.members.keys());
    let clients = needs.members.iter().filter(|(_, member)| {
        member
            .renames
            .values()
            .any(|library| !library.is_under(top))
    });
    if !folder.is_under(top) {
        return Err(Obstacle::LibraryFolderOutside(folder));
    }
    if draft
        .target()
        .entry(&folder)
        .is_ok_and(|entry| entry != Entry::Folder)
    {
        return Err(Obstacle::LibraryFolderTaken(folder));
    }
    match clients
        .filter_map(|(path, _)| Package::around(path))
        .find(|inner| inner.top().parent().is_under(top))
    {
        Some(inner) => Err(Obstacle::NestedPackage(inner.top().clone())),
        None => Ok(folder),
    }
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
        replace_certificate: true,
        edit_managed: true,
        seal_any_resources: true,
        ..Consent::default()
    };
    // A bundle around the original does not change when a copy or an archive is written.
    homes.retain(|home| home.is_under(top) || job.output.is_none() && job.archive.is_none());
    seal::seal_all(draft, &homes, &consent, watch)
}

/// Gives the proved draft its place and form, unless the guard objects.
fn finish(
    mut draft: Draft,
    job: &Job,
    output: Option<&Name>,
    watch: &Watch,
    mut diff: Diff,
    report: Report,
) -> Result<Repair, Obstacle> {
    let top = job.package.top();
    let unwritable = |error: std::io::Error| Obstacle::Io(error.to_string());
    let copy = output.filter(|_| job.archive.is_none()).map(|to| (top, to));
    if let Some((from, to)) = copy {
        // The tree is self-contained by now, so a plain copy of it works anywhere.
        relocate(
            &mut draft,
            &Scope::default(),
            &mut [],
            &Move {
                from,
                to,
                is_temporary: false,
            },
        )?;
    }
    if job.archive.is_none() {
        diff.dropped_signatures = plan::renew_records(&mut draft).map_err(unwritable)?;
    }
    let mut plan = match draft.finish(&Watch { copy, ..*watch }) {
        Ok(plan) => plan,
        Err(harm) => {
            return Ok(Repair::without_plan(Report::of(vec![Finding::error(
                Issue::NothingChanged(harm),
                top,
            )])));
        }
    };
    if let Some(archive) = &job.archive {
        let packed = plan.packed(archive, output.unwrap_or(top), job.epoch, job.progress);
        (plan, diff.dropped_signatures) = packed.map_err(unwritable)?;
    }
    Ok(Repair {
        plan: Some(plan),
        diff,
        cured: Vec::new(),
        report,
    })
}

/// For a plan that was made in `from`, and is written to `to`.
fn move_paths(repair: &mut Repair, from: &Name, to: &Name) {
    let Repair { diff, report, .. } = repair;
    let paths = (diff.changes.iter_mut().map(|change| &mut change.path))
        .chain(diff.unsealed.iter_mut().map(|(bundle, _)| bundle))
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
