//! Advice and checks for the actions and tests of dyldoc's own Bazel rules.

use super::links::has_install_name;
use super::{about_library, is_about_finding_library, is_about_symbols, lead_with};
use crate::diagnose::env_vars::{self, Trial};
use crate::diagnose::{Scope, Simulation};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{LibraryName, bazel};

/// For a rule whose `libraries` attribute lacks the libraries that `findings` are about.
pub fn advise_on_libraries(rule: &BazelRule, findings: &mut [Finding]) {
    for finding in findings.iter_mut() {
        // Here the system's copy is too old, and the file's own was not declared.
        let is_outdated = is_about_symbols(finding)
            && finding
                .advice
                .iter()
                .any(|it| matches!(it, Advice::Bazel(_)));
        // A genrule that has the library fails for some other reason, which adding it would not fix.
        let is_declared = rule.kind == RuleKind::Genrule && finding.library.is_some();
        let is_missing = is_about_finding_library(finding) || finding.has_cause(Code::HostUnknown);
        if !is_declared && (is_outdated || is_missing) {
            let change = BazelChange::AddToLibraries(rule.label.clone());
            lead_with(finding, about_library(change, finding));
        }
    }
    drop_commands(findings);
}

/// Removes what cannot be followed from a build log: the action's files are gone when it ends, and
/// its command line and environment are not the user's.
pub fn drop_commands(findings: &mut [Finding]) {
    use Advice::*;
    for finding in findings {
        finding.notes.retain(|note| *note != Note::HostCouldSupply);
        finding.advice.retain(|advice| match advice {
            ByHand(_)
            | AddRpathToOwnCopy(_)
            | RenameShadowingLibrary(_)
            | SetLibraryName { .. } => false,
            TryFix | Bundle | MakeRelative | RemoveRpaths | CopyIntoDir => false,
            ReplaceWithVersion { .. }
            | ChooseAmong(_)
            | PassHost
            | PassHostOrPreload
            | SetEnvVar { .. }
            | LoadFirst(_) => false,
            _ => !advice.is_search(),
        });
    }
}

/// Makes it an error that a lazily bound function is missing because of a BUILD file. Elsewhere
/// that is a warning, since a Mac program may check the OS version before it makes the call.
pub fn require_symbols_of_imports(findings: &mut [Finding]) {
    for finding in findings {
        if finding.code() == Code::SymbolNotFound
            && matches!(finding.advice[..], [Advice::Bazel(_), ..])
        {
            finding.question = Question::Portable;
        }
    }
}

/// Reports each of the libraries that clients link, at `imports`, if they would not find it. They
/// record its install name or soname, and Bazel leads them only to the names of the imports' files.
pub fn check_imports(machine: &Machine, imports: &[Name], rule: &BazelRule) -> Vec<Finding> {
    let is_reachable = |library: &Subject, name: &Name| {
        let mut paths = imports.iter();
        paths.any(|path| library.loader().rpath_name_for(&path.leaf()) == *name)
    };
    let mut findings = Vec::new();
    for path in imports {
        if let Ok(library) = machine.subject(path)
            && let Some(name) = library.install_name()
            && !is_reachable(&library, name)
        {
            let change = BazelChange::RepairImportName {
                import: bazel::label_in(path).unwrap_or_else(|| rule.label.clone()),
                file: path.leaf(),
            };
            let finding = Finding::new(Question::Portable, Issue::ImportMisnamed, path);
            findings.push(
                finding
                    .with_dependency(name)
                    .with_advice(Advice::Bazel(change.into())),
            );
        }
    }
    findings
}

/// Changes `process` so that `tool` does not get a library from the system if the `--search`
/// directories have it too. Returns the environment variable that this sets, if any.
///
/// No variable leads to a library whose file is not named as its soname. The system's file is then
/// treated as missing, so that `run` goes on to make a symlink to the declared one.
pub fn prefer_declared_libraries(
    machine: &Machine,
    process: &mut Process,
    scope: &Scope,
    tool: &Subject,
) -> Option<(&'static str, Name)> {
    let quick = &process.without_symbols();
    let graph = tool.load(machine, quick);
    let sim = Simulation::new(machine, quick, scope, &graph);
    let (mut declared, mut hidden) = (Vec::new(), Vec::new());
    for edge in &graph.edges {
        let name = &edge.dependency.name;
        if let Some(loaded) = edge.library().map(|id| sim.path(id))
            && sim.loader.is_system(loaded)
            && let Some(tail) = sim.loader.rpath_relative_path(name)
        {
            let mut paths = scope.search.iter().map(|dir| dir.join(tail));
            if let Some(path) = paths.find(|path| sim.file(path).is_some()) {
                declared.push(path);
            } else if !sim.loader.is_part_of_runtime(name) && is_declared_as_soname(sim, name) {
                hidden.push(loaded.clone());
            }
        }
    }
    // Another C library works only with its own loader.
    if declared
        .iter()
        .any(|it| sim.loader.is_part_of_runtime(&it.leaf()))
    {
        return None;
    }
    process.without_files.append(&mut hidden);
    let (name, value) = env_vars::add_dirs(sim, &declared, 1, |_| Trial::Works)?;
    *process = process.with_variable(name, Some(value.clone()));
    Some((name, value))
}

/// Whether a library in the `--search` directories has this soname or install name.
fn is_declared_as_soname(sim: Simulation, name: &Name) -> bool {
    let stem = LibraryName::parse(&name.leaf()).stem;
    let files = sim
        .scope
        .search
        .iter()
        .flat_map(|dir| sim.target().paths_in(dir));
    let mut similar = files.filter(|path| LibraryName::parse(&path.leaf()).stem == stem);
    similar.any(|path| has_install_name(sim, &path, name))
}
