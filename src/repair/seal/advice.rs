//! The findings and advice for a bundle seal that is broken, or that cannot be written.

use std::collections::BTreeSet;

use super::{Seals, seal_all};
use crate::diagnose::audit::Inventory;
use crate::diagnose::audit::seals::seal_matters;
use crate::loader::Machine;
use crate::model::*;
use crate::package::sealable;
use crate::repair::{Consent, Draft, Workload};

/// Suggests `dyldoc fix --resign` for each broken seal that it would renew. For the others, adds a
/// note that says what would stop it.
pub fn advise_on_seals(machine: &mut Machine, workload: &Workload, findings: &mut [Finding]) {
    let consent = Consent {
        resign: true,
        ..Consent::default()
    };
    let mut broken: Vec<(&mut Finding, BTreeSet<Name>)> = Vec::new();
    for finding in findings {
        if !matches!(finding.issue, Issue::Seal(SealIssue::Broken(_))) {
            continue;
        }
        let (target, bundle) = (&machine.target, finding.image.clone().unwrap_or_default());
        finding.advice.push(Advice::GetBundleAgain);
        if target.local_path(&bundle).is_some() {
            let mut sealed_dirs =
                BTreeSet::from_iter(sealable::enclosing_sealed_dirs(target, &bundle));
            sealed_dirs.extend(sealable::sealed_dirs_of(target, &bundle));
            broken.push((finding, sealed_dirs));
        }
    }
    // One dry run covers all the findings, since sealing an app reads every file in it.
    let all = broken.iter().flat_map(|(_, dirs)| dirs).cloned().collect();
    let failed = seal_all(&mut Draft::new(machine), &all, &consent, workload).failed;
    let target = &machine.target;
    for (finding, sealed_dirs) in broken {
        let bundles: Vec<Name> = sealed_dirs.iter().map(sealable::bundle_of).collect();
        if let Some((_, obstacle)) = failed.iter().rfind(|(bundle, _)| bundles.contains(bundle)) {
            finding.notes.push(Note::FixWouldStop(obstacle.clone()));
        } else if let Some(bundle) = &finding.image
            && let Some(local) = target.local_path(bundle)
        {
            let mut options = vec![("resign", None)];
            if !target.is_this_machine() {
                options.insert(0, ("root", Some(target.root().clone())));
            }
            let file = Name::from_os(local);
            let command = FixCommand { file, options };
            finding.advice.insert(0, Advice::SealAgain(command));
        }
    }
}

impl Seals {
    /// A finding for each bundle that the plan leaves without a valid seal.
    pub fn failures(
        &self,
        inventory: &Inventory,
        question: Question,
    ) -> impl Iterator<Item = Finding> {
        // Where the seal does not affect the verdict, the finding is made under
        // `Question::InPlace`, for which a missing seal is not an error.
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
