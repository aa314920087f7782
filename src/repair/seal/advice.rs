//! What is reported and advised for a seal that is broken or cannot be written.

use std::collections::BTreeSet;

use super::{Seals, homes_around, seal_all};
use crate::diagnose::audit::Inventory;
use crate::diagnose::audit::seals::seal_matters;
use crate::loader::Machine;
use crate::model::*;
use crate::package::sealable;
use crate::repair::{Consent, Draft, Watch};

/// Offers `dyldoc fix --resign` for each broken seal that it would renew, and says of the others what would stop it.
pub fn advise_on_seals(machine: &mut Machine, watch: &Watch, findings: &mut [Finding]) {
    let consent = Consent {
        resign: true,
        ..Consent::default()
    };
    let is_renewable =
        |finding: &&mut Finding| matches!(finding.issue, Issue::Seal(SealIssue::Broken(_)));
    let mut broken: Vec<(&mut Finding, BTreeSet<Name>)> = Vec::new();
    for finding in findings.iter_mut().filter(is_renewable) {
        let (target, bundle) = (&machine.target, finding.image.clone().unwrap_or_default());
        finding.advice.push(Advice::GetBundleAgain);
        if target.local_path(&bundle).is_some() {
            let mut homes = homes_around(target, [&bundle].into_iter());
            homes.extend(sealable::homes_of(target, &bundle));
            broken.push((finding, homes));
        }
    }
    // One rehearsal serves them all, since sealing an app takes a read of every file in it.
    let all = broken
        .iter()
        .flat_map(|(_, homes)| homes)
        .cloned()
        .collect();
    let failed = seal_all(&mut Draft::new(machine), &all, &consent, watch).failed;
    let target = &machine.target;
    for (finding, homes) in broken {
        let is_its = |bundle: &Name| {
            homes
                .iter()
                .any(|home| sealable::bundle_of(home) == *bundle)
        };
        if let Some((_, obstacle)) = failed.iter().rfind(|(bundle, _)| is_its(bundle)) {
            finding.notes.push(Note::FixWouldStop(obstacle.clone()));
        } else if let Some(local) = finding
            .image
            .as_ref()
            .and_then(|bundle| target.local_path(bundle))
        {
            let root = (!target.is_this_machine()).then(|| ("root", Some(target.root().clone())));
            let command = FixCommand {
                file: Name::from_os(local),
                options: root.into_iter().chain([("resign", None)]).collect(),
            };
            finding.advice.insert(0, Advice::SealAgain(command));
        }
    }
}

impl Seals {
    /// A finding for each bundle that a plan leaves without a good seal.
    pub fn failures(
        &self,
        inventory: &Inventory,
        question: Question,
    ) -> impl Iterator<Item = Finding> {
        // Where it is not a part of the verdict, the user is only told.
        self.failed.iter().map(move |(bundle, why)| {
            let question = if seal_matters(inventory, bundle) {
                question
            } else {
                Question::InPlace
            };
            Finding::new(question, Issue::NotSealed(why.clone()), bundle)
        })
    }
}
