//! Implements `why --import`: loads a Python package's binaries into its interpreter, in the order
//! in which its imports would.
//!
//! The input is an [`Imported`], for which `package::python` has read the sources and sorted the
//! extension modules by how certain their import is. They are loaded in three rounds, each on top
//! of the previous one:
//!
//! 1. The required modules, after the libraries that the package's code preloads.
//! 2. The modules that are imported conditionally, and the other binaries that the code may open.
//! 3. The optional modules, whose failure the code catches.
//!
//! A finding belongs to the first round in which it appears, whose `Question` sets its severity.
//!
//! A *distribution* is what pip installs as a unit. It may have several top-level directories, such
//! as `numpy` and `numpy.libs`. `Imported::tops` are the top-level modules that the user asked
//! about, `reached` are all that get imported, and `lost` are installed binaries that are gone.

use std::collections::BTreeSet;

use foldhash::HashSet;
use rayon::prelude::*;

use super::{Scope, Simulation, Surroundings, audit, ctypes};
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package;
use crate::package::python::{self, Environment, Imported, Module};

/// Returns the last load, the report, and for each finding the opened file that led to it.
pub fn report(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    python: &Subject,
    environment: &Environment,
    imported: &Imported,
) -> (Graph, Report, Vec<Option<Name>>) {
    let check = ImportCheck {
        machine,
        process,
        scope,
        python,
        environment,
        imported,
    };
    let mut binaries = check.unimported_binaries();
    let mut unresolved_opens = Vec::new();
    for caller in &imported.ctypes_usage.ctypes_callers {
        match ctypes::opened_libraries(&check, caller) {
            Ok(libraries) => binaries.later.extend(libraries),
            Err(why) => unresolved_opens.push((&caller.source, why)),
        }
    }
    binaries.later.extend(check.truncated_binaries());
    binaries.later.retain(|path| !imported.reaches(path));

    let (graph, mut report) = check.load_in_rounds(binaries);
    for (source, why) in unresolved_opens {
        check.add_ctypes_findings(&mut report, source, why);
    }
    check.add_installation_findings(&mut report);
    let findings = report.findings.iter();
    let opened = findings.map(|it| dlopened_file(&graph, it)).collect();
    (graph, report, opened)
}

/// The binaries to load besides the extension modules that `import` statements reach.
struct Unimported {
    /// The libraries that the code may open with ctypes before it imports its modules.
    preloaded: Vec<Name>,
    /// The files for the second round.
    later: Vec<Name>,
}

pub(super) struct ImportCheck<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub scope: &'a Scope,
    /// The interpreter.
    pub python: &'a Subject,
    environment: &'a Environment,
    imported: &'a Imported,
}

