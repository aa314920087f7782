//! Warns about Mach-O rpaths that are wrong but did not make this load fail.

use crate::diagnose::Simulation;
use crate::loader::dyld;
use crate::model::*;

/// Reports a duplicate `LC_RPATH`. It gets a remedy only if some macOS version rejects the file.
pub fn repeated(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let is_ever_rejected = dyld::rejects_duplicate_rpath(image)?;
    let rpath = Name::first_duplicate(&image.rpaths)?;
    let remedy = Remedy::edit(&file.path, Edit::DropRepeatedRpaths);
    let mut finding = sim
        .finding(Issue::RepeatedRpath(rpath.clone()), &file.path)
        .because(Cause::DuplicateRpath(None))
        .with_advice(Advice::by_hand(remedy.changes.clone()));
    if is_ever_rejected {
        finding.remedies.push(remedy);
    }
    Some(finding)
}

/// Reports rpaths with a token that dyld does not expand, such as `$ORIGIN`. ELF files are not
/// checked, because cross-platform builds often add `@loader_path` to them on purpose.
pub fn foreign(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    image.macho()?;
    let is_foreign = |rpath: &&Name| sim.loader.correct_origin_token(rpath).is_some();
    let foreign: Vec<Name> = image.rpaths.iter().filter(is_foreign).cloned().collect();
    (!foreign.is_empty()).then(|| {
        sim.finding(Issue::ForeignRpaths(foreign), &file.path)
            .because(Cause::OriginInRpath(None))
    })
}
