//! `why` and `tree`: one file's load, and its diagnosis.

use std::path::Path;

use super::offer::offer;
use super::session::Session;
use super::{Error, Options};
use crate::diagnose::audit::{self, Inventory};
use crate::diagnose::{self, Simulation};
use crate::loader::Subject;
use crate::model::*;
use crate::package;
use crate::repair::manual;

pub struct Examination {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub graph: Graph,
    pub report: Report,
}

pub fn why(file: &Path, options: &Options) -> Result<Examination, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let subject = session.loadable(file)?;
    let mut examination = examine(&session, &subject);
    if !offer(file, options, &mut examination.report).has_manual_steps {
        advise(&mut session, &subject, &mut examination.report);
    }
    Ok(examination)
}

/// Like [`why`], but `fix` is not rehearsed. The changes by hand are worked out only `with_advice`.
#[cfg(feature = "cli")]
pub fn tree(file: &Path, options: &Options, with_advice: bool) -> Result<Examination, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let subject = session.loadable(file)?;
    let mut examination = examine(&session, &subject);
    if with_advice {
        advise(&mut session, &subject, &mut examination.report);
    }
    Ok(examination)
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
    let graph = subject.load(machine, &process);
    let mut report = diagnose::report(Simulation::new(machine, &process, &session.scope, &graph));

    let Context {
        arch,
        runtime,
        version,
        platform,
        ..
    } = graph.context;
    let system = (version != Version::default()).then_some(Assumption::System {
        arch,
        runtime,
        version,
        platform,
    });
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

/// Gives a report on one file the steps that repair it by hand.
pub(super) fn advise(session: &mut Session, subject: &Subject, report: &mut Report) {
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

/// The edges to a library given by its name or path, or failing that by any part of its file name.
#[cfg(feature = "cli")]
pub fn edges_to<'a>(graph: &'a Graph, library: &Name) -> Result<Vec<&'a Edge>, Error> {
    use bstr::ByteSlice;

    let real = library
        .as_path()
        .canonicalize()
        .map_or_else(|_| library.clone(), Name::from_os);
    let part = library.leaf().case_folded();
    let exactly = |name: &Name| name == library || *name == real || name.leaf() == *library;
    let partly = |name: &Name| name.leaf().case_folded().contains_str(&part);
    for is_match in [&exactly as &dyn Fn(&Name) -> bool, &partly] {
        let leads_there = |edge: &&Edge| {
            is_match(&edge.dependency.name)
                || edge
                    .resolved
                    .is_some_and(|node| is_match(&graph.nodes[node].path))
        };
        let edges: Vec<&Edge> = graph.edges.iter().filter(leads_there).collect();
        if !edges.is_empty() {
            return Ok(edges);
        }
    }
    super::Problem::NotNeeded {
        subject: graph.context.subject.leaf(),
        library: library.clone(),
    }
    .fail()
}
