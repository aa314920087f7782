//! `why` and `tree`: one file's load, and its diagnosis.

use std::path::Path;

use super::entry_point::on_images_path;
use super::instead::with_suggestion;
use super::offer::offer;
use super::session::Session;
use super::{Error, Options, unchecked};
use crate::diagnose::audit::{self, Inventory};
use crate::diagnose::{self, Simulation};
use crate::loader::Subject;
use crate::model::*;
use crate::package;
use crate::repair::{Watch, manual};

pub struct Examination {
    pub graph: Graph,
    pub report: Report,
}

pub fn why(file: &Path, options: &Options) -> Result<Examination, Error> {
    diagnose(&mut Session::for_diagnosis(options)?, file, options)
}

fn diagnose(session: &mut Session, file: &Path, options: &Options) -> Result<Examination, Error> {
    let on_path = on_images_path(session, file);
    let file = on_path.as_deref().unwrap_or(file);
    let subject = session
        .loadable(file)
        .map_err(|error| with_suggestion(session, file, error))?;
    let mut examination = examine(session, &subject);
    add_unchecked(session, options, &subject, &mut examination.report);
    if offer(file, options, &mut examination.report).has_manual_steps {
        withdraw_harmful(session, &subject, &mut examination.report);
    } else {
        advise(session, &subject, &mut examination.report);
    }
    Ok(examination)
}

/// Like [`why`], with each import of one symbol.
pub fn why_symbol(
    file: &Path,
    symbol: &Name,
    options: &Options,
) -> Result<(Examination, Vec<Binding>), Error> {
    let mut session = Session::for_diagnosis(options)?;
    let examination = diagnose(&mut session, file, options)?;
    let bindings = super::users::bindings(&session, &examination.graph, symbol)?;
    Ok((examination, bindings))
}

/// What `options.host` gets when it opens `name`. The edge for that is the last that `dlopen` adds.
pub fn why_dlopen(name: &Name, options: &Options) -> Result<(Examination, usize), Error> {
    let mut session = Session::for_diagnosis(options)?;
    let given = session
        .process
        .host
        .take()
        .expect("the option requires a host");
    let host = session
        .machine
        .subject(&package::python::real_interpreter(&session.machine, &given));
    let host = host.map_err(|why| Error::new(super::Problem::Unread(given.clone(), why)))?;
    session.process.preload.push(name.clone());
    let mut examination = examine(&session, &host);
    let Examination { graph, report } = &mut examination;
    let Some(edge) = graph
        .edges
        .iter()
        .rposition(|edge| edge.purpose == Purpose::Open)
    else {
        return super::Problem::OpensNothing(given).fail();
    };
    report.assumptions.push(Assumption::Host(given, None));
    let without_host = Options {
        host: None,
        ..options.clone()
    };
    add_unchecked(&session, &without_host, &host, report);
    let opened = graph.edges[edge]
        .resolved
        .and_then(|node| session.machine.target.local_path(&graph.nodes[node].path));
    if let Some(file) = opened {
        offer(&file, options, report);
    }
    Ok((examination, edge))
}

/// Like [`why`], but `fix` is not rehearsed. The changes by hand are worked out only `with_advice`.
pub fn tree(file: &Path, options: &Options, with_advice: bool) -> Result<Examination, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let subject = session.loadable(on_images_path(&session, file).as_deref().unwrap_or(file))?;
    let mut examination = examine(&session, &subject);
    add_unchecked(&session, options, &subject, &mut examination.report);
    if with_advice {
        advise(&mut session, &subject, &mut examination.report);
    }
    Ok(examination)
}

pub(super) fn add_unchecked(
    session: &Session,
    options: &Options,
    subject: &Subject,
    report: &mut Report,
) {
    report.add(unchecked::findings(
        session,
        options,
        std::slice::from_ref(subject),
        Question::Loads,
    ));
}

/// Loads a file in the process that would load it.
pub(super) fn examine(session: &Session, subject: &Subject) -> Examination {
    let machine = &session.machine;
    let is_executable = subject.binary.kind() == Kind::Executable;
    let needs_host = !is_executable && session.process.host.is_none();
    let (inferred, hint) = needs_host
        .then(|| package::infer_host(machine, subject))
        .flatten()
        .unzip();
    let process = Process {
        host: inferred.or(session.process.host.clone()),
        ..session.process.clone()
    };
    let process = package::launchers::launched(machine, subject, process);
    let graph = subject.load(machine, &process);
    let mut report = diagnose::report(Simulation::new(machine, &process, &session.scope, &graph));

    let system = system_assumption(&graph);
    let host = process
        .host
        .map_or(Assumption::UnknownHost, |host| Assumption::Host(host, hint));
    let outside = machine
        .target
        .is_outside_root(&subject.file.path)
        .then_some(Assumption::OutsideRoot);
    report.assumptions.splice(
        0..0,
        [system, (!is_executable).then_some(host), outside]
            .into_iter()
            .flatten(),
    );
    Examination { graph, report }
}

pub(super) fn system_assumption(graph: &Graph) -> Option<Assumption> {
    let Context {
        arch,
        runtime,
        version,
        platform,
        ..
    } = graph.context;
    (version != Version::default()).then_some(Assumption::System {
        arch,
        runtime,
        version,
        platform,
    })
}

/// Gives a report on one file the steps that repair it by hand.
pub(super) fn advise(session: &mut Session, subject: &Subject, report: &mut Report) {
    withdraw_harmful(session, subject, report);
    if manual::is_wanted(&report.findings) {
        let process = Process {
            check_symbols: true,
            ..session.process.clone()
        };
        let loads = audit::loads(
            &session.machine,
            &process,
            &Inventory::of_one(subject.clone()),
        );
        manual::advise(
            &mut session.machine,
            &session.scope,
            &process,
            &loads,
            &mut report.findings,
        );
    }
}

fn withdraw_harmful(session: &mut Session, subject: &Subject, report: &mut Report) {
    let inventory = Inventory::of_one(subject.clone());
    let watch = Watch::in_place(&session.process, &inventory);
    manual::withdraw_harmful(&mut session.machine, &watch, &mut report.findings);
}
