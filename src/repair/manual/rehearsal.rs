//! Runs the regression check on suggested commands that change a file but do not come from a plan,
//! such as renaming a library that shadows another. A command that fails the check is not printed.

use crate::loader::Machine;
use crate::model::*;
use crate::repair::{Consent, Draft, Workload};

/// Each check loads all the binaries nearby, so commands beyond this many are dropped unchecked.
const MAX_REHEARSALS: usize = 16;

/// Removes each such command that would break something, and adds a note that says what.
pub fn drop_breaking_commands(
    machine: &mut Machine,
    workload: &Workload,
    findings: &mut [Finding],
) {
    let mut outcomes: Vec<(Advice, Option<Obstacle>)> = Vec::new();
    for finding in findings {
        let replaced = finding.causes.iter().find_map(|cause| match cause {
            Cause::Shadowed(Shadowed::Simulated { loaded, .. }) => Some(loaded),
            Cause::Shadowed(Shadowed::ByFallback { library, .. }) => Some(library),
            _ => None,
        });
        let Some(replaced) = replaced else {
            continue;
        };
        for advice in &mut finding.advice {
            let without_command = match advice {
                Advice::RenameShadowingLibrary(Some(_)) => Advice::RenameShadowingLibrary(None),
                Advice::AddRpathToOwnCopy(Some(_)) => Advice::AddRpathToOwnCopy(None),
                _ => continue,
            };
            // Several findings may have the same advice, which is checked only once.
            let known = outcomes.iter().find(|(other, _)| other == advice);
            let regression = match known {
                Some((_, regression)) => regression.clone(),
                None if outcomes.len() == MAX_REHEARSALS => Some(Obstacle::SearchTooLong),
                None => {
                    let regression = rehearse(machine, workload, advice, replaced).err();
                    outcomes.push((advice.clone(), regression.clone()));
                    regression
                }
            };
            if let Some(regression) = regression {
                *advice = without_command;
                finding.notes.push(Note::NotRepaired(regression));
            }
        }
    }
}

/// Checks one piece of advice in a draft. `replaced` is the real path of the library that the
/// advice is meant to put out of use.
fn rehearse(
    machine: &mut Machine,
    workload: &Workload,
    advice: &Advice,
    replaced: &Name,
) -> Result<(), Obstacle> {
    let root = machine.target.root().clone();
    // Advice holds paths as the user would type them. Take the `--root` prefix off again.
    let on_target = |local: &Name| local.moved(&root, &Name::default());
    let mut draft = Draft::new(machine);
    draft.intent.replaceable.insert(replaced.clone());
    match advice {
        Advice::RenameShadowingLibrary(Some(file)) => draft.remove(&on_target(file)),
        Advice::AddRpathToOwnCopy(Some((client, dir))) => {
            let edited = draft.edit(&on_target(client), &[Edit::AddRpath(dir.clone())]);
            edited.map_err(|error| Obstacle::of_edit(client, error))?;
        }
        _ => {}
    }
    draft.check(workload, &Consent::of_typed_command())?;
    Ok(())
}
