//! `run`: the least change with which a tool starts. The tool's own files are never modified.

use std::hash::BuildHasher;

use super::proof::Snapshot;
use super::{Consent, Draft, Mark, plan, relocate};
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::loader::dyld::{self, Policy};
use crate::model::*;

/// A library that is found may need more, but not for ever.
const MAX_ROUNDS: usize = 256;
/// How many folders around a private copy are mirrored, from its own upwards.
const MIRRORED_LEVELS: usize = 3;

pub enum Way {
    /// Set these on the tool. They may name a folder of links that is planned in the draft.
    Variables(Vec<(&'static str, Name)>),
    /// Start this planned copy instead.
    Copy(Name),
}

/// Whether anything could be wrong. It spares a healthy tool the cost of a diagnosis.
pub fn is_plainly_healthy(graph: &Graph) -> bool {
    let is_stale =
        |image: &Image| image.macho().and_then(|macho| macho.signature.as_ref()).is_some_and(|s| s.fault.is_some());
    graph.edges.iter().all(|edge| !edge.failed() || edge.dependency.linkage.may_be_missing())
        && graph.elf_faults.is_empty()
        && !graph.files().any(|(_, _, image)| is_stale(image))
}

/// `scratch` is a real folder of the target in which anything private may be planned.
pub fn find_way(draft: &mut Draft, scope: &Scope, load: &Load, scratch: &Name) -> Option<Way> {
    let graph = load.run(draft.machine)?;
    let program = draft.machine.subject(&load.path).ok()?.file;
    let before = Snapshot::take(draft.machine, scope, std::slice::from_ref(load));
    let launcher = Launcher { scope, load, graph: &graph, before: &before };
    if let Some(variables) = launcher.gather(draft, None) {
        return Some(Way::Variables(variables));
    }
    // The name must change whenever the content would, since an earlier run's folder is used again.
    let found: Vec<_> =
        before.findings.iter().flat_map(|(_, finding)| &finding.found).map(|found| &found.path).collect();
    let identity = foldhash::quality::FixedState::default().hash_one((&program.path, program.id, found, &scope.search));
    let home = scratch.join(format!("{identity:016x}"));
    // A whole folder would shadow something, so offer the loader one that holds only what it lacks.
    if let Some(variables) = launcher.gather(draft, Some(&home.join("lib"))) {
        return Some(Way::Variables(variables));
    }
    draft.roll_back(Mark::default());
    launcher.copy(draft, &program.path, &home.join("copy")).map(Way::Copy)
}

struct Launcher<'a> {
    scope: &'a Scope,
    load: &'a Load,
    graph: &'a Graph,
    before: &'a Snapshot,
}

impl Launcher<'_> {
    /// Adds the folder of each library that is missing to a variable, until the load works. With `links`, that one
    /// folder is added instead, and gets a link to each.
    fn gather(&self, draft: &mut Draft, links: Option<&Name>) -> Option<Vec<(&'static str, Name)>> {
        let mut variables: Vec<(&'static str, Name)> = Vec::new();
        let mut supplied = foldhash::HashSet::default();
        for _ in 0..MAX_ROUNDS {
            let mut load = self.load.clone();
            load.process.env.extend(variables.iter().map(|(name, value)| (Name::from(*name), value.clone())));
            let state = Snapshot::take(draft.machine, self.scope, &[load]);
            let errors: Vec<&Finding> =
                state.findings.iter().map(|(_, finding)| finding).filter(|finding| finding.is_error()).collect();
            if errors.is_empty() {
                return state.diverted_from(self.before).is_none().then_some(variables);
            }
            let count = supplied.len();
            for finding in errors {
                let library = finding.remedies.first().filter(|remedy| remedy.rivals.is_empty())?.library.as_ref()?;
                let name = finding.dependency.as_ref()?;
                let framework = dyld::framework_tail(name).filter(|_| self.load.format == Format::MachO);
                let tail = framework.clone().unwrap_or_else(|| name.leaf());
                let folder = match links {
                    None => Name::new(library.strip_suffix(&*tail)?.strip_suffix(b"/")?),
                    Some(links) => {
                        draft.folder(&links.join(&tail).parent());
                        draft.link(&links.join(&tail), library.clone());
                        links.clone()
                    }
                };
                supplied.insert(name.clone());
                self.append(&mut variables, framework.is_some(), &folder);
            }
            if supplied.len() == count {
                return None;
            }
        }
        None
    }

    /// dyld searches its fallback variables last, so they shadow nothing. Setting one drops its defaults, though.
    fn append(&self, variables: &mut Vec<(&'static str, Name)>, is_framework: bool, folder: &Name) {
        let (name, defaults) = match (self.load.format, is_framework) {
            (Format::Elf, _) => ("LD_LIBRARY_PATH", ""),
            (Format::MachO, false) => ("DYLD_FALLBACK_LIBRARY_PATH", "/usr/local/lib:/usr/lib"),
            (Format::MachO, true) => ("DYLD_FALLBACK_FRAMEWORK_PATH", "/Library/Frameworks:/System/Library/Frameworks"),
        };
        let policy = Policy(self.graph.context.version);
        let uses_defaults = self
            .graph
            .files()
            .any(|(_, _, image)| image.macho().is_some_and(|macho| policy.has_default_fallbacks(macho)));
        let index = variables.iter().position(|(set, _)| *set == name).unwrap_or_else(|| {
            let inherited = self.load.process.variable(name).cloned();
            variables.push((name, inherited.unwrap_or(if uses_defaults { defaults } else { "" }.into())));
            variables.len() - 1
        });
        let value = &mut variables[index].1;
        if !value.split(|&byte| byte == b':').any(|entry| entry == &**folder) {
            *value = Name::concat(&[value, if value.is_empty() { b"" } else { b":" }, folder]);
        }
    }

    /// The copy sits among links to all that surrounds the original, so it finds its data and runfiles as before.
    fn copy(&self, draft: &mut Draft, program: &Name, home: &Name) -> Option<Name> {
        let mut loads = [self.load.clone()];
        let consent = Consent {
            replace_certificate: true,
            drop_optional_commands: true,
            only_within: Some(program.clone()),
            ..Consent::default()
        };
        let levels: Vec<Name> = program.ancestors().take(MIRRORED_LEVELS).collect();
        let top = levels.last()?;
        let mirror = |path: &Name| home.join(path.relative_to(top));
        let is_moved = plan(draft, self.scope, &consent, &loads).report.verdict != Verdict::Fails
            && relocate(draft, self.scope, &mut loads, program, &mirror(program), true).is_ok();
        for folder in levels.iter().filter(|folder| is_moved && !crate::diagnose::layout::is_common_ground(folder)) {
            for (name, _) in draft.machine.target.list(folder).unwrap_or_default() {
                let neighbour = folder.join(name);
                if !program.is_under(&neighbour) {
                    draft.link(&mirror(&neighbour), neighbour);
                }
            }
        }
        let state = Snapshot::take(draft.machine, self.scope, &loads);
        if !is_moved || state.findings.iter().any(|(_, finding)| finding.is_error()) {
            draft.roll_back(Mark::default());
            return None;
        }
        Some(mirror(program))
    }
}
