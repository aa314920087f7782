//! Puts a change to a BUILD file first in the advice for a file that Bazel has built or is using.
//!
//! Which change depends on where the *client*, the file that needs the library, comes from:
//!
//! - An import, such as a `cc_import`, becomes a `dyldoc_cc_import` that is given the library.
//! - A target of the C++ rules needs the library as a dependency. If it has it already, the
//!   library's install name or soname is to blame, or else the target's rpath.
//! - Anything else gets a `dyldoc_fixed_copy`.
//!
//! Labels come from paths: see `package::bazel`.

use super::Simulation;
use crate::loader::{Machine, Subject};
use crate::model::BazelChange::*;
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;
use crate::package::{bazel, owner_of};
use crate::vfs::Case;

/// Where a file comes from. Each variant holds the label of its target.
enum Source {
    Import(Name),
    CcRules(Name),
    Other(Name),
}

pub fn advise(sim: Simulation, findings: &mut [Finding]) {
    if findings.is_empty() || (sim.scope.bazel_rule.is_none() && subject_in_output(sim).is_none()) {
        return;
    }
    for finding in findings {
        if let Some(advice) = advice_for(sim, finding) {
            if let RepairImportName { file, .. } | UseFileName(file) = &advice.change {
                blame_name(sim, finding, file);
            }
            lead_with(finding, advice);
        }
    }
}

/// Explains that the library's own name is at fault, and offers to change it in a source file.
fn blame_name(sim: Simulation, finding: &mut Finding, file: &Name) {
    if let Some(cause) = finding.causes.first_mut() {
        let (code, file, format) = (cause.code(), file.clone(), sim.graph.context.format);
        *cause = Cause::MisnamedInBazel { code, file, format };
    }
    if let Some(library) = finding.library.as_ref().and_then(|path| sim.file(path))
        && !bazel::is_output(&library.path)
        && owner_of(sim.target(), &library.path).is_none()
        && let Some(local) = sim.local_path(&library.path)
    {
        let name = sim.loader.rpath_name_for(file);
        finding
            .advice
            .push(Advice::SetLibraryName { file: local, name });
    }
}

/// The advice replaces any that is about builds in general.
fn lead_with(finding: &mut Finding, advice: BazelAdvice) {
    let is_replaced = |old: &Advice| matches!(old, Advice::Build(_) | Advice::LinkStatically);
    finding.advice.retain(|old| !is_replaced(old));
    finding.advice.insert(0, Advice::Bazel(advice));
}

/// The subject's path in Bazel's output: its real path or, for a source file, the one it was given.
fn subject_in_output<'a>(sim: Simulation<'a>) -> Option<&'a Name> {
    let subject = &sim.graph.context.subject;
    let node = sim.graph.node_at(subject);
    let given = node.map(|node| &sim.graph.edge_to(node).dependency.name);
    [subject]
        .into_iter()
        .chain(given)
        .find(|it| bazel::is_output(it))
}

fn advice_for(sim: Simulation, finding: &Finding) -> Option<BazelAdvice> {
    let client = sim.graph.node_at(finding.image.as_ref()?)?;
    let source = source_of(sim, client)?;
    if finding.advice.contains(&Advice::LinkStatically) {
        let Source::CcRules(target) = source else {
            return None;
        };
        return Some(LinkStatically(Some(target)).into());
    }
    if !is_about_finding_library(finding) {
        // Both rules repair whatever `fix` can.
        return match source {
            Source::Import(import) if finding.has_remedy() => Some(RepairImport(import).into()),
            Source::Other(target) if finding.has_remedy() => Some(FixedCopy(target).into()),
            _ => None,
        };
    }
    let link = solib_link(sim, client, finding);
    let change = match source {
        Source::Import(import) if bazel::is_copy_made_by(&import, sim.path(client)) => {
            AddToLibraries(import)
        }
        Source::Import(import) => RepairImport(import),
        Source::CcRules(target) => change_for_cc_target(sim, client, finding, target, &link),
        Source::Other(target) if bazel::is_copy_made_by(&target, sim.path(client)) => {
            AddToLibraries(target)
        }
        Source::Other(target) => FixedCopy(target),
    };
    Some(BazelAdvice {
        provider: link.as_ref().and_then(bazel::label_in),
        ..about_library(change, finding)
    })
}

