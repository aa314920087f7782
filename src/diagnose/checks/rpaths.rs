//! Rpaths that do no harm in this load: one that is there twice, and those in another loader's words.

use crate::diagnose::Simulation;
use crate::loader::dyld;
use crate::model::*;

pub fn repeated(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let is_ever_refused = dyld::rejects_duplicate_rpath(image)?;
    let rpath = Name::first_repeat(&image.rpaths)?;
    let remedy = Remedy::edit(&file.path, Edit::DropRepeatedRpaths);
    let mut finding = sim
        .finding(Issue::RepeatedRpath(rpath.clone()), &file.path)
        .because(Cause::DuplicateRpath(None))
        .advising(Advice::by_hand(remedy.changes.clone()));
    if is_ever_refused {
        finding.remedies.push(remedy);
    }
    Some(finding)
}

/// Only for Mach-O. Builds for both systems often give an ELF file both spellings on purpose.
pub fn foreign(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    image.macho()?;
    let foreign: Vec<Name> = image
        .rpaths
        .iter()
        .filter(|rpath| sim.loader.respell(rpath).is_some())
        .cloned()
        .collect();
    (!foreign.is_empty()).then(|| {
        sim.finding(Issue::ForeignRpaths(foreign), &file.path)
            .because(Cause::OriginInRpath(None))
    })
}
