//! Reports a file on a volume mounted `noexec`, from which the kernel will not map code.

use crate::diagnose::Simulation;
use crate::loader::glibc;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, _: &Image) -> Option<Finding> {
    let target = sim.target();
    // How this machine mounts a file says nothing about another machine.
    let runs_natively = target.is_this_machine()
        && sim.process.confined_to.is_none()
        && sim
            .machine
            .binary(file)
            .is_ok_and(|binary| sim.loader.runs_natively(&binary));
    if !runs_natively || !target.forbids_execution(&file.path.parent()) {
        return None;
    }
    let node = sim.graph.node_at(&file.path)?;
    let finding = sim
        .finding(Issue::OnNoexecMount, &file.path)
        .because(Cause::NoexecMount(Some(file.path.parent())))
        .with_advice(Advice::MoveOffMount(Some(file.path.parent())));
    Some(Finding {
        // An audited tree may just be staged here, and run from somewhere else.
        is_tolerated: sim.scope.holds(&file.path),
        loader_message: (sim.loader.runtime() == Runtime::Glibc)
            .then(|| glibc::unmappable(sim.graph, node).into()),
        ..finding
    })
}
