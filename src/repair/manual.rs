//! The commands that make a repair with the platform's own tools.
//!
//! They are never taken from a finding's own guess, which may clash with another's or not fit. They are read off a
//! proved plan, one line for each file, from what the file says before and after.

use foldhash::HashMap;

use super::draft::FilePlan;
use super::plan::{Effort, plan_with};
use super::{Consent, Draft, Mark, Repairs, Watch};
use crate::diagnose::audit::{Inventory, Load};
use crate::diagnose::{Scope, signing_command};
use crate::format;
use crate::loader::{self, Machine};
use crate::model::macho::Signature;
use crate::model::*;
use crate::target::{Case, Entry};

/// Plans and proves the changes that `findings` suggest, and gives them their commands. `loads` are those that fail.
pub fn advise(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    loads: &[Load],
    findings: &mut [Finding],
) {
    if !findings
        .iter()
        .flat_map(|finding| &finding.fixes)
        .any(Fix::is_by_hand)
    {
        return;
    }
    let on_disk: Vec<Load> = loads
        .iter()
        .filter(|load| machine.target.local_path(&load.path).is_some())
        .cloned()
        .collect();
    let mut inventory = Inventory::default();
    inventory.binaries.extend(
        on_disk
            .iter()
            .filter_map(|load| machine.subject(&load.path).ok()),
    );
    inventory.tidy();
    // Whoever types the command gives the consent.
    let consent = Consent {
        replace_certificate: true,
        edit_managed: true,
        ..Consent::default()
    };
    let mut draft = Draft::new(machine);
    let mut repairs = plan_with(&mut draft, scope, &consent, &on_disk, Effort::Quick);
    if draft
        .approve(&Watch::in_place(process, &inventory))
        .is_err()
    {
        repairs = Repairs::default();
    }
    write_commands(&mut draft, scope, &repairs, findings);
    draft.roll_back(Mark::default());
}

/// Gives each fix by hand its commands from the plan in `draft`, or withdraws it.
pub fn write_commands(
    draft: &mut Draft,
    scope: &Scope,
    repairs: &Repairs,
    findings: &mut [Finding],
) {
    // Dropping a repeated rpath changes no search, so it needs no proof.
    for change in findings
        .iter()
        .flat_map(|finding| &finding.fixes)
        .flat_map(|fix| &fix.changes)
    {
        if let Change::Edit {
            file,
            edit: Edit::DropRepeatedRpaths,
        } = change
        {
            let _ = draft.edit(file, &[Edit::DropRepeatedRpaths]);
        }
    }
    let mut lines: HashMap<Name, Option<String>> = HashMap::default();
    for finding in findings {
        let cured_by = repairs
            .changed_for
            .get(&(finding.image.clone(), finding.dependency.clone()));
        let is_in_archive = finding
            .image
            .as_ref()
            .is_some_and(|path| draft.machine.target.local_path(path).is_none());
        for fix in finding.fixes.iter_mut().filter(|fix| fix.is_by_hand()) {
            let paths: Vec<&Name> = match cured_by {
                Some(paths) if !finding.remedies.is_empty() => paths.iter().collect(),
                _ if fix.changes.iter().all(|change| draft.has(change)) => {
                    fix.changes.iter().map(Change::path).collect()
                }
                _ => Vec::new(),
            };
            let commands = paths.into_iter().map(|path| {
                lines
                    .entry(path.clone())
                    .or_insert_with(|| line_for(draft, scope, path))
                    .clone()
            });
            fix.commands = commands.collect::<Option<_>>().unwrap_or_default();
        }
        let had_one = finding.fixes.iter().any(Fix::is_by_hand);
        finding.withdraw_unproved_fixes();
        if had_one
            && finding.fixes.iter().all(|fix| fix.at_source)
            && (is_in_archive || !finding.remedies.is_empty())
        {
            finding.fixes.splice(0..0, next_step(is_in_archive, scope));
        }
    }
}

