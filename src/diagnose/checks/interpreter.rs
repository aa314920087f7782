//! Reports an ELF program whose interpreter (`PT_INTERP`, the path of ld.so) the kernel cannot use.

use super::{manual_edit_advice, other_libc};
use crate::diagnose::Simulation;
use crate::model::*;
use crate::package::distribution::Installers;
use crate::package::{self, managers, providers};

/// `attempt` is the failed lookup of the interpreter. `standard` is the target's own ld.so for this
/// architecture, if it has one. `is_stub` means that the interpreter exists, but is the stub that
/// NixOS installs at the usual path, which only prints an error.
pub fn finding(
    sim: Simulation,
    program: NodeId,
    attempt: &Attempt,
    standard: Option<&Name>,
    is_stub: bool,
) -> Finding {
    let path = sim.path(program);
    let issue = Issue::InterpreterMissing {
        is_installed_here: matches!(attempt.outcome, Outcome::Outside(_)),
    };
    let mut finding = sim.finding(issue, path).with_dependency(&attempt.path);
    if is_stub {
        finding = finding.because(Cause::NotInstalled(NotInstalled::LoaderIsStub));
    } else {
        finding.notes.push(Note::LooksLikeMissingProgram);
    }
    if is_stub || standard.and_then(managers::manager_of) == Some(Manager::Nix) {
        finding.advice.push(Advice::EnableNixLd);
    }
    finding.tried = sim.graph.tried(std::slice::from_ref(attempt));
    let Some(standard) = standard.filter(|standard| **standard != attempt.path) else {
        if is_stub {
            return finding;
        }
        return with_install_advice(sim, &attempt.path, finding);
    };
    // The target has a suitable ld.so at another path, so point the program there.
    let edit = Edit::ChangeDependency {
        old: attempt.path.clone(),
        new: standard.clone(),
    };
    finding.add_found(standard, FoundStatus::SystemLoader);
    finding.add_remedy(path, edit.clone());
    if !is_stub {
        finding = finding.because(Cause::StalePath(StalePath::Interpreter));
    }
    let advice = manual_edit_advice(ManualGoal::UseSystemLoader, path, edit);
    finding.advice.insert(0, advice);
    finding
}

/// Completes the finding for a target that has no ld.so at all for the program.
fn with_install_advice(sim: Simulation, interpreter: &Name, mut finding: Finding) -> Finding {
    let Context { runtime, arch, .. } = sim.graph.context;
    let installers = Installers::of(sim.target(), runtime, None);
    if installers.site != Site::Unknown {
        let packages = providers::interpreter_advice(sim.loader, interpreter, &installers);
        finding.advice.extend(packages);
    }
    finding
        .because(Cause::NotInstalled(NotInstalled::NoLoader(runtime, arch)))
        .with_advice(Advice::InstallRuntime(runtime, arch))
        .with_advice(Advice::Build(BuildChange::BuildForTargetLibc))
}

/// For a program whose interpreter is missing because the target has another C library, `given`.
pub fn other_libc_finding(
    sim: Simulation,
    program: NodeId,
    attempt: &Attempt,
    given: Runtime,
) -> Finding {
    let built_for = sim.graph.context.runtime;
    let path = sim.path(program);
    // An audit may come across a program that is meant for other systems and never run here.
    let may_be_unused = sim.process.is_audited
        && (sim.target().is_outside_root(path) || package::is_among_variants(path));
    let issue = if may_be_unused {
        Issue::ForOtherLibc(built_for)
    } else {
        Issue::InterpreterMissing {
            is_installed_here: false,
        }
    };
    let mut finding = sim.finding(issue, path);
    other_libc::blame(&mut finding, built_for, given);
    finding.tried = sim.graph.tried(std::slice::from_ref(attempt));
    finding
        .with_dependency(&attempt.path)
        .with_note(Note::LooksLikeMissingProgram)
}
