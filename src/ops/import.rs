//! `why --import`.

use std::collections::BTreeMap;

use super::offer::offer;
use super::session::Session;
use super::why::{Examination, add_unchecked, system_assumption};
use super::{Error, Options, Problem};
use crate::diagnose::imports;
use crate::model::*;
use crate::package::python::{self, Environment, Imported};

/// Each takes a rehearsal of `fix`.
const MAX_REHEARSED: usize = 4;

/// `python` is a path, or a name to look for in `PATH`.
pub fn why_import(
    module: &str,
    python: Option<&std::path::Path>,
    options: &Options,
) -> Result<Examination, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let python = match python {
        Some(path) if path.components().count() > 1 => Some(session.admit(path)?),
        name => python::find_interpreter(
            &session.machine.target,
            &session.process,
            name.map(Name::from_os).as_ref(),
        ),
    };
    examine(
        &session,
        module,
        &python.ok_or_else(|| Error::new(Problem::NoPython))?,
        options,
    )
}

/// `python` is a path on the target.
pub(super) fn examine(
    session: &Session,
    module: &str,
    python: &Name,
    options: &Options,
) -> Result<Examination, Error> {
    let Session {
        machine,
        process,
        scope,
    } = session;
    let target = &machine.target;
    let python = python::behind_shim(target, process, python).unwrap_or(python.clone());
    let host = machine.subject(&python::real_interpreter(machine, &python));
    let host = host.map_err(|why| Error::new(Problem::Unread(python.clone(), why)))?;
    if host.binary.kind() != Kind::Executable {
        return Problem::HostNotExecutable(python, host.binary.kind()).fail();
    }
    let not_found = || {
        Error::new(Problem::NoSuchModule {
            module: module.into(),
            python: python.clone(),
        })
    };
    let environment = Environment::of(target, process, &python).ok_or_else(not_found)?;
    let is_dotted_name = module
        .split('.')
        .all(|part| !part.is_empty() && !part.contains('/'));
    let by_distribution = || {
        let modules = environment.modules_of_distribution(target, module);
        Imported::by(
            machine,
            &environment,
            Some(&modules).filter(|modules| !modules.is_empty())?,
        )
    };
    let imported = is_dotted_name
        .then(|| Imported::by(machine, &environment, &[module.into()]))
        .flatten();
    let imported = imported.or_else(by_distribution).ok_or_else(not_found)?;

    let (graph, mut report, roots) =
        imports::report(machine, process, scope, &host, &environment, &imported);
    let interpreter = Assumption::ImportedBy(environment.python.clone());
    report.assumptions.splice(
        0..0,
        system_assumption(&graph).into_iter().chain([interpreter]),
    );
    let without_host = Options {
        host: None,
        ..options.clone()
    };
    add_unchecked(session, &without_host, &host, &mut report);
    let options = Options {
        host: target.local_path(&host.path),
        ..options.clone()
    };
    offer_repairs(session, &options, &mut report.findings, roots);
    Ok(Examination { graph, report })
}

/// `fix` is rehearsed on the module through which each fault is met.
fn offer_repairs(
    session: &Session,
    options: &Options,
    findings: &mut [Finding],
    roots: Vec<Option<Name>>,
) {
    let mut by_root: BTreeMap<Name, Vec<usize>> = BTreeMap::new();
    for (index, root) in roots
        .into_iter()
        .enumerate()
        .filter(|(index, _)| findings[*index].has_remedy())
    {
        root.into_iter()
            .for_each(|root| by_root.entry(root).or_default().push(index));
    }
    for (root, indices) in by_root.into_iter().take(MAX_REHEARSED) {
        let Some(file) = session.machine.target.local_path(&root) else {
            continue;
        };
        let mut own = Report::of(
            indices
                .iter()
                .map(|&index| findings[index].clone())
                .collect(),
        );
        // `fix` knows the fault as the loader meets it.
        let issues: Vec<Issue> = own
            .findings
            .iter()
            .map(|finding| finding.issue.clone())
            .collect();
        for finding in own
            .findings
            .iter_mut()
            .filter(|finding| matches!(finding.issue, Issue::NeedsPreload { .. }))
        {
            finding.issue = Issue::NotLoaded(Purpose::Link);
        }
        offer(&file, options, &mut own);
        for ((index, finding), issue) in indices.into_iter().zip(own.findings).zip(issues) {
            findings[index] = Finding { issue, ..finding };
        }
    }
}
