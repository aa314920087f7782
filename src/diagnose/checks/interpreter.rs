//! A program whose `PT_INTERP` the kernel cannot use.

use super::aimed_edit;
use crate::diagnose::Simulation;
use crate::model::*;

/// `standard` is the target's own loader for this architecture.
pub fn finding(
    sim: Simulation,
    program: NodeId,
    attempt: &Attempt,
    standard: Option<&Name>,
) -> Finding {
    let (path, context) = (sim.path(program), &sim.graph.context);
    let issue = Issue::InterpreterMissing {
        is_installed_here: matches!(attempt.outcome, Outcome::Outside(_)),
    };
    let mut finding = Finding::error(issue, path)
        .needing(&attempt.path)
        .noting(Note::LooksLikeMissingProgram);
    finding.tried = sim.graph.tried(std::slice::from_ref(attempt));
    let Some(standard) = standard.filter(|standard| **standard != attempt.path) else {
        return finding
            .because(Cause::NotInstalled(NotInstalled::NoLoader(context.arch)))
            .advising(Advice::InstallRuntime(context.runtime, context.arch))
            .advising(Advice::Build(BuildChange::BuildForTargetsLibc));
    };
    let edit = Edit::ChangeDependency {
        old: attempt.path.clone(),
        new: standard.clone(),
    };
    finding.found.push(Found {
        path: standard.clone(),
        standing: Standing::SystemsOwnLoader,
    });
    finding.remedies.push(Remedy::edit(path, edit.clone()));
    finding
        .because(Cause::StalePath(StalePath::Interpreter))
        .advising(aimed_edit(ManualAim::UseSystemsLoader, path, edit))
}
