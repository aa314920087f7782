//! A file in a root of another operating system.

use crate::diagnose::Simulation;
use crate::model::*;
use crate::package::distribution;

pub fn check(sim: Simulation) -> Option<Finding> {
    let (target, context) = (sim.target(), &sim.graph.context);
    // This machine inspects files for others all the time, and whoever names a release means that system.
    let is_simulated_on_purpose = target.is_this_machine()
        || match context.format {
            Format::MachO => sim.process.macos.is_some(),
            Format::Elf => sim.process.glibc.is_some(),
        };
    if is_simulated_on_purpose {
        return None;
    }
    let native = sim
        .scope
        .native_format
        .get_or_init(|| distribution::native_format(target));
    native.filter(|native| *native != context.format)?;
    // Packages carry builds for every system, and load only the right one.
    let severity = if sim.scope.holds(&context.subject) {
        Severity::Warning
    } else {
        Severity::Error
    };
    let finding = Finding::error(Issue::ForOtherSystem, &context.subject)
        .because(Cause::WrongSystem(WrongSystem::InRoot(context.format)))
        .advising(Advice::GetBuildForSystem);
    Some(Finding {
        severity,
        ..finding
    })
}