/// What an audit suggests where it has no command of its own. `why` has said by now what stops a repair.
fn next_step(is_in_archive: bool, scope: &Scope) -> Option<Fix> {
    match (is_in_archive, scope.trees.is_empty()) {
        (true, _) => Some(Fix::advice(
            "unpack the archive, and check the folder to get the commands",
        )),
        (false, false) => Some(Fix::advice(
            "run `dyldoc fix` on it, which looks further for a repair",
        )),
        (false, true) => None,
    }
}

/// All that the plan does to one path. `None` if the platform's tools cannot do it, or would damage the file.
fn line_for(draft: &Draft, scope: &Scope, path: &Name) -> Option<String> {
    let machine = &*draft.machine;
    let word = scope.shell_word(&machine.target, path)?;
    if let Ok(Entry::Link(target)) = machine.target.entry(path) {
        return Some(format!("ln -sf -- {} {word}", target.quoted()));
    }
    let plan = draft.files.get(path)?;
    let before = machine.binary(&plan.origin).ok()?;
    let after = machine
        .binary(&machine.target.file(path, Case::Exact)?)
        .ok()?;
    let tools = match before.format() {
        Format::MachO => install_name_tool(plan, &before, &after)?,
        Format::Elf if suits_patchelf(machine, plan) => {
            patchelf(&before.images[0], &after.images[0])
        }
        Format::Elf => return None,
    };
    let mut commands = Vec::new();
    if plan.mode & 0o200 == 0 && !tools.is_empty() {
        commands.push(format!("chmod u+w {word}"));
    }
    commands.extend(tools.iter().map(|tool| format!("{tool} {word}")));
    // install_name_tool signs again only what the linker signed.
    let mut signatures = before
        .images
        .iter()
        .filter_map(|image| image.macho()?.signature.as_ref());
    if signatures.any(|signature| tools.is_empty() || !signature.has_flag(Signature::LINKER_SIGNED))
    {
        commands.push(signing_command(&word));
    }
    (!commands.is_empty()).then(|| commands.join(" && "))
}

fn renamed_dependencies<'a>(
    old: &'a Image,
    new: &'a Image,
) -> impl Iterator<Item = (&'a Name, &'a Name)> {
    let pairs = old
        .dependencies
        .iter()
        .zip(&new.dependencies)
        .map(|(old, new)| (&old.name, &new.name));
    pairs.filter(|(old, new)| old != new)
}

fn install_name_tool(plan: &FilePlan, before: &Binary, after: &Binary) -> Option<Vec<String>> {
    // Apple's tool makes no room in a header, and wants each rpath that it is given in every slice.
    let makes_room = plan
        .edits
        .iter()
        .any(|edit| matches!(edit, Edit::TrimCommands | Edit::DropOptionalCommands));
    let (old, new) = (&before.images[0], &after.images[0]);
    let slices = || before.images.iter().zip(&after.images);
    let rpaths_change = slices().any(|(old, new)| old.rpaths != new.rpaths);
    if makes_room || rpaths_change && before.images.iter().any(|slice| slice.rpaths != old.rpaths) {
        return None;
    }
    let mut runs = rpath_runs(&old.rpaths, &new.rpaths);
    let mut seen = foldhash::HashSet::default();
    for (old, new) in slices().flat_map(|(old, new)| renamed_dependencies(old, new)) {
        if seen.insert(old) {
            runs.main
                .push(format!("-change {} {}", old.quoted(), new.quoted()));
        }
    }
    let all = runs
        .first
        .into_iter()
        .chain([runs.main.join(" "), runs.last.join(" ")]);
    Some(
        all.filter(|flags| !flags.is_empty())
            .map(|flags| format!("install_name_tool {flags}"))
            .collect(),
    )
}

/// One run of `install_name_tool` may name an rpath only once, so some changes take several.
#[derive(Debug, Default, PartialEq)]
struct Runs {
    /// A run each: the tool deletes the first copy of a repeated rpath.
    first: Vec<String>,
    main: Vec<String>,
    /// The rpaths that were deleted in order to come back later in the list.
    last: Vec<String>,
}