impl ImportCheck<'_> {
    /// Simulates the interpreter opening these files in order. The report leaves out notes.
    fn load(&self, opened: &[Name], question: Question) -> (Graph, Report) {
        let process = Process {
            preload: [&self.process.preload, opened].concat(),
            ..self.process.clone()
        };
        let graph = self.python.load(self.machine, &process);
        let sim = Simulation::new(self.machine, &process, self.scope, &graph);
        let mut report = super::report(sim.with_surroundings(question, self.imported));
        report.findings.retain(|it| it.severity() != Severity::Note);
        (graph, report)
    }

    fn fails_alone(&self, path: &Name) -> bool {
        let (_, report) = self.load(std::slice::from_ref(path), Question::Loads);
        report.verdict() == Verdict::Fails
    }

    /// Runs the three rounds. Returns the last load, and the findings of all.
    fn load_in_rounds(&self, unimported: Unimported) -> (Graph, Report) {
        use Question::{Loads, OptionalImport, PossibleImport};
        let mut opened = [unimported.preloaded, self.imported.required.clone()].concat();
        let (mut graph, mut report) = self.load(&opened, Loads);
        let possible = [self.imported.possible.clone(), unimported.later].concat();
        let optional = self.imported.optional.clone();
        for (files, question, note) in [
            (possible, PossibleImport, Note::MayBeNeededByImport),
            (optional, OptionalImport, Note::NotNeededByImport),
        ] {
            if files.is_empty() {
                continue;
            }
            opened.extend(files);
            let round;
            (graph, round) = self.load(&opened, question);
            let mut findings = new_findings(&report, round.findings);
            findings.retain(|finding| !may_come_from_opener(self.environment, &graph, finding));
            for finding in &mut findings {
                finding.notes.insert(0, note.clone());
            }
            report.add(findings);
            report.images = round.images;
        }
        (graph, report)
    }

    /// If the sources do not show every import, any binary might be imported. A truncated one
    /// crashes the process even inside `try`.
    fn truncated_binaries(&self) -> Vec<Name> {
        if !self.imported.has_unseen_imports {
            return Vec::new();
        }
        let all = Vec::from_iter(self.imported.distributions.binaries()).into_par_iter();
        all.filter(|path| matches!(self.machine.subject(path), Err(Unreadable::Truncated(_))))
            .cloned()
            .collect()
    }

    /// Returns the damaged and deleted binaries of the distributions that the import reaches, and
    /// their top-level extension modules that fail to load.
    fn broken_binaries(&self) -> Vec<Name> {
        let imported = self.imported;
        let mut paths = package_dirs(imported);
        for top in &imported.reached {
            paths.insert(top.clone());
            paths.extend(imported.distributions.beside(top));
        }
        let mut broken = Vec::new();
        for path in paths {
            broken.extend(audit::damaged_in(self.machine, &path));
            // A top-level extension module, such as cffi's backend, is often imported lazily.
            if let Some(Module::Extension(_)) = self.environment.as_extension(path.clone())
                && !imported.reaches(&path)
                && self.fails_alone(&path)
            {
                broken.push(path.clone());
            }
            let deleted = imported.lost.iter().filter(|lost| lost.is_under(&path));
            broken.extend(deleted.cloned());
        }
        broken
    }

    /// Reports a library that the Python file `source` opens, and that is absent or unknown.
    fn add_ctypes_findings(&self, report: &mut Report, source: &Name, why: ctypes::Unresolved) {
        let ctypes::Unresolved::Absent(library) = why else {
            let finding = Finding::new(Question::Loads, Issue::OpensUnnamedLibrary, source);
            report.add([finding.with_advice(Advice::PassOpenedLibrary)]);
            return;
        };
        let is_about_library = |finding: &Finding| finding.dependency.as_ref() == Some(&library);
        if report.findings.iter().any(is_about_library) {
            return;
        }
        // Load it to learn why it is not found, and attribute that to the Python file.
        let (_, attempt) = self.load(std::slice::from_ref(&library), Question::PossibleImport);
        let mut findings = new_findings(report, attempt.findings);
        for finding in findings.iter_mut().filter(|it| is_about_library(it)) {
            finding.image = Some(source.clone());
            finding.notes.push(Note::OpenedByPythonCode(source.clone()));
        }
        report.add(findings);
    }

    /// Reports the problems that stop Python before it calls the loader, such as a module that is
    /// not installed or is built for another interpreter.
    fn add_installation_findings(&self, report: &mut Report) {
        let imported = self.imported;
        for (modules, question) in [
            (&imported.required, Question::Loads),
            (&imported.possible, Question::PossibleImport),
        ] {
            // A module without the `PyInit_` function for its file name cannot be imported.
            report.add(modules.iter().filter_map(|path| {
                let issue = Issue::IsOtherModule(python::entry_point_name(self.machine, path)?);
                Some(Finding::new(question, issue, path).with_advice(Advice::InstallForThisPython))
            }));
        }
        for (module, importer) in &imported.absent {
            let issue = Issue::NotInstalledForImport(module.clone());
            let finding = Finding::new(Question::Loads, issue, importer);
            report.add([finding.with_advice(Advice::InstallRequirements)]);
        }
        if imported.is_cut_short {
            let top = &imported.tops[0];
            let finding = Finding::new(Question::Loads, Issue::ImportLimitReached, top);
            report.add([finding.with_advice(Advice::TryImport)]);
        }
        for (path, tag) in &imported.for_other_python {
            let cause = Cause::AbiMismatch(AbiMismatch::OtherPython {
                built_for: tag.clone(),
                interpreter: self.environment.tag().unwrap_or_default(),
            });
            let finding = Finding::new(Question::Loads, Issue::ForOtherPython, path).because(cause);
            report.add([finding.with_advice(Advice::InstallForThisPython)]);
        }
        // A binary that was installed and then deleted is restored by reinstalling.
        for finding in &mut report.findings {
            if let Some(path) = &finding.dependency
                && imported.lost.contains(path)
            {
                finding.advice = vec![Advice::InstallForThisPython];
            }
        }
    }

    fn unimported_binaries(&self) -> Unimported {
        let (imported, ctypes) = (self.imported, &self.imported.ctypes_usage);
        let unreferenced = self.unreferenced_binaries().into_iter();
        let (mut preloaded, mut later): (Vec<_>, Vec<_>) =
            unreferenced.partition(|path| has_lib_prefix(path) && ctypes.may_preload(path));
        // A module that is opened with `RTLD_GLOBAL` provides symbols to those after it.
        for path in imported.possible.iter().chain(&imported.optional) {
            if ctypes.may_share_symbols_of(path) {
                preloaded.push(path.clone());
            }
        }
        // The sources only mention these files. One that fails may never be opened, or its failure
        // may be caught, so it moves to the second round.
        later.extend(preloaded.extract_if(.., |path| self.fails_alone(path)));
        later.extend(self.broken_binaries());
        Unimported { preloaded, later }
    }

    /// Returns the package's libraries and modules that nothing in it links or imports.
    fn unreferenced_binaries(&self) -> Vec<Name> {
        let mut files: Vec<Subject> = Vec::new();
        for dir in package_dirs(self.imported) {
            // In a package that the user did not name, only the libraries count.
            let is_requested = self.imported.tops.contains(&dir);
            let binaries = audit::binaries_in(self.machine, &dir).into_iter();
            files.extend(binaries.filter(|file| is_requested || has_lib_prefix(&file.path)));
        }
        files.retain(|file| self.is_meant_for_this_platform(file));
        let images = files.iter().map(|file| &file.binary.images[0]);
        let needed = images.flat_map(|image| image.dependency_names());
        let linked: HashSet<Name> = needed.map(Name::leaf).collect();
        files.retain(|file| {
            let mut names = file.install_name().into_iter().chain([&file.path]);
            let module = self.environment.as_extension(file.path.clone());
            let can_be_opened = file.binary.kind() != Kind::Executable
                && !matches!(module, Some(Module::ForOtherPython(..)));
            let is_linked = names.any(|name| linked.contains(&name.leaf()));
            can_be_opened && !is_linked && !self.imported.reaches(&file.path)
        });
        files.into_iter().map(|file| file.path).collect()
    }

    /// False for a package's builds for other platforms. A file that does not match the interpreter
    /// may be a mistake instead, so it is kept if its path names no platform and it has the
    /// interpreter's format or a module's name.
    fn is_meant_for_this_platform(&self, file: &Subject) -> bool {
        let python = self.python;
        let has_format = file.binary.format() == python.binary.format();
        let mut images = file.binary.images.iter();
        let has_arch = images.any(|image| python.binary.has_family_of(image.arch));
        let runtime = loader::runtime_of(&file.binary.images[0]);
        let has_runtime = runtime.is_none_or(|runtime| runtime == python.loader().runtime());
        let may_be_mistake = has_format || python::is_named_as_module(&file.path);
        let matches_python = has_format && has_arch && has_runtime;
        matches_python || (may_be_mistake && !audit::is_labeled_build(file))
    }
}

