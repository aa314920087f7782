//! Reports a file on a volume mounted `noexec`, from which the kernel will not map code.

use crate::diagnose::Simulation;
use crate::loader::glibc;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, _: &Image) -> Option<Finding> {
    let target = sim.target();
    // How this machine mounts a file says nothing about another machine.
    let runs_here = target.is_this_machine()
        && sim.process.confined_to.is_none()
        && sim
            .machine
            .binary(file)
            .is_ok_and(|binary| sim.loader.runs_here(&binary));
    if !runs_here || !target.forbids_execution(&file.path.parent()) {
        return None;
    }
    let node = sim
        .graph
        .nodes
        .iter()
        .position(|node| node.path == file.path)?;
    let finding = sim
        .finding(Issue::OnNoexecMount, &file.path)
        .because(Cause::NoexecMount(Some(file.path.parent())))
        .advising(Advice::MoveOffMount(Some(file.path.parent())));
    Some(Finding {
        // An audited tree may just be staged here, and run from somewhere else.
        is_tolerated: sim.scope.holds(&file.path),
        loader_message: (sim.loader.runtime() == Runtime::Glibc)
            .then(|| glibc::unmappable(sim.graph, node).into()),
        ..finding
    })
}
