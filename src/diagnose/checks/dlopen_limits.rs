//! Reports ELF libraries that work if loaded at startup but can fail in `dlopen`, because they need
//! an executable stack or static thread-local storage (TLS).

use crate::diagnose::Simulation;
use crate::model::elf::{ImageProblem, StackRequest};
use crate::model::*;

/// `rejected_from` is the first glibc version that rejects the library. `allowing` is an
/// environment variable and a value that lift the restriction, if the target's version has one.
pub fn executable_stack(
    sim: Simulation,
    problem: &ImageProblem,
    request: StackRequest,
    rejected_from: Version,
    allowing: Option<&(&'static str, Name)>,
) -> Finding {
    let path = sim.path(problem.image);
    let mut finding = sim
        .finding(Issue::WantsExecutableStack { rejected_from }, path)
        .because(Cause::ExecutableStack(Some(request)));
    // The other kind of request is a missing `PT_GNU_STACK` header, which has no flag to clear.
    if request == StackRequest::Flag {
        finding.add_remedy(path, Edit::ClearExecutableStack);
        finding = finding.with_advice(Advice::ClearExecutableStack(sim.local_path(path)));
    }
    if !problem.fatal {
        finding = finding.with_note(Note::AcceptedByRelease(sim.graph.context.version));
    } else if let Some((variable, value)) = allowing.cloned() {
        finding = finding.with_advice(Advice::AllowExecutableStack(variable, value));
    }
    finding.with_advice(Advice::Build(BuildChange::NoExecutableStack))
}

/// `total` is the static TLS in bytes that all libraries opened so far need, and `reserve` is what
/// the loader sets aside for them. `largest` is the library that needs the most.
pub fn static_tls(
    sim: Simulation,
    problem: &ImageProblem,
    total: u64,
    reserve: u64,
    largest: NodeId,
) -> Finding {
    let mut finding = sim
        .finding(Issue::NeedsStaticTls, sim.path(problem.image))
        .because(Cause::StaticTls(Some((total, reserve))))
        .with_advice(Advice::LoadAtStart(Some(sim.path(largest).clone())));
    if sim.graph.context.executable.is_none() {
        finding.notes.push(Note::HostMayLoadAtStart);
    }
    finding.with_advice(Advice::Build(BuildChange::DynamicTls))
}
