//! An image that is built for a newer system than the target's, and is loaded all the same.

use crate::diagnose::Simulation;
use crate::loader::dyld;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let (built_for, target) = (
        dyld::newer_minimum_os(sim.graph, image)?,
        sim.graph.context.version,
    );
    let mut finding = sim.finding(Issue::BuiltForNewerSystem { built_for, target }, &file.path);
    let is_assumed = sim
        .graph
        .nodes
        .iter()
        .any(|node| node.origin == Origin::Assumed);
    finding
        .notes
        .extend(is_assumed.then_some(Note::SystemWasAssumed));
    Some(
        finding
            .noting(Note::LoadsAllTheSame)
            .advising(Advice::Build(BuildChange::SetDeploymentTarget(Some(
                target,
            )))),
    )
}
