//! What a library can have when it is loaded at the start, and not from `dlopen`: an executable stack, and static TLS.

use crate::diagnose::Simulation;
use crate::model::elf::{Objection, StackRequest};
use crate::model::*;

pub fn executable_stack(
    sim: Simulation,
    objection: &Objection,
    request: StackRequest,
    refused_from: Version,
    allowing: Option<&(&'static str, Name)>,
) -> Finding {
    let path = sim.path(objection.image);
    let mut finding = sim
        .finding(Issue::WantsExecutableStack { refused_from }, path)
        .because(Cause::ExecutableStack(Some(request)));
    if request == StackRequest::Flag {
        finding
            .remedies
            .push(Remedy::edit(path, Edit::ClearExecutableStack));
        finding
            .advice
            .push(Advice::ClearExecutableStack(sim.local(path)));
    }
    if !objection.fatal {
        finding
            .notes
            .push(Note::AcceptedByRelease(sim.graph.context.version));
    } else if let Some((variable, value)) = allowing.cloned() {
        finding
            .advice
            .push(Advice::AllowExecutableStack(variable, value));
    }
    finding.advising(Advice::Build(BuildChange::NoExecutableStack))
}

/// `total` counts the libraries that were opened before it too. `largest` is the one that needs the most.
pub fn static_tls(
    sim: Simulation,
    objection: &Objection,
    total: u64,
    reserve: u64,
    largest: NodeId,
) -> Finding {
    let mut finding = sim
        .finding(Issue::NeedsStaticTls, sim.path(objection.image))
        .because(Cause::StaticTls(Some((total, reserve))))
        .advising(Advice::LoadAtStart(Some(sim.path(largest).clone())));
    if sim.graph.context.executable.is_none() {
        finding.notes.push(Note::HostMayLoadAtStart);
    }
    finding.advising(Advice::Build(BuildChange::DynamicTls))
}
