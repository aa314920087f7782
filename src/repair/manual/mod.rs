//! Produces the commands that make a repair by hand, with `install_name_tool`, `patchelf` or `ln`.
//!
//! The commands are never taken straight from a finding's remedy, which may conflict with another
//! or not fit in the header. They are derived from a verified plan, by comparing each file before
//! and after.

mod install_name_tool;
mod patchelf;
mod rehearsal;

use foldhash::HashMap;
pub use rehearsal::drop_breaking_commands;

use super::planner::{self, Constraints, Effort, FixOutcome};
use super::{Consent, Draft, Workload};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Load};
use crate::loader::Machine;
use crate::model::macho::Signature;
use crate::model::*;
use crate::vfs::Entry;

/// A longer command could be neither read nor pasted.
const MAX_FLAGS: usize = 64;

/// Whether any finding has advice that needs such commands.
pub fn is_wanted(findings: &[Finding]) -> bool {
    let mut advice = findings.iter().flat_map(|finding| &finding.advice);
    advice.any(Advice::is_by_hand)
}

/// Makes a quick plan for the failing `loads`, and adds its commands to the findings' advice.
pub fn advise(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    loads: &[Load],
    findings: &mut [Finding],
) {
    if !is_wanted(findings) {
        return;
    }
    let mut on_disk = loads.to_vec();
    on_disk.retain(|load| machine.target.path_in_commands(&load.path).is_some());
    let files = on_disk.iter().flat_map(|load| machine.subject(&load.path));
    let inventory = Inventory::of(files.collect(), Default::default());
    let consent = Consent::of_typed_command();
    let mut constraints = Constraints::new(scope, &consent);
    constraints.effort = Effort::Quick;
    let mut draft = Draft::new(machine);
    let mut outcome = planner::plan_fixes(&mut draft, constraints, &on_disk);
    let workload = Workload::in_place(process, &inventory);
    if draft.check(&workload, &consent).is_err() {
        outcome = FixOutcome::default();
    }
    fill_in(&mut draft, scope, &outcome, findings);
}

/// Fills in the commands of each `ByHand` advice that the plan in `draft` carries out.
pub fn fill_in(draft: &mut Draft, scope: &Scope, outcome: &FixOutcome, findings: &mut [Finding]) {
    drop_repeated_rpaths(draft, findings);
    let mut step_by_path: HashMap<Name, Option<ManualStep>> = HashMap::default();
    for finding in findings {
        if !finding.advice.iter().any(Advice::is_by_hand) {
            continue;
        }
        let key = (finding.image.clone(), finding.dependency.clone());
        let changed_paths = if finding.has_remedy() {
            outcome.changed_for.get(&key)
        } else {
            None
        };
        for advice in &mut finding.advice {
            let Advice::ByHand(by_hand) = advice else {
                continue;
            };
            // The files that the planner changed for this finding, or else those that the advice
            // names, if the draft has all its edits.
            let paths: Vec<&Name> = match changed_paths {
                Some(paths) => paths.iter().collect(),
                None if by_hand.changes.iter().all(|change| draft.has_edit(change)) => {
                    by_hand.changes.iter().map(Change::path).collect()
                }
                None => Vec::new(),
            };
            let steps = paths.into_iter().map(|path| {
                let step = step_by_path.entry(path.clone());
                step.or_insert_with(|| step_for(draft, path)).clone()
            });
            // If one file has no command, the others would be of no use.
            by_hand.steps = steps.collect::<Option<_>>().unwrap_or_default();
            by_hand.is_for_dockerfile = draft.target().is_container_image();
        }
        let mut shown = finding.advice.iter().filter(|advice| advice.is_shown());
        if shown.all(Advice::is_for_build)
            && let Some(advice) = fallback_advice(draft, scope, finding)
        {
            finding.advice.insert(0, advice);
        }
    }
}

/// Plans the advice to drop repeated rpaths. That changes no search, so it needs no check.
fn drop_repeated_rpaths(draft: &mut Draft, findings: &[Finding]) {
    for advice in findings.iter().flat_map(|finding| &finding.advice) {
        if let Advice::ByHand(by_hand) = advice
            && let [Change::Edit { file, edit }] = &by_hand.changes[..]
            && *edit == Edit::DropRepeatedRpaths
        {
            let _ = draft.edit(file, &[Edit::DropRepeatedRpaths]);
        }
    }
}

/// The advice for a finding that has no command: unpack the archive, or in an audit, try `fix`.
/// `why` gets no such hint, since it has already reported what prevents a repair.
fn fallback_advice(draft: &Draft, scope: &Scope, finding: &Finding) -> Option<Advice> {
    if let Some(path) = &finding.image
        && draft.target().path_in_commands(path).is_none()
    {
        return Some(Advice::UnpackArchive);
    }
    let can_run_fix = scope.is_audit() && !draft.target().is_container_image();
    (finding.has_remedy() && can_run_fix).then_some(Advice::TryFix)
}

/// The commands for what the plan does to `path`. `None` if the platform's tools cannot do that, or
/// would damage the file.
fn step_for(draft: &Draft, path: &Name) -> Option<ManualStep> {
    let machine = draft.machine();
    let local = machine.target.path_in_commands(path)?;
    if let Ok(Entry::Link(target)) = machine.target.entry(path) {
        return Some(ManualStep::Link {
            path: local,
            target,
        });
    }
    let plan = draft.files().get(path)?;
    // codesign keeps all entitlements or none.
    if !super::diff::dropped_entitlements(draft, path).is_empty() {
        return None;
    }
    let (before, after) = draft.before_and_after(path)?;
    let (tool, runs) = match before.format() {
        Format::MachO => (
            "install_name_tool",
            install_name_tool::runs(plan, &before, &after)?,
        ),
        Format::Elf => ("patchelf", patchelf::runs(machine, plan, &before, &after)?),
    };
    let runs = Vec::from_iter(runs.into_iter().map(|flags| ToolRun { tool, flags }));
    // install_name_tool signs again only what the linker signed.
    let mut signatures = before.images.iter().filter_map(|image| image.signature());
    let needs_signing = signatures
        .any(|signature| runs.is_empty() || !signature.has_flag(Signature::LINKER_SIGNED));
    if runs.iter().map(|run| run.flags.len()).sum::<usize>() > MAX_FLAGS {
        return None;
    }
    const OWNER_WRITE: u32 = 0o200;
    let is_read_only = plan.mode & OWNER_WRITE == 0 && !runs.is_empty();
    (needs_signing || !runs.is_empty()).then_some(ManualStep::Edit {
        file: local,
        is_read_only,
        runs,
        needs_signing,
    })
}

/// A flag and its arguments, such as `-change` with the old and the new name.
type ToolFlag = (&'static str, Vec<Name>);

fn flag(name: &'static str, values: &[&Name]) -> ToolFlag {
    (name, values.iter().copied().cloned().collect())
}

fn renamed_dependencies<'a>(
    old: &'a Image,
    new: &'a Image,
) -> impl Iterator<Item = (&'a Name, &'a Name)> {
    let pairs = old.dependency_names().zip(new.dependency_names());
    pairs.filter(|(old, new)| old != new)
}
