//! Warns when the loader finds one library before another that its client probably meant.
//!
//! This happens when an environment variable overrides the client's own paths, or when two of its
//! rpaths lead to different files with the same name.

use super::ResolvedLink;
use crate::diagnose::Simulation;
use crate::loader::{VariableRank, dyld};
use crate::model::*;

pub fn check(sim: Simulation, link: &ResolvedLink) -> Option<Finding> {
    let issue = Issue::Shadowed {
        intended: intended(sim, link)?,
        loaded: link.library.path.clone(),
    };
    let note = Note::SearchedFirst(sim.graph.to_named_rule(&link.winner.rule));
    let finding = link.warning(sim, issue).with_note(note);
    Some(finding.with_advice(Advice::RemoveShadowingFile))
}

/// Returns the library that the search would have found next, if it differs from the loaded one.
fn intended(sim: Simulation, link: &ResolvedLink) -> Option<Name> {
    let (dependency, name) = (&link.edge.dependency, &link.edge.dependency.name);
    if link.winner.outcome != Outcome::Loaded {
        return None;
    }
    let file = link.library.file.as_ref()?;
    let later_paths = match &link.winner.rule {
        Rule::Variable(variable) if overrides(sim, variable) => {
            // A macOS system library has no file to compare with, so any override is reported.
            if sim.loader.is_system(name)
                && sim.loader.runtime() == Runtime::MacOs
                && dyld::is_known_system_library(name, sim.graph.context.version)
            {
                return Some(name.clone());
            }
            without_variable(sim, link)
        }
        Rule::Rpath { owner, entry } => through_later_rpaths(sim, link, *owner, entry),
        _ => return None,
    };
    for other in later_paths.iter().filter_map(|path| sim.file(path)) {
        if let Ok(other_image) = sim.accepted_slice(dependency, &other) {
            // No warning if the versions show that the client was linked against the loaded one.
            let is_loaded_right = is_linked_build(link.library.image.as_ref()?, dependency)
                && !is_linked_build(&other_image, dependency);
            let is_harmless = is_loaded_right || sim.target().same_content(file, &other);
            return (!is_harmless).then_some(other.path);
        }
    }
    None
}

/// Whether the loader searches this environment variable before the client's own paths.
fn overrides(sim: Simulation, name: &str) -> bool {
    let mut variables = sim.loader.constants().search_variables.iter();
    variables.any(|variable| variable.name == name && variable.rank == VariableRank::Overrides)
}

/// Returns the paths that the dependency's name and the rpaths lead to.
fn without_variable(sim: Simulation, link: &ResolvedLink) -> Vec<Name> {
    let name = &link.edge.dependency.name;
    match sim.loader.rpath_relative_path(name) {
        Some(tail) => link
            .rpaths
            .owners_for(link.client)
            .flat_map(|owner| link.rpaths.may_lead_to(owner, tail))
            .filter_map(|rpath| Some(rpath.expanded.as_ref()?.join(tail)))
            .collect(),
        None if name.contains(&b'/') => Vec::from_iter(sim.expand_absolute(link.client, name)),
        None => Vec::new(),
    }
}

/// Returns the paths that the rpaths of `owner` after `entry` lead to.
fn through_later_rpaths(
    sim: Simulation,
    link: &ResolvedLink,
    owner: NodeId,
    entry: &Name,
) -> Vec<Name> {
    let rpaths = sim.graph.nodes[owner].rpaths();
    if rpaths.len() > 1
        && let Some(tail) = sim.loader.rpath_relative_path(&link.edge.dependency.name)
        && let Some(used) = rpaths.iter().position(|other| other == entry)
    {
        let mut later = link.rpaths.may_lead_to(owner, tail);
        later.retain(|other| other.position > used);
        // A bundled copy that comes before an installed one is the intended order.
        later.retain(|other| entry.is_absolute() || !other.entry.is_absolute());
        let dirs = later.iter().filter_map(|other| other.expanded.as_ref());
        return dirs.map(|dir| dir.join(tail)).collect();
    }
    Vec::new()
}

/// Whether a Mach-O library has the `current_version` that the client was linked against.
fn is_linked_build(image: &Image, dependency: &Dependency) -> bool {
    image.macho().map(|macho| macho.current_version) == Some(dependency.current_version)
}
