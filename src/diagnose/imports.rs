//! `why --import`: a Python package's binaries, loaded into its interpreter in the order of its imports.

use std::collections::BTreeSet;

use foldhash::HashSet;
use rayon::prelude::*;

use super::{Scope, Simulation, Surroundings, audit, ctypes};
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package;
use crate::package::python::{self, Environment, Imported, Module};

/// The report, and for each of its findings the file whose opening led to it.
pub fn report(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    environment: &Environment,
    imported: &Imported,
) -> (Graph, Report, Vec<Option<Name>>) {
    let (mut preloaded, mut others) = openings(machine, python, environment, imported);
    let modules = imported.possible.iter().chain(&imported.optional);
    preloaded.extend((modules.filter(|path| imported.opening.may_share_symbols_of(path))).cloned());
    let judge = |opened: &[Name], question| {
        let process = Process {
            preload: [&process.preload, opened].concat(),
            ..process.clone()
        };
        let graph = python.load(machine, &process);
        let sim = Simulation::new(machine, &process, scope, &graph);
        let mut report = super::report(sim.asking(question, imported));
        report
            .findings
            .retain(|finding| finding.severity() != Severity::Note);
        (graph, report)
    };
    let fails = |path: &Name| {
        judge(std::slice::from_ref(path), Question::Loads)
            .1
            .verdict()
            == Verdict::Fails
    };
    // The sources only mention these. One that fails may never be opened, or its failure may be caught.
    others.extend(preloaded.extract_if(.., |path| fails(path)));
    let own = directories(imported)
        .into_iter()
        .map(|(directory, _)| directory);
    let reached = imported.reached.iter();
    let installed =
        reached.flat_map(|top| [vec![top.clone()], imported.distributions.beside(top)].concat());
    for directory in own.chain(installed).collect::<BTreeSet<_>>() {
        others.extend(audit::damaged_in(machine, &directory));
        // A distribution's top-level extension, such as cffi's backend, is often imported in a function.
        let module = environment.as_extension(directory.clone());
        if matches!(module, Some(Module::Extension(_)))
            && !imported.reaches(&directory)
            && fails(&directory)
        {
            others.push(directory.clone());
        }
        others.extend(
            imported
                .lost
                .iter()
                .filter(|path| path.is_under(&directory))
                .cloned(),
        );
    }
    let mut doubts = Vec::new();
    for seeker in &imported.opening.seekers {
        match ctypes::sought(machine, process, scope, python, seeker) {
            Ok(libraries) => others.extend(libraries),
            Err(doubt) => doubts.push((&seeker.source, doubt)),
        }
    }
    if imported.has_unseen_imports {
        // One that is cut short kills the process, whether or not its import is optional.
        let is_cut_short =
            |path: &&Name| matches!(machine.subject(path), Err(Unreadable::Truncated(_)));
        let all: Vec<&Name> = imported.distributions.binaries().collect();
        others.par_extend(all.into_par_iter().filter(is_cut_short).cloned());
    }
    let mut opened = [preloaded, imported.required.clone()].concat();
    let (mut graph, mut report) = judge(&opened, Question::Loads);
    others.retain(|path| !imported.reaches(path));
    for (files, question, note) in [
        (
            [imported.possible.clone(), others].concat(),
            Question::PossibleImport,
            Note::MayBeNeededByImport,
        ),
        (
            imported.optional.clone(),
            Question::OptionalImport,
            Note::NotNeededByImport,
        ),
    ] {
        if files.is_empty() {
            continue;
        }
        opened.extend(files);
        let (
            whole,
            Report {
                mut findings,
                images,
                ..
            },
        ) = judge(&opened, question);
        let known: HashSet<FindingKey> = report.findings.iter().map(Finding::key).collect();
        findings.retain(|finding| {
            !known.contains(&finding.key()) && !is_left_to_opener(environment, &whole, finding)
        });
        for finding in &mut findings {
            finding.notes.insert(0, note.clone());
        }
        report.add(findings);
        (graph, report.images) = (whole, images);
    }
    for (source, doubt) in doubts {
        match doubt {
            ctypes::Doubt::Absent(library) => {
                let is_about_it = |one: &Finding| one.dependency.as_ref() == Some(&library);
                if report.findings.iter().any(is_about_it) {
                    continue;
                }
                let (_, opening) = judge(std::slice::from_ref(&library), Question::PossibleImport);
                let known: HashSet<FindingKey> = report.findings.iter().map(Finding::key).collect();
                let findings = opening
                    .findings
                    .into_iter()
                    .filter(|one| !known.contains(&one.key()));
                report.add(findings.map(|mut finding| {
                    if is_about_it(&finding) {
                        finding.image = Some(source.clone());
                        finding.notes.push(Note::SoughtByCode(source.clone()));
                    }
                    finding
                }));
            }
            ctypes::Doubt::Unnamed => {
                let finding = Finding::new(Question::Loads, Issue::OpensUnnamedLibrary, source);
                report.add([finding.advising(Advice::NameOpenedLibrary)]);
            }
        }
    }
    for (modules, question) in [
        (&imported.required, Question::Loads),
        (&imported.possible, Question::PossibleImport),
    ] {
        report.add(modules.iter().filter_map(|path| {
            let issue = Issue::IsOtherModule(python::true_name(machine, path)?);
            Some(Finding::new(question, issue, path).advising(Advice::InstallForThisPython))
        }));
    }
    for (module, importer) in &imported.absent {
        let issue = Issue::NotInstalledForImport(module.clone());
        report
            .add([Finding::new(Question::Loads, issue, importer)
                .advising(Advice::InstallRequirements)]);
    }
    if imported.is_cut_short {
        report.add([
            Finding::new(Question::Loads, Issue::ImportsCutShort, &imported.tops[0])
                .advising(Advice::TryImport),
        ]);
    }
    for (path, tag) in &imported.for_other_python {
        let cause = AbiMismatch::OtherPython {
            built_for: tag.clone(),
            interpreter: environment.tag().unwrap_or_default(),
        };
        let finding = Finding::new(Question::Loads, Issue::ForOtherPython, path);
        report.add([finding
            .because(Cause::AbiMismatch(cause))
            .advising(Advice::InstallForThisPython)]);
    }
    for finding in &mut report.findings {
        if (finding.dependency.as_ref()).is_some_and(|path| imported.lost.contains(path)) {
            finding.advice = vec![Advice::InstallForThisPython];
        }
    }
    let roots = report
        .findings
        .iter()
        .map(|finding| opened_for(&graph, finding))
        .collect();
    (graph, report, roots)
}