fn about_library(change: BazelChange, finding: &Finding) -> BazelAdvice {
    BazelAdvice {
        library: finding.dependency.as_ref().map(Name::leaf),
        may_exclude: finding.question == Question::Portable,
        ..change.into()
    }
}

/// Whether the right file for a library is out of the loader's reach, or would be on another
/// machine. No rule helps if only an unsuitable file was found.
fn is_about_finding_library(finding: &Finding) -> bool {
    use Code::*;
    let is_about_paths = |cause: &Cause| {
        let code = cause.code();
        matches!(
            code,
            NoRpath | RpathMisses | OriginInRpath | StalePath | RelativePath
        ) || matches!(
            code,
            LostSymlink | NotInstalled | NotPortable | EnvIgnored | FallbackRemoved
        )
    };
    matches!(
        finding.code(),
        LibraryNotLoaded | NotPortable | NeedsPreload
    ) && finding.severity() != Severity::Note
        && finding.dependency.is_some()
        && finding.causes.first().is_none_or(is_about_paths)
        && !matches!(finding.issue, Issue::InterpreterMissing { .. })
}

/// `None` for a file that is not Bazel's, such as a system library.
fn source_of(sim: Simulation, node: NodeId) -> Option<Source> {
    let (path, edge) = (sim.path(node), sim.graph.edge_to(node));
    let opened = edge.winner().map_or(path, |attempt| &attempt.path);
    if let Some(import) = bazel::label_in(opened).or_else(|| bazel::label_in(path)) {
        return Some(Source::Import(import));
    }
    let is_subject = *path == sim.graph.context.subject;
    match &sim.scope.bazel_rule {
        Some(rule) if rule.kind == RuleKind::Cc && is_subject => {
            Some(Source::CcRules(rule.label.clone()))
        }
        Some(rule) if rule.kind == RuleKind::Other => Some(Source::Other(rule.label.clone())),
        _ if is_linked_by_cc_rules(sim, node) => {
            bazel::label_in_workspace(sim.target(), path).map(Source::CcRules)
        }
        // A copy of the subject can take along the libraries that it loads.
        _ if is_subject || !sim.loader.is_system(path) => {
            let label = bazel::label_in_workspace(sim.target(), subject_in_output(sim)?)?;
            Some(Source::Other(label))
        }
        _ => None,
    }
}

/// Whether a file reaches a `_solib*` directory by a name or an rpath, or would with the right
/// token. A copy that some other rule has put elsewhere does not.
fn is_linked_by_cc_rules(sim: Simulation, node: NodeId) -> bool {
    let file = &sim.graph.nodes[node];
    let names = file.image.iter().flat_map(|image| image.dependency_names());
    let mut paths = file.rpaths().iter().chain(names);
    paths.any(|path| {
        let corrected = sim.loader.correct_origin_token(path).map(|(_, it)| it);
        bazel::solib_dir(path).is_some()
            && sim
                .expand_absolute(node, corrected.as_ref().unwrap_or(path))
                .is_some_and(|it| sim.target().lookup(&it, Case::Exact).is_ok())
    })
}

/// The symlink in a `_solib*` directory to the library that was found, if there is one.
fn solib_link(sim: Simulation, client: NodeId, finding: &Finding) -> Option<Name> {
    let mut usable = finding.found.iter();
    let found = &usable
        .find(|it| matches!(it.status, FoundStatus::Usable(..)))?
        .path;
    if bazel::solib_dir(found).is_some() {
        return Some(found.clone());
    }
    let library = sim.file(found)?.id;
    let dirs = sim.loader.rpath_dirs(sim.graph, sim.process, client);
    let links = dirs.into_iter().map(|dir| dir.join(found.leaf()));
    links
        .filter(|link| bazel::solib_dir(link).is_some())
        .find(|link| sim.file(link).is_some_and(|file| file.id == library))
}

