//! A library that the search meets before the one that the client evidently meant.

use super::Link;
use crate::diagnose::Simulation;
use crate::loader::VariableRank;
use crate::loader::dyld;
use crate::model::*;

pub fn check(sim: Simulation, link: &Link) -> Option<Finding> {
    let issue = Issue::Shadowed {
        intended: intended(sim, link)?,
        loaded: link.library.path.clone(),
    };
    let note = Note::SearchedFirst(sim.graph.name_rule(&link.winner.rule));
    Some(
        link.warning(sim, issue)
            .noting(note)
            .advising(Advice::RemoveShadowingFile),
    )
}

fn intended(sim: Simulation, link: &Link) -> Option<Name> {
    let (dependency, name) = (&link.edge.dependency, &link.edge.dependency.name);
    let file = link
        .library
        .file
        .as_ref()
        .filter(|_| link.winner.outcome == Outcome::Loaded)?;
    let later_paths = match &link.winner.rule {
        Rule::Variable(variable) if overrides(sim, variable) => {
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
    let mut others = later_paths.iter().filter_map(|path| sim.file(path));
    let (other, image) = others
        .find_map(|other| Some((other.clone(), sim.accepted_slice(dependency, &other).ok()?)))?;
    let got_the_right_one = is_linked_build(link.library.image.as_ref()?, dependency)
        && !is_linked_build(&image, dependency);
    (!got_the_right_one && !sim.target().same_content(file, &other)).then_some(other.path)
}

fn overrides(sim: Simulation, name: &str) -> bool {
    sim.loader
        .constants()
        .search_variables
        .iter()
        .any(|variable| variable.name == name && variable.rank == VariableRank::Overrides)
}

/// The paths that the client's name and rpaths lead to.
fn without_variable(sim: Simulation, link: &Link) -> Vec<Name> {
    let name = &link.edge.dependency.name;
    match sim.loader.rpath_tail(name) {
        Some(tail) => {
            let rpaths = link
                .rpaths
                .owners_for(link.client)
                .flat_map(|owner| link.rpaths.that_may_lead_to(owner, tail));
            rpaths
                .filter_map(|(_, rpath)| Some(rpath.place.as_ref()?.join(tail)))
                .collect()
        }
        None => Vec::from_iter(
            sim.place_of(link.client, name)
                .filter(|_| name.contains(&b'/')),
        ),
    }
}

fn through_later_rpaths(sim: Simulation, link: &Link, owner: NodeId, entry: &Name) -> Vec<Name> {
    let all = sim.graph.nodes[owner].rpaths();
    let Some(tail) = sim
        .loader
        .rpath_tail(&link.edge.dependency.name)
        .filter(|_| all.len() > 1)
    else {
        return Vec::new();
    };
    let taken = all
        .iter()
        .position(|other| other == entry)
        .unwrap_or(all.len());
    let later = link
        .rpaths
        .that_may_lead_to(owner, tail)
        .into_iter()
        .filter(|(at, _)| *at > taken);
    // A bundled copy that comes before an installed one is the intended order.
    let later = later.filter(|(_, other)| entry.is_absolute() || !other.entry.is_absolute());
    later
        .filter_map(|(_, other)| Some(other.place.as_ref()?.join(tail)))
        .collect()
}

fn is_linked_build(image: &Image, dependency: &Dependency) -> bool {
    image
        .macho()
        .is_some_and(|macho| macho.current_version == dependency.current_version)
}
