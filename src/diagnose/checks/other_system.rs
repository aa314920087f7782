//! Reports a file built for a different OS or CPU than the root file system (`--root`, or a
//! container image) that it is checked against.

use super::permissions;
use crate::diagnose::Simulation;
use crate::loader;
use crate::model::*;
use crate::package::distribution;
use crate::vfs::Target;

/// Reports a Mach-O file in a Linux root, or an ELF file in a macOS root.
pub fn check(sim: Simulation) -> Option<Finding> {
    let (context, target) = (&sim.graph.context, sim.target());
    if is_simulated_on_purpose(target, sim.process, context.format) {
        return None;
    }
    let cache = &sim.scope.native_format;
    let native = cache.get_or_init(|| distribution::native_format(target));
    if native.is_none_or(|format| format == context.format) {
        return None;
    }
    let is_in_tree = sim.scope.is_in_tree(&context.subject);
    let finding = sim.finding(Issue::ForOtherSystem { is_in_tree }, &context.subject);
    let finding = finding.because(Cause::WrongSystem(WrongSystem::InRoot(context.format)));
    Some(finding.with_advice(Advice::GetBuildForSystem))
}

/// Whether checking a file of `format` is intended, whatever the target's OS is. It is if the
/// target is this machine, where cross-checking is routine, or if the user gave a version of that
/// OS.
pub fn is_simulated_on_purpose(target: &Target, process: &Process, format: Format) -> bool {
    target.is_this_machine()
        || match format {
            Format::MachO => process.macos.is_some(),
            Format::Elf => process.glibc.is_some(),
        }
}

/// Reports a static program for another CPU. A dynamic one is caught by its missing interpreter.
pub fn other_processor(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let is_static = image.kind == Kind::Executable && image.elf()?.interpreter.is_none();
    let container_arch = sim.target().container().and_then(|config| config.arch);
    // An audit skips programs outside `bin` and `sbin`, which may be meant for another machine.
    let may_be_data = sim.process.is_audited && !permissions::is_command(&file.path, image.kind);
    // `--arch` says which CPU is meant, unless a container image records its own.
    let is_arch_chosen = sim.process.arch.is_some() && container_arch.is_none();
    if !is_static || sim.target().is_this_machine() || may_be_data || is_arch_chosen {
        return None;
    }
    let has = image.arch;
    let target = container_arch.or_else(|| loader::linux_target_arch(sim.machine))?;
    // A 64-bit kernel also runs the 32-bit programs of its CPU family.
    let compatible = [(Arch::I386, Arch::X86_64), (Arch::ARM, Arch::Arm64)];
    if has == target || compatible.contains(&(has, target)) {
        return None;
    }
    let finding = sim.finding(Issue::ForOtherProcessor { has, target }, &file.path);
    Some(finding.with_advice(Advice::GetProgramForMachine))
}
