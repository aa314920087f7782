//! The audit of the result on a clean machine.

use foldhash::HashSet;

use super::Job;
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Destination, Inventory};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{Package, Supplier};
use crate::repair::Draft;

/// The tree's `own` binaries as the draft has them, and the new ones.
pub fn binaries(draft: &Draft, top: &Name, own: &[Subject]) -> Vec<Subject> {
    let own: HashSet<&Name> = own.iter().map(|file| &file.file.path).collect();
    let paths = own.iter().copied().chain(
        draft
            .files()
            .keys()
            .filter(|path| path.is_under(top) && !own.contains(path)),
    );
    let files = paths.filter_map(|path| draft.machine().subject(path).ok());
    let loadable = files.filter(|file| !matches!(file.binary.kind(), Kind::Other(_)));
    Inventory::of(loadable.collect(), HashSet::default()).binaries
}

/// The verdict is left for the caller to draw.
pub fn prove(
    machine: &Machine,
    scope: &Scope,
    process: &Process,
    job: &Job,
    binaries: &[Subject],
) -> Report {
    let mut inventory = Inventory::of(binaries.to_vec(), Default::default());
    inventory.trees.push(job.package.top().clone());
    // What was listed before the copies were planned is out of date.
    let mut scope = Scope::within(scope.trees.clone(), scope.exclude.clone());
    scope.deep = true;
    let mut report = audit::audit(
        machine,
        process,
        &scope,
        &inventory,
        Destination::CleanMachine,
    )
    .report;
    report.findings.retain_mut(|finding| {
        if is_about_this_machine(machine, process, &job.package, finding) {
            // Its symbols of that version could not be looked up, which the user should know.
            finding.severity = Severity::Warning;
            return finding.code() == Code::VersionNotFound;
        }
        if finding.issue == Issue::NotOnEverySystem {
            finding.severity = Severity::Error;
        }
        true
    });
    report.findings.sort_by_key(|finding| finding.severity);
    report
}

/// Whether a finding only says that this machine lacks something which the user's machine has to supply anyway.
pub fn is_about_this_machine(
    machine: &Machine,
    process: &Process,
    package: &Package,
    finding: &Finding,
) -> bool {
    let Some((name, Ok(client))) = finding
        .dependency
        .as_ref()
        .zip(finding.image.as_ref().map(|path| machine.subject(path)))
    else {
        return false;
    };
    let met_own_file = finding.tried.iter().any(|tried| {
        matches!(tried, Tried::Simulated { path, outcome, .. } if path.is_under(package.top()) && *outcome != Outcome::Absent)
    });
    match (package.supplier_of(client.loader(), name), finding.code()) {
        (Some(_), Code::LibraryNotLoaded | Code::NotPortable) => {
            !met_own_file && !name.contains(&b'/')
        }
        // A wheel may be for newer systems than this one, and its tag then says so.
        (Some(Supplier::System), Code::VersionNotFound) => {
            package.is_wheel() && process.glibc.is_none()
        }
        _ => false,
    }
}
