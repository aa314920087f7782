//! `why` and `tree`: simulate the load of one file, the *subject*, and diagnose the result.
//!
//! A load gives a `Graph`, whose nodes are the loaded files and whose edges are the requests for
//! them. The diagnosis gives a `Report` of *findings* (problems), each with advice. A *host* is a
//! program that opens a library with `dlopen`.

use std::path::Path;

use super::entry_point::find_in_image_path;
use super::offer::offer_fix;
use super::session::Session;
use super::suggestion::with_suggestion;
use super::{Answer, Diagnosis, Error, LibraryUses, Options, Problem, unchecked};
use crate::diagnose::audit::{self, Inventory};
use crate::diagnose::{self, Simulation};
use crate::loader::Subject;
use crate::model::*;
use crate::package;
use crate::repair::{Workload, manual};

pub fn why(file: &Path, options: &Options) -> Result<Diagnosis, Error> {
    let (graph, report) = diagnose_file(&mut Session::for_diagnosis(options)?, file, options)?;
    let answer = Answer::Load(graph.context.subject);
    Ok(Diagnosis { report, answer })
}

/// Simulates the load of `file`, and adds advice on how to repair what fails.
pub(super) fn diagnose_file(
    session: &mut Session,
    file: &Path,
    options: &Options,
) -> Result<(Graph, Report), Error> {
    let in_image_path = find_in_image_path(session, file);
    let file = in_image_path.as_deref().unwrap_or(file);
    let subject = session
        .read_loadable(file)
        .map_err(|error| with_suggestion(session, file, error))?;
    let (graph, mut report) = simulate(session, &subject);
    add_unchecked(session, options, &subject, &mut report);
    if offer_fix(file, options, &mut report).has_manual_steps {
        drop_breaking_advice(session, &subject, &mut report);
    } else {
        add_manual_steps(session, &subject, &mut report);
    }
    Ok((graph, report))
}

/// Simulates `dlopen(name)` in the program `host`.
pub fn why_dlopen(host: &Path, name: &Name, options: &Options) -> Result<Diagnosis, Error> {
    let options = &options.with_host(Some(host.into()));
    let mut session = Session::for_diagnosis(options)?;
    // The session has resolved the path. A macOS Python stub is followed to its interpreter.
    let given = session.process.host.take().expect("it was set above");
    let real = package::python::real_interpreter(&session.machine, &given);
    let host = session.machine.subject(&real);
    let host = host.map_err(|why| Problem::CannotRead(given.clone(), why))?;
    // The host is loaded as the subject, and opens `name` after any other `--preload`.
    session.process.preload.push(name.clone());
    let (graph, mut report) = simulate(&session, &host);
    let is_dlopen = |edge: &Edge| edge.purpose == Purpose::Open;
    let Some(edge) = graph.edges.iter().rposition(is_dlopen) else {
        return Problem::HostCannotDlopen(given).fail();
    };
    report.assumptions.push(Assumption::Host(given, None));
    add_unchecked(&session, &options.with_host(None), &host, &mut report);
    if let Some(node) = graph.edges[edge].resolved
        && let Some(file) = session.machine.target.local_path(&graph.nodes[node].path)
    {
        offer_fix(&file, options, &mut report);
    }
    let (subject, edges) = (name.clone(), vec![edge]);
    let uses = LibraryUses { graph, edges };
    let answer = Answer::Library { subject, uses };
    Ok(Diagnosis { report, answer })
}

/// Like [`why`], but keeps the graph and skips the dry run of `fix`. The manual repair steps take
/// extra simulations, so they are added only if `with_advice` is set.
pub fn tree(file: &Path, options: &Options, with_advice: bool) -> Result<Diagnosis, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let in_image_path = find_in_image_path(&session, file);
    let subject = session.read_loadable(in_image_path.as_deref().unwrap_or(file))?;
    let (graph, mut report) = simulate(&session, &subject);
    add_unchecked(&session, options, &subject, &mut report);
    if with_advice {
        add_manual_steps(&mut session, &subject, &mut report);
    }
    let answer = Answer::Tree(graph);
    Ok(Diagnosis { report, answer })
}

/// Adds findings for files that could not be read and for options that had no effect.
pub(super) fn add_unchecked(
    session: &Session,
    options: &Options,
    subject: &Subject,
    report: &mut Report,
) {
    let files = std::slice::from_ref(subject);
    let findings = unchecked::findings(session, options, files, Question::Loads);
    report.add(findings);
}

/// Simulates the load of `subject`. A library or plug-in is loaded into the `--host` program or,
/// without that option, into the program that its location suggests.
pub(super) fn simulate(session: &Session, subject: &Subject) -> (Graph, Report) {
    let machine = &session.machine;
    let is_executable = subject.binary.kind() == Kind::Executable;
    let mut process = session.process.clone();
    let mut host_hint = None;
    if !is_executable
        && process.host.is_none()
        && let Some((host, hint)) = package::infer_host(machine, subject)
    {
        process.host = Some(host);
        host_hint = Some(hint);
    }
    // A launcher, such as PyInstaller's, changes the process before it loads libraries.
    let process = package::launchers::launched(machine, subject, process);
    let graph = subject.load(machine, &process);
    let mut report = diagnose::report(Simulation::new(machine, &process, &session.scope, &graph));

    let mut assumptions = Vec::from_iter(system_assumption(&graph));
    if !is_executable {
        assumptions.push(match process.host {
            Some(host) => Assumption::Host(host, host_hint),
            None => Assumption::UnknownHost,
        });
    }
    if machine.target.is_outside_root(&subject.file.path) {
        assumptions.push(Assumption::OutsideRoot);
    }
    report.assumptions.splice(0..0, assumptions);
    (graph, report)
}

/// The architecture and OS version that were simulated. `None` if the version is unknown.
pub(super) fn system_assumption(graph: &Graph) -> Option<Assumption> {
    let context = &graph.context;
    (context.version != Version::default()).then_some(Assumption::System {
        arch: context.arch,
        runtime: context.runtime,
        version: context.version,
        platform: context.platform,
    })
}

/// Adds the `install_name_tool` or `patchelf` commands that repair the findings by hand.
pub(super) fn add_manual_steps(session: &mut Session, subject: &Subject, report: &mut Report) {
    drop_breaking_advice(session, subject, report);
    if !manual::is_wanted(&report.findings) {
        return;
    }
    let (machine, process, scope) = session.parts();
    let mut process = process.clone();
    process.check_symbols = true;
    let loads = audit::loads(machine, &process, &Inventory::of_one(subject.clone()));
    manual::advise(machine, scope, &process, &loads, &mut report.findings);
}

/// Removes advice that, when simulated, breaks something that loads today.
fn drop_breaking_advice(session: &mut Session, subject: &Subject, report: &mut Report) {
    let inventory = Inventory::of_one(subject.clone());
    let workload = Workload::in_place(&session.process, &inventory);
    manual::drop_breaking_commands(&mut session.machine, &workload, &mut report.findings);
}
