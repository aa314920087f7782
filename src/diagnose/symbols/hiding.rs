//! A library that hides a better copy of itself.
//!
//! No search rule is repeated here. The load is simulated again without the file, to see what it would get instead.

use bstr::ByteSlice;

use crate::diagnose::Simulation;
use crate::model::*;

/// How many images may be loaded, in all, to explain one finding.
const MAX_IMAGES_LOADED: usize = 4_000;

/// The first of `suspects` without which the load `is_cured`, and what to do about it.
pub fn explain(
    sim: Simulation,
    suspects: impl Iterator<Item = NodeId>,
    is_cured: impl Fn(&Graph) -> bool,
) -> Option<(Cause, Found, Vec<Advice>)> {
    let graph = sim.graph;
    let failures = |graph: &Graph| graph.edges.iter().filter(|edge| edge.is_fatal()).count();
    let works = |other: &Graph| {
        other.is_complete() && failures(other) <= failures(graph) && is_cured(other)
    };
    let suspects: Vec<NodeId> = suspects.collect();
    if let Some(lost) = (suspects.iter()).find_map(|&id| behind_lost_link(sim, id, &works)) {
        return Some(lost);
    }
    let mut suspects: Vec<(NodeId, &Attempt)> = suspects
        .into_iter()
        .filter_map(|id| {
            let edge = &graph.edges[graph.nodes[id].loaded_by];
            let is_chosen = edge.purpose == Purpose::Link && graph.nodes[id].origin == Origin::Disk;
            Some((
                id,
                edge.winner()
                    .filter(|_| is_chosen && !sim.loader.is_system(sim.path(id)))?,
            ))
        })
        .collect();
    suspects.sort_by_key(|(_, winner)| !matches!(winner.rule, Rule::Variable(_)));
    suspects.truncate(MAX_IMAGES_LOADED / graph.nodes.len());
    suspects.into_iter().find_map(|(id, winner)| {
        let without = Process {
            without_file: Some(sim.path(id).clone()),
            ..sim.process.clone()
        };
        let other = sim.load_again(&without).filter(works)?;
        let name = &graph.edges[graph.nodes[id].loaded_by].dependency.name;
        let instead = other
            .edges
            .iter()
            .find(|edge| edge.dependency.name == *name)?
            .resolved?;
        let hidden = &other.nodes[instead];
        let cause = Cause::Shadowed(Shadowed::Simulated {
            loaded: sim.path(id).clone(),
            hidden: hidden.path.clone(),
            chosen_by: graph.name_rule(&winner.rule),
        });
        let standing = match hidden.origin {
            Origin::Assumed => Standing::HiddenAndAssumed,
            _ => Standing::Hidden,
        };
        let found = Found {
            path: hidden.path.clone(),
            standing,
        };
        Some((cause, found, advice(sim, winner, &hidden.path, &works)))
    })
}

/// The search went on to this library because an earlier directory has lost the link to its own copy.
fn behind_lost_link(
    sim: Simulation,
    library: NodeId,
    works: &impl Fn(&Graph) -> bool,
) -> Option<(Cause, Found, Vec<Advice>)> {
    let edge = &sim.graph.edges[sim.graph.nodes[library].loaded_by];
    let (name, variable) = (
        &edge.dependency.name,
        sim.loader.constants().preload_variable?,
    );
    let stem = name.split_str(".so").next()?;
    let absent = edge
        .tried
        .iter()
        .filter(|attempt| attempt.outcome == Outcome::Absent);
    let mut copies = absent.flat_map(|attempt| {
        sim.target()
            .paths_starting_with(&attempt.path.parent(), stem)
    });
    let copy = copies.find(|path| {
        let preloading =
            || sim.load_again(&sim.process.with_variable(variable, Some(path.clone())));
        sim.machine
            .subject(path)
            .is_ok_and(|file| file.install_name() == Some(name))
            && preloading().is_some_and(|graph| works(&graph))
    })?;
    let copy = sim.file(&copy)?.path;
    let cause = Cause::LostSymlink {
        link: name.clone(),
        real_file: copy.leaf(),
        remains: LinkRemains::Nothing,
    };
    let found = Found {
        path: copy,
        standing: Standing::Hidden,
    };
    Some((cause, found, vec![Advice::RestoreLink]))
}

fn advice(
    sim: Simulation,
    winner: &Attempt,
    hidden: &Name,
    works: &impl Fn(&Graph) -> bool,
) -> Vec<Advice> {
    let works_with = |variable: &'static str, value: Option<Name>| {
        let process = sim.process.with_variable(variable, value.clone());
        let proved = sim.load_again(&process).is_some_and(|graph| works(&graph));
        proved.then_some(Advice::SetVariable { variable, value })
    };
    let mut advice = Vec::new();
    if let Rule::Variable(variable) = winner.rule {
        let dir = sim.real_dir(&winner.path.parent());
        let entries = sim
            .process
            .variable(variable)
            .map(|list| list.split_str(":"));
        let kept = entries
            .into_iter()
            .flatten()
            .filter(|entry| sim.real_dir(&Name::new(entry)) != dir);
        let value = Some(Name::new(bstr::join(":", kept))).filter(|value| !value.is_empty());
        advice.extend(works_with(variable, value));
    }
    if advice.is_empty() {
        let preloading = sim
            .loader
            .constants()
            .preload_variable
            .filter(|variable| sim.process.variable(variable).is_none());
        advice.extend(preloading.and_then(|variable| works_with(variable, Some(hidden.clone()))));
        let path = sim
            .real_dir(&winner.path.parent())
            .map(|dir| dir.join(winner.path.leaf()));
        advice.push(Advice::SetAside(path.and_then(|path| sim.local(&path))));
    }
    advice
}
