//! `why --import`: a Python package's binaries, loaded into its interpreter in the order of its imports.

use foldhash::HashSet;

use super::{Scope, Simulation, audit, ctypes};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::python::{Environment, Imported, Module};

/// The report, and for each of its findings the file whose opening led to it.
pub fn report(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    environment: &Environment,
    imported: &Imported,
) -> (Graph, Report, Vec<Option<Name>>) {
    let (mut preloaded, mut optional) = openings(machine, environment, imported);
    let judge = |opened: Vec<Name>| {
        let process = Process {
            preload: [process.preload.clone(), opened].concat(),
            ..process.clone()
        };
        let graph = python.load(machine, &process);
        let report = super::report(Simulation::new(machine, &process, scope, &graph));
        (graph, report)
    };
    // The sources only mention these. One that fails may never be opened, or its failure may be caught.
    let failing = preloaded.extract_if(.., |path| {
        judge(vec![path.clone()]).1.verdict == Verdict::Fails
    });
    optional.extend(failing);
    let required = [preloaded, imported.required.clone()].concat();
    let (mut graph, mut report) = judge(required.clone());
    report
        .findings
        .retain(|finding| finding.severity != Severity::Note);
    if !optional.is_empty() {
        let known: HashSet<FindingKey> = report.findings.iter().map(Finding::key).collect();
        let (whole, with_optional) = judge([required, optional].concat());
        let new = with_optional
            .findings
            .into_iter()
            .filter(|finding| !known.contains(&finding.key()));
        report
            .findings
            .extend(new.filter_map(|finding| as_optional(environment, finding)));
        (graph, report.images) = (whole, with_optional.images);
    }
    report
        .findings
        .iter_mut()
        .for_each(|finding| excuse_preloaded(imported, finding));
    for (source, library) in ctypes::absent_libraries(machine, process, scope, python, imported) {
        let is_about_it = |finding: &Finding| finding.dependency.as_ref() == Some(&library);
        if !report.findings.iter().any(is_about_it) {
            let opening = judge(vec![library.clone()]).1.findings.into_iter();
            report
                .findings
                .extend(opening.filter(is_about_it).map(|finding| Finding {
                    severity: Severity::Warning,
                    image: Some(source.clone()),
                    ..finding.noting(Note::SoughtByCode(source.clone()))
                }));
        }
    }
    for (path, tag) in &imported.for_other_python {
        let cause = AbiMismatch::OtherPython {
            built_for: tag.clone(),
            interpreter: environment.tag().unwrap_or_default(),
        };
        let finding =
            Finding::error(Issue::ForOtherPython, path).because(Cause::AbiMismatch(cause));
        report
            .findings
            .push(finding.advising(Advice::InstallForThisPython));
    }
    report.findings.sort_by_key(|finding| finding.severity);
    report.verdict = Verdict::of(&report.findings);
    let roots = report
        .findings
        .iter()
        .map(|finding| opened_for(&graph, finding))
        .collect();
    (graph, report, roots)
}

/// The package's binaries that nothing in it links or imports: those that its code may preload, and the others.
fn openings(
    machine: &Machine,
    environment: &Environment,
    imported: &Imported,
) -> (Vec<Name>, Vec<Name>) {
    let mut own: Vec<Subject> = imported
        .tops
        .iter()
        .flat_map(|top| audit::binaries_in(machine, top))
        .collect();
    let needs = own
        .iter()
        .flat_map(|file| &file.binary.images[0].dependencies);
    let linked: HashSet<Name> = needs.map(|need| need.name.leaf()).collect();
    own.retain(|file| {
        let is_linked = file
            .install_name()
            .into_iter()
            .chain([&file.path])
            .any(|name| linked.contains(&name.leaf()));
        let is_for_other_python = matches!(
            environment.as_extension(file.path.clone()),
            Some(Module::ForOtherPython(..))
        );
        file.binary.kind() != Kind::Executable
            && !is_linked
            && !is_for_other_python
            && !imported.required.contains(&file.path)
    });
    // What a package opens with ctypes in order to preload, it opens before its extensions.
    (own.into_iter().map(|file| file.path))
        .partition(|path| path.leaf().starts_with(b"lib") && imported.may_preload(path))
}

/// A plug-in may take its symbols from whatever opens it, so only a module's are judged.
fn as_optional(environment: &Environment, mut finding: Finding) -> Option<Finding> {
    let is_module = |path: &Name| {
        !path.leaf().starts_with(b"lib") && environment.as_extension(path.clone()).is_some()
    };
    let is_about_symbols = finding.code() == Code::SymbolNotFound;
    if !finding.is_error() || is_about_symbols && !finding.image.as_ref().is_some_and(is_module) {
        return None;
    }
    finding.severity = Severity::Warning;
    finding.notes.insert(0, Note::NotNeededByImport);
    Some(finding)
}

/// A library that is installed, and that the package's own code knows by name, is most likely opened by that code.
fn excuse_preloaded(imported: &Imported, finding: &mut Finding) {
    let is_preloaded = finding
        .library
        .as_ref()
        .is_some_and(|library| imported.may_preload(library));
    if finding.code() == Code::LibraryNotLoaded && is_preloaded {
        (finding.issue, finding.severity) = (Issue::NeedsPreload, Severity::Warning);
        finding.notes.insert(0, Note::PackageMayPreload);
    }
}

fn opened_for(graph: &Graph, finding: &Finding) -> Option<Name> {
    let node = graph
        .nodes
        .iter()
        .position(|node| Some(&node.path) == finding.image.as_ref())?;
    let mut route = graph.route_to(node).into_iter().map(|id| &graph.nodes[id]);
    route
        .find(|node| graph.edges[node.loaded_by].purpose == Purpose::Open)
        .map(|node| node.path.clone())
}
