//! The plan of `bundle`: outside libraries are copied in, and every path is rewritten so that the tree can be moved.
//!
//! `resolve` works out what is needed, `place` copies it, and `rewrite` edits each binary for its new neighbours.

mod place;
mod resolve;
mod rewrite;

use resolve::Needs;
use rewrite::Rewriter;

use super::relocate::{Move, relocate};
use super::seal::{self, Seals};
use super::{Consent, Diff, Draft, Repair, Watch, plan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Destination, Inventory};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{Package, sealable};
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
    /// The time to give the entries of an archive that change.
    pub epoch: Option<i64>,
}

/// Only Mach-O files are bundled.
pub fn can_bundle(file: &Subject) -> bool {
    file.binary.format() == Format::MachO
}

/// An error is a reason why the job cannot be done at all. What is wrong with its binaries is in the report.
pub fn bundle(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    job: &Job,
) -> Result<Repair, Obstacle> {
    let top = job.package.top();
    let mut draft = Draft::new(machine);
    let failures = make_self_contained(&mut draft, scope, process, job)?;
    let mut seals = Seals::default();
    let report = if failures.is_empty() {
        seals = seal(&mut draft, process, job);
        prove(&draft, scope, process, job)
    } else {
        Report::of(failures)
    };
    if report.verdict == Verdict::Fails || !report.is_complete() {
        return Ok(Repair::without_plan(report));
    }
    let mut diff = Diff::of(&draft, seals);
    let copy = job
        .output
        .as_ref()
        .filter(|_| job.archive.is_none())
        .map(|to| (top, to));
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
        diff.dropped_signatures =
            plan::renew_records(&mut draft).map_err(|error| Obstacle::Io(error.to_string()))?;
    }
    let mut plan = match draft.finish(&Watch {
        copy,
        ..Watch::in_place(process, job.inventory)
    }) {
        Ok(plan) => plan,
        Err(harm) => {
            return Ok(Repair::without_plan(Report::of(vec![Finding::error(
                Issue::NothingChanged(harm),
                top,
            )])));
        }
    };
    if let Some(archive) = &job.archive {
        let packed = plan.packed(archive, job.output.as_ref().unwrap_or(top), job.epoch);
        (plan, diff.dropped_signatures) =
            packed.map_err(|error| Obstacle::Io(error.to_string()))?;
    }
    let mut repair = Repair {
        plan: Some(plan),
        diff,
        cured: Vec::new(),
        report,
    };
    if let Some(output) = &job.output {
        move_paths(&mut repair, top, output);
    }
    Ok(repair)
}

/// Plans the copies and the edits. Returns the findings that stand in the way.
fn make_self_contained(
    draft: &mut Draft,
    scope: &Scope,
    process: &Process,
    job: &Job,
) -> Result<Vec<Finding>, Obstacle> {
    let (machine, top) = (draft.machine(), job.package.top());
    let links: Vec<(Name, Name)> = job
        .inventory
        .loose_links
        .iter()
        .filter(|(link, _)| !scope.excludes(link))
        .cloned()
        .collect();
    let linked = links
        .iter()
        .filter(|(_, end)| !end.is_under(top))
        .filter_map(|(_, end)| machine.subject(end).ok());
    let binaries = job
        .inventory
        .binaries
        .iter()
        .cloned()
        .chain(linked)
        .filter(can_bundle)
        .collect();
    let loads = audit::loads(
        machine,
        process,
        &Inventory::of(binaries, Default::default()),
    );
    let needs = resolve::needs(machine, scope, loads);
    if !needs.failures.is_empty() {
        return Ok(needs.failures);
    }
    let libraries = library_folder(draft, &job.package, &needs)?;
    let places = place::copy_in(draft, &job.package, &libraries, &needs, &links)?;
    for (link, end) in &links {
        let end = places.get(end).unwrap_or(end);
        if end != link {
            draft.link(link, end.relative_to(&link.parent()));
        }
    }
    let mut failures = Vec::new();
    for (old, member) in &needs.members {
        let new = &places[old];
        // A library that an earlier run copied is rewritten as the member of the tree that it now is.
        if new == old || !needs.members.contains_key(new) {
            let rewriter = Rewriter {
                top,
                libraries: &libraries,
                places: &places,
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
    Ok(failures)
}

fn library_folder(draft: &Draft, package: &Package, needs: &Needs) -> Result<Name, Obstacle> {
    let top = package.top();
    let folder = package.library_folder(draft.target(), needs.members.keys());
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
    let clients = needs.members.iter().filter(|(_, member)| {
        member
            .renames
            .values()
            .any(|library| !library.is_under(top))
    });
    match clients
        .filter_map(|(path, _)| Package::around(path))
        .find(|inner| inner.top().parent().is_under(top))
    {
        Some(inner) => Err(Obstacle::NestedPackage(inner.top().clone())),
        None => Ok(folder),
    }
}

/// An app is always sealed. Elsewhere, only the seals that the plan breaks are renewed.
fn seal(draft: &mut Draft, process: &Process, job: &Job) -> Seals {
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
    seal::seal_all(
        draft,
        &homes,
        &consent,
        &Watch::in_place(process, job.inventory),
    )
}

/// The audit of the result on a clean machine.
fn prove(draft: &Draft, scope: &Scope, process: &Process, job: &Job) -> Report {
    let top = job.package.top();
    // Other files are not bundled, but they are judged, unless the survey found them to be merely carried along.
    let surveyed: foldhash::HashSet<&Name> = job
        .inventory
        .binaries
        .iter()
        .map(|file| &file.file.path)
        .collect();
    let mut binaries = audit::binaries_in(draft.machine(), top);
    binaries.retain(|file| can_bundle(file) || surveyed.contains(&file.file.path));
    let mut inventory = Inventory::of(binaries, Default::default());
    inventory.trees.push(top.clone());
    // What was listed before the copies were planned is out of date.
    let mut scope = Scope::within(scope.trees.clone(), scope.exclude.clone());
    scope.deep = true;
    audit::audit(
        draft.machine(),
        process,
        &scope,
        &inventory,
        Destination::CleanMachine,
    )
    .report
}

/// For a plan that was made in `from`, and is written to `to`.
fn move_paths(repair: &mut Repair, from: &Name, to: &Name) {
    let paths = (repair
        .diff
        .changes
        .iter_mut()
        .map(|change| &mut change.path))
    .chain(repair.diff.unsealed.iter_mut().map(|(bundle, _)| bundle))
    .chain(repair.report.images.iter_mut().map(|image| &mut image.path))
    .chain(
        repair
            .report
            .findings
            .iter_mut()
            .filter_map(|finding| finding.image.as_mut()),
    );
    paths.for_each(|path| *path = path.moved(from, to));
}
