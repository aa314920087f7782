//! Translates the plan for one ELF file into runs of `patchelf`.

use super::{flag, renamed_dependencies};
use crate::format;
use crate::loader::Machine;
use crate::model::{Edit, Image, Name, ToolRun};
use crate::repair::draft::FilePlan;

/// The runs that turn `old` into `new`, or `None` if patchelf cannot do that safely. Each change
/// gets its own run, since older versions damage a file when they are given several.
pub fn runs(machine: &Machine, plan: &FilePlan, old: &Image, new: &Image) -> Option<Vec<ToolRun>> {
    if !is_suitable(machine, plan) {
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
        runs.push(vec![flag(
            "--set-interpreter",
            &[new_elf.interpreter.as_ref()?],
        )]);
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
    Some(
        runs.into_iter()
            .map(|flags| ToolRun {
                tool: "patchelf",
                flags,
            })
            .collect(),
    )
}

/// patchelf needs section headers, and moves or drops appended data. It writes in place, which
/// costs a program its setuid bit and its capabilities.
fn is_suitable(machine: &Machine, plan: &FilePlan) -> bool {
    let is_plain = machine
        .target
        .open_before_plan(&plan.origin)
        .is_ok_and(|file| format::elf::is_plain(&*file));
    is_plain && !machine.is_privileged(&plan.origin) && !plan.edits.contains(&Edit::AlignSegments)
}
