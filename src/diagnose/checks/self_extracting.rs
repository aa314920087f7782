//! Reports a program that unpacks more binaries from itself at startup (PyInstaller, AppImage),
//! since those go unchecked. Also reports a truncated ELF program.

use crate::diagnose::Simulation;
use crate::format::{elf, payload};
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    if image.kind != Kind::Executable || file.path != sim.graph.context.subject {
        return None;
    }
    let source = sim.target().open(file).ok()?;
    if image.elf().is_some() && elf::is_truncated(&*source) {
        let finding = sim.finding(Issue::ProgramTruncated, &file.path);
        return Some(finding.with_advice(Advice::FixUnreadableFile));
    }
    let packer = payload::packer_of(&*source, image)?;
    let finding = sim.finding(Issue::PayloadNotRead(packer), &file.path);
    Some(finding.with_advice(Advice::CheckUnpacked(packer)))
}
