//! Reports a file on a volume mounted `noexec`, from which the kernel will not map code.

use crate::diagnose::Simulation;
use crate::loader::glibc;
use crate::model::*;

pub fn check(sim: Simulation, file: &FileRef, _: &Image) -> Option<Finding> {
    let target = sim.target();
    // How this machine mounts a file says nothing about another machine.
    if !target.is_this_machine() || sim.process.confined_to.is_some() {
        return None;
    }
    let binary = sim.machine.binary(file).ok()?;
    if !sim.loader.runs_natively(&binary) || !target.forbids_execution(&file.path.parent()) {
        return None;
    }
    let node = sim.graph.node_at(&file.path)?;
    let mut finding = sim
        .finding(Issue::OnNoexecMount, &file.path)
        .because(Cause::NoexecMount(Some(file.path.parent())))
        .with_advice(Advice::MoveOffMount(Some(file.path.parent())));
    // An audited tree may just be staged here, and run from somewhere else.
    finding.is_tolerated = sim.scope.is_in_tree(&file.path);
    if sim.loader.runtime() == Runtime::Glibc {
        finding.loader_message = Some(glibc::unmappable(sim.graph, node).into());
    }
    Some(finding)
}
