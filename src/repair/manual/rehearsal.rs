//! The printed commands that change a file but come from no plan. They pass the regression check too, or are withdrawn.

use crate::loader::Machine;
use crate::model::*;
use crate::repair::{Consent, Draft, Watch};

/// Each takes loads of all the neighbors. The commands beyond this many are withdrawn unchecked.
const MAX_REHEARSALS: usize = 16;

pub fn withdraw_harmful(machine: &mut Machine, watch: &Watch, findings: &mut [Finding]) {
    let mut outcomes: Vec<(Advice, Option<Obstacle>)> = Vec::new();
    for finding in findings {
        let replaced = finding.causes.iter().find_map(|cause| match cause {
            Cause::Shadowed(
                Shadowed::Simulated {
                    loaded: library, ..
                }
                | Shadowed::ByFallback { library, .. },
            ) => Some(library),
            _ => None,
        });
        let Some(replaced) = replaced else {
            continue;
        };
        for advice in &mut finding.advice {
            let without_command = match advice {
                Advice::SetAside(Some(_)) => Advice::SetAside(None),
                Advice::LeadToOwnCopy(Some(_)) => Advice::LeadToOwnCopy(None),
                _ => continue,
            };
            let known = outcomes.iter().find(|(other, _)| other == advice);
            let harm = match known {
                Some((_, harm)) => harm.clone(),
                None if outcomes.len() == MAX_REHEARSALS => Some(Obstacle::SearchTooLong),
                None => {
                    let harm = rehearse(machine, watch, advice, replaced).err();
                    outcomes.push((advice.clone(), harm.clone()));
                    harm
                }
            };
            if let Some(harm) = harm {
                *advice = without_command;
                finding.notes.push(Note::NotRepaired(harm));
            }
        }
    }
}

/// `replaced` is the real path of the library that the advice is meant to put out of use.
fn rehearse(
    machine: &mut Machine,
    watch: &Watch,
    advice: &Advice,
    replaced: &Name,
) -> Result<(), Obstacle> {
    let root = machine.target.root().clone();
    let on_target = |local: &Name| local.moved(&root, &Name::default());
    let mut draft = Draft::new(machine);
    draft.intent.release(replaced);
    match advice {
        Advice::SetAside(Some(file)) => draft.remove(&on_target(file)),
        Advice::LeadToOwnCopy(Some((client, dir))) => {
            let edited = draft.edit(&on_target(client), &[Edit::AddRpath(dir.clone())]);
            edited.map_err(|error| Obstacle::of_edit(client, error))?;
        }
        _ => {}
    }
    draft.check(watch, &Consent::of_typed_command()).map(drop)
}