/// The packages whose binaries may be opened without an `import`, and whether each is one that was asked about. With
/// each come the other directories of its distribution.
fn directories(imported: &Imported) -> Vec<(Name, bool)> {
    let others = imported
        .opening
        .packages()
        .filter(|other| !imported.tops.contains(other));
    let mut all = Vec::new();
    for package in imported.tops.iter().chain(others) {
        let mut beside = imported.distributions.beside(package);
        beside.retain(|other| !imported.tops.contains(other));
        all.push((package.clone(), imported.tops.contains(package)));
        all.extend(beside.into_iter().map(|path| (path, false)));
    }
    all.sort();
    all.dedup();
    all
}

/// The package's binaries that nothing in it links or imports: those that its code may preload, and the others.
fn openings(
    machine: &Machine,
    python: &Subject,
    environment: &Environment,
    imported: &Imported,
) -> (Vec<Name>, Vec<Name>) {
    let mut own: Vec<Subject> = Vec::new();
    for (directory, is_asked_for) in directories(imported) {
        // Of another package, only the libraries count, which its code may open.
        let files = audit::binaries_in(machine, &directory).into_iter();
        own.extend(files.filter(|file| is_asked_for || file.path.leaf().starts_with(b"lib")));
    }
    // Many packages carry a build for each platform.
    own.retain(|file| {
        let (theirs, image) = (&python.binary, &file.binary.images[0]);
        let is_for_platform = file.binary.format() == theirs.format()
            && file.binary.archs().iter().any(|arch| {
                theirs
                    .archs()
                    .iter()
                    .any(|own| own.family() == arch.family())
            })
            && loader::runtime_of(image).is_none_or(|runtime| runtime == python.loader().runtime());
        is_for_platform
            || !audit::is_labeled_build(file)
                && (file.binary.format() == theirs.format()
                    || python::is_named_as_module(&file.path))
    });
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
            && !imported.reaches(&file.path)
    });
    // What a package opens with ctypes in order to preload, it opens before its extensions.
    (own.into_iter().map(|file| file.path))
        .partition(|path| path.leaf().starts_with(b"lib") && imported.opening.may_preload(path))
}

/// A plug-in may take its symbols from whatever opens it, so only a module's are judged.
fn is_left_to_opener(environment: &Environment, graph: &Graph, finding: &Finding) -> bool {
    let is_module =
        |path: Name| !path.leaf().starts_with(b"lib") && environment.as_extension(path).is_some();
    finding.code() == Code::SymbolNotFound
        && finding.dependency.is_none()
        && !opened_for(graph, finding).is_some_and(is_module)
}

/// A library that is installed, and that the package's own code knows by name, is most likely opened by that code.
impl Surroundings for Imported {
    fn preloaded(&self, _: Simulation, edge: &Edge, failure: &Finding) -> Option<(Issue, Name)> {
        let library = failure.library.clone()?;
        if package::is_loaded_before_its_clients(&edge.dependency.name) {
            return Some((Issue::PreloadedByLauncher, library));
        }
        let is_opened_first = edge.purpose == Purpose::Link
            && edge.met_no_file()
            && self.opening.may_preload(&library)
            && !failure.has_cause(Code::LostSymlink);
        is_opened_first.then_some((Issue::NeedsPreload { is_by_code: true }, library))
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
