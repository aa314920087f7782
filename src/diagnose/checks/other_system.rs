//! A file in a root of another operating system or processor.

use super::permissions;
use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;
use crate::package::distribution;
use crate::vfs::Target;

pub fn check(sim: Simulation) -> Option<Finding> {
    let context = &sim.graph.context;
    let root = || distribution::native_format(sim.target());
    if is_simulated_on_purpose(sim.target(), sim.process, context.format)
        || sim
            .scope
            .native_format
            .get_or_init(root)
            .is_none_or(|own| own == context.format)
    {
        return None;
    }
    let is_in_tree = sim.scope.holds(&context.subject);
    let finding = sim.finding(Issue::ForOtherSystem { is_in_tree }, &context.subject);
    let cause = Cause::WrongSystem(WrongSystem::InRoot(context.format));
    Some(finding.because(cause).advising(Advice::GetBuildForSystem))
}

/// This machine inspects files for others all the time, and whoever names a release means that system.
pub fn is_simulated_on_purpose(target: &Target, process: &Process, format: Format) -> bool {
    target.is_this_machine()
        || match format {
            Format::MachO => process.macos.is_some(),
            Format::Elf => process.glibc.is_some(),
        }
}

/// A static program has no interpreter whose absence would show that it is for another processor than the root.
pub fn other_processor(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let is_static = image.kind == Kind::Executable && image.elf()?.interpreter.is_none();
    let of_image = sim.target().launch().and_then(|launch| launch.arch);
    if !is_static
        || sim.target().is_this_machine()
        || sim.process.is_audited && !permissions::is_command(&file.path, image.kind)
        || sim.process.arch.is_some() && of_image.is_none()
    {
        return None;
    }
    let (has, target) = (
        image.arch,
        of_image.or_else(|| loader::processor_of(sim.machine))?,
    );
    if has == target
        || [(Arch::I386, Arch::X86_64), (Arch::ARM, Arch::Arm64)].contains(&(has, target))
    {
        return None;
    }
    let finding = sim.finding(Issue::ForOtherProcessor { has, target }, &file.path);
    Some(finding.advising(Advice::GetProgramForMachine))
}