fn has_lib_prefix(path: &Name) -> bool {
    path.leaf().starts_with(b"lib")
}

/// Returns the `findings` that `report` does not already have.
fn new_findings(report: &Report, mut findings: Vec<Finding>) -> Vec<Finding> {
    let known: HashSet<FindingKey> = report.findings.iter().map(Finding::key).collect();
    findings.retain(|finding| !known.contains(&finding.key()));
    findings
}

/// Returns the packages whose binaries may be opened without an `import`, and the other directories
/// of their distributions.
fn package_dirs(imported: &Imported) -> BTreeSet<Name> {
    let mut dirs = BTreeSet::new();
    for package in imported.tops.iter().chain(imported.ctypes_usage.packages()) {
        dirs.insert(package.clone());
        dirs.extend(imported.distributions.beside(package));
    }
    dirs
}

/// Whether `finding` is about a symbol that a plug-in may get from whatever opens it. Such symbols
/// count as missing only under an extension module, which Python itself opens.
fn may_come_from_opener(environment: &Environment, graph: &Graph, finding: &Finding) -> bool {
    let is_module = |path| !has_lib_prefix(&path) && environment.as_extension(path).is_some();
    finding.code() == Code::SymbolNotFound
        && finding.dependency.is_none()
        && !dlopened_file(graph, finding).is_some_and(is_module)
}

/// An installed library that the package's code names is most likely preloaded by that code.
impl Surroundings for Imported {
    fn loaded_earlier(
        &self,
        _: Simulation,
        edge: &Edge,
        failure: &Finding,
    ) -> Option<(Issue, Name)> {
        let library = failure.library.clone()?;
        if package::is_loaded_before_its_clients(&edge.dependency.name) {
            return Some((Issue::PreloadedByLauncher, library));
        }
        let is_opened_first = edge.purpose == Purpose::Link
            && edge.found_no_file()
            && self.ctypes_usage.may_preload(&library)
            && !failure.has_cause(Code::LostSymlink);
        let is_by_python_code = true;
        is_opened_first.then_some((Issue::NeedsPreload { is_by_python_code }, library))
    }
}

/// Returns the file whose `dlopen` loaded the image that `finding` is about.
fn dlopened_file(graph: &Graph, finding: &Finding) -> Option<Name> {
    let image = graph.node_at(finding.image.as_ref()?)?;
    let mut chain = graph.load_chain(image).into_iter();
    let opened = chain.find(|&id| graph.edge_to(id).purpose == Purpose::Open)?;
    Some(graph.nodes[opened].path.clone())
}