fn change_for_cc_target(
    sim: Simulation,
    client: NodeId,
    finding: &Finding,
    target: Name,
    link: &Option<Name>,
) -> BazelChange {
    let Some(link) = link else {
        return DependOnImport(Some(target));
    };
    let file = link.leaf();
    if finding.dependency != Some(sim.loader.rpath_name_for(&file)) {
        return match bazel::label_in(link) {
            Some(import) => RepairImportName { import, file },
            None => UseFileName(file),
        };
    }
    let (dir, mut rpaths) = (link.parent(), sim.graph.nodes[client].rpaths().iter());
    let Some(rpath) = rpaths.find(|rpath| bazel::solib_dir(rpath) == bazel::solib_dir(&dir)) else {
        return DependOnImport(Some(target));
    };
    match sim.loader.correct_origin_token(rpath) {
        Some((_, rpath)) => AddRpath { target, rpath },
        // The rpath was right where the file was linked, so some other rule has copied it.
        None => FixedCopy(target),
    }
}

/// For the action of one of dyldoc's rules, which lacks the libraries that `findings` are about.
pub fn advise_on_libraries(rule: &BazelRule, findings: &mut [Finding]) {
    for finding in findings.iter_mut() {
        if is_about_finding_library(finding) {
            let advice = about_library(AddToLibraries(rule.label.clone()), finding);
            lead_with(finding, advice);
        }
    }
    drop_commands(findings);
}

/// Removes what cannot be followed inside an action: its files are gone when it ends, and its
/// command line is not the user's.
pub fn drop_commands(findings: &mut [Finding]) {
    use Advice::*;
    for finding in findings {
        finding.notes.retain(|note| *note != Note::HostCouldSupply);
        finding.advice.retain(|advice| {
            !advice.is_search()
                && !matches!(
                    advice,
                    ByHand(_) | TryFix | ChooseAmong(_) | PassHostOrPreload
                )
                && !matches!(advice, Bundle | MakeRelative | RemoveRpaths | CopyIntoDir)
        });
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
            && let Some(name) = &library.binary.images[0].install_name
            && !is_reachable(&library, name)
        {
            let import = bazel::label_in(path).unwrap_or_else(|| rule.label.clone());
            let finding = Finding::new(Question::Portable, Issue::ImportMisnamed, path);
            let advice = RepairImportName {
                import,
                file: path.leaf(),
            };
            findings.push(
                finding
                    .with_dependency(name)
                    .with_advice(Advice::Bazel(advice.into())),
            );
        }
    }
    findings
}

/// For an error in a log. `finding` comes from its text alone.
pub fn advise_from_log(error: &LoggedError, finding: &mut Finding) {
    let named = [&error.image, &error.opened, &error.program]
        .into_iter()
        .flatten();
    let output = named.clone().find(|path| bazel::is_output(path));
    let mut tried = error.tried.iter().map(|attempt| &attempt.path);
    let is_from_bazel = output.is_some() || tried.any(bazel::is_output);
    let target = output.and_then(bazel::label_of);
    if is_from_bazel && finding.advice.contains(&Advice::LinkStatically) {
        lead_with(finding, LinkStatically(target).into());
    } else if is_from_bazel && error.kind == LogKind::Library && !error.is_opened_directly() {
        let change = match error.image.as_ref().and_then(bazel::label_in) {
            Some(import) => RepairImport(import),
            None => DependOnImport(target),
        };
        if is_about_finding_library(finding) {
            lead_with(finding, about_library(change, finding));
        }
    }
    name_genrule(error, finding);
}

/// If a genrule's tool printed `error`, advises wrapping that genrule.
pub fn name_genrule(error: &LoggedError, finding: &mut Finding) {
    let Some(genrule) = &error.genrule else {
        return;
    };
    if error.kind != LogKind::Library || !is_about_finding_library(finding) {
        return;
    }
    let known = finding.advice.iter().find_map(|advice| match advice {
        Advice::Bazel(advice) => advice.provider.clone(),
        _ => None,
    });
    let mut labels = error
        .tried
        .iter()
        .filter_map(|it| bazel::label_in(&it.path));
    let library = finding.dependency.clone().unwrap_or_default();
    let advice = BazelAdvice {
        provider: known.or_else(|| labels.find(|it| bazel::is_named_after(it, &library))),
        ..about_library(WrapGenrule(genrule.clone()), finding)
    };
    lead_with(finding, advice);
}
