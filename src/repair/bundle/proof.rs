//! Where `bundle` asks more of its result than `check --portable` does, and where less.

use crate::loader::Machine;
use crate::model::*;
use crate::package::{Package, Supplier};

/// The verdict is left for the caller to draw.
pub fn weigh(machine: &Machine, process: &Process, package: &Package, report: &mut Report) {
    report.findings.retain_mut(|finding| {
        if is_about_this_machine(machine, process, package, finding) {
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
}

/// Whether a finding only says that this machine lacks something which the user's machine has to supply anyway.
fn is_about_this_machine(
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
