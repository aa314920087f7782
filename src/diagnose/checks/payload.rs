//! A program that unpacks further binaries from itself when it starts. Those are not read.

use crate::diagnose::Simulation;
use crate::format::payload;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    if image.kind != Kind::Executable || file.path != sim.graph.context.subject {
        return None;
    }
    let packer = payload::packer_of(&*sim.target().open(file).ok()?, image)?;
    let finding = sim.finding(Issue::PayloadNotRead(packer), &file.path);
    Some(finding.advising(Advice::CheckUnpacked(packer)))
}
