//! `why --import`: checks the binaries that importing a Python module would load.
//!
//! Python is not run. The imports are followed in the source to the *extension modules* (shared
//! libraries), whose load into the interpreter is then simulated. A *finding* is a reported
//! problem.

use std::collections::BTreeMap;

use super::offer::offer_fix;
use super::session::Session;
use super::why::{add_unchecked, system_assumption};
use super::{Answer, Diagnosis, Error, Options, Problem};
use crate::diagnose::imports;
use crate::loader::Machine;
use crate::model::*;
use crate::package::python::{self, Environment, Imported};

/// The limit on extension modules for which `fix` is dry-run, because each dry run is slow.
const MAX_DRY_RUNS: usize = 4;

pub fn why_import(module: &str, options: &Options) -> Result<Diagnosis, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let python = match options.python.as_ref().or(options.host.as_ref()) {
        // A path with a directory names a file. A bare name is searched for.
        Some(path) if path.components().count() > 1 => session.target_path(path)?,
        name => {
            let (target, name) = (&session.machine.target, name.map(Name::from_os));
            let found = python::find_interpreter(target, &session.process, name.as_ref());
            found.ok_or(Problem::NoPython)?
        }
    };
    Ok(Diagnosis {
        report: diagnose_import(&session, module, &python, options)?,
        answer: Answer::Load(module.into()),
    })
}

/// Simulates `import module` in the interpreter `python`, a path on the simulated machine.
pub(super) fn diagnose_import(
    session: &Session,
    module: &str,
    python: &Name,
    options: &Options,
) -> Result<Report, Error> {
    let (machine, process, scope) = (&session.machine, &session.process, &session.scope);
    let target = &machine.target;
    let python = python::resolve_pyenv_shim(target, process, python).unwrap_or(python.clone());
    // The host is the executable that opens the extension modules.
    let host = machine.subject(&python::real_interpreter(machine, &python));
    let host = host.map_err(|why| Problem::CannotRead(python.clone(), why))?;
    if host.binary.kind() != Kind::Executable {
        return Problem::HostNotExecutable(python, host.binary.kind()).fail();
    }
    let environment = Environment::of(target, process, &python);
    let imported = environment
        .as_ref()
        .and_then(|found| follow_import(machine, found, module));
    let (Some(environment), Some(imported)) = (environment, imported) else {
        let module = module.into();
        return Problem::NoSuchModule { module, python }.fail();
    };

    let (graph, mut report, extensions) =
        imports::report(machine, process, scope, &host, &environment, &imported);
    let imported_by = Assumption::ImportedBy(environment.python.clone());
    let assumptions = system_assumption(&graph).into_iter().chain([imported_by]);
    report.assumptions.splice(0..0, assumptions);
    add_unchecked(session, &options.with_host(None), &host, &mut report);
    let options = options.with_host(target.local_path(&host.path));
    offer_fixes(session, &options, &mut report.findings, extensions);
    Ok(report)
}

/// Finds what importing `name` loads. `name` is tried as a module first, then as a distribution.
fn follow_import(machine: &Machine, environment: &Environment, name: &str) -> Option<Imported> {
    let is_dotted_name = !name.contains('/') && !name.split('.').any(str::is_empty);
    if is_dotted_name
        && let Some(imported) = Imported::simulate(machine, environment, &[name.into()])
    {
        return Some(imported);
    }
    let modules = environment.modules_of_distribution(&machine.target, name);
    if modules.is_empty() {
        return None;
    }
    Imported::simulate(machine, environment, &modules)
}

/// Suggests `dyldoc fix MODULE` for the findings that it would repair. `extensions[i]` is the
/// extension module whose load produced `findings[i]`.
fn offer_fixes(
    session: &Session,
    options: &Options,
    findings: &mut [Finding],
    extensions: Vec<Option<Name>>,
) {
    let mut by_extension: BTreeMap<Name, Vec<usize>> = BTreeMap::new();
    for (index, extension) in extensions.into_iter().enumerate() {
        if let Some(extension) = extension
            && findings[index].has_remedy()
        {
            by_extension.entry(extension).or_default().push(index);
        }
    }
    for (extension, indices) in by_extension.into_iter().take(MAX_DRY_RUNS) {
        let Some(file) = session.machine.target.local_path(&extension) else {
            continue;
        };
        let mut report = Report::default();
        for &index in &indices {
            let mut finding = findings[index].clone();
            // `fix` loads the module alone, so it sees a plain missing library. Use that issue for
            // the comparison, and restore the original below.
            if matches!(finding.issue, Issue::NeedsPreload { .. }) {
                finding.issue = Issue::NotLoaded(Purpose::Link);
            }
            report.findings.push(finding);
        }
        offer_fix(&file, options, &mut report);
        for (index, finding) in indices.into_iter().zip(report.findings) {
            let issue = findings[index].issue.clone();
            findings[index] = Finding { issue, ..finding };
        }
    }
}
