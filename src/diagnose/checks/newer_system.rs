//! Warns about a Mach-O image whose minimum OS version is newer than the target's. dyld loads it
//! anyway, but it may use symbols that the target does not have.

use crate::diagnose::Simulation;
use crate::loader::dyld;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let built_for = dyld::newer_minimum_os(sim.graph, image)?;
    let target = sim.graph.context.version;
    let mut finding = sim.finding(Issue::BuiltForNewerSystem { built_for, target }, &file.path);
    if sim.graph.assumed().next().is_some() {
        finding.notes.push(Note::SystemWasAssumed);
    }
    let advice = Advice::Build(BuildChange::SetDeploymentTarget(Some(target)));
    Some(finding.with_note(Note::LoadsAnyway).with_advice(advice))
}