fn rpath_runs(old: &[Name], new: &[Name]) -> Runs {
    let mut runs = Runs::default();
    let mut present = Vec::new();
    for (index, rpath) in old.iter().enumerate() {
        if old[index + 1..].contains(rpath) && new.iter().filter(|kept| *kept == rpath).count() < 2
        {
            runs.first.push(format!("-delete_rpath {}", rpath.quoted()));
        } else {
            present.push(rpath);
        }
    }
    let mut wanted = new.iter().peekable();
    for rpath in &present {
        if wanted.next_if_eq(rpath).is_some() {
            continue;
        }
        match wanted.next_if(|next| !present.contains(next) && !new.contains(rpath)) {
            Some(replacement) => runs.main.push(format!(
                "-rpath {} {}",
                rpath.quoted(),
                replacement.quoted()
            )),
            None => runs.main.push(format!("-delete_rpath {}", rpath.quoted())),
        }
    }
    let added: Vec<&Name> = wanted.collect();
    let run = if added.iter().any(|rpath| present.contains(rpath)) {
        &mut runs.last
    } else {
        &mut runs.main
    };
    run.extend(
        added
            .iter()
            .map(|rpath| format!("-add_rpath {}", rpath.quoted())),
    );
    runs
}

/// patchelf needs section headers, and moves or drops appended data. It writes in place, which costs a program its
/// setuid bit and its capabilities.
fn suits_patchelf(machine: &Machine, plan: &FilePlan) -> bool {
    let is_plain = machine
        .target
        .open_before_plan(&plan.origin)
        .is_ok_and(|file| format::elf::is_plain(&*file));
    is_plain
        && !loader::is_privileged(machine, &plan.origin)
        && !plan.edits.contains(&Edit::AlignSegments)
}

/// A run for each kind of change, since older versions damage a file when they are given several.
fn patchelf(old: &Image, new: &Image) -> Vec<String> {
    let mut runs = Vec::new();
    for (old, new) in renamed_dependencies(old, new) {
        runs.push(format!(
            "--replace-needed {} {}",
            old.quoted(),
            new.quoted()
        ));
    }
    for added in new.dependencies.iter().skip(old.dependencies.len()) {
        runs.push(format!("--add-needed {}", added.name.quoted()));
    }
    if let Some(path) = interpreter(new).filter(|path| Some(*path) != interpreter(old)) {
        runs.push(format!("--set-interpreter {}", path.quoted()));
    }
    if old.rpaths != new.rpaths {
        // Without the flag, patchelf turns DT_RPATH into DT_RUNPATH, which is not inherited.
        let keep = if new.elf().is_some_and(|elf| !elf.has_runpath) {
            "--force-rpath "
        } else {
            ""
        };
        runs.push(format!(
            "{keep}--set-rpath {}",
            Name::new(bstr::join(":", &new.rpaths)).quoted()
        ));
    }
    runs.into_iter()
        .map(|flags| format!("patchelf {flags}"))
        .collect()
}

fn interpreter(image: &Image) -> Option<&Name> {
    image.elf()?.interpreter.as_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(old: &str, new: &str) -> [String; 3] {
        let names = |list: &str| list.split_whitespace().map(Name::from).collect::<Vec<_>>();
        let Runs { first, main, last } = rpath_runs(&names(old), &names(new));
        [first.join("; "), main.join(" "), last.join(" ")]
    }

    #[test]
    fn rpaths_change_in_their_place_and_no_run_names_one_twice() {
        assert_eq!(
            runs("a b c", "a x c y"),
            ["", "-rpath b x -add_rpath y", ""]
        );
        assert_eq!(
            runs("a a a", "a"),
            ["-delete_rpath a; -delete_rpath a", "", ""]
        );
        assert_eq!(
            runs("a b a", "a b"),
            ["-delete_rpath a", "-delete_rpath b", "-add_rpath b"]
        );
    }
}
