//! Translates the plan for one ELF file into runs of `patchelf`.

use super::{ToolFlag, flag, renamed_dependencies};
use crate::format;
use crate::loader::Machine;
use crate::model::{Binary, Edit, Name};
use crate::repair::draft::FilePlan;

/// The flags of each run that turns `old` into `new`, or `None` if patchelf cannot do that safely.
/// Each change gets its own run, since older versions damage a file when they are given several.
pub fn runs(
    machine: &Machine,
    plan: &FilePlan,
    old: &Binary,
    new: &Binary,
) -> Option<Vec<Vec<ToolFlag>>> {
    let (old, new) = (&old.images[0], &new.images[0]);
    if !can_patch_safely(machine, plan) {
        return None;
    }
    let mut runs: Vec<_> = renamed_dependencies(old, new)
        .map(|(old, new)| vec![flag("--replace-needed", &[old, new])])
        .collect();
    for added in new.dependencies.iter().skip(old.dependencies.len()) {
        runs.push(vec![flag("--add-needed", &[&added.name])]);
    }
    let (old_elf, new_elf) = (old.elf()?, new.elf()?);
    if new_elf.interpreter != old_elf.interpreter {
        let interpreter = new_elf.interpreter.as_ref()?;
        runs.push(vec![flag("--set-interpreter", &[interpreter])]);
    }
    if old.rpaths != new.rpaths {
        let set = flag("--set-rpath", &[&Name::new(bstr::join(":", &new.rpaths))]);
        // Without the flag, patchelf turns DT_RPATH into DT_RUNPATH, which is not inherited.
        runs.push(if new_elf.has_runpath {
            vec![set]
        } else {
            vec![flag("--force-rpath", &[]), set]
        });
    }
    Some(runs)
}

/// patchelf needs section headers, and moves or drops appended data. It writes in place, which
/// costs a program its setuid bit and its capabilities.
fn can_patch_safely(machine: &Machine, plan: &FilePlan) -> bool {
    let file = machine.target.open_before_plan(&plan.original);
    let has_safe_layout =
        file.is_ok_and(|file| format::elf::has_sections_and_no_trailing_data(&*file));
    has_safe_layout
        && !machine.is_privileged(&plan.original)
        && !plan.edits.contains(&Edit::AlignSegments)
}
